"""Which of an xarray object's variables are data, and which are bookkeeping."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr
from xarray.indexes import PandasMultiIndex

from ..core.private import in_memory
from ..tables.dates import is_dated
from ..tables.roles import LATITUDE, LONGITUDE, TIME, Sign, holders, sign_of

Selection = tuple[dict[str, xr.DataArray], dict[str, str]]  # those kept; why the rest are not

_TIME_TWINS = ("forecast_period", "forecast_reference_time")
_COUNTERS = r"index|obs|(observation|row|point|sample|record|station|site|profile)s?|n_\w+|dim_\d+"


def signs_of(variables: Mapping[Any, xr.DataArray]) -> dict[str, Sign | None]:
    return {
        str(name): sign_of(str(name), array.attrs, array.dims == (name,) and _holds_dates(array))
        for name, array in variables.items()
    }


def without_counters(variables: Mapping[Any, xr.DataArray]) -> dict[str, Sign | None]:
    """The signs of all but the integer indexes that only count the cells of a curvilinear grid."""
    signs = signs_of(variables)
    located = {dim for name in holders(signs, LONGITUDE) for dim in variables[name].dims}
    counters = [name for name in located & signs.keys() if variables[name].dtype.kind in "iu"]
    return {name: sign for name, sign in signs.items() if sign or name not in counters}


def data_variables(X: Any) -> Selection:
    """The variables of a Dataset, a dict or a ``.coords``, without scalars and cell bounds."""
    everything = X.variables if isinstance(X, xr.Dataset) else X
    bounds = {
        notes.get(key)
        for array in everything.values()
        for notes in (array.attrs, array.encoding)
        for key in ("bounds", "climatology")
    }
    reasons = {}
    for name, array in X.items():
        if not array.ndim:
            reasons[str(name)] = "it is a scalar"
        elif name in bounds or (array.ndim > 1 and str(name).endswith(("_bnds", "_bounds"))):
            reasons[str(name)] = "it holds cell bounds"
    return {str(name): X[name] for name in X if str(name) not in reasons}, reasons


def feature_coordinates(coords: xr.Coordinates, target: xr.DataArray | None) -> Selection:
    """Each dimension's index; or its other coordinates, if it has none or they locate it."""
    dims = tuple(coords.dims if target is None else target.dims)
    kept, reasons = data_variables(coords)

    def drop(names: Sequence[str], reason: str) -> None:
        for name in names:
            del kept[name]
            reasons[name] = reason

    drop([n for n in kept if not set(kept[n].dims) <= set(dims)], "the target lacks its dimension")
    stacked = [dim for dim in dims if isinstance(coords.xindexes.get(dim), PandasMultiIndex)]
    drop([name for name in kept if name in stacked], "its levels stand for it")
    indexes = [name for name in kept if kept[name].dims == (name,)]
    drop([n for n in kept if n not in indexes and _is_id(n, kept[n])], "it is an ID")

    signs = signs_of(kept)
    others = {name: signs[name] for name in _own_first(kept, target) if name not in indexes}
    place = [name for role in (LONGITUDE, LATITUDE) for name in holders(others, role)[:1]]
    if len(place) == 2:
        # A grid that moves with time, and a mooring that does not, are told apart by their time.
        located = {dim for name in place for dim in kept[name].dims}
        times = located.intersection(holders(signs, TIME))
        if times and (len(located) > 1 or all(_stands_still(kept[name]) for name in place)):
            located -= times
        drop([name for name in indexes if name in located], "longitude and latitude stand for it")
    described = {dim for name in others for dim in kept[name].dims if kept[name].dtype.kind == "f"}
    counters = [n for n in indexes if n in kept and n in described and _counts_rows(n, kept[n])]
    drop(counters, "it only counts the rows")
    covered = {name for name in indexes if name in kept}
    drop([n for n in others if set(kept[n].dims) <= covered], "it is a twin of an index")
    drop(_twins(kept, signs, place), "it is a twin of another coordinate")

    varying = [name for name in kept if kept[name].size != 1]
    horizontal = [n for n in kept if (sign := signs[n]) and sign.role != TIME]
    paired = horizontal if set(horizontal) & set(varying) else []
    drop([n for n in kept if varying and n not in (*varying, *paired)], "it has a single value")
    order = sorted(kept, key=lambda name: min(map(dims.index, kept[name].dims)))
    return {name: kept[name] for name in order}, reasons


def _own_first(names: Mapping[str, Any], target: xr.DataArray | None) -> list[str]:
    """A staggered grid has several longitudes; its file says which belongs to the target."""
    notes = {} if target is None else target.attrs | target.encoding
    own = str(notes.get("coordinates", "")).split()
    return sorted(names, key=lambda name: name not in own)


def _twins(
    kept: Mapping[str, xr.DataArray], signs: Mapping[str, Sign | None], place: list[str]
) -> list[str]:
    """Second longitudes and latitudes, and other ways to tell the time of the same rows."""
    times = holders({name: signs[name] for name in kept}, TIME)
    time = min(times, key=lambda name: (name not in kept[name].dims, name != TIME), default=None)

    def is_twin(name: str, array: xr.DataArray) -> bool:
        if (sign := signs[name]) and sign.role != TIME:
            return name not in place
        dated = sign or _holds_dates(array) or array.attrs.get("standard_name", name) in _TIME_TWINS
        return bool(dated and time and name != time and array.dims == kept[time].dims)

    return [name for name, array in kept.items() if name not in array.dims and is_twin(name, array)]


def _stands_still(track: xr.DataArray) -> bool:
    """Judged at its ends and its middle, so that a long track is not read for it."""
    return not track.size or len(set(track[[0, track.size // 2, -1]].to_numpy().tolist())) == 1


def _counts_rows(name: str, index: xr.DataArray) -> bool:
    return index.dtype.kind in "iu" and bool(re.fullmatch(_COUNTERS, name.lower()))


def _is_id(name: str, array: xr.DataArray) -> bool:
    return "cf_role" in array.attrs or bool(re.search(r"(^|_)id$", name.lower()))


def _holds_dates(array: xr.DataArray) -> bool:
    if array.dtype == object and array.size and in_memory(array.variable):
        return is_dated(array.to_numpy().flat[0])
    return array.dtype.kind in "mM"
