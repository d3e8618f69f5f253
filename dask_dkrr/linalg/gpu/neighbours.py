"""Nearest centres, by trying all of them."""

import cupy as cp
import numpy as np
from scipy.spatial import cKDTree

from ...core.arrays import Indices, Matrix
from .. import cpu
from ..cuda import THREADS
from ..scaling import Scaling
from .points import Packer
from .runtime import blocks, lane, streamed

MOST_NEIGHBOURS = 16


def nearest(tree: cKDTree, X: Matrix, count: int, threads: int) -> tuple[Matrix, Indices]:
    if count > min(MOST_NEIGHBOURS, tree.n):
        return cpu.nearest(tree, X, count, threads)
    centres, out = tree.data, np.empty((len(X), 2 * count + 1))
    m, d = centres.shape
    with lane() as streams:
        packer = Packer(Scaling(np.asarray, np.zeros(d), np.ones(d), np.empty(0)))
        # Without fused multiply-adds, distances that are equal by symmetry stay equal.
        search = packer.compiled("neighbours.cu", "nearest", "--fmad=false", COUNT=count)
        points = packer.pack(centres)

        def launch(some: slice) -> Matrix:
            rows = packer.pack(X[some])
            result = cp.empty((len(rows), out.shape[1]))
            search((blocks(len(rows)),), (THREADS,), (result, rows, len(rows), points, m))
            return result

        for some, result in streamed(streams, launch, X):
            out[some] = result
    distances, found = out[:, :count].copy(), out[:, count:-1].astype(np.intp)
    # The tree breaks all ties, so that both devices make the same cells.
    if len(tied := np.flatnonzero(out[:, -1])):
        distances[tied], found[tied] = cpu.nearest(tree, X[tied], count, threads)
    return distances, found
