"""Plain lines on what is happening, for where nobody sees a progress bar."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("dask_dkrr")


@contextmanager
def stage(label: str) -> Iterator[None]:
    started = time.monotonic()
    logger.info("%s", label)
    yield
    logger.info("%s took %.1f s", label, time.monotonic() - started)


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call ``action`` at intervals, in the background. A failure is logged, and stops nothing."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                action()
            except Exception:
                logger.debug("A background check failed", exc_info=True)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(seconds)
