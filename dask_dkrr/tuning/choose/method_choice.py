"""Choosing the method, by real fits to the sample. These also give the errors to report."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...methods import METHODS
from ...methods.interface import Method
from ...solvers.basis import Basis
from ...solvers.neighbours import nearest, search_tree
from ..constants import (
    DETAIL_GAIN,
    EASY_SUMMARY,
    EXACT_ROWS,
    FEWEST_POOLED_ROWS,
    FEWEST_TELLING_ROWS,
    MOST_STAND_INS,
    POOLED_WIDENING,
    RECURRENT,
    TABLE_NOISE,
    UNEXPLAINED,
)
from ..problem import Problem
from ..propose.candidates import Proposals
from ..propose.likelihood import Estimate
from ..scales import informative
from ..validate import validators
from ..validate.holdout import Split
from ..validate.trials import Trial, run_trial
from ..validate.validators import gain
from .panels import Judged, judge


class Finalist(NamedTuple):
    method: Method
    estimate: Estimate
    reason: str


@dataclass(frozen=True, eq=False)
class Verdict:
    """``representative`` is whether the trial's errors are those to expect of the final fit."""

    winner: Finalist
    trial: Trial
    representative: bool
    found_pattern: bool = True


def decide(problem: Problem, proposals: Proposals, split: Split) -> Verdict:
    validation = problem.request.validation
    judged = judge(problem, proposals, split, validation)
    finalists = _finalists(problem, proposals, judged)
    if validation in ("blocks", "both"):  # quick validators see little of a gap, so keep a fallback
        fallback = _finalists(problem, proposals, judge(problem, proposals, split, "random"))
        finalists = [*fallback, *finalists]
    verdict = _contest(problem, finalists, split)
    if problem.is_exact:
        settings = problem.owners.max() + 3 if problem.likelihood.free_widths else 1
        verdict = replace(verdict, trial=without_flattery(verdict.trial, settings))
    likelihood, held = problem.likelihood, verdict.trial.held.get("random")
    if held is None or held.size < FEWEST_TELLING_ROWS or not likelihood.free_noise:
        return verdict
    if gain(verdict.trial.losses("random"), validators.losses(held.y, held.w)) > 0:
        return verdict
    flat = _patternless(problem, verdict.winner.method, judged.estimate)
    return replace(_contest(problem, [flat], split), found_pattern=False)


def without_flattery(trial: Trial, settings: int) -> Trial:
    """An exact fit was tuned on the very rows that it leaves out: Akaike's final error corrects."""
    residuals = trial.residuals["random"]
    share = min(settings / len(residuals), 1 / 3)
    corrected = residuals * math.sqrt((1 + share) / (1 - share))
    return replace(trial, residuals=trial.residuals | {"random": corrected})


def _patternless(problem: Problem, method: Method, estimate: Estimate) -> Finalist:
    """The fit for rows that say nothing about other points."""
    if problem.likelihood.free_widths:
        usual, rows = problem.start.kernel.widths, informative(problem.sample)
        estimate = replace(estimate, kernel=replace(estimate.kernel, widths=usual))
        local = problem.local or method
        is_table = len(np.unique(rows.X, axis=0)) == rows.size > 1
        if is_table and problem.sample.size > RECURRENT * rows.size and not local.summaries:
            Z = rows.X / usual
            spacing = nearest(search_tree(Z), Z, 2)[0][:, 1].min()
            narrow = replace(estimate.scaled(widths=spacing / 5), noise=TABLE_NOISE)
            return Finalist(local, narrow, "a few points recur, each with a value of its own")
    # With this much noise, only more rows than the sample had can move the fit off the intercept.
    flat = replace(estimate, noise=max(10, problem.sample.size / 2))
    reason = "no pattern held up on held-out rows, so the fit is nearly flat"
    return Finalist(next(iter(pooling_methods(problem)), method), flat, reason)


def pooling_methods(problem: Problem) -> list[Method]:
    """The methods that pool all rows into one function, whatever the kernel."""
    return [method for method in problem.methods if not (method.local or method.summaries)]


def _finalists(problem: Problem, proposals: Proposals, judged: Judged) -> list[Finalist]:
    """The fits worth a trial, the simplest model first."""
    methods, best, local = problem.methods, judged.estimate, problem.local
    if len(methods) == 1:
        (only,) = methods
        chosen = only.partition_solver and len(problem.allowed) > 1
        reason = only.strength if chosen else "the settings allow no other"
        sparse = not (only.partition_solver or problem.resolves_all(only))
        wider = (
            [best.scaled(widths=POOLED_WIDENING)]
            if sparse and problem.likelihood.free_widths
            else []
        )
        return [Finalist(only, each, reason) for each in (best, *wider)]

    # Fits to neighbours judge fine detail, but global methods on noisy rows need the likeliest.
    pooled = proposals.candidates[0] if proposals.diffuse else best
    detailed = not proposals.diffuse or judged.gain > DETAIL_GAIN
    for method in methods if problem.is_sampled else ():
        size = problem.summary_size(estimate := best if detailed else pooled, method)
        if 0 < size <= min(EASY_SUMMARY, 4 * problem.size):
            return [Finalist(method, estimate, method.strength)]
    pooling, found = pooling_methods(problem), []
    suffice = proposals.diffuse and pooling and _landmarks_suffice(problem, pooled)
    many = proposals.diffuse and problem.size > FEWEST_POOLED_ROWS
    if (suffice and not detailed) or many or not local:
        found += [Finalist(method, pooled, method.strength) for method in pooling]
    if local and (detailed or not suffice):
        found.append(Finalist(local, best, local.strength))
    return found or [Finalist(methods[0], pooled, "no other method fits in memory")]


def _landmarks_suffice(problem: Problem, estimate: Estimate) -> bool:
    """Whether what a few landmarks miss of the kernel is small beside the noise."""
    basis = Basis.spanning(estimate.kernel, problem.sample.X[:500])
    probes = problem.sample.X[-200:]
    missed = estimate.kernel.diagonal(probes) - np.square(basis.features(probes)).sum(axis=1)
    return missed.mean() < UNEXPLAINED * estimate.noise


def _contest(problem: Problem, finalists: list[Finalist], split: Split) -> Verdict:
    verdicts = []
    for finalist in finalists:
        method = finalist.method
        dense = problem.resolves_all(method) and split.training.size > split.uniform
        # The sample is too thin for detail. On patches, local fits come to what a global one would.
        stand_in = method if method.local else next(each for each in METHODS.values() if each.local)
        tried = finalist._replace(method=stand_in) if dense else finalist
        trial = trial_of(problem, tried, split if dense else split.thinned())
        representative = bool(
            method.partition_solver or not problem.is_sampled or (dense and method.local)
        )
        verdicts.append(Verdict(finalist, trial, representative))
    kinds = split.kinds(problem.request.validation)
    best = verdicts[0]
    for rival in verdicts[1:]:
        if sum(gain(rival.trial.losses(kind), best.trial.losses(kind)) for kind in kinds) > 0:
            best = rival
    return best


def trial_of(problem: Problem, finalist: Finalist, split: Split) -> Trial:
    (method, estimate, _), job, unlabeled = finalist, problem.job, 0
    if method.partition_solver:  # a few partitions of the real size, with the real lam
        rows = min(math.ceil(problem.size / problem.partitions), 2 * EXACT_ROWS)
        split = replace(split, training=split.training.take(slice(4 * EXACT_ROWS)))
        partitions = min(problem.partitions, math.ceil(split.training.size / rows))
        job = replace(job, design=replace(job.design, partitions=partitions))
        each = min(job.sizes.unlabeled // problem.partitions, EXACT_ROWS)
        unlabeled = min(partitions * each, MOST_STAND_INS)
    lam = estimate.noise / (problem.size if problem.partitions > 1 else split.training.w.sum())
    trial = run_trial(job, split, method, estimate.kernel, max(lam, method.least_lam), unlabeled)
    return (
        trial.left_one_out(estimate.kernel, estimate.noise, split.whole) if split.whole else trial
    )
