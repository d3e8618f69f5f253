"""Files and tables as instruments, archives and other programs leave them."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import dkrr

from dask_dkrr import DKRR

GRID = xr.Dataset(coords={"lat": np.arange(-60.0, 61, 20), "lon": np.arange(0.0, 360, 40)})
FULL = (280 + 20 * np.cos(np.radians(GRID.lat)) + np.sin(np.radians(GRID.lon))).round(2)
SST = FULL.where(FULL < 300.5).rename("sst")
TABLE = FULL.to_dataframe("sst").reset_index()
GIVEN = "--method average --kernel matern32 --sigma 3000 --lam 1e-4"
PACKING = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}


def model(sigma=3000):
    return DKRR("average", kernel="matern32", sigma=sigma, lam=1e-4)


def refitted(array):
    return model().fit(array.coords, array).predict(array.coords).values


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("opening", [xr.load_dataset, xr.open_dataset, xr.open_mfdataset])
@pytest.mark.parametrize("encoding", [PACKING, {"missing_value": -1e34, "_FillValue": None}])
def test_an_undecoded_target_fits_as_the_decoded_one(opening, encoding):
    SST.to_netcdf("sst.nc", encoding={"sst": encoding})
    raw = opening("sst.nc", decode_cf=False).sst
    np.testing.assert_allclose(refitted(raw), refitted(SST), atol=1e-4)


def test_a_target_unpacked_by_hand_is_not_unpacked_again():
    by_hand = SST.assign_attrs(scale_factor=0.01, add_offset=280.0, _FillValue=-32768)
    np.testing.assert_array_equal(refitted(by_hand), refitted(SST))


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_netcdfs_default_fill_value_is_a_gap(kind):
    GRID.to_netcdf("sst.nc")
    with netCDF4.Dataset("sst.nc", "a") as file:
        file.createVariable("sst", kind, SST.dims)[:] = SST.to_masked_array()
    with xr.open_dataset("sst.nc") as data:
        assert data.sst.max() > 1e36
        np.testing.assert_allclose(refitted(data.sst), refitted(SST), atol=1e-3)


def test_a_mooring_is_fitted_on_its_time():
    place = {"lon": ("time", np.full(30, 5.0)), "lat": ("time", np.full(30, 60.0))}
    coords = {"time": pd.date_range("2020", periods=30)} | place
    record = xr.DataArray(np.sin(np.arange(30) / 3), coords, "time")
    assert model("5 days").fit(record.coords, record).report_["features"] == ["time"]


def test_row_numbers_give_way_to_coordinates():
    points = TABLE.rename(columns={"lon": "x", "lat": "y"}).to_xarray().set_coords(["x", "y"])
    report = model(50).fit(points.coords, points.sst).report_
    assert (report["features"], list(report["ignored"])) == (["y", "x"], ["index"])


def test_a_lone_target_is_not_its_own_feature():
    for X in SST, SST.to_dataset():
        with pytest.raises(ValueError, match=r"both the target and a feature.*\.coords"):
            model().fit(X, SST)


def test_a_dict_of_scalars_is_a_point():
    fitted = model().fit(SST.coords, SST)
    expected = fitted.predict(SST.coords).sel(lon=240, lat=20)
    assert float(fitted.predict({"lon": -120, "lat": 20})) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("lon", "lat", "found"),
    [
        ("Longitude (°E)", "Latitude (°N)", True),
        ("longitude [degrees_east]", "latitude [degrees_north]", True),
        ("Lon(decimal degrees)", "Lat(deg)", True),
        ("Longitude (rad)", "Latitude (rad)", False),
    ],
)
def test_units_in_a_columns_name(lon, lat, found):
    X = pd.DataFrame({lon: TABLE.lon, lat: TABLE.lat})
    assert model().fit(X, TABLE.sst).report_["sphere"] == ([lon, lat] if found else None)


def test_a_column_of_rare_remarks_costs_no_rows():
    TABLE.assign(note=["checked"] * 4 + [None] * (len(TABLE) - 4)).to_csv("table.csv", index=False)
    fitted = dkrr(f"fit table.csv --target sst {GIVEN} --out m")
    assert (fitted["n_samples"], list(fitted["ignored"])) == (len(TABLE), ["note"])


def test_dates_as_text_are_in_the_models_calendar():
    days = xr.date_range("2001-02-25", periods=10, calendar="360_day", use_cftime=True)
    record = xr.DataArray(np.sin(np.arange(10)), {"time": days}, name="y")
    fitted = model("2 days").fit(record.coords, record)
    expected = fitted.predict(record.coords)[4:7]
    assert float(fitted.predict({"time": "2001-02-30"})) == pytest.approx(float(expected[1]))
    with pytest.raises(ValueError, match="no date of the model's 360_day calendar"):
        fitted.predict({"time": "2001-01-31"})
    fitted.save("model")
    dkrr("predict model --grid time=2001-02-29:2001-03-01:1D --out out.nc")
    xr.testing.assert_allclose(xr.load_dataset("out.nc").y, expected)


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_a_prediction_keeps_the_map_projection(out):
    data = SST.rename(lon="x", lat="y").assign_attrs(grid_mapping="crs").to_dataset()
    data["crs"] = (), 0, {"grid_mapping_name": "polar_stereographic"}
    data.to_netcdf("ice.nc")
    fitted = model(50).fit(data.coords, data.sst)
    assert fitted.predict(data.coords).grid_mapping == "crs"
    fitted.save("model")
    dkrr(f"predict model ice.nc --out {out}")
    found = xr.load_dataset(out)
    assert found[found.sst.grid_mapping].attrs == data.crs.attrs


def plan_of(path):
    return dkrr(f"plan {path} --target sst")


def test_a_files_longitude_and_latitude_need_not_be_listed_as_coordinates():
    stations = TABLE.rename_axis("station").to_xarray()
    stations["sst"] = stations.sst.expand_dims(time=pd.date_range("2020", periods=2))
    stations.to_netcdf("stations.nc")
    assert set(plan_of("stations.nc")["features"]) == {"time", "lon", "lat"}
    lat, lon = xr.broadcast(GRID.lat, GRID.lon)
    swath = {"sst": SST, "lat": lat, "lon": lon}
    xr.Dataset({name: (("j", "i"), v.values) for name, v in swath.items()}).to_netcdf("swath.nc")
    dkrr(f"fit swath.nc --target sst {GIVEN} --out model")
    dkrr("predict model swath.nc --out out.nc")
    np.testing.assert_allclose(xr.load_dataset("out.nc").sst, refitted(SST), atol=1e-6)


def test_binary_geometry_is_left_out():
    TABLE.assign(geometry=[bytes([1, 200, row]) for row in TABLE.index]).to_parquet("geo.parquet")
    assert list(dkrr(f"fit geo.parquet --target sst {GIVEN} --out m")["ignored"]) == ["geometry"]


def test_row_labels_that_were_saved_twice_are_no_features():
    TABLE.to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    assert plan_of("twice.csv")["features"] == ["lat", "lon"]
