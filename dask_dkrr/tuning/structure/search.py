"""From the plain model to the richest that held-out rows support, a step at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.arrays import Indices
from ...features.encodings import DateFeature
from ...features.schema import Features
from ...kernels.radial import RadialKernel
from ...kernels.warps import Cycle, LinearMap
from ...solvers.neighbours import is_thin
from ...stages.maps import LOCAL, Layering
from ..choose.method_choice import Finalist, Verdict, pooling_methods, without_flattery
from ..constants import (
    CHANCE,
    CYCLES,
    EASY_SUMMARY,
    FEWEST_CYCLES,
    FEWEST_PHASES,
    FEWEST_STRUCTURE_ROWS,
    GAP_WEIGHT,
    MINOR_WEIGHT,
    TREND_ROWS,
    WORTHWHILE_SLOWDOWN,
    WORTHWHILE_STRUCTURE,
)
from ..problem import Problem
from ..propose.candidates import Proposals
from ..propose.likelihood import Estimate
from ..propose.terms import Term, Terms
from ..scales import informative
from ..validate.holdout import Split, has_gaps
from ..validate.trials import Trial
from ..validate.windows import Window
from . import sums
from .bench import Bench
from .maps import Mapping, find_map
from .trends import find_trend, trend_of


@dataclass(frozen=True, eq=False)
class Structure:
    """The best model so far, and its trial on what its map and trend leave of the bench."""

    bench: Bench
    estimate: Estimate  # with a radial kernel for as long as that is the plain one
    trial: Trial
    trend: tuple[int, ...] = ()
    mapping: Mapping | None = None
    refine: tuple[str, ...] = ()

    @property
    def is_plain(self) -> bool:
        return not (
            isinstance(self.estimate.kernel, Terms)
            or self.refine != self.bench.problem.job.design.refine
        )

    @property
    def as_terms(self) -> Estimate:
        kernel, owners = self.estimate.kernel, self.bench.problem.owners
        if isinstance(kernel, Terms):
            return self.estimate
        return replace(self.estimate, kernel=Terms((Term.of(kernel, owners),)))


def plain_structure(
    problem: Problem, proposals: Proposals, split: Split, verdict: Verdict, window: Window | None
) -> Structure:
    """The plain winner, on a bench whose method can also fit sums."""
    method, estimate, _ = verdict.winner
    if method.summaries:
        others = [*(pooling_methods(problem) if proposals.diffuse else ()), LOCAL]
        method = others[0]
    split, validation = window.split if window else split, problem.request.validation
    weights = dict.fromkeys(split.kinds(validation), 1.0)
    if window and validation != "random":  # the target's own gaps are better than any blocks
        scored = validation != "blocks" and "random" in split.held
        weights = {"gaps": 1.0} | ({"random": GAP_WEIGHT} if scored else {})
    elif [*weights] == ["random"] and validation is None and "blocks" in split.held:
        weights |= {"blocks": MINOR_WEIGHT} if is_thin(problem.sample.X / proposals.metric) else {}
    holes = "blocks" in weights and has_gaps(informative(problem.sample), proposals.metric)
    if holes and validation is None:
        weights = {"blocks": 1.0, "random": MINOR_WEIGHT}
    bench = Bench(problem, split, method, weights, proposals.metric, holes)
    same = window is None and method is verdict.winner.method
    trial = (
        verdict.trial
        if same and not split.whole
        else bench.trial(estimate, problem.job.design.refine)
    )
    return Structure(bench, estimate, trial, refine=problem.job.design.refine)


def enriched(
    best: Structure,
    start: Estimate,
    features: Features,
    lines: Sequence[int],
    layering: Layering | None,
    slowdown: bool,
) -> Structure:
    """``lines`` are the coordinates that may have a trend. With ``slowdown``, a sum costs much."""
    problem, request = best.bench.problem, best.bench.problem.request
    cycles = _cycles(problem, features) if request.finds("period") else []
    margin = WORTHWHILE_SLOWDOWN if slowdown else WORTHWHILE_STRUCTURE
    single = replace(best, estimate=start).as_terms
    if best.bench.rows.size >= FEWEST_STRUCTURE_ROWS:
        single = sums.single_term(best.bench, single, features.directions)
        if len(single.kernel.parts[0].grain) or "gaps" in best.bench.weights or best.bench.holes:
            best = _contested(best, single, WORTHWHILE_STRUCTURE)
    given = [features.columns[date] for date in features.of_kind(DateFeature) if date.period]
    summed = partial(_with_sum, cycles=cycles, given=given, margin=margin)
    if layering and request.finds("fixed_map") and LOCAL.name in request.methods:
        mapped, anomalies = _mapped(best, layering, cycles, features.directions)
        if not _is_better(mapped, best):  # a sum may then decide, and both get one
            best = summed(best, single)
        if _is_better(mapped := summed(mapped, anomalies), best):
            best, lines = mapped, [column for column in lines if column in layering.columns]
    else:
        best = summed(best, single)
    if request.finds("trend"):
        best = _with_trend(best, lines)
    return _refined(best, margin) if request.finds("refine") else best


def verdict_on(best: Structure, plain: Verdict) -> Verdict:
    """A method that takes no sums keeps a single term, if its summary stays small."""
    bench, (method, _, reason), trial = best.bench, plain.winner, best.trial
    problem, (term, *others) = bench.problem, best.as_terms.kernel.parts
    if method.summaries and len(problem.methods) > 1:
        survey = problem.job.data.survey
        stays = not (others or term.cycle or best.refine)
        if stays:
            turned = problem.job.warped(LinearMap(term.matrix / problem.scales.spread[:, None]))
            unit, lam = (
                RadialKernel(term.name, np.ones(len(term.owners))),
                best.estimate.noise / survey.size,
            )
            stays = (
                method.summaries.size(turned.data.survey, unit, max(lam, method.least_lam))
                <= EASY_SUMMARY
            )
        method, reason = (method, reason) if stays else (bench.method, bench.method.strength)
    if bench.split.whole:
        settings = len(problem.likelihood.chart(best.as_terms).prior) + len(best.trend) + 2
        trial = without_flattery(trial, settings)
    representative = method is bench.method and (method.local or not problem.is_sampled)
    return Verdict(Finalist(method, best.estimate, reason), trial, representative)


def _is_better(rival: Structure, best: Structure) -> bool:
    return best.bench.gain(rival.trial, best.trial) > WORTHWHILE_STRUCTURE


def _mapped(
    best: Structure, layering: Layering, cycles: list[Cycle], directions: Indices
) -> tuple[Structure, Estimate]:
    """With a fixed map, and the likeliest single term for what that leaves."""
    periods = [cycle.period for cycle in cycles if cycle.column == layering.columns[0]]
    layerings = [layering, *(replace(layering, periods=(period,)) for period in periods)]
    mapping = find_map(best.bench, layerings, best.as_terms, best.trial)
    mapped = Structure(mapping.bench, mapping.estimate, mapping.trial, (), mapping, best.refine)
    single = sums.single_term(mapped.bench, mapped.estimate, directions)
    return _contested(mapped, single, 0), single


def _with_sum(
    best: Structure, single: Estimate, cycles: list[Cycle], given: list[range], margin: float
) -> Structure:
    bench = best.bench
    takes_sums = any("a composite kernel" in method.takes for method in bench.problem.methods)
    if not (takes_sums and bench.rows.size >= FEWEST_STRUCTURE_ROWS):
        return best
    richest = sums.richest_sum(bench, single, cycles, given)
    rival = _contested(best, richest, margin) if richest else best
    # The roughest kernel alone carries no slopes into a hole, so it yields only to proof.
    rough = best.as_terms.kernel.formula.smoothness < 1
    return best if rough and not bench.is_safe_in_holes(rival.trial, best.trial) else rival


def _contested(best: Structure, likelier: Estimate, margin: float) -> Structure:
    bench = best.bench
    rival = bench.shortlisted(sums.variants(bench, likelier))
    trial, (finest, *others) = bench.trial(rival, best.refine), rival.kernel.parts
    doubt = -CHANCE if others or len(finest.grain) else CHANCE  # only those have proved likelier
    wins = bench.gain(trial, best.trial, doubt) > margin
    return replace(best, estimate=rival, trial=trial) if wins else best


def _with_trend(best: Structure, lines: Sequence[int]) -> Structure:
    if not (found := find_trend(best.bench, best.as_terms, lines)):
        return best
    rest = best.bench.changed(
        trend_of(best.bench, best.bench.rows.take(slice(TREND_ROWS)), found).residuals
    )
    # The kernel keeps its reach, and so the slopes their wide error bars, unless it clearly errs.
    kept = replace(best, bench=rest, estimate=best.as_terms, trend=found.columns)
    kept = replace(kept, trial=rest.trial(kept.estimate, best.refine))
    starts = [found.estimate, best.as_terms]
    estimate = min((rest.likeliest(start, 16) for start in starts), key=lambda each: each.loss)
    refit = replace(kept, estimate=estimate, trial=rest.trial(estimate, best.refine))
    few = len(rest.neighbourhoods) == 1  # then the likelihood is exact, and the surer guide
    clear = rest.gain(refit.trial, kept.trial) > WORTHWHILE_STRUCTURE
    rival = refit if few or (clear and not rest.holes) else kept
    # Its gain lies beyond the rows, so among them it need only do no harm.
    return rival if rest.gain(rival.trial, best.trial, -CHANCE) > -WORTHWHILE_STRUCTURE else best


def _refined(best: Structure, margin: float) -> Structure:
    bench = best.bench
    if not (bench.method in bench.problem.methods and is_thin(bench.rows.X / bench.metric)):
        return best
    for name in bench.method.refinements:
        trial = bench.trial(best.estimate, refine := (*best.refine, name))
        if bench.gain(trial, best.trial) > margin:
            best = replace(best, trial=trial, refine=refine)
    return best


def _cycles(problem: Problem, features: Features) -> list[Cycle]:
    """Those that the dates go round often enough, at varied phases."""
    found = []
    for date in features.of_kind(DateFeature):
        days = problem.raw.X[:, column := features.columns[date][0]]
        for period in map(date.length, () if date.period else CYCLES):
            phases = np.unique(np.floor(days / period % 1 * 3 * FEWEST_PHASES + 0.5))
            if np.ptp(days) >= FEWEST_CYCLES * period and len(phases) >= FEWEST_PHASES:
                found.append(Cycle(column, period / problem.scales.spread[column]))
    return found
