"""The course of a fit: refuse what cannot work, survey, choose, and hand over to a method."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from . import planning
from .data.rows import Rows
from .data.schema import Features, Targets
from .data.survey import Survey, survey
from .data.table import Table
from .execution import blas
from .execution.resources import Resources, local_threads
from .methods import METHODS
from .methods.interface import Fit, Job, Source
from .numerics.arrays import Block, Vector
from .numerics.kernels import RadialKernel
from .numerics.record import Record
from .predictor import Component, Predictor
from .selection.choice import Choice, choose, sample_rows
from .selection.request import Request
from .selection.trials import HeldOut
from .storage.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Fitted(Record):
    """All that a fit leaves behind."""

    predictor: Predictor
    method: str
    kernel: Any
    sigma: Any
    lam: float
    noise: Any
    n_samples: int
    report: dict[str, Any]
    held_out: HeldOut | None


@dataclass(frozen=True)
class _Group:
    """Targets that share their rows, and so their fit."""

    targets: tuple[int, ...]
    intercept: Vector
    source: Source


def fit(
    request: Request, table: Table, targets: Targets, features: Features, unlabeled: Table | None
) -> Fitted:
    started = time.perf_counter()
    design, resources = request.design, Resources.detect(request.design.memory)
    sizes = planning.measure(table, features, unlabeled)
    if request.sigma is not None:
        features.widths(request.sigma)
    costs = planning.costs(request, sizes, resources)
    refusals = {name: planning.refusal(cost, resources) for name, cost in costs.items()}
    if all(refusals.values()):
        raise next(filter(None, refusals.values()))

    with Workspace(request.workdir, resources.memory) as workspace, blas.ceiling(local_threads()):
        if all(workspace.spills(max(c.scratch_bytes, c.model_bytes)) for c in costs.values()):
            workspace.check_shared()
        methods = [name for name, refusal in refusals.items() if refusal is None]
        sample_size = max(METHODS[name].sample_rows(sizes, design) for name in methods)
        sample_size = max(sample_size, sample_rows(request, sizes))

        def surveyed(rows: Rows, sample_size: int = sample_size) -> Source:
            (found,) = resources.compute("Surveying", survey(rows, sample_size, design.seed))
            return Source(rows, found)

        whole_chunks = design.partitions == "chunks" or table.shuffled
        rows = Rows.of(table, features, resources, whole_chunks)
        small = not workspace.spills(sizes.rows * sizes.row_bytes)
        data = surveyed(rows.held(resources) if small and resources.remote else rows)
        _require_rows(data.survey, targets)
        extra = surveyed(Rows.of(unlabeled, features, resources), 0) if unlabeled else None
        sets = data.survey.target_groups()
        sources = [data] if len(sets) == 1 else [surveyed(_only(data.rows, s)) for s in sets]
        groups = [
            _centred(*pair, request.fit_intercept) for pair in zip(sets, sources, strict=True)
        ]
        jobs = [Job(group.source, sizes, design, workspace, resources, extra) for group in groups]
        lead = max(range(len(jobs)), key=lambda number: jobs[number].data.survey.size)
        choice = choose(request, methods, features, jobs[lead])
        fits = [_fit(job, choice, job is jobs[lead]) for job in jobs]

    for warning in {str(w): w for fit in fits for w in fit.warnings}.values():
        warnings.warn(warning, stacklevel=3)
    components = tuple(
        Component(group.targets, group.intercept, fit.model, fit.amplitude)
        for group, fit in zip(groups, fits, strict=True)
    )
    kernel, sigma = request.kernel, request.sigma
    if isinstance(choice.kernel, RadialKernel):
        kernel = choice.kernel.name
        sigma = features.sigma(choice.kernel.widths) if sigma is None else sigma
    report = _report(table, features, targets, data.survey, fits) | choice.notes
    report["passes"] += choice.passes
    report["held_out_rmse"] = {
        kind: {
            targets.names[t]: float(rms)
            for t, rms in zip(groups[lead].targets, errors, strict=True)
        }
        for kind, errors in choice.errors.items()
    }
    held_out = choice.held_out and choice.held_out.placed(
        groups[lead].targets, groups[lead].intercept, len(targets.names)
    )
    report["seconds"] = time.perf_counter() - started
    predictor = Predictor.of(features, targets, components, request.clip, data.survey)
    sigma = "auto" if sigma is None else sigma
    noise = np.empty(len(targets.names))
    for group, fit in zip(groups, fits, strict=True):
        noise[list(group.targets)] = np.sqrt(fit.noise)
    level = float(noise[0]) if targets.single else noise
    size = data.survey.size
    return Fitted(
        predictor, choice.method, kernel, sigma, choice.lam, level, size, report, held_out
    )


def _fit(job: Job, choice: Choice, tuned_on: bool) -> Fit:
    fit = choice.fit if tuned_on else None
    fit = fit or METHODS[choice.method].fit(job, choice.kernel, choice.lam)
    if tuned_on and choice.calibration:
        return replace(fit, amplitude=choice.calibration[0], noise=choice.calibration[1])
    return fit


def _require_rows(found: Survey, targets: Targets) -> None:
    for name, size in zip(targets.names, found.moments.size, strict=True):
        if not size:
            raise ValueError(
                f"There is no usable row for {name!r}: each has NaN in a feature or in the target, "
                "or zero weight. Drop features that are mostly NaN, and check the weights."
            )


def _only(rows: Rows, targets: tuple[int, ...]) -> Rows:
    return rows.then(partial(Block.for_targets, targets=targets))


def _centred(targets: tuple[int, ...], source: Source, fit_intercept: bool) -> _Group:
    found = source.survey
    if not fit_intercept:
        return _Group(targets, np.zeros(len(targets)), source)
    intercept = found.moments.mean
    centre = partial(Block.minus, intercept=intercept)
    moments = found.moments._replace(mean=np.zeros(len(targets)))
    found = replace(found, moments=moments, sample=centre(found.sample))
    return _Group(targets, intercept, Source(source.rows.then(centre), found))


def _report(
    table: Table, features: Features, targets: Targets, found: Survey, fits: Sequence[Fit]
) -> dict[str, Any]:
    used = dict(zip(targets.names, found.moments.size.astype(int).tolist(), strict=True))
    surveys = 1 + len(fits) * (len(fits) > 1)
    return {
        **features.report(),
        "rows_used": used,
        "rows_dropped": {name: table.size - count for name, count in used.items()},
        "passes": surveys + sum(fit.passes for fit in fits),
        "jitter": max(fit.jitter for fit in fits),
        **fits[0].details,
        "warnings": list(dict.fromkeys(str(w) for fit in fits for w in fit.warnings)),
    }
