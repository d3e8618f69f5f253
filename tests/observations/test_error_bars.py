"""Standard deviations, quantiles, draws and integrals, against a dense Gaussian process."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose

from dask_dkrr import DKRR, load
from dask_dkrr.cli import main

RIDGE = 0.01


def waves(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    return X, np.sin(5 * X[:, 0]) * X[:, 1], rng.normal(size=n)


def posterior(X, queries, kernel, sigma):
    K, across = (oracle.kernel_matrix(A, X, kernel, sigma) for A in (X, queries))
    explained = across @ np.linalg.solve(K + RIDGE * np.eye(len(X)), across.T)
    return oracle.kernel_matrix(queries, queries, kernel, sigma) - explained


@pytest.mark.parametrize(
    ("method", "kernel"),
    [
        ("average", "matern12"),
        ("average", "gaussian"),
        ("nystrom", "matern52"),
        ("cells", "matern32"),
    ],
)
def test_variances_draws_and_integrals_are_those_of_the_dense_process(method, kernel):
    (X, signal, noise), queries = waves(60), 1.2 * waves(25, 1)[0]
    model = DKRR(method, kernel=kernel, sigma=0.4, lam=RIDGE / 60).fit(X, signal + 0.1 * noise)
    covariance = posterior(X, queries, kernel, 0.4)
    mean, surface = model.predict(queries, return_std=True, noise=False)
    amplitude = surface[0] ** 2 / covariance[0, 0]
    assert_allclose(surface**2, amplitude * covariance.diagonal(), rtol=1e-5)
    total = model.predict(queries, return_std=True)[1]
    assert_allclose(total**2 - surface**2, amplitude * RIDGE, rtol=1e-5)

    scores = (model.sample(queries, 1500) - mean[:, None]) / surface[:, None]
    expected = amplitude * covariance / np.outer(surface, surface)
    assert_allclose(scores @ scores.T / 1500, expected, atol=0.17)
    weights = np.linspace(-1, 2, 25)
    value, deviation = model.integrate(queries, weights)
    assert value == pytest.approx(weights @ mean)
    assert deviation == pytest.approx(np.sqrt(amplitude * weights @ covariance @ weights), rel=0.12)


def test_a_kernel_of_your_own_has_draws_with_its_variances():
    (X, signal, noise), queries = waves(60), waves(25, 1)[0]
    model = DKRR(kernel=lambda A, B: oracle.kernel_matrix(A, B, "matern32", 0.4), lam=1e-4)
    mean, surface = model.fit(X, signal + 0.1 * noise).predict(queries, True, noise=False)
    scores = (model.sample(queries, 1000) - mean[:, None]) / surface[:, None]
    assert_allclose(np.sqrt(np.mean(scores**2, axis=1)), 1, atol=0.1)


@pytest.mark.parametrize("method", ["cells", "fourier"])
def test_a_draw_is_one_function_whatever_the_chunks(method):
    (X, signal, noise), queries = waves(2500), waves(120, 1)[0]
    model = DKRR(method, kernel="matern52", sigma=0.3, lam=1e-5, trend=[1]).fit(X, signal + noise)
    whole = model.sample(queries, 3)
    assert_allclose(model.sample(da.from_array(queries, (50, 2)), 3), whole, atol=1e-6)
    assert_allclose(model.sample(queries[::-3] + 1e-7, 3), whole[::-3], atol=1e-4)
    assert np.abs(model.sample(queries, 3, random_state=1) - whole).mean() > 0.01


def test_results_have_a_last_axis_in_each_kind_of_array():
    X, signal, noise = waves(80)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "u": signal + 0.1 * noise, "v": X[:, 0]})
    model = DKRR(kernel="matern32", sigma=0.5, lam=1e-4).fit(frame[["a", "b"]], frame[["u", "v"]])
    found = model.predict_quantiles(frame, [0.1, 0.9])
    assert_allclose(model.predict_quantiles(X, [0.1, 0.9])[:, 1], found["v"])
    lazy = model.predict_quantiles(dd.from_pandas(frame, 2), [0.1, 0.9])
    assert_allclose(lazy["v_0.9"].compute(), found["v", 0.9])
    grid = xr.Coordinates({"a": [0.1, 0.5, 0.9], "b": [0.2, 0.4]})
    draws = model.sample(grid, 4, where=grid["a"] < 0.7)
    assert draws.u.dims == ("a", "b", "sample")
    assert draws.u.chunks
    assert draws.u.isnull().sum() == 8
    value, _ = model.integrate(grid, grid["b"])
    assert value[0] == pytest.approx(float((model.predict(grid).u * grid["b"]).sum()))


def test_error_bars_follow_noise_that_varies_and_survive_saving(tmp_path):
    (X, signal, noise), queries = waves(1900), waves(200, 1)[0]
    model = DKRR().fit(X, signal + 0.02 * 20 ** X[:, 0] * noise)
    deviation = model.predict(queries, return_std=True)[1]
    assert np.abs(np.log(deviation / (0.02 * 20 ** queries[:, 0]))).mean() < 0.15
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(queries, return_std=True)[1], deviation)


def test_error_bars_follow_roughness_and_have_no_jumps():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 3000)
    size = np.where(np.sin(60 * x) > 0, 1, 0.05)
    y, held = np.cumsum(size * rng.normal(size=3000)), rng.random(3000) < 0.2
    model = DKRR().fit(x[~held, None], y[~held])
    mean, deviation = model.predict(x[held, None], return_std=True)
    covered = np.abs(mean - y[held]) < 1.96 * deviation
    assert covered[size[held] == 1].mean() > 0.9
    assert np.median(deviation[size[held] < 1]) < 0.15 * np.median(deviation[size[held] == 1])
    fine = model.predict(np.linspace(0.5, 0.51, 20_000)[:, None], return_std=True)[1]
    assert fine.min() > 0
    assert np.abs(np.diff(fine)).max() < 0.05 * fine.max()


def test_error_bars_hold_between_the_levels_of_a_design():
    X = np.stack(np.meshgrid(*[np.linspace(0, 1, 3)] * 4), axis=-1).reshape(-1, 4)
    queries = np.random.default_rng(0).random((300, 4))
    y, truth = (np.sqrt(1 + A).prod(axis=1) for A in (X, queries))
    mean, deviation = DKRR().fit(X, y).predict(queries, return_std=True)
    assert np.mean(np.abs(mean - truth) < 1.96 * deviation) > 0.8


def test_rows_at_one_place_give_their_own_spread():
    y = waves(300)[2]
    deviation = DKRR().fit(np.zeros((300, 1)), y).predict([[0.0]], return_std=True)[1]
    assert deviation == pytest.approx(y.std(), rel=0.15)


def test_under_weights_a_standard_deviation_is_that_of_the_average_weight():
    X, signal, noise = waves(1500)
    w = 10 ** np.random.default_rng(2).uniform(-2, 2, 1500)
    model = DKRR().fit(X, signal + 0.05 * noise / np.sqrt(w / w.mean()), w)
    assert np.median(model.predict(X, return_std=True)[1]) == pytest.approx(0.05, rel=0.15)


@pytest.mark.parametrize("further", [0.0, 0.1])
def test_known_errors_weigh_the_rows_and_further_noise_is_found(further):
    X, signal, noise = waves(900)
    errors = np.where(np.arange(900) % 2, 0.5, 0.01)
    y = signal + np.hypot(errors, further) * noise
    model = DKRR().fit(X, y, errors=errors)
    best = DKRR().fit(X, y, 1 / (errors**2 + further**2))
    assert np.std(model.predict(X) - signal) < 1.3 * np.std(best.predict(X) - signal)
    assert model.noise_ == pytest.approx(best.noise_, rel=0.2)


def test_an_error_of_zero_keeps_its_row_and_errors_exclude_weights():
    X, signal, _ = waves(100)
    assert DKRR().fit(X, signal, errors=0.1 * (np.arange(100) % 2)).n_samples_ == 100
    with pytest.raises(ValueError, match="errors conflicts with sample_weight"):
        DKRR().fit(X, signal, np.ones(100), errors=np.ones(100))


@pytest.mark.parametrize("transform", ["auto", "log", None])
def test_quantiles_follow_skew_and_the_prediction_is_the_mean(transform):
    X, signal, noise = waves(6000)
    y = np.exp(2 * signal + 0.6 * noise)
    model = DKRR(target_transform=transform).fit(X[:1500], y[:1500])
    q = model.predict_quantiles(X[1500:], [0.001, 0.1, 0.5, 0.9])
    assert_allclose((y[1500:, None] < q[:, 1:]).mean(axis=0), [0.1, 0.5, 0.9], atol=0.045)
    assert np.diff(q).min() >= 0
    assert q.min() >= 0
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


def test_quantiles_respect_clip_and_bad_arguments_are_refused():
    X, signal, noise = waves(80)
    model = DKRR(clip=0.3).fit(X, signal + 0.1 * noise)
    assert np.abs(model.predict_quantiles(X, [0.01, 0.99])).max() == 0.3
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.predict_quantiles(X, [5, 95])
    with pytest.raises(ValueError, match="positive integer"):
        model.sample(X, 0)
    with pytest.raises(ValueError, match="needs a positive target"):
        DKRR(target_transform="log").fit(X, signal)


def test_the_commands_give_what_the_library_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, signal, noise = waves(200)
    y = signal + 0.05 * noise + 5 * (np.arange(200) == 3)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "e": 0.05, "g": np.arange(200) % 9})
    frame.to_parquet("in.parquet")
    for command in (
        "fit in.parquet --target y --errors e --groups g --out m.zarr",
        "predict m.zarr in.parquet --std --no-noise --quantiles 0.1,0.9 --samples 2 --out p.csv",
        "predict m.zarr --grid a=0:1:0.5,b=0:1:0.25 --quantiles 0.1 --samples 2 --out p.zarr",
        "outliers m.zarr in.parquet --out o.parquet",
    ):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == 0, result.output
    model, table = load("m.zarr"), pd.read_csv("p.csv")
    assert list(model.feature_names_in_) == ["a", "b"]
    assert_allclose(table.y_std, model.predict(frame, return_std=True, noise=False)[1])
    assert_allclose(table["y_quantile_0.9"], model.predict_quantiles(frame, 0.9)[0.9])
    assert_allclose(table.y_sample_1, model.sample(frame, 2)[1])
    assert xr.open_zarr("p.zarr").y_sample.sizes == {"a": 3, "b": 5, "sample": 2}
    assert np.flatnonzero(pd.read_parquet("o.parquet").y_outlier).tolist() == [3]
