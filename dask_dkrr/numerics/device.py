"""Where the heavy arithmetic runs. The choice belongs to a computation, never to a model."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from . import lapack
from .arrays import Matrix, Vector
from .loops import Profile

T = TypeVar("T")

DEVICES = ("cpu", "cuda")
FEWEST_ENTRIES = 2**20  # of a kernel matrix: less work is done before a GPU would have the rows

_chosen = ContextVar("device", default="cpu")


class NoGpuError(RuntimeError, ValueError):
    """A GPU was asked for where there is none."""


class Scaling(NamedTuple):
    """A kernel as the GPU takes it: the ``profile`` of the rows ``(x - origin) factors``."""

    origin: Vector
    factors: Vector
    profile: Profile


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


def gpu_for(entries: float) -> Any:
    """The package ``gpu``, if it was chosen and this much work is worth sending; else None.

    A client that has no GPU does its own small share of a cluster's fit on the CPU.
    """
    if _chosen.get() == "cpu" or entries < FEWEST_ENTRIES or obstacle():
        return None
    return _gpu()


def gpu_holding(array: Any) -> Any:
    """The package ``gpu`` if the array is in its memory; else None."""
    return _gpu() if isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ())) else None


def solver(matrix: Matrix) -> Any:
    """``lapack``, or its twin for a matrix that is on the GPU."""
    gpu = gpu_holding(matrix)
    return gpu.dense if gpu else lapack


def beside(matrix: Matrix, array: Any) -> Matrix:
    """``array``, in the same memory as ``matrix``."""
    gpu = gpu_holding(matrix)
    return gpu.upload(array) if gpu else array


def fetched(array: Any) -> Any:
    """A copy on the host of an array on the GPU; anything else as it is."""
    return array.get() if gpu_holding(array) else array


def _gpu() -> Any:
    return importlib.import_module(".gpu", __package__)  # CuPy is optional
