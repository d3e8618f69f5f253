"""Trying wider kernels and other lams on all rows, from the Fourier sums of a single pass."""

from dataclasses import replace

from ..methods import fourier
from ..methods.interface import Fit, Job
from ..numerics.arrays import Vector
from ..numerics.frequencies import Modes
from ..numerics.kernels import Kernel, RadialKernel
from .judges import gain, losses

WIDER, LAM_STEP = 1.25, 10.0
HELD_ROWS = 10_000
MOST_GRID_POINTS = 2**21  # beyond this, further solves cost more than they can gain


def on_all_rows(
    job: Job, kernel: Kernel, lam: float, free_widths: bool, free_lam: bool
) -> tuple[Kernel, float, Fit | None]:
    """The best of a few settings near these, and the fit with it."""
    assert isinstance(kernel, RadialKernel)
    survey, widening = job.data.survey, WIDER if free_widths else 1.0
    lowest = max(lam / LAM_STEP, fourier.LEAST_LAM) if free_lam else lam
    modes = Modes.resolving(kernel, lowest, survey.low, survey.high, widening)
    if fourier.grid_points(modes) > MOST_GRID_POINTS or not (free_widths or free_lam):
        return kernel, lam, None
    sums = fourier.summarise(job, modes, fourier.transform_tolerance(survey.size, lam))
    held = survey.sample.take(slice(HELD_ROWS))
    rest = sums.without(held)

    def held_out(kernel: RadialKernel, lam: float) -> Vector | None:
        solved = rest.solve(kernel, lam, survey)
        return solved and losses(
            (modes.evaluate(solved[0], held.X) - held.y) / sums.units.spread, held.w
        )

    rivals = [(replace(kernel, widths=kernel.widths * WIDER), lam)] * free_widths
    rivals += [(kernel, lowest), (kernel, lam * LAM_STEP)] * free_lam
    best, least = (kernel, lam), held_out(kernel, lam)
    for rival in rivals:
        loss = held_out(*rival)
        if loss is not None and (least is None or gain(loss, least) > 0):
            best, least = rival, loss
    return *best, fourier.fit(job, *best, sums)
