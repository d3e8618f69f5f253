"""A fitted surface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.record import record
from ..kernels.base import Warp
from .draws import Draws


class LeftOut(NamedTuple):
    """A row's residual becomes ``gain (y - prediction - shift)``, at this ``variance``."""

    shift: Matrix | float
    gain: Vector
    variance: Vector


class Model:
    """What a method gives. It knows nothing of the intercept, or of an observation's noise."""

    def predict(self, X: Matrix) -> Matrix:
        """A value for each row and target."""
        raise NotImplementedError

    def variance(self, X: Matrix) -> Vector:
        """The variance of the surface at each row, in units of the fit's amplitude."""
        raise NotImplementedError

    @property
    def entries_per_prediction(self) -> float:
        """The work for one row, in kernel entries."""
        raise NotImplementedError

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        """Joint draws of the surface about the prediction, in the units of :meth:`variance`."""
        raise NotImplementedError

    def left_out(self, X: Matrix) -> "LeftOut":
        """What changes at rows of the fit if each is left out; by default, too little to count."""
        return LeftOut(0.0, np.ones(len(X)), self.variance(X))

    def rough_variance(self, X: Matrix) -> Vector:
        """The variance to about a percent, for a caller who asks once."""
        return self.variance(X)

    def variance_terms(self, X: Matrix, parts: int) -> list[Callable[[], Vector]]:
        """Calls whose results sum to the variance, if it is better shared out so than by rows."""
        return []

    def districts(self, with_std: bool) -> Callable[[Matrix], Indices] | None:
        """What numbers rows by the work that they share, if it pays to predict those together."""
        return None


@record("warped_model")
@dataclass(frozen=True, eq=False)
class WarpedModel(Model):
    """A model that was fitted to warped rows."""

    warp: Warp
    model: Model

    def predict(self, X: Matrix) -> Matrix:
        return self.model.predict(self.warp(X))

    def variance(self, X: Matrix) -> Vector:
        return self.model.variance(self.warp(X))

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        return self.model.errors(self.warp(X), draws)

    def districts(self, with_std: bool) -> Callable[[Matrix], Indices] | None:
        inner = self.model.districts(with_std)
        return inner and (lambda X: inner(self.warp(X)))

    @property
    def entries_per_prediction(self) -> float:
        return self.model.entries_per_prediction
