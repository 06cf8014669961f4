"""Products and triangular factors of large matrices, a tile at a time.

A sum of whole rows loads a number for every multiplication, and a long row does not fit the registers. A tile of 4 rows
by 8 lanes does, and each number that it loads serves several of its sums. A strip is 8 lanes of every row.

Widths are multiples of 8. Rows are written four at a time, so up to three past the end of a result are overwritten.

Goto and van de Geijn (2008), Anatomy of High-Performance Matrix Multiplication.
"""

from priorly.aliases import Floats
from priorly.kernels.algebra import TINY
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.matrices import TILE, has_blas, transpose_tile
from priorly.kernels.jit.packets import PACKET, packet
from priorly.kernels.jit.simd import all_within, copy, lanes, where_less, width_of, zeros

WELL_CONDITIONED = (
    1e-3  # the least pivot over its diagonal entry at which factoring a matrix itself keeps enough digits
)
_DEPTH = 96  # the terms of a product that are added in one sweep, so that their rows stay in the cache
BLAS_WIDTH = 168  # the largest products of wider rows go to BLAS, whose threads win the speed page's row of 500 states
_PANEL = 48  # the rows of a factorisation that lose the earlier pivots together
_SPARSE = 0.25  # a matrix is sparse if its strips hold less than this part of it

# Which tiles of a product are found: all, or those that reach the diagonal or lie below it, or above it.
WHOLE, LOWER, UPPER = 0, 1, 2

Tile = tuple[Floats, Floats, Floats, Floats]


@inlined
def _tile_of_product(a: Floats, b: Floats, i: int, j: int, first: int, stop: int) -> Tile:
    """The tile of a[first:stop]' b[first:stop] from row i and lane j on."""
    row0 = row1 = row2 = row3 = zeros(packet(b[0], j))
    for k in range(first, stop):
        strip = copy(packet(b[k], j))
        row0 += a[k, i] * strip
        row1 += a[k, i + 1] * strip
        row2 += a[k, i + 2] * strip
        row3 += a[k, i + 3] * strip
    return row0, row1, row2, row3


@inlined
def _set_tile(c: Floats, i: int, j: int, tile: Tile) -> None:
    packet(c[i], j)[:] = tile[0]
    packet(c[i + 1], j)[:] = tile[1]
    packet(c[i + 2], j)[:] = tile[2]
    packet(c[i + 3], j)[:] = tile[3]


@inlined
def _plus_tile(c: Floats, i: int, j: int, sign: float, tile: Tile) -> Tile:
    """A tile of c, plus or minus another."""
    return (
        packet(c[i], j) + sign * tile[0],
        packet(c[i + 1], j) + sign * tile[1],
        packet(c[i + 2], j) + sign * tile[2],
        packet(c[i + 3], j) + sign * tile[3],
    )


@inlined
def _nonzero_rows(matrix: Floats, j: int, first: int, stop: int) -> tuple[int, int]:
    """A range of rows, less those at its ends that are zero in the strip from lane j on."""
    while first < stop and all_within(packet(matrix[first], j), 0.0):
        first += 1
    while first < stop and all_within(packet(matrix[stop - 1], j), 0.0):
        stop -= 1
    return first, stop


@called
def multiply(c: Floats, a: Floats, b: Floats, terms: int, rows: int, part: int, adds: bool, spans: Floats) -> None:
    """C = A' B, or if it `adds`, C += A' B, for a `part` of so many `rows` of C. A and B have `terms` rows.

    Each tile skips the terms at either end in which its strip of A or of B is zero. So triangular factors, and the
    bands and blocks of a sparse transition, cost no more than they hold. `spans` is a row of scratch.
    """
    for start in range(0, max(terms, 1), _DEPTH):
        end = min(start + _DEPTH, terms)
        for i in range(0, rows, PACKET):
            spans[i], spans[i + 1] = _nonzero_rows(a, i, start, end)
        for j in range(0, width_of(c), PACKET):
            b_first, b_stop = _nonzero_rows(b, j, start, end)
            for i in range(j if part == LOWER else 0, min(j + PACKET, rows) if part == UPPER else rows, TILE):
                strip = i & -PACKET
                first, stop = max(int(spans[strip]), b_first), min(int(spans[strip + 1]), b_stop)
                if not adds and start == 0:
                    _set_tile(c, i, j, _tile_of_product(a, b, i, j, first, stop))
                elif first < stop:
                    _set_tile(c, i, j, _plus_tile(c, i, j, 1.0, _tile_of_product(a, b, i, j, first, stop)))


@inlined
def suits_blas(matrix: Floats, threaded: bool) -> bool:
    return bool(width_of(matrix) > BLAS_WIDTH and threaded and has_blas())


@inlined
def is_dense(matrix: Floats, rows: int) -> bool:
    held = 0
    for j in range(0, width_of(matrix), PACKET):
        first, stop = _nonzero_rows(matrix, j, 0, rows)
        held += (stop - first) * PACKET
    return held > _SPARSE * rows * width_of(matrix)


@inlined
def _lanes_of(part: int, first: int, stop: int, width: int) -> tuple[int, int]:
    """The range of lanes, in whole strips, that a range of rows has in a part of a matrix."""
    return first & -PACKET if part == UPPER else 0, (stop + PACKET - 1) & -PACKET if part == LOWER else width


@called
def transpose(target: Floats, source: Floats, rows: int, columns: int) -> None:
    """target = source[:rows, :columns]', padded with zeros. Up to three rows of `source` past those are zeroed."""
    for i in range(rows, (rows + TILE - 1) & -TILE):
        source[i] = 0.0
    for i in range(rows & -PACKET, width_of(target), PACKET):
        for j in range(columns):
            packet(target[j], i)[:] = 0.0
    for i in range(0, rows, TILE):
        for j in range(0, columns, TILE):
            transpose_tile(target, source, i, j)


@called
def mirror(matrix: Floats, size: int) -> None:
    """Make a matrix symmetric, from its lower triangle. Its padding must be zero already."""
    for i in range(0, size, TILE):
        for j in range(0, i, TILE):
            transpose_tile(matrix, matrix, i, j)
        for row in range(i + 1, i + TILE):
            for column in range(i, row):
                matrix[column, row] = matrix[row, column]


@inlined
def add_lower(target: Floats, source: Floats, size: int) -> None:
    """target += source, in the strips that hold the lower triangle."""
    for i in range(size):
        for j in range(0, i + 1, PACKET):
            packet(target[i], j)[:] += packet(source[i], j)


@called
def scale_rows(target: Floats, scales: Floats, source: Floats, rows: int) -> None:
    """target = diag(scales) source."""
    for k in range(rows):
        target[k] = scales[k] * source[k]


@called
def factorise(m: Floats, size: int, part: int, sizes: Floats, unit: Floats, d: Floats) -> bool:
    """The modified Cholesky factorisation M = Σ d[k] outer(unit[k], unit[k]), which overwrites a `part` of M.

        M[j] <- M[j] - Σ unit[k, j] M[k] over the earlier pivots k,   d[j] = M[j, j],   unit[j] = M[j] / d[j]

    `unit` is that part of a unit triangular matrix. For LOWER the pivots go from the last to the first, which gives
    U D U' as in `ud.py`. This gives up and returns False if a d[j] is small beside sizes[j], the terms it came from.
    Each panel of rows first loses the pivots of the earlier panels, whose rows then serve many tiles from the cache.
    """
    for turn in range(0, size, TILE):
        i, first, stop = _block_of_pivots(turn, size, part)
        top = i // _PANEL * _PANEL
        end = min(top + _PANEL, size)
        if i + TILE >= end if part == LOWER else i == top:
            _subtract_product(m, unit, part, top, end, first, stop)
        _subtract_product(m, unit, part, i, i + TILE, max(first, top), min(stop, end))
        low, high = _lanes_of(part, i, i + TILE, width_of(m))
        count = min(TILE, size - i)
        for step in range(count):
            j, first, stop = _pivot_in_block(i, step, count, part)
            _eliminate(m, unit, j, first, stop, low, high)
            d[j] = m[j, j]
            if not d[j] > WELL_CONDITIONED * sizes[j] + TINY:
                return False
            _set_unit_row(unit, j, m[j], (0, j) if part == LOWER else (j + 1, size))
    return True


@called
def _subtract_product(m: Floats, unit: Floats, part: int, top: int, end: int, first: int, stop: int) -> None:
    """M[j] <- M[j] - Σ unit[k, j] M[k] over k from `first` to `stop`, in a part of the rows j from `top` to `end`."""
    low, high = _lanes_of(part, top, end, width_of(m))
    for start in range(first, stop, _DEPTH):
        for j in range(low, high, PACKET):
            for i in range(max(top, j) if part == LOWER else top, end if part == LOWER else min(end, j + PACKET), TILE):
                product = _tile_of_product(unit, m, i, j, start, min(start + _DEPTH, stop))
                _set_tile(m, i, j, _plus_tile(m, i, j, -1.0, product))


@inlined
def _set_unit_row(unit: Floats, j: int, row: Floats, span: tuple[int, int]) -> None:
    """unit[j] = row / row[j] in a span of lanes, 1 on the diagonal, and 0 elsewhere."""
    (first, stop), scale = span, 1 / row[j]
    unit[j] = 0.0
    for lane in range(first & -PACKET, stop, PACKET):
        strip = packet(row, lane)
        from_middle = abs(lanes(strip) + (lane - (first + stop - 1) / 2))
        packet(unit[j], lane)[:] = where_less(from_middle, (stop - first) / 2, strip * scale, 0.0)
    unit[j, j] = 1.0


@called
def substitute(x: Floats, unit: Floats, size: int, part: int) -> None:
    """Solve unit' X = B in place, for a `unit` from `factorise` of this `part`, and a B that is triangular like unit'.

    X[j] = B[j] - Σ unit[k, j] X[k] over the earlier pivots k
    """
    for turn in range(0, size, TILE):
        i, first, stop = _block_of_pivots(turn, size, part)
        for j in range(i & -PACKET, size, PACKET) if part == LOWER else range(0, i, PACKET):
            terms = (first, min(stop, j + PACKET)) if part == LOWER else (j, stop)
            _set_tile(x, i, j, _plus_tile(x, i, j, -1.0, _tile_of_product(unit, x, i, j, terms[0], terms[1])))
        count = min(TILE, size - i)
        for step in range(1, count):
            j, first, stop = _pivot_in_block(i, step, count, part)
            _eliminate(x, unit, j, first, stop, 0, width_of(x))


@inlined
def _block_of_pivots(turn: int, size: int, part: int) -> tuple[int, int, int]:
    """The first row of the next four pivots after so many, and the range of the rows of all earlier ones."""
    if part == LOWER:
        i = ((size - 1) & -TILE) - turn
        return i, i + TILE, size
    return turn, 0, turn


@inlined
def _pivot_in_block(i: int, step: int, count: int, part: int) -> tuple[int, int, int]:
    """The row of a pivot among the `count` from row i on, and the range of the rows of those before it."""
    if part == LOWER:
        return i + count - 1 - step, i + count - step, i + count
    return i + step, i, i + step


@inlined
def _eliminate(x: Floats, unit: Floats, j: int, first: int, stop: int, low: int, high: int) -> None:
    """x[j] <- x[j] - Σ unit[k, j] x[k] over a range of rows k, in a range of lanes."""
    for k in range(first, stop):
        multiple = unit[k, j]
        for lane in range(low, high, PACKET):
            packet(x[j], lane)[:] -= multiple * packet(x[k], lane)
