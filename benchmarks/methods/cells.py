"""`cells` against Falkon and SciPy, and how it scales in rows and workers."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import xarray as xr
from scipy.interpolate import RBFInterpolator
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.harness import PeakMemory, refit, run, standardised_rmse, timed, uci, verdict
from benchmarks.peers import falkon_peer
from dask_dkrr import DKRR


def against_falkon(name):
    X, y, queries, truth = problem = uci(name)
    tuned = DKRR("cells").fit(X, y)
    seconds, model = timed(lambda: refit(tuned).fit(X, y), repeats=3)
    error = standardised_rmse(model.predict(queries), truth, y)
    print(f"{name}, cells ({model.kernel_}): {seconds:.2f} s to {error:.4f}")
    if not falkon_peer.AVAILABLE:
        print("Falkon is not importable, so it was left out.")
        return
    # Its iteration stalls at the tiny lam that suits exact local fits.
    paths = falkon_peer.race(name, problem, model, 10_000, 20, storing=[True], least_lam=1e-7)
    falkon_peer.compare(name, paths, seconds, error, stored=50)


def kin40k():
    against_falkon("kin40k")


def protein():
    against_falkon("protein")


def scipy():
    """Fit a million points and predict a million more. SciPy does not tune; nor does the refit."""
    X, y, held, truth = datasets.etopo()
    tuned = DKRR("cells").fit(X, y)
    queries = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (1_000_000, 2))
    queries[: len(held)] = held

    def peer():
        with threadpool_limits(1), ThreadPoolExecutor(2) as pool:
            surface = RBFInterpolator(X, y, neighbors=50, kernel="linear")
            return np.concatenate(list(pool.map(surface, np.array_split(queries, 20))))

    results = {
        "cells": timed(lambda: refit(tuned).fit(X, y).predict(queries)),
        "SciPy": timed(peer),
    }
    errors = {
        k: standardised_rmse(guess[: len(held)], truth, y) for k, (_, guess) in results.items()
    }
    for name, (seconds, _) in results.items():
        print(f"etopo5, {name}: {seconds:.1f} s, error {errors[name]:.4f}")
    verdict("speed-up over SciPy", results["SciPy"][0] / results["cells"][0], at_least=5)
    verdict("our error over SciPy's", errors["cells"] / errors["SciPy"], at_most=1)


def _relief(folder):
    relief = datasets.ferret("etopo5", "ROSE").drop_encoding()
    relief.chunk(500).to_zarr(f"{folder}/all", consolidated=False)
    relief[1080:2080, :1000].chunk(500).to_zarr(f"{folder}/million", consolidated=False)


def _fit_store(path):
    relief = xr.open_zarr(path, consolidated=False).ROSE
    model = DKRR("cells", kernel="matern32", sigma=100, lam=1e-3 / relief.size)  # sigma in km
    model.fit(relief[:100, :100].coords, relief[:100, :100])
    with PeakMemory() as peak:
        seconds, _ = timed(lambda: model.fit(relief.coords, relief))
    return seconds, peak.bytes


def whole_earth():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        _relief(folder)
        for name in ("million", "all"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                results.append(fresh.submit(_fit_store, f"{folder}/{name}").result())
            print(f"etopo5, {name}: {results[-1][0]:.1f} s, {results[-1][1] / 1e9:.2f} GB")
    verdict("time of 9.3 million over one million", results[1][0] / results[0][0], at_most=12)
    verdict("peak memory, GB", results[1][1] / 1e9, at_most=2)


if __name__ == "__main__":
    run(kin40k, protein, scipy, whole_earth)
