"""numba's cache on disk, made safe against other releases, edits and full disks."""

import functools
import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .private import FunctionCache

_RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class LoopCache(FunctionCache):
    """A cache only saves time, so whatever goes wrong with it, the loop is compiled instead."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # numba names its files after the function, and itself watches only the function's file.
        function.__qualname__ += f"_{_digest(Path(inspect.getfile(function)))}"
        super().__init__(function)

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(Exception):
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


@functools.cache
def _digest(source: Path) -> str:
    """Of this file and all that it imports from its package, however indirectly."""
    files = [source]
    for file in files:
        files += sorted(_imports(file) - set(files))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]


@functools.cache
def _imports(source: Path) -> set[Path]:
    modules = []
    for dots, module, names in _RELATIVE_IMPORT.findall(source.read_text("utf-8")):
        home = source.parents[len(dots) - 1].joinpath(*module.split("."))
        modules += [home, *(home / name for name in re.findall(r"\w+", names))]
    files = (file for each in modules for file in (each.with_suffix(".py"), each / "__init__.py"))
    return set(filter(Path.is_file, files))
