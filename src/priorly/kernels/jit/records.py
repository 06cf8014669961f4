"""Records: classes whose annotations lay out one block of memory, which Python and kernels both reach by name.

Python sees a record as a NumPy structured array. A kernel sees it through `opened`, where a field of one axis is a view
and a field of two is a matrix, in the sense of `simd.py`. The annotated class itself is never instantiated.
"""

import math
from functools import cache
from typing import Annotated, get_type_hints

import numpy as np
from llvmlite.ir import IntType, IRBuilder, Value
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model
from numpy.typing import NDArray

from priorly.aliases import Floats
from priorly.kernels.jit.intrinsics import intrinsic
from priorly.kernels.jit.simd import MatrixType, ViewType
from priorly.kernels.jit.vectors import BYTE_POINTER, DOUBLE, Intrinsic, Values, advance, array_field, lowering

Buffer = NDArray[np.void]  # one record, as an array of length 1

# Shapes are in terms of `width`, which pads the states, and `capacity`, which pads the readings and the inputs.
# An axis may also be a number.
Row = Annotated[Floats, "width"]
Square = Annotated[Floats, "width", "width"]
Tall = Annotated[Floats, "twice", "width"]
PerSource = Annotated[Floats, "twice"]
PerColumn = Annotated[Floats, "capacity"]
ColumnRows = Annotated[Floats, "capacity", "width"]
ColumnSquare = Annotated[Floats, "capacity", "capacity"]

_ALIGNMENT = 64  # bytes in a cache line, and in the widest SIMD register
_PIECE = 2**20  # bytes of a record that are copied at a time


@cache
def layout(record: type, width: int, capacity: int) -> np.dtype[np.void]:
    """The structured dtype of an annotated class, with every row on a SIMD boundary.

    Fields whose sizes are multiples of a cache line come first, then those of half a line, and so on, which aligns
    them without gaps. The whole is padded to a cache line, so that records can be nested or put in an array.
    A nested record that has a `least_width` is left out of narrower layouts.
    """
    sizes = {"width": width, "twice": 2 * width, "capacity": capacity}
    fields = {}
    for name, kind in get_type_hints(record, include_extras=True).items():
        if hasattr(kind, "__metadata__"):
            fields[name] = np.dtype((np.float64, tuple(sizes.get(axis, axis) for axis in kind.__metadata__)))
        elif width >= getattr(kind, "least_width", 0):
            fields[name] = np.dtype(kind) if kind in (bool, int, float) else layout(kind, width, capacity)
    packed = np.dtype(sorted(fields.items(), key=lambda field: -math.gcd(field[1].itemsize, _ALIGNMENT)), align=True)
    names = packed.names or ()
    size = math.ceil(packed.itemsize / _ALIGNMENT) * _ALIGNMENT
    return np.dtype({"names": names, "formats": [fields[name] for name in names], "itemsize": size}, align=True)


def allocate_many(dtype: np.dtype[np.void], count: int) -> Buffer:
    """An array of zeroed records that starts on a cache line."""
    return allocate(np.dtype([("each", dtype, (count,))]))["each"][0]


def allocate(dtype: np.dtype[np.void], like: Buffer | None = None) -> Buffer:
    """One record, zeroed or copied from `like`, as an array of length 1 that starts on a cache line."""
    memory = np.zeros(dtype.itemsize + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    memory = memory[start : start + dtype.itemsize]
    if like is not None:
        _copy_bytes(memory, like.view(np.uint8))  # many times faster than NumPy's copy of field after field
    return np.ndarray(1, dtype, memory)  # `view` would first go through all the fields


def _copy_bytes(zeroed: NDArray[np.uint8], source: NDArray[np.uint8]) -> None:
    """Most of a large record is scratch, which costs no memory until it is written. This wins the row of 500 states."""
    for start in range(0, len(source), _PIECE):
        piece = source[start : start + _PIECE]
        if len(piece) < _PIECE or np.count_nonzero(piece):
            zeroed[start : start + _PIECE] = piece


class RecordType(types.Type):
    """The address of a record."""

    def __init__(self, record: types.Record) -> None:
        self.record = record
        super().__init__(f"Opened({record})")

    @property
    def mangling_args(self) -> tuple[str, tuple[int, int]]:
        return "Opened", (self.record.size, len(self.record))


register_model(RecordType)(lambda manager, kind: models.PrimitiveModel(manager, kind, BYTE_POINTER))


@intrinsic
def as_opened(typing: Context, record: types.Record) -> Intrinsic:
    """`opened`, for a record that Numba was handed by its address."""
    return RecordType(record)(record), lowering(lambda builder, address: builder.bitcast(address, BYTE_POINTER))


@intrinsic
def opened(typing: Context, buffer: types.Array) -> Intrinsic:
    """The first record of an array from `allocate`, with its arrays as views and matrices."""

    def lower(context: BaseContext, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        return builder.bitcast(array_field(context, builder, buffer, values[0], "data"), BYTE_POINTER)

    return RecordType(buffer.dtype)(buffer), lower


def _field_type(kind: RecordType, name: str) -> types.Type:
    field = kind.record.typeof(name)
    if isinstance(field, types.NestedArray):
        return (ViewType if field.ndim == 1 else MatrixType)(field.shape[-1])
    return RecordType(field) if isinstance(field, types.Record) else field


@infer_getattr
class _Fields(AttributeTemplate):
    """Tells Numba the type of `record.name`."""

    key = RecordType

    def generic_resolve(self, kind: RecordType, name: str) -> types.Type | None:
        return _field_type(kind, name) if name in kind.record.fields else None


def _field_address(builder: IRBuilder, kind: RecordType, start: Value, name: str) -> Value:
    return advance(builder, start, IntType(64)(kind.record.offset(name)))


@lower_getattr_generic(RecordType)
def _get_field(context: BaseContext, builder: IRBuilder, kind: RecordType, start: Value, name: str) -> Value:
    field, address = _field_type(kind, name), _field_address(builder, kind, start, name)
    if isinstance(field, RecordType):
        return address
    if isinstance(field, (ViewType, MatrixType)):
        return builder.bitcast(address, DOUBLE.as_pointer())
    return context.unpack_value(builder, field, builder.bitcast(address, context.get_data_type(field).as_pointer()))


@lower_setattr_generic(RecordType)
def _set_field(context: BaseContext, builder: IRBuilder, signature: Signature, values: Values, name: str) -> None:
    kind, given = signature.args
    field = _field_type(kind, name)
    address = builder.bitcast(_field_address(builder, kind, values[0], name), context.get_data_type(field).as_pointer())
    context.pack_value(builder, field, context.cast(builder, values[1], given, field), address)
