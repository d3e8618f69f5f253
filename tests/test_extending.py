"""The steps of docs/architecture.md for a new kernel and a new method, carried out."""

import sys

import numpy as np
import oracle
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.kernels.expansion import Expansion
from dask_dkrr.kernels.formulas import FORMULAS, Formula
from dask_dkrr.methods import METHODS
from dask_dkrr.methods.interface import Cost, Fit
from dask_dkrr.solvers import ridge
from dask_dkrr.solvers.variance import SampledVariance, likeliest_amplitude

X, QUERIES = np.random.default_rng(0).random((2, 300, 2))
Y = np.sin(5 * X).sum(axis=1) + np.random.default_rng(1).normal(0, 0.05, len(X))

# With the next three functions, this module is a method: the exact fit to a sample of the rows.
ROWS = 500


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


def sample_rows(sizes, design):
    return ROWS


def fit(job, kernel, lam):
    rows = job.data.survey.sample.take(slice(ROWS))
    coefficients = ridge.solve(kernel, rows.X, rows.y, lam * rows.w.sum() / rows.w)
    noise = rows.size * lam
    model = SampledVariance.of(Expansion(kernel, rows.X, coefficients), kernel, rows, lam, noise)
    amplitude = likeliest_amplitude(kernel, rows, noise)
    return Fit(model, amplitude, amplitude * noise, passes=0)


def assert_tuned_fit_is_exact_and_can_be_saved(model, dense_kernel, path):
    model.fit(X, Y).save(path)
    kernel = dense_kernel(model)
    expected = oracle.exact(X, Y, QUERIES, kernel, model.sigma_, model.lam_, intercept=True)
    np.testing.assert_allclose(load(path).predict(QUERIES), expected, atol=1e-5)
    assert model.score(QUERIES, np.sin(5 * QUERIES).sum(axis=1)) > 0.99


def test_a_new_method(monkeypatch, tmp_path):
    monkeypatch.setitem(METHODS, "sample", sys.modules[__name__])
    assert DKRR().plan(X, Y)["sample"].passes == 1
    assert_tuned_fit_is_exact_and_can_be_saved(DKRR("sample"), lambda m: m.kernel_, tmp_path)


@pytest.mark.parametrize("method", ["average", "nystrom", "cells"])
def test_a_new_kernel(monkeypatch, tmp_path, method):
    monkeypatch.setitem(FORMULAS, "blend", Formula(smoothness=1 / 2, linear=1 / 2))

    def dense(model):
        def blend(A, B):
            r = np.linalg.norm((A[:, None] - B) / model.sigma_, axis=2)
            return (1 + r / 2) * np.exp(-r)

        return blend

    assert_tuned_fit_is_exact_and_can_be_saved(DKRR(method, kernel="blend"), dense, tmp_path)
