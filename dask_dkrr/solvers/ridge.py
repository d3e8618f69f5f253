"""Exact kernel ridge fits, one or many at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Block, Indices, Matrix, Vector
from ..kernels.base import Kernel
from ..linalg import backends, cpu
from ..linalg.backends import Backend
from ..linalg.lapack import EPSILON

BYTES_PER_ENTRY = 12  # the kernel matrix, and its factor in single precision
LARGEST_SINGLE = 1e30  # with room for products


def factor_with_jitter(make: Callable[[], Matrix], ridge: Vector | float) -> tuple[Matrix, float]:
    """The Cholesky factor of ``make() + diag(ridge)``, and the jitter that rounding called for."""
    for attempt in range(8):
        matrix = make()
        floor = 10.0**attempt * EPSILON * abs(float(matrix.trace()))
        if _factored(matrix, np.maximum(ridge, floor)):
            return matrix, max(0.0, floor - float(np.min(ridge)))
        del matrix
    raise ValueError(
        "The kernel matrix is not positive semi-definite. Use a Mercer kernel, or a larger lam."
    )


def rough_factor(make: Callable[[DTypeLike], Matrix], ridge: Vector | float) -> Matrix:
    """The factor of ``make(dtype) + diag(ridge)``, in single precision if that works."""
    if np.max(ridge) < LARGEST_SINGLE:
        if _factored(matrix := make(np.float32), ridge):
            return matrix
        del matrix
    return factor_with_jitter(lambda: make(np.float64), ridge)[0]


def _factored(matrix: Matrix, ridge: Vector | float) -> bool:
    on = backends.holding(matrix)
    matrix[np.diag_indices(len(matrix))] += on.upload(ridge)
    return on.cholesky(matrix)


def factor_kernel(
    kernel: Kernel, X: Matrix, ridge: Vector | float, on: Backend = cpu
) -> tuple[Matrix, float]:
    return factor_with_jitter(partial(kernel.matrix, X, X, on=on), ridge)


def solve_factored(factor: Matrix, y: Matrix) -> Matrix:
    with backends.step(0, factor) as on:
        rows = on.upload(np.array(y.T, factor.dtype, order="C"))
        on.cholesky_solve(factor, rows)
        return backends.fetched(rows).T.astype(float, copy=False)


def solve_groups(
    kernel: Kernel, X: Matrix, y: Matrix, ridge: Vector, members: Indices, bounds: Indices
) -> tuple[Matrix, float]:
    """Solve ``(K + diag(ridge)) c = y`` for each group ``members[bounds[g] : bounds[g + 1]]``.

    Returns a row of coefficients for each member, and the largest jitter added.
    """
    sizes, jitter = np.diff(bounds), 0.0
    if kernel.fused and sizes.any():
        on = backends.for_work(np.sum(sizes**2.0))
        out, unsolved = on.solve_groups(kernel.form.around(X), X, y, ridge, members, bounds)
    else:
        out, unsolved = np.zeros((len(members), y.shape[1])), sizes > 0
    for group in np.flatnonzero(unsolved):
        span = slice(bounds[group], bounds[group + 1])
        with backends.step(sizes[group] ** 2.0) as on:
            factor, added = factor_kernel(kernel, X[members[span]], ridge[members[span]], on)
            out[span], jitter = solve_factored(factor, y[members[span]]), max(jitter, added)
            del factor
    return out, jitter


def solve(kernel: Kernel, X: Matrix, y: Matrix, ridge: Vector) -> Matrix:
    """The coefficients of one exact fit."""
    return solve_groups(kernel, X, y, ridge, np.arange(len(X)), np.array([0, len(X)]))[0]


def predict_from_neighbours(
    kernel: Kernel, rows: Block, ridge: float, X: Matrix, neighbours: Indices
) -> Matrix:
    """Predict each query from an exact fit of its own, to the rows that ``neighbours`` lists."""
    each, members = np.arange(len(X) + 1), neighbours.ravel()
    bounds, scaling = each * neighbours.shape[1], kernel.form.around(rows.X)
    coefficients, _ = solve_groups(kernel, rows.X, rows.y, ridge / rows.w, members, bounds)
    Z, spans = scaling(X), np.column_stack([bounds[:-1], bounds[1:]])
    fits = scaling(rows.X), members.astype(np.int32), coefficients, spans, Z
    return cpu.blended_products(scaling.profile, Z, each[:-1], np.ones(len(X)), each, *fits)
