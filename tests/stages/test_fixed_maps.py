"""A map that is fixed in time, beneath the weather."""

import multiprocessing
import signal
from functools import cache

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from failures import die, leftovers
from oracle import exact
from scipy.ndimage import gaussian_filter

import dask_dkrr
from dask_dkrr import DKRR, FixedMap
from dask_dkrr.kernels import Matern
from dask_dkrr.stages import maps
from dask_dkrr.storage import workspace
from dask_dkrr.storage.checkpoints import Checkpoints

WEATHER = Matern(1.5, {"time": "1 day", "row": 6, "column": 6})
GIVEN = {
    "method": "cells",
    "kernel": WEATHER + 0.1 * Matern(0.5, {"time": "1 day", "row": 2, "column": 2}),
    "lam": 1e-6,
    "trend": ["time"],
    "fixed_map": FixedMap("time", Matern(0.5, 1, on=["row", "column"]), (), ((WEATHER, 1e-6),)),
}


@cache
def cube(steps=18, side=14):
    """The truth, and what clouds leave of it."""
    rng, shape = np.random.default_rng(0), (steps, side, side)
    weather, cloud = (gaussian_filter(rng.normal(size=shape), (0, size, size)) for size in (3, 1.5))
    values = 3 * rng.normal(size=shape[1:]) + 8 * weather + rng.normal(0, 0.05, shape)
    axis = np.arange(side, dtype=float)
    coords = {"time": pd.date_range("2020", periods=steps), "row": axis, "column": axis}
    truth = xr.DataArray(values, coords, name="v")
    return truth, truth.where(cloud < np.quantile(cloud, 0.7))


def filled(model, seen):
    return model.fit(seen.coords, seen).predict(seen.coords).values


@pytest.fixture(scope="module")
def tuned():
    seen = cube()[1]
    return DKRR().fit(seen.coords, seen)


def test_a_map_is_found_and_the_error_in_gaps_is_foretold(tuned):
    truth, seen = cube()
    error = float(((tuned.predict(seen.coords) - truth).where(seen.isnull()) ** 2).mean() ** 0.5)
    assert "a map that is fixed along time" in tuned.report_["model"][0]
    assert error < 0.6 * float((seen.mean("time") - truth).where(seen.isnull()).std())
    assert 0.6 < tuned.report_["held_out_rmse"]["gaps"]["v"] / error < 1.7


def test_settings_repeat_the_fit_after_saving_and_on_other_chunks(tuned, tmp_path):
    seen = cube()[1]
    tuned.save(tmp_path / "model")
    loaded, expected = dask_dkrr.load(tmp_path / "model"), tuned.predict(seen.coords)
    np.testing.assert_allclose(loaded.predict(seen.coords), expected, atol=1e-9)
    again = filled(DKRR(**loaded.settings_), seen.chunk(time=5, row=6))
    np.testing.assert_allclose(again, expected, atol=1e-5)


def test_other_units_give_the_same_model(tuned):
    seen = cube()[1]
    other = (1000 * seen + 273).assign_coords(row=1024 * seen.row)
    np.testing.assert_allclose(
        (filled(DKRR(), other) - 273) / 1000, tuned.predict(seen.coords), atol=0.02
    )


def test_a_map_of_the_rows_alone_is_their_mean_at_each_site():
    seen = cube(6, 6)[1]
    fixed = FixedMap("time", Matern(0.5, 1, on=["row", "column"]))
    model = DKRR("average", kernel="matern32", sigma=3, lam=1e-3, fixed_map=fixed)
    frame = seen.to_dataframe().reset_index().assign(time=lambda frame: frame.time.dt.day * 1.0)
    X, mean = frame[["time", "row", "column"]], frame.groupby(["row", "column"]).v.transform("mean")
    known = frame.v.notna()
    weather = exact(X[known], (frame.v - mean)[known], X, "matern32", 3, 1e-3)
    guess = np.asarray(model.fit(X, frame.v).predict(X))
    np.testing.assert_allclose(guess[mean.notna()], (mean + weather).dropna(), atol=1e-4)


def test_a_seasonal_map_carries_on_beyond_the_last_time():
    rng, dates = np.random.default_rng(0), pd.date_range("2000", periods=60, freq="MS")
    turns = 2 * np.pi * (dates - dates[0]).days.to_numpy()[:, None, None] / 365.2425
    mean, swing, phase = rng.normal(size=(3, 5, 5))
    coords = {"time": dates, "row": np.arange(5.0), "column": np.arange(5.0)}
    truth = xr.DataArray(mean + swing * np.cos(turns + phase), coords)
    fixed = FixedMap("time", Matern(0.5, 1, on=["row", "column"]), ("1 year",))
    model = DKRR(kernel=WEATHER, lam=1e-3, fixed_map=fixed).fit(truth[:48].coords, truth[:48])
    np.testing.assert_allclose(model.predict(truth[48:].coords), truth[48:], atol=0.08)


def test_worker_processes_give_the_same_fit(client):
    seen = cube()[1]
    on_workers = filled(DKRR(**GIVEN), seen.chunk(time=4))
    with dask.config.set(scheduler="sync"):
        np.testing.assert_allclose(on_workers, filled(DKRR(**GIVEN), seen), atol=1e-5)


def test_the_plan_counts_the_stages():
    seen = cube()[1]
    bare = DKRR(**GIVEN | {"trend": None, "fixed_map": None}).plan(seen.coords, seen)["cells"]
    planned = DKRR(**GIVEN).plan(seen.coords, seen)["cells"]
    assert DKRR(**GIVEN).fit(seen.coords, seen).report_["passes"] == planned.passes > bare.passes
    assert planned.model_size > bare.model_size
    assert "fixed_map" in DKRR().plan(seen.coords, seen)["cells"].decided_at_fit


def out_of_core_fit(workdir, limit=None):
    """The predictions, and the number of checkpoints. The process dies after ``limit`` of those."""
    saved, save = [], Checkpoints.save

    def counting(checkpoints, name, result):
        if len(saved) == limit:
            die()
        saved.append(save(checkpoints, name, result))

    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="sync"):
        patch.setattr(workspace, "IN_MEMORY_BYTES", 0)
        patch.setattr(maps, "BUCKET_ROWS", 500)
        patch.setattr(Checkpoints, "save", counting)
        return filled(DKRR(**GIVEN, workdir=workdir), cube()[1].chunk(time=3)), len(saved)


def test_a_killed_fit_resumes_with_all_its_terms(tmp_path):
    expected, total = out_of_core_fit(tmp_path / "whole")
    context, limit = multiprocessing.get_context("forkserver"), int(0.7 * total)
    context.set_forkserver_preload(["dask_dkrr.estimator"])
    process = context.Process(target=out_of_core_fit, args=(tmp_path / "killed", limit))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    resumed, rest = out_of_core_fit(tmp_path / "killed")
    assert rest < 0.6 * total
    np.testing.assert_allclose(resumed, expected, atol=1e-6)
    assert not leftovers(tmp_path / "killed")
