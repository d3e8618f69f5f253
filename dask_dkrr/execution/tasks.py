"""Building graphs of ``dask.delayed`` tasks."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
from dask.delayed import Delayed
from dask.task_spec import DataNode
from dask.utils import funcname

FAN_IN = 8


def task(function: Callable[..., Any], *arguments: Any, name: str = "") -> Delayed:
    """Delay a call. Arguments that are delayed, or lists of such, are dependencies.

    All others are passed as they are: Dask neither hashes nor searches them.
    """
    key = unique_key(name or label(function))
    return dask.delayed(function, name=key)(*map(_argument, arguments), dask_key_name=key)


def _argument(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(item, Delayed) for item in value):
        return list(map(_argument, value))
    return value if isinstance(value, Delayed) else DataNode(None, value)


def unique_key(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"


def shared(value: Any) -> Delayed:
    """Put a large value in the graph once, however many tasks use it."""
    return task(identity, value, name="shared")


def identity(value: Any) -> Any:
    return value


def tree_reduce(
    combine: Callable[[list[Any]], Any], items: Sequence[Any], fan_in: int = FAN_IN
) -> Delayed:
    """Reduce with ``combine(list)``, in a fixed order and a few items at a time."""
    level = list(items)
    while True:
        level = [task(combine, level[i : i + fan_in]) for i in range(0, len(level), fan_in)]
        if len(level) == 1:
            return level[0]


def label(function: Callable[..., Any]) -> str:
    return funcname(function).strip("_")
