"""The course of a fit: refuse what cannot work, survey, choose, and hand over to a method."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from . import planning
from .core.arrays import Block, Vector
from .core.record import record
from .execution import blas
from .execution.resources import Resources
from .features.schema import Features, Targets
from .kernels.base import unwarped
from .kernels.named import CallableKernel
from .kernels.radial import RadialKernel
from .methods import METHODS
from .methods.interface import Fit, Job, Source
from .passes.crowds import covered
from .passes.scans import Scan
from .passes.survey import Survey, survey
from .predictor import Component, Predictor
from .request import Request
from .solving import solve
from .storage.workspace import Workspace
from .tables.placeholders import refuse_placeholders
from .tables.table import Table
from .tuning.choice import Choice, choose, like_targets, sample_rows
from .tuning.validate.trials import HeldOut

FEWEST_CHECKPOINTS = 16  # in a pass, so that a failure loses little of it
KERNEL_PROBES = 32


@record("fitted")
@dataclass(frozen=True, eq=False)
class Fitted:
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
    job: Job
    passes: int = 0  # taken to survey it

    @property
    def telling_rows(self) -> int:
        """Constant targets tell tuning nothing."""
        found = self.job.data.survey
        return found.size if found.moments.scatter.any() else 0


def fit(
    request: Request, table: Table, targets: Targets, features: Features, unlabeled: Table | None
) -> Fitted:
    started = time.perf_counter()
    design, resources = request.design, Resources.detect(request.design.memory)
    sizes = planning.measure(request, table, features, unlabeled)
    costs = planning.feasible(request, sizes, resources)
    methods = list(costs)
    sample_size = max(METHODS[name].sample_rows(sizes, design) for name in methods)
    sample_size = max(sample_size, sample_rows(request, sizes))

    with Workspace(request.workdir, resources.memory) as workspace, blas.threads(1):
        needs = (max(cost.scratch_bytes, cost.model_bytes) for cost in costs.values())
        if workspace.durable or any(map(workspace.spills, needs)):
            workspace.check_shared()
        tables = [(table, sample_size), *([(unlabeled, 0)] if unlabeled else [])]
        scans, resources = _scan(request, tables, features, targets, workspace, resources)
        data, *extra = (Source(scan.rows, scan.survey) for scan in scans)
        whole = Job(data, sizes, design, workspace, resources, *extra)
        groups = [
            each
            for group in _groups(whole, sample_size, request.fit_intercept)
            for each in _alike(group, partial(like_targets, request, methods, features))
        ]
        groups.sort(key=lambda group: -group.telling_rows)
        choices = [workspace.once(choose, request, methods, features, g.job) for g in groups]
        solved = [solve(g.job, c, request.loss) for g, c in zip(groups, choices, strict=True)]
    fits, noises = zip(*solved, strict=True)

    for warning in {str(w): w for fit in fits for w in fit.warnings}.values():
        warnings.warn(warning, stacklevel=3)
    components = tuple(
        Component(group.targets, group.intercept, fit.model, noise)
        for group, (fit, noise) in zip(groups, solved, strict=True)
    )
    predictor = Predictor.of(features, targets, components, request.clip, data.survey)
    noise = np.empty(len(targets.names))
    for group, own in zip(groups, noises, strict=True):
        noise[list(group.targets)] = np.sqrt(own.mean_square)
    report, choice = _report(table, features, targets, data.survey, fits), choices[0]
    report["passes"] += sum(g.passes + c.passes for g, c in zip(groups, choices, strict=True))
    report |= choice.notes | _tuning_report(request, features, targets, groups, choices)
    held_out = [
        each.held_out.placed(group.targets, group.intercept, len(noise))
        for group, each in zip(groups, choices, strict=True)
        if each.held_out
    ]
    return Fitted(
        predictor,
        choice.method,
        *_kernel_and_sigma(request, features, choice),
        choice.lam,
        float(noise[0]) if targets.single else noise,
        data.survey.size,
        report | {"seconds": time.perf_counter() - started},
        HeldOut.joined(held_out),
    )


def _kernel_and_sigma(request: Request, features: Features, choice: Choice) -> tuple[Any, Any]:
    """As the user gave them, or else in a form that could be given."""
    if not isinstance(request.kernel, str | None):
        return request.kernel, "auto"
    kernel, warps = unwarped(choice.kernel)
    assert isinstance(kernel, RadialKernel)
    tuned = request.sigma is None
    return kernel.name, features.sigma(kernel.widths, *warps) if tuned else request.sigma


def _scan(
    request: Request,
    tables: list[tuple[Table, int]],
    features: Features,
    targets: Targets,
    workspace: Workspace,
    resources: Resources,
) -> tuple[list[Scan], Resources]:
    """Survey each table, with a sample of the given size, and take up any earlier run's work."""
    design = request.design
    if workspace.durable:
        resources = replace(resources, fewest_tasks=FEWEST_CHECKPOINTS)
    scans = []
    for number, (table, size) in enumerate(tables):
        whole_chunks = not number and (design.partitions == "chunks" or table.shuffled)
        sampling = size, design.seed
        scans.append(Scan.of(table, features, whole_chunks, sampling, workspace, resources))
    _check_targets(scans[0].survey, targets)

    identity = [request, features, [size for _, size in tables]]
    kernel = request.kernel if callable(request.kernel) else None
    if kernel and workspace.durable:  # it may call code in other modules, which has changed
        rows = scans[0].survey.sample.X[:KERNEL_PROBES]
        identity.append(CallableKernel(kernel).matrix(rows, rows, np.float32))
    workspace.resume(*identity, *(scan.identity for scan in scans), kernel=kernel)
    first_grain = workspace.first("grain", resources.grain)
    resources = replace(resources, planned_slots=first_grain)
    return [scan.resumed(features, workspace, resources) for scan in scans], resources


def _groups(job: Job, sample_size: int, fit_intercept: bool) -> list[_Group]:
    sets, groups = job.data.survey.target_groups(), []
    for targets in sets:
        source, workspace = job.data, job.workspace
        if len(sets) > 1:
            rows = source.rows.then(partial(Block.for_targets, targets=targets))
            work = survey(rows, sample_size, job.design.seed)
            source = Source(rows, workspace.reduce("Surveying", work, job.resources))
        found = covered(source.rows, source.survey, job.design.seed, workspace, job.resources)
        passes = (len(sets) > 1) + found.extra_passes - source.survey.extra_passes
        source = Source(source.rows, found)
        intercept = found.moments.mean if fit_intercept else np.zeros(len(targets))
        source = _centred(source) if fit_intercept else source
        own = replace(job, data=source)
        groups.append(_Group(targets, intercept, own, passes))
    return groups


def _alike(group: _Group, divide: Callable[[Job], list[tuple[int, ...]]]) -> list[_Group]:
    """The group, cut into those targets that can also share their settings."""
    job = group.job
    sets = job.workspace.once(divide, job)
    if len(sets) == 1:
        return [group]
    groups: list[_Group] = []
    for some in sets:
        rows = job.data.rows.then(partial(Block.for_targets, targets=some))
        source = Source(rows, job.data.survey.for_targets(some))
        own = replace(job, data=source)
        targets, passes = tuple(group.targets[t] for t in some), group.passes * (not groups)
        groups.append(_Group(targets, group.intercept[list(some)], own, passes))
    return groups


def _check_targets(found: Survey, targets: Targets) -> None:
    for t, name in enumerate(targets.names):
        refuse_placeholders(name, found.target_range[:, t], found.sample.y[:, t])
        if not found.moments.size[t]:
            raise ValueError(
                f"There is no usable row for {name!r}: each has NaN in a feature or in the target, "
                "or zero weight. Drop features that are mostly NaN, and check the weights."
            )


def _centred(source: Source) -> Source:
    found = source.survey
    centre = partial(Block.minus, intercept=found.moments.mean)
    moments = found.moments._replace(mean=np.zeros_like(found.moments.mean))
    span = found.target_range - found.moments.mean
    found = replace(found.changed(centre), moments=moments, target_range=span)
    return Source(source.rows.then(centre), found)


def _report(
    table: Table, features: Features, targets: Targets, found: Survey, fits: Sequence[Fit]
) -> dict[str, Any]:
    used = dict(zip(targets.names, found.moments.size.astype(int).tolist(), strict=True))
    return {
        **features.report(),
        "rows_used": used,
        "rows_dropped": {name: table.size - count for name, count in used.items()},
        "passes": 1 + sum(fit.passes for fit in fits),
        "jitter": max(fit.jitter for fit in fits),
        **fits[0].details,
        "warnings": list(dict.fromkeys(str(w) for fit in fits for w in fit.warnings)),
    }


def _tuning_report(
    request: Request,
    features: Features,
    targets: Targets,
    groups: Sequence[_Group],
    choices: Sequence[Choice],
) -> dict[str, Any]:
    errors: dict[str, dict[str, float]] = {}
    settings = {}
    places = {t: (n, j) for n, group in enumerate(groups) for j, t in enumerate(group.targets)}
    for t, name in enumerate(targets.names):
        choice, column = choices[places[t][0]], places[t][1]
        for kind, rms in choice.errors.items():
            errors.setdefault(kind, {})[name] = float(rms[column])
        kernel, sigma = _kernel_and_sigma(request, features, choice)
        settings[name] = {"method": choice.method, "kernel": kernel, "sigma": sigma}
        settings[name] |= {"lam": choice.lam}
    differ = len(groups) > 1 and any(choice.notes for choice in choices)
    return {"held_out_rmse": errors} | ({"per_target": settings} if differ else {})
