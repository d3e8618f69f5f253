"""What a kernel is, and the kernels that are made of others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Block, Matrix, Vector
from ..core.record import TAGS, record
from ..linalg import backends, cpu
from ..linalg.scaling import AMPLITUDE, FIRST, STOP, Profile, Scaling, middle

Warp = Callable[[Matrix], Matrix]

BATCH, DIAGONAL_BATCH = 1024, 128  # these bound the temporaries of ``evaluate``


class Axes(Protocol):
    """The features of a fit."""

    @property
    def coordinates(self) -> int: ...

    def metric(
        self, sigma: Any, on: Any = None, period: Any = None
    ) -> tuple[Vector, tuple[Warp, ...]]:
        """A width for each coordinate that the warps, applied in turn, leave."""


class Form(NamedTuple):
    """A kernel that the fused loops can run: the ``profile`` of ``columns(x) factors``."""

    columns: Warp
    factors: Vector
    profile: Profile

    def around(self, X: Matrix) -> Scaling:
        some = X[:: max(1, len(X) // 32)]
        return Scaling(self.columns, middle(self.columns(some)), self.factors, self.profile)


class Kernel:
    """A Mercer kernel. Kernels add, and multiply by positive numbers.

    For one of your own, write :meth:`evaluate` in a frozen dataclass, and decorate that with
    ``record`` so that models can be saved.
    """

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        """The ``len(A)`` by ``len(B)`` matrix of two tables of rows."""
        raise NotImplementedError

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum((*self.terms, *other.terms)) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, amplitude: float) -> "Kernel":
        if not isinstance(amplitude, Real):
            return NotImplemented
        if not 0 < amplitude < math.inf:
            raise ValueError(f"{amplitude!r} times a kernel is no kernel. Use a positive number.")
        return Scaled(self, float(amplitude))

    __rmul__ = __mul__

    def warped(self, *warps: Warp) -> "Kernel":
        """The kernel of rows that have been through each of these functions in turn."""
        return Warped(self.warped(*warps[1:]), warps[0]) if warps else self

    def __eq__(self, other: object) -> bool:
        return _same(self, other)

    @property
    def terms(self) -> tuple["Kernel", ...]:
        return (self,)

    @property
    def fused(self) -> bool:
        """Whether it has a :attr:`form`, once it is resolved."""
        return False

    @property
    def form(self) -> Form:
        raise NotImplementedError

    def resolved(self, axes: Axes) -> "Kernel":
        """The kernel of a fit's coordinates, free of the features' names and units."""
        require_record(self)
        return self

    def matrix(self, A: Matrix, B: Matrix, dtype: DTypeLike = np.float64, on: Any = cpu) -> Matrix:
        """``K(A, B)``, in the memory of the backend ``on``."""
        if self.fused:
            return on.matrix(self.form.around(B), A, B, dtype)
        out = np.empty((len(A), len(B)), dtype)
        for rows in _batches(len(A)):
            out[rows] = self._checked(A[rows], B)
        return on.upload(out)

    def product(self, A: Matrix, B: Matrix, vectors: Matrix) -> Matrix:
        """``K(A, B) vectors``."""
        if self.fused:
            return backends.for_work(len(A) * len(B)).product(self.form.around(B), A, B, vectors)
        out = np.zeros((len(A), vectors.shape[1]))
        for rows in _batches(len(A)):
            for centres in _batches(len(B)):
                out[rows] += self.matrix(A[rows], B[centres]) @ vectors[centres]
        return out

    def gradient(self, rows: Block, B: Matrix, vectors: Matrix, dtype: DTypeLike) -> Matrix:
        """``Kᵀ diag(w) (K vectors - y)`` for ``K = K(rows.X, B)``."""
        if self.fused:
            on = backends.for_work(rows.size * len(B))
            return on.gradient(self.form.around(B), rows, B, vectors, dtype)
        out = np.zeros(vectors.shape)
        for X, y, w, _ in map(rows.take, _batches(rows.size)):
            values = self.matrix(X, B, dtype)
            out += values.T @ (w[:, None] * (values @ vectors - y))
        return out

    def diagonal(self, A: Matrix) -> Vector:
        if self.fused:
            return np.full(len(A), self.form.profile[:, AMPLITUDE].sum())
        batches = _batches(len(A), DIAGONAL_BATCH)
        return np.concatenate([self.matrix(A[rows], A[rows]).diagonal() for rows in batches])

    def _checked(self, A: Matrix, B: Matrix) -> Matrix:
        values = np.asarray(self.evaluate(A, B))
        if values.shape != (len(A), len(B)):
            raise ValueError(
                f"The kernel returned shape {values.shape} for {len(A)} and {len(B)} rows. "
                "It must take two tables of rows, A and B, and return a len(A) by len(B) matrix."
            )
        if not np.isfinite(values).all():
            raise ValueError("The kernel returned NaN or infinity. It must be finite on all rows.")
        return values


@record("kernel_sum")
@dataclass(frozen=True, eq=False, repr=False)
class Sum(Kernel):
    """Each term has columns of its own in the scaled rows."""

    parts: tuple[Kernel, ...]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        return np.sum([part.evaluate(A, B) for part in self.parts], axis=0)

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return self.parts

    @property
    def fused(self) -> bool:
        return all(part.fused for part in self.parts)

    @cached_property
    def form(self) -> Form:
        columns, factors, profiles = zip(*(part.form for part in self.parts), strict=True)
        profile, firsts = np.vstack(profiles), np.cumsum([0, *map(len, factors[:-1])])
        profile[:, [FIRST, STOP]] += np.repeat(firsts, list(map(len, profiles)))[:, None]
        return Form(partial(_side_by_side, columns), np.concatenate(factors), profile)

    def resolved(self, axes: Axes) -> Kernel:
        return Sum(tuple(part.resolved(axes) for part in self.parts))


@dataclass(frozen=True, eq=False)
class Wrapper(Kernel):
    kernel: Kernel

    @property
    def fused(self) -> bool:
        return self.kernel.fused


@record("scaled_kernel")
@dataclass(frozen=True, eq=False, repr=False)
class Scaled(Wrapper):
    amplitude: float

    def __repr__(self) -> str:
        inner = f"({self.kernel!r})" if isinstance(self.kernel, Sum) else repr(self.kernel)
        return f"{self.amplitude:g} * {inner}"

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        return self.amplitude * self.kernel.evaluate(A, B)

    @cached_property
    def form(self) -> Form:
        profile = self.kernel.form.profile.copy()
        profile[:, AMPLITUDE] *= self.amplitude
        return self.kernel.form._replace(profile=profile)

    def resolved(self, axes: Axes) -> Kernel:
        return Scaled(self.kernel.resolved(axes), self.amplitude)


@record("warped_kernel")
@dataclass(frozen=True, eq=False)
class Warped(Wrapper):
    warp: Warp

    def evaluate(self, A: Matrix, B: Matrix) -> Matrix:
        return self.kernel.evaluate(self.warp(A), self.warp(B))

    @cached_property
    def form(self) -> Form:
        form = self.kernel.form
        return form._replace(columns=partial(in_turn, (self.warp, form.columns)))

    def resolved(self, axes: Axes) -> Kernel:
        require_record(self.warp)
        count = axes.coordinates
        try:
            kept = self.warp(np.zeros((1, count))).shape == (1, count)
        except (ValueError, IndexError):
            kept = False
        if not kept:
            raise ValueError(
                f"The {type(self.warp).__name__} must take and give rows of {count} coordinates. "
                "A place on the sphere has three, a cycle two, and a category one for each level."
            )
        return Warped(self.kernel.resolved(axes), self.warp)


def unwarped(kernel: Kernel) -> tuple[Kernel, tuple[Warp, ...]]:
    """The inverse of :meth:`Kernel.warped`."""
    if not isinstance(kernel, Warped):
        return kernel, ()
    inner, warps = unwarped(kernel.kernel)
    return inner, (kernel.warp, *warps)


def in_turn(warps: Sequence[Warp], X: Matrix) -> Matrix:
    for warp in warps:
        X = warp(X)
    return X


def require_record(part: object) -> None:
    if type(part) not in TAGS:
        raise ValueError(
            f"A model could not store the {type(part).__name__} in its kernel. Make it a frozen "
            "dataclass, and decorate that with dask_dkrr.kernels.record('a name of your own')."
        )


def _side_by_side(warps: Sequence[Warp], X: Matrix) -> Matrix:
    return np.hstack([warp(X) for warp in warps])


def _same(a: Any, b: Any) -> bool:
    if type(a) in TAGS and type(a) is type(b) and not isinstance(a, tuple):
        return all(_same(getattr(a, f.name), getattr(b, f.name)) for f in fields(a) if f.compare)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a == b
    return a is b or (type(a) not in TAGS and type(b) not in TAGS and np.array_equal(a, b))


def _batches(n: int, size: int = BATCH) -> list[slice]:
    return [slice(start, start + size) for start in range(0, n, size)]
