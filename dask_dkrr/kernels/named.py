"""Kernels as users give them: in the features' own names and units, or as a function."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.arrays import Matrix, Vector
from ..core.record import record
from .base import Axes, Kernel, Warp
from .formulas import FORMULAS
from .radial import RadialKernel
from .warps import LinearMap, Select


class Named(Kernel):
    """One of the ``FORMULAS``, with the ``sigma`` of the features that it is ``on``."""

    fused = True
    sigma: Any
    on: Any
    grain: Any
    period: Any

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    @property
    def name(self) -> str:
        raise NotImplementedError

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        A, B = np.asarray(A, float), np.asarray(B, float)
        return self.resolved(_Columns(B.shape[1])).matrix(A, B)

    def resolved(self, axes: Axes) -> Kernel:
        widths, warps = axes.metric(self.sigma, self.on, self.period)
        if self.grain is None:
            return RadialKernel(self.name, widths).warped(*warps)
        grain, count = np.asarray(self.grain, float), len(widths)
        if grain.shape != (count, count) or not np.isfinite(grain).all():
            raise ValueError(
                f"grain must be a finite {count} by {count} matrix, for the coordinates that the "
                "kernel is on. A place on the sphere has three, and a cycle two."
            )
        stretch = LinearMap(grain / widths[:, None])
        return RadialKernel(self.name, np.ones(count)).warped(*warps, stretch)


@record("gaussian")
@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Named):
    """``exp(-r²)``, with ``r = ‖(x - u) / sigma‖``.

    Args:
        sigma: The width, as in ``DKRR``, of the features that it is on.
        on: The names or positions of the features that count; by default, all.
        grain: A square matrix that turns and stretches: ``r = ‖((x - u) / sigma) grain‖``.
        period: ``{"time": "1 year"}`` adds a date's place in a cycle, as ``"time_cycle"``.
    """

    sigma: Any
    on: Any = None
    grain: Any = None
    period: Any = None

    name = "gaussian"


@record("matern")
@dataclass(frozen=True, eq=False, repr=False)
class Matern(Named):
    """The Matérn kernel of ``r = ‖(x - u) / sigma‖``, as in scikit-learn.

    Args:
        nu: The smoothness: 0.5, 1.5 or 2.5.
        sigma: The width, as in ``DKRR``, of the features that it is on.
        on: The names or positions of the features that count; by default, all.
        grain: A square matrix that turns and stretches: ``r = ‖((x - u) / sigma) grain‖``.
        period: ``{"time": "1 year"}`` adds a date's place in a cycle, as ``"time_cycle"``.
    """

    nu: float
    sigma: Any
    on: Any = None
    grain: Any = None
    period: Any = None

    def __post_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu={self.nu!r} is not valid. Give 0.5, 1.5 or 2.5, or use Gaussian.")

    @property
    def name(self) -> str:
        return next(name for name, formula in FORMULAS.items() if formula.smoothness == self.nu)


def named(name: str, *arguments: Any) -> Named:
    """The kernel that has this name among the ``FORMULAS``."""
    nu = FORMULAS[name].smoothness
    return Gaussian(*arguments) if math.isinf(nu) else Matern(nu, *arguments)


@record("callable_kernel")
@dataclass(frozen=True, eq=False)
class CallableKernel(Kernel):
    """Any Mercer kernel, as ``function(A, B) -> matrix`` on the rows as given."""

    function: Callable[[Matrix, Matrix], Matrix] = field(compare=False)
    # Tasks get their own copies of the function, so kernels are told apart by a tag.
    tag: str = field(default_factory=lambda: uuid.uuid4().hex)

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        return self.function(A, B)

    @property
    def recipe(self) -> Any:
        return self.function


@dataclass(frozen=True)
class _Columns:
    """The axes of a plain table of numbers."""

    coordinates: int

    def metric(
        self, sigma: Any, on: Any = None, period: Any = None
    ) -> tuple[Vector, tuple[Warp, ...]]:
        if period is not None:
            raise ValueError("A kernel with a period needs the dates of a fit. Give it to DKRR.")
        try:
            columns = np.arange(self.coordinates)[slice(None) if on is None else np.atleast_1d(on)]
            return np.broadcast_to(np.asarray(sigma, float), len(columns)), (Select(columns),)
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"sigma={sigma!r} and on={on!r} do not fit a table of {self.coordinates} columns. "
                "Outside a fit, give numbers and positions."
            ) from None
