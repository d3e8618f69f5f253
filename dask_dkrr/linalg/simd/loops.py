"""Fused loops over kernel entries, in single or double precision.

Rows arrive scaled, with the ``Profile`` of their kernel. Inner loops run along the centres, so
these and the vectors that multiply them arrive as :func:`padded_columns`.
"""

from typing import Any

from ...core.arrays import Indices, Matrix, Vector
from ...core.compiler import Flag, as_written, compiled, inlined, inner
from ..scaling import AMPLITUDE, FIRST, LINEAR, QUADRATIC, ROOT, STOP, Profile
from . import tiles
from .tiles import ROWS, across, down, halvings, load, store

GEMM_FEATURES = 5
# In each precision, entries stop falling far below rounding, yet before products become denormal.
MOST_HALVINGS = 42, 340
RUN = tiles.ROW_BYTES // 4  # whole tiles in either precision
SHORT_SUM = 256
CACHED_COLUMNS = 33 * RUN


def unrolled(profile: Profile) -> Any:
    """One term as a tuple, so that a loop is compiled for it alone. That gains up to a third."""
    return (tuple(profile[0].tolist()),) if len(profile) == 1 else profile


@inner
def padded_width(n: int) -> int:
    """Whole runs, but no multiple of four runs: such rows compete for cache sets."""
    runs = -(-n // RUN)
    return RUN * (runs + (runs % 4 == 0))


@inner
def zeros(n: int, m: int, like: Matrix) -> Matrix:
    """Compiles in a fraction of the time that ``np.zeros`` takes."""
    as_written()
    out = tiles.empty(n, m, like)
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
    out = tiles.empty(len(which), len(origin), rows)
    for i in range(len(which)):
        for k in range(len(origin)):
            out[i, k] = rows[which[i], k] - origin[k]
    return out


@inlined
def _take(doubled: Matrix, rows: Matrix, i: int, profile: Profile) -> tuple[Any, bool]:
    """Prepare ``rows[i : i + ROWS]``: their squared norms, and whether to use a GEMM.

    With many features, distances come from a fused GEMM, ``|x|² - 2 x·u + |u|²``: half the
    arithmetic of differences, but it cancels, so rows far from the origin do not use it.
    """
    (n, d), norms = rows.shape, tiles.zeros(rows)
    for k in range(d):
        norms = norms + down(rows, i, k) * down(rows, i, k)
        for r in range(ROWS):
            doubled[r, k] = 2 * rows[min(i + r, n - 1), k]
    safe_norm = 32 if rows.itemsize == 4 else 1024
    near = tiles.total(norms) < safe_norm * ROWS * tiles.width(rows)
    return norms, d >= GEMM_FEATURES and len(profile) == 1 and near


@inlined
def squared_distances(
    rows: Matrix, i: int, centres: Matrix, j: int, profile: Profile, term: int
) -> Any:
    """Of the tile that starts at ``rows[i]`` and ``centres[:, j]``, in the columns of one term."""
    s = tiles.zeros(rows)
    for k in range(int(profile[term][FIRST]), int(profile[term][STOP])):
        difference = across(centres, k, j) - down(rows, i, k)
        s = s + difference * difference
    return s


@inlined
def _entries(
    rows: Matrix, i: int, doubled: Matrix, taken: Any, centres: Matrix, j: int, profile: Profile
) -> Any:
    """The tile of K that starts at ``rows[i]`` and ``centres[:, j]``."""
    (norms, by_gemm), d, total = taken, rows.shape[1], tiles.zeros(rows)
    single = tiles.width(rows) == RUN
    most, rounding = MOST_HALVINGS[0 if single else 1], 8 * (2.0**-23 if single else 2.0**-52)
    for term in range(len(profile)):
        root = profile[term][ROOT] > 0
        if by_gemm:
            s = across(centres, d, j) + norms
            for k in range(d):
                s = s - across(centres, k, j) * down(doubled, 0, k)
            if root:
                s = tiles.zero_below(s, norms * rounding)
        else:
            s = squared_distances(rows, i, centres, j, profile, term)
        amplitude = profile[term][AMPLITUDE]
        if root:
            s = tiles.sqrt(tiles.smaller(s, most * most))
            a, b = amplitude * profile[term][LINEAR], amplitude * profile[term][QUADRATIC]
            total = total + (amplitude + s * (a + b * s)) * halvings(s)
        else:
            total = total + amplitude * halvings(tiles.smaller(s, most))
    return total


@compiled
def fill(out: Matrix, rows: Matrix, centres: Matrix, profile: Profile, upper: Flag) -> None:
    """``out[i, j] = K(rows[i], centres[:, j])``, only for ``j >= i`` if ``upper``."""
    as_written()
    doubled, step = tiles.empty(ROWS, rows.shape[1], rows), tiles.width(out)
    for i in range(0, len(rows), ROWS):
        taken = _take(doubled, rows, i, profile)
        for j in range(i - i % step if upper else 0, centres.shape[1], step):
            store(out, i, j, _entries(rows, i, doubled, taken, centres, j, profile))


@inlined
def _add_tile(totals: Matrix, tile: Any, vectors: Matrix, j: int) -> None:
    """Add ``tile * vectors[t, j:]`` to a tile of ``totals`` for each t."""
    for t in range(len(vectors) - 1):
        at = t * tiles.width(totals)
        store(totals, 0, at, load(totals, 0, at) + tile * across(vectors, t, j))


@inlined
def _collect(values: Matrix, totals: Matrix) -> None:
    """Sum the rows of each tile into a column of ``values``, and start the tiles afresh."""
    for t in range(values.shape[1]):
        at = t * tiles.width(totals)
        tiles.store_row_sums(values, 0, t, load(totals, 0, at))
        store(totals, 0, at, tiles.zeros(totals))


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
    """The loop of ``cpu.blended_products``, with only a tile of K in existence at a time."""
    as_written()
    targets, step = out.shape[1], tiles.width(out)
    values, totals = zeros(ROWS, targets, out), zeros(ROWS, targets * step, out)
    doubled = tiles.empty(ROWS, X.shape[1], out)
    for group in range(len(bounds)):
        first = spans[group]
        local = gathered(X, queries[first : spans[group + 1]], origins[group])
        for start in range(bounds[group, 0], bounds[group, 1], CACHED_COLUMNS):
            stop = min(start + CACHED_COLUMNS, bounds[group, 1])
            centres = padded_columns(gathered(rows, members[start:stop], origins[group]))
            vectors = padded_columns(coefficients[start:stop])
            for i in range(0, len(local), ROWS):
                taken = _take(doubled, local, i, profile)
                for j in range(0, stop - start, step):
                    tile = _entries(local, i, doubled, taken, centres, j, profile)
                    _add_tile(totals, tile, vectors, j)
                _collect(values, totals)
                for r in range(min(ROWS, len(local) - i)):
                    for t in range(targets):
                        out[queries[first + i + r], t] += weights[first + i + r] * values[r, t]


@compiled
def gradient(
    rows: Matrix, y: Matrix, w: Vector, centres: Matrix, vectors: Matrix, profile: Profile
) -> Matrix:
    """``Kᵀ diag(w) (K vectors - y)``, as padded columns. Each entry of K is computed once.

    A row's residual is known only at its end, so its entries wait until the next rows' are made.
    """
    as_written()
    columns, weights = padded_columns(centres), padded_columns(vectors)
    n, targets, width, step = len(rows), vectors.shape[1], columns.shape[1], tiles.width(rows)
    out, sums = zeros(targets, width, y), zeros(targets, width, rows)
    waiting, residuals = zeros(ROWS, width, rows), zeros(ROWS, targets, rows)
    totals, doubled = zeros(ROWS, targets * step, rows), zeros(ROWS, rows.shape[1], rows)
    for first in range(0, n + ROWS if n else 0, ROWS):
        i = min(first, n - 1)
        taken = _take(doubled, rows, i, profile)
        for j in range(0, len(centres), step):
            tile = _entries(rows, i, doubled, taken, columns, j, profile)
            earlier = load(waiting, 0, j)
            store(waiting, 0, j, tile)
            _add_tile(totals, tile, weights, j)
            for t in range(targets):
                tiles.add_column_sums(sums, t, j, earlier * down(residuals, 0, t))
        _collect(residuals, totals)
        for r in range(ROWS):
            for t in range(targets):
                row = first + r
                residuals[r, t] = w[row] * (residuals[r, t] - y[row, t]) if row < n else 0
        if first % SHORT_SUM == 0 or first >= n:
            for t in range(targets):  # the long sums are kept in double precision
                for j in range(width):
                    out[t, j] += sums[t, j]
                    sums[t, j] = 0
    return out
