"""Exact fits on many groups of rows: cells, or partitions."""

import cupy as cp
import numpy as np

from ..arrays import Indices, Matrix, Vector
from ..device import Scaling
from . import dense
from .products import matrix
from .runtime import THREADS, blocks, compiled, formula, lane, lane_bytes, processors, upload

MOST_BATCHED_ROWS = 2560  # a larger group keeps the whole GPU busy by itself
RESIDENT = 3  # blocks on a processor
PANEL = 32
MOST_QUERIES = 512  # for one factorisation
EPSILON = float(np.finfo(np.float64).eps)


def solve_groups(
    scaling: Scaling, X: Matrix, y: Matrix, ridge: Vector, members: Indices, bounds: Indices
) -> tuple[Matrix, Vector]:
    """A row of coefficients for each member, and which groups are left for want of jitter."""
    sizes, unsolved = np.diff(bounds), np.zeros(len(bounds) - 1, bool)
    order = np.argsort(-sizes, kind="stable")  # so that no long fit starts last
    small = order[(sizes[order] > 0) & (sizes[order] <= MOST_BATCHED_ROWS)]
    with lane():
        out = cp.zeros((len(members), y.shape[1]))
        if len(small):
            spans = np.column_stack([bounds[small], *3 * [bounds[small + 1]]])  # with no queries
            unsolved[small] = _solve_batch(out, scaling, X, y, ridge, members, spans)
        for group in np.flatnonzero(sizes > MOST_BATCHED_ROWS):
            span = slice(int(bounds[group]), int(bounds[group + 1]))
            some = members[span]
            unsolved[group] = not _solve_one(out[span], scaling, X[some], y[some], ridge[some])
        return out.get(), unsolved


def variances(
    scaling: Scaling,
    rows: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    X: Matrix,
    spans: Indices,
) -> tuple[Vector, Vector]:
    """The variance of each group g at ``X[spans[g] : spans[g + 1]]``, and which failed."""
    groups = np.repeat(np.arange(len(spans) - 1), -(-np.diff(spans) // MOST_QUERIES))
    starts = spans[groups] + MOST_QUERIES * (np.arange(len(groups)) - groups.searchsorted(groups))
    queries = len(members) + np.array(
        [starts, np.minimum(starts + MOST_QUERIES, spans[groups + 1])]
    )
    places = np.column_stack([bounds[groups], bounds[groups + 1], *queries])
    everyone = np.concatenate([members, len(rows) + np.arange(len(X))])
    with lane():
        out = cp.empty(len(everyone))
        failed = _solve_batch(out, scaling, np.vstack([rows, X]), None, ridge, everyone, places)
        return out[len(members) :].get(), np.bincount(groups, failed, len(spans) - 1) > 0


def _solve_batch(
    out: Matrix,
    scaling: Scaling,
    X: Matrix,
    y: Matrix | None,
    ridge: Vector,
    members: Indices,
    spans: Indices,
) -> Vector:
    """Run groups.cu: for coefficients, or for variances if there is no ``y``."""
    size, _, queries = np.diff(spans).max(axis=0).tolist()
    count, panels, targets = len(spans), blocks(size, PANEL), queries if y is None else y.shape[1]
    slot = PANEL**2 * panels * (panels + blocks(targets, PANEL))
    slots = max(1, min(count, RESIDENT * processors(), lane_bytes() // (8 * slot)))
    rows = (upload(X, float) - upload(scaling.origin)) * upload(scaling.factors)
    failed = cp.empty(count, bool)
    work = cp.empty(slots * slot), slot, cp.zeros(1, np.int32), upload(spans, np.int64), count
    data = rows, X.shape[1], upload(0 if y is None else y, float), targets, upload(ridge, float)
    constants = formula(scaling.profile) | {"RESIDENT": RESIDENT, "QUERIES": int(y is None)}
    solve = compiled(("groups.cu",), "solve", **constants)
    solve((slots,), (THREADS,), (out, failed, *work, *data, upload(members, np.int64)))
    return failed.get()


def _solve_one(out: Matrix, scaling: Scaling, X: Matrix, y: Matrix, ridge: Vector) -> bool:
    if ridge.min() < EPSILON * len(X):
        return False
    gram, rows = matrix(scaling, X, X), upload(y.T, float)
    gram.ravel()[:: len(X) + 1] += upload(ridge)
    if not dense.cholesky(gram):
        return False
    dense.cholesky_solve(gram, rows)
    out[...] = rows.T
    return True
