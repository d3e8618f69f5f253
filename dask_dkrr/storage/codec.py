"""Records to JSON and back. Keys that start with ``$`` mark what JSON has no type for."""

import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from ..numerics.record import Record

INLINE_ELEMENTS = 64


def encode(value: Any, put_aside: Callable[[Any], Any]) -> Any:
    """``value`` as JSON; ``put_aside`` stores large arrays and other objects, and describes them."""

    def walk(item: Any) -> Any:
        match item:
            case np.generic():
                return walk(item.item())
            case float() if not math.isfinite(item):
                return {"$float": str(item)}
            case None | bool() | int() | float() | str():
                return item
            case os.PathLike():
                return os.fspath(item)
            case list():
                return [walk(element) for element in item]
            case tuple():
                return {"$tuple": walk(list(item))}
            case dict() if all(isinstance(key, str) and key[:1] != "$" for key in item):
                return {key: walk(element) for key, element in item.items()}
            case dict():
                return {"$pairs": [walk(list(pair)) for pair in item.items()]}
            case np.ndarray() if item.size <= INLINE_ELEMENTS:
                values = walk(item.ravel().tolist())
                return {"$values": values, "dtype": item.dtype.str, "shape": list(item.shape)}
            case Record():
                names = [field.name for field in dataclasses.fields(item)]  # type: ignore[arg-type]
                return {"$record": type(item).__name__} | {n: walk(getattr(item, n)) for n in names}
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
            case {"$record": kind, **fields}:
                return Record.kinds[kind](**walk(fields))
            case {"$aside": reference}:
                return fetch(reference)
            case dict():
                return {key: walk(element) for key, element in item.items()}
        return item

    return walk(description)
