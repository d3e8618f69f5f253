"""Ten million rows on a GPU: nystrom against PyTorch and Falkon, and cells against the CPU.

It needs PyTorch. Falkon takes part where it is importable.
"""

import contextlib
import itertools
import time
from functools import partial

import numpy as np
import torch
from dask.system import CPU_COUNT
from distributed import Client
from sklearn.datasets import make_friedman1

from benchmarks.harness import run, timed, verdict
from benchmarks.peers import falkon_peer, torch_peer
from dask_dkrr import DKRR

ROWS, QUERIES, LANDMARKS = 10**7, 20_000, 10_000
SIGMA, LAM = 1.5, 1e-8
EQUAL = 1.01  # errors within this factor count as equal
PATIENCE = 4  # a peer is stopped once it has taken this many times as long as DKRR


class FinishedError(Exception):
    """Stops a peer."""


def friedman():
    """Rows with unit noise, then queries and their true values."""
    X, y = make_friedman1(ROWS + QUERIES, 10, random_state=0)
    noise = np.random.default_rng(0).normal(size=ROWS)
    return X[:ROWS], y[:ROWS] + noise, X[ROWS:], y[ROWS:]


def waves():
    rng = np.random.default_rng(0)
    X = rng.random((ROWS + QUERIES, 2))
    y = np.sin(200 * X[:, 0] * X[:, 1]) + np.cos(90 * X[:, 0])
    return X[:ROWS], y[:ROWS] + rng.normal(0, 0.1, ROWS), X[ROWS:], y[ROWS:]


def rmse(guess, truth):
    return float(((guess - truth) ** 2).mean() ** 0.5)


def fitted(data, repeats, **settings):
    """The best time of a whole fit from NumPy arrays, the predictions, and the report."""
    X, y, queries, _ = data
    seconds, model = timed(lambda: DKRR(**settings).fit(X, y), repeats)
    return seconds, model.predict(queries), model.report_


def race(peer, data, goal, limit):
    """The seconds and error of a peer that is stopped as soon as it reaches ``goal``, or ``limit``.

    ``peer(X, y, judge)`` calls ``judge(predict)`` after each step. Judging is not counted as time.
    """
    queries, truth = (torch.from_numpy(array).cuda() for array in data[2:])
    start, path = time.perf_counter(), []

    def judge(predict):
        nonlocal start
        torch.cuda.synchronize()
        now = time.perf_counter()
        path.append((rmse(predict(queries), truth), now - start))
        if path[-1][0] <= goal or now - start > limit:
            raise FinishedError
        start += time.perf_counter() - now

    with contextlib.suppress(FinishedError):
        peer(*(torch.from_numpy(array).cuda() for array in data[:2]), judge)
    return path[-1][1], min(path)[0], len(path)


def pytorch(dtype):
    """With the fastest blocks: small ones stay in the cache, and large ones need fewer launches."""
    rows, columns = torch_peer.widened(torch.rand(2**18, 10, dtype=dtype, device="cuda"), SIGMA)
    y, vector = rows[:, 0].clone(), torch.rand(LANDMARKS, dtype=torch.float64, device="cuda")

    def seconds(size):
        problem = rows, y, columns[:LANDMARKS], vector, size
        return timed(lambda: torch_peer.gradient(*problem).cpu(), 2)[0]

    block_rows = min((2**power for power in range(8, 18)), key=seconds)

    def peer(X, y, judge):
        for predict in torch_peer.fits(X, y, SIGMA, LAM, LANDMARKS, dtype, block_rows):
            judge(predict)

    return peer


def nystrom():
    data = friedman()
    settings = {"kernel": "gaussian", "sigma": SIGMA, "lam": LAM, "n_basis": LANDMARKS}
    seconds, guess, report = fitted(data, 3, method="nystrom", device="cuda", **settings)
    error = rmse(guess, data[3])
    print(f"nystrom: {seconds:.2f} s to RMSE {error:.5f}, in {report['passes']} passes")
    print(f"  {report['n_basis']:,} independent landmarks")
    precisions, times = (torch.float32, torch.float64), []
    peers = {f"PyTorch, {dtype}": pytorch(dtype) for dtype in precisions}
    falkon_settings = itertools.product(precisions, ("force", "no"))
    for dtype, keops in falkon_settings if falkon_peer.AVAILABLE else ():
        fit = partial(falkon_peer.fit_on_gpu, SIGMA, LAM, LANDMARKS, dtype, keops)
        peers[f"Falkon, {dtype}, keops_active={keops}"] = fit
    for name, peer in peers.items():
        try:
            race(peer, data, 0, 0)  # compiles, and warms up
            taken, reached, steps = race(peer, data, EQUAL * error, PATIENCE * seconds)
        except (RuntimeError, ValueError) as failure:
            print(f"  {name} failed: {str(failure)[:200]}")
            continue
        short = "" if reached <= EQUAL * error else ", and stopped short of equal error"
        print(f"  {name}: {taken:.2f} s to RMSE {reached:.5f}, in {steps} steps{short}")
        times.append(taken)
    verdict("nystrom: speed-up over the best peer", min(times) / seconds, at_least=2)


def against_cores(label, data, **settings):
    settings |= {"method": "cells", "kernel": "matern32", "lam": 1e-9}
    seconds, guess, report = fitted(data, 3, device="cuda", **settings)
    print(f"{label}: {seconds:.2f} s to RMSE {rmse(guess, data[3]):.5f}")
    print(f"  {report['cells']:,} cells of {report['rows_per_cell']} rows")
    few = tuple(array[:20_000] for array in data)  # a first fit compiles the loops
    fitted(few, 1, **settings)
    on_threads, expected, _ = fitted(data, 1, **settings)
    processes = {"n_workers": CPU_COUNT, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **processes):
        fitted(few, 2, **settings)
        on_processes = fitted(data, 1, **settings)[0]
    print(f"  CPU: {on_threads:.2f} s on threads, {on_processes:.2f} s on processes")
    difference = np.abs(guess - expected).max() / data[1].std()
    verdict(f"{label}: largest difference between devices", difference, at_most=1e-6)
    speed_up = min(on_threads, on_processes) / seconds
    verdict(f"{label}: speed-up over {CPU_COUNT} cores", speed_up, at_least=5)


def cells():
    against_cores("cells on 10 features", friedman(), sigma=3.0)


def cells_on_a_plane():
    against_cores("cells on 2 features", waves(), sigma=0.03)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()} and {CPU_COUNT} cores")
    run(nystrom, cells, cells_on_a_plane)
