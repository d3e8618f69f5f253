"""Grids, stations and their coordinates, as files really have them."""

import dask
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr

from dask_dkrr import DKRR, load

EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}
ATTRS = {"units": "K", "long_name": "Sea temperature", "standard_name": "sea_surface_temperature"}
SIGMA = {"time": "20 days", "lat": 4000, "lon": 4000}


def model(sigma=SIGMA, **settings):
    return DKRR("average", kernel="matern32", sigma=sigma, lam=1e-4, **settings)


def temperature(lon, lat, day=0):
    return 288 + 10 * np.cos(np.radians(lat)) * np.sin(np.radians(lon) + day / 20)


@pytest.fixture
def ds():
    data = xr.Dataset(
        coords={
            "time": (
                "time",
                pd.date_range("2020-01-01", periods=4, freq="7D"),
                {"bounds": "spans"},
            ),
            "depth": [0.5],
            "lat": ("lat", np.linspace(-75, 75, 6), NORTH),
            "lon": ("lon", np.arange(20.0, 380, 40), EAST),
            "height": 2.0,
            "forecast_period": ("time", np.arange(4) * 168.0),
        }
    )
    sst = temperature(data.lon, data.lat, data.time.dt.day) + 0 * data.depth
    data["sst"] = sst.transpose("time", "depth", "lat", "lon").drop_attrs(deep=False)
    data["sst"] = data.sst.where(np.arange(216).reshape(4, 1, 6, 9) % 5).assign_attrs(
        ATTRS, valid_max=300
    )
    data["spans"] = ("time", "side"), np.column_stack([data.time, data.time])
    return data.assign(crs=0, ocean=(data.lat + data.lon > 100).drop_attrs(deep=False))


def as_table(array):
    table = array.to_dataframe(name="value").reset_index()
    return table[["time", "lat", "lon"]], table.value


def assert_close(result, expected):
    np.testing.assert_allclose(np.ravel(result), np.ravel(expected), 0, 1e-6)


@pytest.mark.parametrize("chunks", [None, {"time": 1, "lon": 4}])
def test_coordinates_fit_as_their_table_does(ds, chunks, no_compute):
    X, y = as_table(ds.sst)
    sst = ds.sst if chunks is None else ds.sst.chunk(chunks)
    fitted = model().fit(sst.coords, sst)
    assert fitted.report_["features"] == ["time", "lat", "lon"]
    assert set(fitted.report_["ignored"]) == {"depth", "height", "forecast_period"}
    with no_compute():
        guess = fitted.predict(sst.coords, where=ds.ocean)
    assert dask.is_dask_collection(guess)
    assert (guess.name, guess.dims, guess.attrs) == ("sst", sst.dims, ATTRS)
    xr.testing.assert_equal(guess.coords.to_dataset(), sst.coords.to_dataset())
    assert_close(guess, model().fit(X, y).predict(X).where(X.lat + X.lon > 100))
    assert fitted.score(sst.coords, sst) == pytest.approx(fitted.score(X, y))


def test_numeric_coordinates_and_weights_match_the_oracle(ds):
    sst = ds.sst.isel(time=0, depth=0)
    fitted = model(50, sphere=None).fit(ds.coords, sst, np.cos(np.radians(ds.lat)))
    X, y = as_table(sst)
    X, kept = X[["lat", "lon"]].to_numpy(), y.notna().to_numpy()
    w = np.cos(np.radians(X[kept, 0]))
    expected = oracle.exact(X[kept], y[kept].to_numpy(), X, "matern32", 50, 1e-4, w, True)
    assert_close(fitted.predict(sst.coords), expected)
    assert fitted.predict(sst.T.coords).dims == ("lon", "lat")


def test_any_grid_matches_by_name_or_role(ds, tmp_path):
    model().fit(ds.sst.coords, ds.sst).save(tmp_path / "model")
    fitted, when = load(tmp_path / "model"), pd.to_datetime(["2020-01-10"])
    expected = fitted.predict(pd.DataFrame({"time": when[0], "lat": 7, "lon": [250, 10]}))
    lon = xr.DataArray([-110, 10], dims="x", attrs=EAST)
    grids = [
        xr.Coordinates({"time": when, "lat": [7], "lon": [-110, 10]}),
        xr.Coordinates({"t": when, "latitude": [7], "longitude": [-110, 10]}),
        xr.Dataset(coords={"time": when[0], "y": ((), 7, NORTH), "x": lon}),
        xr.DataArray([0, 0], {"date": when[0], "lat": 7, "x": lon}, "x"),
        {"time": "2020-01-10", "lat": 7, "lon": lon},
    ]
    for grid in grids:
        assert_close(fitted.predict(grid), expected)
    assert_close(
        fitted.predict(xr.Coordinates({"time": when[0], "lat": 7, "lon": 10})), expected[1]
    )
    with pytest.raises(ValueError, match="has no 'time'"):
        fitted.predict(xr.Coordinates({"lat": [7], "lon": [10]}))


def test_a_stale_twin_does_not_undo_a_shift(ds):
    sst = ds.sst.assign_coords(valid_time=("time", ds.time.values))
    fitted = model().fit(sst.coords, sst)
    later = sst.assign_coords(time=sst.time + np.timedelta64(7, "D"))
    assert_close(fitted.predict(later.coords)[:-1], fitted.predict(sst.coords)[1:])
    assert_close(
        fitted.predict(later.rename(time="date").drop_vars("valid_time"))[:-1],
        fitted.predict(sst)[1:],
    )


def test_stations_give_their_places_and_not_their_labels(ds):
    lon, lat = np.arange(0.0, 360, 30), np.linspace(-60, 60, 12)
    coords = {
        "time": ds.time.values,
        "station": np.arange(12) + 7000,
        "name": ("station", [f"buoy {letter}" for letter in "abcdefghijkl"]),
        "wmo_id": ("station", np.arange(12)),
        "lon": ("station", lon),
        "lat": ("station", lat),
    }
    values = temperature(lon, lat, np.arange(4)[:, None])
    observed = xr.DataArray(values, coords, ("time", "station"))
    fitted = model().fit(observed.coords, observed)
    assert set(fitted.report_["ignored"]) == {"station", "name", "wmo_id"}
    assert_close(fitted.predict(ds.sst.coords), model().fit(*as_table(observed)).predict(ds.sst))


def test_stacked_points_fit_as_their_grid_does(ds):
    points = ds.sst.squeeze().stack(point=("time", "lat", "lon")).dropna("point")
    expected = model().fit(ds.sst.coords, ds.sst).predict(ds.sst.coords)
    fitted = model().fit(points.coords, points)
    assert_close(fitted.predict(ds.sst.coords), expected)
    assert_close(fitted.predict(points.coords), expected.values[ds.sst.notnull()])


def test_a_curvilinear_grid_gives_the_targets_own_longitude(ds, tmp_path, no_compute):
    j, i = np.mgrid[:7, :9]
    lon, lat = 35.0 * i + 3 * j, 20.0 * j - 65 + i
    places = {
        "ULONG": (lon + 9, EAST),
        "ULAT": (lat + 9, NORTH),
        "TLONG": (lon, EAST),
        "TLAT": (lat, NORTH),
    }
    coords = {name: (("y", "x"), *place) for name, place in places.items()} | {"x": i[0]}
    grid = xr.DataArray(temperature(lon, lat), coords, ("y", "x"), "sst")
    grid.encoding["coordinates"] = "TLONG TLAT"
    grid.to_netcdf(tmp_path / "ocean.nc")
    sst = xr.open_dataset(tmp_path / "ocean.nc", chunks={"x": 4}).sst
    fitted = model(4000).fit(sst.coords, sst)
    assert fitted.report_["sphere"] == ["TLONG", "TLAT"]
    table = pd.DataFrame({"lon": lon.ravel(), "lat": lat.ravel()})
    reference = model(4000).fit(table, grid.values.ravel())
    with no_compute():
        guess = fitted.predict(sst.coords)
    assert_close(guess, reference.predict(table))
    assert_close(fitted.predict(ds.ocean.coords), reference.predict(ds.ocean.coords))
    named_as_counters = model(4000, sphere=("x", "y")).fit(
        table.set_axis(["x", "y"], axis=1), grid.values.ravel()
    )
    assert_close(named_as_counters.predict(sst.drop_vars(["ULONG", "ULAT"]).coords), guess)
    with pytest.raises(ValueError, match="could each be the longitude"):
        reference.predict(sst.coords)


def test_longitude_alone_wraps(ds):
    ring = ds.sst.isel(time=0, depth=0, lat=2)
    guess = model(60).fit(ring.coords, ring).predict(xr.Coordinates({"lon": [-110, 250]})).values
    assert guess[0] == pytest.approx(guess[1], abs=1e-12)


def test_a_dataset_of_targets_keeps_each_ones_gaps(ds):
    ds["salt"] = (
        (35 + ds.sst.shift(lon=2) / 9)
        .where(ds.ocean)
        .drop_attrs(deep=False)
        .assign_attrs(units="1")
    )
    targets = ds.drop_vars("ocean").chunk(time=2)
    guess, spread = model().fit(targets.coords, targets).predict(ds.sst.coords, return_std=True)
    assert list(guess) == list(spread) == ["sst", "salt"]
    for name in guess:
        xr.testing.assert_allclose(guess[name], model().fit(ds.coords, ds[name]).predict(ds.sst))
        assert guess[name].units == spread[name].units == ds[name].units
    assert spread.sst.standard_name == "sea_surface_temperature standard_error"


def test_variables_broadcast_by_name_and_text_is_a_category(ds):
    members = xr.concat([ds.sst, ds.sst + 1], pd.Index(["control", "warm"], name="run"))
    fitted = model(SIGMA | {"run": 1}).fit(members.coords, members)
    assert fitted.report_["categories"] == {"run": ["control", "warm"]}
    features = {name: members[name] for name in ("lon", "run", "lat", "time")}
    again = model(SIGMA | {"run": 1}).fit(features, members).predict(features)
    assert_close(again.transpose("run", "time", "lat", "lon"), fitted.predict(members.coords))


def test_a_mask_may_add_a_dimension(ds):
    first = ds.sst.isel(time=0, depth=0, drop=True)
    fitted, gaps = model(4000).fit(first.coords, first), ds.sst.isnull().chunk(time=1)
    expected = fitted.predict(first.coords).where(gaps).transpose(*gaps.dims)
    assert_close(fitted.predict(first.coords, where=gaps).transpose(*gaps.dims), expected)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Variable time has")
def test_a_packed_targets_prediction_is_written_unharmed(ds, tmp_path):
    packing = {
        "dtype": "i2",
        "scale_factor": 10 / 32_000,
        "add_offset": 288.0,
        "_FillValue": -32768,
    }
    ds.to_netcdf(tmp_path / "packed.nc", encoding={"sst": packing})
    sst = xr.open_dataset(tmp_path / "packed.nc").sst
    guess = model().fit(sst.coords, sst).predict(sst.coords)
    assert not guess.encoding
    guess.to_zarr(tmp_path / "guess.zarr")
    written = xr.open_zarr(tmp_path / "guess.zarr").sst
    xr.testing.assert_identical(written, guess)
    assert "bounds" not in written.time.attrs
    assert sst.time.attrs["bounds"] == "spans"


def test_calendars_and_units_must_agree_before_anything_runs(ds, no_compute):
    sst = ds.sst.convert_calendar("noleap")
    fitted = model().fit(sst.coords, sst)
    hours = sst.assign_coords(time=("time", np.arange(4.0), {"units": "hours since 1900-01-01"}))
    undecoded = model(SIGMA | {"time": 3}).fit(hours.coords, hours)
    with no_compute():
        with pytest.raises(ValueError, match=r"standard calendar.*noleap"):
            fitted.predict(ds.sst.coords)
        hours.time.attrs["units"] = "hour since 1900-1-1 00:00:00"
        assert undecoded.predict(hours.coords).shape == sst.shape
        hours.time.attrs["units"] = "days since 1900-01-01"
        with pytest.raises(ValueError, match="fitted with 'hours since 1900-01-01'"):
            undecoded.predict(hours.coords)


def test_what_does_not_line_up_is_refused(ds):
    bare = ds.sst.drop_vars(["time", "forecast_period"])
    with pytest.raises(ValueError, match="No feature varies along 'time'"):
        model().fit(bare.coords, bare)
    with pytest.raises(ValueError, match="rows do not match"):
        model().fit(ds.sst.coords, ds.sst, ds.ocean.isel(lat=slice(None, None, -1)))
    with pytest.raises(ValueError, match="'weight' varies along 'time'"):
        model().fit(ds.ocean.coords, ds.ocean, ds.sst)


def test_a_plan_reads_nothing(no_compute):
    columns = {
        "lon": np.zeros(50),
        "lat": np.zeros(50),
        "time": xr.date_range("2000", periods=50, calendar="noleap").values,
        "soil": np.array(["clay", "sand"] * 25),
    }
    X = xr.Dataset({name: ("row", values) for name, values in columns.items()}).chunk(row=10)
    with no_compute():
        plan = DKRR(period={"time": "1 year"}).plan(X, X.lon + 1)
    assert plan.rows == 50


def test_a_cluster_fills_a_grid_alike(ds, client):
    sst = ds.sst.chunk(time=1)
    guess = model().fit(sst.coords, sst).predict(sst.coords, where=ds.ocean, max_distance=500)
    X, y = as_table(ds.sst)
    assert_close(guess, model().fit(X, y).predict(X).where(X.lat + X.lon > 100))


def test_coads_has_no_seam(ferret_file):
    sst = xr.open_dataset(ferret_file("coads_climatology.cdf"), decode_times=False).SST[
        :3, ::4, ::4
    ]
    fitted = model({"TIME": 3000, "COADSX": 3000}).fit(sst.coords, sst)
    assert fitted.score(sst.coords, sst) > 0.99
    guess = fitted.predict(xr.Coordinates({"time": [366], "lat": [0], "lon": [-110, 250]})).values
    assert 22 < guess.flat[0] == pytest.approx(guess.flat[1], abs=1e-9)


@pytest.mark.parametrize("codes", [np.array(["01", "02", "10"], object), np.array([1, 2, 10])])
def test_an_attribute_declares_a_category(codes):
    X = xr.Dataset({"zip": ("row", np.tile(codes, 5), {"categorical": True})}).chunk(row=4)
    assert model(1).fit(X, np.arange(15)).report_["categories"] == {"zip": sorted(map(str, codes))}


@pytest.mark.parametrize("source", [lambda ds: ds.sst.coords, lambda ds: ds.coords, lambda ds: ds])
def test_a_prediction_has_the_chunks_of_the_data_whose_gaps_it_fills(ds, source, tmp_path):
    fitted = model().fit(ds.sst.coords, ds.sst)
    fine = {"lat": np.linspace(-75, 75, 190), "lon": np.linspace(20, 340, 230)}
    large = ds[["sst"]].squeeze("depth", drop=True).interp(fine).chunk(time=3, lat=150, lon=200)
    guess = fitted.predict(source(large))
    assert guess.chunks == large.sst.chunks
    large.sst.fillna(guess).drop_attrs().to_zarr(tmp_path / "filled.zarr", consolidated=False)
    corners = {"lat": slice(None, None, 189), "lon": slice(None, None, 229)}
    filled = xr.open_zarr(tmp_path / "filled.zarr", consolidated=False).sst.isel(corners)
    some = large.sst.isel(corners).compute()
    assert_close(filled, some.fillna(fitted.predict(some.coords)))
