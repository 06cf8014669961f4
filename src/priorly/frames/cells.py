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
_MARKED = rf"^\s*[+-]?[\d.,][\d.,{_SPACES}]*([eE][+-]?\d+)?\s*$"
_CONVENTIONS = ((".", _SPACES), (",", _SPACES), (",", "."), (".", ","))  # the decimal mark, and the thousands marks


def unguarded(text: str) -> str:
    return re.sub(GUARDED, r"\1", text)


def guarded(text: pl.Series) -> pl.Series:
    """Text as it is safe to write to a CSV file. Text that spells a number is no formula."""
    return text.zip_with(text.cast(float, strict=False).is_finite().fill_null(False), text.str.replace(FORMULA, "'$1"))


def is_units(row: Sequence[str | None], timed: bool) -> bool:
    """Whether the row under a header holds units. Where rows need no time, a lone bare word may be a bad reading."""
    cells = [cell.strip() for cell in row if cell and cell.strip().lower() not in MISSING]
    if any(re.match(r"(?i)[+-]?(\.?\d(?!/[a-z])|inf)|[a-z]{3,9} \d", cell) for cell in cells):
        return False
    return len(cells) > 1 - timed or any(cell[0] + cell[-1] in ("()", "[]") for cell in cells)


def as_plain_numbers(cells: pl.Series, name: str, separator: str | None) -> pl.Series:
    """A column without thousands marks or decimal commas, where the column as a whole shows which is which."""
    if cells.cast(float, strict=False).null_count() == cells.null_count():
        return cells
    marked = cells.filter(cells.str.contains(_MARKED)).unique(maintain_order=True)
    fitting = [marks for marks in _CONVENTIONS if marked.str.contains(_spelling(*marks)).all()]
    if not fitting or not marked.str.contains(r"\d").all():
        return cells  # the cell that is no number is reported with its row
    readings = [_unmarked(marked, *marks).cast(float) for marks in fitting]
    if separator != ";" and marked.str.contains(",").any() and not all(readings[0].equals(other) for other in readings):
        example = marked.filter(marked.str.contains(","))[0]
        raise InputError(
            f"column {name!r} holds {example!r}, whose comma may mark decimals or thousands; save it without"
        )
    return cells.zip_with(~cells.str.contains(_MARKED), _unmarked(cells, *fitting[0]))


def _spelling(decimal: str, thousands: str) -> str:
    return rf"^\s*[+-]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?\s*$"


def _unmarked(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    return cells.str.strip_chars().str.replace_all(f"[{thousands}]", "").str.replace(decimal, ".", literal=True)
