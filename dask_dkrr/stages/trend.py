"""Linear effects that carry on beyond the data, as in universal kriging.

The trend's features are fitted as further targets. What the kernel fails to reproduce of them is
what the slopes must supply, and so what their errors bear on.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..core.record import record
from ..kernels.base import Kernel
from ..solvers.draws import Draws
from ..solvers.model import LeftOut, Model
from ..solvers.neighbours import nearest, search_tree
from ..solvers.ridge import factor_kernel, solve_factored

SAMPLE_ROWS = 2**13  # from which the slopes' rows are drawn
SOLVED_ROWS = 2000  # up to here, the slopes are those of all rows
DRIFT_WAVES = np.arange(1, 9)  # of a random walk along a feature; shorter ones barely tilt it
# Its variance, over that of what the trend leaves: none, or as likely, enough to be all of that.
DRIFT_SIZES = np.append(np.zeros(9), np.logspace(0, 2, 9))


@record("linear_terms")
@dataclass(frozen=True, eq=False)
class LinearTerms:
    """Some coordinates in standard units, and then a constant if there is one."""

    columns: tuple[int, ...]
    origin: Vector
    spread: Vector
    constant: bool

    @classmethod
    def of(cls, rows: Block, columns: tuple[int, ...], constant: bool) -> "LinearTerms":
        values = rows.X[:, columns]
        origin = values.mean(axis=0) * constant
        spread = np.sqrt(np.mean((values - origin) ** 2, axis=0))
        return cls(columns, origin, np.where(spread > 0, spread, 1), constant)

    def __call__(self, X: Matrix) -> Matrix:
        values = (X[:, self.columns] - self.origin) / self.spread
        return np.hstack([values, np.ones((len(X), int(self.constant)))])

    def as_targets(self, block: Block) -> Block:
        return block.with_targets(np.hstack([block.y, self(block.X)]))


@record("trend")
@dataclass(frozen=True, eq=False)
class Trend:
    """``covariance`` is that of the coefficients, in units of the kernel's ``amplitude``."""

    terms: LinearTerms
    coefficients: Matrix
    covariance: Matrix
    amplitude: Vector  # the likeliest for each target

    @classmethod
    def of(cls, terms: LinearTerms, rows: Block, kernel: Kernel | None, ridge: float) -> "Trend":
        """Generalised least squares; without a kernel, ordinary ones."""
        values = terms(rows.X)
        walks = [_walk(values[:, column]) for column in range(len(terms.columns))]
        columns = np.hstack([values, rows.y, *walks])
        if kernel is None:
            solved = columns * (rows.w / ridge)[:, None]
        else:
            solved = solve_factored(factor_kernel(kernel, rows.X, ridge / rows.w)[0], columns)
        products, size, count = columns.T @ solved, values.shape[1], rows.y.shape[1]
        covariance = np.linalg.pinv(products[:size, :size], 1e-12, hermitian=True)
        fitted = covariance @ products[:size, size:]
        left = products[size:, size:] - products[size:, :size] @ fitted
        energy, freedom = left.diagonal()[:count].clip(0), max(rows.size - size, 1)
        scatter = np.average((rows.y - values @ fitted[:, :count]) ** 2, axis=0, weights=rows.w)
        for own in np.arange(count, len(left) * energy.all()).reshape(-1, len(DRIFT_WAVES)):
            moments, sizes = left[own, :count], DRIFT_SIZES * freedom * np.mean(scatter / energy)
            drift = _drift(left[np.ix_(own, own)], moments / np.sqrt(energy), sizes, freedom)
            covariance += drift * fitted[:, own] @ fitted[:, own].T
        return cls(terms, fitted[:, :count], covariance, energy / freedom)

    @property
    def slopes(self) -> Matrix:
        """For each feature and target, in their own units."""
        return self.coefficients[: len(self.terms.columns)] / self.terms.spread[:, None]

    @property
    def standard_errors(self) -> Matrix:
        variances = self.covariance.diagonal()[: len(self.terms.columns)] / self.terms.spread**2
        return np.sqrt(np.outer(variances, self.amplitude))

    def predict(self, X: Matrix) -> Matrix:
        return self.terms(X) @ self.coefficients

    def residuals(self, block: Block) -> Block:
        return block.minus(self.predict(block.X))

    def working_rows(self, block: Block) -> Block:
        """What a method fits: the residuals, and after them the terms."""
        return self.terms.as_targets(self.residuals(block))


def _walk(along: Vector) -> Matrix:
    """The longest waves of a random walk, each at its usual size."""
    share = (along - along.min()) / (np.ptp(along) or 1)
    return np.cos(np.pi * np.outer(share, DRIFT_WAVES)) / DRIFT_WAVES


def _drift(normal: Matrix, moments: Matrix, sizes: Vector, freedom: int) -> float:
    """The expected variance of a walk that the kernel lacks, given what the trend leaves.

    A kernel that was tuned to that remainder is too narrow, and so too sure of the slopes.
    """
    values, vectors = np.linalg.eigh(normal)
    growth = 1 + np.outer(sizes, values.clip(0))
    unexplained = (1 - sizes[:, None] / growth @ (vectors.T @ moments) ** 2).clip(1e-12)
    # Of the restricted likelihood, on average over the targets.
    logs = -(np.log(growth).sum(axis=1) + freedom * np.log(unexplained).mean(axis=1)) / 2
    weights = np.exp(logs - logs.max())
    return float(np.average(sizes * unexplained.mean(axis=1), weights=weights))


def telling_rows(sample: Block, kernel: Kernel) -> Block:
    """Random rows and their neighbours: the former show wide trends, the latter a covariate's."""
    sample = sample.take(slice(SAMPLE_ROWS))
    if sample.size <= SOLVED_ROWS or not kernel.fused:
        return sample.take(slice(SOLVED_ROWS))
    Z = kernel.form.around(sample.X)(sample.X)
    return sample.take(np.unique(nearest(search_tree(Z), Z[: SOLVED_ROWS // 3], 3)[1]))


@record("trended_model")
@dataclass(frozen=True, eq=False)
class Trended(Model):
    """``model`` was fitted to the trend's working rows."""

    model: Model
    trend: Trend

    @property
    def entries_per_prediction(self) -> float:
        return self.model.entries_per_prediction

    def predict(self, X: Matrix) -> Matrix:
        return self.model.predict(X)[:, : len(self.trend.amplitude)] + self.trend.predict(X)

    def variance(self, X: Matrix) -> Vector:
        return self.model.variance(X) + self._of_slopes(X)

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        covariance, generator = self.trend.covariance, draws.generator()
        slopes = generator.multivariate_normal(0 * covariance[0], covariance, draws.count, "ignore")
        return self.model.errors(X, draws.of_part(0)) + self._missed(X) @ slopes.T

    def left_out(self, X: Matrix) -> LeftOut:
        shift, gain, variance = self.model.left_out(X)
        shift = np.atleast_2d(shift)[:, : len(self.trend.amplitude)]
        return LeftOut(shift, gain, variance + self._of_slopes(X))

    def districts(self, with_std: bool) -> Callable[[Matrix], Indices] | None:
        return self.model.districts(with_std)

    def _missed(self, X: Matrix) -> Matrix:
        return self.trend.terms(X) - self.model.predict(X)[:, len(self.trend.amplitude) :]

    def _of_slopes(self, X: Matrix) -> Vector:
        missed = self._missed(X)
        return np.sum(missed @ self.trend.covariance * missed, axis=1)
