"""The schedules, limits and diagnostics of the two papers behind the ``average`` method.

Hu and Zhou (2021), *Distributed regularized least squares with flexible Gaussian kernels*, and
Wang and Nie (2014), *Constructive analysis for least squares regression with generalized K-norm
regularization*. Their results are orders of growth: every unknown constant is taken as 1 here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import dask
import numpy as np

from .core.arrays import Matrix
from .kernels.base import Kernel
from .kernels.formulas import FORMULAS
from .kernels.named import CallableKernel
from .kernels.radial import RadialKernel
from .kernels.warps import split_tails
from .linalg.spectrum import rounding_level
from .solvers.capacity import ROWS_PER_DIMENSION, require_mercer

__all__ = ["Capacity", "PenaltySchedule", "Schedule", "capacity", "penalty_schedule", "schedule"]

_ROUNDING = 1 + 1e-12  # so that an exact power is not rounded down


@dataclass(frozen=True)
class Schedule:
    """Hu and Zhou's settings for a Gaussian kernel on a domain of unit size.

    Attributes:
        sigma: The width, ``N^(-1/(2α+d))``.
        lam: ``1/N``.
        max_partitions: The largest of ``limits``, or 1 if no result applies.
        rate: The mean squared error is of order ``N^-rate``.
        limits: The most partitions that each result allows, for those whose hypotheses hold.
        unmet: For each other result, the hypotheses that fail.
    """

    sigma: float
    lam: float
    max_partitions: int
    rate: float
    limits: dict[str, int]
    unmet: dict[str, str]


def schedule(
    n_samples: int,
    dim: int,
    smoothness: float,
    *,
    n_unlabeled: int = 0,
    eigenfunction_bound: tuple[float, float] | None = None,
    density_bounded_below: bool = True,
    slack: float = 0.0,
) -> Schedule:
    """The settings under which the average of local fits attains the minimax rate.

    All results also assume equal partitions, a density bounded above, and ``E[y² | x]`` bounded.

    Args:
        n_samples: N, the number of labelled rows.
        dim: d, the number of features.
        smoothness: α, the target's Sobolev smoothness.
        n_unlabeled: The number of further rows without targets; Ñ is the sum of the two.
        eigenfunction_bound: ``(s, ν)`` such that ``λᵢˢ ‖φᵢ‖∞² ≤ C σ^-ν``, for Theorems 3 and 4.
        density_bounded_below: Whether the features' density stays away from zero.
        slack: ξ. The results hold for any ξ > 0; the default is their limit.
    """
    _require_count(n_samples=n_samples, dim=dim)
    _require_count(0, n_unlabeled=n_unlabeled)
    _require_positive(smoothness=smoothness)
    n, total, scale = float(n_samples), float(n_samples) + float(n_unlabeled), 2 * smoothness + dim
    rate = 2 * smoothness / scale
    _require("slack", slack, lambda x: 0 <= x < rate, f"at least 0 and below the rate, {rate:.4g}")
    limits, unmet = {}, {}

    def result(name: str, most: float, hypotheses: dict[str, bool]) -> None:
        if failed := [needs for needs, holds in hypotheses.items() if not holds]:
            unmet[name] = f"needs {', and '.join(failed)}"
        else:  # each partition needs a labelled row
            limits[name] = int(min(max(most * _ROUNDING, 1), n))

    def smoother_than(least: float) -> dict[str, bool]:
        return {f"smoothness > {least:.4g}, not {smoothness:g}": smoothness > least}

    def rows(exponent: float) -> dict[str, bool]:
        with np.errstate(over="ignore"):
            least = np.ceil(np.power(n, exponent) / _ROUNDING)
        return {f"n_unlabeled ≥ {least - n:,.0f}, not {n_unlabeled:,}": total >= least}

    density = {"a density bounded below": density_bounded_below}
    result("Theorem 1", n ** ((smoothness - dim) / scale - slack), smoother_than(dim) | density)
    if eigenfunction_bound is None:
        unmet["Theorem 3"] = unmet["Theorem 4"] = "needs an eigenfunction_bound"
    else:
        if np.shape(eigenfunction_bound) != (2,):
            raise ValueError(f"eigenfunction_bound={eigenfunction_bound!r} is not a pair (s, ν).")
        power, growth = eigenfunction_bound
        _require("eigenfunction_bound[0]", power, lambda x: 0 <= x < 1, "at least 0 and below 1")
        _require("eigenfunction_bound[1]", growth, lambda x: 0 <= x < math.inf, "at least 0")
        load = (2 * dim + growth) / scale + power
        least = (dim * (1 + power) + growth) / (2 * (1 - power))
        result("Theorem 3", n ** ((1 - load) / 2 - slack), smoother_than(least))
        # The theorem takes the lesser of two bounds. Under its hypothesis, that is always this one.
        result("Theorem 4", total ** (1 / 2) * n ** (-load / 2 - slack), rows(load + 2 * slack))
    most = total ** (1 / 2) * n ** (-3 * dim / (2 * scale) - slack)
    result("Corollary 1", most, rows(3 * dim / scale + slack) | density)
    largest = max(limits.values(), default=1)
    return Schedule(n ** (-1 / scale), 1 / n, largest, rate - slack, limits, unmet)


@dataclass(frozen=True)
class PenaltySchedule:
    """Wang and Nie's ``lam``, with which the mean squared error is of order ``n^-rate``."""

    lam: float
    rate: float


def penalty_schedule(
    n_samples: int, p: float, capacity_exponent: float, regularity: float
) -> PenaltySchedule:
    """The schedule for the penalty ``lam ‖f‖ᵖ``, on one partition and with clipped predictions.

    Args:
        n_samples: n, the number of rows.
        p: The exponent of the penalty.
        capacity_exponent: s, between 0 and 2; the smoother the kernel, the smaller.
        regularity: r, the target's smoothness relative to the kernel; from 1/2 up, it lies in
            the kernel's space.
    """
    _require_count(n_samples=n_samples)
    _require_positive(p=p, regularity=regularity)
    _require("capacity_exponent", capacity_exponent, lambda x: 0 < x < 2, "between 0 and 2")
    reach = 4 * regularity / (4 * regularity + max(1 - 2 * regularity, 0) * p)
    exponent = 2 * p / (2 * capacity_exponent + (capacity_exponent + 2) * p * reach)
    return PenaltySchedule(float(n_samples) ** -exponent, exponent * reach)


@dataclass(frozen=True)
class Capacity:
    """Sample estimates of the two sums in Hu and Zhou's Theorem 2.

    Neither can exceed what ``rows`` rows resolve, so they can show that averaging is unsafe,
    but not that it is safe.

    Attributes:
        effective_dimension: ``𝒩 = Σ λᵢ / (λᵢ + lam)``.
        sup_dimension: ``𝒮 = Σ ‖φᵢ‖∞² λᵢ / (λᵢ + lam)``.
        rows: The size of the sample.
        saturated: Whether the sample is too small for the kernel, so that both are far too low.
    """

    effective_dimension: float
    sup_dimension: float
    rows: int
    saturated: bool

    def margin(self, n_samples: int, partitions: int) -> float:
        """``N / (m 𝒮 𝒩)``. Theorem 2 protects the average while this is large."""
        _require_count(n_samples=n_samples, partitions=partitions)
        product = self.sup_dimension * self.effective_dimension
        return n_samples / (partitions * product) if product else math.inf


def capacity(
    X: Any,
    kernel: str | Callable[..., Any] = "gaussian",
    sigma: Any = None,
    lam: float | None = None,
    *,
    sample_rows: int = 2000,
    random_state: int = 0,
) -> Capacity:
    """Estimate 𝒩 and 𝒮 from the eigenpairs of the kernel matrix of a random sample.

    ``X`` is a table of numbers: a NumPy, Dask, Zarr or xarray array, or a pandas frame. Only the
    sample is loaded, and its rows with NaN are left out. The other arguments are as in ``DKRR``.
    """
    if isinstance(lam, str) or isinstance(sigma, str):
        raise ValueError("capacity does not tune. Give numbers, such as a fit's sigma_ and lam_.")
    _require_positive(lam=lam)
    _require_count(sample_rows=sample_rows)
    sample = _sample(X, int(sample_rows), random_state)
    if isinstance(sigma, dict):
        names = list(getattr(X, "columns", (f"x{k}" for k in range(sample.shape[1]))))
        if set(sigma) != set(names):
            raise ValueError(f"sigma names {list(sigma)}, but the columns of X are {names}.")
        widths, tails = split_tails(sigma, {name: k for k, name in enumerate(names)})
        sigma, sample = [widths[name] for name in names], tails(sample) if tails else sample
    function, n = _kernel(kernel, sigma, sample.shape[1]), len(sample)
    require_mercer(function, sample)
    values, vectors = np.linalg.eigh(function.matrix(sample, sample) / n)
    values[values <= rounding_level(values)] = 0
    shares = values / (values + lam)
    # At the sample, an eigenfunction of unit mean square is √n times its eigenvector.
    peaks = n * (vectors**2).max(axis=0)
    dimension = float(shares.sum())
    return Capacity(dimension, float(peaks @ shares), n, ROWS_PER_DIMENSION * dimension > n)


def _sample(X: Any, size: int, seed: int) -> Matrix:
    if len(getattr(X, "shape", ())) != 2 or not isinstance(X.shape[0], int):
        raise ValueError("X must be an array of known shape, with a column for each feature.")
    rows = np.random.default_rng(seed).choice(X.shape[0], min(size, X.shape[0]), replace=False)
    (picked,) = dask.compute(getattr(X, "iloc", X)[np.sort(rows), :])  # NumPy would drop a mask
    try:
        sample = np.ma.filled(np.asanyarray(picked.astype(float)), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X is not numeric ({error}). Convert or drop that column.") from None
    if np.isinf(sample).any():
        raise ValueError("X contains infinity. Replace it with NaN to leave those rows out.")
    sample = sample[~np.isnan(sample).any(axis=1)]
    if not sample.size:
        raise ValueError("The sample has no usable row. Drop the rows of X that have NaN.")
    return sample


def _kernel(kernel: Any, sigma: Any, dim: int) -> Kernel:
    if sigma is None and (callable(kernel) or isinstance(kernel, Kernel)):
        return CallableKernel(getattr(kernel, "evaluate", kernel))
    if kernel not in list(FORMULAS):
        raise ValueError(
            f"kernel={kernel!r} is not valid. Give one of {', '.join(map(repr, FORMULAS))} with "
            "a sigma, or a callable without one."
        )
    try:
        widths = np.asarray(sigma, float)
    except ValueError:  # text, such as a duration
        widths = np.array(np.nan)
    if widths.shape not in ((), (1,), (dim,)) or not (widths > 0).all():
        raise ValueError(f"sigma must be a positive number, or one for each of {dim} features.")
    return RadialKernel(kernel, np.broadcast_to(widths, dim))


def _require(name: str, value: Any, holds: Callable[[Any], bool], wanted: str) -> None:
    if not (isinstance(value, Real) and holds(value)):
        raise ValueError(f"{name}={value!r} is outside the hypotheses: it must be {wanted}.")


def _require_positive(**values: Any) -> None:
    for name, value in values.items():
        _require(name, value, lambda x: 0 < x < math.inf, "a positive number")


def _require_count(least: int = 1, /, **values: Any) -> None:
    for name, value in values.items():
        _require(name, value, lambda x: x >= least and x % 1 == 0, f"a whole number from {least}")
