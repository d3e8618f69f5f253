"""Tables from xarray objects, which are broadcast against each other by dimension name."""

from collections.abc import Collection, Hashable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from ..core.private import in_memory, labelled, owner
from ..features.schema import Features
from ..tables.columns import column_values, unmasked
from ..tables.projections import Projection, is_geographic
from ..tables.quantities import dequantified, magnitudes
from ..tables.roles import LATITUDE, LONGITUDE, spelled
from ..tables.table import Field, Layout, Table
from .coordinates import Selection, data_variables, feature_coordinates, signs_of, without_counters
from .grid_mappings import grid_mappings, projection_of
from .stored.packing import unpacked
from .tabular import require_names

Dims = tuple[Hashable, ...]
Named = Mapping[str, xr.DataArray]


@dataclass(frozen=True)
class Grid:
    """The dimensions and coordinates that a result takes."""

    dims: Dims
    coords: xr.Coordinates

    def array(self, values: Any, name: str, attrs: dict[str, Any]) -> xr.DataArray:
        """Values on this grid, tied to its map projection. They share its coordinates."""
        projections = list(grid_mappings(self.coords))
        attrs = attrs | ({"grid_mapping": projections[0]} if len(projections) == 1 else {})
        return labelled(xr.Variable(self.dims, values, attrs), self.coords, name)


def is_xarray(X: Any) -> bool:
    if isinstance(X, xr.Dataset | xr.DataArray | xr.Coordinates):
        return True
    if not isinstance(X, Mapping) or scipy.sparse.issparse(X):
        return False
    is_point = not any(map(_has_rows, X.values()))
    return is_point or any(isinstance(item, xr.DataArray) for item in X.values())


def _has_rows(item: Any) -> bool:
    return isinstance(item, Sized) and not isinstance(item, str) and getattr(item, "ndim", 1) > 0


def gridded_table(X: Any, y: Any, weights: Any, model: Features | None) -> tuple[Table, Grid]:
    """With a ``model``, its features are picked; without ``y``, weights may add dimensions."""
    X, targets = _container(X, model), _targets(y)
    target = max(targets.values(), key=lambda array: array.ndim, default=None)
    across = _column_dim(X, targets, model) if isinstance(X, xr.DataArray) else None
    labels = () if across is None else _labels(X, across)
    projection = projection_of([X, _host(X)], targets, labels)
    features, ignored = _features(X, target, model, across, projection)
    if not features and not (isinstance(X, xr.Coordinates) and targets):
        raise ValueError("X holds no feature. Give data variables, or the target's .coords.")

    spanned = [dim for array in features.values() for dim in array.dims if dim != across]
    mask = weights.dims if y is None and isinstance(weights, xr.DataArray) else ()
    dims = _row_dims(X, [*mask, *spanned], target if across is None else None)
    sizes = _aligned_sizes(X, features, targets.values())
    if y is not None and not targets:
        targets = {"y": _on_grid(y, sizes, dims, "y")}
    if weights is not None and not isinstance(weights, xr.DataArray):
        weights = _on_grid(weights, sizes, dims, "sample_weight or where")
    weighting = {} if weights is None else {"weight": weights}
    others = [*targets.values(), *weighting.values()]
    sizes = _aligned_sizes(X, features, others)
    for name, array in targets.items():
        extra = [dim for dim in array.dims if dim not in spanned and sizes[dim] > 1]
        if extra and (across is None or len(extra) > 1):
            raise ValueError(
                f"No feature varies along {extra[0]!r}, a dimension of {name!r}. Give it a "
                f"coordinate or a feature, or select or average it away: .isel({extra[0]}=0)."
            )

    def fields(named: Named, wide: bool) -> list[Field]:
        return [_field(name, array, dims, wide) for name, array in named.items()]

    if projection and is_geographic(projection.crs):
        for name, role in zip(projection.names, (LONGITUDE, LATITUDE), strict=True):
            if name in features:
                features[name] = features[name].assign_attrs(standard_name=role)
    table = Table(
        tuple(sizes.get(dim, 1) for dim in dims),
        fields(features, across is not None),
        fields(targets, across is not None),
        fields(weighting, False),
        named=across is None or bool(labels),
        ignored=ignored,
        host_chunks=_host_chunks(X, dims) if y is None else {},
        projection=projection,
    )
    return table, Grid(dims, _coordinates(X, features, others, dims))


def _container(X: Any, model: Features | None) -> Any:
    """An array that is no feature itself stands for its coordinates, if they are the features."""
    if isinstance(X, xr.DataArray):
        if model is None or not model.named or X.name in spelled(model.names, [X.name]):
            return X
        signs = signs_of(X.coords)
        located = set(model.picked(signs, projection_of([X], {}))) <= set(signs)
        return X.coords if located else X
    if isinstance(X, xr.Dataset | xr.Coordinates):
        return X
    if plain := [name for name, v in X.items() if not isinstance(v, xr.DataArray) and np.ndim(v)]:
        raise ValueError(f"{plain[0]!r} has no named dimensions. Pass it as a DataArray.")
    return {name: v if isinstance(v, xr.DataArray) else xr.DataArray(v) for name, v in X.items()}


def _targets(y: Any) -> dict[str, xr.DataArray]:
    if isinstance(y, xr.Dataset):
        targets = data_variables(y)[0]
    elif isinstance(y, xr.DataArray):
        targets = {"y" if y.name is None else str(y.name): y}
    else:
        return {}
    if not any(array.ndim for array in targets.values()):
        raise ValueError("y has no variable with a dimension. Give a target with at least one.")
    return targets


def _column_dim(X: xr.DataArray, targets: Named, model: Features | None) -> Any:
    """The dimension along which a single DataArray holds several features, if it does."""
    if X.ndim < 2:
        return None
    n_features = None if model is None else len(model.names)
    if targets:
        own = [dim for dim in X.dims if all(dim not in array.dims for array in targets.values())]
    elif n_features == 1:
        own = [X.dims[-1]] if X.ndim == 2 and X.shape[-1] == 1 else []
    else:
        labelled = [dim for dim in X.dims if X.sizes[dim] == n_features and _labels(X, dim)]
        named = [dim for dim in X.dims if model and _has_all(_labels(X, dim), model.names)]
        own = named or labelled or [X.dims[-1]]
    return own[-1] if own else None


def _has_all(labels: tuple[str, ...], names: tuple[str, ...]) -> bool:
    return set(spelled(names, labels)) <= set(labels)


def _labels(array: xr.DataArray, dim: Hashable) -> tuple[str, ...]:
    labels = tuple(array[dim].values.tolist()) if array[dim].dtype.kind in "OUT" else ()
    return labels if all(isinstance(label, str) for label in labels) else ()


def _features(
    X: Any,
    target: xr.DataArray | None,
    model: Features | None,
    across: Any,
    projection: Projection | None,
) -> Selection:
    wanted = model.names if model is not None and model.named else ()
    if isinstance(X, xr.DataArray):
        if across is not None and wanted and _labels(X, across):
            require_names(names := spelled(wanted, _labels(X, across)), _labels(X, across), "X")
            X = X.sel({across: names})
        return {"x" if X.name is None else str(X.name): X}, {}
    if model is not None and wanted:
        labels = {str(name): name for name in (X.variables if isinstance(X, xr.Dataset) else X)}
        if not set(wanted) <= set(labels):
            offered = {name: X[label] for name, label in labels.items()}
            read_signs = without_counters if LONGITUDE in model.roles.values() else signs_of
            wanted = tuple(model.picked(read_signs(offered), projection))
            require_names(wanted, offered, "X")
        return {name: X[labels[name]] for name in wanted}, {}
    return feature_coordinates(X, target) if isinstance(X, xr.Coordinates) else data_variables(X)


def _row_dims(X: Any, spanned: list[Hashable], target: xr.DataArray | None) -> Dims:
    """Rows are ordered as the target is; with no target, as X or its widest variable is."""
    if target is not None:
        return target.dims
    if isinstance(X, xr.Coordinates):
        # A dimension of length 1 is no feature, but is part of the grid.
        single = [dim for dim in X.dims if dim in X.xindexes and X.sizes[dim] == 1]
        leading, spanned = tuple(X.dims), [*spanned, *single]
    else:
        shapes = (variable.dims for variable in _data_of(X) if variable.ndim > 1)
        leading = max(shapes, key=lambda dims: len(set(dims) & set(spanned)), default=())
    return tuple(dim for dim in dict.fromkeys([*leading, *spanned]) if dim in spanned)


def _host_chunks(X: Any, dims: Dims) -> dict[int, tuple[int, ...]]:
    """Coordinates have no chunks, yet a result must line up with the data that they belong to."""
    host = _host(X)
    variables = [] if isinstance(host, dict) else _data_of(host)
    chunked = [variable.chunksizes for variable in variables if _is_chunked(variable)]
    sizes: Any = max(chunked, key=lambda each: len(set(each) & set(dims)), default={})
    return {axis: sizes[dim] for axis, dim in enumerate(dims) if dim in sizes}


def _data_of(X: Any) -> list[xr.Variable]:
    if isinstance(X, xr.Dataset):
        return [X.variables[name] for name in X]
    return [array.variable for array in (X.values() if isinstance(X, dict) else [X])]


def _is_chunked(variable: xr.Variable) -> bool:
    return not in_memory(variable) and bool(variable.chunks)  # the first is far quicker to tell


def _on_grid(values: Any, sizes: Mapping[Hashable, int], dims: Dims, role: str) -> xr.DataArray:
    """Name the dimensions of an unlabelled array, where that is not ambiguous."""
    values, attrs = magnitudes(values)
    values = values if hasattr(values, "chunks") else unmasked(values)
    shape = tuple(sizes.get(dim, 1) for dim in dims)
    columns = len(dims) == 1 and values.ndim == 2 and values.shape[:1] == shape
    if not columns and (values.shape != shape or len(set(shape)) < len(shape)):
        raise ValueError(
            f"X has rows of shape {shape} along {dims}, and {role} is an unlabelled array of shape "
            f"{values.shape}. Pass {role} as a DataArray with those dimensions and lengths."
        )
    return xr.DataArray(values, dims=(*dims, "target")[: values.ndim], attrs=attrs)


def _aligned_sizes(X: Any, features: Named, others: Collection[Any]) -> dict[Hashable, int]:
    arrays = [*features.values(), *others]
    try:
        if others or isinstance(X, dict):  # one object's variables are aligned already
            xr.align(*arrays, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(
            f"The inputs' lengths or coordinates differ, so their rows do not match ({error}). "
            "Bring them onto one grid first, for example with xarray.align."
        ) from None
    return {dim: size for array in arrays for dim, size in array.sizes.items()}


def _field(name: str, array: xr.DataArray, dims: Dims, may_be_wide: bool) -> Field:
    array = unpacked(dequantified(array))
    single = [dim for dim, n in array.sizes.items() if n == 1 and dim not in dims]
    if single and not may_be_wide:
        array = array.squeeze(single)
    others = [dim for dim in array.dims if dim not in dims]
    if len(others) > may_be_wide:
        raise ValueError(
            f"{name!r} varies along {others[0]!r}, and the rows run along {dims} only. "
            f"Select or average that dimension away, or broadcast the target along it."
        )
    axes = tuple(axis for axis, dim in enumerate(dims) if dim in array.dims)
    order = (*(dims[axis] for axis in axes), *others)
    variable = array.variable if array.dims == order else array.variable.transpose(*order)
    if _is_chunked(variable):
        values = variable.data
    elif not isinstance(variable.dtype, np.dtype):
        values = column_values(pd.Series(variable.to_index()))
    else:
        at_hand = in_memory(variable) or isinstance(variable, xr.IndexVariable)
        values = variable.to_numpy() if at_hand else variable
    names: tuple[str, ...] = (name,)
    if others:
        numbered = tuple(f"{name.lower()}{number}" for number in range(array.sizes[others[0]]))
        names = _labels(array, others[0]) or numbered
    declared = isinstance(array.dtype, pd.CategoricalDtype) or array.attrs.get("categorical")
    categorical = names if declared else ()
    return Field(values, Layout(names, axes, wide=bool(others)), dict(array.attrs), categorical)


def _coordinates(X: Any, features: Named, others: list[Any], dims: Dims) -> xr.Coordinates:
    """Those of X that lie on the result's dimensions, and any more that the others bring."""
    owners = [*(features.values() if isinstance(X, dict) else [X]), *others]
    parts = [_on_dims(o if isinstance(o, xr.Coordinates) else o.coords, dims) for o in owners]
    merged = xr.merge(parts, compat="override", join="exact") if len(parts) > 1 else parts[0]
    merged = merged.copy()
    for dim in dims if isinstance(X, dict) else ():
        if dim in X and dim not in merged.coords and X[dim].dims == (dim,):
            merged.coords[dim] = X[dim].variable
    if isinstance(host := _host(X), xr.Dataset) and (projections := grid_mappings(host)):
        merged.coords.update(projections)
    for variable in merged.variables.values():
        for notes in (variable.attrs, variable.encoding):
            for key in ("bounds", "climatology"):  # they name variables that a result cannot hold
                notes.pop(key, None)
    return merged.coords


def _on_dims(coords: xr.Coordinates, dims: Dims) -> xr.Dataset:
    data = coords.to_dataset()
    foreign = [dim for dim in data.dims if dim not in dims]
    return data.drop_dims(foreign) if foreign else data


def _host(X: Any) -> Any:
    return owner(X) if isinstance(X, xr.Coordinates) else X
