"""Operations on blocks of the matrices of `simd.py`: a tile's transpose, and two routines of BLAS."""

import ctypes
from collections.abc import Callable
from typing import cast

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Context
from numba.extending import get_cython_function_address

from priorly.kernels.jit.intrinsics import intrinsic
from priorly.kernels.jit.simd import MatrixType
from priorly.kernels.jit.vectors import INDEX, WORD, Intrinsic, advance, load, lowering, store

TILE = 4  # the rows of a matrix that are worked on together

_ROUTINES, _TABLE = ("dsyrk", "dtrmm"), "priorly_blas"
_ADDRESSES = (ctypes.c_int64 * len(_ROUTINES))()
binding.add_symbol(_TABLE, ctypes.addressof(_ADDRESSES))


def _entry(builder: ir.IRBuilder, matrix: ir.Value, kind: MatrixType, row: ir.Value, lane: ir.Value) -> ir.Value:
    """The address of `matrix[row, lane]`."""
    return advance(builder, matrix, builder.add(builder.mul(row, row.type(kind.width)), lane))


@intrinsic
def transpose_tile(
    typing: Context, target: MatrixType, source: MatrixType, i: types.Integer, j: types.Integer
) -> Intrinsic:
    """`target[j : j + 4, i : i + 4] = source[i : i + 4, j : j + 4].T`."""

    def emit(builder: ir.IRBuilder, to: ir.Value, start: ir.Value, row: ir.Value, lane: ir.Value) -> None:
        def rows(matrix: ir.Value, kind: MatrixType, row: ir.Value, lane: ir.Value) -> list[ir.Value]:
            return [_entry(builder, matrix, kind, builder.add(row, row.type(k)), lane) for k in range(TILE)]

        def paired(left: ir.Value, right: ir.Value, *orders: tuple[int, ...]) -> list[ir.Value]:
            return [builder.shuffle_vector(left, right, ir.VectorType(INDEX, TILE)(order)) for order in orders]

        a, b, c, d = (load(builder, address, TILE)[0] for address in rows(start, source, row, lane))
        even_ab, odd_ab = paired(a, b, (0, 4, 2, 6), (1, 5, 3, 7))
        even_cd, odd_cd = paired(c, d, (0, 4, 2, 6), (1, 5, 3, 7))
        first, third = paired(even_ab, even_cd, (0, 1, 4, 5), (2, 3, 6, 7))
        second, fourth = paired(odd_ab, odd_cd, (0, 1, 4, 5), (2, 3, 6, 7))
        for address, column in zip(rows(to, target, lane, row), (first, second, third, fourth), strict=True):
            store(builder, address, [column])

    return types.none(target, source, types.intp, types.intp), lowering(emit)


def load_blas() -> None:
    """Let kernels call SciPy's BLAS. Importing it takes a fifth of a second, so only those that gain by it ask."""
    for place, name in enumerate(_ROUTINES):
        _ADDRESSES[place] = get_cython_function_address("scipy.linalg.cython_blas", name)


def _routine(builder: ir.IRBuilder, name: str) -> ir.Value:
    """A routine's address in this process, or 0 before `load_blas`."""
    table = builder.module.globals.get(_TABLE) or ir.GlobalVariable(builder.module, WORD, _TABLE)
    return builder.load(advance(builder, table, INDEX(_ROUTINES.index(name))))


@intrinsic
def has_blas(typing: Context) -> Intrinsic:
    """Whether `load_blas` has been called, without which no routine may be."""
    return types.boolean(), lowering(
        lambda builder: builder.icmp_unsigned("!=", _routine(builder, _ROUTINES[-1]), WORD(0))
    )


def _blas(name: str, options: str) -> Callable[..., None]:
    """A routine with these letters as its first arguments. The rest are as in BLAS, with a view for a matrix's corner.

    BLAS holds matrices by columns, so it sees the transpose of each.
    """

    def emit(builder: ir.IRBuilder, *values: ir.Value) -> None:
        letters = [ir.IntType(8)(ord(letter)) for letter in options]
        narrowed = [builder.trunc(value, INDEX) if value.type == WORD else value for value in (*letters, *values)]
        pointers = [each if each.type.is_pointer else cgutils.alloca_once_value(builder, each) for each in narrowed]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(_routine(builder, name), kind.as_pointer()), pointers)

    return cast(
        Callable[..., None],
        intrinsic(lambda typing, *kinds: (types.none(*map(types.unliteral, kinds)), lowering(emit))),
    )


syrk = _blas("dsyrk", "UN")  # C <- alpha A A' + beta C, in the upper triangle
trmm = _blas("dtrmm", "RUNN")  # B <- alpha B A, for an upper triangular A
