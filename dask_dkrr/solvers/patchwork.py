"""Exact fits on overlapping cells, blended into a continuous surface.

Everything here takes rows that the kernel has already scaled.
"""

import itertools
import math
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
from .draws import Draws
from .grain import local_stretches
from .left_out import left_out
from .neighbours import grouped, nearest, search_tree
from .ridge import factor_kernel, solve_groups
from .variance import unexplained

TIE_SHARE = 0.25  # centres whose squared distance is within this share of the nearest's are tied
MOST_DRAWN = 2**22  # coefficients of draws that are held at once
SAME_PLACE = 1e-8  # in widths: rows are rounded to less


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
    stretches: Matrix | None = None  # if each cell has a grain of its own, a matrix for each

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

    def own_grain(self, y: Matrix, cells: Indices) -> Matrix:
        """The stretches that these cells' rows favour."""
        rows = Block(self.rows, y, 1 / self.ridge, np.arange(len(y)))
        return local_stretches(self.kernel.form.profile, rows, *self._groups(cells))

    def apart(self, cells: Indices, stretches: Matrix) -> tuple["Patchwork", Indices]:
        """These cells, each with its own stretched copy of its rows, and which rows those are."""
        members, bounds = self._groups(cells)
        rows = _stretched(self.rows[members], self.centres[cells], stretches, bounds)
        each = 0 * self.centres[cells], np.arange(len(rows), dtype=np.int32), bounds
        return Patchwork(self.kernel, rows, self.ridge[members], *each, self.blended), members

    def _groups(self, cells: Indices) -> tuple[Indices, Indices]:
        """The members of these cells alone, and their bounds."""
        sizes = np.diff(self.bounds)[cells]
        bounds = np.concatenate([[0], sizes.cumsum()])
        if len(cells) and cells[-1] - cells[0] == len(cells) - 1:
            members = self.members[self.bounds[cells[0]] : self.bounds[cells[-1] + 1]]
        else:
            members = self.members[_runs(self.bounds[cells], bounds)]
        return members.astype(np.intp), bounds

    def predict(self, X: Matrix, coefficients: Matrix) -> Matrix:
        blend = self.blend(X, self.blended)
        if self.stretches is None:
            return self._products(X, blend, coefficients)
        own, each, pairs = self._unfolded(X, blend)
        places = _runs(self.bounds[blend.cells], own.bounds)
        values = own._products(each, pairs, coefficients[places])
        return np.transpose([np.bincount(blend.queries, column, len(X)) for column in values.T])

    def variance(self, X: Matrix, part: int = 0, parts: int = 1) -> Vector:
        """The nearest cell's posterior variance, or the term of it that some of the cells give.

        A cell's factor is made again, not stored.
        """
        blend = self.blend(X, 1).share(part, parts)
        own, each, pairs = self._unfolded(X, blend)
        return np.bincount(blend.queries, blend.weights * own._variances(each, pairs), len(X))

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        """Draws of the prior, less what the cells would make of noisy rows of them."""
        profile, blend = self.kernel.form.profile, self.blend(X, self.blended)
        out, size = draws.prior(profile, X), np.diff(self.bounds)[blend.cells].sum()
        parts = min(math.ceil(size * draws.count / MOST_DRAWN), len(blend.cells))
        for some in (blend.share(part, parts) for part in range(parts)):
            members, bounds = self._groups(some.cells)
            used, members = np.unique(members, return_inverse=True)
            cells = self.centres[some.cells], members.astype(np.int32), bounds, self.blended
            own = Patchwork(self.kernel, self.rows[used], self.ridge[used], *cells)
            some = some._replace(cells=np.arange(len(some.cells)))
            seen = draws.observed(profile, own.rows, own.ridge)
            out -= own._products(X, some, own.solve(seen, some.cells)[0])
        return out

    def left_out(self, X: Matrix, coefficients: Matrix) -> tuple[Matrix, Vector]:
        """For those that are rows: the prediction's shift, and the variance, if it is left out."""
        shift, surface = np.zeros((len(X), coefficients.shape[1])), self.variance(X)
        distance, row = (each[:, 0] for each in nearest(search_tree(self.rows), X, 1))
        blend = self.blend(X, 1)
        cell = np.empty(len(X), np.intp)
        order = np.argsort(blend.weights, kind="stable")
        cell[blend.queries[order]] = blend.cells.repeat(np.diff(blend.bounds))[order]
        pairs = (
            np.arange(len(self.centres)).repeat(np.diff(self.bounds)) * len(self.rows)
            + self.members
        )
        asked = np.where(distance < SAME_PLACE, cell * len(self.rows) + row, -1)
        wanted, found = np.isin(pairs, asked), np.isin(asked, pairs)
        own = self
        if self.stretches is not None:
            own = self.apart(np.arange(len(self.centres)), self.stretches)[0]
        problem = own.rows, 0 * own.rows[:, :1], own.ridge, own.members, own.bounds, wanted
        variances, order = (
            left_out(self.kernel.form.profile, *problem)[1],
            np.argsort(pairs[wanted]),
        )
        place = order[pairs[wanted][order].searchsorted(asked[found])]
        surface[found] = variances[place]
        shift[found] = -variances[place, None] * coefficients[wanted][place]
        return shift, surface

    def _unfolded(self, X: Matrix, blend: Blend) -> tuple["Patchwork", Matrix, Blend]:
        """The cells in their own grain, with a query for each pair of the blend."""
        each, pairs = X[blend.queries], blend._replace(queries=np.arange(len(blend.queries)))
        if self.stretches is None:
            return self, each, pairs
        cells, stretches = blend.cells, self.stretches[blend.cells]
        each = _stretched(each, self.centres[cells], stretches, blend.bounds)
        return self.apart(cells, stretches)[0], each, pairs._replace(cells=np.arange(len(cells)))

    def _products(self, X: Matrix, blend: Blend, coefficients: Matrix) -> Matrix:
        cells, spans, queries, weights = blend
        bounds = self.bounds[cells[:, None] + [0, 1]]
        entries = np.diff(spans) @ np.diff(bounds)[:, 0]
        on = backends.for_work(entries - len(self.members))  # the whole tile must be sent
        fits = self.rows, self.members, coefficients, bounds, self.centres[cells]
        return on.blended_products(self.kernel.form.profile, X, queries, weights, spans, *fits)

    def _variances(self, each: Matrix, blend: Blend) -> Vector:
        (members, bounds), spans = self._groups(blend.cells), blend.bounds
        fits = self.rows, self.ridge, members, bounds
        on = backends.for_work(np.sum(np.diff(bounds) ** 2.0))
        values, unsolved = on.variances(self.kernel.form.profile, *fits, each, spans)
        for cell in np.flatnonzero(unsolved):
            own, span = members[bounds[cell] : bounds[cell + 1]], slice(*spans[cell : cell + 2])
            factor, _ = factor_kernel(self.kernel, self.rows[own], self.ridge[own])
            values[span] = unexplained(self.kernel, self.rows[own], factor, each[span])
        return values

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


def _runs(starts: Indices, bounds: Indices) -> Indices:
    """Runs of numbers from these starts, laid end to end between the bounds."""
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], np.diff(bounds))


def _stretched(X: Matrix, centres: Matrix, stretches: Matrix, bounds: Indices) -> Matrix:
    out = X - np.repeat(centres, np.diff(bounds), axis=0)
    for stretch, (start, stop) in zip(stretches, itertools.pairwise(bounds), strict=True):
        out[start:stop] = out[start:stop] @ stretch
    return out
