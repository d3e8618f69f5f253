"""Every kind of input gives the oracle's answer, as the same kind of array."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
import zarr
from sklearn.metrics import r2_score

from dask_dkrr import DKRR, shuffle_to_zarr

SIGMA, LAM, NAMES = 0.7, 1e-3, ["a", "b", "c"]
rng = np.random.default_rng(0)
X, QUERIES = rng.uniform(-1, 1, (300, 3)), rng.uniform(-1, 1, (40, 3))
Y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.05 * rng.normal(size=300)
W = rng.uniform(0.2, 3, 300)


def model(**settings):
    return DKRR(
        **{"method": "average", "kernel": "matern32", "sigma": SIGMA, "lam": LAM} | settings
    )


def exact(X=X, y=Y, queries=QUERIES, w=None):
    return oracle.exact(X, y, queries, "matern32", SIGMA, LAM, w, intercept=True)


def assert_close(result, expected, tolerance=1e-6):
    np.testing.assert_allclose(np.asarray(dask.compute(result)[0]), expected, 0, tolerance)


def in_zarr(values, folder, **layout):
    layout = {key: (rows, *values.shape[1:]) for key, rows in layout.items()}
    zarr.create_array(path := folder / str(len(list(folder.iterdir()))), data=values, **layout)
    return zarr.open_array(path, mode="r")


def in_pandas(values):
    index = np.arange(len(values)) * 2 + 5
    return (
        pd.DataFrame(values, index, NAMES)
        if values.ndim == 2
        else pd.Series(values, index, name="v")
    )


def in_dataset(values):
    if values.ndim == 1:
        return xr.DataArray(values, dims="row", name="v")
    return xr.Dataset({name: ("row", column) for name, column in zip(NAMES, values.T, strict=True)})


def in_parquet(values, folder):
    path = folder / str(len(list(folder.iterdir())))
    dd.from_pandas(pd.DataFrame(in_pandas(values)).assign(other=1.0), 5).to_parquet(path)
    return dd.read_parquet(path)[NAMES if values.ndim == 2 else "v"]


def in_netcdf(values, folder):
    in_dataset(values).to_netcdf(path := folder / f"{len(list(folder.iterdir()))}.nc")
    return xr.open_dataset(path) if values.ndim == 2 else xr.open_dataarray(path)


def of_unknown_size(values):
    return da.from_array(values, 70)[da.ones(len(values), chunks=70) > 0]


def with_empty_chunks(values):
    return da.from_array(values, ((0, 7, 0, len(values) - 7, 0), *values.shape[1:]))


# For each kind of input: how to make it, what it predicts, and whether that is lazy.
KINDS = {
    "numpy": (lambda v, _: v, np.ndarray, False),
    "fortran": (lambda v, _: np.asfortranarray(v), np.ndarray, False),
    "list": (lambda v, _: v.tolist(), np.ndarray, False),
    "objects": (lambda v, _: v.astype(object), np.ndarray, False),
    "dask": (lambda v, _: da.from_array(v, 64), da.Array, True),
    "split columns": (lambda v, _: da.from_array(v, (90, 2)[: v.ndim]), da.Array, True),
    "unknown size": (lambda v, _: of_unknown_size(v), da.Array, True),
    "empty chunks": (lambda v, _: with_empty_chunks(v), da.Array, True),
    "zarr": (lambda v, folder: in_zarr(v, folder, chunks=32), da.Array, True),
    "sharded": (lambda v, folder: in_zarr(v, folder, chunks=16, shards=64), da.Array, True),
    "pandas": (lambda v, _: in_pandas(v), pd.Series, False),
    "nullable": (lambda v, _: in_pandas(v).astype("Float64"), pd.Series, False),
    "dask frame": (lambda v, _: dd.from_pandas(in_pandas(v), 3 + v.ndim), dd.Series, True),
    "parquet": (in_parquet, dd.Series, True),
    "dataset": (lambda v, _: in_dataset(v), xr.DataArray, False),
    "chunked dataset": (lambda v, _: in_dataset(v).chunk(row=25 * v.ndim), xr.DataArray, True),
    "netcdf": (in_netcdf, xr.DataArray, True),
    "matrix": (lambda v, _: xr.DataArray(v, dims=("row", "col")[: v.ndim]), xr.DataArray, False),
}


def check_kind(kind, folder, no_compute):
    make, result_type, lazy = KINDS[kind]
    data = make(X, folder), make(Y, folder), make(W, folder)
    fitted, queries = model().fit(*data), make(QUERIES, folder)
    with no_compute():
        result = fitted.predict(queries)
    assert isinstance(result, result_type)
    assert dask.is_dask_collection(result) == lazy
    assert_close(result, exact(w=W))
    expected = r2_score(Y, exact(queries=X, w=W), sample_weight=W)
    assert fitted.score(*data) == pytest.approx(expected, abs=1e-6)
    assert fitted.n_samples_ == len(X)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_input_matches_the_oracle(kind, tmp_path, no_compute):
    check_kind(kind, tmp_path, no_compute)


@pytest.mark.parametrize("kind", ["numpy", "unknown size", "sharded", "parquet", "netcdf"])
def test_a_cluster_gives_the_same(kind, tmp_path, no_compute, client):
    check_kind(kind, tmp_path, no_compute)


@pytest.mark.parametrize("kind", ["numpy", "dask", "zarr", "pandas", "parquet", "chunked dataset"])
def test_deviations_and_masks_keep_the_kind(kind, tmp_path):
    make, result_type, _ = KINDS[kind]
    fitted, inside = model().fit(make(X, tmp_path), Y), QUERIES[:, 0] > 0
    queries = make(QUERIES, tmp_path)
    where = queries.a > 0 if kind == "parquet" else make(inside, tmp_path)
    values, deviations = fitted.predict(queries, return_std=True, where=where)
    assert isinstance(deviations, result_type)
    assert_close(values, np.where(inside, exact(), np.nan))
    assert_close(deviations, np.where(inside, fitted.predict(QUERIES, True)[1], np.nan))


def test_kinds_can_be_mixed(tmp_path):
    fitted = model().fit(in_zarr(X, tmp_path, chunks=50), da.from_array(Y, 77), pd.Series(W))
    assert_close(fitted.predict(in_pandas(QUERIES)), exact(w=W))


@pytest.mark.parametrize("kind", ["pandas", "parquet"])
def test_frames_keep_their_index_and_match_columns_by_name(kind, tmp_path):
    fitted = model().fit(in_pandas(X), in_pandas(Y))
    queries = KINDS[kind][0](QUERIES, tmp_path)[["c", "a", "b"]].assign(note="text")
    (result,) = dask.compute(fitted.predict(queries))
    pd.testing.assert_series_equal(result, in_pandas(exact()), atol=1e-6)


def test_many_blocks_give_the_same_as_one(tmp_path):
    many = np.random.default_rng(1).uniform(-1, 1, (20_000, 3))
    fitted = model().fit(X, Y)
    assert_close(fitted.predict(many), exact(queries=many))
    assert_close(fitted.predict(in_zarr(many, tmp_path, chunks=20_000)), exact(queries=many))


def test_only_the_ratios_of_weights_matter_and_zero_drops_a_row():
    w = np.where(np.arange(300) % 3, W, 0)
    fitted = model().fit(X, Y, 1e9 * w)
    assert fitted.n_samples_ == 200
    assert_close(fitted.predict(QUERIES), exact(X[w > 0], Y[w > 0], w=w[w > 0]))


@pytest.mark.parametrize("wrap", [np.asarray, lambda y: pd.DataFrame(y, columns=[*"uvw"])])
def test_each_target_has_its_own_gaps(wrap):
    y = np.column_stack([Y, 5 - Y**2, X[:, 1]])
    y[:100, 0] = y[50:120, 1] = y[:100, 2] = np.nan
    fitted = model().fit(da.from_array(X, 64), wrap(y))
    expected = [exact(X[~np.isnan(t)], t[~np.isnan(t)]) for t in y.T]
    assert_close(fitted.predict(QUERIES), np.transpose(expected))
    assert list(fitted.report_["rows_dropped"].values()) == [100, 70, 100]
    guesses = fitted.predict(X).T
    scores = [r2_score(t[t == t], g[t == t]) for t, g in zip(y.T, guesses, strict=True)]
    assert fitted.score(X, wrap(y)) == pytest.approx(np.mean(scores))


def test_a_column_of_targets_predicts_a_column():
    assert model().fit(X, Y[:, None]).predict(QUERIES).shape == (40, 1)


@pytest.mark.parametrize(
    "hide",
    [
        lambda v, gone: da.from_array(np.where(gone, np.nan, v), 60),
        lambda v, gone: np.ma.masked_array(v, gone),
        lambda v, gone: da.from_array(np.ma.masked_array(v, gone), 60),
        lambda v, gone: pd.DataFrame(v).astype("Float64").mask(gone),
    ],
)
def test_missing_features_drop_a_row_or_a_whole_chunk_and_predict_nan(hide):
    gone = np.zeros(X.shape, bool)
    gone[60:120] = gone[200, 1] = True
    kept = ~gone.any(axis=1)
    result = model().fit(hide(X, gone), Y).predict(hide(X, gone))
    assert_close(result, np.where(kept, exact(X[kept], Y[kept], X), np.nan))


def test_offset_features():
    shifted, queries = X + 1.7e9, QUERIES + 1.7e9
    assert_close(model().fit(shifted, Y).predict(queries), exact(shifted, Y, queries))


@pytest.mark.parametrize("y", [288 + Y / 100, np.full(300, 288.15), np.zeros(300, int)])
def test_offset_and_constant_targets(y):
    assert_close(model().fit(X, y).predict(QUERIES), exact(y=y), 1e-8)


def test_a_constant_column_changes_nothing():
    padded, queries = (np.column_stack([rows, np.full(len(rows), 7.0)]) for rows in (X, QUERIES))
    assert_close(model().fit(padded, Y).predict(queries), exact())


def test_float32_duplicates_with_almost_no_ridge():
    rows, y = np.tile(X[:60], (5, 1)).astype("f4"), np.tile(Y[:60], 5).astype("f4")
    assert_close(model(lam=1e-13).fit(rows, y).predict(rows), y, 1e-5)


def test_one_row_and_no_query():
    fitted = model().fit(X[:1], Y[:1])
    assert_close(fitted.predict(QUERIES), np.full(40, Y[0]))
    assert fitted.predict(QUERIES[:0]).shape == (0,)


def changed(values, place, value):
    values = values.copy()
    values[place] = value
    return values


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((in_pandas(changed(X, (7, 1), np.inf)), Y), "'b' contains infinity"),
        ((da.from_array(changed(X, (299, 2), -np.inf), 50), Y), "'x2' contains infinity"),
        ((X, in_pandas(changed(Y, 3, np.inf))), "'v' contains infinity"),
        ((X, Y, changed(W, 3, np.inf)), "'sample_weight' contains infinity"),
        ((X, Y, -W), "negative"),
        ((X, Y[:-1]), "300 rows and y has 299"),
        ((X, Y, W[:5]), "300 rows and sample_weight"),
        ((of_unknown_size(X), of_unknown_size(Y[1:])), "300 rows and y has 299"),
        ((in_dataset(X), in_dataset(Y[1:])), "rows do not match"),
        ((in_pandas(X), in_pandas(Y)[::-1]), "same index labels in different orders"),
        ((frame := dd.from_pandas(in_pandas(X), 2), frame.b), "'b' is both the target and"),
        ((dataset := in_dataset(X), dataset[["c"]]), "'c' is both the target and"),
        ((X, Y * np.nan), "no usable row"),
        ((X, Y, 0 * W), "no usable row"),
        ((X[:0], Y[:0]), "no usable row"),
        ((X[:, 0], Y), "Reshape your data"),
        ((in_pandas(X).set_axis([*"aab"], axis=1), Y), "More than one column is named 'a'"),
        ((X, np.array(["yes", "no"] * 150)), "'y' is not numeric"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(data, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        model(workdir=tmp_path).fit(*data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (in_pandas(QUERIES).rename(columns={"b": "d"}), "has no 'b'. It has 'a', 'd', 'c'"),
        (in_dataset(QUERIES).drop_vars("c"), "has no 'c'"),
        (QUERIES[:, :2], "expecting 3 features"),
        (changed(QUERIES, (0, 0), np.inf), "'a' contains infinity"),
    ],
)
def test_bad_queries_are_refused(queries, message):
    with pytest.raises(ValueError, match=message):
        model().fit(in_pandas(X), Y).predict(queries)


@pytest.mark.parametrize("settings", [{}, {"partitions": "chunks"}, {"n_basis": 300}])
def test_the_callers_arrays_are_neither_changed_nor_kept(settings):
    data = X.copy(), Y.copy(), W.copy()
    fitted = model(**settings).fit(*data)
    before = fitted.predict(QUERIES, return_std=True)
    for given, original in zip(data, (X, Y, W), strict=True):
        np.testing.assert_array_equal(given, original)
        given[:] = 1
    np.testing.assert_array_equal(fitted.predict(QUERIES, return_std=True), before)


def test_a_shuffled_store_remembers_its_columns_names(tmp_path):
    store = shuffle_to_zarr(in_pandas(X), Y, tmp_path / "shuffled.zarr")
    assert_close(
        model().fit(store["X"], store["y"]).predict(in_pandas(QUERIES)[NAMES[::-1]]), exact()
    )
    reversed_model = model().fit(in_pandas(X)[NAMES[::-1]], Y)
    assert_close(reversed_model.predict(store["X"]), exact(queries=store["X"][:]))


def test_a_plan_counts_a_parquet_files_rows_without_reading_them(tmp_path, monkeypatch):
    data = in_parquet(X, tmp_path), in_parquet(Y, tmp_path)
    monkeypatch.setattr("pyarrow.parquet.ParquetFile.read", None)
    assert model().plan(*data).rows == 300
    with pytest.raises(TypeError, match="not callable"):
        model().fit(*data)
