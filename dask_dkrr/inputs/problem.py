"""The arguments of a fit as tables, with the kind of feature that each column is."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..execution.resources import Resources
from ..features.effects import EffectFeature
from ..features.schema import MEDIAN_ROWS, Features
from ..passes.effects import with_effects
from ..passes.gaps import gap_counts, may_have_gaps
from ..passes.rows import Rows
from ..passes.survey import sampled
from ..tables.table import Table
from .discovery import discover
from .opening import open_table, refuse_leak
from .tabular import Count

EFFECT_BYTES = 2**24  # of the sample that parts the effects of levels from those of other features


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
    if fills_gaps and geometry[2]:
        raise ValueError(
            "gaps='fill' conflicts with a callable kernel, which sees the rows as given. "
            "Fill them yourself, or use a named kernel."
        )
    count: Count = "chunks" if read else "total"
    table, _ = open_table(X, y, weights, count=count, memory=memory)
    refuse_leak(X, y)
    features = replace(discover(table, *geometry, read), fills_gaps=fills_gaps)
    table = features.sized(table.only(features.names))
    if read and table.size:
        features = _learnt(table, features, seed)
        table = features.sized(table)
    extra = None if unlabeled is None else open_table(unlabeled, features=features, count=count)[0]
    return table, features, extra if extra and extra.size else None


def _learnt(table: Table, features: Features, seed: int) -> Features:
    """With the effects of large categories, and a mark for each feature that has gaps."""
    large = features.of_kind(EffectFeature)
    fillable = [name for each in features.fillable for name in each.names]
    if not (large or (features.fills_gaps and may_have_gaps(table.only(fillable)))):
        return features
    resources = Resources.detect()
    rows = Rows.of(table, features, resources, keeps_gaps=features.fills_gaps)
    size = max(MEDIAN_ROWS, bool(large) * EFFECT_BYTES // table.row_bytes)
    sample, counts = resources.compute("Inspecting", sampled(rows, size, seed, gap_counts))[0]
    if not sample.size:
        return features
    lacking = [each.names for each in features.encodings if counts[features.columns[each][0]]]
    X = sample.X
    if large:
        keyed, features = features, with_effects(features, rows, sample, resources)
        X = X[:MEDIAN_ROWS]
        X = np.hstack(
            [
                new.of_keys(X[:, old[0]]) if isinstance(new, EffectFeature) else X[:, old]
                for old, new in zip(keyed.columns.values(), features.encodings, strict=True)
            ]
        )
    passes = any(field.unread for field in table.fields) * (1 + bool(large))
    features = replace(features, passes=features.passes + passes)
    return features.filling(X, lacking) if features.fills_gaps else features
