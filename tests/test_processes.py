"""What a process loads and holds, and how often it waits for the scheduler."""

import numpy as np
import pytest
import zarr
from dask.delayed import Delayed

from dask_dkrr.data.inputs import open_table


@pytest.mark.parametrize(("block_rows", "own_tasks"), [(400, False), (50, True)])
def test_only_chunks_of_many_blocks_are_read_by_tasks_of_their_own(block_rows, own_tasks):
    values = np.arange(6000.0).reshape(-1, 2)
    table, _ = open_table(zarr.create_array({}, data=values, chunks=(1000, 2)))
    pieces = table.features[0].pieces(table.chunks(block_rows))
    assert {isinstance(piece, Delayed) for piece in pieces} == {own_tasks}
    read = [piece.compute() if own_tasks else np.asarray(piece) for piece in pieces]
    np.testing.assert_array_equal(np.concatenate(read), values)
