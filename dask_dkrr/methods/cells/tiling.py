"""A small tree of cuts that divides space into overlapping tiles."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ...core.record import record
from ...storage.parts import loaded

FEWEST_SAMPLE_ROWS = 32
MOST_HALO = 0.06  # of a node's rows, on each side of its cut
MOST_HALO_IN_ALL = 0.3  # over all levels, which keeps the copies of a row below two on average


@record("tiling")
@dataclass(frozen=True, eq=False)
class Tiling:
    """Node ``i`` has the children ``2i + 1`` and ``2i + 2``; one with no direction is a tile.

    Along its direction a node has four marks. Rows between the outer ones are fitted by both
    children, and predictions pass smoothly from one child to the other between the inner ones.
    """

    directions: Matrix
    marks: Matrix

    @classmethod
    def of(cls, sample: Matrix, depth: int, cell_share: float) -> "Tiling":
        """Halve ``sample`` ``depth`` times. A cell holds about ``cell_share`` of all rows."""
        nodes, d = 2 ** (depth + 1) - 1, sample.shape[1]
        tiling = cls(np.zeros((nodes, d)), np.zeros((nodes, 4)))
        skew = np.random.default_rng(0).normal(size=d) / 100 / np.sqrt(d)

        def cut(node: int, rows: Matrix, level: int) -> None:
            if level == depth:
                return
            # Slightly askew, so that no line of a grid lies along the cut.
            direction = _widest_direction(rows) + skew
            along = rows @ direction
            distinct = np.unique(along)
            if len(distinct) < FEWEST_SAMPLE_ROWS:
                return
            halo = min((cell_share * 2**level) ** (1 / d), MOST_HALO, MOST_HALO_IN_ALL / depth)
            half = max(1, round(halo * len(distinct) / 2))
            ranks = len(distinct) // 2 + half * np.array([-2, -1, 1, 2])
            marks = 0.618 * distinct[ranks - 1] + 0.382 * distinct[ranks]  # clear of all rows
            tiling.directions[node], tiling.marks[node] = direction, marks
            cut(2 * node + 1, rows[along < marks[3]], level + 1)
            cut(2 * node + 2, rows[along > marks[0]], level + 1)

        cut(0, sample, 0)
        return tiling

    def tiles(self) -> list[int]:
        """The nodes that are tiles, in the order of their numbers."""
        is_cut = np.abs(self.directions).max(axis=1) > 0
        nodes = np.arange(len(is_cut))
        return np.flatnonzero(~is_cut & ((nodes == 0) | is_cut[(nodes - 1) // 2])).tolist()

    def members(self, X: Matrix) -> Iterator[tuple[int, Indices, Vector]]:
        """Each tile's node, the rows that it is fitted on, and ones."""
        return self._descend(X, 0, np.arange(len(X)), np.ones(len(X)), False)

    def copies(self, X: Matrix) -> tuple[Indices, Indices]:
        """The rows once for each tile that is fitted on them, and the number of that tile."""
        nodes, members, _ = zip((0, np.arange(0), None), *self.members(X), strict=True)
        numbers = np.searchsorted(self.tiles(), nodes)
        return np.concatenate(members), np.repeat(numbers, list(map(len, members)))

    def blend(self, X: Matrix) -> Iterator[tuple[int, Indices, Vector]]:
        """Each tile's node, the rows that it predicts, and its share in them."""
        return self._descend(X, 0, np.arange(len(X)), np.ones(len(X)), True)

    def blended(
        self,
        X: Matrix,
        tiles: Mapping[int, Any],
        columns: int,
        local: Callable[[Any, Matrix], Matrix],
    ) -> Matrix:
        """The blend of ``local(tile, rows)``, for tiles that may be stored."""
        out = np.zeros((len(X), columns))
        for node, rows, shares in self.blend(X):
            out[rows] += shares[:, None] * local(loaded(tiles[node]), X.take(rows, axis=0))
        return out

    def _descend(
        self, X: Matrix, node: int, rows: Indices, shares: Vector, blending: bool
    ) -> Iterator[tuple[int, Indices, Vector]]:
        if not len(rows):
            return
        if not self.directions[node].any():
            yield node, rows, shares
            return
        along, marks = X.take(rows, axis=0) @ self.directions[node], self.marks[node]
        if blending:
            ramp = ((along - marks[1]) / (marks[2] - marks[1])).clip(0, 1)
            right = ramp * ramp * (3 - 2 * ramp)
            sides = 1 - right, right
        else:
            sides = along < marks[3], along > marks[0]
        for child, side in enumerate(sides, 2 * node + 1):
            taken = np.flatnonzero(side)
            yield from self._descend(X, child, rows[taken], shares[taken] * side[taken], blending)


def _widest_direction(rows: Matrix) -> Vector:
    low, high = np.quantile(rows, [0.01, 0.99], axis=0)
    tamed = rows.clip(low, high)
    tamed -= tamed.mean(axis=0)
    direction = np.linalg.eigh(tamed.T @ tamed)[1][:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()])
