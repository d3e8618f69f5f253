"""Peak memory of the average: as the rows grow tenfold, and on workers far smaller than the store.

`python -m benchmarks.methods.memory growth` or `cluster` runs one half.
It needs 9 GB of temporary space.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import zarr
from distributed import Client

from benchmarks.harness import PeakMemory, run, timed, verdict
from dask_dkrr import DKRR

PARTITION_ROWS, CHUNK_ROWS, NOISE = 100, 100_000, 0.1
WORKER_LIMIT = 700_000_000


def truth(X):
    return np.sin(3 * X[:, 0]) * X[:, 1]


def write_store(path, rows, features):
    group = zarr.create_group(path)
    for name, columns in {"X": (features,), "y": ()}.items():
        shape, chunks = (rows, *columns), (CHUNK_ROWS, *columns)
        group.create_array(name, shape=shape, chunks=chunks, dtype=float, compressors=None)
    rng = np.random.default_rng(0)
    for start in range(0, rows, CHUNK_ROWS):
        X = rng.random((CHUNK_ROWS, features))
        group["X"][start : start + CHUNK_ROWS] = X
        group["y"][start : start + CHUNK_ROWS] = truth(X) + rng.normal(0, NOISE, CHUNK_ROWS)


def fit(folder, pids):
    """Fit the store in ``folder``; return the planned peak, and the real one of each process."""
    group = zarr.open_group(folder / "rows.zarr", mode="r")
    X, y = group["X"], group["y"]
    rows, features = X.shape
    settings = {"kernel": "gaussian", "sigma": [1, 1] + [100] * (features - 2), "lam": 1e-5}
    model = DKRR(partitions=rows // PARTITION_ROWS, workdir=folder / "work", **settings)
    planned = model.plan(X, y)["average"].peak_memory
    with ExitStack() as stack:
        peaks = [stack.enter_context(PeakMemory(pid)) for pid in pids or [os.getpid()]]
        seconds, _ = timed(lambda: model.fit(X, y))
    queries = np.random.default_rng(1).random((16, features))
    error = np.sqrt(np.mean((model.predict(queries) - truth(queries)) ** 2))
    assert error < NOISE / 4, error
    print(
        f"{rows:,} rows, {(X.nbytes + y.nbytes) / 1e6:,.0f} MB, in {seconds:.0f} s (RMSE "
        f"{error:.3f}): planned {planned / 1e6:.0f} MB a process, measured "
        + " and ".join(f"{peak.bytes / 1e6:.0f} MB" for peak in peaks),
        flush=True,
    )
    return planned, max(peak.bytes for peak in peaks)


def fit_in_a_new_process(rows):
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        write_store(Path(folder, "rows.zarr"), rows, features=3)
        return pool.submit(fit, Path(folder), None).result()


def growth():
    fit_in_a_new_process(CHUNK_ROWS)  # fills the compiler's cache, which would inflate the baseline
    (_, small), (planned, large) = map(fit_in_a_new_process, (3_000_000, 30_000_000))
    verdict("Peak memory at 3e7 rows over that at 3e6", large / small, at_most=1.3)
    verdict("Peak memory over the plan, on threads", large / planned, at_most=1)


def cluster():
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": WORKER_LIMIT}
    rows, features = 10_000_000, 34
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(host="127.0.0.1", dashboard_address=None, **workers) as client,
    ):
        write_store(Path(folder, "rows.zarr"), rows, features)
        pids = client.run(os.getpid)
        planned, peak = fit(Path(folder), pids.values())
        assert client.run(os.getpid) == pids, "a worker was restarted"
    verdict("Store over a worker's limit", 8 * rows * (features + 1) / WORKER_LIMIT, at_least=3)
    verdict("Peak memory of a worker over the plan", peak / planned, at_most=1)


if __name__ == "__main__":
    run(growth, cluster)
