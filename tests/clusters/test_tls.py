"""These matter with an OpenSSL that queues a failed write as a system error, as conda's does."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from dask_dkrr.clusters import tls


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    tls.dask_setup()
    security = Security.temporary()
    contexts = security.get_listen_args("scheduler"), security.get_connection_args("client")

    def pair():
        ends = [
            sockets.enter_context(each["ssl_context"].wrap_socket(end, is_server, False))
            for each, end, is_server in zip(contexts, socket.socketpair(), (1, 0), strict=True)
        ]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(ssl.SSLSocket.do_handshake, ends))
        return ends

    with ExitStack() as sockets:
        yield pair


def test_a_broken_connection_fails_alone(pair):
    (broken, gone), (healthy, peer) = pair(), pair()
    assert isinstance(healthy, tls.Socket)
    gone.close()
    with pytest.raises((BrokenPipeError, ssl.SSLEOFError)):
        broken.send(b"lost")

    healthy.setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        healthy.recv(5)
    peer.send(b"hello")
    assert healthy.recv(5) == b"hello"
