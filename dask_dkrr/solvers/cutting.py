"""Cutting rows into overlapping cells of bounded size."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Indices, Matrix
from ..core.compiler import compiled
from ..core.record import record
from .neighbours import compact_groups, grouped, nearest, search_tree

LLOYD_ROUNDS = 4
LLOYD_ROWS_PER_CENTRE = 16
FAR_ROWS = {8: 64, 64: 48}  # of each thinning: they reach twice and four times as far on a plane


@record("cell_shape")
class CellShape(NamedTuple):
    """Each row joins the cells of its ``overlap`` nearest centres; a query uses ``blend`` cells."""

    rows_per_centre: int
    overlap: int
    blend: int
    far: bool = False  # whether a cell also has some rows from farther out

    @property
    def most_rows(self) -> int:
        return 2 * self.rows_per_centre * self.overlap


def cut_into_cells(
    X: Matrix, shape: CellShape, seed: int, threads: int = 1
) -> tuple[Matrix, Indices, Indices]:
    """Centres, the members of all cells in turn, and each cell's bounds among them."""
    if len(X) <= shape.most_rows:
        return X.mean(axis=0, keepdims=True), np.arange(len(X)), np.array([0, len(X)])
    centres = _place_centres(X, len(X) // shape.rows_per_centre, seed, threads)
    overlap = min(shape.overlap, len(centres))
    distances, cells = nearest(search_tree(centres), X, overlap, threads)
    if np.bincount(cells[:, 0]).max() > shape.most_rows:
        centres, homes = _split_full_cells(X, centres, cells[:, 0], shape)
        distances, cells = nearest(search_tree(centres), X, overlap, threads)
        cells = np.where(cells == homes[:, None], cells[:, :1], cells)
        cells[:, 0] = homes
    distances[:, 0] = -1  # a row always stays in its home cell
    pairs, bounds = grouped(cells.ravel(), len(centres))
    kept = np.ones(len(pairs), bool)
    for cell in np.flatnonzero(np.diff(bounds) > shape.most_rows):
        crowd = distances.ravel()[pairs[bounds[cell] : bounds[cell + 1]]]
        kept[bounds[cell] + np.argsort(crowd, kind="stable")[shape.most_rows :]] = False
    sizes = np.minimum(np.diff(bounds), shape.most_rows)
    bounds = np.concatenate([[0], sizes[sizes > 0].cumsum()])
    centres, members = centres[sizes > 0], pairs[kept] // overlap
    if shape.far:
        members, bounds = _with_far_rows(X, centres, members, bounds, seed, threads)
    return centres, members, bounds


def _with_far_rows(
    X: Matrix, centres: Matrix, members: Indices, bounds: Indices, seed: int, threads: int
) -> tuple[Indices, Indices]:
    """Members and bounds with each cell's nearest of ever thinner rows, which span its gaps."""
    order, starts = np.random.default_rng(seed).permutation(len(X)), np.arange(len(centres) + 1)
    pairs = [np.repeat(starts[:-1], np.diff(bounds)) * len(X) + members]
    for thinning, count in FAR_ROWS.items():
        if len(some := order[: len(X) // thinning]) >= count:
            found = some[nearest(search_tree(X[some]), centres, count, threads)[1]]
            pairs.append((starts[:-1, None] * len(X) + found).ravel())
    distinct = np.unique(np.concatenate(pairs))
    return distinct % len(X), np.searchsorted(distinct, starts * len(X))


def _means(X: Matrix, labels: Indices) -> Matrix:
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), X.shape[1]))
    _add_rows(sums, X, np.ascontiguousarray(labels))
    return sums[counts > 0] / counts[counts > 0, None]


@compiled
def _add_rows(sums: Matrix, X: Matrix, labels: Indices) -> None:
    for i in range(len(X)):
        for k in range(X.shape[1]):
            sums[labels[i], k] += X[i, k]


def _place_centres(X: Matrix, count: int, seed: int, threads: int) -> Matrix:
    """A few rounds of k-means on a sample, from a start that follows the rows' density."""
    size = min(len(X), LLOYD_ROWS_PER_CENTRE * count)
    sample = X[np.sort(np.random.default_rng(seed).choice(len(X), size, replace=False))]
    centres = _means(sample, compact_groups(sample, count))
    for _ in range(LLOYD_ROUNDS):
        centres = _means(sample, nearest(search_tree(centres), sample, 1, threads)[1][:, 0])
    return centres


def _split_full_cells(
    X: Matrix, centres: Matrix, homes: Indices, shape: CellShape
) -> tuple[Matrix, Indices]:
    order, bounds = grouped(homes, len(centres))
    homes, count = homes.copy(), len(centres)
    for cell in np.flatnonzero(np.diff(bounds) > shape.most_rows):
        rows = order[bounds[cell] : bounds[cell + 1]]
        parts = len(rows) // shape.rows_per_centre
        homes[rows] = count + compact_groups(X[rows], parts)
        count += parts
    homes = np.unique(homes, return_inverse=True)[1]
    return _means(X, homes), homes
