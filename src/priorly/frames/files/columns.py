"""A column of a file as numbers, times or text. Each choice is made from the whole column."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import polars as pl

from priorly.errors import InputError
from priorly.frames.cells import (
    GUARDED,
    NUMBER_LIKE,
    are_numbers,
    conventions,
    first_cells,
    is_number,
    number_cells,
    unmarked,
)
from priorly.frames.clocks import CLOCK_FORMS, from_numbers
from priorly.frames.dates import DATE_LIKE, parse_times
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.degrees import angles, are_angles, axis_of, in_degrees
from priorly.frames.files.grids import HEAD_ROWS, Grid
from priorly.frames.files.markers import are_gap_words, without_gap_words, without_markers
from priorly.frames.files.notations import (
    are_readings,
    without_footnote_marks,
    without_limit_signs,
    without_sds,
    without_unit,
)
from priorly.frames.rollovers import refuse_midnight
from priorly.frames.tables import MISSING, absent, parse_numbers, unpatterned

NO_LABEL = ("na", "n/a", "nan", "null", "#n/a")  # "none" and "-" may be a factor's levels
_CODE = r"^[+-]?(0\d|\d{16,})\d*$"  # leading zeros, or more digits than a float or a workbook holds
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}([eE][+-]?\d+)?")
_DRESSED_NUMBER = r"^\W*\d[\d.,]*\W*$"  # such as (2.5), <0.1 or 12%
_WORKBOOK_DATE = r"^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?$"


def _under_any_name(read: Callable[..., pl.Series]) -> Callable[..., pl.Series]:
    """A way to read a column that keeps its name, even one that Polars would take for a pattern."""

    @wraps(read)
    def named(self: "ColumnReader", cells: pl.Series, *options: Any, **keywords: Any) -> pl.Series:
        return read(self, unpatterned(cells), *options, **keywords).alias(cells.name)

    return named


def _called(cells: pl.Series) -> str:
    return f"column {cells.name.rstrip()!r}"


@dataclass(frozen=True)
class ColumnReader:
    """Columns of text are parsed. Those that have a type already, as Parquet's do, keep it where it serves."""

    grid: Grid
    spelling: Spelling
    wanted: Wanted = field(default_factory=Wanted)
    partial: bool = False  # whether the grid is only a part of the data

    @_under_any_name
    def numbers(self, cells: pl.Series) -> pl.Series:
        readings = self._without_markers(self._parsed(cells))
        return in_degrees(readings, cells.name.rstrip(), self.grid, self.wanted.geographic)

    def _without_markers(self, numbers: pl.Series) -> pl.Series:
        return without_markers(numbers, self.spelling, None if self.partial else self.grid.cells)

    def _parsed(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return _without_nan(cells) if cells.dtype.is_float() else cells
        parsed = self._plain_floats(cells)
        if parsed is not None:
            return _without_nan(parsed)
        axis = axis_of(cells.name.rstrip(), self.wanted.geographic)
        if are_angles(first_cells(cells), axis):
            return angles(without_gap_words(cells.str.strip_chars(), self.spelling), axis)
        if _has_words(cells):
            cells = self._without_notation(without_gap_words(cells.str.strip_chars(), self.spelling))
        plain = self._plain(cells)
        try:
            return parse_numbers(plain, _called(cells))
        except InputError as error:
            if error.row is None or re.search(r"\d", plain[error.row]):
                raise
            raise InputError(f"{error.cause}; if it marks a missing value, name it with --missing", error.row) from None

    def _plain_floats(self, cells: pl.Series) -> pl.Series | None:
        """Text as numbers, if it is plainly so and leaves no doubt that its points mark decimals."""
        parsed = None if self.spelling.decimal == "," else _all_as(cells, pl.Float64)
        return parsed if parsed is None or self.grid.separator == "," or not _may_have_thousands(cells) else None

    def _without_notation(self, cells: pl.Series) -> pl.Series:
        name = cells.name.rstrip()
        cells = without_footnote_marks(cells)
        cells = without_sds(cells) if name in self.grid.sds else cells
        return without_limit_signs(without_unit(cells), censored=not absent([name], self.wanted.censored))

    def times(self, cells: pl.Series) -> pl.Series:
        """Numbers, dates or times of one day, as the cells and any `--date-format` say."""
        times = self.times_as(cells, self.spelling.date_format)
        refuse_midnight(times, _called(cells))
        return times

    @_under_any_name
    def times_as(self, cells: pl.Series, form: str | None) -> pl.Series:
        """Numbers, dates or times of day, as the cells and this `--date-format` say."""
        name = _called(cells)
        formatted = form not in (None, "number", "serial", *CLOCK_FORMS)
        if not formatted and cells.dtype == pl.String:
            whole = _all_as(cells, pl.Int64)
            if whole is not None and not whole.has_nulls():
                cells = whole
            elif re.match(NUMBER_LIKE, cells[0] or "") and not re.match(DATE_LIKE, cells[0]):
                floats = self._plain_floats(cells)
                cells = self._plain(cells) if floats is None or floats.has_nulls() else floats
        # No format applies to a workbook's own dates.
        if formatted and not (self.grid.stored is not None and cells.str.contains(_WORKBOOK_DATE).all()):
            return parse_times(cells, name, form)
        times = cells if cells.dtype.is_numeric() else parse_times(cells, name)
        return from_numbers(times, name, form) if times.dtype.is_numeric() else times

    @_under_any_name
    def ids(self, cells: pl.Series) -> pl.Series:
        """Text, tidied but never taken for a number or a missing value."""
        if cells.dtype == pl.Duration:
            raise InputError(f"{_called(cells)} holds durations, where names are needed")
        text = cells.cast(pl.String)
        if cells.dtype.is_float():
            return text.str.strip_suffix(".0").replace("NaN", None)
        if not text.str.contains(r"^[^!-&(-~]|[^ -~]| $|^$").any():  # nothing to strip, unguard or normalise
            return text
        return self._unguarded(text.str.strip_chars().replace("", None)).str.normalize("NFC")

    def groups(self, cells: pl.Series) -> pl.Series:
        return self.ids(cells) if cells.dtype == pl.String else cells

    @_under_any_name
    def labels(self, cells: pl.Series) -> pl.Series:
        text = self.ids(cells)
        return text.set(text.str.to_lowercase().is_in(NO_LABEL).fill_null(False), None)

    @_under_any_name
    def either(self, cells: pl.Series) -> pl.Series:
        """Numbers if every cell is one and none is a code, and else labels."""
        return self._without_markers(self._numbers_or_labels(cells))

    def _numbers_or_labels(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells
        text = self.labels(cells)
        if not text.str.contains(NUMBER_LIKE).all() or text.str.contains(_CODE).any():
            return text
        plain = self._plain(text)
        readings = (_all_as(plain, kind) for kind in (pl.Int64, pl.Float64))
        return next((each for each in readings if each is not None), text)

    @_under_any_name
    def found(self, cells: pl.Series) -> pl.Series:
        """Numbers where most cells are, so that a word among them is refused; or else dates, or else labels."""
        if cells.dtype != pl.String:
            return self.numbers(cells) if cells.dtype.is_numeric() else cells
        if _all_as(cells, pl.Float64) is not None and not cells.str.contains(_CODE).any():
            return self.numbers(cells)
        text = self.labels(cells)
        has_sds = cells.name.rstrip() in (*self.grid.sds, *self.grid.sds.values())
        if not (has_sds or text.str.contains(r"\d").any()):
            return text
        filled = text.filter(~(text.str.to_lowercase().is_in(MISSING) | are_gap_words(text, self.spelling)))
        numbers = are_numbers(filled)
        if len(filled) and filled.str.contains(DATE_LIKE).all():
            with suppress(InputError):  # nobody asked for these dates
                return self.times(text)
        elif not numbers.all() and (has_sds or _has_notation(filled)):
            return self.numbers(cells)
        elif numbers.any() and not text.str.contains(_CODE).any():
            with_numbers = (numbers | filled.str.contains(_DRESSED_NUMBER)).sum()
            if 4 * with_numbers >= 3 * len(filled):
                return self.numbers(cells)
        return text

    @_under_any_name
    def unharmed(self, cells: pl.Series, typed: bool) -> pl.Series:
        """Text as it was. With `typed`, numbers and dates instead, where that changes no cell."""
        if cells.dtype != pl.String:
            return cells
        text = self._unguarded(cells).replace("", None)
        if not typed or text.null_count() == len(text):
            return text
        if text.str.contains(_WORKBOOK_DATE).all():
            timed = text.str.contains(":").any()
            dates = text.str.to_datetime("%F %T%.f", strict=False) if timed else text.str.to_date("%F", strict=False)
            return dates if dates.null_count() == text.null_count() else text
        with suppress(InputError):
            numbers = self._numbers_or_labels(text)
            if numbers.dtype.is_numeric() and (numbers.n_unique(), numbers.count()) == (text.n_unique(), text.count()):
                return numbers if not text.str.starts_with("+").any() else text
        return text

    def _plain(self, cells: pl.Series) -> pl.Series:
        """A column without thousands marks or decimal commas. Only a workbook's text has such, not its numbers."""
        names, kinds = self.grid.names, self.grid.stored
        name = cells.name.rstrip()
        stored = kinds[:, names.index(name)] if kinds is not None and name in names else None
        numbers = number_cells(cells if stored is None else cells.filter(~stored))
        fitting = conventions(numbers)
        decimal = self.spelling.decimal or self._decimal(numbers, fitting)
        if decimal not in fitting:
            self._refuse_misfit(cells, numbers, decimal)
            return cells
        plain = unmarked(cells, decimal, fitting[decimal])
        return plain if stored is None else cells.zip_with(stored, plain)

    def _decimal(self, numbers: pl.Series, fitting: dict[str, str]) -> str:
        """The decimal mark that a column shows. Where it fits either, as 1,234 does, the file must not gainsay it."""
        marked = numbers.filter(numbers.str.contains("[.,]"))
        if len(fitting) < 2 or marked.is_empty():
            return next(iter(fitting), ".")
        mark = "," if "," in marked[0] else "."
        semicolons = self.grid.separator == ";"
        shown = self._marks_shown()
        usual = semicolons if mark == "," else not semicolons or len(marked) == len(numbers) or shown == {"."}
        if usual and (shown <= {mark} or (mark == "." and self.grid.separator == ",")):
            return mark
        doubt = f"whose {'comma' if mark == ',' else 'point'} may mark decimals or thousands"
        raise InputError(f"{_called(numbers)} holds {marked[0]!r}, {doubt}; give the decimal mark with --decimal")

    def _marks_shown(self) -> set[str]:
        """The decimal mark of each of the file's columns that leaves no doubt."""
        heads = self.grid.cells.head(HEAD_ROWS).select(pl.col(pl.String))
        fitting = [conventions(number_cells(head)) for head in heads]
        return {mark for marks in fitting if len(marks) == 1 for mark in marks}

    def _refuse_misfit(self, cells: pl.Series, numbers: pl.Series, decimal: str) -> None:
        """A cell that is no number is reported later, with its row, unless it would pass for one."""
        commas, points = (numbers.filter(numbers.str.contains(mark, literal=True)) for mark in ",.")
        if len(points) and (decimal == "," or (len(commas) and are_numbers(numbers).all())):
            cause = "its decimal mark is a comma" if decimal == "," else f"also {commas[0]!r}; use one decimal mark"
            raise InputError(f"{_called(cells)} holds {points[0]!r}, but {cause}", cells.index_of(points[0]))

    def _unguarded(self, text: pl.Series) -> pl.Series:
        return text.str.replace(GUARDED, "$1") if self.grid.separator else text


def _has_notation(filled: pl.Series) -> bool:
    """Whether the column holds angles, or readings with units or the like."""
    head = first_cells(filled)
    if are_angles(head, axis_of(filled.name.rstrip())):
        return True
    return are_readings(head) and 4 * sum(map(is_number, head)) < 3 * len(head)


def _without_nan(numbers: pl.Series) -> pl.Series:
    return numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers


def _may_have_thousands(plain: pl.Series) -> bool:
    """Whether some of a column's plain numbers have points, and the first may all mark thousands, as in 1.234."""
    pointed = [cell for cell in plain.head(HEAD_ROWS).to_list() if cell and "." in cell]
    return all(map(_THOUSANDS.fullmatch, pointed)) and plain.str.contains(".", literal=True).any()


def _has_words(cells: pl.Series) -> bool:
    """Whether any cell is more than a number, and is not plainly missing."""
    words = cells.filter(~cells.str.contains(NUMBER_LIKE))
    return any(not some.str.strip_chars().str.to_lowercase().is_in(MISSING).all() for some in (words.head(), words))


def _all_as(cells: pl.Series, kind: type[pl.DataType]) -> pl.Series | None:
    """Text as numbers of this kind, if every cell that has any is plainly one."""
    parsed = cells.cast(kind, strict=False)
    return parsed if parsed.null_count() == cells.null_count() else None
