"""A callable kernel is never stored. Its values on a few rows are, to know it again by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from ...core.arrays import Matrix
from ...core.record import record
from .. import codec
from ..parts import Stored

T = TypeVar("T")

ROWS = 32
TOLERANCE = 1e-5  # of the values' range, as another machine may round otherwise


class _CalledError(Exception):
    """Carries out the rows that a model gave its kernel."""


@record("kernel_mark")
@dataclass(frozen=True, eq=False)
class KernelMark:
    rows: Matrix
    values: Matrix

    @classmethod
    def of(
        cls, function: Callable[..., Any], model: T, predict: Callable[[T], Any]
    ) -> "KernelMark | None":
        """On some of the rows that ``predict(model)`` compares new ones with, if there are any."""
        try:
            predict(codec.rebuilt(model, _watched))
        except _CalledError as call:
            rows = _at_all_distances(call.args[0])
            return cls(rows, np.array(function(rows, rows), float))
        return None

    def check(self, function: Callable[..., Any]) -> None:
        values = np.asarray(function(self.rows, self.rows))
        rounding = 4 * np.finfo(np.result_type(values, np.float32)).eps * abs(self.values).max()
        if values.shape != self.values.shape or not np.allclose(
            values, self.values, 0, TOLERANCE * np.ptp(self.values) + rounding
        ):
            raise ValueError(
                "This kernel is not the one that the model was fitted with: it gives other values "
                "on the model's rows. Pass the same callable, with the same settings."
            )


def _watched(value: Any) -> Any:
    if isinstance(value, Stored):
        return replace(value, function=_tell_rows)
    return _tell_rows if callable(value) else value


def _tell_rows(A: Matrix, B: Matrix) -> Matrix:
    raise _CalledError(max(B, A, key=len))


def _at_all_distances(rows: Matrix) -> Matrix:
    """Narrow kernels differ only between neighbours, and wide ones only far apart."""
    order = np.argsort(np.linalg.norm(rows - rows[0], axis=1))
    return rows[order[np.unique(np.geomspace(1, len(rows), ROWS).astype(int)) - 1]]
