"""The LLVM instructions behind the rows of `simd.py`, and what the layer's intrinsics share.

A row is a few vectors whose lengths are powers of two, so a row of 12 lanes is a vector of 8 and one of 4. LLVM splits
those well over whatever registers the machine has, and makes slow code of any other length.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

LANES = 4  # every width is a multiple of this
NARROW, _VERY_WIDE = 32, 128  # `padded` takes longer steps past each of these
_LINE = 8  # numbers in a cache line
DOUBLE, INDEX, WORD, BYTE_POINTER = ir.DoubleType(), ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()

# An `@intrinsic` is called with a typing context and the types of its arguments, at compile time. It returns the
# signature for those types, and a "lowering": the function that emits LLVM instructions for the arguments' values.
Values = Sequence[ir.Value]
Lowering = Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]
Intrinsic = tuple[Signature, Lowering]


def lowering(emit: Callable[..., ir.Value]) -> Lowering:
    """The lowering that calls `emit(builder, *values)`, for an operation that needs no context and no types."""
    return lambda context, builder, signature, values: emit(builder, *values)


def call_named(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call the function of this name in LLVM or in C's library."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def advance(builder: ir.IRBuilder, address: ir.Value, offset: ir.Value) -> ir.Value:
    """The address so many elements further on."""
    return address if getattr(offset, "constant", None) == 0 else builder.gep(address, [offset])


def array_field(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, array: ir.Value, *path: str | int
) -> ir.Value:
    """A field of Numba's description of an array, such as "data", or one axis of "shape" or "strides"."""
    name, *axis = path
    return builder.extract_value(array, [context.data_model_manager[kind].get_field_position(name), *axis])


@cache
def padded(count: int) -> int:
    """The width of a row for this many numbers. Each width is compiled for, so they thin out as they grow.

    A wide row is whole cache lines, but never a multiple of eight: a column would then crowd a few of the cache's sets.
    """
    if count <= NARROW:
        return -(-count // LANES) * LANES
    step = _LINE if count <= _VERY_WIDE else 4 * _LINE
    width = _LINE + -(-(count - _LINE) // step) * step
    return width if width % (8 * _LINE) else width + _LINE


def _spans(width: int) -> list[tuple[int, int]]:
    """The first lane and the length of each vector of a row: one for each binary digit 1 of its width."""
    lengths = [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]
    return list(zip(accumulate(lengths, initial=0), lengths, strict=False))


def row_type(width: int) -> ir.Type:
    return ir.LiteralStructType([ir.VectorType(DOUBLE, length) for _, length in _spans(width)])


def arange(width: int) -> ir.Value:
    """The constant row 0, 1, 2, ..."""
    return row_type(width)([[float(start + lane) for lane in range(length)] for start, length in _spans(width)])


def _shuffle(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """`vector[lanes]`."""
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INDEX, len(lanes)), list(lanes)))


def broadcast(builder: ir.IRBuilder, number: ir.Value, width: int) -> Values:
    """The vectors of a row that has one number in every lane."""
    if isinstance(number, ir.Constant):
        return [ir.VectorType(DOUBLE, length)([number] * length) for _, length in _spans(width)]
    single = builder.insert_element(ir.Constant(ir.VectorType(DOUBLE, 1), ir.Undefined), number, INDEX(0))
    return [_shuffle(builder, single, [0] * length) for _, length in _spans(width)]


def _addresses(builder: ir.IRBuilder, address: ir.Value, width: int) -> Values:
    """A pointer to each vector of the row at an address."""
    starts = [advance(builder, address, INDEX(start)) for start, _ in _spans(width)]
    return [builder.bitcast(start, kind.as_pointer()) for start, kind in zip(starts, row_type(width), strict=True)]


def load(builder: ir.IRBuilder, address: ir.Value, width: int) -> Values:
    return [builder.load(part, align=8) for part in _addresses(builder, address, width)]


def masked_load(builder: ir.IRBuilder, address: ir.Value, count: ir.Value, length: int) -> ir.Value:
    """A vector with the first `count` numbers at an address, and then zeros. It reads no further."""
    vector = ir.VectorType(DOUBLE, length)
    (limit,) = broadcast(builder, builder.sitofp(count, DOUBLE), length)
    mask = builder.fcmp_ordered("<", vector([float(lane) for lane in range(length)]), limit)
    pointer = builder.bitcast(address, vector.as_pointer())
    return call_named(builder, f"llvm.masked.load.v{length}f64", vector, pointer, INDEX(8), mask, vector(None))


def store(builder: ir.IRBuilder, address: ir.Value, parts: Values) -> None:
    width = sum(part.type.count for part in parts)
    for part, place in zip(parts, _addresses(builder, address, width), strict=True):
        builder.store(part, place, align=8)


def unary(name: str, builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Apply one of LLVM's functions of a number, such as "fabs" or "sqrt", to every lane."""
    return call_named(builder, f"llvm.{name}.v{vector.type.count}f64", vector.type, vector)


def within(builder: ir.IRBuilder, vector: ir.Value, limit: ir.Value) -> ir.Value:
    """Whether no lane is NaN or larger in size than its limit."""
    bits = ir.IntType(vector.type.count)
    outside = builder.fcmp_unordered(">", unary("fabs", builder, vector), limit)
    return builder.icmp_unsigned("==", builder.bitcast(outside, bits), bits(0))


def horizontal_sum(builder: ir.IRBuilder, parts: Values) -> ir.Value:
    """The sum of all lanes. The longest vector is folded in half again and again, and joined by each shorter one."""
    vector, *shorter = parts
    while vector.type.count > 2:
        half = vector.type.count // 2
        vector = builder.fadd(_shuffle(builder, vector, range(half)), _shuffle(builder, vector, range(half, 2 * half)))
        if shorter and shorter[0].type == vector.type:
            vector = builder.fadd(vector, shorter.pop(0))
    return builder.fadd(*(builder.extract_element(vector, INDEX(lane)) for lane in (0, 1)))
