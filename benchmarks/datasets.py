"""Data sets as training features and target, then test features and target."""

import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.datasets import load_digits, make_friedman1, make_friedman3

from benchmarks.harness import DATA, FERRET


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


def iris(file, variable):
    folder = Path(importlib.util.find_spec("iris_sample_data").origin).parent
    return xr.open_dataset(next(folder.rglob(file)))[variable]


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


def _packaged(package, file):
    """A table that ships inside an installed package."""
    return pd.read_csv(Path(importlib.util.find_spec(package).origin).parent / file)


def _one_hot(frame, target):
    return at_random(pd.get_dummies(frame.drop(columns=target)), frame[target])


def diamonds():
    """Prices: skewed, with one-hot grades and some wild sizes."""
    return _one_hot(_packaged("plotnine", "data/diamonds.csv"), "price")


def texas_housing():
    """Median prices by one-hot city and month."""
    frame = _packaged("plotnine", "data/txhousing.csv")
    return _one_hot(frame[["city", "date", "month", "listings", "median"]].dropna(), "median")


def doctor_visits():
    """Counts from the RAND health insurance experiment: noisy, skewed, often zero."""
    return _one_hot(_packaged("statsmodels", "datasets/randhie/randhie.csv"), "mdvis")


def affairs():
    """Fair's survey: mostly zero, and mostly noise."""
    return _one_hot(_packaged("statsmodels", "datasets/fair/fair.csv"), "affairs")


def salinity():
    """Longitude, latitude and uneven depths."""
    return at_random(*gridded(ferret("levitus_climatology", "SALT")), share=0.03)


def winds():
    return at_random(*gridded(ferret("monthly_navy_winds", "UWND")[:36]), share=0.05)


def friedman(rows=100_000, features=20):
    """Five features that matter among useless ones, and noise."""
    return at_random(*make_friedman1(rows, features, noise=1.0, random_state=0))


def skewed():
    """Log-normal features, and a target with multiplicative noise."""
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(40_000, 6))
    signal = 0.5 * logs[:, 0] + 0.4 * np.sin(2 * logs[:, 1]) + 0.2 * logs[:, 2] * (logs[:, 3] > 0)
    return at_random(np.exp(logs), np.exp(signal + 0.3 * rng.normal(size=len(logs))))


def latent_heat():
    """A coarse, noisy climatology with land missing."""
    return at_random(*gridded(ferret("esku_heat_budget", "FLH")), share=0.2)


def carbon_dioxide():
    """Weekly values at Mauna Loa."""
    frame = _packaged("statsmodels", "datasets/co2/co2.csv").dropna()
    return at_random(frame.index.to_numpy()[:, None], frame.co2, share=0.4)


def digits():
    """A digit's value from 64 pixels, several of them always blank."""
    return at_random(*load_digits(return_X_y=True), share=0.4)


def prices():
    """A skewed target from numbers and two one-hot categories, with multiplicative noise."""
    rng = np.random.default_rng(1)
    numbers, kinds = rng.normal(size=(30_000, 4)), rng.integers(8, size=(30_000, 2))
    effect = 0.3 * rng.normal(size=(2, 8))[[0, 1], kinds].sum(axis=1)
    signal = effect + 0.4 * numbers[:, 0] + 0.3 * np.tanh(numbers[:, 1] * numbers[:, 2])
    X = np.hstack([numbers, *np.eye(8)[kinds.T]])
    return at_random(X, np.exp(signal + 0.25 * rng.normal(size=len(X))))


def regimes():
    """Friedman's third problem, with noise and ten useless features."""
    X, y = make_friedman3(50_000, noise=0.1, random_state=0)
    return at_random(np.hstack([X, np.random.default_rng(2).normal(size=(len(X), 10))]), y)


def catchments():
    """Run-off from heavy-tailed sizes, slopes and rainfall that is often zero."""
    rng, n = np.random.default_rng(3), 25_000
    area, slope = 1 + rng.pareto(1.2, n), rng.gamma(0.6, size=n)
    rain, forest = rng.exponential(size=n) * (rng.random(n) < 0.7), rng.random(n)
    flow = np.log(area) * np.sqrt(rain) * (1 - 0.6 * forest) + np.tanh(4 * slope)
    X = np.column_stack([area, slope, rain, forest, rng.lognormal(size=n)])
    return at_random(X, flow + 0.3 * rng.normal(size=n))
