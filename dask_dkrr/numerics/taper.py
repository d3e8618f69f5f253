"""Compressing the long tails of some coordinates, so that a kernel widens where rows thin out."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Block, Indices, Matrix, Vector
from .record import record


@record("taper")
@dataclass(frozen=True, eq=False)
class Taper:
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


@record("tapered")
@dataclass(frozen=True, eq=False)
class Tapered:
    """A model that was fitted to tapered rows."""

    taper: Taper
    model: Any

    def predict(self, X: Matrix) -> Matrix:
        return self.model.predict(self.taper(X))

    def variance(self, X: Matrix) -> Vector:
        return self.model.variance(self.taper(X))

    def districts(self, with_std: bool) -> Callable[[Matrix], Indices] | None:
        inner = self.model.districts(with_std) if hasattr(self.model, "districts") else None
        return inner and (lambda X: inner(self.taper(X)))

    @property
    def noise(self) -> float:
        return self.model.noise

    @property
    def entries_per_prediction(self) -> float:
        return self.model.entries_per_prediction


def split_tails(
    sigma: Mapping[str, Any], columns: Mapping[str, int]
) -> tuple[dict[str, Any], Taper | None]:
    """``sigma`` with numbers for the widths of these ``columns`` that grow, and how they do."""
    widths, tails = dict(sigma), []
    for name, column in columns.items():
        if isinstance(text := sigma.get(name), str) and "within" in text:
            widths[name], centre, knee = _growing_width(text)
            tails.append((column, centre, knee))
    return widths, Taper(*map(np.array, zip(*tails, strict=True))) if tails else None


def _growing_width(text: str) -> tuple[float, float, float]:
    """The width, centre and knee in ``"width within knee of centre"``."""
    with suppress(ValueError):
        match text.split():
            case [width, "within", knee, "of", centre] if float(knee) > 0:
                if math.isfinite(float(knee) + float(centre)):
                    return float(width), float(centre), float(knee)
    raise ValueError(
        f"sigma holds {text!r}, which is no width. For one that grows away from a value, give "
        "two positive numbers and that value, as in '0.5 within 2 of 0'."
    )
