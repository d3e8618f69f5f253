"""A pickle holds its model, and temporary parts last just as long as they are needed."""

import copy
import gc
import io
import pickle
import shutil
import tempfile

import dask.array as da
import joblib
import numpy as np
import pytest
from failures import PROBES, estimator, rows, wait_until

from dask_dkrr import load
from dask_dkrr.storage import workspace
from dask_dkrr.storage.saved import pickling


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """Gives the parts that are in the temporary folder, where every model now goes."""
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def parts():
        gc.collect()
        return list(tmp_path.glob("dask_dkrr-*/model-*/part-*"))

    return parts


def large(method="cells"):
    settings = {"partitions": 20} if method == "average" else {}
    return estimator(method, **settings).fit(*(part[:3000] for part in rows()))


def through_joblib(model):
    joblib.dump(model, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("method", ["cells", "average"])
@pytest.mark.parametrize("copied", [copy.deepcopy, through_joblib])
def test_a_copy_needs_no_folder(method, copied, temporary, tmp_path):
    model = large(method)
    model.save(tmp_path / "saved")
    expected = model.predict(PROBES, return_std=True)
    copies = copied(model), copied(load(tmp_path / "saved"))
    assert temporary()
    del model
    assert not temporary()
    shutil.rmtree(tmp_path / "saved")
    for each in copies:
        np.testing.assert_allclose(each.predict(PROBES, return_std=True), expected, atol=1e-9)


def test_a_model_too_large_for_memory_refuses_to_be_pickled(monkeypatch):
    monkeypatch.setattr(pickling, "local_memory", lambda: 10_000)
    with pytest.raises(MemoryError, match="Use save"):
        pickle.dumps(large())


def test_our_own_tasks_carry_only_paths(temporary):
    model = large("average")
    model.predict(PROBES)
    graph = len(pickle.dumps(model.predict(da.from_array(PROBES))))
    assert graph < len(pickle.dumps(model)) - 3000 * 3 * 8 / 2


def test_a_lazy_prediction_keeps_the_parts(temporary, tmp_path):
    model = large()
    expected, lazy = model.predict(PROBES), model.predict(da.from_array(PROBES))
    del model
    assert temporary()
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-9)
    del lazy
    assert not temporary()
    assert not list(tmp_path.iterdir())


def test_parts_that_workers_wrote_go_with_their_model(client, temporary):
    model = large()
    assert temporary()
    assert np.isfinite(model.predict(PROBES)).all()
    del model
    wait_until(lambda: not temporary(), 10)


def test_a_failed_fit_leaves_no_parts(monkeypatch, tmp_path):
    put = workspace.Shelf.put

    def fail(shelf, record):
        part = put(shelf, record)
        raise TimeoutError(part)

    monkeypatch.setattr(workspace.Shelf, "put", fail)
    with pytest.raises(TimeoutError, match="part-"):
        large("average")
    assert not list(tmp_path.iterdir())
