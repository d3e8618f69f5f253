"""What the input layer costs: a row read, a row surveyed, and a call that predicts one row."""

import os

import dask
import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.harness import timed, verdict
from dask_dkrr import DKRR
from dask_dkrr.execution.resources import Resources
from dask_dkrr.inputs.discovery import discover
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.passes.rows import Rows
from dask_dkrr.passes.survey import survey

ROWS = 8_000_000


def nanoseconds(work):
    with dask.config.set(scheduler="synchronous"):
        return timed(work, 3)[0] * 1e9 / ROWS


def costs(data):
    table, _ = open_table(*data)
    features = discover(table, "auto", None, as_given=False, read=True)
    rows = Rows.of(features.sized(table), features, Resources.detect())
    surveying = nanoseconds(survey(rows, 2**16, 0, quick=True).compute)  # first, as in a fit
    return nanoseconds(lambda: dask.compute(rows.map(len))), surveying


def main():
    rng = np.random.default_rng(0)
    X, y = rng.uniform(-90, 90, (ROWS, 2)), rng.normal(size=ROWS)
    axes = {"lat": np.linspace(-90, 90, 2000), "lon": np.linspace(0, 360, ROWS // 2000)}
    grid = xr.DataArray(y.reshape(2000, -1), axes)
    inputs = {
        "array": (X, y),
        "frame": (pd.DataFrame(X, columns=["a", "b"]), y),
        "frame on the sphere": (pd.DataFrame(X, columns=["lon", "lat"]), y),
        "grid on the sphere": (grid.coords, grid),
    }
    copying = nanoseconds(lambda: (X.copy(), y.copy()))
    print(f"One of {os.cpu_count()} cores; copying the array takes {copying:.1f} ns a row")
    for name, data in inputs.items():
        reading, surveying = costs(data)
        print(f"{name}: {reading:.1f} ns a row to read, {surveying:.1f} to read and survey")

    for name in ("array", "frame", "frame on the sphere"):
        rows = inputs[name][0][:1000]
        model = DKRR("average", kernel="gaussian", sigma=1000, lam=1e-3).fit(rows, y[:1000])
        seconds, _ = timed(lambda model=model, row=rows[:1]: model.predict(row), 300)
        verdict(f"{name}: ms to predict one row", 1000 * seconds, at_most=1)


if __name__ == "__main__":
    main()
