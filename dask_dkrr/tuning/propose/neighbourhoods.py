"""Small groups of nearby rows, on which the likelihood is cheap."""

import numpy as np

from ...core.arrays import Block, Indices, Matrix, Vector
from ...execution.resources import local_threads
from ...passes.patches import Anchors
from ...solvers.neighbours import nearest, search_tree
from ..constants import CLOSE_PAIRS, PATCH_ROWS, PATCHES, WIDE_NEIGHBOURHOODS, WIDE_ROWS


def _squared_distances(X: Matrix, point: Vector, widths: Vector) -> Vector:
    """Rounded, so that ties on grids fall the same way in any units."""
    return (np.square(X - point) @ widths**-2.0).astype(np.float32)


def around(rows: Block, anchors: Matrix, widths: Vector, size: int) -> list[Block]:
    """The ``size`` rows nearest to each anchor."""
    if rows.size <= size:
        return [rows]
    found = nearest(search_tree(rows.X / widths), anchors / widths, size, local_threads())[1]
    return [rows.take(some) for some in np.sort(found)]


def where_targets_vary(candidates: list[Block], count: int) -> list[Block]:
    """Draw in proportion to the targets' variance, as that is where errors arise.

    Flat neighbourhoods would also reward dropping features that matter elsewhere.
    """
    variances = np.array([block.y.var(axis=0).sum() for block in candidates])
    luck = np.random.default_rng(0).exponential(size=len(candidates))
    return [candidates[i] for i in np.argsort(-variances / luck, kind="stable")[:count]]


def at_random(sample: Block, count: int, size: int) -> list[Block]:
    count = max(1, min(count, sample.size // size))
    return [sample.take(slice(i * size, (i + 1) * size)) for i in range(count)]


def at_every_scale(
    sample: Block, widths: Vector, most: int = WIDE_NEIGHBOURHOODS, size: int = WIDE_ROWS
) -> list[Block]:
    """Disjoint neighbourhoods in ever thinner samples, down to plain random rows."""
    count = min(most, max(1, sample.size // size))
    found, unused = [], sample
    for rows in np.geomspace(size, max(size, sample.size / 2), count).astype(int):
        thinned = unused.take(slice(rows))
        found += around(thinned, thinned.X[:1], widths, size)
        unused = unused.take(~np.isin(unused.position, found[-1].position))
    return found


def patch_anchors(sample: Block, points: Matrix, widths: Vector, thinning: float) -> Anchors:
    """Anchors at the first of these points, for a sample that holds one row in ``thinning``."""
    points, rank = points[:PATCHES], min(sample.size - 1, int(2 * PATCH_ROWS / thinning) + 8)
    squared = [np.partition(_squared_distances(sample.X, x, widths), rank)[rank] for x in points]
    return Anchors(points, widths, np.sqrt(squared, dtype=float), PATCH_ROWS)


def patch_cores(rows: Block, points: Matrix, widths: Vector) -> Indices:
    """Whether each row lies well inside the patch around one of these points."""
    core = np.zeros(rows.size, bool)
    for point in points[:PATCHES]:
        squared = _squared_distances(rows.X, point, widths)
        rank = min(PATCH_ROWS // 2, rows.size - 1)
        core |= squared <= np.partition(squared, rank)[rank]
    return core


def closest_pairs(sample: Block, widths: Vector) -> tuple[float, float]:
    """The noise variance that the closest pairs of rows imply, and the rows' usual spacing."""
    Z = sample.X / widths
    queries = Z[: 2**14 if Z.shape[1] <= 4 else 2**11]
    distances, found = nearest(search_tree(Z), queries, 2, local_threads())
    closest = np.argsort(distances[:, 1], kind="stable")[:CLOSE_PAIRS]
    a, b = sample.take(found[closest, 0]), sample.take(found[closest, 1])
    variance = np.mean((a.y - b.y) ** 2 / (1 / a.w + 1 / b.w)[:, None])
    return float(variance), float(np.median(distances[:, 1]))
