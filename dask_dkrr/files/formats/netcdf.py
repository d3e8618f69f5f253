"""NetCDF files, alone or as the parts of one data set."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import xarray as xr

from ...inputs.stored.file_arrays import reading_from
from ...inputs.stored.netcdf3 import require_whole
from ..places import Place
from ..source import Reading
from .arrays import Arrays, open_dataset, with_gaps

# Whatever differs between the files must be explained by their coordinates.
_STRICT: dict[str, Any] = {
    "data_vars": "minimal",
    "coords": "minimal",
    "compat": "equals",
    "join": "exact",
    "combine_attrs": "drop_conflicts",
}


def open_netcdf(path: str, places: Sequence[Place], reading: Reading, cleanup: ExitStack) -> Arrays:
    parts = []
    for place in places:
        require_whole(place.url)
        with reading_from(place.path):
            data = open_dataset(place.path, place.url, reading, engine="netcdf4")
        cleanup.callback(data.close)
        parts.append(_chunked(with_gaps(data)) if len(places) > 1 else data)
    if len(parts) == 1:
        return Arrays(path, parts[0])
    try:
        _require_same_units(parts)
        # Each file may have a packing of its own.
        return Arrays(path, _joined(parts).drop_encoding())
    except ValueError as error:
        raise ValueError(
            f"The files of {path} do not join into one data set ({error}). Give files that "
            "continue each other along a coordinate, or that hold other variables on one grid."
        ) from error


def _chunked(data: xr.Dataset) -> xr.Dataset:
    """Dask cannot size the chunks of text by itself."""
    return data.assign(
        {
            name: variable.chunk(-1 if variable.dtype.hasobject else "auto")
            for name, variable in data.variables.items()
            if variable.size and variable.ndim and name not in data.indexes
        }
    )


def _require_same_units(parts: list[xr.Dataset]) -> None:
    units: dict[Any, Any] = {}
    for part in parts:
        for name, variable in part.variables.items():
            if (own := variable.attrs.get("units")) and units.setdefault(name, own) != own:
                raise ValueError(f"{name!r} is in {units[name]} and in {own}")


def _joined(parts: list[xr.Dataset]) -> Any:
    first = parts[0]
    # A file for each day may give its day as a scalar.
    steps = [
        name
        for name, scalar in first.coords.items()
        if not scalar.ndim and not all(scalar.variable.equals(p.variables.get(name)) for p in parts)
    ]
    alike = all(part.variables.keys() == first.variables.keys() for part in parts)
    if len(first.dims) == 1 and alike and not steps:
        return xr.concat(parts, next(iter(first.dims)), **_STRICT)  # as the rows of a table
    return xr.combine_by_coords([part.expand_dims(steps[:1]) for part in parts], **_STRICT)
