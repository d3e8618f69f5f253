"""Telling whether a NetCDF-3 file is whole. Its own library reads what is cut off as zeros."""

import math
import os
from typing import BinaryIO

_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_ITEM_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), 1))  # by the number of the type


def require_whole(path: str) -> None:
    """Anything but a local NetCDF-3 file passes."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        if (signature := file.read(4)) not in _SIGNATURES:
            return
        try:
            whole = _end_of_data(file, signature[3]) <= os.path.getsize(path)
        except (EOFError, LookupError):
            whole = False
    if not whole:
        raise ValueError(
            f"{path} is cut short: it ends before the data that its header lists. "
            "Download or write it again."
        )


def _end_of_data(file: BinaryIO, version: int) -> int:
    width = 8 if version == 5 else 4

    def number(size: int = width) -> int:
        if len(raw := file.read(size)) < size:
            raise EOFError
        return int.from_bytes(raw, signed=True)

    def skip(item_bytes: int = 1) -> None:
        file.seek(_padded(number() * item_bytes), os.SEEK_CUR)

    def entries() -> range:
        number(4)  # says what kind of list follows
        return range(number())

    def skip_attributes() -> None:
        for _ in entries():
            skip()
            skip(_ITEM_BYTES[number(4)])

    records, lengths = number(), []
    for _ in entries():
        skip()
        lengths.append(number())
    skip_attributes()
    ends, slabs = [0], []
    for _ in entries():
        skip()
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _ITEM_BYTES[number(4)] * math.prod(filter(None, shape))
        number()  # the size again, which overflows for large variables
        end = number(4 if version == 1 else 8) + size
        if 0 in shape:  # the length of the unlimited dimension
            slabs.append((end, size))
        else:
            ends.append(end)
    record = sum(_padded(size) if len(slabs) > 1 else size for _, size in slabs)
    return max(ends + [end + (records - 1) * record for end, _ in slabs if records > 0])


def _padded(size: int) -> int:
    return size + -size % 4
