"""Parquet files, and folders of them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import xarray as xr
from dask.task_spec import Task
from dask.utils import natural_sort_key

from ...execution.tasks import unique_key
from ...storage import folders
from .source import BATCH_ROWS, ROW, Source, as_array

_DICTIONARY_BYTES = 2**17  # room for a grid's coordinates; measurements soon stop trying


class Parquet(Source):
    def __init__(self, path: str) -> None:
        url = folders.locate(path)
        system = folders.filesystem(url) if "://" in url else None
        try:
            whole = ds.dataset(url.split("://")[-1], filesystem=system, partitioning="hive")
            files = sorted(whole.get_fragments(), key=lambda file: natural_sort_key(file.path))
            self._pieces = [piece for file in files for piece in _pieces(file)]
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not a whole Parquet file. Write it again.") from error
        self.path, self.names, self._schema = path, whole.schema.names, whole.schema
        self.categories = [each.name for each in whole.schema if pa.types.is_dictionary(each.type)]

    @property
    def data_names(self) -> list[str]:
        return [name for name in self.names if not re.fullmatch(r"__.*(index|dask).*__", name)]

    def dataset(self, names: Sequence[str]) -> xr.Dataset:
        return xr.Dataset({name: (ROW, self._column(name, as_array)) for name in names})

    def exact_copy(self, gappy: set[str]) -> xr.Dataset:
        """All columns. Whole numbers and truth values stay so, except in those that have gaps."""
        columns = {}
        for name, kind in zip(self.names, self._schema.types, strict=True):
            if "/" in name or pa.types.is_nested(kind):
                raise ValueError(
                    f"Column {name!r} cannot be stored as an array, which has no slash in its name "
                    "and one value a row. Rename or drop it, or write .parquet."
                )
            exact = name not in gappy and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))
            columns[name or "unnamed"] = ROW, self._column(name, np.asarray if exact else as_array)
        return xr.Dataset(columns)

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        if not self._pieces:
            yield self._schema.empty_table().select(names)
        for piece, _ in self._pieces:
            yield piece.to_table(self._schema, columns=list(names))

    def _column(self, name: str, convert: Callable[[Any], Any]) -> Any:
        empty = convert(self._schema.empty_table()[name])
        if not self._pieces:
            return empty
        key, schema = unique_key("read-parquet"), pa.schema([self._schema.field(name)])
        tasks = {
            (key, i): Task((key, i), _read, piece, schema, convert)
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


def _read(piece: Any, schema: pa.Schema, convert: Callable[[Any], Any]) -> Any:
    return convert(piece.to_table(schema, use_threads=False).column(0))


def write_parquet(batches: Iterator[pa.Table], url: str) -> None:
    first = next(batches)
    schema = first.schema.remove_metadata()
    with (
        folders.filesystem(url).open(url, "wb") as file,
        pq.ParquetWriter(file, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES) as writer,
    ):
        for batch in itertools.chain([first], batches):
            writer.write_table(batch, BATCH_ROWS)
