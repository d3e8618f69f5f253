"""Cholesky factors of matrices so small that LAPACK spends much of its time packing them."""

import numpy as np

from ...core.arrays import Matrix
from ...core.compiler import as_written, inner
from .. import lapack
from . import tiles
from .loops import zeros
from .tiles import ROWS, across, down, load, store

MOST_ROWS = 300


@inner
def factor_padded(matrix: Matrix) -> bool:
    """``lapack.cholesky`` for a matrix whose rows are whole tiles long."""
    as_written()
    if len(matrix) > MOST_ROWS:
        return lapack.cholesky(matrix)
    n, columns, step = len(matrix), matrix.T, tiles.width(matrix)
    # What each row of a panel gives up to the rows above it, and then its scale.
    shares = zeros(ROWS, ROWS + 1, matrix)
    for first in range(0, n, ROWS):
        count = min(ROWS, n - first)
        for j in range(first - first % step, n, step):
            rest = load(matrix, first, j)
            for k in range(first):
                rest = rest - across(matrix, k, j) * down(columns, first, k)
            for k in range(count):
                store(matrix, first, j, rest)
                if j <= first:
                    pivot = matrix[first + k, first + k]
                    if not pivot > 0:
                        return False
                    shares[k, ROWS] = 1 / np.sqrt(pivot)
                    for i in range(k + 1, count):
                        shares[i, k] = matrix[first + k, first + i] / pivot
                rest = rest - across(matrix, first + k, j) * down(shares, 0, k)
            store(matrix, first, j, rest * down(shares, 0, ROWS))
    return True
