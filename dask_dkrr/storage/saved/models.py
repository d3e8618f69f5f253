"""Saved models: a Zarr group of parts, whose attributes name the part at the top.

Parts get fresh names and the attributes are replaced last, in one write. So at every moment the
group holds either the whole of the old model or the whole of the new one. Saves to one path take
turns, since each removes the parts that its own model does not need.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .. import folders
from ..claims import CLAIM, alone_in
from ..folders import ZARR_METADATA as METADATA
from ..parts import PREFIX, DamagedModelError, Stored, write_part

FORMAT = "dask_dkrr"
FORMAT_VERSION = 2


def check_destination(path: folders.PathLike, overwrite: bool) -> None:
    """Refuse to write where that would replace anything but a model, or a model unasked."""
    url = folders.locate(path)
    names = folders.entries(url)  # first, as another save may end between the two looks
    if _attributes(url) is not None:
        if not overwrite:
            raise FileExistsError(
                f"{url} already holds a model. Choose another path, or replace it with "
                "overwrite=True (--overwrite on the command line)."
            )
    elif not all(_is_ours(name) or folders.is_unique_name(name, CLAIM) for name in names):
        raise FileExistsError(
            f"{url} exists and is not a model, so it is never replaced. Choose another path."
        )
    folders.require_writable(url)


def save_model(path: folders.PathLike, model: Any, overwrite: bool) -> None:
    check_destination(path, overwrite)
    url = folders.locate(path)
    if "://" not in url and not folders.exists(url):
        with suppress(FileExistsError):  # another save has made the folder meanwhile
            with folders.new_folder(url) as draft:
                _write_into(draft, model)
            return
    with folders.writing_to(url), alone_in(url):
        check_destination(path, overwrite)
        _write_into(url, model)


def _write_into(url: str, model: Any) -> None:
    before, needed = _our_entries(url), set()

    def adopt(part: Stored[Any]) -> Stored[Any]:
        if part.name in before:  # a model saved over itself goes on reading its parts
            replace(part, folder=url).load(adopt)
        else:
            part = write_part(url, part.load(), adopt)
        needed.add(part.name)
        return part

    try:
        top = write_part(url, model, adopt)
        needed.add(top.name)
        attributes = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "model": top.name,
            "needs_kernel": top.function is not None,
        }
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        folders.write_file(f"{url}/{METADATA}", json.dumps(group, indent=2).encode())
    finally:
        # An interrupt may come just after the last write, so ask the folder which model it holds.
        saved = (_attributes(url) or {}).get("model") in needed
        for name in before - needed if saved else _our_entries(url) - before:
            folders.discard(f"{url}/{name}")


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
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"The model at {url} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade dask_dkrr to open this newer format."
        )
    if version not in range(1, 1 + FORMAT_VERSION) or {"model", "needs_kernel"} - set(attributes):
        raise DamagedModelError.at(url, "its attributes are incomplete")
    if function is not None and not (attributes["needs_kernel"] and callable(function)):
        raise ValueError(
            "kernel is only for passing again the callable that a model was fitted with. "
            + ("Give that callable." if attributes["needs_kernel"] else "Leave it out.")
        )
    return Stored(url, attributes["model"], 0, function).load(_verified)


def _verified(part: Stored[Any]) -> Stored[Any]:
    part.load(_verified)
    return part


def _attributes(url: str) -> dict[str, Any] | None:
    """The attributes of the model at ``url``, or None if it holds none."""
    try:
        group = json.loads(folders.read_file(f"{url}/{METADATA}"))
        return group["attributes"] if group["attributes"]["format"] == FORMAT else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


def _our_entries(url: str) -> set[str]:
    return set(filter(_is_ours, folders.entries(url)))


def _is_ours(name: str) -> bool:
    """Whether this is a part, or what is left of a save that was killed."""
    return folders.is_unique_name(name, PREFIX) or folders.is_unique_name(name, METADATA)
