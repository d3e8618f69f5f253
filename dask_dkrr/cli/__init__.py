"""The ``dkrr`` command. Only ``actions`` imports the library, so that help is instant."""

from .commands import main

__all__ = ["main"]
