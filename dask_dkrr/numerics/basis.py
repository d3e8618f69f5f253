"""Shared landmarks, and ridge fits in the space that they span."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from . import lapack
from .arrays import Block, Matrix
from .kernels import Expansion, Kernel
from .ridge import factor_with_jitter, solve_factored

DEPENDENT = 1e-13  # a landmark that the others explain to within this share adds only rounding
BATCH_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Basis:
    """Independent landmarks and the Cholesky factor ``U`` of their kernel matrix.

    In the features ``U⁻ᵀ K(landmarks, x)`` the norm of a function is that of its weights.
    """

    kernel: Kernel
    landmarks: Matrix
    factor: Matrix

    @classmethod
    def spanning(cls, kernel: Kernel, candidates: Matrix, negligible: float = 0.0) -> "Basis":
        """Leave out candidates whose variance, given the others, is ``negligible``."""
        gram = kernel.matrix(candidates, candidates)
        largest = gram.diagonal().max()
        if not largest > 0:
            raise ValueError("The kernel is not positive at any landmark. Use a Mercer kernel.")
        tolerance = np.clip(negligible, DEPENDENT * largest, 1e-6 * largest)
        taken = lapack.pivoted_cholesky(gram, tolerance)
        return cls(kernel, candidates[taken], np.triu(gram[: len(taken), : len(taken)]))

    @property
    def size(self) -> int:
        return len(self.landmarks)

    def in_precision(self, dtype: DTypeLike) -> "Basis":
        return Basis(self.kernel, self.landmarks, self.factor.astype(dtype, copy=False))

    def features(self, X: Matrix) -> Matrix:
        values = self.kernel.matrix(X, self.landmarks, self.factor.dtype)
        lapack.substitute(self.factor, values, False)
        return values

    def whiten(self, products: Matrix) -> Matrix:
        """From products with the kernel's columns to products with the features."""
        return self._substitute(products, False)

    def function(self, weights: Matrix) -> Expansion:
        """The function with these weights on the features."""
        return Expansion(self.kernel, self.landmarks, self._substitute(weights, True))

    def normal_equations(self, block: Block) -> tuple[Matrix, Matrix]:
        """``Φᵀ diag(w) Φ`` (its upper triangle) and ``Φᵀ diag(w) y``."""
        dtype = self.factor.dtype
        hessian = np.zeros((self.size, self.size), dtype)
        moment = np.zeros((self.size, block.y.shape[1]))
        for start in range(0, block.size, BATCH_ROWS):
            X, y, w, _ = block.take(slice(start, start + BATCH_ROWS))
            root = np.sqrt(w)[:, None]
            features = self.features(X)
            features *= root.astype(dtype)
            lapack.add_outer_products(hessian, features)
            moment += features.T @ (root * y).astype(dtype)
        return hessian.astype(float, copy=False), moment

    def _substitute(self, columns: Matrix, backward: bool) -> Matrix:
        rows = np.array(columns.T, order="C")
        lapack.substitute(self.factor, rows, backward)
        return np.ascontiguousarray(rows.T)


def solve_normal_equations(hessian: Matrix, moment: Matrix, ridge: float) -> tuple[Matrix, float]:
    """The weights of the ridge fit, and the jitter added."""
    factor, jitter = factor_with_jitter(hessian.copy, ridge)
    return solve_factored(factor, moment), jitter
