"""Applying a function of rows to any input, and giving back the same kind of array."""

import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from ..core.arrays import Indices, Matrix, Vector
from ..execution import blas
from ..execution.resources import Resources, current_client, local_threads
from ..execution.tasks import shared, task, unique_key
from ..features.schema import Features, Targets
from ..passes.rows import BLOCK_BYTES, Reader
from ..storage.folders import PathLike
from ..storage.resuming import keeping, resumable, session
from ..tables.bundles import bundled
from ..tables.chunks import Chunks, coarsened, regions, subdivided
from ..tables.columns import as_numbers, missing_values, unmasked
from ..tables.dask_arrays import recut
from ..tables.dask_frames import is_dask_frame, without_rows
from ..tables.table import Table
from .gridded import Grid
from .opening import open_table
from .tabular import feature_columns

TASK_ENTRIES = 2 * 10**9  # kernel entries in a task: a few seconds
MOST_TASKS = 20_000
INSTANT_ENTRIES = 2 * 10**6  # below this, threads cost more than they save
FEWEST_TASK_ENTRIES = 2 * 10**7  # smaller chunks are evaluated several at a time
SORTED_BYTES = 2**28  # of rows in memory that are sorted by district at once
RESUMABLE_SLOTS = 16  # stands for the number of threads, which may differ in the next run
MASK = "dask_dkrr_where"  # the column in which a mask travels with a Dask frame

Picker = Callable[[int | slice], Any]  # gives some of a function's columns, for all rows


@dataclass(frozen=True)
class RowFunction:
    """Maps complete rows of coordinates to a value for each target of each of ``results``.

    If it reads or prepares its model in parts, ``districts`` numbers the rows by their part.
    """

    evaluate: Callable[[Matrix], Matrix]
    features: Features
    results: tuple[Targets, ...]
    entries_per_row: float
    districts: Callable[[Matrix], Indices] | None = None
    axis: tuple[str, Vector] | None = None  # a name and labels, to give the results as one array

    @property
    def n_columns(self) -> int:
        return sum(len(targets.names) for targets in self.results)

    def kept(self, *identity: Any) -> "RowFunction":
        """Within ``resumable``, a function that skips the rows which an earlier run finished."""
        return replace(self, evaluate=keeping(self.evaluate, *identity))

    def task_rows(self, table: Table, slots: int) -> int:
        """Enough rows to be worth a task; few enough for memory, and to keep all threads busy."""
        slots = RESUMABLE_SLOTS if session.get() else slots
        by_memory = BLOCK_BYTES / (table.row_bytes + 8 * self.n_columns)
        most = min(
            by_memory, max(1024, TASK_ENTRIES / self.entries_per_row, table.size / MOST_TASKS)
        )
        tasks = slots * math.ceil(max(table.size, 1) / most / slots)
        return math.ceil(max(table.size / tasks, min(INSTANT_ENTRIES / self.entries_per_row, most)))


def apply_to(
    function: RowFunction, X: Any, where: Any = None, workdir: PathLike | None = None
) -> list[Any]:
    """Each of the function's results, as the same kind of array as X, and lazy if X is."""
    if is_dask_frame(X):
        return _by_partition(function, X, where)
    table, grid = open_table(X, weights=where, features=function.features, count="nothing")
    spans_grid = any(len(field.layout.axes) == len(table.shape) for field in table.features)
    lazy = any(field.lazy for field in (table.fields if grid else table.features))
    lazy = bool(table.shape) and (lazy or not spans_grid or isinstance(X, xr.Coordinates))
    if lazy:
        pick = _lazily(function, bundled(table))
    else:
        pick = _picker(_eagerly(function, table, workdir))
    if function.axis:
        return [_along_axis(X, grid, pick, function)]
    t = len(function.results[0].names)
    return [_like(X, grid, pick, i * t, each) for i, each in enumerate(function.results)]


def _by_partition(function: RowFunction, frame: Any, where: Any) -> list[Any]:
    """Dask may merge a frame's partitions later, so each result takes its index from its own."""
    if where is not None and not is_dask_frame(where):
        raise ValueError("X is a Dask frame, so where must be a Dask Series, such as X.depth > 0.")
    empty = without_rows(frame)
    open_table(empty, features=function.features)
    used, projection, _ = feature_columns(empty, function.features)
    located = projection or not set(used) <= set(frame.columns)  # by points, which need the rest
    columns = list(frame.columns if located else used)
    frame = frame[columns] if where is None else frame.assign(**{MASK: where})[[*columns, MASK]]
    meta = pd.DataFrame(np.empty((0, function.n_columns)), empty.index)
    # Cutting up the partitions would part them from the caller's other columns.
    threads = 1 if current_client() or session.get() else local_threads() // frame.npartitions
    values = frame.map_partitions(_partition, shared(function.kept()), max(threads, 1), meta=meta)
    if function.axis:
        return [values.rename(columns=dict(enumerate(_flat_labels(function))))]
    results = []
    for i, targets in enumerate(function.results):
        labels = dict(enumerate(targets.names, i * len(targets.names)))
        result = values[list(labels)].rename(columns=labels)
        results.append(result[targets.names[0]] if targets.single else result)
    return results


def _partition(frame: pd.DataFrame, function: RowFunction, threads: int) -> pd.DataFrame:
    X = frame.drop(columns=MASK) if MASK in frame else frame
    table, _ = open_table(X, weights=frame.get(MASK), features=function.features)
    most = (SORTED_BYTES if function.districts else BLOCK_BYTES) // table.row_bytes
    chunks = table.chunks(max(1, min(most, math.ceil(table.size / threads))))
    evaluate = partial(_evaluate, (function, Reader.of(table, function.features)))
    with ThreadPoolExecutor(threads) as pool:
        pieces = zip(*table.pieces(chunks), strict=True)
        values = list((pool.map if threads > 1 else map)(evaluate, *pieces))
    return pd.DataFrame(np.concatenate(values), frame.index, copy=False)


def _evaluate(job: tuple[RowFunction, Reader], *pieces: Any) -> Matrix:
    function, reader = job
    pieces = tuple(map(unmasked, pieces))
    sizes = {
        axis: size
        for layout, piece in zip(itertools.chain(*reader.layouts), pieces, strict=True)
        for axis, size in zip(layout.axes, piece.shape, strict=False)
    }
    shape = tuple(sizes.get(axis, 1) for axis in range(len(reader.shape)))
    columns, _, mask = reader.columns(pieces)
    X = function.features.encode(columns, shape)
    wanted = (
        np.abs(as_numbers(mask, ["where"], shape)[:, 0]) > 0 if len(mask) else np.ones(len(X), bool)
    )
    X = X if wanted.all() else X.compress(wanted, axis=0)
    if (missing := missing_values(X, function.features.coordinate_names)) is not None:
        complete = ~missing.any(axis=1)
        X, wanted[wanted.copy()] = X[complete], complete
    with blas.threads(1):
        out = function.evaluate(X)
    if len(X) < len(wanted):
        values, out = out, np.full((len(wanted), function.n_columns), np.nan)
        out[wanted] = values
    return out.reshape(*shape, function.n_columns)


def _at_once(function: RowFunction, table: Table) -> Matrix:
    job = (function, Reader.of(table, function.features))
    return _evaluate(job, *(field.array for field in table.fields))


def _eagerly(function: RowFunction, table: Table, workdir: PathLike | None = None) -> Matrix:
    if table.size * function.entries_per_row <= INSTANT_ENTRIES or not table.shape:
        return _at_once(function, table)
    if workdir and table.size * function.entries_per_row > TASK_ENTRIES and not session.get():
        with resumable(workdir):
            return _eagerly(function, table)
    resources = Resources.detect(memory=0)
    rows, reader = function.task_rows(table, resources.slots), Reader.of(table, function.features)
    function = function.kept(table.shape)
    chunks = table.chunks(SORTED_BYTES // table.row_bytes if function.districts else rows)
    pieces = table.pieces(chunks)
    results: Iterable[Matrix]
    if function.districts:
        sorting = replace(function, evaluate=partial(_by_district, function, rows, resources))
        results = (_evaluate((sorting, reader), *dask.compute(*some)) for some in pieces)
    else:
        job = shared((function, reader))
        results = resources.compute("Predicting", *(task(_evaluate, job, *some) for some in pieces))
    out = np.empty((*table.shape, function.n_columns))
    for region, result in zip(regions(chunks), results, strict=True):
        out[region] = result
    return out


def _by_district(function: RowFunction, rows: int, resources: Resources, X: Matrix) -> Matrix:
    """Tasks of about ``rows`` neighbours each, so that not every task reads the whole model."""
    assert function.districts
    order, evaluate = np.argsort(function.districts(X), kind="stable"), shared(function.evaluate)
    runs = np.array_split(X.take(order, axis=0), max(1, math.ceil(len(X) / rows)))
    values = resources.compute("Predicting", *(task(call, evaluate, run) for run in runs))
    out = np.empty((len(X), function.n_columns))
    out[order] = np.concatenate(values)
    return out


def _lazily(function: RowFunction, table: Table) -> Picker:
    if math.isnan(table.size):
        kept: Any = table.native_chunks()
        chunks = kept
    else:
        # The result has the caller's Dask chunks, so that it lines up with the caller's data.
        rows = function.task_rows(table, local_threads())
        kept = table.chunks(rows, merge=not table.from_dask, split=not table.from_dask)
        fewest = rows if function.districts else int(FEWEST_TASK_ENTRIES / function.entries_per_row)
        chunks = subdivided(coarsened(kept, min(rows, fewest)), rows)
    n_axes, operands = len(table.shape), []
    reader = Reader.of(table, function.features)
    if not any(field.lazy for field in table.features):
        # A wrong type or calendar is refused now, not when the result is computed.
        corners = (f.array[(*(slice(1) for _ in f.layout.axes), ...)] for f in table.features)
        columns = Reader.of(replace(table, weights=()), function.features).columns(list(corners))[0]
        function.features.encode(columns, tuple(min(n, 1) for n in table.shape))
    bare = set(range(n_axes)) - {axis for field in table.fields for axis in field.layout.axes}
    for number, field in enumerate(table.fields):
        own_columns = (n_axes + 1 + number,) * field.layout.wide
        operands += [field.as_dask(chunks), (*field.layout.axes, *own_columns)]
    job = shared((function.kept(table.shape), reader))
    values = da.blockwise(
        _evaluate,
        tuple(range(n_axes + 1)),
        *(job, None, *operands),
        name=unique_key("predict"),
        new_axes=dict.fromkeys(bare, 1) | {n_axes: function.n_columns},
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * (n_axes + 1)),
    )
    if chunks is kept:
        return _picker(values)
    many = math.prod(map(len, kept)) > values.npartitions  # picking costs a task for each block
    return _picker(values, kept) if many else _picker(recut(values, (*kept, -1)))


def _picker(values: Any, chunks: Chunks | None = None) -> Picker:
    """With ``chunks``, the rows of what is picked are cut into those."""

    def pick(columns: int | slice) -> Any:
        part = values[..., columns]
        return part if chunks is None else recut(part, (*chunks, *part.chunks[len(chunks) :]))

    return pick


def _like(X: Any, grid: Grid | None, pick: Picker, first: int, targets: Targets) -> Any:
    """The columns from ``first`` on, as the same kind of array as X."""
    if grid is not None:
        described = enumerate(zip(targets.names, targets.attrs, strict=True), first)
        arrays = {name: grid.array(pick(t), name, attrs) for t, (name, attrs) in described}
        return arrays[targets.names[0]] if targets.single else xr.Dataset(arrays)
    values = pick(first if targets.single else slice(first, first + len(targets.names)))
    if not isinstance(X, pd.DataFrame | pd.Series):
        return values
    if not targets.single:
        return pd.DataFrame(values, X.index, list(targets.names), copy=False)
    series = pd.Series(values, X.index, name=targets.names[0], copy=False)
    # scikit-learn's meta-estimators reshape predictions. A subclass would equal no plain Series.
    vars(series)["reshape"] = values.reshape
    return series


def _along_axis(X: Any, grid: Grid | None, pick: Picker, function: RowFunction) -> Any:
    assert function.axis
    (name, labels), targets = function.axis, function.results[0]
    each = [pick(slice(t, None, len(targets.names))) for t in range(len(targets.names))]
    if grid is not None:
        longer = replace(grid, dims=(*grid.dims, name), coords=grid.coords.assign({name: labels}))
        described = zip(each, targets.names, targets.attrs, strict=True)
        arrays = {
            target: longer.array(values, target, attrs) for values, target, attrs in described
        }
        return arrays[targets.names[0]] if targets.single else xr.Dataset(arrays)
    if not isinstance(X, pd.DataFrame | pd.Series):
        return each[0] if targets.single else np.stack(each, axis=-2)
    columns = pd.MultiIndex.from_product([targets.names, labels], names=[None, name])
    return pd.DataFrame(
        np.hstack(each), X.index, columns.droplevel() if targets.single else columns
    )


def _flat_labels(function: RowFunction) -> list[Any]:
    """For a Dask frame, whose columns cannot have two levels."""
    assert function.axis
    labels, targets = function.axis[1].tolist(), function.results[0]
    return labels if targets.single else [f"{t}_{label}" for label in labels for t in targets.names]


def outside(y: Any, low: Any, high: Any) -> Any:
    """Booleans like ``y``, from bounds that are like the features of its rows."""
    if isinstance(y, pd.Series | pd.DataFrame | np.ndarray | list | tuple):
        y = y if hasattr(y, "shape") else np.asarray(y, float)
        if np.size(low) != np.size(y):
            raise ValueError("y does not match X. Give a value for each row and target.")
        low, high = (np.asarray(each).reshape(y.shape) for each in (low, high))
    y = da.from_zarr(y) if isinstance(y, zarr.Array) else y
    with xr.set_options(arithmetic_join="exact", keep_attrs=False):
        return (y < low) | (y > high)
