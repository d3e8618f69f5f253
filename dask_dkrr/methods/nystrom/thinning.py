"""A few rows, weighted to stand for many in the normal equations."""

import numpy as np

from ...core.arrays import Block, Matrix, Vector
from ...solvers.variance import SampledVariance

PROBES = 1000
SKEWED = 1.25  # the mean variance over the median, beyond which the tails matter
RESCALINGS = 8


def thinned(rows: Block, count: int, guide: SampledVariance) -> Block:
    """At most ``count`` rows, with the same total weight.

    Rows in the tails each decide a direction alone, so a uniform sample that lacks them makes a
    poor preconditioner. They are known by the variance that the ``guide`` leaves at them.
    """
    if rows.size <= count:
        return rows
    chances = _chances(rows.w * _rarity(rows.X, guide), count)
    # The rows are in random order, so even steps along the chances are a random draw.
    taken = np.diff(np.floor(chances.cumsum()), prepend=0) > 0
    some = rows.take(taken)
    w = some.w / chances[taken]
    return some._replace(w=w * (rows.w.sum() / (w.sum() or 1)))


def _rarity(X: Matrix, guide: SampledVariance) -> Vector | float:
    first = guide.variance(X[:PROBES])
    if first.mean() <= SKEWED * np.median(first):
        return 1.0
    variance = guide.variance(X)
    ordinary = max(2 * np.median(variance), variance.mean() / 8)  # which keeps the bulk its share
    return np.maximum(variance / ordinary, 1)


def _chances(scores: Vector, count: int) -> Vector:
    """In proportion to the scores, up to certainty, and with a sum near ``count``."""
    for _ in range(RESCALINGS):
        scores = np.minimum(1, scores / scores.sum() * count)
    return scores
