"""A stored model that is asked for a row at a time."""

import copy

import numpy as np

from dask_dkrr import DKRR
from dask_dkrr.storage import workspace
from dask_dkrr.storage.parts import Stored


def test_a_stored_model_is_not_read_again_for_each_row(monkeypatch, tmp_path):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    X = np.random.default_rng(0).random((3000, 2))
    model = DKRR("cells", kernel="matern32", sigma=0.3, lam=1e-6, workdir=tmp_path)
    expected = model.fit(X, np.sin(6 * X[:, 0])).predict(X)[:20]
    loads, load = [], Stored.load
    monkeypatch.setattr(Stored, "load", lambda *given: loads.append(given) or load(*given))
    guesses = [model.predict(X[i : i + 1])[0] for i in range(20)]
    np.testing.assert_allclose(guesses, expected, atol=1e-9)
    assert len(loads) == 1
    np.testing.assert_allclose(copy.deepcopy(model).predict(X[:20]), expected, atol=1e-9)
