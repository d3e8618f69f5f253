"""A folder of checkpoints that several runs may be using at once. The last to succeed clears it."""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from ..execution.logs import logger, repeating
from . import folders
from .checkpoints import PROBE, Checkpoints

BEAT_SECONDS = 30
SILENT_SECONDS = 300  # after which a run on another machine counts as dead


@contextmanager
def claimed(checkpoints: Checkpoints) -> Iterator[None]:
    folder = checkpoints.folder
    claim = f"{folder}/runs/{folders.unique_name('run')}"

    def beat() -> None:
        record = {"host": socket.gethostname(), "process": os.getpid(), "time": time.time()}
        folders.write_file(claim, json.dumps(record).encode())

    if folders.exists(folder):
        logger.info("Continuing from %s", folder)
    beat()
    try:
        folders.write_file(f"{folder}/{PROBE}", b"")
        with repeating(beat, BEAT_SECONDS):
            yield
    finally:
        folders.discard(claim)
    if not any(_is_alive(f"{folder}/runs/{name}") for name in folders.entries(f"{folder}/runs")):
        folders.discard(folder)


def _is_alive(claim: str) -> bool:
    try:
        run = json.loads(folders.filesystem(claim).cat_file(claim))
        if time.time() - run["time"] > SILENT_SECONDS:
            return False
        elsewhere = run["host"] != socket.gethostname()
        return elsewhere or psutil.Process(run["process"]).status() != psutil.STATUS_ZOMBIE
    except (FileNotFoundError, ValueError, psutil.NoSuchProcess):
        return False
