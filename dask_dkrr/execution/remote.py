"""Waiting on a distributed cluster, whose workers may leave, or never come."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dask
from dask.utils import parse_timedelta

from . import progress
from .logs import logger, repeating

WORKER_TIMEOUT = "10 minutes"
POLL_SECONDS = 1.0
LOG_SECONDS = 30.0
FRUITLESS_GENERATIONS = 3

# Counts what the running work has saved, if it saves anything.
saved_work: ContextVar[Callable[[], int]] = ContextVar("saved_work", default=int)


class ClusterError(OSError):
    """The cluster cannot finish the work."""


def worker_timeout() -> float:
    return parse_timedelta(dask.config.get("dkrr.worker-timeout", WORKER_TIMEOUT))


def await_workers(client: Any) -> list[dict[str, Any]]:
    """The scheduler's records of its workers, once there is one."""
    if workers := _workers(client):
        return list(workers.values())
    deadline = time.monotonic() + worker_timeout()
    logger.info("Waiting up to %g s for a worker", worker_timeout())
    while not (workers := _workers(client)):
        if time.monotonic() > deadline:
            raise _no_worker(worker_timeout())
        time.sleep(POLL_SECONDS / 10)
    return list(workers.values())


def send(submit: Callable[[list[Any]], Any], lazy: Sequence[Any]) -> Any:
    """Rows and models travel in the graph on purpose: what is scattered dies with its worker."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}):
        return submit(list(lazy))


def gather(client: Any, lazy: Sequence[Any], label: str) -> tuple[Any, ...]:
    with _submitted(client, lazy) as futures:
        progress.follow(futures, label)
        return tuple(client.gather(futures))


def finish(client: Any, lazy: Sequence[Any], label: str) -> None:
    """Let go of each task as it ends, so that the scheduler has no cause to repeat it."""
    from distributed import as_completed

    logged = time.monotonic()
    with _submitted(client, lazy) as futures:
        ended = as_completed(futures, loop=client.loop)
        for count, future in enumerate(progress.ticking(ended, len(futures), label), 1):
            if future.status != "finished":
                future.result()
            future.release()
            if time.monotonic() > logged + LOG_SECONDS:
                logged = time.monotonic()
                logger.info("%s: %d of %d tasks", label, count, len(futures))


@contextmanager
def _submitted(client: Any, lazy: Sequence[Any]) -> Iterator[list[Any]]:
    """Futures that end, one way or another, and do not outlive a failure."""
    from distributed import KilledWorker

    futures = send(client.compute, lazy)
    watch = _Watch(client, futures)
    try:
        with repeating(watch.check, POLL_SECONDS):
            yield futures
    except KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running one task. Give them more "
            "memory, fewer threads or a longer walltime, and set a workdir to keep finished work."
        ) from error
    except CancelledError as error:
        raise watch.verdict or ClusterError(
            "The scheduler has stopped, or has cancelled the work. Start it, and run again."
        ) from error
    finally:
        for future in futures:
            getattr(future, "release", int)()  # what is no Dask collection comes back as it is


class _Watch:
    """Cancels work that has no workers, or that outlasts one generation of them after another."""

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self._client, self._futures = client, futures
        self._timeout, self._count_saved = worker_timeout(), saved_work.get()
        self._last_seen, self._present = time.monotonic(), -1
        self._generation: set[str] = set()
        self._fruitless = self._saved = 0
        self.verdict: ClusterError | None = None

    def check(self) -> None:
        workers = _workers(self._client)
        if self._present not in (-1, len(workers)):
            logger.info("Workers: %d, after %d", len(workers), self._present)
        self._present = len(workers)
        if any(worker["status"] != "paused" for worker in workers.values()):
            self._last_seen = time.monotonic()
        if self._generation.isdisjoint(workers):
            if self._generation:
                before, self._saved = self._saved, self._count_saved()
                self._fruitless = (self._fruitless + 1) * (self._saved == before)
            self._generation = set(workers)
        if time.monotonic() - self._last_seen > self._timeout:
            self.verdict = _no_worker(self._timeout)
        elif self._fruitless >= FRUITLESS_GENERATIONS:
            self.verdict = ClusterError(
                f"All workers were lost {self._fruitless} times, and their work with them. Set a "
                "workdir to keep finished tasks, or give the workers a longer walltime."
            )
        if self.verdict:
            self._client.cancel(self._futures)


def _workers(client: Any) -> dict[str, dict[str, Any]]:
    return client.scheduler_info(n_workers=-1).get("workers", {})


def _no_worker(timeout: float) -> ClusterError:
    return ClusterError(
        f"No worker has been available for {timeout:g} s. Check the queue and the workers' logs, "
        "and run again; with a workdir, finished work is kept. To wait longer, use --wait, or "
        "Dask's setting dkrr.worker-timeout."
    )
