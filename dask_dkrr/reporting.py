"""All that a fit leaves behind, and the report of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .core.arrays import Block
from .core.record import record
from .diagnostics import terms
from .features.schema import Features, Targets
from .kernels.named import named
from .passes.survey import Survey
from .predictor import Predictor
from .request import Request
from .solving import Solved
from .tables.roles import listed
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

    targets: tuple[int, ...]
    request: Request
    choice: Choice
    solved: Solved
    sample: Block

    @property
    def completed(self) -> Request:
        return self.request.completed(self.choice.settings)

    def terms(self, features: Features) -> list[dict[str, Any]]:
        given, (fit, _, kernel, trend, fixed) = self.completed, self.solved
        stated: Any = (
            named(given.kernel, given.sigma) if isinstance(given.kernel, str) else given.kernel
        )
        mapped = (given.fixed_map, fixed) if given.fixed_map and fixed else None
        return terms.terms_of(features, stated, kernel, fit.level, self.sample, trend, mapped)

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
        return outcomes[0].choice.settings
    each = {
        targets.names[t]: outcome.choice.settings for outcome in outcomes for t in outcome.targets
    }
    return {"per_target": {name: each[name] for name in targets.names}}


def report(
    features: Features, targets: Targets, rows: int, found: Survey, outcomes: Sequence[Outcome]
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
        "rows_dropped": {name: rows - count for name, count in used.items()},
        "passes": 1 + sum(each.solved.fit.passes + each.choice.passes for each in outcomes),
        "jitter": max(fit.jitter for fit in fits),
        **fits[0].details,
        "warnings": list(dict.fromkeys(str(w) for fit in fits for w in fit.warnings)),
        **outcomes[0].choice.notes,
        **_by_target(features, targets, outcomes, described),
    }, *outcomes[0].leading(described[0])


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
            errors.setdefault(kind, {})[name] = float(rms[column])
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
