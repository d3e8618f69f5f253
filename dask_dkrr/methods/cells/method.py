"""Routing rows to tiles, and solving the cells of each.

A small tree routes rows to overlapping tiles. A tile is one unit of work and one stored part.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ...core.arrays import Block, Indices, Matrix, Vector
from ...core.record import record
from ...execution.resources import MOST_PIECES
from ...execution.tasks import Hint, shared, task, tree_reduce
from ...kernels.base import Kernel
from ...kernels.expansion import Expansion
from ...kernels.formulas import formulas_of
from ...kernels.radial import Frame
from ...passes.routing import route
from ...solvers import ridge
from ...solvers.cutting import CellShape
from ...solvers.neighbours import is_thin, merge_duplicates
from ...solvers.patchwork import Patchwork
from ...storage.parts import Stored
from ...storage.workspace import Shelf
from ..interface import Cost, Design, Fit, Job, Method, Sizes
from .coarse import coarse_fit
from .model import Cells, Tile
from .tiling import Tiling

TILE_BYTES = 2**24
MOST_TILE_ROWS = 2**18  # unless that would make too many tiles
MOST_TILES = 2**12
HALO = 1.3  # the usual number of tiles that a row is in
SAMPLE_ROWS_PER_TILE = 256
LARGEST_SHAPE = CellShape(200, 6, 20)
GRAIN_SHAPE = CellShape(16, 4, 4)  # in a larger cell, the grain would vary
LOCAL_GRAIN, FAR_ROWS = "local grain", "far rows"


def cell_shape(kernel: Kernel, sample: Matrix, rows: int) -> CellShape:
    """In few dimensions the nearest rows screen off the rest; in many, more rows keep helping.

    Cells are as large as a fixed amount of work allows, so small inputs get larger ones.
    """
    smoothness = min(formula.smoothness for formula in formulas_of(kernel.form.profile))
    if is_thin(sample):
        # Only the roughest kernel extrapolates safely from cells with no row near the query.
        overlap, fewest, flops = 4, 160, 1.6e10
        blend = 8 if smoothness < 1 else overlap
    elif smoothness > 2:
        overlap, blend, fewest, flops = 6, 20, 480, 3.3e10
    else:  # the rougher the kernel, the better they screen
        overlap, blend, fewest, flops = 4, 10, 320, 6e9
    size = np.clip(math.sqrt(3 * flops / (overlap * rows)), fewest, LARGEST_SHAPE.most_rows // 2)
    return CellShape(int(size) // overlap, overlap, blend)


def _depth(sizes: Sizes, rows: int) -> int:
    per_tile = max(min(MOST_TILE_ROWS, TILE_BYTES / sizes.row_bytes), rows / MOST_TILES)
    return max(0, math.ceil(math.log2(rows / max(per_tile, 2**15))))


def cost(sizes: Sizes, design: Design, memory: float) -> Cost:
    tiles = 2 ** _depth(sizes, sizes.rows)
    rows, shape = sizes.rows * (HALO if tiles > 1 else 1), LARGEST_SHAPE
    stored_row = 8 * (sizes.features + 1) + shape.overlap * (4 + 8 * sizes.targets)
    working_row = 4 * sizes.row_bytes + shape.overlap * (40 + 16 * sizes.targets)
    cell = min(shape.most_rows, sizes.rows)
    return Cost(
        partitions=tiles,
        passes=2,
        task_bytes=rows / tiles * working_row + ridge.BYTES_PER_ENTRY * cell**2,
        scratch_bytes=rows * sizes.row_bytes,
        model_bytes=rows * stored_row,
        entries_per_prediction=shape.blend * min(shape.most_rows // 2, sizes.rows),
        largest_need=f"A tile of {int(rows / tiles):,} rows",
        remedy='Give each worker more memory or fewer threads, or use method="nystrom"',
        decided_at_fit=("cell size",),
    )


def sample_rows(sizes: Sizes, design: Design) -> int:
    return max(2**13, SAMPLE_ROWS_PER_TILE * 2 ** _depth(sizes, sizes.rows))


@record("cell_recipe")
@dataclass(frozen=True, eq=False)
class _Recipe:
    """All that the tasks of a fit share."""

    frame: Frame
    tiling: Tiling
    coarse: Expansion | None
    shape: CellShape
    ridge: float
    seed: int
    local_grain: bool

    def __call__(self, block: Block) -> tuple[Block, Indices]:
        """Send the residuals of the coarse fit to their tiles."""
        if self.coarse is not None and block.size:
            block = block.with_targets(block.y - self.coarse.predict(block.X))
        block = merge_duplicates(block._replace(X=self.frame.snap(block.X)))
        members, tiles = self.tiling.copies(block.X)
        return block.take(members), tiles


class _Share(NamedTuple):
    coefficients: Matrix
    jitter: float
    stretches: Matrix | None


@record("solved_tiles")
class _Solved(NamedTuple):
    """Tiles, and sums over their cells."""

    tiles: dict[int, Tile | Stored[Tile]]
    energy: Vector  # yᵀ (K + ridge)⁻¹ y
    members: int
    cells: int
    jitter: float


def tiled(job: Job, kernel: Kernel) -> tuple[Frame, Tiling, CellShape]:
    survey = job.data.survey
    sample = survey.sample.take(slice(sample_rows(job.sizes, job.design)))
    frame = Frame.around(kernel, sample.X)
    snapped = frame.snap(sample.X)
    own_grain = LOCAL_GRAIN in job.design.refine
    shape = GRAIN_SHAPE if own_grain else cell_shape(kernel, snapped, survey.size)
    shape = shape._replace(far=FAR_ROWS in job.design.refine)
    if job.design.interpolates:  # so only the cells that a row is in may have a say there
        shape = shape._replace(blend=shape.overlap)
    cell_share = shape.rows_per_centre * shape.overlap / survey.size
    return frame, Tiling.of(snapped, _depth(job.sizes, survey.size), cell_share), shape


def _recipe(job: Job, kernel: Kernel, lam: float) -> _Recipe:
    (frame, tiling, shape), survey = tiled(job, kernel), job.data.survey
    own_grain = LOCAL_GRAIN in job.design.refine
    coarse = coarse_fit(kernel, survey.telling) if survey.size > shape.most_rows else None
    return _Recipe(frame, tiling, coarse, shape, survey.weight * lam, job.design.seed, own_grain)


def fit(job: Job, kernel: Kernel, lam: float) -> Fit:
    survey, resources, workspace = job.data.survey, job.resources, job.workspace
    recipe = workspace.once(_recipe, job, kernel, lam)
    need, nodes = cost(job.sizes, job.design, resources.memory_per_task), recipe.tiling.tiles()
    buckets = route(job.data.rows, recipe, len(nodes), need.scratch_bytes, workspace, resources)
    shelf, common = workspace.shelf(need.model_bytes), shared(recipe)
    # With few tiles, their cells are shared out so that no thread idles.
    parts = math.ceil(min(2 * resources.grain, MOST_PIECES) / len(nodes))
    threads = Hint(max(1, resources.threads // len(nodes)))

    def solved(number: int) -> Delayed:
        layout = buckets.apply(_lay_out, number, number + 1, common, threads)
        if len(nodes) < resources.workers:  # or its shares would wait on the worker that has it
            layout = shared(layout)
        shares = [
            task(_solve_cells, layout, part, parts, recipe.local_grain) for part in range(parts)
        ]
        return task(_store_tile, layout, shares, nodes[number], shelf)

    whole = tree_reduce(_collect, list(map(solved, range(len(nodes)))))
    result = workspace.reduce("Fitting cells", whole, resources.narrowed(need.task_bytes))
    entries = recipe.shape.blend * result.members / result.cells + 1000  # and finding the cells
    amplitude = result.energy / result.members
    model = Cells(recipe.frame, recipe.tiling, result.tiles, recipe.coarse, len(amplitude), entries)
    details = {"tiles": len(nodes), "cells": result.cells}
    details["rows_per_cell"] = result.members // result.cells
    return Fit(
        model, survey.size * lam, 1, amplitude=amplitude, jitter=result.jitter, details=details
    )


def _lay_out(block: Block, recipe: _Recipe, threads: int) -> tuple[Patchwork, Matrix]:
    block = merge_duplicates(block)
    cells = recipe.ridge, recipe.shape, recipe.seed, int(threads)
    return Patchwork.of(recipe.frame.lifted, block, *cells), block.y


def _solve_cells(layout: tuple[Patchwork, Matrix], part: int, parts: int, own: bool) -> _Share:
    patchwork, y = layout
    cells = patchwork.share(part, parts)
    if not own:
        return _Share(*patchwork.solve(y, cells), None)
    stretches = patchwork.own_grain(y, cells)
    apart, members = patchwork.apart(cells, stretches)
    return _Share(*apart.solve(y[members], np.arange(len(cells))), stretches)


def _store_tile(
    layout: tuple[Patchwork, Matrix], shares: list[_Share], node: int, shelf: Shelf
) -> _Solved:
    (patchwork, y), (pieces, jitters, stretches) = layout, zip(*shares, strict=True)
    coefficients = np.concatenate(pieces)
    if stretches[0] is not None:
        patchwork = replace(patchwork, stretches=np.concatenate(stretches))
    energy = np.einsum("ij,ij->j", y.take(patchwork.members, axis=0), coefficients)
    tile = shelf.put(Tile(patchwork, coefficients))
    return _Solved({node: tile}, energy, len(coefficients), len(patchwork.centres), max(jitters))


def _collect(parts: list[_Solved]) -> _Solved:
    tiles, energies, members, cells, jitters = zip(*parts, strict=True)
    merged = {node: tile for some in tiles for node, tile in some.items()}
    return _Solved(merged, np.sum(energies, axis=0), sum(members), sum(cells), max(jitters))


CELLS = Method(
    "cells",
    "fine detail, best followed by local fits",
    cost,
    sample_rows,
    fit,
    takes=("a composite kernel", "refine"),
    local=True,
    refinements=(LOCAL_GRAIN, FAR_ROWS),
)
