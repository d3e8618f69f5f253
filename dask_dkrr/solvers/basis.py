"""Shared landmarks, and ridge fits in the space that they span."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Block, Indices, Matrix
from ..core.record import record
from ..kernels.base import Kernel
from ..kernels.expansion import Expansion
from ..linalg import backends, cpu
from .ridge import factor_with_jitter, solve_factored

Equations = tuple[Matrix, Matrix]  # a Hessian and a right-hand side

DEPENDENT = 1e-13  # a landmark that the others explain to within this share adds only rounding
NEGLIGIBLE = 0.1  # of lam: what is left of a landmark below this, the penalty suppresses
SKETCHES = 16


@record("basis")
@dataclass(frozen=True, eq=False)
class Basis:
    """Independent landmarks and the Cholesky factor ``U`` of their kernel matrix.

    In the features ``U⁻ᵀ K(landmarks, x)`` the norm of a function is that of its weights.
    """

    kernel: Kernel
    landmarks: Matrix
    factor: Matrix
    taken: Indices  # where the landmarks were among the candidates

    @classmethod
    def spanning(
        cls, kernel: Kernel, candidates: Matrix, negligible: float = 0.0, stay: bool = False
    ) -> "Basis":
        """Leave out candidates whose variance, given the others, is ``negligible``.

        The factor may ``stay`` on the device that made it.
        """
        with backends.step(len(candidates) ** 2) as on:
            gram = kernel.matrix(candidates, candidates, on=on)
            largest = float(gram.diagonal().max())
            if not largest > 0:
                raise ValueError("The kernel is not positive at any landmark. Use a Mercer kernel.")
            tolerance = np.clip(negligible, DEPENDENT * largest, 1e-6 * largest)
            taken = on.pivoted_cholesky(gram, tolerance)
            factor = np.triu(gram[: len(taken), : len(taken)])
            del gram
            factor = factor if stay else backends.fetched(factor)
        return cls(kernel, candidates[taken], factor, taken)

    def trimmed(self, rows: Block, lam: float) -> "Basis":
        """Without the landmarks that the others nearly explain, if ``rows`` lose nothing by it.

        Their slight differences may be all that reaches rows in the tails. Features whose squares
        sum to ``lam`` at the average row are worth at most one degree of freedom.
        """
        with self._placed():
            pivots = backends.fetched(self.factor.diagonal()) ** 2
        count = np.count_nonzero(pivots > min(NEGLIGIBLE * lam, 1e-6 * pivots[0]))
        if count == self.size:
            return self
        signs = np.zeros((self.size, SKETCHES))  # random mixtures of the features estimate that sum
        signs[count:] = np.random.default_rng(0).choice([-1, 1], (self.size - count, SKETCHES))
        lost = np.mean(self.function(signs).predict(rows.X) ** 2, axis=1)
        if np.average(lost, weights=rows.w) > lam:
            return self
        with self._placed():
            factor = self.factor[:count, :count].copy()
        return Basis(self.kernel, self.landmarks[:count], factor, self.taken[:count])

    @property
    def size(self) -> int:
        return len(self.landmarks)

    @property
    def resident(self) -> bool:
        """Whether the factor is in a device's memory, from which it would be slow to send."""
        return backends.holding(self.factor) is not cpu

    @property
    def recipe(self) -> tuple[Any, ...]:
        return self.kernel, self.landmarks, self.factor.dtype.str

    def in_precision(self, dtype: DTypeLike) -> "Basis":
        with self._placed():
            return replace(self, factor=self.factor.astype(dtype, copy=False))

    def features(self, X: Matrix) -> Matrix:
        with self._placed(len(X)) as factor:
            return backends.fetched(self._features(factor, X))

    def whiten(self, products: Matrix) -> Matrix:
        """From products with the kernel's columns to products with the features."""
        return self._substitute(products, False)

    def function(self, weights: Matrix) -> Expansion:
        """The function with these weights on the features."""
        return Expansion(self.kernel, self.landmarks, self._substitute(weights, True))

    def normal_equations(self, block: Block) -> Equations:
        """``Φᵀ diag(w) Φ`` (its upper triangle) and ``Φᵀ diag(w) y``."""
        with self._placed(block.size) as factor:
            hessian = np.zeros(factor.shape, factor.dtype, like=factor)
            moment = self._add(hessian, factor, block)
            return backends.fetched(hessian), moment

    def own_equations(self, candidates: Block, more: Block) -> Equations:
        """Those of ``more`` and of the rows that became landmarks, whose features are ``U``.

        The matrix is left beside the factor.
        """
        _, y, w, _ = candidates.take(self.taken)
        with self._placed() as factor:
            on, root = backends.holding(factor), np.sqrt(w).astype(factor.dtype)
            hessian = factor * on.upload(root)
            moment = on.times(hessian, on.upload((root[:, None] * y).astype(root.dtype)))
            on.multiply_by_transpose(hessian)
            return hessian, backends.fetched(moment) + self._add(hessian, factor, more)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"factor": backends.fetched(self.factor)}

    @contextmanager
    def _placed(self, rows: int = 0) -> Iterator[Matrix]:
        """The factor, where the work on this many rows is best done."""
        with backends.step(rows * self.size * (rows >= self.size / 8), self.factor) as on:
            yield on.upload(self.factor)

    def _features(self, factor: Matrix, X: Matrix) -> Matrix:
        on = backends.holding(factor)
        values = self.kernel.matrix(X, self.landmarks, factor.dtype, on)
        on.substitute(factor, values, False)
        return values

    def _add(self, hessian: Matrix, factor: Matrix, block: Block) -> Matrix:
        """Add the rows to ``hessian``, and return their right-hand side."""
        on, moment = backends.holding(factor), np.zeros((self.size, block.y.shape[1]))
        for start in range(0, block.size, on.BATCH_ROWS):
            X, y, w, _ = block.take(slice(start, start + on.BATCH_ROWS))
            root, features = np.sqrt(w)[:, None], self._features(factor, X)
            features *= on.upload(root.astype(factor.dtype))
            on.add_outer_products(hessian, features)
            loads = on.times(features.T, on.upload((root * y).astype(factor.dtype)))
            moment += backends.fetched(loads)
            del features
        return moment

    def _substitute(self, columns: Matrix, backward: bool) -> Matrix:
        with backends.step(0, self.factor) as on:
            rows = on.upload(np.array(columns.T, order="C"))
            on.substitute(self.factor, rows, backward)
            return np.ascontiguousarray(backends.fetched(rows).T)


def summed(parts: list[Equations]) -> Equations:
    hessians, moments = zip(*parts, strict=True)
    return sum(hessians[1:], hessians[0]), sum(moments[1:], moments[0])


def solve_normal_equations(hessian: Matrix, moment: Matrix, ridge: float) -> tuple[Matrix, float]:
    """The weights of the ridge fit, and the jitter added."""
    with backends.step(hessian.size) as on:
        factor, jitter = factor_with_jitter(on.upload(hessian).copy, ridge)
        weights = solve_factored(factor, moment)
        del factor
    return weights, jitter
