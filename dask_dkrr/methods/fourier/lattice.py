"""Condensing many rows onto a regular lattice that has the same low frequencies.

Each row is spread over its nearest nodes by a Kaiser-Bessel window. A non-uniform FFT begins with
the same step, but finufft's wheels take it without wide SIMD, and two or three times as slowly.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, polynomial
from scipy.special import i0

from ...core.arrays import Block, Indices, Matrix, Vector
from ...core.compiler import as_written, compiled
from ...core.moments import extremes
from ...linalg.simd.loops import zeros
from ...linalg.simd.tiles import ROW_BYTES, ROWS, across, down, load, prefetch, store

Point = tuple[float, ...]

WIDTH = ROW_BYTES // 8  # of the window, in nodes
OVERSAMPLING = 3
SHARPNESS = 0.995 * math.pi * WIDTH * (1 - 1 / (2 * OVERSAMPLING))
DEGREE = 10
ERROR = 1e-9  # of the sums, as a share of their size
AHEAD = 24  # rows by which fetching their scattered places leads
BATCH_ROWS = 16 * ROWS


@dataclass(frozen=True, eq=False)
class Lattice:
    low: Vector  # the least coordinates of the rows
    spacing: Vector
    shape: tuple[int, ...]

    @classmethod
    def around(cls, X: Matrix, highest: Vector) -> "Lattice":
        """For these rows, and angular frequencies up to ``highest`` along each axis."""
        (low, high), spacing = extremes(X), np.pi / (OVERSAMPLING * highest)
        return cls(low, spacing, tuple(int(n) + 1 + WIDTH for n in (high - low) / spacing))

    def condense(self, block: Block) -> tuple[Matrix, Matrix]:
        """The nodes, and a row of values on them for the weights and then for each ``w y``.

        The nodes are measured from ``low``, as a large offset would round them off the lattice.
        """
        d, columns = len(self.shape), 1 + block.y.shape[1]
        # The loop sees three axes, and adds whole tiles along the last two.
        extents = np.array([*(1, ROWS)[: 3 - d], *self.shape])
        values, counts = np.zeros((columns, *extents)), np.zeros(math.prod(self.shape), np.intp)
        # As tuples, these give the loops a fixed number of axes.
        axes = tuple(self.low), tuple(1 / self.spacing)
        ranks, rows = np.empty(block.size, np.intp), np.empty((block.size, d + columns))
        ends = np.empty_like(counts)
        _rank(ranks, counts, ends, block.X, *axes, self.shape)
        _deal(rows, ranks, block.X, np.ascontiguousarray(block.y), block.w, *axes)
        runs = np.flatnonzero(counts), ends[counts > 0]
        _spread(values.reshape(-1, extents[2]), rows, *runs, d, extents, _WINDOW)
        nodes = np.indices(self.shape).reshape(d, -1).T - (WIDTH // 2 - 1)
        return self.spacing * nodes, values.reshape(columns, -1)[:, : len(nodes)]

    def gain(self, axis: int, frequencies: Vector) -> Vector:
        """The factor by which condensing has multiplied the sums at these angular frequencies."""
        root = np.sqrt(SHARPNESS**2 - (WIDTH / 2 * frequencies * self.spacing[axis]) ** 2)
        return WIDTH * np.sinh(root) / root / i0(SHARPNESS)


def _window() -> Matrix:
    """For each node, its share of a row, as a polynomial in the row's place between two nodes."""
    places = chebyshev.chebpts1(4 * DEGREE) / 2
    offsets = np.arange(WIDTH) - (WIDTH - 1) / 2 - places[:, None]
    shares = i0(SHARPNESS * np.sqrt(1 - (2 * offsets / WIDTH) ** 2)) / i0(SHARPNESS)
    return polynomial.polyfit(places, shares, DEGREE)[::-1].copy()


_WINDOW = _window()


@compiled
def _rank(
    ranks: Indices,
    counts: Indices,
    ends: Indices,
    X: Matrix,
    low: Point,
    scales: Point,
    shape: tuple[int, ...],
) -> None:
    """Rank the rows by their corner, the first node of their window, with a counting sort."""
    for i in range(len(X)):
        corner = 0
        for k in range(len(low)):
            corner = corner * shape[k] + int((X[i, k] - low[k]) * scales[k])
        ranks[i] = corner
        counts[corner] += 1
    total = 0
    for corner in range(len(counts)):
        ends[corner] = total
        total += counts[corner]
    for i in range(len(X)):
        corner = ranks[i]
        ranks[i] = ends[corner]
        ends[corner] += 1


@compiled
def _deal(
    rows: Matrix, ranks: Indices, X: Matrix, y: Matrix, w: Vector, low: Point, scales: Point
) -> None:
    """Write each row's place between nodes, ``w`` and ``w y``, at its rank."""
    d = len(low)
    for i in range(len(X)):
        if i + AHEAD < len(X):
            prefetch(rows, ranks[i + AHEAD], 0)
        row = np.uintp(ranks[i])
        for k in range(d):
            place = (X[i, k] - low[k]) * scales[k]
            rows[row, k] = place - np.intp(place) - 0.5
        rows[row, d] = w[i]
        for t in range(y.shape[1]):
            rows[row, d + 1 + t] = w[i] * y[i, t]


@compiled
def _spread(
    out: Matrix,
    rows: Matrix,
    corners: Indices,
    ends: Indices,
    d: int,
    extents: Indices,
    window: Matrix,
) -> None:
    """Rows that share a corner come in a run, and are summed in registers."""
    as_written()
    outer, middle = WIDTH if d == 3 else 1, WIDTH if d > 1 else ROWS
    shares, start = zeros(BATCH_ROWS, 3 * WIDTH, rows), 0
    for i in range(BATCH_ROWS):
        shares[i, 0] = shares[i, WIDTH] = 1  # along an axis that the rows do not have
    for number in range(len(corners)):
        line, j = corners[number] // extents[2], corners[number] % extents[2]
        while start < ends[number]:
            count = min(BATCH_ROWS, ends[number] - start)
            for k in range(d):
                for i in range(0, count, ROWS):
                    value = across(window, 0, 0)
                    for term in range(1, DEGREE + 1):
                        value = value * down(rows, start + i, k) + across(window, term, 0)
                    store(shares, i, (3 - d + k) * WIDTH, value)
            for column in range(rows.shape[1] - d):
                weights = rows[start:, d + column]
                for a in range(outer):
                    top = line + (column * extents[0] + a) * extents[1]
                    for b in range(0, middle, ROWS):
                        tile = load(out, top + b, j)
                        for i in range(count):
                            run = across(shares, i, 2 * WIDTH) * (weights[i] * shares[i, a])
                            tile = tile + run * down(shares.T, WIDTH + b, i)
                        store(out, top + b, j, tile)
            start += count
