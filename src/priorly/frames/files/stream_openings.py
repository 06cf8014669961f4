"""A stream's lines up to its first row of data. The table is found among them as it is in a file."""

import re
from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from priorly.errors import InputError, unknown
from priorly.frames.cells import NUMBER_LIKE
from priorly.frames.dates import DATE_LIKE
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.delimited import OPENING, SEPARATORS, TextLayout, text_layout
from priorly.frames.files.grids import MOST_UNDER, Grid, is_ruling, is_value, without_padding
from priorly.frames.files.layouts import LAYOUT_ROWS, RUN
from priorly.frames.files.naming import NO_NAMES, by_number
from priorly.frames.files.stream_rows import LONGEST_LINE, RowReader, splitter
from priorly.frames.notices import say
from priorly.frames.part_names import in_columns
from priorly.frames.tables import absent

_LONGEST_OPENING = 4 * LONGEST_LINE  # characters
_COPIES = 6  # of the latest row, which stand for those to come, and outnumber any rows of units


class Opening:
    """Holds a stream's first lines, and finds their layout afresh as each comes."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self.lines: list[str] = []
        self._length = self._uncommented = 0
        self._run = 0  # the latest lines in a row that look like data
        self._table: TextLayout | None = None

    def add(self, line: str) -> bool:
        """Hold a line. Return whether it may have changed the layout, as a comment or a blank one does not."""
        line = line.removeprefix("\ufeff")
        self.lines.append(line)
        self._length += len(line) + 1
        self._table = None
        if OPENING.match(line) or len(self.lines) < (self._spelling.header or 0):
            return False
        self._uncommented += 1
        self._run = self._run + 1 if _is_data(line) else 0
        return True

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.lines))

    @property
    def is_overdue(self) -> bool:
        """Whether a header should have come by now."""
        return self._run >= RUN or self._uncommented >= LAYOUT_ROWS or self._length > _LONGEST_OPENING

    def table(self, wanted: Wanted) -> TextLayout:
        if self._table is None:
            copies = self.lines[-1:] * _COPIES if self._run else []
            lines = (line + "\n" for line in [*self.lines, *copies])
            self._table = text_layout(lines, _asked(wanted), self._spelling.header)
        if self._table is None:
            raise InputError("the stream has no rows")
        return self._table

    def reader(self, wanted: Wanted) -> RowReader | None:
        """The reader of the rows, if the table has every column that is needed."""
        table = self.table(wanted)
        names = table.layout.names
        names = by_number(names if any(names) else [str(k + 1) for k in range(len(names))], _asked(wanted), names)
        return RowReader(names, table, wanted, self._spelling) if _suffice(names, wanted) else None

    def first_row(self, reader: RowReader, wanted: Wanted, has_ended: bool) -> int | None:
        """The place among the lines at which the data begin, or None while the latest may still be of units."""
        table = self.table(wanted)
        places = [number - 1 for number in table.numbers[table.layout.start :] if number <= len(self.lines)]
        rows = [_cells_if_any(self.lines[place], table, len(reader.names)) for place in places]
        if not rows:
            return None
        figures = [rows[-1][place] or "" for place in reader.places_of_figures]
        is_like_data = self._run or table.layout.header is not None
        if is_like_data and any(map(is_value, figures)) and not is_ruling(rows[-1]):
            rows, places = rows + rows[-1:] * _COPIES, places + places[-1:] * _COPIES
        elif figures and not has_ended and len(rows) <= MOST_UNDER:
            return None
        cells = pl.DataFrame(rows, {f"column_{k}": pl.String for k in range(len(reader.names))}, orient="row")
        kept = without_padding(Grid(reader.names, cells, pl.Series(places), header=table.layout.names), wanted).places
        if kept.is_empty():
            return None
        if not any(table.layout.names):
            say(NO_NAMES)
        return int(kept[0])

    def heading(self, wanted: Wanted, first: int) -> set[str]:
        """The lines from the header to the `first` row, such as units."""
        table = self.table(wanted)
        top = first if table.layout.header is None else table.numbers[table.layout.header] - 1
        return set(filter(str.strip, self.lines[top:first]))

    def refusal(self, wanted: Wanted) -> InputError:
        """The error for a stream whose table lacks a column."""
        names = [name for name in self.table(wanted).layout.names if name]
        lacking = absent(in_columns([*wanted.names, *wanted.optional], names), names)[0]
        if not names:
            return InputError(f"there is no column {lacking!r}; no row names the columns, so give them by number")
        return unknown("column", lacking, names)


def header_reader(line: str, wanted: Wanted, spelling: Spelling) -> RowReader | None:
    """The reader of the rows under this line, if it is a header with separators and every column that is needed."""
    table = text_layout([line.removeprefix("\ufeff")], _asked(wanted), header=1)
    if table is None or table.is_spaced or not _suffice(table.layout.names, wanted):
        return None
    return RowReader(table.layout.names, table, wanted, spelling)


def column_names(lines: Iterable[str], wanted: Wanted, spelling: Spelling) -> list[str]:
    """The names in a stream's header. Its lines are taken up to the first that looks like data."""
    opening = Opening(spelling)
    for line in lines:
        if (opening.add(line) and _is_data(line)) or opening.is_overdue:
            break
    return opening.table(wanted).layout.names


def _asked(wanted: Wanted) -> list[str]:
    return in_columns([*wanted.names, *wanted.optional])


def _suffice(names: list[str], wanted: Wanted) -> bool:
    asked = [*wanted.names, *wanted.optional]
    return not absent(in_columns(wanted.names, names), names) and absent(asked, names) != asked


def _is_data(line: str) -> bool:
    """Whether most of a line's cells are numbers or dates, as a title's are not."""
    cells = re.split(rf"[{SEPARATORS} ]+", line.strip())
    return 2 * sum(bool(re.match(NUMBER_LIKE, cell) or re.match(DATE_LIKE, cell)) for cell in cells) > len(cells)


def _cells_if_any(line: str, table: TextLayout, width: int) -> list[str | None]:
    """A cell for each column. A line that cannot be split stands for a row of data, so that it is reported."""
    with suppress(InputError):
        cells = [cell or None for cell in splitter(table)(line)]
        return [*cells, *[None] * width][:width]
    may_be_units = table.is_spaced and not _is_data(line)  # which are seldom one to a column
    return [None if may_be_units else "0"] * width
