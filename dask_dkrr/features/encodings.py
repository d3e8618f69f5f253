"""How each kind of feature becomes coordinates, between which kernels measure distance."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import cosdg, sindg

from ..core.arrays import Matrix, Vector
from ..core.record import record
from ..tables import dates
from ..tables.columns import finite_numbers, is_blank, numbers, text_of
from ..tables.placeholders import is_placeholder

EARTH_RADIUS = 6371.0088  # the mean radius, in km
LONGITUDE_LIMIT = 720
LATITUDE_LIMIT = 90.01  # grids that add up their steps overshoot the pole a little
UNSEEN = -1.0  # the coordinates of a level that no row of the fit had


class Width(NamedTuple):
    """The entries of ``sigma`` that give one width, and how many coordinates share it."""

    keys: tuple[str, ...]
    size: int


@dataclass(frozen=True, eq=False)
class Encoding:
    names: tuple[str, ...]

    @property
    def widths(self) -> list[Width]:
        raise NotImplementedError

    def coordinates(self, *columns: Vector) -> list[Vector]:
        """From a column for each of ``names``; NaN where a value is missing."""
        raise NotImplementedError

    def length(self, given: Any) -> float:
        """A width or a distance in the feature's own units, in those of its coordinates."""
        return float(dates.plain_durations(given))

    def own_units(self, length: float) -> Any:
        return length


@dataclass(frozen=True, eq=False, kw_only=True)
class Periodic(Encoding):
    """A feature that may go round circles, whose circumferences are its periods."""

    period: float | None = None
    more_periods: tuple[float, ...] = ()

    @property
    def periods(self) -> tuple[float, ...]:
        return (self.period, *self.more_periods) if self.period else ()

    @property
    def stated_periods(self) -> Any:
        stated = list(map(self.own_units, self.periods))
        return stated if self.more_periods else stated[0]

    @property
    def cycles(self) -> list[Width]:
        numbers = range(1, 1 + len(self.periods))
        return [Width((f"{self.names[0]}_cycle{n if n > 1 else ''}",), 2) for n in numbers]

    def circles(self, values: Vector) -> list[Vector]:
        return [x for period in self.periods for x in _on_circle(values, period, period / math.tau)]


@record("number_feature")
@dataclass(frozen=True, eq=False)
class NumberFeature(Periodic):
    """A number or, if it has a period, only its place on the circle."""

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 2 if self.period else 1), *self.cycles[1:]]

    def coordinates(self, *columns: Vector) -> list[Vector]:
        if not self.period:
            return [numbers(columns[0], self.names[0])]
        return self.circles(finite_numbers(columns[0], self.names[0]))


@record("sphere_feature")
@dataclass(frozen=True, eq=False)
class SphereFeature(Encoding):
    """Longitude and latitude as a point in space, in km: distances are chords."""

    turns: tuple[float, ...] = (360.0, 360.0)  # a full circle, in the units of each

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 3)]

    def coordinates(self, *columns: Vector) -> list[Vector]:
        longitude, latitude = map(finite_numbers, columns, self.names)
        if (beyond := np.abs(latitude) > LATITUDE_LIMIT * self.turns[1] / 360).any():
            pole = "90°" if self.turns[1] == 360 else "π/2 in the fit's units, radians"
            raise ValueError(
                f"Latitude {self.names[1]!r} holds {latitude[beyond].flat[0]:g}, beyond ±{pole}. "
                "Check that longitude and latitude are not swapped, and that missing values are "
                "NaN; or fit with sphere=None."
            )
        far = longitude[np.abs(longitude) > LONGITUDE_LIMIT]  # as on a track around the world
        if len(far) and len(marks := far[is_placeholder(far)]):
            raise ValueError(
                f"Longitude {self.names[0]!r} holds {marks[0]:g}, which usually marks a missing "
                "value. Replace it with NaN; or, if it is real, take longitudes modulo 360."
            )
        east, north = _on_circle(longitude, self.turns[0], 1.0)
        radius, height = _on_circle(latitude, self.turns[1], EARTH_RADIUS)
        return [radius * east, radius * north, height]


@record("date_feature")
@dataclass(frozen=True, eq=False)
class DateFeature(Periodic):
    """Days from an origin and, with a ``period`` in days, the place in the cycle as well."""

    calendar: str = dates.STANDARD
    origin: int = 0  # in seconds from 1970

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 1), *self.cycles]

    def coordinates(self, *columns: Vector) -> list[Vector]:
        values, calendar = dates.instants(columns[0], self.names[0], self.calendar)
        if calendar not in (None, self.calendar):
            raise ValueError(
                f"{self.names[0]!r} has the {calendar} calendar, and the model was fitted with the "
                f"{self.calendar} one. Convert it first, for example with xarray's "
                "convert_calendar."
            )
        days = np.asarray(dates.days_since(self.origin, values))
        return [days, *self.circles(days)]

    def length(self, given: Any) -> float:
        return dates.days_in(given, self.calendar)

    def own_units(self, length: float) -> str:
        return f"{length!r} days"


@record("category_feature")
@dataclass(frozen=True, eq=False)
class CategoryFeature(Encoding):
    """Levels that are all a distance of 1 apart or, if ``numbered``, just their numbers."""

    levels: tuple[str, ...] = ()
    numbered: bool = False
    unused: tuple[int, ...] = ()  # levels whose rows were all left out of the fit

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 1 if self.numbered else len(self.levels))]

    @cached_property
    def points(self) -> dict[str, Vector]:
        """The coordinates of each level that the fit used."""
        count = len(self.levels)
        points = np.arange(count)[:, None] if self.numbered else np.eye(count) * math.sqrt(0.5)
        return {level: points[i] for i, level in enumerate(self.levels) if i not in self.unused}

    def coordinates(self, *columns: Vector) -> list[Vector]:
        codes, distinct = pd.factorize(columns[0].ravel())
        table: Matrix = np.full((len(distinct) + 1, self.widths[0].size), np.nan)
        for code, value in enumerate(distinct):
            if not is_blank(value):
                table[code] = self.points.get(text_of(value), UNSEEN)
        return [values[codes].reshape(columns[0].shape) for values in table.T]


@record("gap_feature")
@dataclass(frozen=True, eq=False)
class GapFeature(Encoding):
    """1 where another feature is missing, and else 0."""

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 1)]

    def coordinates(self, *columns: Vector) -> list[Vector]:
        return [np.zeros(())]  # the features set it, as they know the other's coordinates


def _on_circle(values: Vector, period: float, radius: float) -> list[Vector]:
    """In degrees, quarter turns are exact: all longitudes at a pole are one point."""
    values = np.asarray(values, float)
    degrees = (values - period * np.floor(values / period)) / period * 360
    return [radius * cosdg(degrees), radius * sindg(degrees)]
