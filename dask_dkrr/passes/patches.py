"""The rows nearest to a few anchors, taken from all of the data in one pass."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector, concatenate
from ..core.compiler import compiled
from ..execution.tasks import Reduction, shared, tree_reduce
from .rows import Rows


@dataclass(frozen=True, eq=False)
class Anchors:
    """Points, and the rows to keep around each. ``radii`` only spare the work on far rows."""

    points: Matrix
    widths: Vector
    radii: Vector
    size: int

    def reach(self, X: Matrix) -> Indices:
        """Whether each row is within the radius of some point."""
        return _near_any(X, np.ascontiguousarray(self.points.T), 1 / self.widths, self.radii**2)


def patches(rows: Rows, anchors: Anchors) -> Reduction:
    """The union of the anchors' nearest rows, in input order."""
    common = shared(anchors)
    return tree_reduce(partial(_combine, anchors), rows.map(_nearest, common))


def _combine(anchors: Anchors, blocks: list[Block]) -> Block:
    block = concatenate(blocks)
    return _nearest(block.take(np.argsort(block.position)), anchors)


def _nearest(block: Block, anchors: Anchors) -> Block:
    block = block.take(anchors.reach(block.X))
    kept, columns = np.zeros(block.size, bool), np.ascontiguousarray(block.X.T)
    for point, radius in zip(anchors.points, anchors.radii, strict=True):
        squared = np.square((columns - point[:, None]) / anchors.widths[:, None]).sum(axis=0)
        inside = np.flatnonzero(squared <= radius**2)
        # Rounded, so that ties are broken by position in any units.
        order = np.argsort(squared[inside].astype(np.float32), kind="stable")
        kept[inside[order[: anchors.size]]] = True
    return block.take(kept)


@compiled
def _near_any(X: Matrix, points: Matrix, scales: Vector, limits: Vector) -> Indices:
    near, slack = np.empty(len(X), np.bool_), np.empty(len(limits))
    for i in range(len(X)):
        for j in range(len(slack)):
            slack[j] = 1.001 * limits[j]
        for k in range(len(scales)):
            for j in range(len(slack)):
                slack[j] -= ((X[i, k] - points[k, j]) * scales[k]) ** 2
        hits = 0
        for j in range(len(slack)):
            hits += slack[j] >= 0
        near[i] = hits > 0
    return near
