"""Saves to one path at the same time leave one whole model there."""

import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dask_dkrr.storage import claims, folders
from dask_dkrr.storage.parts import write_part
from dask_dkrr.storage.saved.models import load_model, save_model

RUNS = 4


@pytest.fixture(params=["new folder", "empty folder", "URL"])
def path(request, tmp_path):
    if request.param == "empty folder":
        (tmp_path / "model").mkdir()
    return f"memory://{uuid.uuid4().hex}" if request.param == "URL" else str(tmp_path / "model")


def save_at_once(path, work, overwrite):
    """The error of each run, whose model has several parts that all hold its number."""
    start = threading.Barrier(RUNS)

    def save(number):
        model = [write_part(str(work), np.full(100, number)) for _ in range(3)]
        start.wait()
        save_model(path, model, overwrite)

    with ThreadPoolExecutor(RUNS) as pool:
        return [run.exception() for run in [pool.submit(save, n) for n in range(RUNS)]]


def saved_number(path):
    (number,) = np.unique([part.load() for part in load_model(path, None)])
    assert len(folders.entries(path)) == 5  # the attributes, the top part and the three others
    return number


def test_overwriting_saves_all_succeed(path, tmp_path):
    for _ in range(3):
        assert save_at_once(path, tmp_path / "work", overwrite=True) == [None] * RUNS
        assert saved_number(path) in range(RUNS)


def test_without_overwrite_only_the_first_save_succeeds(path, tmp_path):
    errors = save_at_once(path, tmp_path / "work", overwrite=False)
    assert errors.pop(saved_number(path)) is None
    assert all("already holds a model" in str(error) for error in errors)


def test_a_save_waits_for_another_machine_until_it_falls_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "SILENT_SECONDS", 0.5)
    run = {"host": "another.invalid", "process": 1, "time": time.time()}
    (tmp_path / folders.unique_name(claims.CLAIM)).write_text(json.dumps(run))
    save_model(tmp_path, np.ones(100), False)
    assert time.time() - run["time"] > 0.5
    assert len(list(tmp_path.iterdir())) == 2
