"""BLAS's threads are limited and restored, whichever threads run the tasks."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController

from dask_dkrr.execution import blas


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
