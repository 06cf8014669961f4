"""Columns of codes, in little memory: long ones go by in pieces, and codes take the fewest bytes."""

from collections.abc import Iterator

import numpy as np

from priorly.aliases import Counts, Floats, Indices
from priorly.statistics.ranks import dense_ranks

PIECE = 2**16  # numbers at a time
_FEWEST_IN_PIECE = 512  # rows, however wide


def pieces(count: int, width: int = 1) -> Iterator[slice]:
    """Slices that cover `count` rows, each of which has `width` numbers."""
    step = max(PIECE // width, _FEWEST_IN_PIECE)
    return (slice(start, start + step) for start in range(0, count, step))


def code_count(codes: Indices) -> int:
    return int(codes.max()) + 1


def narrow_ranks(values: np.ndarray, copy: bool = True) -> Indices:
    """`dense_ranks`, in the narrowest type if there are many values, and without its copies of them.

    Unless a `copy` is asked for, values that are such ranks already are given back.
    """
    if len(values) <= _FEWEST_IN_PIECE:
        return dense_ranks(values)
    if values.dtype.kind in "iub" and int(values.max()) - int(values.min()) < len(values):
        places = values.view(np.uint8) if values.dtype == bool else values
        least = places.min()
        is_present = np.zeros(int(places.max()) - int(least) + 1, bool)
        for piece in pieces(len(values)):
            is_present[np.subtract(places[piece], least, dtype=np.intp, casting="unsafe")] = True
        table = np.cumsum(is_present, dtype=np.min_scalar_type(np.count_nonzero(is_present))) - 1
        if not copy and least == 0 and is_present.all() and places.itemsize == table.itemsize:
            return places.view(table.dtype)
        ranks = np.empty(len(values), table.dtype)
        for piece in pieces(len(values)):
            ranks[piece] = table.take(np.subtract(places[piece], least, dtype=np.intp, casting="unsafe"))
        return ranks
    distinct = np.unique(np.concatenate([np.unique(values[piece]) for piece in pieces(len(values))]))
    ranks = np.empty(len(values), np.min_scalar_type(len(distinct)))
    for piece in pieces(len(values)):
        ranks[piece] = np.searchsorted(distinct, values[piece])
    return ranks


def crossed(first: Indices, second: Indices) -> Indices:
    """The groups in which both codes are the same."""
    count = code_count(second)
    if count == 1:
        return first
    both = first.astype(np.min_scalar_type(code_count(first) * count))
    both *= count
    both += second.astype(both.dtype, copy=False)
    return narrow_ranks(both, copy=False)


def totals(codes: Indices, values: Floats | None = None) -> Floats:
    """The sum of the values, or else the number of rows, for each of the codes 0, 1, 2 and so on."""
    sums = np.zeros(code_count(codes))
    for piece in pieces(len(codes)):
        np.add.at(
            sums, codes[piece].astype(np.intp), 1.0 if values is None else values[piece].astype(float, copy=False)
        )
    return sums


def crosstab(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> Counts:
    """The contingency table of two columns of codes."""
    cells = shape[0] * shape[1]
    counts, step = np.zeros(cells, np.int64), max(PIECE, cells)
    for piece in (slice(start, start + step) for start in range(0, len(first), step)):
        places = first[piece].astype(np.uint16 if cells < 2**16 else np.int64) * shape[1] + second[piece]
        counts += np.bincount(places, minlength=cells)
    return counts.reshape(shape)
