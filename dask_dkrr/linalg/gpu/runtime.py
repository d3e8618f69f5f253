"""Sharing one GPU, and a stated part of its memory, between the threads of a process."""

import collections
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy as cp

from ...core.arrays import Matrix
from ..cuda import THREADS, source

STEP_SHARE = 1 / 2  # of the card's memory, for whole matrices
LANE_SHARE = 1 / 4  # and for all that streams
LANES = 4  # streaming calls that use the GPU at once, whatever the number of threads
SLICE_BYTES = 2**23

Lane = tuple[Any, Any]  # two streams

step_pool, lane_pool = cp.cuda.MemoryPool(), cp.cuda.MemoryPool()
_stepping = threading.RLock()
_idle_lanes: queue.LifoQueue[Lane] = queue.LifoQueue()
for _ in range(LANES):
    _idle_lanes.put((cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)))


@functools.cache
def compiled(files: tuple[str, ...], name: str, *options: str, **constants: Any) -> Any:
    """A function of these files. CuPy caches it on disk."""
    return cp.RawKernel(source(files, **constants), name, ("--std=c++17", *options))


def blocks(count: int, each: int = THREADS) -> int:
    return -(-count // each)


@functools.cache
def processors() -> int:
    return cp.cuda.Device().attributes["MultiProcessorCount"]


@functools.cache
def card_bytes() -> int:
    return cp.cuda.Device().mem_info[1]


def lane_bytes() -> int:
    """The scratch memory of one lane: half of its share, as its rows need room too."""
    return int(LANE_SHARE * card_bytes() / LANES / 2)


def upload(array: Any, dtype: Any = None) -> Matrix:
    """Copy through pinned memory, without waiting for the copy to end."""
    return cp.asarray(array, dtype, order="C")


@contextmanager
def step() -> Iterator[None]:
    """Wait for the GPU's one place for whole matrices."""
    with _stepping, cp.cuda.Stream.null, _within(step_pool, STEP_SHARE):
        yield


@contextmanager
def lane() -> Iterator[Lane]:
    """Wait for a free lane. Its copies overlap the arithmetic of the others."""
    streams = _idle_lanes.get()
    try:
        with streams[0], _within(lane_pool, LANE_SHARE):
            yield streams
    finally:
        _idle_lanes.put(streams)


@contextmanager
def _within(pool: Any, share: float) -> Iterator[None]:
    pool.set_limit(size=int(share * card_bytes()))
    try:
        with cp.cuda.using_allocator(pool.malloc):
            yield
    except cp.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"This step needs more than its {share:.0%} of the GPU's {card_bytes() / 1e9:.0f} GB, "
            "or other programs hold that memory. Use a smaller n_basis, more partitions, or "
            "device='cpu'."
        ) from error


def release() -> None:
    for pool in (step_pool, lane_pool):
        pool.free_all_blocks()


def slices(rows: Matrix) -> list[slice]:
    step = max(1, SLICE_BYTES // (8 * rows.shape[1]))
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def streamed(
    streams: Lane, launch: Callable[[slice], Matrix], rows: Matrix
) -> Iterator[tuple[slice, Matrix]]:
    """Each slice of ``rows`` with its result. One slice is copied while another is worked on."""
    streams[0].synchronize()  # what all slices share is now there for both streams
    running: collections.deque[tuple[slice, Any, Any]] = collections.deque()

    def oldest() -> tuple[slice, Matrix]:
        some, result, stream = running.popleft()
        return some, result.get(stream)

    for some, stream in zip(slices(rows), itertools.cycle(streams)):
        with stream:
            running.append((some, launch(some), stream))
        if len(running) == len(streams):
            yield oldest()
    while running:
        yield oldest()
