"""``max_distance``, against the distances to all rows."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from sklearn.metrics.pairwise import haversine_distances

from dask_dkrr import DKRR, load
from dask_dkrr.features.footprint import CellMap
from dask_dkrr.methods import METHODS

rng = np.random.default_rng(0)


def model(method="average", sigma=1.0, **settings):
    cheap = {"n_basis": 10} if method in ("average", "nystrom") else {}
    return DKRR(method, kernel="gaussian", sigma=sigma, lam=1e-3, **cheap, **settings)


def track(n, dimensions=2):
    along = np.linspace(0, 1, n)
    return np.column_stack([along**2, np.sin(9 * along), 40 * along][:dimensions])


def assert_masked_beyond(predictions, distances, limit, resolution):
    kept = ~np.isnan(np.asarray(predictions))
    assert 0.02 < kept.mean() < 0.98
    assert kept[distances <= limit].all()
    assert not kept[distances > limit + 2 * resolution].any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("rows", "coarsest"), [(500, 0), (20_000, 0.002)])
def test_far_rows_predict_nan_also_after_loading(method, rows, coarsest, tmp_path):
    X, queries = track(rows) + 1e6, rng.uniform(-1.2, 1.2, (4000, 2)) + 1e6
    model(method).fit(X, X[:, 1]).save(tmp_path / "model")
    fitted = load(tmp_path / "model")
    resolution = fitted.report_["distance_resolution"]
    assert resolution <= coarsest
    near, spread = fitted.predict(queries, return_std=True, max_distance=0.1)
    assert_masked_beyond(near, KDTree(X).query(queries)[0], 0.1, resolution)
    np.testing.assert_array_equal(np.isnan(spread), np.isnan(near))
    np.testing.assert_allclose(near[near == near], fitted.predict(queries)[near == near])


@pytest.mark.parametrize(("repeats", "coarsest"), [(1, 0), (50, 18)])
@pytest.mark.parametrize("limit", [300, 5000])
def test_on_the_sphere_distance_is_in_km_along_the_surface(repeats, coarsest, limit):
    places = np.column_stack([np.linspace(-90, 90, 400), np.linspace(100, 260, 400)])
    X = pd.DataFrame(np.tile(places, (repeats, 1)), columns=["lat", "lon"]).assign(depth=5.0)
    queries = rng.uniform([-90, -180], [90, 180], (5000, 2))
    fitted = model(sigma=2000).fit(X, X.lat / 2)
    resolution = fitted.report_["distance_resolution"]
    assert resolution <= coarsest
    far_below = pd.DataFrame(queries, columns=["lat", "lon"]).assign(depth=1e6)
    distances = 6371.0088 * haversine_distances(np.radians(queries), np.radians(places)).min(axis=1)
    assert_masked_beyond(
        fitted.predict(far_below, max_distance=limit), distances, limit, resolution
    )


@pytest.mark.parametrize("rows", [300, 30_000])
def test_each_target_has_its_own_footprint(rows):
    X = track(rows)
    y = np.where(np.column_stack([X[:, 0] < 0.3, X[:, 0] > 0.5]), X, np.nan)
    near = model().fit(da.from_array(X, rows // 7), y).predict(X[[0, -1]], max_distance=0.1)
    assert np.isnan(near).tolist() == [[False, True], [True, False]]


def test_with_only_dates_distance_is_a_duration():
    X = pd.DataFrame({"time": pd.date_range("2020-01-01", periods=10)})
    later = pd.DataFrame({"time": X.time.iloc[-1] + pd.to_timedelta([47, 48, 49], "h")})
    near = model(sigma="3 days").fit(X, np.arange(10)).predict(later, max_distance="2 days")
    assert near.isna().tolist() == [False, False, True]


@given(
    st.integers(1, 3),
    st.lists(st.integers(1, 1999), max_size=5, unique=True),
    st.sampled_from([1e-9, 0.3, 1.0, -7e5]),
    st.sampled_from([0.0, -3.0, 1.7e9]),
)
def test_the_map_does_not_depend_on_the_blocks(dimensions, cuts, scale, offset):
    points = track(2000, dimensions) * scale + offset
    whole = CellMap.of(points)
    merged = CellMap.merged([CellMap.of(part) for part in np.split(points, sorted(cuts))])
    np.testing.assert_array_equal(merged.centres(), whole.centres())
    apart = KDTree((whole.centres() - offset) / whole.sides).query(
        (points - offset) / whole.sides, p=np.inf
    )
    assert apart[0].max() <= 0.5 + 1e-6


def test_chunks_and_schedulers_give_the_same_mask(client):
    X, queries = track(40_000), rng.uniform(-1, 1, (20_000, 2))
    masks = [
        np.isnan(model(memory=memory).fit(rows, X[:, 0]).predict(queries, max_distance=0.01))
        for rows, memory in [(X, "auto"), (da.from_array(X, 3001), "4MB")]
    ]
    np.testing.assert_array_equal(*masks)


@pytest.mark.parametrize(
    ("features", "distance", "message"),
    [(2, 1e-6, "finer than"), (2, -1, "not valid"), (2, "far", "not valid"), (11, 1, "no record")],
)
def test_a_distance_that_cannot_be_honoured_is_refused(features, distance, message):
    X = rng.uniform(size=(20_000, features))
    with pytest.raises(ValueError, match=message):
        model().fit(X, X[:, 0]).predict(X, max_distance=distance)
