"""GeoTIFF rasters, with a variable for each band."""

import itertools
import math
import os
from contextlib import ExitStack
from typing import Any

import numpy as np
import rasterio
import rioxarray
import xarray as xr
from rasterio.windows import Window

from ...execution.resources import Resources
from ...tables.chunks import regions
from .. import maps
from ..places import Place
from .arrays import Arrays

CACHE_BYTES = 2**27  # GDAL's own default grows with the machine


def open_geotiff(place: Place, cleanup: ExitStack) -> Arrays:
    """A band is named by its description, or else ``band_1`` and so on."""
    data: Any = rioxarray.open_rasterio(
        place.url, mask_and_scale=True, band_as_variable=True, cache=False
    )
    cleanup.callback(data.close)
    if "x" not in data.coords or data.x.ndim != 1:
        raise ValueError(f"The grid of {place.path} is rotated. Straighten it with gdalwarp.")
    names = {name: band.attrs.get("long_name", name) for name, band in data.items()}
    if len({*names.values(), *data.coords}) == len(names) + len(data.coords):
        data = data.rename(names)
    crs = data.rio.crs
    data = data.drop_vars(maps.mappings(data))
    for band in data.data_vars.values():
        band.encoding.pop("grid_mapping", None)
        band.attrs |= {"grid_mapping": "crs"} if crs else {}
    mapping = maps.grid_mapping(crs.to_wkt()) if crs else None
    axes = ("longitude", "latitude") if mapping and maps.is_geographic(mapping) else ("x", "y")
    data = data.rename({old: new for old, new in zip("xy", axes, strict=True) if old != new})
    return Arrays(place.path, maps.placed(data, axes, mapping))


def write_geotiff(data: xr.Dataset, path: str, label: str) -> None:
    """A band for each variable, and each step along its other dimensions. The data has chunks."""
    data, crs = _north_up(data)
    *others, y, x = dims = next(iter(data.values())).dims
    steps = [data.sizes[dim] for dim in others]
    bands = np.arange(len(data) * math.prod(steps)).reshape(len(data), *steps) + 1
    dtype = np.result_type(np.float32, *(array.dtype for array in data.values()))
    profile = {
        "width": data.sizes[x],
        "height": data.sizes[y],
        "count": bands.size,
        "transform": data.rio.set_spatial_dims(x, y).rio.transform(recalc=True),
    }
    layout = {"driver": "GTiff", "tiled": True, "interleave": "band", "nodata": np.nan}
    resources, waiting = Resources.detect(), regions(tuple(data.chunksizes[dim] for dim in dims))
    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES),
        rasterio.open(path, "w", dtype=dtype, crs=crs, **profile, **layout) as raster,
    ):
        ticks = [[f"{dim}={tick}" for tick in data[dim].values] for dim in others]
        raster.descriptions = [" ".join(map(str, w)) for w in itertools.product(data, *ticks)]
        raster.units = [a.attrs.get("units", "") for a in data.values() for _ in bands[0].flat]
        # Workers compute a few chunks at a time, and this process alone writes the file.
        for start in range(0, len(waiting), 2 * resources.slots):
            some = waiting[start : start + 2 * resources.slots]
            lazy = (array.data[region] for region in some for array in data.values())
            places = itertools.product(some, bands)
            for (region, own), values in zip(places, resources.compute(label, *lazy), strict=True):
                planes = values.reshape(-1, *values.shape[-2:]).astype(dtype)
                window = Window.from_slices(*region[-2:])
                raster.write(planes, np.ravel(own[region[:-2]]).tolist(), window)
    # GDAL only logs what fails as it closes a file.
    if os.path.getsize(path) < bands.size * data.sizes[x] * data.sizes[y] * dtype.itemsize:
        raise OSError("GDAL could not finish the GeoTIFF file.")


def _north_up(data: xr.Dataset) -> tuple[xr.Dataset, Any]:
    """The variables that lie on the map, on one grid, and its coordinate system."""
    axes = maps.map_axes(data)
    names = [name for name, array in data.items() if axes and set(axes) <= set(array.dims)]
    if not names or not all(_is_regular(data[axis].values) for axis in axes):
        raise ValueError(
            "A GeoTIFF holds a grid with evenly spaced x and y, or longitude and latitude, and "
            "two or more of each. Predict on such a --grid, or write .nc or .zarr."
        )
    x, y = axes
    crs = maps.WGS84["crs_wkt"] if maps.longitude_and_latitude(data) else None
    for name in maps.mappings(data)[:1]:
        crs = data.set_coords(name)[[names[0]]].rio.write_grid_mapping(name).rio.crs
    (data,) = xr.broadcast(data[names].reset_coords(drop=True))
    backwards = {x: data[x][0] > data[x][1], y: data[y][0] < data[y][1]}
    data = data.isel({dim: slice(None, None, -1) for dim, flip in backwards.items() if flip})
    return data.transpose(*(dim for dim in data.dims if dim not in axes), y, x).unify_chunks(), crs


def _is_regular(ticks: Any) -> bool:
    if len(ticks) < 2 or ticks.dtype.kind not in "iuf":
        return False
    even, step = np.linspace(float(ticks[0]), float(ticks[-1]), len(ticks), retstep=True)
    return bool(np.abs(ticks - even).max() < abs(step) / 20)
