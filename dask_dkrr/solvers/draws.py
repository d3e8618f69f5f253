"""Random functions with a fused kernel's covariance, the same wherever they are evaluated."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtr, fdtr, ndtri

from ..core.arrays import Matrix, Vector
from ..core.hashing import position_keys, row_keys
from ..kernels.formulas import Formula, formulas_of
from ..linalg.scaling import AMPLITUDE, FIRST, STOP, Profile

WAVES = 2048  # for each term
BATCH_ROWS = 256
LOWEST = 0.03  # frequency, in inverse widths: all below count as one
HIGHEST = {
    0.5: 1e7,
    1.5: 3e3,
    2.5: 300.0,
}  # by smoothness: beyond lies 1e-7 or less of the variance


@dataclass(frozen=True)
class Draws:
    """``count`` joint draws. Those of different ``streams`` are independent."""

    count: int
    seed: int
    stream: tuple[int, ...] = ()

    def of_part(self, number: int) -> "Draws":
        return Draws(self.count, self.seed, (*self.stream, number))

    def generator(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=self.stream + purpose)
        )

    def prior(self, profile: Profile, rows: Matrix) -> Matrix:
        """At scaled rows."""
        out = np.zeros((len(rows), self.count))
        terms = zip(profile.tolist(), formulas_of(profile), strict=True)
        for number, (term, formula) in enumerate(terms):
            own = rows[:, int(term[FIRST]) : int(term[STOP])]
            frequencies, weights = _waves(self.of_part(number), formula, own.shape[1])
            for start in range(0, len(own), BATCH_ROWS):
                phases = own[start : start + BATCH_ROWS] @ frequencies
                waves = np.cos(phases) @ weights[0] + np.sin(phases) @ weights[1]
                out[start : start + BATCH_ROWS] += math.sqrt(term[AMPLITUDE]) * waves
        return out

    def observed(self, profile: Profile, rows: Matrix, ridge: Vector) -> Matrix:
        return self.prior(profile, rows) + np.sqrt(ridge)[:, None] * self.noise(rows, ranked=True)

    def noise(self, rows: Matrix, ranked: bool = False) -> Matrix:
        """Normal numbers that belong to each row's place and, if ``ranked``, to its rank there."""
        keys = row_keys(rows, self.generator().integers(2**63, dtype=np.uint64))
        if ranked:
            order = np.argsort(keys, kind="stable")
            ranks = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
            keys[order] += ranks.astype(np.uint64) << 32
        bits = position_keys(
            (keys[:, None] + np.arange(self.count, dtype=np.uint64)).ravel(), np.uint64(0)
        )
        return ndtri(((bits >> 12) + 0.5) / 2**52).reshape(len(rows), self.count)


@functools.lru_cache(8)
def _waves(draws: Draws, formula: Formula, columns: int) -> tuple[Matrix, Matrix]:
    """Frequencies, and the weights of their cosines and sines.

    They are spread evenly over the octaves, as a posterior lives where a prior has little power.
    """
    rng, nu, smooth = draws.generator(0), formula.smoothness, math.isinf(formula.smoothness)
    edges = np.geomspace(LOWEST, 12 + 3 * math.sqrt(columns) if smooth else HIGHEST[nu], WAVES + 1)
    below = chdtr(columns, edges**2 / 2) if smooth else fdtr(columns, 2 * nu, edges**2 / columns)
    power = np.diff([0, *below[1:-1], 1]).clip(0)
    directions = np.hstack(
        [
            np.linalg.qr(each)[0]
            for each in rng.normal(size=(-(-WAVES // columns), columns, columns))
        ]
    )
    frequencies = directions[:, :WAVES] * np.sqrt(edges[:-1] * edges[1:]) / formula.stretch
    weights = rng.normal(size=(draws.count, 2, WAVES)) * np.sqrt(power)
    return frequencies, np.ascontiguousarray(weights.transpose(1, 2, 0))
