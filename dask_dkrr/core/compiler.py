"""The one way in which loops are compiled."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import binding
from numba.extending import intrinsic, register_jitable

from .loop_cache import LoopCache
from .private import REFERENCE_COUNTS, global_compiler_lock, set_cache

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

if hasattr(os, "register_at_fork"):  # a child would wait for ever for a thread that was compiling
    _lock = global_compiler_lock
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def has_feature(name: str) -> bool:
    """Whether the processor that loops are compiled for has this LLVM feature."""
    chosen = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if chosen is not None:
        return f"+{name}" in chosen.split(",")
    with suppress(RuntimeError):  # LLVM cannot tell on every platform
        return binding.get_host_cpu_features().get(name, False)
    return False


def compiled(function: Function) -> Function:
    """Compile ``function`` to run without the GIL, cached on disk where that is possible."""
    loop: Any = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable, or there is no source file
        set_cache(loop, LoopCache(function))
    return loop


def inner(function: Function) -> Function:
    """Compile ``function`` only as part of compiled callers. Python calls it as it is."""
    return register_jitable(**OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A part of its compiled callers' loops, which allocates nothing."""
    return register_jitable(forceinline=True, **OPTIONS | {REFERENCE_COUNTS: False})(function)


def primitive(generator: Callable[..., Any]) -> Callable[..., Any]:
    """A function for compiled code, whose ``generator`` emits LLVM instructions."""
    return intrinsic(prefer_literal=True)(generator)


@primitive
def as_written(context: Any) -> Any:
    """Keeps LLVM from unrolling, vectorising and inlining the function that calls this.

    On tiles and short loops those only spill registers, and they make compiling slower.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")

    return numba.types.void(), generate
