"""``shuffle_to_zarr``, ``local_fits`` and ``average``."""

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
import zarr
from dask.delayed import Delayed
from numpy.testing import assert_allclose, assert_array_equal
from partitions import averaged, chunked, problem, random_partitions, runs

from dask_dkrr import DKRR, average, local_fits, shuffle_to_zarr
from dask_dkrr.storage import folders

SETTINGS = {"kernel": "matern32", "sigma": 0.7, "lam": 1e-4}
SIZES = (5, 0, 60, 1, *[12] * 10)

OPENERS = {
    "zarr": lambda path, name: zarr.open_group(path, mode="r")[name],
    "dask": lambda path, name: da.from_zarr(path, name),
    "xarray": lambda path, name: xr.open_zarr(path, consolidated=False)[name],
}


@pytest.fixture
def store(tmp_path):
    X, y, _, _ = problem(230)
    shuffle_to_zarr(X, y[:, 0], tmp_path / "train.zarr", rows_per_chunk=50)
    return tmp_path / "train.zarr"


def test_local_fits_are_lazy_and_their_average_equals_the_oracle(no_compute):
    X, y, w, queries = problem(sum(SIZES), targets=2)
    with no_compute():
        fits = local_fits(chunked(X, SIZES), y, sample_weight=w, **SETTINGS)
        mean = average(fits)
    assert [isinstance(fit, Delayed) for fit in fits] == [True] * len(SIZES)
    first = oracle.exact(X[:5], y[:5], queries, w=w[:5], **SETTINGS)
    assert_allclose(fits[0].compute().predict(queries), first, atol=1e-6)
    parts = [rows for rows in runs(SIZES) if len(rows)]
    expected = averaged(oracle.exact, parts, X, y, w, queries, **SETTINGS)
    assert_allclose(mean.compute().predict(queries), expected, atol=1e-6)


@pytest.mark.parametrize("more", [{}, {"n_basis": 20}, {"p": 1.5}, {"p": 3, "n_basis": 20}])
def test_the_blocks_make_the_estimator(more, client):
    X, y, _, queries = problem(sum(SIZES), targets=2)
    y[5:65, 1] = np.nan if "n_basis" not in more else 0
    X = chunked(X, SIZES)
    model = DKRR(partitions="chunks", fit_intercept=False, **SETTINGS, **more).fit(X, y)
    mean = average(local_fits(X, y, **SETTINGS, **more)).compute()
    assert_allclose(mean.predict(queries), model.predict(queries), atol=1e-9)


def test_fits_with_different_settings_can_be_averaged():
    X, y, _, queries = problem(60)
    variants = [SETTINGS, SETTINGS | {"sigma": 0.2}, SETTINGS | {"n_basis": 9}]
    fits = [local_fits(X, y, **settings)[0].compute() for settings in variants]
    expected = np.mean([fit.predict(queries) for fit in fits], axis=0)
    assert_allclose(average(fits).compute().predict(queries), expected, atol=1e-9)


def test_what_has_no_average_is_refused():
    X, y, _, _ = problem(20)
    with pytest.raises(ValueError, match="no fits"):
        average([])
    with pytest.raises(TypeError, match="result of local_fits"):
        average([DKRR()]).compute()
    with pytest.raises(ValueError, match="does not tune"):
        local_fits(X, y, lam=1e-3)
    with pytest.raises(ValueError, match="no usable row"):
        average(local_fits(X, y * np.nan, **SETTINGS)).compute()
    with pytest.raises(ValueError, match="different features"):
        average(local_fits(X, y, **SETTINGS) + local_fits(X[:, :2], y, **SETTINGS)).compute()
    with pytest.raises(MemoryError, match="shuffle_to_zarr"):
        local_fits(da.zeros((10**7, 2), chunks=-1), da.zeros(10**7), **SETTINGS)


def test_shuffling_keeps_each_usable_row_once(tmp_path):
    X = np.arange(2000.0).reshape(-1, 2)
    y = -X[:, 0]
    y[100:200] = np.nan
    group = shuffle_to_zarr(chunked(X, 130), y, tmp_path / "s.zarr", rows_per_chunk=200)
    assert (group["X"].chunks, group["y"].chunks) == ((200, 2), (200,))
    assert_array_equal(np.sort(group["X"][:], axis=0), X[~np.isnan(y)])
    assert_array_equal(group["y"][:], -group["X"][:, 0])
    assert abs(np.corrcoef(group["y"][:], np.arange(900))[0, 1]) < 0.1


def test_shuffling_through_scratch_gives_the_same_store(tmp_path, monkeypatch, client):
    X, y, _, _ = problem(20_000)
    written, write_file = [], folders.write_file
    monkeypatch.setattr(folders, "write_file", lambda *a: written.append(a[0]) or write_file(*a))
    monkeypatch.setattr("dask_dkrr.storage.workspace.IN_MEMORY_BYTES", 0)
    group = shuffle_to_zarr(chunked(X, 3000), y, tmp_path / "s.zarr", workdir=tmp_path / "work")
    assert_array_equal(group["X"][:], X[random_partitions(20_000, 1)[0]])
    assert written[0].startswith(str(tmp_path / "work"))
    assert not list((tmp_path / "work").iterdir())


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
@pytest.mark.parametrize(
    ("partitions", "sizes"), [("auto", (50, 50, 50, 50, 30)), (3, (77, 77, 76))]
)
def test_a_shuffled_store_is_not_shuffled_again(store, opener, partitions, sizes):
    X, y, queries = opener(store, "X"), opener(store, "y"), problem(230)[3]
    smooth = SETTINGS | {"lam": 0.05}  # so that the chunks are large enough
    model = DKRR("average", partitions=partitions, fit_intercept=False, **smooth).fit(X, y)
    expected = averaged(
        oracle.exact, runs(sizes), *map(np.asarray, (X, y)), None, queries, **smooth
    )
    assert_allclose(model.predict(queries), expected, atol=1e-6)


@pytest.mark.parametrize("opener", ["dask", "xarray"])
def test_a_shuffled_store_that_was_sorted_since_is_shuffled_again(store, opener):
    X, y, queries = OPENERS[opener](store, "X"), OPENERS[opener](store, "y"), problem(230)[3]
    order = np.argsort(np.asarray(X)[:, 0])
    X, y, model = X[order], y[order], DKRR(partitions=4, **SETTINGS)
    expected = model.fit(np.asarray(X), np.asarray(y)).predict(queries)
    assert_allclose(model.fit(X, y).predict(queries), expected, atol=1e-9)


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_a_shuffled_store_with_a_missing_chunk_is_refused(store, opener):
    (store / "y" / "c" / "2").unlink()
    with pytest.raises(ValueError, match="lacks 1 of its 5 chunks"):
        DKRR("average", **SETTINGS).fit(opener(store, "X"), opener(store, "y"))


def test_a_shuffled_store_with_a_flipped_bit_is_refused(store):
    chunk = store / "y" / "c" / "2"
    data = bytearray(chunk.read_bytes())
    data[40] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(OSError, match=r"y/c/2 is damaged.*checksum"):
        DKRR("average", **SETTINGS).fit(*(OPENERS["zarr"](store, name) for name in "Xy"))


def test_shuffling_replaces_nothing_and_leaves_nothing_after_an_error(store):
    X, y = pd.DataFrame({"depth": [1.0, np.inf]}), np.zeros(2)
    with pytest.raises(FileExistsError, match="Choose another path"):
        shuffle_to_zarr(X, y, store)
    with pytest.raises(ValueError, match="'depth' contains infinity"):
        shuffle_to_zarr(X, y, store.with_name("new.zarr"))
    with pytest.raises(ValueError, match="rows_per_chunk=0"):
        shuffle_to_zarr(X, y, store.with_name("new.zarr"), 0)
    assert list(store.parent.iterdir()) == [store]


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_a_shuffled_store_remembers_the_names_of_its_columns(opener, tmp_path):
    X, y, _, _ = problem(60, features=2)
    frame, path = pd.DataFrame(X, columns=["a", "b"]), tmp_path / "s.zarr"
    shuffle_to_zarr(frame, y, path)
    model = average(local_fits(opener(path, "X"), opener(path, "y"), **SETTINGS)).compute()
    assert_allclose(model.predict(frame[["b", "a"]]), oracle.exact(X, y, X, **SETTINGS), atol=1e-6)


def test_a_target_among_the_features_is_refused(tmp_path):
    frame = pd.DataFrame(problem(20)[0], columns=["a", "b", "height"])
    with pytest.raises(ValueError, match="'height' is both the target and a feature"):
        local_fits(frame, frame.height, **SETTINGS)
    with pytest.raises(ValueError, match="'height' is both the target and a feature"):
        shuffle_to_zarr(frame, frame.height, tmp_path / "s.zarr")
    assert not list(tmp_path.iterdir())


def test_one_fit_is_its_own_average_and_auto_means_no_landmarks():
    X, y, _, queries = problem(20)
    (fit,) = local_fits(X, y, n_basis="auto", **SETTINGS)
    expected = oracle.exact(X, y, queries, **SETTINGS)
    assert_allclose(average(fit).compute().predict(queries), expected, atol=1e-6)


def test_a_chunk_is_no_longer_than_the_store(tmp_path):
    X, y, _, _ = problem(20)
    assert shuffle_to_zarr(X, y, tmp_path / "s.zarr", rows_per_chunk=10**12)["X"].chunks == X.shape


def test_a_shuffled_store_remembers_the_units_of_its_target(tmp_path):
    heights = xr.DataArray(np.arange(9.0), {"x": np.arange(9.0)}, attrs={"units": "m"})
    shuffle_to_zarr(heights.coords, heights, tmp_path / "s.zarr")
    store = xr.open_zarr(tmp_path / "s.zarr", consolidated=False)
    assert DKRR("average", **SETTINGS).fit(store.X, store.y).predict(heights.coords).units == "m"
