"""The twin of ``cpu`` on an NVIDIA GPU, through CuPy. Only ``backends`` imports this."""

from .dense import (  # noqa: F401
    add_outer_products,
    cholesky,
    cholesky_solve,
    multiply_by_transpose,
    pivoted_cholesky,
    substitute,
    times,
)
from .groups import solve_groups, variances  # noqa: F401
from .neighbours import nearest  # noqa: F401
from .products import blended_products, gradient, matrix, product  # noqa: F401
from .runtime import release, step, upload  # noqa: F401

BATCH_ROWS = 8192
