"""What a fit will take, projected from metadata alone."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from dask.utils import format_bytes

from .diagnostics import views
from .execution.resources import IDLE_PROCESS_BYTES, Resources
from .features.footprint import MAP_BITS
from .features.schema import Features
from .methods import METHODS
from .methods.interface import Cost, Sizes
from .passes.holding import held_bytes
from .passes.rows import BLOCK_COPIES, block_chunks
from .request import STRUCTURE, Request
from .stages import maps
from .storage.workspace import Workspace
from .tables.table import Table, names_of
from .tuning.constants import WINDOW_ROWS

FOOTPRINT_BYTES = 2**MAP_BITS // 8  # a model's record of where its data were, at most
SEARCH_ROW_BYTES = 2000  # of a window's row, in all the trials that tuning holds at once


@dataclass(frozen=True)
class MethodPlan:
    """The needs of one method. Sizes are in bytes.

    Attributes:
        partitions: How many local problems, or blocks, the rows are split into.
        passes: How many times the fit goes through the rows.
        peak_memory: The most that one worker's process holds, with Python and its libraries.
        scratch: Disk space used during the fit.
        model_size: The size of the saved model.
        prediction_cost: Kernel evaluations for one predicted row, or their equivalent.
        decided_at_fit: Settings that need the data, and so may change these figures.
        refusal: Why the fit would be refused, if it would.
    """

    partitions: int
    passes: int
    peak_memory: int
    scratch: int
    model_size: int
    prediction_cost: int
    decided_at_fit: tuple[str, ...]
    refusal: str | None

    def described(self) -> dict[str, str]:
        if self.refusal:
            return {"refused": self.refusal}
        return {
            "partitions": f"{self.partitions:,}",
            "passes": str(self.passes),
            "peak memory": f"{format_bytes(self.peak_memory)} a worker",
            "scratch space": format_bytes(self.scratch),
            "model size": format_bytes(self.model_size),
            "prediction cost": f"{self.prediction_cost:,} kernel entries a row",
            "decided at fit": ", ".join(self.decided_at_fit) or "nothing",
        }


@dataclass(frozen=True, repr=False)
class Plan(Mapping[str, MethodPlan]):
    """A :class:`MethodPlan` for each eligible method, by name."""

    rows: int
    features: tuple[str, ...]
    methods: dict[str, MethodPlan]

    def __getitem__(self, method: str) -> MethodPlan:
        return self.methods[method]

    def __iter__(self) -> Iterator[str]:
        return iter(self.methods)

    def __len__(self) -> int:
        return len(self.methods)

    def __repr__(self) -> str:
        lines = [f"Plan for {self.rows:,} rows and {len(self.features)} features"]
        for name, method in self.items():
            lines += [f"{name}:", *(f"  {k:<16} {text}" for k, text in method.described().items())]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return views.plan_html(self)


def measure(request: Request, table: Table, features: Features, unlabeled: Table | None) -> Sizes:
    if table.size == 0:
        raise ValueError("X has 0 sample(s), so there is no usable row. Give at least one.")
    chunks, kernel = table.caller_chunks(), request.given_kernel(features)
    return Sizes(
        table.size,
        max(len(features.owners), len(kernel.form.factors) if kernel and kernel.fused else 0),
        len(names_of(table.targets)),
        chunks=math.prod(map(len, chunks)),
        largest_chunk=math.prod(map(max, chunks)),
        shuffled=table.shuffled,
        unlabeled=unlabeled.size if unlabeled else 0,
    )


def costs(request: Request, sizes: Sizes, resources: Resources) -> dict[str, Cost]:
    memory = resources.memory_per_task
    return {name: METHODS[name].cost(sizes, request.design, memory) for name in request.methods}


def refusal(cost: Cost, resources: Resources) -> ValueError | None:
    try:
        cost.fitted_into(resources)
    except ValueError as error:
        return error
    return None


def feasible(request: Request, sizes: Sizes, resources: Resources) -> dict[str, Cost]:
    """The costs of the methods that can run. If none can, the first one's refusal is raised."""
    every = costs(request, sizes, resources)
    refusals = {name: refusal(cost, resources) for name, cost in every.items()}
    if all(refusals.values()):
        raise next(filter(None, refusals.values()))
    return {name: cost for name, cost in every.items() if refusals[name] is None}


def _staged(request: Request, sizes: Sizes, resources: Resources) -> dict[str, Cost]:
    """The costs with the trend and the map that were given."""
    if request.trend:
        sizes = replace(sizes, targets=sizes.targets + len(request.trend) + request.fit_intercept)
    found = costs(request, sizes, resources)
    if request.fixed_map is None:
        return found
    first = maps.cost(request.fixed_map, sizes, resources.memory_per_task)
    return {
        name: replace(
            cost,
            passes=cost.passes + first.passes,
            task_bytes=max(cost.task_bytes, first.task_bytes),
            scratch_bytes=cost.scratch_bytes + first.scratch_bytes,
            model_bytes=cost.model_bytes + first.model_bytes,
        )
        for name, cost in found.items()
    }


def plan(request: Request, table: Table, features: Features, unlabeled: Table | None) -> Plan:
    resources = Resources.detect(request.design.memory)
    sizes, workspace = (
        measure(request, table, features, unlabeled),
        Workspace(None, resources.memory),
    )
    block = math.prod(map(max, block_chunks(table, resources)))
    # A chunk is read whole, however it is cut up afterwards.
    chunk = sizes.largest_chunk if any(table.native_chunks()) else 0
    reading = sizes.row_bytes * max(BLOCK_COPIES * block, table.chunk_copies * chunk)
    decoded = 0 if request.workdir else held_bytes(table, resources)
    undecided = {
        "method": len(request.methods) > 1,
        "kernel": request.kernel is None,
        "sigma": not request.has_widths,
        "lam": request.lam is None,
    } | {name: request.finds(name) for name in STRUCTURE}
    searching = SEARCH_ROW_BYTES * min(sizes.rows, WINDOW_ROWS) * request.is_free

    def project(cost: Cost) -> MethodPlan:
        at_once = min(resources.narrowed(cost.task_bytes).threads, cost.partitions)
        working = max(resources.threads * reading, at_once * cost.task_bytes, searching)
        held = [n for n in (cost.scratch_bytes, cost.model_bytes) if not workspace.spills(n)]
        kept = cost.held_bytes / resources.workers * resources.can_hold(cost.held_bytes)
        error = refusal(cost, resources)
        return MethodPlan(
            cost.partitions,
            cost.passes,
            int(IDLE_PROCESS_BYTES + working + 2 * sum(held) + kept + decoded),
            int(cost.scratch_bytes * workspace.spills(cost.scratch_bytes)),
            int(cost.model_bytes) + FOOTPRINT_BYTES,
            int(cost.entries_per_prediction),
            (*(name for name, is_open in undecided.items() if is_open), *cost.decided_at_fit),
            str(error) if error else None,
        )

    methods = {name: project(cost) for name, cost in _staged(request, sizes, resources).items()}
    return Plan(table.size, features.names, methods)
