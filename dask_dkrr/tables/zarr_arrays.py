"""Reading a Zarr array on the thread that wants its values.

Zarr passes every chunk between one event loop and a pool of threads. That hides a network's delay,
but for files it costs more than decoding does, and all of our tasks would queue for the one loop.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import zarr
from zarr.storage import LocalStore


@dataclass(frozen=True)
class Unread:
    """A region of a Zarr array, which ``np.asarray`` reads."""

    array: zarr.Array[Any]
    selection: tuple[slice, ...]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return read(self.array, self.selection)


def read(array: zarr.Array[Any], selection: tuple[slice, ...]) -> Any:
    if not isinstance(array.store, LocalStore) or _in_event_loop():
        return array[selection]
    with asyncio.Runner(loop_factory=_ThreadlessLoop) as runner:
        return runner.run(array.async_array.getitem(selection))


class _ThreadlessLoop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        done = self.create_future()
        done.set_result(func(*args))
        return done


def _in_event_loop() -> bool:
    """A notebook's main thread is, and no thread can run two."""
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
