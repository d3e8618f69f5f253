"""BLAS's threads are limited and restored, whichever threads run the tasks."""

from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import scipy.optimize
from threadpoolctl import ThreadpoolController

from dask_dkrr import DKRR
from dask_dkrr.execution import blas
from dask_dkrr.execution.resources import factoring


def counts():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


@pytest.fixture
def two_threads():
    before = [(library, library.num_threads) for library in blas._libraries()]
    blas._set([(library, 2) for library, _ in before])
    yield
    blas._set(before)


def test_a_task_limits_blas_after_the_caller_has(two_threads):
    def limited():
        with blas.threads(1):
            return counts()

    with ThreadPoolExecutor(1) as pool:
        assert limited() == pool.submit(limited).result() == {1}
    assert counts() == {2}


def test_the_last_thread_out_restores_the_limit(two_threads):
    one, other = blas.threads(1), blas.threads(1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(one.__enter__).result()
        with other:
            pool.submit(one.__exit__, None, None, None).result()
            assert counts() == {1}
        assert counts() == {2}


def test_a_large_factorisation_borrows_threads_but_no_more_than_the_user_allows(two_threads):
    with dask.config.set(num_workers=8), blas.threads(1):
        with factoring(100):
            assert counts() == {1}
        with factoring(5000):
            assert counts() == {2}
        assert counts() == {1}
    assert counts() == {2}


def test_the_optimiser_does_not_wake_the_threads_that_would_spin(two_threads, monkeypatch):
    seen, minimize = set(), scipy.optimize.minimize

    def watched(*arguments, **options):
        seen.update(counts())
        return minimize(*arguments, **options)

    monkeypatch.setattr(scipy.optimize, "minimize", watched)
    X = np.random.default_rng(0).random((200, 2))
    DKRR().fit(X, X.prod(axis=1))
    assert (seen, counts()) == ({1}, {2})
