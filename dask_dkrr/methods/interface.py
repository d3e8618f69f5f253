"""What every method takes and gives."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from dask.utils import format_bytes

from ..data.rows import Rows
from ..data.survey import Survey
from ..execution.resources import Resources
from ..numerics.arrays import Block, Matrix, Vector
from ..numerics.kernels import Kernel
from ..numerics.record import record
from ..numerics.taper import Taper
from ..storage.workspace import Workspace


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


@dataclass(frozen=True)
class Source:
    """Rows with their intercept subtracted, and the survey of them."""

    rows: Rows
    survey: Survey

    def tapered(self, taper: Taper) -> "Source":
        found = self.survey.changed(taper.block)
        found = replace(found, low=taper(found.low), high=taper(found.high))
        return Source(self.rows.then(taper.block), found)


@dataclass(frozen=True)
class Job:
    data: Source
    sizes: Sizes
    design: Design
    workspace: Workspace
    resources: Resources
    unlabeled: Source | None = None

    def tapered(self, taper: Taper | None) -> "Job":
        if taper is None:
            return self
        data, unlabeled = self.data.tapered(taper), self.unlabeled and self.unlabeled.tapered(taper)
        return replace(self, data=data, unlabeled=unlabeled, workspace=self.workspace.of(taper))


@dataclass(frozen=True, eq=False)
class Units:
    """Rescales rows so that all weights sum to one and the targets are of order one."""

    weight: float
    spread: Vector

    @classmethod
    def of(cls, survey: Survey) -> "Units":
        spread = np.sqrt(survey.moments.variance + survey.moments.mean**2)
        return cls(survey.weight, np.where(spread > 0, spread, 1.0))

    def __call__(self, block: Block) -> Block:
        return block._replace(y=block.y / self.spread, w=block.w / self.weight)


class Model(Protocol):
    def predict(self, X: Matrix) -> Matrix:
        """A value for each row and target, without the intercept."""

    def variance(self, X: Matrix) -> Vector:
        """The variance of a new observation at each row, in units of the fit's amplitude."""

    @property
    def noise(self) -> float:
        """The part of that variance which is noise."""

    @property
    def entries_per_prediction(self) -> float:
        """The work for one row, in kernel entries."""


@record("fit")
@dataclass(frozen=True)
class Fit:
    model: Model
    amplitude: Vector  # for each target
    noise: Vector  # the variance of an observation, for each target
    passes: int
    jitter: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[Warning, ...] = ()


class Method(Protocol):
    """A module in this package."""

    def cost(self, sizes: Sizes, design: Design, memory: float) -> Cost:
        """Project the needs from metadata; ``memory`` is what one task may use."""

    def sample_rows(self, sizes: Sizes, design: Design) -> int:
        """How large a sample the survey must keep."""

    def fit(self, job: Job, kernel: Kernel, lam: float) -> Fit: ...
