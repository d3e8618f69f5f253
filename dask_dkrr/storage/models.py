"""Saved models: a Zarr group of parts, whose attributes name the part at the top.

Parts get fresh names and the attributes are replaced last, in one write. So at every moment the
group holds either the whole of the old model or the whole of the new one.
"""

import json
from collections.abc import Callable
from typing import Any

from . import folders
from .parts import PREFIX, DamagedModelError, Stored, write_part

FORMAT = "dask_dkrr"
FORMAT_VERSION = 1
METADATA = "zarr.json"
IN_MEMORY_BYTES = 2**26  # a model's parts stay on disk if they add up to more


def check_destination(path: folders.PathLike, overwrite: bool) -> None:
    """Refuse to write where that would replace anything but a model, or a model unasked."""
    url = folders.locate(path)
    if _attributes(url) is not None:
        if not overwrite:
            raise FileExistsError(
                f"{url} already holds a model. Choose another path, or replace it with "
                "overwrite=True (--overwrite on the command line)."
            )
    elif not all(map(_is_ours, folders.entries(url))):
        raise FileExistsError(
            f"{url} exists and is not a model, so it is never replaced. Choose another path."
        )


def save_model(path: folders.PathLike, model: Any, overwrite: bool) -> None:
    check_destination(path, overwrite)
    url = folders.locate(path)
    existed, before = folders.exists(url), set(filter(_is_ours, folders.entries(url)))
    kept = set()

    def adopt(part: Stored[Any]) -> Stored[Any]:
        if part.folder != url:
            part = write_part(url, part.load())
        kept.add(part.name)
        return part

    try:
        top = write_part(url, model, adopt)
        attributes = {"format": FORMAT, "format_version": FORMAT_VERSION, "model": top.name}
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        folders.write_file(f"{url}/{METADATA}", json.dumps(group, indent=2).encode())
    except Exception:
        for name in set(filter(_is_ours, folders.entries(url))) - before:
            folders.remove(f"{url}/{name}")
        if not existed:
            folders.remove(url)
        raise
    for name in before - kept:
        folders.remove(f"{url}/{name}")


def load_model(path: folders.PathLike, function: Callable[..., Any] | None) -> Any:
    """The saved record, verified in full. ``function`` stands in for a callable kernel."""
    url = folders.locate(path)
    attributes = _attributes(url)
    if attributes is None:
        if not folders.exists(url):
            raise FileNotFoundError(f"There is no model at {url}. Check the path.")
        raise ValueError(
            f"{url} is not a finished dask_dkrr model. Give the path that a completed save or "
            "`dkrr fit --out` wrote."
        )
    version = attributes.get("format_version")
    if not isinstance(version, int) or "model" not in attributes:
        raise DamagedModelError(url, "its attributes are incomplete")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The model at {url} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade dask_dkrr to open this newer format."
        )
    room = IN_MEMORY_BYTES

    def open_part(part: Stored[Any]) -> Any:
        nonlocal room
        record, room = part.load(), room - part.nbytes
        return record if room >= 0 else part

    return Stored(url, attributes["model"], 0, function).load(open_part)


def _attributes(url: str) -> dict[str, Any] | None:
    """The attributes of the model at ``url``, or None if it holds none."""
    try:
        attributes = json.loads(folders.filesystem(url).cat_file(f"{url}/{METADATA}"))["attributes"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError):
        return None
    return attributes if attributes.get("format") == FORMAT else None


def _is_ours(name: str) -> bool:
    """Whether this is a part, or what is left of a save that was killed."""
    prefix, _, suffix = name.rpartition("-")
    return (
        prefix in (PREFIX, METADATA)
        and len(suffix) == 16
        and set(suffix) <= set("0123456789abcdef")
    )
