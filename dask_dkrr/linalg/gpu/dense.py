"""The twin of ``lapack`` for contiguous matrices on the GPU, with its conventions.

Every call is within a step, so one set of handles serves all threads. CuPy would make a set for
each, and each holds memory.
"""

import functools
from typing import Any

import cupy as cp
import numpy as np
from cupy.cuda import cublas, cusolver

from ...core.arrays import Indices, Matrix
from ..cuda import THREADS
from .runtime import blocks, compiled

PIVOTS_PER_UPDATE = 128
LOWER, LEFT = cublas.CUBLAS_FILL_MODE_LOWER, cublas.CUBLAS_SIDE_LEFT
PLAIN, TRANSPOSED = cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T
NON_UNIT = cublas.CUBLAS_DIAG_NON_UNIT


@functools.cache
def _handle(library: Any) -> int:
    return library.create()


def _call(library: Any, routine: str, *arguments: Any) -> Any:
    """Call ``routine`` in the precision of the first array, with floats by reference."""
    dtype = next(each.dtype for each in arguments if isinstance(each, cp.ndarray))
    held = [np.array(each, dtype) if isinstance(each, float) else each for each in arguments]

    def passed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.ctypes.data
        return value.data.ptr if isinstance(value, cp.ndarray) else value

    function = getattr(library, ("s" if dtype == np.float32 else "d") + routine)
    return function(_handle(library), *map(passed, held))


def cholesky(matrix: Matrix) -> bool:
    """Overwrite a matrix with its factor; false if it is not positive definite."""
    problem, info = (LOWER, len(matrix), matrix, len(matrix)), cp.zeros(1, np.int32)
    room = cp.empty(_call(cusolver, "potrf_bufferSize", *problem), matrix.dtype)
    _call(cusolver, "potrf", *problem, room, len(room), info)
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
        shape, panel = (PLAIN, TRANSPOSED, n, n, stop - start), factor[start:stop]
        _call(cublas, "gemm", *shape, -1.0, panel, n, panel, n, 1.0, matrix, n)
    taken = pivots.get()
    rank = np.count_nonzero(taken >= 0)
    matrix[:rank, :rank] = factor[:rank].take(pivots[:rank], axis=1)
    return taken[:rank]


def substitute(factor: Matrix, rows: Matrix, backward: bool) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``U⁻ᵀ b``, or with ``U⁻¹ b`` if ``backward``."""
    n, form = len(factor), TRANSPOSED if backward else PLAIN
    _call(cublas, "trsm", LEFT, LOWER, form, NON_UNIT, n, len(rows), 1.0, factor, n, rows, n)


def cholesky_solve(factor: Matrix, rows: Matrix) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``(Uᵀ U)⁻¹ b``."""
    for backward in (False, True):
        substitute(factor, rows, backward)


def add_outer_products(total: Matrix, rows: Matrix) -> None:
    """``total += rowsᵀ rows``."""
    n = len(total)
    _call(cublas, "syrk", LOWER, PLAIN, n, len(rows), 1.0, rows, n, 1.0, total, n)


def multiply_by_transpose(factor: Matrix) -> None:
    """Overwrite ``U`` with ``U Uᵀ``."""
    n = len(factor)
    _call(cublas, "syrk", LOWER, TRANSPOSED, n, n, 1.0, factor.copy(), n, 0.0, factor, n)


def times(A: Matrix, B: Matrix) -> Matrix:
    """``A B``, where ``A`` may be the transpose of a contiguous matrix."""
    (n, inner), m, out = A.shape, B.shape[1], cp.empty((len(A), B.shape[1]), A.dtype)
    form, pitch = (PLAIN, inner) if A.flags.c_contiguous else (TRANSPOSED, n)
    _call(cublas, "gemm", PLAIN, form, m, n, inner, 1.0, B, m, A, pitch, 0.0, out, m)
    return out
