"""Bad rows do no harm, and real extremes keep their place."""

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from dask_dkrr import DKRR, load
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.solvers.left_out import left_out

GIVEN = {"kernel": "matern52", "sigma": 0.5}


def truth(X):
    return np.sin(5 * X[:, 0]) * np.cos(3 * X[:, 1])


def spoilt(n, count, size=4.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    y, bad = truth(X) + 0.05 * rng.normal(size=n), np.arange(n) < count
    return X, y + size * bad, bad


def error(model):
    X = np.random.default_rng(9).random((500, 2))
    return np.sqrt(np.mean((model.predict(X) - truth(X)) ** 2))


def test_leaving_out_equals_dense_fits_without_the_row():
    X, y, _ = spoilt(30, 0)
    form, wanted = RadialKernel("matern32", np.full(2, 0.4)).form, np.arange(30) % 3 == 0
    problem = X * form.factors, y[:, None], np.full(30, 0.02), np.arange(30), np.array([0, 30])
    predicted, variance = left_out(form.profile, *problem, wanted)
    K = oracle.kernel_matrix(X, X, "matern32", 0.4)
    for place, row in enumerate(np.flatnonzero(wanted)):
        rest = np.arange(30) != row
        weights = np.linalg.solve(K[rest][:, rest] + 0.02 * np.eye(29), K[rest, row])
        assert_allclose(predicted[place], weights @ y[rest], atol=1e-9)
        assert_allclose(variance[place], 1 - weights @ K[rest, row], atol=1e-9)


@pytest.mark.parametrize(("count", "size"), [(1, 1e25), (6, 4.0), (30, -2.0)])
def test_bad_rows_are_set_aside_and_reported(count, size):
    X, y, bad = spoilt(600, count, size)
    model = DKRR().fit(X, y)
    assert error(model) < 1.1 * error(DKRR().fit(X[~bad], y[~bad]))
    assert_array_equal(model.outliers(X, y), bad)
    shift = pytest.approx(y[~bad].mean() - y.mean())
    assert model.report_["set_aside"] == {"y": {"rows": count, "shift_of_mean": shift}}


def test_the_settings_repeat_a_robust_fit():
    X, y, _ = spoilt(600, 12)
    model = DKRR().fit(X, y)
    again = DKRR(**model.settings_).fit(X, y)
    assert_allclose(again.predict(X), model.predict(X), atol=1e-4)


@pytest.mark.parametrize("method", ["average", "nystrom", "cells", "fourier"])
def test_each_method_is_robust_out_of_core(method, monkeypatch, tmp_path):
    monkeypatch.setattr("dask_dkrr.stages.inspection.tiles.SAMPLE_ROWS", 1000)
    monkeypatch.setattr("dask_dkrr.storage.workspace.IN_MEMORY_BYTES", 0)
    X, y, bad = spoilt(3000, 30)
    settings = GIVEN | {"lam": 1e-6} | ({"n_basis": 200} if method == "nystrom" else {})
    model = DKRR(method, loss="robust", **settings).fit(da.from_array(X, (700, 2)), y)
    assert model.report_["set_aside"]["y"]["rows"] == 30
    assert error(model) < 0.02 < error(DKRR(method, **settings).fit(X, y))
    model.save(tmp_path / "model")
    flagged = load(tmp_path / "model").outliers(da.from_array(X, (900, 2)), da.from_array(y, 900))
    assert_array_equal(flagged.compute(), bad)


def test_copies_of_a_bad_row_do_not_confirm_it():
    X, y, _ = spoilt(500, 1)
    copies = np.r_[np.arange(500), np.zeros(30, int)]
    model = DKRR(loss="robust", lam=1e-5, **GIVEN).fit(X[copies], y[copies])
    assert model.report_["set_aside"]["y"]["rows"] == 31


@pytest.mark.parametrize(("method", "n"), [("average", 300), ("cells", 2500)])
def test_a_row_that_the_fit_passes_through_is_judged_without_itself(method, n):
    X = np.random.default_rng(0).random((n, 2))
    y = truth(X) + 3 * (np.arange(n) == 7)
    model = DKRR(method, kernel="matern12", sigma=2.0, lam=1e-12).fit(X, y)
    assert abs(model.predict(X[[7]])[0] - y[7]) < 0.1
    assert model.outliers(X, y)[7]


@pytest.mark.parametrize("kind", ["log-normal", "rare", "counts"])
def test_a_skewed_target_keeps_its_mean(kind):
    rng = np.random.default_rng(1)
    X = rng.random((1800, 2))
    noise = {"log-normal": rng.lognormal(-0.5, 1, 1800), "rare": 25 * (rng.random(1800) < 0.04)}
    y = rng.poisson(0.3 + X[:, 0]) if kind == "counts" else (1 + X[:, 0]) * noise[kind]
    assert DKRR().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.04)


def test_a_peak_that_neighbours_confirm_stays():
    X, y, _ = spoilt(1900, 0)
    y += 15 * np.exp(-np.sum((X - 0.5) ** 2, axis=1) / 0.05**2)
    assert DKRR().fit(X, y).predict([[0.5, 0.5]])[0] > 12


def test_a_track_that_disagrees_with_the_others_is_named():
    rng = np.random.default_rng(0)
    ends, along = rng.random((2, 30, 1, 2)), np.linspace(0, 1, 50)[:, None]
    X, track = (ends[0] + along * (ends[1] - ends[0])).reshape(-1, 2), np.arange(30).repeat(50)
    worst = np.linalg.norm(ends[1] - ends[0], axis=-1).argmax()
    y, names = truth(X) + 0.02 * rng.normal(size=len(X)), pd.Series(track).map("cruise {}".format)
    model = DKRR().fit(X, y + 2 * (track == worst), groups=names)
    assert model.report_["bad_groups"] == [f"cruise {worst}"]
    assert np.abs(model.predict(X) - truth(X))[track == worst].max() < 0.15
    assert DKRR().fit(X, y, groups=names).report_["bad_groups"] == []


def test_a_table_of_steps_is_robust_too():
    rng = np.random.default_rng(0)
    X = rng.random((700, 7))
    signal = (X[:, :3] > 0.5).sum(axis=1) + 2 * X[:, 3]
    y = signal + 0.1 * rng.normal(size=700) + 30 * (np.arange(700) < 4)
    model = DKRR().fit(X[:500], y[:500])
    assert "Tabular" in repr(model.settings_["kernel"])
    assert model.outliers(X[:500], y[:500])[:4].all()
    assert np.std(model.predict(X[500:]) - signal[500:]) < 0.3


def test_outliers_are_shaped_like_the_target():
    grid = xr.Coordinates({"b": np.linspace(0, 1, 20), "a": np.linspace(0, 1, 25)})
    noise = 0.02 * np.random.default_rng(0).normal(size=(25, 20))
    y = (np.sin(4 * grid["a"]) * grid["b"] + noise).rename("v")
    y[3, 4], y[5, 6] = 9, np.nan
    flagged = DKRR().fit(y.coords, y).outliers(y.coords, y).compute()
    assert flagged.dims == y.dims
    assert np.argwhere(flagged.values).tolist() == [[3, 4]]


def test_robustness_refuses_a_kernel_that_knows_no_neighbours():
    with pytest.raises(ValueError, match="named kernel"):
        DKRR(kernel=lambda A, B: A @ B.T, loss="robust").fit([[0.0], [1.0]], [0.0, 1.0])
