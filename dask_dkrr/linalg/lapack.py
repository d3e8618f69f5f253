"""LAPACK without the GIL, which ``scipy.linalg`` holds.

Matrices are C-ordered, so Fortran sees their transposes, and their rows may be padded. Symmetric
matrices are given by their upper triangle, and factors are upper triangular: ``A = Uᵀ U``.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import get_cython_function_address, lower_builtin, type_callable

from ..core.arrays import Indices, Matrix, Vector
from ..core.compiler import inner
from ..core.private import cgutils

EPSILON = float(np.finfo(np.float64).eps)

_ROUTINES = {
    "lapack": ("potrf", "pstrf", "potri", "lauum", "sytrd", "stedc", "ormtr"),
    "blas": ("trsm", "trsv", "symv", "syrk"),
}

_ADDRESSES = {
    precision + routine: get_cython_function_address(
        f"scipy.linalg.cython_{kind}", precision + routine
    )
    for kind, routines in _ROUTINES.items()
    for routine in routines
    for precision in "sd"
}

for _name, _address in _ADDRESSES.items():
    # Linking by name, not by address, lets compiled callers be cached on disk.
    binding.add_symbol(f"dask_dkrr_{_name}", _address)


def fortran(routine: str, arguments: tuple[Any, ...]) -> int:
    """Call ``routine`` in the precision of the first array, passing everything by reference.

    Returns LAPACK's ``info``, a last argument that is added here and that BLAS ignores.
    """
    single = next(each for each in arguments if isinstance(each, np.ndarray)).itemsize == 4
    real, info = ctypes.c_float if single else ctypes.c_double, ctypes.c_int(0)

    def reference(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        if isinstance(value, int) and value >= 2**31:  # ctypes would wrap it round in silence
            raise ValueError(f"A size of {value:,} is beyond LAPACK. Use smaller partitions.")
        return ctypes.byref(real(value) if isinstance(value, float) else ctypes.c_int(value))

    call = ctypes.CFUNCTYPE(None)(_ADDRESSES[("s" if single else "d") + routine])
    call(*map(reference, arguments), ctypes.byref(info))
    return info.value


@type_callable(fortran)
def _typed(context: Any) -> Any:
    return lambda routine, _: types.int32 if isinstance(routine, types.StringLiteral) else None


@lower_builtin(fortran, types.StringLiteral, types.BaseTuple)
def _lowered(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The same in compiled code."""
    routine, arguments = signature.args
    real = next(kind.dtype for kind in arguments if isinstance(kind, types.Array))
    symbol = f"dask_dkrr_{'s' if real.bitwidth == 32 else 'd'}{routine.literal_value}"

    def reference(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        wanted = real if isinstance(kind, types.Float) else types.int32
        return cgutils.alloca_once_value(builder, context.cast(builder, value, kind, wanted))

    info = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
    references = [*map(reference, arguments, cgutils.unpack_tuple(builder, values[1])), info]
    pointers = [builder.bitcast(pointer, cgutils.voidptr_t) for pointer in references]
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
    return builder.load(info)


LOWER, LEFT, PLAIN, TRANSPOSED = 76, 76, 78, 84  # the letters L, L, N and T


@inner
def row_pitch(matrix: Matrix) -> int:
    return matrix.strides[0] // matrix.itemsize if len(matrix) > 1 else matrix.shape[1]


@inner
def cholesky(matrix: Matrix) -> bool:
    """Overwrite a matrix with its factor; false if it is not positive definite."""
    n = len(matrix)
    return fortran("potrf", (LOWER, n, matrix, row_pitch(matrix))) == 0 and matrix[-1, n - 1] > 0


def pivoted_cholesky(matrix: Matrix, tolerance: float) -> Indices:
    """Factor in place until the pivots fall to ``tolerance``; return the rows taken."""
    n, rank = len(matrix), np.zeros(1, np.int32)
    order, work = np.zeros(n, np.int32), np.empty(2 * n, matrix.dtype)
    fortran("pstrf", (LOWER, n, matrix, row_pitch(matrix), order, rank, float(tolerance), work))
    return order[: rank[0]] - 1


@inner
def invert(factor: Matrix) -> None:
    """Overwrite a factor with the inverse of the matrix that it came from."""
    fortran("potri", (LOWER, len(factor), factor, row_pitch(factor)))


def multiply_by_transpose(factor: Matrix) -> None:
    """Overwrite ``U`` with ``U Uᵀ``."""
    fortran("lauum", (LOWER, len(factor), factor, row_pitch(factor)))


@inner
def substitute(factor: Matrix, rows: Matrix, backward: bool) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``U⁻ᵀ b``, or with ``U⁻¹ b`` if ``backward``."""
    n, pitch, form = len(factor), row_pitch(factor), TRANSPOSED if backward else PLAIN
    if len(rows) == 1:
        fortran("trsv", (LOWER, form, PLAIN, n, factor, pitch, rows, 1))
    else:
        shape = (LEFT, LOWER, form, PLAIN, n, len(rows))
        fortran("trsm", (*shape, 1.0, factor, pitch, rows, row_pitch(rows)))


@inner
def cholesky_solve(factor: Matrix, rows: Matrix) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``(Uᵀ U)⁻¹ b``."""
    for backward in (False, True):
        substitute(factor, rows, backward)


@inner
def subtract_product(out: Vector, matrix: Matrix, vector: Vector) -> None:
    """``out -= matrix vector`` for a symmetric matrix."""
    fortran("symv", (LOWER, len(out), -1.0, matrix, row_pitch(matrix), vector, 1, 1.0, out, 1))


def add_outer_products(total: Matrix, rows: Matrix) -> None:
    """``total += rowsᵀ rows``."""
    shape = (LOWER, PLAIN, len(total), len(rows))
    fortran("syrk", (*shape, 1.0, rows, row_pitch(rows), 1.0, total, row_pitch(total)))
