"""The likeliest weights, by stochastic steps on batches of random and of neighbouring rows."""

import math

import numpy as np

from ...core.arrays import Block, Indices, Matrix, Vector
from ...kernels.tabular import Blend
from ...linalg import lapack
from ...linalg.simd.tabular import ADDITIVE, LINEAR, RANKS, STEPS, VALUES
from ...solvers.ridge import factor_with_jitter, solve_factored
from ..constants import LOG_STEP
from . import constants as c

WAYS = LINEAR + 1  # in which a feature counts


def likeliest(rows: Block, seed: int) -> tuple[Blend, float]:
    """The kernel of ranked rows with standardised targets, and the noise.

    A weight's log is one that all features share plus one of its own, which a prior holds near 0.
    So with many features and few rows, the features are weighted much alike.
    """
    d, random = rows.X.shape[1] // 3, np.random.default_rng(seed)
    first = np.empty(WAYS)
    first[[VALUES, RANKS, STEPS, ADDITIVE, LINEAR]] = np.array([0.2, 1, 2, 0.3, 0.1]) / d
    point = np.append(np.log([0.3, 0.3, c.FIRST_NOISE, *first]), np.zeros(WAYS * d))
    own, pool = slice(3 + WAYS, None), rows.take(slice(c.POOL_ROWS))
    ranks = pool.X[:, d : 2 * d].T.astype(np.float32, "C")
    mean, squares = np.zeros((2, len(point)))
    for step in range(1, c.STEPS + 1):
        blend, noise = _settings(point)
        batch = pool.take(_batch(ranks, blend, step % 2 == 0, random))
        slopes = _slopes(blend, noise, batch)
        slopes[own] += point[own] / c.SPREAD**2 / pool.size
        mean += (1 - c.MEMORY) * (slopes - mean)
        squares += (1 - c.SQUARES_MEMORY) * (slopes**2 - squares)
        size = np.sqrt(squares / (1 - c.SQUARES_MEMORY**step)) + 1e-9
        rate = c.RATE * min(1, 2 * (1 - step / (c.STEPS + 1)))
        point -= rate * mean / (1 - c.MEMORY**step) / size
    return _settings(np.rint(point / LOG_STEP) * LOG_STEP)


def _settings(point: Vector) -> tuple[Blend, float]:
    sizes, shared, own = np.split(point, [3, 3 + WAYS])
    weights = np.exp((shared[:, None] + own.reshape(WAYS, -1)).clip(*c.LOG_LIMITS))
    *amplitudes, noise = np.exp(sizes.clip(*c.LOG_LIMITS))
    return Blend(weights, np.array(amplitudes)), float(noise)


def _batch(ranks: Matrix, blend: Blend, near: bool, random: np.random.Generator) -> Indices:
    """Random rows show the wide terms, and those around one row the fine ones."""
    n = ranks.shape[1]
    if n <= c.BATCH_ROWS:
        return np.arange(n)
    if not near:
        return random.choice(n, c.BATCH_ROWS, replace=False)
    weights, (smooth, rough) = blend.weights, blend.amplitudes
    widths = np.sqrt(weights[RANKS] + 12 * weights[VALUES])  # ranks have a variance of 1/12
    rates = rough * weights[STEPS] + smooth * widths + weights[ADDITIVE]
    apart = np.abs(ranks - ranks[:, random.integers(n), None]).clip(max=1)
    distances = np.einsum("k,kn->n", (rates / rates.sum()).astype(np.float32), apart)
    return np.sort(np.argpartition(distances, c.BATCH_ROWS)[: c.BATCH_ROWS])


def _slopes(blend: Blend, noise: float, rows: Block) -> Vector:
    """Those of minus the log likelihood of a row, in the order of a point."""
    X, y, w, _ = rows
    inverse, _ = factor_with_jitter(lambda: blend.matrix(X, X, upper=True), noise / w)
    loads = solve_factored(inverse, y) / math.sqrt(y.shape[1])
    lapack.invert(inverse)
    pulls = np.triu(inverse - loads @ loads.T)
    pulls[np.diag_indices(len(X))] /= 2
    weights, amplitudes = blend.slopes(X, pulls)
    by_noise = pulls.diagonal() @ (noise / w)
    return np.concatenate([amplitudes, [by_noise], weights.sum(axis=1), weights.ravel()]) / len(X)
