"""Which rows stand apart from what their neighbours say, and from the tail of all such misses.

Rows here are in memory, and already scaled by the kernel.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Block, Indices, Matrix, Vector
from ..core.hashing import row_keys
from ..linalg.scaling import AMPLITUDE, Profile
from ..solvers.cutting import CellShape, cut_into_cells
from ..solvers.left_out import left_out
from ..solvers.neighbours import is_thin, nearest, search_tree

WHOLE_ROWS = 2000  # up to here, a row is predicted from all others
THIN_CELLS, THICK_CELLS = CellShape(20, 4, 4), CellShape(48, 4, 4)
MOST_ROUNDS = 9
FEWEST_ROWS = 12  # fewer have no tail to stand apart from
NEIGHBOURS = 24  # whose median miss is the local scale; a real peak raises it
BULK, FLOOR = 0.9, 0.65  # a scale also has this share of the RMS of the smaller misses everywhere
LEAST_SCORE = 5.0  # in scales: about six standard deviations of normal noise
FALSE_SHARE = 0.05  # of the rows set aside, that the tail of the others may account for
TAIL_ROWS = 4000  # give the tail's slope
TRIMMED = 0.12  # of the rows, left out at first if so many may be bad that they hide each other
TRIMMED_ROUNDS = 3
IGNORED = 1e6  # the ridge of a point that is left out, in amplitudes


class Misses(NamedTuple):
    """For each row: its prediction from the others, and the surface's variance there."""

    predicted: Matrix
    surface: Vector


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Distinct rows, the points that they lie at, and cells of those. ``ridge`` is per weight."""

    profile: Profile
    rows: Block
    ridge: float
    seed: int

    @cached_property
    def _points(self) -> tuple[Matrix, Indices]:
        first, point = distinct(self.rows.X)
        return self.rows.X[first], point

    @cached_property
    def tree(self) -> cKDTree:
        return search_tree(self._points[0])

    @cached_property
    def is_thin(self) -> bool:
        return is_thin(self._points[0][:: max(1, len(self._points[0]) // 8000)])

    @cached_property
    def _cells(self) -> tuple[Indices, Indices, Indices]:
        """Members, bounds, and whether each member is nearer to this centre than to its others."""
        Z = self._points[0]
        if len(Z) <= WHOLE_ROWS:
            return np.arange(len(Z)), np.array([0, len(Z)]), np.ones(len(Z), bool)
        shape = THIN_CELLS if self.is_thin else THICK_CELLS
        centres, members, bounds = cut_into_cells(Z, shape, self.seed)
        squared = np.square(Z[members] - centres.repeat(np.diff(bounds), axis=0)).sum(axis=1)
        least, home = np.full(len(Z), np.inf), np.empty(len(Z), np.intp)
        np.minimum.at(least, members, squared)
        closest = np.flatnonzero(squared == least[members])
        home[members[closest]] = closest
        return members, bounds, np.bincount(home, minlength=len(members)) > 0

    def with_rows(self, rows: Block) -> "Neighbourhood":
        """With other targets or weights, in the same cells."""
        other = replace(self, rows=rows)
        vars(other).update(_points=self._points, _cells=self._cells)
        return other

    def all_misses(self) -> Misses:
        kept = np.ones(self.rows.size, bool)
        return self.at_rows(self.misses(kept), kept)

    def merged(self, kept: Indices) -> tuple[Matrix, Matrix, Vector]:
        """The points, and the mean and the weight of the rows kept at each."""
        (Z, point), w = self._points, self.rows.w * kept
        weight = np.bincount(point, w, len(Z))
        sums = np.transpose([np.bincount(point, w * y, len(Z)) for y in self.rows.y.T])
        return Z, sums / np.where(weight > 0, weight, 1)[:, None], weight

    def misses(self, kept: Indices, last: tuple[Indices, Misses] | None = None) -> Misses:
        """At the points. Given the ``last`` for other kept rows, only changed cells are solved."""
        (Z, y, weight), (members, bounds, wanted) = self.merged(kept), self._cells
        found = Misses(np.empty(y.shape), np.empty(len(y)))
        if last:
            changed = np.bincount(self._points[1], kept != last[0], len(Z))[members]
            wanted = wanted & (np.add.reduceat(changed, bounds[:-1]) > 0).repeat(np.diff(bounds))
            found = Misses(last[1].predicted.copy(), last[1].surface.copy())
        values = left_out(self.profile, Z, y, self.ridges(weight), members, bounds, wanted)
        found.predicted[members[wanted]], found.surface[members[wanted]] = values
        return found

    def ridges(self, weight: Vector) -> Vector:
        ignored = IGNORED * (self.profile[:, AMPLITUDE].sum() + self.ridge / self.rows.w.min())
        return np.divide(self.ridge, weight, out=np.full(len(weight), ignored), where=weight > 0)

    def at_rows(self, misses: Misses, kept: Indices) -> Misses:
        """Other rows at a row's own point have their say too."""
        (_, y, weight), point, w = self.merged(kept), self._points[1], self.rows.w * kept
        predicted, surface = misses.predicted[point], misses.surface[point].clip(max=1e100)
        others = np.where(np.bincount(point, kept)[point] > kept, weight[point] - w, 0).clip(0)
        excess = weight[point, None] * (y[point] - predicted) - w[:, None] * (
            self.rows.y - predicted
        )
        gain = surface / (surface * others + self.ridge)
        return Misses(predicted + (gain * (others > 0))[:, None] * excess, gain * self.ridge)

    def scores(self, misses: Misses) -> Vector:
        """Each row's miss in standard deviations; of several targets, the largest."""
        z = (self.rows.y - misses.predicted) / np.sqrt(misses.surface + self.ridge / self.rows.w)[
            :, None
        ]
        if z.shape[1] > 1:
            z = z / (np.quantile(np.abs(z), 0.8, axis=0) + 1e-100)
        return np.take_along_axis(z, np.abs(z).argmax(axis=1)[:, None], axis=1)[:, 0]


def distinct(X: Matrix) -> tuple[Indices, Indices]:
    """The first of each distinct row, in order, and which of those each row is."""
    keys = row_keys(np.ascontiguousarray(X), np.uint64(0))
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[which]


class Screened(NamedTuple):
    kept: Indices
    misses: Misses


def screen(near: Neighbourhood, judged: Indices, trim: bool) -> Screened:
    """Set aside those of the ``judged`` rows that stand apart, until no more change sides."""
    kept = np.ones(near.rows.size, bool)
    at_points = near.misses(kept)
    misses, before = near.at_rows(at_points, kept), kept
    for round in range(MOST_ROUNDS if judged.sum() >= FEWEST_ROWS else 0):
        z = near.scores(misses)
        if trim and round < TRIMMED_ROUNDS:
            keep = ~judged | (np.abs(z) <= np.quantile(np.abs(z), 1 - TRIMMED))
        else:
            keep = ~_stands_apart(near, z, kept, judged)
        settled = np.array_equal(keep, kept) or (round and np.array_equal(keep, before))
        if settled and not (trim and round < TRIMMED_ROUNDS):
            break
        at_points, before, kept = near.misses(keep, (kept, at_points)), kept, keep
        misses = near.at_rows(at_points, kept)
    return Screened(kept, misses)


def _stands_apart(near: Neighbourhood, z: Vector, kept: Indices, judged: Indices) -> Indices:
    rows, out = np.flatnonzero(judged), np.zeros(len(z), bool)
    X, z, size = near.rows.X[rows], z[rows], np.abs(z[rows])
    usual = np.sort(size[kept[rows]])
    usual = usual[: math.ceil(BULK * len(usual))]
    floor = FLOOR * math.sqrt(usual @ usual / max(len(usual), 1))
    suspect = size > LEAST_SCORE * floor
    if not (floor and suspect.any()):
        return out
    drawn = np.arange(len(z)) % max(1, len(z) // TAIL_ROWS) == 0
    scored = np.flatnonzero(suspect | (drawn & (size > LEAST_SCORE / 4 * floor)))
    tree = near.tree if near.tree.n == len(X) == len(out) else search_tree(X)
    around = nearest(tree, X[scored], min(NEIGHBOURS, len(X)))[1]
    scores = np.zeros(len(z))
    scores[scored] = z[scored] / (np.median(size[around], axis=1) + floor)
    for side in (scores, -scores):
        out[rows] |= side >= _threshold(side[drawn], side)
    return out


def _threshold(drawn: Vector, scores: Vector) -> float:
    """The least score beyond which a power law through the nearer tail explains few of the rows.

    A skewed or heavy-tailed target leads up to its extremes, and so keeps them.
    """
    inner, outer = np.histogram(drawn, LEAST_SCORE / np.array([4, 2, 1]))[0]
    ratio = min((outer + 0.5) / (inner + 2), 0.7)  # of the counts in two octaves
    beyond = np.sort(scores[scores >= LEAST_SCORE])[::-1]
    octaves = np.log2(2 * beyond / LEAST_SCORE)
    expected = (outer + 0.5) * len(scores) / len(drawn) * ratio**octaves / (1 - ratio)
    return beyond[expected <= FALSE_SHARE * np.arange(1, 1 + len(beyond))].min(initial=np.inf)
