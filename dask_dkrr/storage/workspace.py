"""Where one fit keeps what does not stay in memory."""

import atexit
import functools
import os
import tempfile
from dataclasses import dataclass
from typing import TypeVar

from ..execution.resources import current_client
from . import folders
from .parts import Stored, write_part

T = TypeVar("T")

IN_MEMORY_BYTES = 2**26  # larger scratch and models go to disk


@dataclass(frozen=True)
class Shelf:
    """Takes a model's parts from the tasks that make them; with no folder they stay in memory."""

    folder: str | None = None

    def put(self, record: T) -> T | Stored[T]:
        return record if self.folder is None else write_part(self.folder, record)


class Workspace:
    """Scratch and model folders under ``workdir``, made only when something is written.

    Scratch is removed after success and kept after a failure. Without a ``workdir``, everything
    is in a temporary folder that lasts until the process exits.
    """

    def __init__(self, workdir: folders.PathLike | None, memory: int) -> None:
        self._root = _temporary_root(os.getpid()) if workdir is None else folders.locate(workdir)
        self._temporary = workdir is None
        self._in_memory_bytes = min(IN_MEMORY_BYTES, memory // 8)
        self._scratch = f"{self._root}/{folders.unique_name('scratch')}"
        self._used = False

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._used and (failure is None or self._temporary):
            folders.remove(self._scratch)

    def spills(self, nbytes: float) -> bool:
        return nbytes > self._in_memory_bytes

    def scratch(self, nbytes: float) -> str | None:
        """A new folder for this many bytes, or None if they can stay in memory."""
        if not self.spills(nbytes):
            return None
        self._open()
        return f"{self._scratch}/{folders.unique_name('rows')}"

    def shelf(self, nbytes: float) -> Shelf:
        if not self.spills(nbytes):
            return Shelf()
        self._open()
        return Shelf(f"{self._root}/{folders.unique_name('model')}")

    def check_shared(self) -> None:
        """Fail now if the workers cannot see the folder, leaving nothing in it."""
        if current_client():
            self._open()
            folders.remove(self._scratch)
            self._used = False

    def _open(self) -> None:
        if self._used:
            return
        if self._temporary:
            os.makedirs(self._root, mode=0o700, exist_ok=True)
        folders.write_file(f"{self._scratch}/probe", b"")
        try:
            folders.require_shared(f"{self._scratch}/probe", self._root, "Set workdir to")
        except OSError:
            folders.remove(self._scratch)
            raise
        self._used = True


@functools.cache
def _temporary_root(process: int) -> str:
    root = os.path.join(tempfile.gettempdir(), folders.unique_name("dask_dkrr"))
    atexit.register(lambda: folders.remove(root) if os.getpid() == process else None)
    return root
