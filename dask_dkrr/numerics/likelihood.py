"""The marginal likelihood of a small neighbourhood of rows, and its slopes."""

import math

import numpy as np

from . import lanes, lapack, loops
from .arrays import Block, Matrix, Vector
from .cholesky import factor_padded
from .compiler import YES, as_written, compiled, inner
from .kernels import RadialKernel
from .lanes import ROWS, across, down, load, store

LEAST_RIDGE = 1e-11  # with which a few hundred rows can always be factored
LOG_2 = math.log(2)


def evidence(kernel: RadialKernel, noise: float, rows: Block) -> Matrix:
    """A row for ``log det A`` and one for ``Σ yᵀ A⁻¹ y``, where ``A = K + diag(noise / w)``.

    Each holds the slope by the log of each width, the slope by the log of the noise, and the value.
    """
    scales = kernel.formula.stretch / kernel.widths
    return _evidence(
        rows.X, scales, np.ascontiguousarray(rows.y), rows.w, noise, kernel.formula.profile
    )


@compiled
def _evidence(
    X: Matrix, scales: Vector, y: Matrix, w: Vector, noise: float, profile: loops.Profile
) -> Matrix:
    as_written()
    n, d = X.shape
    rows, alpha = loops.zeros(n, d, X), loops.padded_columns(y)[:-1]
    for i in range(n):
        for k in range(d):
            rows[i, k] = (X[i, k] - X[0, k]) * scales[k]
    columns, out = loops.padded_columns(rows), loops.zeros(2, d + 2, X)
    inverse = lanes.empty(n, columns.shape[1], X)
    loops.fill(inverse, rows, columns, profile, YES)
    for i in range(n):
        inverse[i, i] += noise / w[i] if noise > LEAST_RIDGE * w[i] else LEAST_RIDGE
    if not factor_padded(inverse):
        out[0, d + 1] = np.inf
        return out
    lapack.cholesky_solve(inverse, alpha)
    for i in range(n):
        out[0, d + 1] += 2 * np.log(inverse[i, i])
    lapack.invert(inverse)
    for i in range(n):
        out[0, d] += inverse[i, i] * noise / w[i]
        for t in range(len(alpha)):
            out[1, d] -= alpha[t, i] * alpha[t, i] * noise / w[i]
            out[1, d + 1] += alpha[t, i] * y[i, t]
    _add_width_slopes(out, rows, columns, inverse, alpha, profile)
    return out


@inner
def _add_width_slopes(
    out: Matrix,
    rows: Matrix,
    columns: Matrix,
    inverse: Matrix,
    alpha: Matrix,
    profile: loops.Profile,
) -> None:
    """An entry's slope by the log of a width is ``-K'(s) / s`` times that squared difference."""
    as_written()
    (n, d), width, step, (root, a, b) = rows.shape, columns.shape[1], lanes.width(rows), profile
    numbers, weights = loops.zeros(1, width, rows), loops.zeros(2 * ROWS, width, rows)
    for i in range(n):
        numbers[0, i] = i
    row_numbers = numbers.T[:n]  # so that a tile's rows past the last stand for the last here too
    for i in range(0, n, ROWS):
        for j in range(i - i % step, width, step):
            s = outer = lanes.zeros(rows)
            for k in range(d):
                difference = across(columns, k, j) - down(rows, i, k)
                s = s + difference * difference
            for t in range(len(alpha)):
                outer = outer - across(alpha, t, j) * down(alpha.T, i, t)
            # Entries above the diagonal count twice, as K is symmetric, and the others not at all.
            later = lanes.zero_below(across(numbers, 0, j) - down(row_numbers, i, 0), 0)
            growth = lanes.smaller(later, 1) * 2
            if root:
                s = lanes.sqrt(s) + 1e-12
                growth = growth * (LOG_2 - a + s * (a * LOG_2 - 2 * b + s * (b * LOG_2))) / s
            else:
                growth = growth * (2 * LOG_2)
            growth = growth * lanes.halvings(lanes.smaller(s, loops.MOST_HALVINGS[1]))
            store(weights, 0, j, growth * load(inverse, i, j))
            store(weights, ROWS, j, growth * outer)
        for k in range(d):
            for part in range(2):
                total = lanes.zeros(rows)
                for j in range(i - i % step, width, step):
                    difference = across(columns, k, j) - down(rows, i, k)
                    total = total + load(weights, part * ROWS, j) * difference * difference
                out[part, k] += lanes.total(total)
