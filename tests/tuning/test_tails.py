"""Widths that grow along the long tails of features."""

import pickle

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dask_dkrr import DKRR, load, local_fits, theory

GROWING = {"x0": "0.4 within 0.5 of 0.25", "x1": 0.7}


def lognormal(n, seed=0):
    rng = np.random.default_rng(seed)
    logs = 1.5 * rng.normal(size=(n, 2))
    return np.exp(logs), np.sin(2 * logs[:, 0]) + np.cos(logs[:, 1]), 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("method", ["average", "nystrom", "cells", "fourier"])
def test_a_growing_width_is_a_fit_to_the_inverse_hyperbolic_sine(method, tmp_path):
    def seen(X):
        return np.column_stack([0.5 * np.arcsinh((X[:, 0] - 0.25) / 0.5), X[:, 1]])

    (X, y, _), queries = lognormal(300), lognormal(50, 1)[0]
    X[:, 1], queries[:, 1] = np.log(X[:, 1]), np.log(queries[:, 1])
    model = DKRR(method, kernel="gaussian", sigma=GROWING, lam=1e-4).fit(X, y)
    model.save(tmp_path / "model")
    expected = oracle.exact(seen(X), y, seen(queries), "gaussian", [0.4, 0.7], 1e-4, intercept=True)
    assert_allclose(load(tmp_path / "model").predict(queries), expected, atol=1e-3)
    assert np.isnan(
        model.predict(np.array([[1e4, 0]]), max_distance=100)
    ).all()  # still in own units


@pytest.mark.parametrize("n", [600, 4000])
def test_tuning_finds_growing_widths_in_any_units_and_they_reproduce_the_fit(n):
    (X, signal, noise), (queries, truth, _) = lognormal(n), lognormal(1000, 1)
    model = DKRR().fit(X, signal + noise)
    guess = model.predict(queries)
    assert all("within" in width for width in model.sigma_.values())
    assert np.sqrt(np.mean((guess - truth) ** 2)) < 0.15
    again = DKRR(**model.settings_).fit(da.from_array(X, (170, 2)), signal + noise)
    assert_allclose(again.predict(queries), guess, atol=1e-3)
    rescaled = DKRR().fit(pd.DataFrame(7 + 1e3 * X, columns=["a", "b"]), signal + noise)
    assert_allclose(rescaled.predict(7 + 1e3 * queries), guess, atol=1e-6)


def test_a_tuned_pipeline_can_be_cloned_and_pickled():
    (X, signal, noise), queries = lognormal(400), lognormal(50, 1)[0]
    pipeline = clone(make_pipeline(StandardScaler(), DKRR())).fit(X, signal + noise)
    assert "within" in pipeline[-1].sigma_["x0"]
    expected = DKRR().fit(X, signal + noise).predict(queries)
    assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(queries), expected, atol=1e-6)


def test_a_field_that_is_only_sampled_unevenly_keeps_its_widths():
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(4000, 2))
    y = np.sin(5 * X[:, 0]) * np.cos(4 * X[:, 1]) + 0.05 * rng.normal(size=len(X))
    assert DKRR().fit(X, y).sigma_.shape == (2,)


@pytest.mark.parametrize(
    "text", ["1 within 0 of 2", "1 within 2", "1 within a of 2", "0 within 1 of 2"]
)
def test_a_malformed_growing_width_is_refused(text):
    with pytest.raises(ValueError, match=r"sigma.*width"):
        DKRR(sigma=[text, 1]).fit(*lognormal(30)[:2])


def test_the_building_blocks_take_growing_widths():
    X, y = lognormal(30)[:2]
    (fit,) = local_fits(X, y, sigma=GROWING, lam=1e-3)
    expected = DKRR(kernel="gaussian", sigma=GROWING, lam=1e-3, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(fit.compute().predict(X), expected.predict(X))


def test_capacity_takes_the_growing_widths_of_a_fit():
    X = lognormal(200)[0]
    seen = np.column_stack([0.5 * np.arcsinh((X[:, 0] - 0.25) / 0.5), X[:, 1]])
    gram = oracle.kernel_matrix(seen, seen, "gaussian", [0.4, 0.7])
    trace = np.trace(np.linalg.solve(gram + 200 * 1e-3 * np.eye(200), gram))
    assert theory.capacity(X, sigma=GROWING, lam=1e-3).effective_dimension == pytest.approx(trace)
