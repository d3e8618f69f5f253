"""The size of the misses around a place, from scaled rows that were each left out in turn."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..core.arrays import Indices, Matrix, Vector
from ..core.record import record
from ..solvers.left_out import left_out
from ..solvers.neighbours import nearest, search_tree
from .screening import Neighbourhood, Screened, distinct

COUNTS = (5, 24)  # of neighbours, for a sharp and for a steady estimate
FLOOR = 1e-6  # of the mean square, so that a flat region is never taken to be exact
ECHOES = 3  # a row and its nearest, whose misses are partly its own
MOST_SKIPPED = 250  # neighbours: a hole of nine spacings' radius on a plane
HOLE_NEIGHBOURS = 80  # around a hole, from which its middle is predicted


@record("roughness")
@dataclass(frozen=True, eq=False)
class Roughness:
    """Points about an ``origin``, each with its squared miss in units of its variance."""

    origin: Vector
    points: Matrix
    squares: Vector

    @classmethod
    def of(cls, X: Matrix, squares: Vector) -> "Roughness":
        first, point = distinct(X)
        origin, means = np.median(X, axis=0), np.bincount(point, squares) / np.bincount(point)
        points = (X[first] - origin).clip(-1e30, 1e30).astype(np.float32)
        return cls(
            origin, points, (means + FLOOR * means.mean() + 1e-30).clip(max=1e30).astype(np.float32)
        )

    def __call__(self, X: Matrix, skipped: Indices | int = 0) -> Matrix:
        """The log of a mean square for each of the ``COUNTS``, without the nearest few points."""
        count = min(COUNTS[-1] + 1 + int(np.max(skipped)), len(self.points))
        distances, found = nearest(self._tree, (X - self.origin).clip(-1e30, 1e30), count)
        out, first = np.empty((len(X), len(COUNTS))), np.broadcast_to(skipped, len(X))[:, None]
        for column, size in enumerate(COUNTS):
            places = np.minimum(first + np.arange(size + 1), count - 1)
            near, squares = (
                np.take_along_axis(a, places, 1) for a in (distances, self.squares[found])
            )
            # A weight is zero as its point leaves the nearest, so that the mean is continuous.
            # Its floor is for ties, as on a grid, and for points that are all equally far.
            weights = 1 - (near / (near[:, -1:] + 1e-300)) ** 2 + 1e-9
            out[:, column] = np.log(np.average(squares, axis=1, weights=weights))
        return out

    @cached_property
    def _tree(self) -> cKDTree:
        return search_tree(self.points)


@record("probes")
class Probes(NamedTuple):
    """Rows that were predicted without themselves or, ``in_hole``, without their neighbours too."""

    X: Matrix
    y: Matrix
    w: Vector
    predicted: Matrix
    surface: Vector
    roughness: Matrix
    in_hole: Indices
    position: Indices

    def take(self, which: Indices) -> "Probes":
        return Probes(*(part[which] for part in self))

    @classmethod
    def joined(cls, parts: list["Probes"]) -> "Probes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def probed(
    near: Neighbourhood, screened: Screened, X: Matrix, chosen: Indices, holes: int
) -> tuple[Roughness, Probes]:
    """The ``chosen`` rows as probes, and the first few again in holes of all sizes.

    ``X`` is the rows before scaling.
    """
    (Z, y, w, position), kept, (predicted, surface) = near.rows, screened.kept, screened.misses
    squares = np.mean((y - predicted) ** 2, axis=1) / (surface + near.ridge / w)
    roughness = Roughness.of(Z[kept], squares[kept])

    def probes(rows: Indices, skipped: Indices | int, found: tuple[Matrix, Vector]) -> Probes:
        in_hole = np.full(len(rows), np.ndim(skipped) > 0)
        return Probes(
            X[rows], y[rows], w[rows], *found, roughness(Z[rows], skipped), in_hole, position[rows]
        )

    beside = probes(chosen, ECHOES, (predicted[chosen], surface[chosen]))
    most, rows = min(MOST_SKIPPED, near.tree.n // 5), chosen[:holes]
    if most < 3 or not len(rows):
        return roughness, beside
    skipped = np.geomspace(3, most, len(rows)).astype(np.intp)
    count = min(HOLE_NEIGHBOURS, near.tree.n - most)
    found = nearest(near.tree, Z[rows], most + count)[1]
    around = np.take_along_axis(found, skipped[:, None] + np.arange(count), 1)
    members, (points, means, weight) = np.hstack([around, found[:, :1]]), near.merged(kept)
    bounds, wanted = (count + 1) * np.arange(len(rows) + 1), members == found[:, :1]
    fits = points, means, near.ridges(weight), members.ravel(), bounds, wanted.ravel()
    return roughness, Probes.joined([beside, probes(rows, skipped, left_out(near.profile, *fits))])
