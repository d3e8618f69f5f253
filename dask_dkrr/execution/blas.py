"""Keeps BLAS from starting threads of its own while tasks already fill the cores."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _lower(most: int) -> list[tuple[Any, int]]:
    """Limit the libraries that have more threads, and return what they had."""
    before = [(library, n) for library in _libraries() if (n := library.num_threads) > most]
    _set([(library, most) for library, _ in before])
    return before


def _set(counts: list[tuple[Any, int]]) -> None:
    for library, count in counts:
        library.set_num_threads(count)
        # Newer threadpoolctl ignores all other threads until the one that set a limit lets go.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _Limit:
    """The limit is per process, so the first thread in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._original: list[tuple[Any, int]] = []

    @contextmanager
    def __call__(self, most: int) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._original = _lower(most)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    _set(self._original)


threads = _Limit()


@contextmanager
def ceiling(most: int) -> Iterator[None]:
    """Keep work outside tasks within the cores that this process may use."""
    before = _lower(most)
    try:
        yield
    finally:
        _set(before)
