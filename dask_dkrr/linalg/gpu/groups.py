"""Exact fits on many groups of rows: cells, or partitions."""

import cupy as cp
import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ..cuda import THREADS, terms
from ..scaling import AMPLITUDE, Profile, Scaling
from .runtime import blocks, compiled, lane, lane_bytes, processors, upload

MOST_BATCHED_ROWS = 2560  # a larger group keeps the whole GPU busy by itself
RESIDENT = 3  # blocks on a processor
PANEL = 32
MOST_QUERIES = 512  # for one factorisation


def solve_groups(
    scaling: Scaling, X: Matrix, y: Matrix, ridge: Vector, members: Indices, bounds: Indices
) -> tuple[Matrix, Vector]:
    sizes = np.diff(bounds)
    unsolved = sizes > MOST_BATCHED_ROWS
    order = np.argsort(-sizes, kind="stable")  # so that no long fit starts last
    small = order[(sizes[order] > 0) & (sizes[order] <= MOST_BATCHED_ROWS)]
    with lane():
        out = cp.zeros((len(members), y.shape[1]))
        if len(small):
            spans = np.column_stack([bounds[small], *3 * [bounds[small + 1]]])  # with no queries
            unsolved[small] = _solve_batch(out, scaling, X, y, ridge, members, spans)
        return out.get(), unsolved


def variances(
    profile: Profile,
    rows: Matrix,
    ridge: Vector,
    members: Indices,
    bounds: Indices,
    X: Matrix,
    spans: Indices,
) -> tuple[Vector, Vector]:
    scaling = Scaling.of_scaled_rows(profile)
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
    rows = (upload(scaling.columns(X), float) - upload(scaling.origin)) * upload(scaling.factors)
    failed = cp.empty(count, bool)
    work = cp.empty(slots * slot), slot, cp.zeros(1, np.int32), upload(spans, np.int64), count
    data = rows, X.shape[1], upload(0 if y is None else y, float), targets, upload(ridge, float)
    constants = {"TERMS": terms(scaling.profile), "RESIDENT": RESIDENT, "QUERIES": int(y is None)}
    solve = compiled(("groups.cu",), "solve", **constants)
    rest = upload(members, np.int64), upload(scaling.profile[:, AMPLITUDE])
    solve((slots,), (THREADS,), (out, failed, *work, *data, *rest))
    return failed.get()
