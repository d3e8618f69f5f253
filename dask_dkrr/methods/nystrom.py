"""The best fit on shared landmarks, by preconditioned conjugate gradients over streamed blocks."""

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import BLOCK_BYTES, BLOCK_COPIES, Rows, block_bytes
from ..execution.resources import Resources, factoring
from ..execution.tasks import copied, shared, task, tree_reduce
from ..numerics import device
from ..numerics.arrays import Block, Matrix, Vector, even_bounds
from ..numerics.basis import BATCH_ROWS, Basis, solve_normal_equations
from ..numerics.cg import conjugate_gradients
from ..numerics.kernels import Expansion, Kernel, RadialKernel
from ..numerics.ridge import factor_with_jitter, rough_factor, solve_factored
from ..numerics.spread import CALIBRATION_ROWS, SampledSpread, calibrate_in_sample
from .interface import Cost, Design, Fit, Job, Sizes, Units

FEWEST_LANDMARKS, MOST_LANDMARKS = 2000, 6000
MATRICES = 4  # of landmarks by landmarks, held at once
TOLERANCE = 1e-3  # on the error of the fitted values, as a share of the target's spread
RESIDUAL_TOLERANCE = 2e-2  # and as a share of the residuals' spread
PROBES = 256
USUAL_PASSES, MOST_PASSES = 7, 40
NEGLIGIBLE = 0.1  # of lam: what is left of a landmark below this, the penalty suppresses anyway
FLOPS_PER_ENTRY = 40  # what BLAS does in the time of one kernel entry


def landmarks(sizes: Sizes, design: Design) -> int:
    automatic = np.clip(2 * math.isqrt(sizes.rows), FEWEST_LANDMARKS, MOST_LANDMARKS)
    if design.memory is not None:
        automatic = min(automatic, max(1, math.isqrt(design.memory // (32 * MATRICES))))
    return int(min(sizes.rows, design.n_basis or automatic))


def _preconditioner_rows(rows: int, m: int) -> int:
    """A larger sample saves passes, which pays when there are many rows."""
    return int(np.clip(rows // 16, 3 * m, 12 * m))


def _one_pass_is_cheaper(rows: int, m: int, targets: int) -> bool:
    summing = 2 * m  # flops for each entry of K
    passes = USUAL_PASSES * (FLOPS_PER_ENTRY + 4 * targets)
    return rows * summing <= rows * passes + _preconditioner_rows(rows, m) * summing


def cost(sizes: Sizes, design: Design, memory: float) -> Cost:
    m, data_bytes = landmarks(sizes, design), sizes.rows * sizes.row_bytes
    direct = _one_pass_is_cheaper(sizes.rows, m, sizes.targets)
    block = min(block_bytes(data_bytes, memory), data_bytes)
    summing = 8 * m * (MATRICES * m + 2 * BATCH_ROWS) + BLOCK_COPIES * min(block, BLOCK_BYTES)
    return Cost(
        partitions=math.ceil(data_bytes / block),
        passes=2 if direct else 1 + USUAL_PASSES,
        task_bytes=max(summing + max(block - BLOCK_BYTES, 0), BLOCK_COPIES * block),
        scratch_bytes=0,
        model_bytes=8 * m * (2 * sizes.features + sizes.targets + 1),
        entries_per_prediction=m,
        largest_need=f"A basis of {m:,} landmarks",
        remedy=f"Use n_basis={max(1, math.isqrt(int(memory) // (16 * MATRICES)))} or fewer",
        decided_at_fit=() if direct else ("passes",),
        held_bytes=0 if direct else data_bytes,
    )


def sample_rows(sizes: Sizes, design: Design) -> int:
    return _preconditioner_rows(sizes.rows, landmarks(sizes, design)) + 2000


class _Solved(NamedTuple):
    weights: Matrix | None  # None if the solver did not converge
    passes: int
    jitter: float = 0.0


def fit(job: Job, kernel: Kernel, lam: float) -> Fit:
    survey = job.data.survey
    m = landmarks(replace(job.sizes, rows=survey.size), job.design)
    few = _one_pass_is_cheaper(survey.size, m, job.sizes.targets)
    spread = SampledSpread.of(None, kernel, survey.sample.take(slice(m)), lam, survey.size * lam)
    checked = survey.sample.take(slice(m, m + CALIBRATION_ROWS))
    candidates = kernel, survey.sample.X[:m], 0 if few else NEGLIGIBLE * lam
    spanning = task(job.workspace.once, Basis.spanning, *candidates)
    checking = task(spread.rough_variance, checked.X)
    with factoring(m, at_once=2):
        basis, variance = Resources.here().compute("Factoring", spanning, checking)
    job = replace(job, workspace=job.workspace.of(basis))
    solved = _Solved(None, 0)
    if not _one_pass_is_cheaper(survey.size, basis.size, survey.sample.y.shape[1]):
        solved = _iterate(job, basis, lam)
    solver = "conjugate gradients"
    if solved.weights is None:  # summing the whole matrix cannot fail to converge
        direct, solver = _sum_directly(job, basis, lam), "direct"
        solved = direct._replace(passes=solved.passes + 1)
    assert solved.weights is not None
    model = replace(spread, mean=basis.function(solved.weights))
    leverage = basis.size / survey.size
    calibration = calibrate_in_sample(model, kernel, survey.sample, checked, variance, leverage)
    details = {"n_basis": basis.size, "solver": solver}
    return Fit(model, *calibration, solved.passes, solved.jitter, details)


def _sum(parts: list[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(_sum, map(list, zip(*parts, strict=True))))
    return sum(parts[1:], parts[0])


def _normal_equations(block: Block, basis: Basis) -> tuple[Matrix, Matrix]:
    return basis.normal_equations(block)


def _sum_directly(job: Job, basis: Basis, lam: float) -> _Solved:
    sums = tree_reduce(_sum, job.data.rows.map(_normal_equations, shared(basis)), fan_in=2)
    hessian, moment = job.workspace.reduce("Summing", sums, job.resources)
    with factoring(basis.size):
        weights, jitter = solve_normal_equations(hessian, moment, job.data.survey.weight * lam)
    return _Solved(weights, 1, jitter)


class _Start(NamedTuple):
    """What a fit to a sample gives the iteration."""

    factor: Matrix
    weights: Matrix
    tolerance: Vector
    single: bool  # whether single precision suffices


def _iterate(job: Job, basis: Basis, lam: float) -> _Solved:
    survey, resources, workspace = job.data.survey, job.resources, job.workspace
    start = workspace.of("start").once(partial(_precondition, job, basis, lam))
    units = Units.of(survey)
    rows = job.data.rows.then(units)
    if resources.can_hold(survey.size * job.sizes.row_bytes):
        rows = rows.held(resources)
    # Each step is kept, so that a later run retraces them exactly, however its BLAS rounds.
    sweep = partial(_gradient, job, rows, basis, lam, np.float32 if start.single else np.float64)
    gradient = partial(workspace.of("gradient").once, sweep)
    solution = conjugate_gradients(
        lambda direction: gradient(direction, False),
        partial(workspace.of("descent").once, partial(solve_factored, start.factor)),
        -gradient(start.weights, True),
        start.tolerance**2,
        MOST_PASSES,
    )
    weights = (start.weights + solution.value) * units.spread if solution.converged else None
    return _Solved(weights, solution.steps + 1)


def _precondition(job: Job, basis: Basis, lam: float) -> _Start:
    survey = job.data.survey
    spread, probes = Units.of(survey).spread, survey.sample.take(slice(-PROBES, None))
    rough = basis.in_precision(np.float32)
    single = isinstance(basis.kernel, RadialKernel) and _rounding(rough, basis, probes.X) <= lam
    hessian, moment = _sampled_equations(job, rough if single else basis)
    with factoring(basis.size):
        if single and not device.gpu_holding(hessian):
            factor = rough_factor(hessian.astype, lam)
        else:
            factor, _ = factor_with_jitter(partial(hessian.astype, float), lam)
    del hessian
    start = solve_factored(factor, moment)
    first = basis.function(start)
    guess = first.predict(probes.X)
    misfit = np.sqrt(np.average((guess - probes.y / spread) ** 2, axis=0, weights=probes.w))
    signal = np.sqrt(survey.moments.variance) / spread
    tolerance = np.maximum(np.minimum(TOLERANCE * signal, RESIDUAL_TOLERANCE * misfit), 1e-7)
    single = single and _single_precision_suffices(first, probes.X, guess, tolerance)
    return _Start(factor, start, tolerance, single)


def _sampled_equations(job: Job, basis: Basis) -> tuple[Matrix, Matrix]:
    """The normal equations of the landmarks and some more rows, with weights that sum to one."""
    survey, wanted = job.data.survey, _preconditioner_rows(job.data.survey.size, basis.size)
    sample = survey.sample.take(slice(max(wanted, basis.taken.max() + 1)))
    sample = replace(Units.of(survey), weight=sample.w.sum())(sample)
    if device.gpu_holding(basis.factor):
        whole = task(basis.resident_equations, sample)
        return Resources.here().compute("Preconditioning", whole)[0]
    others = sample.take(np.delete(np.arange(sample.size), basis.taken))
    count = 4 if sample.size >= 6 * basis.size else 2  # not the threads': it changes the rounding
    common, own = shared(basis), basis.size // 3  # the landmarks take as long as so many others
    bounds = (even_bounds(others.size + own, count) - own).clip(0)
    first, *rest = (others.take(slice(*pair)) for pair in itertools.pairwise(bounds))
    sums = [task(Basis.own_equations, common, sample, first)]
    sums += [task(_normal_equations, part, common) for part in rest]
    return job.resources.compute("Preconditioning", task(_sum, sums))[0]


def _rounding(rough: Basis, basis: Basis, X: Matrix) -> float:
    """The variance that single precision adds to the worst feature. It acts like more lam."""
    error = rough.features(X[::4]) - basis.features(X[::4])
    return 10 * float(np.mean(error**2, axis=0).max())


def _single_precision_suffices(
    function: Expansion, X: Matrix, exact: Matrix, tolerance: Vector
) -> bool:
    values = function.kernel.matrix(X, function.centres, np.float32)
    error = np.einsum("ij,jt", values, function.coefficients.astype(np.float32)) - exact
    return bool((np.sqrt(np.mean(error**2, axis=0)) <= tolerance).all())


def _gradient(
    job: Job, rows: Rows, basis: Basis, lam: float, dtype: type, weights: Matrix, with_targets: bool
) -> Matrix:
    """One pass, for ``Φᵀ diag(w) (Φ weights - y) + lam weights``."""
    function = copied(basis.function(weights), len(rows.sources))
    products = rows.map(_block_gradient, function, dtype, with_targets)
    workspace = job.workspace.of(weights, with_targets, dtype)
    total = workspace.reduce("Refining", tree_reduce(_sum, products), job.resources)
    return basis.whiten(total) + lam * weights


def _block_gradient(block: Block, function: Expansion, dtype: type, with_targets: bool) -> Matrix:
    block = block if with_targets else block.with_targets(np.zeros_like(block.y))
    return function.kernel.gradient(block, function.centres, function.coefficients, dtype)
