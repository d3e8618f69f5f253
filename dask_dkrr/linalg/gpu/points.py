"""Rows as the GPU's loops take them."""

from typing import Any

import cupy as cp
import numpy as np
from numpy.typing import DTypeLike

from ...core.arrays import Matrix
from ..cuda import THREADS
from ..scaling import Scaling
from .runtime import blocks, compiled, upload


class Packer:
    """Turns rows into arrays of the ``Point`` in points.cu."""

    def __init__(self, scaling: Scaling, dtype: DTypeLike = np.float64, targets: int = 1) -> None:
        self.dtype, self.features, self.targets = np.dtype(dtype), len(scaling.origin), targets
        self._columns = scaling.columns
        self._scaling = upload(np.array([scaling.origin, scaling.factors], float))

    def compiled(self, source: str, name: str, *options: str, **constants: Any) -> Any:
        """A function that works on these points."""
        return compiled(("points.cu", source), name, *options, **self._layout, **constants)

    def pack(self, X: Matrix) -> Matrix:
        run = 16 // self.dtype.itemsize
        points = cp.empty((len(X), run * blocks(self.features + 1 + self.targets, run)), self.dtype)
        arguments = points, upload(self._columns(X), float), len(X), self._scaling
        compiled(("points.cu",), "pack", **self._layout)((blocks(len(X)),), (THREADS,), arguments)
        return points

    def carrying(self, points: Matrix, values: Matrix) -> Matrix:
        points[:, self.features + 1 : self.features + 1 + self.targets] = values
        return points

    @property
    def _layout(self) -> dict[str, Any]:
        real = "float" if self.dtype == np.float32 else "double"
        return {"REAL": real, "FEATURES": self.features, "TARGETS": self.targets}
