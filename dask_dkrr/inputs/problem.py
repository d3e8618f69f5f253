"""The arguments of a fit as tables, with the kind of feature that each column is."""

from dataclasses import replace
from typing import Any

from ..features.schema import Features
from ..tables.table import Table
from .discovery import discover
from .opening import open_table, refuse_leak
from .tabular import Count


def open_problem(
    X: Any,
    y: Any,
    weights: Any,
    unlabeled: Any,
    geometry: tuple[Any, Any, bool],
    memory: int | None,
    read: bool,
    fills_gaps: bool = False,
    seed: int = 0,
) -> tuple[Table, Features, Table | None]:
    """``geometry`` is ``sphere``, ``period``, and whether the kernel sees the rows as given."""
    if y is None:
        raise ValueError("DKRR requires y to be passed, but the target y is None.")
    count: Count = "chunks" if read else "total"
    table, _ = open_table(X, y, weights, count=count, memory=memory)
    refuse_leak(X, y)
    features = replace(discover(table, *geometry, read), fills_gaps=fills_gaps)
    table = features.sized(table.only(features.names))
    extra = None if unlabeled is None else open_table(unlabeled, features=features, count=count)[0]
    return table, features, extra if extra and extra.size else None
