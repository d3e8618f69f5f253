"""A fitted function, with what it needs to take and give the user's kinds of data."""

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
from .inputs.outputs import RowFunction, apply_to
from .linalg import backends
from .observations.noise import Noise
from .passes.rows import Rows
from .passes.survey import Survey
from .solvers.model import Model
from .storage.folders import PathLike
from .storage.parts import RecentParts
from .tables.table import names_of

FEW_ROWS = 1000  # these take less time than reading one stored part


@record("component")
@dataclass(frozen=True, eq=False)
class Component:
    """The model of those targets that share their rows."""

    targets: tuple[int, ...]
    intercept: Vector
    model: Model
    noise: Noise | None = None  # the building blocks' models have no variance
    footprint: Footprint | None = None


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
    ) -> Any:
        """Predictions as the same kind of array as ``X``; NaN where masked or far from data."""
        if return_std and any(component.noise is None for component in self.components):
            raise ValueError("The building blocks give no standard deviation. Use DKRR for one.")
        results = apply_to(self._function(bool(return_std), max_distance), X, where, workdir)
        return tuple(results) if return_std else results[0]

    def report(self) -> dict[str, Any]:
        footprints = [each.footprint for each in self.components if each.footprint]
        if len(footprints) < len(self.components):
            return {"distance_resolution": None}
        coarsest = max(footprint.resolution for footprint in footprints)
        return {"distance_resolution": footprints[0].place.feature.own_units(coarsest)}

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, averaged over the targets."""
        function = self._function()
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
        return self._evaluate(X, False, [None] * len(self.components))

    def _evaluate(self, X: Matrix, with_std: bool, reaches: list[float | None]) -> Matrix:
        """A column for each target and then, if asked for, one for each standard deviation."""
        t = len(self.targets.names)
        out = np.full((len(X), (1 + with_std) * t), np.nan)
        for component, reach in zip(self.components, reaches, strict=True):
            footprint, rows = component.footprint, slice(None)
            near = footprint.within(X, reach) if footprint and reach else rows
            if len(some := X[near]):
                with self._recent.in_use() if len(X) <= FEW_ROWS else nullcontext():
                    mean, variance = self._moments(component, some, with_std)
                for j, target in enumerate(component.targets):
                    out[near, target] = mean[:, j].clip(*self.clip) if self.clip else mean[:, j]
                    if with_std:
                        out[near, t + target] = np.sqrt(variance[:, j])
        return out

    @cached_property
    def _recent(self) -> RecentParts:
        return RecentParts()

    def _moments(self, component: Component, X: Matrix, with_std: bool) -> tuple[Matrix, Matrix]:
        """Means and variances. A row with an unseen level is an even mixture of the known ones."""
        unseen = next(self.features.unseen(X), None)
        if unseen is None:
            mean = component.model.predict(X) + component.intercept
            if not with_std or component.noise is None:
                return mean, np.zeros(mean.shape)
            variance = component.noise.variance(component.model.variance(X))
            for rows, guesses in self.features.guesses(X):  # what a gap hides adds to the error
                variance[rows] += np.var(
                    [component.model.predict(each) for each in guesses], axis=0
                )
            return mean, variance
        rows, columns, points = unseen
        mean, variance = np.zeros((2, len(X), len(component.targets)))
        if not rows.all():
            mean[~rows], variance[~rows] = self._moments(component, X[~rows], with_std)
        guessed = X[rows]
        for count, point in enumerate(points, 1):  # Welford's running mean and variance
            guessed[:, columns] = point
            value, own = self._moments(component, guessed, with_std)
            step = value - mean[rows]
            mean[rows] += step / count
            variance[rows] += (own + step**2 * (1 - 1 / count)) / len(points)
        return mean, variance

    def _function(self, with_std: bool = False, max_distance: Any = None) -> RowFunction:
        reaches = [_reach(component.footprint, max_distance) for component in self.components]
        evaluate = backends.bound(partial(self._evaluate, with_std=with_std, reaches=reaches))
        results = (self.targets, self.targets.deviations()) if with_std else (self.targets,)
        entries = sum(component.model.entries_per_prediction for component in self.components)
        districts = self.components[0].model.districts(with_std)
        return RowFunction(evaluate, self.features, results, entries, districts)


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
