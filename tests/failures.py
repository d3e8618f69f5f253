"""Small fits, and ways to break them."""

import os
import signal
import time
from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np

from dask_dkrr import DKRR

ROWS, CHUNK = 70_000, 4375
BLOCKS = ROWS // CHUNK
ROUGH = {"kernel": "matern32", "sigma": 0.3, "lam": 1e-6}
SETTINGS = {
    "average": {"partitions": 700, **ROUGH},
    "nystrom": {"n_basis": 300, **ROUGH},
    "cells": ROUGH,
    "fourier": {"kernel": "gaussian", "sigma": 0.3, "lam": 1e-6},
}
PROBES = np.random.default_rng(1).random((50, 2))
TOLERANCE = 2e-3  # that of the iterative solvers; the targets are of order one


@cache
def rows():
    random = np.random.default_rng(0)
    X = random.random((ROWS, 2))
    return X, np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + 0.1 * random.normal(size=ROWS)


def lazy_rows(on_read=None):
    """The rows as Dask arrays, which call ``on_read()`` for each block that is read."""

    def read(block):
        on_read()
        return block

    X, y = (da.from_array(part, (CHUNK, -1)[: part.ndim]) for part in rows())
    return X, y.map_blocks(read, meta=np.empty(0)) if on_read else y


def estimator(method, **settings):
    return DKRR(method, **SETTINGS[method] | settings)


@cache
def undisturbed(method):
    return estimator(method).fit(*rows()).predict(PROBES)


def assert_undisturbed(model):
    np.testing.assert_allclose(model.predict(PROBES), undisturbed(model.method), atol=TOLERANCE)


def counter():
    """0, 1, 2, ... for ``next``. Dask pickles it, which ``itertools.count`` refuses from 3.14."""
    return iter(range(10**9))


def take_number(folder):
    """0, 1, 2, ... for successive calls in any processes."""
    for number in range(len(os.listdir(folder)), 10**6):
        try:
            (Path(folder) / str(number)).touch(exist_ok=False)
        except FileExistsError:
            continue
        return number
    raise AssertionError("too many calls")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def leftovers(workdir):
    """All in a workdir but models."""
    return [path.name for path in Path(workdir).glob("*") if not path.name.startswith("model-")]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result
