"""Exact fits on many groups of scaled rows: cells, or partitions."""

import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ...core.compiler import NO, YES, as_written, compiled, inner
from .. import lapack
from ..lapack import EPSILON
from ..scaling import AMPLITUDE, Profile
from . import loops, tiles
from .cholesky import factor_padded

TOLERANCE = 1e-8
MOST_REFINEMENTS = 6
QUERY_BATCH = 256


def solve_in_single_precision(
    out: Matrix,
    unsolved: Vector,
    groups: Indices,
    rows: Matrix,
    y: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    profile: Profile,
) -> None:
    """Solve and mark these groups, up to the first that is too ill-conditioned."""
    for group in groups:
        span = slice(bounds[group], bounds[group + 1])
        gram, definite = system(rows, ridge, members[span], profile)
        targets = np.ascontiguousarray(y[members[span]].T)
        solutions, factor = np.zeros(targets.shape), np.empty(gram.shape, np.float32)
        room = np.empty(len(gram)), np.empty((1, len(gram)), np.float32)
        if not (definite and _refine(solutions, gram, targets, factor, *room)):
            return
        out[span], unsolved[group] = solutions.T, False
        del gram, factor


@compiled
def _refine(
    solutions: Matrix, gram: Matrix, targets: Matrix, factor: Matrix, residual: Vector, step: Matrix
) -> bool:
    """Factor in single precision and refine in double; false if that does not converge."""
    n = len(gram)
    for i in range(n):
        for j in range(np.uintp(i), np.uintp(n)):  # unsigned, or the loop would not vectorise
            factor[i, j] = gram[i, j]
    if not lapack.cholesky(factor):
        return False
    for t in range(len(targets)):
        solution, first_size, last_size = solutions[t], _norm(targets[t]), np.inf
        for iteration in range(MOST_REFINEMENTS + 2):
            for i in range(n):
                residual[i] = targets[t, i]
            if iteration:
                lapack.subtract_product(residual, gram, solution)
            size = _norm(residual)
            if size == 0:
                break
            if iteration > MOST_REFINEMENTS or not size < last_size / 4:
                return False
            for i in range(n):
                step[0, i] = residual[i] / size
            lapack.cholesky_solve(factor, step)
            for i in range(n):
                residual[i] = size * step[0, i]
                solution[i] += residual[i]
            # The residual that this step leaves is smaller by about the step's relative size.
            if size / first_size * _norm(residual) <= TOLERANCE * _norm(solution):
                break
            last_size = size
    return True


@inner
def _norm(vector: Vector) -> float:
    as_written()
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return np.sqrt(total)


@compiled
def solve_groups(
    out: Matrix,
    unsolved: Vector,
    rows: Matrix,
    y: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    profile: Profile,
) -> None:
    """Solve the groups that need no jitter, and mark them."""
    as_written()
    for group in range(len(unsolved)):
        if not unsolved[group]:
            continue
        some = members[bounds[group] : bounds[group + 1]]
        gram, definite = system(rows, ridge, some, profile)
        if not (definite and factor_padded(gram)):
            continue
        c = tiles.empty(y.shape[1], len(some), y)
        for i in range(len(some)):
            for t in range(len(c)):
                c[t, i] = y[some[i], t]
        lapack.cholesky_solve(gram, c)
        for i in range(len(some)):
            for t in range(len(c)):
                out[bounds[group] + i, t] = c[t, i]
        unsolved[group] = False


@compiled
def variances(
    out: Vector,
    unsolved: Vector,
    rows: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    X: Matrix,
    spans: Indices,
    profile: Profile,
) -> None:
    """Write the variance of group g at ``X[spans[g] : spans[g + 1]]``, or mark it."""
    as_written()
    for group in range(len(unsolved)):
        some = members[bounds[group] : bounds[group + 1]]
        gram, definite = system(rows, ridge, some, profile)
        unsolved[group] = not (definite and factor_padded(gram))
        origin = rows[some[len(some) // 2]]
        columns = loops.padded_columns(loops.gathered(rows, some, origin))
        for first in range(spans[group], spans[group + 1], QUERY_BATCH):
            batch = np.arange(first, min(first + QUERY_BATCH, spans[group + 1]))
            whitened = tiles.empty(len(batch), columns.shape[1], rows)
            loops.fill(whitened, loops.gathered(X, batch, origin), columns, profile, NO)
            lapack.substitute(gram, whitened, False)
            for i in range(len(batch)):
                left = _prior_variance(profile)
                for j in range(len(some)):
                    left -= whitened[i, j] * whitened[i, j]
                out[first + i] = left if left > 0 else 0


@compiled
def system(rows: Matrix, ridge: Vector, some: Indices, profile: Profile) -> tuple[Matrix, bool]:
    """``K + diag(ridge)`` for some rows, padded, and whether the ridge survives rounding."""
    as_written()
    local = loops.gathered(rows, some, rows[some[len(some) // 2]])
    columns = loops.padded_columns(local)
    gram, definite = tiles.empty(len(some), columns.shape[1], rows), True
    loops.fill(gram, local, columns, profile, YES)
    for i in range(len(some)):
        definite &= ridge[some[i]] >= EPSILON * len(some) * _prior_variance(profile)
        gram[i, i] += ridge[some[i]]
    return gram, definite


@inner
def _prior_variance(profile: Profile) -> float:
    as_written()
    total = 0.0
    for term in range(len(profile)):
        total += profile[term, AMPLITUDE]
    return total
