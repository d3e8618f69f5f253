"""The array types that cross every layer."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .record import record

Matrix = NDArray[Any]
Vector = NDArray[Any]
Indices = NDArray[Any]


@record("block")
class Block(NamedTuple):
    """Rows of features, targets and positive weights, with each row's position in the input."""

    X: Matrix
    y: Matrix
    w: Vector
    position: Indices

    @property
    def size(self) -> int:
        return len(self.w)

    def take(self, which: Indices | slice) -> "Block":
        if isinstance(which, slice):
            return Block(*(part[which] for part in self))
        which = np.flatnonzero(which) if which.dtype == bool else which
        return Block(*(part.take(which, axis=0) for part in self))

    def at(self, positions: Indices) -> "Block":
        """Those of the rows that have one of these positions."""
        return self.take(np.isin(self.position, positions))

    def split(self, parts: int) -> list["Block"]:
        bounds = even_bounds(self.size, parts)
        return [self.take(slice(*pair)) for pair in itertools.pairwise(bounds)]

    def with_targets(self, y: Matrix) -> "Block":
        return self._replace(y=y)

    def warped(self, warp: Callable[[Matrix], Matrix]) -> "Block":
        return self._replace(X=warp(self.X))

    def minus(self, intercept: Vector) -> "Block":
        return self.with_targets(self.y - intercept)

    def for_targets(self, targets: Sequence[int]) -> "Block":
        """The rows that have all of these targets, without the other targets."""
        y = self.y.take(targets, axis=1)
        return self.with_targets(y).take(np.isnan(y).sum(axis=1) == 0)


def concatenate(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return Block(*map(np.concatenate, zip(*blocks, strict=True)))


def even_bounds(total: int, parts: int) -> Indices:
    """The bounds that cut ``total`` items into runs whose sizes differ by at most one."""
    size, longer = divmod(total, parts)
    steps = np.arange(parts + 1)
    return steps * size + np.minimum(steps, longer)
