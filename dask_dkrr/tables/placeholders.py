"""Numbers that files use to mark missing values, such as -9999."""

import warnings
from typing import Any

import numpy as np

from ..core.arrays import Vector

PLACEHOLDERS = (
    *(-99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, -999999),
    *(999.9, 9999.9, -32767, -32768, 1e20, -1e30, -1e34, 1e35, 9.96921e36),
)
FEWEST_OTHERS = 20  # values, by which to tell that one stands apart


def is_placeholder(values: Vector) -> Any:
    """Whether each value is one, to single precision."""
    return np.isclose(values[..., None], PLACEHOLDERS, rtol=2e-7, atol=0).any(axis=-1)


def refuse_placeholders(name: str, extremes: Vector, sample: Vector) -> None:
    """Refuse a target whose extreme is a placeholder, unless its other values lead up to that.

    A negative mark lies below real values and a positive one above, unlike a low of 999.9 hPa.
    Any other extreme that looks like a mark is only warned of, as it may be real.
    """
    for value in extremes[is_placeholder(extremes) & (np.sign(extremes) == (-1, 1))]:
        others = sample[~(is_placeholder(sample) | np.isnan(sample))]
        if len(others) >= FEWEST_OTHERS and np.abs(others - value).min() > others.std():
            raise ValueError(
                f"Target {name!r} holds {value:g}, far from its other values (about "
                f"{others.min():.4g} to {others.max():.4g}). That usually marks a missing value, "
                f"and would spoil the fit. Replace it with NaN, or add --missing={value:g} for a "
                "CSV file. If it is a real value, add a constant to the target."
            )
    for value in extremes:
        _warn_of_mark(name, value, sample)


def _warn_of_mark(name: str, value: float, sample: Vector) -> None:
    """An unpacked or converted mark may be any number, but it still recurs and stands apart."""
    if value == 0 or np.count_nonzero(sample == value) < 2:
        return
    others = np.unique(sample[(sample != value) & ~np.isnan(sample)])
    if len(others) >= FEWEST_OTHERS and np.abs(others - value).min() > np.ptp(others):
        warnings.warn(
            f"Target {name!r} holds {value:g} again and again, far from its other values (about "
            f"{others[0]:.4g} to {others[-1]:.4g}). If that marks a missing value, it spoils the "
            "fit: replace it with NaN. A file's valid range and default fill are lost by "
            "arithmetic, astype and where, so fit on the variable as it was opened.",
            stacklevel=2,
        )
