"""Grain, sums and cycles are found where they are, and only there."""

import numpy as np
import pandas as pd
import pytest
from oracle import kernel_matrix

from dask_dkrr import DKRR
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels import Matern
from dask_dkrr.kernels.warps import Cycle
from dask_dkrr.solvers.cutting import CellShape, cut_into_cells
from dask_dkrr.tuning.propose.likelihood import Estimate, Likelihood
from dask_dkrr.tuning.propose.terms import Term, Terms


def draw(rng, covariance, noise=0.05):
    covariance = covariance + noise**2 * np.eye(len(covariance))
    return np.linalg.cholesky(covariance) @ rng.normal(size=len(covariance))


def matern(X, width):
    return kernel_matrix(X, X, "matern32", width)


def turn(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def kernel_terms(model):
    return [term for term in model.report_["terms"] if "sigma" in term]


def rmse(guess, truth):
    return np.sqrt(np.mean((guess - truth) ** 2))


def assert_settings_repeat(model, X, y):
    again = DKRR(**model.settings_).fit(X, y)
    np.testing.assert_allclose(again.predict(X), model.predict(X), atol=1e-6)


def test_the_likelihood_of_a_sum_and_its_slopes():
    rng, owners = np.random.default_rng(0), np.arange(3)
    X, w = rng.normal(size=(60, 3)), rng.uniform(0.5, 2, 60)
    rows = [Block(X, np.sin(X[:, :1] + X[:, 1:2]), w, np.arange(60))]
    fine = Term("matern32", owners, np.eye(3) + 0.3 * rng.random((3, 3)), grain=np.arange(2))
    wide = Term("gaussian", owners, np.eye(3) / 4, 2.0).with_cycle(Cycle(2, 1.5), 1.0)
    likelihood = Likelihood(owners, True, True, lambda function, items: [*map(function, items)])
    start = Estimate(Terms((fine, wide)), 0.1)
    chart = likelihood.chart(start)

    def twice_the_loss(point):
        first, second = chart.kernel(point[:-1]).parts
        A, B = X @ first.matrix, second.cycle(X) @ second.matrix
        K = matern(A, 1) + second.amplitude * kernel_matrix(B, B, "gaussian", 1)
        K, y = K + np.diag(0.1 * np.exp(point[-1]) / w), rows[0].y[:, 0]
        return np.log(y @ np.linalg.solve(K, y)) + np.linalg.slogdet(K)[1] / len(y)

    point = rng.normal(0, 0.3, len(chart.prior) + 1)
    steps = 1e-5 * np.eye(len(point))
    expected = [(twice_the_loss(point + h) - twice_the_loss(point - h)) / 2e-5 for h in steps]
    np.testing.assert_allclose(likelihood._assess(chart, 0.1, point, rows)[1], expected, atol=1e-5)


@pytest.mark.parametrize(("rows", "width"), [(300, 1e-9), (300, 0.1), (300, 1.0), (25, 0.4)])
@pytest.mark.parametrize("seed", range(2))
def test_noise_and_plain_fields_get_a_plain_model(rows, width, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2))
    settings = DKRR().fit(X, draw(rng, matern(X, width))).settings_
    assert isinstance(settings["kernel"], str)
    assert not any(settings[name] for name in ("trend", "refine", "fixed_map"))


@pytest.mark.parametrize("sphere", [False, True])
def test_grain_is_found_with_its_direction(sphere):
    rng = np.random.default_rng(0)
    flat = rng.uniform(-5, 5, (350, 2))
    y = draw(rng, matern(flat @ turn(30), [8, 1.5]))
    lat = flat[:, 1] + 45
    X = pd.DataFrame({"lon": flat[:, 0] / np.cos(np.radians(lat)), "lat": lat}) if sphere else flat
    (term,) = kernel_terms(model := DKRR().fit(X, y))
    assert term["grain"]["degrees"] == pytest.approx(30, abs=6)
    assert 3.5 < term["grain"]["stretch"] < 8
    assert_settings_repeat(model, X, y)


def test_two_scales_get_two_terms():
    rng = np.random.default_rng(0)
    X = np.repeat(rng.uniform(0, 100, (25, 2)), 16, axis=0) + rng.normal(size=(400, 2))
    y = draw(rng, matern(X, 60) + 0.1 * kernel_matrix(X, X, "matern52", 1), 0.02)
    model = DKRR().fit(X, y)
    fine, wide = sorted(term["sigma"]["x0"] for term in kernel_terms(model))
    assert 0.5 < fine < 2
    assert wide > 15
    assert_settings_repeat(model, X, y)


def test_a_daily_cycle_is_found_and_carries_on():
    rng, hours = np.random.default_rng(0), np.arange(480)
    X = pd.DataFrame({"time": pd.date_range("2020", periods=len(hours), freq="h")})
    cycle = np.exp(np.sin(2 * np.pi * hours / 24))
    y = cycle + 0.3 * draw(rng, matern(hours[:, None], 5), 0.2)
    model = DKRR().fit(X[:380], y[:380])
    assert model.report_["periods"] == {"time": "1 day"}
    assert rmse(np.asarray(model.predict(X[430:])), cycle[430:]) < 0.25
    assert not DKRR(period=None).fit(X[:380], y[:380]).report_["periods"]


def test_whole_groups_show_an_error_that_random_rows_hide():
    rng = np.random.default_rng(0)
    station = np.repeat(np.arange(40), 10)
    X = rng.random((40, 2))[station] + rng.normal(0, 1e-3, (400, 2))
    y = rng.normal(size=40)[station] + rng.normal(0, 0.05, 400)
    errors = DKRR().fit(X, y, groups=station).report_["held_out_rmse"]
    assert errors["groups"]["y"] > 0.5 > errors["random"]["y"]


def test_local_grain_follows_ridges_that_turn():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 2))
    y = np.sin(30 * np.hypot(*X.T))
    settings = {"method": "cells", "kernel": "matern12", "sigma": 2, "lam": 1e-8}
    plain, local = (
        rmse(DKRR(**settings, refine=refine).fit(X[:3000], y[:3000]).predict(X[3000:]), y[3000:])
        for refine in (None, ["local grain"])
    )
    assert local < 0.8 * plain


def test_far_rows_widen_every_cell_and_drop_none():
    X = np.random.default_rng(0).random((5000, 2))
    near, far = (cut_into_cells(X, CellShape(16, 4, 4, far), 0) for far in (False, True))
    for centre, own, more in zip(
        near[0],
        *(np.split(members, bounds[1:-1]) for _, members, bounds in (near, far)),
        strict=True,
    ):
        assert set(own) < set(more)
        assert len(set(more)) == len(more)
        assert abs(X[more] - centre).max() > 2 * abs(X[own] - centre).max()


def test_the_words_leave_out_a_feature_that_a_term_ignores():
    X = np.random.default_rng(0).random((100, 2))
    model = DKRR(kernel=Matern(1.5, [0.5, 1e4]), lam=1e-9).fit(X, np.sin(5 * X[:, 0]))
    assert model.report_["model"][:2] == ["100%: matern32 with widths x0: 0.5", "under 0.1%: noise"]
