"""Variables in NetCDF and GeoTIFF files, whose libraries do not name the file that they fail on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xarray.backends import BackendArray

from ...core.private import backend_path
from .netcdf3 import require_whole


class FileArray(BackendArray):
    """Reads from one of xarray's backends, whose file must be whole."""

    def __init__(self, backend: Any, path: str) -> None:
        require_whole(path)
        self.backend, self.path = backend, path
        self.shape, self.dtype = backend.shape, backend.dtype

    def __getitem__(self, key: Any) -> Any:
        with reading_from(self.path):
            return self.backend[key]


def file_of(backend: Any) -> str | None:
    """The path that an array of rioxarray's or xarray's own reads from, if it is such a one."""
    path = backend_path(backend) if isinstance(backend, BackendArray) else None
    return path if isinstance(path, str) else None


@contextmanager
def reading_from(path: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        raise OSError(
            f"{path} is damaged or out of reach ({error}). Restore it, and run again."
        ) from error
