"""Tuning finds the information, in whichever target or rows it is."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dask_dkrr import DKRR
from dask_dkrr.tuning import choice


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis=axis))


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(choice, "SAMPLE_ROWS", 8000)


@pytest.mark.parametrize("gaps", [0, 5])
def test_unlike_targets_are_each_fitted_as_well_as_alone(gaps):
    rng = np.random.default_rng(gaps)
    X, queries = rng.random((2, 2500, 2))

    def truth(X):
        return pd.DataFrame({"slow": X[:, 0] ** 2, "fast": np.sin(25 * X[:, 1])})

    Y = truth(X) + [0.2, 0.01] * rng.normal(size=X.shape)
    Y.iloc[:gaps, 1] = np.nan
    model = DKRR().fit(X, Y)
    errors = rms(model.predict(queries) - truth(queries), 0)
    for name in Y:
        alone = rms(DKRR().fit(X, Y[name]).predict(queries) - truth(queries)[name])
        assert errors[name] < 1.05 * alone
    reported = model.report_["held_out_rmse"]["random"]
    assert reported == pytest.approx({"slow": 0.2, "fast": 0.01}, rel=0.15)
    own = model.report_["per_target"]
    assert own["slow"]["sigma"][1] > 20 * own["fast"]["sigma"][1]


def test_like_targets_share_their_settings():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    Y = np.sin(6 * X.sum(axis=1, keepdims=True) + np.arange(6)) + 0.05 * rng.normal(size=(1500, 6))
    assert "per_target" not in DKRR().fit(X, Y).report_


@pytest.mark.parametrize("step", ["h", "20min"])
def test_phases_that_repeat_do_not_shrink_a_cycle_s_width(step):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": pd.date_range("2021-03-01", periods=3000, freq=step)})
    days = ((X.time - X.time[0]) / pd.Timedelta("1D")).to_numpy()
    y = np.sin(2 * np.pi * days) + np.cumsum(0.1 * rng.normal(size=len(X)))
    held = rng.random(len(X)) < 0.15
    plain, cyclic = (
        rms(DKRR(period=period).fit(X[~held], y[~held]).predict(X[held]) - y[held])
        for period in (None, {"time": "1 day"})
    )
    assert cyclic < 1.03 * plain


def test_repeats_that_differ_by_rounding_are_one_value():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(30, size=1500) / 30, rng.random(1500)])
    y = np.sin(4 * X[:, 0] + 3 * X[:, 1]) + 0.05 * rng.normal(size=len(X))
    X[:, 0] += 1e-12 * rng.random(len(X))
    queries = rng.random((300, 2)) * 0.95
    assert rms(DKRR().fit(X, y).predict(queries) - np.sin(queries @ [4, 3])) < 0.02


@pytest.mark.parametrize(("d", "wander", "ports"), [(2, 1e-6, 1), (2, 0, 1), (4, 2e-3, 3)])
def test_rows_in_port_do_not_drown_the_others(small_sample, d, wander, ports):
    rng = np.random.default_rng(d)
    X, queries = rng.random((100_000, d)), rng.random((500, d))
    X[800:] = X[np.arange(len(X) - 800) % ports] + wander * X[800:]

    def truth(X):
        return np.sin(6 * X[:, 0]) * X[:, 1]

    y = truth(X) + 0.05 * rng.normal(size=len(X))
    model = DKRR().fit(X, y)
    at_sea = rms(DKRR().fit(X[:800], y[:800]).predict(queries) - truth(queries))
    guess, deviation = model.predict(queries, return_std=True)
    assert rms(guess - truth(queries)) < 1.4 * at_sea
    assert np.median(deviation) == pytest.approx(0.05, rel=0.3)
    chunked = DKRR().fit(da.from_array(X, (7000, d)), da.from_array(y, 30_000))
    np.testing.assert_allclose(chunked.predict(queries), guess, atol=1e-5)


@pytest.mark.parametrize(("rows", "noise"), [(7000, 0), (200_000, 0), (200_000, 0.05)])
def test_rare_events_are_fitted(small_sample, rows, noise):
    rng = np.random.default_rng(1)
    X, half = rng.random((rows, 2)), np.sqrt(100 / rows) / 2
    y = -10.0 * (abs(X - 0.3).max(axis=1) < half) + noise * rng.normal(size=rows)
    model = DKRR().fit(X, y)
    assert rms(model.predict(0.3 + half * rng.uniform(-0.6, 0.6, (200, 2))) + 10) < 1
    queries = rng.random((200_000, 2))
    error = rms(model.predict(queries) + 10.0 * (abs(queries - 0.3).max(axis=1) < half))
    reported = model.report_["held_out_rmse"]["random"]["y"]
    assert 0.5 < reported / np.hypot(error, noise) < 2


def test_more_features_than_a_float_has_exponents():
    rng = np.random.default_rng(0)
    Z = rng.random((300, 2))
    X, y = Z @ rng.normal(size=(2, 1100)), np.sin(3 * Z[:, 0])
    assert DKRR().plan(X, y)["fourier"].refusal
    assert DKRR().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95
