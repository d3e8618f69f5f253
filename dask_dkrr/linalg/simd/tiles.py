"""A numba type for a small tile of a matrix that stays in SIMD registers.

LLVM lowers it to whatever the processor has. A tile fills several registers, which gives the
processor independent work to overlap; loops left to the auto-vectoriser wait on latency instead.
Nothing here checks bounds, except that rows past a matrix's last one stand for the last.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from ...core.compiler import has_feature, primitive
from ...core.private import array_value, cgutils, populate_array

ROWS = 8 if has_feature("avx512f") else 4  # eight registers, with AVX-512 or AVX2
ROW_BYTES = 64
_FLAGS = ("contract",)  # an instruction without flags would get those that allow reordering
_INDEX = ir.IntType(32)


class Tile(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.columns = dtype, 8 * ROW_BYTES // dtype.bitwidth
        super().__init__(f"Tile({dtype})")


@register_model(Tile)
class _Registers(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Tile) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, ROWS * kind.columns))


def _picked(builder: Any, a: Any, b: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, len(places))(list(places)))


def _repeated(builder: Any, scalar: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INDEX(0))
    return _picked(builder, first, first, [0] * count)


def _stacked(builder: Any, rows: list[Any]) -> Any:
    while len(rows) > 1:
        both = range(2 * rows[0].type.count)
        rows = [_picked(builder, rows[i], rows[i + 1], both) for i in range(0, len(rows), 2)]
    return rows[0]


def _unstacked(builder: Any, tile: Any) -> list[Any]:
    width = tile.type.count // ROWS
    return [_picked(builder, tile, tile, range(r * width, (r + 1) * width)) for r in range(ROWS)]


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, tile: Tile) -> Any:
    """``value`` as a tile: a scalar is repeated in all its places."""
    if isinstance(kind, Tile):
        return value
    return _repeated(builder, context.cast(builder, value, kind, tile.dtype), ROWS * tile.columns)


def _call(builder: Any, name: str, returned: Any, *values: Any) -> Any:
    suffix = f"v{values[-1].type.count}{values[-1].type.element.intrinsic_name}"
    prototype = ir.FunctionType(returned, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, prototype, f"llvm.{name}.{suffix}")
    return builder.call(function, values, fastmath=("reassoc",))


def _unary(build: Callable[..., Any]) -> Any:
    def typer(context: Any, a: Any) -> Any:
        return a(a), lambda context, builder, signature, values: build(builder, *values)

    return primitive(typer)


def _lowered(build: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(
            builder, *(_broadcast(context, builder, *p, signature.return_type) for p in pairs)
        )

    return generate


def _binary(build: Callable[..., Any]) -> Any:
    return primitive(lambda context, a, b: (a(a, b), _lowered(build)))


def _define_operator(symbol: Any, instruction: str) -> None:
    def typer(a: Any, b: Any) -> Tile | None:
        return next((kind for kind in (a, b) if isinstance(kind, Tile)), None)

    type_callable(symbol)(lambda context: typer)
    generate = _lowered(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FLAGS))
    for kinds in ((Tile, Tile), (Tile, types.Number), (types.Number, Tile)):
        lower_builtin(symbol, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _halvings(builder: Any, s: Any) -> Any:
    """``2⁻ˢ`` by a polynomial, exact to rounding."""
    limits = np.finfo(np.float32 if isinstance(s.type.element, ir.FloatType) else np.float64)
    # Dropping Chebyshev terms of the Taylor series spreads its error evenly over [-1/2, 1/2].
    taylor = Polynomial([(-math.log(2)) ** n / math.factorial(n) for n in range(20)])
    series = taylor.convert([-0.5, 0.5], Chebyshev).cutdeg(5 if limits.bits == 32 else 10)
    # Adding this rounds to a whole number, and leaves a biased exponent in the lowest bits.
    constants = (
        1.5 * 2**limits.nmant + limits.maxexp - 1,
        *series.convert(kind=Polynomial).coef[:0:-1],
        1,
    )
    rounder, value, *terms = (s.type([float(each)] * s.type.count) for each in constants)
    rounded = builder.fsub(rounder, s, flags=_FLAGS)
    rest = builder.fadd(s, builder.fsub(rounded, rounder, flags=_FLAGS), flags=_FLAGS)
    for term in terms:
        value = builder.fadd(builder.fmul(value, rest, flags=_FLAGS), term, flags=_FLAGS)
    integers = ir.VectorType(ir.IntType(limits.bits), s.type.count)
    power = builder.shl(builder.bitcast(rounded, integers), integers([limits.nmant] * s.type.count))
    return builder.fmul(value, builder.bitcast(power, s.type), flags=_FLAGS)


halvings = _unary(_halvings)
sqrt = _unary(lambda builder, a: _call(builder, "sqrt", a.type, a))
absolute = _unary(lambda builder, a: _call(builder, "fabs", a.type, a))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
zero_below = _binary(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, a.type(None))
)


def _summed(builder: Any, a: Any) -> Any:
    return _call(builder, "vector.reduce.fadd", a.type.element, a.type.element(0), a)


@primitive
def total(context: Any, a: Any) -> Any:
    """The sum of a tile."""
    return a.dtype(a), lambda context, builder, signature, values: _summed(builder, *values)


@primitive
def zeros(context: Any, like: Any) -> Any:
    """Zeros in the precision of the array ``like``."""
    tile = Tile(like.dtype)
    return tile(like), lambda context, *_: context.get_value_type(tile)(None)


@primitive
def width(context: Any, like: Any) -> Any:
    """The columns of a tile in the precision of the array ``like``."""
    columns = Tile(like.dtype).columns
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, columns)


@primitive
def empty(context: Any, n: Any, m: Any, like: Any) -> Any:
    """A matrix that starts on a cache line: a tile that straddles two is slower to reach."""
    kind = types.Array(like.dtype, 2, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, (n, m, _) = context.make_array(kind)(context, builder), values
        itemsize = n.type(like.dtype.bitwidth // 8)
        pitch = builder.mul(m, itemsize)
        memory = context.nrt.meminfo_alloc_aligned(builder, builder.mul(n, pitch), ROW_BYTES)
        data = builder.bitcast(context.nrt.meminfo_data(builder, memory), array.data.type)
        populate_array(array, data, [n, m], [pitch, itemsize], itemsize, memory)
        return array_value(array)

    return kind(types.intp, types.intp, like), generate


def _access(build: Callable[..., Any]) -> Callable[..., Any]:
    """``build`` gets the addresses of ``matrix[i : i + ROWS, j]``, and the type of a tile's row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, (_, i, j, *tile) = signature.args[0], values
        array = context.make_array(kind)(context, builder, values[0])
        last = builder.sub(builder.extract_value(array.shape, 0), i.type(1))
        rows = (builder.add(i, i.type(r)) for r in range(1, ROWS))
        rows = (builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows)
        starts = [
            cgutils.get_item_pointer(context, builder, kind, array, [r, j]) for r in (i, *rows)
        ]
        row = ir.VectorType(context.get_value_type(kind.dtype), Tile(kind.dtype).columns)
        return build(builder, starts, row, *tile)

    return generate


def _reader(build: Callable[..., list[Any]]) -> Any:
    def typer(context: Any, matrix: Any, i: Any, j: Any) -> Any:
        stack = _access(lambda builder, *rest: _stacked(builder, build(builder, *rest)))
        return Tile(matrix.dtype)(matrix, types.intp, types.intp), stack

    return primitive(typer)


def _writer(build: Callable[..., None]) -> Any:
    def typer(context: Any, matrix: Any, i: Any, j: Any, tile: Any) -> Any:
        signature = types.void(matrix, types.intp, types.intp, Tile(matrix.dtype))
        return signature, _access(build)

    return primitive(typer)


def _run(builder: Any, start: Any, row: Any) -> Any:
    return builder.load(builder.bitcast(start, row.as_pointer()), align=1)


@_reader
def load(builder: Any, starts: list[Any], row: Any) -> list[Any]:
    """``load(matrix, i, j)`` is the tile whose first entry is ``matrix[i, j]``."""
    return [_run(builder, start, row) for start in starts]


@_reader
def across(builder: Any, starts: list[Any], row: Any) -> list[Any]:
    """That tile's first row, in every row."""
    return [_run(builder, starts[0], row)] * ROWS


@_reader
def down(builder: Any, starts: list[Any], row: Any) -> list[Any]:
    """Its first column, in every column."""
    return [_repeated(builder, builder.load(start), row.count) for start in starts]


@_writer
def store(builder: Any, starts: list[Any], row: Any, tile: Any) -> None:
    """``store(matrix, i, j, tile)`` is the inverse of ``load``."""
    for start, values in reversed([*zip(starts, _unstacked(builder, tile), strict=True)]):
        builder.store(values, builder.bitcast(start, row.as_pointer()), align=1)


@_writer
def store_row_sums(builder: Any, starts: list[Any], row: Any, tile: Any) -> None:
    """Store only a first column: the sum of each row."""
    for start, values in reversed([*zip(starts, _unstacked(builder, tile), strict=True)]):
        builder.store(_summed(builder, values), start)


@_writer
def add_column_sums(builder: Any, starts: list[Any], row: Any, tile: Any) -> None:
    """Add to only a first row: the sum of each column."""
    terms = [*_unstacked(builder, tile), _run(builder, starts[0], row)]
    sums = functools.reduce(functools.partial(builder.fadd, flags=_FLAGS), terms)
    builder.store(sums, builder.bitcast(starts[0], row.as_pointer()), align=1)


@primitive
def prefetch(context: Any, matrix: Any, i: Any, j: Any) -> Any:
    """Start to bring ``matrix[i, j]`` into the cache, to be written."""

    def build(builder: Any, starts: list[Any], row: Any) -> None:
        arguments = builder.bitcast(starts[0], cgutils.voidptr_t), *map(_INDEX, (1, 3, 1))
        prototype = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, arguments)

    return types.void(matrix, types.intp, types.intp), _access(build)
