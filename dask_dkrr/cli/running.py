"""What surrounds a command: where it computes, how it fails, and what it prints."""

import functools
import json
import signal
import sys
import warnings
from typing import Any

import click

from .cluster import on_cluster
from .options import Command


class Commands(click.Group):
    """Shows a failure as one message, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            try:
                return super().invoke(context)
            except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
                raise
            except Exception as error:
                if context.params["traceback"]:
                    raise
                raise click.ClickException(_message(error)) from error


def _message(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError | OSError | MemoryError | ImportError):
        return str(error) or type(error).__name__
    return (
        f"{type(error).__name__}: {error}. A file may be damaged; "
        "`dkrr --traceback COMMAND ...` shows where this happened."
    )


def computes(command: Command) -> Command:
    """Marks a command that works on a Dask scheduler, and only within this call."""
    command = on_cluster(command)

    @functools.wraps(command)
    def stoppable(**arguments: Any) -> Any:
        # A batch system ends a job with SIGTERM. Exiting properly removes unfinished output.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            return command(**arguments)
        finally:
            signal.signal(signal.SIGTERM, before)

    return stoppable


def show(as_json: bool, facts: Any, text: str) -> None:
    from .. import views

    click.echo(json.dumps(views.as_json(facts), indent=2) if as_json else text)
