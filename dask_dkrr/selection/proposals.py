"""Candidate settings: for each kernel, the widths and noise that the rows make likeliest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.patches import patches
from ..methods import fourier
from ..numerics.arrays import Block, Matrix, Vector
from ..numerics.kernels import FORMULAS, RadialKernel
from . import neighbourhoods
from .problem import Problem
from .scales import without_copies
from .widths import Estimate

NEIGHBOURHOODS, NEIGHBOURHOOD_ROWS = 40, 100
WHOLE_ROWS = 400  # up to here, the likelihood is that of all rows
DIFFUSE = 0.25  # effective parameters for each row, below which noise hides the local detail
# Rougher kernels need larger widths to reach as far: each one's, as a multiple of its start's.
STRETCH = {"matern12": 2.0, "matern32": 1.0, "matern52": 0.75, "gaussian": 0.9}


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

    @property
    def diffuse(self) -> bool:
        return self.local is not None


@dataclass(frozen=True, eq=False)
class _Fitted:
    estimate: Estimate
    neighbourhoods: Sequence[Block]
    local: Estimate | None = None


def propose(problem: Problem) -> Proposals:
    if callable(problem.request.kernel):
        return Proposals([problem.start], np.ones(len(problem.owners)))
    rows, dense = problem.visible, None
    # Rows from all over give rough widths, and those say which rows are near each other.
    guess = problem.likelihood.maximise(problem.start, neighbourhoods.at_random(rows, 4, 200), 12)
    fitted = _zoom_in(problem, guess, rows, rows.X)
    if "cells" in problem.methods and problem.is_sampled and _may_hide_detail(fitted, rows):
        widths, thinning = problem.own_widths(fitted.estimate), problem.size / problem.raw.size
        anchors, job = neighbourhoods.patch_anchors(problem.raw, widths, thinning), problem.job
        work = patches(job.data.rows, anchors)
        found = job.workspace.of(anchors).reduce("Sampling detail", work, job.resources)
        dense, centres = problem.scales(found), problem.sample.X[: len(anchors.points)]
        fitted = _zoom_in(problem, fitted.estimate, without_copies(dense), centres)
    candidates = _for_each_kernel(problem, fitted)
    if problem.methods == ["fourier"]:
        candidates = _affordable(problem, candidates)
    return Proposals(candidates, fitted.estimate.kernel.widths, fitted.local, dense)


def _zoom_in(problem: Problem, guess: Estimate, rows: Block, anchors: Matrix) -> _Fitted:
    maximise = problem.likelihood.maximise
    if rows.size <= WHOLE_ROWS:
        return _Fitted(maximise(guess, [rows], steps=40), [rows])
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


def _may_hide_detail(fitted: _Fitted, rows: Block) -> bool:
    """False if what looks like noise in the sample still does between its closest rows."""
    if fitted.local is None:
        return True
    noise = fitted.estimate.noise * fitted.estimate.amplitude
    return neighbourhoods.closest_pair_variance(rows, fitted.estimate.kernel.widths) < 0.75 * noise


def _for_each_kernel(problem: Problem, fitted: _Fitted) -> list[Estimate]:
    if problem.request.kernel is not None:
        found = [fitted.estimate]
    else:
        by_name = {fitted.estimate.kernel.name: fitted.estimate}
        for name in sorted(FORMULAS.keys() - by_name, key=lambda name: FORMULAS[name].smoothness):
            start = by_name["matern52"] if name == "gaussian" else fitted.estimate
            stretch = STRETCH.get(name, 1) if problem.likelihood.free_widths else 1
            start = replace(start, kernel=RadialKernel(name, start.kernel.widths * stretch))
            steps = 14 if fitted.local is None else 6
            by_name[name] = problem.likelihood.maximise(start, fitted.neighbourhoods, steps)
        found = sorted(by_name.values(), key=_loss)
    is_local = len(fitted.neighbourhoods) > 1 and fitted.local is None
    if not (is_local and problem.likelihood.free_widths and problem.likelihood.free_noise):
        return found
    # Nearby rows fix only the ratio of a Matérn-1/2 kernel's width to its amplitude. Erring wide
    # is safe, as it never overshoots; erring narrow falls back to the mean in every gap.
    return [each.scaled(4, 1 / 4) if each.kernel.name == "matern12" else each for each in found]


def _affordable(problem: Problem, candidates: list[Estimate]) -> list[Estimate]:
    """Those whose frequency grid is small, widened if none is."""
    for _ in range(60 * problem.likelihood.free_widths):
        if min(map(problem.grid_points, candidates)) <= fourier.EASY_GRID_POINTS:
            break
        candidates = [estimate.scaled(widths=1.3) for estimate in candidates]
    most = max(fourier.EASY_GRID_POINTS, min(map(problem.grid_points, candidates)))
    return [estimate for estimate in candidates if problem.grid_points(estimate) <= most]


def _loss(estimate: Estimate) -> float:
    return estimate.loss
