"""The shapes of the built-in kernels. The loops of every device follow from these numbers."""

import math
from typing import NamedTuple

import numpy as np

from ..linalg.scaling import AMPLITUDE, ROOT, Profile


class Formula(NamedTuple):
    """``(1 + linear s + quadratic s²) exp(-s)``, where ``s = √(2 smoothness) r``.

    At infinite smoothness, ``s = r²``.
    """

    smoothness: float
    linear: float = 0.0
    quadratic: float = 0.0

    @property
    def stretch(self) -> float:
        """The factor on ``r`` that the loops expect: they work in base 2."""
        if math.isinf(self.smoothness):
            return 1 / math.sqrt(math.log(2))
        return math.sqrt(2 * self.smoothness) / math.log(2)

    @property
    def reach(self) -> float:
        """Roughly, the width at which it fits as much as Matérn-3/2 does at 1."""
        return (1.5 / min(self.smoothness, 3)) ** 0.6

    def profile(self, columns: int) -> Profile:
        unit, root = math.log(2), math.isfinite(self.smoothness)
        return np.array([[0, columns, root, self.linear * unit, self.quadratic * unit**2, 1]])


FORMULAS = {
    "gaussian": Formula(math.inf),
    "matern12": Formula(1 / 2),
    "matern32": Formula(3 / 2, 1),
    "matern52": Formula(5 / 2, 1, 1 / 3),
}


def formulas_of(profile: Profile) -> list[Formula]:
    """That of each term."""
    shapes = {tuple(each.profile(0)[0, ROOT:AMPLITUDE]): each for each in FORMULAS.values()}
    return [shapes[tuple(term[ROOT:AMPLITUDE])] for term in profile]
