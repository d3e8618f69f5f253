import math

import dask
import dask.array as da
import numpy as np
import oracle
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.formulas import FORMULAS
from dask_dkrr.methods.fourier import method as fourier
from dask_dkrr.methods.fourier.frequencies import MATERN_WRAP, Modes, reach, unpack
from dask_dkrr.methods.fourier.lattice import Lattice


def problem(d, n=1200):
    """Rows with a hole in them, and queries inside, just outside and periods away."""
    rng = np.random.default_rng(d)
    X = rng.random((2 * n, d))
    X = X[np.linalg.norm(X - 0.6, axis=1) > 0.15][:n]
    y = np.sin(6 * X.sum(axis=1)) + 0.1 * rng.normal(size=n) + 288
    along_an_axis = np.full((2000, d), 0.5)
    along_an_axis[:, 0] = np.linspace(-20, 20, 2000)
    return X, y, np.vstack([rng.random((300, d)), rng.uniform(-1, 2, (300, d)), along_an_axis])


def estimator(**settings):
    return DKRR("fourier", **{"kernel": "gaussian", "sigma": 0.3, "lam": 1e-5} | settings)


@pytest.mark.parametrize(
    ("d", "lam"), [(1, 1e-5), (2, 1e-5), (3, 1e-5), (1, 1e-9), (2, 1e-8), (2, 0.1)]
)
def test_gaussian_matches_the_dense_fit_everywhere(d, lam):
    X, y, queries = problem(d)
    sigma, w = [0.25, 0.4, 0.5][:d], np.linspace(1, 3, len(y))
    Y = np.column_stack([y, -y, X[:, 0]]) if d == 2 else y
    model = estimator(sigma=sigma, lam=lam).fit(X + 1.7e6, Y, w)
    expected = oracle.exact(X, Y, queries, "gaussian", sigma, lam, w, intercept=True)
    np.testing.assert_allclose(model.predict(queries + 1.7e6), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("kernel", "d"),
    [("matern12", 1), ("matern32", 1), ("matern32", 2), ("matern52", 1), ("matern52", 2)],
)
def test_matern_is_close_to_the_dense_fit(kernel, d):
    X, y, queries = problem(d)
    expected = oracle.exact(X, y, queries, kernel, 0.3, 1e-4, intercept=True)
    guess = estimator(kernel=kernel, lam=1e-4).fit(X, y).predict(queries)
    np.testing.assert_allclose(guess, expected, atol=1e-2, rtol=0)


def test_a_regular_grid_a_constant_column_and_one_row():
    X = np.column_stack([np.indices((40, 30)).reshape(2, -1).T / 40, np.full(1200, 7.0)])
    y = np.cos(5 * X[:, 0]) * X[:, 1]
    expected = oracle.exact(X, y, X + 0.01, "gaussian", 0.3, 1e-6, intercept=True)
    np.testing.assert_allclose(estimator(lam=1e-6).fit(X, y).predict(X + 0.01), expected, atol=1e-3)
    assert estimator().fit(X[:1], [4.0]).predict(X[:2]) == pytest.approx([4, 4])


@pytest.mark.parametrize("settings", [{"kernel": "matern12"}, {"sigma": 1e-4}, {"sigma": 1e-300}])
def test_a_grid_that_is_too_large_is_refused(settings):
    with pytest.raises(ValueError, match=r"too many.*method='cells'"):
        estimator(**settings).fit(*problem(2)[:2])


def test_rows_without_noise_ask_no_more_of_the_transform_than_rounding_allows():
    X = np.random.default_rng(0).random((1500, 2))
    y = np.sin(7 * X[:, 0]) * np.cos(3 * X[:, 1])
    model = estimator(sigma=0.2, lam=1e-13).fit(X[100:], y[100:])
    np.testing.assert_allclose(model.predict(X[:100]), y[:100], atol=1e-4)


def test_four_features_are_refused_from_metadata(no_compute):
    X = da.zeros((10**9, 4))
    with no_compute():
        assert "nystrom" in estimator().plan(X, X[:, 0])["fourier"].refusal
        with pytest.raises(ValueError, match=r"up to 3.*'cells' or 'nystrom'"):
            estimator().fit(X, X[:, 0])


def test_workers_chunks_and_saving_do_not_change_the_fit(client, tmp_path):
    X, y, queries = problem(2, n=30_000)
    X[5000:10_000] = np.nan
    with dask.config.set(scheduler="sync"):
        expected = estimator().fit(X, y).predict(queries, return_std=True)
    estimator().fit(da.from_array(X, (5000, 1)), da.from_array(y, 7000)).save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(queries, True), expected, atol=1e-3)


def test_deviation_is_calibrated_and_widens_in_the_hole():
    X, y, _ = problem(2, n=24_000)
    model = estimator(sigma=0.1, lam=1e-6).fit(X[:20_000], y[:20_000])
    guess, deviation = model.predict(X[20_000:], return_std=True)
    assert 0.93 < np.mean(abs(guess - y[20_000:]) < 1.96 * deviation) < 0.97
    assert model.noise_ == pytest.approx(0.1, rel=0.1)
    assert model.predict(np.full((1, 2), 0.6), return_std=True)[1] > 2 * deviation.mean()


def test_deviation_is_even_where_the_detail_is_finer_than_its_sample(monkeypatch):
    monkeypatch.setattr(fourier, "VARIANCE_ROWS", 2000)
    times = np.arange(20_000.0)[:, None]
    y = np.sin(times[:, 0] / 2) + 0.1 * np.random.default_rng(0).normal(size=len(times))
    deviation = estimator(sigma=9, lam=1e-7).fit(times, y).predict(times + 0.5, return_std=True)[1]
    np.testing.assert_allclose(np.quantile(deviation, [0.05, 0.95]), 0.11, rtol=0.3)


@pytest.mark.parametrize(("d", "targets"), [(1, 1), (2, 1), (2, 4), (3, 2)])
def test_many_rows_are_condensed_without_changing_their_sums(monkeypatch, d, targets):
    rng, n = np.random.default_rng(d), 60_000
    X = np.vstack([rng.random((n - 5000, d)), rng.integers(3, size=(5000, d)) / 2])
    y, w = rng.normal(size=(n, targets)), rng.uniform(1, 2, n)
    orders = np.array([3, 2, 1])[:d]
    modes = Modes(np.full(d, 1e3 + 0.5), np.full(d, 1.1), np.full(d, 2.2), orders)
    calls, condense = [], Lattice.condense
    monkeypatch.setattr(Lattice, "condense", lambda *a: calls.append(1) or condense(*a))
    found = unpack(modes.sums(Block(X + 1e3, y, w, np.arange(n)), 1e-8), 1 + targets)
    frequencies = (np.indices(modes.differences).reshape(d, -1).T - 2 * orders) * 2 * np.pi / 2.2
    columns = np.vstack([w, w * y.T])
    expected = np.column_stack([columns @ np.exp(-1j * (X - 0.5) @ xi) for xi in frequencies])
    assert calls
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=3e-9 * w.sum(), rtol=0)


@pytest.mark.parametrize(("d", "lam"), [(1, 1e-8), (2, 1e-8), (2, 1e-5)])
def test_many_copies_of_rows_fit_as_the_rows_do(d, lam):
    X, y, queries = problem(d)
    model = estimator(lam=lam).fit(np.tile(X, (200, 1)), np.tile(y, 200))
    expected = oracle.exact(X, y, queries, "gaussian", 0.3, lam, intercept=True)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-3, rtol=0)


def test_many_rows_lose_nothing_to_a_large_offset():
    X, y, queries = problem(1)
    X, queries, offset = np.round(1024 * X), np.round(1024 * queries), 1.7e15  # microseconds
    model = estimator(sigma=300, lam=1e-8).fit(np.tile(X, (50, 1)) + offset, np.tile(y, 50))
    expected = oracle.exact(X, y, queries, "gaussian", 300, 1e-8, intercept=True)
    np.testing.assert_allclose(model.predict(queries + offset), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["matern12", "matern32", "matern52"])
def test_a_matern_kernel_has_died_down_at_its_reach(name):
    nu, a, b = FORMULAS[name]
    s = math.sqrt(2 * nu) * reach(FORMULAS[name], 1e-6)
    assert (1 + a * s + b * s * s) * math.exp(-s) == pytest.approx(MATERN_WRAP, 1e-12)
