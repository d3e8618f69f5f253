"""Rows that crowd into a few spots and say the same there, as those of a ship in port.

A uniform sample then holds little else, so a second one is drawn that covers the other rows.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ..core.arrays import Block, Matrix, concatenate
from ..core.hashing import Purpose, position_keys, salt
from ..execution.resources import Resources
from ..solvers.neighbours import nearest, search_tree
from ..storage.workspace import Workspace
from .patches import Anchors
from .rows import Rows
from .survey import Survey, survey

PROBES, PAIRS, PROBED_ROWS = 64, 2000, 2**13
RADIUS = 0.01  # of a spot, as a share of the extent of all rows
CROWD, ALL_CROWDS = 1 / 128, 0.75  # the least shares of the rows
FEWEST_OTHERS, FEWEST_KEPT = 20, 500
CHANCE = 4  # standard errors, beyond which a correlation of neighbours is a pattern


def covered(
    rows: Rows, found: Survey, seed: int, workspace: Workspace, resources: Resources
) -> Survey:
    """The survey, with a cover if crowds fill its sample. That takes a pass."""
    spots = _spots(found)
    if spots is None:
        return found
    inside = spots.reach(found.sample.X)
    others, count = found.sample.take(~inside), np.count_nonzero(~inside)
    if found.sample.size < found.size:
        work = survey(rows.then(partial(_outside, spots)), found.sample.size // 2, seed)
        rest = workspace.reduce("Sampling", work, resources)
        others, count = rest.sample, rest.size
        found = replace(found, extra_passes=found.extra_passes + 1)
    if count < FEWEST_OTHERS:
        return found
    crowd = found.sample.take(inside).take(slice(max(others.size, FEWEST_KEPT)))
    shares = [count / others.size, (found.size - count) / crowd.size]
    cover = concatenate([others, crowd])
    order = np.argsort(position_keys(cover.position, salt(seed, Purpose.COVER)))
    stands_for = np.repeat(shares, [others.size, crowd.size])[order]
    return replace(found, cover=cover.take(order), stands_for=stands_for)


def _spots(found: Survey) -> Anchors | None:
    sample, extent = found.sample.take(slice(PROBED_ROWS)), found.high - found.low
    if sample.size < 4 * FEWEST_KEPT or not extent.any():
        return None
    widths = np.where(extent > 0, extent, 1.0)

    def around(points: Matrix) -> Anchors:
        return Anchors(points, widths, np.full(len(points), RADIUS), 0)

    some, probes = sample.X[: 4 * FEWEST_KEPT], sample.X[:PROBES]
    if around(probes).reach(some).mean() < ALL_CROWDS:
        return None
    crowded = [around(point[None]).reach(some).mean() > CROWD for point in probes]
    spots = around(probes[crowded])
    if not any(crowded) or (inside := spots.reach(sample.X)).mean() < ALL_CROWDS:
        return None
    # Where the spots span all rows, there is nothing else to cover.
    spans = np.ptp(sample.X[inside], axis=0) > (1 - 2 * RADIUS) * extent
    if inside.all() and spans[extent > 0].all():
        return None
    return None if _has_pattern(sample.take(inside), spots) else spots


def _has_pattern(rows: Block, spots: Anchors) -> bool:
    """Whether, within a spot, neighbours agree better than other rows do."""
    homes = nearest(search_tree(spots.points / spots.widths), rows.X / spots.widths, 1)[1][:, 0]
    order = np.argsort(homes, kind="stable")
    any_two = np.diff(rows.y[order], axis=0)[np.diff(homes[order]) == 0]
    spread = rows.X.std(axis=0)
    Z = (rows.X - rows.X[0]) / np.where(spread > 0, spread, 1)
    distinct = np.sort(np.unique(Z, axis=0, return_index=True)[1])
    if len(distinct) < FEWEST_KEPT:
        return False
    pairs = distinct[nearest(search_tree(Z[distinct]), Z[distinct[:PAIRS]], 2)[1]]
    near = np.mean((rows.y[pairs[:, 0]] - rows.y[pairs[:, 1]]) ** 2, axis=0)
    return bool((near < (1 - CHANCE / np.sqrt(len(pairs))) * np.mean(any_two**2, axis=0)).any())


def _outside(spots: Anchors, block: Block) -> Block:
    return block.take(~spots.reach(block.X))
