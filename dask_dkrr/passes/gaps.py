"""Which features have gaps, and the warning for a fit that loses many rows to them."""

import warnings

import numpy as np

from ..core.arrays import Block, Indices
from ..execution.resources import Resources
from ..execution.tasks import tree_reduce
from ..features.schema import Features
from ..tables.roles import listed
from ..tables.table import Table
from .rows import Rows

MOST_LOST = 0.1  # of the rows that have a target


def gap_counts(block: Block) -> Indices:
    """The rows that lack each coordinate, then those that lack any, and then all rows."""
    missing = np.isnan(block.X)
    return np.append(missing.sum(axis=0), [missing.any(axis=1).sum(), block.size])


def may_have_gaps(table: Table) -> bool:
    """Only numbers in memory are looked at: anything else would take a pass."""

    def is_whole(array: object) -> bool:
        values = getattr(getattr(array, "matrix", None), "data", array)
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufmM":
            return False
        return not (values.size and np.isnan(values.min()))

    return not all(
        (field.array.dtype.kind in "biu" and field.lazy) or is_whole(field.array)
        for field in table.features
    )


def warn_of_lost_rows(table: Table, features: Features, used: int, resources: Resources) -> int:
    """Returns the passes taken, which are none unless many rows are gone."""
    if not 0 < used < (1 - MOST_LOST) * table.size or not may_have_gaps(table):
        return 0
    rows = Rows.of(table, features, resources, keeps_gaps=True)
    ((*counts, lost, total),) = resources.compute(
        "Counting gaps", tree_reduce(sum, rows.map(gap_counts))
    )
    if lost > MOST_LOST * total:
        worst = [c for c in np.argsort(counts)[::-1] if counts[c] >= max(counts) / 2]
        names = list(dict.fromkeys(features.coordinate_names[c] for c in worst))[:3]
        remedy = (
            "A row needs its position, and at least one feature. Fill the gaps, or drop the column."
            if features.fills_gaps
            else "Use them with gaps='fill', or drop the column."
        )
        warnings.warn(
            f"{lost:,} of the {total:,} rows that have a target ({lost / total:.0%}) are left out, "
            f"for gaps in {listed(names)}. {remedy}",
            stacklevel=6,
        )
    return int(any(field.unread for field in table.fields))
