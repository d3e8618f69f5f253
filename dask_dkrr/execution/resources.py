"""The threads and memory that the user's scheduler offers, and running graphs within them."""

import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.system
import dask.threaded

from ..core.private import worker_threads
from . import blas, logs, progress, remote
from .limits import memory_limit
from .schedulers import current_client, current_worker, local_scheduler, on_threads
from .tasks import flattened, for_threads

IDLE_PROCESS_BYTES = 420_000_000  # Python, the libraries and the compiler
USABLE_SHARE = 0.8  # a Dask worker pauses beyond this share of its limit
ONE_THREAD_ROWS = 2500  # up to here, BLAS threads gain less than their spinning then costs
MOST_PIECES = 2**13  # that work is cut into only to keep threads busy
THREADS = dask.threaded.get  # given by name, or not at all, Dask would import distributed


@dataclass(frozen=True)
class Resources:
    """``workers`` processes, each with ``threads`` threads that share ``memory`` bytes."""

    workers: int
    threads: int
    memory: int
    remote: bool = False
    scheduler: Callable[..., Any] | None = None  # instead of the user's
    planned_slots: int = 0  # for which work is cut up, if not those that there are now
    fewest_tasks: int = 1

    @classmethod
    def detect(cls, memory: int | None = None) -> "Resources":
        client = current_client()
        workers = remote.await_workers(client) if client else []
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        if memory is None:
            limit = min(limits) if limits else local_memory()
            sharers = worker_threads(worker) if (worker := current_worker()) else 1
            memory = int(max(USABLE_SHARE * limit - IDLE_PROCESS_BYTES, limit / 8) / sharers)
        if client:
            threads = max(worker["nthreads"] for worker in workers)
            expected = max(len(workers), dask.config.get("dkrr.workers", 0))  # some may be queued
            return cls(len(workers), threads, memory, True, planned_slots=expected * threads)
        return cls(1, local_threads(), memory)

    @classmethod
    def here(cls) -> "Resources":
        """The threads of this process, for small work on rows that it already holds."""
        return cls(1, local_threads(), 2**60, scheduler=on_threads)

    @property
    def slots(self) -> int:
        """How many tasks run at once."""
        return self.workers * self.threads

    @property
    def grain(self) -> int:
        """Work is cut into a multiple of this many tasks."""
        return min(self.planned_slots or self.slots, MOST_PIECES)

    @property
    def memory_per_task(self) -> float:
        return self.memory / self.threads

    def can_hold(self, nbytes: float) -> bool:
        """Whether this much can stay on the workers and leave room for their tasks."""
        return nbytes <= self.workers * self.memory / 4

    def balanced(self, tasks: float) -> int:
        """At least this many tasks, and a number that leaves no thread idle at the end."""
        return self.grain * math.ceil(max(tasks, self.fewest_tasks) / self.grain)

    def narrowed(self, task_bytes: float) -> "Resources":
        """Fewer local threads, if that is what it takes to make room for tasks of this size."""
        if self.remote:
            return self
        return replace(self, threads=max(1, min(self.threads, int(self.memory // task_bytes))))

    def compute(self, label: str, *lazy: Any, lone: bool = False) -> tuple[Any, ...]:
        """Compute on the user's scheduler, with a progress bar if it takes long.

        If the work is one ``lone`` task, BLAS may use the cores that are left idle.
        """
        if self.remote:
            with logs.stage(label):
                return remote.gather(current_client(), flattened(lazy), label)
        work = for_threads(lazy)
        with self.locally(label, lone):
            scheduler = self.scheduler or local_scheduler(work)
            return dask.compute(*work, scheduler=scheduler, num_workers=self.threads)

    @contextmanager
    def locally(self, label: str, lone: bool = False) -> Iterator[None]:
        """The log, the progress bar and the limit on BLAS for tasks that run in this process."""
        stage = nullcontext() if self.scheduler else logs.stage(label)
        with stage, blas.threads(self.threads if lone else 1), progress.local_bar(label):
            yield

    def finish(self, label: str, *lazy: Any, lone: bool = False) -> None:
        """Run tasks for what they write. One that has ended is not run again if its worker dies."""
        if not self.remote:
            self.compute(label, *lazy, lone=lone)
            return
        with logs.stage(label):
            remote.finish(current_client(), flattened(lazy), label)

    def persist(self, label: str, *lazy: Any) -> Sequence[Any]:
        """Compute, and keep the results where tasks can use them."""
        if self.remote:
            return remote.send(current_client().persist, flattened(lazy))
        return self.compute(label, *lazy)


def local_threads() -> int:
    if current_worker():  # whose other threads have tasks of their own
        return 1
    allotted = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE") or dask.system.CPU_COUNT
    return dask.config.get("num_workers", None) or min(allotted, dask.system.CPU_COUNT)


def factoring(rows: int, at_once: int = 1) -> AbstractContextManager[None]:
    """Lends BLAS this process's threads, if matrices of so many rows are worth them."""
    return blas.threads(1 if rows <= ONE_THREAD_ROWS else max(1, local_threads() // at_once))


def local_memory() -> int:
    job = _slurm("MEM_PER_NODE", "M") or _slurm("MEM_PER_CPU", "M") * _slurm("CPUS_ON_NODE")
    worker = current_worker()
    return min(filter(None, (memory_limit(), job, worker and worker.memory_manager.memory_limit)))


def _slurm(name: str, unit: str = "") -> int:
    """A count or a size, such as ``4``, ``4(x2)`` or ``4G``; 0 if Slurm gives none."""
    found = re.match(r"(\d+\.?\d*)([KMGT]?)", os.environ.get(f"SLURM_{name}", "").upper())
    return int(float(found[1]) * 1024 ** ["", *"KMGT"].index(found[2] or unit)) if found else 0
