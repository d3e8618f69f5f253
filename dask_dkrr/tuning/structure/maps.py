"""Whether a fixed map lies beneath the field, and how many sweeps it takes to find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import Block
from ...kernels.formulas import FORMULAS
from ...methods.interface import Design
from ...solvers.model import Model
from ...stages import maps
from ...stages.maps import LOCAL, Layering, Map, Mapped, Residuals
from ..constants import MOST_SWEEPS, NEAR_GROUPS, WHOLE_ROWS, WORTHWHILE_STRUCTURE
from ..propose import neighbourhoods
from ..propose.likelihood import Estimate
from ..propose.terms import Term, Terms
from ..validate.trials import Trial, in_memory
from .bench import Bench

Sweeps = tuple[Estimate | None, ...]


@dataclass(frozen=True, eq=False)
class Mapping:
    """A map, how it was made, and the fit to what it leaves of the bench's rows."""

    layering: Layering
    kernel: Terms
    sweeps: Sweeps
    map: Map
    bench: Bench
    estimate: Estimate
    trial: Trial


def find_map(
    bench: Bench, layerings: Sequence[Layering], estimate: Estimate, holder: Trial
) -> Mapping:
    """The first of the ``layerings`` has no cycles. ``holder`` is the trial of ``estimate``."""
    kernel = _site_kernel(bench, layerings[0], estimate.kernel.parts[0])
    job = in_memory(bench.problem.job, bench.split.training, maps.SAMPLE_ROWS)
    job = replace(job, design=Design())

    def swept(
        layering: Layering, sweeps: Sweeps, filling: Model | None, like: Mapping | None
    ) -> Mapping:
        found = maps.interpolated(maps.site_patterns(job, layering, filling), layering, kernel)
        rest = replace(
            bench.changed(Residuals(found)), metric=(like.bench if like else bench).metric
        )
        rest, refit = (rest, rest.likeliest(like.estimate, 14)) if like else rest.afresh(estimate)
        return Mapping(layering, kernel, sweeps, found, rest, refit, rest.trial(refit))

    def better(rival: Mapping, best: Mapping) -> Mapping:
        return rival if bench.gain(rival.trial, best.trial) > WORTHWHILE_STRUCTURE else best

    best = swept(layerings[0], (None,), None, None)
    filling: Model | None = _local_model(bench, estimate, holder)
    best = better(swept(layerings[0], (estimate,), filling, best), best)
    filling = filling if best.sweeps[0] else None
    for layering in layerings[1:]:
        best = better(swept(layering, best.sweeps, filling, best), best)
    while len(best.sweeps) < MOST_SWEEPS:
        filling = Mapped(_local_model(best.bench, best.estimate, best.trial), best.map, 0)
        rival = swept(best.layering, (*best.sweeps, best.estimate), filling, best)
        if (best := better(rival, best)) is not rival:
            break
    return best


def _local_model(bench: Bench, estimate: Estimate, trial: Trial) -> Model:
    return (trial if bench.method.local else replace(bench, method=LOCAL).trial(estimate)).model


def _site_kernel(bench: Bench, layering: Layering, like: Term) -> Terms:
    """The likeliest that passes through the sites' means."""
    X, y, w, position = bench.split.training
    sites, site = layering.distinct_sites(X)
    means = np.transpose([np.bincount(site, w * each) / np.bincount(site, w) for each in y.T])
    rows = Block(sites, means - means.mean(axis=0), np.ones(len(sites)), position[: len(sites)])
    groups = neighbourhoods.around(rows, sites[:NEAR_GROUPS], like.widths, WHOLE_ROWS // 8)
    likelihood = replace(bench.problem.likelihood, free_noise=False)
    term = like.along_axes().without(list(layering.columns))
    starts = (Estimate(Terms((term.named(name),)), maps.RIDGE) for name in FORMULAS)
    found = (likelihood.maximise(start, groups, 12) for start in starts)
    return min(found, key=lambda each: each.loss).kernel
