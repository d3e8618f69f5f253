"""The local solver: exact kernel ridge fits, one or many at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import device, lapack, loops
from .arrays import Indices, Matrix, Vector
from .cholesky import factor_padded
from .compiler import compiled
from .kernels import Kernel, RadialKernel, matrix_on, middle

BYTES_PER_ENTRY = 12  # the kernel matrix, and its factor in single precision
EPSILON = float(np.finfo(np.float64).eps)
TOLERANCE = 1e-8
MOST_REFINEMENTS = 6
QUERY_BATCH = 256
ROWS_FOR_SINGLE_PRECISION = 320  # per target: below this, refining costs more than it saves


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


def solve_factored(factor: Matrix, y: Matrix) -> Matrix:
    rows = device.beside(factor, np.array(y.T, order="C"))
    device.solver(factor).cholesky_solve(factor, rows)
    return device.fetched(rows).T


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
        _solve_groups(out, unsolved, rows, y, ridge, members, bounds, kernel.formula.profile)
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
    largest, n_targets, try_single = 0, y.shape[1], True
    for group in range(len(unsolved)):
        largest = max(largest, bounds[group + 1] - bounds[group])
    room = largest * loops.padded_width(largest)
    double, single = np.empty(room), np.empty(room, np.float32)
    for group in range(len(unsolved)):
        some = members[bounds[group] : bounds[group + 1]]
        n = len(some)
        if n == 0:
            continue
        width = loops.padded_width(n)
        gram = double[: n * width].reshape(n, width)
        local = loops.gathered(rows, some, rows[some[n // 2]])
        loops.fill(gram, local, loops.padded_columns(local), profile, True)
        if not _add_ridge(gram, ridge, some):
            continue
        c = np.empty((n_targets, n))
        for i in range(n):
            for t in range(n_targets):
                c[t, i] = y[some[i], t]
        refined = False
        if try_single and n >= ROWS_FOR_SINGLE_PRECISION * n_targets:
            refined = try_single = _solve_mixed(gram, single[: n * width].reshape(n, width), c)
        if not refined:
            if not factor_padded(gram):
                continue
            lapack.cholesky_solve(gram, c)
        for i in range(n):
            for t in range(n_targets):
                out[bounds[group] + i, t] = c[t, i]
        unsolved[group] = False


@compiled
def group_variances(
    rows: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    X: Matrix,
    spans: Indices,
    profile: loops.Profile,
) -> tuple[Vector, Vector]:
    """The variance of each group g at ``X[spans[g] : spans[g + 1]]``, and which need jitter."""
    out, unsolved = np.empty(len(X)), np.empty(len(spans) - 1, np.bool_)
    for group in range(len(unsolved)):
        some = members[bounds[group] : bounds[group + 1]]
        n, origin = len(some), rows[some[len(some) // 2]]
        local = loops.gathered(rows, some, origin)
        columns = loops.padded_columns(local)
        gram = np.empty((n, columns.shape[1]))
        loops.fill(gram, local, columns, profile, True)
        unsolved[group] = not (_add_ridge(gram, ridge, some) and factor_padded(gram))
        for first in range(spans[group], spans[group + 1], QUERY_BATCH):
            queries = np.arange(first, min(first + QUERY_BATCH, spans[group + 1]))
            whitened = np.empty((len(queries), columns.shape[1]))
            loops.fill(whitened, loops.gathered(X, queries, origin), columns, profile, False)
            lapack.substitute(gram, whitened, False)
            for i in range(len(queries)):
                out[first + i] = max(1 - _norm(whitened[i, :n]) ** 2, 0)
    return out, unsolved


@compiled
def _add_ridge(gram: Matrix, ridge: Vector, some: Indices) -> bool:
    """False if the ridge is lost in rounding."""
    smallest = np.inf
    for i in range(len(some)):
        gram[i, i] += ridge[some[i]]
        smallest = min(smallest, ridge[some[i]])
    return smallest >= EPSILON * len(some)


@compiled
def _solve_mixed(gram: Matrix, factor: Matrix, c: Matrix) -> bool:
    """Factor in single precision and refine in double. On failure ``gram`` and ``c`` are intact."""
    n = len(gram)
    for i in range(n):
        source, target = gram[i, i:n], factor[i, i:n]
        for j in range(n - i):
            target[j] = source[j]
    if not lapack.cholesky(factor):
        return False
    solution = np.zeros(c.shape)
    for t in range(len(c)):
        if not _refine(solution[t], gram, factor, c[t]):
            return False
    for t in range(len(c)):
        for i in range(n):
            c[t, i] = solution[t, i]
    return True


@compiled
def _refine(solution: Vector, gram: Matrix, factor: Matrix, y: Vector) -> bool:
    n = len(y)
    residual, step = np.empty(n), np.empty((1, n), np.float32)
    first_size, last_size = 0.0, np.inf
    for iteration in range(MOST_REFINEMENTS + 1):
        for i in range(n):
            residual[i] = y[i]
        if iteration:
            lapack.subtract_product(residual, gram, solution)
        size = _norm(residual)
        if size == 0:
            return True
        if not size < last_size / 4:
            return False
        for i in range(n):
            step[0, i] = residual[i] / size
        lapack.cholesky_solve(factor, step)
        for i in range(n):
            residual[i] = size * step[0, i]
            solution[i] += residual[i]
        first_size, last_size = first_size or size, size
        # The residual that this step leaves is smaller by about the step's relative size.
        if size * _norm(residual) <= TOLERANCE * first_size * _norm(solution):
            return True
    return False


@compiled
def _norm(vector: Vector) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return np.sqrt(total)
