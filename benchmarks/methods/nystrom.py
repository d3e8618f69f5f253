"""`nystrom` with 2,000 landmarks against scikit-learn and Falkon, all with the same settings."""

from sklearn.datasets import make_friedman1
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.harness import refit, run, standardised_rmse, timed, uci, verdict
from benchmarks.peers import falkon_peer
from dask_dkrr import DKRR

LANDMARKS = 2000


def friedman(rows):
    X, y = make_friedman1(rows + 10_000, noise=1.0, random_state=0)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def ours(label, problem):
    X, y, queries, truth = problem
    tuned = DKRR("nystrom", kernel="gaussian", n_basis=LANDMARKS).fit(X, y)
    seconds, model = timed(lambda: refit(tuned).fit(X, y), repeats=3)
    error, report = standardised_rmse(model.predict(queries), truth, y), model.report_
    print(
        f"{label}, nystrom: {seconds:.2f} s to {error:.4f}, in {report['passes']} passes, "
        f"on {report['n_basis']} independent landmarks"
    )
    return model, seconds, error


def scikit_learn():
    X, y, queries, truth = problem = friedman(200_000)
    model, seconds, error = ours("friedman 200,000", problem)
    times = []
    for dtype in ("float32", "float64"):
        rows, held = (((A - X.mean(axis=0)) / model.sigma_).astype(dtype) for A in (X, queries))
        features = Nystroem(gamma=1.0, n_components=LANDMARKS, random_state=0)
        peer = make_pipeline(features, Ridge(alpha=len(y) * model.lam_, copy_X=False))
        taken, _ = timed(lambda peer=peer, rows=rows: peer.fit(rows, y.astype(rows.dtype)))
        peer_error = standardised_rmse(peer.predict(held), truth, y)
        print(f"Nystroem + Ridge ({dtype}): {taken:.1f} s to {peer_error:.4f}")
        times.append((peer_error, taken))
    best = min(times)[0]
    verdict("our error over its best", error / best, at_most=1.005)
    fastest = min(taken for peer_error, taken in times if peer_error <= 1.005 * best)
    verdict("speed-up over scikit-learn", fastest / seconds, at_least=20)


def against_falkon(label, problem, iterations, **targets):
    model, seconds, error = ours(label, problem)
    if not falkon_peer.AVAILABLE:
        print("Falkon is not importable, so it was left out.")
        return
    drawn = model._fitted.predictor.components[0].model.centres  # the same luck for both
    paths = falkon_peer.race(label, problem, model, drawn, iterations)
    falkon_peer.compare(label, paths, seconds, error, **targets)


def kin40k():
    against_falkon("kin40k", uci("kin40k"), 20, recomputed=4)


def half_a_million():
    against_falkon("friedman 500,000", friedman(500_000), 8, recomputed=5, stored=5)


if __name__ == "__main__":
    run(scikit_learn, kin40k, half_a_million)
