"""Summing the rows against the modes, and solving for the series."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.arrays import Block, Matrix, Vector
from ...core.record import record
from ...execution.resources import factoring, local_threads
from ...execution.tasks import tree_reduce
from ...kernels.base import Kernel, Warped
from ...kernels.radial import Frame, RadialKernel
from ...passes.rows import BLOCK_COPIES, block_bytes
from ...passes.survey import Survey
from ...solvers.cutting import CellShape
from ...solvers.draws import Draws
from ...solvers.model import Model, WarpedModel
from ...solvers.neighbours import merge_duplicates
from ...solvers.patchwork import Patchwork
from ..interface import Cost, Design, Fit, Job, Method, Sizes, Summaries, Units
from .frequencies import Modes, unpack
from .toeplitz import DENSE_MODES, solve_series

MOST_FEATURES = 3
MOST_GRID_POINTS = 2**25  # of the transform's oversampled grid
LEAST_LAM = 1e-13  # that tuning chooses: rounding in the sums is not much smaller
TOLERANCE = 1e-4  # of the solve, as a share of the target's spread
VARIANCE_ROWS = 2**15
VARIANCE_SHAPE = CellShape(24, 4, 4)


@record("series")
@dataclass(frozen=True, eq=False)
class Series(Model):
    """The variance is that of local fits to a sample, each row of which stands for many."""

    modes: Modes
    coefficients: Matrix
    frame: Frame
    local_fits: Patchwork

    entries_per_prediction = 200.0

    def predict(self, X: Matrix) -> Matrix:
        return self.modes.evaluate(self.coefficients, X)

    def variance(self, X: Matrix) -> Vector:
        return self.local_fits.variance(self.frame.scale(X))

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        return self.local_fits.errors(self.frame.scale(X), draws)


def grid_points(modes: Modes) -> int:
    return math.prod(2 * n for n in modes.differences)


def cost(sizes: Sizes, design: Design, memory: float, points: int = 2**20) -> Cost:
    data_bytes, transforms = sizes.rows * sizes.row_bytes, 1 + sizes.targets // 2
    block = min(block_bytes(data_bytes, memory), data_bytes)
    streaming = BLOCK_COPIES * block
    axes = min(sizes.features, MOST_FEATURES)
    sums = 16 * points / 2**axes * transforms
    too_many = (
        f"method='fourier' takes up to {MOST_FEATURES} coordinates, and these features make "
        f"{sizes.features}. Use method='cells' or 'nystrom'."
    )
    return Cost(
        partitions=math.ceil(data_bytes / block),
        passes=2,
        task_bytes=max(streaming + 16 * points + 4 * sums, 24 * min(DENSE_MODES, points // 8) ** 2),
        scratch_bytes=0,
        model_bytes=sums / 2**axes + 50 * min(VARIANCE_ROWS, sizes.rows),
        entries_per_prediction=Series.entries_per_prediction,
        largest_need="The frequency grid",
        remedy="Use a larger sigma, or method='cells'",
        decided_at_fit=("frequency grid",),
        obstacle=too_many if sizes.features > MOST_FEATURES else "",
    )


def sample_rows(sizes: Sizes, design: Design) -> int:
    return VARIANCE_ROWS if sizes.features <= MOST_FEATURES else 0


def transform_tolerance(rows: int, lam: float) -> float:
    """Errors of single rows average out, and what is left must be small beside lam."""
    return float(np.clip(1e-3 * lam * math.sqrt(rows), 1e-14, 1e-6))


@record("fourier_sums")
@dataclass(frozen=True, eq=False)
class Sums:
    """All that the solve needs of the rows, for any kernel and lam that the modes resolve."""

    modes: Modes
    packed: Matrix
    units: Units
    tolerance: float

    def residuals(self, held: Block, survey: Survey) -> Callable[[Any, float], Matrix | None]:
        own = _transform(held, self.modes, self.units, self.tolerance)
        rest = replace(self, packed=self.packed - own)

        def of(kernel: RadialKernel, lam: float) -> Matrix | None:
            solved = rest.solve(kernel, lam, survey)
            return solved and (self.modes.evaluate(solved[0], held.X) - held.y) / self.units.size

        return of

    def solve(self, kernel: RadialKernel, lam: float, survey: Survey) -> tuple[Matrix, int] | None:
        """The coefficients and the steps taken, or None if the solver did not converge."""
        size = self.units.size
        with factoring(math.prod(self.modes.shape)):
            solution = solve_series(
                unpack(self.packed, 1 + len(size)),
                self.modes.amplitudes(kernel),
                lam,
                math.isinf(kernel.formula.smoothness),
                TOLERANCE * np.maximum(np.sqrt(survey.moments.variance) / size, 1e-2),
                local_threads(),
            )
        coefficients = solution.value * size.reshape(-1, *(1,) * len(self.modes.shape))
        return (coefficients, solution.steps) if solution.converged else None


def _modes(
    survey: Survey, kernel: RadialKernel, lam: float, widening: float = 1, lowering: float = 1
) -> Modes:
    return Modes.resolving(kernel, lam / lowering, survey.low, survey.high, widening)


def summarise(job: Job, kernel: RadialKernel, lam: float, *room: float) -> Sums:
    survey = job.data.survey
    return _sums(job, _modes(survey, kernel, lam, *room), transform_tolerance(survey.size, lam))


def _sums(job: Job, modes: Modes, tolerance: float) -> Sums:
    """The one pass over the rows."""
    need = cost(job.sizes, job.design, job.resources.memory_per_task, grid_points(modes))
    units = Units.of(job.data.survey)
    total = tree_reduce(sum, job.data.rows.map(_transform, modes, units, tolerance), fan_in=3)
    packed = job.workspace.reduce("Transforming", total, need.fitted_into(job.resources))
    return Sums(modes, packed, units, tolerance)


def _transform(block: Block, modes: Modes, units: Units, tolerance: float) -> Matrix:
    return modes.sums(units(block), tolerance)


def fit(job: Job, kernel: Kernel, lam: float) -> Fit:
    if isinstance(kernel, Warped):  # the series is one of the warped coordinates
        inner = fit(job.warped(kernel.warp), kernel.kernel, lam)
        return replace(inner, model=WarpedModel(kernel.warp, inner.model))
    assert isinstance(kernel, RadialKernel)
    survey, sums, passes = job.data.survey, job.data.summary, 1
    modes = sums.modes if sums else _modes(survey, kernel, lam)
    if grid_points(modes) > MOST_GRID_POINTS:
        raise ValueError(
            f"method='fourier' would need {' x '.join(map(str, modes.shape))} modes, which is too "
            f"many: the {kernel.name} kernel is too rough, or sigma too narrow for the extent of "
            "the rows. Use method='cells', or a smoother or wider kernel."
        )
    sums = sums or summarise(job, kernel, lam)
    solved = sums.solve(kernel, lam, survey)
    if solved is None and sums.tolerance > 1e-14:  # on regular grids, errors need not average out
        sums, passes = _sums(job, modes, 1e-14), 2
        solved = sums.solve(kernel, lam, survey)
    if solved is None:
        raise ValueError(
            f"The Fourier solve did not converge, as lam={lam:g} is too small for these rows. "
            "Use a larger lam, or method='cells'."
        )
    coefficients, steps = solved
    # The rows fill this share of the box, and pin down each mode whose gain is high.
    share = np.prod(np.minimum((survey.high - survey.low + kernel.widths) / modes.periods, 1))
    gains = modes.amplitudes(kernel) ** 2 / (share * lam)
    freedom = share * np.sum(gains / (1 + gains))
    wanted = min(int(max(16 * freedom, 2000)), survey.telling_size)
    sample = survey.representative.take(slice(min(wanted, VARIANCE_ROWS)))
    # Too thin a sample would have gaps where the rows have none, so its kernel is widened.
    axes = int(np.sum(survey.high - survey.low > kernel.widths)) or 1
    wide = replace(kernel, widths=kernel.widths * (wanted / sample.size) ** (1 / axes))
    frame = Frame.around(wide, sample.X)
    distinct = merge_duplicates(sample._replace(X=frame.snap(sample.X)))
    ridge = sample.w.sum() * lam
    local_fits = Patchwork.of(frame.lifted, distinct, ridge, VARIANCE_SHAPE, job.design.seed)
    model, details = (
        Series(modes, coefficients, frame, local_fits),
        {"modes": list(modes.shape), "steps": steps},
    )
    return Fit(model, survey.size * lam, passes, freedom / survey.size, details=details)


FOURIER = Method(
    "fourier",
    "a small frequency grid resolves the kernel",
    cost,
    sample_rows,
    fit,
    least_lam=LEAST_LAM,
    summaries=Summaries(lambda *problem: grid_points(_modes(*problem)), summarise),
)
