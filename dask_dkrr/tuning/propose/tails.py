"""Whether features with long tails are better seen on a scale that turns logarithmic."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Block, Vector
from ...kernels.warps import Asinh
from ..constants import (
    DECISIVE_WARP,
    FEWEST_TAIL_ROWS,
    FEWEST_TAIL_VALUES,
    IGNORED,
    KNEE,
    LOPSIDED,
    MOST_TAIL_ROWS,
    SPREADING,
    WORTHWHILE_WARP,
)
from ..problem import Problem
from ..validate.validators import by_leave_one_out, gain
from .candidates import Proposals
from .likelihood import Estimate


def propose_warp(problem: Problem, proposals: Proposals, eligible: Iterable[int]) -> Asinh | None:
    """A warp of the long tails among the ``eligible`` coordinates, if the rows favour it."""
    if problem.raw.size < FEWEST_TAIL_ROWS or not problem.likelihood.free_widths:
        return None
    best, raw, scales = proposals.candidates[0], problem.raw.X[:MOST_TAIL_ROWS], problem.scales
    relevant = (k for k in eligible if best.kernel.widths[k] < IGNORED * best.kernel.widths.min())
    found = {k: shape for k in relevant if (shape := _shape(raw[:, k]))}
    if not found:
        return None
    columns, (centres, knees) = np.array(list(found)), np.array(list(found.values())).T
    origin, spread = scales.origin[columns], scales.spread[columns]
    standard = Asinh(columns, (centres - origin) / spread, knees / spread)
    # Start from widths that are the same as before at the median, which is zero in these units.
    widths = best.kernel.widths.copy()
    widths[columns] /= np.hypot(1, standard.centres / standard.knees)
    start = replace(best, kernel=replace(best.kernel, widths=widths))
    warped = [rows.warped(standard) for rows in proposals.evidence]
    rival = problem.likelihood.maximise(start, warped, 12)

    def losses(estimate: Estimate, neighbourhoods: Sequence[Block]) -> Vector:
        def hear(rows: Block) -> Vector:
            return by_leave_one_out(rows)(estimate.kernel, estimate.noise)

        return np.concatenate(problem.map(hear, neighbourhoods))

    # Likelihood alone favours plain tails for the larger noise that often comes with them.
    gained = gain(losses(rival, warped), losses(best, proposals.evidence))
    favoured = gained > WORTHWHILE_WARP or best.loss - rival.loss > DECISIVE_WARP
    return Asinh(columns, centres, knees) if favoured else None


def _shape(values: Vector) -> tuple[float, float] | None:
    """The centre and the knee for a long-tailed feature."""
    low, high = np.quantile(values, [0.01, 0.99])
    inside = values[(values > low) & (values < high)]  # many rows may sit at an end, such as zero
    if len(np.unique(inside)) < FEWEST_TAIL_VALUES:
        return None
    first, median, third = np.quantile(inside, [0.25, 0.5, 0.75])
    short, long = sorted([low, high], key=lambda end: abs(end - median))
    if abs(long - median) > LOPSIDED * abs(short - median):
        return short, KNEE * abs(median - short)
    return (median, third - first) if high - low > SPREADING * (third - first) > 0 else None
