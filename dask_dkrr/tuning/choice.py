"""What to fit: the user's settings as they are, and the rest from tuning.

Likelihood proposes widths and noise for each kernel. Rows are held out to validate them: quick
errors choose among the kernels, and real fits to the sample choose the method and give its error.
Richer structure is then proposed in the same way, and tried against that plain model.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Vector
from ..core.record import record
from ..execution.resources import local_threads
from ..features.axes import Axes
from ..features.encodings import DateFeature
from ..features.schema import Features
from ..kernels.base import Kernel, Warp, unwarped
from ..kernels.radial import Frame, RadialKernel
from ..methods import METHODS
from ..methods.interface import Job, Sizes, Summary
from ..passes.rows import Rows
from ..request import Request
from ..stages import maps, trend
from .choose import sweep
from .choose.method_choice import Verdict, decide
from .constants import SAMPLE_BYTES, SAMPLE_ROWS
from .likeness import alike
from .problem import Problem, sensible_methods
from .propose.candidates import Proposals, at_likeliest_scale, propose
from .propose.peaks import are_followed, find_peaks
from .propose.tails import propose_warp
from .propose.terms import Terms
from .scales import Scales
from .structure import search
from .structure.search import Structure
from .structure.stating import Statement
from .tables.contest import Rival, has_no_rival, is_table, table_rival
from .validate import holdout
from .validate.calibration import Calibration
from .validate.windows import find_window


@record("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """``settings`` are those that were found, as ``DKRR`` takes them.

    ``summary`` is there if tuning made one.
    """

    settings: dict[str, Any]
    passes: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    calibration: Calibration = field(default_factory=Calibration)
    summary: Summary | None = None


def sample_rows(request: Request, sizes: Sizes) -> int:
    """How large a sample tuning wants."""
    staged = max(trend.SAMPLE_ROWS, maps.SAMPLE_ROWS) * bool(request.trend or request.fixed_map)
    return max(
        staged, 0 if request.is_complete else min(SAMPLE_ROWS, SAMPLE_BYTES // sizes.row_bytes)
    )


def choose(
    request: Request,
    methods: Sequence[str],
    features: Features,
    job: Job,
    groups: Rows | None = None,
) -> Choice:
    """Choose among ``methods``, which are those of the request that can run."""
    first, *others = sensible_methods([METHODS[name] for name in methods], job)
    if request.given_kernel(features) and request.lam and not others:
        return Choice({"method": first.name})
    job = _without_given_stages(request, features, job)
    with ThreadPoolExecutor(local_threads()) as pool:
        posed = partial(pose, request, methods, features, pool)
        tabular = is_table(problem := posed(job), features)
        if tabular and has_no_rival(problem, features):
            apart = holdout.whole_groups(problem, None, groups) if groups else None
            split = holdout.split(problem, None, problem.start.kernel.widths, False, apart)
            if rival := table_rival(problem, features, split):
                return _tabular(problem, rival, bool(groups))
        problem, proposals, passes = _proposed(problem)
        warps = () if request.sigma is None else features.metric(request.sigma)[1]
        if warp := propose_warp(problem, proposals, features.plain_columns.values()):
            problem, proposals, more = _proposed(posed(job.warped(warp)))
            warps, passes = (warp,), passes + more
        apart = holdout.whole_groups(problem, proposals.patches, groups) if groups else None
        split = holdout.split(
            problem, proposals.patches, proposals.metric, proposals.diffuse, apart
        )
        verdict = decide(problem, proposals, split)
        tried = tabular and split.held
        rival = table_rival(problem, features, split, warp, verdict.trial) if tried else None
        kinds = split.kinds(request.validation)
        rival = rival if rival and rival.beats(verdict.trial, kinds) else None
        if rival and not features.of_kind(DateFeature):  # whose cycles may gain more
            return _tabular(problem, rival, passes + bool(groups))
        window, best = None, None
        if problem.is_plain and problem.partitions == 1 and split.held and not problem.is_opaque:
            window = (
                None
                if groups or problem.fixed
                else find_window(problem, features, proposals.metric)
            )
            best = (
                search.plain_structure(problem, proposals, split, verdict, window)
                if window or request.is_free
                else None
            )
        if best and request.is_free:
            lines = [c for c in features.lines.values() if not (warp and c in warp.columns)]
            best = search.enriched(
                best,
                verdict.winner.estimate if verdict.found_pattern else proposals.candidates[0],
                features,
                lines,
                window.layering if window else None,
                bool(verdict.winner.method.summaries),
            )
    passes += bool(groups) + (window.passes if window else 0)
    if rival and (best is None or (not window and rival.beats(best.trial, kinds))):
        return _tabular(problem, rival, passes)
    statement = Statement(problem, features, warps)
    if best is None or best.is_plain:
        choice = _plain(statement, verdict, passes)
    else:
        verdict = search.verdict_on(best, verdict)
        choice = _rich(statement, verdict, best, passes)
    in_gaps = best.trial if best and window and problem.size < job.sizes.rows else None
    found = verdict.trial, in_gaps, verdict.representative, problem.scales.target_spread
    return replace(choice, calibration=Calibration.of(*found))


def _without_given_stages(request: Request, features: Features, job: Job) -> Job:
    """The kernel is tuned on what they leave."""
    if request.fixed_map:
        job = job.retargeted(
            maps.Residuals(maps.fit_map(job, request.fixed_map.resolved(features))[0])
        )
    if request.trend:
        rows, columns = job.data.survey.sample, features.lines_named(request.trend, "trend")
        terms = trend.LinearTerms.of(rows, columns, request.fit_intercept)
        job = job.retargeted(trend.Trend.of(terms, rows, None, 1.0).residuals)
    return job


def _tabular(problem: Problem, rival: Rival, passes: int) -> Choice:
    found = rival.trial, None, rival.representative, problem.scales.target_spread
    return Choice(rival.settings, int(passes), rival.notes, Calibration.of(*found))


def _plain(statement: Statement, verdict: Verdict, passes: int) -> Choice:
    (method, estimate, reason), problem = verdict.winner, statement.problem
    kernel, lam, summary = sweep.on_all_rows(
        problem, method, *problem.in_own_units(estimate, method)
    )
    request, notes = problem.request, {"reason": reason}
    settings = {"method": method.name, "lam": lam}
    if isinstance(request.kernel, str | None):
        notes |= _relevance(problem, statement.axes, kernel.widths)
        settings |= {"kernel": kernel.name}
        if request.sigma is None:
            settings |= {"sigma": statement.axes.sigma(kernel.widths, *statement.warps)}
    staged = request.trend or request.fixed_map  # the summary is then of other targets
    return Choice(settings, passes, notes, summary=None if staged else summary)


def _rich(statement: Statement, verdict: Verdict, best: Structure, passes: int) -> Choice:
    (method, estimate, reason), problem = verdict.winner, statement.problem
    if isinstance(best.estimate.kernel, Terms):
        kernel, lam = statement.kernel_and_lam(estimate)
        found = {"kernel": kernel, "lam": max(lam, method.least_lam)}
    else:
        found = _plain(statement, verdict, passes).settings
    found |= {"method": method.name, "refine": list(best.refine) or None}
    found |= {"trend": statement.names(best.trend)} if best.trend else {}
    found |= {"fixed_map": statement.fixed_map(best.mapping)} if best.mapping else {}
    finest = best.as_terms.kernel.parts[0].widths * problem.scales.spread
    notes = {"reason": reason} | _relevance(problem, statement.axes, finest)
    return Choice(found, passes, notes)


def like_targets(
    request: Request, methods: Sequence[str], features: Features, job: Job
) -> list[tuple[int, ...]]:
    """The job's targets, in sets that can share their settings."""
    count, given = job.data.survey.sample.y.shape[1], request.given_kernel(features)
    if request.loss:  # which weighs the rows differently for each
        return [(target,) for target in range(count)]
    if count == 1 or (request.lam and request.has_widths) or (given and not given.fused):
        return [tuple(range(count))]
    with ThreadPoolExecutor(local_threads()) as pool:
        problem = pose(request, methods, features, pool, job)
        return alike(problem, propose(problem, in_sample=True))


def pose(
    request: Request, methods: Sequence[str], features: Features, pool: Executor, job: Job
) -> Problem:
    """The problem in the coordinates that the user's kernel sees."""

    def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(pool.map(function, items))

    name, widths, fixed, warps = _given(request, features, job)
    job, owners = job.warped(*warps), features.owners
    if widths is not None and not isinstance(request.kernel, str | None):
        owners = np.arange(len(widths))
    sample = job.data.survey.telling.take(slice(sample_rows(request, job.sizes)))
    scales = Scales.of(sample, owners, fixed is not None, job.design.p != 2)
    allowed, kernel = [METHODS[name] for name in methods], (name, widths, fixed)
    return at_likeliest_scale(
        Problem(request, allowed, job, sample, *kernel, owners, in_parallel, scales)
    )


def _given(
    request: Request, features: Features, job: Job
) -> tuple[Any, Vector | None, Kernel | None, tuple[Warp, ...]]:
    """The kernel's name and widths, or else the whole of it, and the warps that come before it."""
    if (given := request.given_kernel(features)) is None:
        widths, warps = (None, ()) if request.sigma is None else features.metric(request.sigma)
        return request.kernel, widths, None, warps
    inner, warps = unwarped(given)
    if isinstance(inner, RadialKernel):
        return inner.name, inner.widths, None, warps
    if not given.fused:
        return None, None, given, ()
    frame = Frame.around(given, job.data.survey.sample.X)
    return None, frame.lifted.widths, frame.lifted, (frame.scale,)


def _proposed(problem: Problem) -> tuple[Problem, Proposals, int]:
    """The problem with its peaks, its candidates, and the passes that those took."""
    passes = 0
    if not (problem.is_exact or problem.is_opaque):
        peaks, passes = find_peaks(problem.job, problem.raw, problem.scales)
        if peaks and not are_followed(problem, propose(problem, in_sample=True), peaks):
            problem = replace(problem, peaks=peaks)
    proposals = propose(problem)
    return problem, proposals, passes + (proposals.patches is not None)


def _relevance(problem: Problem, features: Axes, widths: Vector) -> dict[str, Any]:
    """Each feature's spread, in widths."""
    varies = np.bincount(features.owners, np.ptp(problem.raw.X, axis=0)) > 0
    first = np.unique(features.owners, return_index=True)[1]
    values = (problem.scales.spread / widths)[first] * varies
    return {"relevance": dict(zip(features.width_names, values.tolist(), strict=True))}
