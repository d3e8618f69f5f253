"""Rows in a random order that depends only on the seed and on their positions."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
from dask.delayed import Delayed

from ..core.arrays import Block, Indices, concatenate
from ..core.hashing import position_keys
from ..execution.resources import Resources
from ..execution.tasks import task
from ..storage.workspace import Workspace
from .routing import MOST_BUCKETS, route
from .rows import Rows

BUCKETS_PER_RANGE = 8  # a range reads whole buckets, so finer ones waste less at its ends


def random_ranges(
    rows: Rows,
    counts: Indices,
    bounds: Indices,
    salt: np.uint64,
    workspace: Workspace,
    resources: Resources,
) -> list[Delayed]:
    """The blocks between consecutive ``bounds`` of the shuffled rows.

    ``counts`` has the size of each of the blocks in ``rows``.
    """
    if rows.table.shuffled:
        blocks = rows.map()
        return [
            task(_cut, blocks[first:last], span) for first, last, span in _covering(counts, bounds)
        ]
    n_buckets = min(MOST_BUCKETS, BUCKETS_PER_RANGE * (len(bounds) - 1))
    assign, nbytes = partial(_assign, salt, n_buckets), counts.sum() * rows.table.row_bytes
    buckets = route(rows, assign, n_buckets, nbytes, workspace, resources)
    return [
        buckets.apply(_shuffled, first, last, salt, span)
        for first, last, span in _covering(buckets.counts, bounds)
    ]


def _covering(counts: Indices, bounds: Indices) -> list[tuple[int, int, slice]]:
    """For each range, the run of pieces that holds it, and its place in their concatenation."""
    starts = np.concatenate([[0], counts.cumsum()])
    covers = []
    for start, stop in itertools.pairwise(bounds.tolist()):
        first = min(int(np.searchsorted(starts, start, side="right")), len(counts)) - 1
        last = max(int(np.searchsorted(starts, stop)), first + 1)
        covers.append((first, last, slice(start - starts[first], stop - starts[first])))
    return covers


def _cut(blocks: Sequence[Block], span: slice) -> Block:
    return concatenate(blocks).take(span)


def _assign(salt: np.uint64, n_buckets: int, block: Block) -> tuple[Block, Indices]:
    leading = (position_keys(block.position, salt) >> np.uint64(32)).astype(np.int64)
    return block, (leading * n_buckets) >> 32


def _shuffled(block: Block, salt: np.uint64, span: slice) -> Block:
    return block.take(np.argsort(position_keys(block.position, salt))[span])
