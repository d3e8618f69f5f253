"""Error bars beside those of GPBoost, NGBoost and CatBoost, and what robustness costs."""

import time

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree
from scipy.stats import norm

from benchmarks import datasets
from benchmarks.harness import DATA, run, standardised_rmse, uci, verdict
from dask_dkrr import DKRR

FIELD_ROWS, TABLE_ROWS, QUERIES = 5000, 1500, 3000  # the peers are slow on more
TABLES = "airfoil ames check_times computers concrete cps1988 hotel_rates housing nox sacramento"


def crps(mean, deviation, truth):
    z = (truth - mean) / deviation
    return np.mean(deviation * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5))


def by_thirds(covered, key):
    thirds = np.array_split(covered[np.argsort(key, kind="stable")], 3)
    return "/".join(f"{100 * each.mean():.0f}" for each in thirds)


def contest(name, X, y, queries, truth, peers):
    """Our CRPS over each peer's. Coverage is by thirds of the first feature, and of distance."""
    unit = X.std(axis=0) + 1e-12
    distance, scores = cKDTree(X / unit).query(queries / unit)[0], []
    for contestant in (ours, *peers):
        mean, deviation = contestant(X, y, queries)
        covered = np.abs(mean - truth) <= 1.96 * deviation
        scores.append(crps(mean, deviation, truth) / y.std())
        print(
            f"{name}, {contestant.__name__}: CRPS {scores[-1]:.4f}; covers "
            f"{by_thirds(covered, queries[:, 0])}% by region, "
            f"{by_thirds(covered, distance)}% by distance",
            flush=True,
        )
    return scores[0] / np.array(scores[1:])


def ours(X, y, queries):
    return DKRR().fit(X, y).predict(queries, return_std=True)


def gpboost(X, y, queries):
    import gpboost

    model = gpboost.GPModel(gp_coords=X, gp_approx="vecchia", num_parallel_threads=1)
    model.fit(y, X=np.ones((len(y), 1)))
    found = model.predict(
        gp_coords_pred=queries, X_pred=np.ones((len(queries), 1)), predict_var=True
    )
    return found["mu"], np.sqrt(found["var"])


def ngboost(X, y, queries):
    """Stopped early on a fifth of the rows, without which its error bars are far too narrow."""
    from ngboost import NGBRegressor

    model = NGBRegressor(n_estimators=1000, learning_rate=0.03, verbose=False, random_state=0)
    few = len(y) // 5
    model.fit(X[few:], y[few:], X[:few], y[:few], early_stopping_rounds=30)
    found = model.pred_dist(queries, max_iter=model.best_val_loss_itr)
    return found.loc, found.scale


def catboost(X, y, queries):
    """Stopped early in the same way."""
    from catboost import CatBoostRegressor

    model, few = CatBoostRegressor(loss_function="RMSEWithUncertainty"), len(y) // 5
    model.set_params(allow_writing_files=False, verbose=0, early_stopping_rounds=50)
    mean, variance = model.fit(X[few:], y[few:], eval_set=(X[:few], y[:few])).predict(queries).T
    return mean, np.sqrt(variance)


def some(problem, rows):
    (X, y, queries, truth), rng = problem, np.random.default_rng(0)
    fitted, asked = rng.permutation(len(y))[:rows], rng.permutation(len(truth))[:QUERIES]
    return X[fitted], y[fitted], queries[asked], truth[asked]


def fields():
    relief = datasets.ferret("etopo5", "ROSE")[1400:1900, 2750:3250]
    problems = {"Relief": datasets.at_random(*datasets.gridded(relief))}
    problems |= {"Baja": datasets.baja(), "Heaton's gaps": datasets.heaton()}
    for name, problem in problems.items():
        (ratio,) = contest(name, *some(problem, FIELD_ROWS), [gpboost])
        verdict("  CRPS over GPBoost's", ratio, at_most=1)


def tables():
    """All contestants get the same numbers: gaps have the median, and text is one-hot."""
    ratios = []
    for name in TABLES.split():
        frame = pd.read_parquet(DATA / f"tables/{name}.parquet")
        y, test = frame.pop("y").to_numpy(float), (frame.pop("fold") == 0).to_numpy()
        frame = frame.drop(
            columns=[c for c in frame.select_dtypes(exclude="number") if frame[c].nunique() > 12]
        )
        frame = pd.get_dummies(frame).astype(float)
        X = frame.fillna(frame.median()).to_numpy()
        problem = some((X[~test], y[~test], X[test], y[test]), TABLE_ROWS)
        ratios.append(contest(name, *problem, [ngboost, catboost]))
    verdict("  tables on which we beat both", np.sum(np.max(ratios, axis=1) < 1), at_least=6)


def clean():
    """Default fits beside those with the squared loss."""
    for name, problem in {
        "kin40k": uci("kin40k"),
        "protein": uci("protein"),
        "Baja": datasets.baja(),
    }.items():
        (X, y, queries, truth), errors, seconds = problem, [], []
        for loss in "auto", "squared":
            started = time.process_time()
            model = DKRR(loss=loss).fit(X, y)
            seconds.append(time.process_time() - started)
            errors.append(standardised_rmse(model.predict(queries), truth, y))
        verdict(
            f"{name}: error {errors[0]:.4f} over the squared loss's",
            errors[0] / errors[1],
            at_most=1.01,
        )
        verdict(f"{name}: CPU time over the squared loss's", seconds[0] / seconds[1], at_most=1.3)


if __name__ == "__main__":
    run(fields, tables, clean)
