"""Tables from xarray objects, which are broadcast against each other by dimension name."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from .table import Field, Layout, Table
from .tabular import require_names


@dataclass(frozen=True)
class Grid:
    """The dimensions and coordinates that a result takes."""

    dims: tuple[Hashable, ...]
    coords: xr.Coordinates


def is_xarray(X: Any) -> bool:
    if isinstance(X, xr.Dataset | xr.DataArray | xr.Coordinates):
        return True
    return isinstance(X, Mapping) and all(isinstance(item, xr.DataArray) for item in X.values())


def gridded_table(
    X: Any, y: Any, weights: Any, wanted: tuple[str, ...] | None, n_features: int | None
) -> tuple[Table, Grid]:
    targets = _targets(y)
    across = _column_dim(X, targets, n_features) if isinstance(X, xr.DataArray) else None
    features = _features(X, targets, wanted if across is None else None)
    if across is not None and wanted is not None and _labels(X, across):
        require_names(wanted, _labels(X, across), "X")
        features = {name: array.sel({across: list(wanted)}) for name, array in features.items()}
    if not features:
        raise ValueError("X holds no feature. Give data variables, or the target's .coords.")

    spanned = [dim for array in features.values() for dim in array.dims if dim != across]
    if y is not None and not targets:
        targets = {"y": _on_grid(y, features, tuple(dict.fromkeys(spanned)), "y")}
    first_target = next(iter(targets.values()), None)
    dims = _row_dims(X, spanned, first_target if across is None else None)
    if weights is not None and not isinstance(weights, xr.DataArray):
        weights = _on_grid(weights, features, dims, "sample_weight or where")
    weighting = {} if weights is None else {"weight": weights}
    arrays = [*features.values(), *targets.values(), *weighting.values()]
    sizes = _aligned_sizes(arrays)
    for name, array in targets.items():
        extra = [dim for dim in array.dims if dim not in spanned and sizes[dim] > 1]
        if extra and (across is None or len(extra) > 1):
            raise ValueError(
                f"No feature varies along {extra[0]!r}, a dimension of {name!r}. Add a feature "
                f"for it, or select or average it away: .isel({extra[0]}=0)."
            )

    def fields(named: Mapping[str, xr.DataArray], wide: bool) -> list[Field]:
        return [_field(name, array, dims, wide) for name, array in named.items()]

    table = Table(
        tuple(sizes[dim] for dim in dims),
        fields(features, across is not None),
        fields(targets, across is not None),
        fields(weighting, False),
        named=across is None or bool(_labels(X, across)),
    )
    return table, Grid(dims, _coordinates(X, arrays, dims))


def _targets(y: Any) -> dict[str, xr.DataArray]:
    if isinstance(y, xr.Dataset):
        return {str(name): y[name] for name in y.data_vars}
    return {"y" if y.name is None else str(y.name): y} if isinstance(y, xr.DataArray) else {}


def _column_dim(
    X: xr.DataArray, targets: Mapping[str, xr.DataArray], n_features: int | None
) -> Any:
    """The dimension along which a single DataArray holds several features, if it does."""
    if X.ndim < 2:
        return None
    if targets:
        own = [dim for dim in X.dims if all(dim not in array.dims for array in targets.values())]
    elif n_features == 1:
        own = [X.dims[-1]] if X.ndim == 2 and X.shape[-1] == 1 else []
    else:
        labelled = [dim for dim in X.dims if X.sizes[dim] == n_features and _labels(X, dim)]
        own = labelled or [X.dims[-1]]
    return own[-1] if own else None


def _labels(array: xr.DataArray, dim: Hashable) -> tuple[str, ...]:
    labels = tuple(array.indexes.get(dim, ()))
    return labels if all(isinstance(label, str) for label in labels) else ()


def _features(
    X: Any, targets: Mapping[str, xr.DataArray], wanted: tuple[str, ...] | None
) -> dict[str, xr.DataArray]:
    if isinstance(X, xr.DataArray):
        return {wanted[0] if wanted else "x" if X.name is None else str(X.name): X}
    available = {str(name): name for name in (X.variables if isinstance(X, xr.Dataset) else X)}
    if wanted is not None:
        require_names(wanted, available, "X")
        return {name: X[available[name]] for name in wanted}
    if isinstance(X, xr.Coordinates):
        dims = next(iter(targets.values())).dims if targets else X.dims
        return {str(dim): X[dim] for dim in dims if dim in set(X)}
    return {str(name): X[name] for name in X}


def _row_dims(X: Any, spanned: list[Hashable], target: xr.DataArray | None) -> tuple[Hashable, ...]:
    """Rows are ordered as the target is; with no target, as the widest variable of X is."""
    if target is not None:
        return target.dims or _no_dimension()
    variables = [X] if isinstance(X, xr.DataArray) else [X[name] for name in X]
    widest = max(variables, key=lambda array: len(set(array.dims) & set(spanned)), default=None)
    leading = widest.dims if widest is not None and widest.ndim > 1 else ()
    return tuple(dim for dim in dict.fromkeys([*leading, *spanned]) if dim in spanned)


def _no_dimension() -> Any:
    raise ValueError("y is a single value. Give a target with at least one dimension.")


def _on_grid(
    values: Any, features: Mapping[str, xr.DataArray], dims: tuple[Hashable, ...], role: str
) -> xr.DataArray:
    """Name the dimensions of an unlabelled array, where that is not ambiguous."""
    values = values if hasattr(values, "chunks") else np.asarray(values)
    sizes = _aligned_sizes(list(features.values()))
    shape = tuple(sizes[dim] for dim in dims if dim in sizes)
    if len(dims) != 1 or values.shape[:1] != shape or values.ndim > 2:
        raise ValueError(
            f"X has rows of shape {shape} along {dims}, and {role} is an unlabelled array of shape "
            f"{values.shape}. Pass {role} as a DataArray with those dimensions and lengths."
        )
    return xr.DataArray(values, dims=(*dims, "target")[: values.ndim])


def _aligned_sizes(arrays: list[xr.DataArray]) -> dict[Hashable, int]:
    try:
        xr.align(*arrays, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(
            f"The inputs' lengths or coordinates differ, so their rows do not match ({error}). "
            "Bring them onto one grid first, for example with xarray.align."
        ) from None
    return {dim: size for array in arrays for dim, size in array.sizes.items()}


def _field(name: str, array: xr.DataArray, dims: tuple[Hashable, ...], may_be_wide: bool) -> Field:
    others = [dim for dim in array.dims if dim not in dims]
    if len(others) > may_be_wide:
        raise ValueError(
            f"{name!r} varies along {others[0]!r}, and the rows run along {dims} only. "
            f"Select or average that dimension away, or broadcast the target along it."
        )
    axes = tuple(axis for axis, dim in enumerate(dims) if dim in array.dims)
    variable = array.variable.transpose(*(dims[axis] for axis in axes), *others)
    if variable.chunks:
        values = variable.data
    else:
        values = variable.to_numpy() if variable._in_memory else variable
    names: tuple[str, ...] = (name,)
    if others:
        numbered = tuple(f"{name.lower()}{number}" for number in range(array.sizes[others[0]]))
        names = _labels(array, others[0]) or numbered
    return Field(values, Layout(names, axes, wide=bool(others)), dict(array.attrs))


def _coordinates(X: Any, arrays: list[xr.DataArray], dims: tuple[Hashable, ...]) -> xr.Coordinates:
    owners = [X] if isinstance(X, xr.Coordinates) else [array.coords for array in arrays]
    merged = xr.merge(
        [xr.Dataset(coords=coords) for coords in owners], compat="override", join="exact"
    )
    return merged.drop_dims([dim for dim in merged.dims if dim not in dims]).coords
