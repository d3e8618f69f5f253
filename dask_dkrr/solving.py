"""The outer loop: least-squares fits by the chosen method, reweighted until the loss is least."""

from dataclasses import replace

import numpy as np

from .execution.resources import factoring
from .methods import METHODS
from .methods.interface import Fit, Job, Source
from .observations.losses import Loss, Reweighting
from .observations.noise import Noise
from .passes.survey import survey
from .storage.parts import discard_parts
from .tuning.choice import Choice

MOST_ROUNDS = 30
SETTLED = 1e-3  # a round that moves the fit by this share of the noise is the last
WATCHED_ROWS = 2000


def solve(job: Job, choice: Choice, loss: Loss | None) -> tuple[Fit, Noise]:
    summarised = replace(job, data=replace(job.data, summary=choice.summary))
    fit = job.workspace.once(METHODS[choice.method].fit, summarised, choice.kernel, choice.lam)
    noise = _noise(job, choice, fit)
    if loss is not None:
        fit = _reweighted(job, choice, loss, fit, float(np.sqrt(noise.mean_square[0])))
    return fit, noise.at_level(fit.level)


def _noise(job: Job, choice: Choice, fit: Fit) -> Noise:
    """From held-out rows if tuning had them, and else from the fit's own."""
    if choice.noise is not None:
        return choice.noise
    if fit.amplitude is not None:
        return Noise.of_amplitude(fit.amplitude, fit.level)
    with factoring(int(fit.model.entries_per_prediction) * (fit.leverage < 1)):
        evidence = fit.model, choice.kernel, job.data.survey.sample, fit.level, fit.leverage
        return job.workspace.once(Noise.in_sample, *evidence)


def _reweighted(job: Job, choice: Choice, loss: Loss, fit: Fit, noise: float) -> Fit:
    whole, workspace, superseded = job.data.survey, job.workspace, []
    watched = whole.sample.X[:WATCHED_ROWS]
    for _ in range(MOST_ROUNDS):
        rows = job.data.rows.then(Reweighting(loss, fit.model, noise))
        work = survey(rows, whole.sample.size, job.design.seed)
        found = workspace.reduce("Reweighting", work, job.resources)
        if not found.size:
            raise ValueError("The loss gives every row zero weight. Widen it, or use 'squared'.")
        working = replace(job, data=Source(rows, found))
        lam = choice.lam * whole.weight / found.weight  # the same penalty beside the same loss
        last, fit = fit, workspace.once(METHODS[choice.method].fit, working, choice.kernel, lam)
        fit = replace(fit, passes=last.passes + 1 + fit.passes)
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
    return fit
