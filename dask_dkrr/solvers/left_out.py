"""Predictions of scaled rows from the others of their group."""

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.compiler import as_written, compiled
from ..linalg import lapack
from ..linalg.scaling import AMPLITUDE, Profile
from ..linalg.simd import groups, tiles
from ..linalg.simd.cholesky import factor_padded

LEAST_RIDGE = 1e-11  # of the kernel's amplitude: with it, any group can be factored


def left_out(
    profile: Profile,
    rows: Matrix,
    y: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    wanted: Indices,
) -> tuple[Matrix, Vector]:
    """For each of the ``wanted`` members, its prediction and the surface's variance there."""
    ridge = np.maximum(ridge, LEAST_RIDGE * profile[:, AMPLITUDE].sum())
    residuals, totals = np.zeros((len(members), y.shape[1])), np.full(len(members), np.inf)
    problem = rows, np.ascontiguousarray(y), ridge, members.astype(np.intp), bounds, wanted
    _fill(residuals, totals, *problem, profile)
    own = members[wanted]
    return y[own] - residuals[wanted], np.maximum(totals[wanted] - ridge[own], 0)


@compiled
def _fill(
    residuals: Matrix,
    totals: Vector,
    rows: Matrix,
    y: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    wanted: Indices,
    profile: Profile,
) -> None:
    """The wanted members come last, as the diagonal of the inverse then needs only a corner."""
    as_written()
    for group in range(len(bounds) - 1):
        n, count = bounds[group + 1] - bounds[group], 0
        places, some = np.empty(n, np.intp), np.empty(n, np.intp)
        for i in range(n):
            place = bounds[group] + i
            slot = n - 1 - count if wanted[place] else i - count
            places[slot], some[slot] = place, members[place]
            count += wanted[place]
        if not count:
            continue
        gram, _ = groups.system(rows, ridge, some, profile)
        if not factor_padded(gram):
            continue
        alpha, corner = tiles.empty(y.shape[1], n, y), tiles.empty(count, count, y)
        for i in range(n):
            for t in range(len(alpha)):
                alpha[t, i] = y[some[i], t]
        lapack.cholesky_solve(gram, alpha)
        first = n - count
        for i in range(count):
            for j in range(i, count):
                corner[i, j] = gram[first + i, first + j]
        lapack.invert(corner)
        for i in range(count):
            totals[places[first + i]] = 1 / corner[i, i]
            for t in range(len(alpha)):
                residuals[places[first + i], t] = alpha[t, first + i] / corner[i, i]
