"""Columns of any type as numbers.

The columns of a region broadcast against each other: a coordinate is converted once, not once
for every row that has it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Matrix, Vector

Columns = Sequence[Vector] | Matrix  # a list, or an array whose first axis runs over columns
Shape = tuple[int, ...]

FEW_COLUMNS = 16  # more are transposed at once, as each one alone would sweep the whole matrix


def unmasked(value: Any) -> Any:
    """A plain array, with NaN for what a masked array hides."""
    value = np.asanyarray(value)  # netCDF4's variables give masked arrays
    if not isinstance(value, np.ma.MaskedArray):
        return np.asarray(value)
    kind = value.dtype.kind
    return np.ma.filled(value.astype(float if kind in "biuf" else object), np.nan)


def column_values(column: pd.Series) -> Any:
    """A pandas column as NumPy: NaN for a missing number, and UTC for dates in a time zone."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return column.to_numpy()
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.start_time.to_numpy()
    if isinstance(dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None).to_numpy()
    if dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return column.astype(object).to_numpy()


def is_blank(value: Any) -> bool:
    if isinstance(value, str | bytes):
        return not value.strip()
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def text_of(value: Any) -> str:
    """One spelling for a value, whether it was stored as text, bytes, an integer or a float."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.strip()


def numbers(column: Vector, name: str) -> Vector:
    """The column itself if it holds real numbers, or else the numbers that it spells."""
    kind = column.dtype.kind
    if kind in "biuf":
        return column
    if kind == "c":
        raise ValueError(f"Complex data not supported: split {name!r} into two real columns.")
    try:
        if kind in "mM":
            raise ValueError("it holds dates or durations")
        with suppress(ValueError, TypeError):  # much quicker, but knows no blanks
            return column.astype(float)
        values = [
            math.nan if is_blank(value) else float(value) for value in column.ravel().tolist()
        ]
    except (ValueError, TypeError) as error:
        raise type(error)(
            f"Column {name!r} is not numeric ({error}). Convert it to numbers, or drop it."
        ) from None
    return np.reshape(values, column.shape)


def as_numbers(columns: Columns, names: Sequence[str], shape: Shape) -> Matrix:
    """Columns side by side, in double precision; not copied if writeable and so already."""
    if isinstance(columns, np.ndarray) and columns.dtype.kind in "biuf":
        return side_by_side(columns, shape)
    return side_by_side([numbers(*pair) for pair in zip(columns, names, strict=True)], shape)


def side_by_side(columns: Columns, shape: Shape) -> Matrix:
    """Numeric columns, broadcast to ``shape``, as a matrix with a row for each place in it."""
    size = (math.prod(shape), len(columns))
    if len(columns) == 1:
        columns = np.asarray(columns[0])[None]
    elif isinstance(columns, list) and len(columns) > FEW_COLUMNS:
        columns = np.array(columns) if all(np.shape(c) == shape for c in columns) else columns
    if isinstance(columns, np.ndarray) and columns.shape[1:] == shape:
        rows = columns.transpose(*range(1, columns.ndim), 0)
        return np.require(rows, float, ["C", "W"]).reshape(size)
    out = np.empty((*shape, len(columns)))
    for j, column in enumerate(columns):
        out[..., j] = column
    return out.reshape(size)


def missing_values(values: Matrix, names: Sequence[str]) -> Matrix | None:
    """Where values are NaN, or None if none is. Infinity is an error."""
    finite = np.isfinite(values)
    if finite.all():
        return None
    if (infinite := np.isinf(values)).any():
        name = names[int(infinite.any(axis=0).argmax())]
        raise ValueError(
            f"Column {name!r} contains infinity. Replace it with NaN to leave those rows out, or "
            "with a finite value."
        )
    return ~finite


def finite_numbers(column: Vector, name: str) -> Vector:
    """Numbers in double precision, of which some may be NaN, and none is infinite."""
    values = np.asarray(numbers(column, name), float)
    missing_values(values.reshape(-1, 1), [name])
    return values
