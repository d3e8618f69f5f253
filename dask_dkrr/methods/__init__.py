"""Ways to split rows, compute locally and combine. Each is a module that fits ``Method``."""

from . import average, cells, fourier, nystrom
from .interface import Method

METHODS: dict[str, Method] = {
    "average": average,
    "nystrom": nystrom,
    "cells": cells,
    "fourier": fourier,
}
