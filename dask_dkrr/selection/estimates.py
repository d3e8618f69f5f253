"""From rows in standard units to the likeliest widths and noise of each candidate kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Block, Matrix
from ..numerics.kernels import RadialKernel
from . import neighbourhoods
from .widths import Estimate, Likelihood

NEIGHBOURHOODS, NEIGHBOURHOOD_ROWS = 40, 100
LARGE_NEIGHBOURHOOD_ROWS = 300
WHOLE_ROWS = 400  # up to here, the likelihood is that of all rows
# Rougher kernels need larger widths to reach as far: each one's, as a multiple of its start's.
STRETCH = {"matern12": 2.0, "matern32": 1.0, "matern52": 0.75, "gaussian": 0.9}
DIFFUSE = 0.25  # effective parameters for each row, below which noise hides the local detail


@dataclass(frozen=True, eq=False)
class Fitted:
    """An estimate, and the neighbourhoods that it was fitted to."""

    estimate: Estimate
    neighbourhoods: Sequence[Block]
    diffuse: bool


def first_guess(likelihood: Likelihood, start: Estimate, sample: Block) -> Estimate:
    """Widths from rows spread over all the data. They say which rows are near each other."""
    return likelihood.maximise(start, neighbourhoods.at_random(sample, 4, 200), steps=12)


def zoom_in(
    likelihood: Likelihood, guess: Estimate, sample: Block, dense: Block, anchors: Matrix
) -> Fitted:
    """Fit to neighbourhoods of ``dense`` rows; if these show little but noise, to wider ones."""
    if dense.size <= WHOLE_ROWS:
        return Fitted(likelihood.maximise(guess, [dense], steps=40), [dense], False)
    count = min(NEIGHBOURHOODS, 2 * dense.size // NEIGHBOURHOOD_ROWS)
    widths = guess.kernel.widths
    near = neighbourhoods.around(dense, anchors[: 4 * count], widths, NEIGHBOURHOOD_ROWS)
    near = neighbourhoods.where_targets_vary(near, count)
    local = likelihood.maximise(guess, near, steps=24)
    if local.freedom >= DIFFUSE:
        return Fitted(local, near, False)
    wide = _at_every_scale(sample, local if local.freedom > guess.freedom / 4 else guess)
    start = min((likelihood.maximise(each, wide, steps=0) for each in (guess, local)), key=_loss)
    return Fitted(likelihood.maximise(start, wide, steps=20), wide, True)


def for_each_kernel(likelihood: Likelihood, fitted: Fitted, names: Sequence[str]) -> list[Estimate]:
    """Estimates for these kernels, the likeliest first. Each starts from a similar kernel's."""
    found = [fitted.estimate]
    for name in names:
        if name != fitted.estimate.kernel.name:
            start = found[-1] if name == "gaussian" else found[0]
            start = replace(start, kernel=RadialKernel(name, start.kernel.widths * STRETCH[name]))
            found.append(
                likelihood.maximise(start, fitted.neighbourhoods, steps=6 if fitted.diffuse else 14)
            )
    wanted = sorted((estimate for estimate in found if estimate.kernel.name in names), key=_loss)
    is_local = len(fitted.neighbourhoods) > 1 and not fitted.diffuse
    if not (is_local and likelihood.free_widths and likelihood.free_noise):
        return wanted
    # Nearby rows fix only the ratio of a Matérn-1/2 kernel's width to its amplitude. Erring wide
    # is safe, as it never overshoots; erring narrow falls back to the mean in every gap.
    return [each.scaled(4, 1 / 4) if each.kernel.name == "matern12" else each for each in wanted]


def _at_every_scale(sample: Block, estimate: Estimate) -> list[Block]:
    """Neighbourhoods in ever thinner samples, down to plain random rows."""
    size, count = LARGE_NEIGHBOURHOOD_ROWS, min(10, max(1, sample.size // LARGE_NEIGHBOURHOOD_ROWS))
    found, unused = [], sample
    for rows in np.geomspace(size, max(size, sample.size / 2), count).astype(int):
        thinned = unused.take(slice(rows))
        found += neighbourhoods.around(thinned, thinned.X[:1], estimate.kernel.widths, size)
        unused = unused.take(~np.isin(unused.position, found[-1].position))
    return found


def _loss(estimate: Estimate) -> float:
    return estimate.loss
