"""The GPU gives what the formulas and the CPU give."""

import collections
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dask_dkrr
from dask_dkrr import DKRR
from dask_dkrr.cli import main
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels import Gaussian, LinearMap, Matern
from dask_dkrr.kernels.radial import Lifted, RadialKernel
from dask_dkrr.linalg import backends, lapack
from dask_dkrr.observations.noise import Noise
from dask_dkrr.solvers import neighbours, ridge
from dask_dkrr.solvers.basis import Basis

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(bool(backends.obstacle()), reason="needs an NVIDIA GPU and CuPy"),
]

EXACT, ITERATIVE = 1e-6, 2e-3  # agreement between devices, as a share of the target's spread
DEVIATIONS = 0.01  # and as a share of a standard deviation
SUM = Gaussian(0.5) + 0.2 * Matern(0.5, 0.3, on=[0, 1]).warped(LinearMap(np.tri(3)))


@pytest.fixture
def gpu(monkeypatch):
    """The GPU's package, chosen for work of any size."""
    monkeypatch.setattr(backends, "FEWEST_ENTRIES", 1)
    with backends.using("cuda"):
        yield backends.for_work(1)


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls that reach the GPU, so that no test passes on the CPU alone."""
    from dask_dkrr.linalg import gpu

    counts = collections.Counter()
    for name in [
        "matrix",
        "product",
        "gradient",
        "solve_groups",
        "variances",
        "blended_products",
        "nearest",
    ]:

        def counted(*arguments, name=name, function=getattr(gpu, name)):  # noqa: B008
            counts[name] += 1
            return function(*arguments)

        monkeypatch.setattr(gpu, name, counted)
    return counts


def rows(n, d, targets=1, seed=0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    y = (
        np.sin(4 * X[:, :1] + np.arange(targets))
        + X[:, -1:] ** 2
        + rng.normal(0, 0.1, (n, targets))
    )
    return Block(X + offset, y, rng.uniform(0.5, 2, n), np.arange(n))


def radial(name, d, width=0.5):
    return RadialKernel(name, width * np.sqrt(d) * np.linspace(0.8, 1.2, d))


@pytest.mark.parametrize(
    ("name", "d", "targets", "width"),
    [
        *((name, 3, 1, 0.5) for name in oracle.KERNELS),
        ("gaussian", 10, 1, 0.5),
        ("gaussian", 10, 1, 0.01),  # too far out for the expanded square
        ("matern32", 1, 11, 0.5),
        ("gaussian", 70, 2, 0.5),
    ],
)
def test_products_follow_the_formulas(gpu, monkeypatch, name, d, targets, width):
    monkeypatch.setattr(gpu.runtime, "SLICE_BYTES", 8 * d * 300)  # so that both sides stream
    kernel, block = radial(name, d, width), rows(1111, d, targets, offset=1e6)
    B, vectors, _, _ = rows(401, d, targets, offset=1e6)
    K = oracle.kernel_matrix(block.X, B, name, kernel.widths)
    slope = K.T @ (block.w[:, None] * (K @ vectors - block.y))
    assert_allclose(kernel.product(block.X, B, vectors), K @ vectors, atol=1e-10)
    for dtype, tolerance in [(np.float64, 1e-12), (np.float32, 2e-5)]:
        with gpu.step():
            found = kernel.matrix(block.X, B, dtype, gpu).get()
        assert_allclose(found, K, rtol=0, atol=tolerance)
        found = kernel.gradient(block, B, vectors, dtype)
        assert_allclose(found, slope, rtol=0, atol=tolerance * np.abs(slope).max())


@pytest.mark.parametrize("name", ["gaussian", "matern52"])
def test_a_query_far_beyond_the_data_gives_zero(gpu, name):
    B, vectors, _, _ = rows(50, 3)
    assert_allclose(radial(name, 3).product(np.full((2, 3), 1e200), B, vectors), 0, atol=1e-100)


def test_entries_are_exact_to_rounding(gpu):
    X, kernel = np.linspace(0, 30, 9999)[:, None], Lifted(np.array([[0.0, 1, 0, 0, 0, 1]]))
    with gpu.step():
        found = kernel.matrix(X, X[:1], on=gpu).get()
    assert_allclose(found, np.exp2(-(X**2)), rtol=2e-15)
    assert_allclose(kernel.product(X, X[:1], np.ones((1, 1))), np.exp2(-(X**2)), rtol=2e-15)


@pytest.mark.parametrize(
    ("name", "d", "targets"), [("gaussian", 2, 1), ("matern12", 37, 2), ("matern52", 5, 35)]
)
def test_groups_of_any_size_are_solved_exactly(gpu, monkeypatch, name, d, targets):
    monkeypatch.setattr(gpu.groups, "MOST_BATCHED_ROWS", 300)
    monkeypatch.setattr(gpu.groups, "lane_bytes", lambda: 2**21)  # so that room is used again
    kernel, (X, y, w, _) = radial(name, d), rows(400, d, targets)
    sizes, rng = [1, 31, 0, 32, 33, 128, 129, 290, 301], np.random.default_rng(1)
    groups = [rng.choice(len(X), size, replace=False) for size in sizes]
    problem = X, y, 1e-3 / w, np.concatenate(groups), np.cumsum([0, *sizes])
    assert gpu.solve_groups(kernel.form.around(X), *problem)[1].tolist() == [False] * 8 + [True]
    found, jitter = ridge.solve_groups(kernel, *problem)
    systems = [oracle.kernel_matrix(X[g], X[g], name, kernel.widths) for g in groups]
    expected = [
        np.linalg.solve(K + np.diag(1e-3 / w[g]), y[g])
        for K, g in zip(systems, groups, strict=True)
    ]
    assert not jitter
    assert_allclose(found, np.concatenate(expected), rtol=0, atol=1e-7)


def test_variances_of_groups_follow_the_formula(gpu, monkeypatch):
    monkeypatch.setattr(gpu.groups, "MOST_QUERIES", 150)
    kernel, (X, _, w, _), queries = radial("matern32", 3), rows(200, 3), rows(400, 3, seed=1).X
    members, bounds, spans = np.arange(200)[::-1], np.array([0, 33, 200]), np.array([0, 7, 400])
    scaling = kernel.form.around(X)
    fits = scaling(X), 1e-3 / w, members, bounds
    found, failed = gpu.variances(scaling.profile, *fits, scaling(queries), spans)
    assert not failed.any()
    for own, some in [(members[:33], slice(7)), (members[33:], slice(7, None))]:
        K, k = (
            oracle.kernel_matrix(X[own], Z, "matern32", kernel.widths) for Z in (X[own], queries)
        )
        explained = np.sum(k * np.linalg.solve(K + np.diag(1e-3 / w[own]), k), axis=0)
        assert_allclose(found[some], 1 - explained[some], rtol=0, atol=1e-11)


def test_a_singular_group_gets_jitter_and_leaves_the_others_alone(gpu):
    kernel, (X, y, _, _) = radial("gaussian", 2), rows(200, 2)
    problem = kernel, X, y, np.repeat([1e-30, 1e-3], 100), np.arange(200), np.array([0, 100, 200])
    found, jitter = ridge.solve_groups(*problem)
    with backends.using("cpu"):
        expected, expected_jitter = ridge.solve_groups(*problem)
    assert np.isfinite(found).all()
    assert jitter == pytest.approx(expected_jitter)
    assert jitter > 0
    assert_allclose(found[100:], expected[100:], atol=1e-7)


@pytest.mark.parametrize(("name", "full_rank"), [("matern32", True), ("gaussian", False)])
def test_pivoting_keeps_the_landmarks_that_lapack_keeps(gpu, name, full_rank):
    X = rows(600, 3).X
    gram = oracle.kernel_matrix(X, X, name, 0.6)
    factor = gpu.upload(gram)
    taken = gpu.pivoted_cholesky(factor, 1e-9)
    U = np.triu(factor.get()[: len(taken), : len(taken)])
    assert (len(taken) == len(X)) == full_rank
    assert_allclose(U.T @ U, gram[np.ix_(taken, taken)], atol=1e-12)
    assert_array_equal(taken, lapack.pivoted_cholesky(gram, 1e-9))


def test_a_basis_travels_without_the_gpu(gpu):
    block = rows(500, 3, 2)
    basis = Basis.spanning(radial("matern32", 3), block.X[:100], stay=True)
    copy = pickle.loads(pickle.dumps(basis))
    assert basis.resident
    assert isinstance(copy.factor, np.ndarray)
    with backends.using("cpu"):
        hessian, moment = copy.normal_equations(block)
    for each in (basis, copy):
        found = each.normal_equations(block)
        assert_allclose(np.triu(found[0]), np.triu(hessian), atol=1e-9)
        assert_allclose(found[1], moment, atol=1e-9)
    own, more = block.take(slice(100)), block.take(slice(100, None))
    found = basis.own_equations(own, more)
    assert_allclose(np.triu(found[0].get()), np.triu(hessian), atol=1e-8)
    assert_allclose(found[1], moment, atol=1e-8)


@pytest.mark.parametrize("count", [1, 6, 15])
def test_neighbours_are_the_trees_even_where_distances_tie(gpu, count):
    grid = np.indices((12, 12)).reshape(2, -1).T * 1.0
    X, tree = np.vstack([grid + 0.5, 12 * rows(500, 2).X]), neighbours.search_tree(grid)
    distances, found = tree.query(X, np.arange(1, count + 1))
    assert_array_equal(neighbours.nearest(tree, X, count)[1], found)
    assert_allclose(neighbours.nearest(tree, X, count)[0], distances, rtol=1e-14)


def test_more_threads_than_lanes_get_their_own_results(gpu):
    kernel, blocks = radial("gaussian", 3), [rows(3000, 3, seed=seed) for seed in range(32)]

    def product(block):
        return kernel.product(block.X, block.X[:500], block.y[:500])

    with ThreadPoolExecutor(16) as pool:
        assert_array_equal(list(pool.map(backends.bound(product), blocks)), [*map(product, blocks)])


@pytest.mark.parametrize(
    ("settings", "n", "d", "tolerance", "uses"),
    [
        ({"method": "average", "partitions": 8}, 12_000, 3, EXACT, "solve_groups"),
        ({"method": "average", "partitions": 2}, 6000, 3, EXACT, "solve_groups"),
        ({"method": "average", "partitions": 3, "n_basis": 1100}, 9000, 3, EXACT, "matrix"),
        ({"method": "nystrom", "n_basis": 1100}, 3000, 3, EXACT, "matrix"),
        ({"method": "nystrom", "n_basis": 1100}, 200_000, 3, ITERATIVE, "gradient"),
        ({"method": "nystrom", "kernel": "gaussian"}, 200_000, 10, ITERATIVE, "gradient"),
        ({"method": "average", "kernel": SUM, "sigma": "auto"}, 6000, 3, EXACT, "solve_groups"),
        ({"method": "nystrom", "kernel": SUM, "sigma": "auto"}, 200_000, 3, ITERATIVE, "gradient"),
        ({"method": "cells", "kernel": SUM, "sigma": "auto"}, 30_000, 3, EXACT, "variances"),
        ({"method": "cells"}, 300_000, 2, EXACT, "nearest"),
        ({"method": "cells"}, 30_000, 10, EXACT, "blended_products"),
    ],
)
@pytest.mark.filterwarnings("ignore::dask_dkrr.SmallPartitionsWarning")
def test_both_devices_fit_the_same_model(calls, settings, n, d, tolerance, uses):
    (X, y, w, _), queries = rows(n, d, 2), rows(2000, d, seed=1).X
    settings = {"kernel": "matern32", "sigma": 0.3 * np.sqrt(d), "lam": 1e-6} | settings
    expected = DKRR(**settings).fit(X, y, w).predict(queries, return_std=True)
    assert not calls
    found = DKRR(device="cuda", **settings).fit(X, y, w).predict(queries, return_std=True)
    assert calls[uses]
    assert_allclose(found[0], expected[0], rtol=0, atol=tolerance * y.std())
    assert_allclose(found[1], expected[1], rtol=DEVIATIONS)


def test_both_devices_cut_a_grid_into_the_same_cells():
    X = np.indices((300, 300)).reshape(2, -1).T * 1.0
    y = np.random.default_rng(0).normal(size=len(X))  # other cells would fit noise otherwise
    model = DKRR("cells", kernel="matern32", sigma=20.0, lam=1e-7)
    expected = model.fit(X, y).predict(X[::7] + 0.5)
    found = model.set_params(device="cuda").fit(X, y).predict(X[::7] + 0.5)
    assert_allclose(found, expected, rtol=0, atol=EXACT)


def field():
    """Rough ground on the sphere, and a grid to map it on."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform((0, 40), (10, 50), (200_000, 2)), columns=["lon", "lat"])
    y = np.abs(np.sin(X.values @ rng.normal(0, 3, (2, 12)))).sum(axis=1)
    return X[:-3000], y[:-3000] + rng.normal(0, 0.01, 197_000), X[-3000:]


def table():
    """Noisy rows, with a long-tailed feature and an idle one."""
    X, y, _, _ = rows(63_000, 7)
    X[:, 0] = np.exp(8 * X[:, 0])
    return X[:-3000], y[:-3000, 0], X[-3000:]


@pytest.mark.parametrize("problem", [field, table])
def test_default_fits_agree(calls, problem):
    X, y, queries = problem()
    on_cpu, on_gpu = (DKRR(device=name).fit(X, y) for name in backends.DEVICES)
    assert (on_gpu.method_, on_gpu.kernel_) == (on_cpu.method_, on_cpu.kernel_)
    assert calls["solve_groups"] + calls["gradient"] + calls["matrix"]
    calls.clear()
    found, expected = (np.array(m.predict(queries, return_std=True)) for m in (on_gpu, on_cpu))
    assert calls["variances"] + calls["matrix"]
    assert_allclose(found[0], expected[0], rtol=0, atol=ITERATIVE * y.std())
    assert_allclose(found[1], expected[1], rtol=DEVIATIONS)


def test_a_callable_kernel_is_evaluated_on_the_cpu_and_factored_on_the_gpu():
    X, y, _, _ = rows(1500, 3)
    model = DKRR(kernel=lambda A, B: (1 + A @ B.T) ** 3, lam=1e-5)
    expected = model.fit(X, y).predict(X, return_std=True)
    found = model.set_params(device="cuda").fit(X, y).predict(X, return_std=True)
    assert_allclose(found, expected, rtol=0, atol=EXACT)


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "average", "partitions": 32},
        {"method": "average", "partitions": 32, "n_basis": 2000},
        {"method": "nystrom", "n_basis": 2000},
    ],
)
def test_many_threads_stay_within_a_small_card(gpu, monkeypatch, settings):
    """Half of this card holds five matrices of 3,000 rows, and there are 32 threads."""
    monkeypatch.setattr(gpu.runtime, "card_bytes", lambda: 720_000_000)
    monkeypatch.setattr(gpu, "release", lambda: None)
    gpu.runtime.release()
    cupy_pool().free_all_blocks()
    before = cupy_pool().total_bytes()
    X, y, _, _ = rows(96_000, 3)
    model = DKRR(kernel="matern32", sigma=0.5, lam=1e-6, device="cuda", **settings)
    with dask.config.set(num_workers=32):
        model.fit(X, y).predict(da.from_array(X[:32_000], (1000, -1)), return_std=True)[1].compute()
    assert 0 < gpu.runtime.step_pool.total_bytes() <= 360_000_000
    assert gpu.runtime.lane_pool.total_bytes() <= 180_000_000
    assert cupy_pool().total_bytes() == before
    assert model.score(X[:1000], y[:1000]) > 0.9


def cupy_pool():
    """The pool of all that is not ours."""
    import cupy

    return cupy.get_default_memory_pool()


def test_a_step_beyond_its_share_is_a_clear_error(gpu, monkeypatch):
    monkeypatch.setattr(gpu.runtime, "card_bytes", lambda: 10**8)
    gpu.release()
    X, y, _, _ = rows(4000, 3)
    with pytest.raises(MemoryError, match=r"50% of the GPU.*smaller n_basis"):
        DKRR("nystrom", kernel="matern32", sigma=0.5, lam=1e-6, n_basis=3000, device="cuda").fit(
            X, y
        )


def test_a_call_gives_its_memory_back(gpu):
    X, y, _, _ = rows(4000, 3)
    DKRR("nystrom", kernel="matern32", sigma=0.5, lam=1e-6, device="cuda").fit(X, y)
    assert gpu.runtime.step_pool.total_bytes() + gpu.runtime.lane_pool.total_bytes() == 0


def test_a_lazy_prediction_uses_the_gpu_when_it_is_computed(calls):
    (X, y, _, _), queries = rows(2000, 3), rows(4000, 3, seed=1).X
    model = DKRR("average", kernel="matern32", sigma=0.5, lam=1e-5, partitions=1).fit(X, y)
    expected = model.predict(queries)
    lazy = model.set_params(device="cuda").predict(da.from_array(queries, (2000, -1)))
    assert not calls
    assert_allclose(lazy.compute(), expected, atol=1e-9)
    assert calls["product"]


@pytest.mark.parametrize("method", ["average", "nystrom", "cells"])
def test_worker_processes_use_their_gpu(client, method):
    (X, y, _, _), queries = rows(40_000, 3), rows(2000, 3, seed=1).X
    model = DKRR(method, kernel="matern32", sigma=0.5, lam=1e-5)
    expected = model.fit(X, y).predict(queries)

    def used():
        from dask_dkrr.linalg.gpu import runtime

        return runtime.step_pool.total_bytes() + runtime.lane_pool.total_bytes()

    client.run(backends.release)
    before = sum(client.run(used).values())
    model.set_params(device="cuda").fit(X, y)
    assert sum(client.run(used).values()) > before
    assert_allclose(model.predict(queries), expected, rtol=0, atol=ITERATIVE * y.std())


def test_a_model_loads_and_predicts_without_cupy(tmp_path):
    X, y, _, _ = rows(5000, 3)
    model = DKRR("nystrom", kernel="matern32", sigma=0.5, lam=1e-5, device="cuda").fit(X, y)
    np.savez(tmp_path / "case.npz", X=X, expected=model.predict(X, return_std=True))
    model.save(tmp_path / "model.zarr")
    assert dask_dkrr.load(tmp_path / "model.zarr").device == "cpu"
    assert b"cupy" not in pickle.dumps(model)
    script = (
        "import sys; sys.modules['cupy'] = None; import dask_dkrr, numpy as np;"
        "folder = sys.argv[1]; case = np.load(folder + '/case.npz');"
        "found = dask_dkrr.load(folder + '/model.zarr').predict(case['X'], return_std=True);"
        "np.testing.assert_allclose(found, case['expected'], atol=1e-8)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_an_interrupted_fit_continues_from_its_checkpoints(calls, tmp_path, monkeypatch):
    X, y, _, _ = rows(200_000, 3)
    settings = {"kernel": "matern32", "sigma": 0.5, "lam": 1e-6, "n_basis": 1100}
    expected = DKRR("nystrom", device="cuda", **settings).fit(X, y).predict(X[:100])
    model = DKRR("nystrom", device="cuda", workdir=tmp_path, **settings)
    with monkeypatch.context() as broken:
        broken.setattr(Noise, "in_sample", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model.fit(X, y)
    assert calls.pop("gradient")
    assert_allclose(model.fit(X, y).predict(X[:100]), expected, rtol=0, atol=ITERATIVE)
    assert not calls["gradient"]


def test_the_commands_use_the_gpu(calls, tmp_path, monkeypatch):
    X, y, _, _ = rows(2000, 2)
    monkeypatch.chdir(tmp_path)
    xr.Dataset(dict(zip("aby", (("row", v) for v in (*X.T, *y.T)), strict=True))).to_zarr("d.zarr")
    settings = "--method average --kernel matern32 --sigma 0.5 --lam 1e-5 --partitions 1"
    for command, uses in [
        (f"fit d.zarr --target y --features a,b --out m.zarr {settings}", "solve_groups"),
        ("predict m.zarr d.zarr --out p.zarr", "product"),
    ]:
        calls.clear()
        result = CliRunner().invoke(main, [*command.split(), "--device", "cuda"])
        assert result.exit_code == 0, result.output
        assert calls[uses]
    assert (xr.open_zarr("p.zarr").y.values - y[:, 0]).std() < 0.11


def test_a_hidden_gpu_is_a_clear_error():
    script = "import dask_dkrr; dask_dkrr.DKRR(device='cuda').fit([[0], [1]], [0, 1])"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([sys.executable, "-c", script], env=hidden, capture_output=True, text=True)
    assert "NoGpuError" in run.stderr
    assert "CUDA finds none" in run.stderr
