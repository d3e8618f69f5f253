"""A whole fit with the penalty ``lam ‖f‖ᵖ``, against one eigendecomposition of its partition."""

from functools import partial

import numpy as np
import scipy.linalg
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.harness import timed, uci, verdict
from dask_dkrr import DKRR

ROWS, SIGMA = 2000, 3.0


def main():
    X, y = (part[:ROWS] for part in uci("kin40k")[:2])
    gram = rbf_kernel(X, gamma=SIGMA**-2)
    solvers = {"NumPy": np.linalg.eigh, "SciPy evd": partial(scipy.linalg.eigh, driver="evd")}
    solvers["SciPy evr"] = partial(scipy.linalg.eigh, driver="evr")
    seconds = {name: timed(partial(solve, gram), 3)[0] for name, solve in solvers.items()}
    print(", ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))
    for p in (0.5, 1, 1.5, 3):
        model = DKRR(kernel="gaussian", sigma=SIGMA, lam=1e-5, p=p, partitions=1)
        fit, _ = timed(partial(model.fit, X, y), 3)
        label = f"p = {p}, {fit:.3f} s, training R² {model.score(X, y):.2f}; over the fastest eigh"
        verdict(label, fit / min(seconds.values()), at_most=1.2)


if __name__ == "__main__":
    main()
