"""Solving ``(D T D + lam) x = D b``, for ``T`` multilevel Toeplitz and ``D`` diagonal."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.linalg

from ...core.arrays import Matrix, Vector
from ...linalg.cg import Solution, conjugate_gradients
from ...solvers.ridge import factor_with_jitter, solve_factored

DENSE_MODES = 2500
MOST_STEPS = 20_000

Operator = Callable[[Matrix], Matrix]


def solve_series(
    sums: Matrix, amplitudes: Matrix, lam: float, separable: bool, tolerance: Vector, threads: int
) -> Solution:
    """Coefficients of each target's series, from the sums of the weights and of the targets.

    The coefficients of a real series are Hermitian, so the solver works with real ones: those of
    ``cos + sin``. The error at any point is within about ``tolerance``.
    """
    density, shape = sums[0], amplitudes.shape
    middle = tuple(slice(n // 2, n // 2 + n) for n in shape)
    scale = amplitudes.reshape(-1, 1)
    moments = np.column_stack([_real(target[middle]).ravel() for target in sums[1:]])
    convolve = _convolution(density, shape, threads)
    if separable and len(shape) > 1 and max(shape) <= DENSE_MODES:
        precondition = _axis_by_axis(density, amplitudes, lam)
    else:
        precondition = _largest_modes(density, amplitudes, lam)
    solution = conjugate_gradients(
        lambda x: scale * convolve(scale * x) + lam * x,
        precondition,
        scale * moments,
        np.maximum(lam, 1e-12) * tolerance**2,
        MOST_STEPS,
    )
    coefficients = [_hermitian(column.reshape(shape)) for column in (scale * solution.value).T]
    return solution._replace(value=np.array(coefficients))


def _real(hermitian: Matrix) -> Matrix:
    return hermitian.real + hermitian.imag


def _hermitian(real: Matrix) -> Matrix:
    mirrored = np.flip(real)
    return (real + mirrored) / 2 + 0.5j * (real - mirrored)


def _convolution(density: Matrix, shape: tuple[int, ...], threads: int) -> Operator:
    """Multiplying by ``T`` is multiplying by the rows' density on a grid, and that is real."""
    sizes = [scipy.fft.next_fast_len(n, real=True) for n in density.shape]
    half = (*sizes[:-1], sizes[-1] // 2 + 1)

    def places(extents: tuple[int, ...]) -> tuple[Matrix, ...]:
        """Where the modes with a last index from zero up go in a real transform's spectrum."""
        signed = (np.arange(n) - n // 2 for n in extents[:-1])
        return np.ix_(*signed, np.arange(extents[-1] // 2 + 1))

    def on_grid(modes: Matrix) -> Matrix:
        spectrum = np.zeros(half, complex)
        spectrum[places(modes.shape)] = modes[..., modes.shape[-1] // 2 :]
        return scipy.fft.irfftn(spectrum, sizes, norm="forward", workers=threads, overwrite_x=True)

    weights = on_grid(density)

    def convolve(real: Vector) -> Vector:
        product = on_grid(_hermitian(real.reshape(shape))) * weights
        upper = scipy.fft.rfftn(product, norm="forward", workers=threads)[places(shape)]
        return _real(np.concatenate([np.flip(upper[..., 1:]).conj(), upper], axis=-1)).ravel()

    return lambda columns: np.column_stack([convolve(column) for column in columns.T])


def _axis_by_axis(density: Matrix, amplitudes: Matrix, lam: float) -> Operator:
    """The exact inverse if the kernel and the rows' density are both products over the axes."""
    values, bases = [], []
    for axis in range(amplitudes.ndim):
        marginal, scale = _through_centre(density, axis), _through_centre(amplitudes, axis)
        toeplitz = scipy.linalg.toeplitz(marginal[len(scale) - 1 :])
        scale = scale / scale.max()
        spectrum, basis = np.linalg.eigh(scale[:, None] * toeplitz * scale)
        values.append(np.maximum(spectrum, 0))
        bases.append(basis)
    spectrum = functools.reduce(np.multiply.outer, values) * amplitudes.max() ** 2 + lam

    def precondition(real: Vector) -> Vector:
        x = _hermitian(real.reshape(amplitudes.shape))
        for basis in bases:
            x = np.tensordot(x, basis.conj(), (0, 0))
        x = x / spectrum
        for basis in bases:
            x = np.tensordot(x, basis, (0, 1))
        return _real(x).ravel()

    return lambda columns: np.column_stack([precondition(column) for column in columns.T])


def _through_centre(array: Matrix, axis: int) -> Vector:
    return array[tuple(slice(None) if k == axis else n // 2 for k, n in enumerate(array.shape))]


def _largest_modes(density: Matrix, amplitudes: Matrix, lam: float) -> Operator:
    """The exact inverse among the strongest modes, and the diagonal for the rest."""
    scale = amplitudes.ravel()
    strongest = np.argsort(-scale, kind="stable")[:DENSE_MODES]
    strongest = strongest[: max(1, np.count_nonzero(scale[strongest] ** 2 > lam / 100))]
    index = np.unravel_index(strongest, amplitudes.shape)
    centre = math.prod(density.shape) // 2
    offsets = np.ravel_multi_index(index, density.shape)
    offsets -= np.ravel_multi_index([n // 2 for n in amplitudes.shape], density.shape)

    def block() -> Matrix:
        entries = density.real.ravel()[centre + offsets[:, None] - offsets]
        entries += density.imag.ravel()[centre + offsets[:, None] + offsets]
        entries *= scale[strongest]
        entries *= scale[strongest, None]
        return entries

    factor, _ = factor_with_jitter(block, lam)

    def precondition(columns: Matrix) -> Matrix:
        out = columns / (scale[:, None] ** 2 + lam)
        out[strongest] = solve_factored(factor, columns[strongest])
        return out

    return precondition
