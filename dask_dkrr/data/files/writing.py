"""Writing new files, which appear under their names only when they are complete."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
from dask.array.core import normalize_chunks

from ...execution.resources import Resources
from ...storage import folders
from .formats import format_of
from .parquet import write_parquet
from .source import Source

# How values are packed means the same in every format; chunks and compression do not.
_PORTABLE = {"dtype", "scale_factor", "add_offset", "_FillValue", "_Unsigned", "units", "calendar"}
_CHUNK_BYTES = 2**25
# A spreadsheet runs a cell that starts like this, unless it is a mere number or sign.
_FORMULA = r"^\s*[=+@-]"
_HARMLESS = r"^\s*[+−-]*([\d.,'’\s\x{a0}\x{202f}]*([eE][+-]?\d+)?|(?i:inf|infinity))\s*$"


def check_destination(path: str) -> None:
    url = folders.locate(path)
    if format_of(path) == "netcdf" and "://" in url:
        raise ValueError("NetCDF files are written to local paths only. Choose one, or use .zarr.")
    folders.require_new(url)


def holds_tables(path: str) -> bool:
    return format_of(path) in ("parquet", "csv")


def write_arrays(data: xr.Dataset, path: str, label: str) -> None:
    data = data.copy()
    for name, variable in data.variables.items():
        if name not in data.indexes:
            variable.data = _evenly_chunked(variable)
        variable.encoding = _portable(variable)
    with folders.new_folder(folders.locate(path)) as draft:
        if format_of(path) == "zarr":
            writing, probe = data.to_zarr(draft, compute=False, zarr_format=3), f"{draft}/zarr.json"
        else:
            writing, probe = data.to_netcdf(draft, engine="netcdf4", compute=False), draft
        folders.require_shared(probe, path, "Write to")
        resources = Resources.detect()
        # After a failure, running tasks must end before the draft goes, or they write it anew.
        with ThreadPoolExecutor(resources.threads) as pool, dask.config.set(pool=pool):
            resources.compute(label, writing)


def _portable(variable: xr.Variable) -> dict[str, Any]:
    if variable.dtype.kind in "OSUT" and "calendar" not in variable.encoding:
        return {}
    encoding = {key: value for key, value in variable.encoding.items() if key in _PORTABLE}
    if "missing_value" in variable.encoding:
        encoding.setdefault("_FillValue", np.ravel(variable.encoding["missing_value"])[0])
    return encoding


def _as_text(values: Any) -> Any:
    """Neither Zarr nor NetCDF has a missing text, other than the empty one."""
    return np.where(pd.isna(values), "", values).astype(np.dtypes.StringDType())


def _evenly_chunked(variable: xr.Variable) -> Any:
    """The values in chunks of one size, as Zarr needs them, and that follow those on disk."""
    if variable.chunks:
        values = variable.data.rechunk(tuple(max(*sizes, 1) for sizes in variable.chunks))
        is_text = variable.dtype.kind == "O"
        return values.map_blocks(_as_text, meta=_as_text(values._meta)) if is_text else values
    if variable.dtype.kind in "OT" or not (variable.ndim and variable.size):
        return variable.data
    preferred = variable.encoding.get("preferred_chunks", {})
    stored = tuple(preferred.get(dim, size) for dim, size in variable.sizes.items())
    chunks = normalize_chunks("auto", variable.shape, _CHUNK_BYTES, variable.dtype, stored)
    return variable.chunk(dict(zip(variable.dims, map(max, chunks), strict=True))).data


def write_table(batches: Iterator[pa.Table], path: str, like: Source) -> None:
    """Write Parquet, or text in the dialect of ``like``."""
    with folders.new_folder(folders.locate(path)) as draft:
        if format_of(path) == "parquet":
            write_parquet(batches, draft)
            return
        name = path.lower()
        delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else like.delimiter
        compression = "gzip" if name.endswith(".gz") else None
        first = next(batches)
        header = pa.table({name: [name] for name in first.column_names})
        with folders.filesystem(draft).open(draft, "wb", compression=compression) as file:
            for batch in itertools.chain([header, first], batches):
                cells = [_cells(column, delimiter, like.decimal) for column in batch.columns]
                lines = pc.binary_join_element_wise(*cells, delimiter).to_pylist()
                file.write("".join(f"{line}\n" for line in lines).encode())


def _cells(column: Any, delimiter: str, decimal: str) -> Any:
    """A column as it stands in a CSV file."""
    try:
        text = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(f"CSV cannot hold values of type {column.type}. Use .parquet.") from None
    if pa.types.is_floating(column.type):
        text = pc.replace_substring(text, ".", decimal)
    elif pa.types.is_timestamp(column.type):
        text = pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")
    else:
        matches = pc.match_substring_regex
        runs = pc.and_not(matches(text, _FORMULA), matches(text, _HARMLESS))
        text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Every usual delimiter, since the program that opens the file may split at another one.
    others = ",;\t".replace(decimal, "") + delimiter
    return pc.if_else(pc.match_substring_regex(text, f'["\r\n{others}]'), quoted, text)
