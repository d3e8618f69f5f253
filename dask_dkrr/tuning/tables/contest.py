"""Whether a table is better fitted by the kernel of tables, and by which method."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.arrays import Block, Matrix, Vector
from ...features.effects import EffectFeature
from ...features.encodings import CategoryFeature, DateFeature, GapFeature, SphereFeature
from ...features.schema import Features
from ...kernels.base import Kernel
from ...kernels.tabular import Blend, Ranks, Tabular, smooth_widths
from ...kernels.warps import Asinh
from ...linalg.simd.tabular import ADDITIVE, LINEAR, RANKS, STEPS, VALUES
from ...methods.interface import Design, Method
from ...solvers.basis import Basis
from ..choose.method_choice import without_flattery
from ..problem import Problem
from ..scales import informative
from ..validate.holdout import Split
from ..validate.trials import Trial, run_trial
from ..validate.validators import gain
from . import constants as c
from .likelihood import likeliest

REASON = "a table, with steps and additive effects beside its smooth ones"
SHARE_ROWS, PROBES = 300, 200


@dataclass(frozen=True, eq=False)
class Rival:
    """``settings`` are as ``DKRR`` takes them."""

    settings: dict[str, Any]
    notes: dict[str, Any]
    trial: Trial
    representative: bool

    def beats(self, other: Trial, kinds: list[str]) -> bool:
        return sum(gain(self.trial.losses(kind), other.losses(kind)) for kind in kinds) > 0


def is_table(problem: Problem, features: Features) -> bool:
    """Whether the kernel of tables may be tried."""
    own = [each for each in features.encodings if not isinstance(each, GapFeature)]
    coordinates = len(own) + len(features.of_kind(SphereFeature))
    levels = any(isinstance(each, CategoryFeature | EffectFeature) for each in own)
    request = problem.request
    return (
        (coordinates > c.MOST_FIELD_FEATURES or levels)
        and request.is_free
        and not (request.fixed_map or request.design.refine)
        and problem.raw.size >= c.FEWEST_ROWS
        and bool(np.ptp(problem.raw.y, axis=0).any())
        and _solver(problem, c.LANDMARKS[0]) is not None
    )


def has_no_rival(problem: Problem, features: Features) -> bool:
    """Whether the plain model is not worth its search. It may win by cycles, or by local fits."""
    wide = len(problem.owners) > c.MOST_PLAIN_COORDINATES
    return wide and problem.size <= c.MOST_POOLED_ROWS and not features.of_kind(DateFeature)


def table_rival(
    problem: Problem,
    features: Features,
    split: Split,
    warp: Asinh | None = None,
    plain: Trial | None = None,
) -> Rival | None:
    """None if it is far behind ``plain``. The problem sees the features through ``warp``."""
    restored = partial(_in_own_units, problem, warp)
    split = split.thinned().changed(partial(Block.warped, warp=restored))
    known = restored(problem.sample.X)
    ranks = Ranks.of(known, [features.columns[e] for e in features.of_kind(CategoryFeature)])
    rows = split.whole or informative(split.training)
    # Rounded, so that a change of units changes no bit.
    ranked = rows._replace(X=ranks(rows.X).astype(np.float32).astype(float))
    blend, noise = likeliest(ranked, problem.job.design.seed)
    kernel, noise = _normalised(ranks, blend, noise, features)
    solver = _solver(problem, _landmarks(problem, known, kernel, noise))
    assert solver
    method, design = solver
    if plain and problem.size > c.EXACT_ROWS and (design.n_basis or 0) > c.LANDMARKS[0]:
        quick = replace(design, n_basis=c.LANDMARKS[0])
        first = _trial(problem, split, method, quick, kernel, noise)
        limit = c.HOPELESS if problem.size <= c.TRIAL_ROWS else c.HOPELESS_ON_MANY
        if all(
            first.losses(k).mean() > limit * plain.losses(k).mean()
            for k in split.kinds(problem.request.validation)
        ):
            return None
    trial = _trial(problem, split, method, design, kernel, noise)
    settings = {"method": method.name, "kernel": kernel, "lam": noise / problem.size}
    settings |= {"partitions": 1} if design.partitions else {"n_basis": design.n_basis}
    notes = {"reason": REASON} | _described(kernel, noise, features, ranked.X[:SHARE_ROWS])
    return Rival(settings, notes, trial, problem.size <= 2 * c.TRIAL_ROWS)


def _in_own_units(problem: Problem, warp: Asinh | None, X: Matrix) -> Matrix:
    X = X * problem.scales.spread + problem.scales.origin
    return warp.undone(X) if warp else X


def _normalised(
    ranks: Ranks, blend: Blend, noise: float, features: Features
) -> tuple[Tabular, float]:
    """With a variance of about 1, like any other kernel, and widths to describe it by."""
    weights = blend.weights.copy()
    weights[[VALUES, LINEAR]] *= np.isfinite(ranks.spreads)
    total = blend.amplitudes.sum() + weights[[ADDITIVE, LINEAR]].sum()
    weights[[ADDITIVE, LINEAR]] /= total
    widths = smooth_widths(ranks, weights)
    return Tabular(ranks, weights, blend.amplitudes / total, features.sigma(widths)), noise / total


def _landmarks(problem: Problem, X: Matrix, kernel: Kernel, noise: float) -> float:
    """The fewest that miss little of the kernel, beside the noise; infinity if none do."""
    probes = X[-PROBES:]
    for count in c.LANDMARKS[:-1] if problem.size > c.FEW_ROWS else ():
        explained = np.square(Basis.spanning(kernel, X[:count]).features(probes)).sum(axis=1)
        missed = np.mean(kernel.diagonal(probes) - explained) / noise
        if missed < c.UNEXPLAINED or 2 * count * problem.size > c.MOST_ENTRIES:
            return count
        if missed > 2 * c.UNEXPLAINED:  # twice as many never halve it
            break
    return math.inf


def _solver(problem: Problem, landmarks: float) -> tuple[Method, Design] | None:
    """An exact fit if no landmarks suffice, and else the most for which there is room."""
    given, memory = problem.job.design, problem.job.resources.memory
    counts = [given.n_basis or count for count in c.LANDMARKS[::-1] if count <= landmarks]
    options = [
        (method, replace(given, n_basis=min(count, problem.size)))
        for method in problem.allowed
        if "a kernel of your own" in method.takes and not method.partition_solver
        for count in counts
    ]
    if problem.size <= c.EXACT_ROWS and not given.n_basis:
        exact = [(m, replace(given, partitions=1)) for m in problem.allowed if m.partition_solver]
        options = [*exact, *options] if math.isinf(landmarks) else [*options, *exact]
    for method, design in options:
        if method.cost(problem.sizes, design, memory).task_bytes <= memory / 2:
            return method, design
    return None


def _trial(
    problem: Problem, split: Split, method: Method, design: Design, kernel: Kernel, noise: float
) -> Trial:
    split = replace(split, training=split.training.take(slice(c.TRIAL_ROWS)))
    job = replace(problem.job, design=design)
    trial = run_trial(job, split, method, kernel, noise / split.training.w.sum())
    if split.whole is None:
        return trial
    settings = problem.owners.max() + 3  # as for the plain model: the prior holds most weights
    return without_flattery(trial.left_one_out(kernel, noise, split.whole), settings)


def _described(kernel: Tabular, noise: float, features: Features, rows: Matrix) -> dict[str, Any]:
    """Each term's share of the variance, and how much the kernel changes along each feature."""
    weights, (smooth, rough), d = kernel.weights, kernel.amplitudes, kernel.weights.shape[1]

    def variance(ways: list[int], amplitudes: list[float]) -> float:
        kept = np.isin(np.arange(len(weights)), ways)[:, None]
        matrix = Blend(weights * kept, np.array(amplitudes, float)).matrix(rows, rows)
        return max(matrix.diagonal().mean() - matrix.mean(), 0)

    sizes = {
        "a smooth term (matern32 of values and ranks)": variance([VALUES, RANKS], [smooth, 0]),
        "steps (exponential in ranks)": variance([STEPS], [0, rough]),
        "additive effects": variance([ADDITIVE], [0, 0]),
        "a linear term": variance([LINEAR], [0, 0]),
        "noise": noise,
    }
    ranked, total = sorted(sizes, key=sizes.__getitem__, reverse=True), sum(sizes.values())
    apart = np.abs(np.diff(rows[:, d : 2 * d], axis=0)).clip(max=1).mean(axis=0)
    change: Vector = smooth * (weights[VALUES] * (apart > 0) * 2 + weights[RANKS] * apart**2)
    change += (rough * weights[STEPS] + weights[ADDITIVE]) * apart + weights[LINEAR]
    relevance = np.sqrt(np.bincount(features.owners[kernel.ranks.bounds[:-1]], change))
    return {
        "model": [f"{sizes[name] / total:.0%}: {name}" for name in ranked],
        "relevance": dict(zip(features.width_names, relevance.tolist(), strict=True)),
    }
