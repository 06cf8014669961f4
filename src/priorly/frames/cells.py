"""How cells are spelt in the files that people save."""

import re
from collections.abc import Sequence

import polars as pl

from priorly.errors import InputError
from priorly.frames.tables import MISSING

# A spreadsheet would run text that starts like this. An apostrophe in front keeps it text, and is taken off on reading.
FORMULA = r"^('*(?:[=@\t\r]|[+-][\s\S]))"
GUARDED = "^'" + FORMULA[1:]
_DECIMAL_COMMA, _THOUSANDS = r"^\s*[+-]?\d*,\d+(?:[eE][+-]?\d+)?\s*$", r"^\s*[+-]?[1-9]\d{0,2},\d{3}\s*$"


def unguarded(text: str) -> str:
    return re.sub(GUARDED, r"\1", text)


def guarded(text: pl.Series) -> pl.Series:
    """Text as it is safe to write to a CSV file. Text that spells a number is no formula."""
    return text.zip_with(text.cast(float, strict=False).is_finite().fill_null(False), text.str.replace(FORMULA, "'$1"))


def is_units(row: Sequence[str | None]) -> bool:
    """Whether the row under a header holds units. A lone bare word is not taken for one: it may be a bad reading."""
    cells = [cell.strip() for cell in row if cell and cell.strip().lower() not in MISSING]
    if any(re.match(r"(?i)[+-]?(\.?\d(?!/[a-z])|inf)|[a-z]{3,9} \d", cell) for cell in cells):
        return False
    return len(cells) > 1 or any(cell[0] + cell[-1] in ("()", "[]") for cell in cells)


def as_plain_numbers(cells: pl.Series, name: str, separator: str | None) -> pl.Series:
    """A column with its decimal commas turned into points, if the column as a whole shows that they are such."""
    if not cells.str.contains(",", literal=True).any():
        return cells
    commas = cells.filter(cells.str.contains(_DECIMAL_COMMA))
    if commas.is_empty():
        return cells
    pointed = cells.filter(cells.str.contains(".", literal=True))
    if len(pointed):
        raise InputError(
            f"column {name!r} holds both {commas[0]!r} and {pointed[0]!r}; use one decimal mark and no thousands marks"
        )
    if separator != ";" and commas.str.contains(_THOUSANDS).all():
        raise InputError(
            f"column {name!r} holds {commas[0]!r}, whose comma may mark decimals or thousands; save it without"
        )
    return cells.zip_with(~cells.str.contains(_DECIMAL_COMMA), cells.str.replace(",", ".", literal=True))
