"""The synthetic problems of the interfaces' benchmarks, and their ways to time."""

import atexit
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numba.core.event import install_recorder

from benchmarks.harness import timed
from dask_dkrr import DKRR

COMMAND = Path(sys.executable).with_name("dkrr")
NOISE = 0.1


def surface(X):
    """A smooth field on the unit square, with finer detail towards one corner."""
    return np.sin(9 * X[:, 0] + 14 * X[:, 0] * X[:, 1] ** 2) * np.cos(7 * X[:, 1])


def observed(values, seed=0):
    return values + NOISE * np.random.default_rng([seed, 1]).normal(size=values.shape)


def scattered(rows, seed=0):
    X = np.random.default_rng(seed).random((rows, 2))
    return X, observed(surface(X), seed)


def ridges(rows, features, targets=1):
    """Training rows and targets, then 2,000 queries and their true values.

    Each target is a sum of waves along six directions, in which later features count for less.
    """
    rng = np.random.default_rng(features)
    X = rng.normal(size=(rows + 2000, features))
    directions = rng.normal(size=(features, 6)) / np.arange(1, features + 1)[:, None]
    directions *= 1.5 / np.linalg.norm(directions, axis=0)
    values = np.sin(X @ directions + np.arange(6)) @ rng.normal(size=(6, targets))
    values = (values / values.std(axis=0)).squeeze()
    return X[:rows], observed(values[:rows]), X[rows:], values[rows:]


def settings(method, rows):
    """Settings that suit `surface`, so that a fit does not tune."""
    return {"method": method, "lam": 0.01 / rows} | {
        "average": {"kernel": "gaussian", "sigma": 0.25, "partitions": max(1, rows // 500)},
        "nystrom": {"kernel": "matern52", "sigma": 0.3, "n_basis": 400},
        "cells": {"kernel": "matern32", "sigma": 0.5},
        "fourier": {"kernel": "gaussian", "sigma": 0.15},
    }[method]


METHODS = ("average", "nystrom", "cells", "fourier")


@functools.cache
def warm_up():
    """Load the compiled loops, here or on the workers: `compilation` times that."""
    X, y = scattered(20_000)
    for method in METHODS:
        DKRR(**settings(method, len(y))).fit(X, y).predict(X[:100], return_std=True)
    DKRR().fit(X, y)


def best(function, patience=0.7):
    """The shortest time of as many runs as start within ``patience`` seconds, and the result.

    A run that compiled a loop, or loaded one, does not count.
    """
    times = []
    while sum(times) < patience:
        with install_recorder("numba:compiler_lock") as compiler:
            seconds, result = timed(function)
        times += [] if compiler.buffer else [seconds]
    return min(times), result


def process(*arguments, **options):
    """What a new process printed."""
    arguments = list(map(str, arguments))
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, **options).stdout


@functools.cache
def _folder():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    return folder.name


def new_path(name):
    return f"{tempfile.mkdtemp(dir=_folder())}/{name}"
