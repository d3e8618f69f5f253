"""The averaged estimator against the dense formulas."""

import dask
import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from partitions import averaged, chunked, problem, random_partitions, runs

from dask_dkrr import DKRR, load

UNEVEN = (1, 700, 7, 92, 200)  # 700 rows are factored in single precision, then refined
SETTINGS = {"kernel": "gaussian", "sigma": 0.7, "lam": 1e-4}


@pytest.mark.parametrize("kernel", oracle.KERNELS)
@pytest.mark.parametrize(
    ("features", "targets", "weighted"), [(1, 1, False), (3, 2, True), (20, 7, True), (8, 1, False)]
)
def test_uneven_partitions_equal_the_oracle(kernel, features, targets, weighted):
    X, y, w, queries = problem(sum(UNEVEN), features, targets)
    w = w if weighted else None
    given = {"kernel": kernel, "sigma": np.linspace(0.5, 1, features) * features**0.5, "lam": 1e-5}
    model = DKRR(partitions="chunks", fit_intercept=False, **given)
    model.fit(chunked(X, UNEVEN), y, w)
    expected = averaged(oracle.exact, runs(UNEVEN), X, y, w, queries, **given)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("partitions", [1, 7, 100])
def test_random_partitions_with_an_intercept_equal_the_oracle(partitions):
    X, y, w, queries = problem(100)
    model = DKRR(partitions=partitions, **SETTINGS).fit(X, y + 288, w)
    mean = np.average(y, axis=0, weights=w)
    parts = random_partitions(100, partitions)
    expected = 288 + mean + averaged(oracle.exact, parts, X, y - mean, w, queries, **SETTINGS)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)
    assert model.report_["partitions"] == partitions


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_shared_landmarks_equal_the_oracle(kernel):
    X, y, w, queries = problem(sum(UNEVEN), targets=2)
    given = SETTINGS | {"kernel": kernel}
    model = DKRR("average", partitions="chunks", n_basis=30, fit_intercept=False, **given)
    model.fit(chunked(X, UNEVEN), y, w)
    landmarks = X[random_partitions(len(X), 1, purpose="SAMPLE")[0][:30]]
    expected = averaged(oracle.on_landmarks, runs(UNEVEN), X, y, w, queries, landmarks, **given)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)


def test_more_landmarks_than_rows_give_the_exact_fit():
    X, y, w, queries = problem(40)
    model = DKRR("average", n_basis=10**6, **SETTINGS).fit(X, y, w)
    expected = oracle.exact(X, y, queries, w=w, intercept=True, **SETTINGS)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)


def test_only_the_ratios_of_weights_matter():
    X, y, w, queries = problem(200)
    fits = [DKRR(partitions=3, **SETTINGS).fit(X, y, scale * w) for scale in (1e-12, 1e12)]
    assert_allclose(*(fit.predict(queries) for fit in fits), rtol=0, atol=1e-9)


def test_the_seed_decides_the_partitions():
    X, y, _, queries = problem(200)
    fits = [DKRR(partitions=5, random_state=seed, **SETTINGS).fit(X, y) for seed in (0, 1)]
    assert abs(fits[0].predict(queries) - fits[1].predict(queries)).max() > 1e-3


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cuts=st.lists(st.integers(0, 300), max_size=8),
    target_chunk=st.integers(20, 300),
    columns=st.integers(1, 3),
    scheduler=st.sampled_from(["synchronous", "threads", "workers"]),
    threads=st.integers(1, 5),
    partitions=st.integers(1, 40),
    n_basis=st.sampled_from(["auto", 12]),
)
def test_chunking_and_scheduler_do_not_matter(
    client, cuts, target_chunk, columns, scheduler, threads, partitions, n_basis
):
    X, y, w, queries = problem(300, targets=2)
    X[40:90, 0] = y[::7, 0] = np.nan
    model = DKRR("average", partitions=partitions, n_basis=n_basis, **SETTINGS)
    with dask.config.set(scheduler="synchronous", num_workers=1):
        expected = model.fit(X, y, w).predict(queries)
    X = da.from_array(X, (tuple(np.diff([0, *sorted(cuts), 300])), columns))
    scheduler = client if scheduler == "workers" else scheduler
    # Small blocks, so that the rows really are spread over many tasks.
    with (
        dask.config.set(scheduler=scheduler, num_workers=threads),
        pytest.MonkeyPatch.context() as m,
    ):
        m.setattr("dask_dkrr.passes.rows.FEWEST_BLOCK_ROWS", 8)
        model.fit(X, da.from_array(y, (target_chunk, 1)), w)
        found = model.predict(da.from_array(queries, (17, columns))).compute()
    assert_allclose(found, expected, rtol=0, atol=1e-9)


def test_kin40k_sorted_by_a_feature_fits_as_well_as_shuffled(data_file):
    frame = pd.read_parquet(data_file("kin40k"))
    train, test = frame[frame.fold != 0], frame[frame.fold == 0]
    features = [f"x{i}" for i in range(8)]

    def error(rows, partitions):
        X = da.from_array(rows[features].to_numpy(), (2000, -1))
        model = DKRR(kernel="gaussian", sigma=3, lam=1e-6, partitions=partitions)
        guess = model.fit(X, rows.y.to_numpy()).predict(test[features].to_numpy())
        return np.sqrt(np.mean((guess - test.y) ** 2)) / train.y.std()

    shuffled, ordered = train.sample(frac=1, random_state=0), train.sort_values("x0")
    assert error(ordered, 18) == pytest.approx(error(shuffled, 18), rel=0.03)
    assert error(ordered, "chunks") > 1.3 * error(ordered, 18)


@pytest.mark.parametrize("partitions", [2, "chunks"])
def test_a_partition_too_big_for_memory_is_refused_before_any_work(
    partitions, tmp_path, no_compute
):
    X, y = da.zeros((10**7, 3), chunks=(10**6, -1)), da.zeros(10**7, chunks=10**6)
    model = DKRR(partitions=partitions, memory="1GB", workdir=tmp_path, **SETTINGS)
    with no_compute(), pytest.raises(MemoryError, match=r"A partition of .* Use partitions=\d+"):
        model.fit(X, y)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("more", [{}, {"p": 1.5}, {"n_basis": 500}, {"n_basis": 10**5}])
@pytest.mark.parametrize("rows", [10**5, 10**8])
def test_the_remedy_for_too_little_memory_works(more, rows):
    X, y = da.zeros((rows, 3), chunks=(10**5, -1)), da.zeros(rows, chunks=10**5)
    model = DKRR("average", partitions=1, memory="500MB", **SETTINGS, **more)
    if refusal := model.plan(X, y)["average"].refusal:
        setting, value = refusal.split("Use ")[1].split()[0].split("=")
        partitions = "auto" if "and leave" in refusal else 1
        model.set_params(**{"partitions": partitions, setting: int(value)})
    assert model.plan(X, y)["average"].refusal is None


def test_spilling_changes_nothing_and_scratch_is_removed(tmp_path):
    X, y, w, queries = problem(30_000)
    expected = DKRR(partitions=600, **SETTINGS).fit(X, y, w).predict(queries)
    model = DKRR(partitions=600, memory="6MB", workdir=tmp_path, **SETTINGS)
    assert model.plan(X, y)["average"].scratch > 0
    assert_allclose(model.fit(X, y, w).predict(queries), expected, rtol=0, atol=1e-9)
    assert [path.name.split("-")[0] for path in tmp_path.iterdir()] == ["model"]


def test_model_size_does_not_grow_with_the_rows_given_n_basis(tmp_path):
    def size(rows):
        X, y, _, queries = problem(rows)
        model = DKRR("average", n_basis=50, **SETTINGS).fit(X, y)
        model.save(path := tmp_path / str(rows))
        assert_allclose(load(path).predict(queries), model.predict(queries))
        return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())

    assert size(200_000) == pytest.approx(size(20_000), rel=0.02)


def test_a_rewritten_store_is_read_afresh(client, tmp_path):
    X, y, _, queries = problem(100)
    stored = zarr.create_array(tmp_path / "y", data=y, chunks=(30, 1))
    first = DKRR(partitions=3, **SETTINGS).fit(X, da.from_zarr(tmp_path / "y"))
    stored[:] = -y
    second = DKRR(partitions=3, **SETTINGS).fit(X, da.from_zarr(tmp_path / "y"))
    assert_allclose(second.predict(queries), -first.predict(queries))


def test_tiny_partitions_take_a_handful_of_tasks():
    X, y, _, queries = problem(4096)
    tasks = []
    with (
        dask.config.set(num_workers=2),
        dask.callbacks.Callback(pretask=lambda *a: tasks.append(a)),
    ):
        model = DKRR(partitions=1024, fit_intercept=False, **SETTINGS).fit(X, y)
    assert 0 < len(tasks) <= 20
    expected = averaged(
        oracle.exact, random_partitions(4096, 1024), X, y, None, queries, **SETTINGS
    )
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "more",
    [{}, {"partitions": 12}, {"n_basis": 60}, {"p": 1, "partitions": 12}, {"unlabeled": 500}],
    ids=str,
)
def test_a_tuned_average_comes_near_the_noise(more):
    X, y, _, _ = problem(3200, features=2)
    settings = dict(more)
    unlabeled = problem(settings.pop("unlabeled", 0), features=2, seed=1)[0]
    model = DKRR("average", **settings).fit(X[:2200], y[:2200], unlabeled=unlabeled)
    assert np.sqrt(np.mean((model.predict(X[2200:]) - y[2200:]) ** 2)) < 0.115
    assert model.noise_ == pytest.approx(0.1, rel=0.25)


def noisy_surface(rows):
    rng = np.random.default_rng(0)
    X = rng.random((rows, 2))
    truth = np.sin(6 * X[:, 0]) * X[:, 1]
    return X, truth + 0.1 * rng.normal(size=rows), truth


@pytest.mark.parametrize(
    ("labelled", "unlabeled", "partitions", "least"), [(3000, 0, 100, 0.99), (800, 2000, 200, 0.9)]
)
def test_tuning_copes_with_tiny_partitions(labelled, unlabeled, partitions, least):
    X, y, truth = noisy_surface(3500)
    extra = X[labelled : labelled + unlabeled]
    model = DKRR(partitions=partitions).fit(X[:labelled], y[:labelled], unlabeled=extra)
    assert model.score(X[3000:], truth[3000:]) > least


@pytest.mark.parametrize("method", ["average", "nystrom"])
@pytest.mark.parametrize("amplitude", [1e-9, 1, 1e9])
def test_lam_is_tuned_for_a_callable_kernel_of_any_size(method, amplitude):
    def kernel(A, B):
        return amplitude * oracle.kernel_matrix(A, B, "gaussian", 0.45)

    X, y, truth = noisy_surface(1000)
    model = DKRR(method, kernel=kernel).fit(X[:600], y[:600])
    assert model.score(X[600:], truth[600:]) > 0.98
