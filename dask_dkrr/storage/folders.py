"""Folders on any file system that fsspec knows."""

import errno
import glob
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.core import url_to_fs

from ..execution.schedulers import current_client

PathLike = str | os.PathLike[str]

UNFINISHED = ".unfinished"
ZARR_METADATA = "zarr.json"
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss", "memory"}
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
    return url_to_fs(url)[0]


def has_folders(url: str) -> bool:
    """An object store has none, and would make a mistyped bucket if it were asked for one."""
    return _OBJECT_STORES.isdisjoint(re.findall(r"(\w+)://", url))


def exists(url: str) -> bool:
    """Ask about a file where possible: an object store has to make a listing to find a folder."""
    system, path = url_to_fs(url)
    system.invalidate_cache(path)
    return system.exists(path)


def read_file(url: str, start: int | None = None, end: int | None = None) -> bytes:
    system, path = url_to_fs(url)
    try:
        return system.cat_file(path, start=start, end=end)
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = url
        raise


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
    system, folder = url_to_fs(url)
    system.invalidate_cache(folder)
    try:
        paths = system.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return [url.rpartition("/")[2]] if has_folders(url) and system.isfile(folder) else []
    return [path.rstrip("/").rsplit("/", 1)[-1] for path in paths]


def remove(url: str) -> None:
    system, path = url_to_fs(url)
    system.invalidate_cache()
    with suppress(FileNotFoundError):
        system.rm(path, recursive=True)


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
    system, path = url_to_fs(url)
    with writing_to(url):
        if not has_folders(url):  # object stores publish on close
            system.pipe_file(path, b"".join(pieces))
            return
        draft = unique_name(path)
        try:
            _make_parent(system, path)
            with system.open(draft, "wb") as file:
                for piece in pieces:
                    file.write(memoryview(piece).cast("B") if len(piece) else b"")
            system.mv(draft, path)
        except BaseException:
            with suppress(Exception):
                system.rm_file(draft)
            raise


def _make_parent(system: Any, path: str) -> None:
    parent = path.rpartition("/")[0]
    try:
        system.makedirs(parent, exist_ok=True)
    except OSError:  # over a network that is several steps, and another task may have come between
        system.makedirs(parent, exist_ok=True)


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
    # The store may have refused to delete the mark of an output that was finished.
    if names and (UNFINISHED not in names or ZARR_METADATA in names):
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
            if not local and has_folders(url):
                _make_parent(*url_to_fs(draft))
            yield draft
            require_new(url)
            (_rename if local else _publish)(draft, url)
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


def _publish(draft: str, url: str) -> None:
    """Not every store can rename a folder. Zarr's metadata goes last: nothing opens without it."""
    (system, source), (_, target) = url_to_fs(draft), url_to_fs(url)

    def transfer(names: list[str]) -> None:
        if has_folders(url):
            for name in names:
                _make_parent(system, target + name)
                system.mv(source + name, target + name)
        elif names:
            system.copy([source + name for name in names], [target + name for name in names])

    system.invalidate_cache()
    if system.isfile(source):
        transfer([""])
        return
    remove(url)
    if entries(url):  # S3 can refuse a delete without an error
        raise PermissionError(f"An unfinished {url} cannot be removed. Choose another path.")
    write_file(f"{url}/{UNFINISHED}", b"")
    inside = source.rpartition("/")[2]
    names = [path.partition(inside)[2] for path in system.find(source)]
    stages = {name: name.endswith(ZARR_METADATA) + (name[1:] == ZARR_METADATA) for name in names}
    for stage in range(3):
        transfer([name for name in names if stages[name] == stage])
    discard(f"{url}/{UNFINISHED}")


def _nearest(path: str) -> str:
    """The path if it exists, or else its nearest ancestor that does."""
    return path if os.path.exists(path) else _nearest(os.path.dirname(path))
