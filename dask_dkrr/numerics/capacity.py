"""How many rows a kernel needs before a fit stops being limited by their number."""

import numpy as np

from .arrays import Block
from .kernels import Kernel
from .ridge import solve

ROWS_PER_DIMENSION = 3  # partitions with fewer rows than this per effective dimension are biased
_PROBED_ENTRIES = 512


def effective_dimension(kernel: Kernel, rows: Block, lam: float) -> float:
    """``tr K (K + n lam)⁻¹`` by Hutchinson's estimator. It cannot exceed the number of rows."""
    ridge = rows.w.sum() * lam / rows.w
    shape = (rows.size, max(1, _PROBED_ENTRIES // rows.size))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], shape)
    unexplained = signs * ridge[:, None] * solve(kernel, rows.X, signs, ridge)
    return rows.size - unexplained.sum() / shape[1]


def rows_needed(kernel: Kernel, sample: Block, lam: float, most: int) -> float:
    """The rows that a partition should have; above ``most``, only a lower bound.

    The estimate grows with the sample, so small ones, which are cheap, often settle the question.
    """
    most, rows = min(most, sample.size), 256
    while True:
        rows = min(rows, most)
        needed = ROWS_PER_DIMENSION * effective_dimension(kernel, sample.take(slice(rows)), lam)
        if needed <= rows or needed > most or rows == most:
            return needed
        rows = max(2 * rows, min(int(needed), 4 * rows))
