"""The group that each row belongs to, such as its track or its station."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..core.arrays import Vector
from ..core.checksums import Checksum
from ..execution.resources import Resources
from ..execution.tasks import task
from ..features.encodings import Encoding, Width
from ..features.schema import Features
from ..tables.columns import is_blank, text_of
from ..tables.table import Table, names_of
from .rows import Rows


@dataclass(frozen=True, eq=False)
class _Label(Encoding):
    """Any number of labels, each as a whole number that is the same in every process."""

    @property
    def widths(self) -> list[Width]:
        return [Width(self.names, 1)]

    def coordinates(self, *columns: Vector) -> list[Vector]:
        codes, distinct = pd.factorize(columns[0].ravel())
        texts = np.array(list(map(text_of, distinct)), object)
        keys = np.where(list(map(is_blank, distinct)), np.nan, pd.util.hash_array(texts) >> 12)
        return [np.append(keys, np.nan)[codes].reshape(columns[0].shape)]


def label_rows(table: Table, resources: Resources) -> Rows:
    """From a table that has the labels in place of weights. Rows without a label are left out."""
    labels, names = (
        replace(table, features=table.weights, targets=(), weights=()),
        names_of(table.weights),
    )
    features = Features(names, False, (_Label(names),))
    return Rows.of(features.sized(labels), features, resources)


def digest(labels: Rows, resources: Resources) -> int:
    """A number by which a later run knows the same labels."""
    (checksums,) = resources.compute("Reading groups", task(list, labels.map(Checksum.of, True)))
    return sum(checksum.digest for checksum in checksums) % 2**64


def label_at(table: Table, position: int) -> Any:
    """That of one row, as the user gave it."""
    (field,), place = table.weights, np.unravel_index(position, table.shape)
    piece = np.asarray(field.piece(tuple(slice(i, i + 1) for i in place)))
    return field.layout.columns(piece, len(place))[0].ravel().tolist()[0]
