"""The graphs of a fit to 1e10 rows on 1,000 workers: built and pickled, but never run.

The rows are a Zarr array with no chunks written. What a stage would find is taken from a
million random rows and scaled up, so that the next stage's graph can be built.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import cloudpickle
import numpy as np
import zarr

from dask_dkrr import DKRR, planning
from dask_dkrr.core.arrays import even_bounds
from dask_dkrr.core.private import collections_to_expr
from dask_dkrr.execution.resources import Resources
from dask_dkrr.execution.tasks import flattened
from dask_dkrr.features.schema import Features
from dask_dkrr.inputs.opening import open_table
from dask_dkrr.kernels.radial import RadialKernel
from dask_dkrr.methods import METHODS
from dask_dkrr.methods.interface import Job, Source
from dask_dkrr.passes import routing
from dask_dkrr.passes.rows import Rows
from dask_dkrr.passes.survey import survey
from dask_dkrr.request import Request
from dask_dkrr.storage.checkpoints import WorkFile
from dask_dkrr.storage.workspace import Workspace

ROWS, FEATURES = 10**10, 3
WORKERS, THREADS, MEMORY = 1000, 4, 12 * 10**9
KERNEL, LAM = RadialKernel("gaussian", np.full(FEATURES, 0.2)), 1e-6


class Graph(NamedTuple):
    label: str
    tasks: int
    nbytes: int
    seconds: float  # of the client's CPU since the stage before, its arithmetic included


class LastStageError(Exception):
    """The rest of the fit needs what the tasks would compute."""


@dataclass(frozen=True)
class Recorder(Resources):
    """Does with each graph what a client does before sending it."""

    graphs: list = field(default_factory=list)
    times: list = field(default_factory=lambda: [time.process_time()])

    def persist(self, label, *lazy):
        return lazy

    def compute(self, label, work, lone=False):
        tasks = dict(collections_to_expr(flattened([work])).optimize().__dask_graph__())
        nbytes = len(cloudpickle.dumps(tasks))
        self.times.append(time.process_time())
        self.graphs.append(Graph(label, len(tasks), nbytes, self.times[-1] - self.times[-2]))
        if label == "Routing rows":
            return (routed(work),)
        if label == "Preconditioning":  # of a sample, and needed for the next graph
            return Resources.here().compute(label, work)
        if label != "Surveying":
            raise LastStageError
        return ()


def routed(work):
    first = work.items[0]
    buckets, folder = (node() for node in first.dask[first.key].args[-2:])
    files = (WorkFile(f"{folder}/{number}") for number in range(len(work.items)))
    parcels = tuple(routing._ParcelFile(file, buckets, ROWS, FEATURES + 3) for file in files)
    return routing.Buckets(np.diff(even_bounds(ROWS, buckets)), parcels, FEATURES)


def imagined_survey(size, blocks):
    X = np.random.default_rng(0).random((size, FEATURES))
    table, _ = open_table(X, np.sin(X.sum(axis=1)))
    found = survey(Rows.of(table, Features.of(table), Resources.here()), size, 0).compute()
    count, weight, mean, scatter = found.moments
    scaled = type(found.moments)(
        count * ROWS / size, weight * ROWS / size, mean, scatter * ROWS / size
    )
    return replace(found, counts=np.diff(even_bounds(ROWS, blocks)), moments=scaled)


def graphs(method, workdir, **settings):
    """Each stage's graph, and the plan's figures."""
    X = zarr.create_array(
        workdir / "X", shape=(ROWS, FEATURES), chunks=(10**5, FEATURES), dtype=float
    )
    y = zarr.create_array(workdir / "y", shape=(ROWS,), chunks=(10**5,), dtype=float)
    request = Request.parse(DKRR(method, **settings).get_params())
    design = request.design
    cluster = Recorder(WORKERS, THREADS, MEMORY, remote=True)
    table, _ = open_table(X, y)
    features = Features.of(table)
    sizes, rows = (
        planning.measure(request, table, features, None),
        Rows.of(table, features, cluster),
    )
    sample_size = METHODS[method].sample_rows(sizes, design)
    cluster.compute("Surveying", survey(rows, sample_size, 0))
    data = Source(rows, imagined_survey(sample_size, len(rows.sources)))
    cluster.times.append(time.process_time())
    with Workspace(workdir, MEMORY) as workspace, suppress(LastStageError):
        METHODS[method].fit(Job(data, sizes, design, workspace, cluster), KERNEL, LAM)
    return cluster.graphs, METHODS[method].cost(sizes, design, cluster.memory_per_task)
