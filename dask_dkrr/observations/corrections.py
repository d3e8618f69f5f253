"""What probes say of the rows: their weights, the noise beyond their errors, and their scale."""

import math
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Block, Matrix, Vector
from ..core.record import record
from .roughness import Probes
from .scatter import LogScale
from .screening import Neighbourhood

NO_ERROR = 1e-150  # stands for zero while errors travel as weights, as zero would drop the row
LEAST_ERROR = 1e-3  # of the usual one, so that an error of zero has a finite weight
LEAST_SPREAD = 0.25  # of the noise's log: less variation changes no fit
CHANCE = 2  # standard errors that a gain must exceed
LEAST_SKEW = 0.5  # of a target, for its logarithm to be worth a try
HARMLESS = 1.002  # times the squared error
WORTHWHILE_LOG = 0.03  # of the squared error, as a prediction then needs its variance


def from_errors(block: Block, least: float) -> Block:
    """Rows that have their standard errors in place of weights."""
    return block._replace(w=1 / (block.w**2 + least**2))


def with_noise(block: Block, variance: float) -> Block:
    return block._replace(w=1 / (1 / block.w + variance))


def in_logs(block: Block, has_errors: bool) -> Block:
    """A known error becomes a relative one."""
    w = block.w * np.mean(block.y**2, axis=1) if has_errors else block.w
    return block._replace(y=np.log(block.y), w=w)


def further_noise(probes: Probes, ridge: float, assumed: float) -> float:
    """The variance of all rows beyond their known errors; as ``assumed`` if that weighs them alike.

    A probe's weight is the inverse of its known variance plus the assumed one.
    """
    _, y, w, predicted, surface, *_ = probes.take(~probes.in_hole)
    squares, known = np.mean((y - predicted) ** 2, axis=1), (1 / w - assumed).clip(1e-9 / w)
    extras = np.append(0, squares.mean() * np.geomspace(1e-6, 1, 120))
    amplitude = np.median(squares / (surface + ridge / w)) / 0.455  # the median of a chi-square
    variances = amplitude * surface + known + extras[:, None]
    losses = np.sum(np.log(variances) + squares / variances, axis=1)
    found = extras[losses.argmin()] * (losses[0] - losses.min() > math.log(len(w)))
    return float(found) if np.log(w * (known + found)).std() > LEAST_SPREAD else assumed


@dataclass(frozen=True, eq=False)
class Weighting:
    """Weighs rows by the inverse of their noise's variance, whose log has this ``scale``."""

    scale: LogScale

    def __call__(self, block: Block) -> Block:
        return block._replace(w=block.w * np.exp(-2 * self.scale(block.X)))


def varying_noise(probes: Probes, X: Matrix, near: Neighbourhood) -> Weighting | None:
    """If noise makes most of the misses, varies with the features, and weights lower the misses.

    ``near`` is a sample, whose rows were ``X`` before scaling.
    """
    rows, y, w, predicted, surface, *_ = probes.take(~probes.in_hole)
    if not np.median(surface * w) < near.ridge / 2:
        return None
    squares = (y - predicted) ** 2 / (surface + near.ridge / w)[:, None]
    scale = LogScale.of(rows, np.mean(squares / (squares.mean(axis=0) + 1e-300), axis=1))
    if scale(rows).std() < LEAST_SPREAD:
        return None
    # The typical row keeps its weight, and so the ridge that was tuned for it.
    scale = scale.shifted(-np.log(np.mean(np.exp(2 * scale(rows)))) / 2)
    factors = np.exp(-2 * scale(X))
    weighted = near.with_rows(near.rows._replace(w=near.rows.w * factors))
    old, new = (
        near.rows.w * np.square(each.rows.y - each.all_misses().predicted).sum(axis=1)
        for each in (near, weighted)
    )
    return (
        Weighting(scale)
        if _gain(factors * new, factors * old) > 0 and _gain(old, new) < 0
        else None
    )


def favours_logs(near: Neighbourhood, mean: Vector) -> bool:
    """Whether the same kernel predicts a positive, skewed target better through its logarithm."""
    y = near.rows.y + mean
    if _skew(y) <= LEAST_SKEW:
        return False
    logs = np.log(y)
    predicted, surface = near.with_rows(near.rows.with_targets(logs - logs.mean())).all_misses()
    shares = (surface + near.ridge / near.rows.w)[:, None]
    variance = shares * np.mean((logs - logs.mean() - predicted) ** 2 / shares)
    guess = np.exp(predicted + np.minimum(variance, logs.var()) / 2)
    plain = near.rows.y - near.all_misses().predicted
    old, new = (
        near.rows.w * each[:, 0] ** 2 for each in (plain, y - guess * y.sum() / guess.sum())
    )
    # Logarithms that make the misses symmetric need only do no harm.
    evened = _skew(plain) > LEAST_SKEW + 2 * abs(_skew(logs - logs.mean() - predicted))
    return _gain(new, old) > WORTHWHILE_LOG or bool(evened and new.sum() < HARMLESS * old.sum())


def _skew(values: Matrix) -> float:
    return float(np.mean((values - values.mean()) ** 3) / (values.std() ** 3 + 1e-300))


def _gain(new: Vector, old: Vector) -> float:
    shares = (old - new) / (old.mean() + 1e-300)
    return float(shares.mean() - CHANCE * shares.std() / math.sqrt(len(shares)))


@record("logarithm")
@dataclass(frozen=True, eq=False)
class Logarithm:
    """The way back from logarithms. ``factor`` mends the mean if they are not normal."""

    most_variance: Vector  # that of all logs: far from the data, the kernel's own may be any size
    factor: Vector | float = 1.0

    def mean(self, log: Matrix, variance: Matrix) -> Matrix:
        return self.factor * np.exp(log + np.minimum(variance, self.most_variance) / 2)

    def deviation(self, mean: Matrix, variance: Matrix) -> Matrix:
        return mean * np.sqrt(np.expm1(np.minimum(variance, self.most_variance)))
