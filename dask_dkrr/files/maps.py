"""Saying where data lie on the Earth, in the CF terms that GIS programs read."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from ..inputs.coordinates import signs_of
from ..tables.roles import LATITUDE, LONGITUDE, holders

GEOGRAPHIC = (
    {"standard_name": "longitude", "units": "degrees_east", "axis": "X"},
    {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"},
)
PROJECTED = (
    {"standard_name": "projection_x_coordinate", "axis": "X"},
    {"standard_name": "projection_y_coordinate", "axis": "Y"},
)
# Spelled out, so that a map of longitude and latitude needs no pyproj.
WGS84 = {
    "grid_mapping_name": "latitude_longitude",
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
    "crs_wkt": 'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]',
}
_PLAIN_AXES = (("x", "easting"), ("y", "northing"))


def grid_mapping(crs: Any) -> dict[str, Any]:
    """The CF attributes of a coordinate system that is given as WKT or PROJJSON."""
    try:
        import pyproj
    except ImportError:
        raise ImportError("Projections need pyproj: pip install 'dask_dkrr[geo]'.") from None
    return pyproj.CRS.from_user_input(crs).to_cf()


def is_geographic(mapping: dict[str, Any]) -> bool:
    return mapping.get("grid_mapping_name") == "latitude_longitude"


def placed(data: xr.Dataset, axes: Any, mapping: dict[str, Any] | None) -> xr.Dataset:
    """The data, with its variables ``axes`` declared as x and y in that coordinate system."""
    data = data.copy()
    described = GEOGRAPHIC if mapping and is_geographic(mapping) else PROJECTED
    for name, attrs in zip(axes, described, strict=True):
        if name in data.variables:
            data.variables[name].attrs.update(attrs)
    name = "spatial_ref" if "crs" in data.variables else "crs"
    return data.assign_coords({name: ((), 0, mapping)}) if mapping else data


def mappings(data: xr.Dataset) -> list[Hashable]:
    marks = {"grid_mapping_name", "crs_wkt"}
    return [name for name, v in data.variables.items() if not v.ndim and marks & set(v.attrs)]


def longitude_and_latitude(data: xr.Dataset) -> list[str]:
    """The dimensions that are, if both are there."""
    signs = signs_of({dim: data[dim] for dim in data.dims if dim in data.coords})
    found = [name for role in (LONGITUDE, LATITUDE) for name in holders(signs, role)[:1]]
    return found if len(found) == 2 else []


def map_axes(data: xr.Dataset) -> list[str]:
    """The dimensions that are x and y, if both are there."""
    found = [
        str(dim)
        for cf, names in zip(PROJECTED, _PLAIN_AXES, strict=True)
        for dim in data.dims
        if dim in data.coords
        if str(dim).lower() in names or any(data[dim].attrs.get(k) == v for k, v in cf.items())
    ]
    return longitude_and_latitude(data) or (found if len(found) == 2 else [])


def upright(data: xr.Dataset) -> xr.Dataset:
    """GDAL takes the last dimension for x, and the one before it for y."""
    return data.transpose(..., *reversed(map_axes(data)))
