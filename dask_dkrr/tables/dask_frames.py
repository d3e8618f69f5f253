"""Dask frames as Dask arrays whose rows still match.

Dask's shuffle on disk, which a merge or a sort uses without a cluster, gives the rows of a
partition in another order each time. Features and targets must never go through one each.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from ..core.private import collections_to_expr
from ..execution.resources import current_client
from ..execution.tasks import unique_key
from .columns import column_values

SHUFFLE_METHOD = "dataframe.shuffle.method"
DISK_SHUFFLE = "zpartd-"  # how the key of its folder begins


def is_dask_frame(value: Any) -> bool:
    frames = sys.modules.get("dask.dataframe")  # slow to import, and loaded if the caller has one
    return frames is not None and isinstance(value, frames.DataFrame | frames.Series)


def without_rows(frame: Any) -> Any:
    """An empty pandas object with the Dask frame's columns, types and index."""
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def as_arrays(frames: Sequence[Any]) -> list[da.Array]:
    """A matrix for each frame of one type of float, and otherwise records; of unknown length.

    What the frames have in common, such as reading a file, is done once for all of them.
    """
    if not frames:
        return []
    settings = {
        SHUFFLE_METHOD: dask.config.get(SHUFFLE_METHOD, None) or _repeatable_shuffle(),
        "optimization.tune.active": False,  # which would join the caller's partitions
    }
    with dask.config.set(settings):
        together = collections_to_expr([_with_columns(frame) for frame in frames]).optimize()
        graph, keys = together.__dask_graph__(), together.__dask_keys__()
    source = unique_key("frames")
    layers = HighLevelGraph({source: graph}, {source: set()})
    keys = keys if isinstance(keys[0], list) else [keys]
    return [_as_array(layers, *pair) for pair in zip(frames, keys, strict=True)]


def refuse_separate_shuffles(inputs: Sequence[Any]) -> None:
    """Rows that went through a shuffle on disk match only those that went through the same."""
    shuffles = [_disk_shuffles(value) for value in inputs]
    if any(shuffles) and not set.intersection(*shuffles):
        raise ValueError(
            "The inputs do not go through the same shuffle, as of a merge or a sort of a Dask "
            "frame, so their rows may not match. Pass all of them as that frame's own columns, "
            "not as arrays, or write the frame to Parquet first."
        )


def _repeatable_shuffle() -> str | None:
    return None if current_client() else "tasks"


def _with_columns(frame: Any) -> Any:
    return frame if frame.ndim == 2 else frame.to_frame()


def _as_array(source: HighLevelGraph, frame: Any, keys: list[Any]) -> da.Array:
    empty = _with_columns(without_rows(frame))
    if empty.columns.empty:
        raise ValueError("A Dask frame has no columns. Give at least one feature and one target.")
    uniform = empty.shape[1] > 1 and set(map(str, empty.dtypes)) in ({"float32"}, {"float64"})
    convert = pd.DataFrame.to_numpy if uniform else _records  # floats need no copy
    name, meta = unique_key("frame"), convert(empty)
    blocks: dict[Any, Any] = {(name, i, *(0,) * uniform): key for i, key in enumerate(keys)}
    layer = {block: Task(block, convert, TaskRef(key)) for block, key in blocks.items()}
    graph = HighLevelGraph(
        {**source.layers, name: layer}, {**source.dependencies, name: set(source.layers)}
    )
    return da.Array(graph, name, ((np.nan,) * len(keys), *zip(meta.shape[1:])), meta=meta)


def _records(frame: pd.DataFrame) -> Any:
    return np.asarray(np.rec.fromarrays([column_values(column) for _, column in frame.items()]))


def _disk_shuffles(value: Any) -> set[str]:
    """Those that Dask would use if the caller computed this."""
    graphs: Iterable[Any] = ()
    if is_dask_frame(value):
        graphs = [value.optimize().dask]
    elif isinstance(value, da.Array):
        graphs = (layer for layer in value.dask.layers.values() if layer.is_materialized())
    names = {key[0] for graph in graphs for key in graph if isinstance(key, tuple)}
    return {name for name in names if str(name).startswith(DISK_SHUFFLE)}
