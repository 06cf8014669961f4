"""How cells are spelt in the files that people save."""

import re
from collections.abc import Sequence

import polars as pl

from priorly.errors import InputError
from priorly.frames.tables import MISSING

# A spreadsheet would run text that starts like this. An apostrophe in front keeps it text, and is taken off on reading.
FORMULA = r"^('*(?:[=@\t\r]|[+-][\s\S]))"
GUARDED = "^'" + FORMULA[1:]
_SPACES = " \u00a0\u202f'"
NUMBER_LIKE = rf"^\s*[+-]?[.,]?\d[\d.,{_SPACES}]*([eE][+-]?\d+)?\s*$"
_VALUE = r"(?i)[+-]?(\.?\d(?!/[a-z])|inf)|[a-z]{3,9} \d"  # the start of a number or a date
_CONVENTIONS = ((".", _SPACES), (",", _SPACES), (",", "."), (".", ","))  # the decimal mark, and the thousands marks


def unguarded(text: str) -> str:
    return re.sub(GUARDED, r"\1", text)


def guarded(text: pl.Series) -> pl.Series:
    """Text as it is safe to write to a CSV file. Text that spells a number is no formula."""
    return text.zip_with(text.cast(float, strict=False).is_finite().fill_null(False), text.str.replace(FORMULA, "'$1"))


def is_units(rows: Sequence[Sequence[str | None]], timed: bool) -> bool:
    """Whether the first of the rows under a header holds units: words, over columns that have numbers or dates.

    Where rows need no time, a lone bare word may be a bad reading.
    """
    if len(rows) < 2:
        return False
    columns = [[(cell or "").strip() for cell in column] for column in zip(*rows, strict=True)]
    columns = [column for column in columns if column[0].lower() not in MISSING]
    if any(re.match(_VALUE, first) for first, *_ in columns):
        return False
    units = [
        first
        for first, *rest in columns
        if 2 * sum(bool(re.match(_VALUE, cell)) for cell in rest) > sum(map(bool, rest))
    ]
    bracketed = [first[0] + first[-1] in ("()", "[]") for first, *_ in columns]
    return bool(units) and (timed or len(units) > 1 or all(bracketed))


def as_plain_numbers(cells: pl.Series, decimal: str | None, separator: str | None) -> pl.Series:
    """A column without thousands marks or decimal commas, where the column as a whole shows which is which."""
    if decimal != "," and cells.cast(float, strict=False).null_count() == cells.null_count():
        return cells
    marked = cells.filter(cells.str.contains(NUMBER_LIKE)).unique(maintain_order=True)
    allowed = [marks for marks in _CONVENTIONS if decimal in (None, marks[0])]
    fitting = [marks for marks in allowed if marked.str.contains(_spelling(*marks)).all()]
    if not fitting:
        return cells  # the cell that is no number is reported with its row
    readings = [_unmarked(marked, *marks).cast(float) for marks in fitting]
    if separator != ";" and marked.str.contains(",").any() and not all(readings[0].equals(other) for other in readings):
        example = marked.filter(marked.str.contains(","))[0]
        raise InputError(
            f"column {cells.name!r} holds {example!r}, whose comma may mark decimals or thousands; "
            "give the decimal mark with --decimal"
        )
    return cells.zip_with(~cells.str.contains(NUMBER_LIKE), _unmarked(cells, *fitting[0]))


def _spelling(decimal: str, thousands: str) -> str:
    return rf"^\s*[+-]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?\s*$"


def _unmarked(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    return cells.str.strip_chars().str.replace_all(f"[{thousands}]", "").str.replace(decimal, ".", literal=True)
