"""Summaries of columns that can be merged across blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Matrix, Vector
from .compiler import as_written, compiled
from .record import record


@record("moments")
class Moments(NamedTuple):
    """For each column, without its NaNs: count, weight, mean and ``Σ w (y - mean)²``."""

    size: Vector
    weight: Vector
    mean: Vector
    scatter: Vector

    @classmethod
    def of(cls, y: Matrix, w: Vector) -> "Moments":
        return cls(*_moments(y, w))

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        sizes, weights, means, scatters = np.moveaxis(np.array(parts), 1, 0)
        weight = weights.sum(axis=0)
        # Measured from one of the means, so that a constant column's mean is exact.
        base = np.take_along_axis(means, weights.argmax(axis=0)[None], axis=0)[0]
        mean = base + (weights * (means - base)).sum(axis=0) / np.where(weight > 0, weight, 1)
        scatter = (scatters + weights * (means - mean) ** 2).sum(axis=0)
        return cls(sizes.sum(axis=0), weight, mean, scatter)

    @property
    def variance(self) -> Vector:
        return self.scatter / self.weight


@compiled
def _moments(y: Matrix, w: Vector) -> Matrix:
    out = np.zeros((4, y.shape[1]))
    for t in range(y.shape[1]):
        base, size, weight, first, second = np.nan, 0.0, 0.0, 0.0, 0.0
        for i in range(len(y)):
            if not np.isnan(y[i, t]):
                base = base if size else y[i, t]
                offset = y[i, t] - base
                size += 1
                weight += w[i]
                first += w[i] * offset
                second += w[i] * offset * offset
        if size:
            shift = first / weight
            out[0, t], out[1, t], out[2, t] = size, weight, base + shift
            out[3, t] = max(second - first * shift, 0.0)
    return out


@compiled
def extremes(X: Matrix) -> tuple[Vector, Vector]:
    """The least and greatest value of each column."""
    as_written()
    low, high = np.empty(X.shape[1]), np.empty(X.shape[1])
    for k in range(X.shape[1]):
        low[k], high[k] = np.inf, -np.inf
    for start in range(0, len(X), 256):  # a run stays in the cache for all of its columns
        run = X[start : start + 256]
        for k in range(X.shape[1]):
            least, most = low[k], high[k]
            for i in range(len(run)):
                least = run[i, k] if run[i, k] < least else least
                most = run[i, k] if run[i, k] > most else most
            low[k], high[k] = least, most
    return low, high
