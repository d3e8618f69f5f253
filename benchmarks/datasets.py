"""Data sets as training features and target, then test features and target."""

import numpy as np
import pandas as pd
import xarray as xr
from harness import DATA, FERRET


def at_random(X, y, share=0.1):
    X, y = np.ascontiguousarray(X, float), np.asarray(y, float)
    test = np.random.default_rng(0).random(len(y)) < share
    return X[~test], y[~test], X[test], y[test]


def gridded(array):
    """The coordinates and values of a field's cells, without the empty ones."""
    frame = array.to_dataframe().dropna().reset_index()
    return frame[list(array.dims)].to_numpy(float), frame[array.name].to_numpy(float)


def ferret(file, variable):
    return xr.open_dataset(FERRET / f"{file}.cdf", decode_times=False)[variable]


def etopo():
    """A million points of relief: 1000 by 1000 cells of the northern hemisphere."""
    return at_random(*gridded(ferret("etopo5", "ROSE")[1080:2080, :1000]), share=0.02)


def coads(variable="SST"):
    return at_random(*gridded(ferret("coads_climatology", variable)))


def heaton():
    frame = pd.read_parquet(DATA / "heaton_modis_lst.parquet")
    X, y = frame[["lon", "lat"]].to_numpy(float), frame.temp.to_numpy(float)
    test = frame.is_test.to_numpy(bool)
    return X[~test], y[~test], X[test], y[test]


def baja():
    frame = pd.read_parquet(DATA / "baja_bathymetry.parquet")
    return at_random(frame[["longitude", "latitude"]], frame.bathymetry_m)
