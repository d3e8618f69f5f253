"""The final fit: least squares, reweighted until the loss is least, and its error bars."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..execution.resources import factoring
from ..kernels.base import Kernel
from ..kernels.formulas import formulas_of
from ..methods import METHODS
from ..methods.interface import Fit, Job
from ..observations.corrections import Logarithm, varying_noise
from ..observations.designs import between_levels
from ..observations.losses import Loss, Reweighting
from ..observations.noise import Noise
from ..observations.roughness import ECHOES, Probes
from ..stages.component import Component
from ..stages.maps import Mapped
from ..stages.trend import Trend, Trended
from ..storage.parts import discard_parts
from .cleaning import Cleaned, Setting

MOST_ROUNDS = 30
SETTLED = 1e-3  # a round that moves the fit by this share of the noise is the last
WATCHED_ROWS = 2000


class Solved(NamedTuple):
    fit: Fit
    noise: Noise
    trend: Trend | None


def solve(cleaned: Cleaned) -> Solved:
    setting, found, request = cleaned.setting, cleaned.inspected, cleaned.setting.request
    job, weighting, weight = cleaned.job, None, cleaned.job.data.survey.weight
    if found and request.has_local_error_bars and not request.has_errors:
        rows = found.neighbourhood(found.findings.bad.position)
        weighting = varying_noise(found.findings.probes, *rows)
    if job is setting.job:  # else tuning's summary is of other rows
        job = replace(job, data=replace(job.data, summary=setting.choice.summary))
    job = setting.anomalies(job.resurveyed(weighting) if weighting else job)
    gained = job.data.survey.weight / weight
    solved = _least_squares(setting, job, gained, setting.choice.calibration.noise)
    if isinstance(request.loss, Loss):
        solved = _reweighted(setting, job, request.loss, solved, gained)
    (fit, noise, trend), share = solved, cleaned.weighty_share
    noise = replace(noise, level=noise.level * share, mean_square=noise.mean_square * share)
    if found and request.has_local_error_bars:
        noise = noise.following(_probes(cleaned), anchored=not setting.is_like_cells)
        if setting.is_small:
            noise = between_levels(
                noise, setting.kernel, found.sample.at(job.data.survey.sample.position)
            )
    if weighting:
        fit, noise = replace(fit, passes=fit.passes + 1), replace(noise, weighting=weighting.scale)
    fixed, passes = setting.mapped
    if fixed:
        ratio = np.mean(fixed.amplitude / np.where(noise.amplitude > 0, noise.amplitude, np.inf))
        fit = replace(fit, model=Mapped(fit.model, fixed, float(ratio)), passes=fit.passes + passes)
    return Solved(fit, noise, trend)


def component(cleaned: Cleaned, solved: Solved, targets: tuple[int, ...]) -> Component:
    setting, found, survey = cleaned.setting, cleaned.inspected, cleaned.job.data.survey
    roughness, logarithm = found.roughness if found else None, None
    if not solved.noise.needs_roughness:
        discard_parts(roughness)
        roughness = None
    if cleaned.in_logs:
        logarithm = Logarithm(survey.moments.variance)
    floor = np.where(cleaned.least >= 0, 0, -np.inf)
    made = Component(
        targets,
        setting.intercept,
        solved.fit.model,
        solved.noise,
        None,
        roughness,
        logarithm,
        floor,
    )
    if found and setting.request.has_local_error_bars and _is_rough(cleaned, solved):
        made = replace(made, bounds=survey.target_range + setting.intercept)
    if not (logarithm and found):
        return made
    X, y, _, predicted, surface, near, in_hole, _ = _probes(cleaned)
    variances = (
        solved.noise.amplitudes(X, predicted, surface, near)
        * (surface + solved.noise.level)[:, None]
    )
    factor = ~in_hole @ np.exp(y) / (~in_hole @ logarithm.mean(predicted, variances))
    # The misses of all rows sum to nothing, so what those of the probes sum to is chance.
    factor /= np.exp(np.mean((y - predicted)[~in_hole], axis=0))
    return replace(made, logarithm=replace(logarithm, factor=factor))


def _is_rough(cleaned: Cleaned, solved: Solved) -> bool:
    """The roughest kernel follows no slopes: it leaves the rows' range only where they clash."""
    formulas, beneath = formulas_of(cleaned.setting.kernel.form.profile), cleaned.setting.beneath
    return all(each.smoothness < 1 for each in formulas) and not (beneath.map or solved.trend)


def _probes(cleaned: Cleaned) -> Probes:
    """As the finished model will see them."""
    assert cleaned.inspected
    probes, survey = cleaned.inspected.findings.probes, cleaned.job.data.survey
    if not (cleaned.setting.is_like_cells or cleaned.setting.is_exact):
        scale = cleaned.setting.lam * survey.weight / cleaned.inspected.plan.ridge
        probes = _of_trial(cleaned) or probes._replace(surface=probes.surface * scale)
    beneath, w = (
        cleaned.setting.beneath.predict(probes.X),
        probes.w * cleaned.weighty_share * survey.size / survey.weight,
    )
    return probes._replace(y=probes.y + beneath, predicted=probes.predicted + beneath, w=w)


def _of_trial(cleaned: Cleaned) -> Probes | None:
    """Small cells only hint at this method's misses, so take those of tuning's held-out rows."""
    found, misses = cleaned.inspected, cleaned.setting.choice.calibration.misses
    if not (found and misses):
        return None
    misses = misses.take(np.argsort(misses.position))
    rows = found.sample.at(np.setdiff1d(misses.position, found.findings.bad.position))
    if rows.size < misses.size / 2:  # they come from dense patches
        return None
    variance, residuals, _, _ = misses.take(misses.position.searchsorted(rows.position))
    surface = variance[:, 0] * cleaned.setting.lam * cleaned.job.data.survey.size
    near, in_hole = found.roughness(rows.X, ECHOES), np.zeros(rows.size, bool)
    return Probes(*rows[:3], rows.y - residuals, surface, near, in_hole, rows.position)


def _least_squares(setting: Setting, job: Job, gained: float, noise: Noise | None) -> Solved:
    """One fit of the trend and the kernel, to rows whose weights have ``gained`` by a factor.

    ``noise`` is that of held-out rows, if tuning had them.
    """
    lam, count = setting.lam / gained, len(setting.intercept)  # the same penalty as before
    if trend := setting.trend(job, lam):
        job = job.retargeted(trend.working_rows)
    fit = job.workspace.once(METHODS[setting.request.methods[0]].fit, job, setting.kernel, lam)
    if noise is None:
        own = _own_noise(setting.kernel, job, fit)
        noise = Noise(own.amplitude[:count], own.level * gained, own.mean_square[:count] * gained)
    model = Trended(fit.model, trend) if trend else fit.model
    return Solved(replace(fit, model=model), noise.at_level(fit.level * gained), trend)


def _own_noise(kernel: Kernel, job: Job, fit: Fit) -> Noise:
    if fit.amplitude is not None:
        return Noise.of_amplitude(fit.amplitude, fit.level)
    with factoring(int(fit.model.entries_per_prediction) * (fit.leverage < 1)):
        evidence = fit.model, kernel, job.data.survey.sample, fit.level, fit.leverage
        return job.workspace.once(Noise.in_sample, *evidence)


def _reweighted(setting: Setting, job: Job, loss: Loss, solved: Solved, gained: float) -> Solved:
    fit, noise = solved.fit, float(np.sqrt(solved.noise.mean_square[0]))
    whole, superseded = job.data.survey, []
    watched = whole.sample.X[:WATCHED_ROWS]
    for _ in range(MOST_ROUNDS):
        working = job.resurveyed(Reweighting(loss, fit.model, noise))
        if not (found := working.data.survey).size:
            raise ValueError("The loss gives every row zero weight. Widen it, or use 'squared'.")
        last, factor = fit, gained * found.weight / whole.weight
        solved = _least_squares(setting, working, factor, solved.noise)
        fit = replace(solved.fit, passes=last.passes + 1 + solved.fit.passes)
        moved = np.std(fit.model.predict(watched) - last.model.predict(watched), mean=0)
        superseded.append(last.model)
        while superseded and not job.workspace.durable:  # a later run would retrace the rounds
            discard_parts(superseded.pop())
        if moved <= SETTLED * noise:
            break
    else:
        message = f"The fit still moved by {moved:.2g} after {MOST_ROUNDS} rounds of its loss."
        fit = replace(fit, warnings=(*fit.warnings, RuntimeWarning(message)))
    discard_parts(superseded)
    return solved._replace(fit=fit)
