"""Hu and Zhou's estimator: the weighted mean of exact fits on random partitions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed
from dask.utils import format_bytes

from ..data.shuffle import random_ranges
from ..execution.tasks import shared, task, tree_reduce
from ..numerics import penalty, ridge
from ..numerics.arrays import Block, Indices, concatenate, even_bounds
from ..numerics.basis import BATCH_ROWS, Basis
from ..numerics.capacity import ROWS_PER_DIMENSION, rows_needed
from ..numerics.hashing import Purpose, salt
from ..numerics.kernels import Kernel
from ..numerics.spread import SampledSpread, likeliest_amplitude
from ..storage.workspace import Shelf
from .interface import Cost, Design, Fit, Job, Sizes, Source
from .local import Average, Batch, LocalSolver, combine

USUAL_ROWS = 2000
MOST_AUTOMATIC_ROWS = 8000
MOST_SPREAD_ROWS = 4000
HEADROOM = 1.25  # on the rows needed, which are an estimate
TASK_BYTES = 2**23
TASK_FLOPS = 2e11
MOST_TASKS = 4096
ROW_COPIES = 5  # read with the neighbouring buckets, unpacked, sorted, scaled, and solved


class SmallPartitionsWarning(UserWarning):
    """The partitions are too small for the kernel, so their average is biased."""


def _solve_bytes(rows: float, design: Design) -> float:
    """The memory for one local fit."""
    entry = ridge.BYTES_PER_ENTRY if design.p == 2 else penalty.BYTES_PER_ENTRY
    if design.n_basis is None:
        return entry * rows * (rows + 64)
    m = design.n_basis
    if design.p == 2 and rows > m:
        return 8 * m * (3 * m + 2 * BATCH_ROWS)
    return 8 * m * (2 * m + rows) + entry * rows**2


def _rows_within(memory: float, sizes: Sizes, design: Design) -> int:
    """The most labelled rows that a partition can have in this much memory."""
    entry = ridge.BYTES_PER_ENTRY if design.p == 2 else penalty.BYTES_PER_ENTRY
    rows = math.sqrt(max(memory - ROW_COPIES * TASK_BYTES, memory / 2) / entry) - 64
    return max(1, int(rows * sizes.rows / (sizes.rows + sizes.unlabeled)))


def _row_limits(sizes: Sizes, design: Design) -> tuple[int, int]:
    """The labelled rows that an automatic partition has at least and at most."""
    share = sizes.rows / (sizes.rows + sizes.unlabeled)
    most = max(1, int(MOST_AUTOMATIC_ROWS * share))
    if (
        design.memory is not None
    ):  # shared by a nominal two threads: the real number must not matter
        most = _rows_within(design.memory / 2, sizes, design)
    return min(most, max(1, int(USUAL_ROWS * share))), most


def _keeps_chunks(sizes: Sizes, design: Design) -> bool:
    return design.partitions == "chunks" or (design.partitions is None and sizes.shuffled)


def cost(sizes: Sizes, design: Design, memory: float) -> Cost:
    undecided: tuple[str, ...] = ()
    if _keeps_chunks(sizes, design):
        partitions, rows = sizes.chunks, sizes.largest_chunk
    else:
        if isinstance(design.partitions, int):
            partitions = min(design.partitions, sizes.rows)
        else:
            partitions = math.ceil(sizes.rows / _row_limits(sizes, design)[0])
            undecided = ("partitions",) * (partitions > 1)
        rows = math.ceil(sizes.rows / partitions)
    rows += math.ceil(sizes.unlabeled / partitions)
    total = sizes.rows + sizes.unlabeled
    routed = sizes.unlabeled
    if not (sizes.shuffled or design.partitions == "chunks" or partitions == 1):
        routed += sizes.rows
    batch_bytes = max(min(TASK_BYTES, total * sizes.row_bytes), rows * sizes.row_bytes)
    batch_bytes = max(batch_bytes, total * sizes.row_bytes / MOST_TASKS)
    centres = min(design.n_basis or total, total)
    solve_bytes = _solve_bytes(rows, replace(design, n_basis=design.n_basis and centres))
    enough = math.ceil(sizes.rows / _rows_within(memory, sizes, design))
    remedy = f'Use partitions={enough} or more, or set memory="{format_bytes(int(memory))}" and partitions="auto"'
    if design.partitions is not None:
        remedy = f'Use partitions={enough} or more, or leave partitions="auto"'
    return Cost(
        partitions,
        passes=2,
        task_bytes=solve_bytes + ROW_COPIES * batch_bytes,
        scratch_bytes=routed * sizes.row_bytes,
        model_bytes=8 * centres * (sizes.features + sizes.targets),
        entries_per_prediction=centres,
        largest_need=f"A partition of {rows:,} rows",
        remedy=remedy + (", or a smaller n_basis" if design.n_basis else ""),
        decided_at_fit=undecided,
    )


def sample_rows(sizes: Sizes, design: Design) -> int:
    return max(design.n_basis or 0, MOST_AUTOMATIC_ROWS)


def choose_partitions(job: Job, kernel: Kernel, lam: float) -> int:
    """As many as were asked for; or else the most that keep the bias of averaging small."""
    design, survey = job.design, job.data.survey
    if _keeps_chunks(job.sizes, design):
        return job.sizes.chunks
    if isinstance(design.partitions, int):
        return min(design.partitions, survey.size)
    rows, most = _row_limits(job.sizes, design)
    partitions = math.ceil(survey.size / rows)
    if partitions > 1 and design.p == 2:
        needed = max(1.0, HEADROOM * rows_needed(kernel, survey.sample, lam, most))
        partitions = max(math.ceil(survey.size / most), min(partitions, int(survey.size // needed)))
    return partitions


def fit(job: Job, kernel: Kernel, lam: float) -> Fit:
    design, survey = job.design, job.data.survey
    partitions = choose_partitions(job, kernel, lam)
    settled = design if _keeps_chunks(job.sizes, design) else replace(design, partitions=partitions)
    need = cost(replace(job.sizes, rows=survey.size), settled, job.resources.memory_per_task)
    if design.partitions is None:
        need = replace(need, remedy=cost(job.sizes, design, job.resources.memory_per_task).remedy)
    job = replace(job, resources=need.fitted_into(job.resources))

    basis = Basis.spanning(kernel, survey.sample.X[: design.n_basis]) if design.n_basis else None
    solver = shared(LocalSolver(kernel, lam, design.p, basis))
    shelf = Shelf() if basis else job.workspace.shelf(need.model_bytes)
    batches, counts = _batches(job, partitions)
    extras = _unlabeled_batches(job, counts)
    fits = [task(_fit_batch, solver, *pair, shelf) for pair in zip(batches, extras, strict=True)]
    whole = tree_reduce(combine, fits)
    (model,) = job.resources.compute("Fitting partitions", whole, lone=len(fits) == 1)
    details = {"partitions": model.partitions} | ({"n_basis": basis.size} if basis else {})
    rows = survey.size // model.partitions
    sample = survey.sample.take(slice(design.n_basis or min(rows, MOST_SPREAD_ROWS)))
    noise = rows * lam
    amplitude = likeliest_amplitude(kernel, survey.sample, noise)
    spread = SampledSpread.of(model, kernel, sample, lam, noise)
    warnings = _bias_warnings(job, kernel, lam, model.partitions)
    return Fit(spread, amplitude, amplitude * noise, 1, model.jitter, details, warnings)


def _batches(job: Job, partitions: int) -> tuple[list[Delayed], Indices]:
    """Delayed blocks with the bounds of the partitions in them, and how many each has.

    Tasks are few, but small enough for memory and for balance.
    """
    if _keeps_chunks(job.sizes, job.design):
        batches = job.data.rows.by_chunk()
        if job.unlabeled is None:
            return batches, np.zeros(len(batches))
        counts = job.resources.compute("Counting chunks", *(task(_count, b) for b in batches))
        return batches, np.array(counts)
    rows = job.data.survey.size + job.sizes.unlabeled
    flops = rows * min(rows / partitions, job.design.n_basis or math.inf) ** 2 / 3
    wanted = max(rows * job.sizes.row_bytes / TASK_BYTES, flops / TASK_FLOPS)
    tasks = min(partitions, job.resources.balanced(min(wanted, MOST_TASKS)))
    counts = np.diff(even_bounds(partitions, tasks))
    return _dealt(job, job.data, counts, Purpose.SHUFFLE), counts


def _unlabeled_batches(job: Job, counts: Indices) -> Sequence[Delayed | None]:
    if job.unlabeled is None:
        return [None] * len(counts)
    return _dealt(job, job.unlabeled, counts, Purpose.UNLABELED)


def _dealt(job: Job, source: Source, counts: Indices, purpose: Purpose) -> list[Delayed]:
    """Deal rows at random and evenly into partitions, ``counts[i]`` of which go to batch i."""
    bounds, edges = even_bounds(source.survey.size, counts.sum()), np.cumsum([0, *counts])
    if len(bounds) == 2 and len(counts) == 1:  # one partition has no need of an order
        blocks = [task(concatenate, source.rows.map())]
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
    if partitions == 1 or job.design.p != 2:
        return ()
    total = job.data.survey.size + (job.unlabeled.survey.size if job.unlabeled else 0)
    rows = total // partitions
    needed = rows_needed(kernel, job.data.survey.sample, lam, rows)
    needed = min(needed, ROWS_PER_DIMENSION * (job.design.n_basis or math.inf))
    if needed <= rows:
        return ()
    message = (
        f"Partitions of {rows:,} rows are too small for this kernel, whose effective dimension is "
        f"at least {needed / ROWS_PER_DIMENSION:,.0f}: averaging cannot remove their bias. Use "
        f"fewer partitions ({max(1, int(total // needed)):,} at most), or a larger sigma or lam."
    )
    return (SmallPartitionsWarning(message),)
