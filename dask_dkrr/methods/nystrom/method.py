"""Choosing the landmarks, and summing or iterating over the rows."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Block, Matrix, concatenate
from ...execution.resources import factoring
from ...execution.tasks import copied, shared, tree_reduce
from ...kernels.base import Kernel
from ...kernels.expansion import Expansion
from ...linalg.cg import conjugate_gradients
from ...linalg.cpu import BATCH_ROWS
from ...passes.rows import BLOCK_BYTES, BLOCK_COPIES, Rows, block_bytes
from ...solvers.basis import Basis, Equations, solve_normal_equations, summed
from ...solvers.variance import SampledVariance
from ..interface import ROWS_PER_CENTRE, Cost, Design, Fit, Job, Method, Sizes, Units
from .preconditioning import chosen_rows, pool_rows, precondition

FEWEST_LANDMARKS, MOST_LANDMARKS = 2000, 6000
MATRICES = 4  # of landmarks by landmarks, held at once
CHECKED_ROWS = 1000  # at which it is seen whether landmarks can be left out
USUAL_PASSES, PATIENT_PASSES = 7, 40
# Times, as the flops that BLAS does meanwhile: of a kernel entry, of whitening it apart from the
# arithmetic, of a byte of the rows, and of starting a pass.
ENTRY_FLOPS, WHITENING_FLOPS, BYTE_FLOPS, PASS_FLOPS = 24, 600, 60, 1e8


def landmarks(sizes: Sizes, design: Design) -> int:
    automatic = np.clip(2 * math.isqrt(sizes.rows), FEWEST_LANDMARKS, MOST_LANDMARKS)
    if design.memory is not None:
        automatic = min(automatic, max(1, math.isqrt(design.memory // (32 * MATRICES))))
    return int(min(sizes.rows, design.n_basis or automatic))


def _passes_to_sum(sizes: Sizes, m: int) -> float:
    """How many passes of the iteration take as long as summing the whole matrix."""
    entry = ENTRY_FLOPS + 2 * sizes.features + 4 * sizes.targets
    one_pass = PASS_FLOPS + sizes.rows * (m * entry + BYTE_FLOPS * sizes.row_bytes)
    return sizes.rows * m * (2 * m + WHITENING_FLOPS) / one_pass


def _one_pass_is_cheaper(sizes: Sizes, design: Design, m: int) -> bool:
    unsampled = 1 - chosen_rows(sizes, design, m) / sizes.rows
    return unsampled * _passes_to_sum(sizes, m) <= USUAL_PASSES


def cost(sizes: Sizes, design: Design, memory: float) -> Cost:
    m, data_bytes = landmarks(sizes, design), sizes.rows * sizes.row_bytes
    direct = _one_pass_is_cheaper(sizes, design, m)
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
    m = landmarks(sizes, design)
    return 2000 + (3 * m if _one_pass_is_cheaper(sizes, design, m) else pool_rows(sizes, design, m))


class _Solved(NamedTuple):
    weights: Matrix | None  # None if the solver did not converge
    passes: int
    jitter: float = 0.0


def fit(job: Job, kernel: Kernel, lam: float) -> Fit:
    survey = job.data.survey
    job = replace(job, sizes=replace(job.sizes, rows=survey.size, targets=survey.sample.y.shape[1]))
    m = landmarks(job.sizes, job.design)
    rows = survey.representative.take(slice(m))
    checked = survey.sample.take(slice(m, m + CHECKED_ROWS))
    # A sample that crowds have filled makes no preconditioner.
    few = survey.cover is not None or _one_pass_is_cheaper(job.sizes, job.design, m)
    candidates, others = rows.X, None if few else _with_extremes(job, checked, m)
    with factoring(m):
        basis = job.workspace.once(_basis, kernel, candidates, others, lam)
    solved = _Solved(None, 0)
    if not (few or _one_pass_is_cheaper(job.sizes, job.design, basis.size)):
        solved = _iterate(job, basis, lam)
    solver = "conjugate gradients"
    if solved.weights is None:  # summing the whole matrix cannot fail to converge
        direct, solver = _sum_directly(job, basis, lam), "direct"
        solved = direct._replace(passes=solved.passes + 1)
    assert solved.weights is not None
    model = SampledVariance.of(basis.function(solved.weights), kernel, rows, lam)
    leverage, details = basis.size / survey.size, {"n_basis": basis.size, "solver": solver}
    return Fit(model, survey.size * lam, solved.passes, leverage, None, solved.jitter, details)


def _with_extremes(job: Job, rows: Block, m: int) -> Block:
    """Also the pool's heaviest row, and those at either end of each feature."""
    X, _, w, _ = pool = job.data.survey.sample.take(slice(pool_rows(job.sizes, job.design, m)))
    ends = np.unique([w.argmax(), *X.argmin(axis=0), *X.argmax(axis=0)])
    return concatenate([pool.take(ends), rows])


def _basis(kernel: Kernel, candidates: Matrix, others: Block | None, lam: float) -> Basis:
    basis = Basis.spanning(kernel, candidates, stay=True)
    return basis if others is None else basis.trimmed(others, lam)


def _normal_equations(block: Block, basis: Basis) -> Equations:
    return basis.normal_equations(block)


def _sum_directly(job: Job, basis: Basis, lam: float) -> _Solved:
    sums = tree_reduce(summed, job.data.rows.map(_normal_equations, shared(basis)), fan_in=2)
    hessian, moment = job.workspace.reduce("Summing", sums, job.resources)
    with factoring(basis.size):
        weights, jitter = solve_normal_equations(hessian, moment, job.data.survey.weight * lam)
    return _Solved(weights, 1, jitter)


def _iterate(job: Job, basis: Basis, lam: float) -> _Solved:
    survey, resources, workspace = job.data.survey, job.resources, job.workspace
    start = workspace.once(precondition, job, basis, lam)
    units = Units.of(survey)
    rows = job.data.rows.then(units)
    if resources.can_hold(survey.size * job.sizes.row_bytes):
        rows = rows.held(resources)
    # Each step is kept, so that a later run retraces them exactly, however its BLAS rounds.
    sweep = partial(_gradient, job, rows, basis, lam, np.float32 if start.single else np.float64)
    gradient = partial(workspace.once, sweep)
    solution = conjugate_gradients(
        lambda direction: gradient(direction, False),
        partial(workspace.once, start.descent),
        -gradient(start.weights, True),
        start.tolerance**2,
        max(PATIENT_PASSES, int(_passes_to_sum(job.sizes, basis.size))),
    )
    weights = (start.weights + solution.value) * units.size if solution.converged else None
    return _Solved(weights, solution.steps + 1)


def _gradient(
    job: Job, rows: Rows, basis: Basis, lam: float, dtype: type, weights: Matrix, with_targets: bool
) -> Matrix:
    """One pass, for ``Φᵀ diag(w) (Φ weights - y) + lam weights``."""
    function = copied(basis.function(weights), len(rows.sources))
    products = rows.map(_block_gradient, function, dtype, with_targets)
    total = job.workspace.reduce("Refining", tree_reduce(sum, products), job.resources)
    return basis.whiten(total) + lam * weights


def _block_gradient(block: Block, function: Expansion, dtype: type, with_targets: bool) -> Matrix:
    block = block if with_targets else block.with_targets(np.zeros_like(block.y))
    return function.kernel.gradient(block, function.centres, function.coefficients, dtype)


NYSTROM = Method(
    "nystrom",
    "noisy rows, best pooled over shared landmarks",
    cost,
    sample_rows,
    fit,
    takes=("n_basis", "a kernel of your own", "a composite kernel"),
    rows_resolved=lambda sizes, design: ROWS_PER_CENTRE * landmarks(sizes, design),
)
