"""The same million rows through every interface, each against NumPy arrays on threads."""

import functools
import sys
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import xarray as xr
import zarr
from harness import verdict
from interfaces_common import (
    COMMAND,
    METHODS,
    best,
    new_path,
    observed,
    process,
    settings,
    surface,
    warm_up,
)

import dask_dkrr
from dask_dkrr import DKRR

SIDE = 1000
ROWS = SIDE**2
CHUNK_ROWS = 125_000
TARGET = 1.3


@functools.cache
def grid():
    axes = {name: np.linspace(0, 1, SIDE) for name in ("a", "b")}
    X = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1).reshape(-1, 2)
    return xr.DataArray(observed(surface(X)).reshape(SIDE, SIDE), axes, name="v")


def frame(rows):
    return grid()[: rows // SIDE].to_dataframe().reset_index()


def numpy_door(rows):
    table = frame(rows)
    data = np.ascontiguousarray(table[["a", "b"]]), table.v.to_numpy()
    return lambda: data


def pandas_door(rows):
    table = frame(rows)
    return lambda: (table[["a", "b"]], table.v)


def zarr_door(rows, chunk_rows=CHUNK_ROWS):
    paths = new_path("X.zarr"), new_path("y.zarr")
    for path, values in zip(paths, numpy_door(rows)(), strict=True):
        zarr.create_array(path, data=values, chunks=(min(rows, chunk_rows), *values.shape[1:]))
    return lambda: [zarr.open_array(path, mode="r") for path in paths]


def dask_door(rows, chunk_rows):
    return partial(list, [da.from_array(a, (chunk_rows, *a.shape[1:])) for a in numpy_door(rows)()])


@functools.cache
def grid_file(rows):
    path = new_path("grid.zarr")
    grid()[: rows // SIDE].chunk(a=CHUNK_ROWS // SIDE).to_zarr(path)
    return path


def xarray_door(rows):
    def read(path):
        target = xr.open_zarr(path).v
        return target.coords, target

    return partial(read, grid_file(rows))


def dask_frame_door(rows):
    def read(path):
        table = dd.read_parquet(path)
        return table[["a", "b"]], table.v

    path = new_path("table.parquet")
    dd.from_pandas(frame(rows), chunksize=CHUNK_ROWS).to_parquet(path)
    return partial(read, path)


# Each writes the first rows of the grid in its form, and gives a function that opens them.
DOORS = {
    "pandas": pandas_door,
    "Zarr": zarr_door,
    "xarray on Zarr": xarray_door,
    "Dask frame on Parquet": dask_frame_door,
}


class Timing(NamedTuple):
    seconds: float
    values: np.ndarray | None = None


@functools.cache
def opener(door, rows) -> Callable:
    return door(rows)


def queries(method):
    """Each prediction of `average` takes all million rows, so it gets fewer."""
    return 2000 if method == "average" else ROWS


def predicted(model, read, **options):
    return np.ravel(dask.compute(model.predict(read()[0], **options)))


def fit_and_predict(method, door):
    training, asked = opener(door, ROWS), opener(door, queries(method))
    fit, model = best(lambda: DKRR(**settings(method, ROWS)).fit(*training()))
    predict = best(lambda: predicted(model, asked))
    return {f"{method}, fit": Timing(fit), f"{method}, predict": Timing(*predict)}


def tune(door):
    training = opener(door, ROWS)
    return {"fit with no settings": Timing(best(lambda: DKRR().fit(*training()))[0])}


def deviation_and_shuffle(door):
    training, few = opener(door, ROWS), opener(door, 100_000)
    model = DKRR(**settings("cells", 100_000)).fit(*few())
    shuffling, _ = best(lambda: dask_dkrr.shuffle_to_zarr(*training(), new_path("shuffled.zarr")))
    return {
        "cells, 100,000 deviations": Timing(*best(lambda: predicted(model, few, return_std=True))),
        "shuffle": Timing(shuffling),
    }


WORK = {method: partial(fit_and_predict, method) for method in METHODS}
warm_up_here = functools.cache(warm_up)


@functools.cache
def baseline(work):
    warm_up_here()
    timings = work(numpy_door)
    for task, timing in timings.items():
        print(f"{task}, NumPy: {timing.seconds:.2f} s", flush=True)
    return timings


def compare(name, timings, references):
    for task, (seconds, values) in timings.items():
        reference = references[task]
        if values is not None:  # a quick wrong answer must not pass
            np.testing.assert_allclose(values, reference.values, atol=5e-3, err_msg=name)
        label = f"{task}, {name}: {seconds:.2f} s, over NumPy's"
        verdict(label, seconds / reference.seconds, at_most=TARGET)


def through(doors, *works):
    for work in works:
        references = baseline(work)
        for name, door in doors.items():
            compare(name, work(door), references)


def arrays():
    through(DOORS, *WORK.values())


def chunks():
    """The two methods that do the least work for a row show best what reading costs."""
    doors = {
        f"{name} in chunks of {rows:,}": partial(door, chunk_rows=rows)
        for name, door in {"Zarr": zarr_door, "Dask array": dask_door}.items()
        for rows in (1000, ROWS)
    }
    through(doors, WORK["nystrom"], WORK["fourier"])


@contextmanager
def workers():
    with dask_dkrr.connect() as client:
        client.run(_warm_up_worker)
        warm_up()
        yield


def _warm_up_worker():
    with dask.config.set(scheduler="synchronous"):
        warm_up()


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
    seconds, _ = best(lambda: _dkrr("fit", grid_file(ROWS), "--target", "v", out="model.zarr"))
    compare("command line", dict.fromkeys(baseline(tune), Timing(seconds)), baseline(tune))


def features():
    through(DOORS, deviation_and_shuffle)
    on_workers({"Zarr": zarr_door}, deviation_and_shuffle)


def _dkrr(*arguments, out):
    process(COMMAND, *arguments, "--out", path := new_path(out))
    return path


FIT = "DKRR(**{settings}).fit(np.load({X!r}), np.load({y!r})).save({model!r})"
PREDICT = "np.save({out!r}, load({model!r}).predict(np.load({X!r})[:{rows}]))"


def _script(code, **names):
    code = "import numpy as np; from dask_dkrr import DKRR, load; " + code.format(**names)
    return best(lambda: process(sys.executable, "-W", "ignore", "-c", code))[0]


def command():
    """A command also starts Python and saves its result, so a script that does is timed too."""
    files = {name: new_path(f"{name}.npy") for name in ("X", "y")}
    for path, values in zip(files.values(), numpy_door(ROWS)(), strict=True):
        np.save(path, values)
    for method in METHODS:
        references, given = baseline(WORK[method]), settings(method, ROWS)
        options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
        fitting = partial(_dkrr, "fit", grid_file(ROWS), "--target", "v", *options, out="m.zarr")
        fit, model = best(fitting)
        asked = grid_file(queries(method))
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
            verdict(label, timing.seconds / seconds, at_most=TARGET)
