"""Where input lies: a path, a URL or a pattern, and the file system that reaches it."""

import glob
import math
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import fsspec
from dask.utils import natural_sort_key
from zarr.storage import FsspecStore, LocalStore

from ..storage import folders
from ..storage.resuming import session
from ..storage.workspace import Workspace


class Place:
    def __init__(self, path: str, options: Mapping[str, Any] | None = None) -> None:
        self.path, self.url = path, folders.locate(path)
        self.is_local = "://" not in self.url
        self.on_web = self.url.startswith(("http://", "https://"))
        self._options = {} if self.is_local else dict(options or {})
        self.system, self.inner_path = fsspec.core.url_to_fs(self.url, **self._options)

    def has(self, name: str = "") -> bool:
        self.system.invalidate_cache(self.inner_path)
        return self.system.exists(f"{self.inner_path}/{name}".rstrip("/"))

    @property
    def is_zarr(self) -> bool:
        # After a query, a longer path would still name the same file.
        return not (self.on_web and "?" in self.url) and any(
            map(self.has, ("zarr.json", ".zgroup"))
        )

    def matches(self) -> list["Place"]:
        """The place itself, or what its pattern finds, in natural order."""
        if self.has() or self.is_zarr:
            return [self]
        is_pattern = glob.has_magic(self.url) and not self.on_web
        found = sorted(
            self.system.glob(self.inner_path) if is_pattern else (), key=natural_sort_key
        )
        if not found:
            access = "" if self.is_local else ", and any --storage-options that it needs"
            raise FileNotFoundError(
                f"There is no file or store at {self.path}. Check the path{access}."
            )
        paths = found if self.is_local else map(self.system.unstrip_protocol, found)
        return [Place(path, self._options) for path in paths]

    def zarr_store(self) -> Any:
        if self.is_local:
            return LocalStore(self.url, read_only=True)
        return FsspecStore.from_url(self.url, self._options, read_only=True)

    def downloaded(self, workdir: str | None, cleanup: ExitStack) -> "Place":
        """A copy of the file under the same name, on a disk that workers see, until ``cleanup``."""
        if self.is_local:
            return self
        workdir = workdir or getattr(session.get(), "root", None)
        workspace = Workspace(None if "://" in str(workdir) else workdir, 0)
        folder = Path(str(cleanup.enter_context(workspace).scratch(math.inf)))
        copy = Place(str(folder / Path(self.url.partition("?")[0]).name))
        # Not every web server can send a part of a file.
        streamed = {"block_size": 0} if self.on_web else {}
        with folders.writing_to(copy.url), self.system.open(self.inner_path, **streamed) as source:
            folder.mkdir(parents=True)
            with open(copy.url, "wb") as file:
                shutil.copyfileobj(source, file, 2**20)
        copy.path = self.path
        return copy
