"""scikit-learn's own checks of an estimator, most of which are about its inputs."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from sklearn.utils.estimator_checks import check_estimator

from dask_dkrr import DKRR


@pytest.fixture(scope="module")
def fresh():
    """A process of their own: after other tests, joblib has failed to read back its own file."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def passed(model, excused=None):
    results = check_estimator(model, expected_failed_checks=excused, on_skip=None)
    return sum(result["status"] == "passed" for result in results)


def test_scikit_learns_checks_pass(fresh):
    model = DKRR("average", kernel="gaussian", sigma=3.0, lam=1e-3)
    assert fresh.submit(passed, model).result() > 40


def test_with_no_settings_only_weights_differ_from_repeated_rows(fresh):
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "tuning holds out whole rows"
        for kind in ("dense", "sparse")
    }
    assert fresh.submit(passed, DKRR(), excused).result() > 40
