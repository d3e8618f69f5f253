"""Folders on any file system that fsspec knows."""

import errno
import glob
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from ..execution.resources import current_client

PathLike = str | os.PathLike[str]

UNFINISHED = ".unfinished"
_CREDENTIALS = re.compile(
    r"://[^/:@]*:[^@]*@|https?://[^/]*@|://.*[?&][\w-]*(sig|token|key)\w*=", re.IGNORECASE
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def locate(path: PathLike) -> str:
    """A URL, or an absolute path that means the same on every worker."""
    text = os.fspath(path).removeprefix("file://")
    if _CREDENTIALS.search(text):
        raise ValueError(
            "This URL holds credentials, which would end up in logs and messages. Put them in the "
            "environment or in the store's own configuration, such as ~/.aws/credentials."
        )
    return text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text))


def filesystem(url: str) -> Any:
    return fsspec.core.url_to_fs(url)[0]


def exists(url: str) -> bool:
    system = filesystem(url)
    system.invalidate_cache(url)
    return system.exists(url)


def is_visible(url: str) -> bool:
    try:
        return exists(url)
    except Exception:  # each kind of store has its own errors for lacking a route or a key
        return False


def require_shared(probe: str, folder: str, remedy: str) -> None:
    """Fail unless every worker sees ``probe``, a file that was just written."""
    client = current_client()
    # A worker that dies meanwhile answers with an error, which says nothing of the folder.
    seen = list(client.run(is_visible, probe, on_error="return").values()) if client else []
    if False in seen:
        raise OSError(
            f"{seen.count(False)} of {len(seen)} workers cannot see {folder}. "
            f"{remedy} a shared folder or URL that all workers see."
        )


def entries(url: str) -> list[str]:
    """The names in a folder, none if there is no such folder; a file is its own entry."""
    if not exists(url):
        return []
    try:
        paths = filesystem(url).ls(url, detail=False)
    except FileNotFoundError:  # another run has just cleared it
        return []
    return [path.rstrip("/").rsplit("/", 1)[-1] for path in paths]


def remove(url: str) -> None:
    system = filesystem(url)
    system.invalidate_cache()
    with suppress(FileNotFoundError):
        system.rm(url, recursive=True)


def discard(url: str) -> None:
    """Remove what is of no more use, if the store lets us: its failure must hide no other."""
    with suppress(Exception):
        remove(url)


def unique_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:16]}"


def is_unique_name(name: str, prefix: str) -> bool:
    """Whether :func:`unique_name` made this, or it is the draft of such a file."""
    return bool(re.fullmatch(f"{re.escape(prefix)}(-[0-9a-f]{{16}})+", name))


def write_file(url: str, *pieces: Any) -> None:
    """Write buffers to a file that appears whole or not at all."""
    if "://" in url:  # object stores publish on close
        with writing_to(url):
            filesystem(url).pipe_file(url, b"".join(pieces))
        return
    draft = unique_name(url)
    try:
        with writing_to(url):
            os.makedirs(os.path.dirname(url), exist_ok=True)
            with open(draft, "wb") as file:
                file.writelines(pieces)
            os.replace(draft, url)
    except BaseException:
        with suppress(OSError):
            os.remove(draft)
        raise


@contextmanager
def writing_to(url: str) -> Iterator[None]:
    """Say where, and what to do, if a write finds no room or no store."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise OSError(
                f"There is no room left to write {url}: {os.strerror(error.errno)}. "
                "Free some space or choose another place, and run again."
            ) from error
        if isinstance(error, FileNotFoundError) and "bucket" in str(error):
            raise FileNotFoundError(
                f"The bucket of {url} does not exist, or has vanished. Create it, and run again."
            ) from error
        raise


def require_writable(url: str) -> None:
    """Fail now, and not after the work, if nothing can be written at this path."""
    if "://" in url:
        if glob.has_magic(url):  # fsspec would remove all that it matches
            raise ValueError(
                f"{url} holds *, ? or [, and so reads as a pattern. Choose another URL."
            )
        return
    nearest = _nearest(url)
    if not os.path.isdir(nearest):
        raise NotADirectoryError(f"{nearest} is not a folder. Choose another path than {url}.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"You may not write in {nearest}. Choose another path than {url}.")


def require_new(url: str) -> None:
    names = entries(url)
    if names and UNFINISHED not in names:
        raise FileExistsError(f"{url} already exists. Choose another path, or remove it first.")
    require_writable(url)


@contextmanager
def new_folder(url: str) -> Iterator[str]:
    """Where to write a folder, or file, that must not exist yet. A failure leaves nothing behind.

    It gets its name only when it is complete.
    """
    require_new(url)
    local = "://" not in url
    url = os.path.realpath(url) if local else url
    parent, _, name = url.rpartition(os.sep if local else "/")
    draft = f"{_nearest(parent or os.sep) if local else parent}/{unique_name(name + UNFINISHED)}"
    try:
        with writing_to(url):
            yield draft
            require_new(url)
            (_rename if local else _copy)(draft, url)
    finally:
        discard(draft)


def _rename(draft: str, url: str) -> None:
    os.makedirs(os.path.dirname(url), exist_ok=True)
    try:
        with suppress(FileNotFoundError):
            os.rmdir(url)
        os.replace(draft, url)
    except OSError:
        require_new(url)  # another run may just have taken the name
        raise


def _copy(draft: str, url: str) -> None:
    """Object stores cannot rename. Zarr's metadata goes last, as nothing opens without it."""
    system, mark = filesystem(url), f"{url}/{UNFINISHED}"
    system.invalidate_cache()
    if system.isfile(draft):
        system.cp_file(draft, url)
        return
    remove(url)
    write_file(mark, b"")
    inside = draft.rpartition("/")[2] + "/"
    names = [path.partition(inside)[2] for path in system.find(draft)]
    for stage in range(3):
        some = [n for n in names if n.endswith("zarr.json") + (n == "zarr.json") == stage]
        if some:
            system.copy([f"{draft}/{n}" for n in some], [f"{url}/{n}" for n in some])
    remove(mark)


def _nearest(path: str) -> str:
    """The path if it exists, or else its nearest ancestor that does."""
    return path if os.path.exists(path) else _nearest(os.path.dirname(path))
