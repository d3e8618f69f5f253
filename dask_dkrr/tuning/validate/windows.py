"""Rows at their true density, with gaps like the target's own laid over them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.arrays import Block, Indices, Matrix, Vector
from ...core.hashing import Purpose, position_keys, row_keys, salt
from ...features.schema import Features
from ...solvers.neighbours import is_thin, nearest, search_tree
from ...stages.maps import InLayers, Layering
from ...tables.roles import TIME
from ..constants import (
    FEWEST_LAYER_ROWS,
    FEWEST_REPEATS,
    FEWEST_TELLING_ROWS,
    GAP_SHARES,
    LAYER_RUNS,
    MASKED_LAYERS,
    MOST_LAYERED_COORDINATES,
    MOST_SPARSITY,
    RUN_LAYERS,
    WINDOW_CORE,
    WINDOW_ROWS,
    WINDOWS,
)
from ..problem import Problem
from .holdout import Apart, Split, split


@dataclass(frozen=True, eq=False)
class Window:
    """``layering`` is there if the rows lie in layers."""

    split: Split
    layering: Layering | None
    passes: int


@dataclass(frozen=True, eq=False)
class _Discs:
    """Keeps the rows within ``radius`` of a centre, in coordinates times ``scales``."""

    centres: Matrix
    scales: Vector
    radius: float = np.inf

    @classmethod
    def holding(cls, share: float, sample: Matrix, scales: Vector) -> "_Discs":
        discs = cls(sample[:WINDOWS] * scales, scales)
        radius = np.quantile(discs.distances(sample), min(share, 1), method="higher")
        return discs if share >= 1 else replace(discs, radius=1.000001 * radius)

    def distances(self, X: Matrix) -> Vector:
        return nearest(search_tree(self.centres), X * self.scales, 1)[0][:, 0]

    def __call__(self, block: Block) -> Block:
        return block.take(self.distances(block.X) <= self.radius)


def find_window(problem: Problem, features: Features, widths: Vector) -> Window | None:
    """If the rows lie in layers, or some of them lack their target."""
    job, sample, scales = problem.job, problem.raw, 1 / (widths * problem.scales.spread)
    rows, missing, count = job.data.rows, 1 - problem.size / job.sizes.rows, float(problem.size)
    if layering := _layering(problem, features):
        values = _some_layers(layering, sample.X)
        in_layers, scales[list(layering.columns)] = InLayers(layering, values), 0
        rows, sample = rows.then(in_layers), in_layers(sample)
        count *= sample.size / problem.raw.size
    elif not (GAP_SHARES[0] < missing < GAP_SHARES[1] and is_thin(problem.sample.X / widths)):
        return None
    discs = _Discs.holding(WINDOW_ROWS / count, sample.X, scales)
    if problem.is_sampled:
        sample = job.workspace.reduce("Sampling gaps", rows.gathered(discs), job.resources)
        keys = position_keys(sample.position, salt(job.design.seed, Purpose.SAMPLE))
        sample = sample.take(np.argsort(keys))
    held = _in_layers(layering, sample.X) if layering else _in_shifted_gaps(problem, sample)
    core = sample.position[discs.distances(sample.X) <= WINDOW_CORE * discs.radius]
    apart = Apart("gaps", sample.position[held], core)
    found = split(replace(problem, raw=sample, peaks=None), None, widths, False, apart)
    if "gaps" not in found.held or found.held["gaps"].size < FEWEST_TELLING_ROWS:
        return None
    return Window(replace(found, whole=None), layering, problem.is_sampled * (1 + (not layering)))


def _layering(problem: Problem, features: Features) -> Layering | None:
    """Along time if sites recur in it, and else along the feature in which they change least."""
    if not 3 <= features.coordinates <= MOST_LAYERED_COORDINATES:
        return None
    X, y, _, _ = problem.raw.take(np.unique(_keys(problem.raw.X), return_index=True)[1])
    ranked = []
    for name in features.lines:
        layering = Layering(tuple(features.columns[features.encoding(name)]))
        sites, site = layering.distinct_sites(X)
        at_site, in_layer = (
            1 + problem.thinning * (np.bincount(labels)[labels].mean() - 1)
            for labels in (site, np.unique(X[:, layering.columns[0]], return_inverse=True)[1])
        )
        dense = MOST_SPARSITY * at_site * in_layer >= len(X) * problem.thinning
        spread_out = np.count_nonzero(np.ptp(sites, axis=0)) >= 2
        if at_site >= FEWEST_REPEATS and in_layer >= FEWEST_LAYER_ROWS and dense and spread_out:
            change = np.sum((y - y[np.unique(site, return_index=True)[1]][site]) ** 2)
            timeless = features.roles.get(name) != TIME
            ranked.append((timeless, change / max(len(X) - len(sites), 1), layering))
    return min(ranked, key=lambda each: each[:2])[2] if ranked else None


def _keys(X: Matrix) -> Indices:
    return row_keys(X, np.uint64(0))


def _some_layers(layering: Layering, X: Matrix) -> Vector:
    values = layering.layers(X)[:, 0]
    if (spare := len(values) - LAYER_RUNS * RUN_LAYERS) <= 0:
        return values
    skipped = np.sort(np.random.default_rng(0).integers(spare + 1, size=LAYER_RUNS))
    return values[np.arange(LAYER_RUNS * RUN_LAYERS) + skipped.repeat(RUN_LAYERS)]


def _in_layers(layering: Layering, X: Matrix) -> Indices:
    """Some layers get the gaps of others. If there are none, whole layers are the gaps."""
    site = layering.distinct_sites(X)[1]
    layer = np.unique(X[:, layering.columns[0]], return_inverse=True)[1]
    count, seen = layer.max() + 1, np.zeros((site.max() + 1, layer.max() + 1), bool)
    seen[site, layer] = True
    masked = layer % MASKED_LAYERS == 1
    held = masked & ~seen[site, (layer + count // 2) % count]
    return held if held.sum() > GAP_SHARES[0] * masked.sum() else layer % (2 * MASKED_LAYERS) == 1


def _in_shifted_gaps(problem: Problem, rows: Block) -> Indices:
    """The input's gaps, moved along each of its axes by an odd share."""
    job, shape = problem.job, problem.job.data.rows.table.shape
    along = zip(np.unravel_index(rows.position, shape), shape, strict=True)
    donors = np.ravel_multi_index([index + int(0.382 * n) for index, n in along], shape, "wrap")
    if problem.is_sampled:
        work = job.data.rows.gathered(partial(Block.at, positions=donors))
        rows = job.workspace.reduce("Sampling gaps", work, job.resources)
    return ~np.isin(donors, rows.position)
