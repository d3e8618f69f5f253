"""A plain search for the widths and lam, on the held-out error of the averaged predictor."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.schema import Features
from ..methods.average import USUAL_ROWS
from ..methods.interface import Job
from ..methods.local import LocalSolver
from ..numerics.arrays import Block
from ..numerics.basis import Basis
from ..numerics.kernels import CallableKernel, Kernel, RadialKernel
from .request import Request

SAMPLE_ROWS = 20_000
HELD_OUT_ROWS = 2000
TRAINING_ROWS = 4000


@dataclass(frozen=True)
class Choice:
    method: str
    kernel: Kernel
    lam: float
    notes: dict[str, Any] = field(default_factory=dict)


def needs_tuning(request: Request) -> bool:
    return request.lam is None or (request.sigma is None and not callable(request.kernel))


def choose(request: Request, features: Features, job: Job) -> Choice:
    sample = job.data.survey.sample
    if request.sigma is not None:
        widths = features.widths(request.sigma)
    else:
        spread = sample.X.std(axis=0)
        widths = np.where(np.ptp(sample.X, axis=0) > 0, spread, 1.0) * math.sqrt(len(spread))

    def settings(point: tuple[float, float]) -> tuple[Kernel, float]:
        lam = request.lam or 10 ** point[1] / job.data.survey.size
        if callable(request.kernel):
            return CallableKernel(request.kernel), lam
        return RadialKernel(request.kernel or "gaussian", widths * 2 ** point[0]), lam

    best = (0.0, -1.0)
    if not needs_tuning(request) or sample.size < 5:
        return Choice("average", *settings(best))
    error = functools.cache(lambda point: _held_out_error(job, *settings(point)))
    free = [request.sigma is None and not callable(request.kernel), request.lam is None]
    for step in (2.0, 1.0, 0.5):
        moves = [
            (sign * step * (axis == 0), sign * step * (axis == 1))
            for axis in (0, 1)
            if free[axis]
            for sign in (-1, 1)
        ]
        while True:
            around = [
                (best[0] + a, best[1] + b)
                for a, b in moves
                if abs(best[0] + a) < 13 and abs(best[1] + b) < 9
            ]
            if error(better := min(around, key=error)) >= 0.999 * error(best):
                break
            best = better
    return Choice("average", *settings(best))


def _held_out_error(job: Job, kernel: Kernel, lam: float) -> float:
    """Fit a few partitions of the real size, and extrapolate to the real number of them."""
    survey, design = job.data.survey, job.design
    held = survey.sample.take(slice(min(HELD_OUT_ROWS, survey.sample.size // 5)))
    rest: Block = survey.sample.take(slice(held.size, None))
    total = job.sizes.chunks if design.partitions == "chunks" else design.partitions
    total = min(total or math.ceil(survey.size / USUAL_ROWS), rest.size)
    rows = min(USUAL_ROWS, (survey.size - held.size) // total)
    count = min(total, max(2, min(16, TRAINING_ROWS // rows)), rest.size // rows)
    basis = Basis.spanning(kernel, rest.X[: design.n_basis]) if design.n_basis else None
    solver, bounds = LocalSolver(kernel, lam, design.p, basis), np.array([0, rows])
    parts = (rest.take(slice(i * rows, (i + 1) * rows)) for i in range(count))
    guesses = np.array([solver.average((part, bounds)).predict(held.X) for part in parts])
    squares = (guesses.mean(axis=0) - held.y) ** 2
    if count > 1:
        squares -= guesses.var(axis=0, ddof=1) * (1 / count - 1 / total)
    return float(np.mean(held.w @ squares / np.maximum(survey.moments.variance, 1e-300)))
