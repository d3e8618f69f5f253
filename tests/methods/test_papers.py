"""Unlabelled rows, clipping, callable kernels, and partitions that are too small."""

import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from partitions import averaged, chunked, problem, random_partitions, runs

from dask_dkrr import DKRR, SmallPartitionsWarning, load, shuffle_to_zarr, theory

SETTINGS = {"kernel": "matern52", "sigma": 0.7, "lam": 1e-3}
NAMES = ["a", "b", "c"]


def semi_supervised(X, y, w, U, parts, fit):
    """The mean of ``fit(X, y, w)`` on partitions padded with zero targets, about the intercept."""
    mean, fits = np.average(y, axis=0, weights=w), []
    for rows, extra in zip(parts, random_partitions(len(U), len(parts), "UNLABELED"), strict=True):
        scaled = (y[rows] - mean) * (len(rows) + len(extra)) / len(rows)
        targets = np.vstack([scaled, np.zeros((len(extra), y.shape[1]))])
        weights = np.r_[w[rows], np.full(len(extra), w[rows].mean())]
        fits.append(fit(np.vstack([X[rows], U[extra]]), targets, weights))
    return mean + np.average(fits, axis=0, weights=[w[rows].sum() for rows in parts])


@pytest.mark.parametrize("partitions", [1, 7, 60, "chunks"])
@pytest.mark.parametrize("unlabeled", [3, 500])
@pytest.mark.parametrize("n_basis", ["auto", 15])
def test_unlabelled_rows_equal_the_dense_formula(partitions, unlabeled, n_basis):
    X, y, w, queries = problem(60, targets=2)
    U, sizes, y = problem(unlabeled, seed=1)[0], (9, 1, 50), y + 288
    model = DKRR(partitions=partitions, n_basis=n_basis, **SETTINGS)
    model.fit(chunked(X, sizes), y, w, unlabeled=U)
    landmarks = X[random_partitions(60, 1, "SAMPLE")[0][:15]]

    def dense(X, y, w):
        if n_basis == "auto":
            return oracle.exact(X, y, queries, w=w, **SETTINGS)
        return oracle.on_landmarks(X, y, queries, landmarks, w=w, **SETTINGS)

    parts = runs(sizes) if partitions == "chunks" else random_partitions(60, partitions)
    expected = semi_supervised(X, y, w, U, parts, dense)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)
    assert model.n_samples_ == 60


KINDS = {
    "dask": lambda U: da.from_array(U, (37, 2)),
    "zarr": lambda U: zarr.create_array({}, data=U, chunks=(50, 3)),
    "pandas": lambda U: pd.DataFrame(U, columns=NAMES)[NAMES[::-1]].assign(note="text"),
    "dask frame": lambda U: dd.from_pandas(pd.DataFrame(U, columns=NAMES), npartitions=3),
    "xarray": lambda U: xr.Dataset(
        {name: (("i", "j"), U[:, k].reshape(20, -1)) for k, name in enumerate(NAMES)}
    ).chunk(i=7, j=4),
    "with NaN": lambda U: np.vstack([U, np.full((30, 3), np.nan)]),
}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_unlabelled_rows_of_any_kind(kind):
    X, y, _, queries = problem(40)
    X, U, model = pd.DataFrame(X, columns=NAMES), problem(200)[0], DKRR(partitions=6, **SETTINGS)
    expected = model.fit(X, y, unlabeled=U).predict(queries)
    assert_allclose(model.fit(X, y, unlabeled=kind(U)).predict(queries), expected, atol=1e-9)


@pytest.mark.parametrize("U", [np.empty((0, 3)), np.full((9, 3), np.nan)], ids=["empty", "NaN"])
@pytest.mark.parametrize("partitions", [1, 3])
def test_no_usable_unlabelled_row_gives_the_plain_fit(U, partitions):
    X, y, _, queries = problem(40)
    model = DKRR(partitions=partitions, **SETTINGS)
    expected = model.fit(X, y).predict(queries)
    assert_allclose(model.fit(X, y, unlabeled=U).predict(queries), expected)


def test_unlabelled_rows_out_of_core_on_workers(client, tmp_path):
    X, y, _, queries = problem(1000)
    U = zarr.create_array(tmp_path / "U", data=problem(50_000, seed=1)[0], chunks=(4000, 3))
    model = DKRR(partitions=1000, **SETTINGS)
    expected = model.fit(X, y, unlabeled=U[:]).predict(queries)
    model.set_params(memory="4MB", workdir=tmp_path / "work")
    assert model.plan(X, y, unlabeled=U)["average"].scratch > 0
    assert_allclose(model.fit(X, y, unlabeled=U).predict(queries), expected, atol=1e-9)
    assert not list((tmp_path / "work").glob("scratch*"))


def test_too_many_unlabelled_rows_for_each_label_name_a_remedy(no_compute):
    X, y, _, _ = problem(100)
    U = da.zeros((10**7, 3), chunks=(10**5, 3))
    with no_compute(), pytest.raises(MemoryError, match="Use n_basis=100 or fewer"):
        DKRR(memory="1GB", **SETTINGS).fit(X, y, unlabeled=U)


@pytest.mark.parametrize(("clip", "bounds"), [(10.3, (-10.3, 10.3)), ((9.8, 10.3), (9.8, 10.3))])
def test_clipping_comes_once_after_the_average_and_the_intercept(clip, bounds, tmp_path):
    X, y, _, queries = problem(60)
    free = DKRR(partitions=6, **SETTINGS).fit(X, y + 10).predict(queries)
    assert free.min() < 9.8 < 10.3 < free.max()
    DKRR(partitions=6, clip=clip, **SETTINGS).fit(X, y + 10).save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(queries), free.clip(*bounds))


def cubic(A, B):
    return (1 + A @ B.T) ** 3


@pytest.mark.parametrize("n_basis", ["auto", 100])  # 20 landmarks span a cubic's space
def test_a_callable_kernel_equals_the_oracle(n_basis, client, tmp_path):
    X, y, w, queries = problem(1500, targets=2)
    given = {"kernel": lambda A, B: (1 + A @ B.T) ** 3, "lam": 1e-4}
    model = DKRR(partitions=4, n_basis=n_basis, fit_intercept=False, **given).fit(X, y, w)
    parts = random_partitions(1500, 4)
    expected = averaged(oracle.exact, parts, X, y, w, queries, sigma=None, **given)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model", kernel=cubic).predict(queries), expected, atol=1e-6)


@pytest.mark.parametrize("p", [2, 1])
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda A, B: abs(A[:, :1] - B[:, 0]), "not positive semi-definite"),
        (lambda A, B: cubic(A, B) + A[:, :1], "not symmetric"),
        (lambda A, B: (A * A).sum(axis=1), "returned shape"),
        (lambda A, B: cubic(A, B) * np.nan, "NaN"),
    ],
)
def test_what_is_no_mercer_kernel_is_refused(kernel, cause, p):
    X, y, _, _ = problem(50)
    with pytest.raises(ValueError, match=cause):
        DKRR(kernel=kernel, lam=10, p=p, partitions=2).fit(X, y)


def bias_warnings(model, X, y, **more):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y, **more)
    return [str(w.message) for w in caught if w.category is SmallPartitionsWarning]


@pytest.mark.parametrize("more", [{}, {"p": 1.5}, {"n_basis": 200}])
def test_small_partitions_are_named_with_the_remedy(more):
    X, y, _, _ = problem(4000, features=2)
    model = DKRR(kernel="gaussian", sigma=0.2, lam=1e-4, partitions=200, **more)
    (message,) = bias_warnings(model, X, y)
    assert "Partitions of 20 rows are too small" in message
    assert model.report_["warnings"] == [message]
    biased = model.score(X, y)
    model.set_params(partitions=int(message.split("fewer partitions (")[1].split()[0]))
    assert not bias_warnings(model, X, y)
    assert 1 - model.score(X, y) < (1 - biased) / 2


def test_unlabelled_rows_count_towards_a_partitions_size():
    X, y, _, _ = problem(400, features=1)
    model = DKRR(kernel="gaussian", sigma=0.2, lam=1e-3, partitions=100)
    assert bias_warnings(model, X, y)
    assert not bias_warnings(model, X, y, unlabeled=problem(6000, features=1)[0])


@pytest.mark.parametrize("shuffled_store", [False, True])
def test_automatic_partitions_grow_for_the_kernel_where_memory_allows(shuffled_store, tmp_path):
    X, y, _, _ = problem(8000, features=2)
    if shuffled_store:
        group = shuffle_to_zarr(X, y, tmp_path / "rows.zarr")
        X, y = group["X"], group["y"]
    model = DKRR("average", kernel="gaussian", sigma=0.5, lam=1e-4)
    assert not bias_warnings(model, X, y)
    assert model.report_["partitions"] == 4
    assert not bias_warnings(model.set_params(sigma=0.04), X, y)
    assert model.report_["partitions"] < 4
    (message,) = bias_warnings(model.set_params(memory="40MB"), X, y)
    assert "a larger memory=" in message


def test_unlabelled_rows_cut_the_error_of_tiny_partitions_tenfold():
    rng, plan = np.random.default_rng(0), theory.schedule(4096, dim=1, smoothness=2)
    X, U, queries = rng.random((4096, 1)), rng.random((63 * 4096, 1)), rng.random((200, 1))
    y, truth = np.sin(6 * X[:, 0]) + rng.normal(0, 0.3, 4096), np.sin(6 * queries[:, 0])
    model = DKRR(kernel="gaussian", sigma=plan.sigma, lam=plan.lam, partitions=1024)
    plain, helped = (model.fit(X, y, unlabeled=rows).predict(queries) for rows in (None, U))
    assert np.mean((plain - truth) ** 2) > 10 * np.mean((helped - truth) ** 2)
