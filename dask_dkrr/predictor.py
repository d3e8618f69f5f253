"""A fitted function, with what it needs to take and give the user's kinds of data."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .core.arrays import Block, Matrix, Vector
from .core.moments import Moments
from .core.record import record
from .execution.resources import Resources
from .execution.tasks import shared, tree_reduce
from .features.footprint import MOST_AXES, Footprint
from .features.schema import Features, Targets
from .inputs.opening import open_table
from .inputs.outputs import RowFunction, apply_to, outside
from .linalg import backends
from .passes.rows import Rows
from .passes.survey import Survey
from .solvers.draws import Draws
from .stages.component import Belief, Component
from .storage.folders import PathLike
from .storage.parts import RecentParts
from .tables.table import names_of

FEW_ROWS = 1000  # these take less time than reading one stored part
DRAW_ENTRIES = 50_000  # the work of a row's draws, in kernel entries
INTEGRAL_DRAWS = 512  # give a standard deviation to 3%

Answer = Callable[[Component, Matrix], Matrix]  # by result, row and target


@record("predictor")
@dataclass(frozen=True, eq=False)
class Predictor:
    features: Features
    targets: Targets
    components: tuple[Component, ...]
    clip: tuple[float, float] | None = None

    @classmethod
    def of(
        cls,
        features: Features,
        targets: Targets,
        components: tuple[Component, ...],
        clip: tuple[float, float] | None,
        survey: Survey,
    ) -> "Predictor":
        mapped = tuple(replace(c, footprint=survey.footprints[c.targets[0]]) for c in components)
        features = replace(features, passes=features.passes + survey.extra_passes)
        return cls(features.fitted_on(survey.high, survey.sample.X), targets, mapped, clip)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        where: Any = None,
        max_distance: Any = None,
        workdir: PathLike | None = None,
        noise: bool = True,
    ) -> Any:
        """Predictions as the same kind of array as ``X``; NaN where masked or far from data."""
        if return_std and any(component.noise is None for component in self.components):
            raise ValueError("The building blocks give no standard deviation. Use DKRR for one.")
        if not return_std:
            return apply_to(self._function(self._means, 1, max_distance), X, where, workdir)[0]
        function = self._function(partial(self._with_deviations, noise), 2, max_distance)
        results = self.targets, self.targets.deviations()
        return tuple(apply_to(replace(function, results=results), X, where, workdir))

    def quantiles(self, X: Any, q: Any, where: Any, max_distance: Any) -> Any:
        levels = np.atleast_1d(np.asarray(q, float))
        if levels.ndim > 1 or not (levels.size and np.all((levels > 0) & (levels < 1))):
            raise ValueError(
                f"q={q!r} is not valid. Give numbers between 0 and 1, such as [0.05, 0.95]."
            )
        function = self._function(partial(self._quantiles, levels), len(levels), max_distance)
        return apply_to(replace(function, axis=("quantile", levels)), X, where)[0]

    def sample(self, X: Any, draws: Draws, where: Any, max_distance: Any) -> Any:
        function = self._drawing(draws, max_distance)
        return apply_to(replace(function, axis=("sample", np.arange(draws.count))), X, where)[0]

    def outliers(self, X: Any, y: Any, where: Any) -> Any:
        function = self._function(Component.plausible, 2)
        return outside(self.targets.picked(y), *apply_to(function, X, where))

    def integrate(self, X: Any, weights: Any, where: Any) -> tuple[Any, Any]:
        """The weighted sum of the predictions, and the standard deviation of the draws' sums."""
        weights = weights if where is None else weights * where
        table, _ = open_table(X, weights=weights, features=self.features)
        table = replace(table, targets=table.weights, weights=())  # so that they may be negative
        function, resources = self._drawing(Draws(INTEGRAL_DRAWS, 0)), Resources.detect()
        chunks = table.chunks(function.task_rows(table, resources.slots))
        rows = Rows.in_chunks(table, self.features, chunks)
        parts = rows.map(_weighted_sums, shared((self, function)))
        (sums,) = resources.compute("Integrating", tree_reduce(sum, parts))
        value, deviation = sums[0], np.sqrt(np.mean((sums[1:] - sums[0]) ** 2, axis=0))
        return (float(value[0]), float(deviation[0])) if self.targets.single else (value, deviation)

    def report(self) -> dict[str, Any]:
        footprints = [each.footprint for each in self.components if each.footprint]
        if len(footprints) < len(self.components):
            return {"distance_resolution": None}
        coarsest = max(footprint.resolution for footprint in footprints)
        return {"distance_resolution": footprints[0].place.feature.own_units(coarsest)}

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, averaged over the targets."""
        function = self._function(self._means, 1)
        table, _ = open_table(X, self.targets.picked(y), sample_weight, self.features, memory=None)
        if (found := len(names_of(table.targets))) != len(self.targets.names):
            raise ValueError(
                f"y has {found} columns, and the model predicts {len(self.targets.names)}. "
                "Give the targets that it was fitted on."
            )
        table = self.targets.conformed(table)
        resources = Resources.detect()
        rows = Rows.in_chunks(
            table, self.features, table.chunks(function.task_rows(table, resources.slots))
        )
        (moments,) = resources.compute(
            "Scoring", tree_reduce(Moments.pooled, rows.map(_errors, shared(self)))
        )
        if not moments.size.all():
            raise ValueError(
                "No row has all features and the target, so there is nothing to score."
            )
        variation = moments.scatter[:found]
        loss = (moments.scatter + moments.weight * moments.mean**2)[found:]
        unexplained = np.divide(loss, variation, out=(loss > 0) * 1.0, where=variation > 0)
        return float(1 - unexplained.mean())

    def values(self, X: Matrix) -> Matrix:
        """Predictions at encoded, complete rows."""
        return self._evaluate(self._means, 1, [None] * len(self.components), X)

    def _evaluate(
        self, answer: Answer, count: int, reaches: list[float | None], X: Matrix
    ) -> Matrix:
        """For each of ``count`` results in turn, a column for each target."""
        out = np.full((len(X), count, len(self.targets.names)), np.nan)
        for component, reach in zip(self.components, reaches, strict=True):
            footprint, rows = component.footprint, slice(None)
            near = footprint.within(X, reach) if footprint and reach else rows
            if len(some := X[near]):
                with self._recent.in_use() if len(X) <= FEW_ROWS else nullcontext():
                    values = answer(component, some)
                for j, target in enumerate(component.targets):
                    out[near, :, target] = values[:, :, j].T
        return out.reshape(len(X), count * len(self.targets.names))

    def _means(self, component: Component, X: Matrix) -> Matrix:
        return self._clipped(component.mean(self._belief(component, X, False)))[None]

    def _with_deviations(self, noise: bool, component: Component, X: Matrix) -> Matrix:
        found = self._belief(component, X, True)
        return np.array([self._clipped(component.mean(found)), component.deviation(found, noise)])

    def _quantiles(self, levels: Vector, component: Component, X: Matrix) -> Matrix:
        return self._clipped(component.quantiles(self._belief(component, X, True), levels))

    def _draws(self, draws: Draws, component: Component, X: Matrix) -> Matrix:
        return self._clipped(component.draws(X, self._belief(component, X, True), draws))

    def _clipped(self, values: Matrix) -> Matrix:
        return values.clip(*self.clip) if self.clip else values

    @cached_property
    def _recent(self) -> RecentParts:
        return RecentParts()

    def _belief(self, component: Component, X: Matrix, with_variance: bool) -> Belief:
        """A row with an unseen level is an even mixture of the known ones."""
        unseen = next(self.features.unseen(X), None)
        if unseen is None:
            own = component.belief(X, with_variance)
            for rows, guesses in self.features.guesses(X) if with_variance else ():
                hidden = [component.model.predict(each) for each in guesses]  # by a gap
                own.surface[rows] += np.var(hidden, axis=0)
            return own
        rows, columns, points = unseen
        mean, surface, noise = found = np.zeros((3, len(X), len(component.targets)))
        if not rows.all():
            found[:, ~rows] = self._belief(component, X[~rows], with_variance)
        guessed = X[rows]
        for count, point in enumerate(points, 1):  # Welford's running mean and variance
            guessed[:, columns] = point
            own = self._belief(component, guessed, with_variance)
            step = own.mean - mean[rows]
            mean[rows] += step / count
            surface[rows] += (own.surface + step**2 * (1 - 1 / count)) / len(points)
            noise[rows] += own.noise / len(points)
        return Belief(mean, surface, noise)

    def _drawing(self, draws: Draws, max_distance: Any = None) -> RowFunction:
        function = self._function(partial(self._draws, draws), draws.count, max_distance)
        return replace(function, entries_per_row=function.entries_per_row + DRAW_ENTRIES)

    def _function(self, answer: Answer, count: int, max_distance: Any = None) -> RowFunction:
        reaches = [_reach(component.footprint, max_distance) for component in self.components]
        evaluate = backends.bound(partial(self._evaluate, answer, count, reaches))
        entries = sum(component.model.entries_per_prediction for component in self.components)
        districts = self.components[0].model.districts(answer != self._means)
        return RowFunction(evaluate, self.features, (self.targets,) * count, entries, districts)


def _reach(footprint: Footprint | None, max_distance: Any) -> float | None:
    if max_distance is None:
        return None
    if footprint is None:
        raise ValueError(
            "This model has no record of where its data were: that takes DKRR and, on many rows, "
            f"between 1 and {MOST_AXES} numeric features. Use where= instead of max_distance."
        )
    return footprint.reach(max_distance)


def _errors(block: Block, predictor: Predictor) -> Moments:
    guess = predictor.values(block.X) if block.size else block.y
    return Moments.of(np.hstack([block.y, guess - block.y]), block.w)


def _weighted_sums(block: Block, drawing: tuple[Predictor, RowFunction]) -> Matrix:
    """That of the predictions, and then that of each draw."""
    (predictor, function), (X, weights, _, _) = drawing, block.take(block.y[:, 0] != 0)
    values = np.hstack([predictor.values(X), function.evaluate(X)])
    return (weights[:, 0] @ values).reshape(-1, len(predictor.targets.names))
