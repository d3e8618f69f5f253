"""A kernel as the fused loops of every device take it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Matrix, Vector

# A row for each term of a kernel, which is ``amplitude (1 + linear s + quadratic s²) 2⁻ˢ``. Here
# ``s`` is the squared distance in the columns ``first:stop`` of scaled rows, or its root.
Profile = Matrix
FIRST, STOP, ROOT, LINEAR, QUADRATIC, AMPLITUDE = range(6)


class Scaling(NamedTuple):
    """The ``profile`` of the rows ``(columns(x) - origin) factors``."""

    columns: Callable[[Matrix], Matrix]
    origin: Vector
    factors: Vector
    profile: Profile

    @classmethod
    def of_scaled_rows(cls, profile: Profile) -> "Scaling":
        count = int(profile[-1, STOP])
        return cls(np.asarray, np.zeros(count), np.ones(count), profile)

    def __call__(self, X: Matrix, dtype: DTypeLike = np.float64) -> Matrix:
        """Centring comes first, so that large offsets lose nothing."""
        return ((self.columns(X) - self.origin) * self.factors).astype(dtype, "C", copy=False)


def middle(X: Matrix) -> Vector:
    """A point among the rows that outliers do not drag away."""
    some = np.sort(X[:: max(1, len(X) // 32)], axis=0)
    return some[len(some) // 2]
