"""The marginal likelihood of a small neighbourhood of rows, and its slopes."""

import math

import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ...core.compiler import YES, as_written, compiled, inner
from .. import lapack
from ..scaling import AMPLITUDE, FIRST, LINEAR, QUADRATIC, ROOT, STOP, Profile
from . import loops, tiles
from .cholesky import factor_padded
from .tiles import ROWS, across, down, load, store

LEAST_RIDGE = 1e-11  # with which a few hundred rows can always be factored
LOG_2 = math.log(2)


@compiled
def evidence(
    rows: Matrix, y: Matrix, w: Vector, noise: float, profile: Profile, pairs: Indices
) -> Matrix:
    """A row for ``log det A`` and one for ``Σ yᵀ A⁻¹ y``, where ``A = K + diag(noise / w)``.

    Each holds slopes, and then the value. The slopes are: for each of the ``pairs`` (k, l) of one
    term's columns, by the share of column l that is taken from column k; by the log of each term's
    amplitude; and by the log of the noise. For k = l, the first is by the log of that width.
    """
    as_written()
    n, at = len(rows), len(pairs) + len(profile)
    columns, alpha = loops.padded_columns(rows), loops.padded_columns(y)[:-1]
    inverse, out = tiles.empty(n, columns.shape[1], rows), loops.zeros(2, at + 2, rows)
    loops.fill(inverse, rows, columns, profile, YES)
    for i in range(n):
        inverse[i, i] += noise / w[i] if noise > LEAST_RIDGE * w[i] else LEAST_RIDGE
    if not factor_padded(inverse):
        out[0, at + 1] = np.inf
        return out
    lapack.cholesky_solve(inverse, alpha)
    for i in range(n):
        out[0, at + 1] += 2 * np.log(inverse[i, i])
    lapack.invert(inverse)
    for i in range(n):
        out[0, at] += inverse[i, i] * noise / w[i]
        for t in range(len(alpha)):
            out[1, at] -= alpha[t, i] * alpha[t, i] * noise / w[i]
            out[1, at + 1] += alpha[t, i] * y[i, t]
    for term in range(len(profile)):
        _add_slopes(out, rows, columns, inverse, alpha, profile, term, pairs)
    return out


@inner
def _add_slopes(
    out: Matrix,
    rows: Matrix,
    columns: Matrix,
    inverse: Matrix,
    alpha: Matrix,
    profile: Profile,
    term: int,
    pairs: Indices,
) -> None:
    """An entry's slope for a pair of columns is ``-K'(s) / s`` times their two differences."""
    as_written()
    n, width, step, at = len(rows), columns.shape[1], tiles.width(rows), len(pairs) + term
    a, b, amplitude = profile[term, LINEAR], profile[term, QUADRATIC], profile[term, AMPLITUDE]
    numbers, weights = loops.zeros(1, width, rows), loops.zeros(2 * ROWS, width, rows)
    for i in range(n):
        numbers[0, i] = i
        out[0, at] += amplitude * inverse[i, i]
        for t in range(len(alpha)):
            out[1, at] -= amplitude * alpha[t, i] * alpha[t, i]
    row_numbers = numbers.T[:n]  # so that a tile's rows past the last stand for the last here too
    for i in range(0, n, ROWS):
        for j in range(i - i % step, width, step):
            s, outer = (
                loops.squared_distances(rows, i, columns, j, profile, term),
                tiles.zeros(rows),
            )
            for t in range(len(alpha)):
                outer = outer - across(alpha, t, j) * down(alpha.T, i, t)
            # Entries above the diagonal count twice, as K is symmetric, and the others not at all.
            later = tiles.zero_below(across(numbers, 0, j) - down(row_numbers, i, 0), 0)
            value = tiles.smaller(later, 1) * (2 * amplitude)
            if profile[term, ROOT] > 0:
                s = tiles.sqrt(s) + 1e-12
                value = value * tiles.halvings(tiles.smaller(s, loops.MOST_HALVINGS[1]))
                growth = value * (LOG_2 - a + s * (a * LOG_2 - 2 * b + s * (b * LOG_2))) / s
                value = value * (1.0 + s * (a + b * s))
            else:
                value = value * tiles.halvings(tiles.smaller(s, loops.MOST_HALVINGS[1]))
                growth = value * (2 * LOG_2)
            out[0, at] += tiles.total(value * load(inverse, i, j))
            out[1, at] += tiles.total(value * outer)
            store(weights, 0, j, growth * load(inverse, i, j))
            store(weights, ROWS, j, growth * outer)
        for pair in range(len(pairs)):
            k, other = pairs[pair, 0], pairs[pair, 1]
            for part in range(2 * (profile[term, FIRST] <= k < profile[term, STOP])):
                total = tiles.zeros(rows)
                for j in range(i - i % step, width, step):
                    product = load(weights, part * ROWS, j) * (
                        across(columns, k, j) - down(rows, i, k)
                    )
                    total = total + product * (across(columns, other, j) - down(rows, i, other))
                out[part, pair] += tiles.total(total)
