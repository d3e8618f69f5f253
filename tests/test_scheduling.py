"""Work is spread over the workers, and nothing is read more often than it must be."""

import os
import platform
import resource

import dask.array as da
import numpy as np
import pytest

from dask_dkrr import DKRR
from dask_dkrr.data import outputs
from dask_dkrr.data.columns import side_by_side
from dask_dkrr.execution.resources import Resources
from dask_dkrr.execution.tasks import shared, task

SETTINGS = {"kernel": "matern32", "sigma": 0.3, "lam": 1e-6}


def rows(n, seed=0):
    X = np.random.default_rng(seed).random((n, 2))
    return X, np.sin(6 * X[:, 0]) * X[:, 1]


def test_tasks_that_share_a_value_run_on_all_workers(client):
    value = shared(np.zeros(10))
    tasks = [task(lambda _: os.getpid(), value) for _ in range(2)]
    assert len(set(Resources.detect().compute("Testing", *tasks))) == 2


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_workers_reuse_the_memory_of_their_blocks(client):
    def faults():
        columns, counts = [np.ones(200_000)] * 2, []
        for _ in range(12):
            side_by_side(columns, (200_000,))
            counts.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
        return counts[-1] - counts[1]

    assert max(client.run(faults).values()) < 10


def test_a_small_lazy_input_is_read_once():
    (X, y), reads = rows(20_000), []
    lazy = da.from_array(X, (5000, 2))
    lazy = lazy.map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    model = DKRR("nystrom", n_basis=200, **SETTINGS).fit(lazy, y)
    assert model.report_["passes"] > 1
    assert len(reads) == 4


def test_tiny_chunks_are_predicted_together_and_come_back_as_they_were(monkeypatch):
    X, y = rows(3000)
    model, calls = DKRR("nystrom", n_basis=50, **SETTINGS).fit(X, y), []
    expected, evaluate = model.predict(X), outputs._evaluate
    monkeypatch.setattr(outputs, "_evaluate", lambda *given: calls.append(1) or evaluate(*given))
    lazy = da.from_array(X, ((0, 7, *[10] * 299, 0, 3), 2))
    guess = model.predict(lazy)
    assert guess.chunks == lazy.chunks[:1]
    np.testing.assert_allclose(guess, expected, atol=1e-9)
    assert len(calls) <= 2
