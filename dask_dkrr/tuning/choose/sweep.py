"""Trying wider kernels and other lams on all rows, from a summary that one pass makes."""

from dataclasses import replace
from typing import Any

from ...core.arrays import Vector
from ...methods.interface import Method, Summary
from ..constants import SWEPT_HELD_ROWS, SWEPT_LAM_STEP, SWEPT_SUMMARY, SWEPT_WIDENING
from ..problem import Problem
from ..validate.validators import gain, losses


def on_all_rows(
    problem: Problem, method: Method, kernel: Any, lam: float
) -> tuple[Any, float, Summary | None]:
    """The best of a few settings near these, and the summary, which also serves the final fit."""
    job, free, survey = problem.job, problem.likelihood, problem.job.data.survey
    lowest = max(lam / SWEPT_LAM_STEP, method.least_lam) if free.free_noise else lam
    rivals = [(kernel, lowest), (kernel, lam * SWEPT_LAM_STEP)] * free.free_noise
    if free.free_widths:
        rivals.insert(0, (replace(kernel, widths=kernel.widths * SWEPT_WIDENING), lam))
    settings = kernel, lam, SWEPT_WIDENING if free.free_widths else 1.0, lam / lowest
    if not (method.summaries and problem.is_sampled and rivals):
        return kernel, lam, None
    if method.summaries.size(survey, *settings) > SWEPT_SUMMARY:
        return kernel, lam, None
    summary, held = (
        method.summaries.make(job, *settings),
        survey.sample.take(slice(SWEPT_HELD_ROWS)),
    )
    residuals = summary.residuals(held, survey)

    def held_out(kernel: Any, lam: float) -> Vector | None:
        found = residuals(kernel, lam)
        return None if found is None else losses(found, held.w)

    best, least = (kernel, lam), held_out(kernel, lam)
    for rival in rivals:
        loss = held_out(*rival)
        if loss is not None and (least is None or gain(loss, least) > 0):
            best, least = rival, loss
    return *best, summary
