"""Letting held-out error choose among the candidates, and then adjust the winner."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Vector
from ..constants import (
    CHANCE,
    DIFFUSE_NEIGHBOURS,
    GAP_WEIGHT,
    LEAVE_ONE_OUT_ROWS,
    NEIGHBOURS,
    NOISE_JUMPS,
    NOISE_STEP,
    WORTHWHILE_STEP,
)
from ..problem import Problem
from ..propose.candidates import Proposals
from ..propose.likelihood import Estimate, Likelihood
from ..validate import validators
from ..validate.holdout import Split, has_gaps
from ..validate.validators import Validator, gain


class Judged(NamedTuple):
    """The best estimate, and by what share its loss lies below that of the likeliest."""

    estimate: Estimate
    gain: float


def judge(problem: Problem, proposals: Proposals, split: Split, validation: str | None) -> Judged:
    candidates = proposals.candidates
    kinds = split.kinds(validation)
    unusual = not problem.is_plain or problem.is_opaque
    if unusual or problem.partitions > 1:
        # The likelihood describes a different estimator, so search further and judge this one.
        panel = Panel(problem.likelihood)
        for kind in kinds:
            panel.seat(validators.ByAveraging(split.training, split.held[kind], problem))
        powers = (range(-8, 7, 2) if unusual else [-2]) if problem.likelihood.free_noise else []
        rivals = [candidates[0].scaled(noise=10.0**power) for power in powers]
        best = panel.best([*candidates, *rivals], rounds=6)
        return Judged(best, panel.gain(best, candidates[0]))

    weights = dict.fromkeys(kinds, 1.0)
    if (
        validation is None
        and "random" in kinds
        and "blocks" in split.held
        and not proposals.diffuse
    ):
        weights |= {"blocks": GAP_WEIGHT} if has_gaps(problem.sample, proposals.metric) else {}
    local, panel = problem.local, Panel(problem.likelihood)
    count = DIFFUSE_NEIGHBOURS if proposals.diffuse else NEIGHBOURS
    for kind, weight in weights.items():
        if local or kind != "random":
            near = validators.by_neighbours(
                split.training, split.held[kind], lambda X: X / proposals.metric, count
            )
            panel.seat(near, weight)
        else:
            rows = problem.visible.take(slice(None if problem.is_exact else LEAVE_ONE_OUT_ROWS))
            panel.seat(validators.by_leave_one_out(rows))
    # A validator that sees only a thin sample can rank kernels, but would misjudge the detail.
    adjustable = local or problem.is_exact or "random" not in kinds
    candidates = [*candidates, *([proposals.local] if local and proposals.local else [])]
    swept = all(method.summaries for method in problem.methods)  # later, and on all rows
    best = panel.best(candidates, rounds=4 if adjustable and not swept else 0)
    return Judged(best, panel.gain(best, candidates[0]))


@dataclass(frozen=True, eq=False)
class Panel:
    """Validators, each with the weight of its verdict."""

    likelihood: Likelihood
    seats: list[tuple[Validator, float]] = field(default_factory=list)
    losses: dict[Estimate, list[Vector]] = field(default_factory=dict)

    def seat(self, validator: Validator, weight: float = 1.0) -> None:
        self.seats.append((validator, weight))

    def best(self, candidates: Sequence[Estimate], rounds: int) -> Estimate:
        best = self.winner(candidates[0], candidates[1:], 0)
        if rounds and self.likelihood.free_noise:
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
        if not rivals or not self.seats:
            return holder
        self.hear([holder, *rivals])
        gains = [self.gain(rival, holder) for rival in rivals]
        return rivals[int(np.argmax(gains))] if max(gains) > margin + 1e-6 else holder

    def hear(self, estimates: Sequence[Estimate]) -> None:
        unheard = [estimate for estimate in estimates if estimate not in self.losses]
        self.losses.update(zip(unheard, self.likelihood.map(self._hear, unheard), strict=True))

    def _moves(self, estimate: Estimate) -> list[tuple[float, float]]:
        """Factors on the widths and the noise. Widening keeps the fit at short range as it is."""
        moves = [(1.0, NOISE_STEP)] * self.likelihood.free_noise
        if self.likelihood.free_widths:
            wider = NOISE_STEP ** (1 / min(2 * estimate.kernel.formula.smoothness, 6))
            moves.append((wider, 1 / NOISE_STEP if self.likelihood.free_noise else 1.0))
        return moves + [(1 / widths, 1 / noise) for widths, noise in moves]

    def _hear(self, estimate: Estimate) -> list[Vector]:
        return [validate(estimate.kernel, estimate.noise) for validate, _ in self.seats]

    def gain(self, rival: Estimate, holder: Estimate, doubt: float = CHANCE) -> float:
        if rival is holder:
            return 0.0
        verdicts = zip(self.losses[rival], self.losses[holder], self.seats, strict=True)
        return sum(weight * gain(new, old, doubt) for new, old, (_, weight) in verdicts)
