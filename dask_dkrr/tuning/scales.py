"""Standard units, in which tuning cannot tell how the features and targets were scaled."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..solvers.neighbours import merge_duplicates
from .constants import CHASM, FEWEST_GAPS, MOST_ZOOMS, NEGLIGIBLE_WEIGHT, RESOLUTION, ZOOM


@dataclass(frozen=True, eq=False)
class Scales:
    origin: Vector
    spread: Vector  # the same for coordinates that share a width
    target_spread: Vector
    weight: float
    rounds_features: bool

    @classmethod
    def of(
        cls, sample: Block, owners: Indices, raw_features: bool, common_target: bool
    ) -> "Scales":
        """A callable kernel needs ``raw_features``, and p other than 2 a ``common_target`` unit."""
        origin = np.median(sample.X, axis=0)
        variance = np.bincount(owners, _variance(sample.X - origin))[owners]
        target_spread = np.sqrt(np.average(sample.y**2, axis=0, weights=sample.w))
        # A constant target is rounding noise about its mean.
        varies = np.ptp(sample.y, axis=0) > 0
        spread, target_spread = (
            np.sqrt(np.where(variance > 0, variance, 1)),
            np.where(varies, target_spread, 1),
        )
        if raw_features:
            origin, spread = np.zeros_like(origin), np.ones_like(spread)
        if common_target:
            target_spread[:] = target_spread.mean()
        return cls(origin, spread, target_spread, sample.w.mean(), not raw_features)

    def zoomed_out(self, sample: Block, owners: Indices) -> list[Vector]:
        """Other spreads to try: those of all values, for features whose bulk is far narrower.

        Such values may be far clusters, or repeats that differ only by rounding.
        """
        whole = np.sqrt(np.bincount(owners, (sample.X - self.origin).var(axis=0)))[owners]
        wider = (whole > ZOOM * self.spread) & self.rounds_features
        each = [wider & (owners == owner) for owner in np.unique(owners[wider])[:MOST_ZOOMS]]
        return [np.where(some, whole, 0) for some in [wider] * (len(each) > 1) + each]

    def __call__(self, block: Block) -> Block:
        y = _rounded(block.y / self.target_spread)
        return Block(self.points(block.X), y, block.w / self.weight, block.position)

    def points(self, X: Matrix) -> Matrix:
        X = (X - self.origin) / self.spread
        return _rounded(X) if self.rounds_features else X


def carries_weight(w: Vector) -> Indices:
    """Whether each row has any say in the fit. The others must have none in tuning."""
    return w >= NEGLIGIBLE_WEIGHT * np.quantile(w, 0.9, method="lower")


def informative(block: Block) -> Block:
    """The rows that say something about noise.

    Weightless ones go, and those that repeat in features and targets alike become one.
    """
    block = block.take(carries_weight(block.w))
    d, order = block.X.shape[1], np.arange(block.size)
    merged = merge_duplicates(Block(np.hstack([block.X, block.y]), block.y, block.w, order))
    return Block(
        merged.X[:, :d].copy(), merged.X[:, d:].copy(), merged.w, block.position[merged.position]
    )


def _variance(X: Matrix) -> Vector:
    """Of the bulk, so that a few wild values do not set the scale; else of all values."""
    X = np.column_stack([_without_chasms(column) for column in X.T])
    bulk = X.clip(*np.quantile(X, [0.005, 0.995], axis=0)).var(axis=0)
    return np.where(bulk > 0, bulk, X.var(axis=0))


def _without_chasms(values: Vector) -> Vector:
    """The way to a far cluster, or to a fill value, says nothing of the scale within a cluster."""
    gaps = np.diff(np.sort(values))
    ranked = np.sort(gaps[gaps > 0])
    narrower = np.cumsum(ranked)[:-1]
    most = max(FEWEST_GAPS, len(ranked) // 2)  # the narrower gaps must be most of them
    extents = narrower[most:][ranked[1 + most :] > CHASM * narrower[most:]]
    return np.append(0, gaps.clip(max=extents[0]).cumsum()) if len(extents) else values


def _rounded(values: Matrix) -> Matrix:
    return np.rint(values / RESOLUTION) * RESOLUTION
