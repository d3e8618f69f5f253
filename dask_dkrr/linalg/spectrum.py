"""An eigendecomposition whose eigenvectors are applied but never formed.

They are ``Q Z``: reflections ``Q`` make the matrix tridiagonal, and ``Z`` diagonalises that.
Leaving the product unmade saves about a third of the time and memory of ``eigh``.
"""

import numpy as np

from ..core.arrays import Matrix, Vector
from .lapack import EPSILON, LEFT, LOWER, PLAIN, TRANSPOSED, fortran, row_pitch

BLOCK = 64  # columns of workspace for LAPACK's blocked loops
_WITH_VECTORS = ord("I")


class Spectrum:
    """Of a symmetric matrix, given by its upper triangle and overwritten.

    It must be positive semi-definite. Directions that are lost in rounding are left out of
    ``values``, which ascend.
    """

    def __init__(self, matrix: Matrix) -> None:
        values, vectors, scales = _decompose(matrix)
        first = np.searchsorted(values, rounding_level(values), side="right")
        self.values, self._vectors = values[first:], vectors[first:]
        self._reflections = matrix, scales

    def loads(self, columns: Matrix) -> Matrix:
        """The components of each column along the eigenvectors."""
        rows = np.array(columns.T, order="C")
        _reflect(*self._reflections, rows, True)
        return self._vectors @ rows.T

    def combine(self, loads: Matrix) -> Matrix:
        """The columns with these components."""
        rows = loads.T @ self._vectors
        _reflect(*self._reflections, rows, False)
        return rows.T


def rounding_level(values: Vector) -> float:
    """The size up to which the ascending eigenvalues of a kernel matrix are only rounding.

    A callable kernel may be less precise than its dtype; its negative eigenvalues show by how much.
    """
    return max(10 * EPSILON * values[-1], -2 * values[0], 0)


def _decompose(matrix: Matrix) -> tuple[Vector, Matrix, Vector]:
    """The eigenvalues, ``Z`` transposed, and the scales of the reflections left in ``matrix``."""
    n = len(matrix)
    values, beside, scales, vectors = np.empty(n), np.empty(n), np.empty(n), np.empty((n, n))
    work, integers = np.empty(n * (n + BLOCK)), np.empty(3 + 5 * n, np.int32)
    reduced = (values, beside, scales)
    fortran("sytrd", (LOWER, n, matrix, row_pitch(matrix), *reduced, work, len(work)))
    room = (work, len(work), integers, len(integers))
    if fortran("stedc", (_WITH_VECTORS, n, values, beside, vectors, n, *room)):
        raise ValueError("The kernel matrix has no eigendecomposition. Rescale the kernel.")
    return values, vectors, scales


def _reflect(matrix: Matrix, scales: Vector, rows: Matrix, transposed: bool) -> None:
    """Overwrite each row ``b`` of ``rows`` with ``Q b``, or with ``Qᵀ b``."""
    n, work = len(matrix), np.empty(BLOCK * (len(rows) + 2 * BLOCK))
    shape = (LEFT, LOWER, TRANSPOSED if transposed else PLAIN, n, len(rows))
    fortran("ormtr", (*shape, matrix, row_pitch(matrix), scales, rows, n, work, len(work)))
