"""Kernels of the distance between coordinates, and the scaled rows on which they run."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Matrix, Vector
from ..core.record import record
from ..linalg.scaling import FIRST, STOP, Profile, Scaling
from .base import Form, Kernel
from .formulas import FORMULAS, Formula


class Fused(Kernel):
    """A kernel that is given by its form."""

    fused = True

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        return self.matrix(A, B)


@record("radial_kernel")
@dataclass(frozen=True, eq=False)
class RadialKernel(Fused):
    """One of the ``FORMULAS`` of ``r = ‖(x - u) / widths‖``."""

    name: str
    widths: Vector

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.name]

    def scaled(self, widths: float) -> "RadialKernel":
        return RadialKernel(self.name, self.widths * widths)

    @cached_property
    def form(self) -> Form:
        formula = self.formula
        return Form(np.asarray, formula.stretch / self.widths, formula.profile(len(self.widths)))


@record("lifted_kernel")
@dataclass(frozen=True, eq=False)
class Lifted(Fused):
    """A fused kernel as a function of its scaled rows."""

    profile: Profile

    @property
    def widths(self) -> Vector:
        return np.ones(int(self.profile[-1, STOP]))

    @cached_property
    def form(self) -> Form:
        return Form(np.asarray, self.widths, self.profile)


@record("widened_kernel")
@dataclass(frozen=True, eq=False)
class Widened(Fused):
    """A fused kernel with each term wider ``by`` a factor."""

    kernel: Kernel
    by: Vector

    @cached_property
    def form(self) -> Form:
        form = self.kernel.form
        counts = (form.profile[:, STOP] - form.profile[:, FIRST]).astype(int)
        return form._replace(factors=form.factors / np.repeat(self.by, counts))


@record("frame")
@dataclass(frozen=True, eq=False)
class Frame:
    """A fused kernel's scaling about a fixed origin."""

    kernel: Kernel
    origin: Vector
    resolution: float

    @classmethod
    def around(cls, kernel: Kernel, sample: Matrix) -> "Frame":
        scaling = kernel.form.around(sample)
        extent = np.median(np.abs(scaling(sample)).max(axis=1)) or 1.0
        return cls(kernel, scaling.origin, 2.0 ** (min(0, round(math.log2(extent))) - 30))

    @property
    def lifted(self) -> Lifted:
        return Lifted(self.kernel.form.profile)

    def scale(self, X: Matrix) -> Matrix:
        columns, factors, profile = self.kernel.form
        return Scaling(columns, self.origin, factors, profile)(X)

    def snap(self, X: Matrix) -> Matrix:
        """Scale, and round away the last bits, so that they cannot decide between tied rows."""
        return np.rint(self.scale(X) / self.resolution) * self.resolution
