"""Finding the stored arrays behind Dask and xarray objects, to check what is read from them."""

import copy
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph

from ...core.private import ZarrArrayWrapper, is_lazy_wrapper, unread_data
from ...storage.stores import watched
from .file_arrays import FileArray, file_of

_MASKING = ("where", "masked")  # how the names of Dask's layers start
# Only a program that knows CF writes these, and it would have chosen its fill value.
_CF_WRITER = {"scale_factor", "add_offset", "missing_value", "grid_mapping"}


def zarr_sources(value: Any) -> Iterator[zarr.Array[Any]]:
    """The arrays that ``value`` will read from, as far as they can be seen."""
    if isinstance(value, xr.DataArray):
        yield from zarr_sources([value.variable, value.coords])
    elif isinstance(value, xr.Dataset | xr.Coordinates):
        yield from zarr_sources(list(value.variables.values()))
    elif isinstance(value, xr.Variable):
        yield from zarr_sources(unread_data(value))
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, xr.DataArray | xr.Variable | xr.Coordinates):
                yield from zarr_sources(item)
    elif isinstance(value, da.Array):
        for source in _originals(value).values():
            yield from zarr_sources(source)
    elif isinstance(array := _unwrapped(value), zarr.Array):
        yield array


def watching(value: Any, masked: bool = False) -> Any:
    """A Zarr or Dask array, or xarray's lazy one, whose reads from stores and files are checked.

    ``masked`` says that a later step may turn a Zarr array's fill value into a gap.
    """
    if isinstance(value, da.Array):
        return _watching_graph(value)
    if isinstance(value, zarr.Array):
        return watched(value, masked)
    if isinstance(value, ZarrArrayWrapper):
        array = value.get_array()
        return ZarrArrayWrapper(watched(array, masked or fill_is_gap(array)))
    if path := file_of(value):
        return FileArray(value, path)
    if is_lazy_wrapper(value) and (inner := watching(value.array, masked)) is not value.array:
        value = copy.copy(value)
        value.array = inner
    return value


def _watching_graph(array: da.Array) -> da.Array:
    if not (originals := _originals(array)):
        return array
    graph: Any = array.dask
    masked = any(name.startswith(_MASKING) for name in graph.layers)
    layers: Any = {
        key: {key: new}
        for key, old in originals.items()
        if (new := watching(old, masked)) is not old
    }
    if not layers:
        return array
    graph = HighLevelGraph(dict(graph.layers) | layers, graph.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=meta_from_array(array))


def fill_is_gap(array: zarr.Array[Any]) -> bool:
    """Whether the array's fill value is one that CF decoding masks."""
    attrs: Any = array.attrs
    if array.metadata.zarr_format == 2 and not is_default_zero(array.fill_value, attrs):
        return array.fill_value is not None
    marks = [*np.ravel(attrs.get("missing_value", [])).tolist(), attrs.get("_FillValue")]
    # xarray spells the _FillValue of floats in Base64.
    return array.fill_value in marks or (bool(array.fill_value) and isinstance(marks[-1], str))


def is_default_zero(fill: Any, notes: Any) -> bool:
    """xarray takes the fill value of Zarr 2 for a gap, though it is 0 unless one was chosen."""
    return fill is not None and bool(fill == 0) and _CF_WRITER.isdisjoint(notes)


def _originals(array: da.Array) -> dict[str, Any]:
    """What ``from_array`` was given, by its key in the graph."""
    layers = getattr(array.dask, "layers", {})
    return {
        key: layer[key]
        for key, layer in layers.items()
        if key.startswith("original") and key in layer
    }


def _unwrapped(value: Any) -> Any:
    while is_lazy_wrapper(value):
        value = value.array
    return value.get_array() if isinstance(value, ZarrArrayWrapper) else value
