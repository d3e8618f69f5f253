"""The marginal likelihood of a small neighbourhood of rows, and its slopes."""

from typing import NamedTuple

import numpy as np

from . import lapack
from .arrays import Block, Matrix, Vector
from .kernels import RadialKernel, middle
from .ridge import factor_kernel, solve_factored


class Evidence(NamedTuple):
    """Terms that add up over neighbourhoods, for ``A = K + diag(noise / w)``.

    Slopes are by the log of each coordinate's width, and last by the log of the noise.
    """

    log_determinant: float
    energy: float  # yᵀ A⁻¹ y, averaged over the targets
    determinant_slopes: Vector
    energy_slopes: Vector


def evidence(kernel: RadialKernel, noise: float, rows: Block) -> Evidence:
    ridge = noise / rows.w
    inverse, _ = factor_kernel(kernel, rows.X, ridge)
    log_determinant = 2 * np.log(inverse.diagonal()).sum()
    alpha = solve_factored(inverse, rows.y) / np.sqrt(rows.y.shape[1])
    lapack.invert(inverse)

    Z = (rows.X - middle(rows.X)) / kernel.widths
    growth = np.triu(kernel.growth(rows.X, Z), 1)
    determinant_slopes = [*_pair_sums(inverse * growth, Z), inverse.diagonal() @ ridge]
    growth *= alpha @ alpha.T
    energy_slopes = [*_pair_sums(growth, Z), np.sum(ridge @ alpha**2)]
    energy = np.sum(alpha * rows.y) / np.sqrt(rows.y.shape[1])
    return Evidence(log_determinant, energy, np.array(determinant_slopes), -np.array(energy_slopes))


def _pair_sums(upper: Matrix, Z: Matrix) -> Vector:
    """``Σ_ij G_ij (z_i - z_j)²`` for each column ``z``, where ``G = upper + upperᵀ``."""
    products = upper @ np.column_stack([Z, Z * Z, np.ones(len(Z))])
    d = Z.shape[1]
    return 2 * np.sum(Z * (Z * products[:, -1:] - 2 * products[:, :d]) + products[:, d:-1], axis=0)
