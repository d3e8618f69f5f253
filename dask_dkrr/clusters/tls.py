"""Keeps one broken TLS connection from breaking all the others of a process.

With a recent OpenSSL, such as conda's, Python leaves a failed write in the thread's error queue.
Every connection that then has to wait reports that error as its own.
"""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Socket(ssl.SSLSocket):
    def read(self, *arguments: Any, **options: Any) -> Any:
        return _without_stale_errors(super().read, *arguments, **options)

    def send(self, *arguments: Any, **options: Any) -> Any:
        return _without_stale_errors(super().send, *arguments, **options)


def dask_setup(server: Any = None) -> None:
    """Use such sockets in this process. Dask calls this in those that preload the module."""
    ssl.SSLContext.sslsocket_class = Socket


@contextmanager
def in_use() -> Iterator[None]:
    """Use such sockets in this block only, as the process is the user's."""
    before = ssl.SSLContext.sslsocket_class
    dask_setup()
    try:
        yield
    finally:
        if before is not Socket:  # or else another block is open, and will see to it
            ssl.SSLContext.sslsocket_class = before


def _without_stale_errors(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return call(*arguments, **options)
    except ConnectionError:
        # Python has no call that empties the queue, but it does so when it refuses a cipher.
        with suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
    return call(*arguments, **options)  # a connection that is really broken fails again
