"""Blocks of code whose fits and predictions continue where an interrupted run stopped."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..execution.remote import saved_work
from . import folders
from .checkpoints import PROBE, Checkpoints
from .claims import claimed
from .fingerprints import fingerprint


@dataclass
class Session:
    root: str
    name: str
    cleanup: ExitStack
    predictions: set[str] = field(default_factory=set)  # their folders


session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def resumable(workdir: folders.PathLike, name: str = "") -> Iterator[None]:
    """Keep finished work until this block succeeds, so that running it again continues it.

    Predictions in the block, lazy ones too, keep each finished piece in ``workdir``. Fits keep
    their checkpoints to the end of the block, and so through a ``save``.

    Args:
        workdir: A folder or URL that all workers see.
        name: Tells apart predictions of one shape by one model, such as the path of the output.
            Without it, the first to succeed clears what an interrupted one had kept.
    """
    with ExitStack() as cleanup:
        current = Session(folders.locate(workdir), name, cleanup)

        def count() -> int:
            return sum(len(folders.entries(folder)) for folder in current.predictions)

        cleanup.callback(session.reset, session.set(current))
        cleanup.callback(saved_work.reset, saved_work.set(count))
        yield


def checkpoint_folder(root: str, *identity: Any) -> str:
    return f"{root}/checkpoints-{fingerprint(_release(), identity)}"


@cache
def _release() -> str:
    """Other code may compute other results, whatever its version number."""
    return fingerprint(
        [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    )


def keeping(function: Callable[[Any], Any], *identity: Any) -> Callable[[Any], Any]:
    """The function; within :func:`resumable`, one that never works twice on the same values."""
    if (current := session.get()) is None:
        return function
    folder = checkpoint_folder(current.root, current.name, function, identity)
    checkpoints = Checkpoints(current.root, folder)
    if folder not in current.predictions:
        current.cleanup.enter_context(claimed(checkpoints))
        current.predictions.add(folder)
        folders.require_shared(f"{folder}/{PROBE}", current.root, "Set workdir to")
    return partial(_kept, checkpoints, function)


def _kept(checkpoints: Checkpoints, function: Callable[[Any], Any], values: Any) -> Any:
    if not checkpoints.is_there():  # a lazy result may be computed after its block has ended
        return function(values)
    return checkpoints.once(fingerprint(values), function, values)
