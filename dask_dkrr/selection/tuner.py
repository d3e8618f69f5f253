"""The course of tuning: likelihood proposes, held-out error decides, and a trial confirms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.patches import patches
from ..execution.resources import local_threads
from ..methods import average, fourier, nystrom
from ..methods.interface import Job
from ..numerics.arrays import Block, Indices, Vector
from ..numerics.basis import Basis
from ..numerics.frequencies import Modes
from ..numerics.kernels import FORMULAS, CallableKernel, Kernel, RadialKernel
from . import estimates, holdout, judges, neighbourhoods
from .refine import Panel, gain
from .request import Request
from .scales import Scales, without_copies
from .trials import Trial, run_trial
from .widths import Estimate, Likelihood, Map

EXACT_ROWS = average.USUAL_ROWS
LEAVE_ONE_OUT_ROWS = 1000  # of a larger sample, where noise hides what neighbours could tell
ROWS_PER_LANDMARK = 4
GAP_WEIGHT = 0.5  # of held-out blocks beside random rows, if the data has gaps
LOG_STEP = 1 / 64  # results are rounded, so that the last bits of the input cannot change them


@dataclass(frozen=True, eq=False)
class Verdict:
    """``representative`` is whether the trial's errors are those to expect of the final fit."""

    method: str
    estimate: Estimate
    trial: Trial
    reason: str
    representative: bool


class Tuner:
    """Works in standard units, on a sample and, for fine detail, on patches of all the rows."""

    def __init__(
        self,
        request: Request,
        methods: Sequence[str],
        job: Job,
        sample: Block,
        widths: Vector | None,
        owners: Indices,
        map: Map,
    ) -> None:
        self.request, self.job, self.widths, self.size = request, job, widths, job.data.survey.size
        self.methods = self._narrowed(methods)
        self.scales = Scales.of(sample, owners, callable(request.kernel), request.design.p != 2)
        self.raw, self.sample = sample, self.scales(sample)
        free_widths = widths is None and not callable(request.kernel)
        self.likelihood = Likelihood(owners, free_widths, request.lam is None, map)
        self.patches: Block | None = None
        self.passes = 0

    def run(self) -> Verdict:
        start = self._start()
        if callable(self.request.kernel):
            candidates, diffuse, metric = [start], False, np.ones(self.sample.X.shape[1])
        else:
            fitted = self._likeliest(start)
            names = [self.request.kernel] if self.request.kernel else list(FORMULAS)
            candidates = estimates.for_each_kernel(self.likelihood, fitted, names)
            diffuse, metric = fitted.diffuse, fitted.estimate.kernel.widths
        split = holdout.split(self.sample, self.patches, metric, self.job.design.seed)
        best = self._judged(self._solvable(candidates), split, diffuse, metric)
        verdict = self._confirmed(best, split, diffuse)
        if (
            self.likelihood.free_noise
            and self.likelihood.free_widths
            and _is_useless(verdict.trial)
        ):
            flat = replace(start, kernel=replace(best.kernel, widths=start.kernel.widths))
            verdict = self._confirmed(
                replace(flat, noise=max(10, self.sample.size / 2)), split, True
            )
            return replace(
                verdict, reason="no pattern held up on held-out rows, so the fit is flat"
            )
        return verdict

    def in_own_units(self, estimate: Estimate, method: str) -> tuple[Kernel, float]:
        kernel, lam = estimate.kernel, self.request.lam
        if isinstance(kernel, RadialKernel):
            widths = _rounded(kernel.widths) * self.scales.spread
            kernel = RadialKernel(kernel.name, widths if self.widths is None else self.widths)
        if lam is None:
            lam = float(_rounded(estimate.noise)) * self._lam_per_noise()
            lam = max(lam, fourier.LEAST_LAM) if method == "fourier" else lam
        return kernel, lam

    def _narrowed(self, methods: Sequence[str]) -> list[str]:
        """Averaging is biased, so it is taken only for one partition or if nothing else can be."""
        if len(methods) == 1:
            return list(methods)
        if self.size <= EXACT_ROWS and self.job.design.n_basis is None and "average" in methods:
            return ["average"]
        return [name for name in methods if name != "average"]

    def _lam_per_noise(self) -> float:
        return float(self.scales.target_spread[0] ** (2 - self.job.design.p)) / self.size

    def _start(self) -> Estimate:
        kernel, lam = self.request.kernel, self.request.lam
        noise = 0.05 if lam is None else lam / self._lam_per_noise()
        if callable(kernel):
            return Estimate(CallableKernel(kernel), noise)  # type: ignore[arg-type]
        usual = np.full(len(self.scales.spread), math.sqrt(self.likelihood.owners.max() + 1))
        widths = usual if self.widths is None else self.widths / self.scales.spread
        return Estimate(RadialKernel(kernel or "matern32", widths), noise)

    def _visible(self) -> Block:
        """As many rows as the method can tell apart: finer detail is noise to it."""
        design, rows = self.job.design, self.sample.size
        if self.methods == ["nystrom"] or design.n_basis:
            rows = ROWS_PER_LANDMARK * nystrom.landmarks(self.job.sizes, design)
        elif self.methods == ["average"]:
            rows = ROWS_PER_LANDMARK * math.ceil(self.size / self._partitions())
        return without_copies(self.sample.take(slice(max(rows, estimates.WHOLE_ROWS))))

    def _partitions(self) -> int:
        sizes = replace(self.job.sizes, rows=self.size)
        return average.cost(sizes, self.job.design, math.inf).partitions

    def _likeliest(self, start: Estimate) -> estimates.Fitted:
        rows = self._visible()
        guess = estimates.first_guess(self.likelihood, start, rows)
        fitted = estimates.zoom_in(self.likelihood, guess, rows, rows, rows.X)
        if "cells" not in self.methods or self.size == self.sample.size:
            return fitted
        estimate = fitted.estimate
        widths, noise = estimate.kernel.widths, estimate.noise * estimate.amplitude
        if fitted.diffuse and neighbourhoods.closest_pair_variance(rows, widths) > 0.75 * noise:
            return fitted  # what looks like noise still does at the shortest distances
        own_widths, thinning = _rounded(widths) * self.scales.spread, self.size / self.sample.size
        anchors = neighbourhoods.patch_anchors(self.raw, own_widths, thinning)
        (found,) = self.job.resources.compute(
            "Sampling detail", patches(self.job.data.rows, anchors)
        )
        self.patches, self.passes = self.scales(found), 1
        dense = without_copies(self.patches)
        return estimates.zoom_in(
            self.likelihood, estimate, rows, dense, self.sample.X[: len(anchors.points)]
        )

    def _grid_points(self, estimate: Estimate) -> int:
        kernel, lam = self.in_own_units(estimate, "fourier")
        assert isinstance(kernel, RadialKernel)
        survey = self.job.data.survey
        return fourier.grid_points(Modes.resolving(kernel, lam, survey.low, survey.high))

    def _solvable(self, candidates: list[Estimate]) -> list[Estimate]:
        """If ``fourier`` was asked for, the candidates that it can afford, widened if need be."""
        if self.methods != ["fourier"]:
            return candidates
        for _ in range(40 * self.likelihood.free_widths):
            if min(map(self._grid_points, candidates)) <= fourier.EASY_GRID_POINTS:
                break
            candidates = [estimate.scaled(widths=1.3) for estimate in candidates]
        most = max(fourier.EASY_GRID_POINTS, min(map(self._grid_points, candidates)))
        return [estimate for estimate in candidates if self._grid_points(estimate) <= most]

    def _judged(
        self, candidates: list[Estimate], split: holdout.Split, diffuse: bool, metric: Vector
    ) -> Estimate:
        design, validation = self.job.design, self.request.validation
        weights = {"random": 1.0, "blocks": GAP_WEIGHT if validation is None else 1.0}
        kinds = [kind for kind in split.held if validation in (kind, "both", None)] or [*split.held]
        unusual = design.p != 2 or self.job.unlabeled or callable(self.request.kernel)
        if unusual or (self.methods == ["average"] and self._partitions() > 1):
            # The likelihood describes a different estimator, so search further and judge this one.
            partitions = self._partitions() if self.methods == ["average"] else 1
            shape = self.size, self.job.sizes.unlabeled, partitions, design
            kinds = kinds[:1] if validation is None else kinds
            panel: list[tuple[judges.Judge, float]] = [
                (judges.ByAveraging(split.training, split.held[k], *shape), 1.0) for k in kinds
            ]
            if self.likelihood.free_noise:
                powers = range(-8, 7, 2) if unusual else (-2,)
                candidates += [candidates[0].scaled(noise=10.0**power) for power in powers]
            return Panel(panel, self.likelihood).best(candidates, rounds=6)

        visible = self._visible()
        local = "cells" in self.methods and not diffuse
        if validation is None and (diffuse or not holdout.has_gaps(self.sample, metric)):
            kinds = [kind for kind in kinds if kind != "blocks"]
        panel = [
            (
                judges.by_neighbours(split.training, split.held[kind], metric, local_threads()),
                weights[kind],
            )
            for kind in kinds
            if local or kind == "blocks"
        ]
        whole = visible.size <= EXACT_ROWS and self.size <= EXACT_ROWS
        if not local and (validation != "blocks" or not panel):
            rows = visible if whole else visible.take(slice(LEAVE_ONE_OUT_ROWS))
            panel.append((judges.by_leave_one_out(rows), 1.0))
        # A judge that sees only a thin sample can rank kernels, but would misjudge the detail.
        adjustable = (local or whole or validation == "blocks") and self.methods != ["fourier"]
        return Panel(panel, self.likelihood).best(candidates, rounds=3 * adjustable)

    def _finalists(self, best: Estimate, diffuse: bool) -> list[tuple[str, Estimate, str]]:
        """The methods worth a trial, the simplest model first, each with the case for it."""
        if self.methods == ["nystrom"] and self.likelihood.free_widths:
            return [("nystrom", each, "as set") for each in (best, best.scaled(widths=1.5))]
        if self.methods == ["average"] and len(self.request.methods) > 1:
            return [("average", best, "few enough rows for an exact fit")]
        if len(self.methods) == 1:
            return [(self.methods[0], best, "as set")]
        if "fourier" in self.methods and self.size > self.sample.size:
            affordable = min(fourier.EASY_GRID_POINTS, 4 * self.size)
            if self._grid_points(best) <= affordable:
                return [("fourier", best, "a small frequency grid resolves the kernel")]
        if "nystrom" in self.methods and diffuse and self._landmarks_suffice(best):
            return [("nystrom", best, "landmarks capture all that the noise leaves visible")]
        cases = {
            "nystrom": "noisy rows, which shared landmarks predicted best",
            "cells": "fine detail, which local fits predict best",
        }
        wanted = ["nystrom"] * (diffuse and self.size > 10 * EXACT_ROWS) + ["cells"]
        names = [name for name in wanted if name in self.methods] or self.methods[:1]
        return [(name, best, cases.get(name, "no other method fits in memory")) for name in names]

    def _landmarks_suffice(self, estimate: Estimate) -> bool:
        basis = Basis.spanning(estimate.kernel, self.sample.X[:500])
        missed = 1 - np.square(basis.features(self.sample.X[-200:])).sum(axis=1).mean()
        return missed < 0.03 * estimate.noise

    def _confirmed(self, best: Estimate, split: holdout.Split, diffuse: bool) -> Verdict:
        verdicts = []
        for method, estimate, reason in self._finalists(best, diffuse):
            rows = split if method == "cells" else split.thinned()
            representative = method == "cells" and self.patches is not None
            representative |= self.size == self.sample.size or method == "average"
            trial = self._trial(method, estimate, rows)
            verdicts.append(Verdict(method, estimate, trial, reason, representative))
        kind = "blocks" if self.request.validation == "blocks" else "random"
        first, last = verdicts[0], verdicts[-1]
        if first is last or kind not in split.held:
            return first
        return last if gain(last.trial.losses(kind), first.trial.losses(kind)) > 0 else first

    def _trial(self, method: str, estimate: Estimate, split: holdout.Split) -> Trial:
        job, lam = self.job, estimate.noise / split.training.w.sum()
        if method == "average":
            rows = min(math.ceil(self.size / self._partitions()), 2 * EXACT_ROWS)
            split = replace(split, training=split.training.take(slice(4 * EXACT_ROWS)))
            partitions = min(self._partitions(), math.ceil(split.training.size / rows))
            job = replace(job, design=replace(job.design, partitions=partitions))
            lam = lam if self._partitions() == 1 else estimate.noise / self.size
        lam = max(lam, fourier.LEAST_LAM) if method == "fourier" else lam
        trial = run_trial(job, split, method, estimate.kernel, lam)
        if self.size <= EXACT_ROWS and job.design == replace(
            job.design, partitions=1, p=2, n_basis=None
        ):
            return trial.left_one_out(estimate.kernel, estimate.noise, without_copies(self.sample))
        return trial


def _is_useless(trial: Trial) -> bool:
    """Whether the fit did no better than the intercept."""
    if "random" not in trial.held:
        return False
    held = trial.held["random"]
    return gain(trial.losses("random"), judges.losses(held.y, held.w)) <= 0 and held.size > 10


def _rounded(values: Vector | float) -> Vector:
    return np.exp(np.rint(np.log(values) / LOG_STEP) * LOG_STEP)
