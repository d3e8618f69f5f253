"""scikit-learn's own checks of an estimator, most of which are about its inputs."""

from sklearn.utils.estimator_checks import check_estimator

from dask_dkrr import DKRR


def test_scikit_learns_checks_pass():
    model = DKRR("average", kernel="gaussian", sigma=3.0, lam=1e-3)
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_with_no_settings_only_weights_differ_from_repeated_rows():
    excused = {
        f"check_sample_weight_equivalence_on_{kind}_data": "tuning holds out whole rows"
        for kind in ("dense", "sparse")
    }
    results = check_estimator(DKRR(), expected_failed_checks=excused, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
