"""Applying a function of rows to any input, and giving back the same kind of array."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from ..execution import blas
from ..execution.resources import Resources, local_threads
from ..execution.tasks import shared, task, unique_key
from ..numerics.arrays import Matrix
from .gridded import Grid
from .inputs import open_table
from .rows import BLOCK_BYTES, Reader
from .schema import Features, Targets, as_numbers, incomplete_rows
from .table import Table, regions
from .tabular import is_dask_frame

TASK_ENTRIES = 2 * 10**9  # kernel entries in a task: a few seconds
INSTANT_ENTRIES = 2 * 10**6  # below this, threads cost more than they save


@dataclass(frozen=True)
class RowFunction:
    """Maps complete rows of coordinates to ``results`` values for each target."""

    evaluate: Callable[[Matrix], Matrix]
    features: Features
    targets: Targets
    results: int
    entries_per_row: float

    @property
    def n_columns(self) -> int:
        return self.results * len(self.targets.names)

    def task_rows(self, table: Table, slots: int) -> int:
        """Enough rows to be worth a task; few enough for memory, and to keep all threads busy."""
        by_memory = BLOCK_BYTES / (table.row_bytes + 8 * self.n_columns)
        most = min(by_memory, max(1024, TASK_ENTRIES / self.entries_per_row))
        tasks = slots * math.ceil(max(table.size, 1) / most / slots)
        return math.ceil(max(table.size / tasks, min(INSTANT_ENTRIES / self.entries_per_row, most)))


def apply_to(function: RowFunction, X: Any, where: Any = None) -> list[Any]:
    """Each of the function's results, as the same kind of array as X, and lazy if X is."""
    table, grid = open_table(X, weights=where, features=function.features, lazy=True)
    spans_grid = any(len(field.layout.axes) == len(table.shape) for field in table.features)
    lazy = any(field.lazy for field in table.features) or not spans_grid
    lazy = lazy or isinstance(X, xr.Coordinates)
    values = _lazily(function, table) if lazy else _eagerly(function, table)
    t = len(function.targets.names)
    results = (values[..., start : start + t] for start in range(0, function.n_columns, t))
    return [_like(X, grid, result, function.targets) for result in results]


def _evaluate(job: tuple[RowFunction, Reader], *pieces: Any) -> Matrix:
    function, reader = job
    pieces = tuple(map(np.asarray, pieces))
    sizes = {
        axis: size
        for layout, piece in zip(itertools.chain(*reader.layouts), pieces, strict=True)
        for axis, size in zip(layout.axes, piece.shape, strict=False)
    }
    shape = tuple(sizes[axis] for axis in range(len(reader.shape)))
    columns, _, mask = reader.columns(pieces, shape)
    X = function.features.encode(columns)
    wanted = np.abs(as_numbers(mask, ["where"])[:, 0]) > 0 if mask else np.ones(len(X), bool)
    X = X if wanted.all() else X[wanted]
    if (missing := incomplete_rows(X, function.features.coordinate_names)) is not None:
        complete = ~missing.any(axis=1)
        X, wanted[wanted.copy()] = X[complete], complete
    out = np.full((len(wanted), function.n_columns), np.nan)
    if len(X):
        with blas.threads(1):
            out[slice(None) if wanted.all() else wanted] = function.evaluate(X)
    return out.reshape(*shape, function.n_columns)


def _eagerly(function: RowFunction, table: Table) -> Matrix:
    job = (function, Reader.of(table, function.features))
    if table.size * function.entries_per_row <= INSTANT_ENTRIES:
        return _evaluate(job, *(field.array for field in table.fields))
    resources = Resources.detect(memory=0)
    chunks = table.chunks(function.task_rows(table, resources.slots))
    pieces = zip(*(field.pieces(chunks) for field in table.fields), strict=True)
    model = shared(job)
    results = resources.compute("Predicting", *(task(_evaluate, model, *some) for some in pieces))
    out = np.empty((*table.shape, function.n_columns))
    for region, result in zip(regions(chunks), results, strict=True):
        out[region] = result
    return out


def _lazily(function: RowFunction, table: Table) -> da.Array:
    if math.isnan(table.size):
        chunks: Any = table.native_chunks()
    else:
        # The caller's Dask chunks are kept unless they are huge, so that results line up with them.
        from_dask = any(isinstance(field.array, da.Array) for field in table.fields)
        rows = function.task_rows(table, local_threads())
        fits = math.prod(max(sizes or (1,)) for sizes in table.native_chunks()) * table.row_bytes
        chunks = table.chunks(rows, merge=not from_dask, split=fits > 8 * BLOCK_BYTES)
    n_axes, operands = len(table.shape), []
    for number, field in enumerate(table.fields):
        own_columns = (n_axes + 1 + number,) * field.layout.wide
        operands += [field.as_dask(chunks), (*field.layout.axes, *own_columns)]
    job = shared((function, Reader.of(table, function.features)))
    return da.blockwise(
        _evaluate,
        tuple(range(n_axes + 1)),
        *(job, None, *operands),
        name=unique_key("predict"),
        new_axes={n_axes: function.n_columns},
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * (n_axes + 1)),
    )


def _like(X: Any, grid: Grid | None, values: Any, targets: Targets) -> Any:
    if grid is not None:
        arrays = [
            xr.DataArray(values[..., t], grid.coords, grid.dims, name, attrs)
            for t, (name, attrs) in enumerate(zip(targets.names, targets.attrs, strict=True))
        ]
        return arrays[0] if targets.single else xr.Dataset({array.name: array for array in arrays})
    if isinstance(X, pd.DataFrame):
        return _frame(values, X.index, targets)
    if is_dask_frame(X):
        import dask.dataframe as dd

        indexes = X.index.to_delayed()
        blocks = values.to_delayed()[:, 0]
        parts = [task(_frame, *pair, targets) for pair in zip(blocks, indexes, strict=True)]
        meta = _frame(np.empty((0, len(targets.names))), X._meta.index, targets)
        return dd.from_delayed(parts, meta, divisions=X.divisions if X.known_divisions else None)
    return values[..., 0] if targets.single else values


def _frame(values: Matrix, index: pd.Index, targets: Targets) -> pd.Series | pd.DataFrame:
    if targets.single:
        return pd.Series(values[:, 0], index, name=targets.names[0])
    return pd.DataFrame(values, index, list(targets.names))
