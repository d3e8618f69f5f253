"""Which coordinates each feature has, and widths in the features' own names and units."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from ..core.arrays import Indices, Vector
from ..kernels.base import Warp
from ..kernels.warps import Cycle, Select, split_tails
from ..tables.dates import plain_durations
from ..tables.roles import listed, spelled
from .encodings import DateFeature, Encoding, GapFeature, NumberFeature, SphereFeature, Width


@dataclass(frozen=True, eq=False)
class Axes:
    names: tuple[str, ...]
    named: bool
    encodings: tuple[Encoding, ...]
    ignored: dict[str, str] = field(default_factory=dict)  # each with its reason

    @cached_property
    def _widths(self) -> list[tuple[Encoding, Width]]:
        return [(encoding, width) for encoding in self.encodings for width in encoding.widths]

    @property
    def width_names(self) -> tuple[str, ...]:
        """What each width belongs to."""
        return tuple(", ".join(width.keys) for _, width in self._widths)

    @cached_property
    def owners(self) -> Indices:
        """For each coordinate, the number of its width; coordinates may share one."""
        return np.repeat(np.arange(len(self._widths)), [width.size for _, width in self._widths])

    @property
    def coordinates(self) -> int:
        return len(self.owners)

    @cached_property
    def coordinate_names(self) -> list[str]:
        names = self.width_names
        return [names[owner] for owner in self.owners]

    @cached_property
    def only_numbers(self) -> bool:
        return len(self.plain_columns) == len(self.names) == len(self.encodings)

    @cached_property
    def plain_columns(self) -> dict[str, int]:
        """The features that are one coordinate as they are, and which one."""
        plain = (each for each in self.of_kind(NumberFeature) if not each.period)
        return {each.names[0]: self.columns[each][0] for each in plain}

    @cached_property
    def lines(self) -> dict[str, int]:
        """The features that run along a line, and its coordinate: plain numbers, and dates."""
        dated = {each.names[0]: self.columns[each][0] for each in self.of_kind(DateFeature)}
        return dict(sorted((self.plain_columns | dated).items(), key=lambda item: item[1]))

    @cached_property
    def directions(self) -> Indices:
        """The coordinates between which a direction can run: plain numbers, and the sphere's."""
        spheres = (self.columns[each] for each in self.of_kind(SphereFeature))
        return np.sort([*self.plain_columns.values(), *itertools.chain(*spheres)]).astype(np.intp)

    def features_with(self, coordinates: Indices) -> list[str]:
        """Those that have any of the marked coordinates."""
        marked = (each for each in self.encodings if coordinates[self.columns[each]].any())
        return [name for each in marked for name in each.names]

    def encoding(self, name: str) -> Any:
        return next(each for each in self.encodings if name in each.names)

    def lines_named(self, given: Any, setting: str) -> tuple[int, ...]:
        """The coordinates of the features that a setting gives by name or by position."""
        names = self._chosen(given, setting, whole=False)
        if others := [name for name in names if name not in self.lines]:
            raise ValueError(
                f"{setting} names {listed(others)}, but only numbers and dates run along a line. "
                "For an angle, or a place on the sphere, add a copy under another name."
            )
        return tuple(self.lines[name] for name in names)

    def with_cycle(self, period: Any) -> tuple[Self, Cycle]:
        """With the place in a cycle beside a date, and the warp that puts it there."""
        try:
            ((given, duration),) = plain_durations(period).items()
            date = self.encoding(*self._chosen([given], "period"))
            days = date.length(duration)
        except (AttributeError, TypeError, ValueError):
            date = days = None
        if not (isinstance(date, DateFeature) and date.period is None and 0 < days < np.inf):
            raise ValueError(
                f"period={period!r} is not valid in a kernel. Give one date that has no cycle yet, "
                "and a duration: {'time': '1 year'}."
            )
        encodings = tuple(replace(e, period=days) if e is date else e for e in self.encodings)
        return replace(self, encodings=encodings), Cycle(self.columns[date][0], days)

    def metric(
        self, sigma: Any, on: Any = None, period: Any = None
    ) -> tuple[Vector, tuple[Warp, ...]]:
        """The user's ``sigma`` as a width for each coordinate that counts, and their warps."""
        if period is not None:
            axes, cycle = self.with_cycle(period)
            widths, later = axes.metric(sigma, on)
            return widths, (cycle, *later)
        names = self.names if on is None else self._chosen(on, "on")
        by_name = self._by_name(plain_durations(sigma), names)
        given, tails = split_tails(by_name, self.plain_columns)
        counts = [on is None or bool({*e.names, *w.keys} & set(names)) for e, w in self._widths]
        columns = np.flatnonzero(np.array(counts)[self.owners])
        warps = tails, None if all(counts) else Select(columns)
        return self._lengths(given, sigma, counts), tuple(filter(None, warps))

    def widths_by_name(self, sigma: Any, on: Any = None) -> dict[str, Any]:
        """The user's ``sigma`` as a dict, of the features that count."""
        names = self.names if on is None else self._chosen(on, "on")
        keys = {k for e, w in self._widths if {*e.names, *w.keys} & set(names) for k in w.keys}
        given = self._by_name(plain_durations(sigma), names)
        return {name: width for name, width in given.items() if name in keys}

    def _chosen(self, on: Any, setting: str, whole: bool = True) -> tuple[str, ...]:
        """The names that a setting gives, by name or by position."""
        known = [key for _, width in self._widths for key in width.keys]
        given = [on] if isinstance(on, str | Integral) else list(on)
        by_position: dict[Any, str] = dict(enumerate(self.names))
        names = spelled([by_position.get(each, str(each)) for each in given], known)
        if not names or len(set(names)) < len(names) or not set(names) <= set(known):
            raise ValueError(
                f"{setting}={on!r} is not valid. Give some of {listed(known)}, or positions."
            )
        for _, (keys, _) in self._widths if whole else ():
            if set(keys) & set(names) and not set(keys) <= set(names):
                raise ValueError(
                    f"on={on!r} splits {listed(keys)}, which are one place on the sphere. "
                    "Give both, or treat them as plain numbers with sphere=None."
                )
        return tuple(names)

    def _lengths(self, given: dict[str, Any], sigma: Any, counts: list[bool]) -> Vector:
        widths = []
        for encoding, (keys, size) in itertools.compress(self._widths, counts):
            # A cycle without a width of its own takes that of its trend.
            keys = keys if set(keys) & set(given) else encoding.names
            try:
                values = {encoding.length(given[key]) for key in keys if key in given}
            except (ValueError, TypeError):
                values = {0.0}
            if not values and isinstance(encoding, GapFeature):
                values = {1.0}
            if not values:
                raise ValueError(
                    f"sigma has no width for {listed(keys)}. Give one for each feature."
                )
            if not min(values) > 0:
                raise ValueError(
                    f"sigma={sigma!r} is not a width for {listed(keys)}. Give a positive number, "
                    "or a duration such as '10 days' for a date."
                )
            if len(values) > 1:
                raise ValueError(
                    f"sigma differs for {listed(keys)}, which share one width in km on the sphere. "
                    "Give them the same, or treat them as plain numbers with sphere=None."
                )
            widths += [values.pop()] * size
        return np.array(widths)

    def sigma(self, widths: Vector, tails: Any = None) -> Any:
        """The inverse of :meth:`metric`: an array if it is all numbers without names."""
        values = widths[np.unique(self.owners, return_index=True)[1]]
        if self.only_numbers and not self.named and tails is None:
            return values
        pairs = zip(self._widths, values.tolist(), strict=True)
        sigma = {key: each.own_units(value) for (each, width), value in pairs for key in width.keys}
        if tails:
            for column, centre, knee in zip(tails.columns, tails.centres, tails.knees, strict=True):
                sigma[self.coordinate_names[column]] = f"{widths[column]} within {knee} of {centre}"
        return sigma

    def _by_name(self, sigma: Any, names: tuple[str, ...]) -> dict[str, Any]:
        keys = [key for _, width in self._widths for key in width.keys]
        if isinstance(sigma, Mapping):
            known = (*keys, *self.ignored)
            sigma = dict(zip(spelled(sigma, known), sigma.values(), strict=True))
            if unknown := [key for key in sigma if key not in known]:
                raise ValueError(
                    f"sigma names {listed(unknown)}, but the features are {listed(keys)}. "
                    "Give a width for each of them."
                )
            return sigma
        values = np.array(sigma, object)
        if values.ndim > 1 or values.size not in (1, len(names)):
            raise ValueError(
                f"sigma={sigma!r} does not fit {len(names)} features. Give 'auto', a number, "
                "a number for each feature, or a dict by name."
            )
        return dict(zip(names, np.broadcast_to(values, len(names)), strict=True))

    def of_kind(self, kind: type[Any]) -> list[Any]:
        return [each for each in self.encodings if isinstance(each, kind)]

    @cached_property
    def columns(self) -> dict[Encoding, range]:
        sizes = (sum(width.size for width in each.widths) for each in self.encodings)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return {each: range(*pair) for each, pair in zip(self.encodings, bounds, strict=True)}
