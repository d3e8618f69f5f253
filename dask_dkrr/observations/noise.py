"""The scatter of observations about a surface: the one place where error bars get their size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Block, Matrix, Vector
from ..core.record import record
from ..kernels.base import Kernel
from ..solvers.model import Model
from ..solvers.ridge import solve

LIKELIHOOD_ROWS = 400
CALIBRATION_ROWS = 1000
MOST_LEVERAGE = 0.5  # beyond it, a fit's own residuals say little of its errors


@record("noise")
@dataclass(frozen=True, eq=False)
class Noise:
    """An observation's variance is ``amplitude`` times the model's, plus ``level``.

    With heavy tails, error bars that cover them are not the noise's ``mean_square``.
    """

    amplitude: Vector  # for each target
    level: float
    mean_square: Any = None  # for each target; only a fit has need of it

    @classmethod
    def of_amplitude(cls, amplitude: Vector, level: float) -> "Noise":
        return cls(amplitude, level, amplitude * level)

    @classmethod
    def covering(cls, residuals: Matrix, surface: Vector, level: float) -> "Noise":
        """With 95% intervals that cover 95% of ``residuals``, at these variances of a model."""
        scores = np.abs(residuals) / np.sqrt(surface + level)[:, None]
        amplitude = (np.quantile(scores, 0.95, axis=0, method="median_unbiased") / 1.959964) ** 2
        return cls(
            amplitude, level, np.mean(residuals**2, axis=0) * level / (surface + level).mean()
        )

    @classmethod
    def in_sample(
        cls, model: Model, kernel: Kernel, sample: Block, level: float, leverage: float
    ) -> "Noise":
        """From a sample of the fit's own rows, each of which has this ``leverage`` on it."""
        if leverage > MOST_LEVERAGE or sample.size < LIKELIHOOD_ROWS:
            X, y, w, _ = sample.take(slice(LIKELIHOOD_ROWS))
            likeliest = np.mean(y * solve(kernel, X, y, level * w.mean() / w), axis=0)
            return cls.of_amplitude(likeliest, level)
        X, y, _, _ = sample.take(slice(-CALIBRATION_ROWS, None))  # models take the first rows
        return cls.covering((y - model.predict(X)) / (1 - leverage), model.rough_variance(X), level)

    def of_first(self, targets: int) -> "Noise":
        return Noise(self.amplitude[:targets], self.level, self.mean_square[:targets])

    def at_level(self, level: float) -> "Noise":
        """The same noise, about a model in whose units it has another level."""
        return Noise(self.amplitude * self.level / level, level, self.mean_square)

    def variance(self, surface: Vector) -> Matrix:
        """That of a new observation of each target, from a model's variance."""
        return (surface + self.level)[:, None] * self.amplitude
