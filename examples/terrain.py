"""Fit real terrain from a Zarr store, and predict the nine tenths of it that were held out."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib import cbook

from dask_dkrr import DKRR


def jacksboro_fault():
    """The elevation model of a part of Tennessee that comes with matplotlib."""
    dem = cbook.get_sample_data("jacksboro_fault_dem.npz")
    rows, columns = dem["elevation"].shape
    south, north = sorted([dem["ymin"], dem["ymax"]])
    coords = {
        "lat": ("lat", np.linspace(north, south, rows), {"units": "degrees_north"}),
        "lon": ("lon", np.linspace(dem["xmin"], dem["xmax"], columns), {"units": "degrees_east"}),
    }
    heights = dem["elevation"].astype(float)
    return xr.DataArray(heights, coords, ("lat", "lon"), "elevation", {"units": "m"})


def draw(panels, path):
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.7), sharey=True, layout="compressed")
    for ax, (title, heights) in zip(axes, panels.items(), strict=True):
        style = {"cmap": "gist_earth", "vmin": 150, "vmax": 1100, "add_colorbar": False}
        image = heights.plot.imshow(ax=ax, interpolation="nearest", **style)
        ax.set(title=title, xlabel="longitude", ylabel="latitude")
        ax.set_aspect(1 / np.cos(np.radians(float(heights.lat.mean()))))
        ax.locator_params(nbins=4)
        ax.label_outer()
    figure.colorbar(image, ax=axes, label="elevation (m)", shrink=0.85)
    figure.savefig(path, dpi=100, bbox_inches="tight")


def main(out):
    truth = jacksboro_fault()
    known = np.random.default_rng(0).random(truth.shape) < 0.1
    truth.where(known).chunk(128).to_zarr(out / "terrain.zarr", mode="w", consolidated=False)

    samples = xr.open_zarr(out / "terrain.zarr", consolidated=False).elevation
    model = DKRR().fit(samples.coords, samples)
    guess = model.predict(samples.coords).compute()

    error = float(np.sqrt(((guess - truth) ** 2).where(~known).mean()))
    print(
        f"Fitted {model.n_samples_:,} heights in {model.report_['seconds']:.1f} s, "
        f"with method={model.method_!r} and kernel={model.kernel_!r}."
    )
    print(
        f"Held-out RMSE on the other {(~known).sum():,}: {error:.1f} m "
        f"(the terrain's standard deviation is {float(truth.std()):.0f} m)."
    )
    panels = {
        f"{model.n_samples_:,} known heights": samples,
        f"Predicted (held-out error {error:.1f} m)": guess,
        "Truth": truth,
    }
    draw(panels, out / "terrain.png")
    print(f"Drew {out / 'terrain.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="output", help="folder for store and picture")
    main(parser.parse_args().out)
