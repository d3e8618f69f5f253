"""scikit-learn's estimators and tools that take another estimator, on frames."""

import numpy as np
import pandas as pd
import pytest
from sklearn import (
    compose,
    ensemble,
    inspection,
    linear_model,
    model_selection,
    multioutput,
    pipeline,
)
from sklearn.preprocessing import StandardScaler

from dask_dkrr import DKRR

X = pd.DataFrame(np.random.default_rng(0).random((80, 2)), np.arange(80)[::-1] + 7, ["a", "b"])
Y = pd.DataFrame({"u": np.exp(X.a), "v": 1 + X.b})
MODEL = DKRR("average", kernel="gaussian", sigma=1.0, lam=1e-6)


@pytest.mark.parametrize(
    ("meta", "y"),
    [
        (compose.TransformedTargetRegressor(MODEL, func=np.log, inverse_func=np.exp), Y.u),
        (compose.TransformedTargetRegressor(MODEL, transformer=StandardScaler()), Y),
        (ensemble.StackingRegressor([("m", MODEL)], MODEL, cv=2, passthrough=True), Y.u),
        (ensemble.VotingRegressor([("m", MODEL), ("n", MODEL)]), Y.u),
        (ensemble.BaggingRegressor(MODEL, 2, random_state=0), Y.u),
        (ensemble.AdaBoostRegressor(MODEL, n_estimators=2, random_state=0), Y.u),
        (linear_model.RANSACRegressor(MODEL, min_samples=40, random_state=0), Y.u),
        (multioutput.MultiOutputRegressor(MODEL), Y),
        (multioutput.RegressorChain(MODEL), Y),
        (pipeline.make_pipeline(StandardScaler().set_output(transform="pandas"), MODEL), Y.u),
    ],
)
def test_meta_estimators_take_frames(meta, y):
    np.testing.assert_allclose(meta.fit(X, y).predict(X), y, atol=0.05)


def test_tools_take_frames():
    np.testing.assert_allclose(model_selection.cross_val_predict(MODEL, X, Y.u), Y.u, atol=0.05)
    a, b = inspection.permutation_importance(MODEL.fit(X, Y.u), X, Y.u).importances_mean
    assert a > 1 > 0.01 > b
    found = inspection.partial_dependence(MODEL, X, ["a"], grid_resolution=3)
    np.testing.assert_allclose(found.average[0], np.exp(found.grid_values[0]), atol=0.02)


def test_a_prediction_is_still_a_plain_series():
    pd.testing.assert_series_equal(MODEL.fit(X, Y.u).predict(X), Y.u, atol=0.02)
