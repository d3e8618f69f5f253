"""Keeps BLAS from starting threads of its own while tasks already fill the cores."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the libraries are listed)
from threadpoolctl import ThreadpoolController


@functools.cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(counts: list[tuple[Any, int]]) -> None:
    for library, count in counts:
        library.set_num_threads(count)
        # Newer threadpoolctl ignores all other threads until the one that set a limit lets go.
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


class _Limit:
    """The limit is per process: the largest that is in force holds, within the user's own setting.

    After each call, BLAS's threads spin for a while on the cores that other work needs. So a fit
    holds it to one, and asks for more only around the few large factorisations.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._original: list[tuple[Any, int]] = []
        if hasattr(os, "register_at_fork"):  # the thread that holds the lock is not in the child
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    @contextmanager
    def __call__(self, most: int) -> Iterator[None]:
        with self._lock:
            if not self._limits:
                self._original = [(library, library.num_threads) for library in _libraries()]
            self._limits.append(most)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._limits.remove(most)
                self._apply()

    def _apply(self) -> None:
        _set([(each, min(n, max(self._limits, default=n))) for each, n in self._original if n > 1])


threads = _Limit()
