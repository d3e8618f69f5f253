"""Sums, multiples, warps and subsets of features, against dense formulas."""

import pickle
from dataclasses import dataclass

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import dask_dkrr
from dask_dkrr import DKRR, load
from dask_dkrr.kernels import Asinh, Gaussian, Kernel, LinearMap, Matern

TURN = np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 2]])
KERNEL = (
    2 * Gaussian([0.5, 0.8, 1])
    + 0.2 * Matern(0.5, 0.3, on=[0, 1]).warped(LinearMap(TURN))
    + 0.5 * (Matern(2.5, 0.4, on=2) + Matern(1.5, 0.7, on=[1]))
)


def dense(A, B):
    def term(name, sigma, on, matrix=None):
        a, b = (rows if matrix is None else rows @ matrix for rows in (A, B))
        return oracle.kernel_matrix(a[:, on], b[:, on], name, sigma)

    return (
        2 * term("gaussian", [0.5, 0.8, 1], [0, 1, 2])
        + 0.2 * term("matern12", 0.3, [0, 1], TURN)
        + 0.5 * (term("matern52", 0.4, [2]) + term("matern32", 0.7, [1]))
    )


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, np.sin(4 * X).sum(axis=1) + rng.normal(0, 0.1, n), rng.uniform(0.5, 2, n)


def test_a_kernel_can_be_evaluated_by_itself():
    A, B = rows(70)[0], rows(45, 1)[0]
    assert_allclose(KERNEL.evaluate(A, B), dense(A, B), atol=1e-12)


@pytest.mark.parametrize("method", ["average", "nystrom", "cells"])
@pytest.mark.parametrize("n", [40, 450])
def test_a_sum_equals_the_oracle(method, n, tmp_path):
    (X, y, w), queries = rows(n), rows(50, 1)[0]
    DKRR(method, kernel=KERNEL, lam=1e-4).fit(X, y, w).save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    mean, std = model.predict(queries, return_std=True)
    assert_allclose(mean, oracle.exact(X, y, queries, dense, None, 1e-4, w, True), atol=1e-6)
    assert_allclose(model.predict(queries[:1]), mean[:1], atol=1e-9)
    cross, system = dense(X, queries), dense(X, X) + np.diag(1e-4 * w.sum() / w)
    variance = 3.2 - np.sum(cross * np.linalg.solve(system, cross), axis=0) + 1e-4 * n
    assert_allclose(std / std[0], np.sqrt(variance / variance[0]), rtol=1e-6)
    assert model.kernel == KERNEL


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [({"method": "cells"}, 0.02), ({"method": "nystrom", "n_basis": 4000}, 1e-6)],
)
def test_a_sum_on_more_rows_is_close_to_the_oracle(settings, tolerance):
    (X, y, _), queries = rows(4000), rows(200, 1)[0]
    found = DKRR(kernel=KERNEL, lam=1e-4, **settings).fit(X, y).predict(queries)
    expected = oracle.exact(X, y, queries, dense, None, 1e-4, intercept=True)
    assert np.std(found - expected) < tolerance


def test_conjugate_gradients_run_a_sum():
    (X, y, _), queries = rows(60_000), rows(200, 1)[0]
    model = DKRR("nystrom", kernel=KERNEL, lam=1e-4, n_basis=300).fit(X, y)
    landmarks = model._fitted.predictor.components[0].model.mean.centres
    expected = oracle.on_landmarks(X, y, queries, landmarks, dense, None, 1e-4, intercept=True)
    assert model.report_["solver"] == "conjugate gradients"
    assert np.std(model.predict(queries) - expected) < 2e-3


@pytest.mark.parametrize("method", ["average", "nystrom", "cells"])
def test_a_sum_runs_on_worker_processes_and_continues(client, tmp_path, method):
    (X, y, _), queries = rows(5000), rows(50, 1)[0]
    model = DKRR(method, kernel=KERNEL, lam=1e-4, n_basis=200 if method == "nystrom" else "auto")
    found = clone(model).set_params(workdir=tmp_path).fit(da.from_array(X, (1000, 3)), y)
    assert_allclose(found.predict(queries), model.fit(X, y).predict(queries), atol=1e-5)


@pytest.mark.parametrize("n", [300, 30_000])
def test_lam_is_tuned_for_a_sum_and_the_fit_can_be_repeated(n):
    (X, y, _), queries = rows(n), rows(500, 1)[0]
    additive = Gaussian(0.6, on=0) + Gaussian(0.6, on=1) + Gaussian(0.6, on=2)
    model = DKRR(kernel=additive).fit(X, y)
    assert np.std(model.predict(queries) - np.sin(4 * queries).sum(axis=1)) < 0.6 / np.sqrt(n)
    assert model.noise_ == pytest.approx(0.1, rel=0.15)
    again = DKRR(model.method_, kernel=model.kernel_, sigma=model.sigma_, lam=model.lam_)
    assert_allclose(again.fit(X, y).predict(queries), model.predict(queries), atol=1e-3)


@pytest.mark.parametrize("method", ["average", "cells", "fourier"])
def test_terms_take_names_and_units(method):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"lon": rng.uniform(0, 5, 200), "lat": rng.uniform(50, 55, 200)})
    X["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.uniform(0, 30, 200), "D")
    y = np.sin(X.lon) + np.cos(X.time.dt.day / 4)
    for columns, sigma in [(["lon", "lat"], 150), (["time"], "5 days")]:
        given = X if method != "fourier" else X[columns]
        found = DKRR(method, kernel=Gaussian(sigma, on=columns), lam=1e-3).fit(given, y)
        expected = DKRR("average", kernel="gaussian", sigma=sigma, lam=1e-3).fit(X[columns], y)
        assert_allclose(found.predict(given), expected.predict(X), atol=1e-3)


def test_a_warp_is_a_growing_width():
    X, y, _ = rows(200)
    warped = Gaussian(0.5).warped(Asinh([1], [0.1], [0.2]))
    sigma = {"x0": 0.5, "x1": "0.5 within 0.2 of 0.1", "x2": 0.5}
    expected = DKRR(kernel="gaussian", sigma=sigma, lam=1e-4).fit(X, y).predict(X)
    for kernel in (warped, Gaussian(sigma)):
        assert_allclose(DKRR(kernel=kernel, lam=1e-4).fit(X, y).predict(X), expected, atol=1e-9)


def test_local_fits_of_a_sum_average_into_one_term():
    X, y, _ = rows(400)
    fits = dask_dkrr.local_fits(da.from_array(X, (200, 3)), y, KERNEL, lam=1e-4)
    model = dask_dkrr.average(pickle.loads(pickle.dumps(fits))).compute()
    halves = [oracle.exact(X[s], y[s], X, dense, None, 1e-4) for s in (slice(200), slice(200, 400))]
    assert_allclose(model.predict(X), np.mean(halves, axis=0), atol=1e-6)
    assert len(model.components[0].model.terms) == 1


def test_plan_counts_the_columns_of_every_term():
    X, y, _ = rows(1000)
    one, many = (DKRR("cells", kernel=k).plan(X, y)["cells"] for k in (Gaussian(1), KERNEL))
    assert many.scratch + many.model_size > one.scratch + one.model_size


@dataclass(frozen=True)
class Unnamed(Kernel):
    def evaluate(self, A, B):
        return A @ B.T


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": Gaussian(1, on="depth")}, "on='depth' is not valid.*'lon'"),
        ({"kernel": Gaussian(1, on=[7])}, r"on=\[7\] is not valid"),
        ({"kernel": Gaussian(1, on=[])}, "is not valid"),
        ({"kernel": Gaussian(1, on="lon")}, "splits 'lon', 'lat'"),
        ({"kernel": Gaussian([1, 2], on="z")}, "does not fit 1 features"),
        ({"kernel": Gaussian(-1)}, "is not a width"),
        ({"kernel": Gaussian(1), "sigma": 1}, "sigma conflicts with a kernel object"),
        ({"kernel": 2 * Gaussian(1), "method": "fourier"}, "conflicts with a composite kernel"),
        ({"kernel": Unnamed(), "method": "cells"}, "conflicts with a kernel of your own"),
        ({"kernel": Unnamed()}, "could not store the Unnamed.*record"),
        ({"kernel": Gaussian(1).warped(np.sqrt)}, "could not store the ufunc"),
        ({"kernel": Gaussian(1).warped(LinearMap(np.eye(2)))}, "4 coordinates"),
    ],
)
def test_a_kernel_that_does_not_fit_is_refused_before_any_pass(settings, message, no_compute):
    X = pd.DataFrame(rows(50)[0], columns=["lon", "lat", "z"])
    with pytest.raises(ValueError, match=message), no_compute():
        DKRR(sphere=("lon", "lat"), **settings).plan(X, X.z**2)


@pytest.mark.parametrize(
    "make", [lambda: -1 * Gaussian(1), lambda: 0 * KERNEL, lambda: Matern(1, 1)]
)
def test_what_is_no_kernel_cannot_be_made(make):
    with pytest.raises(ValueError, match=r"positive number|0\.5, 1\.5 or 2\.5"):
        make()
