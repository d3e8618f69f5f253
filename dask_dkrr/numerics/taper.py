"""Compressing the long tails of some coordinates, so that a kernel widens where rows thin out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Block, Indices, Matrix, Vector
from .record import Record


@dataclass(frozen=True, eq=False)
class Taper(Record):
    """``x ↦ knee asinh((x - centre) / knee)``: a shift near the centre, a logarithm far from it."""

    columns: Indices
    centres: Vector
    knees: Vector

    def __call__(self, X: Matrix) -> Matrix:
        out = X.copy()
        tails = (X[..., self.columns] - self.centres) / self.knees
        out[..., self.columns] = self.knees * np.arcsinh(tails)
        return out

    def block(self, block: Block) -> Block:
        return block._replace(X=self(block.X))


@dataclass(frozen=True, eq=False)
class Tapered(Record):
    """A model that was fitted to tapered rows."""

    taper: Taper
    model: Any

    def predict(self, X: Matrix) -> Matrix:
        return self.model.predict(self.taper(X))

    def variance(self, X: Matrix) -> Vector:
        return self.model.variance(self.taper(X))

    @property
    def districts(self) -> Callable[[Matrix], Indices] | None:
        inner = getattr(self.model, "districts", None)
        return inner and (lambda X: inner(self.taper(X)))

    @property
    def noise(self) -> float:
        return self.model.noise

    @property
    def entries_per_prediction(self) -> float:
        return self.model.entries_per_prediction
