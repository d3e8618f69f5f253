"""Letting held-out error choose among the candidates, and then adjust the winner."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Vector
from ..numerics.kernels import RadialKernel
from . import judges
from .holdout import Split, has_gaps
from .judges import Judge, gain
from .problem import Problem
from .proposals import Proposals
from .widths import Estimate, Likelihood

GAP_WEIGHT = 0.5  # of held-out blocks beside random rows, if the data has gaps
NEIGHBOURS, DIFFUSE_NEIGHBOURS = 48, 96
LEAVE_ONE_OUT_ROWS = 1000  # of a larger sample
WORTHWHILE_STEP = 0.003
NOISE_STEP = 4.0
NOISE_JUMPS = (1e-4, 3e-3)


class Judged(NamedTuple):
    """The best estimate, and by what share its loss lies below that of the likeliest."""

    estimate: Estimate
    gain: float


def judge(problem: Problem, proposals: Proposals, split: Split, validation: str | None) -> Judged:
    candidates = proposals.candidates
    kinds = [kind for kind in split.held if validation in (kind, "both")] or [*split.held][:1]
    unusual = not problem.is_plain or callable(problem.request.kernel)
    if unusual or problem.partitions > 1:
        # The likelihood describes a different estimator, so search further and judge this one.
        shape = problem.size, problem.job.sizes.unlabeled, problem.partitions, problem.job.design
        panel = Panel(problem.likelihood)
        for kind in kinds:
            panel.seat(judges.ByAveraging(split.training, split.held[kind], *shape))
        powers = (range(-8, 7, 2) if unusual else [-2]) if problem.likelihood.free_noise else []
        rivals = [candidates[0].scaled(noise=10.0**power) for power in powers]
        best = panel.best([*candidates, *rivals], rounds=6)
        return Judged(best, panel.gain(best, candidates[0]))

    weights = dict.fromkeys(kinds, 1.0)
    if validation is None and "blocks" in split.held and not proposals.diffuse:
        weights |= {"blocks": GAP_WEIGHT} if has_gaps(problem.sample, proposals.metric) else {}
    local, panel = "cells" in problem.methods, Panel(problem.likelihood)
    count = DIFFUSE_NEIGHBOURS if proposals.diffuse else NEIGHBOURS
    for kind, weight in weights.items():
        if local or kind == "blocks":
            held = split.held[kind]
            panel.seat(judges.by_neighbours(split.training, held, proposals.metric, count), weight)
        else:
            rows = problem.visible.take(slice(None if problem.is_exact else LEAVE_ONE_OUT_ROWS))
            panel.seat(judges.by_leave_one_out(rows))
    # A judge that sees only a thin sample can rank kernels, but would misjudge the detail.
    adjustable = local or problem.is_exact or kinds == ["blocks"]
    candidates = [*candidates, *([proposals.local] if local and proposals.local else [])]
    best = panel.best(candidates, rounds=4 if adjustable and problem.methods != ["fourier"] else 0)
    return Judged(best, panel.gain(best, candidates[0]))


@dataclass(frozen=True, eq=False)
class Panel:
    """Judges, each with the weight of its verdict."""

    likelihood: Likelihood
    judges: list[tuple[Judge, float]] = field(default_factory=list)
    losses: dict[Estimate, list[Vector]] = field(default_factory=dict)

    def seat(self, judge: Judge, weight: float = 1.0) -> None:
        self.judges.append((judge, weight))

    def best(self, candidates: Sequence[Estimate], rounds: int) -> Estimate:
        best = self.winner(candidates[0], candidates[1:], 0)
        if rounds and self.likelihood.free_noise:  # far below the noise, small steps change nothing
            jumps = [replace(best, noise=noise) for noise in NOISE_JUMPS if noise > 20 * best.noise]
            best = self.winner(best, jumps, WORTHWHILE_STEP)
        moves = self._moves(best)
        for _ in range(rounds):
            rivals = [best.scaled(*move) for move in moves]
            if (better := self.winner(best, rivals, WORTHWHILE_STEP)) is best:
                break
            way_back = np.reciprocal(moves[rivals.index(better)])
            best, moves = better, [move for move in moves if not np.allclose(move, way_back)]
        return best

    def winner(self, holder: Estimate, rivals: Sequence[Estimate], margin: float) -> Estimate:
        """The holder stands unless a rival gains more than ``margin``."""
        if not rivals or not self.judges:
            return holder
        unheard = [estimate for estimate in (holder, *rivals) if estimate not in self.losses]
        self.losses.update(zip(unheard, self.likelihood.map(self._hear, unheard), strict=True))
        gains = [self.gain(rival, holder) for rival in rivals]
        return rivals[int(np.argmax(gains))] if max(gains) > margin + 1e-6 else holder

    def _moves(self, estimate: Estimate) -> list[tuple[float, float]]:
        """Factors on the widths and the noise. Widening keeps the fit at short range as it is."""
        moves = [(1.0, NOISE_STEP)] * self.likelihood.free_noise
        if self.likelihood.free_widths and isinstance(estimate.kernel, RadialKernel):
            wider = NOISE_STEP ** (1 / min(2 * estimate.kernel.formula.smoothness, 6))
            moves.append((wider, 1 / NOISE_STEP if self.likelihood.free_noise else 1.0))
        return moves + [(1 / widths, 1 / noise) for widths, noise in moves]

    def _hear(self, estimate: Estimate) -> list[Vector]:
        return [judge(estimate.kernel, estimate.noise) for judge, _ in self.judges]

    def gain(self, rival: Estimate, holder: Estimate) -> float:
        if rival is holder:
            return 0.0
        verdicts = zip(self.losses[rival], self.losses[holder], self.judges, strict=True)
        return sum(weight * gain(new, old) for new, old, (_, weight) in verdicts)
