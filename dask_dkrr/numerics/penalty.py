"""The global minimiser of ``mean loss + lam ‖f‖ᵖ``.

A nonzero minimiser is the ridge solution for a ``mu`` with ``mu = lam (p/2) ‖f_mu‖^(p-2)``. One
eigendecomposition makes the whole ridge path explicit, so each target is a search in one scalar.
"""

import numpy as np
from scipy.optimize import brentq

from .arrays import Matrix, Vector
from .ridge import EPSILON

BYTES_PER_ENTRY = 40  # the matrix, LAPACK's copy and workspace, and the eigenvectors
SEARCH_STEP = 0.2  # in log mu; each eigenvalue shapes the objective over several units of it


def solve_penalised(gram: Matrix, y: Matrix, w: Vector, lam: float, p: float) -> Matrix:
    """Coefficients of the minimiser on the rows of ``gram``, which is overwritten."""
    root = np.sqrt(w / w.sum())[:, None]
    gram *= root
    gram *= root.T
    values, vectors = np.linalg.eigh(gram)
    # Directions lost in rounding cannot change f, and only the penalty would keep them bounded.
    first = np.searchsorted(values, 10 * EPSILON * max(values[-1], 0), side="right")
    values, vectors = values[first:], vectors[:, first:]
    loads = vectors.T @ (root * y)
    ridges = np.array([best_ridge(values, load**2, lam, p) for load in loads.T])
    return root * (vectors @ (loads / (values[:, None] + ridges)))


def best_ridge(values: Vector, energy: Vector, lam: float, p: float) -> float:
    """The ``mu`` of the global minimiser; infinity stands for ``f = 0``."""
    if not energy.any():
        return np.inf

    def log_norm(log_mu: float) -> float:
        # Factored so that it neither overflows nor underflows, however large mu is.
        scale = np.logaddexp(np.log(values[-1]), log_mu)
        relative = values * np.exp(-scale) + np.exp(log_mu - scale)
        return 0.5 * np.log(np.sum(energy * values / relative**2)) - scale

    def imbalance(log_mu: float) -> float:
        """Has the sign of the objective's slope along the path."""
        return np.log(lam * p / 2) + (p - 2) * log_norm(log_mu) - log_mu

    def gain(log_mu: float) -> float:
        """How far the objective lies below that of ``f = 0``."""
        fitted = values / (values + np.exp(log_mu))
        return np.sum(energy * fitted * (2 - fitted)) - lam * np.exp(p * log_norm(log_mu))

    # Beyond these ends f is, to rounding, the interpolant and zero.
    grid = np.arange(np.log(values[0]) - 40, np.log(values[-1]) + 40, SEARCH_STEP)
    if p >= 1:  # convex: one root at most
        grid = grid[[0, -1]]
    falling = np.array([imbalance(log_mu) > 0 for log_mu in grid])
    minima = [
        brentq(imbalance, grid[i], grid[i + 1], xtol=1e-13)
        for i in np.flatnonzero(falling[:-1] & ~falling[1:])
    ]
    if not falling[0]:
        minima.append(grid[0])
    best = max(minima, key=gain, default=np.inf)
    return float(np.exp(best)) if minima and gain(best) > 0 else np.inf
