"""Kernels near a given one, as points: what the search for the likeliest moves through."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Indices, Matrix, Vector
from ...kernels.base import Kernel
from ...kernels.radial import RadialKernel
from ..constants import AMPLITUDE_PRIOR, LOG_WIDTHS, MOST_SHIFT, WIDTH_PRIOR
from .terms import Term, Terms


@dataclass(frozen=True, eq=False)
class Chart:
    """The origin is ``start``. This chart has no other point."""

    start: Kernel

    @property
    def limits(self) -> Matrix:
        return np.empty((0, 2))

    @property
    def prior(self) -> Vector:
        """How far each setting is expected to move."""
        return np.full(len(self.limits), WIDTH_PRIOR)

    @property
    def pairs(self) -> Indices:
        """Of scaled columns, whose slopes :meth:`slopes` needs."""
        return np.empty((0, 2), np.intp)

    def kernel(self, point: Vector) -> Kernel:
        return self.start

    def slopes(self, point: Vector, found: Vector) -> Vector:
        """By each setting, from those by the ``pairs`` and then by the terms' amplitudes."""
        return np.empty(0)


@dataclass(frozen=True, eq=False)
class Widths(Chart):
    """The logs of factors on a radial kernel's widths."""

    start: RadialKernel
    owners: Indices

    @cached_property
    def _widths(self) -> Vector:
        return self.start.widths.clip(max=1e100)

    @property
    def limits(self) -> Matrix:
        first = np.unique(self.owners, return_index=True)[1]
        return np.array(LOG_WIDTHS) - np.log(self._widths[first, None])

    @property
    def pairs(self) -> Indices:
        return np.arange(len(self.owners)).repeat(2).reshape(-1, 2)

    def kernel(self, point: Vector) -> Kernel:
        return replace(self.start, widths=self._widths * np.exp(point[self.owners]))

    def slopes(self, point: Vector, found: Vector) -> Vector:
        return np.bincount(self.owners, found[:-1])


@dataclass(frozen=True, eq=False)
class Shapes(Chart):
    """Each term's matrix times ``expm(-S)``, for a symmetric S, and then the logs of amplitudes.

    The first term's amplitude is the unit of the others.
    """

    start: Terms

    @cached_property
    def _counts(self) -> list[int]:
        return [term.settings.max() + 1 for term in self.start.parts]

    @property
    def limits(self) -> Matrix:
        return np.tile([-MOST_SHIFT, MOST_SHIFT], (len(self.prior), 1))

    @property
    def prior(self) -> Vector:
        return np.repeat([WIDTH_PRIOR, AMPLITUDE_PRIOR], [sum(self._counts), len(self._counts) - 1])

    @cached_property
    def pairs(self) -> Indices:
        firsts = np.cumsum([0, *(len(term.owners) for term in self.start.parts)])
        each = zip(firsts, self.start.parts, strict=False)
        return np.vstack([first + np.transpose(_entries(term)) for first, term in each])

    def kernel(self, point: Vector) -> Kernel:
        parts, factors = [], np.exp([0, *point[sum(self._counts) :]])
        for (term, values, vectors), factor in zip(self._spectra(point), factors, strict=True):
            matrix = term.matrix @ (vectors * np.exp(-values)) @ vectors.T
            parts.append(replace(term, matrix=matrix).scaled(amplitude=factor))
        return Terms(tuple(parts))

    def slopes(self, point: Vector, found: Vector) -> Vector:
        out, used = [], 0
        for term, values, vectors in self._spectra(point):
            (rows, columns), by_entry = _entries(term), np.zeros(term.matrix.shape)
            by_entry[rows, columns] = by_entry[columns, rows] = found[used : used + len(rows)]
            gaps = np.subtract.outer(values, values) + 1e-100
            # The derivative of the exponential, in the basis in which S is diagonal.
            by_entry = vectors @ (vectors.T @ by_entry @ vectors * np.sinh(gaps) / gaps) @ vectors.T
            moved = term.settings >= 0
            out.append(np.bincount(term.settings[moved], by_entry[moved]))
            used += len(rows)
        return np.concatenate([*out, found[used + 1 :]])

    def _spectra(self, point: Vector) -> list[tuple[Term, Vector, Matrix]]:
        each = zip(self.start.parts, np.split(point, np.cumsum(self._counts)), strict=False)
        return [(term, *np.linalg.eigh(np.append(own, 0)[term.settings])) for term, own in each]


def _entries(term: Term) -> tuple[Indices, ...]:
    return np.nonzero(np.triu(term.settings >= 0))
