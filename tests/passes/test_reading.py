"""Lazy inputs are read as seldom as memory allows, and their rows stay together."""

import asyncio
import threading
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_dkrr import DKRR
from dask_dkrr.execution.resources import IDLE_PROCESS_BYTES, Resources
from dask_dkrr.inputs import outputs
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.passes import holding
from dask_dkrr.passes.rows import block_chunks
from dask_dkrr.storage import workspace
from dask_dkrr.tables.dask_arrays import recut

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": rng.random(2000), "b": rng.random(2000), "k": np.arange(2000) % 50})
TABLE["v"], TABLE["w"] = np.sin(5 * TABLE.a) + TABLE.b, 1 + TABLE.a
X, Y = TABLE[["a", "b"]], TABLE.v
WIDE = rng.random((2000, 41), np.float32)


def model(**more):
    return DKRR("nystrom", kernel="gaussian", sigma=0.5, lam=1e-7, n_basis=50, **more)


@pytest.fixture
def nothing_is_small(monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(holding, "NARROW_BYTES", 0)


def watched_frame(reads):
    def read(start):
        reads.append(start)
        return TABLE[start : start + 500]

    return dd.from_map(read, range(0, 2000, 500), meta=TABLE[:0])


def watched_array(values, reads):
    array = da.from_array(values, (500, -1))
    return array.map_blocks(lambda block: reads.append(1) or block, meta=values[:0])


def test_a_frame_is_counted_and_read_in_one_pass_for_all_of_its_columns():
    frame = watched_frame(reads := [])
    fitted = model().fit(frame[["a", "b"]], frame.v, frame.w)
    assert len(reads) == 4
    np.testing.assert_allclose(fitted.predict(X), model().fit(X, Y, TABLE.w).predict(X), atol=1e-6)
    assert fitted.score(frame, frame.v) == pytest.approx(fitted.score(X, Y))
    assert len(reads) == 8


def test_a_frame_that_does_not_fit_is_read_once_in_each_pass(nothing_is_small):
    frame = watched_frame(reads := [])
    fitted = model().fit(frame[["a", "b"]], frame.v)
    assert len(reads) == 4 * (1 + fitted.report_["passes"])
    assert fitted.score(X, Y) > 0.999


@pytest.mark.parametrize(("room", "passes"), [(WIDE.nbytes, 1), (WIDE.nbytes - 1, 2)])
def test_a_wide_table_is_held_if_it_fits_as_planned(room, passes, nothing_is_small, monkeypatch):
    expected = model().fit(WIDE[:, 1:], WIDE[:, 0]).predict(WIDE[:, 1:])
    array = watched_array(WIDE, reads := [])
    data = array[:, 1:], array[:, 0]
    monkeypatch.setattr(holding, "WIDE_BYTES", 0)
    streaming = model().plan(*data)["nystrom"].peak_memory
    monkeypatch.setattr(holding, "WIDE_BYTES", room)
    assert model().plan(*data)["nystrom"].peak_memory - streaming == WIDE.nbytes * (passes == 1)
    np.testing.assert_allclose(model().fit(*data).predict(WIDE[:, 1:]), expected, atol=1e-9)
    assert len(reads) == 4 * passes


def test_unlabelled_rows_are_not_held_beyond_the_plan(monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    unlabeled = watched_array(X.to_numpy(), reads := [])
    semi_supervised = DKRR("average", kernel="gaussian", sigma=0.5, lam=1e-3, n_basis=5)
    semi_supervised.fit(X.to_numpy(), Y, unlabeled=unlabeled)
    assert len(reads) == 4 * 2


def test_a_frame_that_changes_after_it_was_counted_is_an_error(nothing_is_small):
    lengths = iter(range(500, 600))
    frame = dd.from_map(lambda _: TABLE[: next(lengths)], range(4), meta=TABLE[:0])
    with pytest.raises(OSError, match="has changed"):
        model().fit(frame[["a", "b"]], frame.v)


@pytest.mark.parametrize(("memory", "is_held"), [(10**6, True), (10**5, False)])
def test_only_an_eighth_of_the_memory_holds_rows(memory, is_held):
    frame = dd.from_pandas(TABLE, 4)
    table, _ = open_table(frame[["a", "b"]], frame.v, memory=memory)
    assert [field.held for field in table.fields] == [is_held] * 2


def test_the_plan_covers_the_copies_of_a_large_parquet_partition(tmp_path):
    table = pd.DataFrame(rng.random((1_500_000, 3)), columns=["a", "b", "v"])
    table.to_parquet(tmp_path / "one.parquet")
    frame = dd.read_parquet(tmp_path / "one.parquet")
    data, estimator = (frame[["a", "b"]], frame.v), model(workdir=tmp_path / "work")
    array = da.from_array(table.to_numpy(), -1)
    with dask.config.set(num_workers=1):
        plans = estimator.plan(*data), estimator.plan(array[:, :2], array[:, 2])
        tracemalloc.start()
        estimator.fit(*data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    of_frame, of_array = (plan["nystrom"].peak_memory - IDLE_PROCESS_BYTES for plan in plans)
    assert of_frame > of_array
    assert of_frame > peak


def test_holding_a_few_columns_does_not_keep_the_rest():
    whole = da.random.default_rng(0).random((4000, 500), chunks=(1000, -1))
    some = whole.map_blocks(lambda block: block[:, :2], chunks=(1000, 2))
    table, resources = open_table(some)[0], Resources(1, 1, 2**30)
    tracemalloc.start()
    kept = holding.held(table, resources)
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_bytes < whole.nbytes / 4
    np.testing.assert_array_equal(kept.features[0].array, some)


def bytes_held(*data, only=None):
    tracemalloc.start()
    table = open_table(*data, memory=2**30)[0]
    table, resources = table.only(only) if only else table, Resources(1, 1, 2**30)
    kept = holding.held(table, resources) if holding.held_bytes(table, resources) else table
    nbytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept.size == 4000
    return nbytes


def test_holding_one_column_does_not_keep_its_partition():
    frame = dd.from_map(lambda i: pd.DataFrame(np.full((1000, 500), float(i))), range(4))
    assert bytes_held(frame[[0, 1]].values, frame[2].values) < 4000 * 500 * 8 / 4


def test_long_text_is_neither_held_nor_joined():
    def read(i):
        return pd.DataFrame({"a": 0.0, "note": [f"{i} {j} {'word' * 1000}" for j in range(1000)]})

    frame = dd.from_map(read, range(4))
    assert bytes_held(frame, only=["a"]) < 4000 * 4000 / 4
    assert block_chunks(open_table(frame)[0], Resources(1, 1, 2**30)) == ((1000,) * 4,)


def test_a_held_grid_gives_the_same(monkeypatch):
    monkeypatch.setattr(workspace, "IN_MEMORY_BYTES", 0)
    values = {"p": (("t", "x"), WIDE[:100, :40]), "q": ("x", WIDE[100, :40]), "r": ((), 0.5)}
    data = xr.Dataset(values)
    fitted = model().fit(data[["p", "q"]], data.p * data.q)
    lazy = data.chunk(t=7, x=30)
    again = model().fit(lazy[["p", "q"]], (lazy.p * lazy.q).chunk(t=50), lazy.r)
    xr.testing.assert_allclose(again.predict(data), fitted.predict(data), atol=1e-6)


KEYS = dd.from_pandas(pd.DataFrame({"k": range(50), "c": 1.0}), 4)
REORDERINGS = {
    "shuffle": lambda frame: frame.shuffle("k"),
    "on disk": lambda frame: frame.shuffle("k", shuffle_method="disk"),
    "merge": lambda frame: frame.merge(KEYS, on="k", broadcast=False),
    "index": lambda frame: frame.set_index("k"),
    "sort": lambda frame: frame.sort_values("k"),
}


@pytest.mark.parametrize("name", REORDERINGS)
def test_rows_match_after_a_shuffle(name):
    frame = REORDERINGS[name](dd.from_pandas(TABLE, 8))
    assert model().fit(frame[["a", "b"]], frame.v).score(X, Y) > 0.999


def test_a_merged_frame_has_one_order_in_every_pass(nothing_is_small):
    frame = REORDERINGS["merge"](dd.from_pandas(TABLE, 8))
    first, second = (model().fit(frame[["a", "b"]], frame.v) for _ in range(2))
    assert first.score(X, Y) > 0.999
    np.testing.assert_array_equal(first.predict(X), second.predict(X))


def test_rows_match_after_a_merge_on_a_cluster(client):
    frame = REORDERINGS["merge"](dd.from_pandas(TABLE, 4))
    assert model().fit(frame[["a", "b"]], frame.v).score(X, Y) > 0.999


def test_predictions_join_the_rows_of_a_merged_frame():
    frame, fitted = REORDERINGS["merge"](dd.from_pandas(TABLE, 8)), model().fit(X, Y)
    both = frame.assign(guess=fitted.predict(frame, where=frame.v > 0))[["v", "guess"]].compute()
    np.testing.assert_allclose(both.guess, both.v.where(both.v > 0), atol=0.02)


def test_arrays_from_a_shuffle_each_are_refused():
    frame = dd.from_pandas(TABLE, 8).shuffle("k")
    with pytest.raises(ValueError, match="same shuffle"):
        model().fit(frame[["a", "b"]].to_dask_array(), frame.v.to_dask_array())
    both = frame[["a", "b", "v"]].to_dask_array()
    assert model().fit(both[:, :2], both[:, 2]).score(X.values, Y) > 0.999


MIXTURES = {
    "frame and array": lambda frame: (frame[["a", "b"]], frame.v.values),
    "array and frame": lambda frame: (frame[["a", "b"]].values, frame.v),
    "frame and pandas": lambda frame: (frame[["a", "b"]], frame.v.compute()),
    "array and pandas": lambda frame: (frame[["a", "b"]].values, frame.v.compute()),
    "weights apart": lambda frame: (frame[["a", "b"]], frame.v, frame.w.values),
    "xarray": lambda frame: (
        xr.Dataset({name: ("row", frame[name].to_dask_array(True)) for name in "ab"}),
        xr.DataArray(frame.v.to_dask_array(True), dims="row"),
    ),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_inputs_of_mixed_kinds_are_refused_if_their_order_is_not_fixed(name):
    frame = dd.from_pandas(TABLE, 3)
    with pytest.raises(ValueError, match="same shuffle"):
        model().fit(*MIXTURES[name](REORDERINGS["merge"](frame)))
    data = MIXTURES[name](frame.shuffle("k", shuffle_method="tasks"))
    assert model().fit(*data).score(X, Y) > 0.999


def test_the_partitions_of_a_parquet_table_stay_apart(tmp_path):
    dd.from_pandas(TABLE, 8).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    assert open_table(frame[["a", "b"]], frame.v)[0].caller_chunks() == ((250,) * 8,)


def test_a_large_partition_is_predicted_in_blocks(monkeypatch):
    fitted, sizes, evaluate = model().fit(X, Y), [], outputs._evaluate
    expected = fitted.predict(X)
    monkeypatch.setattr(outputs, "BLOCK_BYTES", 300 * 8 * 4)
    monkeypatch.setattr(outputs, "_evaluate", lambda *a: sizes.append(len(a[1])) or evaluate(*a))
    frame = dd.from_pandas(X, 2)
    pd.testing.assert_series_equal(fitted.predict(frame).compute(), expected)
    assert max(sizes) == 300
    assert fitted.predict(frame[frame.a > 1]).compute().empty


def test_zarr_files_are_decoded_by_the_thread_that_wants_them(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=X.to_numpy(), chunks=(100, 2))
    threads, get = set(), zarr.storage.LocalStore.get
    monkeypatch.setattr(
        zarr.storage.LocalStore,
        "get",
        lambda *a, **k: threads.add(threading.current_thread()) or get(*a, **k),
    )
    with dask.config.set(scheduler="sync"):
        assert model().fit(array, Y).score(array, Y) > 0.999
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_small_zarr_chunks_are_batched_and_no_setting_is_changed(zarr_format, tmp_path):
    array = zarr.create_array(tmp_path, data=X.to_numpy(), chunks=(7, 2), zarr_format=zarr_format)
    assert open_table(array)[0].features[0].array.async_array.codec_pipeline.batch_size > 100
    assert array.async_array.codec_pipeline.batch_size == 1
    assert zarr.config.get("codec_pipeline.batch_size") == 1
    fitted = model().fit(array, Y)
    np.testing.assert_allclose(fitted.predict(array), model().fit(X, Y).predict(X), atol=1e-6)


def test_zarr_is_read_inside_a_notebooks_event_loop(tmp_path):
    array = zarr.create_array(tmp_path, data=X.to_numpy(), chunks=(100, 2))

    async def cell():
        with dask.config.set(scheduler="sync"):
            return model().fit(array, Y).predict(array).compute()

    np.testing.assert_allclose(asyncio.run(cell()), Y, atol=0.02)


def test_a_damaged_zarr_chunk_is_an_error_and_a_missing_one_is_its_fill_value(tmp_path):
    array = zarr.create_array(tmp_path, data=X.to_numpy(), chunks=(100, 2), fill_value=np.nan)
    (tmp_path / "c/3/0").unlink()
    assert model().fit(array, Y).n_samples_ == 1900
    (tmp_path / "c/4/0").write_bytes(b"not compressed")
    with pytest.raises(OSError, match="c/4/0 is damaged"):
        model().fit(array, Y)


def cuts(n):
    return st.lists(st.integers(0, n), max_size=5).map(
        lambda inner: tuple(np.diff([0, *sorted(inner), n]).tolist())
    )


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.tuples(cuts(9), cuts(6)), st.tuples(cuts(9), cuts(6)))
def test_recutting_changes_the_chunks_and_nothing_else(old, new):
    values = np.arange(54).reshape(9, 6)
    array = recut(da.from_array(values, old), new)
    blocks = dask.compute(*array.to_delayed().flat, scheduler="sync")
    for block, region in zip(blocks, da.core.slices_from_chunks(new), strict=True):
        np.testing.assert_array_equal(block, values[region])


def test_editing_a_results_coordinates_leaves_the_inputs():
    data = xr.Dataset(X[:5]).assign_coords(depth=("dim_0", np.arange(5.0), {"units": "m"}))
    guess = model().fit(X, Y).predict(data)
    xr.testing.assert_identical(guess.coords.to_dataset(), data.coords.to_dataset())
    guess.depth.attrs["units"] = guess.dim_0.attrs["units"] = "km"
    assert (data.depth.attrs, data.dim_0.attrs) == ({"units": "m"}, {})
