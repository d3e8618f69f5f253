"""One problem in each of the forms that users bring it in."""

import functools
from dataclasses import dataclass
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import xarray as xr
import zarr

from benchmarks.interfaces.common import new_path, observed, ridges, surface

ROWS = 1_000_000
CHUNK_ROWS = 125_000
LINE = 1000  # points in a line of the grid


@dataclass(frozen=True, eq=False)
class Problem:
    data: xr.Dataset
    features: list[str]
    targets: str | list[str]

    @functools.cached_property
    def table(self):
        return self.data.to_dataframe().reset_index(drop="row" in self.data.dims)

    def split(self, data):
        return data[self.features], data[self.targets]


@functools.cache
def field(rows):
    """The first rows of a grid of 1,000 by 1,000."""
    line = np.linspace(0, 1, LINE)
    axes = {"a": line[: rows // LINE], "b": line}
    X = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1).reshape(-1, 2)
    values = observed(surface(X)).reshape(-1, LINE)
    return Problem(xr.Dataset({"v": (tuple(axes), values)}, axes), list(axes), "v")


@functools.cache
def wide_table():
    X, y, *_ = ridges(ROWS, 100, 20)
    features, targets = [f"x{j}" for j in range(100)], [f"y{j}" for j in range(20)]
    columns = zip(features + targets, [*X.T, *y.T], strict=True)
    data = xr.Dataset({name: ("row", values.astype(np.float32)) for name, values in columns})
    return Problem(data, features, targets)


def numpy_door(problem):
    return partial(tuple, [np.ascontiguousarray(part) for part in problem.split(problem.table)])


def pandas_door(problem):
    return partial(problem.split, problem.table)


def zarr_door(problem, chunk_rows=CHUNK_ROWS):
    paths = new_path("X.zarr"), new_path("y.zarr")
    for path, values in zip(paths, numpy_door(problem)(), strict=True):
        chunks = min(len(values), chunk_rows), *values.shape[1:]
        zarr.create_array(path, data=values, chunks=chunks)
    return lambda: [zarr.open_array(path, mode="r") for path in paths]


def dask_door(problem, chunk_rows):
    arrays = numpy_door(problem)()
    return partial(tuple, [da.from_array(a, (chunk_rows, *a.shape[1:])) for a in arrays])


@functools.cache
def zarr_file(problem):
    chunks = {"row": CHUNK_ROWS} if "row" in problem.data.dims else {"a": CHUNK_ROWS // LINE}
    problem.data.chunk(chunks).to_zarr(path := new_path("data.zarr"))
    return path


def xarray_door(problem):
    def read(path):
        data = xr.open_zarr(path)
        return problem.split(data) if "row" in data.dims else (data.v.coords, data.v)

    return partial(read, zarr_file(problem))


def dask_frame_door(problem):
    path = new_path("table.parquet")
    dd.from_pandas(problem.table, chunksize=CHUNK_ROWS).to_parquet(path)
    return lambda: problem.split(dd.read_parquet(path))


# Each writes a problem in its form, and gives a function that opens it as X and y.
DOORS = {
    "pandas": pandas_door,
    "Zarr": zarr_door,
    "xarray on Zarr": xarray_door,
    "Dask frame on Parquet": dask_frame_door,
}
