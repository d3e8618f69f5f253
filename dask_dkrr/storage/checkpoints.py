"""Results kept as files, each whole or absent, which only this package's own types can be in."""

import dataclasses
import io
import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..numerics import device
from ..numerics.kernels import CallableKernel
from . import folders
from .parts import Stored

PROBE = "probe"  # a file that shows a folder to be there, and to be the one that was meant

_NUMPY = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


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
        file = io.BytesIO()
        _Writer(file, self.root).dump(result)
        self.require_folder()
        data = file.getbuffer()
        folders.write_file(f"{self.folder}/{name}", data, zlib.crc32(data).to_bytes(4))

    def load(self, name: str) -> Any:
        url = f"{self.folder}/{name}"
        try:
            data = folders.filesystem(url).cat_file(url)
            if zlib.crc32(memoryview(data)[:-4]).to_bytes(4) != data[-4:]:
                raise pickle.UnpicklingError("it fails its checksum")
            return _Reader(io.BytesIO(data), self).load()
        except (FileNotFoundError, pickle.UnpicklingError, EOFError, TypeError) as error:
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


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, root: str) -> None:
        super().__init__(file, protocol=5)
        self._prefix = f"{root}/"

    def persistent_id(self, value: Any) -> Any:
        match value:
            case CallableKernel():
                return ["kernel"]
            case Stored():
                return ["part", value.url, value.nbytes, value.function is not None]
            case str() if value.startswith(self._prefix):
                return ["file", value.removeprefix(self._prefix)]
        return None

    def reducer_override(self, value: Any) -> Any:
        if device.gpu_holding(value):
            return device.fetched(value).__reduce_ex__(5)
        if isinstance(value, type) or not dataclasses.is_dataclass(value):
            return NotImplemented
        fields = (field for field in dataclasses.fields(value) if field.init)  # and no caches
        return type(value), tuple(getattr(value, field.name) for field in fields)


class _Reader(pickle.Unpickler):
    """Others may be able to write in a workdir, so a checkpoint must not be able to run code."""

    def __init__(self, file: io.BytesIO, checkpoints: Checkpoints) -> None:
        super().__init__(file)
        self._root, self._function = checkpoints.root, checkpoints.function

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _NUMPY:
            return super().find_class(module, name)
        found: Any = super().find_class(module, name) if module.startswith("dask_dkrr.") else None
        ours = isinstance(found, type) and found.__module__ == module
        if ours and (dataclasses.is_dataclass(found) or issubclass(found, tuple | Warning)):
            return found
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case ["kernel"] if self._function:
                return CallableKernel(self._function, tag="checkpoint")
            case ["part", url, nbytes, has_function]:
                folder, _, name = url.rpartition("/")
                return Stored(folder, name, nbytes, self._function if has_function else None)
            case ["file", path] if folders.exists(f"{self._root}/{path}"):
                return f"{self._root}/{path}"
        raise pickle.UnpicklingError("what it refers to is gone")
