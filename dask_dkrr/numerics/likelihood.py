"""The marginal likelihood of a small neighbourhood of rows, and its slopes."""

import math

import numpy as np

from . import lapack, loops
from .arrays import Block, Matrix, Vector
from .cholesky import factor_padded
from .compiler import compiled
from .kernels import RadialKernel

LEAST_RIDGE = 1e-11  # with which a few hundred rows can always be factored
LOG_2 = math.log(2)


def evidence(kernel: RadialKernel, noise: float, rows: Block) -> Matrix:
    """A row for ``log det A`` and one for ``Σ yᵀ A⁻¹ y``, where ``A = K + diag(noise / w)``.

    Each holds the slope by the log of each width, the slope by the log of the noise, and the value.
    """
    scales = kernel.formula.stretch / kernel.widths
    return _evidence(rows.X, scales, rows.y, rows.w, noise, kernel.formula.profile)


@compiled
def _evidence(
    X: Matrix, scales: Vector, y: Matrix, w: Vector, noise: float, profile: loops.Profile
) -> Matrix:
    n, d = X.shape
    rows, alpha = np.empty((n, d)), np.empty((y.shape[1], n))
    for i in range(n):
        for k in range(d):
            rows[i, k] = (X[i, k] - X[0, k]) * scales[k]
        for t in range(len(alpha)):
            alpha[t, i] = y[i, t]
    columns = loops.padded_columns(rows)
    gram = np.empty((n, columns.shape[1]))
    loops.fill(gram, rows, columns, profile, True)
    inverse, out = gram.copy(), np.zeros((2, d + 2))
    for i in range(n):
        inverse[i, i] += max(noise / w[i], LEAST_RIDGE)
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
            out[1, d] -= alpha[t, i] ** 2 * noise / w[i]
            out[1, d + 1] += alpha[t, i] * y[i, t]
    _add_width_slopes(out, columns[:d], gram, inverse, alpha, profile)
    return out


@compiled
def _add_width_slopes(
    out: Matrix,
    columns: Matrix,
    gram: Matrix,
    inverse: Matrix,
    alpha: Matrix,
    profile: loops.Profile,
) -> None:
    """An entry's slope by the log of a width is ``-K'(s) / s`` times that squared difference."""
    root, a, b = profile
    n = len(gram)
    squares = np.empty((len(columns), n))
    distance, by_inverse, by_alpha = np.empty(n), np.empty(n), np.empty(n)
    for i in range(n - 1):
        later, values, inverses = n - 1 - i, gram[i, i + 1 :], inverse[i, i + 1 :]
        for j in range(later):
            distance[j] = by_alpha[j] = 0
        for k in range(len(columns)):
            own, others, square = columns[k, i], columns[k, i + 1 :], squares[k]
            for j in range(later):
                square[j] = (others[j] - own) ** 2
                distance[j] += square[j]
        for t in range(len(alpha)):
            own, others = alpha[t, i], alpha[t, i + 1 :]
            for j in range(later):
                by_alpha[j] += own * others[j]
        for j in range(later):
            s = np.sqrt(distance[j]) + 1e-12
            matern = (LOG_2 - a + s * (a * LOG_2 - 2 * b + s * b * LOG_2)) / (
                s + s * s * (a + b * s)
            )
            growth = 2 * values[j] * (matern if root else 2 * LOG_2)  # twice: K is symmetric
            by_inverse[j] = growth * inverses[j]
            by_alpha[j] *= growth
        for k in range(len(columns)):
            first, second, square = 0.0, 0.0, squares[k]
            for j in range(later):
                first += by_inverse[j] * square[j]
                second += by_alpha[j] * square[j]
            out[0, k] += first
            out[1, k] -= second
