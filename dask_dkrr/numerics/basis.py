"""Shared landmarks, and ridge fits in the space that they span."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import device, lapack
from .arrays import Block, Indices, Matrix
from .kernels import Expansion, Kernel, matrix_on
from .record import record
from .ridge import factor_with_jitter, solve_factored

Equations = tuple[Matrix, Matrix]  # a Hessian and a right-hand side

DEPENDENT = 1e-13  # a landmark that the others explain to within this share adds only rounding
NEGLIGIBLE = 0.1  # of lam: what is left of a landmark below this, the penalty suppresses
SKETCHES = 16
BATCH_ROWS = 1024
GPU_BATCH_ROWS = 8192


@record("basis")
@dataclass(frozen=True, eq=False)
class Basis:
    """Independent landmarks and the Cholesky factor ``U`` of their kernel matrix.

    In the features ``U⁻ᵀ K(landmarks, x)`` the norm of a function is that of its weights.
    A factor that was made on the GPU stays there.
    """

    kernel: Kernel
    landmarks: Matrix
    factor: Matrix
    taken: Indices  # where the landmarks were among the candidates

    @classmethod
    def spanning(cls, kernel: Kernel, candidates: Matrix, negligible: float = 0.0) -> "Basis":
        """Leave out candidates whose variance, given the others, is ``negligible``."""
        gram = matrix_on(device.gpu_for(len(candidates) ** 2), kernel, candidates, candidates)
        largest = float(gram.diagonal().max())
        if not largest > 0:
            raise ValueError("The kernel is not positive at any landmark. Use a Mercer kernel.")
        tolerance = np.clip(negligible, DEPENDENT * largest, 1e-6 * largest)
        taken = device.solver(gram).pivoted_cholesky(gram, tolerance)
        return cls(kernel, candidates[taken], np.triu(gram[: len(taken), : len(taken)]), taken)

    def trimmed(self, rows: Block, lam: float) -> "Basis":
        """Without the landmarks that the others nearly explain, if ``rows`` lose nothing by it.

        Their slight differences may be all that reaches rows in the tails. Features whose squares
        sum to ``lam`` at the average row are worth at most one degree of freedom.
        """
        pivots = device.fetched(self.factor.diagonal()) ** 2
        count = np.count_nonzero(pivots > min(NEGLIGIBLE * lam, 1e-6 * pivots[0]))
        if count == self.size:
            return self
        signs = np.zeros((self.size, SKETCHES))  # random mixtures of the features estimate that sum
        signs[count:] = np.random.default_rng(0).choice([-1, 1], (self.size - count, SKETCHES))
        lost = np.mean(self.function(signs).predict(rows.X) ** 2, axis=1)
        if np.average(lost, weights=rows.w) > lam:
            return self
        factor = self.factor[:count, :count].copy()
        return Basis(self.kernel, self.landmarks[:count], factor, self.taken[:count])

    @property
    def size(self) -> int:
        return len(self.landmarks)

    def in_precision(self, dtype: DTypeLike) -> "Basis":
        return replace(self, factor=self.factor.astype(dtype, copy=False))

    def features(self, X: Matrix) -> Matrix:
        return device.fetched(self._placed(len(X))._features(X))

    def whiten(self, products: Matrix) -> Matrix:
        """From products with the kernel's columns to products with the features."""
        return self._substitute(products, False)

    def function(self, weights: Matrix) -> Expansion:
        """The function with these weights on the features."""
        return Expansion(self.kernel, self.landmarks, self._substitute(weights, True))

    def normal_equations(self, block: Block) -> Equations:
        """``Φᵀ diag(w) Φ`` (its upper triangle) and ``Φᵀ diag(w) y``."""
        hessian, moment = self.resident_equations(block)
        return device.fetched(hessian), moment

    def resident_equations(self, block: Block) -> Equations:
        """The same, with the matrix left on the device that summed it, to be factored there."""
        return self._placed(block.size)._sums(block)

    def own_equations(self, candidates: Block, more: Block) -> Equations:
        """Those of ``more`` and of the rows that became landmarks, whose features are ``U``."""
        _, y, w, _ = candidates.take(self.taken)
        root = np.sqrt(w).astype(self.factor.dtype)
        hessian = self.factor * root
        moment = hessian @ (root[:, None] * y).astype(root.dtype)
        lapack.multiply_by_transpose(hessian)
        return self._added(hessian, moment.astype(float), more)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"factor": device.fetched(self.factor)}

    def _placed(self, rows: int) -> "Basis":
        """With the factor where the work on this many rows is best done."""
        gpu = device.gpu_for(rows * self.size) if rows >= self.size / 8 else None
        return replace(self, factor=gpu.upload(self.factor)) if gpu else self

    def _features(self, X: Matrix) -> Matrix:
        gpu = device.gpu_holding(self.factor)
        values = matrix_on(gpu, self.kernel, X, self.landmarks, self.factor.dtype)
        device.solver(self.factor).substitute(self.factor, values, False)
        return values

    def _sums(self, block: Block) -> Equations:
        hessian = np.zeros((self.size, self.size), self.factor.dtype, like=self.factor)
        moment = np.zeros((self.size, block.y.shape[1]), like=self.factor)
        return self._added(hessian, moment, block)

    def _added(self, hessian: Matrix, moment: Matrix, block: Block) -> Equations:
        dtype = self.factor.dtype
        step = GPU_BATCH_ROWS if device.gpu_holding(self.factor) else BATCH_ROWS
        for start in range(0, block.size, step):
            X, y, w, _ = block.take(slice(start, start + step))
            root = np.sqrt(w)[:, None]
            features = self._features(X)
            features *= device.beside(features, root.astype(dtype))
            device.solver(hessian).add_outer_products(hessian, features)
            moment += features.T @ device.beside(features, (root * y).astype(dtype))
        return hessian, device.fetched(moment)

    def _substitute(self, columns: Matrix, backward: bool) -> Matrix:
        rows = device.beside(self.factor, np.array(columns.T, order="C"))
        device.solver(self.factor).substitute(self.factor, rows, backward)
        return np.ascontiguousarray(device.fetched(rows).T)


def summed(parts: list[Equations]) -> Equations:
    hessians, moments = zip(*parts, strict=True)
    return sum(hessians[1:], hessians[0]), sum(moments[1:], moments[0])


def solve_normal_equations(hessian: Matrix, moment: Matrix, ridge: float) -> tuple[Matrix, float]:
    """The weights of the ridge fit, and the jitter added."""
    if gpu := device.gpu_for(hessian.size):
        hessian = gpu.upload(hessian)
    factor, jitter = factor_with_jitter(hessian.copy, ridge)
    return solve_factored(factor, moment), jitter
