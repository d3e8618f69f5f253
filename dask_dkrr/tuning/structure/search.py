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
    DECISIVE_MAP,
    EASY_SUMMARY,
    FEWEST_CYCLES,
    FEWEST_PHASES,
    FEWEST_STRUCTURE_ROWS,
    GAP_WEIGHT,
    LEAST_CERTAINTY,
    LEAST_OBLIQUITY,
    MINOR_WEIGHT,
    QUICK_ERROR,
    TREND_ROWS,
    WORTHWHILE_SLOWDOWN,
    WORTHWHILE_STEP,
    WORTHWHILE_STRUCTURE,
    WORTHWHILE_SUM,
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
from .trends import certainty, find_trend, trend_of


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
        lacking = problem.size < problem.job.sizes.rows  # else nothing says that gaps are wanted
        weights = {"gaps": 1.0 if lacking else MINOR_WEIGHT}
        if validation != "blocks" and "random" in split.held:
            weights["random"] = GAP_WEIGHT if lacking else 1.0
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
    if not np.ptp(problem.raw.y, axis=0).any():
        return best
    cycles = _cycles(problem, features) if request.finds("period") else []
    margin = WORTHWHILE_SLOWDOWN if slowdown else WORTHWHILE_STRUCTURE
    given = [features.columns[date] for date in features.of_kind(DateFeature) if date.period]
    with_terms = partial(
        _with_terms, directions=features.directions, cycles=cycles, given=given, margin=margin
    )
    rival = None
    if layering and request.finds("fixed_map") and LOCAL.name in request.methods:
        rival = _mapped(best, layering, cycles)
        rival = with_terms(rival, rival.estimate)
    if not (rival and best.bench.gain(rival.trial, best.trial) > DECISIVE_MAP):
        best = with_terms(best, replace(best, estimate=start).as_terms)
    if layering and rival and best.bench.gain(rival.trial, best.trial) > WORTHWHILE_STRUCTURE:
        best, lines = rival, [column for column in lines if column in layering.columns]
    if request.finds("trend"):
        best = _with_trend(best, lines)
    if request.finds("refine") and not layering:
        best = _refined(best, margin)
    return best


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


def _mapped(best: Structure, layering: Layering, cycles: list[Cycle]) -> Structure:
    periods = [cycle.period for cycle in cycles if cycle.column == layering.columns[0]]
    layerings = [layering, *(replace(layering, periods=(period,)) for period in periods)]
    found = find_map(best.bench, layerings, best.as_terms, best.trial)
    return Structure(found.bench, found.estimate, found.trial, (), found, best.refine)


def _with_terms(
    best: Structure,
    start: Estimate,
    directions: Indices,
    cycles: list[Cycle],
    given: list[range],
    margin: float,
) -> Structure:
    """With a sum, or else one term with grain or with widths that suit the gaps."""
    bench = best.bench
    if bench.rows.size < FEWEST_STRUCTURE_ROWS:
        return best
    single = sums.single_term(bench, start, directions)
    takes_sums = any("a composite kernel" in method.takes for method in bench.problem.methods)
    richest = sums.richest_sum(bench, single, cycles, given) if takes_sums else None
    if bench.holes:
        best = _contested(best, single, WORTHWHILE_STRUCTURE)
    margin = max(margin, WORTHWHILE_SUM * bench.is_large)
    rival = _contested(best, richest, margin) if richest else best
    if bench.holes:
        # The roughest kernel alone carries no slopes into a hole, so it yields only to proof.
        rough = best.as_terms.kernel.formula.smoothness < 1
        return best if rough and not bench.is_safe_in_holes(rival.trial, best.trial) else rival
    turned = single.kernel.parts[0].obliquity > LEAST_OBLIQUITY
    if rival is best and (turned or "gaps" in bench.weights):
        return _contested(best, single, WORTHWHILE_STRUCTURE)
    return rival


def _contested(best: Structure, likelier: Estimate, margin: float) -> Structure:
    bench = best.bench
    rival, promise = bench.shortlisted(sums.variants(bench, likelier), best.estimate)
    if promise < margin - QUICK_ERROR and not (bench.holes and promise > -margin):
        return best
    trial, (finest, *others) = bench.trial(rival, best.refine), rival.kernel.parts
    proven = others or (len(finest.grain) and bench.holes)  # to be likelier, where errors are vague
    doubt = bench.least_doubt if proven else CHANCE
    wins = bench.gain(trial, best.trial, doubt) > margin
    return replace(best, estimate=rival, trial=trial) if wins else best


def _with_trend(best: Structure, lines: Sequence[int]) -> Structure:
    if not (found := find_trend(best.bench, best.as_terms, lines)):
        return best
    rows = best.bench.rows.take(slice(TREND_ROWS))
    rest, estimates = best.bench.changed(trend_of(best.bench, rows, found).residuals), []
    if not rest.holes or len(rest.neighbourhoods) == 1:  # a hole needs the kernel's whole reach
        refits = (rest.likeliest(start, 16) for start in (found.estimate, best.as_terms))
        estimates.append(sums.pruned(rest, min(refits, key=lambda each: each.loss)))
    for estimate in (*estimates, best.as_terms):
        if certainty(best.bench, rows, found._replace(estimate=estimate)) < LEAST_CERTAINTY:
            continue
        trial = rest.trial(estimate, best.refine)
        # Its gain lies beyond the rows, so among them it need only do no harm.
        if rest.gain(trial, best.trial, -CHANCE) > -WORTHWHILE_STRUCTURE:
            return replace(best, bench=rest, estimate=estimate, trial=trial, trend=found.columns)
    return best


def _refined(best: Structure, margin: float) -> Structure:
    """Far rows can help only in holes, and there a cell's own grain misleads."""
    bench, (local_grain, far_rows) = best.bench, LOCAL.refinements
    name = far_rows if bench.holes else local_grain
    offered = bench.method in bench.problem.methods and name in bench.method.refinements
    if not (offered and is_thin(bench.rows.X / bench.metric)):
        return best
    trial = bench.trial(best.estimate, refine := (*best.refine, name))
    if bench.gain(trial, best.trial) <= margin:
        return best
    best = replace(best, trial=trial, refine=refine)
    if name == local_grain and best.estimate.kernel.formula.smoothness < 1:
        # Grain that varies passes for roughness.
        among = replace(bench, weights={max(bench.weights, key=bench.weights.__getitem__): 1.0})
        smoother, _ = among.shortlisted([sums.smoother(bench, best.as_terms)], best.estimate)
        if among.gain(trial := bench.trial(smoother, refine), best.trial, 0) > WORTHWHILE_STEP:
            return replace(best, estimate=smoother, trial=trial)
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
