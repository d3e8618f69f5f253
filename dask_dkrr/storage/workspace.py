"""Where one fit keeps what does not stay in memory, and what must outlive a failure."""

import atexit
import itertools
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from ..execution.logs import logger
from ..execution.remote import saved_work
from ..execution.resources import Resources
from ..execution.schedulers import current_client
from ..execution.tasks import Reduction, task, wrapped
from . import folders
from .checkpoints import PROBE, Checkpoints
from .claims import claimed
from .fingerprints import fingerprint
from .parts import Stored, write_part
from .resuming import checkpoint_folder, session
from .temporary import Lease

T = TypeVar("T")

IN_MEMORY_BYTES = 2**26  # larger scratch and models go to disk


@dataclass(frozen=True)
class Shelf:
    """Takes a model's parts from the tasks that make them; with no folder they stay in memory."""

    folder: str | None = None

    def put(self, record: T) -> T | Stored[T]:
        if self.folder is None:
            return record
        with folders.writing_to(self.folder):
            return write_part(self.folder, record)


class Workspace:
    """Scratch, checkpoints and model folders under ``workdir``, made only when they are needed.

    Checkpoints are removed after success and kept after a failure. Without a ``workdir`` there
    are none, and all else is in a temporary folder that lasts as long as the model's parts.

    A checkpoint is found by what it was made from. :meth:`resume` states the settings and the
    data. The rest comes from the call or the tasks themselves, with all of their arguments.
    """

    def __init__(self, workdir: folders.PathLike | None, memory: int) -> None:
        self._root = _temporary_root() if workdir is None else folders.locate(workdir)
        self._lease: Lease | None = None
        self.durable = workdir is not None
        self._in_memory_bytes = min(IN_MEMORY_BYTES, memory // 8)
        self._scratch = f"{self._root}/{folders.unique_name('scratch')}"
        self._used = False
        self._checkpoints: Checkpoints | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._close()
        if self._lease and failure[0]:  # now, as a traceback keeps the parts alive
            folders.discard(self._root)
            atexit.register(folders.discard, self._root)  # a worker may still be writing
        self._lease = None
        self._cleanup.__exit__(*failure)

    def spills(self, nbytes: float) -> bool:
        return nbytes > self._in_memory_bytes

    def scratch(self, nbytes: float, *contents: Any) -> str | None:
        """A folder for this many bytes of these contents, or None if they can stay in memory."""
        if not self.spills(nbytes):
            return None
        if self._checkpoints:
            return f"{self._checkpoints.folder}/rows-{fingerprint(contents)}"
        return f"{self._open()}/{folders.unique_name('rows')}"

    def shelf(self, nbytes: float) -> Shelf:
        if not self.spills(nbytes):
            return Shelf()
        if not self._checkpoints:
            self._open()
        name = self.once(folders.unique_name, "model")
        if not folders.is_unique_name(name, "model"):
            raise OSError(f"A checkpoint names {name} as a model's folder. Clear {self._root}.")
        return Shelf(f"{self._root}/{name}")

    def check_shared(self) -> None:
        """Fail now if the workers cannot use the folder.

        Until :meth:`resume`, a ``workdir`` then keeps tasks for this run, as workers may be lost.
        """
        remote = current_client() is not None
        if self.durable:
            folders.require_writable(self._root)
        if self.durable or remote:
            self._open()
        if self.durable and remote:
            self._checkpoints = Checkpoints(self._root, self._scratch)

    def resume(self, *identity: Any, kernel: Callable[..., Any] | None = None) -> None:
        """From now on, share checkpoints with every run that has this identity."""
        if self.durable:
            self._close()
            folder, outer = checkpoint_folder(self._root, *identity), session.get()
            self._checkpoints = Checkpoints(self._root, folder, kernel)
            (outer.cleanup if outer else self._cleanup).enter_context(claimed(self._checkpoints))

    def first(self, name: Any, value: T) -> T:
        """What the first run gave this name, so that all runs cut up their work alike."""
        if self._checkpoints is None:
            return value
        return self._checkpoints.once(fingerprint(name), lambda: value)

    def once(self, function: Callable[..., T], *arguments: Any) -> T:
        """``function(*arguments)``, or what it gave in an earlier run."""
        if self._checkpoints is None:
            return function(*arguments)
        return self._checkpoints.once(fingerprint(function, arguments), function, *arguments)

    def reduce(self, label: str, work: Reduction, resources: Resources, lone: bool = False) -> Any:
        """Compute the reduction, skipping the items that any earlier worker or run finished."""
        if (checkpoints := self._checkpoints) is None:
            return resources.compute(label, work, lone=lone)[0]
        stage = fingerprint(work.combine, work.items)
        items = {f"{stage}/{number}": item for number, item in enumerate(work.items)}

        def listed() -> list[str]:
            names = folders.entries(f"{checkpoints.folder}/{stage}")
            return [name for name in map(f"{stage}/".__add__, names) if name in items]

        def compute() -> Any:
            done = _intact(checkpoints, listed(), resources)
            if done:
                logger.info("%s: %d of %d tasks are done already", label, len(done), len(items))
            if rest := {name: item for name, item in items.items() if name not in done}:
                with ExitStack() as watching:
                    watching.callback(saved_work.reset, saved_work.set(lambda: len(listed())))
                    resources.finish(label, *wrapped(checkpoints.make, rest), lone=lone)
            loads = [task(checkpoints.load, name) for name in items]
            return resources.compute("Combining", work.of(loads))[0]

        return checkpoints.once(f"{stage}/whole", compute)

    def _open(self) -> str:
        if not self._used:
            if not self.durable:
                with folders.writing_to(self._root):
                    self._lease = self._lease or Lease(self._root)
            self._used = True
            folders.write_file(f"{self._scratch}/{PROBE}", b"")
            folders.require_shared(f"{self._scratch}/{PROBE}", self._root, "Set workdir to")
        return self._scratch

    def _close(self) -> None:
        """Remove the scratch that is this run's alone, and so of no use to the next."""
        if self._used:
            folders.discard(self._scratch)
        self._used = False


def _intact(checkpoints: Checkpoints, names: list[str], resources: Resources) -> set[str]:
    if not names:
        return set()
    whole = resources.compute("Checking", *(task(checkpoints.has, name) for name in names))
    return set(itertools.compress(names, whole))


def _temporary_root() -> str:
    return os.path.join(tempfile.gettempdir(), folders.unique_name("dask_dkrr"))
