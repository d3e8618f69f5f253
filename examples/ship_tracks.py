"""From ship tracks to a map of the sea floor, left blank far from any track.

    python examples/ship_tracks.py --out ship_tracks.png

The soundings are taken along made-up tracks over real relief (matplotlib's sample of the Strait of
Georgia), so the map can be checked against the truth. For a survey of your own, add
``--soundings FILE``: a Parquet file of longitude, latitude and depth, in that order.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.cbook import get_sample_data

from dask_dkrr import DKRR


def sample_relief():
    data = get_sample_data("topobathy.npz")
    coords = {"lat": data["latitude"], "lon": data["longitude"] - 360}
    return xr.DataArray(data["topo"], coords).astype(float)


def sail(relief, legs=150):
    """Soundings along straight legs, wherever they are at sea."""
    rng = np.random.default_rng(0)
    along = np.linspace(0, 1, 100)[None, :]
    tracks = {}
    for name in "lon", "lat":
        start, end = rng.uniform(relief[name].min(), relief[name].max(), (2, legs, 1))
        tracks[name] = xr.DataArray((start + along * (end - start)).ravel(), dims="sounding")
    depth = relief.interp(tracks).to_dataframe("depth")
    return depth.query("depth < 0")[["lon", "lat", "depth"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--soundings")
    parser.add_argument("--reach", type=float, default=3, help="km from the nearest sounding")
    parser.add_argument("--out", default="ship_tracks.png")
    args = parser.parse_args()
    relief = None if args.soundings else sample_relief()
    soundings = pd.read_parquet(args.soundings) if args.soundings else sail(relief)
    soundings.columns = ["lon", "lat", "depth"]

    # A map is judged between the tracks, not along them: so tune on held-out regions.
    model = DKRR(validation="blocks").fit(soundings[["lon", "lat"]], soundings.depth)
    axes = {n: np.linspace(soundings[n].min(), soundings[n].max(), 300) for n in ("lat", "lon")}
    depth = model.predict(xr.Coordinates(axes), max_distance=args.reach).compute()

    print(f"{model.n_samples_:,} soundings cover {float(depth.notnull().mean()):.0%} of the map.")
    if relief is not None:
        truth = relief.interp(axes)
        error = np.sqrt(((depth - truth).where(truth < 0) ** 2).mean())
        print(f"RMSE at sea: {float(error):.1f} m, of a spread of {soundings.depth.std():.1f} m.")

    figure, panels = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="compressed")
    colours = {"vmin": soundings.depth.quantile(0.01), "vmax": 0, "cmap": "viridis"}
    panels[0].scatter(soundings.lon, soundings.lat, 2, soundings.depth, linewidths=0, **colours)
    image = panels[1].pcolormesh(depth.lon, depth.lat, depth.transpose("lat", "lon"), **colours)
    figure.colorbar(image, ax=panels, label="elevation (m)", extend="min")
    titles = "Soundings", f"Prediction within {args.reach:g} km of a sounding"
    aspect = 1 / np.cos(np.radians(soundings.lat.mean()))
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel="longitude", aspect=aspect, xlim=axes["lon"][[0, -1]])
        if relief is not None:
            panel.contourf(relief.lon, relief.lat, relief, [0, 1e4], colors="0.8")
    panels[0].set(ylabel="latitude", ylim=axes["lat"][[0, -1]])
    figure.savefig(args.out, dpi=130)


if __name__ == "__main__":
    main()
