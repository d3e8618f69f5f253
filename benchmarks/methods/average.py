"""The same average of 18 exact fits on kin40k, by dask-ml and by DKRR, on each scheduler."""

import warnings
from contextlib import nullcontext

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from dask_ml.ensemble import BlockwiseVotingRegressor
from distributed import Client
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

from benchmarks.harness import standardised_rmse, timed, uci, verdict
from dask_dkrr import DKRR, SmallPartitionsWarning

ROWS, SIGMA, LAM = 2000, 3.0, 1e-6
TARGETS = {"fit": 5, "predict": 6}


def measure(model, X, y, queries):
    """The best times, over repeats and over ways to chunk the queries, and the predictions."""
    fit, _ = timed(lambda: model.fit(X, y), 3)
    chunkings = [da.from_array(queries, (rows, -1)) for rows in (250, 1000, 2000)]
    runs = [timed(lambda lazy=lazy: model.predict(lazy).compute(), 2) for lazy in chunkings]
    return {"fit": fit, "predict": min(seconds for seconds, _ in runs)}, runs[0][1]


def main():
    warnings.simplefilter("ignore", SmallPartitionsWarning)
    X, y, queries, truth = uci("kin40k")
    data = da.from_array(X, (ROWS, -1)), da.from_array(y, ROWS), queries
    peer = BlockwiseVotingRegressor(KernelRidge(ROWS * LAM, kernel="rbf", gamma=SIGMA**-2))
    ours = DKRR(kernel="gaussian", sigma=SIGMA, lam=LAM, partitions="chunks", fit_intercept=False)
    processes = {"n_workers": CPU_COUNT, "threads_per_worker": 1, "dashboard_address": None}
    configurations = {
        "threads": nullcontext,
        "threads, one BLAS thread": lambda: threadpool_limits(1),
        "processes": lambda: Client(host="127.0.0.1", **processes),
    }
    peer_times, our_times = {}, {}
    for name, configured in configurations.items():
        with configured():
            peer_times[name], expected = measure(peer, *data)
            our_times[name], found = measure(ours, *data)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
        print(f"{name} (standardised RMSE {standardised_rmse(found, truth, y):.3f})")
        for step in TARGETS:
            theirs, mine = peer_times[name][step], our_times[name][step]
            print(f"  {step:<8} dask-ml {theirs:.3f} s, DKRR {mine:.3f} s: {theirs / mine:.1f}x")

    # DKRR needs no BLAS setting, so it is judged without one.
    for step, target in TARGETS.items():
        for label, rivals, own in (
            ("on threads", ["threads", "threads, one BLAS thread"], ["threads"]),
            ("on processes", ["processes"], ["processes"]),
            ("overall", configurations, ["threads", "processes"]),
        ):
            best = min(peer_times[name][step] for name in rivals)
            ratio = best / min(our_times[name][step] for name in own)
            verdict(f"Speed-up of {step} over the best {label}", ratio, at_least=target)


if __name__ == "__main__":
    main()
