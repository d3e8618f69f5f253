"""What to fit: the user's settings as they are, and the rest from tuning.

Likelihood proposes widths and noise for each kernel, quick held-out errors choose among them, and
real fits to the sample choose the method and measure its errors.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..data.schema import Features
from ..execution import blas
from ..execution.resources import local_threads
from ..methods.interface import Fit, Job, Sizes
from ..numerics.arrays import Vector
from ..numerics.kernels import CallableKernel, Kernel, RadialKernel
from ..numerics.spread import calibrate
from . import holdout, sweep
from .finals import Verdict, decide
from .problem import Problem
from .proposals import propose
from .request import Request
from .trials import HeldOut

SAMPLE_ROWS = 2**16
SAMPLE_BYTES = 2**25
FEWEST_CALIBRATION_ROWS = 20


@dataclass(frozen=True, eq=False)
class Choice:
    """``fit`` is there if tuning made it.

    ``calibration`` is the variance that the model's own noise stands for, and that of the data's.
    """

    method: str
    kernel: Kernel
    lam: float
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
    widths = None if request.sigma is None else features.widths(request.sigma)
    if request.is_complete:
        return _as_given(request, widths)
    sample = job.data.survey.sample.take(slice(sample_rows(request, job.sizes)))
    with ThreadPoolExecutor(local_threads()) as pool:
        problem = Problem(
            request, methods, job, sample, widths, features.owners, partial(_map, pool)
        )
        proposals = propose(problem)
        split = holdout.split(
            problem.sample, proposals.patches, proposals.metric, job.design.seed, proposals.diffuse
        )
        verdict = decide(problem, proposals, split)

    (method, estimate, reason), fit = verdict.winner, None
    kernel, lam = problem.in_own_units(estimate, method)
    if method == "fourier" and problem.is_sampled:
        kernel, lam, fit = sweep.on_all_rows(job, kernel, lam, widths is None, request.lam is None)
    notes = {"reason": reason} | _relevance(problem, features, kernel)
    choice = Choice(method, kernel, lam, int(proposals.patches is not None), notes, fit=fit)
    return _with_errors(choice, verdict, problem.scales.target_spread)


def _as_given(request: Request, widths: Vector | None) -> Choice:
    assert request.kernel is not None
    assert request.lam is not None
    if callable(request.kernel):
        return Choice(request.methods[0], CallableKernel(request.kernel), request.lam)
    assert widths is not None
    return Choice(request.methods[0], RadialKernel(request.kernel, widths), request.lam)


def _map(
    pool: ThreadPoolExecutor, function: Callable[[Any], Any], items: Iterable[Any]
) -> list[Any]:
    with blas.threads(1):
        return list(pool.map(function, items))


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
    amplitude, noise = calibrate(residuals, trial.variance, trial.noise)
    held_out = HeldOut(observed, observed - residuals, np.sqrt(trial.variance[:, None] * amplitude))
    trusted = verdict.representative and len(observed) >= FEWEST_CALIBRATION_ROWS
    return replace(
        choice, held_out=held_out, calibration=(amplitude * trial.noise, noise) if trusted else None
    )
