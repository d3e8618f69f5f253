"""Commands and predictions that are interrupted, or whose disk or data gives out."""

import multiprocessing
import os
import re
import resource
import shutil
import signal
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import dkrr, run
from failures import PROBES, estimator, leftovers, rows

from dask_dkrr import load
from dask_dkrr.cli import main
from dask_dkrr.inputs import outputs
from dask_dkrr.storage import workspace
from dask_dkrr.storage.checkpoints import Checkpoints
from dask_dkrr.storage.resuming import resumable

GIVEN = "--target y --features a,b --kernel gaussian --sigma 0.3 --lam 1e-6"
FIT = f"fit data.zarr {GIVEN} --method fourier --workdir work"
PREDICT = "predict model data.zarr --workdir work"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("template"), rows()
    data = xr.Dataset({"a": ("row", X[:, 0]), "b": ("row", X[:, 1]), "y": ("row", y)})
    data.chunk(row=4375).to_zarr(folder / "data.zarr", consolidated=False)
    data.to_pandas().to_parquet(folder / "data.parquet", index=False)
    estimator("fourier").fit(data[["a", "b"]], data.y).save(folder / "model")
    return folder


@pytest.fixture(autouse=True)
def folder(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def saved(monkeypatch):
    return after_saves(monkeypatch, None, None)


def after_saves(patch, count, action):
    """Act when this many checkpoints are written, and give the growing list of them."""
    names, save = [], Checkpoints.save

    def counting(checkpoints, name, result):
        save(checkpoints, name, result)
        names.append(name)
        if len(names) == count:
            action()

    patch.setattr(Checkpoints, "save", counting)
    return names


def signalled(line, number):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    after_saves(pytest.MonkeyPatch(), 4, lambda: signal.raise_signal(number))
    with dask.config.set(scheduler="sync"):
        main(line.split())


def out_of_room(line, nbytes):
    """No file may grow beyond this size, as on a disk that is full."""
    workspace.IN_MEMORY_BYTES = 0
    with open("message", "w") as sys.stderr:
        resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, nbytes))
        main(line.split())


def exit_status(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dask_dkrr.estimator"])
    process = context.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def expected():
    return load("model").predict(pd.DataFrame(rows()[0], columns=["a", "b"])).to_numpy()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 143)])
def test_a_stopped_fit_fails_and_keeps_its_checkpoints(number, status, saved):
    dkrr(f"{FIT} --out whole")
    total = len(saved)
    assert exit_status(signalled, f"{FIT} --out new", number) == status
    assert not Path("new").exists()
    dkrr(f"{FIT} --out new")
    assert len(saved) == 2 * total - 4
    assert not leftovers("work")


@pytest.mark.parametrize(
    ("source", "out"), [("data.zarr", "out.zarr"), ("data.parquet", "out.parquet")]
)
def test_a_killed_prediction_is_absent_and_continues(source, out, saved):
    line = f"predict model {source} --workdir work --out"
    dkrr(f"{line} whole-{out}")
    total = len(saved)
    assert exit_status(signalled, f"{line} {out}", signal.SIGKILL) == -signal.SIGKILL
    assert not Path(out).exists()
    dkrr(f"{line} other-{out}")
    assert len(saved) == 2 * total
    with dask.config.set(num_workers=3):
        dkrr(f"{line} {out}")
    assert len(saved) == 3 * total - 4
    assert not leftovers("work")
    zarr = out.endswith("zarr")
    found = xr.open_zarr(out, consolidated=False).y if zarr else pd.read_parquet(out).y_predicted
    np.testing.assert_allclose(found, expected(), atol=1e-6)


def test_a_long_prediction_continues_in_the_models_workdir(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    model, X = estimator("fourier", workdir="work").fit(*rows()), rows()[0]
    whole, saved = model.predict(X), after_saves(monkeypatch, 10, interrupt)
    monkeypatch.setattr(outputs, "TASK_ENTRIES", 10**6)
    with pytest.raises(KeyboardInterrupt), dask.config.set(scheduler="sync"):
        model.predict(X)
    np.testing.assert_allclose(model.predict(X), whole, atol=1e-6)
    assert len(saved) == len(set(saved)) > 10
    assert not leftovers("work")


def test_a_prediction_reuses_nothing_of_other_rows_or_models():
    models = [estimator("fourier", lam=lam).fit(*rows()) for lam in (1e-6, 1e-2)]
    cases = [(model, X) for model in models for X in (rows()[0], 1 - rows()[0])]
    with resumable("work"):
        kept = [model.predict(X) for model, X in cases]
        late = models[0].predict(dask.array.from_array(PROBES))
    np.testing.assert_allclose(kept, [model.predict(X) for model, X in cases], atol=1e-6)
    np.testing.assert_allclose(late, models[0].predict(PROBES), atol=1e-6)
    assert not os.listdir("work")


@pytest.mark.parametrize(
    "line",
    [
        f"fit data.zarr {GIVEN} --method fourier --out model --overwrite",
        f"fit data.zarr {GIVEN} --partitions 700 --workdir work --out model --overwrite",
        "predict model data.zarr --out out.zarr",
    ],
    ids=["save", "workdir", "prediction"],
)
def test_a_full_disk_is_named_and_the_old_model_stays(line):
    before = expected()
    assert exit_status(out_of_room, line, 5000) == 1
    assert re.fullmatch(r"Error: There is no room left to write .*\n", Path("message").read_text())
    assert not list(Path().glob("out*"))
    np.testing.assert_array_equal(expected(), before)


def test_data_that_vanishes_during_a_prediction_is_an_error(monkeypatch):
    after_saves(monkeypatch, 1, lambda: shutil.rmtree("data.zarr"))
    with dask.config.set(scheduler="sync"):
        result = run(f"{PREDICT} --out out.zarr")
    assert result.exit_code == 1
    assert re.search(r"data\.zarr/\w+ has vanished", result.stderr)
    assert not list(Path().glob("out*"))


def test_commands_join_a_scheduler_and_log_plain_lines(client):
    client.write_scheduler_file("scheduler.json")
    result = run(f"{FIT} --out new --scheduler {client.scheduler.address}")
    assert result.exit_code == 0, result.output
    assert all(
        re.match(r"\d{4}-\d\d-\d\d [\d:]{8} \w", line) for line in result.stderr.splitlines()
    )
    assert "Transforming took" in result.stderr
    dkrr("predict new data.zarr --out out.zarr --workdir work --scheduler-file scheduler.json")
    found = xr.open_zarr("out.zarr", consolidated=False).y
    np.testing.assert_allclose(found, expected(), atol=1e-3)
    assert not leftovers("work")
