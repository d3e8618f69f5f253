"""Where a command computes, what it logs, and what it keeps if it is interrupted."""

import functools
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import click

from .options import Command

DEFAULT_WORKDIR = "dkrr-work"
QUIET_SECONDS = 15  # a command on this machine's threads logs nothing if it is done by then

OPTIONS: dict[str, tuple[Any, str, str]] = {
    "workers": (click.IntRange(1), "N", "Start this many workers, here or in --cluster."),
    "cluster": (
        click.Choice(["slurm", "pbs", "sge", "lsf"]),
        "QUEUE",
        "Run workers as slurm, pbs, sge or lsf jobs, as dask-jobqueue is configured.",
    ),
    "scheduler": (str, "ADDRESS", "Use the Dask scheduler at this address."),
    "scheduler_file": (str, "PATH", "Use the Dask scheduler that wrote this file."),
    "wait": (str, "TIME", "Give up after this long without a worker. Default: 10 minutes."),
}


def on_cluster(command: Command) -> Command:
    """Add the cluster options to a command, and run it accordingly."""

    @functools.wraps(command)
    def placed(**arguments: Any) -> Any:
        from ..clusters.starting import connect, unconnected
        from ..storage.resuming import resumable

        where = {name: arguments.pop(name) for name in OPTIONS}
        remote = any(value for name, value in where.items() if name != "wait")
        settings = arguments.get("settings", arguments)  # where the command has its workdir
        with ExitStack() as stack:
            if where["cluster"] and "out" in arguments and not settings.get("workdir"):
                settings["workdir"] = stack.enter_context(_default_workdir())
            workdir = arguments.pop("workdir", None) or settings.get("workdir")
            if workdir and "out" in arguments:
                _require_apart(workdir, arguments["out"])
            stack.enter_context(_log_lines(0 if remote else QUIET_SECONDS))
            stack.enter_context(connect(**where) if remote else unconnected())
            if workdir:
                stack.enter_context(resumable(workdir, arguments.get("out", "")))
            return command(**arguments)

    for name, (kind, metavar, text) in reversed(OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=text)(placed)
    return placed


def _require_apart(workdir: str, out: str) -> None:
    from ..storage.folders import locate

    inner, outer = (p if "://" in p else os.path.realpath(p) for p in map(locate, (workdir, out)))
    if f"{inner}/".startswith(f"{outer}/"):
        raise ValueError(
            f"--workdir {workdir} lies inside --out {out}, which must hold nothing but the result. "
            "Choose a folder beside it."
        )


@contextmanager
def _default_workdir() -> Iterator[str]:
    """Batch jobs end, and start in a folder that they share, so their work is kept there."""
    try:
        yield DEFAULT_WORKDIR
    finally:
        with suppress(OSError):
            os.rmdir(DEFAULT_WORKDIR)


@contextmanager
def _log_lines(quiet_seconds: float) -> Iterator[None]:
    """Show the library's log where there is no terminal for progress bars."""
    logger, start = logging.getLogger("dask_dkrr"), time.time() + quiet_seconds
    handler, level = logging.StreamHandler(), logger.level
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(lambda record: record.created >= start and not sys.stderr.isatty())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
