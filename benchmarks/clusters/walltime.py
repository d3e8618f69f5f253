"""A fit on a real Slurm whose every pass is longer than its workers' walltime of one minute.

The reader sleeps, so this takes about six minutes and little CPU. Slurm must be installed.
"""

import logging
import os
import runpy
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np

from benchmarks.harness import timed, verdict
from dask_dkrr import DKRR, connect

BLOCKS, BLOCK_ROWS, SECONDS_PER_BLOCK = 16, 100_000, 7
SETTINGS = {"method": "fourier", "kernel": "gaussian", "sigma": 0.3, "lam": 1e-6}


def slowly(block):
    time.sleep(SECONDS_PER_BLOCK)
    return block


def main():
    slurm = runpy.run_path(str(Path(__file__).parents[2] / "tests" / "slurm.py"))
    logging.getLogger("dask_dkrr").addHandler(logging.StreamHandler())
    logging.getLogger("dask_dkrr").setLevel(logging.INFO)
    X = da.random.default_rng(0).random((BLOCKS * BLOCK_ROWS, 3), chunks=(BLOCK_ROWS, 3))
    y, probes = np.sin(6 * X[:, 0]) * X[:, 1], X[:100].compute()
    expected = DKRR(**SETTINGS).fit(X, y).predict(probes)
    with slurm["running"]() as environment, tempfile.TemporaryDirectory() as folder:
        os.environ.update(environment | slurm["DASK_SETTINGS"])
        job = {"memory": "4GB", "walltime": "00:01:00", "log-directory": folder}
        dask.config.update(dask.config.config, dask.config.collect_env())
        dask.config.set({f"jobqueue.slurm.{name}": value for name, value in job.items()})
        model = DKRR(workdir=folder, **SETTINGS)
        with connect(1, cluster="slurm"):
            seconds, _ = timed(lambda: model.fit(X, y.map_blocks(slowly, meta=np.empty(0))))
        expired = sum("TIME LIMIT" in log.read_text() for log in Path(folder).glob("*.err"))
    print(f"The fit took {seconds:.0f} s.")
    verdict("jobs that reached their walltime", expired, at_least=2)
    verdict("largest difference", np.abs(model.predict(probes) - expected).max(), at_most=1e-3)


if __name__ == "__main__":
    main()
