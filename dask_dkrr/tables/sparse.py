"""SciPy's sparse matrices, made dense a block of rows at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Matrix


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Stays sparse when it is sliced, until the task that has the slice asks for an array."""

    matrix: Any  # in compressed rows

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype"):
            return getattr(self.matrix, name)
        raise AttributeError(name)

    def __len__(self) -> int:
        return self.matrix.shape[0]

    @property
    def nbytes(self) -> int:
        return self.matrix.data.nbytes + self.matrix.indices.nbytes

    def __getitem__(self, selection: Any) -> "SparseRows":
        return SparseRows(self.matrix[selection[0] if len(selection) == 1 else selection])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Matrix:
        return np.asarray(self.matrix.toarray(), dtype)
