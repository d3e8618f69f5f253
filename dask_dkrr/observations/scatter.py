"""How the size of a model's misses varies: with the features, the prediction and nearby misses."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import orth
from scipy.special import ndtr, ndtri

from ..core.arrays import Matrix, Vector
from ..core.record import record

DEGREES = 5  # of freedom of the Student likelihood, so that a few wild misses decide nothing
KNOTS = np.array([0.005, 0.1, 0.35, 0.65, 0.9, 0.995])
MOST_INPUTS = 8
STEPS = 12
PRIOR = 0.5  # holds a knot that few rows bear on
SHAPE_SCORES = np.linspace(-3, 3, 25)  # normal scores at which the misses' quantiles are kept
SHAPE_PRIOR = 4  # rows beyond a quantile, for it to count as much as the normal one


@record("log_scale")
@dataclass(frozen=True, eq=False)
class LogScale:
    """A sum of piecewise linear functions of some inputs, each constant beyond its knots."""

    inputs: tuple[int, ...] = ()
    knots: tuple[Vector, ...] = ()
    values: tuple[Vector, ...] = ()
    offset: float = 0.0

    @classmethod
    def of(cls, inputs: Matrix, squares: Vector) -> "LogScale":
        """Take the input that most raises the likelihood, while Schwarz's criterion agrees."""
        knots = [np.unique(np.quantile(column, KNOTS)) for column in inputs.T]
        bases = {k: _hats(inputs[:, k], each) for k, each in enumerate(knots) if len(each) > 1}
        squares = squares / (np.median(squares) or squares.mean() or 1)
        design, taken = np.ones((len(squares), 1)), list[int]()
        fit = _likeliest(design, np.zeros(1), squares)
        while bases and len(taken) < MOST_INPUTS:
            slopes, span = _slopes(design @ fit, squares), orth(design)
            best = max(bases, key=lambda k: _explained(bases[k], span, slopes))
            basis = bases.pop(best)
            wider = np.hstack([design, basis])
            rival = _likeliest(wider, np.append(fit, np.zeros(basis.shape[1])), squares)
            gained = _loss(design @ fit, squares) - _loss(wider @ rival, squares)
            if not gained > basis.shape[1] * math.log(len(squares)) / 2:
                break
            design, fit, taken = wider, rival, [*taken, best]
        values = np.split(fit, np.cumsum([1, *(len(knots[k]) for k in taken)]))[1:-1]
        return cls(tuple(taken), tuple(knots[k] for k in taken), tuple(values))

    def shifted(self, by: float) -> "LogScale":
        return replace(self, offset=self.offset + float(by))

    def __call__(self, inputs: Matrix) -> Vector:
        each = zip(self.inputs, self.knots, self.values, strict=True)
        return sum(
            (np.interp(inputs[:, k], x, y) for k, x, y in each),
            np.full(len(inputs), self.offset),
        )


def _hats(values: Vector, knots: Vector) -> Matrix:
    return np.transpose([np.interp(values, knots, unit) for unit in np.eye(len(knots))])


def _loss(log_scale: Vector, squares: Vector) -> float:
    scaled = squares * np.exp(-2 * log_scale) / DEGREES
    return float(np.sum(log_scale + (DEGREES + 1) / 2 * np.log1p(scaled)))


def _slopes(log_scale: Vector, squares: Vector) -> Vector:
    """Of the log likelihood, over its expected curvature."""
    scaled = squares * np.exp(-2 * log_scale)
    return ((DEGREES + 1) * scaled / (DEGREES + scaled) - 1) * (DEGREES + 3) / (2 * DEGREES)


def _explained(basis: Matrix, span: Matrix, slopes: Vector) -> float:
    basis = basis - span @ (span.T @ basis)
    loads = basis.T @ slopes
    return float(loads @ np.linalg.solve(basis.T @ basis + PRIOR * np.eye(len(loads)), loads))


def _likeliest(design: Matrix, start: Vector, squares: Vector) -> Vector:
    """Fisher's scoring. The first column is the constant, which has no prior."""
    prior = PRIOR * (np.arange(len(start)) > 0)
    inverse, fit = np.linalg.inv(design.T @ design + np.diag(prior)), start
    for _ in range(STEPS):
        fit = fit + 0.8 * inverse @ (design.T @ _slopes(design @ fit, squares) - prior * fit)
    return fit


def shape_of(scores: Vector) -> Vector:
    """Their quantiles at the ``SHAPE_SCORES``, drawn towards the normal where few lie beyond."""
    shares = ndtr(SHAPE_SCORES)
    beyond = len(scores) * np.minimum(shares, 1 - shares)
    trust = beyond / (beyond + SHAPE_PRIOR)
    found = np.quantile(scores, shares, method="median_unbiased")
    # Outwards from the middle, a step is the data's as far as those can be trusted.
    trust, middle = np.minimum(trust[:-1], trust[1:]), len(shares) // 2
    steps = np.append(0, (trust * np.diff(found) + (1 - trust) * np.diff(SHAPE_SCORES)).cumsum())
    return steps - steps[middle] + found[middle] * trust[middle]


def quantiles(shape: Vector | None, q: Vector) -> Vector:
    """Those of a miss in standard deviations. Beyond the shape, its last steps carry on."""
    z = ndtri(q)
    if shape is None:
        return z
    low, high = np.diff(shape)[[0, -1]] / np.diff(SHAPE_SCORES)[0]
    outside = z - z.clip(SHAPE_SCORES[0], SHAPE_SCORES[-1])
    return np.interp(z, SHAPE_SCORES, shape) + outside * np.where(outside < 0, low, high)
