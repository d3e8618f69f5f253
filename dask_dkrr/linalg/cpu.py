"""The backend that every machine has. ``gpu`` is its twin, function for function."""

from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial import cKDTree

from ..core.arrays import Block, Indices, Matrix, Vector
from .lapack import (  # noqa: F401
    add_outer_products,
    cholesky,
    cholesky_solve,
    multiply_by_transpose,
    pivoted_cholesky,
    substitute,
)
from .scaling import Profile, Scaling
from .simd import groups, loops

BATCH_ROWS = 1024  # whose kernel entries are held at once
ROWS_FOR_SINGLE_PRECISION = 360  # per target: below this, refining costs more than it saves

step = nullcontext
times = np.matmul


def upload(array: Any) -> Matrix:
    return array


def matrix(scaling: Scaling, A: Matrix, B: Matrix, dtype: DTypeLike = np.float64) -> Matrix:
    """``K(A, B)``, in this backend's memory."""
    columns = loops.padded_columns(scaling(B, dtype))
    out = np.empty((len(A), columns.shape[1]), dtype)
    loops.fill(out, scaling(A, dtype), columns, scaling.profile, False)
    return out[:, : len(B)]


def product(scaling: Scaling, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
    """``K(A, B) vectors``."""
    n, m, out = len(A), len(B), np.zeros((len(A), vectors.shape[1]))
    queries = scaling(A), np.arange(n), np.ones(n), np.array([0, n])
    centres = scaling(B), np.arange(m, dtype=np.int32), np.ascontiguousarray(vectors)
    origins = np.zeros((1, len(scaling.origin)))
    terms = loops.unrolled(scaling.profile)
    loops.add_products(out, *queries, *centres, np.array([[0, m]]), origins, terms)
    return out


def gradient(scaling: Scaling, rows: Block, B: Matrix, vectors: Matrix, dtype: DTypeLike) -> Matrix:
    """``Kᵀ diag(w) (K vectors - y)`` for ``K = K(rows.X, B)``."""
    data = scaling(rows.X, dtype), np.ascontiguousarray(rows.y), rows.w
    function = scaling(B, dtype), np.ascontiguousarray(vectors, dtype)
    return loops.gradient(*data, *function, loops.unrolled(scaling.profile)).T[: len(B)]


def blended_products(
    profile: Profile,
    X: Matrix,
    queries: Indices,
    weights: Vector,
    spans: Indices,
    rows: Matrix,
    members: Indices,
    coefficients: Matrix,
    bounds: Indices,
    origins: Matrix,
) -> Matrix:
    """The weighted sum of some local fits at each of the scaled rows ``X``.

    Fit g has ``members[bounds[g, 0] : bounds[g, 1]]`` of the rows, which lie around ``origins[g]``.
    It is evaluated at ``X[queries[spans[g] : spans[g + 1]]]``.
    """
    out, fits = np.zeros((len(X), coefficients.shape[1])), np.ascontiguousarray(coefficients)
    loops.add_products(
        out,
        X,
        queries,
        weights,
        spans,
        rows,
        members,
        fits,
        bounds,
        origins,
        loops.unrolled(profile),
    )
    return out


def solve_groups(
    scaling: Scaling, X: Matrix, y: Matrix, ridge: Vector, members: Indices, bounds: Indices
) -> tuple[Matrix, Vector]:
    """A row of coefficients for each member, and which groups are left to be solved one by one."""
    out, unsolved = np.zeros((len(members), y.shape[1])), np.diff(bounds) > 0
    problem = scaling(X), np.ascontiguousarray(y), ridge, members, bounds, scaling.profile
    large = np.diff(bounds) >= ROWS_FOR_SINGLE_PRECISION * y.shape[1]
    groups.solve_in_single_precision(out, unsolved, np.flatnonzero(large), *problem)
    groups.solve_groups(out, unsolved, *problem)
    return out, unsolved


def variances(
    profile: Profile,
    rows: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    X: Matrix,
    spans: Indices,
) -> tuple[Vector, Vector]:
    """The variance of each group g at ``X[spans[g] : spans[g + 1]]``, and which groups failed."""
    out, failed = np.empty(len(X)), np.empty(len(spans) - 1, bool)
    groups.variances(out, failed, rows, ridge, members, bounds, X, spans, profile)
    return out, failed


def nearest(tree: cKDTree, X: Matrix, count: int, threads: int) -> tuple[Matrix, Indices]:
    """The distances to each row's ``count`` nearest points of the tree, and their numbers."""
    distances, found = tree.query(X, count, workers=threads)
    return distances.reshape(len(X), count), found.reshape(len(X), count)
