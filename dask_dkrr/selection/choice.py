"""What to fit: the user's settings as they are, and the rest from tuning."""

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
from . import sweep
from .request import Request
from .trials import HeldOut
from .tuner import Tuner

SAMPLE_ROWS = 2**16
SAMPLE_BYTES = 2**25
FEWEST_CALIBRATION_ROWS = 20


@dataclass(frozen=True, eq=False)
class Choice:
    """``calibration`` is an amplitude and a noise variance; ``fit`` is there if tuning made it."""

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
        assert request.kernel is not None
        assert request.lam is not None
        if callable(request.kernel):
            return Choice(methods[0], CallableKernel(request.kernel), request.lam)
        assert widths is not None
        return Choice(methods[0], RadialKernel(request.kernel, widths), request.lam)

    sample = job.data.survey.sample.take(slice(sample_rows(request, job.sizes)))
    with ThreadPoolExecutor(local_threads()) as pool:
        tuner = Tuner(request, methods, job, sample, widths, features.owners, partial(_map, pool))
        verdict = tuner.run()
    kernel, lam = tuner.in_own_units(verdict.estimate, verdict.method)
    choice = Choice(verdict.method, kernel, lam, tuner.passes, {"reason": verdict.reason})
    if verdict.method == "fourier" and job.data.survey.size > sample.size:
        kernel, lam, fit = sweep.on_all_rows(job, kernel, lam, widths is None, request.lam is None)
        choice = replace(choice, kernel=kernel, lam=lam, fit=fit)
    if isinstance(kernel, RadialKernel):
        varies = np.bincount(features.owners, np.ptp(sample.X, axis=0)) > 0
        first = np.unique(features.owners, return_index=True)[1]
        relevance = (tuner.scales.spread / kernel.widths)[first] * varies
        choice.notes["relevance"] = dict(zip(features.width_names, relevance.tolist(), strict=True))

    trial, spread = verdict.trial, tuner.scales.target_spread
    choice = replace(choice, errors={kind: rms * spread for kind, rms in trial.errors().items()})
    if trial.variance is None:
        return choice
    observed, residuals = trial.held["random"].y * spread, trial.residuals["random"] * spread
    amplitude, noise = calibrate(residuals, trial.variance, trial.noise)
    held_out = HeldOut(observed, observed - residuals, np.sqrt(trial.variance[:, None] * amplitude))
    trusted = verdict.representative and len(observed) >= FEWEST_CALIBRATION_ROWS
    return replace(choice, held_out=held_out, calibration=(amplitude, noise) if trusted else None)


def _map(
    pool: ThreadPoolExecutor, function: Callable[[Any], Any], items: Iterable[Any]
) -> list[Any]:
    with blas.threads(1):
        return list(pool.map(function, items))
