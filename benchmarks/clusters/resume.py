"""How long a rerun takes after a fit is killed at 70%, and what checkpoints cost."""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

from benchmarks.harness import verdict
from dask_dkrr import DKRR

SMOOTH = {"kernel": "gaussian", "sigma": 0.15, "lam": 1e-7}
ROUGH = {"kernel": "matern32", "sigma": 0.3, "lam": 1e-7}
CASES = {  # rows and settings
    "average": (320_000, {"partitions": 200, **SMOOTH}),
    "nystrom": (1_200_000, {"n_basis": 2000, **ROUGH}),
    "cells": (1_200_000, ROUGH),
    "fourier": (6_000_000, SMOOTH),
}


def write_rows(path, rows):
    random = np.random.default_rng(0)
    X = random.random((rows, 3))
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + X[:, 2] + 0.1 * random.normal(size=rows)
    for name, values in {"X": X, "y": y}.items():
        zarr.create_array(path / name, data=values, chunks=(25_000, *values.shape[1:]))
    return [zarr.open_array(path / name, mode="r") for name in "Xy"]


def seconds(model, data, kill_after=None):
    """The time of a fit in a new process, which has already imported the libraries."""
    process = multiprocessing.get_context("forkserver").Process(target=model.fit, args=data)
    process.start()
    started = time.perf_counter()
    process.join(kill_after)
    process.kill()
    process.join()
    assert (process.exitcode == 0) == (kill_after is None)
    return time.perf_counter() - started


def main(methods):
    multiprocessing.set_forkserver_preload(["dask_dkrr.estimator", "distributed"])
    for method in methods:
        rows, settings = CASES[method]
        with tempfile.TemporaryDirectory() as folder:
            data = write_rows(Path(folder), rows)
            plain, keeping = (DKRR(method, workdir=w, **settings) for w in (None, f"{folder}/work"))
            seconds(keeping, [part[:50_000] for part in data])  # compiles the loops
            without, whole = seconds(plain, data), seconds(keeping, data)
            seconds(keeping, data, kill_after=0.7 * whole)
            rerun = seconds(keeping, data)
        print(f"{method}: {without:.1f} s, {whole:.1f} s with a workdir, rerun {rerun:.1f} s")
        verdict(f"{method}, rerun over whole", rerun / whole, at_most=0.6)


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
