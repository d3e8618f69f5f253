"""Predictive variances, from reading a fit as the mean of a Gaussian process.

Variances here are relative to the process's amplitude, which is estimated apart. With ``n`` rows,
the noise of an observation of average weight is then ``n lam``.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import device
from .arrays import Block, Matrix, Vector
from .kernels import Kernel, RadialKernel, matrix_on
from .record import record
from .ridge import factor_kernel, rough_factor, solve

BATCH_ROWS = 1024
AMPLITUDE_ROWS = 400
CALIBRATION_ROWS = 1000
ROUGH_RIDGE = 3e-5  # beside which single precision moves a variance by about a percent


def unexplained(kernel: Kernel, centres: Matrix, factor: Matrix, X: Matrix) -> Vector:
    """The posterior variance at ``X``, given the factor of the centres' regularised matrix."""
    out = kernel.diagonal(X)
    for start in range(0, len(X), BATCH_ROWS):
        rows = slice(start, start + BATCH_ROWS)
        whitened = matrix_on(device.gpu_holding(factor), kernel, X[rows], centres, factor.dtype)
        device.solver(factor).substitute(factor, whitened, False)
        out[rows] -= device.fetched(np.einsum("ij,ij->i", whitened, whitened))
    return np.maximum(out, 0)


def likeliest_amplitude(kernel: Kernel, sample: Block, noise: float) -> Vector:
    X, y, w, _ = sample.take(slice(AMPLITUDE_ROWS))
    return np.mean(y * solve(kernel, X, y, noise * w.mean() / w), axis=0)


def calibrate(residuals: Matrix, variance: Vector, noise: float) -> tuple[Vector, Vector]:
    """The amplitude at which 95% intervals cover 95% of ``residuals``, and the noise variance."""
    scores = np.abs(residuals) / np.sqrt(variance)[:, None]
    amplitude = (np.quantile(scores, 0.95, axis=0, method="median_unbiased") / 1.959964) ** 2
    return amplitude, noise * np.mean(residuals**2, axis=0) / variance.mean()


def calibrate_in_sample(
    model: Any, kernel: Kernel, sample: Block, rows: Block, variance: Vector, leverage: float
) -> tuple[Vector, Vector]:
    """Calibrate on fitted ``rows`` with this ``variance``, if each has little ``leverage``."""
    if leverage > 0.5 or rows.size < AMPLITUDE_ROWS:
        amplitude = likeliest_amplitude(kernel, sample, model.noise)
        return amplitude, amplitude * model.noise
    return calibrate((rows.y - model.predict(rows.X)) / (1 - leverage), variance, model.noise)


@record("sampled_spread")
@dataclass(frozen=True, eq=False)
class SampledSpread:
    """A model with the variance of a fit to a sample, each row of which stands for many."""

    mean: Any
    kernel: Kernel
    centres: Matrix
    ridge: Vector
    noise: float

    @classmethod
    def of(
        cls, mean: Any, kernel: Kernel, sample: Block, lam: float, noise: float
    ) -> "SampledSpread":
        return cls(mean, kernel, sample.X.copy(), sample.w.sum() * lam / sample.w, noise)

    @property
    def entries_per_prediction(self) -> float:
        return self.mean.entries_per_prediction

    def predict(self, X: Matrix) -> Matrix:
        return self.mean.predict(X)

    def variance(self, X: Matrix) -> Vector:
        if not len(X):
            return np.zeros(0)
        gpu = device.gpu_for(len(self.centres) ** 2)  # it factors afresh, so a model holds none
        factor = (
            factor_kernel(self.kernel, self.centres, self.ridge, gpu)[0] if gpu else self._factor
        )
        return unexplained(self.kernel, self.centres, factor, X) + self.noise

    def rough_variance(self, X: Matrix) -> Vector:
        """Nearly the same, in single precision where that is safe, and with no factor kept."""
        safe = isinstance(self.kernel, RadialKernel) and self.ridge.min() >= ROUGH_RIDGE
        if not (safe and len(X)) or device.gpu_for(len(self.centres) ** 2):
            return replace(self).variance(X)
        factor = rough_factor(partial(self.kernel.matrix, self.centres, self.centres), self.ridge)
        return unexplained(self.kernel, self.centres, factor, X) + self.noise

    @cached_property
    def _factor(self) -> Matrix:
        return factor_kernel(self.kernel, self.centres, self.ridge)[0]
