"""A table as a stream of blocks of clean rows."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ..core.arrays import Block, Indices, Vector, concatenate
from ..execution.resources import Resources
from ..execution.tasks import Reduction, identity, label, shared, task, tree_reduce
from ..features.footprint import Place
from ..features.schema import Features
from ..tables.bundles import bundled
from ..tables.chunks import Chunks, Region, regions
from ..tables.columns import Columns, Shape, as_numbers, missing_values
from ..tables.table import Layout, Table

BLOCK_BYTES = 2**24
MOST_BLOCKS = 2**12  # beyond this, blocks grow as far as memory allows, and the graph does not
BLOCK_COPIES = 6  # the most copies of a block that a task holds: raw, clean, and sorted
FEWEST_BLOCK_ROWS = 4096
CHANGED = (
    "The data has changed or vanished since the fit first read it. Restore it, or wait until it is "
    "written, and run again. Data drawn at random must have a seed."
)

Step = Callable[[Any], Block]


def block_bytes(data_bytes: float, memory: float) -> float:
    """The size of a block, for a task that may use this much memory."""
    return min(max(BLOCK_BYTES, data_bytes / MOST_BLOCKS), memory / BLOCK_COPIES / 2)


def block_rows(size: int, row_bytes: int, resources: Resources) -> int:
    """How many rows to a block: few enough for memory, and for every thread to get some."""
    most = block_bytes(size * row_bytes, resources.memory_per_task)
    blocks = resources.balanced(size * row_bytes / most)
    fewest = min(FEWEST_BLOCK_ROWS, math.ceil(most / row_bytes))
    return max(fewest, math.ceil(size / blocks))


def block_chunks(table: Table, resources: Resources, whole_chunks: bool = False) -> Chunks:
    """With ``whole_chunks``, none of the caller's chunks is divided between blocks."""
    rows = block_rows(table.size, table.row_bytes, resources)
    if whole_chunks and not all(table.native_chunks()):
        return table.caller_chunks()
    # Partitions with text are not joined, as it may be far larger than the numbers made of it.
    texts = any(f.unread and f.array.dtype.names and f.array.dtype.hasobject for f in table.fields)
    return table.chunks(rows, merge=not texts, split=not whole_chunks)


@dataclass(frozen=True)
class Reader:
    """Turns the pieces of a table's fields in one region into numbers."""

    features: Features
    layouts: tuple[tuple[Layout, ...], ...]  # of the features, the targets and the weights
    shape: tuple[int, ...]
    keeps_gaps: bool = False

    @classmethod
    def of(cls, table: Table, features: Features, keeps_gaps: bool = False) -> "Reader":
        roles = (table.features, table.targets, table.weights)
        layouts = tuple(tuple(field.layout for field in fields) for fields in roles)
        return cls(features, layouts, table.shape, keeps_gaps)

    def columns(self, pieces: Sequence[Any]) -> list[Columns]:
        """The columns of the features, of the targets and of the weights."""
        remaining, ndim = iter(pieces), len(self.shape)
        roles = [[each.columns(next(remaining), ndim) for each in role] for role in self.layouts]
        return [role[0] if len(role) == 1 else list(itertools.chain(*role)) for role in roles]

    def block(self, region: Region, pieces: Sequence[Any]) -> Block:
        """The rows that have all features, a positive weight and, if there are targets, one."""
        shape = tuple(run.stop - run.start for run in region)
        features, targets, weights = self.columns(pieces)
        firsts = (role[0] for role in (features, targets, weights) if len(role))
        if len(shape) == 1 and any(len(column) not in (1, *shape) for column in firsts):
            raise OSError(CHANGED)  # a partition has other rows than when it was counted
        names = [name for layout in self.layouts[1] for name in layout.names]
        positions = _positions(region, self.shape)
        X = self.features.encode(features, shape, positions if len(targets) else None)
        y = as_numbers(targets, names, shape)
        w = _checked_weights(weights, shape) if len(weights) else np.ones(len(X))
        block = Block(X, y, w, positions)
        unusable = [~(w > 0)] if len(weights) else []
        missing = missing_values(X, self.features.coordinate_names)
        if missing is not None and not self.keeps_gaps:
            unusable.append(reduce(np.logical_or, missing.T))
        if (missing := missing_values(y, names)) is not None:
            unusable.append(reduce(np.logical_and, missing.T))
        if unusable and (dropped := reduce(np.logical_or, unusable)).any():
            return block.take(~dropped)
        return block


def _checked_weights(columns: Columns, shape: Shape) -> Vector:
    weights = as_numbers(columns, ["sample_weight"], shape)
    missing_values(weights, ["sample_weight"])
    if (weights < 0).any():
        raise ValueError("sample_weight or errors has negative values. Use NaN to leave a row out.")
    return weights[:, 0]


def _positions(region: Region, shape: tuple[int, ...]) -> Indices:
    positions = np.arange(region[0].start, region[0].stop)
    for run, n in zip(region[1:], shape[1:], strict=True):
        positions = (positions[:, None] * n + np.arange(run.start, run.stop)).ravel()
    return positions


@dataclass(frozen=True)
class Rows:
    """Blocks that are read afresh by each pass, in the same task that uses them."""

    table: Table
    sources: list[tuple[Callable[..., Block], tuple[Any, ...]]]
    steps: tuple[Step, ...] = ()
    place: Place | None = None  # what a survey maps; only of the rows as they are read
    history: tuple[Any, ...] = ()  # how the sources were cut, and the steps that they have had

    @property
    def recipe(self) -> tuple[Any, ...]:
        """What tells these rows from all others that one fit makes of its tables."""
        return *self.history, *self.steps

    @classmethod
    def of(
        cls,
        table: Table,
        features: Features,
        resources: Resources,
        whole_chunks: bool = False,
        keeps_gaps: bool = False,
    ) -> "Rows":
        chunks = block_chunks(table, resources, whole_chunks)
        return cls.in_chunks(table, features, chunks, keeps_gaps)

    @classmethod
    def in_chunks(
        cls, table: Table, features: Features, chunks: Chunks, keeps_gaps: bool = False
    ) -> "Rows":
        source = bundled(table)
        read = Reader.of(source, features, keeps_gaps).block
        located = zip(regions(chunks), source.pieces(chunks), strict=True)
        history = chunks, bool(table.targets)
        return cls(table, [(read, where) for where in located], (), features.place, history)

    def then(self, step: Step) -> "Rows":
        return replace(self, steps=(*self.steps, step), place=None)

    def map(self, function: Callable[..., Any] = identity, *arguments: Any) -> list[Delayed]:
        """``function(block, *arguments)`` for each block."""
        # A large step holds a model or many positions, which the graph must hold only once.
        steps = (
            shared(self.steps) if any(hasattr(step, "is_large") for step in self.steps) else None
        )
        return [
            task(
                _apply,
                (read, len(source), function),
                self.steps if steps is None else steps,
                *source,
                *arguments,
                name=label(function),
                recipe=(self, number, function, arguments),
            )
            for number, (read, source) in enumerate(self.sources)
        ]

    def held(self, resources: Resources) -> "Rows":
        """The same rows, read once and kept in the workers' memory."""
        blocks = resources.persist("Reading", *self.map())
        return Rows(
            self.table, [(identity, (block,)) for block in blocks], (), self.place, self.recipe
        )

    def gathered(self, keep: Step) -> Reduction:
        """What ``keep`` leaves of all blocks, in input order."""
        return tree_reduce(_in_order, self.map(_kept, shared(keep)))

    def by_chunk(self) -> list[Delayed]:
        """For each block, its rows in the order of the caller's chunks, and the chunks' bounds."""
        edges = [np.cumsum(sizes) for sizes in self.table.caller_chunks()]
        return self.map(_by_chunk, shared((self.table.shape, edges)))


def _kept(block: Block, keep: Step) -> Block:
    return keep(block)


def _in_order(blocks: list[Block]) -> Block:
    block = concatenate(blocks)
    return block.take(np.argsort(block.position))


def _by_chunk(block: Block, grid: tuple[tuple[int, ...], list[Indices]]) -> tuple[Block, Indices]:
    shape, edges = grid
    along = zip(edges, np.unravel_index(block.position, shape), strict=True)
    places = tuple(np.searchsorted(ends, index, side="right") for ends, index in along)
    chunk = np.ravel_multi_index(places, tuple(map(len, edges)))
    counts = np.unique(chunk, return_counts=True)[1]
    return block.take(np.argsort(chunk, kind="stable")), np.concatenate([[0], counts.cumsum()])


def _apply(recipe: tuple[Any, ...], steps: tuple[Step, ...], *arguments: Any) -> Any:
    read, n_source, function = recipe
    block = read(*arguments[:n_source])
    for step in steps:
        block = step(block)
    return function(block, *arguments[n_source:])
