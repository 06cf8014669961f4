"""A file's cells as text, and the search for the row that names them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_high
from typing import Any

import polars as pl

from priorly.frames.cells import unguarded
from priorly.frames.tables import plain_name

HEAD_ROWS = 100  # the header is looked for this far down
Row = Sequence[str | None]


@dataclass(frozen=True)
class Grid:
    """The cells below a header."""

    names: list[str]  # blank for a column that has none
    cells: pl.DataFrame
    places: pl.Series  # the number by which the file knows each row
    place: str = "row"  # what the file calls a row
    separator: str | None = None  # of a text file
    stored: pl.DataFrame | None = None  # which cells a workbook stores as numbers, not as text

    def rows(self, kept: slice | pl.Series) -> "Grid":
        def taken(part: Any) -> Any:
            return None if part is None else part[kept] if isinstance(kept, slice) else part.filter(kept)

        return replace(self, cells=taken(self.cells), places=taken(self.places), stored=taken(self.stored))

    def stored_numbers(self, name: str) -> pl.Series | None:
        return self.stored[:, self.names.index(name)] if self.stored is not None and name in self.names else None


def header_names(row: Row) -> list[str]:
    return [unguarded(" ".join((cell or "").splitlines()).strip()) for cell in row]


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> tuple[tuple[int, ...], int]:
    """The best header's score, which starts with the number of wanted names that it has, and its row.

    Failing names, a header is the first row that has as many words as the table has columns.
    """
    extents = [max((k + 1 for k, cell in enumerate(row) if cell and cell.strip()), default=0) for row in rows]
    filled = [k for k, extent in enumerate(extents) if extent]
    if not filled:
        return (0,), 0
    width, longest = median_high(extents[k] for k in filled), max(map(len, rows))

    def score(k: int, below: int) -> tuple[int, ...]:
        names = {plain_name(name) for name in header_names(rows[k])}
        words = sum(bool(re.match(r"[\W_]*[^\W\d_]", name)) for name in names)
        found = sum(plain_name(name) in names for name in wanted)
        table = len(rows[k]) > 1 and len(rows[below]) > 1
        spaced = width == 1 and below > k + 1  # only a gap tells a title from the name of a lone column
        return found, table, min(words, width), min(extents[k], width), not spaced, -k, len(rows[k]) == longest

    return max((score(k, below), k) for k, below in zip(filled, [*filled[1:], filled[-1]], strict=True))
