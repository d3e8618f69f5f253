"""Progress bars for work that turns out to be long."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tqdm.auto import tqdm
from tqdm.dask import TqdmCallback

_STYLE: dict[str, Any] = {"delay": 1.0, "leave": False, "unit": "task"}


def _watched() -> bool:
    return "ipykernel" in sys.modules or sys.stderr.isatty()


def local_bar(label: str) -> AbstractContextManager[Any]:
    return TqdmCallback(desc=label, **_STYLE) if _watched() else nullcontext()


def follow(futures: Sequence[Any], label: str) -> None:
    """Show a bar until the futures and all that they depend on have ended."""
    if not _watched():
        return
    from distributed.diagnostics.progressbar import TextProgressBar

    with tqdm(desc=label, **_STYLE) as bar:

        class Feed(TextProgressBar):
            def _draw_bar(self, remaining: int, all: int, **_: Any) -> None:
                bar.total = all
                bar.update(all - remaining - bar.n)

            def _draw_stop(self, **_: Any) -> None:
                pass

        Feed(futures)
