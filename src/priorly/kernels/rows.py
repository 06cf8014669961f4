"""Rows of a width known at compile time, held in SIMD registers and written like NumPy arrays.

Inside a kernel, `matrix[i]` is a view of a row, `matrix[i, j]` and `view[j]` are numbers, and `view[:] = row` stores.
Arithmetic on rows, views and numbers gives a row. Nothing checks an index, and no index may be negative.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES = 4  # every width is a multiple of this
DOUBLE, INDEX = ir.DoubleType(), ir.IntType(32)


class _Wide(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"{type(self).__name__}{width}")


class RowType(_Wide):
    """A row as a value."""


class ViewType(_Wide):
    """The address of a row."""


class MatrixType(_Wide):
    """The address of the first of several adjoining rows."""


register_model(RowType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, ir.VectorType(DOUBLE, kind.width)))
register_model(ViewType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, DOUBLE.as_pointer()))
register_model(MatrixType)(lambda dmm, kind: models.PrimitiveModel(dmm, kind, DOUBLE.as_pointer()))
_ROWS = (RowType, ViewType)


def _lanes(builder: Any, row: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(row, row, ir.Constant(ir.VectorType(INDEX, len(lanes)), list(lanes)))


def _spread(builder: Any, number: Any, width: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(number.type, 1), ir.Undefined), number, INDEX(0))
    return _lanes(builder, single, [0] * width)


def _load(builder: Any, address: Any, width: int) -> Any:
    return builder.load(builder.bitcast(address, ir.VectorType(DOUBLE, width).as_pointer()), align=8)


def _store(builder: Any, address: Any, row: Any) -> None:
    builder.store(row, builder.bitcast(address, row.type.as_pointer()), align=8)


def _as_row(context: Any, builder: Any, kind: Any, value: Any, width: int) -> Any:
    if isinstance(kind, RowType):
        return value
    if isinstance(kind, ViewType):
        return _load(builder, value, width)
    return _spread(builder, context.cast(builder, value, kind, types.float64), width)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    width = next(kind.width for kind in signature.args if isinstance(kind, _ROWS))
    return [_as_row(context, builder, kind, value, width) for kind, value in zip(signature.args, values, strict=True)]


def _magnitude(builder: Any, row: Any) -> Any:
    kind = ir.FunctionType(row.type, [row.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fabs.v{row.type.count}f64"), [row])


def _typed(operation: Any, result: Callable[..., Any]) -> None:
    """Teach Numba the type of `operation`. `result` maps argument types to it, or to None if they are not ours."""

    class Template(AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if any(isinstance(kind, _Wide) for kind in args) and (found := result(*args)) is not None:
                return found(*map(types.unliteral, args))
            return None

    infer_global(operation)(Template)


def _row_like(*kinds: Any) -> RowType | None:
    widths = {kind.width for kind in kinds if isinstance(kind, _ROWS)}
    return RowType(*widths) if len(widths) == 1 else None


def _arithmetic(instruction: str, *operations: Any) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_operands(context, builder, signature, values))

    for operation in operations:
        _typed(operation, _row_like)
        for kinds in (_Wide, _Wide), (_Wide, types.Number), (types.Number, _Wide):
            lower_builtin(operation, *kinds)(lower)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv, operator.itruediv)

_typed(abs, _row_like)
lower_builtin(abs, _Wide)(lambda context, builder, *call: _magnitude(builder, *_operands(context, builder, *call)))


def _item(whole: Any, index: Any) -> Any:
    if isinstance(whole, MatrixType):
        return ViewType(whole.width) if isinstance(index, types.Integer) else types.float64
    if isinstance(whole, ViewType):
        return types.float64 if isinstance(index, types.Integer) else whole
    return None


def _address(builder: Any, signature: Any, values: Any) -> Any:
    (whole, index), (start, at) = signature.args[:2], values[:2]
    if isinstance(whole, ViewType):
        return builder.gep(start, [at]) if isinstance(index, types.Integer) else start
    row, *column = [at] if isinstance(index, types.Integer) else cgutils.unpack_tuple(builder, at)
    start = builder.gep(start, [builder.mul(row, row.type(whole.width))])
    return builder.gep(start, column) if column else start


_typed(operator.getitem, _item)
_typed(operator.setitem, lambda whole, index, value: types.none if isinstance(whole, _Wide) else None)


@lower_builtin(operator.getitem, _Wide, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = _address(builder, signature, values)
    return address if isinstance(signature.return_type, ViewType) else builder.load(address)


@lower_builtin(operator.setitem, _Wide, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> None:
    whole, index, kind = signature.args
    address = _address(builder, signature, values)
    if isinstance(_item(whole, index), ViewType):
        _store(builder, address, _as_row(context, builder, kind, values[2], whole.width))
    else:
        builder.store(context.cast(builder, values[2], kind, types.float64), address)


def _on_rows(result: Any, kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    """An intrinsic whose arguments all reach `build` as rows."""
    return result(*kinds), lambda context, builder, *call: build(builder, *_operands(context, builder, *call))


@intrinsic
def copy(typing: Any, view: Any) -> Any:
    """The row that `view` holds now."""
    return _on_rows(_row_like(view), (view,), lambda builder, row: row)


@intrinsic
def zeros(typing: Any, like: Any) -> Any:
    """A row of zeros as wide as a given row, view or matrix."""
    return RowType(like.width)(like), lambda *_: ir.Constant(ir.VectorType(DOUBLE, like.width), None)


@intrinsic
def where_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(left < right, then, otherwise)`."""

    def build(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    kinds = left, right, then, otherwise
    return _on_rows(_row_like(*kinds), kinds, build)


@intrinsic
def all_within(typing: Any, row: Any, limit: Any) -> Any:
    """`np.all(abs(row) <= limit)`."""

    def build(builder: Any, row: Any, limit: Any) -> Any:
        bits = ir.IntType(row.type.count)
        outside = builder.fcmp_unordered(">", _magnitude(builder, row), limit)
        return builder.icmp_unsigned("==", builder.bitcast(outside, bits), bits(0))

    return _on_rows(types.boolean, (row, limit), build)


@intrinsic
def total(typing: Any, row: Any) -> Any:
    """`row.sum()`."""

    def build(builder: Any, row: Any) -> Any:
        parts = [_lanes(builder, row, range(at, at + LANES)) for at in range(0, row.type.count, LANES)]
        while len(parts) > 1:
            parts = [*parts[2:], builder.fadd(*parts[:2])]
        pair = builder.fadd(_lanes(builder, parts[0], [0, 1]), _lanes(builder, parts[0], [2, 3]))
        return builder.fadd(*(builder.extract_element(pair, INDEX(lane)) for lane in (0, 1)))

    return _on_rows(types.float64, (row,), build)


@intrinsic
def with_lane(typing: Any, row: Any, lane: Any, value: Any) -> Any:
    """A copy of `row` with `value` in one lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        old, new = (
            _as_row(context, builder, kind, at, row.width) for kind, at in [(row, values[0]), (value, values[2])]
        )
        lanes = ir.Constant(ir.VectorType(values[1].type, row.width), list(range(row.width)))
        return builder.select(builder.icmp_signed("==", lanes, _spread(builder, values[1], row.width)), new, old)

    return RowType(row.width)(row, types.intp, value), lower


@intrinsic
def cells(typing: Any, array: Any, offset: Any) -> Any:
    """The numbers of a C-contiguous NumPy array from a flat offset on, as a view to index or to `transfer`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])

    return ViewType(0)(array, types.intp), lower


@intrinsic
def as_matrix(typing: Any, view: Any, like: Any) -> Any:
    """The numbers from `view` on, as rows as wide as `like`."""
    return MatrixType(like.width)(view, like), lambda context, builder, signature, values: values[0]


@intrinsic
def transfer(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """`target[:count] = source[:count]` between a view and `cells`, for a count that the view's width just pads."""
    width = max(target.width, source.width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def move(at: int, length: int) -> None:
            to, start = (builder.gep(address, [INDEX(at)]) for address in values[:2])
            _store(builder, to, _load(builder, start, length))

        count = values[2]
        with builder.if_else(builder.icmp_signed("==", count, count.type(width))) as (whole, part):
            with whole:
                move(0, width)
            with part:
                move(0, width - LANES + 1)
                for lane in range(width - LANES + 1, width - 1):
                    with builder.if_then(builder.icmp_signed(">", count, count.type(lane))):
                        move(lane, 1)

    return types.none(target, source, types.intp), lower
