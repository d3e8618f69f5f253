"""What a user waits for before any real work: imports, compilation, and small calls."""

import json
import os
import sys
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.kernel_ridge import KernelRidge

from benchmarks.harness import verdict
from benchmarks.interfaces.common import (
    COMMAND,
    METHODS,
    best,
    new_path,
    process,
    ridges,
    scattered,
    settings,
)
from dask_dkrr import DKRR

# Prints, for each model in turn, the seconds of a first fit and prediction, and in the compiler.
FIRST_CALLS = """
import json, sys, time, warnings
import numpy as np
from numba.core.event import install_timer
from dask_dkrr import DKRR
warnings.simplefilter("ignore")
data, times = np.load(sys.argv[1]), {}
for name, settings in json.loads(sys.argv[2]).items():
    compiling, start = [], time.perf_counter()
    with install_timer("numba:compile", compiling.append):
        DKRR(**settings).fit(data["X"], data["y"]).predict(data["X"][:1000], return_std=True)
    times[name] = time.perf_counter() - start, sum(compiling)
print(json.dumps(times))
"""


def _fit_and_predict(model, X, y, queries):
    return model.fit(X, y).predict(queries)


def small():
    for features, targets in ((1, 1), (10, 1), (100, 1), (10, 20)):
        for dtype in (np.float64, np.float32):
            X, y, queries, _ = (a.astype(dtype) for a in ridges(1000, features, targets))
            sigma, data = 2 * features**0.5, (X, y, queries[:1000])
            ours = DKRR(kernel="gaussian", sigma=sigma, lam=1e-4, fit_intercept=False)
            peer = KernelRidge(alpha=1e-4 * len(y), kernel="rbf", gamma=sigma**-2)
            seconds, guess = best(partial(_fit_and_predict, ours, *data), 0.3)
            peer_seconds, peer_guess = best(partial(_fit_and_predict, peer, *data), 0.3)
            np.testing.assert_allclose(guess, peer_guess, atol=1e-2)
            label = f"1,000 rows x {features}, {targets} targets, {dtype.__name__}: "
            label += f"{1000 * seconds:.0f} ms, over KernelRidge's"
            verdict(label, seconds / peer_seconds, at_most=1)
    _one_row()
    numpy, _ = best(partial(process, sys.executable, "-c", "import numpy"))
    seconds, _ = best(partial(process, COMMAND, "--help"))
    verdict(f"dkrr --help: {seconds:.2f} s, over importing NumPy", seconds / numpy, at_most=2)


def _one_row():
    X, y = scattered(100_000)
    table = pd.DataFrame(X, columns=["a", "b"])
    rows = {"NumPy": X[:1], "pandas": table[:1], "xarray": xr.Dataset(table[:1])}
    for method in METHODS:
        model = DKRR(**settings(method, len(y))).fit(table, y)
        for door, row in rows.items():
            seconds, _ = best(partial(model.predict, row), 0.1)
            verdict(f"one row, {method} of 100,000 rows, {door}: ms", 1000 * seconds, at_most=1)


def compilation():
    """Two processes in a row, as after an install. Each fits with no settings, then each method."""
    X, y = scattered(20_000)
    np.savez(data := new_path("data.npz"), X=X, y=y)
    models = {"no settings": {}} | {method: settings(method, len(y)) for method in METHODS}
    arguments = sys.executable, "-c", FIRST_CALLS, data, json.dumps(models)
    environment = os.environ | {"NUMBA_CACHE_DIR": new_path("cache")}
    first, second = (json.loads(process(*arguments, env=environment)) for _ in range(2))
    for name, (seconds, compiling) in first.items():
        print(f"{name}: {seconds:.1f} s ({compiling:.1f} compiling), then {second[name][0]:.1f} s")
    added = first["no settings"][0] - second["no settings"][0]
    verdict("seconds that compiling adds to the first fit and prediction", added, at_most=10)
    verdict("seconds compiling in the next process", sum(c for _, c in second.values()), at_most=0)
