"""Sums of terms as tuning varies them, in standard units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ...kernels.base import Form, Kernel, Sum
from ...kernels.formulas import FORMULAS, Formula
from ...kernels.radial import Fused, RadialKernel
from ...kernels.warps import Cycle, LinearMap
from ..constants import UNSEEN_WIDTH


def past_cycle(columns: Indices, cycle: Cycle | None) -> Indices:
    """Where these coordinates are once the cycle has added its own."""
    return columns + 2 * (columns > cycle.column) if cycle else columns


@dataclass(frozen=True, eq=False)
class Term:
    """``amplitude`` times a formula of the distance between rows of ``cycle(X) matrix``.

    Coordinates with the same owner share a width. Those of the ``grain`` may also mix.
    """

    name: str
    owners: Indices
    matrix: Matrix
    amplitude: float = 1.0
    grain: Indices = field(default_factory=partial(np.arange, 0))
    cycle: Cycle | None = None

    @classmethod
    def of(cls, kernel: RadialKernel, owners: Indices) -> "Term":
        return cls(kernel.name, owners, np.diag(1 / kernel.widths))

    @property
    def kernel(self) -> Kernel:
        kernel = RadialKernel(self.name, np.ones(len(self.owners))).warped(LinearMap(self.matrix))
        return kernel.warped(self.cycle) if self.cycle else kernel

    @property
    def widths(self) -> Vector:
        """Along each coordinate, and on average among those that share an owner."""
        squares = np.bincount(self.owners, np.square(self.matrix).sum(axis=1))
        return (squares / np.bincount(self.owners))[self.owners] ** -0.5

    @property
    def obliquity(self) -> float:
        """How many times as long it is along its grain as across, in units of its widths."""
        return float(np.linalg.cond(self.widths[:, None] * self.matrix))

    def scaled(self, widths: float | Vector = 1.0, amplitude: float = 1.0) -> "Term":
        matrix = self.matrix / np.reshape(widths, (-1, 1))
        return replace(self, matrix=matrix, amplitude=self.amplitude * amplitude)

    def named(self, name: str) -> "Term":
        """With another formula, at a width at which it fits about as much."""
        return replace(self, name=name).scaled(FORMULAS[name].reach / FORMULAS[self.name].reach)

    def along_axes(self) -> "Term":
        return replace(self, matrix=np.diag(1 / self.widths), grain=self.grain[:0])

    def without(self, blind: Sequence[int]) -> "Term":
        """Blind to these coordinates, which are numbered without its cycle."""
        columns = past_cycle(np.asarray(blind), self.cycle)
        matrix = self.matrix.copy()
        matrix[columns], matrix[:, columns] = 0, 0
        matrix[columns, columns] = 1 / UNSEEN_WIDTH**2
        return replace(self, matrix=matrix, grain=np.setdiff1d(self.grain, columns))

    def with_cycle(self, cycle: Cycle, width: float) -> "Term":
        places, own = [cycle.column + 1] * 2, slice(cycle.column + 1, cycle.column + 3)
        matrix = np.insert(np.insert(self.matrix, places, 0, axis=0), places, 0, axis=1)
        matrix[own, own] = np.eye(2) / width
        owners = np.insert(self.owners, places, self.owners.max() + 1)
        grain = past_cycle(self.grain, cycle)
        return Term(self.name, owners, matrix, self.amplitude, grain, cycle)

    @cached_property
    def settings(self) -> Matrix:
        """For each entry of the matrix, the number of the setting that moves it; else -1."""
        numbers, bits = np.diag(1 + self.owners) - 1, 2 ** np.arange(len(self.grain))
        mixed = np.add.outer(bits, bits)  # the same for an entry and its mirror, and no other
        numbers[np.ix_(self.grain, self.grain)] = self.owners.max() + mixed
        numbers[numbers >= 0] = np.unique(numbers[numbers >= 0], return_inverse=True)[1]
        return numbers


@dataclass(frozen=True, eq=False)
class Terms(Fused):
    """The first is the finest."""

    parts: tuple[Term, ...]

    @cached_property
    def form(self) -> Form:
        return Sum(tuple(term.amplitude * term.kernel for term in self.parts)).form

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.parts[0].name]

    def scaled(self, widths: float = 1.0, amplitude: float = 1.0) -> "Terms":
        return Terms(tuple(term.scaled(widths, amplitude) for term in self.parts))
