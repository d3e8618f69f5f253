"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Matrix, Vector


class Solution(NamedTuple):
    value: Matrix
    steps: int
    converged: bool


def conjugate_gradients(
    multiply: Callable[[Matrix], Matrix],
    precondition: Callable[[Matrix], Matrix],
    residual: Matrix,
    tolerance: Vector,
    most_steps: int,
) -> Solution:
    """Solve ``A x = residual`` until each column's error ``eᵀ A e`` is within its ``tolerance``.

    The error is judged by the preconditioned residual. A poor preconditioner makes that too
    hopeful, so long runs must also have gained less than the tolerance in their last tenth.
    """
    value, direction = np.zeros_like(residual), np.zeros_like(residual)
    previous = np.ones(residual.shape[1])
    gains: list[Vector] = []
    for step in range(most_steps + 1):
        descent = precondition(residual)
        error = _inner(residual, descent)
        recent = np.sum(gains[step - step // 10 :], axis=0)
        active = ~((error <= tolerance) & (recent <= tolerance)) & (error != 0)
        if not active.any():
            return Solution(value, step, True)
        if step == most_steps:
            break
        direction = descent + direction * (error / previous)
        image = multiply(direction)
        curvature = _inner(direction, image)
        if not (curvature[active] > 0).all():
            break
        length = np.divide(error, curvature, out=np.zeros_like(error), where=curvature > 0)
        value += length * direction
        residual = residual - length * image
        previous = np.where(error > 0, error, 1)
        gains.append(length * error)
    return Solution(value, step, False)


def _inner(a: Matrix, b: Matrix) -> Vector:
    return np.einsum("ij,ij->j", a.conj(), b).real
