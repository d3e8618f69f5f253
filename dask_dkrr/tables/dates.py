"""Dates of any resolution, zone or calendar, and durations, counted in days."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..core.arrays import Vector
from .columns import is_blank, text_of
from .quantities import is_quantity

STANDARD = "standard"
ELAPSED = "elapsed"  # the "calendar" of a column of durations
SECONDS_A_DAY = 86_400

_YEAR_DAYS = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0, "julian": 365.25}
_MONTHS = {"years?|yr|y": 12, "months?": 1}
_DAYS = {"weeks?|w": 7.0, "days?|d": 1.0}
_DURATIONS = (datetime.timedelta, np.timedelta64)


def is_dated(value: Any) -> bool:
    """Whether this is a date or a duration; cftime's dates are those with a calendar."""
    dated = isinstance(value, (datetime.date, np.datetime64, pd.Period, *_DURATIONS))
    return dated or hasattr(value, "calendar")


def instants(column: Vector, name: str, of_text: str = STANDARD) -> tuple[Vector, str | None]:
    """A column as NumPy dates that are as far from 1970, and its calendar if it has any value.

    Text has no calendar of its own, and is read in the calendar ``of_text``.
    """
    if column.dtype.kind == "M":
        return column, STANDARD
    if column.dtype.kind == "m":
        return np.datetime64(0, "s") + column, ELAPSED
    codes, distinct = pd.factorize(column.ravel().astype(object))
    present = np.array([not is_blank(value) for value in distinct] + [False])
    values = distinct[present[:-1]]
    if of_text not in (STANDARD, ELAPSED):
        values = [_in_calendar(v, of_text, name) if isinstance(v, str) else v for v in values]
    dates, calendar = _from_objects(values, name)
    table = np.full(len(present), "NaT", dates.dtype)
    table[present] = dates
    return table[codes].reshape(column.shape), calendar


def _in_calendar(text: str, calendar: str, name: str) -> Any:
    try:
        return xr.date_range(text.strip(), periods=1, calendar=calendar, use_cftime=True)[0]
    except ValueError:
        raise ValueError(
            f"Column {name!r} holds {text!r}, which is no date of the model's {calendar} calendar. "
            "Give one such as '2000-01-15'."
        ) from None


def _from_objects(values: Sequence[Any], name: str) -> tuple[Vector, str | None]:
    calendars = {_calendar(value) for value in values}
    if len(calendars) > 1:
        raise ValueError(f"Column {name!r} mixes the calendars {sorted(calendars)}. Use one.")
    calendar = calendars.pop() if calendars else None
    if calendar == ELAPSED:
        return instants(pd.to_timedelta(values).to_numpy(), name)
    if all(hasattr(value, "calendar") for value in values):
        start = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
        since = np.array([value - value.replace(year=1970, **start) for value in values], "m8[us]")
        return np.datetime64(0, "s") + since, calendar
    spelled = [str(v.start_time) if isinstance(v, pd.Period) else text_of(v) for v in values]
    dates = pd.to_datetime(spelled, format="ISO8601", utc=True, errors="coerce")
    for value, failed in zip(values, dates.isna(), strict=True):
        if failed or not (is_dated(value) or isinstance(value, str | bytes)):
            raise ValueError(
                f"Column {name!r} must hold dates, and {value!r} is not one. Convert it with "
                "pandas.to_datetime, or decode its times with xarray."
            )
    return dates.tz_convert(None).to_numpy(), calendar


def _calendar(value: Any) -> str:
    calendar = ELAPSED if isinstance(value, _DURATIONS) else getattr(value, "calendar", STANDARD)
    return STANDARD if "gregorian" in calendar else calendar


def whole_seconds(dates: Vector) -> Vector:
    return dates.astype("M8[s]").view(np.int64)


def days_since(origin: int, dates: Vector) -> Vector:
    """Days from ``origin`` seconds after 1970. Whole seconds go first, so nanoseconds survive."""
    whole = whole_seconds(dates)
    fraction = (dates - whole.view("M8[s]")) / np.timedelta64(1, "s")
    return ((whole.astype(float) - origin) + fraction) / SECONDS_A_DAY


def days_in(duration: Any, calendar: str) -> float:
    """A duration such as ``"6 hours"`` or ``"1 year"`` in days. A bare number is days already."""
    if not isinstance(duration := plain_durations(duration), str):
        return float(duration)
    count, unit = "", duration.strip()
    if parts := re.fullmatch(r"(inf|[\d.]+(?:e[-+]?\d+)?)\s*([A-Za-z]+)", unit):
        count, unit = parts.groups()
    month = _YEAR_DAYS.get(calendar, 365.2425) / 12
    for pattern, days in (_DAYS | {key: n * month for key, n in _MONTHS.items()}).items():
        if re.fullmatch(pattern, unit.lower()):
            return float(count or 1) * days
    if unit == "M" or not re.search("[A-Za-z:]", unit):
        raise ValueError(f"{duration!r} has no clear unit")
    length = pd.Timedelta(f"1 {unit}" if unit.isalpha() else unit)
    return float(count or 1) * (length / pd.Timedelta(days=1))


def plain_durations(setting: Any) -> Any:
    """A setting made of plain values, with its durations as text."""
    if is_quantity(setting):
        raise ValueError(
            f"The setting {setting} is a pint quantity, whose units would be lost. Give a plain "
            "number in the feature's units, or a duration such as '10 days' for a date."
        )
    if isinstance(setting, pd.Timedelta):
        setting = setting.to_timedelta64()
    match setting:
        case np.timedelta64():
            return str(setting)
        case datetime.timedelta():
            return f"{setting / datetime.timedelta(days=1)!r} days"
        case Mapping() | pd.Series():
            return {key: plain_durations(value) for key, value in setting.items()}
        case list() | tuple():
            return (tuple if isinstance(setting, tuple) else list)(map(plain_durations, setting))
        case np.ndarray() if setting.dtype.kind in "mO":
            return plain_durations(list(setting) if setting.ndim else setting[()])
    return setting
