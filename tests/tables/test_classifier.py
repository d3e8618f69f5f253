"""Probabilities against the true ones, on every kind of input."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import softmax
from sklearn.utils.estimator_checks import check_estimator

from dask_dkrr import DKRRClassifier, load

GIVEN = {"method": "average", "kernel": "gaussian", "sigma": 3.0, "lam": 1e-3}
NAMES = np.array(["ash", "elm", "oak"], object)


def trees(rows, count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    truth = softmax(3 * np.column_stack([X, 0 * X[:, 0]])[:, :count], axis=1)
    return X, NAMES[(rng.random((rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)], truth


@pytest.mark.parametrize("count", [2, 3])
def test_probabilities_are_near_the_true_ones(count, tmp_path):
    X, y, truth = trees(2000, count)
    DKRRClassifier().fit(X[:1000], y[:1000]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    found = model.predict_proba(X[1000:])
    assert np.mean(np.sum(truth[1000:] * np.log(truth[1000:] / found), axis=1)) < 0.02
    assert (model.predict(X[1000:]) == NAMES[found.argmax(axis=1)]).all()


def test_the_rows_of_a_rare_class_are_not_set_aside():
    rng = np.random.default_rng(0)
    X, y = rng.random((1000, 2)), rng.random(1000) < 0.02
    model = DKRRClassifier().fit(X, y)
    assert model.regressor_.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)


def test_every_kind_of_input_gives_the_same(no_compute):
    X, y, _ = trees(200, 3)
    y[:5] = None
    reference = DKRRClassifier(**GIVEN).fit(X[5:], y[5:])
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(y=y)
    lazy, points = dd.from_pandas(frame, 3), xr.Dataset(frame.astype({"y": object})).chunk(70)
    pairs = [(each[["a", "b"]], each["y"]) for each in (frame, lazy, points)]
    for features, labels in [*pairs, (da.from_array(X, (70, 2)), da.from_array(y, 70))]:
        model = DKRRClassifier(**GIVEN).fit(features, labels)
        with no_compute():
            found, guess = model.predict_proba(features), model.predict(features)
        np.testing.assert_allclose(np.asarray(found), reference.predict_proba(X), atol=1e-8)
        assert list(np.asarray(guess)) == list(reference.predict(X))
        assert model.score(features, labels) == np.mean(reference.predict(X[5:]) == y[5:])


def test_scikit_learns_checks_pass():
    results = check_estimator(DKRRClassifier(**GIVEN), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
