"""What Zarr, NetCDF and GeoTIFF files have in common: variables on a grid."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from ...execution.resources import Resources
from ...inputs.stored.packing import MARKS, PACKING, unpacked
from ..maps import mappings
from ..source import BATCH_ROWS, Reading, Source


class Arrays(Source):
    is_table = False

    def __init__(self, path: str, data: xr.Dataset) -> None:
        self.path, self.data = path, data
        self.names = [str(name) for name in data.variables]

    @property
    def data_names(self) -> list[str]:
        return [str(name) for name in self.data.data_vars]

    def dataset(self, names: Sequence[str]) -> xr.Dataset:
        return self.data[list(names)]

    def batches(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """One row for each point of the grid, with its coordinates first."""
        data = self.dataset(names)
        data = data.drop_vars(mappings(data))
        spans = [data[name].dims for name in data.data_vars] or [tuple(data.dims)]
        dims = max(spans, key=len)
        if any(set(span) - set(dims) for span in spans) or not dims:
            raise ValueError(
                f"The variables of {self.path} do not lie on one grid, so they make no table. "
                "Pick some that do with --variables."
            )
        columns = [*(dim for dim in dims if dim in data.coords), *data.coords, *data.data_vars]
        for region in _regions({dim: data.sizes[dim] for dim in dims}):
            (piece,) = Resources.detect().compute("Computing", data.isel(region))
            sizes = {dim: piece.sizes[dim] for dim in dims}
            yield pa.table({str(name): _column(piece.variables[name], sizes) for name in columns})


def _regions(sizes: dict[Any, int]) -> Iterator[dict[Any, slice]]:
    """Slabs whose rows follow one another."""
    shape = [max(size, 1) for size in sizes.values()]
    steps = [max(1, 4 * BATCH_ROWS // math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    runs = (
        [slice(start, start + step) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return (dict(zip(sizes, slices, strict=True)) for slices in itertools.product(*runs))


def _column(variable: xr.Variable, sizes: dict[Any, int]) -> pa.Array:
    if variable.dtype.kind == "O" and hasattr(next(variable.values.flat, None), "calendar"):
        variable = variable.astype(str)  # tables have no type for dates of other calendars
    values = variable.set_dims(sizes).values.ravel()
    return pa.array(values.astype(str) if values.dtype.kind == "S" else values, from_pandas=True)


def open_dataset(path: str, source: Any, reading: Reading, **options: Any) -> xr.Dataset:
    options |= {"decode_times": reading.decode_times, "decode_timedelta": False, "cache": False}
    try:
        return xr.open_dataset(source, **options)
    except ValueError as error:
        if "decode time" in f"{error} {error.__cause__}":
            raise ValueError(
                f"The times in {path} cannot be read as dates. "
                "Add --no-decode-times to use them as plain numbers."
            ) from error
        raise


def with_gaps(data: xr.Dataset) -> xr.Dataset:
    """The same variables with NaN for every kind of gap, and an encoding that can hold it."""
    changed = {}
    for name, variable in data.variables.items():
        if name in data.indexes or not (variable.ndim and variable.size):
            continue
        if "dtype" not in variable.encoding or variable.dtype.kind not in "iuf":
            continue
        masked = unpacked(data[name]).variable.copy(deep=False)
        encoding = masked.encoding
        if np.dtype(encoding["dtype"]).kind != "f" and MARKS.isdisjoint(encoding):
            # Whole numbers stay so, to the last digit, unless they do have gaps.
            (gappy,) = Resources.detect().compute("Checking", masked.chunk("auto").isnull().any())
            if not gappy:
                continue
            masked.encoding = {k: v for k, v in encoding.items() if k not in {"dtype", *PACKING}}
        changed[name] = masked
    return data.assign(changed)
