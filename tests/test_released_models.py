"""Models that earlier releases saved still open and predict the same. Never save them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dask_dkrr import load

MODELS = sorted((Path(__file__).parent / "models").glob("*.zarr"))


def test_every_method_has_a_saved_model():
    assert {load(path).method_ for path in MODELS} == {"average", "nystrom", "cells", "fourier"}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_saved_model_predicts_what_it_did(path):
    recorded = json.loads(path.with_suffix(".json").read_text("utf-8"))
    queries = pd.DataFrame(recorded["queries"])
    if "time" in queries:
        queries["time"] = pd.to_datetime(queries["time"])
    guess, deviation = load(path).predict(queries, return_std=True)
    np.testing.assert_allclose(guess, recorded["predicted"], rtol=1e-6)
    np.testing.assert_allclose(deviation, recorded["deviation"], rtol=1e-4)
