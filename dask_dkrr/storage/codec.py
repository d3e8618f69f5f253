"""Records to JSON and back. Keys that start with ``$`` mark what JSON has no type for."""

import dataclasses
import datetime
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core.record import KINDS, TAGS
from ..linalg import backends
from .upgrades import from_format_1

INLINE_ELEMENTS = 64
NUMBERS = "biufc"  # the only kinds of array that are stored as bytes outside the JSON


def encode(
    value: Any, put_aside: Callable[[Any], Any], also: Callable[[Any], bool] = lambda _: False
) -> Any:
    """``value`` as JSON.

    ``put_aside`` stores and names large arrays, unknown objects, and what ``also`` is true of.
    """

    def walk(item: Any) -> Any:
        match item := backends.fetched(item):
            case _ if also(item):
                pass
            case _ if type(item) in TAGS:
                return {"$tag": TAGS[type(item)]} | walk(_fields(item))
            case np.datetime64() | np.timedelta64() | np.bytes_():
                return {"$scalar": walk(np.asarray(item))}
            case bytes():
                return walk(np.bytes_(item))
            case datetime.timedelta():
                return walk(getattr(item, "asm8", np.timedelta64(item)))  # pandas has nanoseconds
            case np.generic():
                return walk(item.item())
            case float() if not math.isfinite(item):
                return {"$float": str(item)}
            case None | bool() | int() | float() | str():
                return item
            case os.PathLike():
                return os.fspath(item)
            case list() | range():
                return [walk(element) for element in item]
            case tuple():
                return {"$tuple": walk(list(item))}
            case Mapping() if all(isinstance(key, str) and key[:1] != "$" for key in item):
                return {key: walk(element) for key, element in item.items()}
            case Mapping():
                return {"$pairs": [walk(list(pair)) for pair in item.items()]}
            case np.ndarray() if item.size <= INLINE_ELEMENTS or item.dtype.kind not in NUMBERS:
                layout = {"dtype": item.dtype.str, "shape": list(item.shape)}
                if item.dtype.kind in "biufUO":
                    return {"$values": walk(item.ravel().tolist())} | layout
                return {"$hex": item.tobytes().hex()} | layout
            case _ if hasattr(item, "to_dict") and hasattr(item, "keys"):  # widths in a Series
                return walk(dict(item))
            case _ if hasattr(item, "__array__") and not isinstance(item, np.ndarray):
                return walk(np.asarray(item))
        return {"$aside": put_aside(item)}

    return walk(value)


def decode(description: Any, fetch: Callable[[Any], Any]) -> Any:
    """The inverse of :func:`encode`; ``fetch`` is the inverse of its ``put_aside``."""

    def walk(item: Any) -> Any:
        match item:
            case list():
                return [walk(element) for element in item]
            case {"$float": text}:
                return float(text)
            case {"$tuple": elements}:
                return tuple(walk(elements))
            case {"$pairs": pairs}:
                return dict(walk(pairs))
            case {"$values": values, "dtype": dtype, "shape": shape}:
                return np.array(walk(values), dtype).reshape(shape)
            case {"$hex": digits, "dtype": dtype, "shape": shape}:
                return np.frombuffer(bytearray.fromhex(digits), dtype).reshape(shape)
            case {"$scalar": array}:
                return walk(array)[()]
            case {"$tag": tag, **fields}:
                return _record(tag, walk(fields))
            case {"$record": name, **fields}:
                return walk(from_format_1(name, fields))
            case {"$aside": reference}:
                return fetch(reference)
            case dict():
                return {key: walk(element) for key, element in item.items()}
        return item

    return walk(description)


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """``value`` as it would be read back, with ``change`` applied to all that is put aside."""
    aside: list[Any] = []

    def put_aside(item: Any) -> int:
        aside.append(change(item))
        return len(aside) - 1

    return decode(encode(value, put_aside), aside.__getitem__)


def _fields(item: Any) -> dict[str, Any]:
    if isinstance(item, tuple):
        return item._asdict()  # type: ignore[attr-defined]
    return {f.name: getattr(item, f.name) for f in dataclasses.fields(item) if f.init}


def _record(tag: str, fields: dict[str, Any]) -> Any:
    try:
        return KINDS[tag](**fields)
    except (KeyError, TypeError) as error:
        raise ValueError(
            f"The model holds a {tag} that this release cannot read ({error}). "
            "Open it with the release of dask_dkrr that saved it, and first import any module of "
            "your own that defines a part of its kernel."
        ) from error
