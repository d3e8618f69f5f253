"""Regular grids to predict on, from text such as ``lon=0:360:0.25,time=2024-06-01``."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import xarray as xr

from ..tables.dates import STANDARD
from ..tables.roles import spelled
from . import maps
from .formats.arrays import Arrays

MOST_STEPS = 10**8
_DATE = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?)?"
_CF = dict(zip([("lon", "longitude"), ("lat", "latitude")], maps.GEOGRAPHIC, strict=True))


class RegularGrid(Arrays):
    def arranged(self, result: xr.Dataset) -> xr.Dataset:
        return maps.upright(result)


def regular_grid(
    axes: Mapping[str, str], report: Mapping[str, Any], renamed: Mapping[str, str]
) -> Arrays:
    """A grid for the model with this ``report``, some of whose features may be ``renamed``."""

    def here(name: str) -> str:
        return spelled([renamed.get(name, name)], axes)[0]

    # A single calendar holds under any name.
    calendars = {here(name): calendar for name, calendar in report["calendars"].items()}
    coords, usual = {}, next(iter(calendars.values())) if len(calendars) == 1 else STANDARD
    for name, text in axes.items():
        try:
            values = _axis(text, calendars.get(name, usual))
        except (ValueError, ArithmeticError) as error:
            raise ValueError(
                f"{name}={text} is no axis of a grid. Give one value, or START:STOP:STEP with a "
                f"step that leads from start to stop in at most {MOST_STEPS:,} steps, such as "
                "0:360:0.25, 2024-01-01:2024-12-31:1D or, by months, 2024-01:2024-12:MS."
            ) from error
        attrs = next((attrs for names, attrs in _CF.items() if name.lower() in names), {})
        coords[name] = (name, values, attrs)
    data, projection = xr.Dataset(coords=coords), report.get("projection")
    sphere = [here(name) for name in report["sphere"] or ()]
    plane = [here(name) for name in projection["features"]] if projection else []
    if projection and set(plane) <= set(axes):
        data = maps.placed(data, plane, maps.grid_mapping(projection["crs"]))
    elif sphere and set(sphere) <= set(axes):
        data = maps.placed(data, sphere, maps.WGS84)
    elif found := maps.longitude_and_latitude(data):
        data = maps.placed(data, found, maps.WGS84)
    elif found := maps.map_axes(data):
        data = maps.placed(data, found, None)
    return RegularGrid("The grid", data)


def _axis(text: str, calendar: str) -> Any:
    """Both ends are included."""
    if dates := re.fullmatch(f"({_DATE})(?::({_DATE}):(.+))?", text):
        first, last, every = dates.groups()
        values = xr.date_range(first, last or first, freq=every or "D", calendar=calendar)
        if values.empty:
            raise ValueError(text)
        return values
    if ":" not in text:
        try:
            return [float(text)]
        except ValueError:
            return np.array([text], object)
    start, stop, step = numbers = [Decimal(part) for part in text.split(":")]
    if not 0 <= (steps := (stop - start) / step) <= MOST_STEPS:
        raise ValueError(text)
    # Rounding gives the very numbers that a file with this grid holds: 0.3, not 0.1 + 0.2.
    digits = max(-int(number.as_tuple().exponent) for number in numbers)
    return np.round(float(start) + float(step) * np.arange(int(steps) + 1), digits)
