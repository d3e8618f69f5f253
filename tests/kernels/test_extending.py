"""A kernel, a loss and a method from outside the package, as docs/architecture.md describes."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from dask_dkrr import DKRR, load
from dask_dkrr.kernels import Gaussian, Kernel, record
from dask_dkrr.kernels.expansion import Expansion
from dask_dkrr.kernels.formulas import FORMULAS, Formula
from dask_dkrr.methods import METHODS
from dask_dkrr.methods.interface import Cost, Fit, Method
from dask_dkrr.observations import Loss
from dask_dkrr.solvers import ridge
from dask_dkrr.solvers.variance import SampledVariance

X, QUERIES = np.random.default_rng(0).random((2, 300, 2))
Y = np.sin(5 * X).sum(axis=1) + np.random.default_rng(1).normal(0, 0.05, len(X))
ROWS = 500


@record("test_polynomial")
@dataclass(frozen=True)
class Polynomial(Kernel):
    degree: int

    def evaluate(self, A, B):
        return (1 + A @ B.T) ** self.degree


class Huber(Loss):
    """The square up to 0.1, and a straight line beyond."""

    def weights(self, residuals, noise):
        return 0.1 / np.maximum(np.abs(residuals), 0.1)


def cost(sizes, design, memory):
    return Cost(
        partitions=1,
        passes=1,
        task_bytes=ridge.BYTES_PER_ENTRY * ROWS**2,
        scratch_bytes=0,
        model_bytes=ROWS * sizes.row_bytes,
        entries_per_prediction=ROWS,
        largest_need="The sample's kernel matrix",
        remedy="Give the workers more memory",
    )


def fit(job, kernel, lam):
    rows = job.data.survey.sample.take(slice(ROWS))
    coefficients = ridge.solve(kernel, rows.X, rows.y, lam * rows.w.sum() / rows.w)
    model = SampledVariance.of(Expansion(kernel, rows.X, coefficients), kernel, rows, lam)
    return Fit(model, level=rows.size * lam, passes=0)


SAMPLE = Method("sample", "a sample tells all", cost, lambda sizes, design: ROWS, fit)


def assert_tuned_fit_is_exact_and_can_be_saved(model, dense_kernel, path):
    model.fit(X, Y).save(path)
    kernel = dense_kernel(model)
    expected = oracle.exact(X, Y, QUERIES, kernel, model.sigma_, model.lam_, intercept=True)
    assert_allclose(load(path).predict(QUERIES), expected, atol=1e-5)
    assert model.score(QUERIES, np.sin(5 * QUERIES).sum(axis=1)) > 0.99


def test_a_new_method(monkeypatch, tmp_path):
    monkeypatch.setitem(METHODS, "sample", SAMPLE)
    assert DKRR().plan(X, Y)["sample"].passes == 1
    assert_tuned_fit_is_exact_and_can_be_saved(DKRR("sample"), lambda m: m.kernel_, tmp_path)


def test_tuning_considers_a_new_method(monkeypatch):
    monkeypatch.setitem(METHODS, "sample", SAMPLE)
    monkeypatch.delitem(METHODS, "nystrom")
    rng = np.random.default_rng(0)
    rows = rng.random((3000, 5))
    model = DKRR(kernel="matern52").fit(rows, rows.sum(axis=1) + rng.normal(0, 0.5, 3000))
    assert (model.method_, model.report_["reason"]) == ("sample", SAMPLE.strength)


@pytest.mark.parametrize("method", ["average", "nystrom"])
def test_a_new_kernel(tmp_path, method):
    def dense(A, B):
        return 0.5 * (1 + A @ B.T) ** 2 + oracle.kernel_matrix(A, B, "gaussian", 0.4)

    model = DKRR(method, kernel=0.5 * Polynomial(2) + Gaussian(0.4))
    assert_tuned_fit_is_exact_and_can_be_saved(model, lambda _: dense, tmp_path)


@pytest.mark.parametrize("method", ["average", "nystrom", "cells"])
def test_a_new_formula_runs_in_the_fused_loops(monkeypatch, tmp_path, method):
    monkeypatch.setitem(FORMULAS, "blend", Formula(smoothness=1 / 2, linear=1 / 2))

    def dense(model):
        def blend(A, B):
            r = np.linalg.norm((A[:, None] - B) / model.sigma_, axis=2)
            return (1 + r / 2) * np.exp(-r)

        return blend

    assert_tuned_fit_is_exact_and_can_be_saved(DKRR(method, kernel="blend"), dense, tmp_path)


def huber_fit(y, lam):
    """By a general minimiser, on the eigenfunctions of the kernel."""
    values, vectors = np.linalg.eigh(oracle.kernel_matrix(X, X, "gaussian", 0.4))
    features = (vectors * np.sqrt(values.clip(0)))[:, -80:]

    def objective(weights):
        r = features @ weights - y
        slope = r.clip(-0.1, 0.1)
        value = np.mean(slope * (2 * r - slope)) + lam * weights @ weights
        return value, 2 * (features.T @ slope / len(r) + lam * weights)

    return features @ minimize(objective, np.zeros(80), jac=True, tol=1e-12).x


@pytest.mark.parametrize("method", ["average", "nystrom", "cells", "fourier"])
@pytest.mark.parametrize("durable", [False, True])
def test_a_new_loss(tmp_path, method, durable):
    y = np.column_stack([Y + 5 * (np.arange(len(Y)) % step == 0) for step in (29, 37)])
    settings = {"kernel": "gaussian", "sigma": 0.4, "lam": 1e-4, "fit_intercept": False}
    model = DKRR(method, loss=Huber(), workdir=tmp_path if durable else None, **settings)
    model.fit(da.from_array(X, (100, 2)), y).save(tmp_path / "model.zarr")
    expected = np.column_stack([huber_fit(column, 1e-4) for column in y.T])
    assert_allclose(load(tmp_path / "model.zarr").predict(X), expected, atol=2e-3)
    assert np.abs(DKRR(method, **settings).fit(X, y).predict(X) - expected).max() > 0.3


def test_a_loss_is_asked_for_again_before_a_loaded_model_is_refitted(tmp_path):
    DKRR(loss=Huber()).fit(X, Y).save(tmp_path / "model.zarr")
    with pytest.raises(ValueError, match="loss='Huber' is not valid"):
        load(tmp_path / "model.zarr").fit(X, Y)


@pytest.mark.parametrize(("weight", "message"), [(np.nan, "finite weight"), (0, "zero weight")])
def test_a_faulty_loss_is_named(weight, message):
    class Faulty(Loss):
        def weights(self, residuals, noise):
            return np.full(len(residuals), weight)

    with pytest.raises(ValueError, match=message):
        DKRR(loss=Faulty()).fit(X, Y)
