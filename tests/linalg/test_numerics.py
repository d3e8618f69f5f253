"""The compiled loops and factorisations, and how they share the cores."""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import nullcontext

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from partitions import problem
from threadpoolctl import threadpool_info, threadpool_limits

from dask_dkrr import DKRR
from dask_dkrr.core import compiler
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.radial import Frame, RadialKernel
from dask_dkrr.linalg import lapack
from dask_dkrr.linalg.simd import groups, loops
from dask_dkrr.linalg.simd.evidence import evidence
from dask_dkrr.solvers import ridge
from dask_dkrr.solvers.cutting import CellShape
from dask_dkrr.solvers.patchwork import Patchwork


@pytest.mark.parametrize("name", oracle.KERNELS)
@pytest.mark.parametrize("features", [1, 4, 5, 27])
@pytest.mark.parametrize(("rows", "centres", "targets"), [(1, 1, 1), (33, 700, 2), (70, 31, 7)])
def test_fused_loops_equal_the_oracle(name, features, rows, centres, targets):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(rows, features)), rng.normal(size=(centres, features))
    A[0], vectors = B[0], rng.normal(size=(centres, targets))
    widths = rng.uniform(1, 2, features) * features**0.5
    kernel, expected = RadialKernel(name, widths), oracle.kernel_matrix(A, B, name, widths)
    assert_allclose(kernel.matrix(A, B), expected, rtol=0, atol=1e-11)
    assert_allclose(kernel.matrix(A, B, np.float32), expected, rtol=0, atol=2e-5)
    assert_allclose(kernel.product(A, B, vectors), expected @ vectors, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("name", "features"), [("gaussian", 8), ("matern32", 2)])
@pytest.mark.parametrize("rows", [0, 1, 7, 8, 255, 256, 257, 777])
@pytest.mark.parametrize(("centres", "targets"), [(1, 1), (64, 1), (150, 3)])
def test_fused_gradient_equals_the_oracle(name, features, rows, centres, targets):
    rng = np.random.default_rng(0)
    A, B = rng.normal(size=(rows, features)), rng.normal(size=(centres, features))
    y, vectors = rng.normal(size=(rows, targets)), rng.normal(size=(centres, targets))
    block, widths = Block(A, y, rng.random(rows), np.arange(rows)), np.full(features, 3.0)
    values = oracle.kernel_matrix(A, B, name, widths)
    expected = values.T @ (block.w[:, None] * (values @ vectors - y))
    for dtype, share in ((np.float64, 1e-12), (np.float32, 1e-5)):
        found = RadialKernel(name, widths).gradient(block, B, vectors, dtype)
        assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def test_loops_are_right_on_a_processor_with_other_tiles(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "fused or solved"]
    run = subprocess.run(command, env=os.environ | plain, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("name", oracle.KERNELS)
@pytest.mark.parametrize("features", [2, 20])
def test_large_offsets_and_outliers_lose_nothing(name, features):
    X = 1.7e9 + np.random.default_rng(0).normal(size=(100, features))
    X[::10] += 1e7
    widths = np.full(features, features**0.5)
    found = RadialKernel(name, widths).matrix(X, X)
    assert_allclose(found, oracle.kernel_matrix(X, X, name, widths), rtol=0, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distant_rows_give_no_slow_denormals(dtype):
    X = np.linspace(0, 1000, 3000)[:, None]
    values = RadialKernel("gaussian", np.ones(1)).matrix(X, X[:1], dtype)
    assert ((values == 0) | (values >= np.finfo(dtype).tiny)).all()
    assert values[-1] < 1e-10


@pytest.mark.parametrize("added", [1.0, 1e-3, 2e-6])
def test_ridges_too_small_for_single_precision_are_solved_in_double(added):
    X, y, _, queries = problem(1000)
    kernel = RadialKernel("gaussian", np.ones(3))
    found = kernel.product(queries, X, ridge.solve(kernel, X, y, np.full(1000, added)))
    assert_allclose(found, oracle.exact(X, y, queries, "gaussian", 1, added / 1000), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-60, 1e42])
def test_targets_beyond_the_range_of_single_precision_are_solved(unit):
    X, y, w, _ = problem(1000)
    kernel = RadialKernel("matern32", np.ones(3))
    expected = np.linalg.solve(oracle.kernel_matrix(X, X, "matern32", 1) + np.diag(0.1 / w), y)
    assert_allclose(ridge.solve(kernel, X, unit * y, 0.1 / w) / unit, expected, atol=1e-6)


def _lets_others_run(function, *arguments):
    """Whether another thread runs during the call, when Python itself never switches threads."""
    function(*arguments)  # compile
    go, ran, interval = threading.Event(), [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: ran.append(go.wait()))
    thread.start()
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(20):
            if not ran:
                function(*arguments)
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_factorisations_and_loops_release_the_gil():
    X, y, w, _ = problem(1000)
    profile = RadialKernel("gaussian", np.ones(3)).form.profile
    cells = np.arange(1000), np.array([0, 1000])
    assert not _lets_others_run(sum, range(10**5))
    assert _lets_others_run(lapack.cholesky, np.eye(1000))
    assert _lets_others_run(loops.gradient, X, y, w, X, y, profile)
    assert _lets_others_run(
        lambda out: groups.solve_groups(out, np.array([True]), X, y, w, *cells, profile), y.copy()
    )


@pytest.mark.parametrize("fails", [False, True])
def test_blas_has_one_thread_in_tasks_and_is_restored(fails):
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def kernel(A, B):
        if threading.current_thread() is not threading.main_thread():
            seen.append(blas_threads())
            if fails:
                raise ZeroDivisionError
        return A @ B.T

    X, y, _, _ = problem(100)
    seen = []
    with threadpool_limits(2, "blas"):
        with pytest.raises(ZeroDivisionError) if fails else nullcontext():
            DKRR(kernel=kernel, lam=0.1, partitions=4).fit(X, y)
        assert blas_threads() == {2}
    # After a failure, other tasks may outlive the limit; the first cannot.
    assert seen[0] == {1}
    assert set().union(*seen[: 1 if fails else None]) == {1}


def test_loops_compile_where_no_cache_can_be_written():
    # numba has no place for the cache of a function without a source file, either.
    assert compiler.compiled(eval("lambda x: x + 1"))(1) == 2


@pytest.mark.parametrize("n", [*range(1, 20), 63, 64, 65, 299, 300, 301, 450])
def test_groups_of_any_size_match_the_dense_fit_and_variance(n):
    X, y, w, queries = problem(n)
    kernel, added = RadialKernel("matern32", np.ones(3)), 1e-3 / w
    gram = oracle.kernel_matrix(X, X, "matern32", 1) + np.diag(added)
    exact = np.linalg.solve(gram, y)  # refinement bounds the error's norm, not each entry's share
    assert np.linalg.norm(ridge.solve(kernel, X, y, added) - exact) <= 1e-7 * np.linalg.norm(exact)
    frame = Frame.around(kernel, X)
    rows = Block(frame.scale(X), y, w, np.arange(n))
    cell = Patchwork.of(frame.lifted, rows, 1e-3, CellShape(500, 1, 1), 0)
    between = oracle.kernel_matrix(X, queries, "matern32", 1)
    expected = 1 - (between * np.linalg.solve(gram, between)).sum(axis=0)
    assert_allclose(cell.variance(frame.scale(queries)), expected, atol=1e-9)


@pytest.mark.parametrize("name", oracle.KERNELS)
@pytest.mark.parametrize("n", [1, 7, 42, 303])
def test_the_likelihood_and_its_slopes(name, n):
    X, y, w, _ = problem(n)
    y, pairs = np.hstack([y, X[:, :1]]), np.array([[0, 0], [1, 1], [2, 2], [0, 2], [3, 3]])
    kernel = RadialKernel(name, np.ones(3)) + 0.3 * RadialKernel("matern32", np.ones(1))
    rows = X[:, [0, 1, 2, 1]] / [0.5, 1, 2, 0.7]

    def dense(moves):
        Z, (first, second, noise) = rows.copy(), [1, 0.3, 0.1] * np.exp(moves[5:])
        for (k, other), share in zip(pairs, moves, strict=False):
            Z[:, k] -= share * rows[:, other]
        A = first * oracle.kernel_matrix(Z[:, :3], Z[:, :3], name, 1) + np.diag(noise / w)
        A += second * oracle.kernel_matrix(Z[:, 3:], Z[:, 3:], "matern32", 1)
        return np.array([np.linalg.slogdet(A)[1], (y * np.linalg.solve(A, y)).sum()])

    slopes = [(dense(step) - dense(-step)) / 2e-5 for step in 1e-5 * np.eye(8)]
    _, factors, profile = kernel.form
    found = evidence(np.ascontiguousarray(rows * factors), y, w, 0.1, profile, pairs)
    assert_allclose(found, np.column_stack([*slopes, dense(np.zeros(8))]), 1e-5, 1e-6)


@pytest.mark.parametrize("method", ["average", "nystrom", "cells", "fourier"])
def test_a_few_rows_are_predicted_as_they_are_among_many(method):
    X, y, _, queries = problem(3000)
    queries[1] += 100
    model = DKRR(method, kernel="gaussian", sigma=[0.5, 1, 2], lam=1e-5).fit(X, np.hstack([y, X]))
    size, together = len(pickle.dumps(model)), model.predict(queries)
    for count in (1, 3):
        assert_allclose(model.predict(queries[:count]), together[:count], atol=1e-8)
    assert len(pickle.dumps(model)) < 1.01 * size  # what is kept for the next call stays behind
