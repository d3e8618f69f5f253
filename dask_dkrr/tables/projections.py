"""Map projections: which columns hold a place, and in what coordinate system.

Only to translate between two systems, or from CF's parameters to WKT, does it take pyproj.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..core.record import record
from .roles import LATITUDE, LONGITUDE, Sign, holders, sign_of

WKT, METHOD = "crs_wkt", "grid_mapping_name"
LONGITUDE_LATITUDE = ((METHOD, "latitude_longitude"),)  # on no stated datum

Crs = tuple[tuple[str, Any], ...]  # the attributes of a CF grid mapping; none if it is unknown

_STANDARD_NAMES = ("projection_x_.*|grid_longitude", "projection_y_.*|grid_latitude")
_NAMES = ("xc?|easting|rlon", "yc?|northing|rlat")


@record("projection")
@dataclass(frozen=True)
class Projection:
    names: tuple[str, ...]  # of x and y
    crs: Crs
    middle: float | None = None  # of the fit's x, if that is an angle taken as a plain number

    def report(self) -> dict[str, Any] | None:
        try:
            wkt = dict(self.crs).get(WKT) or parsed(self.crs).to_wkt()
        except ValueError:  # the model still knows its parameters, and compares them
            return None
        return {"features": list(self.names), "crs": wkt}


def is_grid_mapping(variable: Any) -> bool:
    return not variable.ndim and not {METHOD, WKT, "spatial_ref"}.isdisjoint(variable.attrs)


def crs_of(attrs: Mapping[str, Any]) -> Crs:
    """What defines a grid mapping, as plain values."""
    if wkt := attrs.get(WKT, attrs.get("spatial_ref")):
        return ((WKT, str(wkt)),)
    plain = {key: np.squeeze(value).tolist() for key, value in attrs.items() if key[0] != "_"}
    return tuple(
        (key, tuple(value) if isinstance(value, list) else value)
        for key, value in sorted(plain.items())
        if isinstance(value, Real | list) or re.search("(?<!long)_name$|_axis$|towgs84", key)
    )


@functools.lru_cache(64)
def is_geographic(crs: Crs) -> bool:
    """Whether x and y are true longitude and latitude."""
    wkt = dict(crs).get(WKT, "").upper()
    other = re.search(r'(PROJCR?S|DERIVINGCONVERSION)\[|OB_TRAN|UNIT\["GRAD|CS\[CARTESIAN', wkt)
    return LONGITUDE_LATITUDE[0] in crs or bool(re.search(r"GEO[GD]CR?S\[", wkt) and not other)


def is_angular(crs: Crs) -> bool:
    """Whether x goes round, as it does about a rotated pole too."""
    text = str(crs).lower()
    return is_geographic(crs) or bool(re.search("rotated_lat|pole rotation|ob_tran", text))


def title(crs: Crs) -> str:
    if name := re.search('"([^"]*)"', dict(crs).get(WKT, "")):
        return name[1]
    return ", ".join(f"{key}={value}" for key, value in crs)


@functools.lru_cache(64)
def parsed(crs: Crs) -> Any:
    """As a ``pyproj.CRS``."""
    try:
        import pyproj
    except ImportError:
        raise ValueError("pyproj is missing; pip install 'dask_dkrr[geo]' brings it") from None
    try:
        return pyproj.CRS.from_cf(dict(crs))
    except (KeyError, pyproj.exceptions.CRSError) as error:
        raise ValueError(f"{title(crs)} is incomplete or unknown: {error}") from None


def on_sphere(signs: Mapping[str, Sign | None]) -> Projection | None:
    """Longitude and latitude, if both are there."""
    names = tuple(name for role in (LONGITUDE, LATITUDE) for name in holders(signs, role)[:1])
    return Projection(names, LONGITUDE_LATITUDE) if len(names) == 2 else None


def axes_of(variables: Mapping[str, Mapping[str, Any]], crs: Crs = ()) -> tuple[str, ...]:
    """Which of the variables, given by their attributes, are the x and y of a system; or none."""
    signs = {name: sign_of(name, attrs) for name, attrs in variables.items()}
    if is_geographic(crs) and (sphere := on_sphere(signs)):
        return sphere.names
    others = {name: attrs for name, attrs in variables.items() if not signs[name]}
    found = [name for axis in (0, 1) for name in _along(others, axis)[:1]]
    return tuple(found) if len(set(found)) == 2 else ()


def _along(variables: Mapping[str, Mapping[str, Any]], axis: int) -> list[str]:
    stated = [
        name
        for name, attrs in variables.items()
        if re.fullmatch(_STANDARD_NAMES[axis], str(attrs.get("standard_name")))
        or attrs.get("axis") == "XY"[axis]
    ]
    return stated or [name for name in variables if re.fullmatch(_NAMES[axis], name.lower())]
