"""The problem as tuning sees it: a bounded sample, in standard units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..kernels.base import Kernel
from ..kernels.formulas import FORMULAS
from ..kernels.radial import RadialKernel
from ..methods.interface import Job, Method, Sizes
from ..request import Request
from .constants import (
    EXACT_ROWS,
    FEWEST_VISIBLE_ROWS,
    FIRST_NOISE,
    FIRST_SMOOTHNESS,
    LOG_STEP,
    MOST_ANCHORS,
    PEAK_ANCHORS,
)
from .propose.likelihood import Estimate, Likelihood, Map
from .scales import Scales, informative


def sensible_methods(allowed: Sequence[Method], job: Job) -> list[Method]:
    """An average is biased, so it is taken only for one partition or if nothing else can be."""
    exact = job.data.survey.size <= EXACT_ROWS and job.design.n_basis is None
    averages = [method for method in allowed if method.partition_solver]
    others = [method for method in allowed if not method.partition_solver]
    return averages[:1] if averages and (exact or not others) else others


@dataclass(frozen=True, eq=False)
class Problem:
    """``raw`` is the sample in its own units.

    ``widths`` are the user's, if any. ``fixed`` is a kernel of theirs that is not radial.
    """

    request: Request
    allowed: Sequence[Method]
    job: Job
    raw: Block
    name: str | None
    widths: Vector | None
    fixed: Kernel | None
    owners: Indices
    map: Map
    scales: Scales
    peaks: Block | None = None  # of the target, if they are rare and lie together

    @property
    def size(self) -> int:
        return self.job.data.survey.size

    @property
    def sizes(self) -> Sizes:
        return replace(self.job.sizes, rows=self.size)

    @property
    def is_sampled(self) -> bool:
        return self.thinning > 1

    @property
    def thinning(self) -> float:
        """How many rows there are for each one in the sample."""
        return self.job.data.survey.telling_size / self.raw.size

    @property
    def is_opaque(self) -> bool:
        """Whether the kernel can only be evaluated, so that nothing says which rows are near."""
        return self.fixed is not None and not self.fixed.fused

    @cached_property
    def anchors(self) -> Matrix:
        """Where to look closely: at random rows and, if there are peaks, first at some of them."""
        some = [] if self.peaks is None else [self.peaks.X[:PEAK_ANCHORS]]
        return np.concatenate([*some, self.raw.X[:MOST_ANCHORS]])

    @cached_property
    def methods(self) -> list[Method]:
        return sensible_methods(self.allowed, self.job)

    @cached_property
    def local(self) -> Method | None:
        """The method that follows fine detail by local fits, if there is one."""
        return next((method for method in self.methods if method.local), None)

    @cached_property
    def partitions(self) -> int:
        method = self.methods[0]
        return (
            method.cost(self.sizes, self.job.design, 2**50).partitions
            if method.partition_solver
            else 1
        )

    def resolves_all(self, method: Method) -> bool:
        return math.isinf(method.rows_resolved(self.sizes, self.job.design))

    @property
    def is_plain(self) -> bool:
        """Whether the fit is that of a Gaussian process, or approximates one."""
        return self.job.design.p == 2 and self.job.unlabeled is None

    @property
    def is_exact(self) -> bool:
        """Whether the fit is one small, exact solve."""
        whole = bool(self.methods[0].partition_solver) and self.partitions == 1
        return whole and not self.job.design.n_basis and self.is_plain and self.size <= EXACT_ROWS

    @cached_property
    def sample(self) -> Block:
        return self.scales(self.raw)

    @cached_property
    def visible(self) -> Block:
        """As many rows as the methods can tell apart: finer detail is noise to them."""
        rows = max(method.rows_resolved(self.sizes, self.job.design) for method in self.methods)
        rows = max(min(rows, self.sample.size), FEWEST_VISIBLE_ROWS)
        return informative(self.sample.take(slice(int(rows))))

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(
            self.owners, not self.request.has_widths, self.request.lam is None, self.map
        )

    @cached_property
    def start(self) -> Estimate:
        """The user's settings, and plausible ones for the rest."""
        lam = self.request.lam
        noise = FIRST_NOISE if lam is None else lam / self._lam_per_noise
        if self.fixed is not None:
            size = self.fixed.diagonal(self.sample.X[:FEWEST_VISIBLE_ROWS]).mean()
            if lam is None and size > 0:  # unlike a radial kernel's, its size need not be 1
                noise *= size ** (self.job.design.p / 2)
            return Estimate(self.fixed, noise)
        usual = np.full(len(self.owners), math.sqrt(self.owners.max() + 1))
        widths = usual if self.widths is None else self.widths / self.scales.spread
        first = next(name for name, each in FORMULAS.items() if each.smoothness == FIRST_SMOOTHNESS)
        return Estimate(RadialKernel(self.name or first, widths), noise)

    def own_widths(self, estimate: Estimate) -> Vector:
        if self.widths is not None:
            return self.widths
        return _rounded(estimate.kernel.widths) * self.scales.spread

    def in_own_units(self, estimate: Estimate, method: Method) -> tuple[Any, float]:
        kernel = self.fixed or replace(estimate.kernel, widths=self.own_widths(estimate))
        tuned = max(float(_rounded(estimate.noise)) * self._lam_per_noise, method.least_lam)
        return kernel, self.request.lam or tuned

    def summary_size(self, estimate: Estimate, method: Method) -> float:
        """How large the method's summary of the rows would be, if it makes one."""
        if method.summaries is None:
            return 0
        return method.summaries.size(self.job.data.survey, *self.in_own_units(estimate, method))

    @property
    def _lam_per_noise(self) -> float:
        return float(self.scales.target_spread[0] ** (2 - self.job.design.p)) / self.size


def _rounded(values: Vector | float) -> Vector:
    return np.exp(np.rint(np.log(values) / LOG_STEP) * LOG_STEP)
