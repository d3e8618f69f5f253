"""Keeps glibc from handing each block's memory back, only to fault it in again for the next.

That cannot be undone, so it is only for our own processes: the command, and workers that we start.
"""

import ctypes
import math
import platform
from typing import Any

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
LARGEST_REUSED_BYTES = 2**25
ROOMY_BYTES = 1.5e9  # a smaller worker would pause over the 100 MB or so that are then kept


def reuse_freed_memory() -> None:
    """Set the thresholds to the highest that glibc would reach by itself.

    It never raises them in a ``distributed`` worker, which starts with one of them set.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)


def dask_setup(worker: Any) -> None:
    """Dask calls this in the workers that preload the module."""
    if (worker.memory_manager.memory_limit or math.inf) >= ROOMY_BYTES:
        reuse_freed_memory()
