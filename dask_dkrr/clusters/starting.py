"""Starting or joining a Dask cluster for the length of a ``with`` block."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import dask
from dask.utils import parse_timedelta

from ..execution import allocator, remote
from ..execution.logs import logger, repeating
from ..execution.resources import THREADS, local_memory, local_threads
from .queues import Jobs, open_queue

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:0"
# A terminal sends it to the workers too, and each would print a traceback. The client stops them.
IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
# What tasks need. Searching it for garbage would slow the import, and then stall tasks at random.
LOAD_LIBRARY = "import gc; gc.disable(); import dask_dkrr.fitting; gc.freeze(); gc.enable()"


@contextmanager
def connect(
    workers: int | None = None,
    *,
    cluster: str | None = None,
    scheduler: str | None = None,
    scheduler_file: str | os.PathLike[str] | None = None,
    wait: str | float | None = None,
) -> Iterator[Any]:
    """Run the fits and predictions in this block on a cluster, and give its ``Client``.

    Args:
        workers: The number of worker processes to start: on this machine, or in ``cluster``.
        cluster: ``"slurm"``, ``"pbs"``, ``"sge"`` or ``"lsf"``. Workers are batch jobs, as
            dask-jobqueue's configuration describes them. Jobs that end are replaced.
        scheduler: The address of a running scheduler.
        scheduler_file: The file in which a scheduler has written its address, or soon will.
        wait: How long to go without a worker before giving up, such as ``"2 hours"``.
    """
    from distributed import Client

    if sum(map(bool, (scheduler, scheduler_file, cluster or workers))) > 1:
        raise ValueError(
            "Give only one of a scheduler, a scheduler file, and workers or a cluster to start."
        )
    if workers is not None and workers < 1:
        raise ValueError(f"workers={workers} is not valid. Give a positive number.")
    settings = {"dkrr.workers": workers or 0}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings | patience(wait)))
        if scheduler or scheduler_file:
            client = stack.enter_context(_join(scheduler, scheduler_file))
        elif cluster:
            queue = stack.enter_context(open_queue(cluster, DASHBOARD))
            client = stack.enter_context(Client(queue))
            stack.enter_context(repeating(Jobs(queue, workers or 1).replace_lost, 1.0))
        else:
            local = stack.enter_context(_local(workers))
            client = stack.enter_context(Client(local, direct_to_workers=True))
        logger.info("The scheduler is at %s", client.scheduler.address)
        yield client


def unconnected() -> AbstractContextManager[Any]:
    """Run on threads, unless Dask is set to do otherwise, without looking for a cluster."""
    return dask.config.set(scheduler=dask.config.get("scheduler", None) or THREADS)


def patience(wait: str | float | None) -> dict[str, Any]:
    """The Dask setting for how long to go without a worker."""
    if wait is None:
        return {}
    try:
        return {"dkrr.worker-timeout": float(parse_timedelta(wait))}
    except (ValueError, KeyError, IndexError):
        raise ValueError(f"wait={wait!r} is no duration. Give one such as '2 hours'.") from None


def _join(address: str | None, file: str | os.PathLike[str] | None) -> Any:
    from distributed import Client

    deadline = time.monotonic() + remote.worker_timeout()
    while file and not os.path.exists(file):  # Dask would wait for it without end
        if time.monotonic() > deadline:
            raise remote.ClusterError(
                f"No scheduler has written {file} in {remote.worker_timeout():g} s. "
                "Check the path, and that the scheduler has started."
            )
        time.sleep(0.1)
    timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    try:
        return Client(address, scheduler_file=file, timeout=min(timeout, remote.worker_timeout()))
    except OSError as error:
        raise remote.ClusterError(
            f"No scheduler answers at {address or f'the address in {file}'}. "
            "Check the address, and that the scheduler is running."
        ) from error


def _local(workers: int | None) -> Any:
    from distributed import LocalCluster

    workers = workers or local_threads()
    ours = IGNORE_CTRL_C, LOAD_LIBRARY, allocator.__name__
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=max(1, local_threads() // workers),
        memory_limit=local_memory() // workers,
        host=LOOPBACK,
        dashboard_address=DASHBOARD,
        scheduler_kwargs={"dashboard": False},
        worker_dashboard_address=None,
        preload=[*ours, *dask.config.get("distributed.worker.preload")],
    )
