"""All that a fit leaves behind, and the report of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .core.arrays import Block, Vector
from .core.record import record
from .diagnostics import terms
from .features.schema import Features, Targets
from .kernels.named import named
from .passes.labels import label_at
from .passes.survey import Survey
from .predictor import Predictor
from .request import Request
from .solving.cleaning import Cleaned
from .solving.final import Solved
from .stages.component import Component
from .tables.roles import listed
from .tables.table import Table
from .tuning.choice import Choice
from .tuning.validate.trials import HeldOut

MOST_DESCRIBED = 4  # sets of targets, in words
PLAIN = "no structure was sought, as kernel, sigma, lam, p, partitions or unlabeled was given"


@record("fitted")
@dataclass(frozen=True, eq=False)
class Fitted:
    """``found`` holds the settings that tuning chose, as ``DKRR`` takes them."""

    predictor: Predictor
    method: str
    kernel: Any
    sigma: Any
    lam: float
    noise: Any
    n_samples: int
    report: dict[str, Any]
    held_out: HeldOut | None
    found: dict[str, Any] | None = None  # which format 1 lacks


class Outcome(NamedTuple):
    """What became of some targets that share their fit."""

    request: Request
    cleaned: Cleaned
    solved: Solved
    component: Component
    earlier_passes: int

    @property
    def targets(self) -> tuple[int, ...]:
        return self.component.targets

    @property
    def choice(self) -> Choice:
        return self.cleaned.setting.choice

    @property
    def completed(self) -> Request:
        return self.cleaned.setting.request

    @property
    def passes(self) -> int:
        return self.earlier_passes + self.cleaned.passes + self.solved.fit.passes

    @property
    def unit(self) -> Vector | float:
        """A small miss of a logarithm is about this many times smaller than the target's own."""
        y = self.cleaned.job.data.survey.sample.y + self.component.intercept
        return np.sqrt(np.mean(np.exp(2 * y), axis=0)) if self.cleaned.in_logs else 1.0

    @property
    def noise(self) -> Vector:
        return np.sqrt(self.solved.noise.mean_square) * self.unit

    @property
    def found(self) -> dict[str, Any]:
        """The settings that were left to the fit."""
        request, found = self.request, dict(self.choice.settings)
        if request.is_free and request.loss is None:
            found["loss"] = "robust" if self.bad.size or self.cleaned.bad_groups else "squared"
        if request.is_free:
            found["error_bars"] = self.completed.error_bars
        return found | ({"target_transform": "log"} if self.cleaned.in_logs else {})

    @property
    def bad(self) -> Block:
        inspected, sample = self.cleaned.inspected, self.cleaned.job.data.survey.sample
        return inspected.findings.bad if inspected else sample.take(slice(0))

    def set_aside(self, rows: Vector, mean: Vector) -> list[dict[str, Any]]:
        """For each target, given its number of rows and their mean."""
        kept = self.cleaned.job.data.survey
        if self.cleaned.in_logs or self.request.has_errors:  # the two means are not comparable
            shifts = -self.bad.y.sum(axis=0) / rows * (mean if self.cleaned.in_logs else 1)
        else:
            shifts = kept.moments.mean + self.component.intercept - mean
        return [
            {
                "rows": int(count - kept.size),
                "shift_of_mean": float(shift) if count > kept.size else 0.0,
            }
            for count, shift in zip(rows, shifts, strict=True)
        ]

    def held_out(self, count: int) -> HeldOut | None:
        held = self.choice.calibration.held_out
        held = held and held.placed(self.targets, self.component.intercept, count)
        if not (held and self.cleaned.in_logs):
            return held
        guess = np.exp(held.predicted)
        return HeldOut(np.exp(held.observed), guess, guess * held.deviation)

    def terms(self, features: Features) -> list[dict[str, Any]]:
        setting, given, fixed = self.cleaned.setting, self.completed, self.cleaned.setting.mapped[0]
        stated: Any = (
            named(given.kernel, given.sigma) if isinstance(given.kernel, str) else given.kernel
        )
        mapped = (given.fixed_map, fixed) if given.fixed_map and fixed else None
        sample, level = self.cleaned.job.data.survey.sample, self.solved.noise.level
        return terms.terms_of(
            features, stated, setting.kernel, level, sample, self.solved.trend, mapped
        )

    def leading(self, described: list[dict[str, Any]]) -> tuple[Any, Any]:
        """The kernel and sigma as they were given, or else those of the largest term."""
        given = self.completed
        if isinstance(given.kernel, str) or self.request.kernel is not None:
            return given.kernel, "auto" if given.sigma is None else given.sigma
        largest = max(
            (each for each in described if "sigma" in each), key=lambda each: each["share"]
        )
        return largest["term"], largest["sigma"]


def found_settings(outcomes: Sequence[Outcome], targets: Targets) -> dict[str, Any]:
    if len(outcomes) == 1:
        return outcomes[0].found
    each = {targets.names[t]: outcome.found for outcome in outcomes for t in outcome.targets}
    return {"per_target": {name: each[name] for name in targets.names}}


def report(
    features: Features,
    targets: Targets,
    table: Table,
    labels: Table | None,
    found: Survey,
    outcomes: Sequence[Outcome],
) -> tuple[dict[str, Any], Any, Any]:
    """The report, and the kernel and sigma of the first outcome."""
    used = dict(zip(targets.names, found.moments.size.astype(int).tolist(), strict=True))
    fits, described = (
        [each.solved.fit for each in outcomes],
        [each.terms(features) for each in outcomes],
    )
    general = features.report()
    general["periods"] |= _found_periods(described[0])
    lines = [
        f"{listed([targets.names[t] for t in outcome.targets][:3])}, {line}"
        if len(outcomes) > 1
        else line
        for outcome, each in zip(outcomes[:MOST_DESCRIBED], described, strict=False)
        for line in terms.in_words(each, general["sphere"])
    ]
    return {
        **general,
        "model": lines + [PLAIN] * (not outcomes[0].request.is_free),
        "terms": described[0],
        "rows_used": used,
        "rows_dropped": {name: table.size - count for name, count in used.items()},
        **_set_aside(targets, labels, found, outcomes),
        "passes": 1 + sum(each.passes for each in outcomes),
        "jitter": max(fit.jitter for fit in fits),
        **fits[0].details,
        "warnings": list(dict.fromkeys(str(w) for fit in fits for w in fit.warnings)),
        **outcomes[0].choice.notes,
        **_by_target(features, targets, outcomes, described),
    }, *outcomes[0].leading(described[0])


def _set_aside(
    targets: Targets, labels: Table | None, found: Survey, outcomes: Sequence[Outcome]
) -> dict[str, Any]:
    facts: dict[int, Any] = {}
    positions = []
    for each in outcomes:
        own = list(each.targets)
        if each.request.is_robust:
            counted = each.set_aside(found.moments.size[own], found.moments.mean[own])
            facts |= dict(zip(own, counted, strict=True))
        if rows := each.cleaned.bad_groups:
            positions += rows.position[np.unique(rows.X, return_index=True)[1]].tolist()
    groups = dict.fromkeys(label_at(labels, each) for each in sorted(positions)) if labels else ()
    logged = sorted(t for each in outcomes if each.cleaned.in_logs for t in each.targets)
    return {
        "set_aside": {targets.names[t]: facts[t] for t in sorted(facts)},
        "bad_groups": list(groups),
        "in_logs": [targets.names[t] for t in logged],
    }


def _by_target(
    features: Features,
    targets: Targets,
    outcomes: Sequence[Outcome],
    described: list[list[dict[str, Any]]],
) -> dict[str, Any]:
    errors: dict[str, dict[str, float]] = {}
    trends: dict[str, dict[str, Any]] = {}
    settings = {}
    places = {t: (n, j) for n, each in enumerate(outcomes) for j, t in enumerate(each.targets)}
    for t, name in enumerate(targets.names):
        number, column = places[t]
        outcome, trend = outcomes[number], outcomes[number].solved.trend
        for kind, rms in outcome.choice.calibration.errors.items():
            errors.setdefault(kind, {})[name] = float((rms * outcome.unit)[column])
        for feature, (slope, error) in (terms.slopes_of(trend, features) if trend else {}).items():
            facts = {"slope": float(slope[column]), "standard_error": float(error[column])}
            trends.setdefault(feature, {}).update(facts if targets.single else {name: facts})
        (kernel, sigma), given = outcome.leading(described[number]), outcome.completed
        settings[name] = {
            "method": given.methods[0],
            "kernel": kernel,
            "sigma": sigma,
            "lam": given.lam,
        }
    differ = len(outcomes) > 1 and any(each.choice.notes for each in outcomes)
    return {"trend": trends, "held_out_rmse": errors} | ({"per_target": settings} if differ else {})


def _found_periods(described: list[dict[str, Any]]) -> dict[str, Any]:
    pairs = [pair for term in described for pair in term.get("period", {}).items()]
    pairs += [(term["along"], cycle) for term in described for cycle in term.get("cycles", ())]
    found = {name: list(dict.fromkeys(p for n, p in pairs if n == name)) for name, _ in pairs}
    return {name: each if len(each) > 1 else each[0] for name, each in found.items()}
