"""Leaving out every row in turn, a tile at a time."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Block, Indices, Matrix, Vector, concatenate
from ...core.hashing import Purpose, position_keys, salt
from ...core.record import record
from ...execution.tasks import shared, tree_reduce
from ...kernels.base import Kernel
from ...kernels.radial import Frame
from ...methods.cells import method as cells
from ...methods.cells.tiling import Tiling
from ...methods.interface import Job
from ...observations.roughness import COUNTS, Probes, Roughness, probed
from ...observations.screening import Neighbourhood, distinct, screen
from ...passes.routing import route
from ...storage.parts import Stored
from ...storage.workspace import Shelf

PROBES, HOLES = 8000, 3000  # give a scale to a few percent in each of some twenty bins
SAMPLE_ROWS = 2**16
UNIT_ROWS = 2000
MODAL_SHARE = 0.25  # of the rows: a value that so many share is a state, such as "no rain"


@record("local_roughness")
@dataclass(frozen=True, eq=False)
class LocalRoughness:
    frame: Frame
    tiling: Tiling
    tiles: dict[int, Roughness | Stored[Roughness]]

    def __call__(self, X: Matrix, skipped: int = 0) -> Matrix:
        local = partial(Roughness.__call__, skipped=skipped)
        return self.tiling.blended(self.frame.scale(X), self.tiles, len(COUNTS), local)


@record("findings")
class Findings(NamedTuple):
    """``bad`` rows have their residuals as targets, and their weighted squares as weights."""

    bad: Block
    others: float  # the sum of the other rows' weighted squares
    probes: Probes
    tiles: dict[int, Roughness | Stored[Roughness]]


@dataclass(frozen=True, eq=False)
class Inspection:
    """How to inspect rows. Their last target marks those that are never set aside."""

    frame: Frame
    tiling: Tiling
    ridge: float
    unit: Vector  # of each target
    size: int
    seed: int
    screens: bool
    trims: bool
    holes: bool

    def __call__(self, block: Block) -> tuple[Block, Indices]:
        members, tiles = self.tiling.copies(self.frame.snap(block.X))
        return block.take(members), tiles

    def neighbourhood(self, block: Block) -> Neighbourhood:
        rows = Block(self.frame.snap(block.X), block.y / self.unit, block.w, block.position)
        return Neighbourhood(self.frame.lifted.profile, rows, self.ridge, self.seed)


def planned(job: Job, kernel: Kernel, lam: float, **choices: bool) -> Inspection:
    survey, (frame, tiling, _) = job.data.survey, cells.tiled(job, kernel)
    spread = np.quantile(np.abs(survey.sample.y[:UNIT_ROWS, :-1]), 0.9, axis=0)
    unit = np.where(spread > 0, spread, 1)
    if not kernel.fused:  # its form then stands in for it, at an amplitude of one
        lam /= kernel.diagonal(survey.sample.X[:UNIT_ROWS]).mean()
    return Inspection(
        frame, tiling, lam * survey.weight, unit, survey.size, job.design.seed, **choices
    )


def of_sample(job: Job, plan: Inspection) -> tuple[Findings, LocalRoughness]:
    sample = job.data.survey.sample.take(slice(SAMPLE_ROWS))
    plan = replace(plan, tiling=Tiling.of(plan.frame.snap(sample.X[:1]), 0, 0), size=sample.size)
    found = job.workspace.once(_inspect, sample, plan, 0, Shelf())
    return found, LocalRoughness(plan.frame, plan.tiling, found.tiles)


def of_all_rows(job: Job, plan: Inspection) -> tuple[Findings, LocalRoughness]:
    workspace, resources, nodes = job.workspace, job.resources, plan.tiling.tiles()
    need = cells.cost(job.sizes, job.design, resources.memory_per_task)
    buckets = route(job.data.rows, plan, len(nodes), need.scratch_bytes, workspace, resources)
    shelf, common = workspace.shelf(need.model_bytes), shared(plan)
    each = [buckets.apply(_inspect, n, n + 1, common, node, shelf) for n, node in enumerate(nodes)]
    found = workspace.reduce(
        "Inspecting rows", tree_reduce(_joined, each), resources.narrowed(need.task_bytes)
    )
    return found, LocalRoughness(plan.frame, plan.tiling, found.tiles)


def _inspect(block: Block, plan: Inspection, node: int, shelf: Shelf) -> Findings:
    block = block.take(np.argsort(block.position, kind="stable"))
    first, copy_of = distinct(np.hstack([block.X, block.y]))  # copies cannot confirm each other
    rows = block.take(first)._replace(w=np.bincount(copy_of, block.w))
    rows, judged = rows.with_targets(rows.y[:, :-1]), rows.y[:, -1] == 0
    near = plan.neighbourhood(rows)
    screened = screen(near, judged & plan.screens, plan.trims)
    own = np.zeros(rows.size, bool)
    squares = rows.w * np.square(near.rows.y - screened.misses.predicted).sum(axis=1)
    for tile, members, shares in plan.tiling.blend(near.rows.X):  # the others are its halo
        own[members] |= (tile == node) & (shares >= 0.5)
    keys = position_keys(rows.position, salt(plan.seed, Purpose.HOLD_OUT))
    order = np.argsort(keys)
    chosen = order[(own & screened.kept & (keys / 2**64 < PROBES / plan.size))[order]]
    holes = math.ceil(len(chosen) * HOLES / min(PROBES, plan.size)) * plan.holes
    roughness, probes = probed(near, screened, rows.X, chosen, holes)
    probes = probes._replace(y=probes.y * plan.unit, predicted=probes.predicted * plan.unit)
    residuals = rows.y - screened.misses.predicted * plan.unit
    bad = Block(block.X, residuals[copy_of], squares[copy_of], block.position)
    others = float(squares[own & screened.kept].sum())
    return Findings(
        bad.take((own & ~screened.kept)[copy_of]), others, probes, {node: shelf.put(roughness)}
    )


def _joined(parts: list[Findings]) -> Findings:
    bad, others, probes, tiles = zip(*parts, strict=True)
    merged = {node: tile for some in tiles for node, tile in some.items()}
    return Findings(concatenate(bad), sum(others), Probes.joined(list(probes)), merged)


def modes(sample: Block) -> Matrix:
    """For each target, the value that many rows share; else NaN."""
    counted = (np.unique(y, return_counts=True) for y in sample.y[:UNIT_ROWS].T)
    return np.array(
        [v[n.argmax()] if n.max() > max(2, MODAL_SHARE * n.sum()) else np.nan for v, n in counted]
    )
