"""Keeping a lazy input in memory as it was decoded, so that it is read only once."""

import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from ..execution.resources import Resources
from ..execution.tasks import task
from ..tables.bundles import bundled
from ..tables.columns import unmasked
from ..tables.dask_arrays import delayed_blocks, of_blocks, with_lengths
from ..tables.table import Field, Table
from .rows import block_rows

WIDE_ROW_BYTES = 128  # narrower rows take far less time to decode than to fit
NARROW_BYTES, WIDE_BYTES = 2**26, 2**30  # the most that is held of such rows
OBJECT_BYTES = 128  # allowed for a value of text, whose size no type states
PROBES = 64  # of such values in a block, to see whether that is enough
VIEWED_SHARE = 0.8  # of an array, that a view must show to keep all of it in memory


def held_bytes(table: Table, resources: Resources) -> int:
    """The size of the table's lazy arrays if there is room to hold them, and otherwise zero."""
    if any(f.unread and f.layout.picks and f.array.dtype.hasobject for f in table.fields):
        return 0  # text that was left out would be held too, and may be of any length
    nbytes = sum(f.array.size * _value_bytes(f.array.dtype) for f in table.fields if f.lazy)
    return nbytes if nbytes <= _room(nbytes / max(table.size, 1), resources) else 0


def held(table: Table, resources: Resources) -> Table:
    """The same columns, read now. Like a bundled table, it is for reading only."""
    chunks = table.chunks(block_rows(table.size, table.row_bytes, resources), split=False)
    table = bundled(table)
    arrays = [field.as_dask(chunks) for field in table.fields if field.unread]
    done = map(of_blocks, arrays, _read("Reading", arrays, math.inf, resources))
    fields = [replace(f, array=next(done), held=True) if f.unread else f for f in table.fields]
    return table.with_fields(fields)


def counted(fields: Sequence[Field], memory: int | None) -> list[Field]:
    """Fields of one axis, with known lengths. Rows that are read for this are held, if they fit."""
    unknown = [field.array for field in fields if _uncounted(field)]
    if not unknown:
        return list(fields)
    resources = Resources.detect(memory)
    arrays = [array.rechunk({1: -1}) if array.ndim > 1 else array for array in unknown]
    lazy = (field.array for field in fields if field.lazy)
    row_bytes = sum(math.prod(a.shape[1:]) * _value_bytes(a.dtype) for a in lazy)
    most_rows = _room(row_bytes, resources) / row_bytes
    found = zip(arrays, _read("Counting", arrays, most_rows, resources), strict=True)
    return [_measured(field, *next(found)) if _uncounted(field) else field for field in fields]


def _uncounted(field: Field) -> bool:
    return math.isnan(field.array.shape[0])


def _measured(field: Field, array: da.Array, blocks: list[Any]) -> Field:
    array = with_lengths(array, map(len, blocks))
    if any(isinstance(block, range) for block in blocks):
        return replace(field, array=array)
    return replace(field, array=of_blocks(array, blocks), held=True)


def _room(row_bytes: float, resources: Resources) -> float:
    most = WIDE_BYTES if row_bytes >= WIDE_ROW_BYTES else NARROW_BYTES
    return 0 if resources.remote else min(most, resources.memory / 8)


def _value_bytes(dtype: np.dtype[Any]) -> int:
    if dtype.names:
        return sum(_value_bytes(dtype[name]) for name in dtype.names)
    return OBJECT_BYTES if dtype.hasobject else dtype.itemsize


def _read(
    label: str, arrays: Sequence[da.Array], most_rows: float, resources: Resources
) -> list[list[Any]]:
    """The blocks of each array; just a ``range`` for any that takes over its share of room."""
    groups = [
        [task(_kept, block, most_rows / len(blocks)) for block in blocks.values()]
        for blocks in delayed_blocks(arrays)
    ]
    results = iter(resources.compute(label, *itertools.chain(*groups)) if groups else ())
    return [[next(results) for _ in group] for group in groups]


def _kept(block: Any, most_rows: float) -> Any:
    block = unmasked(block)
    if most_rows < math.inf and (len(block) >= most_rows or _has_long_text(block)):
        return range(len(block))
    whole = block.base if isinstance(block.base, np.ndarray) else block
    whole_rows = block.flags.c_contiguous and block.shape[1:] == whole.shape[1:]
    return block if whole_rows or block.nbytes >= VIEWED_SHARE * whole.nbytes else block.copy("K")


def _has_long_text(block: Any) -> bool:
    columns = [block[name] for name in block.dtype.names or ()] or [block]
    probes = (c.flat[:: 1 + c.size // PROBES] for c in columns if c.dtype.hasobject)
    return any(sum(map(sys.getsizeof, some)) > OBJECT_BYTES * len(some) for some in probes)
