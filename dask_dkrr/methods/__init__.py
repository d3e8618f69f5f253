"""Ways to split rows, compute locally and combine. Each is a module that fits ``Method``."""

from . import average
from .interface import Method

METHODS: dict[str, Method] = {"average": average}
