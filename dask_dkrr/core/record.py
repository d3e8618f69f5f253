"""What a model or a checkpoint may be made of."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

Kind = TypeVar("Kind", bound=type)

KINDS: dict[str, type] = {}
TAGS: dict[type, str] = {}


def record(tag: str) -> Callable[[Kind], Kind]:
    """Let a dataclass or named tuple be stored, if it holds plain values, arrays and records.

    The tag and the fields' names are part of the model format. The class's name and place are not.
    """

    def register(kind: Kind) -> Kind:
        if tag in KINDS and _home(KINDS[tag]) != _home(kind):  # a notebook may define it again
            raise ValueError(f"The tag {tag!r} belongs to {_home(KINDS[tag])}. Choose another.")
        KINDS[tag], TAGS[kind] = kind, tag
        if not (issubclass(kind, tuple) or "__getstate__" in vars(kind)):
            kind.__getstate__ = _without_caches  # type: ignore[method-assign]
        return kind

    return register


def _home(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _without_caches(self: Any) -> dict[str, Any]:
    """What is cached can be made again, and may be large."""
    return {
        name: value
        for name, value in vars(self).items()
        if not isinstance(getattr(type(self), name, None), cached_property)
    }
