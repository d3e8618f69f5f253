"""A fitted function, with what it needs to take and give the user's kinds of data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .data.inputs import open_table
from .data.outputs import RowFunction, apply_to
from .data.rows import Rows
from .data.schema import Features, Targets
from .data.survey import Survey
from .data.table import names_of
from .execution.resources import Resources
from .execution.tasks import shared, tree_reduce
from .numerics.arrays import Block, Matrix, Vector
from .numerics.moments import Moments
from .numerics.record import Record


@dataclass(frozen=True, eq=False)
class Component(Record):
    """The model of those targets that share their rows."""

    targets: tuple[int, ...]
    intercept: Vector
    model: Any  # a Model; the building blocks' have no variance
    amplitude: Vector | None = None


@dataclass(frozen=True, eq=False)
class Predictor(Record):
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
        return cls(features, targets, components, clip)

    def predict(self, X: Any, return_std: bool = False, where: Any = None) -> Any:
        """Predictions as the same kind of array as ``X``, and NaN outside ``where``."""
        if not return_std:
            return apply_to(self._function(), X, where)[0]
        if any(component.amplitude is None for component in self.components):
            raise ValueError("The building blocks give no standard deviation. Use DKRR for one.")
        both = replace(self._function(), evaluate=self._values_and_deviations, results=2)
        return tuple(apply_to(both, X, where))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, averaged over the targets."""
        function = self._function()
        table, _ = open_table(X, self._in_order(y), sample_weight, self.features)
        if (found := len(names_of(table.targets))) != len(self.targets.names):
            raise ValueError(
                f"y has {found} columns, and the model predicts {len(self.targets.names)}. "
                "Give the targets that it was fitted on."
            )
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
        out = np.empty((len(X), len(self.targets.names)))
        for component in self.components:
            out[:, component.targets] = component.model.predict(X) + component.intercept
        return out if self.clip is None else out.clip(*self.clip)

    def _values_and_deviations(self, X: Matrix) -> Matrix:
        variances = np.empty((len(X), len(self.targets.names)))
        for component in self.components:
            relative = component.model.variance(X)
            variances[:, component.targets] = relative[:, None] * component.amplitude
        return np.hstack([self.values(X), np.sqrt(variances)])

    def _function(self) -> RowFunction:
        entries = sum(component.model.entries_per_prediction for component in self.components)
        return RowFunction(self.values, self.features, self.targets, 1, entries)

    def _in_order(self, y: Any) -> Any:
        """Several named targets are matched by name."""
        names = list(self.targets.names)
        available = getattr(y, "data_vars", getattr(y, "columns", ()))
        return y[names] if set(names) <= set(available) else y


def _errors(block: Block, predictor: Predictor) -> Moments:
    guess = predictor.values(block.X) if block.size else block.y
    return Moments.of(np.hstack([block.y, guess - block.y]), block.w)
