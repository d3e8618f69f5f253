"""A few numbers by which a block of rows is known again."""

from typing import NamedTuple

import numpy as np

from .arrays import Block, Indices, Matrix, Vector
from .compiler import compiled
from .hashing import _mix
from .record import record

TOLERANCE = 1e-7  # rows that are computed anew may be rounded differently


@record("checksum")
class Checksum(NamedTuple):
    """``totals`` tell cheaply if the rows have changed; ``digest`` covers each of their bits.

    The sum of the blocks' digests does not depend on how the rows are cut into blocks.
    """

    totals: Vector
    digest: int

    @classmethod
    def of(cls, block: Block, digest: bool) -> "Checksum":
        parts = block.X, block.y, block.w[:, None]
        totals = np.concatenate([[block.size], *map(_totals, parts)])
        if not digest:
            return cls(totals, 0)
        keys = block.position.astype(np.uint64)
        for part in parts:
            _absorb(keys, part.view(np.uint64))
        return cls(totals, int(keys.sum()))

    def matches(self, block: Block) -> bool:
        return np.allclose(Checksum.of(block, False).totals, self.totals, TOLERANCE, 0)


@compiled
def _totals(values: Matrix) -> Vector:
    totals = np.empty(values.shape[1])
    for k in range(len(totals)):
        totals[k] = 0.0
    for start in range(0, len(values), 256):  # a run stays in the cache for all of its columns
        for k in range(len(totals)):
            total = 0.0
            for i in range(start, min(start + 256, len(values))):
                total += 0.0 if np.isnan(values[i, k]) else abs(values[i, k])
            totals[k] += total
    return totals


@compiled
def _absorb(keys: Indices, words: Matrix) -> None:
    for i in range(len(keys)):
        key = keys[i]
        for k in range(words.shape[1]):
            key = _mix(key + np.uint64(0x9E3779B97F4A7C15)) ^ words[i, k]
        keys[i] = _mix(key)
