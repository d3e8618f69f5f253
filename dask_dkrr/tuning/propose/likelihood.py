"""A width for each feature, and the noise, by L-BFGS on the likelihood of neighbourhoods."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy  # which loads its parts on first use

from ...core.arrays import Block, Indices, Matrix, Vector
from ...kernels.base import Kernel
from ...linalg.simd.evidence import evidence
from ..constants import LOG_NOISE, LOG_WIDTHS, NOISE_PRIOR, SHARES, WIDTH_PRIOR

Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


@dataclass(frozen=True, eq=False)
class Estimate:
    """``noise`` is relative to the kernel's amplitude: it is lam times the number of rows."""

    kernel: Any  # radial, unless the user fixed it
    noise: float
    amplitude: float = 1.0
    freedom: float = 0.0  # effective parameters for each row of a neighbourhood
    loss: float = np.inf  # minus the log likelihood of a row

    def scaled(self, widths: float = 1.0, noise: float = 1.0) -> "Estimate":
        kernel = (
            self.kernel if widths == 1 else replace(self.kernel, widths=self.kernel.widths * widths)
        )
        return replace(self, kernel=kernel, noise=self.noise * noise)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Fits estimates to standardised rows. Widths or noise that are not free keep their start."""

    owners: Indices
    free_widths: bool
    free_noise: bool
    map: Map

    def maximise(self, start: Estimate, neighbourhoods: Sequence[Block], steps: int) -> Estimate:
        rows, free = sum(block.size for block in neighbourhoods), self._free
        first = np.unique(self.owners, return_index=True)[1]
        origin = np.log([*start.kernel.widths[first].clip(max=1e100), start.noise])
        prior_spread, seen = np.array([WIDTH_PRIOR] * len(first) + [NOISE_PRIOR]), []

        def objective(shift: Vector) -> tuple[float, Vector]:
            point = origin.copy()
            point[free] += shift
            widths = np.exp(point[self.owners])
            kernel = replace(start.kernel, widths=widths) if self.free_widths else start.kernel
            estimate, slopes = self._assess(kernel, float(np.exp(point[-1])), neighbourhoods)
            seen.append(estimate)
            pull = (point - origin) / prior_spread**2 / rows
            return 2 * estimate.loss + pull @ (point - origin), (slopes + 2 * pull)[free]

        limits = np.array([LOG_WIDTHS] * len(first) + [LOG_NOISE]) - origin[:, None]
        limits = np.column_stack([limits[:, 0].clip(max=0), limits[:, 1].clip(min=0)])
        if free.any() and steps:
            options = {"maxfun": steps, "maxiter": steps, "ftol": 0, "gtol": 1 / rows, "maxcor": 30}
            initial = np.zeros(free.sum())
            scipy.optimize.minimize(
                objective,
                initial,
                jac=True,
                method="L-BFGS-B",
                bounds=limits[free],
                options=options,
            )
        else:
            objective(np.zeros(free.sum()))
        return min(seen, key=lambda estimate: estimate.loss)

    def slopes(self, estimate: Estimate, neighbourhoods: Sequence[Block]) -> Vector:
        """Those of twice the loss, by the logs of the free settings."""
        return self._assess(estimate.kernel, estimate.noise, neighbourhoods)[1][self._free]

    @property
    def _free(self) -> Indices:
        return np.array([self.free_widths] * (self.owners.max() + 1) + [self.free_noise])

    def _assess(
        self, kernel: Kernel, noise: float, neighbourhoods: Sequence[Block]
    ) -> tuple[Estimate, Vector]:
        shares = [neighbourhoods[i::SHARES] for i in range(min(SHARES, len(neighbourhoods)))]
        sums = np.sum(self.map(partial(_total_evidence, kernel, noise), shares), axis=0)
        determinant, energy = sums / sum(block.size for block in neighbourhoods)
        energy /= neighbourhoods[0].y.shape[1]
        amplitude = energy[-1] + 1e-12
        loss, slopes = np.log(amplitude) + determinant[-1], (energy / amplitude + determinant)[:-1]
        slopes = np.append(np.bincount(self.owners, slopes[: len(self.owners)]), slopes[-1])
        return Estimate(kernel, noise, amplitude, 1 - determinant[-2], loss / 2), slopes


def _total_evidence(kernel: Kernel, noise: float, neighbourhoods: Sequence[Block]) -> Matrix:
    _, factors, profile = kernel.form
    pairs = np.arange(len(factors)).repeat(2).reshape(-1, 2)
    each = (
        evidence((X - X[0]) * factors, np.ascontiguousarray(y), w, noise, profile, pairs)
        for X, y, w, _ in neighbourhoods
    )
    return sum(each, np.zeros(()))
