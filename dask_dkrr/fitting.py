"""The course of a fit: refuse what cannot work, survey, choose, and hand over to a method."""

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from . import planning, reporting
from .core.arrays import Block
from .execution import blas
from .execution.resources import Resources
from .features.schema import Features, Targets
from .kernels.named import CallableKernel
from .methods import METHODS
from .methods.interface import Job, Source
from .observations import Loss
from .observations.corrections import LEAST_ERROR, NO_ERROR, from_errors
from .passes.crowds import covered
from .passes.labels import digest, label_rows
from .passes.rows import Rows
from .passes.scans import Scan
from .passes.survey import Survey, survey
from .predictor import Predictor
from .reporting import Fitted, Outcome
from .request import Request
from .solving.cleaning import cleaned
from .solving.final import component, solve
from .storage.workspace import Workspace
from .tables.placeholders import refuse_placeholders
from .tables.table import Table
from .tuning.choice import Choice, choose, like_targets, sample_rows
from .tuning.validate.trials import HeldOut

FEWEST_CHECKPOINTS = 16  # in a pass, so that a failure loses little of it
KERNEL_PROBES = 32


@dataclass(frozen=True)
class _Group:
    """Targets that share their rows, and so their fit."""

    targets: tuple[int, ...]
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
        whole = _weighed_by_errors(whole) if request.has_errors else whole
        groups = [
            each
            for group in _groups(whole, sample_size, request)
            for some in _divided(group, _same_requests(group, requests), requests)
            for each in _alike(some, list(feasible[id(some.request)]), features, requests)
        ]
        groups.sort(key=lambda group: -group.telling_rows)
        outcomes = []
        for group in groups:
            methods = list(feasible[id(group.request)])
            tune = partial(workspace.once, choose, group.request, methods, features)
            found = cleaned(
                group.job, group.request, partial(_tuned, tune, labelled), features, labelled
            )
            solved = solve(found)
            made = component(found, solved, group.targets)
            outcomes.append(Outcome(group.request, found, solved, made, group.passes))
        report, kernel, sigma = reporting.report(
            features, targets, table, labels, data.survey, outcomes
        )

    for warning in {str(w): w for each in outcomes for w in each.solved.fit.warnings}.values():
        warnings.warn(warning, stacklevel=3)
    components, noise = tuple(each.component for each in outcomes), np.empty(len(targets.names))
    for each in outcomes:
        noise[list(each.targets)] = each.noise
    held_out = [each.held_out(len(noise)) for each in outcomes]
    first = outcomes[0].cleaned.setting
    return Fitted(
        Predictor.of(features, targets, components, request.clip, data.survey),
        first.request.methods[0],
        kernel,
        sigma,
        first.lam,
        float(noise[0]) if targets.single else noise,
        data.survey.size,
        report | {"seconds": time.perf_counter() - started},
        HeldOut.joined(list(filter(None, held_out))),
        reporting.found_settings(outcomes, targets),
    )


def _tuned(tune: Callable[[Job, Rows | None], Choice], labels: Rows | None, job: Job) -> Choice:
    return tune(job, labels)


def _weighed_by_errors(job: Job) -> Job:
    _, y, errors, _ = job.data.survey.sample
    usual = np.median(errors[errors > NO_ERROR]) if errors.max() > NO_ERROR else np.nanstd(y) or 1
    return job.resurveyed(partial(from_errors, least=LEAST_ERROR * float(usual)))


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
    sets, groups = job.data.survey.target_groups(), []
    for targets in sets:
        source, workspace = job.data, job.workspace
        if len(sets) > 1:
            rows = source.rows.then(partial(Block.for_targets, targets=targets))
            work = survey(rows, sample_size, job.design.seed)
            source = Source(rows, workspace.reduce("Surveying", work, job.resources))
        found = covered(source.rows, source.survey, job.design.seed, workspace, job.resources)
        passes = (len(sets) > 1) + found.extra_passes - source.survey.extra_passes
        groups.append(
            _Group(targets, replace(job, data=Source(source.rows, found)), request, passes)
        )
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
    sets = group.job.workspace.once(
        like_targets,
        _with_own_loss(group.request),
        methods,
        features,
        group.job.centred(group.request.fit_intercept)[0],
    )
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
        groups.append(_Group(targets, own, requests[targets[0]], passes))
    return groups


def _check_targets(found: Survey, targets: Targets) -> None:
    for t, name in enumerate(targets.names):
        refuse_placeholders(name, found.target_range[:, t], found.sample.y[:, t])
        if not found.moments.size[t]:
            raise ValueError(
                f"There is no usable row for {name!r}: each has NaN in a feature or in the target, "
                "or zero weight. Drop features that are mostly NaN, and check the weights."
            )


def _with_own_loss(request: Request) -> Request:
    return request if isinstance(request.loss, Loss) else replace(request, loss=None)
