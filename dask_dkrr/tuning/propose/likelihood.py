"""A kernel's settings, and the noise, by L-BFGS on the likelihood of neighbourhoods."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy  # which loads its parts on first use

from ...core.arrays import Block, Indices, Matrix, Vector
from ...kernels.base import Form
from ...linalg.simd.evidence import evidence
from ..constants import LOG_NOISE, NOISE_PRIOR, SHARES
from .charts import Chart, Shapes, Widths
from .terms import Terms

Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


@dataclass(frozen=True, eq=False)
class Estimate:
    """``noise`` is relative to the kernel's amplitude: it is lam times the number of rows."""

    kernel: Any  # radial or a sum of terms, unless the user fixed it
    noise: float
    amplitude: float = 1.0
    freedom: float = 0.0  # effective parameters for each row of a neighbourhood
    loss: float = np.inf  # minus the log likelihood of a row

    def scaled(self, widths: float = 1.0, noise: float = 1.0) -> "Estimate":
        kernel = self.kernel if widths == 1 else self.kernel.scaled(widths)
        return replace(self, kernel=kernel, noise=self.noise * noise)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Fits estimates to standardised rows. Widths or noise that are not free keep their start."""

    owners: Indices
    free_widths: bool
    free_noise: bool
    map: Map

    def maximise(self, start: Estimate, neighbourhoods: Sequence[Block], steps: int) -> Estimate:
        rows, chart, seen = sum(block.size for block in neighbourhoods), self.chart(start), []
        prior = np.append(chart.prior, [NOISE_PRIOR] * self.free_noise)

        def objective(point: Vector) -> tuple[float, Vector]:
            estimate, slopes = self._assess(chart, start.noise, point, neighbourhoods)
            seen.append(estimate)
            pull = point / prior**2 / rows
            return 2 * estimate.loss + pull @ point, slopes + 2 * pull

        limits = np.vstack([chart.limits, LOG_NOISE - np.log(start.noise)])[: len(prior)]
        limits = np.column_stack([limits[:, 0].clip(max=0), limits[:, 1].clip(min=0)])
        if len(prior) and steps:
            options = {"maxfun": steps, "maxiter": steps, "ftol": 0, "gtol": 1 / rows, "maxcor": 30}
            scipy.optimize.minimize(
                objective, 0 * prior, jac=True, method="L-BFGS-B", bounds=limits, options=options
            )
        else:
            objective(0 * prior)
        return min(seen, key=lambda estimate: estimate.loss)

    def slopes(self, estimate: Estimate, neighbourhoods: Sequence[Block]) -> Vector:
        """Those of twice the loss, by the logs of the free settings."""
        chart = self.chart(estimate)
        origin = np.zeros(len(chart.prior) + self.free_noise)
        return self._assess(chart, estimate.noise, origin, neighbourhoods)[1]

    def chart(self, estimate: Estimate) -> Chart:
        if not self.free_widths:
            return Chart(estimate.kernel)
        if isinstance(estimate.kernel, Terms):
            return Shapes(estimate.kernel)
        return Widths(estimate.kernel, self.owners)

    def _assess(
        self, chart: Chart, noise: float, point: Vector, neighbourhoods: Sequence[Block]
    ) -> tuple[Estimate, Vector]:
        if self.free_noise:
            point, noise = point[:-1], noise * float(np.exp(point[-1]))
        kernel = chart.kernel(point)
        shares = [neighbourhoods[i::SHARES] for i in range(min(SHARES, len(neighbourhoods)))]
        each = partial(_total_evidence, kernel.form, chart.pairs, noise)
        sums = np.sum(self.map(each, shares), axis=0)
        determinant, energy = sums / sum(block.size for block in neighbourhoods)
        energy /= neighbourhoods[0].y.shape[1]
        amplitude = energy[-1] + 1e-12
        loss, found = np.log(amplitude) + determinant[-1], (energy / amplitude + determinant)[:-1]
        slopes = np.append(chart.slopes(point, found[:-1]), found[-1:][: self.free_noise])
        return Estimate(kernel, noise, amplitude, 1 - determinant[-2], loss / 2), slopes


def _total_evidence(
    form: Form, pairs: Indices, noise: float, neighbourhoods: Sequence[Block]
) -> Matrix:
    scaled = form.columns(np.concatenate([block.X for block in neighbourhoods]))
    total, start = np.zeros(()), 0
    for _, y, w, _ in neighbourhoods:
        rows, start = (
            (scaled[start : start + len(w)] - scaled[start]) * form.factors,
            start + len(w),
        )
        total = total + evidence(rows, np.ascontiguousarray(y), w, noise, form.profile, pairs)
    return total
