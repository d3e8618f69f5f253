"""Telling formats apart, and opening a file of any of them."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ..storage import folders
from .formats.netcdf import open_netcdf
from .formats.parquet import Parquet
from .formats.zarr_groups import open_zarr
from .places import Place
from .source import Reading, Source

ENDINGS = {
    "zarr": (".zarr",),
    "netcdf": (".nc", ".nc4", ".cdf", ".netcdf"),
    "parquet": (".parquet", ".pq", ".parq"),
    "csv": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"),
    "geotiff": (".tif", ".tiff"),
}
_NEEDS = {"netcdf": ("NetCDF", "netCDF4", "io"), "geotiff": ("GeoTIFF", "rioxarray", "geo")}


def format_of(path: str) -> str:
    """The format that a path's ending names; one with no ending is a Zarr store."""
    url = folders.locate(path)
    name = (url.partition("?")[0] if url.startswith("http") else url).rsplit("/", 1)[-1].lower()
    kinds = [kind for kind, endings in ENDINGS.items() if name.endswith(endings)]
    if not kinds and "." in name:
        raise ValueError(
            f"The ending of {path} names no known format. Use .zarr, .nc, .tif, .parquet or .csv."
        )
    for title, package, extra in (_NEEDS[kind] for kind in kinds if kind in _NEEDS):
        if not importlib.util.find_spec(package):
            raise ValueError(
                f"{title} files need the {package} package: pip install 'dask_dkrr[{extra}]'."
            )
    return kinds[0] if kinds else "zarr"


@contextmanager
def open_file(paths: Sequence[str], reading: Reading) -> Iterator[Source]:
    """One source of all the files that these paths or patterns name."""
    places = [found for path in paths for found in Place(path, reading.storage_options).matches()]
    path = paths[0] if len(paths) == 1 else f"{paths[0]} to {paths[-1]}"
    kind, *others = {"zarr" if place.is_zarr else format_of(place.path) for place in places}
    if others or (len(places) > 1 and kind not in ("netcdf", "parquet")):
        raise ValueError(
            f"{path} names {len(places)} files, and only NetCDF files or Parquet files can be "
            "joined. Give one, or convert each first."
        )
    source: Source
    with ExitStack() as cleanup:
        if kind in ("netcdf", "geotiff") or (kind != "zarr" and any(p.on_web for p in places)):
            places = [place.downloaded(reading.workdir, cleanup) for place in places]
        match kind:
            case "zarr":
                source = open_zarr(places[0], reading)
            case "netcdf":
                source = open_netcdf(path, places, reading, cleanup)
            case "parquet":
                source = Parquet(*places)
            case "geotiff":
                from .formats.geotiff import open_geotiff  # its packages are optional

                source = open_geotiff(places[0], cleanup)
            case _:
                from .formats.csv.reading import Csv  # only CSV files wait for DuckDB to load

                source = Csv(places[0], reading, cleanup)
        source.categories = [*source.categories, *source.find(reading.categories)]
        yield source
