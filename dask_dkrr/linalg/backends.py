"""Where the heavy arithmetic runs. The choice belongs to a computation, never to a model."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from . import cpu

T = TypeVar("T")
Backend = Any  # the module ``cpu``, or the package ``gpu``

DEVICES = ("cpu", "cuda")
FEWEST_ENTRIES = 2**20  # of a kernel matrix: less work is done before a GPU would have the rows

_chosen = ContextVar("device", default="cpu")


class NoGpuError(RuntimeError, ValueError):
    """A GPU was asked for where there is none."""


@contextmanager
def using(device: str) -> Iterator[None]:
    token = _chosen.set(device)
    try:
        yield
    finally:
        _chosen.reset(token)


def bound(function: Callable[..., T]) -> Callable[..., T]:
    """``function`` on the current device, in whichever thread or process it is called."""
    device = _chosen.get()
    return function if device == "cpu" else functools.partial(_call_on, device, function)


def _call_on(device: str, function: Callable[..., T], *arguments: Any) -> T:
    with using(device):
        return function(*arguments)


@functools.cache
def obstacle() -> str:
    """Why this process cannot use a GPU, with a remedy; empty if it can."""
    try:
        importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). Run pip install 'dask_dkrr[gpu]'"
    except RuntimeError as error:
        return f"CUDA finds none ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return ""


def for_work(entries: float) -> Backend:
    """The GPU, if it was chosen and this much work is worth sending; else the CPU.

    A client that has no GPU does its own small share of a cluster's fit on the CPU.
    """
    return cpu if _chosen.get() == "cpu" or entries < FEWEST_ENTRIES or obstacle() else _gpu()


def holding(array: Any) -> Backend:
    """The backend in whose memory the array is."""
    return _gpu() if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())) else cpu


@contextmanager
def step(entries: float, held: Any = None) -> Iterator[Backend]:
    """The backend for work on whole matrices: that of the array ``held``, unless it is the CPU.

    A GPU takes one such step at a time, and its matrices are touched only within one.
    """
    on = for_work(entries) if holding(held) is cpu else holding(held)
    with on.step():
        yield on


def fetched(array: Any) -> Any:
    """A copy on the host of an array on the GPU; anything else as it is."""
    return array if holding(array) is cpu else array.get()


def release() -> None:
    """Give back the memory that this process keeps on the GPU for its next use."""
    if gpu := sys.modules.get(f"{__package__}.gpu"):
        gpu.release()


def _gpu() -> Backend:
    return importlib.import_module(".gpu", __package__)  # CuPy is optional
