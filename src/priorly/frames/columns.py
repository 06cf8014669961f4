"""A column of a file as numbers, times or text. Each choice is made from the whole column."""

from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from priorly.errors import InputError
from priorly.frames.asking import Spelling
from priorly.frames.cells import GUARDED, NUMBER_LIKE, as_plain_numbers
from priorly.frames.dates import DATE_LIKE, parse_times
from priorly.frames.tables import MISSING, parse_numbers

_NO_LABEL = ("na", "n/a", "nan", "null", "#n/a")  # "none" and "-" may be a factor's levels
_CODE = r"^[+-]?(0\d|\d{16,}$)"  # leading zeros, or more digits than a float or a workbook holds


@dataclass(frozen=True)
class ColumnReader:
    """Columns of text are parsed. Those that have a type already, as Parquet's do, keep it where it serves."""

    spelling: Spelling
    separator: str | None = None  # of a text file

    def numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells
        return parse_numbers(self._plain(cells), f"column {cells.name!r}")

    def times(self, cells: pl.Series) -> pl.Series:
        form = self.spelling.date_format
        if cells.dtype == pl.String and form in (None, "serial"):
            cells = self._plain(cells)
        if cells.dtype.is_numeric() and form is None:
            return cells
        return parse_times(cells, f"column {cells.name!r}", form).alias(cells.name)

    def ids(self, cells: pl.Series) -> pl.Series:
        text = cells.cast(pl.String) if not (cells.dtype.is_nested() or cells.dtype == pl.Duration) else None
        if text is None:
            raise InputError(f"column {cells.name!r} holds {cells.dtype} values, where names are needed")
        if cells.dtype.is_float():
            return text.str.strip_suffix(".0").replace("NaN", None)
        return self._unguarded(text.str.strip_chars().replace("", None))

    def labels(self, cells: pl.Series) -> pl.Series:
        text = self.ids(cells)
        return text.set(text.str.to_lowercase().is_in(_NO_LABEL).fill_null(False), None)

    def either(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells
        text = self.labels(cells)
        if not text.str.contains(NUMBER_LIKE).all() or text.str.contains(_CODE).any():
            return text
        plain = self._plain(text)
        for kind in pl.Int64, pl.Float64:
            if (parsed := plain.cast(kind, strict=False)).null_count() == text.null_count():
                return parsed
        return text

    def found(self, cells: pl.Series) -> pl.Series:
        """Numbers where most cells are, so that a word among them is refused; or else dates, or else labels."""
        if cells.dtype != pl.String:
            return cells
        text = self.labels(cells)
        filled = text.filter(~text.str.to_lowercase().is_in(MISSING))
        if filled.str.contains(DATE_LIKE).all() and len(filled):
            with suppress(InputError):  # nobody asked for these dates
                return self.times(text)
        elif 4 * filled.str.contains(NUMBER_LIKE).sum() > 3 * len(filled) and not text.str.contains(_CODE).any():
            return self.numbers(cells)
        return text

    def unharmed(self, cells: pl.Series, typed: bool) -> pl.Series:
        """Text as it was. With `typed`, numbers and dates instead, where that changes no cell."""
        if cells.dtype != pl.String:
            return cells
        text = self._unguarded(cells)
        if typed:
            with suppress(InputError):
                if text.str.contains(r"^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?$").all():
                    return parse_times(text, text.name).alias(text.name)
                numbers = self.either(text)
                spelt = numbers.cast(pl.String).str.strip_suffix(".0")
                if spelt.equals(self._plain(text).str.strip_suffix(".0")) and numbers.n_unique() == text.n_unique():
                    return numbers
        return text

    def _plain(self, cells: pl.Series) -> pl.Series:
        return as_plain_numbers(cells, self.spelling.decimal, self.separator)

    def _unguarded(self, text: pl.Series) -> pl.Series:
        return text.str.replace(GUARDED, "$1") if self.separator else text
