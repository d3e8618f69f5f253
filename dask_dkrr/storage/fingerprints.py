"""Names for values that depend on their content alone, and so are the same in every process."""

import dataclasses
import functools
import hashlib
import os
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any, cast

import numpy as np
from dask.delayed import Delayed

from ..execution.tasks import Call, Hint
from ..linalg import backends

HOOKS = ("__call__", "evaluate", "weights")  # the methods of a user's object that a fit calls


def fingerprint(*values: Any) -> str:
    """Values that cannot be looked into get a new name each time, and so match nothing.

    One of ours that has a ``recipe`` is known by that.
    """
    return _digest(values, {}, None).hex()[:32]


def _digest(value: Any, seen: dict[int, tuple[Any, bytes]], home: str | None) -> bytes:
    """``home`` is the module of a user's function, whose code counts as well as its name."""
    if id(value) not in seen:
        seen[id(value)] = value, b"itself"  # kept alive, so that no other value gets its id
        seen[id(value)] = value, _new_digest(backends.fetched(value), seen, home)
    return seen[id(value)][1]


def _new_digest(value: Any, seen: dict[int, tuple[Any, bytes]], home: str | None) -> bytes:
    digest, inside = hashlib.sha256(), cast(Any, ())
    match value:
        case Hint():
            pass
        case None | bool() | int() | float() | complex() | str() | bytes() | np.generic():
            digest.update(repr(value.item() if isinstance(value, np.generic) else value).encode())
        case np.ndarray() if not value.dtype.hasobject:
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            inside = value.dtype.str, value.shape
        case Call():
            return _digest(value.recipe, seen, home)
        case Delayed():
            inside = (value.key,)
        case _ if _is_ours(type(value)) and hasattr(value, "recipe"):
            inside = type(value), value.recipe
        case list() | tuple():
            inside = value
        case Mapping():
            inside = [*value.items()]
        case Set():
            inside = sorted(map(fingerprint, value))
        case type() | types.ModuleType():
            inside = getattr(value, "__module__", None), value.__name__
        case functools.partial():
            inside = value.func, value.args, value.keywords
        case types.MethodType():
            inside = value.__self__, value.__func__
        case types.CodeType():
            inside = value.co_code, value.co_consts, value.co_names
        case types.FunctionType():
            inside = value.__module__, value.__qualname__
            if _is_ours(value):
                inside = *inside, _closure(value)
            elif home in (None, value.__module__):
                home, inside = value.__module__, (*inside, *_definition(value))
        case _ if dataclasses.is_dataclass(value) and _is_ours(type(value)):
            inside = type(value), *(getattr(value, f.name) for f in dataclasses.fields(value))
        case _:
            inside = _state(value), [vars(type(value)).get(name) for name in HOOKS]
    for item in inside:
        digest.update(_digest(item, seen, home))
    return digest.digest()


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).startswith("dask_dkrr.")


def _definition(function: types.FunctionType) -> tuple[Any, ...]:
    """The code of a function, and the values that it takes from around it."""
    names = sorted(_names(function.__code__) & set(function.__globals__))
    defaults = function.__defaults__, function.__kwdefaults__
    used = [function.__globals__[name] for name in names]
    return function.__code__, defaults, _closure(function), used


def _closure(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _names(code: types.CodeType) -> set[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_names, nested))


def _state(value: Any) -> Any:
    """What a pickle would be made of."""
    try:
        state = getattr(value, "py_func", None) or value.__reduce_ex__(4)  # numba's hold a UUID
    except Exception:
        return os.urandom(16)
    if isinstance(state, tuple):
        return [list(part) if isinstance(part, Iterator) else part for part in state]
    return state
