"""Keeps glibc from handing each block's memory back, only to fault it in again for the next."""

import ctypes
import functools
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
LARGEST_REUSED_BYTES = 2**25


@functools.cache
def reuse_freed_memory() -> None:
    """Set the thresholds to the highest that glibc would reach by itself.

    It never raises them in a ``distributed`` worker, which starts with one of them set.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)
