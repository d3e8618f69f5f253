"""Ways to solve one weighted least-squares problem: split the rows, compute locally, combine."""

from .average.method import AVERAGE
from .cells.method import CELLS
from .fourier.method import FOURIER
from .interface import Method
from .nystrom.method import NYSTROM

METHODS: dict[str, Method] = {each.name: each for each in (AVERAGE, NYSTROM, CELLS, FOURIER)}
