"""The kernel of tables: a smooth term, steps, additive effects and a linear term."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Block, Indices, Matrix, Vector
from ..core.record import record
from ..linalg.simd import loops, tabular
from ..linalg.simd.tabular import ADDITIVE, LINEAR, LOG_2, RANKS, STEPS, VALUES
from .base import Axes, Form, Kernel
from .named import Named
from .radial import RadialKernel

KNOTS = 128  # of a feature's ranks, between which they are interpolated
KNEE = 3  # mean deviations, beyond which a tail is on a log scale; normal values hardly bend
REACH = 3  # spreads beyond the data, after which a wild value moves a prediction no further
STRIP_ROWS = 64  # of a matrix, which then stay in the cache while they are multiplied
PRESENT = 0.5  # a category's coordinate is √½ for its own level, and else about 0


@record("ranks")
@dataclass(frozen=True, eq=False)
class Ranks:
    """Gives the features' values with their tails drawn in, their ranks, and their plain values.

    Values are standardised, and ranks lie between 0 and 1. Feature k has the coordinates
    ``bounds[k] : bounds[k + 1]``. One with several is a category, whose values are 0 and whose rank
    is the number of its level.
    """

    bounds: Indices
    centres: Vector
    spreads: Vector
    knees: Vector  # in spreads
    gains: Vector  # standardise the values again once their tails are drawn in
    knots: Matrix  # for each feature; the last may repeat
    heights: Matrix  # the ranks of the knots

    @classmethod
    def of(cls, sample: Matrix, categories: Sequence[range] = ()) -> "Ranks":
        inner = [column for run in categories for column in run[1:]]
        bounds = np.setdiff1d(np.arange(sample.shape[1] + 1), inner)
        ordered, n = np.sort(sample[:, bounds[:-1]].T), len(sample)
        knots, heights = np.zeros((2, len(ordered), KNOTS))
        for k, values in enumerate(ordered):
            own = np.unique(values[np.linspace(0, n - 1, KNOTS).round().astype(int)])
            knots[k] = np.pad(own, (0, KNOTS - len(own)), "edge")
            heights[k] = values.searchsorted(knots[k]) + values.searchsorted(knots[k], "right")
        centres, counts = ordered.mean(axis=1), (ordered[:, -1] > ordered[:, 0])
        counts &= np.diff(bounds) == 1
        spreads = np.where(counts, ordered.std(axis=1), np.inf)
        standard = (ordered.T - centres) / spreads
        knees = np.where(counts, KNEE * np.abs(standard).mean(axis=0), 1)
        gains = 1 / np.where(counts, np.arcsinh(standard / knees).std(axis=0), 1)
        return cls(bounds, centres, spreads, knees, gains, knots, heights / (2 * n))

    def __call__(self, X: Matrix) -> Matrix:
        firsts, d = X[:, self.bounds[:-1]], len(self.centres)
        ends = (self.knots[:, [0, -1]].T - self.centres) / self.spreads + [[-REACH], [REACH]]
        out = np.empty((len(X), 3 * d))
        out[:, 2 * d :] = ((firsts - self.centres) / self.spreads).clip(*ends)
        out[:, :d] = np.arcsinh(out[:, 2 * d :] / self.knees) * self.gains
        for k, (start, stop) in enumerate(itertools.pairwise(self.bounds)):
            if stop - start == 1:
                out[:, d + k] = np.interp(firsts[:, k], self.knots[k], self.heights[k])
            else:
                out[:, d + k] = (X[:, start:stop] > PRESENT) @ np.arange(1.0, 1 + stop - start)
        return out


@dataclass(frozen=True, eq=False)
class Blend:
    """The kernel as a function of what :class:`Ranks` gives."""

    weights: Matrix
    amplitudes: Vector

    @cached_property
    def _units(self) -> Matrix:
        units = np.ones((len(self.weights), 1))
        units[[VALUES, RANKS]], units[STEPS] = 3 / LOG_2**2, 1 / LOG_2
        return units

    @cached_property
    def _settings(self) -> tuple[Matrix, Vector]:
        return self.weights * self._units, np.append(self.amplitudes, self.weights[ADDITIVE].sum())

    def _linear(self, rows: Matrix) -> Matrix:
        return rows[:, 2 * self.weights.shape[1] :] * np.sqrt(self.weights[LINEAR])

    def matrix(self, A: Matrix, B: Matrix, upper: bool = False) -> Matrix:
        columns = loops.padded_columns(B)
        out = (np.zeros if upper else np.empty)((len(A), columns.shape[1]))
        tabular.fill(out, A, columns, *self._settings, upper)
        out = out[:, : len(B)]
        out += self._linear(A) @ self._linear(B).T
        return out

    def product(self, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
        out = self._linear(A) @ (self._linear(B).T @ vectors)
        for rows, values in self._strips(A, B):
            out[rows] += values @ vectors
        return out

    def gradient(self, rows: Block, B: Matrix, vectors: Matrix) -> Matrix:
        ours, theirs = self._linear(rows.X), self._linear(B)
        residuals, out = ours @ (theirs.T @ vectors) - rows.y, np.zeros(vectors.shape)
        for some, values in self._strips(rows.X, B):
            residuals[some] = rows.w[some, None] * (residuals[some] + values @ vectors)
            out += values.T @ residuals[some]
        return out + theirs @ (ours.T @ residuals)

    def _strips(self, A: Matrix, B: Matrix) -> Iterator[tuple[slice, Matrix]]:
        """Rows of the matrix without its linear term, each strip in the place of the last."""
        columns = loops.padded_columns(B)
        strip = np.empty((STRIP_ROWS, columns.shape[1]))
        for start in range(0, len(A), STRIP_ROWS):
            some = A[rows := slice(start, start + STRIP_ROWS)]
            tabular.fill(strip[: len(some)], some, columns, *self._settings, False)
            yield rows, strip[: len(some), : len(B)]

    def diagonal(self, A: Matrix) -> Vector:
        return self._settings[1].sum() + np.square(self._linear(A)).sum(axis=1)

    def slopes(self, A: Matrix, pulls: Matrix) -> tuple[Matrix, Vector]:
        """Those of ``Σ pulls K(A, A)``, for triangular ``pulls``, by the logs of the settings."""
        n, d = len(A), self.weights.shape[1]
        rows = np.pad(A, ((0, -n % loops.RUN), (0, 0)))
        columns = loops.padded_columns(rows)
        padded = np.zeros((len(rows), columns.shape[1]))
        padded[:n, :n] = pulls
        found = tabular.slopes(padded, rows, columns, *self._settings)
        found[ADDITIVE, :d] += pulls.sum()
        linear = np.einsum("ik,ik->k", A[:, 2 * d :], pulls @ A[:, 2 * d :])
        return np.vstack([found[:, :d], linear]) * self._settings[0], found[:2, d] * self.amplitudes


def smooth_widths(ranks: Ranks, weights: Matrix) -> Vector:
    """Roughly, those of the smooth term in each coordinate's own units."""
    number = np.isfinite(ranks.spreads)
    rates = np.sqrt(weights[VALUES] + weights[RANKS] / np.where(number, 12, 1))
    return np.repeat(np.where(number, ranks.spreads, 1) / rates, np.diff(ranks.bounds))


@record("tabular_kernel")
@dataclass(frozen=True, eq=False, repr=False)
class Tabular(Named):
    """``a M(√Σ(u Δz² + v D²)) + b exp(-Σ r D) + Σ c (1 - D) + Σ l z z'``, as tuning finds it.

    ``M`` is the Matérn-3/2 kernel, ``z`` a standardised feature, and ``D`` a difference of ranks.
    ``weights`` has the rows u, v, r, c and l, and ``amplitudes`` are a and b. ``sigma`` only
    describes the first term, by about the widths that it has in the features' own units.
    """

    ranks: Ranks
    weights: Matrix
    amplitudes: Vector
    sigma: Any = 1.0

    name = "matern32"
    fused = False
    on = grain = period = None

    def __repr__(self) -> str:
        return f"Tabular({self.weights.shape[1]} features)"

    @cached_property
    def blend(self) -> Blend:
        return Blend(self.weights, self.amplitudes)

    @cached_property
    def form(self) -> Form:
        """That of a radial kernel like the first term, by which reports describe it."""
        return RadialKernel(self.name, smooth_widths(self.ranks, self.weights)).form

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        return self.blend.matrix(self.ranks(A), self.ranks(B))

    def diagonal(self, A: Matrix) -> Vector:
        return self.blend.diagonal(self.ranks(A))

    def product(self, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
        return self.blend.product(self.ranks(A), self.ranks(B), vectors)

    def gradient(self, rows: Block, B: Matrix, vectors: Matrix, dtype: DTypeLike) -> Matrix:
        return self.blend.gradient(rows.warped(self.ranks), self.ranks(B), vectors)

    def resolved(self, axes: Axes) -> Kernel:
        if axes.coordinates != self.ranks.bounds[-1]:
            raise ValueError(
                f"This kernel was tuned for rows of {self.ranks.bounds[-1]} coordinates, and these "
                f"have {axes.coordinates}: their features, levels or gaps differ. Tune afresh, "
                "with kernel='auto' and lam='auto'."
            )
        return self
