"""Deciding, once and for the model's life, what kind of feature each column is."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ..features.effects import EffectFeature
from ..features.encodings import (
    LATITUDE_LIMIT,
    LONGITUDE_LIMIT,
    CategoryFeature,
    DateFeature,
    Encoding,
    NumberFeature,
    Periodic,
    SphereFeature,
)
from ..features.schema import Features
from ..passes.column_stats import ColumnStats, column_stats
from ..tables import dates
from ..tables.columns import numbers, text_of
from ..tables.placeholders import is_placeholder
from ..tables.projections import Projection, is_angular
from ..tables.quantities import is_quantity
from ..tables.roles import LATITUDE, LONGITUDE, TIME, TURNS, holders, listed, plain_units, spelled
from ..tables.table import Table
from .tabular import require_names

MOST_LEVELS = 100  # that each get a coordinate
LEVEL_LIMIT = 10**6
LEVEL_DOUBT = 1.12  # four standard errors of the estimated number of levels
FEW_LEVELS = 8  # so few are no identifiers, as long as one of them repeats

# Numbers as people write them ("1,5", "<0.1", "12 %"), which takes in most spellings of dates.
_NUMBER_LIKE = re.compile(r"[<>~$€£\s]*[-+−]?[.,]?\d[-\d.,:/'\s]*([eE][-+]?\d+|%|[AP]M)?\s*")
_BAND = re.compile(r"(\d+(?:\.\d+)?)\s*[-–]\s*(\d+(?:\.\d+)?)\s*%?")
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d(-\d\d([T ]\d.*)?)?\s*")


def discover(table: Table, sphere: Any, period: Any, as_given: bool, read: bool) -> Features:
    """The features of a table. ``as_given`` keeps one coordinate for each column.

    Unless ``read`` allows a pass over them, columns on disk are judged by name and type alone.
    """
    plain = Features.of(table)
    periods = _periods(period, plain.names)
    pair = _sphere(sphere, plain.names)
    _refuse_conflicts(pair, periods, as_given)
    signs, dtypes, declared = table.signs(), table.dtypes(), table.categorical
    automatic = isinstance(sphere, str) and not as_given
    found = [
        name
        for role in (LONGITUDE, LATITUDE)
        for name in holders(signs, role)[:1]
        if automatic and name not in periods and dtypes[name].kind not in "mM"
    ]
    unsure = [name for name in found if (sign := signs[name]) and sign.certainty < 2]
    inspected = {name for name in plain.names if dtypes[name].kind not in "biufc"}
    inspected |= {*unsure, *declared}
    projection = table.projection
    if projection and not set(projection.names) & set(plain.names):
        projection = None
    if projection and is_angular(projection.crs) and projection.names[0] not in (*found, *pair):
        inspected.add(projection.names[0])
    stats = column_stats(table, inspected, read)
    angles = {name: plain_units(units) for name, units in plain.units.items()}
    angles = {name: units for name, units in angles.items() if units in TURNS}

    found = [n for n in found if n not in unsure or _in_degrees(stats.get(n), signs[n])]
    if len(found) == 2:
        pair = (found[0], found[1])
    elif found and found[0] not in unsure and plain.roles.get(found[0]) == LONGITUDE:
        periods[found[0]] = TURNS[angles.get(found[0], "degrees")]
    on_sphere = {name: angles.get(name, "degrees") for name in pair}
    sphere = SphereFeature(pair, tuple(TURNS[units] for units in on_sphere.values()))

    encodings: list[Encoding] = []
    ignored = dict(table.ignored)
    for name in plain.names:
        if name in pair:
            encodings += [sphere] * (name == min(pair, key=plain.names.index))
            continue
        encoding = _encoding(name, dtypes[name].kind, stats.get(name), name in declared, as_given)
        if name in periods:
            encoding = _with_period(
                encoding, periods[name], name in inspected and name not in stats
            )
        if isinstance(encoding, CategoryFeature):
            others = table.only(set(plain.names) - {name, *ignored})
            (source,) = table.only([name]).features
            rows = math.prod(table.shape[axis] for axis in source.layout.axes)
            reason = _why_no_category(stats[name], rows, name in declared)
            if reason and others.spans == table.spans:
                ignored[name] = reason
                continue
            if len(encoding.levels) > MOST_LEVELS:
                _require_few_levels(name, stats[name], as_given)
                encoding = EffectFeature((name,))
        encodings.append(encoding)

    names = tuple(name for name in plain.names if name not in ignored or not table.named)
    dated = [each.names[0] for each in encodings if isinstance(each, DateFeature)]
    roles = dict(zip(pair, (LONGITUDE, LATITUDE), strict=False))
    roles |= {name: role for name, role in plain.roles.items() if role not in roles.values()}
    if len(dated) == 1 and TIME not in roles.values():
        roles[dated[0]] = TIME
    units = plain.units | on_sphere
    passes = int(any(field.unread for field in table.only(stats).features))
    return Features(
        names,
        table.named,
        tuple(encodings),
        ignored,
        roles,
        units,
        passes,
        _centred(projection, stats),
    )


def _centred(projection: Projection | None, stats: Mapping[str, ColumnStats]) -> Projection | None:
    """With the middle of an x that is an angle, so that others can be brought to the same turn."""
    if projection and is_angular(projection.crs):
        x = stats.get(projection.names[0])
        return replace(projection, middle=float(np.mean(x.extremes)) if x and x.extremes else None)
    return projection


def _named(keys: Iterable[Any], names: tuple[str, ...], setting: str) -> tuple[str, ...]:
    """A feature is given by its name or its position."""
    keys = [
        names[int(k)] if isinstance(k, Integral) and 0 <= int(k) < len(names) else k for k in keys
    ]
    keys = spelled(keys, names)
    require_names(keys, names, f"{setting} names a feature that is not there: X")
    return tuple(keys)


def _sphere(sphere: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    if sphere is None or (isinstance(sphere, str) and sphere == "auto"):
        return ()
    keys = sphere if isinstance(sphere, list | tuple) else ()
    pair = _named(keys, names, "sphere")
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(
            f"sphere={sphere!r} is not valid. Give the names of longitude and latitude, such as "
            "('lon', 'lat'), or 'auto', or None."
        )
    return pair


def _periods(period: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if period is None or (isinstance(period, str) and period == "auto"):
        return {}
    if not isinstance(period, Mapping):
        raise ValueError(
            f"period={period!r} is not valid. Give a dict by feature, such as {{'angle': 360}} "
            "or {'time': ['1 day', '1 year']}; or 'auto', or None."
        )
    return dict(zip(_named(period, names, "period"), period.values(), strict=True))


def _refuse_conflicts(pair: tuple[str, ...], periods: Mapping[str, Any], as_given: bool) -> None:
    if as_given and (pair or periods):
        raise ValueError(
            f"{'sphere' if pair else 'period'} conflicts with a callable kernel, which sees the "
            "rows as given. Put the geometry inside the callable, or use a named kernel."
        )
    if both := [name for name in pair if name in periods]:
        raise ValueError(f"sphere and period both name {listed(both)}. Leave one of the two out.")


def _in_degrees(stats: ColumnStats | None, sign: Any) -> bool:
    limit = LATITUDE_LIMIT if sign.role == LATITUDE else LONGITUDE_LIMIT
    if stats is None or not _are_numbers(stats):
        return stats is None
    values = _numbers(stats)
    return bool(is_placeholder(values[abs(values) > limit]).all())  # the sphere will refuse those


def _numbers(stats: ColumnStats) -> Any:
    return numbers(stats.values, "").astype(float)


def _are_numbers(stats: ColumnStats) -> bool:
    try:
        _numbers(stats)
    except (ValueError, TypeError):
        return False
    return not any(map(dates.is_dated, stats.counts))


def _encoding(
    name: str, kind: str, stats: ColumnStats | None, declared: bool, as_given: bool
) -> Encoding:
    if stats is None or not len(stats.values):
        calendar = dates.ELAPSED if kind == "m" else dates.STANDARD
        return DateFeature((name,), calendar) if kind in "mM" else NumberFeature((name,))
    if any(map(is_quantity, stats.counts)):
        raise ValueError(
            f"Column {name!r} holds pint quantities one by one. Give their magnitudes in one unit, "
            "or a column of pint-pandas."
        )
    if not declared:
        if _are_numbers(stats):
            return NumberFeature((name,))
        if _share(stats, lambda v: dates.is_dated(v) or _ISO_DATE.fullmatch(text_of(v))) >= 0.5:
            values, found = dates.instants(stats.values, name)
            origin = 0 if as_given else int(dates.whole_seconds(values).min())
            return DateFeature((name,), found or dates.STANDARD, origin)
        _refuse_misread_numbers(name, stats)
    return CategoryFeature((name,), tuple(sorted(set(map(text_of, stats.counts)))), as_given)


def _with_period(encoding: Encoding, period: Any, unread: bool) -> Encoding:
    given = list(period) if isinstance(period, list | tuple) else [period]
    if unread and any(isinstance(each, str) for each in given):  # only this tells of dates
        encoding = DateFeature(encoding.names)
    try:
        first, *more = map(encoding.length, given)
    except (ValueError, TypeError):
        first, more = math.nan, []
    if isinstance(encoding, Periodic) and all(0 < each < math.inf for each in (first, *more)):
        return replace(encoding, period=first, more_periods=tuple(more))
    raise ValueError(
        f"period={period!r} does not suit {encoding.names[0]!r}. Give a positive number in its own "
        "units for a number, or a duration such as '1 year' for a date."
    )


def _share(stats: ColumnStats, test: Any) -> float:
    """The share of the values, or of the rows if that is more, that pass a test."""
    passed = [bool(test(value)) for value in stats.values]
    rows = list(stats.counts.values()) or None
    return float(max(np.mean(passed), np.average(passed, weights=rows)))


def _is_band(text: str) -> bool:
    """Such as ``10-24``, but not a month and its year."""
    if not (found := _BAND.fullmatch(text)):
        return False
    low, high = map(float, found.groups())
    return low < high and not (1 <= low <= 12 and 1900 < high < 2100)


def _refuse_misread_numbers(name: str, stats: ColumnStats) -> None:
    banded = np.mean([_is_band(text_of(value)) for value in stats.values]) >= 1 / 3
    words = [n for value, n in stats.counts.items() if not _NUMBER_LIKE.fullmatch(text_of(value))]
    coded = len(stats.counts) <= FEW_LEVELS and 2 * sum(words) > sum(stats.counts.values())
    coded &= all(text_of(value).isalnum() for value in stats.counts)
    if (
        not (banded or coded)
        and _share(stats, lambda value: _NUMBER_LIKE.fullmatch(text_of(value))) >= 0.5
    ):
        odd = sorted(text_of(v) for v in stats.counts if not _are_numbers(ColumnStats([], {v: 1})))
        raise ValueError(
            f"Column {name!r} looks like numbers or dates, but holds text such as "
            f"{listed(odd[:3])}. Convert it with pandas.to_numeric(errors='coerce') or "
            "pandas.to_datetime; or, if it holds categories, with .astype('category')."
        )


def _why_no_category(stats: ColumnStats, rows: int, declared: bool) -> str | None:
    levels, filled = len(stats.counts), sum(stats.counts.values())
    if declared and levels <= MOST_LEVELS:
        return None
    if filled < 2 * levels if levels > FEW_LEVELS else filled == levels:
        return "it is text that names rows, like an ID"
    if levels <= MOST_LEVELS and 2 * filled < rows:  # as a feature, it would cost most of the rows
        return "it is text that is mostly blank, like a remark"
    return None


def _require_few_levels(name: str, stats: ColumnStats, as_given: bool) -> None:
    limit = MOST_LEVELS if as_given else LEVEL_LIMIT
    if as_given or stats.levels > LEVEL_DOUBT * limit:
        raise ValueError(
            f"Column {name!r} has more than {limit:,} levels, the most that a category may have"
            f"{' with a callable kernel' * as_given}. Group its rare levels, describe them by "
            "numbers, or drop it."
        )
