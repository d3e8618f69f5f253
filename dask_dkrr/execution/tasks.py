"""Building graphs of ``dask.delayed`` tasks."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.utils import funcname

from ..core.private import DATA_PRODUCER
from ..linalg import backends

FAN_IN = 8
SHARED = "shared"
MOST_COPIES = 64


class Call(Delayed):
    """A delayed result with a ``recipe``: what it is made from, in terms that outlast a run."""

    __slots__ = ("recipe",)


class Hint(int):
    """An argument that may change the speed of a call, but not its result."""


def task(function: Callable[..., Any], *arguments: Any, name: str = "", recipe: Any = None) -> Call:
    """Delay a call. Arguments that are delayed, or lists of such, are dependencies.

    All others are passed as they are: Dask neither hashes nor searches them.
    """
    key = unique_key(name or label(function))
    dependencies: list[Any] = []

    def node(value: Any) -> Any:
        if isinstance(value, Delayed):
            dependencies.append(value)
            return TaskRef(value.key)
        if isinstance(value, list) and any(isinstance(item, Delayed) for item in value):
            return List(*map(node, value))
        return DataNode(None, value)

    # dask.delayed would optimise the graph behind every list, which is slow.
    call = _call(key, backends.bound(function), *map(node, arguments))
    result = Call(key, HighLevelGraph.from_collections(key, {key: call}, dependencies))
    result.recipe = (function, arguments) if recipe is None else recipe
    return result


def _call(key: Any, function: Callable[..., Any], *arguments: Any) -> Task:
    """A task that needs only shared values is queued for the first free worker, as a reader is.

    Otherwise ``distributed`` would send all such tasks to the one worker that has those values.
    """
    needs = Task(key, function, *arguments).dependencies
    anywhere = all(str(need).startswith(f"{SHARED}-") for need in needs)
    return Task(key, function, *arguments, **{DATA_PRODUCER: anywhere})


def unique_key(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


def shared(value: Any) -> Delayed:
    """Put a large value in the graph once, however many tasks use it."""
    return task(identity, value, name=SHARED, recipe=value)


def copied(value: Any, tasks: int) -> Any:
    """A small value for this many tasks: a copy for each, unless they are many.

    The worker that has a shared value attracts tasks whose rows are elsewhere, which unbalances a
    short pass.
    """
    return value if tasks <= MOST_COPIES else shared(value)


def identity(value: Any) -> Any:
    return value


class Reduction(Delayed):
    """A delayed result that knows the ``items`` it is made of, and can be made of others."""

    __slots__ = ("combine", "fan_in", "items")

    def of(self, items: Sequence[Any]) -> "Reduction":
        return tree_reduce(self.combine, items, self.fan_in)


def tree_reduce(
    combine: Callable[[list[Any]], Any], items: Sequence[Any], fan_in: int = FAN_IN
) -> Reduction:
    """Reduce with ``combine(list)``, in a fixed order and a few items at a time."""
    level = list(items)
    while True:
        level = [task(combine, level[i : i + fan_in]) for i in range(0, len(level), fan_in)]
        if len(level) == 1:
            break
    root = Reduction(level[0].key, level[0].dask)
    root.combine, root.items, root.fan_in = combine, list(items), fan_in
    return root


def flattened(lazy: Sequence[Any]) -> list[Any]:
    """The same work in a single layer: Dask's optimiser is quadratic in the number of layers."""
    if not all(isinstance(item, Delayed) for item in lazy):
        return list(lazy)
    return _in_one_layer(_graph(lazy), lazy)


def for_threads(lazy: Sequence[Any]) -> list[Any]:
    """Flattened, with shared values as data, so that the tasks run in Dask's planned order.

    Threads first run all that the last task to end has made ready. If that were a shared value,
    all of its readers would run, and their rows pile up, while another value waits for its turn.
    """
    if not all(isinstance(item, Delayed) for item in lazy):
        return list(lazy)
    graph = _graph(lazy)
    for key, node in graph.items():
        if isinstance(key, str) and key.startswith(f"{SHARED}-") and not node.dependencies:
            graph[key] = DataNode(key, node())
    return _in_one_layer(graph, lazy)


def wrapped(wrapper: Callable[..., Any], items: dict[Any, Delayed]) -> list[Delayed]:
    """Turn each item's ``function(*arguments)`` into ``wrapper(name, function, *arguments)``."""
    graph = _graph(list(items.values()))
    for name, item in items.items():
        call = graph[item.key]
        graph[item.key] = _call(item.key, wrapper, name, call.func, *call.args)
    return _in_one_layer(graph, list(items.values()))


def _graph(items: Sequence[Delayed]) -> dict[Any, Any]:
    return HighLevelGraph.merge(*(item.dask for item in items)).to_dict()


def _in_one_layer(graph: dict[Any, Any], items: Sequence[Delayed]) -> list[Delayed]:
    name = unique_key("graph")
    layered = HighLevelGraph({name: graph}, {name: set()})
    return [Delayed(item.key, layered, layer=name) for item in items]


def label(function: Callable[..., Any]) -> str:
    return funcname(function).strip("_")
