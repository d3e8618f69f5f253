"""Picking a file's variables by name, as the arguments of a fit or a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from ..inputs.coordinates import signs_of
from ..tables.roles import LATITUDE, LONGITUDE, holders, spelled
from .source import Source

MATRIX = "X"  # the array of features that shuffle_to_zarr writes


def training_data(
    source: Source,
    target: Sequence[str],
    features: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    weights: str | None = None,
    **by_row: str,
) -> dict[str, Any]:
    """A fit's arguments, by name. Features default to a grid's coordinates, or other columns."""
    target, drop = source.find(target), source.find(drop)
    features = None if features is None else source.find(features)
    by_row |= {"sample_weight": weights} if weights else {}
    by_row = dict(zip(by_row, source.find(list(by_row.values())), strict=True))
    others = [*target, *by_row.values()]
    if leaked := set(target) & set(features or ()):
        raise ValueError(f"{leaked.pop()!r} is both a target and a feature. Drop it from one.")
    if features is None and not source.is_table:
        data = _declared(source, others)
        y = target_of(data, target)
        if _is_gridded(y, source, others):
            y = y.assign_coords(_undeclared_place(y, source, others))
            X = y.drop_vars(drop, errors="ignore").coords
            return {"X": X, "y": y} | {key: data[name] for key, name in by_row.items()}
    if features is None:
        features = [name for name in source.data_names if name not in others]
    features = [name for name in features if name not in drop]
    if not features:
        raise ValueError(f"{source.path} has no feature left. Name some with --features.")
    data = _declared(source, list(dict.fromkeys([*features, *others])))
    y = target_of(data, target)
    is_matrix = len(features) == 1 and set(data[features[0]].dims) - set(y.dims)
    X = data[features[0]] if is_matrix else {name: data[name] for name in features}
    return {"X": X, "y": y} | {key: data[name] for key, name in by_row.items()}


def _declared(source: Source, names: list[str]) -> xr.Dataset:
    data = source.dataset(names).copy()
    for name in set(source.categories) & set(data.variables):
        data.variables[name].attrs["categorical"] = True
    return data


def target_of(data: xr.Dataset, targets: Sequence[str]) -> Any:
    if len(targets) == 1:
        return data[targets[0]]
    return data[list(targets)].reset_coords([name for name in targets if name in data.coords])


def _undeclared_place(y: Any, source: Source, taken: list[str]) -> dict[str, xr.Variable]:
    """Many files hold longitude and latitude without listing them as coordinates."""
    data = source.dataset(source.names)
    names = [name for name in source.data_names if name not in taken]
    signs = signs_of({name: data[name] for name in names if set(data[name].dims) <= set(y.dims)})
    lacking = [role for role in (LONGITUDE, LATITUDE) if not holders(signs_of(y.coords), role)]
    return {name: data.variables[name] for role in lacking for name in holders(signs, role)[:1]}


def _is_gridded(y: Any, source: Source, taken: list[str]) -> bool:
    """A store holds a table if it has other variables, and no coordinate but row numbers."""
    rest = [name for name in source.data_names if name not in taken]
    places = [
        name
        for name, values in y.coords.items()
        if values.ndim and (name not in y.dims or values.dtype.kind not in "iu" or values.attrs)
    ]
    return rest != [MATRIX] and bool(len(y.dims) > 1 or places or not rest)


@dataclass(frozen=True)
class Query:
    """The variables that feed a model: ``given`` by the user in the order of the model's
    ``names``, or else found by those names. A model without names has ``None``."""

    names: Sequence[str] | None
    given: Sequence[str] | None
    levels: Mapping[str, Sequence[str]]  # of the model's categories, by their names in the file

    @classmethod
    def of(cls, model: Any, given: Sequence[str] | None) -> "Query":
        names = list(getattr(model, "feature_names_in_", ())) or None
        query = cls(names, given, {})
        categories = model.report_.get("categories", {})
        return replace(query, levels={query.renamed.get(n, n): v for n, v in categories.items()})

    @property
    def renamed(self) -> dict[str, str]:
        return dict(zip(self.names or (), self.given or (), strict=False))

    def needed(self, source: Source, extra: Sequence[str] = ()) -> list[str]:
        source.find(self.given or ())
        if self.given and self.names and len(self.given) != len(self.names):
            raise ValueError(
                f"--features names {len(self.given)} variables, and the model takes "
                f"{', '.join(self.names)}. Name one for each, in that order."
            )
        wanted = spelled(self.given or self.names or (), source.names) or [MATRIX]
        if self.names is None and not set(wanted) <= set(source.names):
            raise ValueError(
                "The model was fitted on columns without names. Name them in order with "
                f"--features, or give a store with an array {MATRIX!r}."
            )
        if not (source.is_table and set(wanted) <= set(source.names)):
            # The model also finds longitude, latitude and time under other names.
            wanted = [name for name in wanted if name in source.names] + source.readable_names
        return list(dict.fromkeys([*wanted, *extra]))

    def features(self, data: xr.Dataset) -> Any:
        if self.names is not None and self.given is None:
            return data
        given = spelled(self.given or [MATRIX], data.variables)
        if self.names is None and len(given) == 1 and data[given[0]].ndim == 2:
            return data[given[0]]
        names = self.names or given
        return {name: data[other] for name, other in zip(names, given, strict=True)}


def scoring_data(
    source: Source, query: Query, targets: Sequence[str], weights: str | None
) -> tuple[Any, Any, Any]:
    targets, weights = source.find(targets), source.find([weights])[0] if weights else None
    data = source.dataset(query.needed(source, [*targets, *filter(None, [weights])]))
    return query.features(data), target_of(data, targets), data.get(weights)
