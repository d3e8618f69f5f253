"""A map that stays the same along time or depth, and maps that come and go with its cycles.

Rows lie in layers, such as time steps, at sites that recur. A mean of a site's own rows would keep
the weather of the layers in which it happened to be seen. So a sweep first fills every site in the
same layers, by a fit to what the last map leaves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.arrays import Block, Indices, Matrix, Vector
from ..core.hashing import row_keys
from ..core.record import record
from ..execution.tasks import shared
from ..features.axes import Axes
from ..kernels.base import Kernel
from ..methods import METHODS
from ..methods.interface import Cost, Design, Job, Sizes, Source
from ..passes.routing import route
from ..passes.survey import survey
from ..solvers.draws import Draws
from ..solvers.model import LeftOut, Model
from ..solvers.neighbours import compact_groups, nearest, search_tree
from ..storage.parts import discard_parts

SAMPLE_ROWS = 2**13  # in which the layers and the buckets are found
MOST_LAYERS = 128  # their mean has under a hundredth of the noise's variance
BUCKET_ROWS = 2**17
RIDGE = 1e-8  # a site's value is known far better than its neighbours could tell
CYCLE_RIDGE = 0.5  # in rows: holds a cycle of which a site has seen only a part
LOCAL = next(method for method in METHODS.values() if method.local)


@record("fixed_map")
@dataclass(frozen=True)
class FixedMap:
    """A pattern that stays the same along one feature, beneath what the kernel fits.

    Args:
        along: That feature, such as ``"time"``.
        kernel: Carries the pattern to places that have no rows. It is on the other features.
        cycles: Periods, such as ``"1 year"``, each of which has a pattern of its own too.
        sweeps: The ``(kernel, lam)`` of each fit that fills the gaps before the pattern is taken.
            ``None`` takes it from the rows alone.
    """

    along: Any
    kernel: Kernel
    cycles: tuple[Any, ...] = ()
    sweeps: tuple[tuple[Kernel, float] | None, ...] = (None,)

    def resolved(self, axes: Axes) -> "FixedMap":
        """In a fit's coordinates: ``along`` is then a :class:`Layering`."""
        (column,) = axes.lines_named([self.along], "fixed_map")
        feature = axes.encoding(next(n for n, c in axes.lines.items() if c == column))
        layering = Layering(tuple(axes.columns[feature]), tuple(map(feature.length, self.cycles)))
        sweeps = tuple(each and (each[0].resolved(axes), each[1]) for each in self.sweeps)
        return FixedMap(layering, self.kernel.resolved(axes), (), sweeps)


@record("layering")
@dataclass(frozen=True)
class Layering:
    """The ``columns`` that say which layer a row is in. The first runs along the layers."""

    columns: tuple[int, ...]
    periods: tuple[float, ...] = ()

    def sites(self, X: Matrix) -> Matrix:
        sites = X.copy()
        sites[:, self.columns] = 0
        return sites

    def distinct_sites(self, X: Matrix) -> tuple[Matrix, Indices]:
        """Each site once, and which one each row has."""
        sites = self.sites(X)
        _, first, which = np.unique(row_keys(sites, np.uint64(0)), True, True)
        return sites[first], which

    def layers(self, X: Matrix, most: int | None = None) -> Matrix:
        """The columns of the first layers that these rows are in, sorted."""
        first = np.sort(np.unique(X[:, self.columns[0]], return_index=True)[1])[:most]
        return np.unique(X[first][:, self.columns], axis=0)

    def patterns(self, along: Vector) -> Matrix:
        """The weight of each of a site's patterns."""
        angles = np.divide.outer(math.tau * along, self.periods)
        return np.column_stack([np.ones(len(along)), np.cos(angles), np.sin(angles)])


@record("map")
@dataclass(frozen=True, eq=False)
class Map(Model):
    """``model`` has a target for each pattern of each target, at sites."""

    layering: Layering
    model: Model
    amplitude: Vector  # of each target

    @property
    def entries_per_prediction(self) -> float:
        return self.model.entries_per_prediction

    def predict(self, X: Matrix) -> Matrix:
        sites, which = self.layering.distinct_sites(X)
        patterns = self.layering.patterns(X[:, self.layering.columns[0]])
        values = self.model.predict(sites).reshape(len(sites), patterns.shape[1], -1)
        return np.einsum("ij,ijk->ik", patterns, values[which])

    def variance(self, X: Matrix) -> Vector:
        sites, which = self.layering.distinct_sites(X)
        return self.model.variance(sites)[which]

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        sites, which = self.layering.distinct_sites(X)
        return self.model.errors(sites, draws)[which]


@dataclass(frozen=True, eq=False)
class Residuals:
    """The step that subtracts a model from rows."""

    model: Model

    is_large = True

    def __call__(self, block: Block) -> Block:
        return block.minus(self.model.predict(block.X)) if block.size else block


@record("mapped_model")
@dataclass(frozen=True, eq=False)
class Mapped(Model):
    """A model on top of a map, whose variance counts ``weight`` times."""

    model: Model
    map: Map
    weight: float

    @property
    def entries_per_prediction(self) -> float:
        return self.model.entries_per_prediction + self.map.entries_per_prediction

    def predict(self, X: Matrix) -> Matrix:
        return self.model.predict(X) + self.map.predict(X)

    def variance(self, X: Matrix) -> Vector:
        return self.model.variance(X) + self.weight * self.map.variance(X)

    def errors(self, X: Matrix, draws: Draws) -> Matrix:
        fixed = math.sqrt(self.weight) * self.map.errors(X, draws.of_part(0))
        return self.model.errors(X, draws.of_part(1)) + fixed

    def left_out(self, X: Matrix) -> LeftOut:
        found = self.model.left_out(X)
        return found._replace(variance=found.variance + self.weight * self.map.variance(X))

    def districts(self, with_std: bool) -> Callable[[Matrix], Indices] | None:
        return self.model.districts(with_std)


def cost(spec: FixedMap, sizes: Sizes, memory: float) -> Cost:
    """What the sweeps add to a fit, if each site has three rows or more."""
    local, fills = LOCAL.cost(sizes, Design(), memory), sum(map(bool, spec.sweeps))
    routed = len(spec.sweeps) * sizes.rows * sizes.row_bytes
    return replace(
        local,
        passes=len(spec.sweeps) + fills,
        scratch_bytes=routed + fills * (local.scratch_bytes + local.model_bytes),
        model_bytes=local.model_bytes / 3,
    )


def fit_map(job: Job, spec: FixedMap) -> tuple[Map, int]:
    """The map of a resolved ``spec``, and the passes that it took."""
    job, found, passes = replace(job, design=Design(seed=job.design.seed)), None, 0
    for each in spec.sweeps:
        rest, weather = job.retargeted(Residuals(found)) if found else job, None
        if each:
            weather = job.workspace.once(LOCAL.fit, rest.lifted(each[0]), *each).model
        filling = Mapped(weather, found, 0) if weather and found else weather
        sites = site_patterns(job, spec.along, filling)
        found, passes = interpolated(sites, spec.along, spec.kernel), passes + 1 + bool(each)
        if not job.workspace.durable:  # a later run would retrace the sweeps
            discard_parts(filling)
    assert found is not None
    return found, passes


def interpolated(sites: Job, layering: Layering, kernel: Kernel) -> Map:
    sites = replace(sites, design=replace(sites.design, interpolates=True)).lifted(kernel)
    fit = sites.workspace.once(LOCAL.fit, sites, kernel, RIDGE / sites.data.survey.size)
    assert fit.amplitude is not None
    squares = np.append(1, np.full(2 * len(layering.periods), 0.5))  # the patterns' mean ones
    return Map(layering, fit.model, squares @ fit.amplitude.reshape(len(squares), -1))


def site_patterns(job: Job, layering: Layering, filling: Model | None) -> Job:
    """The job with a row for each site, whose targets are its patterns."""
    rows, sample = job.data.rows, job.data.survey.sample.X[:SAMPLE_ROWS]
    layers, workspace, resources = (
        layering.layers(sample, MOST_LAYERS),
        job.workspace,
        job.resources,
    )
    size = job.data.survey.size * np.isin(sample[:, layering.columns[0]], layers[:, 0]).mean()
    by_place = _ByPlace.of(layering, sample, math.ceil(size / BUCKET_ROWS))
    count, nbytes = len(by_place.centres), size * job.sizes.row_bytes
    some = rows.then(InLayers(layering, layers[:, 0]))
    buckets = route(some, by_place, count, nbytes, workspace, resources)
    patterns = buckets.rows(rows, _patterns, layering, layers, shared(filling))
    # They are routed once more only to be kept, as the fit reads them twice.
    kept = route(patterns, by_place, count, nbytes / len(layers), workspace, resources).rows(rows)
    work = survey(kept, max(SAMPLE_ROWS, LOCAL.sample_rows(job.sizes, job.design)), job.design.seed)
    found = workspace.reduce("Mapping", work, resources)
    sizes = replace(job.sizes, rows=found.size, targets=found.sample.y.shape[1])
    return replace(job, data=Source(kept, found), sizes=sizes)


@dataclass(frozen=True, eq=False)
class InLayers:
    layering: Layering
    values: Vector

    def __call__(self, block: Block) -> Block:
        return block.take(np.isin(block.X[:, self.layering.columns[0]], self.values))


@dataclass(frozen=True, eq=False)
class _ByPlace:
    """Sends a site's rows to one bucket, and nearby sites too, so that a task reads few tiles."""

    layering: Layering
    spread: Vector
    centres: Matrix

    @classmethod
    def of(cls, layering: Layering, sample: Matrix, count: int) -> "_ByPlace":
        sites = layering.distinct_sites(sample)[0]
        spread = sites.std(axis=0) + (np.ptp(sites, axis=0) == 0)
        labels = compact_groups(sites / spread, min(count, len(sites)))
        means = [sites[labels == label].mean(axis=0) for label in range(labels.max() + 1)]
        return cls(layering, spread, means / spread)

    def __call__(self, block: Block) -> tuple[Block, Indices]:
        sites = self.layering.sites(block.X) / self.spread
        return block, nearest(search_tree(self.centres), sites, 1)[1][:, 0]


def _patterns(block: Block, layering: Layering, layers: Matrix, filling: Model | None) -> Block:
    block = block.take(np.argsort(block.position))
    sites, site = layering.distinct_sites(block.X)
    place = site, np.searchsorted(layers[:, 0], block.X[:, layering.columns[0]])
    weight = np.zeros((len(sites), len(layers)))
    values = np.zeros((*weight.shape, block.y.shape[1]))
    np.add.at(weight, place, block.w)
    np.add.at(values, place, block.w[:, None] * block.y)
    known = weight > 0
    values[known] /= weight[known, None]
    if filling is not None and not known.all():
        site_of, layer_of = np.nonzero(~known)
        gaps = sites[site_of]
        gaps[:, layering.columns] = layers[layer_of]
        values[~known], known = filling.predict(gaps), np.ones_like(known)
    basis = layering.patterns(layers[:, 0])
    ridge = CYCLE_RIDGE * np.diag(np.arange(basis.shape[1]) > 0)
    normal = np.tensordot(known, basis[:, :, None] * basis[:, None], 1) + ridge
    patterns = np.linalg.solve(normal, basis.T @ values).reshape(len(sites), -1)
    first = np.unique(site, return_index=True)[1]
    return Block(sites, patterns, np.ones(len(sites)), block.position[first])
