"""Rows with gaps in their features are used and predicted."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dask_dkrr import DKRR, load

GIVEN = {"method": "average", "kernel": "gaussian", "sigma": 1.5, "lam": 1e-4}


def table(rows=400, share=0.3):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    y = X.a + np.sin(X.b) + X.c + 0.05 * rng.normal(size=rows)
    return X.assign(a=X.a.mask(rng.random(rows) < share)), y


def test_a_gap_is_the_median_and_a_mark():
    X, y = table()
    model = DKRR(**GIVEN, gaps="fill").fit(X, y)
    Z = np.column_stack([X.fillna(X.median()) / 1.5, X.a.isna()])
    K = np.exp(-np.square(Z[:, None] - Z).sum(axis=2))
    expected = K @ np.linalg.solve(K + 1e-4 * len(X) * np.eye(len(X)), y - y.mean()) + y.mean()
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)
    assert (model.n_samples_, model.report_["filled"]) == (len(X), ["a"])


def test_with_no_settings_gaps_are_used_and_widen_the_error_bar(tmp_path):
    X, y = table()
    model = DKRR().fit(X, y)
    whole = X.dropna()[:50]
    guess, deviation = model.predict(whole, return_std=True)
    for name in "ac":  # the fit saw gaps only in the first
        found, wider = model.predict(whole.assign(**{name: np.nan}), return_std=True)
        assert wider.mean() > 1.3 * deviation.mean()
        assert np.std(found - (guess - whole[name])) < 0.5
    queries = X.assign(c=X.c.mask(X.index % 7 == 0))
    model.save(tmp_path / "model")
    for other in load(tmp_path / "model"), DKRR(**model.settings_).fit(X, y):
        np.testing.assert_allclose(other.predict(queries), model.predict(queries), atol=1e-6)
    lazy = model.predict(dd.from_pandas(queries, 3)).compute()
    np.testing.assert_allclose(lazy, model.predict(queries), atol=1e-8)


def test_a_row_without_its_position_or_any_feature_predicts_nan():
    X, y = table()
    placed = X.assign(lon=10 * X.b, lat=10 * X.c)[["lon", "lat", "a"]]
    model = DKRR(**GIVEN | {"sigma": {"lon": 900, "lat": 900, "a": 2}}, gaps="fill").fit(placed, y)
    queries = pd.DataFrame({"lon": [np.nan, 1], "lat": 1.0, "a": [1, np.nan]})
    assert model.predict(queries).isna().tolist() == [True, False]
    assert DKRR(**GIVEN, gaps="fill").fit(X, y).predict(X[:2] * np.nan).isna().all()


@pytest.mark.parametrize("lazy", [False, True])
def test_losing_over_a_tenth_of_the_rows_warns(lazy, recwarn):
    def fit(X, y):
        frame = dd.from_pandas(X.assign(y=y), 3) if lazy else X.assign(y=y)
        return DKRR(**GIVEN).fit(frame[list(X)], frame.y)

    X, y = table()
    fit(X, y.mask(X.a.isna()))  # these rows have no target to lose
    fit(*table(share=0.05))
    assert not recwarn
    with pytest.warns(UserWarning, match=f"{X.a.isna().sum()} of the 400 rows.* gaps in 'a'"):
        fit(X, y)
