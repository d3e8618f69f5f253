"""Which targets are alike enough to share their settings, and with those their fit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Block, Indices
from .constants import LEAST_SPLIT_GAIN, MOST_SETS
from .problem import Problem
from .propose.candidates import Proposals
from .propose.likelihood import Estimate


class _Set(NamedTuple):
    targets: Indices
    estimate: Estimate


def alike(problem: Problem, proposals: Proposals) -> list[tuple[int, ...]]:
    """Halve the targets for as long as a half is clearly likelier with settings of its own."""
    varies = np.ptp(problem.sample.y, axis=0) > 0  # a constant is fitted by any settings
    pending = [_Set(np.flatnonzero(varies), proposals.candidates[0])]
    done: list[Indices] = []
    while pending:
        whole = pending.pop(0)
        room = len(pending) + len(done) + 2 <= MOST_SETS and len(whole.targets) > 1
        halves = _halves(problem, proposals.evidence, whole) if room else []
        pending += halves
        done += [] if halves else [whole.targets]
    done[0] = np.concatenate([done[0], np.flatnonzero(~varies)])
    return sorted(tuple(sorted(targets.tolist())) for targets in done)


def _halves(problem: Problem, evidence: Sequence[Block], whole: _Set) -> list[_Set]:
    likelihood = problem.likelihood

    def rows(targets: Indices | list[int]) -> list[Block]:
        return [block.with_targets(block.y[:, targets]) for block in evidence]

    # Cut across the direction in which the targets pull the settings most differently.
    slopes = np.array([likelihood.slopes(whole.estimate, rows([t])) for t in whole.targets])
    slopes -= slopes.mean(axis=0)
    pulls = slopes @ np.linalg.svd(slopes, full_matrices=False)[2][0]
    order, sizes = np.argsort(pulls, kind="stable"), np.arange(1, len(pulls))
    cut = 1 + np.argmax(pulls[order].cumsum()[:-1] ** 2 / (sizes * sizes[::-1]))
    halves, gains, count = [], [], sum(block.size for block in evidence)
    for targets in np.split(whole.targets[order], [cut]):
        shared, own = (likelihood.maximise(whole.estimate, rows(targets), n) for n in (0, 12))
        chance = slopes.shape[1] * math.log(count) / (2 * count * len(targets))  # Schwarz's
        halves.append(_Set(targets, own))
        gains.append(shared.loss - own.loss - chance)
    return halves if max(gains) > LEAST_SPLIT_GAIN else []
