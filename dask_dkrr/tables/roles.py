"""Recognising longitude, latitude and time, by CF attributes or by their usual names."""

import functools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

LONGITUDE, LATITUDE, TIME = "longitude", "latitude", "time"
TURNS = {"degrees": 360.0, "radians": math.tau}

_UNITS = {
    LONGITUDE: r"(degree|radian)s?[_ ]?e(ast)?",
    LATITUDE: r"(degree|radian)s?[_ ]?n(orth)?",
}
# As in "Latitude (°N)". Degrees west or south count the other way, and are not taken.
_IN_DEGREES = r"\s*[(\[](°|dd|(decimal )?deg(rees?)?)?[_ ]?(e|east|n|north)?[)\]]$"
_NAMES = {
    LONGITUDE: r"(nav_|decimal_?|geo|[xt])?(lon|long|lng|longitude)(_rho|_deg|_dd)?",
    LATITUDE: r"(nav_|decimal_?|geo|[xt])?(lat|latitude)(_rho|_deg|_dd)?",
    TIME: r"time|date|date_?time|timestamp|valid_time",
}
_SPELLINGS = {
    "degrees": r"°|deg|degrees?([_ ]?(e|east|n|north))?",
    "radians": r"rad|radians?([_ ]?(e|east|n|north))?",
    "degC": r"(°|deg|degrees?)?[_ ]?(c|celsius)",
    "K": r"(deg|degrees?)?[_ ]?(k|kelvins?)",
    "m": r"m|met(er|re)s?",
    "km": r"km|kilomet(er|re)s?",
    "hPa": r"hpa|mb|mbar|millibars?",
}


class Sign(NamedTuple):
    """A variable's role, and how sure it is: 2 by attributes, 1 by name, 0 by type alone."""

    role: str
    certainty: int


def sign_of(name: str, attrs: Mapping[str, Any], dated_axis: bool = False) -> Sign | None:
    units, standard = str(attrs.get("units", "")).strip().lower(), attrs.get("standard_name")
    sign = _sign(name, units, None if standard is None else str(standard), attrs.get("axis") == "T")
    return sign or (Sign(TIME, 0) if dated_axis else None)


@functools.lru_cache(1024)  # for a hundred columns, the patterns take a sixth of a small fit
def _sign(name: str, units: str, standard: str | None, time_axis: bool) -> Sign | None:
    for role, pattern in _UNITS.items():
        if standard in (None, role) and re.fullmatch(pattern, units):
            return Sign(role, 2)
    if standard == TIME or time_axis:
        return Sign(TIME, 2)
    bare = re.sub(_IN_DEGREES, "", name.strip().lower())
    for role, pattern in _NAMES.items():
        if role == TIME or plain_units(units) in ("", *TURNS):
            if standard == role:
                return Sign(role, 2)
            if standard is None and re.fullmatch(pattern, bare):
                return Sign(role, 1)
    return None


def holders(signs: Mapping[str, Sign | None], role: str) -> list[str]:
    """The names that show a role most surely."""
    found = {name: sign.certainty for name, sign in signs.items() if sign and sign.role == role}
    return [name for name, certainty in found.items() if certainty == max(found.values())]


def spelled(wanted: Iterable[Any], offered: Collection[Any]) -> list[Any]:
    """Each wanted name as it is offered, if only its case differs; or else as it is."""
    names = list(wanted)
    for i, name in enumerate(asked := tuple(names)):
        if isinstance(name, str) and name not in offered:
            others = [o for o in offered if str(o).casefold() == name.casefold() and o not in asked]
            if len(others) > 1 or (others and others[0] in names):
                alike = [a for a in asked if str(a).casefold() == name.casefold()]
                raise ValueError(
                    f"{listed(alike)} could be {listed(others)}: the names differ only in case. "
                    "Spell them exactly alike."
                )
            names[i] = others[0] if others else name
    return names


def match(
    wanted: Sequence[str], roles: Mapping[str, str], offered: Mapping[str, Sign | None]
) -> list[str]:
    """For each wanted name, the offered one with that name or else its role, if there is one."""
    alike = spelled(wanted, offered)
    spare = {name: sign for name, sign in offered.items() if name not in alike}
    matched = []
    for name, own in zip(wanted, alike, strict=True):
        others = holders(spare, roles[name]) if name in roles and own not in offered else []
        if len(others) > 1:
            raise ValueError(
                f"X has no {name!r}, and {listed(others)} could each be the {roles[name]}. "
                f"Rename the right one to {name!r}."
            )
        matched.append(others[0] if others else own)
    return matched


def plain_units(units: Any) -> str:
    """One spelling for the units that have several."""
    text = " ".join(str(units).lower().split())
    for plain, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, text):
            return plain
    text = re.sub(r"[ t]0?0:0?0(:0?0(\.0+)?)?z?$", "", text.replace("s since", " since"))
    return re.sub(r"-0(?=\d)", "-", text) if "since" in text else text


def listed(names: Iterable[Any]) -> str:
    return ", ".join(map(repr, names))
