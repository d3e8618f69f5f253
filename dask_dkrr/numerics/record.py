"""The mark of what a model may be made of."""

from functools import cached_property
from typing import Any, ClassVar


class Record:
    """A dataclass of plain values, arrays and other records, which can be stored without pickles.

    The names of a record and of its fields are part of the model format.
    """

    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        Record.kinds[cls.__name__] = cls

    def __getstate__(self) -> dict[str, Any]:
        """What is cached can be made again, and may be large."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
