"""The course of a fit: refuse what cannot work, survey, choose, and hand over to a method."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from . import planning, reporting
from .core.arrays import Block, Vector
from .execution import blas
from .execution.resources import Resources
from .features.schema import Features, Targets
from .kernels.named import CallableKernel
from .methods import METHODS
from .methods.interface import Job, Source
from .passes.crowds import covered
from .passes.labels import digest, label_rows
from .passes.rows import Rows
from .passes.scans import Scan
from .passes.survey import Survey, survey
from .predictor import Component, Predictor
from .reporting import Fitted, Outcome
from .request import Request
from .solving import solve
from .storage.workspace import Workspace
from .tables.placeholders import refuse_placeholders
from .tables.table import Table
from .tuning.choice import choose, like_targets, sample_rows
from .tuning.validate.trials import HeldOut

FEWEST_CHECKPOINTS = 16  # in a pass, so that a failure loses little of it
KERNEL_PROBES = 32


@dataclass(frozen=True)
class _Group:
    """Targets that share their rows, and so their fit."""

    targets: tuple[int, ...]
    intercept: Vector
    job: Job
    request: Request
    passes: int = 0  # taken to survey it

    @property
    def telling_rows(self) -> int:
        """Constant targets tell tuning nothing."""
        found = self.job.data.survey
        return found.size if found.moments.scatter.any() else 0


def fit(
    request: Request,
    table: Table,
    targets: Targets,
    features: Features,
    unlabeled: Table | None,
    labels: Table | None,
) -> Fitted:
    started = time.perf_counter()
    design, resources = request.design, Resources.detect(request.design.memory)
    sizes = planning.measure(request, table, features, unlabeled)
    requests = request.for_targets(targets.names)
    feasible = {id(each): planning.feasible(each, sizes, resources) for each in requests}
    costs = {name: cost for each in feasible.values() for name, cost in each.items()}
    sample_size = max(METHODS[name].sample_rows(sizes, design) for name in costs)
    sample_size = max(sample_size, *(sample_rows(each, sizes) for each in requests))

    with Workspace(request.workdir, resources.memory) as workspace, blas.threads(1):
        needs = (max(cost.scratch_bytes, cost.model_bytes) for cost in costs.values())
        if workspace.durable or any(map(workspace.spills, needs)):
            workspace.check_shared()
        tables = [(table, sample_size), *([(unlabeled, 0)] if unlabeled else [])]
        labelled = label_rows(labels, resources) if labels else None
        scans, resources = _scan(request, tables, features, targets, labelled, workspace, resources)
        data, *extra = (Source(scan.rows, scan.survey) for scan in scans)
        whole = Job(data, sizes, design, workspace, resources, *extra)
        groups = [
            each
            for group in _groups(whole, sample_size, request)
            for some in _divided(group, _same_requests(group, requests), requests)
            for each in _alike(some, list(feasible[id(some.request)]), features, requests)
        ]
        groups.sort(key=lambda group: -group.telling_rows)
        outcomes = []
        for group in groups:
            methods, job = list(feasible[id(group.request)]), group.job
            choice = workspace.once(choose, group.request, methods, features, job, labelled)
            solved = solve(job, group.request, choice, features)
            outcomes.append(
                Outcome(group.targets, group.request, choice, solved, job.data.survey.sample)
            )
        report, kernel, sigma = reporting.report(
            features, targets, table.size, data.survey, outcomes
        )

    for warning in {str(w): w for each in outcomes for w in each.solved.fit.warnings}.values():
        warnings.warn(warning, stacklevel=3)
    components, held_out, noise = [], [], np.empty(len(targets.names))
    for group, (_, _, choice, solved, _) in zip(groups, outcomes, strict=True):
        components.append(Component(group.targets, group.intercept, solved.fit.model, solved.noise))
        noise[list(group.targets)] = np.sqrt(solved.noise.mean_square)
        report["passes"] += group.passes
        if choice.calibration.held_out:
            held_out.append(
                choice.calibration.held_out.placed(group.targets, group.intercept, len(noise))
            )
    first = outcomes[0].completed
    return Fitted(
        Predictor.of(features, targets, tuple(components), request.clip, data.survey),
        first.methods[0],
        kernel,
        sigma,
        cast(float, first.lam),
        float(noise[0]) if targets.single else noise,
        data.survey.size,
        report | {"seconds": time.perf_counter() - started},
        HeldOut.joined(held_out),
        reporting.found_settings(outcomes, targets),
    )


def _scan(
    request: Request,
    tables: list[tuple[Table, int]],
    features: Features,
    targets: Targets,
    labelled: Rows | None,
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
    if labelled and workspace.durable:
        identity.append(digest(labelled, resources))
    workspace.resume(*identity, *(scan.identity for scan in scans), kernel=kernel)
    first_grain = workspace.first("grain", resources.grain)
    resources = replace(resources, planned_slots=first_grain)
    return [scan.resumed(features, workspace, resources) for scan in scans], resources


def _groups(job: Job, sample_size: int, request: Request) -> list[_Group]:
    sets, groups, fit_intercept = job.data.survey.target_groups(), [], request.fit_intercept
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
        groups.append(_Group(targets, intercept, own, request, passes))
    return groups


def _same_requests(group: _Group, requests: Sequence[Request]) -> list[tuple[int, ...]]:
    sets: dict[int, list[int]] = {}
    for column, target in enumerate(group.targets):
        sets.setdefault(id(requests[target]), []).append(column)
    return list(map(tuple, sets.values()))


def _alike(
    group: _Group, methods: list[str], features: Features, requests: Sequence[Request]
) -> list[_Group]:
    """The group, cut into those targets that can also share the settings that tuning finds."""
    sets = group.job.workspace.once(like_targets, group.request, methods, features, group.job)
    return _divided(group, sets, requests)


def _divided(
    group: _Group, sets: list[tuple[int, ...]], requests: Sequence[Request]
) -> list[_Group]:
    job = group.job
    if len(sets) == 1:
        return [replace(group, request=requests[group.targets[0]])]
    groups: list[_Group] = []
    for some in sets:
        rows = job.data.rows.then(partial(Block.for_targets, targets=some))
        source = Source(rows, job.data.survey.for_targets(some))
        own = replace(job, data=source)
        targets, passes = tuple(group.targets[t] for t in some), group.passes * (not groups)
        groups.append(
            _Group(targets, group.intercept[list(some)], own, requests[targets[0]], passes)
        )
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
