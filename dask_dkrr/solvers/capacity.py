"""What a sample's kernel matrix says of a kernel: whether it is one, and the rows that it needs."""

import numpy as np

from ..core.arrays import Block, Matrix
from ..kernels.base import Kernel
from .penalty import solve_penalised
from .ridge import solve_groups

ROWS_PER_DIMENSION = 3  # partitions with fewer rows than this per effective dimension are biased
PROBED_ENTRIES = 1024
FIRST_ROWS = 256
CHECKED_ROWS = 64
KERNEL_ROUNDING = 1e-5  # a callable may work in single precision
FLAT = 1e9  # a lam at which, for a kernel of unit size, the fit is zero


def require_mercer(kernel: Kernel, X: Matrix) -> None:
    """The solvers read one triangle and add a ridge, so they would not notice either fault."""
    gram = kernel.matrix(X[:CHECKED_ROWS], X[:CHECKED_ROWS])
    rounding = KERNEL_ROUNDING * np.linalg.norm(gram)
    if abs(gram - gram.T).max() > rounding:
        fault = "symmetric: k(A, B) must be the transpose of k(B, A)"
    elif np.linalg.eigvalsh(gram)[0] < -rounding:
        fault = "positive semi-definite: its matrix has a negative eigenvalue"
    else:
        return
    raise ValueError(f"The kernel is not {fault}. Use a Mercer kernel.")


def equivalent_lam(kernel: Kernel, sample: Block, lam: float, p: float) -> float:
    """The ``lam`` at which ``p = 2`` gives the same fit to a few rows; the least over targets."""
    if p == 2:
        return lam
    X, y, w, _ = sample.take(slice(FIRST_ROWS))
    gram = kernel.matrix(X, X)
    flat = FLAT * (gram.diagonal().max() or 1.0)
    return float(min(flat, *solve_penalised(gram, y, w, lam, p)[1]))


def effective_dimension(kernel: Kernel, rows: Block, lam: float) -> float:
    """``tr K (K + n lam)⁻¹`` by Hutchinson's estimator, at the cost of one fit."""
    n, ridge = rows.size, rows.w.sum() * lam / rows.w
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n, max(1, PROBED_ENTRIES // n)))
    solved, jitter = solve_groups(kernel, rows.X, signs, ridge, np.arange(n), np.array([0, n]))
    ridge = np.maximum(ridge, ridge.min() + jitter)
    return n - float(ridge @ (signs * solved).mean(axis=1))


def rows_needed(kernel: Kernel, sample: Block, lam: float, most: int) -> float:
    """The rows that a partition should have; above ``most``, only a lower bound.

    The estimate grows with the sample, so small ones, which are cheap, often settle the question.
    """
    largest, rows = min(max(most, FIRST_ROWS), sample.size), FIRST_ROWS
    while True:
        rows = min(rows, largest)
        needed = ROWS_PER_DIMENSION * effective_dimension(kernel, sample.take(slice(rows)), lam)
        if needed <= rows or needed > most or rows == largest:
            return needed
        rows = max(2 * rows, int(needed))
