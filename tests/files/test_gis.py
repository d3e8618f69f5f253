"""Maps lie in the right place for GDAL, and files from GIS programs for us."""

import os
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from commands import dkrr, refusal

from dask_dkrr import load
from dask_dkrr.files import writing

GIVEN = "--method average --kernel matern32 --lam 1e-8"
U, V = np.random.default_rng(0).random((2, 300))
# The CRS, the axes, a corner, a side, and the kernel's width.
PLACES = {
    4326: (("longitude", "latitude"), (-115, 20), 10, 3000),
    32632: (("x", "y"), (5e5, 5e6), 1e4, 3e4),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def points(epsg):
    _, (x, y), side, _ = PLACES[epsg]
    shapes = geopandas.points_from_xy(x + side * U, y + side * V)
    return geopandas.GeoDataFrame({"t": U + 3 * V, "s": U - V}, geometry=shapes, crs=epsg)


def fit(epsg, **options):
    """Save the model ``m``, and give a grid for it."""
    (east, north), (x, y), side, sigma = PLACES[epsg]
    points(epsg).to_parquet("a.parquet", **options)
    facts = dkrr(f"fit a.parquet --target t,s {GIVEN} --sigma {sigma} --out m")
    assert facts["features"] == [east, north]
    return f"{east}={x}:{x + side}:{side / 20},{north}={y}:{y + side}:{side / 10}"


@pytest.mark.parametrize("epsg", PLACES)
@pytest.mark.parametrize("name", ["NETCDF:map.nc:t", 'ZARR:"map.zarr":/t', "map.tif"])
def test_gdal_finds_each_value_in_its_place(epsg, name):
    out = name.split(":")[1].strip('"') if ":" in name else name
    dkrr(f"predict m --grid {fit(epsg)} --out {out}")
    _, (x, y), side, _ = PLACES[epsg]
    with rasterio.open(name) as raster:
        assert (raster.crs.to_epsg(), raster.shape) == (epsg, (11, 21))
        (values,) = raster.sample([(x + 0.25 * side, y + 0.8 * side)])
    assert values[0] == pytest.approx(0.25 + 3 * 0.8, abs=0.01)


def test_a_table_keeps_the_order_of_its_grid():
    dkrr(f"predict m --grid {fit(4326)} --out map.csv")
    table = pd.read_csv("map.csv")
    assert list(table) == ["longitude", "latitude", "t", "s"]
    assert table.longitude.is_monotonic_increasing


@pytest.mark.parametrize("epsg", PLACES)
def test_a_geotiff_has_a_band_for_each_result_and_is_read_back(epsg, client):
    grid = fit(epsg)
    for out in "map.tif", "map.nc":
        dkrr(f"predict m --grid {grid} --std --out {out}")
    dkrr("convert map.tif back.nc")
    back, expected = xr.load_dataset("back.nc"), xr.load_dataset("map.nc")
    for name in "t", "s", "t_std", "s_std":
        np.testing.assert_allclose(back[name][::-1], expected[name], atol=1e-9)
    facts = dkrr(f"fit map.tif --target t {GIVEN} --sigma {PLACES[epsg][3]} --out again")
    assert facts["projection"]["features"] == list(PLACES[epsg][0])
    assert bool(facts["sphere"]) == (epsg == 4326)
    assert dkrr("score again a.parquet")["r2"] > 0.999
    dkrr("predict again map.tif --out again.tif")
    with rasterio.open("map.tif") as first, rasterio.open("again.tif") as second:
        assert second.crs.to_epsg() == epsg
        np.testing.assert_allclose(second.bounds, first.bounds)
        np.testing.assert_allclose(second.read(1), first.read(1), atol=0.01)


def test_a_geotiff_is_written_chunk_by_chunk_with_a_band_for_each_step(monkeypatch):
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 200)
    coords = {"lon": np.arange(9.0), "depth": [5, 10], "lat": np.arange(7.0)}
    cube = xr.DataArray(np.arange(126.0).reshape(9, 2, 7), coords, name="t")
    cube.to_netcdf("a.nc", encoding={"t": {"chunksizes": (4, 1, 3)}})
    dkrr("convert a.nc a.tif")
    with rasterio.open("a.tif") as raster:
        assert raster.descriptions == ("t depth=5", "t depth=10")
        np.testing.assert_array_equal(raster.read(), cube.transpose("depth", "lat", "lon")[:, ::-1])
    cube.isel(lon=[0, 1, 5]).to_netcdf("uneven.nc")
    assert "evenly spaced" in refusal("convert uneven.nc b.tif")


def test_a_geotiffs_scale_and_gaps_are_decoded():
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(10, 0, 100, 0, -10, 50)}
    with rasterio.open("a.tif", "w", "GTiff", 2, 2, 1, dtype="uint16", nodata=0, **place) as raster:
        raster.write(np.array([[[0, 2], [4, 65535]]], "u2"))
        raster.scales = [0.5]
    dkrr("convert a.tif a.csv")
    expected = {"y": [45, 45, 35, 35], "x": [105, 115] * 2, "band_1": [np.nan, 1, 2, 32767.5]}
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.DataFrame(expected))
    Path("cut.tif").write_bytes(Path("a.tif").read_bytes()[:20])
    assert "cut.tif" in refusal("convert cut.tif b.csv")


def test_a_geotiff_whose_pixels_are_cut_off_is_named():
    xr.DataArray(np.ones((50, 50)), {"y": range(50), "x": range(50)}, name="t").to_netcdf("a.nc")
    dkrr("convert a.nc a.tif")
    os.truncate("a.tif", 5000)
    assert "a.tif is damaged" in refusal("convert a.tif a.csv")


@pytest.mark.parametrize(
    "options", [{"write_covering_bbox": True}, {"geometry_encoding": "geoarrow"}]
)
def test_points_stay_points_in_parquet_and_become_columns_elsewhere(options):
    fit(32632, **options)
    assert "32632" in load("m").report_["projection"]["crs"]
    table = points(32632)
    table.loc[3, "geometry"] = None
    table.to_parquet("b.parquet", **options)
    for out in "out.parquet", "out.csv", "out.nc":
        dkrr(f"predict m b.parquet --out {out}")
    found = geopandas.read_parquet("out.parquet")
    assert (found.crs.to_epsg(), found.geometry[5]) == (32632, table.geometry[5])
    np.testing.assert_allclose(found.t_predicted, table.t.where(table.index != 3), atol=0.01)
    np.testing.assert_allclose(pd.read_csv("out.csv").y, table.geometry.y)
