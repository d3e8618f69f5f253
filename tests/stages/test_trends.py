"""Linear effects: their arithmetic, their errors, and when they are found."""

import numpy as np
import pytest
from oracle import kernel_matrix

from dask_dkrr import DKRR
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.stages import trend


def sloping(seed, rows=150, width=0.2, size=1.0):
    """A slope of 3 beneath a Matérn field."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 1))
    covariance = size**2 * kernel_matrix(X, X, "matern32", width) + 0.01 * np.eye(rows)
    return X, 3 * X[:, 0] + np.linalg.cholesky(covariance) @ rng.normal(size=rows)


def universal_kriging(X, y, queries, ridge):
    """The mean, the variance and the slope, from the bordered system."""
    F, G = (np.c_[each[:, 0], np.ones(len(each))] for each in (X, queries))
    K = kernel_matrix(X, X, "matern32", 0.2) + ridge * np.eye(len(X))
    system = np.block([[K, F], [F.T, np.zeros((2, 2))]])
    sides = np.vstack([kernel_matrix(X, queries, "matern32", 0.2), G.T])
    solution = np.linalg.solve(system, np.append(y, [0, 0]))
    return solution @ sides, 1 - np.sum(sides * np.linalg.solve(system, sides), 0), solution[-2]


@pytest.mark.parametrize("method", ["average", "cells"])
def test_a_given_trend_is_universal_kriging(method):
    (X, y), queries = sloping(0), np.linspace(-2, 3, 21)[:, None]
    model = DKRR(method, kernel="matern32", sigma=0.2, lam=0.01 / len(y), trend=[0]).fit(X, y)
    mean, _, slope = universal_kriging(X, y, queries, 0.01)
    np.testing.assert_allclose(model.predict(queries), mean, atol=1e-3)
    assert model.report_["trend"]["x0"]["slope"] == pytest.approx(slope, rel=1e-4)


def test_without_drift_the_variance_is_that_of_universal_kriging(monkeypatch):
    monkeypatch.setattr(trend, "DRIFT_SIZES", np.zeros(1))
    (X, y), queries = sloping(0), np.linspace(-2, 3, 21)[:, None]
    rows = Block(X, y[:, None], np.ones(len(y)), np.arange(len(y)))
    terms = trend.LinearTerms.of(rows, (0,), True)
    found = trend.Trend.of(terms, rows, RadialKernel("matern32", np.array([0.2])), 0.01)
    K, k = (kernel_matrix(X, each, "matern32", 0.2) for each in (X, queries))
    weights = np.linalg.solve(K + 0.01 * np.eye(len(X)), k)

    class Kriging:
        def predict(self, _):
            return weights.T @ found.working_rows(rows).y

        def variance(self, _):
            return 1 - np.sum(k * weights, axis=0)

    variance = trend.Trended(Kriging(), found).variance(queries)
    np.testing.assert_allclose(variance, universal_kriging(X, y, queries, 0.01)[1], rtol=1e-4)


def test_standard_errors_are_honest_where_the_field_can_feign_a_slope():
    slopes = [DKRR(trend=[0]).fit(*sloping(seed)).report_["trend"]["x0"] for seed in range(15)]
    scores = [(each["slope"] - 3) / each["standard_error"] for each in slopes]
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.7


def test_a_clear_slope_is_found_and_carries_on():
    models = [DKRR().fit(*sloping(seed, 250, width=0.01, size=0.2)) for seed in range(3)]
    assert all(model.report_["trend"] for model in models)
    np.testing.assert_allclose([model.predict([[5.0]])[0] for model in models], 15, rtol=0.1)


def test_random_walks_seldom_get_a_trend():
    walks = np.random.default_rng(0).normal(size=(12, 200)).cumsum(axis=1)
    steps = np.arange(200.0)[:, None]
    assert sum(bool(DKRR().fit(steps, walk).report_["trend"]) for walk in walks) <= 1


def test_an_exact_line_leaves_the_kernel_nothing():
    X = np.random.default_rng(0).random((55, 2))
    assert DKRR().fit(X, 2 * X[:, 0]).predict([[10, 0.5]]) == pytest.approx(20)
