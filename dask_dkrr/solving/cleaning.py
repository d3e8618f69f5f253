"""Tuning and inspecting in turn, until the rows that tuning saw are those that the fit will see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector, concatenate
from ..features.axes import Axes
from ..kernels.base import Kernel
from ..kernels.named import Named
from ..methods import METHODS
from ..methods.interface import Job
from ..observations import corrections
from ..observations.screening import WHOLE_ROWS, Neighbourhood
from ..passes.rows import Rows
from ..request import Request
from ..solvers.neighbours import is_thin
from ..stages.inspection import tiles
from ..stages.inspection.groups import discordant
from ..stages.inspection.tiles import Findings, Inspection, LocalRoughness
from ..stages.maps import Map, Residuals, fit_map
from ..stages.trend import LinearTerms, Trend, telling_rows
from ..storage.parts import discard_parts
from ..tuning.choice import Choice
from ..tuning.scales import carries_weight

MOST_TUNINGS = 5
SPOILT = 1 / 3  # of the squared misses: if rows that hold more were tuned on, tuning was misled
FIELD_COORDINATES = 4  # a place on the sphere, and a time or a depth
TRIED_ROWS = 2**14  # on which weights and logarithms are tried

Tune = Callable[[Job], Choice]


@dataclass(frozen=True, eq=False)
class Setting:
    """What tuning chose for some rows, and the stages that lie beneath its kernel."""

    job: Job  # less its intercept
    intercept: Vector
    choice: Choice
    request: Request  # completed
    axes: Axes

    @cached_property
    def kernel(self) -> Kernel:
        kernel = self.request.given_kernel(self.axes)
        assert kernel
        return kernel

    @property
    def lam(self) -> float:
        assert self.request.lam
        return self.request.lam

    @cached_property
    def mapped(self) -> tuple[Map | None, int]:
        """The fixed map, and the passes that it took."""
        spec = self.request.fixed_map
        return fit_map(self.job, spec.resolved(self.axes)) if spec else (None, 0)

    def anomalies(self, job: Job) -> Job:
        """What the map leaves of these rows, which are less the intercept."""
        fixed, design = self.mapped[0], self.request.design
        return replace(job.retargeted(Residuals(fixed)) if fixed else job, design=design).lifted(
            self.kernel
        )

    def trend(self, anomalies: Job, lam: float) -> Trend | None:
        if not self.request.trend:
            return None
        survey, columns = anomalies.data.survey, self.axes.lines_named(self.request.trend, "trend")
        rows = telling_rows(survey.sample, self.kernel)
        terms = LinearTerms.of(rows, columns, self.request.fit_intercept)
        return anomalies.workspace.once(Trend.of, terms, rows, self.kernel, lam * survey.weight)

    @cached_property
    def beneath(self) -> "Beneath":
        trend = self.trend(self.anomalies(self.job), self.lam) if self.request.trend else None
        return Beneath(self.intercept, self.mapped[0], trend)

    @property
    def has_neighbours(self) -> bool:
        """A named kernel that cannot be fused still has the form of its leading term."""
        return self.kernel.fused or isinstance(self.kernel, Named)

    @property
    def is_small(self) -> bool:
        return self.job.data.survey.size <= WHOLE_ROWS

    @property
    def is_exact(self) -> bool:
        method = METHODS[self.request.methods[0]]
        return bool(method.partition_solver) and self.is_small and self.kernel.fused

    @cached_property
    def is_like_cells(self) -> bool:
        """Whether the fit's misses will be those of small cells of all the rows."""
        X = self.job.data.survey.sample.X[:TRIED_ROWS]
        is_field = X.shape[1] <= FIELD_COORDINATES or bool(self.request.fixed_map)
        local = METHODS[self.request.methods[0]].local
        return local and (is_field or is_thin(self.kernel.form.around(X)(X)))


@dataclass(frozen=True, eq=False)
class Beneath:
    """All of a surface but its kernel. As a step, it gives the rows of an inspection."""

    intercept: Vector
    map: Map | None
    trend: Trend | None
    modes: Vector | float = np.nan
    least_weight: float = 0.0  # of the rows that have any say

    is_large = True

    def predict(self, X: Matrix) -> Matrix:
        parts = (part.predict(X) for part in (self.map, self.trend) if part and len(X))
        return sum(parts, self.intercept + np.zeros((len(X), 1)))

    def __call__(self, block: Block) -> Block:
        block = block.take(block.w >= self.least_weight)
        is_modal = (block.y == self.modes).all(axis=1)
        return block.with_targets(np.column_stack([block.y - self.predict(block.X), is_modal]))


@dataclass(frozen=True, eq=False)
class Inspected:
    plan: Inspection
    sample: Block  # less all that lies beneath the kernel
    findings: Findings
    roughness: LocalRoughness

    def neighbourhood(self, without: Indices) -> tuple[Matrix, Neighbourhood]:
        """Some rows before scaling, and after."""
        rows = self.sample.take(~np.isin(self.sample.position, without)).take(slice(TRIED_ROWS))
        return rows.X, self.plan.neighbourhood(rows)


@dataclass(frozen=True, eq=False)
class Cleaned:
    """``job`` has the rows to fit, less the setting's intercept."""

    setting: Setting
    job: Job
    inspected: Inspected | None
    in_logs: bool
    bad_groups: Block | None  # the labels of all their rows
    passes: int
    least: Vector  # of each target's rows, in its own units

    @property
    def weighty_share(self) -> float:
        """Rows of negligible weight do not count for the average, as those of none do not."""
        return float(carries_weight(self.job.data.survey.sample.w).mean())


@dataclass
class _Rounds:
    """``job`` has all rows but those of bad groups, and ``bad`` the positions of further ones."""

    job: Job
    request: Request
    tune: Tune
    axes: Axes
    labels: Rows | None
    in_logs: bool = False
    bad_groups: Block | None = None
    further: float = 0.0
    passes: int = 0

    def __post_init__(self) -> None:
        self.bad: Indices = np.arange(0)

    def changed(self, job: Job, step: Callable[[Block], Block]) -> Job:
        self.passes += 1
        return job.resurveyed(step)

    def without(self, positions: Indices) -> Job:
        return self.changed(self.job, Without(positions)) if len(positions) else self.job

    def setting(self) -> Setting:
        job, intercept = self.without(self.bad).centred(self.request.fit_intercept)
        choice = self.tune(job)
        self.passes += choice.passes
        return Setting(job, intercept, choice, self.request.completed(choice.settings), self.axes)

    def inspected(self, setting: Setting) -> Inspected:
        request, survey = self.request, self.job.data.survey
        weighty = survey.sample.take(carries_weight(survey.sample.w))
        least = weighty.w.min() * (weighty.size < survey.sample.size)
        job = self.job.retargeted(
            replace(setting.beneath, modes=tiles.modes(weighty), least_weight=least)
        )
        job = job.lifted(setting.kernel)
        plan = tiles.planned(
            job,
            setting.kernel,
            setting.lam * setting.job.data.survey.weight / survey.weight,
            screens=request.is_robust,
            trims=request.loss == "robust" or len(self.bad) > 0,
            holes=setting.is_exact or setting.is_like_cells,
        )
        whole = survey.size <= min(survey.sample.size, tiles.SAMPLE_ROWS)
        if whole or not setting.is_like_cells:
            found = tiles.of_sample(job, plan)
        if not whole and (setting.is_like_cells or self._may_be_bad(found[0])):
            found, self.passes = tiles.of_all_rows(job, plan), self.passes + 1
        sample = job.data.survey.sample
        return Inspected(plan, sample.with_targets(sample.y[:, :-1]), *found)

    def _may_be_bad(self, in_sample: Findings) -> bool:
        """One wild value shows in the range of the target, even if the sample lacks it."""
        survey = self.job.data.survey
        seen = np.ptp(survey.sample.y, axis=0)
        wild = (np.ptp(survey.target_range, axis=0) > 2 * seen).any()
        return self.request.is_robust and bool(in_sample.bad.size or wild)

    def drops_groups(self, found: Inspected) -> bool:
        if not (self.labels and self.request.is_robust):
            return False
        gather = partial(self.job.workspace.reduce, "Reading groups", resources=self.job.resources)
        known = gather(self.labels.gathered(partial(Block.at, positions=found.sample.position)))
        rows = found.sample.at(known.position)
        labels = known.X[known.position.searchsorted(rows.position), 0]
        if not len(names := discordant(found.plan.neighbourhood(rows), labels)):
            return False
        theirs = gather(self.labels.gathered(partial(_labelled, names)))
        self.job, self.bad = self.without(theirs.position), self.bad[:0]
        self.bad_groups = concatenate([*filter(None, [self.bad_groups]), theirs])
        return True

    def reweighs(self, found: Inspected) -> bool:
        if not self.request.has_errors:
            return False
        before = self.further
        self.assume(corrections.further_noise(found.findings.probes, found.plan.ridge, before))
        return self.further != before

    def assume(self, variance: float) -> None:
        """That rows have this much noise beyond their known errors."""
        if change := variance - self.further:
            step = partial(corrections.with_noise, variance=change)
            self.job, self.further = self.changed(self.job, step), variance

    def drops_rows(self, found: Inspected) -> bool:
        bad = found.findings.bad
        new = bad.w[~np.isin(bad.position, self.bad)].sum()
        if spoilt := new > SPOILT * (new + found.findings.others):
            self.bad = np.sort(bad.position)
        return spoilt

    def takes_logs(self, setting: Setting, found: Inspected) -> bool:
        may = self.request.finds("target_transform") and not (
            self.in_logs or self.request.has_errors
        )
        plain = len(setting.intercept) == 1 and not (setting.beneath.map or setting.beneath.trend)
        if not (may and plain and self.job.data.survey.target_range.min() > 0):
            return False
        near = found.neighbourhood(found.findings.bad.position)[1]
        if favoured := corrections.favours_logs(near, setting.intercept / found.plan.unit):
            self.to_logs()
        return favoured

    def to_logs(self) -> None:
        if (least := self.job.data.survey.target_range.min()) <= 0:
            raise ValueError(
                f"target_transform='log' needs a positive target, and this one holds {least:g}. "
                "Set such values to NaN or to the detection limit, or use target_transform=None."
            )
        step = partial(corrections.in_logs, has_errors=self.request.has_errors)
        self.job, self.in_logs, self.bad = self.changed(self.job, step), True, self.bad[:0]


def cleaned(job: Job, request: Request, tune: Tune, axes: Axes, labels: Rows | None) -> Cleaned:
    rounds, found = _Rounds(job, request, tune, axes, labels), None
    least = job.data.survey.target_range[0]
    if request.target_transform == "log":
        rounds.to_logs()
    if request.has_errors and request.inspects and request.is_free:
        # Errors that are too small would have tuning take the rest of the noise for fine detail.
        rounds.assume(float(np.quantile(1 / rounds.job.data.survey.sample.w, 0.75)))
    for left in reversed(range(MOST_TUNINGS)):
        setting = rounds.setting()
        if not (request.inspects and setting.has_neighbours):
            return Cleaned(setting, setting.job, None, rounds.in_logs, None, rounds.passes, least)
        found = rounds.inspected(setting)
        if not left or not (
            rounds.drops_groups(found)
            or rounds.reweighs(found)
            or rounds.drops_rows(found)
            or rounds.takes_logs(setting, found)
        ):
            break
        if not job.workspace.durable:  # a later run would retrace the rounds
            discard_parts((found.roughness, setting.mapped))
    assert found
    bad, kept = np.sort(found.findings.bad.position), setting.job
    if not np.array_equal(bad, rounds.bad):
        kept = rounds.without(bad).minus(setting.intercept)
    return Cleaned(setting, kept, found, rounds.in_logs, rounds.bad_groups, rounds.passes, least)


@dataclass(frozen=True, eq=False)
class Without:
    """The step that drops the rows at some positions, which may be many."""

    positions: Indices

    is_large = True

    def __call__(self, block: Block) -> Block:
        return block.take(~np.isin(block.position, self.positions))


def _labelled(names: Vector, block: Block) -> Block:
    return block.take(np.isin(block.X[:, 0], names))
