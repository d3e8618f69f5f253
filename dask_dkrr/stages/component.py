"""The model of some targets: their mean, their error bars, their quantiles and their draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Matrix, Vector
from ..core.record import record
from ..features.footprint import Footprint
from ..observations.corrections import Logarithm
from ..observations.noise import Noise
from ..observations.roughness import COUNTS
from ..observations.scatter import quantiles
from ..solvers.draws import Draws
from ..solvers.model import Model
from .inspection.tiles import LocalRoughness


class Belief(NamedTuple):
    """On the scale of the fit: the mean, and the variances of the surface and of the noise."""

    mean: Matrix
    surface: Matrix
    noise: Matrix

    @property
    def total(self) -> Matrix:
        return self.surface + self.noise


@record("component")
@dataclass(frozen=True, eq=False)
class Component:
    """``floor`` is zero for a target that is never negative, and else minus infinity."""

    targets: tuple[int, ...]
    intercept: Vector
    model: Model
    noise: Noise | None = None  # the building blocks' models have no variance
    footprint: Footprint | None = None
    roughness: LocalRoughness | None = None
    logarithm: Logarithm | None = None
    floor: Vector | float = -np.inf
    bounds: Matrix | None = None  # of the mean, on the scale of the fit

    def belief(self, X: Matrix, with_variance: bool) -> Belief:
        mean = self.model.predict(X) + self.intercept
        mean = mean if self.bounds is None else mean.clip(*self.bounds)
        if self.noise is None or not (with_variance or self.logarithm):
            return Belief(mean, *np.zeros((2, *mean.shape)))
        return self._belief(X, mean, self.model.variance(X))

    def mean(self, found: Belief) -> Matrix:
        return self.logarithm.mean(found.mean, found.total) if self.logarithm else found.mean

    def deviation(self, found: Belief, noise: bool) -> Matrix:
        variance = found.total if noise else found.surface
        return (
            self.logarithm.deviation(self.mean(found), variance)
            if self.logarithm
            else np.sqrt(variance)
        )

    def quantiles(self, found: Belief, q: Vector) -> Matrix:
        """Along a first axis."""
        assert self.noise
        steps = quantiles(self.noise.shape, q)[:, None, None]
        return np.maximum(self._own_units(found.mean + steps * np.sqrt(found.total)), self.floor)

    def draws(self, X: Matrix, found: Belief, draws: Draws) -> Matrix:
        """Of the surface, along a first axis."""
        assert self.noise
        sizes = np.sqrt(found.noise / self.noise.level * self._weights(X)[:, None])
        each = [self.model.errors(X, draws.of_part(target)) for target in self.targets]
        values = found.mean + sizes * np.transpose(each)
        return self.logarithm.mean(values, found.noise) if self.logarithm else values

    def plausible(self, X: Matrix) -> Matrix:
        """The least and the greatest observation that is no outlier, along a first axis."""
        assert self.noise
        shift, gain, surface = self.model.left_out(X)
        mean = self.model.predict(X) + self.intercept + shift
        reach = self.noise.outlying * np.sqrt(self._belief(X, mean, surface).total) / gain[:, None]
        return self._own_units(np.array([mean - reach, mean + reach]))

    def _belief(self, X: Matrix, mean: Matrix, surface: Vector) -> Belief:
        assert self.noise
        amplitudes = self._amplitudes(X, mean, surface)
        return Belief(
            mean, amplitudes * (surface * self._weights(X))[:, None], amplitudes * self.noise.level
        )

    def _amplitudes(self, X: Matrix, mean: Matrix, surface: Vector) -> Matrix:
        assert self.noise
        roughness = self.roughness(X) if self.roughness else np.zeros((len(X), len(COUNTS)))
        return self.noise.amplitudes(X, mean, surface, roughness)

    def _weights(self, X: Matrix) -> Vector:
        """The fit's weights have already scaled its variance as the amplitudes do."""
        assert self.noise
        return np.exp(-2 * self.noise.weighting(X))

    def _own_units(self, values: Matrix) -> Matrix:
        return np.exp(values.clip(max=700)) if self.logarithm else values
