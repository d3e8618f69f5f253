"""Names for values that depend on their content alone, and so are the same in every process."""

import dataclasses
import functools
import hashlib
import os
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from ..numerics import device
from ..numerics.kernels import CallableKernel
from .parts import Stored


def fingerprint(*values: Any) -> str:
    """Values that cannot be looked into get a new name each time, and so match nothing."""
    digest = hashlib.sha256()
    for piece in _pieces(values, (), None):
        digest.update(repr(piece).encode() + b";" if isinstance(piece, tuple) else piece)
    return digest.hexdigest()[:32]


def _pieces(value: Any, within: tuple[int, ...], home: str | None) -> Iterator[Any]:
    """``home`` is the module of a user's function, whose code counts as well as its name."""
    if id(value) in within:
        return
    inside: Any = ()
    match value := device.fetched(value):
        case None | bool() | int() | float() | complex() | str() | bytes() | np.generic():
            yield (value.item() if isinstance(value, np.generic) else value,)
        case np.ndarray() if not value.dtype.hasobject:
            yield value.dtype.str, value.shape
            yield np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        case Stored():
            inside = value.name, value.function
        case CallableKernel():
            inside = (value.function,)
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
            if not _is_ours(value) and home in (None, value.__module__):
                home, inside = value.__module__, (*inside, *_definition(value))
        case _ if dataclasses.is_dataclass(value) and _is_ours(type(value)):
            inside = type(value), *(getattr(value, f.name) for f in dataclasses.fields(value))
        case _:
            inside = _state(value), vars(type(value)).get("__call__")
    yield "items", len(inside)
    for item in inside:
        yield from _pieces(item, (*within, id(value)), home)


def _is_ours(definition: Any) -> bool:
    return str(definition.__module__).startswith("dask_dkrr.")


def _definition(function: types.FunctionType) -> tuple[Any, ...]:
    """The code of a function, and the values that it takes from around it."""
    names = sorted(_names(function.__code__) & set(function.__globals__))
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, closure, [function.__globals__[name] for name in names]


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
