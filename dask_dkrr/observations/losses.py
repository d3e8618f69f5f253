"""Losses other than the square, as weights for the next least-squares fit."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Block, Vector
from ..solvers.model import Model


class Loss:
    """A loss ``ρ`` of the residual ``r = y - f(x)``, which takes the place of ``r²``.

    For one of your own, write :meth:`weights`. The fit is repeated with those until it settles.
    """

    def weights(self, residuals: Vector, noise: float) -> Vector:
        """``ρ'(r) / 2r`` for each residual. ``noise`` is an observation's standard deviation."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Reweighting:
    """Turns rows of one target into the working rows that improve on ``model``."""

    loss: Loss
    model: Model
    noise: float

    is_large = True

    def __call__(self, block: Block) -> Block:
        if not block.size:
            return block
        factors = self.loss.weights((block.y - self.model.predict(block.X))[:, 0], self.noise)
        if np.shape(factors) != block.w.shape or not np.all(np.isfinite(factors) & (factors >= 0)):
            raise ValueError("The loss must give a finite weight, zero or more, for each residual.")
        return block._replace(w=block.w * factors).take(factors > 0)
