"""Folders that several runs may be using at once. Each run keeps a file there to say so.

Unlike a lock, that works on object stores and on every cluster's file system.
"""

import json
import os
import random
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from ..execution.logs import logger, repeating
from . import folders
from .checkpoints import PROBE, Checkpoints

CLAIM = "claim"  # how the name of a run's file starts
BEAT_SECONDS = 30
SILENT_SECONDS = 300  # after which a run on another machine counts as dead
LONGEST_PAUSE = 2.0  # in seconds, between tries to have a folder alone


@contextmanager
def claimed(checkpoints: Checkpoints) -> Iterator[None]:
    """Share a folder of checkpoints. The last run to succeed clears it."""
    folder = checkpoints.folder
    if checkpoints.is_there():
        logger.info("Continuing from %s", folder)
    with _announced(f"{folder}/runs") as own:
        folders.write_file(f"{folder}/{PROBE}", b"")
        yield
    if not any(map(_is_alive, _other_runs(f"{folder}/runs", own).values())):
        folders.discard(folder)


@contextmanager
def alone_in(folder: str) -> Iterator[None]:
    """Wait until no other run is in this block for this folder.

    Each run announces itself before it looks, so of any two at least one sees the other.
    """
    pause = LONGEST_PAUSE / 100
    while True:
        with _announced(folder) as own:
            others = _other_runs(folder, own)
            if not any(map(_is_alive, others.values())):
                for claim in others:
                    folders.discard(claim)
                yield
                return
        if pause < LONGEST_PAUSE <= 2 * pause:
            logger.warning("Waiting for another run to finish writing %s", folder)
        pause = min(2 * pause, LONGEST_PAUSE)
        time.sleep(pause * random.SystemRandom().random())  # two that met must not meet again


@contextmanager
def _announced(folder: str) -> Iterator[str]:
    name = folders.unique_name(CLAIM)

    def beat() -> None:
        run = {"host": socket.gethostname(), "process": os.getpid(), "time": time.time()}
        folders.write_file(f"{folder}/{name}", json.dumps(run).encode())

    try:
        beat()
        with repeating(beat, BEAT_SECONDS):
            yield name
    finally:
        folders.discard(f"{folder}/{name}")


def _other_runs(folder: str, own: str) -> dict[str, Any]:
    """What other runs have said of themselves, by the file that says it."""
    runs = {}
    for name in folders.entries(folder):
        if folders.is_unique_name(name, CLAIM) and not name.startswith(own):
            claim = f"{folder}/{name}"
            with suppress(FileNotFoundError, ValueError):  # it is being written or withdrawn
                runs[claim] = json.loads(folders.read_file(claim))
    return runs


def _is_alive(run: dict[str, Any]) -> bool:
    if time.time() - run["time"] > SILENT_SECONDS:
        return False
    try:
        elsewhere = run["host"] != socket.gethostname()
        return elsewhere or psutil.Process(run["process"]).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
