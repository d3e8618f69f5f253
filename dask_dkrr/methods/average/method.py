"""Dealing the rows into partitions, and fitting all of them."""

import bisect
import itertools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from dask.delayed import Delayed
from dask.utils import format_bytes

from ...core.arrays import Block, Indices, Matrix, concatenate, even_bounds
from ...core.hashing import Purpose, salt
from ...core.record import record
from ...execution.resources import factoring
from ...execution.tasks import shared, task, tree_reduce
from ...kernels.base import Kernel
from ...linalg.cpu import BATCH_ROWS
from ...passes.shuffle import random_ranges
from ...solvers import penalty, ridge
from ...solvers.basis import Basis
from ...solvers.capacity import ROWS_PER_DIMENSION, equivalent_lam, rows_needed
from ...solvers.variance import SampledVariance
from ...storage.workspace import Shelf
from ..interface import ROWS_PER_CENTRE, Cost, Design, Fit, Job, Method, Sizes, Source
from .local import Average, Batch, LocalSolver, combine

USUAL_ROWS = 2000
MOST_AUTOMATIC_ROWS = 8000
MOST_VARIANCE_ROWS = 4000
HEADROOM = 2  # on the rows needed: with only those, the error is already about doubled
TASK_BYTES = 2**23
TASK_FLOPS = 2e11
MOST_TASKS = 4096
ROW_COPIES = 5  # read with the neighbouring buckets, unpacked, sorted, scaled, and solved
PADDING = 64  # the most columns by which the loops widen a matrix
NOMINAL_THREADS = 2  # that share a budget given as ``memory``

Split = int | Literal["chunks"]


@record("small_partitions_warning")
@dataclass(eq=False)
class SmallPartitionsWarning(UserWarning):
    """The partitions are too small for the kernel, so their average is biased."""

    message: str = ""

    def __post_init__(self) -> None:
        self.args = (self.message,)


def cost(sizes: Sizes, design: Design, memory: float) -> Cost:
    partitions, rows = _layout(sizes, design, design.partitions)
    routed = sizes.unlabeled
    if not (sizes.shuffled or design.partitions == "chunks" or partitions == 1):
        routed += sizes.rows
    centres = _landmarks(sizes, design) or sizes.rows + sizes.unlabeled
    may_grow = design.partitions is None and design.n_basis is None and partitions > 1
    remedy = _memory_remedy(sizes, design, memory)
    obstacle = (
        f"With p={design.p:g}, a partition may have {penalty.MOST_ROWS:,} rows, and these have "
        f"{rows:,}. {remedy}."
    )
    return Cost(
        partitions,
        passes=2,
        task_bytes=_task_bytes(sizes, design, rows, memory),
        scratch_bytes=routed * sizes.row_bytes,
        model_bytes=8 * centres * (sizes.features + sizes.targets),
        entries_per_prediction=centres,
        largest_need=f"A partition of {rows:,} rows",
        remedy=remedy,
        decided_at_fit=("partitions",) * may_grow,
        obstacle=obstacle * _beyond_lapack(design, rows),
    )


def sample_rows(sizes: Sizes, design: Design) -> int:
    return max(design.n_basis or 0, MOST_AUTOMATIC_ROWS)


def fit(job: Job, kernel: Kernel, lam: float) -> Fit:
    design, survey = job.design, job.data.survey
    ridge_lam = equivalent_lam(kernel, survey.sample, lam, design.p)
    split = choose_partitions(job, kernel, ridge_lam)
    sizes, memory = replace(job.sizes, rows=survey.size), job.resources.memory_per_task
    need = cost(sizes, replace(design, partitions=split), memory)
    need = replace(need, remedy=_memory_remedy(sizes, design, memory))
    job = replace(job, resources=need.fitted_into(job.resources))

    landmarks = survey.sample.X[: design.n_basis]
    with factoring(design.n_basis or 0):
        basis = job.workspace.once(Basis.spanning, kernel, landmarks) if design.n_basis else None
    solver = shared(LocalSolver(kernel, lam, design.p, basis))
    shelf = Shelf() if basis else job.workspace.shelf(need.model_bytes)
    batches, counts = _chunk_batches(job) if split == "chunks" else _random_batches(job, split)
    extras = _unlabeled_batches(job, counts)
    fits = [task(_fit_batch, solver, *pair, shelf) for pair in zip(batches, extras, strict=True)]
    whole = tree_reduce(combine, fits)
    model = job.workspace.reduce("Fitting partitions", whole, job.resources, lone=len(fits) == 1)

    details = {"partitions": model.partitions} | ({"n_basis": basis.size} if basis else {})
    rows = survey.size // model.partitions
    sample = survey.sample.take(slice(design.n_basis or min(rows, MOST_VARIANCE_ROWS)))
    sampled = SampledVariance.of(model, kernel, sample, ridge_lam)
    sampled = replace(
        sampled, exact=sample.size == survey.size and design.p == 2 and not (basis or job.unlabeled)
    )
    warnings = _bias_warnings(job, kernel, ridge_lam, model.partitions)
    return Fit(
        sampled, rows * ridge_lam, 1, jitter=model.jitter, details=details, warnings=warnings
    )


def rows_resolved(sizes: Sizes, design: Design) -> int:
    rows = math.ceil(sizes.rows / _layout(sizes, design, design.partitions)[0])
    return ROWS_PER_CENTRE * (_landmarks(sizes, design) or rows)


def partition_solver(kernel: Kernel, lam: float, design: Design, X: Matrix) -> LocalSolver:
    basis = Basis.spanning(kernel, X[: design.n_basis]) if design.n_basis else None
    return LocalSolver(kernel, lam, design.p, basis)


def choose_partitions(job: Job, kernel: Kernel, lam: float) -> Split:
    """As many as were asked for; or else the most that keep the bias of averaging small."""
    design, survey = job.design, job.data.survey
    sizes = replace(job.sizes, rows=survey.size)
    split = design.partitions or _usual_split(sizes, design)
    partitions, rows = _layout(sizes, design, split)
    if design.partitions is None and design.n_basis is None and partitions > 1:
        total, most = sizes.rows + sizes.unlabeled, _most_rows(design)
        needed = HEADROOM * rows_needed(kernel, survey.sample, lam, most)
        if needed > rows:
            return min(partitions, max(math.ceil(total / most), int(total // needed)))
    return split if split == "chunks" else partitions


def _most_rows(design: Design) -> int:
    """The largest automatic partition. The real number of threads must not change a result."""
    if design.memory is None:
        return MOST_AUTOMATIC_ROWS
    room = design.memory / NOMINAL_THREADS
    room -= ROW_COPIES * _batch_bytes(room)
    rows = max(1, int(math.sqrt(room / _entry_bytes(design))) - PADDING)
    return rows if design.p == 2 else min(rows, penalty.MOST_ROWS)


def _usual_split(sizes: Sizes, design: Design) -> Split:
    """The automatic partitions, unless the kernel turns out to need larger ones."""
    most = _most_rows(design)
    if design.n_basis:  # then a partition costs by the row, so it may as well be large enough
        rows = max(USUAL_ROWS, HEADROOM * ROWS_PER_DIMENSION * design.n_basis)
    elif sizes.shuffled and _layout(sizes, design, "chunks")[1] <= most:
        return "chunks"
    else:
        rows = min(USUAL_ROWS, most)
    return math.ceil((sizes.rows + sizes.unlabeled) / rows)


def _layout(sizes: Sizes, design: Design, split: Split | None) -> tuple[int, int]:
    """The number of partitions, and the rows of the largest, unlabelled ones included."""
    split = split or _usual_split(sizes, design)
    partitions = sizes.chunks if split == "chunks" else min(split, sizes.rows)
    labelled = sizes.largest_chunk if split == "chunks" else math.ceil(sizes.rows / partitions)
    return partitions, labelled + math.ceil(sizes.unlabeled / partitions)


def _landmarks(sizes: Sizes, design: Design) -> int:
    return min(design.n_basis or 0, sizes.rows)


def _beyond_lapack(design: Design, rows: int) -> bool:
    return design.p != 2 and min(rows, design.n_basis or rows) > penalty.MOST_ROWS


def _entry_bytes(design: Design) -> int:
    return ridge.BYTES_PER_ENTRY if design.p == 2 else penalty.BYTES_PER_ENTRY


def _batch_bytes(memory: float) -> float:
    """The size of the rows that a task takes: their copies fill a quarter of memory at most."""
    return min(TASK_BYTES, memory / (4 * ROW_COPIES))


def _task_bytes(sizes: Sizes, design: Design, rows: int, memory: float) -> float:
    """The memory for a batch of rows, and for one local fit of this many."""
    everything = (sizes.rows + sizes.unlabeled) * sizes.row_bytes
    batch = min(_batch_bytes(memory), everything)
    batch = max(batch, rows * sizes.row_bytes, everything / MOST_TASKS)
    m = _landmarks(sizes, design)
    unknowns = min(rows, m or rows)
    basis = 8 * m * (2 * m + 2 * min(rows, max(m, BATCH_ROWS)))
    return ROW_COPIES * batch + basis + _entry_bytes(design) * unknowns * (unknowns + PADDING)


def _memory_remedy(sizes: Sizes, design: Design, memory: float) -> str:
    """Name a setting with which a task would fit."""

    def fits(**settings: Any) -> bool:
        changed = replace(design, **settings)
        rows = _layout(sizes, changed, changed.partitions)[1]
        return _task_bytes(sizes, changed, rows, memory) <= memory and not _beyond_lapack(
            changed, rows
        )

    counts = range(1, sizes.rows + 1)
    landmarks = bisect.bisect(counts, False, key=lambda m: not fits(n_basis=m))
    if landmarks and (design.n_basis or not fits(partitions=sizes.rows)):
        return f"Use n_basis={landmarks} or fewer"
    if not fits(partitions=sizes.rows):
        if design.partitions is None:
            return "Give the workers more memory"
        rest = _memory_remedy(sizes, replace(design, partitions=None), memory)
        return f'{rest}, and leave partitions="auto"'
    enough = 1 + bisect.bisect(counts, False, key=lambda m: fits(partitions=m))
    if design.partitions is not None:
        return f'Use partitions={enough} or more, or leave partitions="auto"'
    budget = format_bytes(int(min(memory, sys.maxsize)))
    return f'Use partitions={enough} or more, or set memory="{budget}" to size them for that'


def _chunk_batches(job: Job) -> tuple[list[Delayed], Indices]:
    """Delayed batches of the caller's chunks and, if unlabelled rows need it, their numbers."""
    batches = job.data.rows.by_chunk()
    if job.unlabeled is None:
        return batches, np.zeros(len(batches))
    counts = job.resources.compute("Counting chunks", *(task(_count, b) for b in batches))
    return batches, np.array(counts)


def _random_batches(job: Job, partitions: int) -> tuple[list[Delayed], Indices]:
    """Delayed batches and their numbers of partitions: few, but small enough for memory."""
    rows = job.data.survey.size + job.sizes.unlabeled
    flops = rows * min(rows / partitions, job.design.n_basis or math.inf) ** 2 / 3
    for_memory = rows * job.sizes.row_bytes / _batch_bytes(job.resources.memory_per_task)
    wanted = min(max(for_memory, flops / TASK_FLOPS), MOST_TASKS)
    counts = np.diff(even_bounds(partitions, min(partitions, job.resources.balanced(wanted))))
    return _dealt(job, job.data, counts, Purpose.SHUFFLE), counts


def _unlabeled_batches(job: Job, counts: Indices) -> Sequence[Delayed | None]:
    if job.unlabeled is None:
        return [None] * len(counts)
    return _dealt(job, job.unlabeled, counts, Purpose.UNLABELED)


def _dealt(job: Job, source: Source, counts: Indices, purpose: Purpose) -> list[Delayed]:
    """Deal rows at random and evenly into partitions, ``counts[i]`` of which go to batch i."""
    bounds, edges = even_bounds(source.survey.size, counts.sum()), np.cumsum([0, *counts])
    if len(bounds) == 2 and len(counts) == 1:  # one partition has no need of an order
        blocks: list[Delayed] = [task(concatenate, source.rows.map())]
    else:
        key, sizes = salt(job.design.seed, purpose), source.survey.counts
        blocks = random_ranges(source.rows, sizes, bounds[edges], key, job.workspace, job.resources)
    groups = (bounds[a : b + 1] - bounds[a] for a, b in itertools.pairwise(edges))
    return [task(_batch, *pair) for pair in zip(blocks, groups, strict=True)]


def _batch(block: Block, bounds: Indices) -> Batch:
    return block, bounds


def _count(batch: Batch) -> int:
    return len(batch[1]) - 1


def _fit_batch(solver: LocalSolver, batch: Batch, unlabeled: Batch | None, shelf: Shelf) -> Average:
    return solver.average(batch, unlabeled).shelved(shelf)


def _bias_warnings(job: Job, kernel: Kernel, lam: float, partitions: int) -> tuple[Warning, ...]:
    total = job.data.survey.size + (job.unlabeled.survey.size if job.unlabeled else 0)
    rows, ample = total // partitions, ROWS_PER_DIMENSION * (job.design.n_basis or math.inf)
    if partitions == 1 or rows >= ample:
        return ()
    needed = min(rows_needed(kernel, job.data.survey.sample, lam, rows), ample)
    if needed <= rows:
        return ()
    remedy = f"fewer partitions ({max(1, int(total // needed)):,} at most)"
    if job.design.partitions is None:
        remedy += ", which a larger memory= allows"
    message = (
        f"Partitions of {rows:,} rows are too small for this kernel, whose effective dimension is "
        f"at least {needed / ROWS_PER_DIMENSION:,.0f}: averaging cannot remove their bias. Use "
        f"{remedy}; a larger sigma or lam; or, without partitions, p and unlabeled, "
        'method="nystrom" or "cells".'
    )
    return (SmallPartitionsWarning(message),)


AVERAGE = Method(
    "average",
    "few enough rows for an exact fit",
    cost,
    sample_rows,
    fit,
    takes=("p", "unlabeled", "partitions", "n_basis", "a kernel of your own", "a composite kernel"),
    rows_resolved=rows_resolved,
    partition_solver=partition_solver,
)
