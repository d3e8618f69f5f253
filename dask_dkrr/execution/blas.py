"""Keeps BLAS from starting threads of its own while tasks already fill the cores."""

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The limit is per process, so the first thread in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._original: Any = None

    @contextmanager
    def __call__(self, most: int) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                present = [library.num_threads for library in _libraries().lib_controllers]
                self._original = _libraries().limit(limits=min([most, *present]))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._original.restore_original_limits()


threads = _Limit()


def ceiling(most: int) -> AbstractContextManager[Any]:
    """Keep work outside tasks within the cores that this process may use."""
    too_many = any(library.num_threads > most for library in _libraries().lib_controllers)
    return _libraries().limit(limits=most) if too_many else nullcontext()
