"""`fourier` against the cost of reading and transforming, and on a billion rows."""

import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import finufft
import numpy as np
import zarr

from benchmarks.harness import PeakMemory, refit, run, timed, verdict
from benchmarks.peers import falkon_peer
from dask_dkrr import DKRR
from dask_dkrr.methods.fourier.method import transform_tolerance

CHUNK = 500_000
NOISE = 0.3


def function(X):
    return np.sin(11 * X[:, 0]) * np.cos(8 * X[:, 1]) + np.exp(-40 * np.square(X - 0.6).sum(axis=1))


def estimator(rows):
    return DKRR("fourier", kernel="gaussian", sigma=0.15, lam=NOISE**2 / rows)


def error(model):
    queries = np.random.default_rng(1).random((100_000, 2))
    return np.sqrt(np.mean((model.predict(queries) - function(queries)) ** 2))


@contextmanager
def store(rows):
    """Noisy values of the function, in single precision; removed afterwards."""
    if shutil.disk_usage(tempfile.gettempdir()).free < 15 * rows:
        sys.exit(f"This needs {15 * rows / 1e9:.0f} GB of free disk.")
    with tempfile.TemporaryDirectory() as folder:
        options = {"dtype": "float32", "compressors": zarr.codecs.BloscCodec(cname="lz4")}
        X = zarr.create_array(f"{folder}/X", shape=(rows, 2), chunks=(CHUNK, 2), **options)
        y = zarr.create_array(f"{folder}/y", shape=(rows,), chunks=(CHUNK,), **options)

        def write(start):
            rng, span = np.random.default_rng(start), slice(start, start + CHUNK)
            X[span] = points = rng.random((CHUNK, 2), np.float32)
            y[span] = function(points) + NOISE * rng.standard_normal(CHUNK, np.float32)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(write, range(0, rows, CHUNK)))
        estimator(CHUNK).fit(X[:CHUNK], y[:CHUNK])  # loads the compiled loops
        yield X, y


def floor():
    """The floor reads each chunk and transforms it, on two threads, onto the fit's own grid."""
    rows = 50_000_000
    with store(rows) as (X, y):
        seconds, model = timed(lambda: estimator(rows).fit(X, y), repeats=2)
        shape = tuple(2 * n - 1 for n in model.report_["modes"])
        print(f"fit: {seconds:.2f} s, {rows / seconds / 1e6:.1f} million rows a second")

        def bare(start, eps):
            points, values = X[start : start + CHUNK], y[start : start + CHUNK]
            axes = np.ascontiguousarray(points.T, float)
            return finufft.nufft2d1(
                *axes, values.astype(complex), shape, eps=eps, nthreads=1, spread_sort=0
            )

        for label, eps in {
            "the fit's": transform_tolerance(rows, model.lam_),
            "1e-6": 1e-6,
        }.items():
            with ThreadPoolExecutor(2) as pool:
                starts = range(0, rows, CHUNK)
                least, _ = timed(lambda e=eps, s=starts: sum(pool.map(bare, s, [e] * len(s))), 2)
            verdict(
                f"over the floor at {label} tolerance ({least:.2f} s)", seconds / least, at_most=1.5
            )


def matern():
    """The largest difference from the exact fit, inside the rows' box and around it."""
    rng = np.random.default_rng(0)
    for kernel, dimensions in {"matern12": [1], "matern32": [1, 2], "matern52": [1, 2, 3]}.items():
        for d in dimensions:
            X, queries = rng.random((1500, d)), rng.uniform(-1, 2, (20_000, d))
            y = np.sin(6 * X.sum(axis=1)) + 0.1 * rng.normal(size=len(X))
            settings = {"kernel": kernel, "sigma": 0.3 if d < 3 else 1, "lam": 1e-4}
            guesses = [
                DKRR(m, **settings).fit(X, y).predict(queries) for m in ("fourier", "average")
            ]
            print(f"{kernel} in {d} dimensions: {np.ptp(guesses, axis=0).max() / y.std():.1e}")


def billion():
    rows, some = 10**9, 500_000
    with store(rows) as (X, y):
        with PeakMemory() as peak:
            seconds, model = timed(lambda: estimator(rows).fit(X, y))
        piece = X[:some].astype(float), y[:some].astype(float)
    print(f"fourier: {seconds:.0f} s, {rows / seconds / 1e6:.1f} million rows a second")
    print(f"error against the function: {error(model):.2e}, with noise of {NOISE}")
    verdict("peak memory, GB", peak.bytes / 1e9, at_most=2)
    nystrom = refit(model, method="nystrom", lam=NOISE**2 / some, n_basis=500)
    seconds, _ = timed(lambda: nystrom.fit(*piece), repeats=2)
    print(f"nystrom on {some:,} rows: {some / seconds / 1e6:.2f} million/s, {error(nystrom):.1e}")
    if falkon_peer.AVAILABLE:
        queries = np.random.default_rng(1).random((10_000, 2))
        problem = (*piece, queries, function(queries))
        falkon_peer.race(f"{some:,} rows", problem, nystrom, 500, iterations=6)


def tuning():
    rows = 100_000_000
    with store(rows) as (X, y):
        DKRR().fit(X[:100_000], y[:100_000])
        seconds, model = timed(lambda: DKRR().fit(X, y))
        given, _ = timed(lambda: refit(model).fit(X, y))
    print(
        f"no settings: {model.method_}, {model.kernel_}, {seconds:.1f} s, error {error(model):.1e}"
    )
    verdict(f"over the fit with its settings given ({given:.1f} s)", seconds / given, at_most=1.5)


if __name__ == "__main__":
    run(floor, matern, tuning, billion)
