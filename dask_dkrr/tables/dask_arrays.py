"""Taking Dask arrays apart into blocks, and putting them together."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from ..core.private import old_to_new
from ..execution.tasks import unique_key


def delayed_blocks(arrays: Sequence[da.Array]) -> list[dict[tuple[int, ...], Delayed]]:
    """Each array's blocks by their place. Unlike ``to_delayed``, it keeps common work common."""
    if not arrays:
        return []
    whole = HighLevelGraph.merge(*(array.dask for array in arrays))
    name, tasks = unique_key("blocks"), da.optimize(whole, [a.__dask_keys__() for a in arrays])
    graph = HighLevelGraph({name: dict(tasks)}, {name: set()})
    return [
        {place: Delayed((a.name, *place), graph, layer=name) for place in np.ndindex(a.numblocks)}
        for a in arrays
    ]


def of_blocks(like: da.Array, blocks: Iterable[Any]) -> da.Array:
    """An array with the same chunks, whose blocks are in memory."""
    name = unique_key("held")
    keys = ((name, *place) for place in np.ndindex(like.numblocks))
    graph = dict(zip(keys, blocks, strict=True))
    return da.Array(graph, name, like.chunks, meta=meta_from_array(like))


def with_lengths(array: da.Array, lengths: Iterable[int]) -> da.Array:
    chunks = (tuple(lengths), *array.chunks[1:])
    return da.Array(array.dask, array.name, chunks, meta=meta_from_array(array))


def rechunked(array: da.Array, chunks: Any) -> da.Array:
    """Blocks that are only cut up need no copy. Joining is left to Dask, which moves less."""
    overlaps = old_to_new(array.chunks, da.core.normalize_chunks(chunks, array.shape))
    only_cut = all(len(run) == 1 for axis in overlaps for run in axis)
    return recut(array, chunks) if only_cut else array.rechunk(chunks)


def recut(array: da.Array, chunks: Any) -> da.Array:
    """As ``rechunk``, but with one task for each new block, which is a view if it can be."""
    chunks = da.core.normalize_chunks(chunks, array.shape)
    if chunks == array.chunks:
        return array
    name = unique_key("recut")
    layer: dict[Any, Task] = {}
    places = np.ndindex(*map(len, chunks))
    overlaps = itertools.product(*old_to_new(array.chunks, chunks))
    for place, runs in zip(places, overlaps, strict=True):
        sources = itertools.product(*([number for number, _ in run] for run in runs))
        cuts = list(itertools.product(*([cut for _, cut in run] for run in runs)))
        blocks = (TaskRef((array.name, *source)) for source in sources)
        plan = DataNode(None, (cuts, tuple(map(len, runs))))
        layer[name, *place] = Task((name, *place), _joined, plan, *blocks)
    graph = HighLevelGraph.from_collections(name, layer, [array])
    return da.Array(graph, name, chunks, meta=meta_from_array(array))


def _joined(plan: tuple[Any, tuple[int, ...]], *blocks: Any) -> Any:
    cuts, counts = plan
    parts = [block[cut] for block, cut in zip(blocks, cuts, strict=True)]
    for axis, count in reversed(list(enumerate(counts))):
        if count > 1:
            starts = range(0, len(parts), count)
            parts = [np.concatenate(parts[i : i + count], axis) for i in starts]
    return parts[0]
