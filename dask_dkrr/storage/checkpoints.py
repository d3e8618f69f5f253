"""Results kept as files, each whole or absent, in the models' encoding.

A file holds a line of JSON, the bytes of the arrays that it names, and the CRC-32 of both.
"""

import functools
import io
import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.named import CallableKernel
from . import codec, folders
from .parts import Stored

PROBE = "probe"  # a file that shows a folder to be there, and to be the one that was meant


@dataclass(frozen=True)
class WorkFile:
    """A file in the workdir. A checkpoint that refers to it counts only while it is there."""

    url: str


class NoCheckpointError(OSError):
    """The checkpoint was never written, or it or a file that it refers to is damaged or gone."""


@dataclass(frozen=True)
class Checkpoints:
    """Named results in ``folder``, which may refer to other files under ``root``."""

    root: str
    folder: str
    function: Callable[..., Any] | None = None  # a callable kernel is never stored

    def once(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of this name if there is one; or else the function's, which is then kept."""
        try:
            return self.load(name)
        except NoCheckpointError:
            self.require_folder()
        result = function(*arguments)
        self.save(name, result)
        return result

    def make(self, name: str, function: Callable[..., Any], *arguments: Any) -> None:
        self.once(name, function, *arguments)

    def has(self, name: str) -> bool:
        try:
            self.load(name)
        except NoCheckpointError:
            return False
        return True

    def save(self, name: str, result: Any) -> None:
        arrays: list[Any] = []
        description = codec.encode(result, functools.partial(self._put_aside, arrays), _is_exact)
        pieces = [json.dumps(description).encode() + b"\n", *arrays]
        checksum = functools.reduce(lambda crc, piece: zlib.crc32(piece, crc), pieces, 0)
        self.require_folder()
        folders.write_file(f"{self.folder}/{name}", *pieces, checksum.to_bytes(4))

    def load(self, name: str) -> Any:
        url = f"{self.folder}/{name}"
        try:
            data = folders.read_file(url)
            if zlib.crc32(memoryview(data)[:-4]).to_bytes(4) != data[-4:]:
                raise ValueError("it fails its checksum")
            file = io.BytesIO(data)
            return codec.decode(json.loads(file.readline()), functools.partial(self._fetch, file))
        except (FileNotFoundError, ValueError, TypeError) as error:
            raise NoCheckpointError(
                f"The checkpoint {url} has vanished or is damaged ({error}). Run again."
            ) from error

    def is_there(self) -> bool:
        return folders.exists(f"{self.folder}/{PROBE}")

    def require_folder(self) -> None:
        if not self.is_there():
            raise OSError(
                f"The workdir {self.root} has vanished, or a worker cannot see it. "
                "Set workdir to a shared folder or URL that all workers see, and run again."
            )

    def _put_aside(self, arrays: list[Any], value: Any) -> dict[str, Any]:
        match value:
            case np.ndarray() | np.generic():
                order: Any = "F" if np.isfortran(np.asarray(value)) else "C"
                arrays.append(np.ravel(value, order).data)
                shape = value.shape if isinstance(value, np.ndarray) else None
                return {"dtype": value.dtype.str, "shape": shape, "order": order}
            case CallableKernel():
                return {"callable": "kernel"}
            case Stored():
                path, needs_kernel = self._relative(value.url), value.function is not None
                return {"part": path, "nbytes": value.nbytes, "needs_kernel": needs_kernel}
            case WorkFile():
                return {"file": self._relative(value.url)}
        raise TypeError(f"A {type(value).__name__} cannot be stored in a checkpoint.")

    def _fetch(self, file: io.BytesIO, reference: Any) -> Any:
        """Arrays are read in the order in which they were put aside."""
        match reference:
            case {"dtype": dtype, "shape": shape, "order": order} if _is_number(np.dtype(dtype)):
                array = np.empty(shape or (), dtype, order)
                if file.readinto(array.ravel("K").data) == array.nbytes:
                    return array[()] if shape is None else array
            case {"callable": "kernel"} if self.function:
                return CallableKernel(self.function, "checkpoint")  # the same in every run
            case {"part": path, "nbytes": nbytes, "needs_kernel": needs_kernel}:
                folder, _, name = self._absolute(path).rpartition("/")
                if folders.exists(f"{folder}/{name}/{folders.ZARR_METADATA}"):
                    return Stored(folder, name, nbytes, self.function if needs_kernel else None)
            case {"file": path} if folders.exists(self._absolute(path)):
                return WorkFile(self._absolute(path))
        raise ValueError(f"it refers to {reference}, which cannot be read")

    def _relative(self, url: str) -> str:
        return url.removeprefix(f"{self.root}/")

    def _absolute(self, path: str) -> str:
        if not re.fullmatch(r"[\w-]+(/[\w-]+)*", path):
            raise ValueError(f"{path} is outside the workdir")
        return f"{self.root}/{path}"


def _is_exact(value: Any) -> bool:
    """Whether JSON would lose a scalar's type or an array's order, which a resumed run needs."""
    numeric = isinstance(value, np.ndarray | np.generic) and _is_number(value.dtype)
    return numeric or isinstance(value, CallableKernel)


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in codec.NUMBERS
