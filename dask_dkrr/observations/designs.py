"""Error bars between the levels of a design, where leaving out single rows flatters any model."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Block
from ..kernels.base import Kernel
from ..solvers.ridge import factor_kernel, solve_factored
from ..solvers.variance import unexplained
from .noise import Levels, Noise

MOST_LEVELS = 10
MOST_LEFT_OUT = 16  # levels in all, each of which costs a fit


def between_levels(noise: Noise, kernel: Kernel, rows: Block) -> Noise:
    """If every feature has a few levels, leave out whole ones."""
    levels = tuple(np.unique(column) for column in rows.X.T)
    each_level = [
        (k, value) for k, values in enumerate(levels) for value in values if len(values) > 2
    ]
    if not each_level or max(map(len, levels)) > min(MOST_LEVELS, rows.size // 3):
        return noise
    ridge, squares = noise.level * rows.w.mean() / rows.w, []
    for column, value in each_level[:: -(-len(each_level) // MOST_LEFT_OUT)]:
        out = rows.X[:, column] == value
        rest, held = rows.take(~out), rows.take(out)
        factor, jitter = factor_kernel(kernel, rest.X, ridge[~out])
        misses = held.y - kernel.product(held.X, rest.X, solve_factored(factor, rest.y))
        variance = unexplained(kernel, rest.X, factor, held.X) + ridge[out] + jitter
        squares.append(np.mean(misses**2 / variance[:, None], axis=0))
    likeliest = np.mean(
        rows.y * solve_factored(factor_kernel(kernel, rows.X, ridge)[0], rows.y), axis=0
    )
    return replace(noise, levels=Levels(levels, np.max([likeliest, *squares], axis=0)))
