"""Writing rows to a Zarr store in random order."""

import math
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from ..core.arrays import Block, even_bounds
from ..core.hashing import Purpose, salt
from ..execution.resources import Resources
from ..execution.tasks import task
from ..features.schema import Features, Targets
from ..inputs.opening import NO_USABLE_ROW, SHUFFLE_MARK
from ..passes.rows import Rows, block_rows
from ..passes.shuffle import random_ranges
from ..passes.survey import survey
from ..storage import folders
from ..storage.workspace import Workspace
from ..storage.zarr_writing import new_group
from ..tables.table import Table

COMPRESSORS = (BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec())


def write_shuffled(
    table: Table,
    targets: Targets,
    path: folders.PathLike,
    rows_per_chunk: int,
    seed: int,
    workdir: folders.PathLike | None,
) -> zarr.Group:
    url, features, resources = folders.locate(path), Features.of(table), Resources.detect()
    rows = Rows.of(table.unordered(), features, resources)
    with folders.new_folder(url) as draft, Workspace(workdir, resources.memory) as workspace:
        (found,) = resources.compute("Surveying", survey(rows, 0, seed))
        if not found.size:
            raise ValueError(NO_USABLE_ROW)
        rows_per_chunk = min(rows_per_chunk, found.size)
        group = new_group(draft)
        folders.require_shared(f"{draft}/zarr.json", url, "Write to")
        columns = {
            "X": {"feature": len(features.owners)},
            "y": {} if targets.single else {"target": len(targets.names)},
        }
        arrays = [
            group.create_array(
                name,
                shape=(found.size, *sizes.values()),
                chunks=(rows_per_chunk, *sizes.values()),
                dtype=float,
                fill_value=np.nan,
                compressors=COMPRESSORS,
                dimension_names=("row", *sizes),
            )
            for name, sizes in columns.items()
        ]
        chunks = math.ceil(found.size / rows_per_chunk)
        tasks = min(
            chunks, math.ceil(found.size / block_rows(found.size, table.row_bytes, resources))
        )
        bounds = np.minimum(even_bounds(chunks, tasks) * rows_per_chunk, found.size)
        key = salt(seed, Purpose.SHUFFLE)
        blocks = random_ranges(rows, found.counts, bounds, key, workspace, resources)
        starts = zip(blocks, bounds[:-1], strict=True)
        resources.compute("Writing", *(task(_write, *pair, tuple(arrays)) for pair in starts))
        for array in arrays:
            array.attrs[SHUFFLE_MARK] = True
        if table.named:
            arrays[0].attrs["columns"] = list(features.names)
        if targets.single:
            arrays[1].attrs.update(targets.attrs[0])
    return zarr.open_group(url, mode="r")


def _write(block: Block, start: int, arrays: tuple[Any, ...]) -> None:
    for array, values in zip(arrays, (block.X, block.y), strict=True):
        every_chunk = array.with_config({"write_empty_chunks": True})
        every_chunk[start : start + block.size] = values.reshape(-1, *array.shape[1:])
