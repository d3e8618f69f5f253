"""Workers as the jobs of a batch system."""

import os
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from dask.utils import parse_timedelta

from ..core.private import job_names
from ..execution import allocator, remote
from ..execution.logs import logger
from . import tls

QUEUES = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "sge": "SGECluster", "lsf": "LSFCluster"}


@contextmanager
def open_queue(kind: str, dashboard: str) -> Iterator[Any]:
    """Workers on other nodes must reach this scheduler, so it admits only those with its key."""
    from distributed import Security

    if kind not in QUEUES:
        raise ValueError(f"cluster={kind!r} is not valid. Give one of {', '.join(QUEUES)}.")
    start = getattr(_import_jobqueue(), QUEUES[kind])

    def setting(name: str) -> Any:
        return dask.config.get(f"jobqueue.{kind}.{name}", None)

    if not (setting("cores") and setting("memory")):
        raise ValueError(
            f"dask-jobqueue does not know the size of a {kind} job. Set jobqueue.{kind}.cores and "
            f"jobqueue.{kind}.memory in ~/.config/dask/jobqueue.yaml."
        )
    own_keys = dask.config.get("distributed.comm.require-encryption", None)
    prologue = setting("job-script-prologue") or setting("env-extra") or []
    if not (keys := setting("shared-temp-directory")):
        # dask-jobqueue writes the keys' paths into the job script unquoted, so they are relative.
        keys, prologue = os.curdir, [*prologue, f"cd {shlex.quote(os.getcwd())}"]
    # A worker serves HTTP even with no dashboard: without TLS, and by default on all addresses.
    arguments = ["--dashboard-address", dashboard]
    arguments += setting("worker-extra-args") or setting("extra") or []
    ours = tls.__name__, allocator.__name__
    for module in (*dask.config.get("distributed.worker.preload"), *ours):
        arguments += ["--preload", shlex.quote(module)]
    options = {
        "security": Security() if own_keys else True,
        "shared_temp_directory": keys,
        "job_script_prologue": prologue,
        "worker_extra_args": [*arguments, "--preload-nanny", tls.__name__],
        "scheduler_options": {"dashboard_address": dashboard, **setting("scheduler-options")},
    }
    with tls.in_use(), start(**options) as queue:
        yield queue


def _import_jobqueue() -> Any:
    """The import makes Ctrl-C exit with status 0, which is undone here."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        import dask_jobqueue
    except ImportError:
        raise ImportError(
            "A batch cluster needs dask-jobqueue: pip install 'dask_dkrr[hpc]'."
        ) from None
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)
    return dask_jobqueue


class Jobs:
    """Keeps up the number of workers, which dask-jobqueue's ``scale`` does not."""

    def __init__(self, cluster: Any, workers: int) -> None:
        self._cluster = cluster
        self._last_seen: dict[str, float] = {}
        self._grace = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        self._scale([], n=workers)

    def replace_lost(self) -> None:
        now, jobs = time.monotonic(), job_names(self._cluster)
        names = {str(worker.name) for worker in list(self._cluster.scheduler.workers.values())}
        names |= {name.rpartition("-")[0] for name in names}  # a job may hold several workers
        self._last_seen |= dict.fromkeys(names & jobs, now)
        lost = [job for job in jobs if now - self._last_seen.get(job, now) > self._grace]
        if not lost:
            return
        logger.info("Replacing %d worker jobs", len(lost))
        try:
            self._scale(lost, jobs=len(jobs) + len(lost))
        except remote.ClusterError as error:
            logger.warning("%s", error)
            self._last_seen |= dict.fromkeys(job_names(self._cluster) - jobs, now)  # retry

    def _scale(self, lost: list[str], **size: int) -> None:
        async def scale() -> None:  # in the cluster's own loop, so that a refusal comes back here
            # New jobs come first and so get new names: Dask cancels a job that has a lost one's.
            self._cluster.scale(**size)
            await self._cluster.scale_down(lost)

        try:
            self._cluster.sync(scale)
        except (RuntimeError, OSError) as error:
            raise remote.ClusterError(f"The worker jobs could not be submitted. {error}") from error
