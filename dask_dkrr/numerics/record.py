"""The mark of what a model may be made of."""

from typing import ClassVar


class Record:
    """A dataclass of plain values, arrays and other records, which can be stored without pickles.

    The names of a record and of its fields are part of the model format.
    """

    kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls) -> None:
        Record.kinds[cls.__name__] = cls
