import dask
import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from dask_dkrr import DKRR
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.tuning import choice
from dask_dkrr.tuning.validate.validators import leave_one_out

NOISE = 0.1


def truth(X):
    return np.sin(7 * X[:, 0]) * np.cos(3 * X[:, 1])


def problem(n, d=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    return X, truth(X) + NOISE * rng.normal(size=n)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def chosen(model):
    return {name: getattr(model, f"{name}_") for name in ("method", "kernel", "sigma", "lam")}


def weighted_rows(n=40):
    X, y = problem(n, 6)
    return Block(X, np.column_stack([y, X[:, 2]]), np.linspace(0.5, 2, n), np.arange(n))


def test_leave_one_out_matches_refitting():
    rows = weighted_rows()
    residuals, _ = leave_one_out(RadialKernel("matern32", np.ones(6)), 0.03, rows)
    X, y, w, _ = rows.take(slice(1, None))
    guess = oracle.exact(X, y, rows.X[:1], "matern32", 1, 0.03 / w.sum(), w)
    np.testing.assert_allclose(residuals[:1], rows.y[:1] - guess)


@pytest.mark.parametrize(
    ("method", "n", "most"),
    [("auto", 600, 0.035), ("auto", 5000, 0.02)]
    + [(method, 5000, 0.025) for method in ("average", "nystrom", "cells", "fourier")],
)
def test_a_tuned_fit_is_accurate_calibrated_and_reproducible(method, n, most):
    (X, y), (queries, observed) = problem(n), problem(4000, seed=1)
    model = DKRR(method).fit(X, y)
    guess, deviation = model.predict(queries, return_std=True)
    assert rms(guess - truth(queries)) < most
    assert 0.93 <= np.mean(abs(guess - observed) < 1.96 * deviation) <= 0.97
    assert model.predict(np.array([[1.6, 1.6]]), return_std=True)[1] > 1.5 * deviation.mean()
    assert model.noise_ == pytest.approx(NOISE, rel=0.15)
    assert model.report_["held_out_rmse"]["random"]["y"] == pytest.approx(NOISE, rel=0.15)
    assert model.report_["held_out_rmse"]["blocks"]["y"] > 0.7 * NOISE
    again = DKRR(**chosen(model)).fit(X, y)
    assert again.report_["held_out_rmse"] == {}
    np.testing.assert_allclose(again.predict(queries), guess, atol=1e-9)


def test_small_inputs_get_the_exact_fit():
    X, y = problem(25)
    model = DKRR().fit(X, y)
    expected = oracle.exact(X, y, X + 0.01, model.kernel_, model.sigma_, model.lam_, intercept=True)
    np.testing.assert_allclose(model.predict(X + 0.01), expected, atol=1e-6)
    assert model.score(*problem(500, seed=1)) > 0.6


@pytest.mark.parametrize(
    "given",
    [{"kernel": "matern52"}, {"sigma": 0.3}, {"lam": 1e-4}, {"method": "cells", "lam": 1e-5}],
)
def test_what_is_given_is_kept(given):
    model = DKRR(**given).fit(*problem(2500))
    assert all(np.all(chosen(model)[name] == value) for name, value in given.items())
    assert model.score(*problem(500, seed=1)) > 0.93


@pytest.mark.parametrize("n", [300, 3000])
@pytest.mark.parametrize("gridded", [False, True])
def test_units_and_offsets_do_not_change_the_fit(n, gridded):
    (X, y), (queries, _) = problem(n, 3), problem(200, 3, seed=1)
    if gridded:
        X = np.indices((n // 30, 10, 3)).reshape(3, -1).T / [n // 30, 10, 3]
        y = truth(X) + NOISE * np.random.default_rng(0).normal(size=n)
    scale, shift = np.array([1e-4, 3.7, 1e6]), np.array([0.01, -500, 1.7e9])
    moved = DKRR().fit(X * scale + shift, 288 + 13 * y).predict(queries * scale + shift)
    np.testing.assert_allclose((moved - 288) / 13, DKRR().fit(X, y).predict(queries), atol=1e-4)


def test_tuning_many_widths_on_few_rows_does_not_flatter_the_error():
    ratios = []
    for seed in range(6):
        (X, y), (queries, observed) = problem(150, 20, seed), problem(1000, 20, seed=9)
        model = DKRR().fit(X, y)
        reported = model.report_["held_out_rmse"]["random"]["y"]
        ratios.append(reported / rms(model.predict(queries) - observed))
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)


def test_useless_features_are_found():
    X, y = problem(3000, 12)
    model = DKRR().fit(pd.DataFrame(X).add_prefix("f"), y)
    relevance = list(model.report_["relevance"].values())
    assert max(relevance[2:]) < min(relevance[:2]) / 5


@pytest.mark.parametrize("n", [60, 500, 5000])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_pure_noise_gives_a_nearly_flat_model(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 4))
    assert DKRR().fit(X, rng.normal(size=n)).predict(X).std() < 0.15


@pytest.mark.parametrize("n", [200, 1500])
def test_copies_of_rows_do_not_fool_tuning(n):
    (X, y), (queries, _) = problem(n), problem(500, seed=1)
    alone, copied = (DKRR().fit(X.repeat(k, axis=0), y.repeat(k)) for k in (1, 6))
    errors = [rms(model.predict(queries) - truth(queries)) for model in (alone, copied)]
    assert errors[1] < 1.4 * errors[0]
    assert copied.report_["held_out_rmse"]["random"]["y"] > 0.8 * NOISE


def test_copies_are_held_out_together():
    """So small a penalty repeats noise, and would guess a row exactly from a copy of it."""
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.random((1000, 2)), (3, 1)), np.tile(rng.normal(size=1000), 3)
    model = DKRR("cells", kernel="matern12", lam=1e-9, validation="random").fit(X, y)
    assert model.report_["held_out_rmse"]["random"]["y"] > 0.8


@pytest.mark.parametrize("n", [150, 2600])
@pytest.mark.parametrize("fill", [-9999, 1e20])
def test_fill_values_in_a_feature_do_not_hide_the_pattern(n, fill):
    X, y = problem(n)
    X[: n // 40, 0] = fill
    assert DKRR().fit(X, y).score(*problem(500, seed=1)) > 0.9


def test_two_far_clusters_are_fitted_at_their_own_scale():
    X, y = problem(1000)
    X[::2] += 1e5
    assert DKRR().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9


@pytest.mark.parametrize("n", [300, 2600])
def test_weightless_rows_have_no_say(n):
    (X, y), w = problem(n), np.ones(n)
    y[::2], w[::2] = 50, 1e-20
    model = DKRR().fit(X, y, w)
    assert model.noise_ == pytest.approx(NOISE, rel=0.2)
    assert np.median(model.predict(X, return_std=True)[1]) == pytest.approx(NOISE, rel=0.2)


@pytest.mark.parametrize(("n", "points"), [(150, 12), (2600, 5)])
def test_a_few_recurring_points_keep_their_values(n, points):
    X = np.random.default_rng(2).random((points, 2))
    y = np.random.default_rng(3).normal(size=points)
    rows = np.random.default_rng(4).integers(points, size=n)
    np.testing.assert_allclose(DKRR().fit(X[rows], y[rows]).predict(X), y, atol=1e-3)


def test_mostly_zero_targets():
    X, _ = problem(5000, 3)
    y = np.maximum(0, 0.05 - np.square(X[:, :2] - 0.3).sum(axis=1))
    assert DKRR().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.99


@pytest.mark.parametrize("n", [1, 2, 3, 12, 3000])
def test_constant_targets_and_features(n):
    X, y = problem(n)
    np.testing.assert_allclose(DKRR().fit(X, np.full(n, 288.15)).predict(X + 0.1), 288.15)
    np.testing.assert_allclose(DKRR().fit(np.ones((n, 2)), y).predict(X), y.mean(), atol=1e-6)


def test_a_rough_axis_of_a_layered_grid_keeps_its_width():
    X = np.indices((6, 50, 50)).reshape(3, -1).T / [5, 49, 49]
    y = truth(X[:, 1:]) + X[:, 0] ** 2
    between = X[:2500] + np.array([0.5, 0, 0])
    assert rms(DKRR().fit(X, y).predict(between) - y[:2500] - 0.25) < 0.02


def test_validation_by_blocks_favours_the_gaps():
    rng = np.random.default_rng(0)
    along = np.tile(np.linspace(0, 1, 400), 20)
    across = rng.random(20).repeat(400)
    X = np.column_stack([along, across + 0.02 * np.sin(9 * along + 40 * across)])
    y = truth(X) + 0.1 * np.sin(150 * X.sum(axis=1))
    errors = {
        v: DKRR(validation=v).fit(X, y).report_["held_out_rmse"] for v in ("random", "blocks")
    }
    assert errors["random"]["random"]["y"] < errors["random"]["blocks"]["y"] / 3
    assert errors["blocks"]["blocks"]["y"] <= errors["random"]["blocks"]["y"]
    both, listed = (DKRR(validation=v).fit(X, y) for v in ("both", ["random", "blocks"]))
    assert both.report_["held_out_rmse"] == listed.report_["held_out_rmse"]


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(choice, "SAMPLE_ROWS", 4000)


def test_many_smooth_rows_get_fourier_in_two_passes(small_sample):
    (X, y), (queries, _) = problem(150_000), problem(500, seed=1)
    model = DKRR().fit(X, y)
    assert (model.method_, model.report_["passes"]) == ("fourier", 2)
    assert rms(model.predict(queries) - truth(queries)) < 0.004
    again = DKRR(**chosen(model)).fit(X, y)
    np.testing.assert_allclose(again.predict(queries), model.predict(queries), atol=1e-3)


def test_detail_finer_than_the_sample_is_found_on_any_scheduler(small_sample, client):
    X, _ = problem(60_000)
    y = X[:, 0] + 0.3 * np.sin(250 * X[:, 0]) * np.sin(230 * X[:, 1])
    with dask.config.set(scheduler="sync"):
        model = DKRR().fit(X[500:], y[500:])
    assert rms(model.predict(X[:500]) - y[:500]) < 0.03
    spread_out = DKRR().fit(da.from_array(X[500:], (9000, 1)), da.from_array(y[500:], 20_000))
    np.testing.assert_allclose(spread_out.predict(X[:500]), model.predict(X[:500]), atol=1e-6)


@pytest.mark.parametrize("method", ["auto", "fourier"])
def test_a_series_finer_than_the_sample_is_not_taken_for_noise(small_sample, method):
    times = np.arange(20_000.0)[:, None]
    y = np.sin(times[:, 0] / 2) + NOISE * np.random.default_rng(0).normal(size=len(times))
    model = DKRR(method).fit(times, y)
    assert rms(model.predict(times[:-1] + 0.5) - np.sin(times[:-1, 0] / 2 + 0.25)) < 0.6 * NOISE
    assert model.report_["held_out_rmse"]["random"]["y"] < 2.5 * NOISE


def test_fourier_refuses_rather_than_blurs_rows_with_a_far_outlier():
    X, y = problem(500)
    X[7] = 3000
    with pytest.raises(ValueError, match="too many"):
        DKRR("fourier").fit(X, y)


def test_grid_search_runs_over_the_settings():
    search = GridSearchCV(DKRR(kernel="gaussian", lam=1e-5), {"sigma": [0.003, 0.3]}, cv=2)
    assert search.fit(*problem(300)).best_params_ == {"sigma": 0.3}


def test_a_constant_target_does_not_flatten_one_with_a_gap():
    X, y = problem(300)
    Y = np.column_stack([np.ones(300), y])
    Y[3, 1] = np.nan
    assert rms(DKRR().fit(X, Y).predict(X)[:, 1] - truth(X)) < NOISE / 2


def test_a_target_of_pure_noise_does_not_flatten_one_with_fewer_rows():
    X, y = problem(400)
    Y = np.column_stack([np.random.default_rng(5).normal(size=400), y])
    Y[:50, 1] = np.nan
    assert rms(DKRR().fit(X, Y).predict(X)[:, 1] - truth(X)) < NOISE / 2
