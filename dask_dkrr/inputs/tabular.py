"""Tables from NumPy, Dask and Zarr arrays, and from pandas and Dask frames."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

from ..core.arrays import even_bounds
from ..core.private import in_memory
from ..features.schema import Features
from ..passes.holding import counted
from ..storage.stores import watched
from ..tables.columns import column_values, unmasked
from ..tables.dask_arrays import with_lengths
from ..tables.dask_frames import as_arrays, is_dask_frame, refuse_separate_shuffles, without_rows
from ..tables.projections import Projection, on_sphere
from ..tables.quantities import QUANTITY, dequantified, magnitudes
from ..tables.roles import Sign, listed, sign_of
from ..tables.sparse import SparseRows
from ..tables.table import Field, Layout, Table, names_of
from . import points
from .coordinates import data_variables
from .stored.packing import unpacked

# What to find out about rows whose number is unknown. A file often knows its total unread.
Count = Literal["nothing", "total", "chunks"]

PARTITION_COPIES = 6  # by Arrow, pandas and Dask, and what their allocators keep of them


def has_names(value: Any) -> bool:
    """As in scikit-learn, labels are names only if all of them are text."""
    frame = isinstance(value, pd.DataFrame) or is_dask_frame(value)
    return frame and all(isinstance(label, str) for label in value.columns)


def feature_columns(
    X: Any, model: Features | None
) -> tuple[Any, Projection | None, dict[str, str]]:
    """A frame's features, in a model's order; its points' projection; and what is left out."""
    if isinstance(X, pd.Series) and points.geometry_columns(X.to_frame()):
        X = X.to_frame("geometry")
    if not (isinstance(X, pd.DataFrame) or (is_dask_frame(X) and X.ndim == 2)):
        return X, None, {}
    if model is None or not model.named:
        located = on_sphere(_signs(X)) is not None
        return _with_points(X, not located)
    if tuple(X.columns) == model.names:
        return X, None, {}
    projection = None
    if model.projection or not set(model.picked(_signs(X), None)) <= set(X.columns):
        X, projection, _ = _with_points(X, True)
    if has_names(X):
        require_names(names := model.picked(_signs(X), projection), list(X.columns), "X")
        X = X if names == list(X.columns) else X[names]
    return X, projection, {}


def _signs(frame: Any) -> dict[str, Sign | None]:
    return {name: sign_of(name, {}) for name in frame.columns if isinstance(name, str)}


def _with_points(X: Any, wanted: bool) -> tuple[Any, Projection | None, dict[str, str]]:
    """The frame without geometry, and with the coordinates of its points if they are wanted."""
    sample = without_rows(X) if is_dask_frame(X) else X
    if not (shapes := points.geometry_columns(sample)):
        return X, None, {}
    if not wanted:
        return (
            X.drop(columns=shapes),
            None,
            dict.fromkeys(shapes, "longitude and latitude stand for it"),
        )
    projection = points.projection_of(sample[shapes[0]])
    twins = points.twins(list(X.columns), projection)
    convert = partial(points.with_coordinates, geometry=shapes, twins=twins, names=projection.names)
    X = X.map_partitions(convert, meta=convert(sample)) if is_dask_frame(X) else convert(X)
    ignored = [name for name in (*twins, *shapes[1:]) if name not in projection.names]
    return (
        X,
        projection if projection.crs else None,
        dict.fromkeys(ignored, "the points stand for it"),
    )


def require_names(wanted: Any, available: Any, owner: str) -> None:
    if missing := [name for name in wanted if name not in available]:
        raise ValueError(
            f"{owner} has no {listed(missing)}. "
            f"It has {listed(available)}: check the spelling, or rename."
        )


def tabular_table(
    X: Any, y: Any, weights: Any, model: Features | None, count: Count, memory: int | None
) -> Table:
    X, projection, ignored = feature_columns(X, model)
    count = "chunks" if count == "nothing" and weights is not None else count
    given = {"x": X, "y": y, "weight": weights}
    frames = {prefix: value for prefix, value in given.items() if is_dask_frame(value)}
    arrays = dict(zip(frames, as_arrays(list(frames.values())), strict=True))
    if count == "total":  # enough for a plan, which never reads the arrays
        arrays = {prefix: _evenly(arrays[prefix], len(frames[prefix])) for prefix in frames}
    features = fields_of(X, "x", arrays.get("x"))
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
    targets = [] if y is None else fields_of(y, "y", arrays.get("y"))
    weighting = [] if weights is None else fields_of(weights, "weight", arrays.get("weight"))
    table = Table(
        (0,), features, targets, weighting, has_names(X), ignored=ignored, projection=projection
    )
    if count != "nothing":
        inputs = [field.array for field in table.fields]
        if len(frames) < len(inputs):  # the others were not computed together with the frames
            inputs += frames.values()
        refuse_separate_shuffles(inputs)
        table = table.with_fields(counted(table.fields, memory))
    rows = table.features[0].array.shape[0]
    for role, fields in {"y": table.targets, "sample_weight or where": table.weights}.items():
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
    return replace(table, shape=(rows,))


def _evenly(array: da.Array, rows: int) -> da.Array:
    return with_lengths(array, np.diff(even_bounds(rows, array.numblocks[0])).tolist())


def _reordered(X: Any, other: Any) -> bool:
    if not isinstance(X, pd.DataFrame) or not isinstance(other, pd.Series | pd.DataFrame):
        return False
    a, b = X.index, other.index
    return not a.equals(b) and bool(a.isin(b).all() and b.isin(a).all())


def fields_of(value: Any, prefix: str, partitions: da.Array | None = None) -> list[Field]:
    """The columns of anything with one row axis. Unnamed ones are ``prefix`` and a number.

    A Dask frame comes with the array of its ``partitions``.
    """
    if isinstance(value, xr.Dataset):
        return [f for array in data_variables(value)[0].values() for f in fields_of(array, prefix)]
    if isinstance(value, pd.DataFrame) or partitions is not None:
        return _frame_fields(value, prefix, partitions)
    value = unpacked(dequantified(value)) if isinstance(value, xr.DataArray) else value
    label = value.name if isinstance(value, pd.Series | xr.DataArray) else None
    value, attrs = (value, value.attrs) if isinstance(value, xr.DataArray) else magnitudes(value)
    array = _as_array(value, prefix)
    if isinstance(array, da.Array) and np.isnan(array.shape[1:]).any():
        array = array.copy().compute_chunk_sizes()
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{_role(prefix)} has {array.ndim} dimensions, and a table has one or two. "
            "Reshape your data to one row for each sample, or pass xarray objects."
        )
    if array.ndim == 1:
        return [Field(array, Layout((prefix if label is None else str(label),)), attrs)]
    return [
        Field(
            array,
            Layout(_numbered(prefix, array.shape[1]), wide=True),
            attrs if QUANTITY in attrs else {},
        )
    ]


def _as_array(value: Any, prefix: str) -> Any:
    if scipy.sparse.issparse(value):
        return SparseRows(value.tocsr()) if prefix == "x" and value.ndim == 2 else value.toarray()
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
            value.data if value.chunks or in_memory(value.variable) else value.chunk("auto").data
        )
    if isinstance(value, zarr.Array):
        return watched(value)
    if isinstance(value, da.Array):
        return value
    if isinstance(value, pd.Series):
        return column_values(value)
    return unmasked(value)


def _frame_fields(frame: Any, prefix: str, partitions: da.Array | None) -> list[Field]:
    if frame.ndim == 1:
        names: tuple[str, ...] = (prefix if frame.name is None else str(frame.name),)
        dtypes = [frame.dtype]
    else:
        names = tuple(frame.columns) if has_names(frame) else _numbered(prefix, len(frame.columns))
        dtypes = frame.dtypes.tolist()
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Rename or drop one.")
    types = zip(names, dtypes, strict=True)
    categorical = tuple(name for name, dtype in types if isinstance(dtype, pd.CategoricalDtype))
    if partitions is not None:
        if any(hasattr(dtype, "units") for dtype in dtypes):
            raise ValueError(
                f"{_role(prefix)} is a Dask frame of pint quantities, whose units would be lost. "
                "Give them as a Dataset, or as their magnitudes."
            )
        layout = Layout(names, wide=partitions.ndim == 2)
        return [Field(partitions, layout, {}, categorical, copies=PARTITION_COPIES)]
    columns = zip(names, (magnitudes(column) for _, column in frame.items()), strict=True)
    return [
        Field(
            unmasked(values) if attrs else column_values(values),
            Layout((name,)),
            attrs,
            categorical,
        )
        for name, (values, attrs) in columns
    ]


def _numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(count))


def _role(prefix: str) -> str:
    return {"x": "X", "weight": "sample_weight or where"}.get(prefix, prefix)
