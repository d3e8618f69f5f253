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
from .lanes import LANES, load, store

Profile = tuple[bool, float, float]

GEMM_FEATURES = 5
GEMM_TARGETS = 6
PANEL_ROWS = LANES
PANEL_COLUMNS = 17 * LANES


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
    """Whole runs of lanes, but no multiple of four runs: such rows compete for cache sets."""
    runs = -(-n // LANES)
    return LANES * (runs + (runs % 4 == 0))


@compiled
def padded_columns(rows: Matrix) -> Matrix:
    """The transpose of ``rows``, widened with zeros."""
    out = np.zeros((rows.shape[1], padded_width(len(rows))), rows.dtype)
    for i in range(len(rows)):
        for k in range(rows.shape[1]):
            out[k, i] = rows[i, k]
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
    arithmetic of differences, but it cancels, so centres far from the origin do not use it.
    """
    root, a, b = profile
    d, rounding = len(centres), 8 * np.finfo(out.dtype).eps
    safe_norm = 32 if out.itemsize == 4 else 1024
    # Entries stop falling far below rounding error, yet before products become slow denormals.
    most = -np.finfo(out.dtype).minexp // 3
    doubled, row_norms = np.empty((PANEL_ROWS, d), out.dtype), np.empty(PANEL_ROWS, out.dtype)
    for first in range(0, len(rows), PANEL_ROWS):
        panel = rows[first : first + PANEL_ROWS]
        for i in range(len(panel)):
            row_norms[i] = 0
            for k in range(d):
                doubled[i, k] = -2 * panel[i, k]
                row_norms[i] += panel[i, k] * panel[i, k]
        for j in range(first if upper else 0, centres.shape[1], LANES):
            norms = lanes.zeros(out)
            for k in range(d):
                norms = norms + load(centres, k, j) * load(centres, k, j)
            by_gemm = d >= GEMM_FEATURES and lanes.total(norms) < safe_norm * LANES
            for i in range(len(panel)):
                if by_gemm:
                    s = norms + row_norms[i]
                    for k in range(d):
                        s = s + load(centres, k, j) * doubled[i, k]
                    if root:
                        s = lanes.zero_below(s, rounding * min(row_norms[i], 1e9))
                else:
                    s = lanes.zeros(out)
                    for k in range(d):
                        difference = load(centres, k, j) - panel[i, k]
                        s = s + difference * difference
                if root:
                    s = lanes.sqrt(lanes.smaller(s, most * most))
                    store(out, first + i, j, (1.0 + s * (a + b * s)) * halvings(s))
                else:
                    store(out, first + i, j, halvings(lanes.smaller(s, most)))


@compiled
def _multiply(out: Matrix, panel: Matrix, vectors: Matrix) -> None:
    """``out = panel vectorsᵀ``."""
    if len(vectors) >= GEMM_TARGETS:
        np.dot(panel, vectors.T, out)
        return
    for t in range(len(vectors)):
        for i in range(len(panel)):
            total = lanes.zeros(panel)
            for j in range(0, panel.shape[1], LANES):
                total = total + load(panel, i, j) * load(vectors, t, j)
            out[i, t] = lanes.total(total)


@compiled
def _multiply_transposed(out: Matrix, panel: Matrix, vectors: Matrix) -> None:
    """``out = vectorsᵀ panel``."""
    if len(out) >= GEMM_TARGETS:
        np.dot(vectors.T, panel, out)
        return
    for t in range(len(out)):
        for j in range(0, panel.shape[1], LANES):
            total = lanes.zeros(panel)
            for i in range(len(panel)):
                total = total + load(panel, i, j) * vectors[i, t]
            store(out, t, j, total)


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
    out = np.zeros((len(weights), len(centres)))
    panel = np.empty((PANEL_ROWS, columns.shape[1]), rows.dtype)
    residuals = np.empty((PANEL_ROWS, len(weights)), rows.dtype)
    partial = np.empty(weights.shape, rows.dtype)
    for first in range(0, len(rows), PANEL_ROWS):
        count = min(PANEL_ROWS, len(rows) - first)
        fill(panel[:count], rows[first : first + count], columns, profile, False)
        _multiply(residuals[:count], panel[:count], weights)
        for i in range(count):
            for t in range(len(weights)):
                residuals[i, t] = w[first + i] * (residuals[i, t] - y[first + i, t])
        _multiply_transposed(partial, panel[:count], residuals[:count])
        for t in range(len(weights)):  # the long sums are kept in double precision
            for j in range(len(centres)):
                out[t, j] += partial[t, j]
    return out.T
