"""Kernel matrices, and products with them that never store an entry."""

from functools import partial
from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import DTypeLike

from ...core.arrays import Block, Indices, Matrix, Vector
from ..cuda import THREADS, terms
from ..scaling import AMPLITUDE, ROOT, Profile, Scaling
from ..simd.loops import GEMM_FEATURES
from .points import Packer
from .runtime import blocks, lane, processors, slices, streamed, upload

MOST_TARGETS = 8  # in one launch
ROW_REGISTERS = 112  # that a thread spends on its own rows
MOST_OWN_ROWS = 8
FEWEST_CENTRES = 256  # for a block
BLOCKS_PER_PROCESSOR = 16
SAFE_NORMS = {4: 32, 8: 1024}  # by item size: how far out the expanded square is still accurate


class _Loops(Packer):
    """The loops of products.cu for one kernel, precision and number of targets."""

    def __init__(
        self, scaling: Scaling, dtype: DTypeLike, targets: int, expanded: bool = False
    ) -> None:
        super().__init__(scaling, dtype, targets)
        registers = (self.features + 1 + targets) * self.dtype.itemsize // 4 + 2 * targets
        self._own = min(MOST_OWN_ROWS, max(1, ROW_REGISTERS // registers))
        self._amplitudes = upload(scaling.profile[:, AMPLITUDE])
        self._constants = {
            "TERMS": terms(scaling.profile),
            "OWN": self._own,
            "EXPANDED": int(expanded),
        }

    def launch(self, name: str, grid: tuple[int, ...], *arguments: Any) -> None:
        fast = "--prec-sqrt=false"  # it bears on single precision only
        function = self.compiled("products.cu", name, fast, **self._constants)
        function(grid, (THREADS,), (*arguments, self._amplitudes))

    def product(self, rows: Matrix, centres: Matrix) -> Matrix:
        """Few rows cannot fill the GPU, so the centres are divided too, and summed in order."""
        n, m = len(rows), len(centres)
        across = blocks(n, THREADS * self._own)
        span = max(FEWEST_CENTRES, blocks(m, blocks(BLOCKS_PER_PROCESSOR * processors(), across)))
        parts = cp.empty((blocks(m, span), n, self.targets))
        self.launch("product", (across, len(parts)), parts, rows, n, centres, m, span)
        return parts.sum(axis=0)

    def values(self, A: Matrix, centres: Matrix, some: slice) -> Matrix:
        return self.product(self.pack(A[some]), centres)

    def gradient(self, rows: Block, centres: Matrix, some: slice) -> Matrix:
        """Computing each entry twice is faster than keeping it in the GPU's memory."""
        X, y, w, _ = rows.take(some)
        points, y, w = self.pack(X), upload(y), upload(w[:, None])
        residuals = w * (self.product(points, centres) - y)
        return self.product(centres, self.carrying(points, residuals))


def matrix(scaling: Scaling, A: Matrix, B: Matrix, dtype: DTypeLike = np.float64) -> Matrix:
    """``K(A, B)``, which stays on the GPU."""
    loops, out = _Loops(scaling, dtype, 1), cp.empty((len(A), len(B)), dtype)
    if out.size:
        grid = blocks(len(B)), min(blocks(len(A), 32), 2**15)
        loops.launch("fill", grid, out, loops.pack(A), len(A), loops.pack(B), len(B))
    return out


def product(scaling: Scaling, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
    """``K(A, B) vectors``. Both sets of rows stream through the GPU."""
    out = np.zeros((len(A), vectors.shape[1]))
    with lane() as streams:
        for part in slices(B):
            expanded = _may_expand(scaling, B[part], np.float64)
            for targets, count in _runs(vectors):
                loops = _Loops(scaling, np.float64, count, expanded)
                centres = loops.carrying(loops.pack(B[part]), upload(vectors[part, targets]))
                for some, values in streamed(streams, partial(loops.values, A, centres), A):
                    out[some, targets] += values
    return out


def gradient(scaling: Scaling, rows: Block, B: Matrix, vectors: Matrix, dtype: DTypeLike) -> Matrix:
    """``Kᵀ diag(w) (K vectors - y)`` for ``K = K(rows.X, B)``."""
    out, expanded = np.zeros(vectors.shape), _may_expand(scaling, B, dtype)
    with lane() as streams:
        for targets, count in _runs(vectors):
            loops = _Loops(scaling, dtype, count, expanded)
            centres = loops.carrying(loops.pack(B), upload(vectors[:, targets]))
            launch = partial(loops.gradient, rows.with_targets(rows.y[:, targets]), centres)
            for _, part in streamed(streams, launch, rows.X):
                out[:, targets] += part
    return out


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
    """Distances come from differences here, which need no ``origins``."""
    out, each = np.zeros((len(X), coefficients.shape[1])), bounds.repeat(np.diff(spans), axis=0)
    with lane():
        pairs = upload(np.array([queries, *each.T]), np.int64)
        for targets, count in _runs(coefficients):
            loops = _Loops(Scaling.of_scaled_rows(profile), np.float64, count)
            values = cp.empty((len(each), count))
            fits = loops.pack(rows), upload(members, np.int32), upload(coefficients[:, targets])
            grid = (blocks(len(each)),)
            loops.launch("cell_products", grid, values, loops.pack(X), pairs, len(each), *fits)
            sums = [np.bincount(queries, weights * column, len(X)) for column in values.get().T]
            out[:, targets] = np.transpose(sums)
    return out


def _runs(vectors: Matrix) -> list[tuple[slice, int]]:
    """The targets of each launch, and their number."""
    total = vectors.shape[1]
    starts = range(0, total, MOST_TARGETS)
    return [(slice(t, t + MOST_TARGETS), min(MOST_TARGETS, total - t)) for t in starts]


def _may_expand(scaling: Scaling, centres: Matrix, dtype: DTypeLike) -> bool:
    """A root would magnify the rounding of the expanded square near zero."""
    profile = scaling.profile
    if len(profile) > 1 or profile[0, ROOT] or len(scaling.origin) < GEMM_FEATURES:
        return False
    scaled = scaling(centres)
    return np.einsum("ij,ij->i", scaled, scaled).max() < SAFE_NORMS[np.dtype(dtype).itemsize]
