"""The one door through which every kind of input becomes a table."""

from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr
from dask.tokenize import tokenize

from ..features.schema import Features
from ..storage.stores import refuse_pickle
from ..tables.dask_frames import refuse_separate_shuffles
from ..tables.table import Table, names_of
from .gridded import Grid, gridded_table, is_xarray
from .stored.origins import watching, zarr_sources
from .tabular import Count, has_names, require_names, tabular_table

SHUFFLE_MARK = "dask_dkrr_shuffled"
NO_USABLE_ROW = "There is no usable row: each has NaN in a feature or in the target."


def open_table(
    X: Any,
    y: Any = None,
    weights: Any = None,
    features: Features | None = None,
    count: Count = "chunks",
    memory: int | None = 0,
) -> tuple[Table, Grid | None]:
    """Describe the input without reading it, except to count rows whose number is unknown.

    With ``features``, the table has exactly those columns. Rows that were read are held if
    ``memory`` has room for them; None stands for all that there is.
    """
    expected = None if features is None else len(features.names)
    X, y, weights = (_checked(_familiar(value)) for value in (X, y, weights))
    grid = None
    if is_xarray(X):
        table, grid = gridded_table(X, y, weights, features)
        refuse_separate_shuffles([f.array for f in table.fields if isinstance(f.array, da.Array)])
    else:
        table = tabular_table(X, y, weights, features, count, memory)
    store = _shuffled_source(X)
    _shuffled_source(y)
    if store is not None:
        table = _as_shuffled(table, store.attrs.get("columns"), features)
    found = len(names_of(table.features))
    if expected not in (None, found):
        raise ValueError(
            f"X has {found} features, but DKRR is expecting {expected} features as input. "
            "Give the columns that the model was fitted on, in the same order."
        )
    if len(names_of(table.weights)) > 1:
        raise ValueError("sample_weight or where has several columns. Give one value for each row.")
    if features is not None:
        table = features.conformed(table)
    return table, grid


def open_labels(X: Any, y: Any, groups: Any) -> Table:
    """The table with ``groups`` in place of weights, and so matched to its rows as those are."""
    try:
        return open_table(X, y, groups)[0]
    except ValueError as error:
        raise ValueError(str(error).replace("sample_weight", "groups")) from error


def _as_shuffled(table: Table, columns: Any, features: Features | None) -> Table:
    """A shuffled store remembers the names that its columns had."""
    if not columns:
        return replace(table, shuffled=True)
    names = features.names if features is not None and features.named else tuple(columns)
    require_names(names, columns, "X")
    picks = None if list(names) == list(columns) else tuple(map(columns.index, names))
    (field,) = table.features
    field = replace(field, layout=replace(field.layout, names=names, picks=picks))
    return replace(table, features=[field], named=True, shuffled=True)


def refuse_leak(X: Any, y: Any) -> None:
    """A target among its own features would fit perfectly and predict nothing."""
    features, targets = _variables(X), _variables(y)
    for name in features.keys() & targets.keys():
        if tokenize(features[name]) == tokenize(targets[name]):
            other = ", or pass its .coords as X" if is_xarray(X) else ""
            raise ValueError(f"{name!r} is both the target and a feature. Drop it from X{other}.")


def _variables(value: Any) -> dict[Any, Any]:
    if scipy.sparse.issparse(value):  # one kind is a dict
        return {}
    if isinstance(value, xr.Dataset | dict) or (has_names(value) and value.ndim == 2):
        return {name: value[name] for name in value}
    return {value.name: value} if isinstance(getattr(value, "name", None), str) else {}


def _familiar(value: Any) -> Any:
    """Records, and the frames of other libraries, as pandas: their columns keep names and types."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return pd.DataFrame(value)
    foreign = hasattr(type(value), "to_pandas") and not is_xarray(value)
    return value.to_pandas() if foreign else value


def _checked(value: Any) -> Any:
    """An xarray object's variables are watched later, when they are picked and unpacked."""
    for array in zarr_sources(value):
        refuse_pickle(array)
    return watching(value) if isinstance(value, da.Array) else value


def _shuffled_source(value: Any) -> zarr.Array[Any] | None:
    """The array behind ``value`` if ``shuffle_to_zarr`` wrote it; then it must be whole."""
    array = _zarr_behind(value)
    if array is None or SHUFFLE_MARK not in array.attrs:
        return None
    if missing := array.nchunks - array.nchunks_initialized:
        raise ValueError(
            f"{array.store_path} lacks {missing} of its {array.nchunks} chunks. "
            "Write it again with shuffle_to_zarr."
        )
    return array


def _zarr_behind(value: Any) -> zarr.Array[Any] | None:
    """The Zarr array that ``value`` was opened from, if it has not been changed since."""
    if isinstance(value, xr.DataArray) and value.chunks:
        value = value.data
    if isinstance(value, da.Array) and value.name.startswith(("from-zarr", "open_dataset")):
        return next(zarr_sources(value), None)
    return value if isinstance(value, zarr.Array) else None
