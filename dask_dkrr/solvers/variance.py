"""The variance of a surface, from reading a fit as the mean of a Gaussian process.

Variances here are relative to the process's amplitude, which is estimated apart.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.arrays import Block, Matrix, Vector
from ..core.hashing import row_keys
from ..core.record import record
from ..kernels.base import Kernel
from ..linalg import backends, cpu, lapack
from .draws import Draws
from .model import LeftOut, Model
from .ridge import factor_kernel, rough_factor, solve_factored

ROUGH_RIDGE = 3e-5  # beside which single precision moves a variance by about a percent


def unexplained(kernel: Kernel, centres: Matrix, factor: Matrix, X: Matrix) -> Vector:
    """The posterior variance at ``X``, given the factor of the centres' regularised matrix."""
    out, on = kernel.diagonal(X), backends.holding(factor)
    for start in range(0, len(X), on.BATCH_ROWS):
        rows = slice(start, start + on.BATCH_ROWS)
        whitened = kernel.matrix(X[rows], centres, factor.dtype, on)
        on.substitute(factor, whitened, False)
        out[rows] -= backends.fetched(np.square(whitened, out=whitened).sum(axis=1))
        del whitened
    return np.maximum(out, 0)


@record("sampled_variance")
@dataclass(frozen=True, eq=False)
class SampledVariance(Model):
    """A model with the variance of a fit to a sample, each row of which stands for many."""

    mean: Any
    kernel: Kernel
    centres: Matrix
    ridge: Vector
    exact: bool = False  # whether the mean is the fit to just these centres

    @classmethod
    def of(cls, mean: Any, kernel: Kernel, sample: Block, lam: float) -> "SampledVariance":
        return cls(mean, kernel, sample.X.copy(), sample.w.sum() * lam / sample.w)

    @property
    def entries_per_prediction(self) -> float:
        return self.mean.entries_per_prediction

    def predict(self, X: Matrix) -> Matrix:
        return self.mean.predict(X)

    def variance(self, X: Matrix) -> Vector:
        with backends.step(self._entries(X)) as on:
            factor = self._factor if on is cpu else self._factored(on)  # a GPU keeps none
            return unexplained(self.kernel, self.centres, factor, X) if len(X) else np.zeros(0)

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        if not self.kernel.fused:
            return self._errors_without_spectrum(X, draws)
        scaling = self.kernel.form.around(self.centres)
        seen = draws.observed(scaling.profile, scaling(self.centres), self.ridge)
        fitted = self.kernel.product(X, self.centres, solve_factored(self._factor, seen))
        return draws.prior(scaling.profile, scaling(X)) - fitted

    def _errors_without_spectrum(self, X: Matrix, draws: Draws) -> Matrix:
        """What the centres cannot tell of the prior is taken as independent between rows."""
        root = np.triu(factor_kernel(self.kernel, self.centres, 0.0)[0])
        white = draws.generator(0).normal(size=(draws.count, len(root))).T
        prior = root.T @ white
        seen = prior + np.sqrt(self.ridge)[:, None] * draws.noise(self.centres, ranked=True)
        weights = solve_factored(root, prior) - solve_factored(self._factor, seen)
        rest = np.sqrt(unexplained(self.kernel, self.centres, root, X))[:, None]
        return self.kernel.product(X, self.centres, weights) + rest * draws.of_part(1).noise(X)

    def left_out(self, X: Matrix) -> LeftOut:
        surface = self.variance(X)
        if not self.exact:
            return LeftOut(0.0, np.ones(len(X)), surface)
        (keys, own), inverse = (
            (row_keys(A, np.uint64(0)) for A in (X, self.centres)),
            self._factor.copy(),
        )
        lapack.invert(inverse)
        order = np.argsort(own)
        row = order[own[order].searchsorted(keys) % len(own)]
        total, found = 1 / inverse.diagonal()[row], own[row] == keys
        gain = np.where(found, np.maximum(total / self.ridge[row], 1), 1)
        return LeftOut(0.0, gain, np.where(found, (gain - 1) * self.ridge[row], surface))

    def rough_variance(self, X: Matrix) -> Vector:
        """In single precision where that is safe, and with no factor kept."""
        safe = self.kernel.fused and self.ridge.min() >= ROUGH_RIDGE * self.kernel.diagonal(X).max()
        with backends.step(self._entries(X)) as on:
            gram = partial(self.kernel.matrix, self.centres, self.centres, on=on)
            factor = rough_factor(gram, self.ridge) if safe else self._factored(on)
            return unexplained(self.kernel, self.centres, factor, X)

    def _entries(self, X: Matrix) -> float:
        return len(self.centres) * max(len(self.centres), len(X))

    def _factored(self, on: backends.Backend) -> Matrix:
        return factor_kernel(self.kernel, self.centres, self.ridge, on)[0]

    @cached_property
    def _factor(self) -> Matrix:
        return self._factored(cpu)
