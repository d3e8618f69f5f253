"""Rare events: the few rows that hold much of a target's variance, which a random draw misses."""

from functools import partial

import numpy as np

from ...core.arrays import Block, Vector, concatenate
from ...methods.interface import Job
from ...passes.survey import survey
from ...solvers.neighbours import nearest, search_tree
from ..constants import FEWEST_PEAKS, FOLLOWED, MOST_PEAKS, NEIGHBOURS, PEAK_HEIGHT
from ..problem import Problem
from ..scales import Scales, carries_weight
from ..validate.validators import by_neighbours, losses
from .candidates import Proposals


def find_peaks(job: Job, sample: Block, scales: Scales) -> tuple[Block | None, int]:
    """Rows far above or below the rest, if their neighbours are too; and the passes taken."""
    found = job.data.survey
    limits = found.moments.mean + PEAK_HEIGHT * np.sqrt(found.moments.variance) * [[-1], [1]]
    if not (_beyond(limits, found.target_range).any() and found.moments.scatter.any()):
        return None, 0
    sample = sample.take(carries_weight(sample.w))
    is_peak = _beyond(limits, sample.y)
    peaks, passes = sample.take(is_peak), 0
    if peaks.size < FEWEST_PEAKS and sample.size < found.telling_size:
        work = survey(job.data.rows.then(partial(_peaks, limits)), MOST_PEAKS, job.design.seed)
        peaks, passes = job.workspace.reduce("Sampling", work, job.resources).sample, 1
    peaks = peaks.take(np.sort(np.unique(peaks.X, axis=0, return_index=True)[1]))
    if peaks.size < FEWEST_PEAKS:
        return None, passes
    Z = scales.points(concatenate([peaks, sample.take(~is_peak)]).X)
    confirmed = nearest(search_tree(Z), Z[: min(peaks.size, MOST_PEAKS)], 2)[1][:, 1] < peaks.size
    return peaks.take(np.flatnonzero(confirmed)) if confirmed.mean() > 0.5 else None, passes


def are_followed(problem: Problem, usual: Proposals, peaks: Block) -> bool:
    """Whether the usual search already predicts them, so that they are just part of the field."""
    if usual.diffuse:
        return False
    held, best = problem.scales(peaks), usual.candidates[0]
    held = held.take(slice(None, None, 4))  # the others stay, to predict these
    others = problem.sample.take(~np.isin(problem.sample.position, held.position))
    missed = by_neighbours(others, held, lambda X: X / usual.metric, NEIGHBOURS)(
        best.kernel, best.noise
    )
    return bool(np.median(missed / losses(held.y, held.w)) < FOLLOWED)


def _beyond(limits: Vector, y: Vector) -> Vector:
    return ((y < limits[0]) | (y > limits[1])).any(axis=1)


def _peaks(limits: Vector, block: Block) -> Block:
    return block.take(_beyond(limits, block.y))
