"""Places in map projections, from grids and from points."""

import subprocess
import sys

import dask.dataframe as dd
import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr

from dask_dkrr import DKRR, load
from dask_dkrr.diagnostics import views

UTM, NEXT_ZONE = pyproj.CRS(32632), pyproj.CRS(32633)
ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}
LON, LAT = np.random.default_rng(0).uniform((10, 48), (13, 51), (400, 2)).T


def truth(lon, lat):
    return np.sin(lon) + np.cos(lat)


def model(sigma=2e5, **settings):
    return DKRR("average", kernel="gaussian", sigma=sigma, lam=1e-10, **settings)


def field(mapping, x, y, names=("x", "y"), unit=1, **attrs):
    """The truth on a grid in a projection."""
    to_degrees = pyproj.Transformer.from_crs(pyproj.CRS.from_cf(mapping), 4326, always_xy=True)
    values = truth(*to_degrees.transform(*np.meshgrid(x, y)))
    axes = {name: (name, v / unit, attrs) for name, v in zip(names, (x, y), strict=True)}
    return xr.DataArray(values, axes | {"crs": ((), 0, mapping)}, names[::-1], "t")


def points(crs=4326, **columns):
    geometry = geopandas.points_from_xy(LON, LAT, crs=4326)
    return geopandas.GeoDataFrame(columns, geometry=geometry, index=np.arange(400) * 3).to_crs(crs)


def parameters(crs):
    return {key: value for key, value in crs.to_cf().items() if key != "crs_wkt"}


HOME = field(UTM.to_cf(), np.linspace(5e5, 9e5, 20), np.linspace(5.2e6, 5.8e6, 21), units="m")
EAST = np.linspace(2e5, 3e5, 5), np.linspace(5.4e6, 5.6e6, 6)
Y = truth(LON, LAT)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    path = tmp_path_factory.mktemp("projected") / "model.zarr"
    model().fit(HOME.coords, HOME).save(path)
    return load(path)


def test_the_report_gives_the_projection(fitted):
    assert fitted.report_["projection"] == {"features": ["x", "y"], "crs": UTM.to_wkt()}
    assert "x, y in WGS 84 / UTM zone 32N\n" in views.model_text(fitted)
    bare = HOME.assign_coords(crs=((), 0, parameters(UTM)))
    assert (
        pyproj.CRS(model().fit(bare.coords, bare).report_["projection"]["crs"]).to_epsg() == 32632
    )
    assert model().fit(HOME.drop_vars("crs").coords, HOME.values).report_["projection"] is None


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.coords,
        lambda t: t,
        lambda t: t.chunk(x=2).coords,
        lambda t: t.reset_coords("crs"),
        lambda t: t.reset_coords("crs").coords,
        lambda t: {"x": t.x, "y": t.y},
    ],
)
@pytest.mark.parametrize(
    "other",
    [
        field(NEXT_ZONE.to_cf(), *EAST),
        field(parameters(NEXT_ZONE), *EAST),
        field(NEXT_ZONE.to_cf(), *EAST, unit=1000, units="km"),
        field(pyproj.CRS(4326).to_cf(), np.linspace(10, 13, 5), np.linspace(48, 51, 6)),
        field(parameters(UTM), HOME.x.values, HOME.y.values),
    ],
)
def test_another_projection_is_reprojected(fitted, other, form):
    guess = fitted.predict(form(other))
    np.testing.assert_allclose(guess.transpose(*other.dims), other, atol=0.01)
    xr.testing.assert_identical(guess.x, other.x)


def test_scores_points_and_plain_longitudes_are_reprojected(fitted):
    other = field(NEXT_ZONE.to_cf(), *EAST)
    assert fitted.score(other.coords, other) > 0.999
    assert fitted.predict(other[2, 3].coords) == pytest.approx(other[2, 3].item(), abs=0.01)
    frame = pd.DataFrame({"lon": LON, "lat": LAT, "t": Y})
    lazy = dd.from_pandas(frame, 3)
    for X in frame, lazy, points(3035), points(4326), points(UTM):
        np.testing.assert_allclose(fitted.predict(X), Y, atol=0.01)
    assert fitted.score(lazy, lazy.t) > 0.999
    columns = points(NEXT_ZONE).get_coordinates().to_xarray().assign_coords(crs=other.crs)
    np.testing.assert_allclose(fitted.predict(columns.to_dataarray()), Y, atol=0.01)


def test_a_large_grid_is_reprojected_in_blocks(fitted, no_compute):
    axes = {"x": np.linspace(2e5, 3e5, 10**5), "y": np.linspace(5.4e6, 5.6e6, 10**4)}
    with no_compute():
        guess = fitted.predict(xr.Coordinates(axes | {"crs": ((), 0, NEXT_ZONE.to_cf())}))
    assert np.prod(guess.data.chunksize) < 10**7


def test_false_eastings_are_in_the_units_of_x(fitted):
    other = field(parameters(NEXT_ZONE), *EAST, unit=1000, units="km")
    other.crs.attrs["false_easting"] = 500.0
    np.testing.assert_allclose(fitted.predict(other.coords), other, atol=0.01)


def test_rotated_poles_whose_longitudes_pass_180():
    t = field(ROTATED, np.linspace(353, 359, 15), np.linspace(-4, 2, 16), ("rlon", "rlat"))
    rotated = model(2.0).fit(t.coords, t)
    pole = ROTATED | {"grid_north_pole_longitude": -168.0}
    other = field(pole, np.linspace(-1, 1, 4), np.linspace(-2, 0, 5), ("rlon", "rlat"))
    np.testing.assert_allclose(rotated.predict(other.coords), other, atol=0.01)
    np.testing.assert_allclose(rotated.predict(points()), Y, atol=0.01)


def test_the_named_grid_mapping_counts(fitted):
    other = field(NEXT_ZONE.to_cf(), *EAST).assign_coords(old=((), 0, UTM.to_cf()))
    with pytest.raises(ValueError, match="name the right one"):
        fitted.predict(other.coords)
    other.encoding["grid_mapping"] = "crs"
    np.testing.assert_allclose(fitted.predict(other.coords), other, atol=0.01)


def test_what_cannot_be_reprojected_is_refused(fitted):
    vague = HOME.assign_coords(crs=((), 0, {"grid_mapping_name": "polar_stereographic"}))
    with pytest.raises(ValueError, match=r"polar_stereographic.*UTM zone 32N.*incomplete"):
        fitted.predict(vague.coords)
    with pytest.raises(ValueError, match="only one of 'x', 'y'"):
        model().fit(HOME[0].coords, HOME[0]).predict(field(NEXT_ZONE.to_cf(), *EAST)[0].coords)


def test_geographic_rasters_are_on_the_sphere():
    t = field(pyproj.CRS(4326).to_cf(), np.linspace(9, 14, 15), np.linspace(47, 52, 16))
    t = t.drop_vars("crs").rio.write_crs(4326).expand_dims(band=[1])
    round_ = model(200).fit(t.coords, t)
    assert round_.report_["sphere"] == round_.report_["projection"]["features"] == ["x", "y"]
    other = field(NEXT_ZONE.to_cf(), *EAST)
    np.testing.assert_allclose(round_.predict(other.coords), other, atol=0.01)


def test_an_unchanged_projection_needs_no_pyproj(tmp_path):
    HOME.assign_coords(crs=((), 0, parameters(UTM))).to_netcdf(tmp_path / "t.nc")
    script = """
import sys; sys.modules["pyproj"] = None
import dask_dkrr, xarray
t = xarray.load_dataarray("t.nc", engine="netcdf4")
model = dask_dkrr.DKRR("average", kernel="gaussian", sigma=2e5, lam=1e-10).fit(t.coords, t)
t.crs.attrs["comment"] = "the same"
print(round(model.score(t.coords, t), 3))
t.crs.attrs["false_easting"] = 0.0
model.predict(t.coords)"""
    script = script.replace('"t.nc"', repr(str(tmp_path / "t.nc")))
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "1.0\n"
    assert "pip install 'dask_dkrr[geo]'" in done.stderr


@pytest.mark.parametrize(
    ("crs", "names", "sigma"), [(4326, ["longitude", "latitude"], 200), (UTM, ["x", "y"], 2e5)]
)
@pytest.mark.parametrize("form", [lambda X: X, lambda X: X.geometry, pd.DataFrame])
def test_points_are_features(crs, names, sigma, form):
    found = model(sigma).fit(form(points(crs)), Y)
    assert found.report_["features"] == found.report_["projection"]["features"] == names
    for other in crs, 3035, 4326:
        guess = found.predict(form(points(other)))
        expected = pd.Series(Y, points().index, name="y")
        pd.testing.assert_series_equal(guess, expected, atol=0.01)


def test_shapely_points_and_missing_ones():
    shapes = [None, shapely.Point(), *shapely.points(LON, LAT)[2:]]
    X = pd.DataFrame({"where": shapes})
    found = model(2.0).fit(X, Y)
    assert (found.report_["features"], found.n_samples_) == (["x", "y"], 398)
    np.testing.assert_allclose(found.predict(X), [np.nan, np.nan, *Y[2:]], atol=0.01)


def test_points_in_a_dask_frame_beside_numbered_columns():
    def frame(crs):
        return pd.DataFrame(points(crs, a=LON)).rename(columns={"a": 0})

    found = model().fit(frame(UTM), Y)
    np.testing.assert_allclose(found.predict(frame(3035)), Y, atol=0.01)
    lazy = dd.from_pandas(frame(3035), 2)
    np.testing.assert_allclose(found.predict(lazy), Y, atol=0.01)
    assert found.score(lazy, Y) > 0.999


def test_a_place_counts_once():
    own = model(200).fit(points(UTM, lon=LON, lat=LAT), Y)
    assert (own.report_["features"], list(own.report_["ignored"])) == (["lon", "lat"], ["geometry"])
    np.testing.assert_allclose(own.predict(points(3035)), Y, atol=0.01)
    stale = model().fit(points(UTM, X=LON, Y=LAT), Y)
    assert (stale.report_["features"], list(stale.report_["ignored"])) == (["x", "y"], ["X", "Y"])
    with pytest.raises(ValueError, match="column 'x'"):
        model().fit(points(UTM, x=LON), Y)


def test_other_shapes_are_refused_where_they_would_be_used():
    areas = points(UTM, a=LON)
    areas["geometry"] = areas.buffer(10)
    with pytest.raises(ValueError, match=r"Polygon.*centroid"):
        model().fit(areas, Y)
    np.testing.assert_allclose(model(2.0).fit(areas[["a"]], LON).predict(areas), LON, atol=0.01)
