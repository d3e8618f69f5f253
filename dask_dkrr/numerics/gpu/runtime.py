"""Compiling CUDA sources, and sharing one GPU between the threads of a worker."""

import collections
import functools
import itertools
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from typing import Any

import cupy as cp

from ..arrays import Matrix
from ..loops import Profile

LANES = 4  # streaming calls that use the GPU at once, whatever the number of threads
SLICE_BYTES = 2**23
THREADS = 128  # in a block

_SIXTEENTHS = ", ".join(repr(2 ** (i / 16)) for i in range(16))

Lane = tuple[Any, Any]  # two streams

_idle_lanes: queue.LifoQueue[Lane] = queue.LifoQueue()
for _ in range(LANES):
    _idle_lanes.put((cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)))


@functools.cache
def compiled(sources: tuple[str, ...], name: str, *options: str, **constants: Any) -> Any:
    """A function of these files, with ``constants`` as macros. CuPy caches it on disk."""
    folder = resources.files(__package__)
    macros = [f"#define {key} {value}" for key, value in {**constants, "THREADS": THREADS}.items()]
    code = [folder.joinpath(file).read_text("utf-8") for file in ("common.cu", *sources)]
    return cp.RawKernel("\n".join([*macros, *code]), name, ("--std=c++17", *options))


def formula(profile: Profile) -> dict[str, Any]:
    """The constants of ``kernel_at`` in common.cu."""
    root, linear, quadratic = profile
    terms = {"LINEAR": float(linear), "QUADRATIC": float(quadratic)}
    return {"ROOT": int(root), "SIXTEENTHS": _SIXTEENTHS, **terms}


def blocks(count: int, each: int = THREADS) -> int:
    return -(-count // each)


@functools.cache
def processors() -> int:
    return cp.cuda.Device().attributes["MultiProcessorCount"]


@functools.cache
def lane_bytes() -> int:
    """The working memory of one lane."""
    return cp.cuda.Device().mem_info[1] // (4 * LANES)


def upload(array: Any, dtype: Any = None) -> Matrix:
    """Copy through pinned memory, without waiting for the copy to end."""
    return cp.asarray(array, dtype, order="C")


@contextmanager
def lane() -> Iterator[Lane]:
    """Wait for a free lane. Its copies overlap the arithmetic of the others."""
    streams = _idle_lanes.get()
    try:
        with streams[0]:
            yield streams
    finally:
        _idle_lanes.put(streams)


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
