"""Nearest centres, by trying all of them."""

import cupy as cp
import numpy as np

from ..arrays import Indices, Matrix
from .points import Packer
from .runtime import THREADS, blocks, lane, streamed


def nearest(centres: Matrix, X: Matrix, count: int) -> tuple[Matrix, Indices, Indices]:
    """Distances, the centres at them, and the rows for which ties leave the order open."""
    (m, d), out = centres.shape, np.empty((len(X), 2 * count + 1))
    with lane() as streams:
        packer = Packer(np.zeros(d), np.ones(d))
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
    return out[:, :count].copy(), out[:, count:-1].astype(np.intp), np.flatnonzero(out[:, -1])
