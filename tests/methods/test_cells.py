import dask
import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.linalg.simd import groups
from dask_dkrr.methods.cells import method as cells
from dask_dkrr.solvers.cutting import CellShape, cut_into_cells
from dask_dkrr.storage.parts import Stored


def surface(X):
    return np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + 3


def scattered(n, noise=0.05):
    rng = np.random.default_rng(n)
    X = rng.random((n, 2))
    return X, surface(X) + noise * rng.normal(size=n)


def estimator(**settings):
    return DKRR("cells", **{"kernel": "matern32", "sigma": 0.1, "lam": 1e-6} | settings)


@pytest.fixture
def small_tiles(monkeypatch):
    """Eight tiles and small cells, as with far more rows."""
    monkeypatch.setattr(cells, "_depth", lambda sizes, rows: 3)
    monkeypatch.setattr(cells, "cell_shape", lambda *_: CellShape(25, 4, 4))


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_one_cell_is_the_exact_fit(kernel):
    X, y = scattered(500)
    X[:100], w = X[100:200], np.linspace(0.5, 4, 500)  # duplicates become weights
    Y, queries = np.column_stack([y, y**2]), scattered(50)[0]
    model = estimator(kernel=kernel, sigma=[0.1, 0.2], lam=1e-4).fit(X, Y, w)
    expected = oracle.exact(X, Y, queries, kernel, [0.1, 0.2], 1e-4, w, intercept=True)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-6)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_many_cells_and_tiles_are_close_to_the_exact_fit(small_tiles, kernel):
    (X, y), queries = scattered(2500), scattered(300)[0]
    w = np.linspace(0.5, 2, len(y))
    model = estimator(kernel=kernel, lam=1e-5).fit(X, y, w)
    assert model.report_["tiles"] == 8
    expected = oracle.exact(X, y, queries, kernel, 0.1, 1e-5, w, intercept=True)
    assert np.sqrt(np.mean((model.predict(queries) - expected) ** 2)) < 0.01


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("slope", [0, 1, 0.37])
def test_the_surface_has_no_step_on_a_grid(small_tiles, dimensions, slope):
    side = round(4096 ** (1 / dimensions))
    X = np.indices((side,) * dimensions).reshape(dimensions, -1).T / (side - 1)
    model = estimator(kernel="gaussian", lam=1e-4).fit(
        X, np.random.default_rng(0).normal(size=len(X))
    )

    def largest_jump(n):
        t = np.linspace(-0.6, 0.6, n)[:, None]
        return abs(np.diff(model.predict(0.5 + t * [1, slope, slope][:dimensions]))).max()

    assert largest_jump(100_001) < largest_jump(10_001) / 8


def test_tied_centres_do_not_break_the_blend():
    X = np.indices((40, 40, 4)).reshape(3, -1).T.astype(float)
    model = estimator(sigma=3).fit(X, X[:, 0])
    patchwork = model._fitted.predictor.components[0].model.tiles[0].patchwork
    corners = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
    cube = type(patchwork)(
        **{**{k: v for k, v in vars(patchwork).items() if k[0] != "_"}, "centres": corners}
    )
    for query in (np.zeros((1, 3)), np.full((1, 3), 1e-9)):
        np.testing.assert_allclose(cube.blend(query, 4).weights, np.full(8, 1 / 8), atol=1e-6)


@pytest.mark.parametrize("kind", ["clump", "hubs"])
def test_cells_are_bounded_and_drop_no_row(kind):
    rng, shape = np.random.default_rng(0), CellShape(10, 3, 3)
    X = rng.normal(size=(3000, 100 if kind == "hubs" else 2))
    if kind == "clump":
        X[:2500] *= 1e-9
    _, members, bounds = cut_into_cells(X, shape, seed=0)
    assert np.diff(bounds).max() <= shape.most_rows
    assert set(members) == set(range(len(X)))


def test_all_rows_at_one_point():
    y = np.random.default_rng(0).normal(2, size=300_000)
    model = estimator(fit_intercept=False).fit(np.ones((len(y), 3)), y)
    assert model.predict(np.ones((1, 3))) == pytest.approx(y.mean(), rel=1e-5)


def test_a_hundred_features():
    X = np.random.default_rng(0).normal(size=(6500, 100))
    model = estimator(kernel="gaussian", sigma=40, lam=1e-7).fit(X[:6000], X[:6000, :5].sum(axis=1))
    assert model.score(X[6000:], X[6000:, :5].sum(axis=1)) > 0.98


@pytest.mark.parametrize(
    ("name", "target", "width", "r2"),
    [("keggundirected", "y", 5, 0.95), ("baja_bathymetry", "bathymetry_m", 1, 0.98)],
)
def test_duplicates_and_tracks(data_file, name, target, width, r2):
    frame = pd.read_parquet(data_file(name)).drop(columns="fold", errors="ignore")
    y, X = frame.pop(target).to_numpy(), frame.to_numpy()
    test = np.arange(len(y)) % 20 == 0
    sigma = width * np.maximum(X.std(axis=0), 1e-9)
    model = estimator(kernel="matern12", sigma=sigma, lam=1e-7, memory="500MB").fit(
        X[~test], y[~test]
    )
    assert model.score(X[test], y[test]) > r2


def test_far_away_is_the_intercept_with_a_larger_deviation(small_tiles):
    X, y = scattered(5000)
    model = estimator(lam=2e-6, sigma=0.3).fit(X, y)
    guess, deviation = model.predict(np.array([[0.5, 0.5], [1.2, 0.5], [60, 9], [1e200, 0]]), True)
    np.testing.assert_allclose(guess[2:], y.mean())
    assert deviation[0] == pytest.approx(0.05, rel=0.25)
    assert 2 * deviation[0] < deviation[1] < deviation[2]


def test_chunks_workers_and_stored_tiles_give_the_same_surface(small_tiles, client, tmp_path):
    (X, y), queries = scattered(60_000), scattered(500)[0]
    with dask.config.set(scheduler="sync"):
        expected = estimator().fit(X, y).predict(queries)
    model = estimator(workdir=tmp_path / "work", memory="120MB")
    model.fit(da.from_array(X, (7000, 1)), da.from_array(y, 11_000)).save(tmp_path / "model")
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-6)
    np.testing.assert_allclose(load(tmp_path / "model").predict(queries), expected, atol=1e-6)


def test_a_prediction_loads_only_the_tiles_that_it_touches(small_tiles, monkeypatch, tmp_path):
    monkeypatch.setattr("dask_dkrr.storage.workspace.IN_MEMORY_BYTES", 0)
    model = estimator(workdir=tmp_path).fit(*scattered(5000))
    loads, read = [], Stored.load
    monkeypatch.setattr(Stored, "load", lambda part: loads.append(part) or read(part))
    assert model.predict(np.array([[0.01, 0.01]])) == pytest.approx(3.09, abs=0.1)
    assert len(loads) == 1


@pytest.mark.parametrize("n", [2500, 6000])
def test_smooth_rows_lose_no_accuracy_to_far_cells(n):
    X = np.random.default_rng(0).random((n + 500, 2))
    y = np.sin(40 * X[:, 0]) * np.cos(30 * X[:, 1])
    model = estimator(kernel="gaussian", sigma=0.07, lam=1e-6 / n).fit(X[:n], y[:n])
    assert np.median(abs(model.predict(X[n:]) - y[n:])) < 1e-4


@pytest.mark.parametrize("queries", [1, 500])
def test_shares_of_the_cells_sum_to_the_variance(queries):
    X = np.random.default_rng(0).normal(size=(4000 + queries, 6))
    fitted = DKRR("cells", kernel="matern32", sigma=2.0, lam=1e-5).fit(X[:4000], X[:4000, 0])
    model = fitted._fitted.predictor.components[0].model
    terms = [model.variance(X[4000:], part, 8) for part in range(8)]
    np.testing.assert_allclose(sum(terms), model.variance(X[4000:]), rtol=1e-12)
    assert len({term.tobytes() for term in terms}) > 1


def test_scattered_deviations_factor_each_cell_about_once(monkeypatch):
    model, (queries, _) = estimator().fit(*scattered(30_000)), scattered(20_000)
    queries[0], queries[1] = np.nan, 1e300
    with dask.config.set(num_workers=1):
        expected = model.predict(queries, return_std=True)
    factored, solve = [], groups.variances
    monkeypatch.setattr(groups, "variances", lambda *a: factored.extend(a[1]) or solve(*a))
    with dask.config.set(num_workers=8):
        np.testing.assert_allclose(model.predict(queries, return_std=True), expected, rtol=1e-9)
    assert 1 <= len(factored) / model.report_["cells"] < 2
    assert np.isnan(model.predict(queries * np.nan, return_std=True)).all()
