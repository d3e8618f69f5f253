"""Zarr stores and NetCDF files."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array as da
import pyarrow as pa
import xarray as xr
import zarr
from dask.utils import natural_sort_key

from ...execution.resources import Resources
from ...storage import folders
from ...storage.models import FORMAT
from ...storage.stores import WatchedStore
from ..inputs import SHUFFLE_MARK
from .source import BATCH_ROWS, ROW, Reading, Source


class Arrays(Source):
    is_table = False

    def __init__(self, path: str, data: xr.Dataset) -> None:
        self.path, self.data = path, data
        self.names = [str(name) for name in data.variables]

    @property
    def data_names(self) -> list[str]:
        return [str(name) for name in self.data.data_vars]

    def dataset(self, names: Sequence[str]) -> xr.Dataset:
        return self.data[list(names)]

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """One row for each point of the grid, with its coordinates first."""
        data = self.dataset(names)
        spans = [data[name].dims for name in data.data_vars] or [tuple(data.dims)]
        dims = max(spans, key=len)
        if any(set(span) - set(dims) for span in spans) or not dims:
            raise ValueError(
                f"The variables of {self.path} do not lie on one grid, so they make no table. "
                "Pick some that do with --variables."
            )
        columns = [*(dim for dim in dims if dim in data.coords), *data.coords, *data.data_vars]
        for region in _regions({dim: data.sizes[dim] for dim in dims}):
            (piece,) = Resources.detect().compute("Computing", data.isel(region))
            sizes = {dim: piece.sizes[dim] for dim in dims}
            yield pa.table({str(name): _column(piece.variables[name], sizes) for name in columns})


def _regions(sizes: dict[Any, int]) -> Iterator[dict[Any, slice]]:
    """Slabs whose rows follow one another."""
    shape = [max(size, 1) for size in sizes.values()]
    steps = [max(1, 4 * BATCH_ROWS // math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    runs = (
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return (dict(zip(sizes, slices, strict=True)) for slices in itertools.product(*runs))


def _column(variable: xr.Variable, sizes: dict[Any, int]) -> pa.Array:
    if variable.dtype.kind == "O" and hasattr(next(variable.values.flat, None), "calendar"):
        variable = variable.astype(str)  # tables have no type for dates of other calendars
    values = variable.set_dims(sizes).values.ravel()
    return pa.array(values.astype(str) if values.dtype.kind == "S" else values, from_pandas=True)


def open_zarr(path: str, reading: Reading) -> Arrays:
    store = WatchedStore.at(folders.locate(path))
    try:
        group = zarr.open_group(store, mode="r")
    except (FileNotFoundError, ValueError):
        raise ValueError(f"{path} is not a Zarr group. Give the folder above its arrays.") from None
    if group.attrs.get("format") == FORMAT:
        raise ValueError(f"{path} is a model, not data. Check the order of the arguments.")
    arrays = dict(group.arrays())
    if not all(map(_has_dimension_names, arrays.values())):
        return Arrays(path, _as_rows(arrays))
    # Without Dask chunks, a task reads many small chunks in one call.
    shuffled = any(SHUFFLE_MARK in array.attrs for array in arrays.values())
    options = {"engine": "zarr", "consolidated": False, "chunks": {} if shuffled else None}
    data = _open(path, store, reading, options)
    # A store lists its arrays in no fixed order.
    names = sorted(map(str, data.variables), key=natural_sort_key)
    return Arrays(path, data[names])


def open_netcdf(path: str, reading: Reading) -> Arrays:
    if "://" in (url := folders.locate(path)):
        raise ValueError(f"NetCDF files are read from local paths only. Download {path} first.")
    return Arrays(path, _open(path, url, reading, {"engine": "netcdf4"}))


def _open(path: str, source: Any, reading: Reading, options: dict[str, Any]) -> xr.Dataset:
    options |= {"decode_times": reading.decode_times, "decode_timedelta": False, "cache": False}
    try:
        return xr.open_dataset(source, **options)
    except ValueError as error:
        if "decode time" in f"{error} {error.__cause__}":
            raise ValueError(
                f"The times in {path} cannot be read as dates. "
                "Add --no-decode-times to use them as plain numbers."
            ) from error
        raise


def _has_dimension_names(array: Any) -> bool:
    named = getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
    return bool(named) or array.ndim == 0


def _as_rows(arrays: dict[str, Any]) -> xr.Dataset:
    """Arrays without named dimensions share their first one."""
    return xr.Dataset(
        {
            name: ((ROW, *(f"{name}_{axis}" for axis in range(1, array.ndim))), da.from_zarr(array))
            for name, array in sorted(arrays.items())
            if array.ndim
        }
    )
