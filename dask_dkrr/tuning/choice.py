"""What to fit: the user's settings as they are, and the rest from tuning.

Likelihood proposes widths and noise for each kernel. Rows are held out to validate them: quick
errors choose among the kernels, and real fits to the sample choose the method and give its error.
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
from ..features.schema import Features
from ..kernels.base import Kernel, Warp, unwarped
from ..kernels.radial import Frame, RadialKernel
from ..methods import METHODS
from ..methods.interface import Job, Sizes, Summary
from ..observations.noise import Noise
from ..request import Request
from .choose import sweep
from .choose.method_choice import Verdict, decide
from .constants import FEWEST_CALIBRATION_ROWS, SAMPLE_BYTES, SAMPLE_ROWS
from .likeness import alike
from .problem import Problem, sensible_methods
from .propose.candidates import Proposals, at_likeliest_scale, propose
from .propose.peaks import find_peaks
from .propose.tails import propose_warp
from .scales import Scales
from .validate import holdout
from .validate.trials import HeldOut


@record("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """``noise`` is there if held-out rows showed it, and ``summary`` if tuning made one."""

    method: str
    kernel: Kernel
    lam: float
    passes: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, Vector] = field(default_factory=dict)
    held_out: HeldOut | None = None
    noise: Noise | None = None
    summary: Summary | None = None


def sample_rows(request: Request, sizes: Sizes) -> int:
    """How large a sample tuning wants."""
    return 0 if request.is_complete else min(SAMPLE_ROWS, SAMPLE_BYTES // sizes.row_bytes)


def choose(request: Request, methods: Sequence[str], features: Features, job: Job) -> Choice:
    """Choose among ``methods``, which are those of the request that can run."""
    given, (first, *others) = (
        request.given_kernel(features),
        sensible_methods([METHODS[name] for name in methods], job),
    )
    if given and request.lam and not others:
        return Choice(first.name, given, request.lam)
    with ThreadPoolExecutor(local_threads()) as pool:
        posed = partial(pose, request, methods, features, pool)
        problem, proposals, passes = _proposed(posed(job))
        warps = () if request.sigma is None else features.metric(request.sigma)[1]
        if warp := propose_warp(problem, proposals, features.plain_columns.values()):
            problem, proposals, more = _proposed(posed(job.warped(warp)))
            warps, passes = (warp,), passes + more
        split = holdout.split(problem, proposals.patches, proposals.metric, proposals.diffuse)
        verdict = decide(problem, proposals, split)

    method, estimate, reason = verdict.winner
    kernel, lam, summary = sweep.on_all_rows(
        problem, method, *problem.in_own_units(estimate, method)
    )
    named = isinstance(request.kernel, str | None)
    notes = {"reason": reason} | (_relevance(problem, features, kernel) if named else {})
    choice = Choice(
        method.name, given or kernel.warped(*warps), lam, passes, notes, summary=summary
    )
    return _with_errors(choice, verdict, problem.scales.target_spread)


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
        problem = replace(problem, peaks=peaks)
    proposals = propose(problem)
    return problem, proposals, passes + (proposals.patches is not None)


def _relevance(problem: Problem, features: Features, kernel: RadialKernel) -> dict[str, Any]:
    """Each feature's spread, in widths."""
    varies = np.bincount(features.owners, np.ptp(problem.raw.X, axis=0)) > 0
    first = np.unique(features.owners, return_index=True)[1]
    values = (problem.scales.spread / kernel.widths)[first] * varies
    return {"relevance": dict(zip(features.width_names, values.tolist(), strict=True))}


def _with_errors(choice: Choice, verdict: Verdict, target_spread: Vector) -> Choice:
    trial = verdict.trial
    choice = replace(choice, errors={k: rms * target_spread for k, rms in trial.errors().items()})
    if trial.variance is None:
        return choice
    observed = trial.held["random"].y * target_spread
    residuals, surface = trial.residuals["random"] * target_spread, trial.variance()
    noise = Noise.covering(residuals, surface, trial.noise)
    held_out = HeldOut(observed, observed - residuals, np.sqrt(noise.variance(surface)))
    trusted = verdict.representative and len(observed) >= FEWEST_CALIBRATION_ROWS
    return replace(choice, held_out=held_out, noise=noise if trusted else None)
