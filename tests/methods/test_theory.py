"""The schedules against values worked out from the papers' formulas."""

import dask.array as da
import numpy as np
import oracle
import pandas as pd
import pytest
import zarr
from partitions import problem

from dask_dkrr import theory
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.solvers.capacity import effective_dimension


def test_the_schedule_and_theorem_1():
    found = theory.schedule(10**5, 1, 2)
    assert (found.sigma, found.lam, found.rate) == pytest.approx((0.1, 1e-5, 0.8))
    assert (found.max_partitions, found.limits) == (10, {"Theorem 1": 10, "Corollary 1": 10})
    assert "eigenfunction_bound" in found.unmet["Theorem 3"]
    loose = theory.schedule(2**20, 1, 2, slack=0.1)
    assert (loose.max_partitions, loose.rate) == (4, pytest.approx(0.7))


def test_theorems_3_and_4():
    # N = 2⁴⁰ and 2α + d = 10, so (2d + ν)/(2α + d) + s = 0.6.
    def limits(total):
        more = {"n_unlabeled": total - 2**40, "eigenfunction_bound": (0.1, 1)}
        return theory.schedule(2**40, 2, 4, **more).limits

    assert limits(2**40) == dict.fromkeys(
        ["Theorem 1", "Theorem 3", "Theorem 4", "Corollary 1"], 2**8
    )
    assert limits(2**50)["Theorem 4"] == 2**13
    assert limits(2**200)["Theorem 4"] == 2**40  # a label for each partition


def test_rough_targets_have_no_guarantee_without_unlabelled_rows():
    found = theory.schedule(2**12, 2, 1, eigenfunction_bound=(0, 0.5))
    assert (found.max_partitions, found.limits) == (1, {})
    assert found.unmet == {
        "Theorem 1": "needs smoothness > 2, not 1",
        "Theorem 3": "needs smoothness > 1.25, not 1",
        "Theorem 4": "needs n_unlabeled ≥ 7,490, not 0",
        "Corollary 1": "needs n_unlabeled ≥ 258,048, not 0",
    }
    assert theory.schedule(2**12, 2, 1, n_unlabeled=2**22 - 2**12).limits == {"Corollary 1": 4}


def test_a_density_that_vanishes_leaves_only_theorems_3_and_4():
    found = theory.schedule(10**6, 1, 3, density_bounded_below=False, eigenfunction_bound=(0, 0))
    assert set(found.limits) == {"Theorem 3", "Theorem 4"}
    assert found.unmet["Theorem 1"] == "needs a density bounded below"


@pytest.mark.parametrize(
    ("p", "s", "r", "exponent", "rate"),
    [(2, 1, 1, 1 / 2, 1 / 2), (1, 1, 0.5, 2 / 5, 2 / 5), (2, 1, 0.25, 4 / 5, 2 / 5)],
)
def test_wang_and_nies_schedule(p, s, r, exponent, rate):
    found = theory.penalty_schedule(1000, p, s, r)
    assert (found.lam, found.rate) == pytest.approx((1000**-exponent, rate))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: theory.schedule(0, 1, 2), "n_samples=0"),
        (lambda: theory.schedule(10, 1.5, 2), "dim=1.5"),
        (lambda: theory.schedule(10, 1, np.nan), "smoothness=nan"),
        (lambda: theory.schedule(10, 1, 2, n_unlabeled=-1), "n_unlabeled=-1"),
        (lambda: theory.schedule(10, 1, 2, slack=0.9), "slack=0.9"),
        (lambda: theory.schedule(10, 1, 2, eigenfunction_bound=(1, 0)), "eigenfunction_bound"),
        (lambda: theory.penalty_schedule(10, 0, 1, 1), "p=0"),
        (lambda: theory.penalty_schedule(10, 1, 2, 1), "capacity_exponent=2"),
        (lambda: theory.penalty_schedule(10, 1, 1, "1"), "regularity='1'"),
        (lambda: theory.capacity(np.ones((3, 2)), sigma=1), "lam=None"),
        (lambda: theory.capacity(np.ones((3, 2)), lam=1), "sigma"),
        (lambda: theory.capacity(np.ones((3, 1)), sigma=["1 within 2 of 0"], lam=1), "a positive"),
        (lambda: theory.capacity(np.ones((3, 2)), "rbf", 1, 1), "kernel='rbf'"),
        (lambda: theory.capacity(np.ones(3), sigma=1, lam=1), "a column for each"),
    ],
)
def test_arguments_outside_the_hypotheses_are_named(call, name):
    with pytest.raises(ValueError, match=name):
        call()


def test_capacity_of_a_kernel_with_known_eigenpairs():
    # Eigenvalues 1/2 and 1/8, with eigenfunctions √2 cos(πx) and √2 cos(2πx).
    def kernel(A, B):
        return sum(np.cos(k * np.pi * A) @ np.cos(k * np.pi * B).T / k**2 for k in (1, 2))

    found = theory.capacity(np.linspace(0, 1, 500)[:, None], kernel, lam=1 / 8)
    assert (found.effective_dimension, found.sup_dimension) == pytest.approx((1.3, 2.6), rel=0.01)
    assert found.margin(10**4, 10) == pytest.approx(1000 / (1.3 * 2.6), rel=0.01)
    assert not found.saturated


@pytest.mark.parametrize("kind", [da.from_array, pd.DataFrame, zarr.array])
def test_capacity_samples_any_array_and_says_when_it_saturates(kind):
    X = problem(1000)[0]
    X[::10, 0] = np.nan
    found = theory.capacity(kind(X), sigma=0.01, lam=1e-6, sample_rows=200)
    assert found == theory.capacity(X, sigma=0.01, lam=1e-6, sample_rows=200)
    assert found.saturated
    assert 0.99 * found.rows < found.effective_dimension < found.rows < 200


@pytest.mark.parametrize(("sigma", "lam"), [(0.1, 1e-3), (0.4, 1e-6)])
def test_both_estimates_of_the_effective_dimension_equal_the_trace(sigma, lam):
    X, y, _, _ = problem(500)
    gram = oracle.kernel_matrix(X, X, "gaussian", sigma)
    trace = np.trace(np.linalg.solve(gram + 500 * lam * np.eye(500), gram))
    assert theory.capacity(X, sigma=sigma, lam=lam).effective_dimension == pytest.approx(trace)
    rows = Block(X, y, np.ones(500), np.arange(500))
    quick = effective_dimension(RadialKernel("gaussian", np.full(3, sigma)), rows, lam)
    assert quick == pytest.approx(trace, rel=0.15)


@pytest.mark.parametrize("kind", ["masked", "lazily masked", "nullable"])
def test_capacity_leaves_out_missing_values_of_any_kind(kind):
    X = np.random.default_rng(0).random((100, 2))
    masked = np.ma.masked_greater(np.where(X > 0.9, 1e20, X), 1)
    given = {
        "masked": masked,
        "lazily masked": da.from_array(masked, 30),
        "nullable": pd.DataFrame(masked).astype("Float64"),
    }
    complete = X[(X <= 0.9).all(axis=1)]
    found, expected = (
        theory.capacity(rows, sigma=0.3, lam=1e-4) for rows in (given[kind], complete)
    )
    assert found == expected


def test_capacity_does_not_count_rounding_as_dimensions():
    X = np.random.default_rng(0).random((200, 3))
    found = theory.capacity(X, lambda A, B: A @ B.T, lam=1e-20, sample_rows=1e2)
    assert (found.effective_dimension, found.rows) == (pytest.approx(3), 100)


def test_mistaken_arguments_are_named():
    frame = pd.DataFrame({"a": [0.0, 1.0]})
    with pytest.raises(ValueError, match="does not tune"):
        theory.capacity(frame, sigma="auto", lam=1e-3)
    with pytest.raises(ValueError, match=r"sigma names \['a', 'b'\]"):
        theory.capacity(frame, sigma={"a": 1, "b": 1}, lam=1e-3)
    with pytest.raises(ValueError, match="not numeric"):
        theory.capacity(frame.assign(b="text"), sigma=1, lam=1e-3)
    with pytest.raises(ValueError, match="not a pair"):
        theory.schedule(100, 1, 2, eigenfunction_bound=0.1)
