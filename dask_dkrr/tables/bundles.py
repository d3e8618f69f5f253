"""Many Dask variables as a few wide arrays, since each array costs tasks in every block."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from ..execution.tasks import unique_key
from .columns import unmasked
from .table import Field, Layout, Table, names_of

FEWEST_COLUMNS = 4  # with fewer, the copy costs more than the tasks
MOST_BYTES = 2**26  # in a chunk of a bundle


def bundled(table: Table) -> Table:
    """The same columns in the same order, for reading only: they lose their attributes."""
    features, targets = (list(_bundles(role)) for role in (table.features, table.targets))
    return replace(table, features=features, targets=targets)


def _bundles(fields: Sequence[Field]) -> Iterator[Field]:
    for form, alike in itertools.groupby(fields, _form):
        run = list(alike)
        chunk_bytes = run[0].array.itemsize * np.prod(run[0].array.chunksize) if form else np.inf
        width = int(min(len(run), MOST_BYTES // max(chunk_bytes, 1)))
        if width < FEWEST_COLUMNS:
            yield from run
        else:
            yield from (_bundle(run[start : start + width]) for start in range(0, len(run), width))


def _form(field: Field) -> tuple[Any, ...] | None:
    """What the fields of a bundle have in common; None for a field that stays alone."""
    array, layout = field.array, field.layout
    plain = isinstance(array, da.Array) and array.dtype.kind in "iuf" and not layout.wide
    return (layout.axes, array.chunks, array.dtype) if plain and array.size > 0 else None


def _bundle(fields: Sequence[Field]) -> Field:
    first = fields[0]
    axes = tuple(range(first.array.ndim + 1))
    array = da.blockwise(
        _side_by_side,
        axes,
        *itertools.chain(*((field.array, axes[:-1]) for field in fields)),
        name=unique_key("bundle"),
        new_axes={axes[-1]: len(fields)},
        align_arrays=False,
        meta=np.empty((0,) * len(axes), first.array.dtype),
    )
    return Field(array, Layout(names_of(fields), first.layout.axes, wide=True))


def _side_by_side(*pieces: Any) -> Any:
    return np.moveaxis(np.stack([unmasked(piece) for piece in pieces]), 0, -1)
