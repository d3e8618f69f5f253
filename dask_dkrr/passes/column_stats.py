"""What some columns hold, learnt in bounded memory and whatever their chunks."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Vector
from ..execution.resources import Resources
from ..execution.tasks import task, tree_reduce
from ..tables.columns import is_blank
from ..tables.dask_arrays import delayed_blocks
from ..tables.table import Layout, Table
from .rows import block_chunks

SAMPLED_VALUES = 1024


@dataclass(frozen=True)
class ColumnStats:
    """The extremes of numbers or dates; of anything else, the rows that have each value.

    Only the values with the lowest hashes are kept, so their counts are exact and a fair sample.
    """

    extremes: list[Any]
    counts: dict[Any, int]

    @property
    def values(self) -> Vector:
        return np.fromiter(self.counts, object) if self.counts else np.array(self.extremes)

    @property
    def levels(self) -> float:
        """How many values there are: of many, judged by how low the lowest hashes lie."""
        if len(self.counts) < SAMPLED_VALUES / 2:  # a few of those kept may have been blanks
            return len(self.counts)
        return (SAMPLED_VALUES - 1) * 2.0**64 / float(_hashes(self.values).max())


def column_stats(table: Table, names: Collection[str], read: bool) -> dict[str, ColumnStats]:
    """Columns in memory are looked at directly. The rest take one pass, if ``read`` allows it."""
    found: dict[str, ColumnStats] = {}
    fields = table.only(names).features
    for field in fields:
        if not field.lazy:
            found |= _count(field.layout, field.categorical, field.array)
    if read and (lazy := [field for field in fields if field.lazy]):
        resources = Resources.detect()
        chunks = block_chunks(table, resources)
        arrays = delayed_blocks([field.as_dask(chunks) for field in lazy])
        counts = [
            [task(_count, field.layout, field.categorical, block) for block in blocks.values()]
            for field, blocks in zip(lazy, arrays, strict=True)
        ]
        for some in resources.compute("Inspecting", *(tree_reduce(_merge, c) for c in counts)):
            found |= some
    return found


def _count(layout: Layout, categorical: Collection[str], piece: Any) -> dict[str, ColumnStats]:
    columns = zip(layout.names, layout.columns(piece, 0), strict=True)
    return {name: _of_column(name, values.ravel(), name in categorical) for name, values in columns}


def _of_column(name: str, column: Vector, categorical: bool) -> ColumnStats:
    if column.dtype.kind in "biufmM" and not categorical:
        return ColumnStats(_extremes(column), {})
    try:
        codes, distinct = pd.factorize(column.astype(object))
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} cannot be a feature ({error}): each argument must be a string, a "
            "date or a number. Convert it, or drop it."
        ) from None
    return ColumnStats([], _lowest(distinct, np.bincount(codes + 1)[1:]))


def _merge(parts: list[dict[str, ColumnStats]]) -> dict[str, ColumnStats]:
    return {name: _merged([part[name] for part in parts]) for name in parts[0]}


def _merged(parts: Sequence[ColumnStats]) -> ColumnStats:
    counts: Counter[Any] = sum((Counter(part.counts) for part in parts), Counter())
    extremes = _extremes(np.array([value for part in parts for value in part.extremes]))
    return ColumnStats(
        extremes, _lowest(np.fromiter(counts, object), np.array(list(counts.values())))
    )


def _extremes(values: Vector) -> list[Any]:
    extremes = [np.fmin.reduce(values), np.fmax.reduce(values)] if len(values) else []
    return [value for value in extremes if not is_blank(value)]


def _hashes(distinct: Vector) -> Vector:
    return pd.util.hash_array(np.fromiter(map(str, distinct), object), categorize=False)


def _lowest(distinct: Vector, counts: Vector) -> dict[Any, int]:
    lowest = np.argsort(_hashes(distinct))[:SAMPLED_VALUES]
    return {distinct[i]: int(counts[i]) for i in lowest if not is_blank(distinct[i])}
