"""Zarr groups, whoever wrote them."""

from typing import Any

import zarr
from dask.utils import natural_sort_key

from ...core.private import store_of
from ...inputs.opening import SHUFFLE_MARK
from ...inputs.stored.origins import fill_is_gap, is_default_zero
from ...storage.saved.models import FORMAT
from ...storage.stores import watched
from ..places import Place
from ..source import ROW, Reading
from .arrays import Arrays, open_dataset

Dims = tuple[str, ...]


def open_zarr(place: Place, reading: Reading) -> Arrays:
    path, store = place.path, place.zarr_store()
    try:
        # Consolidated metadata may be out of date, but a web server lists no folders.
        group = zarr.open_group(store, mode="r", use_consolidated=None if place.on_web else False)
    except (FileNotFoundError, zarr.errors.BaseZarrError):
        raise ValueError(f"{path} is not a Zarr group. Give the folder above its arrays.") from None
    except ValueError as error:
        raise ValueError(
            f"The metadata of {path} is damaged ({error}). Restore it, and run again."
        ) from error
    if group.attrs.get("format") == FORMAT:
        raise ValueError(f"{path} is a model, not data. Check the order of the arguments.")
    if place.on_web and not group.metadata.consolidated_metadata:
        raise ValueError(
            f"{path} does not list its arrays. Download it, or run zarr.consolidate_metadata on it."
        )
    try:
        arrays = dict(sorted(group.arrays(), key=lambda pair: natural_sort_key(pair[0])))
    except ValueError as error:
        raise ValueError(f"An array of {path} is damaged or not supported: {error}") from error
    opened = {name: _prepared(arrays[name], dims) for name, dims in _dims(arrays).items()}
    # Without Dask chunks, a task reads many small chunks in one call.
    shuffled = any(SHUFFLE_MARK in array.attrs for array in arrays.values())
    members = store_of(group, opened)
    data = open_dataset(path, members, reading, engine="store", chunks={} if shuffled else None)
    return Arrays(path, data[list(opened)])


def _prepared(array: zarr.Array[Any], dims: Dims) -> zarr.Array[Any]:
    if array.metadata.zarr_format == 3:
        return watched(array, fill_is_gap(array), dimension_names=dims)
    fill = None if is_default_zero(array.fill_value, array.attrs) else array.fill_value
    attrs = {**array.attrs, "_ARRAY_DIMENSIONS": list(dims)}
    return watched(array, fill_is_gap(array), attributes=attrs, fill_value=fill)


def _dims(arrays: dict[str, zarr.Array[Any]]) -> dict[str, Dims]:
    """An array without names for its dimensions takes those of the arrays that have its shape.

    Failing that, it shares its first dimension with those of its length.
    """
    named = {name: dims for name, array in arrays.items() if (dims := _stated_dims(array))}
    sizes = {
        dim: n for name in named for dim, n in zip(named[name], arrays[name].shape, strict=False)
    }
    found: dict[str, Dims] = {
        name: () for name, array in arrays.items() if named and not array.ndim
    }
    found |= named
    for name, array in arrays.items():
        if name in named or not array.ndim:
            continue
        alike = {dims for other, dims in named.items() if arrays[other].shape == array.shape}
        own = [f"{name}_{axis}" for axis in range(array.ndim)]
        rows = [dim for dim, n in sizes.items() if n == array.shape[0]]
        first = rows[0] if len(rows) == 1 else own[0] if ROW in sizes else ROW
        found[name] = alike.pop() if len(alike) == 1 else (first, *own[1:])
        sizes[found[name][0]] = array.shape[0]
    return {name: found[name] for name in arrays if name in found}


def _stated_dims(array: Any) -> Dims:
    dims = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(dims) if dims and all(dims) else ()
