"""Rows of a width known at compile time, held in SIMD registers and written like NumPy arrays.

Inside a kernel, `matrix[i]` is a view of a row, `matrix[i, j]` and `view[j]` are numbers, and `view[:] = row` stores.
Arithmetic on rows, views and numbers gives a row, which is a value and cannot be indexed. A view of width 0 is a bare
pointer, which can only be indexed. Nothing checks an index, and no index may be negative.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce

from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from priorly.kernels.jit import vectors
from priorly.kernels.jit.intrinsics import intrinsic
from priorly.kernels.jit.vectors import DOUBLE, LANES, Intrinsic, Lowering, Values, advance


class _SimdType(types.Type):
    """A Numba type that carries the number of lanes in a row."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class RowType(_SimdType):
    """A row as a value."""


class ViewType(_SimdType):
    """The address of a row."""


class MatrixType(_SimdType):
    """The address of the first of several adjoining rows."""


register_model(RowType)(lambda manager, kind: models.PrimitiveModel(manager, kind, vectors.row_type(kind.width)))
register_model(ViewType)(lambda manager, kind: models.PrimitiveModel(manager, kind, DOUBLE.as_pointer()))
register_model(MatrixType)(lambda manager, kind: models.PrimitiveModel(manager, kind, DOUBLE.as_pointer()))


def _register_typing(operation: Callable[..., object], result_type: Callable[..., types.Type | None]) -> None:
    """Teach Numba the type of `operation` on rows. `result_type` takes the arguments' types, and may decline them."""

    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, args: tuple[types.Type, ...], kws: object) -> Signature | None:
            result = result_type(*args) if any(isinstance(kind, _SimdType) for kind in args) else None
            return None if result is None else result(*map(types.unliteral, args))


def _row_like(*kinds: types.Type) -> types.Type:
    """The type of a row as wide as the rows and views among these types, or None unless they have one width."""
    widths = {kind.width for kind in kinds if isinstance(kind, (RowType, ViewType))}
    return RowType(*widths) if len(widths) == 1 else None


def _as_vectors(context: BaseContext, builder: IRBuilder, kind: types.Type, value: Value, width: int) -> Values:
    """A row, a view or a number as the vectors of a row."""
    if isinstance(kind, RowType):
        return cgutils.unpack_tuple(builder, value)
    if isinstance(kind, ViewType):
        return vectors.load(builder, value, width)
    return vectors.broadcast(builder, context.cast(builder, value, kind, types.float64), width)


def lanewise(build: Callable[..., Value], finish: Callable[..., Value] = cgutils.make_anonymous_struct) -> Lowering:
    """The lowering of an operation that `build` does on one vector from each argument, and `finish` puts together."""

    def lower(context: BaseContext, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        width = _row_like(*signature.args).width
        rows = [_as_vectors(context, builder, *pair, width) for pair in zip(signature.args, values, strict=True)]
        return finish(builder, [build(builder, *parts) for parts in zip(*rows, strict=True)])

    return lower


def _register_arithmetic(instruction: Callable[..., Value], *operations: Callable[..., object]) -> None:
    for operation in operations:
        _register_typing(operation, _row_like)
        for kinds in (_SimdType, _SimdType), (_SimdType, types.Number), (types.Number, _SimdType):
            lower_builtin(operation, *kinds)(lanewise(instruction))


_register_arithmetic(IRBuilder.fadd, operator.add, operator.iadd)
_register_arithmetic(IRBuilder.fsub, operator.sub, operator.isub)
_register_arithmetic(IRBuilder.fmul, operator.mul, operator.imul)
_register_arithmetic(IRBuilder.fdiv, operator.truediv, operator.itruediv)
_register_typing(abs, _row_like)
lower_builtin(abs, _SimdType)(lanewise(partial(vectors.unary, "fabs")))


def _item_type(container: types.Type, index: types.Type) -> types.Type | None:
    """The type of `matrix[i]`, `matrix[i, j]`, `view[j]` or `view[:]`."""
    if isinstance(container, MatrixType):
        return ViewType(container.width) if isinstance(index, types.Integer) else types.float64
    if isinstance(container, ViewType):
        return types.float64 if isinstance(index, types.Integer) else container
    return None


def _item_address(builder: IRBuilder, signature: Signature, values: Values) -> Value:
    container, index_type = signature.args[:2]
    start, index = values[:2]
    if isinstance(container, ViewType):
        return advance(builder, start, index) if isinstance(index_type, types.Integer) else start
    row, *column = [index] if isinstance(index_type, types.Integer) else cgutils.unpack_tuple(builder, index)
    row_start = advance(builder, start, builder.mul(row, row.type(container.width)))
    return advance(builder, row_start, *column) if column else row_start


_register_typing(operator.getitem, _item_type)
_register_typing(operator.setitem, lambda container, *_: types.none if isinstance(container, _SimdType) else None)


@lower_builtin(operator.getitem, _SimdType, types.Any)
def _get_item(context: BaseContext, builder: IRBuilder, signature: Signature, values: Values) -> Value:
    address = _item_address(builder, signature, values)
    return address if isinstance(signature.return_type, ViewType) else builder.load(address)


@lower_builtin(operator.setitem, _SimdType, types.Any, types.Any)
def _set_item(context: BaseContext, builder: IRBuilder, signature: Signature, values: Values) -> None:
    container, index_type, given = signature.args
    address = _item_address(builder, signature, values)
    if isinstance(_item_type(container, index_type), ViewType):
        vectors.store(builder, address, _as_vectors(context, builder, given, values[2], container.width))
    else:
        builder.store(context.cast(builder, values[2], given, types.float64), address)


@intrinsic
def copy(typing: Context, view: ViewType) -> Intrinsic:
    """The row that `view` holds at this point, which later stores do not change."""
    return _row_like(view)(view), lanewise(lambda builder, part: part)


@intrinsic
def zeros(typing: Context, like: _SimdType) -> Intrinsic:
    """A row of zeros as wide as a given row, view or matrix."""
    return RowType(like.width)(like), lambda *_: vectors.row_type(like.width)(None)


@intrinsic
def where_less(typing: Context, left: RowType, right: RowType, then: RowType, otherwise: RowType) -> Intrinsic:
    """`np.where(left < right, then, otherwise)`. Any but one of these may be a number."""

    def build(builder: IRBuilder, left: Value, right: Value, then: Value, otherwise: Value) -> Value:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _row_like(left, right, then, otherwise)(left, right, then, otherwise), lanewise(build)


@intrinsic
def all_within(typing: Context, row: RowType, limit: types.Type) -> Intrinsic:
    """`np.all(abs(row) <= limit)`."""
    return types.boolean(row, limit), lanewise(vectors.within, lambda builder, each: reduce(builder.and_, each))


@intrinsic
def total(typing: Context, row: RowType) -> Intrinsic:
    """`row.sum()`."""
    return types.float64(row), lanewise(lambda builder, part: part, vectors.horizontal_sum)


@intrinsic
def lanes(typing: Context, like: _SimdType) -> Intrinsic:
    """`np.arange(width)`."""
    return RowType(like.width)(like), lambda *_: vectors.arange(like.width)


@intrinsic
def width_of(typing: Context, like: _SimdType) -> Intrinsic:
    """The lanes in a row, view or matrix, as a constant."""
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, like.width)


@intrinsic
def cells(typing: Context, array: types.Array, offset: types.Integer) -> Intrinsic:
    """`array.ravel()[offset:]` of a C-contiguous NumPy array, as a view to index or to `transfer`."""

    def lower(context: BaseContext, builder: IRBuilder, signature: Signature, values: Values) -> Value:
        return advance(builder, vectors.array_field(context, builder, array, values[0], "data"), values[1])

    return ViewType(0)(array, types.intp), lower


@intrinsic
def as_matrix(typing: Context, view: ViewType, like: _SimdType) -> Intrinsic:
    """The numbers from `view` on, as rows as wide as `like`."""
    return MatrixType(like.width)(view, like), vectors.lowering(lambda builder, address, _: address)


@intrinsic
def transfer(typing: Context, target: ViewType, source: ViewType, count: types.Integer) -> Intrinsic:
    """`target[:count] = source[:count]`, between a padded row and `cells`, where `padded(count)` is the row's width.

    The array is touched no further than `count`. If the target is the row, its padding is set to zero.
    """
    width = max(target.width, source.width)
    head = width - LANES  # the lanes after these may be padding

    def emit(builder: IRBuilder, to: Value, start: Value, length: Value) -> None:
        def at(address: Value, lane: int) -> Value:
            return advance(builder, address, vectors.INDEX(lane))

        def move(lane: int, lanes: int) -> None:
            vectors.store(builder, at(to, lane), vectors.load(builder, at(start, lane), lanes))

        move(0, head)
        if target.width:  # in one store: a row that is stored lane by lane stalls the next load of the whole
            rest = vectors.masked_load(builder, at(start, head), builder.sub(length, length.type(head)), LANES)
            vectors.store(builder, at(to, head), [rest])
            return
        with builder.if_else(builder.icmp_signed("==", length, length.type(width))) as (unpadded, padded):
            with unpadded:
                move(head, LANES)
            with padded:
                for lane in range(head, width - 1):
                    with builder.if_then(builder.icmp_signed(">", length, length.type(lane))):
                        move(lane, 1)

    def emit_wide(builder: IRBuilder, to: Value, start: Value, length: Value) -> None:
        cgutils.raw_memcpy(builder, to, start, length, 8)
        if target.width:
            padding = builder.sub(length.type(width), length)
            cgutils.memset(builder, advance(builder, to, length), builder.mul(padding, length.type(8)), 0)

    return types.none(target, source, types.intp), vectors.lowering(emit_wide if width > vectors.NARROW else emit)
