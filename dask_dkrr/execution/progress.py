"""Progress bars for work that turns out to be long."""

import html
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from dask.callbacks import Callback
from tqdm import tqdm

from ..core.private import watch_tasks

PATIENCE = 1.0  # seconds before a bar appears
_TEXT = "{n_fmt}/{total_fmt} tasks, {elapsed} so far, {remaining} to go"


class _NotebookBar(tqdm):
    """A plain HTML bar, which needs no widgets and leaves nothing behind."""

    _handle: Any = None

    @staticmethod
    def status_printer(file: Any) -> None:
        pass

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        text = self.format_meter(**self.format_dict | {"bar_format": _TEXT})
        bar = f'<progress value="{self.n}" max="{self.total}"></progress>'
        view = {"text/html": f"{html.escape(self.desc)} {bar} {html.escape(text)}"}
        if self._handle:
            self._handle.update(view, raw=True)
        else:
            self._handle = display(view, raw=True, display_id=True)

    def close(self) -> None:
        if self._handle and not self.disable:
            self._handle.update({"text/html": ""}, raw=True)
        super().close()


class _LocalBar(Callback):
    """Follows the computations of the thread that made it. Dask's callbacks are global."""

    def __init__(self, new_bar: Callable[..., Any]) -> None:
        super().__init__()
        self._new_bar, self._thread = new_bar, threading.get_ident()
        self._bars: dict[int, Any] = {}

    def _start_state(self, graph: Any, state: Any) -> None:
        if threading.get_ident() == self._thread:
            self._bars[id(state)] = self._new_bar(total=len(state["ready"]) + len(state["waiting"]))

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        if id(state) in self._bars:
            self._bars[id(state)].update()

    def _finish(self, graph: Any, state: Any, failed: bool) -> None:
        if id(state) in self._bars:
            self._bars.pop(id(state)).close()


def _bar_class() -> Any:
    """The kind of bar that the user can see; None where output goes to a log."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return _NotebookBar
    return tqdm if sys.stderr is not None and sys.stderr.isatty() else None


def _style(label: str) -> dict[str, Any]:
    return {"desc": label, "leave": False, "bar_format": "{desc} |{bar}| " + _TEXT}


def local_bar(label: str) -> AbstractContextManager[Any]:
    kind = _bar_class()
    return _LocalBar(partial(kind, delay=PATIENCE, **_style(label))) if kind else nullcontext()


def follow(futures: Sequence[Any], label: str) -> None:
    """Show a bar until the futures and all that they depend on have ended."""
    if (kind := _bar_class()) is None:
        return
    from distributed import futures_of, wait

    futures = futures_of(futures)
    with suppress(TimeoutError):  # the feed is polled, which would slow short work down
        wait(futures, timeout=PATIENCE)
        return

    def report(done: int, total: int) -> None:
        bar.total = total
        bar.update(done - bar.n)

    with kind(total=len(futures), miniters=0, **_style(label)) as bar:
        watch_tasks(futures, report)


def counted(batches: Iterator[Any], label: str) -> Iterator[Any]:
    """Pass batches on, showing how many rows they have had."""
    style = {"desc": label, "leave": False, "unit": " rows", "unit_scale": True}
    with tqdm(delay=PATIENCE, disable=_bar_class() is not tqdm, **style) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))


def ticking(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    """Pass on tasks as they end, showing how many have."""
    kind = _bar_class()
    return kind(items, total=total, delay=PATIENCE, **_style(label)) if kind else items
