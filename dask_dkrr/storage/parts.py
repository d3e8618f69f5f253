"""Parts of a model: each is one Zarr group of arrays, read only when it is needed."""

import functools
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import zarr
from zarr.codecs import BytesCodec

from . import codec, folders
from .temporary import lease_on
from .zarr_writing import new_group

T = TypeVar("T")

PREFIX = "part"
CHUNK_BYTES = 2**26
RECENT_PARTS, LARGEST_KEPT_BYTES = 4, 2**25


class DamagedModelError(ValueError):
    """What is on disk is not what was saved."""

    @classmethod
    def at(cls, url: str, fault: str) -> "DamagedModelError":
        return cls(
            f"The model at {url} is incomplete or damaged: {fault}. "
            "Copy it again from its source, or fit it again."
        )


def checksum(description: Any) -> int:
    return zlib.crc32(json.dumps(description, sort_keys=True).encode())


@dataclass(frozen=True)
class Stored(Generic[T]):
    """A record that stays in ``folder/name`` until it is loaded."""

    folder: str
    name: str
    nbytes: int
    function: Callable[..., Any] | None = None  # a callable kernel is never stored

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and folders.is_unique_name(self.name, PREFIX)):
            raise DamagedModelError.at(self.folder, f"{self.name!r} is not the name of a part")
        # A temporary folder stays while any part in it is in use, be it by a lazy prediction.
        object.__setattr__(self, "_lease", lease_on(self.folder.rpartition("/")[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stored, (self.folder, self.name, self.nbytes, self.function)

    @property
    def url(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def recipe(self) -> tuple[Any, ...]:
        return self.name, self.function

    def load(self, open_part: Callable[["Stored[Any]"], Any] = lambda part: part) -> T:
        """Read and verify the record. Parts that it refers to go through ``open_part``."""
        attributes = self._read(lambda: _read_attributes(self.url))
        if checksum(attributes.get("record")) != attributes.get("crc32"):
            raise DamagedModelError.at(self.folder, f"the description in {self.name} has changed")

        def fetch(reference: dict[str, Any]) -> Any:
            if "array" in reference:
                return self._read(lambda: _read_array(self.url, **reference))
            if "part" in reference:
                name, nbytes = reference["part"], reference["nbytes"]
                return open_part(Stored(self.folder, name, nbytes, self.function))
            if self.function is None:
                raise ValueError(
                    "This model was fitted with a callable kernel, which is not stored. "
                    "Pass it again: load(path, kernel=...)."
                )
            return self.function

        return codec.decode(attributes["record"], fetch)

    def _read(self, read: Callable[[], Any]) -> Any:
        try:
            return read()
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError) as error:
            if not folders.exists(self.url):
                raise DamagedModelError(
                    f"The model at {self.folder} is incomplete: {self.name} is missing. A large "
                    "model reads its parts from there, so all workers must see that folder. If it "
                    "was moved or replaced, load it again; or else copy it again from its source."
                ) from error
            fault = f"{self.name} cannot be read ({error})"
            raise DamagedModelError.at(self.folder, fault) from error


class RecentParts:
    """Keeps the parts that were loaded last, for a caller who asks for a few rows at a time."""

    def __init__(self) -> None:
        self.load = functools.lru_cache(RECENT_PARTS)(lambda part: part.load())

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentParts, ()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _recent.set(self)
        try:
            yield
        finally:
            _recent.reset(token)


_recent: ContextVar[RecentParts | None] = ContextVar("recent", default=None)


def loaded(part: T | Stored[T]) -> T:
    if not isinstance(part, Stored):
        return part
    keepable = part.nbytes <= LARGEST_KEPT_BYTES and part.function is None  # it may have no hash
    return recent.load(part) if keepable and (recent := _recent.get()) else part.load()


def discard_parts(record: Any) -> None:
    """Remove the stored parts of a model that has been superseded."""
    aside: list[Any] = []
    codec.encode(record, aside.append)
    for part in aside:
        if isinstance(part, Stored):
            folders.discard(part.url)


def write_part(
    folder: str, record: T, adopt: Callable[[Stored[Any]], Stored[Any]] = lambda part: part
) -> Stored[T]:
    """Write a record as a new part. ``adopt`` brings the parts it refers to into ``folder``."""
    name, function = folders.unique_name(PREFIX), None
    arrays: dict[str, Any] = {}

    def put_aside(value: Any) -> dict[str, Any]:
        nonlocal function
        if isinstance(value, np.ndarray):
            array = f"array{len(arrays)}"
            arrays[array] = np.ascontiguousarray(value)
            return {"array": array, "crc32": zlib.crc32(arrays[array].data)}
        if isinstance(value, Stored):
            function = function or value.function
            return {"part": adopt(value).name, "nbytes": value.nbytes}
        if not callable(value):
            raise TypeError(f"A {type(value).__name__} cannot be stored in a model.")
        function = value
        return {"callable": "kernel"}

    description = codec.encode(record, put_aside)
    attributes = {"record": description, "crc32": checksum(description)}
    group = new_group(f"{folder}/{name}", attributes)
    for array, values in arrays.items():
        rows = min(len(values), max(1, CHUNK_BYTES // values[0].nbytes))
        group.create_array(
            array,
            data=values,
            chunks=(rows, *values.shape[1:]),
            compressors=None,
            config={"write_empty_chunks": True},
        )
    return Stored(folder, name, sum(values.nbytes for values in arrays.values()), function)


def _read_attributes(url: str) -> dict[str, Any]:
    return dict(json.loads(folders.read_file(f"{url}/{folders.ZARR_METADATA}"))["attributes"])


def _read_array(url: str, array: str, crc32: int) -> Any:
    if not re.fullmatch(r"array\d+", array):
        raise ValueError(f"{array!r} is not the name of an array")
    # Other formats and codecs can run code: Zarr 2 has a filter that unpickles.
    stored: Any = zarr.open_array(f"{url}/{array}", mode="r", zarr_format=3)
    plain = [type(each) for each in stored.metadata.codecs] == [BytesCodec]
    if not plain or stored.dtype.kind not in codec.NUMBERS:
        raise ValueError(f"{array} does not hold plain numbers")
    try:
        values = np.ascontiguousarray(stored[...])
    except ValueError as error:
        raise ValueError(f"a chunk of {array} has the wrong size") from error
    # Zarr reads a missing chunk as zeros, so only where there are zeros can one be missing.
    if not values.all() and stored.nchunks_initialized != stored.nchunks:
        raise ValueError(f"a chunk of {array} is missing")
    if zlib.crc32(values.data) != crc32:
        raise ValueError(f"{array} fails its checksum")
    return values
