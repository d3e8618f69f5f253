"""Each stage of tuning by itself: propose, validate, choose."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import oracle
import pytest

from dask_dkrr import DKRR, tuning
from dask_dkrr.execution import blas
from dask_dkrr.execution.resources import Resources
from dask_dkrr.features.schema import Features
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.kernels.formulas import FORMULAS
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.methods import METHODS
from dask_dkrr.methods.interface import Job, Source
from dask_dkrr.passes.rows import Rows
from dask_dkrr.passes.survey import survey
from dask_dkrr.planning import measure
from dask_dkrr.request import Request
from dask_dkrr.storage.workspace import Workspace
from dask_dkrr.tuning.choice import choose, pose
from dask_dkrr.tuning.choose.method_choice import decide
from dask_dkrr.tuning.choose.panels import Panel
from dask_dkrr.tuning.propose.candidates import Proposals, propose
from dask_dkrr.tuning.propose.likelihood import Estimate
from dask_dkrr.tuning.validate import holdout, validators


@pytest.fixture(autouse=True)
def _one_blas_thread():
    """As in a fit: tuning's own threads fill the cores."""
    with blas.threads(1):
        yield


def job_of(X, y, **settings):
    request, (table, _) = Request.parse(DKRR(**settings).get_params()), open_table(X, y - y.mean())
    features, resources = Features.of(table), Resources.here()
    rows = Rows.of(table, features, resources)
    source = Source(rows, survey(rows, 2**16, 0).compute())
    sizes = measure(request, table, features, None)
    return request, features, Job(source, sizes, request.design, Workspace(None, 2**30), resources)


def posed(X, y, **settings):
    request, features, job = job_of(X, y, **settings)
    return pose(request, request.methods, features, ThreadPoolExecutor(1), job)


def process(name, n=1500):
    """A draw of the Gaussian process with widths 0.1 and 0.3, and noise of 0.01."""
    rng = np.random.default_rng(0)
    X = rng.random((n, 2))
    covariance = oracle.kernel_matrix(X, X, name, [0.1, 0.3]) + 1e-4 * np.eye(n)
    return X, np.linalg.cholesky(covariance) @ rng.normal(size=n)


@pytest.mark.parametrize("name", ["gaussian", "matern32"])
def test_the_first_proposal_is_the_process_that_made_the_rows(name):
    problem = posed(*process(name))
    candidates = propose(problem).candidates
    assert [candidates[0].kernel.name, len(candidates)] == [name, len(FORMULAS)]
    assert problem.own_widths(candidates[0]) == pytest.approx([0.1, 0.3], rel=0.3)


def test_held_out_rows_are_never_trained_on():
    problem = posed(*process("matern32"))
    split = holdout.split(problem, None, np.ones(2), False)
    positions = [split.training.position, *(rows.position for rows in split.held.values())]
    assert sorted(np.concatenate(positions)) == list(range(1500))
    assert split.held["random"].size == pytest.approx(0.14 * 1500, rel=0.2)


def test_a_validator_gives_the_losses_of_a_dense_fit():
    rows = posed(*process("matern32", 80)).sample
    training, held, widths = rows.take(slice(60)), rows.take(slice(60, None)), np.ones(2)
    found = validators.by_neighbours(training, held, np.asarray, 60)(
        RadialKernel("matern52", widths), 0.1
    )
    guess = oracle.exact(training.X, training.y, held.X, "matern52", 1, 0.1 / 60)
    np.testing.assert_allclose(found, (guess - held.y)[:, 0] ** 2, atol=1e-9)


def test_a_panel_walks_to_the_least_loss_and_is_not_swayed_by_chance():
    problem = posed(*process("matern32", 80), sigma=1.0)
    start, luck = Estimate(RadialKernel("gaussian", np.ones(2)), 1.0), np.tile([1.0, -1.01], 50)
    clear, noisy = Panel(problem.likelihood), Panel(problem.likelihood)
    clear.seat(lambda kernel, noise: np.full(100, 1 + np.log(16 * noise) ** 2))
    noisy.seat(lambda kernel, noise: 2 + luck * (noise != 1))
    assert (clear.best([start], 4).noise, noisy.best([start], 4).noise) == (1 / 16, 1)


@pytest.mark.parametrize(("noise", "method"), [(0.001, "cells"), (1.0, "nystrom")])
def test_the_method_follows_from_the_proposals(noise, method):
    rng = np.random.default_rng(0)
    X = rng.random((5000, 2))
    problem = posed(X, np.sin(3 * X).sum(axis=1) + rng.normal(0, noise, 5000))
    only = Estimate(RadialKernel("gaussian", np.full(2, 3.0)), noise**2)
    proposals = Proposals([only], np.ones(2), only if noise == 1 else None)
    split = holdout.split(problem, None, np.ones(2), proposals.diffuse)
    assert decide(problem, proposals, split).winner.method.name == method


def test_tuning_never_fits_all_rows(monkeypatch):
    fitted = []
    for name, method in METHODS.items():

        def fit(job, kernel, lam, method=method):
            fitted.append(job.data.survey.size)
            return method.fit(job, kernel, lam)

        monkeypatch.setitem(METHODS, name, replace(method, fit=fit))
    rng = np.random.default_rng(0)
    X = rng.random((300_000, 2))
    request, features, job = job_of(X, np.sin(9 * X).sum(axis=1) + rng.normal(0, 0.1, len(X)))
    assert choose(request, request.methods, features, job).summary is not None
    assert max(fitted) < len(X) / 2


def test_tuning_names_no_method_or_kernel():
    code = "".join(path.read_text("utf-8") for path in Path(tuning.__file__).parent.rglob("*.py"))
    names = "|".join([*METHODS, *FORMULAS])
    assert re.findall(rf'"({names})"|methods\.({names})', code) == []
