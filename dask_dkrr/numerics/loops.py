"""Fused loops over kernel entries, in single or double precision.

Rows arrive centred and scaled, so that a kernel is ``(1 + a s + b s²) 2⁻ˢ`` with ``s`` the
distance or its square. ``profile`` is ``(takes the root, a, b)``. Inner loops run along the
centres, so these and the vectors that multiply them arrive as :func:`padded_columns`.
"""

import numpy as np

from . import lanes
from .arrays import Indices, Matrix, Vector
from .compiler import NO, Flag, as_written, compiled, inner
from .lanes import ROWS, across, down, halvings, load, store

Profile = tuple[bool, float, float]

GEMM_FEATURES = 5
# In each precision, entries stop falling far below rounding, yet before products become denormal.
MOST_HALVINGS = 42, 340
RUN = lanes.ROW_BYTES // 4  # whole tiles in either precision
PANEL_ROWS = 32
SHORT_SUM = 8 * PANEL_ROWS
PANEL_COLUMNS = 33 * RUN


@inner
def padded_width(n: int) -> int:
    """Whole runs, but no multiple of four runs: such rows compete for cache sets."""
    runs = -(-n // RUN)
    return RUN * (runs + (runs % 4 == 0))


@inner
def zeros(n: int, m: int, like: Matrix) -> Matrix:
    """Compiles in a fraction of the time that ``np.zeros`` takes."""
    as_written()
    out = np.empty((n, m), like.dtype)
    for i in range(n):
        for j in range(m):
            out[i, j] = 0
    return out


@compiled
def padded_columns(rows: Matrix) -> Matrix:
    """The transpose of ``rows`` and, below it, their squared norms; widened with zeros."""
    as_written()
    n, d = rows.shape
    out = zeros(d + 1, padded_width(n), rows)
    for i in range(n):
        for k in range(d):
            out[k, i] = rows[i, k]
            out[d, i] += rows[i, k] * rows[i, k]
    return out


@inner
def gathered(rows: Matrix, which: Indices, origin: Vector) -> Matrix:
    """``rows[which] - origin``."""
    as_written()
    out = np.empty((len(which), len(origin)), rows.dtype)
    for i in range(len(which)):
        for k in range(len(origin)):
            out[i, k] = rows[which[i], k] - origin[k]
    return out


@compiled
def fill(out: Matrix, rows: Matrix, centres: Matrix, profile: Profile, upper: Flag) -> None:
    """``out[i, j] = K(rows[i], centres[:, j])``, only for ``j >= i`` if ``upper``.

    With many features, distances come from a fused GEMM, ``|x|² - 2 x·u + |u|²``: half the
    arithmetic of differences, but it cancels, so rows far from the origin do not use it.
    """
    as_written()
    root, a, b = profile
    n, d = rows.shape
    single, step = out.itemsize == 4, lanes.width(out)
    rounding, safe_norm = (8 * 2.0**-23, 32) if single else (8 * 2.0**-52, 1024)
    most, doubled = MOST_HALVINGS[0 if single else 1], np.empty((ROWS, d), out.dtype)
    for i in range(0, n, ROWS):
        norms = lanes.zeros(out)
        for k in range(d):
            norms = norms + down(rows, i, k) * down(rows, i, k)
            for r in range(ROWS):
                doubled[r, k] = 2 * rows[min(i + r, n - 1), k]
        by_gemm = d >= GEMM_FEATURES and lanes.total(norms) < safe_norm * ROWS * step
        for j in range(i - i % step if upper else 0, centres.shape[1], step):
            if by_gemm:
                s = across(centres, d, j) + norms
                for k in range(d):
                    s = s - across(centres, k, j) * down(doubled, 0, k)
                if root:
                    s = lanes.zero_below(s, norms * rounding)
            else:
                s = lanes.zeros(out)
                for k in range(d):
                    difference = across(centres, k, j) - down(rows, i, k)
                    s = s + difference * difference
            if root:
                s = lanes.sqrt(lanes.smaller(s, most * most))
                store(out, i, j, (1.0 + s * (a + b * s)) * halvings(s))
            else:
                store(out, i, j, halvings(lanes.smaller(s, most)))


@inner
def _multiply(out: Matrix, panel: Matrix, vectors: Matrix) -> None:
    """``out = panel vectorsᵀ``."""
    as_written()
    for t in range(out.shape[1]):
        for i in range(0, len(panel), ROWS):
            total = lanes.zeros(panel)
            for j in range(0, panel.shape[1], lanes.width(panel)):
                total = total + load(panel, i, j) * across(vectors, t, j)
            lanes.store_row_sums(out, i, t, total)


@inner
def _add_transposed(sums: Matrix, panel: Matrix, vectors: Matrix) -> None:
    """Add ``vectorsᵀ panel``, each of whose rows is spread over ``ROWS`` rows of ``sums``."""
    as_written()
    for t in range(vectors.shape[1]):
        for j in range(0, panel.shape[1], lanes.width(panel)):
            total = load(sums, ROWS * t, j)
            for i in range(0, len(panel), ROWS):
                total = total + load(panel, i, j) * down(vectors, i, t)
            store(sums, ROWS * t, j, total)


@compiled
def add_products(
    out: Matrix,
    X: Matrix,
    queries: Indices,
    weights: Vector,
    spans: Indices,
    rows: Matrix,
    members: Indices,
    coefficients: Matrix,
    bounds: Indices,
    origins: Matrix,
    profile: Profile,
) -> None:
    """Add weighted values of several expansions, with only a panel of K in existence at a time.

    Expansion g has ``members[bounds[g, 0] : bounds[g, 1]]`` of the rows, which lie around
    ``origins[g]``. It is evaluated at ``X[queries[spans[g] : spans[g + 1]]]``.
    """
    as_written()
    values = np.empty((PANEL_ROWS, out.shape[1]), out.dtype)
    for group in range(len(bounds)):
        for start in range(bounds[group, 0], bounds[group, 1], PANEL_COLUMNS):
            stop = min(start + PANEL_COLUMNS, bounds[group, 1])
            centres = padded_columns(gathered(rows, members[start:stop], origins[group]))
            vectors = padded_columns(coefficients[start:stop])
            panel = np.empty((PANEL_ROWS, centres.shape[1]), out.dtype)
            for first in range(spans[group], spans[group + 1], PANEL_ROWS):
                some = queries[first : min(first + PANEL_ROWS, spans[group + 1])]
                fill(panel[: len(some)], gathered(X, some, origins[group]), centres, profile, NO)
                _multiply(values[: len(some)], panel[: len(some)], vectors)
                for i in range(len(some)):
                    for t in range(out.shape[1]):
                        out[some[i], t] += weights[first + i] * values[i, t]


def product(rows: Matrix, centres: Matrix, vectors: Matrix, profile: Profile) -> Matrix:
    """``K(rows, centres) vectors``."""
    n, m, out = len(rows), len(centres), np.zeros((len(rows), vectors.shape[1]))
    queries = rows, np.arange(n), np.ones(n), np.array([0, n])
    expansion = centres, np.arange(m, dtype=np.int32), vectors, np.array([[0, m]])
    add_products(out, *queries, *expansion, np.zeros((1, rows.shape[1])), profile)
    return out


@compiled
def gradient(
    rows: Matrix, y: Matrix, w: Vector, centres: Matrix, vectors: Matrix, profile: Profile
) -> Matrix:
    """``Kᵀ diag(w) (K vectors - y)``, as padded columns. Each entry of K is computed once."""
    columns, weights = padded_columns(centres), padded_columns(vectors)
    targets = vectors.shape[1]
    out = zeros(targets, columns.shape[1], y)
    panel = zeros(PANEL_ROWS, columns.shape[1], rows)
    residuals = zeros(PANEL_ROWS, targets, rows)
    sums = zeros(ROWS * targets, columns.shape[1], rows)
    for first in range(0, len(rows), PANEL_ROWS):
        count = min(PANEL_ROWS, len(rows) - first)
        fill(panel[:count], rows[first : first + count], columns, profile, NO)
        _multiply(residuals, panel, weights)
        for i in range(PANEL_ROWS):
            for t in range(targets):
                error = w[first + i] * (residuals[i, t] - y[first + i, t]) if i < count else 0
                residuals[i, t] = error
        _add_transposed(sums, panel, residuals)
        if first % SHORT_SUM == 0 or first + count == len(rows):
            for r in range(len(sums)):  # the long sums are kept in double precision
                for j in range(out.shape[1]):
                    out[r // ROWS, j] += sums[r, j]
                    sums[r, j] = 0
    return out
