"""Stores on disk: opening them, picking their variables by name, and writing results."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import xarray as xr
import zarr

from ..execution.resources import Resources
from ..storage import folders
from .inputs import SHUFFLE_MARK
from .tabular import require_names


def open_store(path: str) -> xr.Dataset:
    url = folders.locate(path)
    try:
        group = zarr.open_group(url, mode="r")
    except (FileNotFoundError, ValueError):
        raise FileNotFoundError(f"There is no Zarr group at {path}. Check the path.") from None
    arrays = dict(group.arrays())
    if all(map(_has_dimension_names, arrays.values())):
        return xr.open_dataset(url, engine="zarr", consolidated=False, chunks=_whole_reads(arrays))
    return xr.Dataset(
        {
            name: (
                ("row", *(f"{name}_{axis}" for axis in range(1, array.ndim))),
                da.from_zarr(array),
            )
            for name, array in arrays.items()
            if array.ndim
        }
    )


def _whole_reads(arrays: dict[str, Any]) -> Any:
    """Without Dask chunks, a task reads many small chunks in one call."""
    return {} if any(SHUFFLE_MARK in array.attrs for array in arrays.values()) else None


def _has_dimension_names(array: Any) -> bool:
    named = getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
    return bool(named) or array.ndim == 0


def select(
    data: xr.Dataset, targets: list[str], features: list[str] | None, weights: str | None
) -> tuple[Any, Any, Any]:
    """X, y and the weights. Features default to a grid's coordinates, or a table's other columns."""
    used = [*targets, *([weights] if weights else [])]
    require_names([*used, *(features or [])], list(data.variables), "The store")
    if leaked := set(targets) & set(features or ()):
        raise ValueError(f"{leaked.pop()!r} is both a target and a feature. Drop it from one.")
    y = data[targets[0]] if len(targets) == 1 else data[targets]
    if features is None:
        features = [str(name) for name in data.data_vars if name not in used]
        if features != ["X"] and (len(y.dims) > 1 or not features):
            return y.coords, y, data[weights] if weights else None
    matrix = len(features) == 1 and set(data[features[0]].dims) - set(y.dims)
    X = data[features[0]] if matrix else {name: data[name] for name in features}
    return X, y, data[weights] if weights else None


def features_in(data: xr.Dataset, names: Sequence[str] | None) -> Any:
    """The variables that a model needs; one without names takes the store's only matrix."""
    if names is not None:
        return data
    matrices = ["X"] if "X" in data else [name for name in data.data_vars if data[name].ndim == 2]
    if len(matrices) != 1:
        raise ValueError(
            "The model was fitted on columns without names, so the store needs an array 'X' "
            "with a row for each sample."
        )
    return data[matrices[0]]


def write_store(result: xr.DataArray | xr.Dataset, path: str) -> None:
    """Write a new store, which appears under its name only when it is complete."""
    data = result.to_dataset() if isinstance(result, xr.DataArray) else result
    data = data.drop_encoding()
    # Zarr needs chunks of one size.
    data = data.chunk(
        {
            dim: max(*sizes, 1)
            for dim, sizes in next(iter(data.values())).variable.chunksizes.items()
        }
    )
    with folders.new_folder(folders.locate(path)) as draft:
        writing = data.to_zarr(draft, compute=False, consolidated=False)
        Resources.detect().compute("Predicting", writing)
