"""The averaged estimator in parts, with no intercept and no tuning."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from .core.arrays import Block
from .estimator import DKRR
from .execution import blas
from .execution.resources import Resources
from .execution.tasks import task, tree_reduce
from .features.schema import Features, Targets
from .files.shuffled_store import write_shuffled
from .inputs.opening import NO_USABLE_ROW, open_table, refuse_leak
from .kernels.base import Kernel
from .methods.average.local import Average, LocalSolver, combine
from .methods.average.method import AVERAGE
from .passes.rows import Rows
from .passes.survey import Survey, survey
from .planning import measure
from .predictor import Predictor
from .request import Request
from .solvers.basis import Basis
from .stages.component import Component
from .storage.folders import PathLike
from .storage.parts import loaded


def shuffle_to_zarr(
    X: Any,
    y: Any,
    path: PathLike,
    rows_per_chunk: int = 2000,
    *,
    random_state: int = 0,
    workdir: PathLike | None = None,
) -> Any:
    """Write the rows in random order, so that each chunk is a random partition.

    The new Zarr group, which is returned, has the arrays ``"X"`` and ``"y"`` in double precision.
    Rows that no fit could use are left out. ``workdir`` holds the scratch files.
    """
    request = _request(random_state=random_state, workdir=workdir)
    if not isinstance(rows_per_chunk, int | np.integer) or rows_per_chunk < 1:
        raise ValueError(
            f"rows_per_chunk={rows_per_chunk!r} is not valid. Give a positive integer."
        )
    table, _ = open_table(X, y, memory=None)
    refuse_leak(X, y)
    targets = Targets.of(table, y)
    return write_shuffled(table, targets, path, int(rows_per_chunk), request.design.seed, workdir)


def local_fits(
    X: Any,
    y: Any,
    kernel: str | Kernel | Callable[..., Any] = "gaussian",
    sigma: Any = None,
    lam: float | None = None,
    *,
    sample_weight: Any = None,
    p: float = 2.0,
    n_basis: int | None = None,
    random_state: int = 0,
) -> list[Delayed]:
    """One delayed local fit for each chunk of ``X``; nothing runs. Each result has ``.predict``.

    The chunks are taken as they are, so they should be random: see :func:`shuffle_to_zarr`.
    The arguments are those of :class:`DKRR`.
    """
    given = {"kernel": kernel, "sigma": sigma, "lam": lam, "n_basis": n_basis}
    given = {name: value for name, value in given.items() if value is not None}
    request = _request(**given, p=p, partitions="chunks", random_state=random_state)
    if not (request.lam and request.is_complete):
        raise ValueError("local_fits does not tune. Give kernel, sigma and lam, or use DKRR.")
    table, _ = open_table(X, y, sample_weight)
    refuse_leak(X, y)
    features, targets, resources = Features.of(table), Targets.of(table, y), Resources.detect()
    sizes = measure(request, table, features, None)
    cost = AVERAGE.cost(sizes, request.design, resources.memory_per_task)
    remedy = "Give X smaller chunks, for example with shuffle_to_zarr"
    # The caller computes these tasks, so there is no holding back threads to make room.
    replace(cost, remedy=remedy).fitted_into(replace(resources, remote=True))
    design, resolved = request.design, request.given_kernel(features)
    assert resolved is not None
    solver: Any = LocalSolver(resolved, request.lam, design.p)
    rows = Rows.in_chunks(table, features, table.caller_chunks())
    if design.n_basis:
        solver = task(_on_landmarks, solver, survey(rows, design.n_basis, design.seed))
    return rows.map(_local_fit, solver, Predictor(features, targets, ()))


def average(fits: Iterable[Any] | Delayed | Predictor) -> Delayed:
    """The mean of local fits, weighted by their rows, as a delayed model with ``.predict``."""
    fits = [fits] if isinstance(fits, Delayed | Predictor) else list(fits)
    if not fits:
        raise ValueError("There are no fits to average. Pass the result of local_fits.")
    return task(_require_rows, tree_reduce(_combine, fits), name="average")


def _request(**params: Any) -> Request:
    return Request.parse(vars(DKRR("average", **params)))


def _on_landmarks(solver: LocalSolver, found: Survey) -> LocalSolver:
    if not found.size:
        return solver
    return replace(solver, basis=Basis.spanning(solver.kernel, found.sample.X))


def _local_fit(block: Block, solver: LocalSolver, blank: Predictor) -> Predictor:
    n_targets = block.y.shape[1]
    with blas.threads(1):
        if np.isnan(block.y).any():
            model = combine([_one_target(block, solver, target) for target in range(n_targets)])
        else:
            model = solver.average((block, np.array([0, block.size])))
    component = Component(tuple(range(n_targets)), np.zeros(n_targets), model)
    return replace(blank, components=(component,))


def _one_target(block: Block, solver: LocalSolver, target: int) -> Average:
    """A fit on the rows that have this target, which adds nothing to the other targets."""
    rows, place = block.for_targets([target]), np.eye(block.y.shape[1])[target]
    fit = solver.average((rows, np.array([0, rows.size])))
    terms = tuple(replace(t, coefficients=t.coefficients * place) for t in map(loaded, fit.terms))
    return replace(fit, terms=terms, weight=fit.weight * place)


def _model(fit: Predictor) -> Average:
    model = fit.components[0].model
    assert isinstance(model, Average)
    return model


def _combine(fits: list[Predictor]) -> Predictor:
    if not all(isinstance(fit, Predictor) for fit in fits):
        raise TypeError("Only local fits can be averaged. Pass the result of local_fits.")
    if len({(fit.features.names, fit.targets.names) for fit in fits}) > 1:
        raise ValueError("These fits have different features or targets, so they have no average.")
    component = replace(fits[0].components[0], model=combine(list(map(_model, fits))))
    return replace(fits[0], components=(component,))


def _require_rows(fit: Predictor) -> Predictor:
    if not _model(fit).weight.all():
        raise ValueError(NO_USABLE_ROW)
    return fit
