"""Tiles of local fits, blended over a coarse global one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ...core.record import record
from ...kernels.expansion import Expansion
from ...kernels.radial import Frame
from ...solvers.draws import Draws
from ...solvers.model import LeftOut, Model
from ...solvers.neighbours import compact_groups
from ...solvers.patchwork import Patchwork
from ...storage.parts import Stored
from .tiling import Tiling

PLACES = 64  # into which the rows of a call are sorted


@record("tile")
@dataclass(frozen=True, eq=False)
class Tile:
    patchwork: Patchwork
    coefficients: Matrix


@record("cells")
@dataclass(frozen=True, eq=False)
class Cells(Model):
    frame: Frame
    tiling: Tiling
    tiles: dict[int, Tile | Stored[Tile]]
    coarse: Expansion | None
    n_targets: int
    entries_per_prediction: float = 0.0

    def predict(self, X: Matrix) -> Matrix:
        out = self._blended(X, self.n_targets, lambda t, Z: t.patchwork.predict(Z, t.coefficients))
        return out if self.coarse is None else out + self.coarse.predict(X)

    def variance(self, X: Matrix, part: int = 0, parts: int = 1) -> Vector:
        local = self._blended(X, 1, lambda t, Z: t.patchwork.variance(Z, part, parts)[:, None])
        return local[:, 0]

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        return self._blended(X, draws.count, lambda tile, Z: tile.patchwork.errors(Z, draws))

    def left_out(self, X: Matrix) -> LeftOut:
        def local(tile: Tile, Z: Matrix) -> Matrix:
            return np.column_stack(tile.patchwork.left_out(Z, tile.coefficients))

        found = self._blended(X, self.n_targets + 1, local)
        return LeftOut(found[:, :-1], np.ones(len(X)), found[:, -1])

    def variance_terms(self, X: Matrix, parts: int) -> list[Callable[[], Vector]]:
        """In many dimensions even nearby rows need most cells' factors. These terms share none."""
        return [partial(self.variance, X, part, parts) for part in range(parts)]

    def districts(self, with_std: bool) -> Callable[[Matrix], Indices] | None:
        """What numbers rows by the tile that they must read, or the cells that they must factor."""
        if with_std:
            return partial(_place_numbers, self.frame, self.tiling)
        stored = any(isinstance(tile, Stored) for tile in self.tiles.values())
        return partial(_tile_numbers, self.frame, self.tiling) if stored else None

    def _blended(self, X: Matrix, columns: int, local: Callable[[Tile, Matrix], Matrix]) -> Matrix:
        return self.tiling.blended(self.frame.scale(X), self.tiles, columns, local)


def _tile_numbers(frame: Frame, tiling: Tiling, X: Matrix) -> Indices:
    numbers = np.zeros(len(X), np.uint16)  # which get a radix sort
    for number, (_, rows, _) in enumerate(tiling.blend(frame.scale(X))):
        numbers[rows] = number
    return numbers


def _place_numbers(frame: Frame, tiling: Tiling, X: Matrix) -> Indices:
    places = compact_groups(frame.scale(X).clip(-1e100, 1e100), PLACES)
    return places + PLACES * _tile_numbers(frame, tiling, X).astype(np.intp)
