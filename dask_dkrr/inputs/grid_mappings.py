"""The map projection that xarray objects state in a CF grid mapping."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import xarray as xr

from ..tables.projections import Projection, axes_of, crs_of, is_geographic, is_grid_mapping
from ..tables.roles import listed


def grid_mappings(data: Any) -> dict[Hashable, xr.Variable]:
    return {name: each for name, each in _variables(data).items() if is_grid_mapping(each)}


def projection_of(
    owners: Iterable[Any], targets: Mapping[str, xr.DataArray], labels: Iterable[str] = ()
) -> Projection | None:
    """That of the features' ``owners``, or else of the targets. ``labels`` name further columns."""
    own = {name: each for owner in owners for name, each in _variables(owner).items()}
    mappings = {n: v for n, v in own.items() if is_grid_mapping(v)} or grid_mappings(targets)
    if not mappings:
        return None
    named = _named([t.variable for t in targets.values()], mappings) or _named(
        own.values(), mappings
    )
    attrs = {str(name): variable.attrs for name, variable in own.items()}
    attrs |= {label: {} for label in labels}
    systems = {crs_of(mappings[name].attrs) for name in named or mappings}
    # Beside a projection, a geographic system describes the twins of its x and y.
    systems = {crs for crs in systems if not is_geographic(crs)} or systems
    found = [Projection(axes, crs) for crs in systems if (axes := axes_of(attrs, crs))]
    if len(found) > 1:
        raise ValueError(
            f"X has the grid mappings {listed(named or mappings)}, which differ. Drop the wrong "
            "ones, or name the right one in the attribute 'grid_mapping'."
        )
    return found[0] if found else None


def _named(variables: Iterable[xr.Variable], mappings: Mapping[Hashable, Any]) -> list[Hashable]:
    """The attribute is a name, or a list such as ``"utm: x y wgs84: lon lat"``."""
    notes = (str((each.encoding | each.attrs).get("grid_mapping", "")) for each in variables)
    words = " ".join(notes).replace(":", " ").split()
    return [name for name in mappings if name in words]


def _variables(data: Any) -> Mapping[Hashable, xr.Variable]:
    if isinstance(data, xr.Dataset | xr.Coordinates):
        return data.variables
    arrays = {data.name: data} if isinstance(data, xr.DataArray) else data
    coords = {name: v for array in arrays.values() for name, v in array.coords.variables.items()}
    own = {name: array.variable for name, array in arrays.items()}
    return own | coords | own  # first in order, and under their own names
