"""Telling formats apart, and opening a file of any of them."""

import importlib.util
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...storage import folders
from ..tabular import require_names
from .arrays import open_netcdf, open_zarr
from .parquet import Parquet
from .source import Reading, Source

ENDINGS = {
    "zarr": (".zarr",),
    "netcdf": (".nc", ".nc4", ".cdf", ".netcdf"),
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"),
}


def format_of(path: str) -> str:
    """The format that a path's ending names; one with no ending is a Zarr store."""
    name = folders.locate(path).rsplit("/", 1)[-1].lower()
    kinds = [kind for kind, endings in ENDINGS.items() if name.endswith(endings)]
    if not kinds and "." in name:
        raise ValueError(
            f"The ending of {path} names no known format. Use .zarr, .nc, .parquet or .csv."
        )
    if kinds == ["netcdf"] and not importlib.util.find_spec("netCDF4"):
        raise ValueError("NetCDF files need the netCDF4 package: pip install 'dask_dkrr[io]'.")
    return kinds[0] if kinds else "zarr"


@contextmanager
def open_file(path: str, reading: Reading) -> Iterator[Source]:
    url = folders.locate(path)
    if not folders.exists(url):
        raise FileNotFoundError(f"There is no file or store at {path}. Check the path.")
    is_zarr = any(folders.exists(f"{url}/{name}") for name in ("zarr.json", ".zgroup"))
    source: Source
    with ExitStack() as cleanup:
        match "zarr" if is_zarr else format_of(path):
            case "zarr":
                source = open_zarr(path, reading)
            case "netcdf":
                source = open_netcdf(path, reading)
                cleanup.callback(source.data.close)
            case "parquet":
                source = Parquet(path)
            case _:
                from .csv.reading import Csv  # only CSV files wait for DuckDB to load

                source = Csv(path, reading, cleanup)
        require_names(reading.categories, source.names, path)
        source.categories = [*source.categories, *reading.categories]
        yield source
