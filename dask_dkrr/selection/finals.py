"""Choosing the method, by real fits to the sample. These also give the errors to report."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..methods import fourier
from ..numerics.basis import Basis
from ..numerics.centres import nearest, search_tree
from . import judges
from .holdout import RECURRENT, Split
from .judges import gain
from .panels import Judged, judge
from .problem import EXACT_ROWS, Problem, solvable
from .proposals import Proposals
from .scales import informative
from .trials import Trial, run_trial
from .widths import Estimate

FEWEST_LANDMARK_ROWS = 20_000  # with fewer, cells are large enough to average the noise away
MOST_STAND_INS = 2**16  # for unlabelled rows, in a trial
DETAIL_GAIN = 0.01  # what fits to neighbours must gain over the likeliest estimate to count
FEWEST_TELLING_ROWS = 10
TABLE_NOISE = 1e-6


class Finalist(NamedTuple):
    method: str
    estimate: Estimate
    reason: str


@dataclass(frozen=True, eq=False)
class Verdict:
    """``representative`` is whether the trial's errors are those to expect of the final fit."""

    winner: Finalist
    trial: Trial
    representative: bool


def decide(problem: Problem, proposals: Proposals, split: Split) -> Verdict:
    validation = problem.request.validation
    judged = judge(problem, proposals, split, validation)
    finalists = _finalists(problem, proposals, judged)
    if validation in ("blocks", "both"):  # quick judges see little of a gap, so keep a fallback
        fallback = _finalists(problem, proposals, judge(problem, proposals, split, "random"))
        finalists = [*fallback, *finalists]
    verdict = _contest(problem, finalists, split)
    if problem.is_exact:
        verdict = replace(verdict, trial=_without_flattery(problem, verdict.trial))
    likelihood, held = problem.likelihood, verdict.trial.held.get("random")
    if held is None or held.size < FEWEST_TELLING_ROWS or not likelihood.free_noise:
        return verdict
    if gain(verdict.trial.losses("random"), judges.losses(held.y, held.w)) > 0:
        return verdict
    return _contest(problem, [_patternless(problem, verdict.winner.method, judged.estimate)], split)


def _without_flattery(problem: Problem, trial: Trial) -> Trial:
    """An exact fit was tuned on the very rows that it leaves out: Akaike's final error corrects."""
    residuals = trial.residuals["random"]
    settings = problem.owners.max() + 3 if problem.likelihood.free_widths else 1
    share = min(settings / len(residuals), 1 / 3)
    corrected = residuals * math.sqrt((1 + share) / (1 - share))
    return replace(trial, residuals=trial.residuals | {"random": corrected})


def _patternless(problem: Problem, method: str, estimate: Estimate) -> Finalist:
    """The fit for rows that say nothing about other points."""
    if problem.likelihood.free_widths:
        usual, rows = problem.start.kernel.widths, informative(problem.sample)
        estimate = replace(estimate, kernel=replace(estimate.kernel, widths=usual))
        local = "cells" if "cells" in problem.methods else method
        is_table = len(np.unique(rows.X, axis=0)) == rows.size > 1
        if is_table and problem.sample.size > RECURRENT * rows.size and local != "fourier":
            Z = rows.X / usual
            spacing = nearest(search_tree(Z), Z, 2)[0][:, 1].min()
            narrow = replace(estimate.scaled(widths=spacing / 5), noise=TABLE_NOISE)
            return Finalist(local, narrow, "a few points recur, each with a value of its own")
    # With this much noise, only more rows than the sample had can move the fit off the intercept.
    flat = replace(estimate, noise=max(10, problem.sample.size / 2))
    reason = "no pattern held up on held-out rows, so the fit is nearly flat"
    return Finalist("nystrom" if "nystrom" in problem.methods else method, flat, reason)


def _finalists(problem: Problem, proposals: Proposals, judged: Judged) -> list[Finalist]:
    """The fits worth a trial, the simplest model first."""
    methods, best = problem.methods, judged.estimate
    if methods == ["average"] and len(problem.allowed) > 1:
        return [Finalist("average", best, "few enough rows for an exact fit")]
    if len(methods) == 1:
        widen = methods == ["nystrom"] and problem.likelihood.free_widths
        wider = [best.scaled(widths=1.5)] if widen else []
        return [
            Finalist(methods[0], each, "the settings allow no other") for each in (best, *wider)
        ]

    # Fits to neighbours judge fine detail, but global methods on noisy rows need the likeliest.
    pooled = proposals.candidates[0] if proposals.diffuse else best
    detailed = not proposals.diffuse or judged.gain > DETAIL_GAIN
    if "fourier" in methods and problem.is_sampled:
        easy = min(fourier.EASY_GRID_POINTS, 4 * problem.size)
        if problem.grid_points(estimate := best if detailed else pooled) <= easy:
            return [Finalist("fourier", estimate, "a small frequency grid resolves the kernel")]
    found = []
    suffice = proposals.diffuse and "nystrom" in methods and _landmarks_suffice(problem, pooled)
    many = proposals.diffuse and problem.size > FEWEST_LANDMARK_ROWS
    if "nystrom" in methods and ((suffice and not detailed) or many or "cells" not in methods):
        found.append(Finalist("nystrom", pooled, "noisy rows, best pooled over shared landmarks"))
    if "cells" in methods and (detailed or not suffice):
        found.append(Finalist("cells", best, "fine detail, best followed by local fits"))
    return found or [Finalist(methods[0], pooled, "no other method fits in memory")]


def _landmarks_suffice(problem: Problem, estimate: Estimate) -> bool:
    """Whether what a few landmarks miss of the kernel is small beside the noise."""
    basis = Basis.spanning(estimate.kernel, problem.sample.X[:500])
    missed = 1 - np.square(basis.features(problem.sample.X[-200:])).sum(axis=1).mean()
    return missed < 0.03 * estimate.noise


def _contest(problem: Problem, finalists: list[Finalist], split: Split) -> Verdict:
    verdicts = []
    for finalist in finalists:
        method = finalist.method
        dense = method in ("cells", "fourier") and split.training.size > split.uniform
        # The sample is too thin for detail. On patches, cells come to what a series would.
        tried = finalist._replace(method="cells") if dense else finalist
        trial = _trial(problem, tried, split if dense else split.thinned())
        representative = (
            method == "average" or not problem.is_sampled or (dense and method == "cells")
        )
        verdicts.append(Verdict(finalist, trial, representative))
    validation = problem.request.validation or "random"
    kinds = [kind for kind in split.held if validation in (kind, "both")]
    best = verdicts[0]
    for rival in verdicts[1:]:
        if sum(gain(rival.trial.losses(kind), best.trial.losses(kind)) for kind in kinds) > 0:
            best = rival
    return best


def _trial(problem: Problem, finalist: Finalist, split: Split) -> Trial:
    (method, estimate, _), job, unlabeled = finalist, problem.job, 0
    if method == "average":  # a few partitions of the real size, with the real lam
        rows = min(math.ceil(problem.size / problem.partitions), 2 * EXACT_ROWS)
        split = replace(split, training=split.training.take(slice(4 * EXACT_ROWS)))
        partitions = min(problem.partitions, math.ceil(split.training.size / rows))
        job = replace(job, design=replace(job.design, partitions=partitions))
        each = min(job.sizes.unlabeled // problem.partitions, EXACT_ROWS)
        unlabeled = min(partitions * each, MOST_STAND_INS)
    lam = estimate.noise / (problem.size if problem.partitions > 1 else split.training.w.sum())
    trial = run_trial(job, split, method, estimate.kernel, solvable(lam, method), unlabeled)
    if problem.is_exact:
        return trial.left_one_out(estimate.kernel, estimate.noise, problem.visible)
    return trial
