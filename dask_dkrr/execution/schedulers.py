"""Which scheduler may run our tasks: the user's, unless waiting for it could never end."""

import contextvars
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import dask
import dask.system
import dask.threaded
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from ..core.private import get_scheduler

_pools = threading.local()
_inherited: weakref.WeakSet[Any] = weakref.WeakSet()  # clients whose threads a fork left behind
_importer = os.getpid()


class _Pool(ThreadPoolExecutor):
    """Its tasks see their caller's context, and so know if they are within a worker's task."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        return super().submit(contextvars.copy_context().run, function, *arguments, **options)


def on_threads(graph: Any, keys: Any, num_workers: int | None = None, **options: Any) -> Any:
    """Dask's threaded scheduler, with a pool that belongs to the calling thread and process.

    A shared pool may be full of tasks that wait for ours, and an inherited one has no threads.
    """
    threads = num_workers or dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    pools, name = vars(_pools), f"{threads} in {os.getpid()}"
    if name not in pools:
        pools[name] = _Pool(threads)
    try:
        return dask.threaded.get(graph, keys, pool=pools[name], **options)
    except BaseException:
        pools.pop(name).shutdown(cancel_futures=True)  # or tasks would write after the clean-up
        raise


def current_worker() -> Any:
    """The ``distributed.Worker`` in whose task this is called, or None."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


def current_client() -> Any:
    """The ``distributed.Client`` to compute on, or None.

    A task computes in place, as it holds one of the threads that its own tasks would need.
    """
    client = None if current_worker() else _client_of(get_scheduler())
    return None if client in _inherited else client


def local_scheduler(work: Sequence[Any] = ()) -> Callable[..., Any]:
    """What computes this work where there is no :func:`current_client`."""
    if current_worker():
        from distributed import get_client

        # Only the cluster has persisted data. Its ``get`` gives up the task's thread meanwhile.
        return get_client().get if _needs_futures(work) else on_threads
    chosen = get_scheduler()
    pooled = isinstance(dask.config.get("scheduler", None), ThreadPoolExecutor)
    usable = chosen not in (None, dask.threaded.get) and not pooled and not _client_of(chosen)
    return chosen if usable else on_threads


def safe_after_fork() -> AbstractContextManager[Any]:
    """Keeps what xarray and Dask compute by themselves from the parent's pool and client."""
    if os.getpid() == _importer or current_worker() or current_client():
        return nullcontext()
    return dask.config.set(scheduler=local_scheduler())


def _needs_futures(work: Sequence[Any]) -> bool:
    """Optimising a graph drops its futures, and leaves tasks that need keys which it lacks."""
    from distributed import futures_of

    graphs = {id(each.dask): each.dask for each in work if isinstance(each, Delayed)}
    return bool(futures_of(work)) or any(
        key not in graph
        for graph in (HighLevelGraph.merge(each).to_dict() for each in graphs.values())
        for node in graph.values()
        for key in getattr(node, "dependencies", ())
    )


def _client_of(scheduler: Any) -> Any:
    owner = getattr(scheduler, "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def _disown_client() -> None:
    if "distributed" in sys.modules and (client := current_client()):
        _inherited.add(client)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_client)
