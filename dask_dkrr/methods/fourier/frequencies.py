"""A kernel as a Fourier series on a padded box, and the sums of rows against its modes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import finufft
import numpy as np
from scipy import special

from ...core.arrays import Block, Indices, Matrix, Vector
from ...core.record import record
from ...kernels.expansion import FEW_ROWS
from ...kernels.formulas import Formula
from ...kernels.radial import RadialKernel
from . import lattice
from .lattice import Lattice

MATERN_TAIL = 1e-4  # the share of a Matérn kernel's variance that may lie beyond the modes
MATERN_WRAP = 1e-5  # its value at the distance where the box wraps around
LAST_GAIN = 0.1  # the signal-to-noise ratio of the highest mode that is kept
ROWS_PER_NODE = 3  # from which it pays to condense rows before they are transformed


def _gaussian_tolerance(lam: float) -> float:
    """Errors in the kernel are amplified by up to 1 / lam."""
    return float(np.clip(1e-3 * lam, 1e-14, 1e-7))


def reach(formula: Formula, lam: float) -> float:
    """The distance, in widths, beyond which the kernel counts as zero."""
    if math.isinf(formula.smoothness):
        return math.sqrt(-math.log(_gaussian_tolerance(lam)))
    _, a, b = formula
    s = 0.0
    for _ in range(30):  # each step cuts the error of (1 + a s + b s²) exp(-s) = wrap sevenfold
        s = math.log((1 + a * s + b * s * s) / MATERN_WRAP)
    return s / math.sqrt(2 * formula.smoothness)


def log_density(formula: Formula, squared: Matrix, d: int) -> Matrix:
    """The spectral density at squared angular frequencies: a normal or a Student distribution."""
    nu = formula.smoothness
    if math.isinf(nu):
        return -squared / 4 - d / 2 * math.log(4 * math.pi)
    peak = math.lgamma(nu + d / 2) - math.lgamma(nu) - d / 2 * math.log(2 * nu * math.pi)
    return peak - (nu + d / 2) * np.log1p(squared / (2 * nu))


def bandwidth(formula: Formula, lam: float, sides: Vector) -> float:
    """The highest angular frequency needed, for rows in a box with these sides, in widths."""
    nu, d = formula.smoothness, len(sides)
    if math.isinf(nu):
        return math.sqrt(2 * special.chdtri(d, _gaussian_tolerance(lam)))
    by_variance = d * special.fdtri(d, 2 * nu, 1 - MATERN_TAIL)
    peak_gain = np.exp(log_density(formula, np.zeros(1), d)[0]) * (2 * np.pi) ** d
    peak_gain /= lam * np.maximum(sides, 1).prod()
    by_gain = 2 * nu * ((peak_gain / LAST_GAIN) ** (1 / (nu + d / 2)) - 1)
    return math.sqrt(max(by_variance, by_gain))


@record("modes")
@dataclass(frozen=True, eq=False)
class Modes:
    """The frequencies ``2π j / periods`` with ``|j| <= orders``.

    The series is trusted up to ``extent`` from the centre; beyond, the rows have no influence.
    """

    centre: Vector
    extent: Vector
    periods: Vector
    orders: Indices

    @classmethod
    def resolving(
        cls, kernel: RadialKernel, lam: float, low: Vector, high: Vector, widening: float = 1.0
    ) -> "Modes":
        """Modes for this kernel or one up to ``widening`` times wider, and this lam or more."""
        widths, half = kernel.widths.clip(max=1e100), (high - low) / 2
        extent = half + reach(kernel.formula, lam) * widths * widening
        highest = bandwidth(kernel.formula, lam, 2 * half / widths) / widths
        orders = np.ceil(highest * extent / np.pi).clip(max=2**40).astype(np.int64)
        return cls(low + half, extent, 2 * extent, orders)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((2 * self.orders + 1).tolist())

    @property
    def differences(self) -> tuple[int, ...]:
        """The shape of the differences between two modes."""
        return tuple((4 * self.orders + 1).tolist())

    def amplitudes(self, kernel: RadialKernel) -> Matrix:
        """The square roots of the kernel's Fourier coefficients."""
        steps = 2 * np.pi * kernel.widths.clip(max=1e100) / self.periods
        axes = np.ix_(*(np.arange(-m, m + 1) * h for m, h in zip(self.orders, steps, strict=True)))
        squared = sum((axis**2 for axis in axes), np.zeros(self.shape))
        return np.exp(log_density(kernel.formula, squared, len(steps)) / 2) * math.sqrt(
            steps.prod()
        )

    def sums(self, block: Block, tolerance: float) -> Matrix:
        """``Σ c exp(-i ξ x)`` over the differences, for ``c`` the weights and then each ``w y``.

        The sums of real values are Hermitian, so two columns share each complex transform.
        """
        if not block.size:
            return np.zeros((1 + block.y.shape[1] // 2, *self.differences), complex)
        steps = 2 * np.pi / self.periods
        grid = Lattice.around(block.X, 2 * self.orders * steps)
        if tolerance < lattice.ERROR or block.size < ROWS_PER_NODE * math.prod(grid.shape):
            return self._transform(block.X, [block.w, *(block.w * block.y.T)], tolerance)
        from_low = replace(self, centre=self.centre - grid.low)
        # On a lattice, the transform's own errors would not average out.
        sums = from_low._transform(*grid.condense(block), lattice.ERROR / 10)
        for axis, modes in enumerate(np.ix_(*(np.arange(-m, m + 1) for m in 2 * self.orders))):
            sums /= grid.gain(axis, modes * steps[axis])
        return sums

    def _transform(self, X: Matrix, columns: Sequence[Vector] | Matrix, tolerance: float) -> Matrix:
        packed = np.zeros(((len(columns) + 1) // 2, len(X)), complex)
        for number, values in enumerate(columns):
            pair = packed[number // 2]
            (pair.imag if number % 2 else pair.real)[:] = values
        plan = self._plan(1, self.differences, len(packed), tolerance, X)
        return plan.execute(packed).reshape(len(packed), *self.differences)

    def evaluate(self, coefficients: Matrix, X: Matrix) -> Matrix:
        """A column for each set of coefficients: its series, and zero beyond the extent."""
        out = np.zeros((len(X), len(coefficients)))
        inside = (np.abs(X - self.centre) <= self.extent).all(axis=1)
        if len(X) <= FEW_ROWS:
            for row in np.flatnonzero(inside):
                out[row] = self._value(coefficients, X[row])
        elif inside.any():
            values = self._plan(2, self.shape, len(coefficients), 1e-10, X[inside]).execute(
                coefficients
            )
            out[inside] = values.real.reshape(len(coefficients), -1).T
        return out

    def _value(self, coefficients: Matrix, x: Vector) -> Vector:
        """The series at one point, in less time than a transform takes to plan."""
        angles = 2 * np.pi * (x - self.centre) / self.periods
        for order, angle in zip(self.orders[::-1], angles[::-1], strict=True):
            coefficients = coefficients @ np.exp(1j * angle * np.arange(-order, order + 1))
        return coefficients.real

    def _plan(
        self, kind: int, shape: tuple[int, ...], count: int, eps: float, X: Matrix
    ) -> finufft.Plan:
        # Sorting the points pays only when the grid outgrows the cache.
        options: dict[str, Any] = {
            "nthreads": 1,
            "upsampfac": 2.0,
            "spread_sort": int(math.prod(shape) > 2**16),
        }
        # Rounding of the phases grows with the modes, and finufft refuses to promise less.
        eps = max(eps, 2 * np.finfo(float).eps * max(32, *shape))
        plan = finufft.Plan(kind, shape, count, eps, -1 if kind == 1 else 1, **options)
        scales = 2 * np.pi / self.periods
        plan.setpts(*((X[:, k] - self.centre[k]) * scales[k] for k in range(len(scales))))
        return plan


def unpack(packed: Matrix, columns: int) -> Matrix:
    """The sums of each real column, from those of the pairs."""
    mirrored = np.flip(packed, tuple(range(1, packed.ndim))).conj()
    both = np.stack([(packed + mirrored) / 2, (packed - mirrored) / 2j], axis=1)
    return both.reshape(-1, *packed.shape[1:])[:columns]
