"""Folders on any file system that fsspec knows."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from ..execution.resources import current_client

PathLike = str | os.PathLike[str]


def locate(path: PathLike) -> str:
    """A URL, or an absolute path that means the same on every worker."""
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


def filesystem(url: str) -> Any:
    return fsspec.core.url_to_fs(url)[0]


def exists(url: str) -> bool:
    system = filesystem(url)
    system.invalidate_cache(url)
    return system.exists(url)


def require_shared(probe: str, folder: str, remedy: str) -> None:
    """Fail unless every worker sees ``probe``, a file that was just written."""
    client = current_client()
    seen = list(client.run(exists, probe).values()) if client else []
    if not all(seen):
        raise OSError(
            f"{seen.count(False)} of {len(seen)} workers cannot see {folder}. "
            f"{remedy} a shared folder or URL that all workers see."
        )


def entries(url: str) -> list[str]:
    """The names in a folder, none if there is no such folder; a file is its own entry."""
    if not exists(url):
        return []
    return [name.rstrip("/").rsplit("/", 1)[-1] for name in filesystem(url).ls(url, detail=False)]


def remove(url: str) -> None:
    with suppress(FileNotFoundError):
        filesystem(url).rm(url, recursive=True)


def unique_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:16]}"


def write_file(url: str, *pieces: Any) -> None:
    """Write buffers to a file that appears whole or not at all."""
    system = filesystem(url)
    if "://" in url:  # object stores publish on close
        system.pipe_file(url, b"".join(pieces))
        return
    draft = unique_name(url)
    os.makedirs(os.path.dirname(url), exist_ok=True)
    with open(draft, "wb") as file:
        file.writelines(pieces)
    os.replace(draft, url)


def require_writable(url: str) -> None:
    """Fail now, and not after the work, if nothing can be written at this local path."""
    if "://" in url:
        return
    nearest = _nearest(url)
    if not os.path.isdir(nearest):
        raise NotADirectoryError(f"{nearest} is not a folder. Choose another path than {url}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"You may not write in {nearest}. Choose another path than {url}.")


def require_new(url: str) -> None:
    if entries(url):
        raise FileExistsError(f"{url} already exists. Choose another path, or remove it first.")
    require_writable(url)


@contextmanager
def new_folder(url: str) -> Iterator[str]:
    """Where to write a folder, or file, that must not exist yet. A failure leaves nothing behind.

    A local one gets its name only when it is complete.
    """
    require_new(url)
    draft = url
    if "://" not in url:
        url = os.path.realpath(url)
        name = unique_name(f"{os.path.basename(url)}.unfinished")
        draft = os.path.join(_nearest(os.path.dirname(url)), name)
    try:
        yield draft
        if draft != url:
            require_new(url)
            os.makedirs(os.path.dirname(url), exist_ok=True)
            with suppress(FileNotFoundError):
                os.rmdir(url)
            os.replace(draft, url)
    except BaseException:
        remove(draft)
        raise


def _nearest(path: str) -> str:
    """The path if it exists, or else its nearest ancestor that does."""
    return path if os.path.exists(path) else _nearest(os.path.dirname(path))
