"""What to fit: the user's settings as they are, and the rest from tuning.

Likelihood proposes widths and noise for each kernel, quick held-out errors choose among them, and
real fits to the sample choose the method and measure its errors.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.schema import Features
from ..execution.resources import local_threads
from ..methods.interface import Fit, Job, Sizes
from ..numerics.arrays import Vector
from ..numerics.kernels import CallableKernel, Kernel, RadialKernel
from ..numerics.record import record
from ..numerics.spread import calibrate
from ..numerics.taper import Taper
from . import holdout, sweep
from .finals import Verdict, decide
from .likeness import alike
from .peaks import find_peaks
from .problem import Problem, sensible_methods
from .proposals import at_likeliest_scale, propose
from .request import Request
from .scales import Scales
from .tails import choose_taper
from .trials import HeldOut

SAMPLE_ROWS = 2**16
SAMPLE_BYTES = 2**25
FEWEST_CALIBRATION_ROWS = 20


@record("choice")
@dataclass(frozen=True, eq=False)
class Choice:
    """``fit`` is there if tuning made it.

    ``calibration`` is the variance that the model's own noise stands for, and that of the data's.
    """

    method: str
    kernel: Kernel
    lam: float
    taper: Taper | None = None
    passes: int = 0
    notes: dict[str, Any] = field(default_factory=dict)
    errors: dict[str, Vector] = field(default_factory=dict)
    held_out: HeldOut | None = None
    calibration: tuple[Vector, Vector] | None = None
    fit: Fit | None = None


def sample_rows(request: Request, sizes: Sizes) -> int:
    """How large a sample tuning wants."""
    return 0 if request.is_complete else min(SAMPLE_ROWS, SAMPLE_BYTES // sizes.row_bytes)


def choose(request: Request, methods: Sequence[str], features: Features, job: Job) -> Choice:
    """Choose among ``methods``, which are those of the request that can run."""
    widths, taper = (None, None) if request.sigma is None else features.metric(request.sigma)
    if given := _as_given(request, methods, job, widths, taper):
        return given
    with ThreadPoolExecutor(local_threads()) as pool:
        problem, passes = _posed(request, methods, features, job.tapered(taper), pool)
        proposals = propose(problem)
        passes += proposals.patches is not None
        if better := choose_taper(problem, proposals, features.plain_columns.values()):
            taper = better
            problem, more = _posed(request, methods, features, job.tapered(taper), pool)
            proposals = propose(problem)
            passes += more + (proposals.patches is not None)
        split = holdout.split(problem, proposals.patches, proposals.metric, proposals.diffuse)
        verdict = decide(problem, proposals, split)

    (method, estimate, reason), fit = verdict.winner, None
    kernel, lam = problem.in_own_units(estimate, method)
    if method == "fourier" and problem.is_sampled:
        free = widths is None, request.lam is None
        kernel, lam, fit = sweep.on_all_rows(problem.job, kernel, lam, *free)
    notes = {"reason": reason} | _relevance(problem, features, kernel)
    choice = Choice(method, kernel, lam, taper, passes, notes, fit=fit)
    return _with_errors(choice, verdict, problem.scales.target_spread)


def like_targets(
    request: Request, methods: Sequence[str], features: Features, job: Job
) -> list[tuple[int, ...]]:
    """The job's targets, in sets that can share their settings."""
    count = job.data.survey.sample.y.shape[1]
    fixed = request.lam is not None and request.sigma is not None
    if count == 1 or fixed or callable(request.kernel):
        return [tuple(range(count))]
    with ThreadPoolExecutor(local_threads()) as pool:
        taper = None if request.sigma is None else features.metric(request.sigma)[1]
        problem = _problem(request, methods, features, job.tapered(taper), pool)
        return alike(problem, propose(problem, in_sample=True))


def _problem(
    request: Request, methods: Sequence[str], features: Features, job: Job, pool: Executor
) -> Problem:
    def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(pool.map(function, items))

    widths = None if request.sigma is None else features.metric(request.sigma)[0]
    sample = job.data.survey.telling.take(slice(sample_rows(request, job.sizes)))
    scales = Scales.of(sample, features.owners, callable(request.kernel), job.design.p != 2)
    posed = request, methods, job, sample, widths, features.owners, in_parallel, scales
    return at_likeliest_scale(Problem(*posed))


def _posed(
    request: Request, methods: Sequence[str], features: Features, job: Job, pool: Executor
) -> tuple[Problem, int]:
    """The problem with its peaks, and the passes that those took."""
    problem = _problem(request, methods, features, job, pool)
    if problem.is_exact or callable(request.kernel):
        return problem, 0
    peaks, passes = find_peaks(job, problem.raw, problem.scales)
    return replace(problem, peaks=peaks), passes


def _as_given(
    request: Request, methods: Sequence[str], job: Job, widths: Vector | None, taper: Taper | None
) -> Choice | None:
    """The choice, if the settings and the number of rows leave none to make."""
    method, *others = sensible_methods(methods, job)
    if others or request.kernel is None or request.lam is None:
        return None
    if callable(request.kernel):
        return Choice(method, CallableKernel(request.kernel), request.lam)
    if widths is None:
        return None
    return Choice(method, RadialKernel(request.kernel, widths), request.lam, taper)


def _relevance(problem: Problem, features: Features, kernel: Kernel) -> dict[str, Any]:
    """Each feature's spread, in widths."""
    if not isinstance(kernel, RadialKernel):
        return {}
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
    residuals = trial.residuals["random"] * target_spread
    variance = trial.variance()
    amplitude, noise = calibrate(residuals, variance, trial.noise)
    held_out = HeldOut(observed, observed - residuals, np.sqrt(variance[:, None] * amplitude))
    trusted = verdict.representative and len(observed) >= FEWEST_CALIBRATION_ROWS
    return replace(
        choice, held_out=held_out, calibration=(amplitude * trial.noise, noise) if trusted else None
    )
