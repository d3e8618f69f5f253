"""What surrounds a command: how it starts, how it fails, and what it prints."""

import functools
import gc
import importlib
import json
import signal
import sys
import warnings
from typing import Any

import click

from ..execution.allocator import reuse_freed_memory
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


def reports(command: Command) -> Command:
    """Run a command that gives back facts and a text, and print whichever was asked for."""

    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @functools.wraps(command)
    def reporting(as_json: bool, **arguments: Any) -> None:
        reuse_freed_memory()
        views = actions().views
        # A batch system ends a job with SIGTERM. Exiting properly removes unfinished output.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        try:
            facts, text = command(**arguments)
        finally:
            signal.signal(signal.SIGTERM, before)
        click.echo(json.dumps(views.as_json(facts), indent=2) if as_json else text)

    return reporting


@functools.cache
def actions() -> Any:
    """The module ``actions``, and with it the library.

    Searching all that they import for garbage, then and at exit, would add a third to the start.
    """
    gc.disable()
    try:
        return importlib.import_module(".actions", __package__)
    finally:
        gc.freeze()
        gc.enable()
