"""The kernel of tables against its formula, and what tuning makes of it."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dask_dkrr import DKRR, load
from dask_dkrr.core.arrays import Block
from dask_dkrr.kernels.tabular import Blend, Ranks


def dense(blend, A, B):
    u, v, r, c, slopes = blend.weights
    (za, qa, xa), (zb, qb, xb) = np.split(A, 3, axis=1), np.split(B, 3, axis=1)
    D = np.minimum(np.abs(qa[:, None] - qb), 1)
    s = np.sqrt(3 * (np.square(za[:, None] - zb) @ u + D**2 @ v))
    a, b = blend.amplitudes
    return a * (1 + s) * np.exp(-s) + b * np.exp(-D @ r) + (1 - D) @ c + (xa * slopes) @ xb.T


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    X = np.hstack([rng.lognormal(size=(53, 2)), np.eye(3)[rng.integers(3, size=53)] * 0.5**0.5])
    return Blend(rng.uniform(0.1, 1, (5, 3)), np.array([0.7, 0.4])), Ranks.of(X, [range(2, 5)])(X)


def test_the_loops_give_the_formula(case):
    blend, A = case
    np.testing.assert_allclose(blend.matrix(A[:11], A), dense(blend, A[:11], A), atol=1e-10)
    np.testing.assert_allclose(blend.diagonal(A), dense(blend, A, A).diagonal())
    assert np.linalg.eigvalsh(blend.matrix(A, A)).min() > 0


def test_products_are_those_of_the_matrix(case):
    blend, B = case
    rng, A = np.random.default_rng(2), np.tile(B, (3, 1))
    vectors, y, w = rng.normal(size=(len(B), 2)), rng.normal(size=(len(A), 2)), rng.random(len(A))
    K, rows = dense(blend, A, B), Block(A, y, w, np.arange(len(A)))
    np.testing.assert_allclose(blend.product(A, B, vectors), K @ vectors, atol=1e-8)
    expected = K.T @ (w[:, None] * (K @ vectors - y))
    np.testing.assert_allclose(blend.gradient(rows, B, vectors), expected, atol=1e-6)


def test_the_slopes_are_those_of_the_formula(case):
    blend, A = case
    pulls = np.triu(np.random.default_rng(1).normal(size=(len(A), len(A))))
    for name, slopes in zip(("weights", "amplitudes"), blend.slopes(A, pulls), strict=True):
        for index in np.ndindex(slopes.shape):
            moved = getattr(blend, name).copy()
            moved[index] *= 1 + 1e-7
            change = dense(replace(blend, **{name: moved}), A, A) - dense(blend, A, A)
            assert slopes[index] == pytest.approx(np.sum(pulls * change) / 1e-7, rel=1e-4, abs=1e-4)


def test_steps_and_lines_are_found_and_the_fit_repeats(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(900, 5)), columns=list("abcde"))
    X = X.assign(a=X.a.round(1), kind=rng.choice(list("xyz"), 900))
    truth = 2 * (X.a > 0.35) * (X.kind == "x") + X.b + (X.c.round() > 0)
    y, queries = truth + 0.1 * rng.normal(size=900), X[600:]
    model = DKRR().fit(X[:600], y[:600])
    guess, deviation = model.predict(queries, return_std=True)
    plain = DKRR(kernel="matern32").fit(X[:600], y[:600]).predict(queries)
    assert np.std(guess - truth[600:]) < 0.7 * np.std(plain - truth[600:])
    assert 0.88 < np.mean(abs(guess - y[600:]) < 1.96 * deviation) < 0.99
    assert model.report_["relevance"]["c"] > max(map(model.report_["relevance"].get, "de"))
    model.save(tmp_path / "model")
    frame = dd.from_pandas(X.assign(y=y)[:600], 4)
    others = DKRR(**model.settings_).fit(X[:600], y[:600]), DKRR().fit(frame[list(X)], frame.y)
    for other in load(tmp_path / "model"), *others:
        np.testing.assert_allclose(other.predict(queries), guess, atol=1e-5)
    with pytest.raises(ValueError, match="Tune afresh"):
        DKRR(**model.settings_).fit(X.drop(columns="e"), y)


def test_many_features_and_few_rows_come_close_to_the_best_ridge():
    rng = np.random.default_rng(0)
    X = (rng.random((500, 100)) < 0.2).astype(float)
    truth = X @ rng.normal(size=100)
    y, Z = (truth + 0.5 * rng.normal(size=500))[:250], X - X[:250].mean(axis=0)
    best = Z[250:] @ np.linalg.solve(Z[:250].T @ Z[:250] + np.eye(100) / 4, Z[:250].T @ y)
    guess = DKRR().fit(X[:250], y).predict(X[250:])
    assert np.std(guess - truth[250:]) < 1.2 * np.std(best - truth[250:])
