"""Work is spread over the workers, and nothing is read more often than it must be."""

import os
import resource
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

from dask_dkrr import DKRR, connect
from dask_dkrr.execution.resources import Resources
from dask_dkrr.execution.tasks import shared, task
from dask_dkrr.inputs import outputs
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.methods.average import method as average
from dask_dkrr.methods.cells import method as cells
from dask_dkrr.predictor import Predictor
from dask_dkrr.storage import workspace
from dask_dkrr.storage.parts import Stored
from dask_dkrr.tables import bundles

SETTINGS = {"kernel": "matern32", "sigma": 0.3, "lam": 1e-6}


def rows(n, seed=0):
    X = np.random.default_rng(seed).random((n, 2))
    return X, np.sin(6 * X[:, 0]) * X[:, 1]


def test_tasks_that_share_a_value_run_on_all_workers(client):
    value = shared(np.zeros(10))
    tasks = [task(lambda _: os.getpid(), value) for _ in range(2)]
    assert len(set(Resources.detect().compute("Testing", *tasks))) == 2


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("semi_supervised", [False, True])
def test_batches_of_rows_do_not_pile_up(threads, semi_supervised, monkeypatch):
    steps, read, fit = [], average._batch, average._fit_batch
    monkeypatch.setattr(average, "TASK_BYTES", 2**13)
    monkeypatch.setattr(average, "_batch", lambda *a: steps.append(1) or read(*a))
    monkeypatch.setattr(
        average, "_fit_batch", lambda *a: steps.append(-1 - semi_supervised) or fit(*a)
    )
    X, y = rows(8000)
    with dask.config.set(num_workers=threads):
        DKRR("average", **SETTINGS, n_basis=5, partitions=40).fit(
            X, y, unlabeled=X if semi_supervised else None
        )
    assert steps.count(1) > 30
    assert np.cumsum(steps).max() <= 4 * threads


def test_only_our_own_workers_keep_freed_memory():
    def faults():
        X, y = rows(100)
        DKRR("average", **SETTINGS, partitions=1).fit(X, y)
        counts = []
        for _ in range(12):
            np.ones(400_000)
            counts.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
        return counts[-1] - counts[1]

    with connect(1) as client:
        assert client.submit(faults).result() < 10
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        assert client.submit(faults).result() > 1000


def test_a_small_lazy_input_is_read_once():
    (X, y), reads = rows(20_000), []
    lazy = da.from_array(X, (5000, 2))
    lazy = lazy.map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    model = DKRR("nystrom", n_basis=200, **SETTINGS).fit(lazy, y)
    assert model.report_["passes"] > 1
    assert len(reads) == 4


def many_variables():
    """Runs of like columns, with gaps, between a coordinate and columns of other types."""
    rng, dims = np.random.default_rng(0), ("t", "x")
    kinds = ["f4"] * 9 + ["i2"] + ["f8"] * 4
    values = {f"v{j}": (dims, (3 * rng.random((40, 30))).astype(k)) for j, k in enumerate(kinds)}
    X = xr.Dataset(values | {"level": ("t", rng.random(40))})
    X["v3"][2, 3] = np.nan
    return X, xr.Dataset({f"y{j}": np.sin(X[f"v{j}"]) for j in range(4, 9)})


@pytest.mark.parametrize("most_bytes", [2**26, 4 * 10 * 30 * 4])
def test_many_lazy_variables_give_the_same_in_few_tasks(most_bytes, monkeypatch):
    monkeypatch.setattr(bundles, "MOST_BYTES", most_bytes)
    X, y = many_variables()
    model = DKRR("average", kernel="gaussian", sigma=5, lam=1e-4)
    expected = model.fit(X, y).predict(X)
    lazy = X.chunk(t=10)
    xr.testing.assert_allclose(model.fit(lazy, y.chunk(t=10)).predict(lazy), expected)
    assert len(bundles.bundled(open_table(lazy)[0]).features) < len(X) * 0.7


def test_a_dask_frame_of_floats_gives_the_same_as_pandas():
    X, y = (part.to_dataframe().reset_index(drop=True) for part in many_variables())
    X, model = X.iloc[:, :9], DKRR("average", kernel="gaussian", sigma=5, lam=1e-4)
    expected, lazy = model.fit(X, y).predict(X), [dd.from_pandas(part, 3) for part in (X, y)]
    planned, in_memory = (model.plan(*data)["average"] for data in (lazy, (X, y)))
    assert planned.peak_memory == in_memory.peak_memory + X.values.nbytes + y.values.nbytes
    assert planned.model_size == in_memory.model_size
    pd.testing.assert_frame_equal(model.fit(*lazy).predict(X), expected, atol=1e-7)


def test_a_frame_of_one_partition_is_predicted_on_all_threads(monkeypatch):
    X, y = rows(1000)
    frame, sizes, evaluate = pd.DataFrame(X, columns=["a", "b"]), [], Predictor._evaluate
    model = DKRR("nystrom", n_basis=50, **SETTINGS).fit(frame, y)
    expected = model.predict(frame)

    def counted(*arguments):
        sizes.append(len(arguments[-1]))
        return evaluate(*arguments)

    monkeypatch.setattr(Predictor, "_evaluate", counted)
    with dask.config.set(num_workers=4):
        pd.testing.assert_series_equal(model.predict(dd.from_pandas(frame, 1)).compute(), expected)
    assert sizes == [250] * 4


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


def test_scattered_rows_read_each_stored_tile_about_once(monkeypatch, tmp_path):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(cells, "_depth", lambda sizes, rows: 3)
    model = DKRR("cells", workdir=tmp_path, **SETTINGS).fit(*rows(20_000))
    X, _ = rows(8000, seed=1)
    X[5], wanted = np.nan, X[:, 0] < 0.95
    expected = model.predict(da.from_array(X), where=wanted).compute()

    loads, load = Counter(), Stored.load
    monkeypatch.setattr(Stored, "load", lambda part: loads.update([part.name]) or load(part))
    with dask.config.set(num_workers=8):
        np.testing.assert_allclose(model.predict(X, where=wanted), expected, atol=1e-9)
    assert len(loads) == 8
    assert loads.total() <= 4 * 8  # in the order given, each of eight tasks would read all eight

    monkeypatch.setattr(outputs, "SORTED_BYTES", 100_000)
    masked = model.predict(X, where=da.from_array(wanted, 1000))
    np.testing.assert_allclose(masked, expected, atol=1e-9)
    assert np.isnan(model.predict(X, where=np.zeros(len(X), bool))).all()
