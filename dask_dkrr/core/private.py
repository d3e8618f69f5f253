"""All that we use of other libraries' private parts, as they have no public equivalent.

``tests/core/test_private.py`` checks each, on the lowest and the newest versions that we allow.
Nothing is imported before its first use, so any layer may come here.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

HOMES = {
    "collections_to_expr": "dask.base",  # optimises frames together, and leaves them uncomputed
    "get_scheduler": "dask.base",
    "old_to_new": "dask.array.rechunk",
    "FunctionCache": "numba.core.caching",
    "cgutils": "numba.core",
    "global_compiler_lock": "numba.core.compiler_lock",
    "populate_array": "numba.np.arrayobj",
    "ZarrArrayWrapper": "xarray.backends.zarr",
    "lazy_elemwise_func": "xarray.coding.common",
    "BatchedCodecPipeline": "zarr.core.codec_pipeline",
}

DATA_PRODUCER = "_data_producer"  # a Dask task with this option is queued, as a reader is
REFERENCE_COUNTS = "_nrt"  # without this option, a numba function cannot allocate


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(HOMES[name]), name)


def set_cache(loop: Any, cache: Any) -> None:
    """As numba's ``cache=True``, with a ``FunctionCache`` of our choice."""
    loop._cache = cache


def array_value(array: Any) -> Any:
    """The LLVM value of an array that numba's ``make_array`` gave."""
    return array._getvalue()


def worker_threads(worker: Any) -> int:
    return worker.state.nthreads


def job_names(cluster: Any) -> set[str]:
    """Of the jobs that a cluster has been asked for, whether or not they run."""
    return set(cluster.worker_spec)


def watch_tasks(futures: Sequence[Any], report: Callable[[int, int], None]) -> None:
    """Call ``report(done, total)`` until the futures and all that they depend on have ended."""
    bars = importlib.import_module("distributed.diagnostics.progressbar")

    class Feed(bars.TextProgressBar):  # type: ignore[name-defined]
        def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
            report(all - remaining, all)

        def _draw_stop(self, **_: Any) -> None:
            pass

    Feed(futures, futures[0].client.scheduler.address)


def in_memory(variable: Any) -> bool:
    """Whether xarray has the variable's values at hand."""
    return variable._in_memory


def unread_data(variable: Any) -> Any:
    """What an xarray variable wraps. Its public ``data`` would read a whole file."""
    return variable._data


def is_lazy_wrapper(value: Any) -> bool:
    """Whether it is one of the layers in which xarray wraps an ``array`` to defer its work."""
    return type(value).__module__.startswith("xarray") and hasattr(value, "array")


def owner(coordinates: Any) -> Any:
    """The Dataset or DataArray that coordinates were taken from."""
    return coordinates._data


def labelled(variable: Any, coordinates: Any, name: str) -> Any:
    """A DataArray that shares these coordinates. xarray would check and copy each."""
    variables, indexes = dict(coordinates.variables), dict(coordinates.xindexes)
    xarray = importlib.import_module("xarray")
    return xarray.DataArray(variable, variables, name=name, indexes=indexes, fastpath=True)


def backend_path(backend: Any) -> Any:
    """What one of rioxarray's or xarray's backend arrays has opened; None if it does not say."""
    if hasattr(backend, "manager"):
        return getattr(backend.manager, "_args", [None])[0]
    return getattr(getattr(backend, "datastore", None), "_filename", None)


def store_of(group: Any, arrays: Mapping[str, Any]) -> Any:
    """Lets xarray decode Zarr arrays that are already open, in place of the group's own."""

    class Opened(importlib.import_module("xarray.backends").ZarrStore):  # type: ignore[misc]
        members = arrays

    return Opened(group, "r", use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2)


def set_pipeline(array: Any, pipeline: Any) -> None:
    """For one ``AsyncArray``. Zarr's own way to choose one is a setting that all threads share."""
    object.__setattr__(array, "codec_pipeline", pipeline)
