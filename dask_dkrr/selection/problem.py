"""The problem as tuning sees it: a bounded sample, in standard units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..methods import average, fourier, nystrom
from ..methods.interface import Job
from ..numerics.arrays import Block, Indices, Matrix, Vector
from ..numerics.frequencies import Modes
from ..numerics.kernels import CallableKernel, Kernel, RadialKernel
from .request import Request
from .scales import Scales, informative
from .widths import Estimate, Likelihood, Map

EXACT_ROWS = average.USUAL_ROWS
FEWEST_VISIBLE_ROWS = 400
ROWS_PER_LANDMARK = 4
PEAK_ANCHORS, MOST_ANCHORS = 24, 160
LOG_STEP = 1 / 64  # results are rounded, so that the last bits of the input cannot change them


def solvable(lam: float, method: str) -> float:
    return max(lam, fourier.LEAST_LAM) if method == "fourier" else lam


def sensible_methods(allowed: Sequence[str], job: Job) -> list[str]:
    """Averaging is biased, so it is taken only for one partition or if nothing else can be."""
    exact = job.data.survey.size <= EXACT_ROWS and job.design.n_basis is None
    if "average" in allowed and (exact or len(allowed) == 1):
        return ["average"]
    return [name for name in allowed if name != "average"]


@dataclass(frozen=True, eq=False)
class Problem:
    """``raw`` is the sample in its own units, and ``widths`` are the user's, if any."""

    request: Request
    allowed: Sequence[str]
    job: Job
    raw: Block
    widths: Vector | None
    owners: Indices
    map: Map
    scales: Scales
    peaks: Block | None = None  # of the target, if they are rare and lie together

    @property
    def size(self) -> int:
        return self.job.data.survey.size

    @property
    def is_sampled(self) -> bool:
        return self.thinning > 1

    @property
    def thinning(self) -> float:
        """How many rows there are for each one in the sample."""
        return self.job.data.survey.telling_size / self.raw.size

    @cached_property
    def anchors(self) -> Matrix:
        """Where to look closely: at random rows and, if there are peaks, first at some of them."""
        some = [] if self.peaks is None else [self.peaks.X[:PEAK_ANCHORS]]
        return np.concatenate([*some, self.raw.X[:MOST_ANCHORS]])

    @cached_property
    def methods(self) -> list[str]:
        return sensible_methods(self.allowed, self.job)

    @cached_property
    def partitions(self) -> int:
        if self.methods != ["average"]:
            return 1
        return average.cost(
            replace(self.job.sizes, rows=self.size), self.job.design, 2**50
        ).partitions

    @property
    def is_plain(self) -> bool:
        """Whether the fit is that of a Gaussian process, or approximates one."""
        return self.job.design.p == 2 and self.job.unlabeled is None

    @property
    def is_exact(self) -> bool:
        """Whether the fit is one small, exact solve."""
        whole = self.methods == ["average"] and self.partitions == 1 and not self.job.design.n_basis
        return whole and self.is_plain and self.size <= EXACT_ROWS

    @cached_property
    def sample(self) -> Block:
        return self.scales(self.raw)

    @cached_property
    def visible(self) -> Block:
        """As many rows as the method can tell apart: finer detail is noise to it."""
        design, rows = self.job.design, self.sample.size
        if self.methods == ["nystrom"] or design.n_basis:
            rows = ROWS_PER_LANDMARK * nystrom.landmarks(self.job.sizes, design)
        elif self.methods == ["average"]:
            rows = ROWS_PER_LANDMARK * math.ceil(self.size / self.partitions)
        return informative(self.sample.take(slice(max(rows, FEWEST_VISIBLE_ROWS))))

    @cached_property
    def likelihood(self) -> Likelihood:
        free_widths = self.widths is None and not callable(self.request.kernel)
        return Likelihood(self.owners, free_widths, self.request.lam is None, self.map)

    @cached_property
    def start(self) -> Estimate:
        """The user's settings, and plausible ones for the rest."""
        kernel, lam = self.request.kernel, self.request.lam
        noise = 0.05 if lam is None else lam / self._lam_per_noise
        if callable(kernel):
            function = CallableKernel(kernel)
            size = function.diagonal(self.sample.X[:FEWEST_VISIBLE_ROWS]).mean()
            if lam is None and size > 0:  # unlike a built-in kernel's, its size need not be 1
                noise *= size ** (self.job.design.p / 2)
            return Estimate(function, noise)  # type: ignore[arg-type]
        usual = np.full(len(self.owners), math.sqrt(self.owners.max() + 1))
        widths = usual if self.widths is None else self.widths / self.scales.spread
        return Estimate(RadialKernel(kernel or "matern32", widths), noise)

    def own_widths(self, estimate: Estimate) -> Vector:
        if self.widths is not None:
            return self.widths
        return _rounded(estimate.kernel.widths) * self.scales.spread

    def in_own_units(self, estimate: Estimate, method: str) -> tuple[Kernel, float]:
        kernel, lam = estimate.kernel, self.request.lam
        if isinstance(kernel, RadialKernel):
            kernel = RadialKernel(kernel.name, self.own_widths(estimate))
        if lam is None:
            lam = solvable(float(_rounded(estimate.noise)) * self._lam_per_noise, method)
        return kernel, lam

    def grid_points(self, estimate: Estimate) -> int:
        """The size of the frequency grid that ``fourier`` would need."""
        kernel, lam = self.in_own_units(estimate, "fourier")
        assert isinstance(kernel, RadialKernel)
        survey = self.job.data.survey
        return fourier.grid_points(Modes.resolving(kernel, lam, survey.low, survey.high))

    @property
    def _lam_per_noise(self) -> float:
        return float(self.scales.target_spread[0] ** (2 - self.job.design.p)) / self.size


def _rounded(values: Vector | float) -> Vector:
    return np.exp(np.rint(np.log(values) / LOG_STEP) * LOG_STEP)
