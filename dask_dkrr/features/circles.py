"""Cosines and sines in a loop that vectorises, exact at every quarter of a turn."""

import math

import numpy as np

from ..core.arrays import Matrix, Vector
from ..core.compiler import compiled

# Taylor's coefficients, highest first: enough for double precision within an eighth of a turn.
_COSINE = np.array([(-1) ** n / math.factorial(2 * n) for n in range(8, -1, -1)])
_SINE = np.array([(-1) ** n / math.factorial(2 * n + 1) for n in range(8, -1, -1)])


def on_circle(values: Vector, period: float, radius: float) -> Matrix:
    """The two coordinates, along a new first axis, of angles whose full turn is ``period``."""
    out = np.empty((2, values.size))
    _fill(out[0], out[1], np.require(values, float, ["C", "W"]).ravel(), period / 4, radius)
    return out.reshape(2, *values.shape)


@compiled
def _fill(across: Vector, up: Vector, values: Vector, quarter: float, radius: float) -> None:
    for i in range(len(values)):
        quarters = np.floor(values[i] / quarter + 0.5)
        angle = (values[i] - quarters * quarter) * (np.pi / 2 / quarter)
        square, cosine, sine = angle * angle, 0.0, 0.0
        for term in range(len(_COSINE)):
            cosine = cosine * square + _COSINE[term]
            sine = sine * square + _SINE[term]
        sine *= angle
        quadrant = quarters - 4 * np.floor(quarters / 4)
        odd = (quadrant == 1) | (quadrant == 3)
        scale = radius if quadrant < 2 else -radius
        across[i] = scale * (-sine if odd else cosine)
        up[i] = scale * (cosine if odd else sine)
