"""Regions of a Zarr array, to be read by the task that wants their values."""

from dataclasses import dataclass
from typing import Any

import zarr


@dataclass(frozen=True)
class Unread:
    """A region of a Zarr array, which ``np.asarray`` reads."""

    array: zarr.Array[Any]
    selection: tuple[slice, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return read(self.array, self.selection)


def read(array: zarr.Array[Any], selection: tuple[slice, ...]) -> Any:
    return array[selection]
