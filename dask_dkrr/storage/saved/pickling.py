"""Models for pickles, which may outlive any folder."""

from typing import Any, TypeVar

from dask.utils import format_bytes

from ...execution.resources import local_memory
from .. import codec
from ..parts import Stored

T = TypeVar("T")

COPIES = 3  # the parts, their pickle, and what is read from that


def self_contained(model: T) -> T:
    """The model with its stored parts in memory."""
    parts: list[Stored[Any]] = []
    codec.encode(model, lambda value: parts.append(value) if isinstance(value, Stored) else None)
    if COPIES * (nbytes := sum(part.nbytes for part in parts)) > local_memory():
        raise MemoryError(
            f"This model has {format_bytes(nbytes)} on disk, which is too much to pickle or copy "
            f"in {format_bytes(local_memory())} of memory. Use save and dask_dkrr.load instead."
        )
    return codec.rebuilt(model, _in_memory) if parts else model


def _in_memory(value: Any) -> Any:
    return value.load(_in_memory) if isinstance(value, Stored) else value
