"""Categories with many levels, as what each level adds to the target."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..core.arrays import Indices, Matrix, Vector
from ..core.hashing import position_keys
from ..core.record import record
from ..tables.columns import is_blank, text_of
from .encodings import Encoding, Width

FOLDS = 5  # a row's level is described by the rows of the other folds
FOLD_SALT = np.uint64(0x5EED)


def folds_of(positions: Indices) -> Indices:
    return (position_keys(positions, FOLD_SALT) % np.uint64(FOLDS)).astype(np.intp)


def level_keys(column: Vector) -> Vector:
    """A hash of each value's text, short enough to be exact as a float; NaN for a blank."""
    codes, distinct = pd.factorize(column.ravel())
    texts = np.array(
        [v.strip() if type(v) is str else "" if is_blank(v) else text_of(v) for v in distinct],
        object,
    )
    keys = pd.util.hash_array(texts, categorize=False) >> np.uint64(11)
    return np.append(np.where(texts == "", np.nan, keys), np.nan)[codes].reshape(column.shape)


def places(keys: Vector, wanted: Vector) -> Indices:
    """Where each is among the sorted ``keys``, or else just past them."""
    found = np.searchsorted(keys, wanted)
    return (
        np.where(keys.take(found, mode="clip") == wanted, found, len(keys)) if len(keys) else found
    )


@record("effect_feature")
@dataclass(frozen=True, eq=False)
class EffectFeature(Encoding):
    """Until its ``effects`` are learnt, a level's one coordinate is its key.

    ``effects`` has a table for all rows and then, during a fit, one without each fold. Each has a
    row for each of the ``keys``, and a last one of zeros for any other level.
    """

    keys: Vector = field(default_factory=lambda: np.zeros(0))
    effects: Matrix | None = None

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 1 if self.effects is None else self.effects.shape[2])]

    def coordinates(self, *columns: Vector) -> list[Vector]:
        return self.out_of_fold(columns[0], None)

    def out_of_fold(self, column: Vector, folds: Indices | None) -> list[Vector]:
        return list(np.moveaxis(self.of_keys(level_keys(column), folds), -1, 0))

    def of_keys(self, keys: Vector, folds: Indices | None = None) -> Matrix:
        if self.effects is None:
            return keys[..., None]
        table = 0 if folds is None or len(self.effects) == 1 else 1 + folds
        values = self.effects[table, places(self.keys, keys)].astype(float)
        return np.where(np.isnan(keys)[..., None], np.nan, values)
