"""What a model remembers of its inputs: the features it takes and the targets it gives."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Indices, Matrix, Vector
from ..core.record import record
from ..tables.columns import Columns, Shape, as_numbers, side_by_side
from ..tables.projections import LONGITUDE_LATITUDE, Projection, on_sphere
from ..tables.roles import LATITUDE, LONGITUDE, TIME, Sign, holders, match, spelled
from ..tables.table import Table, names_of
from .axes import Axes
from .conversions import in_units, reprojected
from .effects import EffectFeature, folds_of
from .encodings import (
    UNSEEN,
    CategoryFeature,
    DateFeature,
    Encoding,
    GapFeature,
    NumberFeature,
    SphereFeature,
)
from .footprint import Place
from .gaps import Gaps

KEPT_ATTRIBUTES = ("units", "long_name", "standard_name")
BATCH_ROWS = 8000  # so few that an encoding's temporary arrays stay in the cache
MEDIAN_ROWS = 2**10  # every method's sample has so many, so a repeated fit fills alike
GUESSED_ROWS = 2**12  # at once, each of which is compared with every donor


@record("features")
@dataclass(frozen=True, eq=False)
class Features(Axes):
    """Turns the input's columns into the coordinates in which kernels measure distance."""

    roles: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    passes: int = 0  # over the data, beyond those that every fit makes
    projection: Projection | None = None
    fills_gaps: bool = False
    gaps: Gaps | None = None

    @classmethod
    def of(cls, table: Table) -> "Features":
        """Every column as the number that it is; ``discover`` finds geometry, dates and text."""
        names, signs = names_of(table.features), table.signs()
        roles = {name: r for r in (LONGITUDE, LATITUDE, TIME) for name in holders(signs, r)[:1]}
        encodings = tuple(NumberFeature((name,)) for name in names)
        return cls(names, table.named, encodings, dict(table.ignored), roles, table.units())

    def report(self) -> dict[str, Any]:
        used = {name for encoding in self.encodings for name in encoding.names}
        periodic = [*self.of_kind(NumberFeature), *self.of_kind(DateFeature)]
        placed = self.projection and used.issuperset(self.projection.names)
        return {
            "features": [name for name in self.names if name in used],
            "ignored": dict(self.ignored),
            "sphere": next((list(each.names) for each in self.of_kind(SphereFeature)), None),
            "projection": self.projection.report() if placed and self.projection else None,
            "periods": {e.names[0]: e.stated_periods for e in periodic if e.period},
            "calendars": {each.names[0]: each.calendar for each in self.of_kind(DateFeature)},
            "filled": [each.names[0] for each in self.fillable if self._is_marked(each)],
            "large_categories": {e.names[0]: len(e.keys) for e in self.of_kind(EffectFeature)},
            "categories": {
                each.names[0]: list(each.levels) for each in self.of_kind(CategoryFeature)
            },
        }

    def encode(self, columns: Columns, shape: Shape, positions: Indices | None = None) -> Matrix:
        """The coordinates of the rows of a region, from a column for each of ``names``.

        With their ``positions`` in the fit, rows are encoded without their own targets.
        """
        large = positions is not None and self.of_kind(EffectFeature)
        folds: Any = folds_of(positions).reshape(shape) if positions is not None and large else None
        if self.only_numbers:
            return self._filled(as_numbers(columns, self.names, shape))
        if len(shape) != 1 or shape[0] <= BATCH_ROWS:
            return self._encoded(columns, shape, folds)
        out = np.empty((*shape, len(self.owners)))
        for start in range(0, len(out), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            some = [column if column.size == 1 else column[rows] for column in columns]
            out[rows] = self._encoded(some, (len(out[rows]),), folds[rows] if large else None)
        return out

    def _encoded(self, columns: Columns, shape: Shape, folds: Any) -> Matrix:
        named = dict(zip(self.names, columns, strict=True))
        parts = (
            each.out_of_fold(named[each.names[0]], folds)
            if isinstance(each, EffectFeature)
            else each.coordinates(*(named[n] for n in each.names if n in named))
            for each in self.encodings
        )
        return self._filled(side_by_side(list(itertools.chain(*parts)), shape))

    def _is_marked(self, encoding: Encoding) -> bool:
        return bool(self.gaps and self.gaps.marks[self.columns[encoding][0]] >= 0)

    def _filled(self, X: Matrix) -> Matrix:
        return self.gaps.filled(X) if self.gaps else X

    @cached_property
    def fillable(self) -> list[Encoding]:
        """All features but positions, without which a row is nowhere."""
        fixed = {*self.roles, *(self.projection.names if self.projection else ())}
        others = (each for each in self.encodings if not isinstance(each, GapFeature))
        return [each for each in others if not fixed & set(each.names)]

    def filling(self, sample: Matrix, lacking: Collection[tuple[str, ...]] = ()) -> "Features":
        """With stand-ins for gaps, and a mark for each feature that is ``lacking`` in some rows."""
        marked = [each for each in self.fillable if each.names in lacking]
        names = (_unused(f"{each.names[0]}_gap", self.names) for each in marked)
        count = self.coordinates + len(marked)
        (fillable, levels), marks = np.zeros((2, count), bool), np.full(count, -1)
        for each in self.fillable:
            fillable[self.columns[each]] = True
            levels[self.columns[each]] = isinstance(each, CategoryFeature)
        for mark, each in enumerate(marked, self.coordinates):
            marks[self.columns[each]] = mark
        gaps = Gaps.of(
            np.pad(sample[:MEDIAN_ROWS], ((0, 0), (0, len(marked)))), fillable, levels, marks
        )
        encodings = *self.encodings, *(GapFeature((name,)) for name in names)
        return replace(self, encodings=encodings, gaps=gaps)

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
        spheres = (
            Projection(each.names, LONGITUDE_LATITUDE) for each in self.of_kind(SphereFeature)
        )
        return self.projection or next(spheres, None)

    @cached_property
    def place(self) -> Place:
        """What ``max_distance`` is measured in: the sphere, or else numbers, or else dates."""
        for kind in (SphereFeature, NumberFeature, DateFeature):
            if found := self.of_kind(kind):
                # The trend alone says how far apart two dates are.
                runs = [self.columns[each][: 1 if kind is DateFeature else None] for each in found]
                return Place(tuple(itertools.chain(*runs)), found[0])
        return Place((), self.encodings[0])

    def fitted_on(self, high: Vector, sample: Matrix | None = None) -> "Features":
        """With the greatest value of each coordinate, levels that no usable row had are unseen."""

        def trimmed(each: Encoding) -> Encoding:
            if isinstance(each, EffectFeature) and each.effects is not None:
                return replace(each, effects=each.effects[:1].copy())
            if not isinstance(each, CategoryFeature) or each.numbered:
                return each
            unused = np.flatnonzero(high[self.columns[each]] <= 0)
            return replace(each, unused=tuple(unused.tolist()))

        fitted = replace(self, encodings=tuple(map(trimmed, self.encodings)))
        if sample is None or not (self.fills_gaps and self.fillable):
            return fitted
        gaps = self.gaps or self.filling(sample).gaps
        return replace(fitted, gaps=gaps and gaps.with_donors(sample))

    def guesses(self, X: Matrix) -> Iterator[tuple[Vector, list[Matrix]]]:
        """The rows with gaps of a kind that the fit saw, and what they may have been whole.

        So too for a level of a large category of which nothing is known.
        """
        if self.gaps is None or self.gaps.donors is None:
            return
        unknown = self.gaps.missing(X, seen=True)
        for each in self.of_kind(EffectFeature):
            unknown[:, self.columns[each]] |= X[:, self.columns[each]] == 0
        found = np.flatnonzero(unknown.any(axis=1))
        for start in range(0, len(found), GUESSED_ROWS):
            rows = found[start : start + GUESSED_ROWS]
            yield rows, self.gaps.guesses(X[rows], unknown[rows])

    def unseen(self, X: Matrix) -> Iterator[tuple[Vector, range, Sequence[Vector]]]:
        """Rows with what the fit never saw: those rows, some columns, and values to try there."""
        categories = [self.columns[each] for each in self.of_kind(CategoryFeature)]
        if self.gaps and self.gaps.donors is not None:
            unknown = self.gaps.missing(X, seen=False)
            # Trying all levels of many categories together would never end.
            many = (X[:, [each[0] for each in categories]] == UNSEEN).sum(axis=1) > 1
            for run in categories:
                unknown[:, run] |= (X[:, run] == UNSEEN) & many[:, None]
            if (rows := np.asarray(unknown.any(axis=1))).any():
                yield rows, range(self.coordinates), self.gaps.guesses(X[rows], unknown[rows])
        for each, columns in zip(self.of_kind(CategoryFeature), categories, strict=True):
            if (rows := X[:, columns[0]] == UNSEEN).any():
                yield rows, columns, list(each.points.values())


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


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
