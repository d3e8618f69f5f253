"""Writing Zarr groups on any file system."""

from typing import Any

import zarr
from zarr.storage import FsspecStore

from . import folders


class _StoreWithFolders(FsspecStore):
    """Zarr takes every URL for an object store, and makes no folders there."""

    async def set(self, key: str, value: Any, byte_range: Any = None) -> None:
        await self.fs._makedirs(f"{self.path}/{key}".rpartition("/")[0], exist_ok=True)
        await super().set(key, value, byte_range)


def writable(url: str) -> Any:
    """What to give Zarr or xarray as the store, to write at this path or URL."""
    return _StoreWithFolders.from_url(url) if "://" in url and folders.has_folders(url) else url


def new_group(url: str, attributes: dict[str, Any] | None = None) -> zarr.Group:
    return zarr.create_group(writable(url), attributes=attributes, zarr_format=3)
