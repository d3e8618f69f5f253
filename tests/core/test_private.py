"""What we rely on in other libraries' private parts. ``make test-lowest`` runs this too."""

import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pytest
import rioxarray
import xarray as xr
import zarr
from dask.task_spec import Task
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose, assert_array_equal

from dask_dkrr import DKRR
from dask_dkrr.core import private
from dask_dkrr.core.compiler import inlined
from dask_dkrr.linalg import lapack
from dask_dkrr.linalg.simd import tiles
from dask_dkrr.storage.stores import watched

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VALUES = np.arange(1.0, 13).reshape(3, 4)
FIELD = xr.DataArray(VALUES, {"y": [2.0, 1, 0], "x": [0.0, 1, 2, 3]}, name="v")


@pytest.fixture(scope="module")
def workers():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "processes": False,
        "protocol": "tcp",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=3, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def unread(tmp_path):
    FIELD.to_zarr(tmp_path / "field.zarr")
    return xr.open_zarr(tmp_path / "field.zarr", chunks=None).v.variable


def innermost(variable):
    value = private.unread_data(variable)
    while private.is_lazy_wrapper(value):
        value = value.array
    return value


def test_frames_that_are_optimised_together_share_their_work():
    calls = []
    table = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    frame = dd.from_pandas(table, 1).map_partitions(lambda p: calls.append(1) or p, meta=table)
    together = private.collections_to_expr([frame + 1, frame * 2]).optimize()
    (first,), (second,) = dask.get(together.__dask_graph__(), together.__dask_keys__())
    assert (list(first.a), list(second.b), calls) == ([2, 3], [6, 8], [1])


def test_the_current_scheduler_is_found(workers):
    assert private.get_scheduler() is None
    with dask.config.set(scheduler="sync"):
        assert private.get_scheduler() is dask.get
    with dask.config.set(scheduler=workers):
        assert private.get_scheduler().__self__ is workers


def test_new_chunks_are_described_by_slices_of_the_old():
    (runs,) = private.old_to_new(((4, 4),), ((3, 5),))
    assert runs == [[(0, slice(0, 3))], [(0, slice(3, 4)), (1, slice(0, 4))]]


def test_a_task_can_be_marked_as_a_reader():
    task = Task("key", int, **{private.DATA_PRODUCER: True})
    assert (task.data_producer, task(), Task("key", int).data_producer) == (True, 0, False)


def test_a_cluster_names_its_jobs_and_a_worker_counts_its_threads(workers):
    assert private.job_names(workers.cluster) == {0, 1}
    assert workers.submit(lambda: private.worker_threads(get_worker())).result() == 3


def test_progress_counts_the_tasks_that_a_future_depends_on(workers, capsys):
    reports, parts = [], workers.map(abs, range(3))
    private.watch_tasks([workers.submit(sum, parts)], lambda *report: reports.append(report))
    assert reports[-1] == (4, 4)
    assert not capsys.readouterr().out


def test_a_variable_is_looked_into_and_mapped_without_being_read(unread):
    calls = []
    assert isinstance(innermost(unread), private.ZarrArrayWrapper)
    assert_array_equal(private.ZarrArrayWrapper(innermost(unread).get_array()).get_array(), VALUES)
    data = private.lazy_elemwise_func(
        private.unread_data(unread), lambda a: calls.append(1) or -np.asarray(a), np.dtype(float)
    )
    mapped = xr.Variable(unread.dims, data)[1]
    assert (calls, private.in_memory(unread), private.in_memory(mapped)) == ([], False, False)
    assert_array_equal(mapped, -VALUES[1])
    assert private.in_memory(unread.load())
    assert not private.in_memory(unread.chunk())


def test_coordinates_know_their_owner_and_can_be_shared():
    field = FIELD.assign_coords(height=FIELD * 2)
    assert private.owner(field.coords) is field
    result = private.labelled(field.variable, field.coords, "v")
    xr.testing.assert_identical(result, field)
    assert np.shares_memory(result.height.data, field.height.data)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rioxarray")
def test_backends_name_their_files(tmp_path):
    FIELD.to_netcdf(netcdf := str(tmp_path / "field.nc"))
    FIELD.rio.to_raster(tiff := str(tmp_path / "field.tif"))
    with xr.open_dataarray(netcdf) as first, rioxarray.open_rasterio(tiff) as second:
        paths = [private.backend_path(innermost(each.variable)) for each in (first, second)]
    assert paths == [netcdf, tiff]


def test_xarray_decodes_the_arrays_that_it_is_given(tmp_path):
    FIELD.to_zarr(tmp_path)
    other = zarr.create_array({}, data=VALUES, dimension_names=("a", "b"))
    other.attrs["scale_factor"] = 2.0
    store = private.store_of(zarr.open_group(tmp_path), {"w": other})
    expected = xr.Dataset({"w": (("a", "b"), 2 * VALUES)})
    xr.testing.assert_equal(xr.open_dataset(store, engine="store"), expected)


def test_zarr_reads_through_our_pipeline(tmp_path):
    array = watched(zarr.create_array(tmp_path, data=VALUES, chunks=(1, 4)))
    assert_array_equal(array[:], VALUES)
    (tmp_path / "c/1/0").write_bytes(b"not compressed")
    with pytest.raises(OSError, match="c/1/0 is damaged"):
        array[:]


def test_a_loop_uses_the_cache_that_it_is_given():
    calls = []

    class Spy(private.FunctionCache):
        def load_overload(self, *arguments):
            calls.append("load")

        def save_overload(self, *arguments):
            calls.append("save")

    loop = numba.njit(lambda x: x + 1)
    private.set_cache(loop, Spy(loop.py_func))
    assert (loop(1), calls) == (2, ["load", "save"])


def test_compiling_waits_for_the_lock():
    loop, started = numba.njit(lambda x: x + 1), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with private.global_compiler_lock:
            result = pool.submit(lambda: started.set() or loop(1))
            started.wait()
            with pytest.raises(TimeoutError):
                result.result(timeout=1)
        assert result.result() == 2


def test_an_inlined_function_cannot_allocate():
    allocate = inlined(lambda: np.zeros(1))
    with pytest.raises((numba.NumbaError, RuntimeError), match="NRT"):
        numba.njit(lambda: allocate())()


def test_generated_code_makes_arrays_and_calls_lapack():
    @numba.njit
    def factor(matrix):
        copy = tiles.empty(tiles.ROWS, tiles.width(matrix), matrix)
        tiles.store(copy, 0, 0, tiles.load(matrix, 0, 0))
        return copy, lapack.cholesky(copy[:2, :2])

    copy, definite = factor(4 * np.eye(8))
    assert definite
    assert copy.ctypes.data % tiles.ROW_BYTES == 0
    assert_array_equal(copy.diagonal()[:3], [2, 2, 4])


def test_a_fit_from_a_store_agrees_with_one_from_memory(unread, workers):
    model = DKRR("average", kernel="gaussian", sigma=1.0, lam=1e-3)
    expected = model.fit(FIELD.coords, FIELD).predict(FIELD.coords).values
    with dask.config.set(scheduler=workers):
        found = model.fit(FIELD.coords, FIELD.copy(data=unread).chunk(y=1)).predict(FIELD.coords)
        assert isinstance(found.data, da.Array)
        assert_allclose(found, expected)
