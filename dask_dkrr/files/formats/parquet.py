"""Parquet files, and folders of them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr
from dask.task_spec import Task

from ...execution.tasks import unique_key
from ...storage import folders
from .. import maps
from ..places import Place
from ..source import BATCH_ROWS, ROW, Source, as_array
from .geoparquet import Points, geo_metadata
from .parquet_folders import table_files

_DICTIONARY_BYTES = 2**17  # room for a grid's coordinates; measurements soon stop trying


class Parquet(Source):
    def __init__(self, *places: Place) -> None:
        files, schema = table_files(places)
        self._pieces = [piece for file in files for piece in _pieces(file)]
        self.path, self._schema = places[0].path, schema
        self._points = Points.of([file.physical_schema for file in files], self.path)
        self.names = [*schema.names, *(self._points.axes if self._points else ())]
        self.categories = [each.name for each in schema if pa.types.is_dictionary(each.type)]

    @property
    def data_names(self) -> list[str]:
        names = self.readable_names
        return [name for name in names if not re.fullmatch(r"__.*(index|dask).*__", name)]

    @property
    def readable_names(self) -> list[str]:
        shapes = (self._points.column, self._points.boxes) if self._points else ()
        return [name for name in self.names if name not in shapes]

    def copied_names(self, kind: str) -> list[str]:
        return self._schema.names if kind == "parquet" else self.readable_names

    def described(self, data: xr.Dataset) -> xr.Dataset:
        return maps.placed(data, self._points.axes, self._points.mapping) if self._points else data

    def dataset(self, names: Sequence[str]) -> xr.Dataset:
        return self.described(xr.Dataset({n: (ROW, self._column(n, as_array)) for n in names}))

    def exact_copy(self, gappy: set[str]) -> xr.Dataset:
        """All columns. Whole numbers and truth values stay so, except in those that have gaps."""
        columns = {}
        for name, kind in zip(self._schema.names, self._schema.types, strict=True):
            if "/" in name or pa.types.is_nested(kind):
                raise ValueError(
                    f"Column {name!r} cannot be stored as an array, which has no slash in its name "
                    "and one value a row. Rename or drop it, or write .parquet."
                )
            exact = name not in gappy and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))
            columns[name or "unnamed"] = ROW, self._column(name, np.asarray if exact else as_array)
        return xr.Dataset(columns)

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for piece, _ in self._pieces or [(None, 0)]:
            yield _rows(self._schema, self._points, names, piece, use_threads=True)

    def _column(self, name: str, convert: Callable[[Any], Any]) -> Any:
        stored = name if name in self._schema.names or not self._points else self._points.column
        rows = partial(_rows, pa.schema([self._schema.field(stored)]), self._points, [name])
        key, empty = unique_key("read-parquet"), _read(None, rows, convert)
        if not self._pieces:
            return empty
        tasks = {
            (key, i): Task((key, i), _read, piece, rows, convert)
            for i, (piece, _) in enumerate(self._pieces)
        }
        return da.Array(tasks, key, (tuple(rows for _, rows in self._pieces),), meta=empty)


def _pieces(file: Any) -> Iterator[tuple[Any, int]]:
    """Runs of row groups that are worth a task, with their numbers of rows."""
    sizes = np.array([group.num_rows for group in file.row_groups], int)
    runs = (sizes.cumsum() - sizes) // BATCH_ROWS
    for run in np.unique(runs[sizes > 0]):
        groups = np.flatnonzero(runs == run)
        yield file.subset(row_group_ids=groups.tolist()), int(sizes[groups].sum())


def _rows(
    schema: pa.Schema, points: Points | None, names: Sequence[str], piece: Any, use_threads: bool
) -> pa.Table:
    """These columns of a piece; with no piece, they are empty."""
    axes = [name for name in names if name not in schema.names]
    stored = list(dict.fromkeys(points.column if points and n in axes else n for n in names))
    table = schema.empty_table()
    try:
        if piece is not None:
            table = piece.to_table(schema, columns=stored, use_threads=use_threads)
    except (pa.ArrowInvalid, OSError) as error:
        raise OSError(
            f"{piece.path} is damaged or out of reach ({' '.join(str(error).split())}). "
            "Restore it, and run again."
        ) from error
    for axis in axes:
        assert points
        table = table.append_column(axis, points.along(axis, table[points.column]))
    return table.select(names)


def _read(piece: Any, rows: Callable[..., pa.Table], convert: Callable[[Any], Any]) -> Any:
    return convert(rows(piece, use_threads=False).column(0))


def write_parquet(batches: Iterator[pa.Table], url: str) -> None:
    first = next(batches)
    schema = first.schema.with_metadata(geo_metadata(first.schema))
    with (
        folders.filesystem(url).open(url, "wb") as file,
        pq.ParquetWriter(file, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES) as writer,
    ):
        for batch in itertools.chain([first], batches):
            writer.write_table(batch, BATCH_ROWS)
