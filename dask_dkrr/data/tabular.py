"""Tables from NumPy, Dask and Zarr arrays, and from pandas and Dask frames."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

from ..numerics.arrays import even_bounds
from .columns import column_values, unmasked
from .coordinates import data_variables
from .packing import unpacked
from .roles import listed, match, sign_of
from .schema import Features
from .table import Field, Layout, Table, names_of

# What to find out about rows whose number is unknown. A file often knows its total unread.
Count = Literal["nothing", "total", "chunks"]


def is_dask_frame(value: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")  # slow to import, and loaded if the caller has one
    return frames is not None and isinstance(value, frames.DataFrame | frames.Series)


def has_names(value: Any) -> bool:
    """As in scikit-learn, labels are names only if all of them are text."""
    frame = isinstance(value, pd.DataFrame) or is_dask_frame(value)
    return frame and all(isinstance(label, str) for label in value.columns)


def feature_columns(X: Any, features: Features | None) -> Any:
    """The columns of a frame that a model with names takes, in its order."""
    if features is None or not (features.named and has_names(X)):
        return X
    if tuple(X.columns) == features.names:
        return X
    signs = {name: sign_of(name, {}) for name in X.columns}
    require_names(names := match(features.names, features.roles, signs), signs, "X")
    return X[names]


def require_names(wanted: Any, available: Any, owner: str) -> None:
    if missing := [name for name in wanted if name not in available]:
        raise ValueError(
            f"{owner} has no {listed(missing)}. "
            f"It has {listed(available)}: check the spelling, or rename."
        )


def tabular_table(X: Any, y: Any, weights: Any, count: Count) -> Table:
    named = has_names(X)
    count = "chunks" if count == "nothing" and weights is not None else count
    features = fields_of(X, "x", count)
    if not features:
        raise ValueError("X has no columns. Give at least one feature.")
    if not hasattr(X, "columns") and not features[0].layout.wide:
        raise ValueError(
            f"X has shape {features[0].array.shape}, but needs a row for each sample and a column "
            "for each feature. Reshape your data: a single feature is X.reshape(-1, 1), or in "
            "pandas X.to_frame()."
        )
    if not names_of(features):
        raise ValueError(
            f"X has 0 feature(s) (shape={features[0].array.shape}) "
            "while a minimum of 1 is required."
        )
    rows = features[0].array.shape[0]
    targets = [] if y is None else fields_of(y, "y", count)
    weighting = [] if weights is None else fields_of(weights, "weight", count)
    for role, fields in {"y": targets, "sample_weight or where": weighting}.items():
        if fields and fields[0].array.shape[0] != rows:
            raise ValueError(
                f"X has {rows:,} rows and {role} has {fields[0].array.shape[0]:,}: their lengths "
                "are inconsistent. Give one value for each row of X."
            )
    for role, value in {"y": y, "sample_weight or where": weights}.items():
        if _reordered(X, value):
            raise ValueError(
                f"X and {role} have the same index labels in different orders. Match them by label "
                "with .loc[X.index], or by position with .to_numpy()."
            )
    return Table((rows,), features, targets, weighting, named)


def _reordered(X: Any, other: Any) -> bool:
    if not isinstance(X, pd.DataFrame) or not isinstance(other, pd.Series | pd.DataFrame):
        return False
    a, b = X.index, other.index
    return not a.equals(b) and bool(a.isin(b).all() and b.isin(a).all())


def fields_of(value: Any, prefix: str, count: Count) -> list[Field]:
    """The columns of anything with one row axis. Unnamed ones are ``prefix`` and a number."""
    if isinstance(value, xr.Dataset):
        return [
            field
            for array in data_variables(value)[0].values()
            for field in fields_of(array, prefix, count)
        ]
    if isinstance(value, pd.DataFrame) or is_dask_frame(value):
        return _frame_fields(value, prefix, count)
    value = unpacked(value) if isinstance(value, xr.DataArray) else value
    label = value.name if isinstance(value, pd.Series | xr.DataArray) else None
    attrs = value.attrs if isinstance(value, xr.DataArray) else {}
    array = _as_array(value, prefix)
    if isinstance(array, da.Array) and np.isnan(array.shape[int(count == "nothing") :]).any():
        array = array.copy().compute_chunk_sizes()
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{_role(prefix)} has {array.ndim} dimensions, and a table has one or two. "
            "Reshape your data to one row for each sample, or pass xarray objects."
        )
    if array.ndim == 1:
        return [Field(array, Layout((prefix if label is None else str(label),)), attrs)]
    return [Field(array, Layout(_numbered(prefix, array.shape[1]), wide=True))]


def _as_array(value: Any, prefix: str) -> Any:
    if scipy.sparse.issparse(value):
        raise TypeError(f"{_role(prefix)} is sparse, which is not supported. Use .toarray().")
    if isinstance(value, str | bytes) or hasattr(value, "__fspath__"):
        raise TypeError(
            f"{_role(prefix)} is a path, not data. Open it first, for example with "
            "xarray.open_zarr(path) or zarr.open_array(path, mode='r')."
        )
    if isinstance(value, Mapping):
        raise TypeError(
            f"{_role(prefix)} is a dict of plain arrays, which could be points or axes. "
            "Pass pandas.DataFrame(X) for points, or xarray.Coordinates(X) for a grid."
        )
    if isinstance(value, xr.DataArray):
        value = (
            value.data if value.chunks or value.variable._in_memory else value.chunk("auto").data
        )
    if isinstance(value, da.Array | zarr.Array):
        return value
    if isinstance(value, pd.Series):
        return column_values(value)
    return unmasked(value)


def _frame_fields(frame: Any, prefix: str, count: Count) -> list[Field]:
    if frame.ndim == 1:
        names: tuple[str, ...] = (prefix if frame.name is None else str(frame.name),)
        frame = frame.to_frame()
    else:
        names = tuple(frame.columns) if has_names(frame) else _numbered(prefix, len(frame.columns))
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Rename or drop one.")
    dtypes = frame.dtypes.tolist()
    types = zip(names, dtypes, strict=True)
    categorical = tuple(name for name, dtype in types if isinstance(dtype, pd.CategoricalDtype))
    if isinstance(frame, pd.DataFrame):
        columns = zip(names, (column_values(column) for _, column in frame.items()), strict=True)
        return [Field(values, Layout((name,)), {}, categorical) for name, values in columns]
    uniform = len(dtypes) > 1 and set(map(str, dtypes)) in ({"float32"}, {"float64"})
    convert = pd.DataFrame.to_numpy if uniform else _records  # floats need no copy
    array = frame.map_partitions(convert, meta=convert(frame._meta))
    if count == "total":  # enough for a plan, which never reads the array
        sizes = tuple(np.diff(even_bounds(len(frame), array.numblocks[0])).tolist())
        array = da.Array(array.dask, array.name, (sizes, *array.chunks[1:]), meta=array._meta)
    else:
        array.compute_chunk_sizes()
    return [Field(array, Layout(names, wide=uniform), {}, categorical)]


def _records(frame: pd.DataFrame) -> Any:
    return np.asarray(np.rec.fromarrays([column_values(column) for _, column in frame.items()]))


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(count))


def _role(prefix: str) -> str:
    return {"x": "X", "weight": "sample_weight or where"}.get(prefix, prefix)
