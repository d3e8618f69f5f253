"""Against what this machine can do: arithmetic, transforms, the disk, and linear growth."""

import os
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import dask
import finufft
import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

from benchmarks.harness import timed, verdict
from benchmarks.interfaces.common import METHODS, best, new_path, scattered, settings
from dask_dkrr import DKRR, cli, load
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.solvers.ridge import solve_groups

PRECISIONS = (np.float64, np.float32)


def _cholesky_rate(n, dtype):
    """Of LAPACK in place, in GFLOP/s, on the triangle that it does faster."""
    matrix = np.asfortranarray(np.eye(n) + 0.5, dtype)
    (potrf,) = scipy.linalg.get_lapack_funcs(["potrf"], [matrix])
    seconds = min(
        timed(partial(potrf, matrix.copy("F"), lower=lower, clean=False, overwrite_a=True))[0]
        for lower in (False, True) * max(2, 10_000 // n)
    )
    return n**3 / 3e9 / seconds


@threadpool_limits.wrap(1)
def solves():
    """The time includes filling the kernel matrix, whose flops are not counted."""
    rng, kernel = np.random.default_rng(0), RadialKernel("matern32", np.full(8, 2.0))
    for n in (160, 500, 2000):
        groups = max(2, int(3e9 / n**3))
        X, members, bounds = (
            rng.random((groups * n, 8)),
            np.arange(groups * n),
            n * np.arange(groups + 1),
        )
        double, single = (_cholesky_rate(n, dtype) for dtype in PRECISIONS)
        print(f"Cholesky of {n} rows: {double:.1f} GFLOP/s, and {single:.1f} in float32")
        for targets in (1, 20):
            y, ridge = rng.normal(size=(len(X), targets)), np.full(len(X), 0.01)
            seconds, _ = best(partial(solve_groups, kernel, X, y, ridge, members, bounds), 0.5)
            rate = groups * (n**3 / 3 + 2 * n**2 * (targets - 1)) / 1e9 / seconds
            label = f"  local solves, {targets} targets: {rate:.1f} GFLOP/s, "
            verdict(f"{label}{rate / single:.2f} of float32's; of float64's", rate / double, 0.7)


@threadpool_limits.wrap(1)
def kernels():
    """On one core. A kernel entry takes at least the flops of its distance and its products."""
    rng, gemm = np.random.default_rng(0), {}
    for dtype in PRECISIONS:
        A = rng.random((1000, 1000)).astype(dtype)
        gemm[dtype] = 2e9 / best(partial(np.matmul, A, A), 0.2)[0]
        print(f"GEMM, {dtype.__name__}: {gemm[dtype] / 1e9:.0f} GFLOP/s")
    for d, targets in ((1, 1), (8, 1), (30, 1), (100, 1), (8, 20)):
        A, B, c = rng.random((8000, d)), rng.random((2000, d)), rng.random((2000, targets))
        kernel, entries = RadialKernel("gaussian", np.full(d, d**0.5)), len(A) * len(B)
        rows = Block(A, np.zeros((len(A), targets)), np.ones(len(A)), np.arange(len(A)))
        peer, _ = best(lambda A=A, B=B, c=c, d=d: rbf_kernel(A, B, 1 / d) @ c, 0.2)
        product, _ = best(partial(kernel.product, A, B, c), 0.2)
        fused, _ = best(partial(kernel.gradient, rows, B, c, np.float32), 0.2)
        print(
            f"{d} features, {targets} targets, billion entries a second: "
            f"Kv {entries / product / 1e9:.2f}, {peer / product:.1f} times scikit-learn's, "
            f"{2 * (d + targets) * entries / product / gemm[np.float64]:.0%} of GEMM; "
            f"float32 KᵀKv {entries / fused / 1e9:.2f}, "
            f"{2 * (d + 2 * targets) * entries / fused / gemm[np.float32]:.0%} of GEMM"
        )
    _transforms()


def _transforms():
    X, y = scattered(4_000_000)
    with dask.config.set(num_workers=1):
        seconds, model = best(partial(DKRR(**settings("fourier", len(y))).fit, X, y), 1.5)
    modes = tuple(2 * n - 1 for n in model.report_["modes"])
    points = *np.ascontiguousarray(X.T), y + 1j
    floor, _ = best(partial(finufft.nufft2d1, *points, modes, eps=1e-6, nthreads=1))
    print(
        f"fourier: {len(y) / seconds / 1e6:.1f} million rows a second, "
        f"{floor / seconds:.0%} of one bare transform's rate"
    )


def _size(path):
    return sum(
        file.stat().st_size for file in [Path(path), *Path(path).rglob("*")] if file.is_file()
    )


def storage():
    """Models against plain writes and reads of as many bytes; `convert` against pandas."""
    X, y = scattered(500_000)
    for method in METHODS:
        model = DKRR(**settings(method, len(y))).fit(X, y)
        saving, path = best(partial(_saved, model), 0.3)
        loading, _ = best(partial(load, path), 0.3)
        data, plain = os.urandom(_size(path)), Path(new_path("plain"))
        writing, reading = timed(partial(plain.write_bytes, data))[0], timed(plain.read_bytes)[0]
        print(
            f"{method}, {len(data) / 1e6:.1f} MB: saves in {1000 * saving:.0f} ms and loads in "
            f"{1000 * loading:.0f} ms, {saving / writing:.1f} and {loading / reading:.1f} times "
            "a plain file's"
        )
    _conversions(pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "v": y}))


def _saved(model):
    model.save(path := new_path("model.zarr"))
    return path


def _conversions(table):
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "zarr": lambda p: xr.open_zarr(p).to_pandas(),
    }
    write = {
        "csv": partial(pd.DataFrame.to_csv, index=False),
        "parquet": pd.DataFrame.to_parquet,
        "zarr": lambda frame, path: xr.Dataset(frame).to_zarr(path),
    }

    def ours(source, name):
        cli.main(["convert", source, path := new_path(name)], standalone_mode=False)
        return path

    def peer(source, start, end):
        write[end](read[start](source), new_path(f"peer.{end}"))

    table.to_parquet(path := new_path("table.parquet"))
    for start, end in (("parquet", "csv"), ("csv", "zarr"), ("zarr", "parquet")):
        peer_seconds, _ = best(partial(peer, path, start, end))
        with open(os.devnull, "w") as silence, redirect_stdout(silence):
            seconds, path = best(partial(ours, path, f"table.{end}"))
        print(
            f"convert {len(table):,} rows, {start} to {end}: {seconds:.2f} s, "
            f"{seconds / peer_seconds:.2f} times that of pandas and xarray in memory"
        )


def growth():
    """The larger input is past the size at which scratch and models go to disk."""
    problems = [scattered(rows) for rows in (400_000, 4_000_000)]
    queries, _ = scattered(20_000, seed=1)
    for method in METHODS:
        fits, predictions = [], []
        asked = queries[: 200 if method == "average" else None]
        for X, y in problems:
            seconds, model = best(partial(DKRR(**settings(method, len(y))).fit, X, y))
            fits.append(seconds)
            predictions.append(best(partial(model.predict, asked), 0.3)[0])
        label = f"{method}: 400,000 rows fit in {fits[0]:.2f} s, 4 million in {fits[1]:.2f} s"
        verdict(label, fits[1] / fits[0], at_most=12)
        again, _ = best(partial(model.predict, asked[:1]), 0.2)
        print(
            f"  {len(asked):,} scattered predictions: {predictions[0]:.3f} s, then "
            f"{predictions[1]:.3f} s, {predictions[1] / predictions[0]:.1f} times as long; "
            f"one row again and again: {1000 * again:.2f} ms"
        )
