"""What fit.sbatch does, from Python.

sbatch --mem=4G --time=12:00:00 --wrap "python fit.py ocean.zarr sst"
"""

import logging
import os
import sys

import xarray as xr

from dask_dkrr import DKRR, connect, resumable


def main(data, target):
    logging.getLogger("dask_dkrr").addHandler(logging.StreamHandler())
    logging.getLogger("dask_dkrr").setLevel(logging.INFO)
    values = xr.open_zarr(data, consolidated=False)[target]
    workers = int(os.environ.get("WORKERS", 8))
    with connect(workers, cluster="slurm", wait="2 hours"), resumable("work"):
        model = DKRR(workdir="work").fit(values.coords, values)
        model.save("model.zarr", overwrite=True)
        # xarray's stores look complete from the start, so this one is named only at the end.
        model.predict(values.coords).to_zarr("unfinished.zarr", mode="w", consolidated=False)
        os.rename("unfinished.zarr", "predicted.zarr")


if __name__ == "__main__":
    main(*sys.argv[1:])
