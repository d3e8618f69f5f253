"""The local solver: exact kernel ridge fits, one or many at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import device, lanes, lapack, loops
from .arrays import Indices, Matrix, Vector
from .cholesky import factor_padded
from .compiler import NO, YES, as_written, compiled, inner
from .kernels import Kernel, RadialKernel, matrix_on, middle

BYTES_PER_ENTRY = 12  # the kernel matrix, and its factor in single precision
EPSILON = float(np.finfo(np.float64).eps)
LARGEST_SINGLE = 1e30  # with room for products
TOLERANCE = 1e-8
MOST_REFINEMENTS = 6
QUERY_BATCH = 256
ROWS_FOR_SINGLE_PRECISION = 360  # per target: below this, refining costs more than it saves


def factor_with_jitter(make: Callable[[], Matrix], ridge: Vector | float) -> tuple[Matrix, float]:
    """The Cholesky factor of ``make() + diag(ridge)``, and the jitter that rounding called for."""
    for attempt in range(8):
        matrix = make()
        floor = 10.0**attempt * EPSILON * abs(float(matrix.trace()))
        matrix[np.diag_indices(len(matrix))] += device.beside(matrix, np.maximum(ridge, floor))
        if device.solver(matrix).cholesky(matrix):
            return matrix, max(0.0, floor - float(np.min(ridge)))
        del matrix
    raise ValueError(
        "The kernel matrix is not positive semi-definite. Use a Mercer kernel, or a larger lam."
    )


def rough_factor(make: Callable[[DTypeLike], Matrix], ridge: Vector | float) -> Matrix:
    """The factor of ``make(dtype) + diag(ridge)`` on the CPU, in single precision if that works."""
    if np.max(ridge) < LARGEST_SINGLE:
        matrix = make(np.float32)
        matrix[np.diag_indices(len(matrix))] += ridge
        if lapack.cholesky(matrix):
            return matrix
        del matrix
    return factor_with_jitter(lambda: make(np.float64), ridge)[0]


def solve_factored(factor: Matrix, y: Matrix) -> Matrix:
    rows = device.beside(factor, np.array(y.T, factor.dtype, order="C"))
    device.solver(factor).cholesky_solve(factor, rows)
    return device.fetched(rows).T.astype(float, copy=False)


def solve_groups(
    kernel: Kernel, X: Matrix, y: Matrix, ridge: Vector, members: Indices, bounds: Indices
) -> tuple[Matrix, float]:
    """Solve ``(K + diag(ridge)) c = y`` for each group ``members[bounds[g] : bounds[g + 1]]``.

    Returns a row of coefficients for each member, and the largest jitter added.
    """
    out, jitter = np.zeros((len(members), y.shape[1])), 0.0
    unsolved, gpu = np.diff(bounds) > 0, device.gpu_for(np.sum(np.diff(bounds) ** 2.0))
    if isinstance(kernel, RadialKernel) and gpu:
        out, unsolved = gpu.solve_groups(kernel.scaling(X), X, y, ridge, members, bounds)
    elif isinstance(kernel, RadialKernel) and unsolved.any():
        rows, y = kernel.scale(X, middle(X)), np.ascontiguousarray(y)
        problem = rows, y, ridge, members, bounds, kernel.formula.profile
        large = np.diff(bounds) >= ROWS_FOR_SINGLE_PRECISION * y.shape[1]
        _solve_in_single_precision(out, unsolved, np.flatnonzero(large), *problem)
        _solve_groups(out, unsolved, *problem)
    for group in np.flatnonzero(unsolved):
        span = slice(bounds[group], bounds[group + 1])
        factor, added = factor_kernel(kernel, X[members[span]], ridge[members[span]], gpu)
        out[span], jitter = solve_factored(factor, y[members[span]]), max(jitter, added)
        del factor
    return out, jitter


def factor_kernel(
    kernel: Kernel, X: Matrix, ridge: Vector | float, gpu: Any = None
) -> tuple[Matrix, float]:
    return factor_with_jitter(lambda: matrix_on(gpu, kernel, X, X), ridge)


def solve(kernel: Kernel, X: Matrix, y: Matrix, ridge: Vector) -> Matrix:
    """The coefficients of one exact fit."""
    return solve_groups(kernel, X, y, ridge, np.arange(len(X)), np.array([0, len(X)]))[0]


def _solve_in_single_precision(
    out: Matrix,
    unsolved: Vector,
    groups: Indices,
    rows: Matrix,
    y: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    profile: loops.Profile,
) -> None:
    """Solve and mark these groups, up to the first that is too ill-conditioned."""
    for group in groups:
        span = slice(bounds[group], bounds[group + 1])
        gram, definite = _system(rows, ridge, members[span], profile)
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
def _solve_groups(
    out: Matrix,
    unsolved: Vector,
    rows: Matrix,
    y: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    profile: loops.Profile,
) -> None:
    """Solve the groups that need no jitter, and mark them."""
    as_written()
    for group in range(len(unsolved)):
        if not unsolved[group]:
            continue
        some = members[bounds[group] : bounds[group + 1]]
        gram, definite = _system(rows, ridge, some, profile)
        if not (definite and factor_padded(gram)):
            continue
        c = lanes.empty(y.shape[1], len(some), y)
        for i in range(len(some)):
            for t in range(len(c)):
                c[t, i] = y[some[i], t]
        lapack.cholesky_solve(gram, c)
        for i in range(len(some)):
            for t in range(len(c)):
                out[bounds[group] + i, t] = c[t, i]
        unsolved[group] = False


@compiled
def group_variances(
    out: Vector,
    unsolved: Vector,
    rows: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    X: Matrix,
    queries: Indices,
    spans: Indices,
    profile: loops.Profile,
) -> None:
    """Write the variance of group g at ``queries[spans[g] : spans[g + 1]]``, or mark it."""
    as_written()
    for group in range(len(unsolved)):
        some = members[bounds[group] : bounds[group + 1]]
        gram, definite = _system(rows, ridge, some, profile)
        unsolved[group] = not (definite and factor_padded(gram))
        origin = rows[some[len(some) // 2]]
        columns = loops.padded_columns(loops.gathered(rows, some, origin))
        for first in range(spans[group], spans[group + 1], QUERY_BATCH):
            batch = queries[first : min(first + QUERY_BATCH, spans[group + 1])]
            whitened = lanes.empty(len(batch), columns.shape[1], rows)
            loops.fill(whitened, loops.gathered(X, batch, origin), columns, profile, NO)
            lapack.substitute(gram, whitened, False)
            for i in range(len(batch)):
                left = 1.0
                for j in range(len(some)):
                    left -= whitened[i, j] * whitened[i, j]
                out[first + i] = left if left > 0 else 0


@compiled
def _system(
    rows: Matrix, ridge: Vector, some: Indices, profile: loops.Profile
) -> tuple[Matrix, bool]:
    """``K + diag(ridge)`` for some rows, padded, and whether the ridge survives rounding."""
    as_written()
    local = loops.gathered(rows, some, rows[some[len(some) // 2]])
    columns = loops.padded_columns(local)
    gram, definite = lanes.empty(len(some), columns.shape[1], rows), True
    loops.fill(gram, local, columns, profile, YES)
    for i in range(len(some)):
        gram[i, i] += ridge[some[i]]
        definite &= ridge[some[i]] >= EPSILON * len(some)
    return gram, definite
