"""Cutting rows into overlapping cells of bounded size."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from . import device
from .arrays import Block, Indices, Matrix, even_bounds
from .compiler import compiled
from .hashing import row_keys
from .record import record

LLOYD_ROUNDS = 4
LLOYD_ROWS_PER_CENTRE = 16
MOST_GPU_NEIGHBOURS = 16


@record("cell_shape")
class CellShape(NamedTuple):
    """Each row joins the cells of its ``overlap`` nearest centres; a query uses ``blend`` cells."""

    rows_per_centre: int
    overlap: int
    blend: int

    @property
    def most_rows(self) -> int:
        return 2 * self.rows_per_centre * self.overlap


def merge_duplicates(block: Block) -> Block:
    """One row for each distinct point, with their total weight and mean target, in input order."""
    keys = row_keys(block.X, np.uint64(0))
    ranked = np.sort(keys)
    starts = np.flatnonzero(np.diff(ranked, prepend=~ranked[:1]))
    if len(starts) < block.size:
        X, y, w, position = block.take(np.argsort(keys))
        total = np.add.reduceat(w, starts)
        mean = np.add.reduceat(w[:, None] * y, starts) / total[:, None]
        block = Block(X[starts], mean, total, np.minimum.reduceat(position, starts))
    in_order = (block.position[:-1] <= block.position[1:]).all()
    return block if in_order else block.take(np.argsort(block.position, kind="stable"))


def is_thin(sample: Matrix) -> bool:
    """Whether the rows have up to about three dimensions, by how fast neighbours accumulate."""
    if sample.shape[1] <= 3:
        return True
    distinct = sample[np.sort(np.unique(row_keys(sample, np.uint64(0)), return_index=True)[1])]
    if len(distinct) <= 81:
        return False
    near, far = np.partition(cdist(distinct[:32], distinct), [5, 80])[:, [5, 80]].T
    return math.log(80 / 5) <= 3.3 * np.median(np.log(far / near))


def nearest(tree: cKDTree, X: Matrix, count: int, threads: int = 1) -> tuple[Matrix, Indices]:
    gpu = device.gpu_for(len(X) * tree.n) if count <= min(MOST_GPU_NEIGHBOURS, tree.n) else None
    if gpu is None:
        return _query(tree, X, count, threads)
    distances, found, tied = gpu.nearest(tree.data, X, count)
    # The tree breaks all ties, so that both devices make the same cells.
    distances[tied], found[tied] = _query(tree, X[tied], count, threads)
    return distances, found


def _query(tree: cKDTree, X: Matrix, count: int, threads: int) -> tuple[Matrix, Indices]:
    distances, found = tree.query(X, count, workers=threads)
    return distances.reshape(len(X), count), found.reshape(len(X), count)


def search_tree(centres: Matrix) -> cKDTree:
    # With many features a tree prunes little, and scanning long leaves is faster.
    return cKDTree(centres, leafsize=max(16, 4 * centres.shape[1]), balanced_tree=False)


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
    return centres[sizes > 0], pairs[kept] // overlap, bounds


def grouped(labels: Indices, count: int) -> tuple[Indices, Indices]:
    """The order that sorts ``labels``, and the bounds of each label in it."""
    bounds = np.concatenate([[0], np.bincount(labels, minlength=count).cumsum()])
    order = np.empty(len(labels), np.intp)
    _deal(order, labels, bounds.copy())
    return order, bounds


@compiled
def _deal(order: Indices, labels: Indices, places: Indices) -> None:
    for i in range(len(labels)):
        order[places[labels[i]]] = i
        places[labels[i]] += 1


def compact_groups(X: Matrix, count: int) -> Indices:
    """Labels for equal groups of nearby rows: runs in the order of a k-d tree."""
    order = cKDTree(X, leafsize=max(1, len(X) // count // 4), compact_nodes=False).indices
    labels = np.empty(len(X), np.intp)
    labels[order] = np.repeat(np.arange(count), np.diff(even_bounds(len(X), count)))
    return labels


def _means(X: Matrix, labels: Indices) -> Matrix:
    counts = np.bincount(labels)
    sums = np.column_stack([np.bincount(labels, column) for column in X.T])
    return sums[counts > 0] / counts[counts > 0, None]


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
