"""Fits and predictions finish inside tasks, and in forked children."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from failures import PROBES, TOLERANCE, estimator, lazy_rows, rows, undisturbed
from numba.core.compiler_lock import global_compiler_lock
from sklearn.model_selection import cross_val_score

from dask_dkrr.execution import blas

SECONDS = 90


def in_time(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(SECONDS)
    assert results, "it hangs or fails"
    return results[0]


def in_a_child(function):
    context = multiprocessing.get_context("fork")
    results, sender = context.Pipe()
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    try:
        assert results.poll(SECONDS), "it hangs or fails"
        return results.recv()
    finally:
        child.kill()
        child.join()


def assert_right(guess):
    np.testing.assert_allclose(guess, undisturbed("nystrom"), atol=TOLERANCE)


def assert_predicts_by_blocks():
    X = rows()[0]
    model = estimator("nystrom").fit(X[:2000], rows()[1][:2000])
    lazy = da.from_array(X, (len(X) // 4, 2)).map_blocks(model.predict, drop_axis=1, dtype=float)
    np.testing.assert_allclose(in_time(lazy.compute), model.predict(X), atol=1e-6)


def test_predictions_fill_every_thread_of_a_cluster(client):
    assert_predicts_by_blocks()


@pytest.mark.parametrize("setting", ["pool", "scheduler"])
def test_predictions_fill_every_thread_of_a_pool(setting):
    with dask.config.set({setting: ThreadPoolExecutor(2)}):
        assert_predicts_by_blocks()


def test_fits_under_joblib_compute_in_place(client):
    def scores():
        with joblib.parallel_config(backend="dask"):
            return cross_val_score(estimator("nystrom"), X, y, cv=3, n_jobs=-1)

    X, y = (part[:1500] for part in rows())
    with get_task_stream() as stream:
        assert in_time(scores).min() > 0.9
    assert len(stream.data) <= 3


@pytest.mark.parametrize("persisted", [False, True])
def test_a_task_fits_lazy_rows(client, persisted):
    data, model = dask.persist(*lazy_rows()) if persisted else lazy_rows(), estimator("nystrom")
    assert_right(client.submit(lambda: model.fit(*data)).result(SECONDS).predict(PROBES))


def test_a_forked_child_leaves_its_parents_client_alone(client):
    assert_right(in_a_child(lambda: estimator("nystrom").fit(*lazy_rows()).predict(PROBES)))


def test_a_forked_child_needs_none_of_its_parents_threads(tmp_path):
    X, y = (zarr.create_array(tmp_path / n, data=v) for n, v in zip("Xy", rows(), strict=True))

    def predicted():
        return estimator("nystrom").fit(X, y).predict(PROBES)

    predicted()
    assert_right(in_a_child(predicted))


@pytest.mark.parametrize("lock", [global_compiler_lock, blas.threads._lock], ids=["numba", "BLAS"])
def test_a_forked_child_inherits_no_held_lock(lock):
    held, forked = threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            forked.wait(0.5)

    def use_both():
        with global_compiler_lock, blas.threads(1):
            return True

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        held.wait()
        assert in_a_child(use_both)
        forked.set()
