"""Functions of the coordinates, through which a kernel sees the rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.record import record


@record("select")
@dataclass(frozen=True, eq=False)
class Select:
    """Keeps some of the coordinates."""

    columns: Indices

    def __call__(self, X: Matrix) -> Matrix:
        return X.take(self.columns, axis=-1)


@record("linear_map")
@dataclass(frozen=True, eq=False)
class LinearMap:
    """``x ↦ (x - origin) matrix``, for a square matrix: it turns and stretches the coordinates."""

    matrix: Matrix
    origin: Vector | float = 0.0

    def __call__(self, X: Matrix) -> Matrix:
        return (X - self.origin) @ np.asarray(self.matrix, float)


@record("cycle")
@dataclass(frozen=True, eq=False)
class Cycle:
    """Puts two coordinates after a column: its place on a circle of circumference ``period``."""

    column: int
    period: float

    def __call__(self, X: Matrix) -> Matrix:
        radius, after = self.period / math.tau, self.column + 1
        angles = X[:, self.column : after] / radius
        circle = radius * np.cos(angles), radius * np.sin(angles)
        return np.hstack([X[:, :after], *circle, X[:, after:]])


@record("asinh")
@dataclass(frozen=True, eq=False)
class Asinh:
    """``x ↦ knee asinh((x - centre) / knee)`` in some columns, so that a kernel widens far out."""

    columns: Indices
    centres: Vector
    knees: Vector

    def __call__(self, X: Matrix) -> Matrix:
        out = np.array(X, float)
        tails = (out[..., self.columns] - self.centres) / self.knees
        out[..., self.columns] = self.knees * np.arcsinh(tails)
        return out

    def undone(self, X: Matrix) -> Matrix:
        out = np.array(X, float)
        tails = np.sinh(out[..., self.columns] / self.knees)
        out[..., self.columns] = self.centres + self.knees * tails
        return out


def split_tails(
    sigma: Mapping[str, Any], columns: Mapping[str, int]
) -> tuple[dict[str, Any], Asinh | None]:
    """``sigma`` with numbers for the widths of these ``columns`` that grow, and how they do."""
    widths, tails = dict(sigma), []
    for name, column in columns.items():
        if isinstance(text := sigma.get(name), str) and "within" in text:
            widths[name], centre, knee = _growing_width(text)
            tails.append((column, centre, knee))
    return widths, Asinh(*map(np.array, zip(*tails, strict=True))) if tails else None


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
