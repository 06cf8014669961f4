"""Loops, indexing and a few built-in functions, with Numba's meanings and a fraction of its instructions.

Numba's versions are general, and some are compiled from Python for each signature. Those take long to compile.
"""

import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import models, register_model

from priorly.kernels.jit.intrinsics import LOWERINGS, define
from priorly.kernels.jit.vectors import DOUBLE, WORD, Intrinsic, Values, advance, array_field, call_named, lowering

_NO_OVERFLOW = ("nsw",)
_UNCHANGED = lowering(lambda builder, value: value)


class _RangeType(types.SimpleIteratorType):
    """A range as its own iterator: the address of its next value, its stop and its step."""

    def __init__(self) -> None:
        super().__init__("Range", types.int64)


_RANGE = ir.LiteralStructType([WORD.as_pointer(), WORD, WORD])
register_model(_RangeType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _RANGE))


def _range(typing: Context, *limits: types.Type) -> Intrinsic | None:
    def emit(builder: ir.IRBuilder, *given: ir.Value) -> ir.Value:
        start, stop, step = (*given, WORD(1))[:3] if len(given) > 1 else (WORD(0), *given, WORD(1))
        return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, start), stop, step])

    if not all(isinstance(limit, (types.Integer, types.Boolean)) for limit in limits):
        return None
    return _RangeType()(*[types.int64] * len(limits)), lowering(emit)


@LOWERINGS.lower("iternext", _RangeType)
def _next(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    counter, stop, step = cgutils.unpack_tuple(builder, values[0])
    value = builder.load(counter)
    builder.store(builder.add(value, step, flags=_NO_OVERFLOW), counter)
    below, above = builder.icmp_signed("<", value, stop), builder.icmp_signed(">", value, stop)
    goes_on = builder.select(builder.icmp_signed(">", step, WORD(0)), below, above)
    return cgutils.make_anonymous_struct(builder, [value, goes_on])


LOWERINGS.lower("getiter", _RangeType)(_UNCHANGED)
define(range, _range)


def _element_indices(array: types.Type, index: types.Type) -> types.Type | None:
    """The type to take `index` as, if it picks one number or record of an array."""
    if not (isinstance(array, types.Array) and isinstance(array.dtype, (types.Number, types.Record))):
        return None
    indices = tuple(index) if isinstance(index, types.BaseTuple) else (index,)
    if len(indices) != array.ndim or not all(isinstance(each, types.Integer) for each in indices):
        return None
    return types.UniTuple(types.int64, array.ndim) if isinstance(index, types.BaseTuple) else types.int64


def _element_address(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
    """A negative index counts from the end."""
    kind, index_type = signature.args[:2]
    field = partial(array_field, context, builder, kind, values[0])
    indices = [values[1]] if index_type == types.int64 else cgutils.unpack_tuple(builder, values[1])
    offset = WORD(0)
    for axis, index in enumerate(indices):
        size = field("shape", axis)
        index = builder.add(index, builder.select(builder.icmp_signed("<", index, WORD(0)), size, WORD(0)))
        if kind.layout == "C":
            offset = builder.add(builder.mul(offset, size), index) if axis else index
        else:
            offset = builder.add(offset, builder.mul(index, field("strides", axis)))
    return (advance if kind.layout == "C" else cgutils.pointer_add)(builder, field("data"), offset)


def _get_element(typing: Context, array: types.Type, index: types.Type) -> Intrinsic | None:
    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        address = _element_address(context, builder, signature, values)
        return address if isinstance(array.dtype, types.Record) else builder.load(address)

    indices = _element_indices(array, index)
    return None if indices is None else (array.dtype(array, indices), lower)


def _set_element(typing: Context, array: types.Type, index: types.Type, value: types.Type) -> Intrinsic | None:
    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        builder.store(values[2], _element_address(context, builder, signature, values))

    indices = _element_indices(array, index)
    if indices is None or not array.mutable or isinstance(array.dtype, types.Record):
        return None
    return types.none(array, indices, array.dtype), lower


def _get_column(typing: Context, records: types.Type, name: types.Type) -> Intrinsic | None:
    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return context.get_getattr(records, name.literal_value)(
            context, builder, records, values[0], name.literal_value
        )

    if not (isinstance(records, types.Array) and isinstance(name, types.StringLiteral)):
        return None
    return typing.resolve_getattr(records, name.literal_value)(records, name), lower


def _get_member(typing: Context, members: types.Type, index: types.Type) -> Intrinsic | None:
    if not (isinstance(members, types.BaseTuple) and isinstance(index, types.IntegerLiteral)):
        return None
    place = range(len(members))[index.literal_value]
    return members[place](members, index), lowering(lambda builder, packed, _: builder.extract_value(packed, place))


def _length(typing: Context, array: types.Type) -> Intrinsic | None:
    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return array_field(context, builder, array, values[0], "shape", 0)

    return (types.int64(array), lower) if isinstance(array, types.Array) else None


define(operator.getitem, _get_element)
define(operator.getitem, _get_column)
define(operator.getitem, _get_member)
define(operator.setitem, _set_element)
define(len, _length)


def _extreme(beats: Callable[..., bool], typing: Context, *kinds: types.Type) -> Intrinsic | None:
    """As in Python, a number replaces the best so far only if it beats it, which NaN never does."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        compare = context.get_function(beats, types.boolean(common, common))
        return reduce(lambda best, value: builder.select(compare(builder, (value, best)), value, best), values)

    if len(kinds) < 2 or not all(isinstance(kind, (types.Number, types.Boolean)) for kind in kinds):
        return None
    common = typing.unify_types(*kinds)
    return common(*[common] * len(kinds)), lower


def _power(typing: Context, base: types.Type, exponent: types.Type) -> Intrinsic | None:
    """A constant whole power, by repeated squaring."""

    def raised(builder: ir.IRBuilder, number: ir.Value, times: int) -> ir.Value:
        if times < 0:
            return builder.fdiv(DOUBLE(1), raised(builder, number, -times))
        if times == 1:
            return number
        multiply = builder.fmul if base == types.float64 else builder.mul
        half = raised(builder, number, times // 2)
        square = multiply(half, half)
        return multiply(number, square) if times % 2 else square

    base, power = types.unliteral(base), getattr(exponent, "literal_value", 0)
    if not ((base == types.float64 and power != 0) or (base == types.int64 and power > 0)):
        return None
    return base(base, exponent), lowering(lambda builder, number, _: raised(builder, number, power))


def _quotient(typing: Context, *kinds: types.Type) -> Intrinsic | None:
    if not all(isinstance(kind, (types.Integer, types.Float)) for kind in kinds):
        return None
    return types.float64(types.float64, types.float64), lowering(ir.IRBuilder.fdiv)


def _complex_product(typing: Context, left: types.Type, right: types.Type) -> Intrinsic | None:
    def emit(builder: ir.IRBuilder, *factors: ir.Value) -> ir.Value:
        (a, b), (c, d) = (cgutils.unpack_tuple(builder, factor) for factor in factors)
        real = builder.fsub(builder.fmul(a, c), builder.fmul(b, d))
        imaginary = builder.fadd(builder.fmul(a, d), builder.fmul(b, c))
        return cgutils.make_anonymous_struct(builder, [real, imaginary])

    kind = types.complex128
    return (kind(kind, kind), lowering(emit)) if kind in (left, right) else None


def _of_floats(name: str, typing: Context, *numbers: types.Type) -> Intrinsic:
    """The function of this name in LLVM or in C's library."""

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        return call_named(builder, name, DOUBLE, *values)

    return types.float64(*[types.float64] * len(numbers)), lowering(emit)


def _conversion(result: types.Type, typing: Context, number: types.Type) -> Intrinsic | None:
    """Numba casts an argument to the type in the signature, so nothing is left to do."""
    return (result(result), _UNCHANGED) if isinstance(number, (types.Integer, types.Float, types.Boolean)) else None


define(int, partial(_conversion, types.int64))
define(float, partial(_conversion, types.float64))
define(min, partial(_extreme, operator.lt))
define(max, partial(_extreme, operator.gt))
define(operator.pow, _power)
define(operator.truediv, _quotient)
define(operator.itruediv, _quotient)
define(operator.mul, _complex_product)
define(operator.imul, _complex_product)
define(np.floor, partial(_of_floats, "llvm.floor.f64"))
define(np.rint, partial(_of_floats, "llvm.rint.f64"))
define(math.sqrt, partial(_of_floats, "llvm.sqrt.f64"))
define(math.hypot, partial(_of_floats, "_hypot" if sys.platform == "win32" else "hypot"))
