"""Predict onto a global grid of 1e8 points, and write it to Zarr within 1 GB."""

import tempfile

import dask
import numpy as np
import xarray as xr

from benchmarks.harness import PeakMemory, timed, verdict
from dask_dkrr import DKRR


def field(lon, lat):
    return np.cos(np.radians(lat)) ** 2 * np.sin(np.radians(2 * lon))


def refuse(*_, **__):
    raise AssertionError("predict computed something")


def main():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 50_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 50_000)))
    points = xr.Dataset({"lon": ("point", lon), "lat": ("point", lat)})
    model = DKRR("average", kernel="gaussian", sigma=6000, lam=1e-9, n_basis=100)
    model.fit(points, field(points.lon, points.lat).rename("field"))
    grid = xr.Coordinates({"lat": np.linspace(-90, 90, 8000), "lon": np.linspace(0, 360, 12_500)})

    with tempfile.TemporaryDirectory() as folder:
        with PeakMemory() as peak:
            with dask.config.set(scheduler=refuse):
                planning, lazy = timed(lambda: model.predict(grid))
            writing, _ = timed(lambda: lazy.to_zarr(folder, mode="w", consolidated=False))
        sample = xr.open_zarr(folder, consolidated=False).field[::997, ::499]
        error = float(abs(sample - field(sample.lon, sample.lat)).max(skipna=False))

    print(f"{lazy.size:,} points: {1000 * planning:.0f} ms to return, {writing:.1f} s to write")
    verdict("Largest error on a sample", error, at_most=0.01)
    verdict("Peak memory, GB", peak.bytes / 1e9, at_most=1)


if __name__ == "__main__":
    main()
