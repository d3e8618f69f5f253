"""Letting held-out error choose among estimates, and then adjust the winner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..numerics.arrays import Vector
from ..numerics.kernels import RadialKernel
from .judges import Judge
from .widths import Estimate, Likelihood

CHANCE = 0.5  # a gain must exceed this many of its standard errors
WORTHWHILE = 1e-3
NOISE_STEP = 4.0
NOISE_JUMPS = (1e-4, 3e-3)


@dataclass(frozen=True, eq=False)
class Panel:
    """Judges, each with the weight of its verdict."""

    judges: Sequence[tuple[Judge, float]]
    likelihood: Likelihood

    def best(self, candidates: Sequence[Estimate], rounds: int) -> Estimate:
        """The first candidate stands unless another is clearly better."""
        losses = cache(self._losses)

        def winner(holder: Estimate, rivals: Sequence[Estimate]) -> Estimate:
            if not rivals or not self.judges:
                return holder
            self.likelihood.map(losses, [holder, *rivals])
            gains = [self._gain(losses(rival), losses(holder)) for rival in rivals]
            return rivals[int(np.argmax(gains))] if max(gains) > WORTHWHILE else holder

        best, moves = winner(candidates[0], candidates[1:]), None
        if rounds and self.likelihood.free_noise:  # far below the noise, small steps change nothing
            best = winner(
                best, [replace(best, noise=n) for n in NOISE_JUMPS if n > 20 * best.noise]
            )
        for _ in range(rounds):
            moves = moves or self._moves(best)
            rivals = [best.scaled(*move) for move in moves]
            if (better := winner(best, rivals)) is best:
                break
            widths, noise = moves[rivals.index(better)]
            best, moves = better, [m for m in moves if m != (1 / widths, 1 / noise)]
        return best

    def _moves(self, estimate: Estimate) -> list[tuple[float, float]]:
        """Factors on the widths and the noise. Widening keeps the fit at short range as it is."""
        moves = [(1.0, NOISE_STEP)] * self.likelihood.free_noise
        if self.likelihood.free_widths and isinstance(estimate.kernel, RadialKernel):
            wider = NOISE_STEP ** (1 / min(2 * estimate.kernel.formula.smoothness, 6))
            moves.append((wider, 1 / NOISE_STEP if self.likelihood.free_noise else 1.0))
        return moves + [(1 / widths, 1 / noise) for widths, noise in moves]

    def _losses(self, estimate: Estimate) -> list[Vector]:
        return [judge(estimate.kernel, estimate.noise) for judge, _ in self.judges]

    def _gain(self, new: Sequence[Vector], old: Sequence[Vector]) -> float:
        pairs = zip(new, old, self.judges, strict=True)
        return sum(weight * gain(a, b) for a, b, (_, weight) in pairs)


def gain(new: Vector, old: Vector) -> float:
    """By what share the losses of the same rows fell, less what chance could explain."""
    shares = (old - new) / max(abs(old.mean()), 1e-300)
    return shares.mean() - CHANCE * shares.std() / np.sqrt(len(shares))
