"""Functions that are sums of a kernel's columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Matrix
from ..core.record import record
from ..linalg.scaling import Scaling
from ..linalg.simd import loops
from .base import Kernel

FEW_ROWS = 4


@record("expansion")
@dataclass(frozen=True, eq=False)
class Expansion:
    """The function ``x ↦ K(x, centres) coefficients``."""

    kernel: Kernel
    centres: Matrix
    coefficients: Matrix

    @property
    def entries_per_prediction(self) -> float:
        return len(self.centres) * len(self.kernel.terms)

    def predict(self, X: Matrix) -> Matrix:
        if not (self.kernel.fused and 0 < len(X) <= FEW_ROWS):
            return self.kernel.product(X, self.centres, self.coefficients)
        # For so few rows, preparing the centres would take longer than using them.
        scaling, columns = self._prepared
        values = np.empty((len(X), columns.shape[1]))
        loops.fill(values, scaling(X), columns, scaling.profile, False)
        return values[:, : len(self.centres)] @ self.coefficients

    @cached_property
    def _prepared(self) -> tuple[Scaling, Matrix]:
        scaling = self.kernel.form.around(self.centres)
        return scaling, loops.padded_columns(scaling(self.centres))
