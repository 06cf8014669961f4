"""Packets: rows of eight lanes taken from long arrays, with the building blocks of vector maths and random numbers."""

import math
from collections.abc import Callable
from functools import partial

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature

from priorly.aliases import Floats
from priorly.kernels.jit.intrinsics import intrinsic
from priorly.kernels.jit.simd import RowType, ViewType, lanewise
from priorly.kernels.jit.vectors import (
    DOUBLE,
    INDEX,
    Intrinsic,
    Values,
    advance,
    array_field,
    broadcast,
    lowering,
    unary,
)

PACKET = 8
_ROW = RowType(PACKET)
_FLOATS, _BITS = ir.VectorType(DOUBLE, PACKET), ir.VectorType(ir.IntType(64), PACKET)

# A float64 has 52 bits of fraction, below an exponent that is stored with a bias. So the low bits of the float
# 2**52 + k are the integer k, which converts between floats and integers without a slow instruction.
_FRACTION_BITS, _BIAS = 52, 1023
_BIASED_ZERO = 2.0**_FRACTION_BITS + _BIAS
_BITS_OF_ONE, _BITS_OF_2_TO_52 = _BIAS << _FRACTION_BITS, (_BIAS + _FRACTION_BITS) << _FRACTION_BITS

# SplitMix64's increment, and the shift and the multiplier of each round of its mixing function.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS, _LAST_SHIFT = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)), 31


def _on_packet(build: Callable[[ir.IRBuilder, ir.Value], ir.Value]) -> Callable[[Floats], Floats]:
    """An intrinsic of one packet, from the function that emits it for a vector."""
    return intrinsic(lambda typing, row: (_ROW(_ROW), lanewise(build)))


@_on_packet
def power_of_two(builder: ir.IRBuilder, k: ir.Value) -> ir.Value:
    """2 ** k, for whole numbers k from -1022 to 1023."""
    biased = builder.bitcast(builder.fadd(k, _FLOATS(_BIASED_ZERO)), _BITS)
    return builder.bitcast(builder.shl(biased, _BITS(_FRACTION_BITS)), _FLOATS)


@_on_packet
def exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """floor(log2(x)), for positive x that are not subnormal."""
    biased = builder.lshr(builder.bitcast(x, _BITS), _BITS(_FRACTION_BITS))
    as_float = builder.bitcast(builder.or_(biased, _BITS(_BITS_OF_2_TO_52)), _FLOATS)
    return builder.fsub(as_float, _FLOATS(_BIASED_ZERO))


root, floor, nearest = (_on_packet(partial(unary, name)) for name in ("sqrt", "floor", "rint"))


@intrinsic
def packet(typing: Context, view: ViewType, offset: types.Integer) -> Intrinsic:
    """`view[offset : offset + 8]`, as a view."""
    return ViewType(PACKET)(view, types.intp), lowering(advance)


def _places(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> Values:
    """A pointer for each index into an array of 8-byte numbers. That for NaN is to a spare number, which is NaN.

    A mask would cost a branch for each lane, on processors without AVX-512.
    """

    def in_each_lane(pointer: ir.Value) -> ir.Value:
        bits = builder.bitcast(builder.ptrtoint(pointer, _BITS.element), DOUBLE)
        return builder.bitcast(broadcast(builder, bits, PACKET)[0], _BITS)

    start = array_field(context, builder, signature.args[0], values[0], "data")
    spare = cgutils.alloca_once_value(builder, DOUBLE(math.nan))
    indices = builder.extract_value(values[1], 0)
    whole = builder.bitcast(builder.fadd(indices, _FLOATS(2.0**_FRACTION_BITS)), _BITS)
    offsets = builder.mul(builder.sub(whole, _BITS(_BITS_OF_2_TO_52)), _BITS(8))
    given = builder.fcmp_ordered("ord", indices, indices)
    addresses = builder.select(given, builder.add(in_each_lane(start), offsets), in_each_lane(spare))
    pointers = builder.inttoptr(addresses, ir.VectorType(DOUBLE.as_pointer(), PACKET))
    return [builder.extract_element(pointers, INDEX(lane)) for lane in range(PACKET)]


@intrinsic
def gather(typing: Context, array: types.Array, indices: RowType) -> Intrinsic:
    """`array.ravel()[indices]` of float64 numbers. It is NaN where the index is NaN."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        found = _FLOATS(ir.Undefined)
        for lane, place in enumerate(_places(context, builder, signature, values)):
            found = builder.insert_element(found, builder.load(place), INDEX(lane))
        return cgutils.make_anonymous_struct(builder, [found])

    return _ROW(array, _ROW), lower


@intrinsic
def scatter(typing: Context, array: types.Array, indices: RowType, row: RowType) -> Intrinsic:
    """`array.ravel()[indices] = row` of float64 numbers, except where the index is NaN."""

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> None:
        given = builder.extract_value(values[2], 0)
        for lane, place in enumerate(_places(context, builder, signature, values)):
            builder.store(builder.extract_element(given, INDEX(lane)), place)

    return types.none(array, _ROW, _ROW), lower


@intrinsic
def polynomial(typing: Context, x: RowType, coefficients: types.UniTuple) -> Intrinsic:
    """The sum of coefficients[k] * x ** k, by Estrin's scheme, whose terms need not wait for each other.

    Each round joins neighbouring terms as low + high * x, and then squares x.
    """

    def emit(builder: ir.IRBuilder, row: ir.Value, packed: ir.Value) -> ir.Value:
        power, fused = builder.extract_value(row, 0), ("contract",)
        terms = [broadcast(builder, each, PACKET)[0] for each in cgutils.unpack_tuple(builder, packed)]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            joined = [builder.fadd(low, builder.fmul(high, power, flags=fused), flags=fused) for low, high in pairs]
            terms = joined + terms[2 * len(joined) :]
            power = builder.fmul(power, power)
        return cgutils.make_anonymous_struct(builder, terms)

    return _ROW(_ROW, coefficients), lowering(emit)


@intrinsic
def uniforms(typing: Context, key: types.Integer, first: types.Integer) -> Intrinsic:
    """Draws `first` to `first` + 7 of the SplitMix64 stream with this key, strictly between 0 and 1.

    Draw k is (j + 1/2) / 2**52, where j is the top 52 bits of mix(key + (k + 1) gamma). It depends on its number
    alone, so the threads that share some work need no generator of their own.

    Steele, Lea and Flood (2014), Fast Splittable Pseudorandom Number Generators.
    """

    def emit(builder: ir.IRBuilder, seed: ir.Value, k: ir.Value) -> ir.Value:
        state = builder.add(seed, builder.mul(k, k.type(_GOLDEN_GAMMA)))
        states = builder.bitcast(broadcast(builder, builder.bitcast(state, DOUBLE), PACKET)[0], _BITS)
        bits = builder.add(states, _BITS([(lane + 1) * _GOLDEN_GAMMA % 2**64 for lane in range(PACKET)]))
        for shift, multiplier in _ROUNDS:
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, _BITS(shift))), _BITS(multiplier))
        bits = builder.xor(bits, builder.lshr(bits, _BITS(_LAST_SHIFT)))
        fraction = builder.lshr(bits, _BITS(64 - _FRACTION_BITS))
        one_to_two = builder.bitcast(builder.or_(fraction, _BITS(_BITS_OF_ONE)), _FLOATS)
        return cgutils.make_anonymous_struct(builder, [builder.fsub(one_to_two, _FLOATS(1 - 2.0**-53))])

    return _ROW(types.int64, types.int64), lowering(emit)
