"""The scatter of observations about a surface: the one place where error bars get their size."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import Block, Matrix, Vector
from ..core.record import record
from ..kernels.base import Kernel
from ..solvers.model import Model
from ..solvers.ridge import solve
from .roughness import Probes
from .scatter import LogScale, shape_of

LIKELIHOOD_ROWS = 400
CALIBRATION_ROWS = 1000
MOST_LEVERAGE = 0.5  # beyond it, a fit's own residuals say little of its errors
FEWEST_PROBES = 20  # fewer have no 95% quantile
RAMP = 0.25  # of the holes, the smallest, are still partly like single missing rows
LEAST_OUTLIER = 5.0  # standard deviations
BEYOND_TAIL = 1.5  # times the miss that one row in a thousand has: so few only roughly fix it
LEAST_SIGNAL = 0.2  # of the misses' size
ROUGHNESS, FEATURES = 2, 4  # where these start among the ``inputs``


@record("levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """The few values that each coordinate had, and the amplitude between them."""

    values: tuple[Vector, ...]
    amplitude: Vector

    def amplitudes(self, X: Matrix) -> Matrix:
        """Zero on the levels, and the whole from a tenth of the way to the next."""
        away = np.zeros(len(X))
        for column, values in zip(X.T, self.values, strict=True):
            if len(values) > 1:
                away += np.abs(column[:, None] - values).min(axis=1) / np.diff(values).min()
        return np.outer(np.minimum(10 * away, 1) ** 2, self.amplitude)


@record("holes")
@dataclass(frozen=True, eq=False)
class Holes:
    """A further scale, which comes in as the first input grows from ``low`` to ``high``.

    Beyond ``reach``, a place is too far from any row for a small scale to be trusted.
    """

    scale: LogScale
    low: float
    high: float
    reach: float

    def __call__(self, seen: Matrix, beside: Vector) -> Vector:
        found = beside + np.interp(seen[:, 0], [self.low, self.high], [0, 1]) * self.scale(seen)
        doubt = -np.expm1(np.minimum(self.reach - seen[:, 0], 0))
        return found - doubt * np.minimum(found, 0)


@record("noise")
@dataclass(frozen=True, eq=False)
class Noise:
    """An observation's variance is ``amplitude`` times the model's, plus ``level``.

    If there is a ``scale``, that varies from place to place.
    With heavy tails, error bars that cover them are not the noise's ``mean_square``.
    """

    amplitude: Vector  # for each target
    level: float
    mean_square: Any = None  # for each target; only a fit has need of it
    scale: LogScale = LogScale()  # noqa: RUF009
    holes: Holes | None = None
    shape: Vector | None = None  # of a miss in standard deviations, if it is known
    outlying: float = LEAST_OUTLIER
    levels: Levels | None = None
    weighting: LogScale = LogScale()  # noqa: RUF009  # of the noise, if the fit's rows had that

    @classmethod
    def of_amplitude(cls, amplitude: Vector, level: float) -> "Noise":
        return cls(amplitude, level, amplitude * level)

    @classmethod
    def covering(cls, residuals: Matrix, surface: Vector, w: Vector, level: float) -> "Noise":
        """With 95% intervals that cover 95% of ``residuals``, at these variances of a model.

        The weights ``w`` are relative to the average one.
        """
        variance = surface + level / w
        amplitude = _covering(residuals / np.sqrt(variance)[:, None])
        return cls(amplitude, level, w @ residuals**2 * level / (w @ variance))

    def following(self, probes: Probes, anchored: bool) -> "Noise":
        """With the scale and the shape that these probes show. Their weights average one.

        If ``anchored``, this noise keeps its overall size.
        """
        variance = probes.surface + self.level / probes.w
        scores, beside = (probes.y - probes.predicted) / np.sqrt(variance)[:, None], ~probes.in_hole
        if beside.sum() < FEWEST_PROBES or not (overall := _covering(scores[beside])).all():
            return self
        seen = inputs(probes.X, probes.predicted, probes.surface / self.level, probes.roughness)
        seen[:, 0] *= probes.in_hole.any()  # else their variances need not be the model's
        # A flat model's prediction varies only by the row that is left out, and so betrays it.
        seen[:, 1] *= seen[:, 1].std() > LEAST_SIGNAL * np.std(probes.y - probes.predicted)
        scale = LogScale.of(seen[beside], np.mean(scores[beside] ** 2 / overall, axis=1))
        scale = scale.shifted(-np.log(np.mean(np.exp(2 * scale(seen[beside])))) / 2)
        amplitude = _covering(scores[beside] / np.exp(scale(seen[beside]))[:, None])
        standard = scores / np.outer(np.exp(scale(seen)), np.sqrt(amplitude))
        size, holes = self.amplitude / overall if anchored else 1, None
        low = np.median(seen[beside, 0])
        if (
            probes.in_hole.sum() >= FEWEST_PROBES
            and (high := np.quantile(seen[~beside, 0], RAMP)) > low
        ):
            more = LogScale.of(seen[~beside], np.mean(standard[~beside] ** 2, axis=1))
            excess = _covering(standard[~beside] / np.exp(more(seen[~beside]))[:, None])
            holes = Holes(
                more.shifted(np.log(excess.mean() + 1e-300) / 2), low, high, seen[:, 0].max()
            )
        outlying = BEYOND_TAIL * float(np.quantile(np.abs(standard[beside]), 0.999, method="lower"))
        return replace(
            self,
            amplitude=size * amplitude,
            scale=scale,
            holes=holes,
            shape=shape_of(standard[beside].ravel()),
            outlying=max(LEAST_OUTLIER, outlying),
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
        X, y, w, _ = sample.take(slice(-CALIBRATION_ROWS, None))  # models take the first rows
        return cls.covering(
            (y - model.predict(X)) / (1 - leverage),
            model.rough_variance(X),
            w / sample.w.mean(),
            level,
        )

    def at_level(self, level: float) -> "Noise":
        """The same noise, about a model in whose units it has another level."""
        return replace(self, amplitude=self.amplitude * self.level / level, level=level)

    @property
    def needs_roughness(self) -> bool:
        return any(
            ROUGHNESS <= each < FEATURES
            for each in self.scale.inputs + (self.holes.scale.inputs if self.holes else ())
        )

    def amplitudes(self, X: Matrix, mean: Matrix, surface: Vector, roughness: Matrix) -> Matrix:
        """Those at these rows, for each target."""
        seen = inputs(X, mean, surface / self.level, roughness)
        scale = self.holes(seen, self.scale(seen)) if self.holes else self.scale(seen)
        found = np.outer(np.exp(2 * scale), self.amplitude)
        return np.maximum(found, self.levels.amplitudes(X)) if self.levels else found


def inputs(X: Matrix, mean: Matrix, surface: Vector, roughness: Matrix) -> Matrix:
    """What the scale may depend on. ``surface`` is a variance in units of the noise."""
    return np.column_stack([np.log1p(surface), mean[:, 0] * (mean.shape[1] == 1), roughness, X])


def _covering(scores: Matrix) -> Vector:
    return (np.quantile(np.abs(scores), 0.95, axis=0, method="median_unbiased") / 1.959964) ** 2
