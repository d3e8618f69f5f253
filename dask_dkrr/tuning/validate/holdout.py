"""Rows to hold out: random ones, whole regions, groups and gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Block, Indices, Matrix, Vector, concatenate
from ...core.hashing import Purpose, position_keys, row_keys, salt
from ...passes.rows import Rows
from ...solvers.neighbours import is_thin, nearest, search_tree
from ..constants import (
    DIFFUSE_SHARE,
    FEWEST_REGION_ROWS,
    HELD_REGIONS,
    HOLE_PARTNERS,
    HOLE_PROBES,
    MOST_GAP_ROWS,
    MOST_RANDOM_ROWS,
    MOST_REGION_ROWS,
    PEAK_ANCHORS,
    RANDOM_SHARE,
    RECURRENT,
    REGIONS,
)
from ..problem import Problem
from ..propose.neighbourhoods import patch_cores
from ..scales import carries_weight


@dataclass(frozen=True, eq=False)
class Split:
    """Rows to fit, and held-out rows by the kind of validation.

    The first ``uniform`` training rows are a random sample; any others come from dense patches.
    """

    training: Block
    held: dict[str, Block]
    uniform: int
    whole: Block | None = None  # all rows, if an exact fit can leave each one out in turn

    def kinds(self, validation: str | None) -> list[str]:
        """Those whose error is to be least."""
        wanted = ("random", "blocks") if validation == "both" else (validation or "groups",)
        return [kind for kind in self.held if kind in wanted] or [*self.held][:1]

    def changed(self, step: Callable[[Block], Block]) -> "Split":
        held = {kind: step(rows) for kind, rows in self.held.items()}
        return Split(step(self.training), held, self.uniform, self.whole and step(self.whole))

    def thinned(self) -> "Split":
        return replace(self, training=self.training.take(slice(self.uniform)))


class Apart(NamedTuple):
    """A further kind of validation: the positions of its rows, and of all that may be scored."""

    kind: str
    positions: Indices
    scored: Indices | None = None


def split(
    problem: Problem,
    patches: Block | None,
    widths: Vector,
    diffuse: bool,
    apart: Apart | None = None,
) -> Split:
    """Split rows in standard units.

    With patches, random rows come from well inside them, where the data has its true density.
    """
    sample, seed = problem.sample, problem.job.design.seed
    rows, eligible = sample, np.ones(sample.size, bool)

    def in_cores(points: Matrix) -> Indices:
        cores = patch_cores(patches or sample, problem.scales.points(points), widths)
        return np.isin(rows.position, (patches or sample).position[cores])

    if patches is not None:
        rows = concatenate([sample, patches.take(~np.isin(patches.position, sample.position))])
        eligible = in_cores(problem.anchors)
    fractions = _fractions(rows, seed)
    in_region = _in_held_regions(rows.X / widths, sample.X / widths)
    if apart and apart.scored is not None:
        eligible &= np.isin(rows.position, apart.scored)
    eligible &= ~in_region & carries_weight(rows.w)
    is_apart = np.isin(rows.position, apart.positions if apart else [])
    probes, eligible = rows.take(is_apart & eligible), eligible & ~is_apart
    share = RANDOM_SHARE * (DIFFUSE_SHARE if diffuse else 1)
    chances = np.full(rows.size, min(share, MOST_RANDOM_ROWS / max(eligible.sum(), 1)))
    stands_for = np.ones(rows.size)
    if problem.peaks is not None:
        # Rows around peaks are held out more often than others, and count for less to make up.
        near = in_cores(problem.peaks.X[:PEAK_ANCHORS]) & eligible
        rate = chances[0] * (eligible & ~near).sum() / max(problem.size - near.sum(), 1)
        chances[near] = min(share, MOST_RANDOM_ROWS / 3 / max(near.sum(), 1))
        stands_for[near] = rate / chances[near] if rate else 1
    at_random = eligible & (fractions < chances)
    kept = ~(at_random | in_region | is_apart)
    whole = problem.visible if problem.is_exact else None
    if not kept[: sample.size].any():
        return Split(rows, {}, sample.size, whole)
    random_order = np.argsort((fractions / chances)[at_random], kind="stable")
    held = {
        "random": rows._replace(w=rows.w * stands_for).take(at_random).take(random_order),
        "blocks": sample.take(in_region[: sample.size]).take(slice(MOST_REGION_ROWS)),
    }
    held |= {apart.kind: probes.take(slice(MOST_GAP_ROWS))} if apart else {}
    held = {kind: block for kind, block in held.items() if block.size}
    return Split(rows.take(kept), held, int(kept[: sample.size].sum()), whole)


def whole_groups(problem: Problem, patches: Block | None, groups: Rows) -> Apart:
    """Random groups, until they hold their share of the rows. This takes a pass over the labels."""
    job, positions = problem.job, concatenate([problem.raw, patches or problem.raw]).position
    work = groups.gathered(partial(Block.at, positions=positions))
    labelled = job.workspace.reduce("Reading groups", work, job.resources)
    keys = row_keys(labelled.X, salt(job.design.seed, Purpose.HOLD_OUT))
    distinct, counts = np.unique(keys, return_counts=True)
    if len(distinct) < 2:
        raise ValueError("groups has only one label, so none can be held out. Leave groups out.")
    last = min(int(np.searchsorted(counts.cumsum(), RANDOM_SHARE * len(keys))), len(distinct) - 2)
    return Apart("groups", labelled.position[keys <= distinct[last]])


def _fractions(rows: Block, seed: int) -> Vector:
    """A random number for each row, the same for copies of a row.

    Two kinds of rows at one point go their own ways, as new rows will fall there too: repeated
    measurements, whose targets differ, and copies that are far more numerous than is usual.
    """
    key = salt(seed, Purpose.HOLD_OUT)
    keys = row_keys(rows.X, key)
    _, first, point, counts = np.unique(keys, True, True, True)
    measured_again = np.bincount(point, (rows.y != rows.y[first[point]]).any(axis=1)) > 0
    apart = measured_again | (counts > RECURRENT * np.median(counts))
    return np.where(apart[point], position_keys(rows.position, key), keys) / 2.0**64


def has_gaps(sample: Block, widths: Vector) -> bool:
    """Whether points between the rows often lie far from all of them.

    In many dimensions they always do, and a gap is no different from a missing row.
    """
    Z = sample.X / widths
    if len(Z) < 100 or not is_thin(Z):
        return False
    tree, pairs = search_tree(Z), min(HOLE_PROBES, len(Z) // 2)
    spacing = np.quantile(nearest(tree, Z[:pairs], 3)[0][:, 2], 0.9)
    partners = Z[-HOLE_PARTNERS:][nearest(search_tree(Z[-HOLE_PARTNERS:]), Z[:pairs], 2)[1][:, 1]]
    between = nearest(tree, (Z[:pairs] + partners) / 2, 1)[0]
    return bool(np.mean(between > 2 * spacing) > 0.01)


def _in_held_regions(Z: Matrix, sample: Matrix) -> Indices:
    """Regions are the Voronoi cells of the sample's first rows, which are in random order."""
    count = min(REGIONS, len(sample) // FEWEST_REGION_ROWS)
    held = count * HELD_REGIONS // REGIONS
    if not held:
        return np.zeros(len(Z), bool)
    # The shift keeps rows of a grid off the borders, where rounding would decide their side.
    shift = np.minimum(1e-6 * sample.std(axis=0), 0.01)
    seeds = sample[:count] + shift * np.random.default_rng(0).normal(size=(count, Z.shape[1]))
    return nearest(search_tree(seeds), Z, 1)[1][:, 0] >= count - held
