import tracemalloc

import dask
import dask.array as da
import numpy as np
import oracle
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.core.arrays import Block
from dask_dkrr.execution.resources import Resources
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.linalg.cg import conjugate_gradients
from dask_dkrr.methods.nystrom import method as nystrom
from dask_dkrr.methods.nystrom import preconditioning
from dask_dkrr.methods.nystrom.thinning import thinned
from dask_dkrr.solvers.ridge import rough_factor, solve_factored
from dask_dkrr.solvers.variance import SampledVariance


def problem(n, d=4, targets=()):
    rng = np.random.default_rng(n)
    X = rng.uniform(-1, 1, (n + 200, d))
    y = np.sin(3 * X @ rng.normal(size=(d, *targets)) / 2) + 0.1 * rng.normal(
        size=(n + 200, *targets)
    )
    return X[:n], y[:n] + 5, X[n:], rng.uniform(0.2, 3, n)


def dense(model, X, y, queries, w=None):
    """The dense solution on the landmarks that the model drew."""
    landmarks = model._fitted.predictor.components[0].model.centres
    assert len(landmarks) == model.n_basis
    assert {*map(bytes, landmarks)} <= {*map(bytes, X)}
    settings = model.kernel, model.sigma, model.lam
    return oracle.on_landmarks(X, y, queries, landmarks, *settings, w, intercept=True)


def estimator(**settings):
    defaults = {"kernel": "matern32", "sigma": 1.0, "lam": 1e-6, "n_basis": 400}
    return DKRR("nystrom", **defaults | settings)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize(
    ("n_basis", "solver", "tolerance"), [(80, "direct", 1e-6), (400, "conjugate gradients", 2e-3)]
)
def test_matches_the_dense_solution(kernel, n_basis, solver, tolerance):
    X, y, queries, w = problem(8000, targets=(2,))
    model = estimator(kernel=kernel, sigma=[0.8, 1, 1.2, 0.9], n_basis=n_basis).fit(X, y, w)
    assert model.report_["solver"] == solver
    assert (model.report_["passes"] == 2) == (solver == "direct")
    error = model.predict(queries) - dense(model, X, y, queries, w)
    assert np.sqrt(np.mean(error**2)) < tolerance


@pytest.mark.parametrize("targets", [(), (7,)])
def test_tiny_lam_and_no_noise_keep_their_precision(targets):
    X, _, queries, _ = problem(8000)
    y = np.sin(X @ np.random.default_rng(0).normal(size=(4, *targets)) / 2)
    model = estimator(kernel="gaussian", sigma=1.2, lam=1e-13).fit(X, y)
    assert np.sqrt(np.mean((model.predict(queries) - dense(model, X, y, queries)) ** 2)) < 2e-5


def test_a_callable_kernel_matches_the_dense_solution():
    X, y, queries, _ = problem(6000)
    model = estimator(kernel=lambda A, B: oracle.kernel_matrix(A, B, "matern12", 2), sigma="auto")
    model.fit(X, y)
    np.testing.assert_allclose(model.predict(queries), dense(model, X, y, queries), atol=5e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_weight_too_small_for_single_precision_is_no_weight():
    X, y, queries, w = problem(8000)
    w[::2] = 1e-45
    model = estimator().fit(X, y, w)
    np.testing.assert_allclose(model.predict(queries), dense(model, X, y, queries, w), atol=1e-2)


def test_every_row_a_landmark_is_the_exact_fit():
    X, y, queries, _ = problem(300)
    expected = oracle.exact(X, y, queries, "matern32", 1, 1e-6, intercept=True)
    np.testing.assert_allclose(estimator().fit(X, y).predict(queries), expected, atol=1e-6)


def test_an_unconverged_solve_is_replaced_by_the_direct_one(monkeypatch):
    monkeypatch.setattr(nystrom, "conjugate_gradients", lambda *a: conjugate_gradients(*a[:-1], 1))
    X, y, queries, _ = problem(8000)
    model = estimator().fit(X, y)
    assert (model.report_["solver"], model.report_["passes"]) == ("direct", 4)
    np.testing.assert_allclose(model.predict(queries), dense(model, X, y, queries), atol=1e-6)


@pytest.mark.parametrize("room", [True, False])
def test_blocks_are_reread_only_if_they_do_not_fit(monkeypatch, room):
    monkeypatch.setattr(Resources, "can_hold", lambda *_: room)
    monkeypatch.setattr("dask_dkrr.storage.workspace.IN_MEMORY_BYTES", 0)  # no input is small
    monkeypatch.setattr("dask_dkrr.passes.holding.NARROW_BYTES", 0)
    X, y, _, _ = problem(8000)
    reads = []
    lazy = da.from_array(X, -1).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    model = estimator().fit(lazy, y)
    assert len(reads) == (2 if room else model.report_["passes"])


def test_workers_and_chunks_do_not_change_the_fit(client):
    X, y, queries, _ = problem(8000)
    spread_out = estimator().fit(da.from_array(X, (700, 2)), da.from_array(y, 3000))
    with dask.config.set(scheduler="sync"):
        local = estimator().fit(X, y)
    np.testing.assert_allclose(spread_out.predict(queries), local.predict(queries), atol=2e-3)


def test_deviation_is_calibrated_grows_outside_and_survives_saving(tmp_path):
    X, y, _, _ = problem(12000, d=2)
    estimator(lam=1e-5).fit(X[:9000], y[:9000]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    guess, deviation = model.predict(X[9000:], return_std=True)
    assert 0.93 < np.mean(abs(guess - y[9000:]) < 1.96 * deviation) < 0.97
    assert model.noise_ == pytest.approx(0.1, rel=0.1)
    far, far_deviation = model.predict(np.full((1, 2), 50.0), return_std=True)
    assert far == pytest.approx(y[:9000].mean())
    assert far_deviation > 2 * deviation.mean()


def test_too_many_landmarks_for_memory_are_refused(no_compute):
    X = da.zeros((10**9, 3))
    with no_compute(), pytest.raises(MemoryError, match=r"50,000 landmarks.*n_basis="):
        estimator(n_basis=50_000, memory="2GB").fit(X, X[:, 0])


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize("ridge", [1e-9, 4e-5, 1e-2])
def test_the_variance_that_calibrates_is_close_to_the_dense_one(kernel, ridge):
    X, _, queries, _ = problem(1500)
    model = SampledVariance(None, RadialKernel(kernel, np.full(4, 2.0)), X, np.full(1500, ridge))
    gram, cross = (oracle.kernel_matrix(X, A, kernel, 2.0) for A in (X, queries))
    expected = 1 - np.sum(cross * np.linalg.solve(gram + ridge * np.eye(1500), cross), axis=0)
    noise = 4 * ridge
    ratios = (model.rough_variance(queries) + noise) / (expected + noise)
    np.testing.assert_allclose(ratios, 1, atol=0.02)


@pytest.mark.parametrize(("smallest", "dtype"), [(1e-3, np.float32), (1e-11, np.float64)])
def test_a_rough_factor_is_as_precise_as_it_must_be(smallest, dtype):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(100, 100)))[0]
    matrix = rotation * np.geomspace(1, smallest, 100) @ rotation.T
    factor = rough_factor(matrix.astype, 0.0)
    assert factor.dtype == dtype
    np.testing.assert_allclose(solve_factored(factor, matrix), np.eye(100), atol=1e-3)


def test_rows_in_the_tails_do_not_slow_the_iteration(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 4))
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] * np.cos(X[:, 3]) + 0.1 * rng.normal(size=len(X))
    settings = {"kernel": "gaussian", "sigma": 2.0, "lam": 1e-7, "n_basis": 600}
    monkeypatch.setattr(nystrom, "PATIENT_PASSES", 200)
    model = estimator(**settings).fit(X, y)
    monkeypatch.setattr(preconditioning, "thinned", lambda rows, count, _: uniform(rows, count))
    assert model.report_["passes"] < 0.7 * estimator(**settings).fit(X, y).report_["passes"]


def uniform(rows, count):
    some = rows.take(slice(count))
    return some._replace(w=some.w * rows.w.sum() / some.w.sum())


@pytest.mark.parametrize("copies", [0, 15_000, 20_000])
def test_thinned_rows_stand_for_all(copies):
    rng = np.random.default_rng(0)
    X, w = rng.standard_t(5, (20_000, 2)), rng.lognormal(size=20_000)
    X[rng.permutation(len(X))[:copies]] = 0.5
    rows = Block(X, X, w, np.arange(len(X)))
    guide = SampledVariance.of(
        None, RadialKernel("gaussian", np.ones(2)), rows.take(slice(50)), 1e-8
    )
    some = thinned(rows, 4000, guide)
    assert 3600 < some.size <= 4000
    assert some.w.sum() == pytest.approx(w.sum())
    squares = [np.average(each.X**2, axis=0, weights=each.w) for each in (some, rows)]
    np.testing.assert_allclose(*squares, rtol=0.1)


@pytest.mark.parametrize(("draw", "trimmed"), [("uniform", True), ("normal", False)])
def test_landmarks_are_left_out_only_if_the_tails_do_not_need_them(draw, trimmed):
    rng = np.random.default_rng(3)
    X = getattr(rng, draw)(size=(20_000, 4))
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] * np.cos(X[:, 3]) + 0.1 * rng.normal(size=len(X))
    model = estimator(kernel="gaussian", sigma=2.0, lam=1e-7, n_basis=600).fit(X, y)
    assert (model.report_["n_basis"] < 300) == trimmed
    error = model.predict(X) - dense(model, X, y, X)
    assert np.sqrt(np.mean(error**2)) < 2e-3 * y.std()


@pytest.mark.parametrize("seed", range(3))
def test_rare_rows_far_out_keep_their_landmarks(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (60_000, 3))
    X[rng.choice(len(X), 30)] *= 3
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2] + 0.1 * rng.normal(size=len(X))
    model = estimator(kernel="gaussian", sigma=1.5, n_basis=600).fit(X, y)
    assert np.sqrt(np.mean((model.predict(X) - dense(model, X, y, X)) ** 2)) < 3e-3 * y.std()


@pytest.mark.parametrize("seed", range(3))
def test_heavy_rows_that_the_sample_lacks_do_not_end_the_iteration_early(seed):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(300_000, 3)), np.ones(300_000)
    y = np.sin(X[:, 0] * X[:, 1]) + np.cos(X[:, 2]) + 0.1 * rng.normal(size=len(X))
    w[rng.choice(len(X), 5)] = 1e7
    model = estimator(sigma=1.5, n_basis=100).fit(X, y, w)
    errors = model.predict(X) - dense(model, X, y, X, w), model.predict(X) - y
    distance, residual = (np.sqrt(np.average(each**2, weights=w)) for each in errors)
    assert distance < 0.03 * residual


def test_a_plan_of_one_sum_holds_when_landmarks_are_left_out():
    X, y, _, _ = problem(5000)
    model = estimator(kernel="gaussian", sigma=3.0, n_basis=2000)
    assert model.fit(X, y).report_["passes"] == model.plan(X, y)["nystrom"].passes == 2


@pytest.mark.parametrize("n_basis", [20, "auto"])
def test_the_sample_stays_within_a_small_budget(n_basis):
    X = np.random.default_rng(0).normal(size=(400_000, 13))
    y, model = X.sum(axis=1), estimator(sigma=4.0, lam=1e-4, n_basis=n_basis, memory="32MB")
    model.fit(X[:50_000], y[:50_000])  # loads the compiled loops
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32e6
