"""What each command does. It gives back its result as facts for scripts, and as text."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from typing import Any

from ..classifier import DKRRClassifier, as_fitted
from ..diagnostics import views
from ..estimator import DKRR, load
from ..execution.devices import require
from ..files import grids, transfer, writing
from ..files.opening import open_file
from ..files.source import Reading, Source
from ..files.variables import Query, scoring_data, target_of, training_data
from ..inputs.classes import holds_text
from ..request import Request
from ..storage.saved import models

Files = tuple[str, ...]
Given = dict[str, Any]
Result = tuple[dict[str, Any], str]


def fit(out: str, overwrite: bool, **problem: Any) -> Result:
    models.check_destination(out, overwrite)
    require(problem["settings"].get("device", "cpu"))
    with _problem(**problem) as (model, data):
        model = (
            _classified(problem["settings"], **data) if holds_text(data["y"]) else model.fit(**data)
        )
        model.save(out, overwrite)
    return views.facts(model) | {"out": out}, f"{views.model_text(model)}\nSaved to {out}."


def _classified(
    settings: Given, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **others: Any
) -> DKRR:
    if others:
        raise ValueError(f"--{next(iter(others))} needs a numeric target. Leave it out.")
    return DKRRClassifier(**settings).fit(X, y, sample_weight, groups).regressor_


def plan(**problem: Any) -> Result:
    with _problem(**problem) as (model, data):
        found = model.plan(**data)
    return asdict(found), repr(found)


def predict(
    model: str,
    file: Files,
    out: str,
    grid: dict[str, str] | None,
    std: bool,
    noise: bool,
    quantiles: list[float] | None,
    samples: int | None,
    random_state: int,
    where: str | None,
    max_distance: Any,
    features: list[str] | None,
    device: str,
    reading: Given,
) -> Result:
    writing.check_destination(out)
    fitted = _load(model, device)

    query, classifier = Query.of(fitted, features), as_fitted(fitted)
    if classifier is not fitted and (std or quantiles or samples or max_distance):
        raise ValueError(
            "This model gives classes and their probabilities, and takes only --where."
        )

    def evaluate(data: Any, mask: Any) -> dict[str, Any]:
        X = query.features(data)
        if isinstance(classifier, DKRRClassifier):
            chances = classifier.predict_proba(X, mask).rename("probability")
            return {"": classifier.predict(X, mask), "_class": chances}
        found = fitted.predict(X, std, mask, max_distance, noise)
        results = dict(zip(("", "_std"), found if std else [found], strict=False))
        if quantiles:
            results["_quantile"] = fitted.predict_quantiles(X, quantiles, mask, max_distance)
        if samples:
            results["_sample"] = fitted.sample(X, samples, random_state, mask, max_distance)
        return results

    points = grids.regular_grid(grid or {}, fitted.report_, query.renamed)
    with _open(file, reading, levels=query.levels) if file else nullcontext(points) as source:
        names = transfer.predict(evaluate, source, query, where, out)
    return {"out": out, "variables": names}, f"Saved {', '.join(names)} to {out}."


def outliers(
    model: str,
    file: Files,
    out: str,
    target: list[str] | None,
    features: list[str] | None,
    device: str,
    reading: Given,
) -> Result:
    writing.check_destination(out)
    fitted = _load(model, device)
    query = Query.of(fitted, features)
    with _open(file, reading, levels=query.levels) as source:
        targets = source.find(target or views.facts(fitted)["targets"])

        def evaluate(data: Any, mask: Any) -> dict[str, Any]:
            return {"_outlier": fitted.outliers(query.features(data), target_of(data, targets))}

        names = transfer.predict(evaluate, source, query, None, out, targets)
    return {"out": out, "variables": names}, f"Saved {', '.join(names)} to {out}."


def score(
    model: str,
    file: Files,
    target: list[str] | None,
    weights: str | None,
    features: list[str] | None,
    device: str,
    reading: Given,
) -> Result:
    fitted = _load(model, device)
    query, scorer = Query.of(fitted, features), as_fitted(fitted)
    own = views.facts(fitted)["targets"] if scorer is fitted else [fitted.report_["label"]]
    with _open(file, reading, levels=query.levels) as source:
        value = scorer.score(*scoring_data(source, query, target or own, weights))
    name = "R2" if scorer is fitted else "Accuracy"
    return {name.lower(): value}, f"{name} = {value:.6f}"


def info(model: str) -> Result:
    fitted = load(model)
    return views.facts(fitted), views.model_text(fitted)


def convert(
    file: Files, out: str, variables: list[str] | None, drop: list[str] | None, reading: Given
) -> Result:
    writing.check_destination(out)
    with _open(file, reading) as source:
        names = transfer.convert(source, out, variables, drop or ())
    return {"out": out, "variables": names}, f"Saved {len(names)} variables to {out}."


@contextmanager
def _problem(
    file: Files, unlabeled: str | None, selection: Given, settings: Given, reading: Given
) -> Iterator[tuple[DKRR, Given]]:
    """An estimator, and the arguments of its ``fit`` or ``plan``."""
    model = DKRR(**settings)
    Request.parse(vars(model), unlabeled is not None)  # a typo need not wait for a file
    with ExitStack() as files:
        source = files.enter_context(_open(file, reading, workdir=model.workdir))
        data = training_data(source, **selection)
        if unlabeled:
            extra = files.enter_context(_open((unlabeled,), reading, workdir=model.workdir))
            data["unlabeled"] = extra.dataset(extra.readable_names)
        yield model, data


def _load(model: str, device: str) -> DKRR:
    require(device)
    fitted = load(model)
    fitted.device = device
    return fitted


def _open(file: Files, reading: Given, **known: Any) -> AbstractContextManager[Source]:
    return open_file(file, Reading(**reading, **known))
