"""Fused loops over kernel entries, in single or double precision.

Rows arrive centred and scaled, so that a kernel is ``(1 + a s + b s²) 2⁻ˢ`` with ``s`` the
distance or its square. ``profile`` is ``(takes the root, a, b)``. Inner loops run along the
centres, so these and the vectors that multiply them arrive as :func:`padded_columns`.
"""

import math

import numpy as np
from numba.extending import overload
from numpy.polynomial import Chebyshev, Polynomial

from . import lanes
from .arrays import Indices, Matrix, Vector
from .compiler import compiled
from .lanes import ROWS, across, down, load, store

Profile = tuple[bool, float, float]

GEMM_FEATURES = 5
GEMM_TARGETS = 6
RUN = lanes.ROW_BYTES // 4  # whole tiles in either precision
PANEL_ROWS = 32
SHORT_SUM = 8 * PANEL_ROWS
PANEL_COLUMNS = 33 * RUN


def halvings(s: Matrix) -> Matrix:
    """``2⁻ˢ``; on lanes it is a polynomial, exact to rounding."""
    return np.exp2(-s)


@overload(halvings, jit_options={"forceinline": True})
def _halvings(s):  # type: ignore[no-untyped-def]  # numba compares the two signatures
    limits = np.finfo(s.dtype.name)
    # Dropping Chebyshev terms of the Taylor series spreads its error evenly over [-1/2, 1/2].
    taylor = Polynomial([(-math.log(2)) ** n / math.factorial(n) for n in range(20)])
    series = taylor.convert([-0.5, 0.5], Chebyshev).cutdeg(5 if limits.bits == 32 else 10)
    terms = (*series.convert(kind=Polynomial).coef[:0:-1], 1.0)
    # Adding this rounds to a whole number, and leaves a biased exponent in the lowest bits.
    rounder = 1.5 * 2**limits.nmant + limits.maxexp - 1

    def polynomial(s):  # type: ignore[no-untyped-def]
        rounded = rounder - s
        rest = s + (rounded - rounder)
        value = terms[0] * rest + terms[1]
        for term in terms[2:]:
            value = value * rest + term
        return value * lanes.shift_into_exponent(rounded)

    return polynomial


@compiled
def padded_width(n: int) -> int:
    """Whole runs, but no multiple of four runs: such rows compete for cache sets."""
    runs = -(-n // RUN)
    return RUN * (runs + (runs % 4 == 0))


@compiled
def padded_columns(rows: Matrix) -> Matrix:
    """The transpose of ``rows`` and, below it, their squared norms; widened with zeros."""
    n, d = rows.shape
    out = np.zeros((d + 1, padded_width(n)), rows.dtype)
    for i in range(n):
        for k in range(d):
            out[k, i] = rows[i, k]
            out[d, i] += rows[i, k] * rows[i, k]
    return out


@compiled
def gathered(rows: Matrix, which: Indices, origin: Vector) -> Matrix:
    """``rows[which] - origin``."""
    out = np.empty((len(which), len(origin)))
    for i in range(len(which)):
        for k in range(len(origin)):
            out[i, k] = rows[which[i], k] - origin[k]
    return out


@compiled
def fill(out: Matrix, rows: Matrix, centres: Matrix, profile: Profile, upper: bool) -> None:
    """``out[i, j] = K(rows[i], centres[:, j])``, only for ``j >= i`` if ``upper``.

    With many features, distances come from a fused GEMM, ``|x|² - 2 x·u + |u|²``: half the
    arithmetic of differences, but it cancels, so rows far from the origin do not use it.
    """
    root, a, b = profile
    d, rounding = rows.shape[1], 8 * np.finfo(out.dtype).eps
    step, safe_norm = lanes.width(out), 32 if out.itemsize == 4 else 1024
    # Entries stop falling far below rounding error, yet before products become slow denormals.
    most = -np.finfo(out.dtype).minexp // 3
    doubled, row_norms = np.empty((len(rows), d), out.dtype), np.empty((len(rows), 2), out.dtype)
    for i in range(len(rows)):
        norm = 0.0
        for k in range(d):
            doubled[i, k] = -2 * rows[i, k]
            norm += rows[i, k] * rows[i, k]
        row_norms[i, 0], row_norms[i, 1] = norm, rounding * min(norm, 1e9)
    for i in range(0, len(rows), ROWS):
        largest = 0.0
        for r in range(i, min(i + ROWS, len(rows))):
            largest += row_norms[r, 0]
        by_gemm = d >= GEMM_FEATURES and largest < safe_norm * ROWS
        for j in range(i - i % step if upper else 0, centres.shape[1], step):
            if by_gemm:
                s = across(centres, d, j) + down(row_norms, i, 0)
                for k in range(d):
                    s = s + across(centres, k, j) * down(doubled, i, k)
                if root:
                    s = lanes.zero_below(s, down(row_norms, i, 1))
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


@compiled
def _multiply(out: Matrix, panel: Matrix, vectors: Matrix) -> None:
    """``out = panel vectorsᵀ``."""
    if out.shape[1] >= GEMM_TARGETS:
        np.dot(panel, vectors[:-1].T, out)
        return
    for t in range(out.shape[1]):
        for i in range(0, len(panel), ROWS):
            total = lanes.zeros(panel)
            for j in range(0, panel.shape[1], lanes.width(panel)):
                total = total + load(panel, i, j) * across(vectors, t, j)
            lanes.store_row_sums(out, i, t, total)


@compiled
def _add_transposed(sums: Matrix, panel: Matrix, vectors: Matrix) -> None:
    """Add ``vectorsᵀ panel``, each of whose rows is spread over ``ROWS`` rows of ``sums``."""
    for t in range(vectors.shape[1]):
        for j in range(0, panel.shape[1], lanes.width(panel)):
            total = load(sums, ROWS * t, j)
            for i in range(0, len(panel), ROWS):
                total = total + load(panel, i, j) * down(vectors, i, t)
            store(sums, ROWS * t, j, total)


@compiled
def product(rows: Matrix, centres: Matrix, vectors: Matrix, profile: Profile) -> Matrix:
    """``K(rows, centres) vectors``, with only a panel of K in existence at a time."""
    out = np.zeros((len(rows), vectors.shape[1]))
    partial = np.empty((PANEL_ROWS, vectors.shape[1]), rows.dtype)
    for start in range(0, len(centres), PANEL_COLUMNS):
        some_centres = padded_columns(centres[start : start + PANEL_COLUMNS])
        some_vectors = padded_columns(vectors[start : start + PANEL_COLUMNS])
        panel = np.empty((PANEL_ROWS, some_centres.shape[1]), rows.dtype)
        for first in range(0, len(rows), PANEL_ROWS):
            count = min(PANEL_ROWS, len(rows) - first)
            fill(panel[:count], rows[first : first + count], some_centres, profile, False)
            _multiply(partial[:count], panel[:count], some_vectors)
            for i in range(count):
                for t in range(out.shape[1]):
                    out[first + i, t] += partial[i, t]
    return out


@compiled
def gradient(
    rows: Matrix, y: Matrix, w: Vector, centres: Matrix, vectors: Matrix, profile: Profile
) -> Matrix:
    """``Kᵀ diag(w) (K vectors - y)``, computing each entry of ``K(rows, centres)`` once."""
    columns, weights = padded_columns(centres), padded_columns(vectors)
    targets = vectors.shape[1]
    out = np.zeros((targets, columns.shape[1]))
    panel = np.zeros((PANEL_ROWS, columns.shape[1]), rows.dtype)
    residuals = np.zeros((PANEL_ROWS, targets), rows.dtype)
    sums = np.zeros((ROWS * targets, columns.shape[1]), rows.dtype)
    for first in range(0, len(rows), PANEL_ROWS):
        count = min(PANEL_ROWS, len(rows) - first)
        fill(panel[:count], rows[first : first + count], columns, profile, False)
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
    return out.T[: len(centres)]
