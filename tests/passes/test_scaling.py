"""Graphs stay small however large the input and the cluster."""

import math

import pytest
import zarr

from benchmarks.clusters.graphs import graphs
from dask_dkrr.execution.resources import Resources
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.passes.rows import block_chunks

MOST_TASKS = 50_000
TASKS_PER_BLOCK = 3  # in the pass with the most: held rows, their products, and the tree


@pytest.mark.parametrize(("features", "threads"), [(1, 1), (3, 4), (8, 4), (3, 64)])
@pytest.mark.parametrize("chunk", [10**5, 7 * 10**5, 10**6])
def test_ten_billion_rows_make_few_blocks(features, threads, chunk):
    X = zarr.create_array({}, shape=(10**10, features), chunks=(chunk, features), dtype=float)
    y = zarr.create_array({}, shape=(10**10,), chunks=(chunk,), dtype=float)
    cluster = Resources(1000, threads, 3 * 10**9 * threads, remote=True)
    blocks = math.prod(map(len, block_chunks(open_table(X, y)[0], cluster)))
    assert cluster.workers <= blocks < MOST_TASKS / TASKS_PER_BLOCK


def test_the_largest_graphs_for_ten_billion_rows_are_small(tmp_path):
    stages, _ = graphs("average", tmp_path)
    assert [stage.tasks < MOST_TASKS for stage in stages] == [True] * 3
