"""Categories with many levels, bands, and sparse matrices."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dask_dkrr import DKRR, load
from dask_dkrr.inputs import discovery
from dask_dkrr.inputs.problem import open_problem

GIVEN = {"method": "nystrom", "kernel": "gaussian", "sigma": 3.0, "lam": 1e-6, "n_basis": 100}


def shops(rows=4000, count=300):
    rng = np.random.default_rng(0)
    shop, t, effects = (
        rng.integers(count, size=rows),
        rng.uniform(0, 6, rows),
        rng.normal(size=count),
    )
    truth = np.sin(t) + effects[shop]
    X = pd.DataFrame({"t": t, "shop": [f"S{each}x" for each in shop]})
    return X, pd.Series(truth + 0.3 * rng.normal(size=rows)), truth


def test_levels_get_their_effects_however_the_rows_are_read(tmp_path):
    X, y, truth = shops()
    model = DKRR(**GIVEN).fit(X, y)
    assert model.report_["large_categories"] == {"shop": 300}
    assert np.std(model.predict(X) - truth) < 1.3 * 0.3 / np.sqrt(4000 / 300)
    frame = dd.from_pandas(X.assign(y=y), 5)
    DKRR(**GIVEN).fit(frame[list(X)], frame.y).save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict(X), model.predict(X), atol=1e-5)


def test_a_cluster_finds_the_same_effects_and_gaps(client):
    X, y, _ = shops(1000, 150)
    X["t"] = X.t.mask(X.index % 9 == 0)
    frame, model = dd.from_pandas(X.assign(y=y), 3), DKRR(**GIVEN, gaps="fill")
    found = model.fit(frame[list(X)], frame.y).predict(frame).compute()
    with dask.config.set(scheduler="synchronous"):
        np.testing.assert_allclose(found, model.fit(X, y).predict(X), atol=1e-5)


def test_a_rows_own_target_never_reaches_its_encoding():
    X, y, _ = shops()
    X["street"] = X.shop + np.where(X.t > 3, "a", "b")  # nested, so that effects pass between them

    def encoded(y):
        features = open_problem(X, y, None, None, (None, None, False), 0, True)[1]
        return features.encode([X[name].to_numpy() for name in X], (len(X),), np.arange(len(X)))

    before, after = encoded(y), encoded(y + 50 * (y.index == 7))
    np.testing.assert_array_equal(before[7], after[7])
    assert np.abs(before - after)[X.shop == X.shop[7]].max() > 0.5


def test_rare_levels_shrink_and_new_ones_have_wide_error_bars():
    X, y, _ = shops()
    X.loc[:10, "shop"], X.loc[:10, "t"], y[:11] = ["rare"] + ["common"] * 10, np.pi, 2.0
    model = DKRR(**GIVEN, gaps="fill").fit(X, y)
    queries = pd.DataFrame({"t": np.pi, "shop": ["new", "rare", "common"]})
    (new, rare, common), deviation = model.predict(queries, return_std=True)
    assert abs(new) < 0.2
    assert 1 < rare < common - 0.05
    assert deviation[0] > 2 * deviation[2]


def test_too_many_levels_are_refused(monkeypatch):
    X, y, _ = shops(20_000, 4000)
    monkeypatch.setattr(discovery, "LEVEL_LIMIT", 3000)
    with pytest.raises(ValueError, match="'shop' has more than 3,000 levels"):
        DKRR().fit(X, y)


@pytest.mark.parametrize("values", [["1-9", "10-24", "25-39", "55"], ["2", "3", *["yes"] * 3]])
def test_bands_and_a_few_codes_among_words_are_categories(values):
    X = pd.DataFrame({"answer": values * 5})
    model = DKRR(**GIVEN).fit(X, np.arange(len(X)))
    assert model.report_["categories"] == {"answer": sorted(set(values))}


def test_a_sparse_matrix_is_never_dense_as_a_whole(monkeypatch):
    X = scipy.sparse.random_array((30_000, 200), density=0.01, format="csr", rng=0)
    y = X @ np.arange(200.0)
    expected = DKRR(**GIVEN).fit(X.toarray(), y).predict(X.toarray())
    sizes, dense = [], type(X).toarray
    monkeypatch.setattr(type(X), "toarray", lambda m: sizes.append(m.shape[0]) or dense(m))
    np.testing.assert_allclose(DKRR(**GIVEN).fit(X.tocoo(), y).predict(X), expected, atol=1e-4)
    assert max(sizes) <= 15_000
