"""Reading the user's Zarr stores."""

from typing import Any

from zarr.storage import FsspecStore, LocalStore, WrapperStore

_ROOT_FILES = ("zarr.json", ".zgroup")
_METADATA = (*_ROOT_FILES, ".zarray", ".zattrs", ".zmetadata")


class WatchedStore(WrapperStore[Any]):
    """Zarr reads a missing chunk as the fill value, even if all the store is gone. This refuses."""

    @classmethod
    def at(cls, url: str) -> "WatchedStore":
        return cls((FsspecStore.from_url if "://" in url else LocalStore)(url, read_only=True))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value = await super().get(key, prototype, byte_range)
        if value is not None or key.endswith(_METADATA):
            return value
        for name in _ROOT_FILES:
            if await super().get(name, prototype) is not None:
                return None
        raise FileNotFoundError(
            f"The store {self._store} has vanished, or a worker cannot see it. "
            "Restore it where all workers see it, and run again."
        )
