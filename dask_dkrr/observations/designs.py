"""Error bars between the levels of a design, where leaving out single rows flatters any model."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Block, Vector
from ..kernels.base import Kernel
from ..solvers.ridge import factor_kernel, solve_factored
from ..solvers.variance import unexplained
from .noise import Levels, Noise

MOST_LEVELS = 10
FINER = 1 / 4  # of the miss of a level: what a straight line misses at half the spacing
MOST_LEFT_OUT = 16  # levels in all, each of which costs a fit


def between_levels(noise: Noise, kernel: Kernel, rows: Block) -> Noise:
    """If every feature has a few levels, leave out whole ones."""
    levels = tuple(np.unique(column) for column in rows.X.T)
    each_level = [
        (k, value) for k, values in enumerate(levels) for value in values if len(values) > 2
    ]
    if not each_level or max(map(len, levels)) > min(MOST_LEVELS, rows.size // 3):
        return noise
    ridge, squares, inner = noise.level * rows.w.mean() / rows.w, [], []
    for column, value in each_level[:: -(-len(each_level) // MOST_LEFT_OUT)]:
        out = rows.X[:, column] == value
        rest, held = rows.take(~out), rows.take(out)
        factor, jitter = factor_kernel(kernel, rest.X, ridge[~out])
        misses = held.y - kernel.product(held.X, rest.X, solve_factored(factor, rest.y))
        variance = unexplained(kernel, rest.X, factor, held.X) + ridge[out] + jitter
        if levels[column][0] < value < levels[column][-1]:
            inner.append(np.mean(misses**2, axis=0))
        # A level's misses are all alike, and so are too few to give more than a bound.
        squares.append(np.max(misses**2 / variance[:, None], axis=0))
    factor, jitter = factor_kernel(kernel, rows.X, ridge)
    likeliest = np.mean(rows.y * solve_factored(factor, rows.y), axis=0)
    between = np.transpose(
        [_halfway(values, x) for values, x in zip(levels, rows.X.T, strict=True)]
    )
    usual = np.mean(unexplained(kernel, rows.X, factor, between)) + noise.level + jitter
    least = FINER**2 * np.max(inner, axis=0) / usual if inner else likeliest
    return replace(noise, levels=Levels(levels, np.max([likeliest, least, *squares], axis=0)))


def _halfway(levels: Vector, x: Vector) -> Vector:
    """To the next level, unless there are only two, as of a category."""
    if len(levels) < 3:
        return x
    return ((levels[:-1] + levels[1:]) / 2)[np.minimum(levels.searchsorted(x), len(levels) - 2)]
