"""What a process loads and holds, and how often it waits for the scheduler."""

import gc
import subprocess
import sys

import dask
import failures
import numpy as np
import pytest
import xarray as xr
import zarr
from dask.delayed import Delayed
from dask.utils import key_split
from distributed import get_task_stream

from dask_dkrr import connect
from dask_dkrr.execution.limits import group_limits
from dask_dkrr.execution.tasks import copied, flattened, task
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.storage import workspace


@pytest.mark.parametrize(("block_rows", "own_tasks"), [(400, False), (50, True)])
def test_only_chunks_of_many_blocks_are_read_by_tasks_of_their_own(block_rows, own_tasks):
    values = np.arange(6000.0).reshape(-1, 2)
    table, _ = open_table(zarr.create_array({}, data=values, chunks=(1000, 2)))
    pieces = [piece for (piece,) in table.pieces(table.chunks(block_rows))]
    assert {isinstance(piece, Delayed) for piece in pieces} == {own_tasks}
    read = [piece.compute() if own_tasks else np.asarray(piece) for piece in pieces]
    np.testing.assert_array_equal(np.concatenate(read), values)


def test_commands_load_only_the_libraries_that_they_use(tmp_path):
    x = np.linspace(0, 1, 3000)
    xr.Dataset({"v": ("x", np.sin(6 * x))}, {"x": x}).to_zarr(tmp_path / "in.zarr")
    code = """if True:
        import sys
        from dask_dkrr.cli import main
        given = "--method nystrom --n-basis 50 --kernel gaussian --sigma 0.2 --lam 1e-6"
        main(f"fit in.zarr --target v --out m.zarr {given}".split(), standalone_mode=False)
        main("predict m.zarr in.zarr --out out.zarr".split(), standalone_mode=False)
        print(*sys.modules)"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out.zarr").v, np.sin(6 * x), atol=0.01)
    unused = {"distributed", "duckdb", "dask.dataframe"}
    assert unused & set(printed.split()) == set()


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/job/step", {"job/memory.max": "500\n", "job/step/memory.max": "max\n"}),
        ("0::/", {"memory.max": "900\n", "memory.high": "500\n"}),
        ("5:cpu:/job\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "500\n"}),
        ("4:memory:/on/the/host", {"memory/memory.limit_in_bytes": "500\n"}),
    ],
)
def test_the_memory_limit_of_a_job_or_container_is_found(tmp_path, listing, files):
    assert not list(group_limits(tmp_path))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert min(group_limits(tmp_path)) == 500


def test_workers_that_connect_starts_are_ready_for_tasks():
    def state():
        return "dask_dkrr.fitting" in sys.modules, gc.get_freeze_count() > 0, gc.isenabled()

    with connect(1) as client:
        assert client.submit(state).result() == (True, True, True)


@pytest.mark.parametrize(("count", "extra_tasks"), [(4, 0), (500, 1)])
def test_a_small_value_is_shared_only_among_many_tasks(count, extra_tasks):
    value = copied(np.arange(3), count)
    work = flattened([task(np.add, value, number) for number in range(count)])
    assert len(work[0].dask) == count + extra_tasks
    np.testing.assert_array_equal(dask.compute(*work), np.arange(count)[:, None] + np.arange(3))


def test_rows_in_memory_are_not_sent_to_workers_for_the_survey(client, monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)  # too many to be left on the workers
    X, y = failures.rows()
    with get_task_stream() as stream:
        model = failures.estimator("fourier").fit(X, y)
    assert {key_split(record["key"]) for record in stream.data} == {"transform", "sum"}
    failures.assert_undisturbed(model)
