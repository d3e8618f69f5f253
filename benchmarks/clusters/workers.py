"""Two worker processes against one, on rows in Zarr."""

import tempfile

import numpy as np
import zarr
from distributed import Client

from benchmarks.harness import run, timed, verdict
from dask_dkrr import DKRR

SMOOTH = {"kernel": "matern32", "sigma": 0.2, "lam": 1e-6}
MODELS = {
    "nystrom": DKRR("nystrom", **SMOOTH),
    "nystrom, 1,000 landmarks": DKRR("nystrom", n_basis=1000, **SMOOTH),
    "cells": DKRR("cells", kernel="matern32", sigma=0.02, lam=1e-8),
}


def race(size, repeats, folder):
    rng = np.random.default_rng(0)
    rows = rng.random((size, 2))
    values = np.sin(20 * rows[:, 0] * rows[:, 1]) + 0.1 * rng.normal(size=size)
    X = zarr.create_array(f"{folder}/X", data=rows, chunks=(125_000, 2))
    y = zarr.create_array(f"{folder}/y", data=values, chunks=(125_000,))
    seconds = {}
    for workers in (1, 2):
        with Client(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ):
            for name, model in MODELS.items():
                model.fit(rows[:30_000], values[:30_000])  # the workers load the compiled loops
                seconds[name, workers], _ = timed(lambda model=model: model.fit(X, y), repeats)
    for name in MODELS:
        one, two = seconds[name, 1], seconds[name, 2]
        verdict(
            f"{size:,} rows, {name}: one worker {one:.1f} s, two {two:.1f} s",
            one / two,
            at_least=1.7,
        )


def short():
    with tempfile.TemporaryDirectory() as folder:
        race(2_000_000, 2, folder)


def long():
    with tempfile.TemporaryDirectory() as folder:
        race(10_000_000, 1, folder)


if __name__ == "__main__":
    run(short, long)
