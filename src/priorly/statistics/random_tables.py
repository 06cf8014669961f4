"""The tables of counts that shuffling one column within strata gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from priorly.aliases import Counts, Floats

_DRAW_COST = 8  # a hypergeometric draw, in rows shuffled


@dataclass(frozen=True)
class RandomTables:
    """Each stratum keeps its own totals, and its table is added to its region's."""

    rows: Counts  # (strata, rows): the totals of the rows
    columns: Counts  # (strata, columns)
    regions: Counts  # (strata,): from 0, in rising order

    @cached_property
    def _sizes(self) -> Counts:
        return self.rows.sum(axis=1)

    @cached_property
    def _starts(self) -> Counts:
        return np.searchsorted(self.regions, np.arange(self.regions[-1] + 2))

    @property
    def _cells(self) -> int:
        return self.rows.shape[1] * self.columns.shape[1]

    @property
    def _cost_by_cells(self) -> int:
        return _DRAW_COST * len(self.rows) * self._cells

    @property
    def cost(self) -> int:
        """About how many array cells a draw goes through."""
        return min(self._cost_by_cells, int(self._sizes.sum())) + int(self.regions[-1] + 1) * self._cells // 2

    def expected(self) -> Floats:
        """The mean of the draws, (regions, rows, columns)."""
        shares = self.columns / self._sizes[:, None]
        spans = map(slice, self._starts[:-1], self._starts[1:])
        return np.array([self.rows[span].T.astype(float) @ shares[span] for span in spans])

    def draw(self, count: int, rng: np.random.Generator) -> Counts:
        """Tables (count, regions, rows, columns)."""
        if self._cost_by_cells < self._sizes.sum():
            return np.add.reduceat(self._cell_by_cell(count, rng), self._starts[:-1], axis=1)
        return self._by_shuffling(count, rng)

    def _cell_by_cell(self, count: int, rng: np.random.Generator) -> Counts:
        """Cut the columns in two and draw how each row splits, and so on within each half, all halves at once."""
        rows, columns = (
            np.pad(each, [(0, 0), (0, _to_power_of_two(each.shape[1]))]) for each in (self.rows, self.columns)
        )
        tables = np.broadcast_to(rows[:, None], (count, len(rows), 1, rows.shape[1]))  # a row for each column's part
        while (parts := tables.shape[2]) < columns.shape[1]:
            taken = _taken(tables, columns.reshape(len(columns), parts, 2, -1)[:, :, 0].sum(axis=2), rng)
            tables = np.stack([taken, tables - taken], axis=3).reshape(count, len(rows), 2 * parts, -1)
        return tables[:, :, : self.columns.shape[1], : self.rows.shape[1]].swapaxes(2, 3)

    @cached_property
    def _listed(self) -> tuple[NDArray[np.uint64], np.uint64, np.uint64, Counts]:
        """Each datum's stratum and column as a key to sort, masks of a key's spare and column bits, and row cells."""
        strata, (rows, columns) = len(self.rows), (self.rows.shape[1], self.columns.shape[1])
        low, high = columns.bit_length(), 63 - strata.bit_length()
        keys = (np.arange(strata)[:, None] << high) + np.arange(columns)
        cells = (self.regions[:, None] * rows + np.arange(rows)) * columns
        listed = np.repeat(keys, self.columns.ravel()).astype(np.uint64)
        return (
            listed,
            np.uint64((1 << high) - (1 << low)),
            np.uint64((1 << low) - 1),
            np.repeat(cells, self.rows.ravel()),
        )

    def _by_shuffling(self, count: int, rng: np.random.Generator) -> Counts:
        keys, spare, column, cells = self._listed
        shuffled = rng.integers(0, 2**64, (count, len(keys)), np.uint64)
        shuffled &= spare
        shuffled |= keys
        shuffled.sort()
        shuffled &= column
        shape = count, self.regions[-1] + 1, self.rows.shape[1], self.columns.shape[1]
        places = shuffled.view(np.int64)
        places += cells
        places += np.arange(count)[:, None] * shape[1] * self._cells
        return np.bincount(places.ravel(), minlength=np.prod(shape)).reshape(shape)


def _to_power_of_two(count: int) -> int:
    return (1 << (count - 1).bit_length()) - count


def _taken(held: Counts, wanted: Counts, rng: np.random.Generator) -> Counts:
    """How many come from each place on the last axis of `held`, when `wanted` in all are taken at random."""
    if held.shape[-1] == 1:
        return wanted[..., None]
    first, second = held[..., ::2], held[..., 1::2]
    from_pairs = _taken(first + second, wanted, rng)
    taken = np.empty(held.shape, int)
    taken[..., ::2] = rng.hypergeometric(first, second, from_pairs)
    taken[..., 1::2] = from_pairs - taken[..., ::2]
    return taken
