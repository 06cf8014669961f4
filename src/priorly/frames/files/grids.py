"""A file's cells as text, and where the table lies among them.

Above it is the header, perhaps under a title. Within it may be padding: blank rows, units, the header again, a footer.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from priorly.frames.cells import conventions, number_cells, unguarded, unmarked
from priorly.frames.files.asking import Wanted
from priorly.frames.tables import MISSING

HEAD_ROWS = 100  # the header is looked for this far down
Row = Sequence[str | None]

_VALUE = re.compile(r"(?i)[<>+\u2212-]?\s?([.,]?\d(?!/[a-z])|inf)|[a-z]{3,9}[ ,]+\d")  # how a number or a date starts
UNIT = re.compile(
    r"[(\[].*[)\]]|-|.{0,9}[/%°²³^].{0,9}|[nuµμmcdhkMG]?([gslLmAVWNJKCFTΩ]|Pa|Hz|mol|bar|Wh|rad)"
    r"|(?i:sec|min|h|hr|(second|minute|hour|day|year|count|unit|degree)s?|pp[mb]|deg ?[cf]?|rpm|dB|psi|ft|in|lbs?)"
    r"|(?i:volts?|amps?|amperes?|met(er|re)s?|deg[a-z_ ]{0,9}|yr|mo|dy|mn|nmi|utc|gmt|percent|unitless|arb"
    r"|[ymdhs]{2,4}([-/: ][ymdhs]{2,4})+)"
    r"|TS|RN|Avg|Smp|Tot|Min|Max|Std|WVc"  # how a logger stamps and sums up its readings
)
_RECIPROCAL = re.compile(r"(1|10\^\S+|1e-?\d+) ?[/ ][^\W\d].*|10\^\S+")  # units that start as numbers do
_FIGURES = r"^[\d\s.,:/eETZ+-]+$"
_WIDTH = re.compile(r"\d{0,3}[sdn]")  # of a column of text, dates or numbers, in the RDB format
_RULE = re.compile(r":?[-=_]{3,}:?")
COMMENT = re.compile(r"^\s*(#+(?!N/A|[0-9]|[0-9a-fA-F]{6}\b)|%+(?=\s|$))")
_COMMENT_AMONG_ROWS = r"^##?(\s|$)"  # more marks are a spreadsheet's narrow cell
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|mean|average|avg)\W*")
_SAMPLE_ROWS, _LONGEST_FOOTER, MOST_UNDER = 20, 3, 3


@dataclass(frozen=True)
class Grid:
    """The cells below a header."""

    names: list[str]  # blank for a column that has none
    cells: pl.DataFrame
    places: pl.Series  # the number by which the file knows each row
    place: str = "row"  # what the file calls a row
    separator: str | None = None  # of a text file
    stored: pl.DataFrame | None = None  # which cells a workbook stores as numbers, not as text
    may_have_padding: bool = True  # whether rows of units, totals or nothing can lie among the data
    header: Sequence[str] = ()  # the names as the file has them, if some were changed
    sds: Mapping[str, str] = field(default_factory=dict)  # for cells like 1.5±0.1, the column added for their sds

    def column(self, name: str) -> pl.Series:
        """The cells under a name that is spelt as in `names`. The series itself does not bear that name."""
        return self.cells[:, self.names.index(name)]

    def rows(self, kept: slice | pl.Series) -> "Grid":
        """The rows of this slice, or at these places."""
        stored = None if self.stored is None else self.stored[kept]
        return replace(self, cells=self.cells[kept], places=self.places[kept], stored=stored)

    def without(self, dropped: pl.Series) -> "Grid":
        """Without the rows at which `dropped` is true."""
        return self.rows((~dropped).arg_true()) if dropped.any() else self

    def timed(self) -> "Grid":
        """The rows that are meant to have a time. In a table, all are."""
        return self


def header_names(row: Row) -> list[str]:
    names = [unguarded(" ".join((cell or "").splitlines()).strip()) for cell in row]
    return [re.sub(r"^(#+ |%  ) *", "", names[0]), *names[1:]] if names else []  # as NumPy writes a header


def is_value(cell: str) -> bool:
    """Whether a cell starts as a number or a date does, and is no unit such as 1/s."""
    return bool(_VALUE.match(cell.strip())) and not _RECIPROCAL.fullmatch(cell.strip())


def without_padding(grid: Grid, wanted: Wanted) -> Grid:
    blank = _blank(grid.cells)
    readings = len([*wanted.numbers, *wanted.labels, *wanted.optional, *wanted.found]) or int(wanted.others)
    # Without a time each row is a step, so a blank one is a missing reading if the file has only readings.
    if wanted.time is None and sum(map(bool, grid.names)) - len(grid.sds) <= readings:
        blank = blank.cum_min(reverse=True) | blank.cum_min()
    grid = grid.without(blank)
    grid = grid.without(_comments(grid))
    headers = _again(grid, grid.header or grid.names)
    grid, restarts = grid.without(headers), headers.any()
    for passed in range(MOST_UNDER):
        head = grid.cells.head(_SAMPLE_ROWS).cast(pl.String)
        if len(head) < 2 or not _is_under_header(head, timed=wanted.time is not None, first=not passed):
            break
        grid = grid.rows(slice(1, None))
        grid = grid.without(_again(grid, [(cell or "").strip() for cell in head.row(0)])) if restarts else grid
    for count in range(min(_LONGEST_FOOTER, len(grid.cells) - 2), 0, -1):
        if all(_is_footer(row, grid.cells[:-count]) for row in grid.cells.tail(count).cast(pl.String).rows()):
            return grid.rows(slice(-count))
    return grid


def _blank(cells: pl.DataFrame) -> pl.Series:
    blank = pl.repeat(True, len(cells), eager=True)
    for column in sorted(cells, key=lambda column: column.dtype == pl.String):
        if blank.any():  # in a clean file the first column settles it
            blank &= column.str.strip_chars().fill_null("") == "" if column.dtype == pl.String else column.is_null()
    return blank


def _comments(grid: Grid) -> pl.Series:
    """Comments among the data, unless the first column is text, in which a name may start as they do."""
    first = grid.cells[:, 0]
    if first.dtype != pl.String or not first.str.starts_with("#").any():
        return pl.Series([False])
    comments = first.str.contains(_COMMENT_AMONG_ROWS).fill_null(False)
    others = first.filter(~comments).head(HEAD_ROWS)
    return comments & (2 * others.str.contains(_FIGURES).sum() > len(others))


def is_remark(first: str) -> bool:
    """Whether a row that has this cell in a first column of numbers or dates is a comment or a total."""
    return not first[:1].isdigit() and bool(re.match(_COMMENT_AMONG_ROWS, first) or _TOTAL.fullmatch(first.strip()))


def _again(grid: Grid, row: Sequence[str]) -> pl.Series:
    """Where this row comes again. Loggers write the header at each restart, and so it is where files were joined."""
    possible = sum(map(bool, grid.names)) > 1 and any(row) and set(grid.cells.dtypes) == {pl.String()}
    same = pl.repeat(possible, len(grid.cells), eager=True)
    for name, column in zip(row, grid.cells, strict=False):
        if name and same.any():
            same &= column.str.contains(name, literal=True).fill_null(False)
            same = same & (column.str.strip_chars(" \ufeff") == name).fill_null(False) if same.any() else same
    return same


def _is_under_header(head: pl.DataFrame, timed: bool, first: bool) -> bool:
    """Whether the first of these rows belongs to the header. Only the `first` under it may have unheard-of units."""
    may_be_units = first or timed or any(UNIT.fullmatch((cell or "").strip()) for cell in head.row(0))
    return is_ruling(head.row(0)) or _outnumbers_values(head) or (may_be_units and _is_units(head, timed))


def is_ruling(row: Row) -> bool:
    """Whether a row gives its columns' widths, or rules them off."""
    cells = [(cell or "").strip() for cell in row]
    are_widths = all(map(_WIDTH.fullmatch, cells)) and len({cell[-1] for cell in cells}) > 1
    return (are_widths and any(len(cell) > 1 for cell in cells)) or (
        len(cells) > 1 and all(map(_RULE.fullmatch, cells))
    )


def _holds_values(cells: Iterable[str | None]) -> bool:
    filled = [cell.strip() for cell in cells if cell and cell.strip().lower() not in MISSING]
    return 2 * sum(bool(_VALUE.match(cell)) for cell in filled) > len(filled)


def _is_units(head: pl.DataFrame, timed: bool) -> bool:
    """Whether the first row has words over the numbers and dates, and is no row of data with bad readings."""
    over_values, over_text = [], []
    for first, *rest in head:
        cell = (first or "").strip()
        if is_value(cell) and any(rest):
            return False
        if _holds_values(rest):
            over_values += [cell] if cell == "-" or cell.lower() not in MISSING else []
        elif cell in rest and cell.lower() not in MISSING:
            return False
        elif any(rest):
            over_text.append(cell)
    if not over_values:
        return False
    unlabelled = not any(cell.lower() not in MISSING and not UNIT.fullmatch(cell) for cell in over_text)
    if set(over_values) == {"-"}:  # it may as well be a row of missing readings
        return timed or (unlabelled and head.width > 1)
    known = all(map(UNIT.fullmatch, over_values))
    return timed or known or (unlabelled and len(over_values) + len(over_text) > 1)


def _outnumbers_values(head: pl.DataFrame) -> bool:
    """Whether the first column is of values but for the first row, which has words in most such columns."""
    tops = [(first or "").strip() if any(rest) and _holds_values(rest) else None for first, *rest in head]
    if tops[0] is None or _VALUE.match(tops[0]):
        return False
    filled = [cell for cell in tops if cell and cell.lower() not in MISSING]
    words = sum(not is_value(cell) for cell in filled)
    return words > max(len(filled) - words, 1) or (words == len(filled) == 1 and not tops[0])


def _is_footer(row: Row, above: pl.DataFrame) -> bool:
    """Whether a row is a comment, or is called a total and is one: it has no figures, or a column's sum or mean."""
    filled = [(cell.strip(), column) for cell, column in zip(row, above, strict=True) if cell and cell.strip()]
    if len(filled) == 1 < len(row) and re.match("# |```", filled[0][0]):
        return True
    if not filled or not _TOTAL.fullmatch(filled[0][0]):
        return False
    (_, labels), *figures = filled
    return not figures or _holds_values(labels.head(_SAMPLE_ROWS).to_list()) or any(_sums_up(*pair) for pair in figures)


def _sums_up(cell: str, column: pl.Series) -> bool:
    cells = pl.concat([column.cast(pl.String), pl.Series([cell])])
    for marks in conventions(number_cells(cells)).items() or [(",", " ")]:
        plain = unmarked(cells, *marks)
        values, decimals = plain.cast(float, strict=False), len(plain[-1].partition(".")[2])
        figure, total, count = values[-1], values[:-1].sum(), values[:-1].count()
        if figure is None or not count:
            continue
        near = 0.51 * 10.0**-decimals if decimals else 0.0  # a mean is shown rounded
        if math.isclose(figure, total) or math.isclose(figure, total / count, abs_tol=near):
            return True
    return False
