"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# For compiled code to pass: numba would compile a copy of the callee for each plain literal.
YES, NO = np.True_, np.False_
Flag = bool | np.bool_

# Enough freedom to vectorise sums, while NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def compiled(function: Function) -> Function:
    """Compile ``function`` to run without the GIL, cached on disk where that is possible."""
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return numba.njit(**OPTIONS)(function)


def inner(function: Function) -> Function:
    """Compile a ``function`` that only compiled code calls. Without a way in, that is quicker."""
    options: dict[str, Any] = OPTIONS | {"no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def primitive(generator: Callable[..., Any]) -> Callable[..., Any]:
    """A function for compiled code, whose ``generator`` emits LLVM instructions."""
    return intrinsic(prefer_literal=True)(generator)
