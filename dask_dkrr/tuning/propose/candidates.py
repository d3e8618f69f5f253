"""Candidate settings: for each kernel, the widths and noise that the rows make likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.arrays import Block, Matrix, Vector
from ...kernels.formulas import FORMULAS
from ...kernels.radial import RadialKernel
from ...passes.patches import patches
from ..constants import (
    DIFFUSE,
    EASY_SUMMARY,
    HIDDEN_DETAIL,
    MOST_DETAIL_COORDINATES,
    NEIGHBOURHOOD_ROWS,
    NEIGHBOURHOODS,
    PATCHES,
    ROUGH_WIDENING,
    SUMMARY_WIDENING,
    SUMMARY_WIDENINGS,
    WHOLE_ROWS,
)
from ..problem import Problem
from ..scales import informative
from . import neighbourhoods
from .likelihood import Estimate


@dataclass(frozen=True, eq=False)
class Proposals:
    """Candidates, the likeliest first, and the widths by which rows count as near.

    If neighbours show little but noise, the problem is diffuse: the candidates then come from
    wider neighbourhoods, and ``local`` is what the small ones suggested.
    """

    candidates: list[Estimate]
    metric: Vector
    local: Estimate | None = None
    patches: Block | None = None
    evidence: Sequence[Block] = ()  # the neighbourhoods that the candidates were fitted to

    @property
    def diffuse(self) -> bool:
        return self.local is not None


@dataclass(frozen=True, eq=False)
class _Fitted:
    estimate: Estimate
    neighbourhoods: Sequence[Block]
    local: Estimate | None = None


def propose(problem: Problem, in_sample: bool = False) -> Proposals:
    """Unless it must stay ``in_sample``, this may take a pass to look at fine detail."""
    if problem.is_opaque:
        return Proposals([problem.start], np.ones(len(problem.owners)))
    rows, dense, guess = problem.visible, None, rough_guess(problem)
    anchors = rows.X if problem.peaks is None else problem.scales.points(problem.anchors)
    fitted = _zoom_in(problem, guess, rows, anchors)
    finer = fitted.estimate if fitted.local is None else _hidden_detail(problem, fitted.estimate)
    if problem.peaks is not None:
        finer = _at_spacing(problem, problem.start, problem.start.kernel.widths)
    detailed = problem.is_sampled and any(map(problem.resolves_all, problem.methods))
    if finer is not None and detailed and not in_sample:
        dense = _dense_rows(problem, finer)
        anchors = problem.scales.points(problem.anchors[:PATCHES])
        fitted = _zoom_in(problem, finer, informative(dense), anchors)
    elif finer is not None and fitted.local is not None:
        again = _zoom_in(problem, finer, rows, anchors)
        fitted = again if again.local is None else fitted
    candidates = _for_each_kernel(problem, fitted)
    if all(method.summaries for method in problem.methods):
        candidates = _affordable(problem, candidates)
    return Proposals(
        candidates, fitted.estimate.kernel.widths, fitted.local, dense, fitted.neighbourhoods
    )


def rough_guess(problem: Problem) -> Estimate:
    """Rows from all over give rough widths, and those say which rows are near each other."""
    some = neighbourhoods.at_random(problem.visible, 4, 200)
    return problem.likelihood.maximise(problem.start, some, 12)


def at_likeliest_scale(problem: Problem) -> Problem:
    """The problem with each feature in units of its bulk, or of all its values if likelier."""
    rivals = problem.scales.zoomed_out(problem.raw, problem.owners)
    if not (rivals and problem.likelihood.free_widths):
        return problem
    rows, widest = informative(problem.raw), np.maximum(problem.scales.spread, rivals[0])
    some = neighbourhoods.at_random(rows, 4, 200)
    some += neighbourhoods.around(rows, rows.X[:8], widest, NEIGHBOURHOOD_ROWS)

    def loss(problem: Problem) -> float:
        return problem.likelihood.maximise(problem.start, list(map(problem.scales, some)), 12).loss

    least = loss(problem)
    for spread in rivals:
        scales = replace(problem.scales, spread=np.maximum(problem.scales.spread, spread))
        if (found := loss(rival := replace(problem, scales=scales))) < least:
            problem, least = rival, found
    return problem


def _zoom_in(problem: Problem, guess: Estimate, rows: Block, anchors: Matrix) -> _Fitted:
    maximise = problem.likelihood.maximise
    if rows.size <= WHOLE_ROWS:
        # Few rows leave room for several optima, so a short range is tried too.
        starts = [guess, problem.start.scaled(0.05)] if problem.likelihood.free_widths else [guess]
        return _Fitted(min((maximise(start, [rows], 30) for start in starts), key=_loss), [rows])
    count = min(NEIGHBOURHOODS, 2 * rows.size // NEIGHBOURHOOD_ROWS)
    near = neighbourhoods.around(
        rows, anchors[: 4 * count], guess.kernel.widths, NEIGHBOURHOOD_ROWS
    )
    near = neighbourhoods.where_targets_vary(near, count)
    local = maximise(guess, near, steps=24)
    if local.freedom >= DIFFUSE:
        return _Fitted(local, near)
    metric = (local if local.freedom > guess.freedom / 4 else guess).kernel.widths
    wide = neighbourhoods.at_every_scale(problem.visible, metric)
    start = min((maximise(each, wide, steps=0) for each in (guess, local)), key=_loss)
    return _Fitted(maximise(start, wide, steps=20), wide, local)


def _hidden_detail(problem: Problem, smooth: Estimate) -> Estimate | None:
    """A start at short range, if what ``smooth`` takes for noise is gone between close rows."""
    # The smooth estimate may have dismissed a feature that only the detail depends on.
    metrics = [problem.start.kernel.widths] * (len(problem.owners) <= MOST_DETAIL_COORDINATES)
    metrics += [smooth.kernel.widths] * problem.is_sampled
    for metric in metrics:
        variance, _ = pairs = neighbourhoods.closest_pairs(problem.visible, metric)
        if variance < HIDDEN_DETAIL * smooth.noise * smooth.amplitude:
            return _at_spacing(problem, smooth, metric, pairs)
    return None


def _at_spacing(
    problem: Problem, like: Estimate, metric: Vector, pairs: tuple[float, float] | None = None
) -> Estimate:
    """A start whose widths are about the distance between rows."""
    if not problem.likelihood.free_widths:
        return replace(problem.start, kernel=like.kernel)
    _, spacing = pairs or neighbourhoods.closest_pairs(problem.visible, metric)
    return replace(problem.start, kernel=replace(like.kernel, widths=(2 * spacing or 1) * metric))


def _dense_rows(problem: Problem, guess: Estimate) -> Block:
    """Patches of all the rows, which takes a pass."""
    widths, job = problem.own_widths(guess), problem.job
    anchors = neighbourhoods.patch_anchors(problem.raw, problem.anchors, widths, problem.thinning)
    work = patches(job.data.rows, anchors)
    found = job.workspace.reduce("Sampling detail", work, job.resources)
    return problem.scales(found)


def _for_each_kernel(problem: Problem, fitted: _Fitted) -> list[Estimate]:
    """Each search starts from the kernel so far that is nearest to it in smoothness."""
    found, free = [fitted.estimate], problem.likelihood
    others = [] if problem.name or problem.fixed else FORMULAS.keys() - {found[0].kernel.name}
    for name in sorted(others, key=lambda name: FORMULAS[name].smoothness):
        reach = FORMULAS[name].reach
        start = min(found, key=lambda each: abs(each.kernel.formula.reach - reach))
        stretch = reach / start.kernel.formula.reach if free.free_widths else 1
        start = replace(start, kernel=RadialKernel(name, start.kernel.widths * stretch))
        found.append(free.maximise(start, fitted.neighbourhoods, 6 if fitted.local else 10))
    found.sort(key=_loss)
    is_local = len(fitted.neighbourhoods) > 1 and fitted.local is None
    if not (is_local and free.free_widths and free.free_noise):
        return found
    wider = ROUGH_WIDENING, 1 / ROUGH_WIDENING
    return [each.scaled(*wider) if each.kernel.formula.smoothness < 1 else each for each in found]


def _affordable(problem: Problem, candidates: list[Estimate]) -> list[Estimate]:
    """Those whose summary is small, widened a little if none is."""
    size = partial(problem.summary_size, method=problem.methods[0])
    for _ in range(SUMMARY_WIDENINGS * problem.likelihood.free_widths):
        if min(map(size, candidates)) <= EASY_SUMMARY:
            break
        candidates = [estimate.scaled(widths=SUMMARY_WIDENING) for estimate in candidates]
    most = max(EASY_SUMMARY, min(map(size, candidates)))
    return [estimate for estimate in candidates if size(estimate) <= most]


def _loss(estimate: Estimate) -> float:
    return estimate.loss
