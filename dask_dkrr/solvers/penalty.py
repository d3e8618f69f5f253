"""The global minimiser of ``mean loss + lam ‖f‖ᵖ``.

A nonzero minimiser is the ridge solution for a ``mu`` with ``mu = lam (p/2) ‖f_mu‖^(p-2)``. One
eigendecomposition makes the whole ridge path explicit, so each target is a search in one scalar.
"""

import math

import numpy as np

from ..core.arrays import Matrix, Vector
from ..core.compiler import compiled
from ..linalg.spectrum import Spectrum

BYTES_PER_ENTRY = 24  # the matrix, LAPACK's workspace, and the eigenvectors
MOST_ROWS = 46_000  # LAPACK counts its workspace, of that number squared, in 32 bits
STEP = 0.2  # in log mu; each eigenvalue shapes the objective over several units of it
REACH = 40.0  # this far beyond the eigenvalues in log mu, f is the interpolant or zero to rounding


def solve_penalised(
    gram: Matrix, y: Matrix, w: Vector, lam: float, p: float
) -> tuple[Matrix, Vector]:
    """The coefficients on the rows of ``gram``, which is overwritten, and each target's ``mu``."""
    root = np.sqrt(w / w.sum())[:, None]
    gram *= root
    gram *= root.T
    spectrum = Spectrum(gram)
    values, loads = spectrum.values, spectrum.loads(root * y)
    ridges = _ridges(values, loads**2, lam, p)
    return root * spectrum.combine(loads / (values[:, None] + ridges)), ridges


def solve_penalised_normal_equations(
    hessian: Matrix, moment: Matrix, lam: float, p: float
) -> Matrix:
    """The weights on features ``φ``, from the means of ``φ φᵀ`` (upper triangle) and of ``φ y``."""
    spectrum = Spectrum(hessian)
    values, loads = spectrum.values, spectrum.loads(moment)
    ridges = _ridges(values, loads**2 / values[:, None], lam, p)
    return spectrum.combine(loads / (values[:, None] + ridges))


def _ridges(values: Vector, energies: Matrix, lam: float, p: float) -> Vector:
    """Each target's ``mu``, from its energy along each eigenvector. Infinity means ``f = 0``."""
    ridges = np.full(energies.shape[1], np.inf)
    for target, energy in enumerate(energies.T):
        if total := energy.sum():
            # In units of the top eigenvalue and the total energy, nothing overflows.
            log_lam = math.log(lam) + (p / 2 - 1) * math.log(total) - p / 2 * math.log(values[-1])
            ridges[target] = values[-1] * _best(values / values[-1], energy / total, log_lam, p / 2)
    return ridges


@compiled
def _best(values: Vector, energy: Vector, log_lam: float, power: float) -> float:
    """Walk the ridge path, and keep the local minimum that lies furthest below ``f = 0``."""
    best, best_gain, was_falling = np.inf, 0.0, True
    for log_mu in np.arange(math.log(values[0]) - REACH, REACH, STEP):
        falling = _point(values, energy, log_lam, power, log_mu)[0]
        if was_falling and not falling:
            low, high = log_mu - STEP, log_mu
            while high - low > 1e-13:
                middle = (low + high) / 2
                if _point(values, energy, log_lam, power, middle)[0]:
                    low = middle
                else:
                    high = middle
            gain = _point(values, energy, log_lam, power, high)[1]
            if gain > best_gain:
                best, best_gain = math.exp(high), gain
        was_falling = falling
    return best


@compiled
def _point(
    values: Vector, energy: Vector, log_lam: float, power: float, log_mu: float
) -> tuple[bool, float]:
    """Whether the objective falls as ``mu`` grows, and how far it lies below that of ``f = 0``."""
    mu, squared_norm, explained = math.exp(log_mu), 0.0, 0.0
    for i in range(len(values)):
        term = energy[i] * values[i] / (values[i] + mu) ** 2
        squared_norm += term
        explained += term * (values[i] + 2 * mu)
    penalty = math.exp(log_lam + power * math.log(squared_norm))
    return power * penalty > mu * squared_norm, explained - penalty
