"""A cloudy cube on a worker that is far smaller than its rows: no settings, a kill, and a rerun.

`python -m benchmarks.tuning.large_cube SIDE` takes another size. It needs 6 GB of temporary space.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client
from scipy.ndimage import gaussian_filter

from benchmarks import datasets
from benchmarks.harness import PeakMemory, timed, verdict
from dask_dkrr import DKRR

STEPS, CLOUD = 60, 0.25
SIDE = int(sys.argv[1]) if sys.argv[1:] else 600
WORKER_LIMIT = 850_000_000
CHECKPOINTS = 40  # before the kill


def write_cube(path):
    """Relief as the fixed pattern, weather at two scales, and warming."""
    rng, relief = np.random.default_rng(0), datasets.ferret("etopo5", "ROSE")[800:, 2000:]
    pattern, axis = relief.values[:SIDE, :SIDE] / 2000, np.arange(SIDE) / 12

    def smooth(width):
        values = gaussian_filter(rng.standard_normal((SIDE, SIDE), "f4"), width)
        return values / values.std()

    for step, date in enumerate(pd.date_range("2020", periods=STEPS)):
        truth = pattern + smooth(30) + 0.2 * smooth(4) + 0.1 * step
        truth = (truth + rng.normal(0, 0.02, truth.shape)).astype("f4")
        cloud = smooth(8)
        seen = np.where(cloud > np.quantile(cloud, 1 - CLOUD), np.nan, truth)
        dims, coords = ("time", "lat", "lon"), {"time": [date], "lat": axis - 25, "lon": axis}
        layer = xr.Dataset({"seen": (dims, seen[None]), "truth": (dims, truth[None])}, coords)
        layer.to_zarr(path, consolidated=False, append_dim="time" if step else None)


def fit(model, path, address):
    with Client(address):
        seen = xr.open_zarr(path, consolidated=False).seen
        return model.fit(seen.coords, seen)


def checkpoints(workdir):
    return len(list(workdir.glob("checkpoints-*/*")))


def main():
    worker = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": WORKER_LIMIT}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(host="127.0.0.1", dashboard_address=None, **worker) as client,
    ):
        write_cube(path := Path(folder, "cube.zarr"))
        cube, model = xr.open_zarr(path, consolidated=False), DKRR(workdir=Path(folder, "work"))
        planned, pids = model.plan(cube.seen.coords, cube.seen)["cells"], client.run(os.getpid)
        arguments = model, path, client.scheduler.address
        first = multiprocessing.get_context("spawn").Process(target=fit, args=arguments)
        with PeakMemory(*pids.values()) as peak:
            first.start()
            while first.is_alive() and checkpoints(model.workdir) < CHECKPOINTS:
                time.sleep(0.2)
            assert first.is_alive(), "it ended before the kill"
            first.kill()
            seconds, _ = timed(lambda: model.fit(cube.seen.coords, cube.seen))
        assert client.run(os.getpid) == pids, "the worker was restarted"
        print(f"Killed after {CHECKPOINTS} checkpoints; the rerun took {seconds:.0f} s")
        print(*model.report_["model"], sep="\n")
        part = cube.isel(time=[STEPS // 2])
        guess = model.predict(part.seen.coords, where=part.seen.isnull())
        print(f"Error in the gaps: {float(((guess - part.truth) ** 2).mean()) ** 0.5:.3f}")
        model.save(saved := Path(folder, "model.zarr"))
        stored = sum(file.stat().st_size for file in saved.rglob("*") if file.is_file())
        print(f"{model.n_samples_:,} rows; the saved model has {stored / 1e6:.0f} MB")
    print(f"Planned {planned.peak_memory / 1e6:.0f} MB, measured {peak.bytes / 1e6:.0f} MB")
    verdict("Peak memory of the worker over the plan", peak.bytes / planned.peak_memory, at_most=1)


if __name__ == "__main__":
    main()
