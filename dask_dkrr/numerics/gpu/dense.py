"""The twin of ``numerics.lapack`` for contiguous matrices on the GPU, with its conventions."""

import cupy as cp
import numpy as np
from cupy import cublas
from cupyx.scipy.linalg import solve_triangular

from ..arrays import Indices, Matrix
from .runtime import THREADS, blocks, compiled

PIVOTS_PER_UPDATE = 256


def cholesky(matrix: Matrix) -> bool:
    """Overwrite a matrix with its factor; false if it is not positive definite."""
    # cupy.linalg.cholesky would make a copy, and not say whether it failed.
    cusolver, n, info = cp.cuda.cusolver, len(matrix), cp.zeros(1, np.int32)
    routine = "spotrf" if matrix.dtype == np.float32 else "dpotrf"
    handle, lower = cp.cuda.Device().cusolver_handle, cp.cuda.cublas.CUBLAS_FILL_MODE_LOWER
    problem = handle, lower, n, matrix.data.ptr, n  # type: ignore[attr-defined]
    room = cp.empty(getattr(cusolver, f"{routine}_bufferSize")(*problem), matrix.dtype)
    getattr(cusolver, routine)(*problem, room.data.ptr, len(room), info.data.ptr)
    return int(info[0]) == 0 and float(matrix[-1, -1]) > 0


def pivoted_cholesky(matrix: Matrix, tolerance: float) -> Indices:
    """Factor in place until the pivots fall to ``tolerance``; return the rows taken."""
    n, pivot = len(matrix), compiled(("pivoting.cu",), "pivot")
    factor, pivots, left = cp.empty((n, n)), cp.full(n, -1, np.int64), cp.empty((2, n))
    left[0], grid, tolerance = matrix.diagonal(), (blocks(n),), float(tolerance)
    for start in range(0, n, PIVOTS_PER_UPDATE):
        stop = min(n, start + PIVOTS_PER_UPDATE)
        for row in range(start, stop):
            pivot(grid, (THREADS,), (factor, pivots, left, matrix, n, start, row, tolerance))
        if stop == n or int(pivots[stop - 1]) < 0:
            break
        panel = factor[start:stop].T
        cublas.gemm("N", "T", panel, panel, matrix.T, alpha=-1.0, beta=1.0)
    taken = pivots.get()
    rank = np.count_nonzero(taken >= 0)
    matrix[:rank, :rank] = factor[:rank].take(pivots[:rank], axis=1)
    return taken[:rank]


def substitute(factor: Matrix, rows: Matrix, backward: bool) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``U⁻ᵀ b``, or with ``U⁻¹ b`` if ``backward``."""
    solve_triangular(factor.T, rows.T, "T" if backward else "N", lower=True, overwrite_b=True)


def cholesky_solve(factor: Matrix, rows: Matrix) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``(Uᵀ U)⁻¹ b``."""
    for backward in (False, True):
        substitute(factor, rows, backward)


def add_outer_products(total: Matrix, rows: Matrix) -> None:
    """``total += rowsᵀ rows``."""
    cublas.syrk("N", rows.T, total.T, beta=1.0, lower=True)
