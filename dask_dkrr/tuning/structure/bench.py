"""The rows on which richer models are proposed, and tried against the best so far."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Block, Vector
from ...methods.interface import Method
from ..choose.method_choice import Finalist, trial_of
from ..choose.panels import Panel
from ..constants import (
    BLOCK_DOUBT,
    CHANCE,
    DIFFUSE_NEIGHBOURS,
    FAR_GROUPS,
    FINER,
    GROUP_ROWS,
    LARGE_BENCH,
    NEAR_GROUPS,
    ROUGH_WIDENING,
    WHOLE_ROWS,
)
from ..problem import Problem
from ..propose import neighbourhoods
from ..propose.likelihood import Estimate
from ..propose.terms import Term, Terms
from ..scales import informative
from ..validate.holdout import Split
from ..validate.trials import Trial
from ..validate.validators import by_neighbours, gain


@dataclass(frozen=True, eq=False)
class Bench:
    """``weights`` are those of the kinds of held-out rows. ``metric`` says which rows are near."""

    problem: Problem
    split: Split
    method: Method
    weights: dict[str, float]
    metric: Vector
    holes: bool  # whether the rows leave holes, and only blocks stand for those

    def changed(self, step: Callable[[Block], Block]) -> "Bench":
        return replace(self, split=self.split.changed(step))

    @property
    def is_large(self) -> bool:
        return self.split.training.size > LARGE_BENCH

    @property
    def least_doubt(self) -> float:
        """A clearly likelier model has the benefit of it, if the held-out rows are few."""
        return 0 if self.is_large and not self.holes else -CHANCE

    @cached_property
    def rows(self) -> Block:
        """In random order."""
        return self.split.whole or informative(self.split.thinned().training)

    @cached_property
    def neighbourhoods(self) -> list[Block]:
        """Dense ones and ever thinner ones, so that every scale has a say."""
        if self.rows.size <= WHOLE_ROWS:
            return [self.rows]
        dense = self.split.whole or informative(self.split.training)
        count = min(NEAR_GROUPS, dense.size // GROUP_ROWS)
        anchors = self.split.held.get("random", dense).X[: 4 * count]
        near = neighbourhoods.around(dense, anchors, self.metric, GROUP_ROWS)
        far = neighbourhoods.at_every_scale(self.rows, self.metric, FAR_GROUPS, GROUP_ROWS)
        return neighbourhoods.where_targets_vary(near, count) + far

    def likeliest(self, start: Estimate, steps: int) -> Estimate:
        return self.problem.likelihood.maximise(start, self.neighbourhoods, steps)

    def afresh(self, like: Estimate) -> tuple["Bench", Estimate]:
        """From plausible widths: those of other targets may call the wrong rows near."""
        (term,), start, bench = like.kernel.parts, self.problem.start, self
        plain = Term.of(start.kernel.scaled(FINER), term.owners).named(term.name)
        estimate = replace(start, kernel=Terms((replace(plain, grain=term.grain),)))
        for _ in range(2):
            bench = replace(self, metric=estimate.kernel.parts[0].widths)
            estimate = bench.likeliest(estimate, 14)
        return bench, estimate

    def is_likelier(self, richer: Estimate, plainer: Estimate) -> bool:
        """By Schwarz's criterion, with each row counted once."""
        chart = self.problem.likelihood.chart
        extra = len(chart(richer).prior) - len(chart(plainer).prior)
        rows = len(np.unique(np.concatenate([block.position for block in self.neighbourhoods])))
        return (plainer.loss - richer.loss) * rows > extra * np.log(rows) / 2

    def shortlisted(self, candidates: list[Estimate], holder: Estimate) -> tuple[Estimate, float]:
        """The best by quick fits to neighbours, and its gain. The likeliest wins a tie."""
        candidates = [self._widened(each) for each in sorted(candidates, key=lambda e: e.loss)]
        # Such fits see too little of the widths, which the likelihood has from all scales.
        panel = Panel(replace(self.problem.likelihood, free_widths=False))
        training = self.split.training
        metric = candidates[0].kernel.form.around(training.X)
        for kind, weight in self.weights.items():
            panel.seat(
                by_neighbours(training, self.split.held[kind], metric, DIFFUSE_NEIGHBOURS), weight
            )
        best = panel.best(candidates, rounds=2)
        panel.hear([holder])
        return best, panel.gain(best, holder, self.least_doubt) / sum(self.weights.values())

    def _widened(self, estimate: Estimate) -> Estimate:
        rough = len(estimate.kernel.parts) == 1 and estimate.kernel.formula.smoothness < 1
        wider = rough and len(self.neighbourhoods) > 1
        return estimate.scaled(ROUGH_WIDENING, 1 / ROUGH_WIDENING) if wider else estimate

    def trial(self, estimate: Estimate, refine: tuple[str, ...] = ()) -> Trial:
        job = self.problem.job
        problem = replace(self.problem, job=replace(job, design=replace(job.design, refine=refine)))
        split = self.split if self.method.local else self.split.thinned()
        return trial_of(problem, Finalist(self.method, estimate, ""), split)

    def gain(self, new: Trial, old: Trial, doubt: float = CHANCE) -> float:
        """A negative ``doubt`` is the benefit of it, for a model that is clearly likelier."""
        gains = [_gain(new, old, kind, doubt) for kind in self.weights]
        return float(np.average(gains, weights=list(self.weights.values())))

    def is_safe_in_holes(self, new: Trial, old: Trial) -> bool:
        """Errors there dwarf all others, and held-out blocks give only a rough idea of them."""
        return not self.holes or _gain(new, old, "blocks", CHANCE) > 0


def _gain(new: Trial, old: Trial, kind: str, doubt: float) -> float:
    doubt *= BLOCK_DOUBT if kind == "blocks" else 1
    return gain(new.losses(kind), old.losses(kind), doubt)
