"""Sixteen float32 lanes as a numba value, and a few machine operations that numba lacks.

The operations are LLVM vector instructions, which LLVM lowers to whatever the CPU has. Offsets
count elements of a flat array and are checked only under NUMBA_BOUNDSCHECK.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from plt_spark.core.sparse import Array
from plt_spark.runtime.jit import inline

LANES = 16
_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS, _INTS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_SHORTS = ir.VectorType(ir.IntType(16), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def aligned_zeros(size: int, dtype: Any = np.float32) -> Array:
    """Zeros of a 4-byte type that start on a cache line."""
    raw = np.zeros(size + LANES, dtype)
    skip = -raw.ctypes.data % 64 // 4
    return raw[skip : skip + size]


def _on_values(result: Any, *arguments: Any) -> Callable[[Any], Any]:
    """Make an intrinsic of `emit(builder, *values)`."""

    def define(emit: Any) -> Any:
        typed = result(*arguments), lambda _c, builder, _s, values: emit(builder, *values)
        by_count = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
        return intrinsic(by_count[len(arguments) - 1])

    return define


def _on_memory(result: Any, span: int, *extra: Any) -> Callable[[Any], Any]:
    """Make an intrinsic `f(array, offset, *extra)` of `emit(builder, pointer, *extra)`.

    It touches `span` elements. A result of None stands for the array's element type.
    """

    def define(emit: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array = context.make_array(signature.args[0])(context, builder, values[0])
            if context.enable_boundscheck and span:
                for index in (values[1], builder.add(values[1], _I64(span - 1))):
                    cgutils.do_boundscheck(context, builder, index, array.nitems)
            return emit(builder, builder.gep(array.data, [values[1]]), *values[2:])

        def typed(array: Any) -> Any:
            return (result or array.dtype)(array, types.int64, *extra), generate

        by_count = (lambda _, a, i: typed(a), lambda _, a, i, v: typed(a))
        return intrinsic(by_count[len(extra)])

    return define


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _read(builder: Any, pointer: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4, typ=vector)


def _spread(builder: Any, value: Any, count: int = LANES) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_I32, count)([0] * count))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(flags.type.count)), _I64)


@_on_memory(None, 1)
def at(builder: Any, pointer: Any) -> Any:
    """`array[offset]`, without the test for a negative index."""
    return builder.load(pointer)


@_on_memory(_lanes, LANES)
def load(builder: Any, pointer: Any) -> Any:
    return _read(builder, pointer, _FLOATS)


@_on_memory(_lanes, LANES // 2)
def load_bfloat16(builder: Any, pointer: Any) -> Any:
    """Sixteen bfloat16 numbers from eight uint32 words."""
    halves = _read(builder, pointer, _SHORTS)
    return builder.bitcast(builder.shl(builder.zext(halves, _INTS), _INTS([16] * LANES)), _FLOATS)


@_on_memory(types.void, LANES, _lanes)
def store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)


@_on_memory(_lanes, LANES)
def load_int16(builder: Any, pointer: Any) -> Any:
    return builder.sitofp(_read(builder, pointer, _SHORTS), _FLOATS)


@_on_memory(types.void, LANES, _lanes)
def store_int16(builder: Any, pointer: Any, value: Any) -> None:
    """Store the nearest int16 of each lane, which must be within an int32's range."""
    whole = builder.fptosi(_call(builder, "llvm.rint.v16f32", _FLOATS, value), _INTS)
    for name, limit in (("smax", -(2**15)), ("smin", 2**15 - 1)):
        whole = _call(builder, f"llvm.{name}.v16i32", _INTS, whole, _INTS([limit] * LANES))
    place = builder.bitcast(pointer, _SHORTS.as_pointer())
    builder.store(builder.trunc(whole, _SHORTS), place, align=2)


@_on_memory(types.int64, 8)
def load_word(builder: Any, pointer: Any) -> Any:
    """Eight bytes of a uint8 array, from any offset."""
    return builder.load(builder.bitcast(pointer, _I64.as_pointer()), align=1, typ=_I64)


@_on_memory(types.void, 8, types.int64)
def store_word(builder: Any, pointer: Any, word: Any) -> None:
    builder.store(word, builder.bitcast(pointer, _I64.as_pointer()), align=1)


@_on_memory(types.int64, 8, types.uint32)
def match8(builder: Any, pointer: Any, key: Any) -> Any:
    """A bit for each of eight uint32 words that equals `key`."""
    words = _read(builder, pointer, ir.VectorType(_I32, 8))
    return _bits(builder, builder.icmp_unsigned("==", words, _spread(builder, key, 8)))


@_on_memory(types.void, 0)
def prefetch(builder: Any, pointer: Any) -> None:
    """Start loading a cache line. Any offset is harmless."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@_on_values(_lanes, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return _spread(builder, value)


@_on_values(_lanes, _lanes, _lanes, _lanes)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _call(builder, "llvm.fmuladd.v16f32", _FLOATS, a, b, c)


@_on_values(_lanes, _lanes, _lanes)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_on_values(_lanes, _lanes, _lanes)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_on_values(_lanes, _lanes)
def absolute(builder: Any, a: Any) -> Any:
    return _call(builder, "llvm.fabs.v16f32", _FLOATS, a)


@_on_values(types.int64, _lanes, _lanes)
def greater(builder: Any, a: Any, b: Any) -> Any:
    """A bit for each lane in which a > b."""
    return _bits(builder, builder.fcmp_ordered(">", a, b))


@_on_values(_lanes, types.uint16, _lanes, _lanes)
def choose(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    """a in the lanes whose bit is set, b in the others."""
    return builder.select(builder.bitcast(mask, ir.VectorType(ir.IntType(1), LANES)), a, b)


@_on_values(types.float32, _lanes, types.int32)
def lane(builder: Any, a: Any, index: Any) -> Any:
    return builder.extract_element(a, index)


@_on_values(types.int64, types.int64)
def lowest_bit(builder: Any, mask: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return builder.cttz(mask, ir.IntType(1)(0))


@_on_values(types.int64, types.int64)
def count_bits(builder: Any, mask: Any) -> Any:
    return builder.ctpop(mask)


@_on_values(types.float32, types.uint32)
def float_from_bits(builder: Any, word: Any) -> Any:
    return builder.bitcast(word, _F32)


@_on_values(_lanes, _lanes)
def _shift_into_exponent(builder: Any, a: Any) -> Any:
    shifted = builder.shl(builder.bitcast(a, _INTS), _INTS([23] * LANES))
    return builder.bitcast(shifted, _FLOATS)


def _define_operator(python_operator: Any, instruction: str) -> None:
    apply = _on_values(_lanes, _lanes, _lanes)(lambda b, x, y: getattr(b, instruction)(x, y))

    overload(python_operator)(
        lambda a, b: (lambda a, b: apply(a, b)) if a == _lanes and b == _lanes else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@inline
def exp(x: Any) -> Any:
    """e^x to about 3e-7, with x clamped to ±60 so that nothing overflows or goes subnormal."""
    x = minimum(maximum(x, splat(-60.0)), splat(60.0))
    # Adding 1.5·2²³ rounds to an integer n, and leaves n + 127 in the low bits.
    magic = splat(12582912.0 + 127.0)
    biased = multiply_add(x, splat(1.4426950408889634), magic)
    n = biased - magic
    r = multiply_add(n, splat(2.12194440e-4), multiply_add(n, splat(-0.693359375), x))
    series = multiply_add(splat(1 / 720), r, splat(1 / 120))
    series = multiply_add(multiply_add(series, r, splat(1 / 24)), r, splat(1 / 6))
    series = multiply_add(multiply_add(series, r, splat(0.5)), r, splat(1.0))
    return multiply_add(series, r, splat(1.0)) * _shift_into_exponent(biased)


@inline
def fetch_ahead(indptr: Array, items: Array, rows: Array, place: int) -> None:
    """Ask for the start of a row that is soon read."""
    prefetch(indptr, at(rows, min(place + 12, len(rows) - 1)))
    start = at(indptr, at(rows, min(place + 4, len(rows) - 1)))
    for line in range(start, start + 3 * LANES, LANES):
        prefetch(items, line)
