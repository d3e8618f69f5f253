"""What every method takes and gives."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
from dask.utils import format_bytes

from ..core.arrays import Block, Matrix, Vector
from ..core.moments import Moments, extremes
from ..core.record import record
from ..execution.resources import Resources
from ..kernels.base import Kernel, Warp
from ..passes.crowds import covered
from ..passes.rows import Rows
from ..passes.survey import Survey, survey
from ..solvers.model import Model
from ..storage.workspace import Workspace

ROWS_PER_CENTRE = 4  # that a fit can tell apart, for each function in its basis
MOST_CORNER_AXES = 3  # no method needs the bounds of more
MOMENT_ROWS = 2000


class NotEnoughMemoryError(MemoryError, ValueError):
    """The settings need more memory than a worker has."""


@dataclass(frozen=True)
class Sizes:
    """What metadata says of a problem. ``rows`` includes any that turn out to be unusable."""

    rows: int
    features: int
    targets: int
    chunks: int = 1
    largest_chunk: int = 0
    shuffled: bool = False
    unlabeled: int = 0

    @property
    def row_bytes(self) -> int:
        return 8 * (self.features + self.targets + 2)


@dataclass(frozen=True)
class Design:
    """The settings that shape a fit, apart from the kernel and lam. None means automatic."""

    p: float = 2.0
    partitions: int | Literal["chunks"] | None = None
    n_basis: int | None = None
    memory: int | None = None  # only a budget that the user gave may change a result
    seed: int = 0
    refine: tuple[str, ...] = ()  # some of the method's refinements
    interpolates: bool = False  # whether the model must pass through the rows


@dataclass(frozen=True)
class Cost:
    """What a method needs. ``remedy`` says how to need less memory."""

    partitions: int
    passes: int
    task_bytes: float
    scratch_bytes: float
    model_bytes: float
    entries_per_prediction: float
    largest_need: str
    remedy: str
    decided_at_fit: tuple[str, ...] = ()
    held_bytes: float = 0  # rows kept on the workers between passes, if they fit
    obstacle: str = ""  # why the method cannot take this problem at all

    def fitted_into(self, resources: Resources) -> Resources:
        """The resources with which the tasks fit in memory; an error if there are none."""
        if self.obstacle:
            raise ValueError(self.obstacle)
        resources = resources.narrowed(self.task_bytes)
        at_once = min(resources.threads, self.partitions)
        if at_once * self.task_bytes > resources.memory:
            each = f" on each of {at_once} threads" if at_once > 1 else ""
            raise NotEnoughMemoryError(
                f"{self.largest_need} needs {format_bytes(int(self.task_bytes))} of memory{each}, "
                f"and each worker has {format_bytes(resources.memory)}. {self.remedy}."
            )
        return resources


class Summary(Protocol):
    """All that a method needs of the rows, for a range of kernels and lams."""

    def residuals(self, held: Block, survey: Survey) -> Callable[[Kernel, float], Matrix | None]:
        """For a kernel and lam, those of ``held`` in a fit to all other rows; None if it fails."""


@dataclass(frozen=True)
class Source:
    """Rows with their intercept subtracted, and what is known of them."""

    rows: Rows
    survey: Survey
    summary: Any = None  # made by tuning, of the rows as the chosen kernel sees them

    @property
    def recipe(self) -> tuple[Any, ...]:
        return self.rows, self.summary

    def warped(self, warp: Warp) -> "Source":
        """The bounds are those of the warped corners: exact if it is linear or keeps order."""
        step, corners = partial(Block.warped, warp=warp), [self.survey.low, self.survey.high]
        if len(self.survey.low) <= MOST_CORNER_AXES:
            corners = list(map(np.array, itertools.product(*np.transpose(corners))))
        low, high = extremes(warp(np.array(corners)))
        found = replace(self.survey.changed(step), low=low, high=high)
        return Source(self.rows.then(step), found, self.summary)

    def retargeted(self, step: Callable[[Block], Block]) -> "Source":
        """With other targets for the same rows. Their moments are judged from a sample."""
        found = self.survey.changed(step)
        _, y, w, _ = found.sample.take(slice(MOMENT_ROWS))
        some, share = Moments.of(y, w), found.weight / w.sum()
        size = np.full(y.shape[1], float(found.size))
        moments = Moments(size, np.full_like(size, found.weight), some.mean, share * some.scatter)
        found = replace(found, moments=moments, target_range=np.array(extremes(y)))
        return Source(self.rows.then(step), found)


@dataclass(frozen=True)
class Job:
    data: Source
    sizes: Sizes
    design: Design
    workspace: Workspace
    resources: Resources
    unlabeled: Source | None = None

    @property
    def recipe(self) -> tuple[Any, ...]:
        return self.data, self.sizes, self.design, self.unlabeled

    def resurveyed(self, step: Callable[[Block], Block]) -> "Job":
        """After a step that drops or reweighs rows. This takes a pass."""
        rows, seed = self.data.rows.then(step), self.design.seed
        work = survey(rows, self.data.survey.sample.size, seed)
        found = self.workspace.reduce("Surveying", work, self.resources)
        found = covered(rows, found, seed, self.workspace, self.resources) if found.size else found
        return replace(self, data=Source(rows, found))

    def minus(self, intercept: Vector) -> "Job":
        found, step = self.data.survey, partial(Block.minus, intercept=intercept)
        moments, span = (
            found.moments._replace(mean=found.moments.mean - intercept),
            found.target_range - intercept,
        )
        found = replace(found.changed(step), moments=moments, target_range=span)
        return replace(self, data=Source(self.data.rows.then(step), found))

    def centred(self, wanted: bool = True) -> tuple["Job", Vector]:
        """Less the targets' means, and those."""
        mean = self.data.survey.moments.mean
        return (self.minus(mean), mean) if wanted else (self, np.zeros_like(mean))

    def lifted(self, kernel: Kernel) -> "Job":
        """Knowing how wide the kernel's scaled rows are."""
        width = max(len(self.data.survey.low), len(kernel.form.factors) if kernel.fused else 0)
        return replace(self, sizes=replace(self.sizes, features=width))

    def retargeted(self, step: Callable[[Block], Block]) -> "Job":
        data = self.data.retargeted(step)
        sizes = replace(self.sizes, targets=data.survey.sample.y.shape[1])
        return replace(self, data=data, sizes=sizes)

    def warped(self, *warps: Warp) -> "Job":
        data, unlabeled = self.data, self.unlabeled
        for warp in warps:
            data, unlabeled = data.warped(warp), unlabeled and unlabeled.warped(warp)
        return replace(self, data=data, unlabeled=unlabeled)


@record("units")
@dataclass(frozen=True, eq=False)
class Units:
    """Rescales rows so that all weights sum to one and the targets are of order one."""

    weight: float
    size: Vector  # the root mean square of each target

    @classmethod
    def of(cls, survey: Survey) -> "Units":
        size = np.sqrt(survey.moments.variance + survey.moments.mean**2)
        return cls(survey.weight, np.where(size > 0, size, 1.0))

    def __call__(self, block: Block) -> Block:
        return block._replace(y=block.y / self.size, w=block.w / self.weight)


@record("fit")
@dataclass(frozen=True)
class Fit:
    """A model, and what its solve says of the noise."""

    model: Model
    level: float  # the ridge of a row of average weight, which is the noise in the model's units
    passes: int
    leverage: float = 1.0  # of a row on its own fitted value; 1 if that is not known
    amplitude: Vector | None = None  # the likeliest for each target, if the solve gives it
    jitter: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[Warning, ...] = ()


@dataclass(frozen=True)
class Summaries:
    """For a method that reduces the rows to a summary in one pass, whose size the kernel sets.

    Both functions also take by what factors the kernel may be widened and lam lowered.
    """

    size: Callable[..., int]  # (survey, kernel, lam): in numbers
    make: Callable[..., Summary]  # (job, kernel, lam)


@dataclass(frozen=True)
class Method:
    """A solver, and all that planning and tuning know of it.

    Attributes:
        strength: The rows that it suits, which the report gives as the reason for choosing it.
        cost: The needs, from metadata and the memory that one task may use.
        sample_rows: How large a sample the survey must keep.
        fit: Minimises ``(1/W) Σ w (f(x) - y)² + lam ‖f‖²`` for a job, a kernel and lam.
        takes: Those of ``request.SPECIAL`` that it supports.
        rows_resolved: How many rows it can tell apart. Finer detail is noise to it.
        local: Whether a prediction rests on the nearest rows alone.
        refinements: The names of its optional steps, which tuning tries.
        least_lam: Below this, rounding would decide the fit.
        partition_solver: If it averages fits to random partitions, the solver of one, from a
            kernel, lam, the design and rows to draw landmarks from. Such an average is biased.
    """

    name: str
    strength: str
    cost: Callable[[Sizes, Design, float], Cost]
    sample_rows: Callable[[Sizes, Design], int]
    fit: Callable[[Job, Kernel, float], Fit]
    takes: tuple[str, ...] = ()
    rows_resolved: Callable[[Sizes, Design], float] = lambda sizes, design: math.inf
    local: bool = False
    least_lam: float = 0.0
    partition_solver: Callable[[Kernel, float, Design, Matrix], Any] | None = None
    summaries: Summaries | None = None
    refinements: tuple[str, ...] = ()

    @property
    def recipe(self) -> str:
        return self.name
