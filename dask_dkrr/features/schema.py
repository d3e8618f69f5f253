"""What a model remembers of its inputs: the features it takes and the targets it gives."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.record import record
from ..kernels.base import Warp
from ..kernels.warps import Select, split_tails
from ..tables.columns import Columns, Shape, as_numbers, side_by_side
from ..tables.dates import plain_durations
from ..tables.projections import LONGITUDE_LATITUDE, Projection, on_sphere
from ..tables.roles import LATITUDE, LONGITUDE, TIME, Sign, holders, listed, match, spelled
from ..tables.table import Table, names_of
from .conversions import in_units, reprojected
from .encodings import (
    UNSEEN,
    CategoryFeature,
    DateFeature,
    Encoding,
    NumberFeature,
    SphereFeature,
    Width,
)
from .footprint import Place

KEPT_ATTRIBUTES = ("units", "long_name", "standard_name")
BATCH_ROWS = 8000  # so few that an encoding's temporary arrays stay in the cache


@record("features")
@dataclass(frozen=True, eq=False)
class Features:
    """Turns the input's columns into the coordinates in which kernels measure distance."""

    names: tuple[str, ...]
    named: bool
    encodings: tuple[Encoding, ...]
    roles: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)  # each with its reason
    passes: int = 0  # over the data, beyond those that every fit makes
    projection: Projection | None = None

    @classmethod
    def of(cls, table: Table) -> "Features":
        """Every column as the number that it is; ``discover`` finds geometry, dates and text."""
        names, signs = names_of(table.features), table.signs()
        roles = {name: r for r in (LONGITUDE, LATITUDE, TIME) for name in holders(signs, r)[:1]}
        encodings = tuple(NumberFeature((name,)) for name in names)
        return cls(names, table.named, encodings, roles, table.units(), dict(table.ignored))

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

    def report(self) -> dict[str, Any]:
        used = {name for encoding in self.encodings for name in encoding.names}
        periodic = [*self._all(NumberFeature), *self._all(DateFeature)]
        placed = self.projection and used.issuperset(self.projection.names)
        return {
            "features": [name for name in self.names if name in used],
            "ignored": dict(self.ignored),
            "sphere": next((list(each.names) for each in self._all(SphereFeature)), None),
            "projection": self.projection.report() if placed and self.projection else None,
            "periods": {e.names[0]: e.own_units(e.period) for e in periodic if e.period},
            "calendars": {each.names[0]: each.calendar for each in self._all(DateFeature)},
            "categories": {each.names[0]: list(each.levels) for each in self._all(CategoryFeature)},
        }

    def encode(self, columns: Columns, shape: Shape) -> Matrix:
        """The coordinates of the rows of a region, from a column for each of ``names``."""
        if self._only_numbers:
            return as_numbers(columns, self.names, shape)
        if len(shape) != 1 or shape[0] <= BATCH_ROWS:
            return self._encoded(columns, shape)
        out = np.empty((*shape, len(self.owners)))
        for start in range(0, len(out), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            some = [column if column.size == 1 else column[rows] for column in columns]
            out[rows] = self._encoded(some, (len(out[rows]),))
        return out

    def _encoded(self, columns: Columns, shape: Shape) -> Matrix:
        named = dict(zip(self.names, columns, strict=True))
        parts = (each.coordinates(*(named[n] for n in each.names)) for each in self.encodings)
        return side_by_side(list(itertools.chain(*parts)), shape)

    @cached_property
    def _only_numbers(self) -> bool:
        return sum(not each.period for each in self._all(NumberFeature)) == len(self.names)

    def sized(self, table: Table) -> Table:
        """The table, knowing how wide its rows become."""
        return replace(table, n_coordinates=len(self.owners))

    def picked(
        self, offered: Mapping[str, Sign | None], projection: Projection | None
    ) -> list[str]:
        """The offered name for each of ``names``, if any: the same, or one that stands for it."""
        names = dict(zip(self.names, match(self.names, self.roles, offered), strict=True))
        own, other = self._location, projection or on_sphere(offered)
        lacking = own and any(n in names and names[n] not in offered for n in own.names)
        if own and other and lacking:
            names |= zip(own.names, other.names, strict=True)
        return [names[name] for name in self.names]

    def conformed(self, table: Table) -> Table:
        """A table with a column for each of ``names``, in the fit's projection and units."""
        if own := self._location:
            given = dict(zip(self.names, names_of(table.features), strict=True))
            axes = [given.get(name) for name in own.names]
            # Under their own names, the angles of a sphere without a system may be any pole's.
            comparable = self.projection or tuple(axes) != own.names
            for other in (table.projection, on_sphere(table.signs())) if comparable else ():
                if other and all(a in (None, b) for a, b in zip(axes, other.names, strict=True)):
                    table = reprojected(table, other, own, [*map(self.units.get, own.names)])
                    break
        if self.units:
            units = [*map(self.units.get, self.names)]
            table = replace(table, features=in_units(table, table.features, units))
        return self.sized(table)

    @cached_property
    def _location(self) -> Projection | None:
        spheres = (Projection(each.names, LONGITUDE_LATITUDE) for each in self._all(SphereFeature))
        return self.projection or next(spheres, None)

    @cached_property
    def plain_columns(self) -> dict[str, int]:
        """The features that are one coordinate as they are, and which one."""
        plain = (each for each in self._all(NumberFeature) if not each.period)
        return {each.names[0]: self._columns[each][0] for each in plain}

    def metric(self, sigma: Any, on: Any = None) -> tuple[Vector, tuple[Warp, ...]]:
        """The user's ``sigma`` as a width for each coordinate that counts, and their warps."""
        names = self.names if on is None else self._chosen(on)
        by_name = self._by_name(plain_durations(sigma), names)
        given, tails = split_tails(by_name, self.plain_columns)
        counts = [on is None or bool({*e.names, *w.keys} & set(names)) for e, w in self._widths]
        columns = np.flatnonzero(np.array(counts)[self.owners])
        warps = tails, None if all(counts) else Select(columns)
        return self._lengths(given, sigma, counts), tuple(filter(None, warps))

    def _chosen(self, on: Any) -> tuple[str, ...]:
        """The names that ``on`` gives, by name or by position."""
        known = [key for _, width in self._widths for key in width.keys]
        given = [on] if isinstance(on, str | Integral) else list(on)
        by_position: dict[Any, str] = dict(enumerate(self.names))
        names = spelled([by_position.get(each, str(each)) for each in given], known)
        if not names or len(set(names)) < len(names) or not set(names) <= set(known):
            raise ValueError(f"on={on!r} is not valid. Give some of {listed(known)}, or positions.")
        for _, (keys, _) in self._widths:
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
        if self._only_numbers and not self.named and tails is None:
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

    @cached_property
    def place(self) -> Place:
        """What ``max_distance`` is measured in: the sphere, or else numbers, or else dates."""
        for kind in (SphereFeature, NumberFeature, DateFeature):
            if found := self._all(kind):
                # The trend alone says how far apart two dates are.
                runs = [self._columns[each][: 1 if kind is DateFeature else None] for each in found]
                return Place(tuple(itertools.chain(*runs)), found[0])
        return Place((), self.encodings[0])

    def fitted_on(self, high: Vector) -> "Features":
        """With the greatest value of each coordinate, levels that no usable row had are unseen."""

        def trimmed(each: Encoding) -> Encoding:
            if not isinstance(each, CategoryFeature) or each.numbered:
                return each
            unused = np.flatnonzero(high[self._columns[each]] <= 0)
            return replace(each, unused=tuple(unused.tolist()))

        return replace(self, encodings=tuple(map(trimmed, self.encodings)))

    def unseen(self, X: Matrix) -> Iterator[tuple[Vector, range, list[Vector]]]:
        """For each category with unseen levels: their rows, its columns and its known points."""
        for each in self._all(CategoryFeature):
            columns = self._columns[each]
            if (rows := X[:, columns[0]] == UNSEEN).any():
                yield rows, columns, list(each.points.values())

    def _all(self, kind: type[Any]) -> list[Any]:
        return [each for each in self.encodings if isinstance(each, kind)]

    @cached_property
    def _columns(self) -> dict[Encoding, range]:
        sizes = (sum(width.size for width in each.widths) for each in self.encodings)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return {each: range(*pair) for each, pair in zip(self.encodings, bounds, strict=True)}


@record("targets")
@dataclass(frozen=True, eq=False)
class Targets:
    names: tuple[str, ...]
    attrs: tuple[dict[str, str], ...]
    single: bool  # whether a prediction has no axis of targets

    @classmethod
    def of(cls, table: Table, y: Any) -> "Targets":
        attrs = tuple(
            {key: str(field.attrs[key]) for key in KEPT_ATTRIBUTES if key in field.attrs}
            for field in table.targets
            for _ in field.layout.names
        )
        several = hasattr(y, "data_vars") or (hasattr(y, "columns") and getattr(y, "ndim", 2) == 2)
        if not attrs:
            raise ValueError("y has no columns. Give at least one target.")
        return cls(names_of(table.targets), attrs, not (several or table.targets[0].layout.wide))

    def picked(self, y: Any) -> Any:
        """Of several named columns, the targets in their order; any other ``y`` as it is."""
        available = list(getattr(y, "data_vars", getattr(y, "columns", ())))
        names = spelled(self.names, available)
        return y[names] if len(available) > 1 and set(names) <= set(available) else y

    def conformed(self, table: Table) -> Table:
        """A table with a column for each target, in the fit's units."""
        units = [attrs.get("units") for attrs in self.attrs]
        return replace(table, targets=in_units(table, table.targets, units))

    def deviations(self) -> "Targets":
        """The same targets, described as CF describes their standard errors."""
        attrs = tuple(
            notes
            | {"long_name": f"standard deviation of {notes.get('long_name', name)}"}
            | {key: f"{notes[key]} standard_error" for key in {"standard_name"} & set(notes)}
            for name, notes in zip(self.names, self.attrs, strict=True)
        )
        return replace(self, attrs=attrs)
