"""The penalty ``lam ‖f‖ᵖ`` against direct minimisation."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from partitions import averaged, problem, random_partitions
from scipy.optimize import minimize

from dask_dkrr import DKRR
from dask_dkrr.solvers.penalty import solve_penalised

KERNEL = {"kernel": "matern32", "sigma": 0.7}


def local_minima(features, y, w, lam, p):
    """The objective and weights that descent reaches from many starts, and zero; best first."""
    share = w / w.sum()

    def objective(weights):
        residual, norm = features @ weights - y, np.linalg.norm(weights)
        slope = 2 * features.T @ (share * residual) + lam * p * norm ** (p - 2) * weights
        return share @ residual**2 + lam * norm**p, slope

    gram, moment = (features.T * share) @ features, features.T @ (share * y)
    starts = (np.linalg.solve(gram + r * np.eye(len(gram)), moment) for r in np.logspace(-8, 1, 10))
    with np.errstate(all="ignore"):
        ends = [minimize(objective, start, jac=True, tol=1e-12) for start in starts]
    found = [(end.fun, end.x) for end in ends if np.isfinite(end.fun)]
    return sorted([*found, (share @ y**2, np.zeros(len(gram)))], key=lambda pair: pair[0])


def direct(X, y, queries, lam, p, w, landmarks=None):
    landmarks = X if landmarks is None else landmarks
    whiten = np.linalg.inv(np.linalg.cholesky(oracle.kernel_matrix(landmarks, landmarks, **KERNEL)))
    known, new = (oracle.kernel_matrix(A, landmarks, **KERNEL) @ whiten.T for A in (X, queries))
    return np.column_stack([new @ local_minima(known, t, w, lam, p)[0][1] for t in y.T])


def fit(X, y, w=None, **settings):
    settings = KERNEL | {"partitions": 1, "fit_intercept": False} | settings
    return DKRR(**settings).fit(X, y, w)


@pytest.mark.parametrize("p", [0.5, 1, 1.5, 3])
@pytest.mark.parametrize("lam", [1e-3, 3e-2])
def test_averaged_fits_equal_direct_minimisation(p, lam):
    X, y, w, queries = problem(31, targets=2)
    expected = averaged(direct, random_partitions(31, 2), X, y, w, queries, lam, p)
    assert abs(expected).max() > 0.1
    assert_allclose(fit(X, y, w, lam=lam, p=p, partitions=2).predict(queries), expected, atol=1e-6)


@pytest.mark.parametrize("p", [0.5, 1, 3])
@pytest.mark.parametrize("partitions", [1, 4])  # more rows than landmarks, and fewer
def test_fits_on_landmarks_equal_direct_minimisation(p, partitions):
    X, y, w, queries = problem(32)
    landmarks = X[random_partitions(32, 1, "SAMPLE")[0][:10]]
    parts = random_partitions(32, partitions)
    expected = averaged(direct, parts, X, y, w, queries, 0.01, p, landmarks=landmarks)
    model = fit(X, y, w, lam=0.01, p=p, n_basis=10, partitions=partitions)
    assert_allclose(model.predict(queries), expected, atol=1e-6)


@pytest.mark.parametrize(("lam", "fits_both"), [(0.02, True), (0.05, False)])
def test_the_best_of_several_stationary_points_is_returned(lam, fits_both):
    # Two rows on very different scales: fitting one, or both, are each a local minimum.
    X, y = np.diag([1, 0.005]), np.array([1.0, 1.0])
    minima = local_minima(X, y, np.ones(2), lam, 0.5)
    assert len({round(value, 5) for value, _ in minima}) >= 3  # with zero
    found = DKRR(kernel=lambda A, B: A @ B.T, lam=lam, p=0.5, fit_intercept=False).fit(X, y)
    assert_allclose(found.predict(X), X @ minima[0][1], atol=1e-6)
    assert (found.predict(X)[1] > 0.5) == fits_both


def test_zero_is_returned_when_it_beats_a_nonzero_local_minimum():
    X, y, lam = np.zeros((1, 1)), np.ones(1), 1.2
    minima = local_minima(np.ones((1, 1)), y, y, lam, 0.5)
    assert minima[0][0] == 1
    assert any(weights[0] > 0.5 for _, weights in minima)
    assert_array_equal(fit(X, y, lam=lam, p=0.5).predict(X), 0)
    assert fit(X, y, lam=1.05, p=0.5).predict(X) > 0.5


def test_at_p_1_the_fit_vanishes_exactly_at_the_known_threshold():
    X, y, _, queries = problem(40)
    threshold = 2 * np.sqrt(y.T @ oracle.kernel_matrix(X, X, **KERNEL) @ y).item() / 40
    assert not fit(X, y, lam=threshold * 1.000001, p=1).predict(queries).any()
    assert fit(X, y, lam=threshold * 0.999999, p=1).predict(queries).all()


def test_p_near_2_is_the_ridge_fit():
    X, y, w, queries = problem(300)
    expected = oracle.exact(X, y, queries, "gaussian", 0.7, 1e-5, w)
    model = fit(X, y, w, kernel="gaussian", lam=1e-5, p=2 + 1e-9)
    assert_allclose(model.predict(queries), expected, atol=1e-6)
    assert model.noise_ == pytest.approx(fit(X, y, w, kernel="gaussian", lam=1e-5).noise_)


@pytest.mark.parametrize("p", [0.1, 1, 8])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_targets_units_only_rescale_lam(p, scale):
    X, y, _, queries = problem(40)
    scaled = fit(X, scale * y, lam=1e-3 * scale ** (2 - p), p=p).predict(queries)
    assert_allclose(scaled / scale, fit(X, y, lam=1e-3, p=p).predict(queries), atol=1e-9)


@pytest.mark.parametrize("p", [0.5, 3])
def test_constant_targets_and_duplicate_rows(p):
    X, y, _, queries = problem(20)
    flat = fit(X, np.full(20, 288.0), lam=1e-3, p=p, fit_intercept=True)
    assert_allclose(flat.predict(queries, return_std=True), [[288] * 50, [0] * 50])
    once, thrice = (fit(X.repeat(k, 0), y.repeat(k, 0), lam=1e-9, p=p) for k in (1, 3))
    assert_allclose(thrice.predict(queries), once.predict(queries), atol=1e-6)


@given(seed=st.integers(0, 10**6), p=st.floats(0.05, 6), log_lam=st.floats(-8, 1))
def test_no_ridge_fit_has_a_lower_objective(seed, p, log_lam):
    rng, lam = np.random.default_rng(seed), 10**log_lam
    values, y = 10 ** rng.uniform(-8, 0, 6), rng.normal(size=6)

    def objective(c):
        return np.mean((values * c - y) ** 2, axis=-1) + lam * (c**2 @ values) ** (p / 2)

    found = solve_penalised(np.diag(values), y[:, None], np.ones(6), lam, p)[0][:, 0]
    path = y / (values + np.logspace(-20, 10, 5000)[:, None])
    assert objective(found) <= objective(path).min() * (1 + 1e-9)


def test_the_rounding_of_a_single_precision_kernel_is_not_fitted():
    def kernel(A, B):
        return oracle.kernel_matrix(A, B, "gaussian", 0.4).astype(np.float32)

    rng = np.random.default_rng(0)
    X = rng.random((900, 2))
    truth = np.sin(6 * X[:, 0]) * X[:, 1]
    y = truth + 0.1 * rng.normal(size=900)
    model = DKRR(kernel=kernel, lam=1e-10, p=1.5).fit(X[:600], y[:600])
    assert model.score(X[600:], truth[600:]) > 0.95


def test_a_partition_beyond_lapack_s_counting_is_refused(no_compute):
    X, y = np.zeros((47_000, 1)), np.zeros(47_000)
    model = DKRR(kernel="gaussian", sigma=1, lam=1, p=1, partitions=1, memory="1TB")
    with no_compute(), pytest.raises(ValueError, match="may have 46,000 rows"):
        model.fit(X, y)
