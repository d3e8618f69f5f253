"""`DKRR()` against what fills cloud gaps in cubes, and what grids scattered points and tracks."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import gaussian_filter

from benchmarks import datasets
from benchmarks.datasets import ferret, iris
from benchmarks.harness import DATA, run, verdict
from dask_dkrr import DKRR

CLOUD, POINTS = 0.4, 3000


def rmse(guess, truth):
    return float(np.sqrt(np.mean((np.asarray(guess) - truth) ** 2)))


def cpu_timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def clouds(shape, seed):
    cloud = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 3, 3), mode="wrap")
    return cloud > np.quantile(cloud, 1 - CLOUD)


def eof_fills(seen):
    """Fills of (time, place) by iterated truncated SVD, for each rank in turn, as in DINEOF."""
    gaps, mean = np.isnan(seen), np.nanmean(seen)
    filled = np.where(gaps, 0, seen - mean)
    for rank in range(1, min(len(seen), 40)):
        for _ in range(100):
            modes = np.linalg.eigh(filled @ filled.T)[1][:, -rank:]
            last, filled = filled, np.where(gaps, modes @ (modes.T @ filled), filled)
            if rmse(filled, last) < 1e-4 * filled.std():
                break
        yield filled + mean


def eof_fill(seen):
    """At the rank that best fills further clouds. The search ends three ranks after its best."""
    held = clouds(seen.shape, 1) & (np.arange(len(seen)) % 4 == 1)[:, None, None]
    places = np.isfinite(seen).any(axis=0)
    known, held, errors = seen[:, places], (held & np.isfinite(seen))[:, places], []
    for fill in eof_fills(np.where(held, np.nan, known)):
        errors.append(rmse(fill[held], known[held]))
        if len(errors) > np.argmin(errors) + 3:
            break
    filled = np.full(seen.shape, np.nanmean(seen))
    for _, fill in zip(range(np.argmin(errors) + 1), eof_fills(known), strict=False):
        filled[:, places] = fill
    return filled


def fill_in_time(seen):
    series = pd.DataFrame(seen.reshape(len(seen), -1)).interpolate(limit_direction="both")
    return series.fillna(np.nanmean(seen)).to_numpy().reshape(seen.shape)


def fill_cube(name, cube):
    """Places that the clouds hide at all times are not scored, as only DKRR can fill them."""
    cube = cube.reset_coords(drop=True).load().astype(float)
    seen = cube.where(~clouds(cube.shape, 0))
    gaps = (cube.notnull() & seen.isnull() & seen.notnull().any(cube.dims[0])).values
    model, seconds = cpu_timed(DKRR().fit, seen.coords, seen)
    guess = model.predict(seen.coords, where=seen.copy(data=gaps)).transpose(*cube.dims)
    fills = guess.values, eof_fill(seen.values), fill_in_time(seen.values)
    ours, eof, in_time = (rmse(fill[gaps], cube.values[gaps]) for fill in fills)
    (reported,) = model.report_["held_out_rmse"]["gaps"].values()
    print(
        f"{name}: {ours:.4g} in {seconds:.0f} s of CPU, reporting {reported:.4g}; "
        f"EOF {eof:.4g}; in time {in_time:.4g}"
    )
    verdict("  error over the better one's", ours / min(eof, in_time), at_most=1)


def seen_cubes():
    """Those that were looked at while the rules were being worked out."""
    fill_cube("A1B air temperature", iris("A1B_north_america.nc", "air_temperature")[:120])
    fill_cube("OSTIA sea temperature", iris("ostia_monthly.nc", "surface_temperature"))
    fill_cube("COADS sea temperature", ferret("coads_climatology", "SST"))


def unseen_cubes():
    fill_cube("E1 air temperature", iris("E1_north_america.nc", "air_temperature")[-60:])
    fill_cube("Navy zonal wind", ferret("monthly_navy_winds", "UWND")[:36, 20:60, :72])
    fill_cube("COADS pressure", ferret("coads_climatology", "SLP"))
    fill_cube("Latent heat flux", ferret("esku_heat_budget", "FLH"))


def local_rbf(X, y, queries):
    return RBFInterpolator(X, y, neighbors=50, kernel="linear", smoothing=1e-9)(queries)


def spline(X, y, queries):
    """Verde's biharmonic spline, with the damping that best predicts a fifth of the rows."""
    import verde

    def fitted(damping, rows):
        return verde.Spline(damping=damping).fit(tuple(X[rows].T), y[rows])

    held = np.arange(len(y)) % 5 == 0
    damping = min(
        (1e-10, 1e-7, 1e-4, 1e-1),
        key=lambda each: rmse(fitted(each, ~held).predict(tuple(X[held].T)), y[held]),
    )
    return fitted(damping, slice(None)).predict(tuple(queries.T))


def vecchia(X, y, queries):
    """GPBoost's Gaussian process, with its default Matérn-3/2 kernel and a constant mean."""
    import gpboost

    model = gpboost.GPModel(gp_coords=X, gp_approx="vecchia", num_parallel_threads=1)
    model.fit(y, X=np.ones((len(y), 1)))
    return model.predict(gp_coords_pred=queries, X_pred=np.ones((len(queries), 1)))["mu"]


def grid_points(name, X, y, queries, truth, groups=None):
    """Each contestant gets the same random rows, of which the spline takes few."""
    rng = np.random.default_rng(0)
    rows, probes = (rng.permutation(len(each))[:POINTS] for each in (y, truth))
    problem, groups = (X[rows], y[rows], queries[probes]), None if groups is None else groups[rows]

    def ours(X, y, queries):
        return DKRR().fit(X, y, groups=groups).predict(queries)

    errors = []
    for contestant in ours, local_rbf, spline, vecchia:
        guess, seconds = cpu_timed(contestant, *problem)
        errors.append(rmse(guess, truth[probes]))
        print(f"{name}, {contestant.__name__}: {errors[-1]:.4g} in {seconds:.1f} s of CPU")
    verdict("  error over the best other's", errors[0] / min(errors[1:]), at_most=1)


def points():
    relief = ferret("etopo5", "ROSE")[1400:1900, 2750:3250]
    grid_points("Relief", *datasets.at_random(*datasets.gridded(relief)))
    grid_points("Heaton's gaps", *datasets.heaton())
    sea = ferret("levitus_climatology", "TEMP")[5]
    grid_points("Sea temperature at 75 m", *datasets.at_random(*datasets.gridded(sea)))


def tracks():
    """A track ends where the next sounding is far away. Every fifth is held out."""
    frame = pd.read_parquet(DATA / "baja_bathymetry.parquet")
    X, y = frame[["longitude", "latitude"]].to_numpy(float), frame.bathymetry_m.to_numpy(float)
    track = np.cumsum(np.linalg.norm(np.diff(X, axis=0, prepend=X[:1]), axis=1) > 0.2)
    for fold in range(2):
        out = track % 5 == fold
        grid_points(f"Baja tracks, fold {fold}", X[~out], y[~out], X[out], y[out], track[~out])


def trends(draws=40):
    """How often a trend is found, and how often a named one's 95% interval holds the truth."""
    x = np.linspace(0, 1, 200)[:, None]
    far = np.sqrt(3) * abs(x - x.T)
    fields = {"random walk": np.minimum(x, x.T)}
    fields |= {f"width {w}": (1 + far / w) * np.exp(-far / w) for w in (0.02, 0.2)}
    for name, covariance in fields.items():
        factor = np.linalg.cholesky(covariance + 0.01 * np.eye(len(x)))
        series = np.random.default_rng(0).normal(size=(draws, len(x))) @ factor.T
        false, true = (
            sum(bool(DKRR().fit(x, y + slope * x[:, 0]).report_["trend"]) for y in series)
            for slope in (0, 10)
        )
        named = [DKRR(trend=[0]).fit(x, y).report_["trend"]["x0"] for y in series]
        held = sum(abs(each["slope"]) < 1.96 * each["standard_error"] for each in named)
        print(f"{name}, of {draws}: {false} false trends, {true} true ones, {held} intervals hold")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="verde|sklearn|scipy")
    run(seen_cubes, unseen_cubes, points, tracks, trends)
