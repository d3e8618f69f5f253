"""A fit on shared landmarks to a sample, which starts and steers the fit to all rows."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Block, Matrix, Vector, concatenate, even_bounds
from ...core.record import record
from ...execution.resources import factoring
from ...execution.tasks import shared, task
from ...kernels.expansion import Expansion
from ...linalg import backends
from ...passes.survey import Survey
from ...solvers.basis import Basis, Equations, summed
from ...solvers.ridge import factor_with_jitter, rough_factor, solve_factored
from ...solvers.variance import SampledVariance
from ..interface import Design, Job, Sizes, Units
from .thinning import thinned

TOLERANCE = 1e-3  # on the error of the fitted values, as a share of the target's spread
RESIDUAL_TOLERANCE = 2e-2  # and as a share of the residuals' spread
PROBES = 256
CHEAP_ROWS, SPARE_ROWS, SPARE_BYTES = 2**14, 2**16, 2**22
LANDMARK_WEIGHT = 0.6  # of an average chosen row's: the basis fits its own rows unusually well


@record("preconditioner")
class Start(NamedTuple):
    factor: Matrix
    weights: Matrix
    tolerance: Vector
    single: bool  # whether single precision suffices

    @property
    def recipe(self) -> Matrix:
        return self.weights

    def descent(self, residual: Matrix) -> Matrix:
        return solve_factored(self.factor, residual)


def chosen_rows(sizes: Sizes, design: Design, m: int) -> int:
    """A larger sample saves passes, which pays when there are many rows."""
    cheap = min(CHEAP_ROWS, _spare_rows(sizes, design))
    return int(np.clip(sizes.rows // 16, 3 * m, max(12 * m, cheap)))


def pool_rows(sizes: Sizes, design: Design, m: int) -> int:
    """From how many rows those are chosen."""
    chosen = chosen_rows(sizes, design, m)
    return int(np.clip(_spare_rows(sizes, design), chosen, 6 * chosen))


def _spare_rows(sizes: Sizes, design: Design) -> int:
    """A sample that costs little memory, though the survey holds about ten copies of it."""
    room = SPARE_BYTES if design.memory is None else min(SPARE_BYTES, design.memory // 64)
    return min(SPARE_ROWS, room // sizes.row_bytes)


def precondition(job: Job, basis: Basis, lam: float) -> Start:
    survey = job.data.survey
    size, probes = Units.of(survey).size, survey.sample.take(slice(-PROBES, None))
    rough = basis.in_precision(np.float32)
    single = basis.kernel.fused and _rounding(rough, basis, probes.X) <= lam
    working = rough if single else basis
    hessian, moment = _equations(job, working, lam)
    with factoring(basis.size), backends.step(hessian.size, hessian) as on:
        hessian = on.upload(hessian)
        if single:
            factor = rough_factor(hessian.astype, lam)
        else:
            factor, _ = factor_with_jitter(partial(hessian.astype, float), lam)
    del hessian
    start = solve_factored(factor, moment)
    first = basis.function(start)
    guess = first.predict(probes.X)
    squares = np.average((guess - probes.y / size) ** 2, axis=0, weights=probes.w)
    misfit = np.sqrt(_seen(survey, probes) * squares)
    signal = np.sqrt(survey.moments.variance) / size
    tolerance = np.maximum(np.minimum(TOLERANCE * signal, RESIDUAL_TOLERANCE * misfit), 1e-7)
    single = single and _single_precision_suffices(first, probes.X, guess, tolerance)
    return Start(factor, start, tolerance, single)


def _equations(job: Job, basis: Basis, lam: float) -> Equations:
    """Those of the landmarks and of rows chosen from the pool."""
    survey, m, candidates = job.data.survey, basis.size, basis.taken.max() + 1
    wanted = chosen_rows(job.sizes, job.design, m) - m
    pool = survey.sample.take(slice(max(pool_rows(job.sizes, job.design, m), candidates)))
    guide = SampledVariance.of(None, basis.kernel, pool.take(slice(1 + m // 16)), lam)
    w = pool.w.copy()
    w[basis.taken] *= max(1, LANDMARK_WEIGHT * (pool.size - m) / wanted)
    pool = replace(Units.of(survey), weight=w.sum() / _seen(survey, pool))(pool._replace(w=w))
    others = pool.take(np.delete(np.arange(pool.size), basis.taken))

    parts = 4 if wanted >= 5 * m else 2  # not the threads': it changes the rounding
    own = m // 5  # the landmarks take as long as so many others
    bounds = (even_bounds(wanted + own, parts) - own).clip(0)
    spans = itertools.pairwise(bounds * others.size // wanted)
    first, *rest = (
        partial(thinned, others.take(slice(*span)), count, guide)
        for span, count in zip(spans, np.diff(bounds), strict=True)
    )
    if basis.resident:
        chosen = concatenate([choose() for choose in (first, *rest)])
        return basis.own_equations(pool.take(slice(candidates)), chosen)
    common = shared(basis)
    sums = [task(_own_part, common, pool.take(slice(candidates)), first)]
    sums += [task(_part, common, choose) for choose in rest]
    return job.resources.compute("Preconditioning", task(summed, sums))[0]


def _seen(survey: Survey, sample: Block) -> float:
    """The share of all weight that a sample stands for: less than all, if it lacks heavy rows.

    Made to stand for more, its Hessian would be too large, and the iteration would stop too soon.
    """
    return min(1.0, sample.w.mean() * survey.size / survey.weight)


def _own_part(basis: Basis, candidates: Block, choose: Callable[[], Block]) -> Equations:
    return basis.own_equations(candidates, choose())


def _part(basis: Basis, choose: Callable[[], Block]) -> Equations:
    return basis.normal_equations(choose())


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
