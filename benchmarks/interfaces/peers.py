"""Error and time against other tools, on problems of many shapes."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.interpolate import RBFInterpolator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.harness import refit, standardised_rmse, timed
from benchmarks.interfaces.common import ridges, scattered, surface, warm_up
from benchmarks.peers import falkon_peer
from dask_dkrr import DKRR

FIGURE = Path(__file__).parents[2] / "docs" / "figures" / "error-against-time.png"


def boosting(trees=1000):
    return HistGradientBoostingRegressor(
        max_iter=trees, max_leaf_nodes=63, early_stopping=True, random_state=0
    )


def trial(model, problem):
    """The seconds to fit and predict, and the error against the noiseless function."""
    X, y, queries, truth = problem
    seconds, guess = timed(lambda: model.fit(X, y).predict(queries))
    return seconds, standardised_rmse(guess, truth, y)


def shapes():
    """With no settings, on 20,000 rows."""
    warm_up()
    cases = [(d, 1, "float64") for d in (1, 3, 10, 30, 100)] + [
        (10, 1, "float32"),
        (10, 20, "float64"),
    ]
    for features, targets, dtype in cases:
        problem = [each.astype(dtype) for each in ridges(20_000, features, targets)]
        seconds, error = trial(model := DKRR(), problem)
        X, y, queries, truth = problem
        peer = trial(boosting(), (X, y[:, 0], queries, truth[:, 0]) if targets > 1 else problem)
        print(
            f"{features} features, {targets} targets, {dtype}: {model.method_}, error {error:.4f} "
            f"in {seconds:.1f} s; over boosting's for one target: error {error / peer[1]:.2f}, "
            f"time {seconds / peer[0]:.2f}",
            flush=True,
        )


class Neighbours:
    """SciPy's local thin-plate splines, with the smoothing that was best of the powers of ten."""

    def __init__(self, count):
        self.spline = partial(RBFInterpolator, neighbors=count, smoothing=0.01)

    def fit(self, X, y):
        self.predict = self.spline(X, y)
        return self


def _race(problem):
    """Each contestant's seconds and errors. The kernel peers get tuned widths and lam for free."""
    X, y, queries, truth = problem
    paths, tuned = defaultdict(list), DKRR()
    paths["DKRR, no settings"].append(trial(tuned, problem))
    print(f"  with no settings: {tuned.method_}, {tuned.kernel_}")
    paths["DKRR, its choice given"].append(trial(refit(tuned), problem))
    gaussian = DKRR("nystrom", kernel="gaussian").fit(X, y)
    scaled = X / gaussian.sigma_, y, queries / gaussian.sigma_, truth
    for m in (100, 300, 1000):
        paths["DKRR nystrom"].append(trial(refit(gaussian, n_basis=m), problem))
        features = Nystroem(gamma=1.0, n_components=m, random_state=0)
        peer = make_pipeline(features, Ridge(len(y) * gaussian.lam_, copy_X=False))
        paths["Nystroem + Ridge"].append(trial(peer, scaled))
        if falkon_peer.AVAILABLE:
            path = falkon_peer.falkon_path(problem, gaussian, m, "float64", 50, True, 0)
            least = np.nanmin([error for _, error in path])
            paths["Falkon"].append((falkon_peer.reached(path, least), least))
    paths["Gradient boosting"] = [trial(boosting(trees), problem) for trees in (30, 100, 1000)]
    if X.shape[1] <= 3:
        paths["SciPy RBFInterpolator"] = [trial(Neighbours(n), problem) for n in (20, 50, 150)]
    return paths


def accuracy():
    warm_up()
    queries, _ = scattered(2000, seed=1)
    problems = {
        "2 features, 100,000 rows": (*scattered(100_000), queries, surface(queries)),
        "10 features, 100,000 rows": ridges(100_000, 10),
    }
    results = {}
    for title, problem in problems.items():
        print(title)
        results[title] = paths = _race(problem)
        ((our_seconds, our_error),) = paths["DKRR, no settings"]
        for name, path in paths.items():
            for seconds, error in path:
                print(
                    f"  {name}: {error:.4f} in {seconds:.2f} s; over no settings: "
                    f"error {error / our_error:.2f}, time {seconds / our_seconds:.2f}"
                )
    _draw(results)


def _draw(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    names = list(dict.fromkeys(name for paths in results.values() for name in paths))
    for axes, (title, paths) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for name, path in paths.items():
            style = "o-" if name.startswith("DKRR") else "s--"
            axes.loglog(*zip(*path, strict=True), style, color=f"C{names.index(name)}", label=name)
        axes.set(title=title, xlabel="seconds to fit, and predict 2,000 rows", ylabel="error")
        axes.grid(alpha=0.3, which="both")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(FIGURE, dpi=90)
    print(f"Drew {FIGURE}")
