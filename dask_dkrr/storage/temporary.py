"""Temporary folders that last as long as anything in this process refers to them."""

import os
import shutil
import weakref
from typing import Any

_leases: weakref.WeakValueDictionary[str, "Lease"] = weakref.WeakValueDictionary()


class Lease:
    """Makes a private folder, which is removed with this object, or else at exit."""

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self._folder, _leases[folder] = folder, self
        weakref.finalize(self, _remove, folder, os.getpid())

    def __reduce__(self) -> tuple[Any, ...]:
        return lease_on, (self._folder,)


def lease_on(folder: str) -> Lease | None:
    """What keeps this folder, if it is a temporary one of this process."""
    return _leases.get(folder)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)
