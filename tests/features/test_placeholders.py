import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dask_dkrr import DKRR

GIVEN = {"kernel": "matern32", "sigma": 3000.0, "lam": 1e-4}


def stations(n=300):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"lon": rng.uniform(-180, 180, n), "lat": rng.uniform(-80, 80, n)})
    return X, (25 * np.cos(np.radians(X.lat))).rename("sst")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mark", [-99.9, -999, -9999, 9999.9, -32768, 1e20, -1e34])
def test_a_mark_in_the_target_is_named(mark, dtype):
    X, y = stations()
    y[:40] = mark
    with pytest.raises(ValueError, match="Replace it with NaN") as error:
        DKRR().fit(X, y.astype(dtype))
    assert f"'sst' holds {mark:g}" in str(error.value)


def test_one_mark_among_many_rows_and_targets_is_found():
    X, y = stations(200_000)
    y = np.column_stack([y, y])
    y[::7, 1], y[123_457, 1] = np.nan, -9999
    with pytest.raises(ValueError, match="holds -9999"):
        DKRR("cells", **GIVEN).fit(da.from_array(X.to_numpy(), 30_000), y)


def test_a_depth_that_happens_to_equal_a_mark_is_fitted():
    X, y = stations()
    depth = np.rint(-999 * y / y.max())
    assert DKRR(**GIVEN).fit(X, depth).score(X, depth) > 0.99


@pytest.mark.filterwarnings("error:Target")
@pytest.mark.parametrize(
    "real",
    [
        lambda y: y.clip(upper=20),  # a sensor's limit
        lambda y: (1000 + y).where(y > 10, 0),
        lambda y: 1 + 9 * (y > 24),
        lambda y: y.where(y < y.max(), 500),
    ],
)
def test_real_extremes_are_not_taken_for_marks(real):
    X, y = stations()
    assert DKRR(**GIVEN).fit(X, real(y)).n_samples_ == len(X)


def test_the_low_pressure_of_a_storm_is_no_mark():
    X, y = stations()
    pressure = (1010 + y / 2).round(1)
    pressure[3] = 999.9
    assert DKRR(**GIVEN).fit(X, pressure).n_samples_ == len(X)


@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("column", ["lon", "lat"])
@pytest.mark.parametrize("mark", [-999, -9999.9, 1e20])
def test_a_mark_in_a_place_is_named(column, mark, described):
    X, y = stations()
    X.loc[5, column] = mark
    if described:
        X, y = xr.Dataset(X), xr.DataArray(y)
        X.lon.attrs["units"], X.lat.attrs["units"] = "degrees_east", "degrees_north"
    with pytest.raises(ValueError, match="NaN") as error:
        DKRR(**GIVEN).fit(X, y)
    assert f"{column!r} holds {mark:g}" in str(error.value)


def test_metres_under_the_names_of_degrees_stay_plain_numbers():
    X, y = stations()
    assert DKRR(**GIVEN).fit(100 * X, y).report_["sphere"] is None


def test_a_track_may_go_round_the_world_many_times():
    X, y = stations()
    wound = X.assign(lon=X.lon - 1080)
    model = DKRR(**GIVEN, sphere=("lon", "lat")).fit(wound, y)
    np.testing.assert_allclose(model.predict(X), model.predict(wound), atol=1e-8)
