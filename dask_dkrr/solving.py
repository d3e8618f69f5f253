"""The outer loop: a fixed map, a trend, and least squares reweighted until the loss is least."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .execution.resources import factoring
from .features.axes import Axes
from .kernels.base import Kernel
from .methods import METHODS
from .methods.interface import Fit, Job, Source
from .observations.losses import Loss, Reweighting
from .observations.noise import Noise
from .passes.survey import survey
from .request import Request
from .stages.maps import Map, Mapped, Residuals, fit_map
from .stages.trend import LinearTerms, Trend, Trended, telling_rows
from .storage.parts import discard_parts
from .tuning.choice import Choice

MOST_ROUNDS = 30
SETTLED = 1e-3  # a round that moves the fit by this share of the noise is the last
WATCHED_ROWS = 2000


class Solved(NamedTuple):
    """A fit, and the parts of its model."""

    fit: Fit
    noise: Noise
    kernel: Kernel
    trend: Trend | None
    map: Map | None


@dataclass(frozen=True, eq=False)
class _LeastSquares:
    """One weighted fit of the trend and the kernel."""

    request: Request
    kernel: Kernel
    trending: tuple[int, ...]

    def __call__(self, job: Job, lam: float, noise: Noise | None) -> Solved:
        """``noise`` is that of held-out rows, if tuning had them."""
        trend, count = None, job.data.survey.sample.y.shape[1]
        if self.trending:
            rows = telling_rows(job.data.survey.sample, self.kernel)
            terms = LinearTerms.of(rows, self.trending, self.request.fit_intercept)
            trend = job.workspace.once(
                Trend.of, terms, rows, self.kernel, lam * job.data.survey.weight
            )
            job = job.retargeted(trend.working_rows)
        fit = job.workspace.once(METHODS[self.request.methods[0]].fit, job, self.kernel, lam)
        noise = (noise or self._own_noise(job, fit)).of_first(count).at_level(fit.level)
        fit = replace(fit, model=Trended(fit.model, trend)) if trend else fit
        return Solved(fit, noise, self.kernel, trend, None)

    def _own_noise(self, job: Job, fit: Fit) -> Noise:
        if fit.amplitude is not None:
            return Noise.of_amplitude(fit.amplitude, fit.level)
        with factoring(int(fit.model.entries_per_prediction) * (fit.leverage < 1)):
            evidence = fit.model, self.kernel, job.data.survey.sample, fit.level, fit.leverage
            return job.workspace.once(Noise.in_sample, *evidence)


def solve(job: Job, request: Request, choice: Choice, axes: Axes) -> Solved:
    request = request.completed(choice.settings)
    kernel, lam, fixed = request.given_kernel(axes), request.lam, None
    assert kernel
    assert lam
    job = replace(job, design=request.design, data=replace(job.data, summary=choice.summary))
    if request.fixed_map:
        fixed, passes = fit_map(job, request.fixed_map.resolved(axes))
        job = job.retargeted(Residuals(fixed))
    trending = axes.lines_named(request.trend, "trend") if request.trend else ()
    job, least_squares = job.lifted(kernel), _LeastSquares(request, kernel, trending)
    solved = least_squares(job, lam, choice.calibration.noise)
    if request.loss is not None:
        solved = _reweighted(job, least_squares, lam, request.loss, solved)
    if fixed is None:
        return solved
    fit, amplitude = solved.fit, solved.noise.amplitude
    weight = float(np.mean(fixed.amplitude / np.where(amplitude > 0, amplitude, np.inf)))
    fit = replace(fit, model=Mapped(fit.model, fixed, weight), passes=fit.passes + passes)
    return solved._replace(fit=fit, map=fixed)


def _reweighted(
    job: Job, least_squares: _LeastSquares, lam: float, loss: Loss, solved: Solved
) -> Solved:
    fit, noise = solved.fit, float(np.sqrt(solved.noise.mean_square[0]))
    whole, workspace, superseded = job.data.survey, job.workspace, []
    watched = whole.sample.X[:WATCHED_ROWS]
    for _ in range(MOST_ROUNDS):
        rows = job.data.rows.then(Reweighting(loss, fit.model, noise))
        work = survey(rows, whole.sample.size, job.design.seed)
        found = workspace.reduce("Reweighting", work, job.resources)
        if not found.size:
            raise ValueError("The loss gives every row zero weight. Widen it, or use 'squared'.")
        working = replace(job, data=Source(rows, found))
        # The same penalty beside the same loss.
        last, solved = fit, least_squares(working, lam * whole.weight / found.weight, solved.noise)
        fit = replace(solved.fit, passes=last.passes + 1 + solved.fit.passes)
        moved = np.std(fit.model.predict(watched) - last.model.predict(watched), mean=0)
        superseded.append(last.model)
        while superseded and not workspace.durable:  # a later run would retrace the rounds
            discard_parts(superseded.pop())
        if moved <= SETTLED * noise:
            break
    else:
        message = f"The fit still moved by {moved:.2g} after {MOST_ROUNDS} rounds of its loss."
        fit = replace(fit, warnings=(*fit.warnings, RuntimeWarning(message)))
    discard_parts(superseded)
    return solved._replace(fit=fit)
