"""Writing new files, which appear under their names only when they are complete."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from dask.array.core import normalize_chunks
from dask.array.utils import meta_from_array

from ..execution.resources import Resources
from ..storage import folders
from . import maps
from .formats.csv.writing import write_csv
from .formats.parquet import write_parquet
from .opening import format_of
from .source import Source

# How values are packed means the same in every format; chunks and compression do not.
_PORTABLE = {"dtype", "scale_factor", "add_offset", "_FillValue", "_Unsigned", "units", "calendar"}
_CHUNK_BYTES = 2**25


def check_destination(path: str) -> None:
    url = folders.locate(path)
    if format_of(path) in ("netcdf", "geotiff") and "://" in url:
        raise ValueError(
            "NetCDF and GeoTIFF files are written to local paths only. Choose one, or use .zarr."
        )
    folders.require_new(url)


def holds_tables(path: str) -> bool:
    return format_of(path) in ("parquet", "csv")


def write_arrays(data: xr.Dataset, path: str, label: str) -> None:
    data = data.copy()
    for name, variable in data.variables.items():
        if name not in data.indexes:
            variable.data = _evenly_chunked(variable)
        variable.encoding = _portable(variable)
        variable.attrs.pop("_CRS", None)  # only Zarr can hold it
    resources = Resources.detect()
    with folders.new_folder(folders.locate(path)) as draft, _noticing_a_full_disk(draft):
        write: Any
        if format_of(path) == "geotiff":
            from .formats.geotiff import write_geotiff  # its packages are optional

            write_geotiff(data, draft, label)
            return
        if format_of(path) == "zarr":
            # GDAL 3.10 cannot read version 3. Only that, though, appears whole at a URL.
            version: Any = 2 if _name_crs_for_gdal(data) and "://" not in draft else 3
            write = partial(data.to_zarr, draft, zarr_format=version)
            probe = f"{draft}/{'zarr.json' if version == 3 else '.zgroup'}"
        else:
            write, probe = partial(data.to_netcdf, draft, engine="netcdf4"), draft
        if resources.remote:
            writing = write(compute=False)
            folders.require_shared(probe, path, "Write to")
            resources.compute(label, writing)
            return
        # After a failure, running tasks must end before the draft goes, or they write it anew.
        pool = ThreadPoolExecutor(resources.threads)
        with resources.locally(label), pool, dask.config.set(pool=pool):
            write()


@contextmanager
def _noticing_a_full_disk(draft: str) -> Iterator[None]:
    """HDF5 and GDAL do not say why a write failed. One more write, to the doomed file, does."""
    try:
        yield
    except (RuntimeError, OSError):
        if os.path.isfile(draft):
            with open(draft, "ab") as file:
                file.write(bytes(_CHUNK_BYTES))
        raise


def _name_crs_for_gdal(data: xr.Dataset) -> bool:
    """In Zarr, GDAL has an attribute of its own for that. False if there is no map with a CRS."""
    axes = set(maps.map_axes(data))
    for variable in data.variables.values():
        mapping = data.variables.get(variable.attrs.get("grid_mapping"))
        if mapping is not None and "crs_wkt" in mapping.attrs and axes and axes <= {*variable.dims}:
            variable.attrs["_CRS"] = {"wkt": mapping.attrs["crs_wkt"]}
    return any("_CRS" in variable.attrs for variable in data.variables.values())


def _portable(variable: xr.Variable) -> dict[str, Any]:
    if variable.dtype.kind in "OSUT" and "calendar" not in variable.encoding:
        return {}
    encoding = {key: value for key, value in variable.encoding.items() if key in _PORTABLE}
    if "missing_value" in variable.encoding:
        encoding.setdefault("_FillValue", np.ravel(variable.encoding["missing_value"])[0])
    return encoding


def _as_text(values: Any) -> Any:
    """Neither Zarr nor NetCDF has a missing text, other than the empty one."""
    return np.where(pd.isna(values), "", values).astype(np.dtypes.StringDType())


def _evenly_chunked(variable: xr.Variable) -> Any:
    """The values in chunks of one size, as Zarr needs them, and that follow those on disk."""
    if variable.chunks:
        values = variable.data.rechunk(tuple(max(*sizes, 1) for sizes in variable.chunks))
        if variable.dtype.kind == "O":
            return values.map_blocks(_as_text, meta=_as_text(meta_from_array(values)))
        return values
    if variable.dtype.kind in "OT" or not (variable.ndim and variable.size):
        return variable.data
    preferred = variable.encoding.get("preferred_chunks", {})
    stored = tuple(preferred.get(dim, size) for dim, size in variable.sizes.items())
    chunks = normalize_chunks("auto", variable.shape, _CHUNK_BYTES, variable.dtype, stored)
    return variable.chunk(dict(zip(variable.dims, map(max, chunks), strict=True))).data


def write_table(batches: Iterator[pa.Table], path: str, like: Source) -> None:
    """Write Parquet, or text in the dialect of ``like``."""
    with folders.new_folder(folders.locate(path)) as draft:
        if format_of(path) == "parquet":
            write_parquet(batches, draft)
        else:
            write_csv(batches, draft, path.lower(), like.delimiter, like.decimal)
