"""A numba type for a run of floats that stay in SIMD registers.

LLVM lowers it to whatever the processor has. A run is several registers long, which gives the
processor independent work to overlap; loops left to the auto-vectoriser wait on latency instead.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from .compiler import primitive

LANES = 32
_FLAGS = ("contract",)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Registers(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """``value`` as lanes: a scalar is repeated in all of them."""
    if isinstance(kind, Lanes):
        return value
    empty, index = context.get_value_type(lanes)(ir.Undefined), ir.IntType(32)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), index(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(index, LANES)(None))


def _call(builder: Any, name: str, returned: Any, *values: Any) -> Any:
    suffix = f"v{LANES}{values[-1].type.element.intrinsic_name}"
    prototype = ir.FunctionType(returned, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.{suffix}")
    return builder.call(function, values, fastmath=("reassoc",))


def _unary(build: Callable[..., Any]) -> Any:
    def typer(context: Any, a: Any) -> Any:
        return a(a), lambda context, builder, signature, values: build(builder, *values)

    return primitive(typer)


def _binary(build: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(
            builder, *(_spread(context, builder, *p, signature.return_type) for p in pairs)
        )

    def typer(context: Any, a: Any, b: Any) -> Any:
        return (a if isinstance(a, Lanes) else b)(a, b), generate

    return primitive(typer)


def _define_operator(symbol: Any, instruction: str) -> None:
    apply = _binary(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return lambda a, b: apply(a, b)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def _shift_into_exponent(builder: Any, a: Any) -> Any:
    limits = np.finfo(np.float32 if isinstance(a.type.element, ir.FloatType) else np.float64)
    integers = ir.VectorType(ir.IntType(limits.bits), LANES)
    bits = builder.shl(builder.bitcast(a, integers), integers([limits.nmant] * LANES))
    return builder.bitcast(bits, a.type)


sqrt = _unary(lambda builder, a: _call(builder, "sqrt", a.type, a))
shift_into_exponent = _unary(_shift_into_exponent)
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
zero_below = _binary(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, a.type(None))
)


@primitive
def total(context: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = values[0].type.element
        return _call(builder, "vector.reduce.fadd", element, element(0), values[0])

    return a.dtype(a), generate


@primitive
def zeros(context: Any, like: Any) -> Any:
    """Zeros in the precision of the array ``like``."""
    lanes = Lanes(like.dtype)
    return lanes(like), lambda context, *_: context.get_value_type(lanes)(None)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, values[1:3])
    return builder.bitcast(pointer, context.get_value_type(Lanes(kind.dtype)).as_pointer())


@primitive
def load(context: Any, matrix: Any, i: Any, j: Any) -> Any:
    """``matrix[i, j : j + LANES]``, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=1)

    return Lanes(matrix.dtype)(matrix, types.intp, types.intp), generate


@primitive
def store(context: Any, matrix: Any, i: Any, j: Any, a: Any) -> Any:
    """``matrix[i, j : j + LANES] = a``, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=1)

    return types.void(matrix, types.intp, types.intp, Lanes(matrix.dtype)), generate
