"""Exact fits on overlapping cells, blended into a continuous surface.

Everything here takes rows that the kernel has already scaled.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Block, Indices, Matrix, Vector, even_bounds
from ..core.record import record
from ..kernels.base import Kernel
from ..linalg import backends
from .cutting import CellShape, cut_into_cells
from .neighbours import grouped, nearest, search_tree
from .ridge import factor_kernel, solve_groups
from .variance import unexplained

TIE_SHARE = 0.25  # centres whose squared distance is within this share of the nearest's are tied


class Blend(NamedTuple):
    """Pairs of a query and a cell, sorted by cell, with weights that sum to one for each query."""

    cells: Indices
    bounds: Indices
    queries: Indices
    weights: Vector

    def share(self, part: int, parts: int) -> "Blend":
        """The pairs of one of several runs of the cells."""
        first, stop = even_bounds(len(self.cells), parts)[part : part + 2]
        bounds = self.bounds[first : stop + 1]
        queries, weights = (each[bounds[0] : bounds[-1]] for each in (self.queries, self.weights))
        return Blend(self.cells[first:stop], bounds - bounds[0], queries, weights)


@record("patchwork")
@dataclass(frozen=True, eq=False)
class Patchwork:
    """Rows, each with its own ridge, and the cells that they belong to."""

    kernel: Kernel
    rows: Matrix
    ridge: Vector
    centres: Matrix
    members: Indices
    bounds: Indices
    blended: int  # the number of cells that a prediction uses

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        block: Block,
        ridge: float,
        shape: CellShape,
        seed: int,
        threads: int = 1,
    ) -> "Patchwork":
        centres, members, bounds = cut_into_cells(block.X, shape, seed, threads)
        cells = centres, members.astype(np.int32), bounds, shape.blend
        return cls(kernel, block.X, ridge / block.w, *cells)

    def share(self, part: int, parts: int) -> Indices:
        """The cells in one of several runs of about equal work."""
        work = np.cumsum((np.diff(self.bounds) + 50.0) ** 3)
        return np.flatnonzero(np.ceil(work / work[-1] * parts) == part + 1)

    def solve(self, y: Matrix, cells: Indices) -> tuple[Matrix, float]:
        """The coefficients of these cells' members, and the jitter added."""
        return solve_groups(self.kernel, self.rows, y, self.ridge, *self._groups(cells))

    def _groups(self, cells: Indices) -> tuple[Indices, Indices]:
        """The members of these cells alone, and their bounds."""
        sizes = np.diff(self.bounds)[cells]
        bounds = np.concatenate([[0], sizes.cumsum()])
        if len(cells) and cells[-1] - cells[0] == len(cells) - 1:
            members = self.members[self.bounds[cells[0]] : self.bounds[cells[-1] + 1]]
        else:
            shifts = np.repeat(self.bounds[cells] - bounds[:-1], sizes)
            members = self.members[np.arange(bounds[-1]) + shifts]
        return members.astype(np.intp), bounds

    def predict(self, X: Matrix, coefficients: Matrix) -> Matrix:
        cells, spans, queries, weights = self.blend(X, self.blended)
        bounds = self.bounds[cells[:, None] + [0, 1]]
        entries = np.diff(spans) @ np.diff(bounds)[:, 0]
        on = backends.for_work(entries - len(self.members))  # the whole tile must be sent
        fits = self.rows, self.members, coefficients, bounds, self.centres[cells]
        return on.blended_products(self.kernel.form.profile, X, queries, weights, spans, *fits)

    def variance(self, X: Matrix, part: int = 0, parts: int = 1) -> Vector:
        """The nearest cell's posterior variance, or the term of it that some of the cells give.

        A cell's factor is made again, not stored.
        """
        cells, spans, queries, weights = self.blend(X, 1).share(part, parts)
        (members, bounds), each = self._groups(cells), X[queries]
        fits, on = (
            (self.rows, self.ridge, members, bounds),
            backends.for_work(np.sum(np.diff(bounds) ** 2.0)),
        )
        values, unsolved = on.variances(self.kernel.form.profile, *fits, each, spans)
        for cell in np.flatnonzero(unsolved):
            own, span = members[bounds[cell] : bounds[cell + 1]], slice(*spans[cell : cell + 2])
            factor, _ = factor_kernel(self.kernel, self.rows[own], self.ridge[own])
            values[span] = unexplained(self.kernel, self.rows[own], factor, each[span])
        return np.bincount(queries, weights * values, len(X))

    def blend(self, X: Matrix, overlap: int) -> Blend:
        """Weights ``(1/d - 1/R)²`` for the centres within ``R`` of each query.

        ``R`` is the distance to the first centre beyond the ``overlap`` nearest. If that tied with
        the nearest, all weights would vanish and the surface jump, so ``R`` keeps a margin.
        """
        X, count = X.clip(-1e100, 1e100), len(self.centres)
        overlap = min(overlap, max(count // 2, 1))  # else the farthest cells would have a say
        pending, wanted, found = np.arange(len(X)), overlap + 1, []
        while len(pending):
            distances, cells = nearest(self._tree, X[pending], wanted)
            closest = distances[:, :1]
            margin = np.minimum(TIE_SHARE * closest**2, self._largest_margin)
            radius = np.maximum(distances[:, [overlap]], np.sqrt(closest**2 + margin))
            settled = distances[:, -1] >= radius[:, 0]
            distances, radius = np.minimum(distances, 1e150) + 1e-150, radius + 1e-150
            weights = (np.maximum(1 - distances / radius, 0) * distances[:, :1] / distances) ** 2
            weights[:, 0] += 1e-300  # so far away that rounding ties all centres
            weights /= weights.sum(axis=1, keepdims=True)
            used = (weights > 0) & settled[:, None] & (cells < count)
            found.append((pending[used.nonzero()[0]], cells[used], weights[used]))
            pending, wanted = pending[~settled], min(4 * wanted, count + 1)
        queries, cells, weights = map(np.concatenate, zip(*found, strict=True))
        order, bounds = grouped(cells, count)
        touched = np.flatnonzero(np.diff(bounds))
        return Blend(
            touched, np.append(bounds[touched], len(order)), queries[order], weights[order]
        )

    @cached_property
    def _tree(self) -> cKDTree:
        return search_tree(self.centres)

    @cached_property
    def _largest_margin(self) -> float:
        """Bounds the number of tied cells far from the data."""
        return TIE_SHARE * float(np.median(nearest(self._tree, self.centres, 2)[0][:, 1] ** 2))
