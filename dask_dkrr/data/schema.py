"""What a model remembers of its inputs: the features it takes and the targets it gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..numerics.arrays import Indices, Matrix, Vector
from ..numerics.record import Record
from .columns import Columns, Shape, as_numbers
from .table import Table, names_of

KEPT_ATTRIBUTES = ("units", "long_name", "standard_name")


@dataclass(frozen=True, eq=False)
class Features(Record):
    """Turns the input's columns into the coordinates in which kernels measure distance."""

    names: tuple[str, ...]
    named: bool

    @classmethod
    def of(cls, table: Table) -> "Features":
        return cls(names_of(table.features), table.named)

    @property
    def width_names(self) -> tuple[str, ...]:
        """What each width in ``sigma`` belongs to."""
        return self.names

    @property
    def owners(self) -> Indices:
        """For each coordinate, the number of its width; coordinates may share one."""
        return np.arange(len(self.names))

    @property
    def coordinate_names(self) -> list[str]:
        return [self.width_names[owner] for owner in self.owners]

    def report(self) -> dict[str, Any]:
        return {"features": list(self.names)}

    def encode(self, columns: Columns, shape: Shape) -> Matrix:
        return as_numbers(columns, self.names, shape)

    def widths(self, sigma: Any) -> Vector:
        """The user's ``sigma`` as a width for each coordinate."""
        names = self.width_names
        if isinstance(sigma, Mapping) or hasattr(sigma, "to_dict"):
            sigma = dict(sigma)
            if set(sigma) != set(names):
                raise ValueError(
                    f"sigma names {', '.join(map(repr, sigma))}, but the features are "
                    f"{', '.join(map(repr, names))}. Give a width for each of them."
                )
            sigma = [sigma[name] for name in names]
        try:
            widths = np.broadcast_to(np.asarray(sigma, float), len(names))
        except (ValueError, TypeError):
            raise ValueError(
                f"sigma={sigma!r} does not fit {len(names)} features. Give 'auto', a number, "
                "a number for each feature, or a dict by name."
            ) from None
        if not (widths > 0).all():
            raise ValueError(f"sigma={sigma!r} is not a width. Give positive numbers.")
        return widths[self.owners]

    def sigma(self, widths: Vector) -> Any:
        """The inverse of :meth:`widths`: a dict if the features have names."""
        values = widths[np.unique(self.owners, return_index=True)[1]]
        return dict(zip(self.width_names, values.tolist(), strict=True)) if self.named else values


@dataclass(frozen=True, eq=False)
class Targets(Record):
    names: tuple[str, ...]
    attrs: tuple[dict[str, str], ...]
    single: bool  # whether a prediction has no axis of targets

    @classmethod
    def of(cls, table: Table, y: Any) -> "Targets":
        attrs = tuple(
            {key: str(field.attrs[key]) for key in KEPT_ATTRIBUTES if key in field.attrs}
            for field in table.targets
            for _ in field.layout.names
        )
        several = hasattr(y, "data_vars") or (hasattr(y, "columns") and y.ndim == 2)
        if not attrs:
            raise ValueError("y has no columns. Give at least one target.")
        return cls(names_of(table.targets), attrs, not (several or table.targets[0].layout.wide))
