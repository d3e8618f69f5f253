"""Running a real method on the rows that tuning holds in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.arrays import Block, Matrix, Vector
from ...core.record import record
from ...execution.resources import Resources
from ...execution.tasks import identity, task
from ...kernels.base import Kernel
from ...methods.interface import Job, Method, Source
from ...passes.survey import survey
from ...solvers.model import Model
from ...solvers.neighbours import compact_groups
from ...storage.workspace import Workspace
from ..constants import SHARES
from .holdout import Split
from .validators import leave_one_out, losses


@record("held_out")
@dataclass(frozen=True, eq=False)
class HeldOut:
    """Targets of held-out rows, their predictions and the standard deviations of those."""

    observed: Matrix
    predicted: Matrix
    deviation: Matrix

    def placed(self, targets: tuple[int, ...], intercept: Vector, count: int) -> "HeldOut":
        """With the intercept added back, as these columns of ``count``; the others are NaN."""
        arrays = np.full((3, len(self.observed), count), np.nan)
        arrays[..., targets] = self.observed + intercept, self.predicted + intercept, self.deviation
        return HeldOut(*arrays)

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut | None":
        """Those of different targets side by side. A row is then no longer one place."""
        if len(parts) < 2:
            return parts[0] if parts else None
        rows = max(len(part.observed) for part in parts)
        arrays = np.full((3, rows, parts[0].observed.shape[1]), np.nan)
        for part in parts:
            some = arrays[:, : len(part.observed)]
            np.fmax(some, [part.observed, part.predicted, part.deviation], out=some)
        return cls(*arrays)


@dataclass(frozen=True, eq=False)
class Trial:
    """Residuals on each kind of held-out rows, and the model's variance at the random ones.

    The variance is a call, as it can cost more than the fit and only the winner's is needed.
    """

    held: dict[str, Block]
    residuals: dict[str, Matrix]
    variance: Callable[[], Vector] | None
    noise: float
    model: Model

    def losses(self, kind: str) -> Vector:
        return losses(self.residuals[kind], self.held[kind].w)

    def left_one_out(self, kernel: Kernel, noise: float, rows: Block) -> "Trial":
        """An exact fit can hold out every row in turn, instead of a few at random."""
        errors, variance = leave_one_out(kernel, noise, rows)
        variance -= noise / rows.w
        held, residuals = self.held | {"random": rows}, self.residuals | {"random": errors}
        return Trial(held, residuals, lambda: variance, noise, self.model)

    def errors(self) -> dict[str, Vector]:
        """The root mean square of each target's residuals."""
        return {
            kind: np.sqrt(np.average(residuals**2, axis=0, weights=self.held[kind].w))
            for kind, residuals in self.residuals.items()
        }


class _InMemory(Workspace):
    def spills(self, nbytes: float) -> bool:
        return False


def in_memory(job: Job, rows: Block, sample_rows: int) -> Job:
    """A job like this one, of rows at hand, that runs in this process."""
    resources = Resources.here()
    sources = [(identity, (part,)) for part in rows.split(resources.threads)]
    blocks = replace(job.data.rows, sources=sources, steps=())
    data = Source(
        blocks, *resources.compute("Tuning", survey(blocks, sample_rows, job.design.seed))
    )
    sizes = replace(job.sizes, rows=rows.size, shuffled=False, unlabeled=0)
    return Job(data, sizes, job.design, _InMemory(None, 0), resources)


def run_trial(
    job: Job, split: Split, method: Method, kernel: Kernel, lam: float, unlabeled: int = 0
) -> Trial:
    """Training rows, repeated as needed, stand in for this many ``unlabeled`` ones."""
    training, order = split.training, np.arange(unlabeled)
    small = in_memory(job, training, method.sample_rows(job.sizes, job.design))
    if unlabeled:
        extra = in_memory(job, training.take(order % training.size)._replace(position=order), 0)
        small = replace(
            small, unlabeled=extra.data, sizes=replace(small.sizes, unlabeled=unlabeled)
        )
    resources = small.resources
    fit = method.fit(small, kernel, lam)
    model = fit.model
    residuals = {
        kind: held.y - _in_parallel(model.predict, held.X, kernel, resources)
        for kind, held in split.held.items()
    }
    probes = split.held.get("random")
    variance = probes and partial(_variance, model, probes.X, kernel, resources)
    return Trial(split.held, residuals, variance, fit.level, model)


def _variance(model: Model, X: Matrix, kernel: Kernel, resources: Resources) -> Vector:
    if terms := model.variance_terms(X, SHARES):
        return np.sum(resources.compute("Tuning", *map(task, terms)), axis=0)
    return _in_parallel(model.variance, X, kernel, resources)


def _in_parallel(
    function: Callable[[Matrix], Matrix], X: Matrix, kernel: Kernel, resources: Resources
) -> Matrix:
    """Each thread takes nearby rows, as those share their local fits."""
    parts = min(resources.threads, len(X))
    labels = compact_groups(kernel.form.around(X)(X) if kernel.fused else X, parts)
    pieces = [task(function, X[labels == part]) for part in range(parts)]
    values = np.concatenate(resources.compute("Tuning", *pieces))
    return values[np.argsort(np.argsort(labels, kind="stable"))]
