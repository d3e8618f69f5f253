"""`DKRR().fit(X, y)` against gradient boosting, with the same call for every data set."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import datasets
from benchmarks.harness import run, standardised_rmse, timed, uci, verdict
from dask_dkrr import DKRR


def contest(name, problem, repeats=1):
    """Our error and time, each also as a multiple of boosting's, and the intervals' coverage."""
    X, y, queries, truth = problem
    leaves = 63 if len(y) <= 100_000 else 255
    options = {
        "max_iter": 1000,
        "max_leaf_nodes": leaves,
        "early_stopping": True,
        "random_state": 0,
    }
    peer_seconds, peer = timed(lambda: HistGradientBoostingRegressor(**options).fit(X, y), repeats)
    seconds, model = timed(lambda: DKRR().fit(X, y), repeats)
    guess, deviation = model.predict(queries, return_std=True)
    error, peer_error = (standardised_rmse(g, truth, y) for g in (guess, peer.predict(queries)))
    coverage = 100 * np.mean(abs(guess - truth) <= 1.96 * deviation)
    print(
        f"{name}: {model.method_}, {model.kernel_}, error {error:.4f} in {seconds:.1f} s, "
        f"covering {coverage:.1f}%; boosting {peer_error:.4f} in {peer_seconds:.1f} s"
    )
    return error, error / peer_error, seconds / peer_seconds, coverage


def tabular():
    for name, most in {"kin40k": 0.070, "protein": 0.480, "elevators": 0.358, "pol": 0.108}.items():
        error, _, time_ratio, coverage = contest(name, uci(name), repeats=2)
        verdict("  error", error, at_most=most)
        verdict("  time over boosting's", time_ratio, at_most=3)
        verdict("  coverage", coverage, 93, 97)


def fields():
    problem = datasets.heaton()
    verdict(
        "  error in the gaps, °C", contest("heaton", problem)[0] * problem[1].std(), at_most=1.44
    )
    _, error_ratio, _, coverage = contest("coads", datasets.coads())
    verdict("  error over boosting's", error_ratio, at_most=1)
    verdict("  coverage", coverage, 93, 97)
    _, error_ratio, time_ratio, coverage = contest("etopo", datasets.etopo())
    verdict("  error over boosting's", error_ratio, at_most=0.4)
    verdict("  time over boosting's", time_ratio, at_most=0.5)
    verdict("  coverage", coverage, 93, 97)


def _no_worse_than_boosting(problems):
    for name, load in problems.items():
        _, error_ratio, _, coverage = contest(name, load())
        verdict("  error over boosting's", error_ratio, at_most=1.03)
        verdict("  coverage", coverage, 93, 97)


def seen():
    """Further data sets that were looked at while the tuning rules were being worked out."""
    names = (
        "baja",
        "diamonds",
        "texas_housing",
        "doctor_visits",
        "affairs",
        "friedman",
        "skewed",
        "digits",
        "salinity",
    )
    problems = {name: getattr(datasets, name) for name in names}
    _no_worse_than_boosting(problems | {"keggundirected": lambda: uci("keggundirected")})


def unseen():
    """Data sets that had no part in that."""
    names = ("winds", "latent_heat", "carbon_dioxide")
    names += ("prices", "regimes", "catchments")
    _no_worse_than_boosting({name: getattr(datasets, name) for name in names})


if __name__ == "__main__":
    DKRR().fit(*datasets.friedman(6000)[:2])  # loads the compiled loops
    run(tabular, fields, seen, unseen)
