"""Memory and functions that a kernel reaches by their address. Whoever passes one keeps what it points to alive."""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Context

from priorly.aliases import Floats
from priorly.kernels.jit.calling import ADDRESS_ARGUMENTS, EVALUATOR
from priorly.kernels.jit.intrinsics import intrinsic
from priorly.kernels.jit.simd import ViewType
from priorly.kernels.jit.vectors import DOUBLE, INDEX, WORD, Intrinsic, advance, call_named, lowering


@intrinsic
def floats_at(typing: Context, address: types.Integer) -> Intrinsic:
    """The float64 numbers from an address on, as a view to index."""
    return ViewType(0)(types.int64), lowering(lambda builder, at: builder.inttoptr(at, DOUBLE.as_pointer()))


@intrinsic
def integers_at(typing: Context, address: types.Integer) -> Intrinsic:
    """The int64 numbers from an address on, as a pointer to index."""
    pointer = types.CPointer(types.int64)
    return pointer(types.int64), lowering(lambda builder, at: builder.inttoptr(at, WORD.as_pointer()))


@intrinsic
def complexes_at(typing: Context, address: types.Integer) -> Intrinsic:
    """The complex128 numbers from an address on, as a pointer to index."""
    pointer, pair = types.CPointer(types.complex128), ir.LiteralStructType([DOUBLE, DOUBLE])
    return pointer(types.int64), lowering(lambda builder, at: builder.inttoptr(at, pair.as_pointer()))


@intrinsic
def address_of(typing: Context, view: types.Type) -> Intrinsic:
    """The address of a view or of an opened record, as an integer."""
    return types.int64(view), lowering(lambda builder, pointer: builder.ptrtoint(pointer, WORD))


@intrinsic
def onwards(typing: Context, view: ViewType, offset: types.Integer) -> Intrinsic:
    """`view[offset:]`, as a view to index."""
    return ViewType(0)(view, types.intp), lowering(advance)


@intrinsic
def call(typing: Context, entry: types.Integer, arguments: types.BaseTuple) -> Intrinsic:
    """Call the `Evaluator` at an address with a tuple of its arguments. Return its result, or 0 if it leaves none."""

    def emit(builder: ir.IRBuilder, address: ir.Value, packed: ir.Value) -> ir.Value:
        result = cgutils.alloca_once_value(builder, WORD(0))
        builder.call(
            builder.inttoptr(address, EVALUATOR.as_pointer()), [result, *cgutils.unpack_tuple(builder, packed)]
        )
        return builder.load(result)

    return types.int64(types.int64, types.UniTuple(types.int64, ADDRESS_ARGUMENTS)), lowering(emit)


_KEEP_CLOSE, _DATA_CACHE = INDEX(3), INDEX(1)  # the last arguments of llvm.prefetch


def _prefetch(writes: bool) -> Callable[[Floats], None]:
    def emit(builder: ir.IRBuilder, pointer: ir.Value) -> None:
        call_named(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INDEX(int(writes)), _KEEP_CLOSE, _DATA_CACHE)

    return intrinsic(lambda typing, view: (types.none(view), lowering(emit)))


prefetch_for_reading = _prefetch(writes=False)  # this lets other threads keep their copies
prefetch_for_writing = _prefetch(writes=True)
