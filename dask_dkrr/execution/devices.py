"""Choosing the device of a computation, once it is known that the workers have it."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..linalg import backends
from .remote import await_workers
from .schedulers import current_client, safe_after_fork


@contextmanager
def running_on(name: str) -> Iterator[None]:
    """A context whose work, and the tasks that are built in it, use this device."""
    require(name)
    try:
        with backends.using(name), safe_after_fork():
            yield
    finally:
        backends.release()


def require(name: str) -> None:
    """Refuse a device that the current workers do not all have."""
    if name not in backends.DEVICES:
        raise ValueError(f"device={name!r} is not valid. Give 'cpu' or 'cuda'.")
    for place, obstacle in _obstacles().items() if name == "cuda" else ():
        if obstacle:
            raise backends.NoGpuError(
                f"device='cuda' needs an NVIDIA GPU, but on {place} {obstacle}, "
                "or use device='cpu'."
            )


def _obstacles() -> dict[str, str]:
    client = current_client()
    if client is None:
        return {"this machine": backends.obstacle()}
    await_workers(client)
    return {
        f"the worker {address}": each for address, each in client.run(backends.obstacle).items()
    }
