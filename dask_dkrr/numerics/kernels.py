"""Kernels, and functions that are sums of them."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import device, loops
from .arrays import Block, Matrix, Vector
from .record import record

CALLABLE_BATCH, DIAGONAL_BATCH = 1024, 128
FEW_ROWS = 4


class Formula(NamedTuple):
    """``(1 + linear s + quadratic s²) exp(-s)``, where ``s = √(2 smoothness) r``.

    At infinite smoothness, ``s = r²``.
    """

    smoothness: float
    linear: float = 0.0
    quadratic: float = 0.0

    @property
    def stretch(self) -> float:
        """The factor on ``r`` that the loops expect: they work in base 2."""
        if math.isinf(self.smoothness):
            return 1 / math.sqrt(math.log(2))
        return math.sqrt(2 * self.smoothness) / math.log(2)

    @property
    def profile(self) -> loops.Profile:
        unit = math.log(2)
        return math.isfinite(self.smoothness), self.linear * unit, self.quadratic * unit**2


FORMULAS = {
    "gaussian": Formula(math.inf),
    "matern12": Formula(1 / 2),
    "matern32": Formula(3 / 2, 1),
    "matern52": Formula(5 / 2, 1, 1 / 3),
}


@record("radial_kernel")
@dataclass(frozen=True, eq=False)
class RadialKernel:
    """One of the ``FORMULAS`` of ``r = ‖(x - u) / widths‖``."""

    name: str
    widths: Vector

    def __eq__(self, other: object) -> bool:
        alike = isinstance(other, RadialKernel) and self.name == other.name
        return alike and np.array_equal(self.widths, other.widths)  # type: ignore[attr-defined]

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.name]

    def scale(self, X: Matrix, origin: Vector, dtype: DTypeLike = np.float64) -> Matrix:
        """Rows as the loops take them. Centring comes first, so that large offsets lose nothing."""
        return ((X - origin) * (self.formula.stretch / self.widths)).astype(dtype, "C", copy=False)

    def scaling(self, X: Matrix) -> device.Scaling:
        """What the GPU needs to know of the kernel, for rows near ``X``."""
        return device.Scaling(middle(X), self.formula.stretch / self.widths, self.formula.profile)

    def matrix(self, A: Matrix, B: Matrix, dtype: DTypeLike = np.float64) -> Matrix:
        origin = middle(B)
        columns = loops.padded_columns(self.scale(B, origin, dtype))
        out = np.empty((len(A), columns.shape[1]), dtype)
        loops.fill(out, self.scale(A, origin, dtype), columns, self.formula.profile, False)
        return out[:, : len(B)]

    def product(self, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
        if gpu := device.gpu_for(len(A) * len(B)):
            return gpu.product(self.scaling(B), A, B, vectors)
        origin = middle(B)
        rows, centres = self.scale(A, origin), self.scale(B, origin)
        return loops.product(rows, centres, np.ascontiguousarray(vectors), self.formula.profile)

    def gradient(self, rows: Block, B: Matrix, vectors: Matrix, dtype: DTypeLike) -> Matrix:
        """``Kᵀ diag(w) (K vectors - y)`` for ``K = K(rows.X, B)``."""
        if gpu := device.gpu_for(rows.size * len(B)):
            return gpu.gradient(self.scaling(B), rows, B, vectors, dtype)
        origin, vectors = middle(B), np.ascontiguousarray(vectors, dtype)
        A, centres = self.scale(rows.X, origin, dtype), self.scale(B, origin, dtype)
        y = np.ascontiguousarray(rows.y)
        return loops.gradient(A, y, rows.w, centres, vectors, self.formula.profile).T[: len(B)]

    def diagonal(self, A: Matrix) -> Vector:
        return np.ones(len(A))

    def for_scaled_rows(self) -> "RadialKernel":
        """The same kernel, as a function of what :meth:`scale` returns."""
        return RadialKernel(self.name, np.full(len(self.widths), self.formula.stretch))


@record("frame")
@dataclass(frozen=True, eq=False)
class Frame:
    """A kernel's scaling about a fixed origin."""

    kernel: RadialKernel
    origin: Vector
    resolution: float

    @classmethod
    def around(cls, kernel: RadialKernel, sample: Matrix) -> "Frame":
        origin = middle(sample)
        spread = np.median(np.abs(kernel.scale(sample, origin)).max(axis=1)) or 1.0
        return cls(kernel, origin, 2.0 ** (min(0, round(math.log2(spread))) - 30))

    def scale(self, X: Matrix) -> Matrix:
        return self.kernel.scale(X, self.origin)

    def snap(self, X: Matrix) -> Matrix:
        """Scale, and round away the last bits, so that they cannot decide between tied rows."""
        return np.rint(self.scale(X) / self.resolution) * self.resolution


@record("callable_kernel")
@dataclass(frozen=True, eq=False)
class CallableKernel:
    """Any Mercer kernel, as ``function(A, B) -> matrix`` on the rows as given."""

    function: Callable[[Matrix, Matrix], Matrix]
    # Tasks get their own copies of the function, so kernels are told apart by a tag.
    tag: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CallableKernel) and self.tag == other.tag

    def matrix(self, A: Matrix, B: Matrix, dtype: DTypeLike = np.float64) -> Matrix:
        out = np.empty((len(A), len(B)), dtype)
        for rows in _batches(len(A)):  # bounds the callable's own temporaries
            out[rows] = self._checked(A[rows], B)
        return out

    def _checked(self, A: Matrix, B: Matrix) -> Matrix:
        values = np.asarray(self.function(A, B))
        if values.shape != (len(A), len(B)):
            raise ValueError(
                f"The kernel returned shape {values.shape} for {len(A)} and {len(B)} rows. "
                "It must take two tables of rows, A and B, and return a len(A) by len(B) matrix."
            )
        if not np.isfinite(values).all():
            raise ValueError("The kernel returned NaN or infinity. It must be finite on all rows.")
        return values

    def product(self, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
        out = np.zeros((len(A), vectors.shape[1]))
        for rows in _batches(len(A)):
            for centres in _batches(len(B)):
                out[rows] += self.matrix(A[rows], B[centres]) @ vectors[centres]
        return out

    def gradient(self, rows: Block, B: Matrix, vectors: Matrix, dtype: DTypeLike) -> Matrix:
        out = np.zeros(vectors.shape)
        for X, y, w, _ in map(rows.take, _batches(rows.size)):
            values = self.matrix(X, B, dtype)
            out += values.T @ (w[:, None] * (values @ vectors - y))
        return out

    def diagonal(self, A: Matrix) -> Vector:
        batches = _batches(len(A), DIAGONAL_BATCH)
        return np.concatenate([self.matrix(A[rows], A[rows]).diagonal() for rows in batches])


Kernel = RadialKernel | CallableKernel


@record("expansion")
@dataclass(frozen=True, eq=False)
class Expansion:
    """The function ``x ↦ K(x, centres) coefficients``."""

    kernel: Kernel
    centres: Matrix
    coefficients: Matrix

    @property
    def entries_per_prediction(self) -> float:
        return len(self.centres)

    def predict(self, X: Matrix) -> Matrix:
        kernel = self.kernel
        if not (isinstance(kernel, RadialKernel) and 0 < len(X) <= FEW_ROWS):
            return kernel.product(X, self.centres, self.coefficients)
        # For so few rows, preparing the centres would take longer than using them.
        origin, columns = self._prepared
        values = np.empty((len(X), columns.shape[1]))
        loops.fill(values, kernel.scale(X, origin), columns, kernel.formula.profile, False)
        return values[:, : len(self.centres)] @ self.coefficients

    @cached_property
    def _prepared(self) -> tuple[Vector, Matrix]:
        assert isinstance(self.kernel, RadialKernel)
        origin = middle(self.centres)
        return origin, loops.padded_columns(self.kernel.scale(self.centres, origin))


def matrix_on(
    gpu: Any, kernel: Kernel, A: Matrix, B: Matrix, dtype: DTypeLike = np.float64
) -> Matrix:
    """The kernel's matrix, in the memory of the ``gpu`` unless that is None."""
    if gpu and isinstance(kernel, RadialKernel):
        return gpu.matrix(kernel.scaling(B), A, B, dtype)
    return kernel.matrix(A, B, dtype)


def middle(X: Matrix) -> Vector:
    """A point among the rows that outliers do not drag away."""
    some = np.sort(X[:: max(1, len(X) // 32)], axis=0)
    return some[len(some) // 2]


def _batches(n: int, size: int = CALLABLE_BATCH) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n, size)]
