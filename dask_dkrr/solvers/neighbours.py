"""Rows that lie together: duplicates, nearest neighbours and compact groups."""

import math

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from ..core.arrays import Block, Indices, Matrix, even_bounds
from ..core.compiler import compiled
from ..core.hashing import row_keys
from ..linalg import backends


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
    return backends.for_work(len(X) * tree.n).nearest(tree, X, count, threads)


def search_tree(centres: Matrix) -> cKDTree:
    # With many features a tree prunes little, and scanning long leaves is faster.
    return cKDTree(centres, leafsize=max(16, 4 * centres.shape[1]), balanced_tree=False)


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
