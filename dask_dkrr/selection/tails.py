"""Whether features with long tails are better seen on a scale that turns logarithmic."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..numerics.arrays import Block, Vector
from ..numerics.taper import Taper
from .judges import by_leave_one_out, gain
from .problem import Problem
from .proposals import Proposals
from .widths import Estimate

FEWEST_ROWS, MOST_ROWS = 200, 2**14
FEWEST_VALUES = 20
LOPSIDED = 5  # how much further one tail must reach than the other
SPREADING = 12  # or both, over the range of the middle half
KNEE = 0.3  # of the way from a lopsided feature's short end to its median
IGNORED = 300  # times the narrowest width
WORTHWHILE = 0.02  # of the squared error
DECISIVE = 0.1  # in the log likelihood of a row


def choose_taper(problem: Problem, proposals: Proposals, eligible: Iterable[int]) -> Taper | None:
    """A taper of the long tails among the ``eligible`` coordinates, if the rows favour it."""
    if problem.raw.size < FEWEST_ROWS or not problem.likelihood.free_widths:
        return None
    best, raw, scales = proposals.candidates[0], problem.raw.X[:MOST_ROWS], problem.scales
    relevant = (k for k in eligible if best.kernel.widths[k] < IGNORED * best.kernel.widths.min())
    found = {k: shape for k in relevant if (shape := _shape(raw[:, k]))}
    if not found:
        return None
    columns, (centres, knees) = np.array(list(found)), np.array(list(found.values())).T
    origin, spread = scales.origin[columns], scales.spread[columns]
    standard = Taper(columns, (centres - origin) / spread, knees / spread)
    # Start from widths that are the same as before at the median, which is zero in these units.
    widths = best.kernel.widths.copy()
    widths[columns] /= np.hypot(1, standard.centres / standard.knees)
    start = replace(best, kernel=replace(best.kernel, widths=widths))
    tapered = [standard.block(rows) for rows in proposals.evidence]
    rival = problem.likelihood.maximise(start, tapered, 12)

    def losses(estimate: Estimate, neighbourhoods: Sequence[Block]) -> Vector:
        def hear(rows: Block) -> Vector:
            return by_leave_one_out(rows)(estimate.kernel, estimate.noise)

        return np.concatenate(problem.map(hear, neighbourhoods))

    # Likelihood alone favours plain tails for the larger noise that often comes with them.
    gained = gain(losses(rival, tapered), losses(best, proposals.evidence))
    favoured = gained > WORTHWHILE or best.loss - rival.loss > DECISIVE
    return Taper(columns, centres, knees) if favoured else None


def _shape(values: Vector) -> tuple[float, float] | None:
    """The centre and the knee for a long-tailed feature."""
    low, high = np.quantile(values, [0.01, 0.99])
    inside = values[(values > low) & (values < high)]  # many rows may sit at an end, such as zero
    if len(np.unique(inside)) < FEWEST_VALUES:
        return None
    first, median, third = np.quantile(inside, [0.25, 0.5, 0.75])
    short, long = sorted([low, high], key=lambda end: abs(end - median))
    if abs(long - median) > LOPSIDED * abs(short - median):
        return short, KNEE * abs(median - short)
    return (median, third - first) if high - low > SPREADING * (third - first) > 0 else None
