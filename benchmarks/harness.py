"""What the benchmarks share: data, timing, memory and the report."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.base import clone

DATA = Path(os.environ.get("DKRR_DATA", Path(__file__).parents[2] / "shared" / "data"))
FERRET = Path("/usr/share/ferret-vis/data")

if {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & set(os.environ):
    sys.exit("Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE: they slow every contestant.")


def uci(name):
    """Training features and target, then test features and target."""
    frame = pd.read_parquet(DATA / f"{name}.parquet")
    X = np.ascontiguousarray(frame.drop(columns=["y", "fold"]), float)
    y, test = frame.y.to_numpy(float), frame.fold.to_numpy() == 0
    return X[~test], y[~test], X[test], y[test]


def standardised_rmse(guess, truth, training_target):
    return float(np.sqrt(np.mean((guess - truth) ** 2)) / np.std(training_target))


def timed(function, repeats=1):
    """The shortest of the times that ``function()`` took, and its result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


class PeakMemory:
    """Samples the resident memory of some processes; ``bytes`` is the largest sum seen."""

    def __init__(self, *pids):
        self._processes = [psutil.Process(pid) for pid in pids or [os.getpid()]]
        self._done, self.bytes = threading.Event(), 0

    def __enter__(self):
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _watch(self):
        while not self._done.wait(0.01):
            with suppress(psutil.NoSuchProcess):
                self.bytes = max(self.bytes, sum(p.memory_info().rss for p in self._processes))


def run(*parts):
    """Run the functions that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def refit(model, **changes):
    """An estimator with all that ``model`` chose given, so that it does not tune."""
    chosen = {name: getattr(model, f"{name}_") for name in ("method", "kernel", "sigma", "lam")}
    return clone(model).set_params(**chosen | changes)


def verdict(label, value, at_least=-np.inf, at_most=np.inf):
    """Print a measured figure beside its target."""
    limits = {"at least": at_least, "at most": at_most}
    target = " and ".join(
        f"{word} {limit:g}" for word, limit in limits.items() if np.isfinite(limit)
    )
    outcome = "met" if at_least <= value <= at_most else "MISSED"
    print(f"{label}: {value:.4g} (target {target}) {outcome}", flush=True)
