"""Models that earlier releases saved still open and predict the same. Never save them again."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dask_dkrr import load
from dask_dkrr.storage.upgrades import FORMAT_1_TAGS

MODELS = sorted((Path(__file__).parent / "models").glob("*.zarr"))


def laplace(A, B):
    return np.exp(-np.abs(A[:, None] - B).sum(axis=2))


def opened(path):
    return load(path, laplace if "callable" in path.stem else None)


def assert_predicts_as_recorded(model, path):
    recorded = json.loads(path.with_suffix(".json").read_text("utf-8"))
    queries = pd.DataFrame(recorded["queries"])
    if "time" in queries:
        queries["time"] = pd.to_datetime(queries["time"])
    guess, deviation = model.predict(queries, return_std=True, **recorded.get("options", {}))
    np.testing.assert_allclose(guess, recorded["predicted"], rtol=1e-7)
    np.testing.assert_allclose(deviation, recorded["deviation"], rtol=1e-7)


def test_the_saved_models_have_every_method_and_record():
    assert {opened(path).method_ for path in MODELS} == {"average", "nystrom", "cells", "fourier"}
    text = "".join(file.read_text() for path in MODELS for file in path.glob("*/zarr.json"))
    assert set(re.findall(r'"\$record": "(\w+)"', text)) == set(FORMAT_1_TAGS)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_saved_model_predicts_what_it_did(path):
    assert_predicts_as_recorded(opened(path), path)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_saved_model_can_be_saved_in_the_current_format(path, in_place, tmp_path):
    copy = shutil.copytree(path, tmp_path / path.name)
    again = copy if in_place else tmp_path / f"new-{path.name}"
    opened(copy).save(again, overwrite=True)
    assert_predicts_as_recorded(opened(again), path)
