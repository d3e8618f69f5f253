"""A table's columns in the units and the map projection of a model, as lazy as they were."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from ..core.arrays import Vector
from ..execution.tasks import unique_key
from ..tables.columns import numbers, unmasked
from ..tables.placeholders import is_placeholder
from ..tables.projections import WKT, Crs, Projection, is_angular, is_geographic, parsed, title
from ..tables.quantities import QUANTITY
from ..tables.roles import TURNS, listed, plain_units
from ..tables.table import Field, Layout, Table

BLOCK_ROWS = 2**20
METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "foot": 0.3048, "us_survey_foot": 1200 / 3937}

Conversion = Callable[..., Sequence[Vector]]  # from some columns to as many


def in_units(table: Table, fields: Sequence[Field], units: Sequence[str | None]) -> list[Field]:
    """The fields, with each column in the given units where both sides state theirs."""
    wanted, converted = iter(units), []
    for field in fields:
        steps = [_conversion(name, field.attrs, next(wanted)) for name in field.layout.names]
        if not any(steps):
            converted.append(field)
            continue
        for column, step in zip(_columns(table, field), steps, strict=True):
            converted += _converted(table, step, [column]) if step else [column]
    return converted


def _conversion(name: str, attrs: Mapping[str, Any], fitted: str | None) -> Conversion | None:
    found = str(attrs.get("units", ""))
    if not found or not fitted or (had := plain_units(found)) == (asked := plain_units(fitted)):
        return None
    if had in TURNS and asked in TURNS:
        return partial(_turned, TURNS[asked] / TURNS[had])
    remedy = f"Convert it if they differ, and set its attribute 'units' to {fitted!r}."
    if quantity := attrs.get(QUANTITY):
        try:  # not only a factor: temperatures have an offset
            zero, one = quantity(np.array([0.0, 1.0]), found).m_as(fitted)
            if np.isclose(quantity(2.0, found).m_as(fitted) - one, one - zero, atol=0):
                return partial(_scaled, one - zero, zero)
        except (TypeError, AttributeError, ValueError):  # the bases of pint's errors
            pass
        remedy = "Give a quantity of that kind, in those units."
    raise ValueError(
        f"{name!r} has the units {found!r}, and the model was fitted with {fitted!r}. {remedy}"
    )


def _scaled(factor: float, offset: float, values: Vector) -> list[Vector]:
    return [values * factor + offset]


def _turned(factor: float, angles: Vector) -> list[Vector]:
    """Marks for missing values stay as they are, so that they are still refused."""
    turned = np.array(angles * factor)
    far = np.abs(angles) > 99
    turned[far] = np.where(is_placeholder(angles[far]), angles[far], turned[far])
    return [turned]


def reprojected(
    table: Table, given: Projection, fitted: Projection, units: Sequence[str | None]
) -> Table:
    """The table with its x and y in the ``fitted`` projection, and its ``units`` of them."""
    systems = given.crs, fitted.crs
    unstated_datum = not all(WKT in dict(crs) for crs in systems)
    if given.crs == fitted.crs or (unstated_datum and all(map(is_geographic, systems))):
        return table
    try:
        if parsed(given.crs).equals(parsed(fitted.crs), ignore_axis_order=True):
            return table
        fields = {c.layout.names[0]: c for f in table.features for c in _columns(table, f)}
        if not set(given.names) <= set(fields):
            raise ValueError(f"the model takes only one of {listed(fitted.names)}")
        stated = table.units()
        source, before = _measured(given.crs, [stated.get(name) for name in given.names])
        target, after = _measured(fitted.crs, units)
        _transformer(source, target)
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"X is in the projection {title(given.crs)}, and the model was fitted in "
            f"{title(fitted.crs)}. It cannot be reprojected: {error}. Give X in the model's "
            "projection, with the same grid mapping."
        ) from None
    move = partial(_moved, (source, target), before, after, fitted.middle)
    moved = _converted(table, move, [fields[name] for name in given.names])
    return replace(
        table, features=[*(fields | dict(zip(given.names, moved, strict=True))).values()]
    )


def _measured(crs: Crs, units: Sequence[str | None]) -> tuple[Crs, list[float]]:
    """The system as pyproj must be told it, and how many of its units x's and y's are."""
    sizes = [_size(crs, plain_units(each)) if each else 1.0 for each in units]
    offsets = dict(zip(("false_easting", "false_northing"), sizes, strict=True))  # CF's are in x's
    return tuple((k, value * offsets[k] if k in offsets else value) for k, value in crs), sizes


def _size(crs: Crs, units: str) -> float:
    if is_angular(crs) and units in TURNS:
        return 360 / TURNS[units]
    multiple = re.fullmatch(r"([\d.]+) metre", units)  # as rioxarray writes feet
    if is_angular(crs) or not (metres := float(multiple[1]) if multiple else METRES.get(units)):
        raise ValueError(f"{units!r} is no known unit of {title(crs)}")
    return metres / parsed(crs).axis_info[0].unit_conversion_factor


@functools.lru_cache(16)
def _transformer(source: Crs, target: Crs) -> Any:
    from pyproj import Transformer

    return Transformer.from_crs(parsed(source), parsed(target), always_xy=True)


def _moved(
    systems: tuple[Crs, Crs],
    before: list[float],
    after: list[float],
    middle: float | None,
    x: Vector,
    y: Vector,
) -> list[Vector]:
    moved = _transformer(*systems).transform(x * before[0], y * before[1])
    x, y = np.where(np.isfinite(moved), moved, np.nan)  # a place off the map predicts nothing
    if middle is not None:  # the fit's angles may run past 180
        west = middle * after[0] - 180
        x = (x - west) % 360 + west
    return [x / after[0], y / after[1]]


def _columns(table: Table, field: Field) -> list[Field]:
    """A field for each of its columns."""
    layout, records = field.layout, field.array.dtype.names
    if not (layout.wide or records):
        return [field]
    array = field.as_dask(_chunks(table)) if field.lazy else field.array
    return [
        Field(
            array[records[pick]] if records else array[..., pick],
            Layout((name,), layout.axes),
            field.attrs,
            field.categorical,
        )
        for name, pick in zip(layout.names, layout.picks or range(len(layout.names)), strict=True)
    ]


def _converted(table: Table, conversion: Conversion, columns: list[Field]) -> list[Field]:
    """The axes of a grid give values for each of its points, so those are made in blocks too."""
    axes = tuple(sorted({axis for column in columns for axis in column.layout.axes}))
    layouts = [column.layout for column in columns]
    convert = partial(_convert, conversion, layouts, axes)
    as_large = any(set(axes) <= set(f.layout.axes) for f in table.fields if not f.lazy)
    if as_large and not any(column.lazy for column in columns):
        values = convert(*(column.array for column in columns))
    else:
        chunks = _chunks(table)
        values = da.blockwise(
            convert,
            (-1, *axes),
            *(part for each in columns for part in (each.as_dask(chunks), each.layout.axes)),
            name=unique_key("convert"),
            new_axes={-1: len(columns)},
            align_arrays=False,
            meta=np.empty((0,) * (len(axes) + 1)),
        )
    return [Field(values[i, ...], Layout(each.names, axes)) for i, each in enumerate(layouts)]


def _convert(
    conversion: Conversion, layouts: list[Layout], axes: tuple[int, ...], *pieces: Any
) -> Any:
    columns = [
        np.expand_dims(
            numbers(unmasked(piece), layout.names[0]).astype(float),
            [i for i, axis in enumerate(axes) if axis not in layout.axes],
        )
        for layout, piece in zip(layouts, pieces, strict=True)
    ]
    return np.stack(conversion(*np.broadcast_arrays(*columns)))


def _chunks(table: Table) -> Any:
    if math.isnan(table.size):
        return table.native_chunks()
    return table.chunks(BLOCK_ROWS, merge=not table.from_dask, split=not table.from_dask)
