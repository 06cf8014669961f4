"""How numbers and guarded text are spelt in the files that people save."""

import re
from itertools import starmap

import polars as pl

from priorly.frames.tables import MISSING, unpatterned

# A spreadsheet would run text that starts like this. An apostrophe in front keeps it text, and is taken off on reading.
FORMULA = r"^('*(?:[=@\t\r]|[+-][\s\S]))"
GUARDED = "^'" + FORMULA[1:]
_SIGNED_NUMBER = r"^[+-][.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?$"
_SPACES = " \u00a0\u202f\u2009'\u2019"
NUMBER_LIKE = rf"^\s*[+\u2212-]?[.,]?[0-9][0-9.,{_SPACES}]*([eE][+-]?[0-9]+)?\s*$"
NO_READING = r"^(\*+|-{3,}|MM?)$"  # as agencies mark a gap among numbers
_NO_READING = re.compile(NO_READING)
_LOOKED_AT = 200
_CONVENTIONS = ((".", _SPACES), (",", _SPACES), (",", "."), (".", ","))  # the decimal mark, and the thousands marks


def unguarded(text: str) -> str:
    return re.sub(GUARDED, r"\1", text) if text.startswith("'") else text


def guard(text: str) -> str:
    """`guarded`, for one cell."""
    return text if text.isalnum() or re.match(_SIGNED_NUMBER, text) else re.sub(FORMULA, r"'\1", text)


def guarded(text: pl.Series) -> pl.Series:
    """Text as it is safe to write to a CSV file. Text that spells a number is no formula."""
    cells = unpatterned(text)
    safe = cells.str.contains(_SIGNED_NUMBER)
    return cells.zip_with(safe.fill_null(False), cells.str.replace(FORMULA, "'$1")).alias(text.name)


def first_cells(cells: pl.Series) -> list[str]:
    """The first that are not missing, by which to judge how a column is spelt."""
    head = (cells.drop_nulls() if cells.has_nulls() else cells).head(_LOOKED_AT).to_list()
    return [cell for cell in map(str.strip, head) if cell.lower() not in MISSING and not _NO_READING.match(cell)]


def number_cells(cells: pl.Series) -> pl.Series:
    """The different cells that may spell numbers."""
    return cells.filter(cells.str.contains(NUMBER_LIKE)).unique(maintain_order=True)


def are_numbers(cells: pl.Series) -> pl.Series:
    """Which cells spell a number, each under any convention."""
    return cells.str.contains(NUMBER_LIKE) & cells.str.contains(_ANY_SPELLING.pattern)


def is_number(cell: str) -> bool:
    """`are_numbers`, for one cell."""
    return bool(_NUMBER_LIKE.match(cell) and _ANY_SPELLING.match(cell))


def conventions(numbers: pl.Series) -> dict[str, str]:
    """Each decimal mark under which all these cells are numbers, with the thousands marks that go with it."""
    fitting = [marks for marks in _CONVENTIONS if numbers.str.contains(_spelling(*marks)).all()]
    return {decimal: next(marks for mark, marks in fitting if mark == decimal) for decimal, _ in fitting}


def _spelling(decimal: str, thousands: str) -> str:
    return rf"^\s*[+\u2212-]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?\s*$"


_NUMBER_LIKE, _ANY_SPELLING = re.compile(NUMBER_LIKE), re.compile("|".join(starmap(_spelling, _CONVENTIONS)))


def unmarked(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    """Numbers as a program writes them. Other cells stay as they are."""
    bare = cells.str.strip_chars().str.replace_all(f"[{thousands}]", "")
    return bare.str.replace_many([decimal, "\u2212"], [".", "-"]).zip_with(cells.str.contains(NUMBER_LIKE), cells)
