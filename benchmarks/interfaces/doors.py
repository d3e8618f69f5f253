"""The same million rows through every interface, each against NumPy arrays on threads."""

import functools
import sys
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr
import zarr

import dask_dkrr
from benchmarks.interfaces.common import (
    COMMAND,
    METHODS,
    best,
    new_path,
    process,
    settings,
    warm_up,
)
from benchmarks.interfaces.inputs import (
    DOORS,
    ROWS,
    dask_door,
    field,
    numpy_door,
    wide_table,
    zarr_door,
    zarr_file,
)
from dask_dkrr import DKRR


class Timing(NamedTuple):
    seconds: float
    values: np.ndarray | None = None


@functools.cache
def opener(door, problem):
    return door(problem)


def queries(method):
    """Each prediction of `average` takes all million rows, so it gets fewer."""
    return 2000 if method == "average" else ROWS


def predicted(model, read, **options):
    results = model.predict(read()[0], **options)
    results = dask.compute(*results if isinstance(results, tuple) else [results])
    return np.ravel([r.to_pandas() if isinstance(r, xr.Dataset) else r for r in results])


def fit_and_predict(method, door):
    training, asked = opener(door, field(ROWS)), opener(door, field(queries(method)))
    fit, model = best(lambda: DKRR(**settings(method, ROWS)).fit(*training()))
    predict = best(lambda: predicted(model, asked))
    return {f"{method}, fit": Timing(fit), f"{method}, predict": Timing(*predict)}


def fit_and_predict_wide(door):
    read, given = opener(door, wide_table()), {"sigma": 20.0, "lam": 1e-6, "n_basis": 100}
    fit, model = best(lambda: DKRR("nystrom", kernel="gaussian", **given).fit(*read()))
    predict = best(lambda: predicted(model, read))
    return {"wide nystrom, fit": Timing(fit), "wide nystrom, predict": Timing(*predict)}


def tune(door):
    training = opener(door, field(ROWS))
    return {"fit with no settings": Timing(best(lambda: DKRR().fit(*training()))[0])}


def deviation_and_shuffle(door):
    training, few = opener(door, field(ROWS)), opener(door, field(100_000))
    model = DKRR(**settings("cells", 100_000)).fit(*few())
    shuffling, _ = best(lambda: dask_dkrr.shuffle_to_zarr(*training(), new_path("shuffled.zarr")))
    return {
        "cells, 100,000 deviations": Timing(*best(lambda: predicted(model, few, return_std=True))),
        "shuffle": Timing(shuffling),
    }


WORK = {method: partial(fit_and_predict, method) for method in METHODS}


@functools.cache
def baseline(work):
    timings = work(numpy_door)
    for task, timing in timings.items():
        print(f"{task}, NumPy: {timing.seconds:.2f} s", flush=True)
    return timings


def compare(name, timings, references):
    for task, (seconds, values) in timings.items():
        reference = references[task]
        if values is not None:  # a quick wrong answer must not pass
            np.testing.assert_allclose(values, reference.values, atol=5e-3, err_msg=name)
        ratio = seconds / reference.seconds
        print(f"{task}, {name}: {seconds:.2f} s, {ratio:.2f} times NumPy's", flush=True)


def through(doors, *works):
    for work in works:
        references = baseline(work)
        for name, door in doors.items():
            compare(name, work(door), references)


def bare_reading(doors, problem):
    """What the libraries take to open an input and bring it into memory: a floor for any pass."""

    def load(read):
        return dask.compute(*(a[:] if isinstance(a, zarr.Array) else a for a in read()))

    for name, door in doors.items():
        seconds, _ = best(partial(load, opener(door, problem)), 0.2)
        print(f"only reading, {name}: {seconds:.2f} s")


def arrays():
    bare_reading(DOORS, field(ROWS))
    through(DOORS, *WORK.values())


def wide():
    """100 features in float32, and 20 targets."""
    bare_reading(DOORS, wide_table())
    through(DOORS, fit_and_predict_wide)


def chunks():
    """The two methods that do the least work for a row show best what reading costs."""
    doors = {
        f"{name} in chunks of {rows:,}": partial(door, chunk_rows=rows)
        for name, door in {"Zarr": zarr_door, "Dask array": dask_door}.items()
        for rows in (1000, ROWS)
    }
    bare_reading(doors, field(ROWS))
    through(doors, WORK["nystrom"], WORK["fourier"])


@contextmanager
def workers():
    with dask_dkrr.connect() as client:
        client.run(_warm_up_worker)
        seconds, _ = best(partial(_empty_pass, client), 0.2)
        print(f"only a pass of empty tasks: {seconds:.3f} s")
        yield


def _empty_pass(client):
    return client.compute(dask.delayed(sum)([dask.delayed(int)() for _ in range(4)])).result()


def _warm_up_worker():
    with dask.config.set(scheduler="synchronous"):
        warm_up()
        DKRR(**settings("fourier", ROWS)).fit(*numpy_door(field(ROWS))())


def on_workers(doors, *works):
    for work in works:
        baseline(work)
    with workers():
        through({f"distributed, {name}": door for name, door in doors.items()}, *works)


def cluster():
    on_workers({"NumPy": numpy_door, "Zarr": zarr_door}, *WORK.values())


def tuning():
    through(DOORS, tune)
    on_workers({"Zarr": zarr_door}, tune)
    seconds, _ = _fit_command({})
    compare("command line", dict.fromkeys(baseline(tune), Timing(seconds)), baseline(tune))


def features():
    through(DOORS, deviation_and_shuffle)
    on_workers({"Zarr": zarr_door}, deviation_and_shuffle)


def _dkrr(*arguments, out):
    process(COMMAND, *arguments, "--out", path := new_path(out))
    return path


def _fit_command(given):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    return best(partial(_dkrr, "fit", zarr_file(field(ROWS)), "--target=v", *options, out="m.zarr"))


FIT = "DKRR(**{settings}).fit(np.load({X!r}), np.load({y!r})).save({model!r})"
PREDICT = "np.save({out!r}, load({model!r}).predict(np.load({X!r})[:{rows}]))"
LIBRARIES = "import gc; gc.disable(); import dask.array, numba, xarray, zarr; gc.freeze()"


def _script(code, **names):
    code = "import numpy as np; from dask_dkrr import DKRR, load; " + code.format(**names)
    return best(lambda: process(sys.executable, "-W", "ignore", "-c", code))[0]


def command():
    """A command also starts Python and saves its result, so a script that does is timed too."""
    files = {name: new_path(f"{name}.npy") for name in ("X", "y")}
    for path, values in zip(files.values(), numpy_door(field(ROWS))(), strict=True):
        np.save(path, values)
    seconds, _ = best(partial(process, sys.executable, "-c", LIBRARIES), 3)
    print(f"only importing the libraries: {seconds:.2f} s")
    for method in METHODS:
        references, given = baseline(WORK[method]), settings(method, ROWS)
        fit, model = _fit_command(given)
        asked = zarr_file(field(queries(method)))
        predict, out = best(partial(_dkrr, "predict", model, asked, out="out.zarr"))
        times = Timing(fit), Timing(predict, xr.open_zarr(out).v.values.ravel())
        timings = dict(zip(references, times, strict=True))
        compare("command line", timings, references)
        names = files | {"model": new_path("m.zarr"), "out": new_path("out.npy")}
        scripts = (
            _script(FIT, settings=given, **names),
            _script(PREDICT, rows=queries(method), **names),
        )
        for (task, timing), seconds in zip(timings.items(), scripts, strict=True):
            label = f"{task}, command line over a NumPy script's {seconds:.2f} s"
            print(f"{label}: {timing.seconds / seconds:.2f}", flush=True)
