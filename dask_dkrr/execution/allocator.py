"""Keeps glibc from handing each block's memory back, only to fault it in again for the next."""

import ctypes
import functools
import math
import platform
import sys
from contextlib import suppress

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
LARGEST_REUSED_BYTES = 2**25
ROOMY_BYTES = 1.5e9  # a smaller worker would pause over the 100 MB or so that are then kept


@functools.cache
def reuse_freed_memory() -> None:
    """Set the thresholds to the highest that glibc would reach by itself.

    It never raises them in a ``distributed`` worker, which starts with one of them set.
    """
    if platform.libc_ver()[0] == "glibc" and _worker_limit() >= ROOMY_BYTES:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)


def _worker_limit() -> float:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # not on a worker
            return distributed.get_worker().memory_manager.memory_limit or math.inf
    return math.inf
