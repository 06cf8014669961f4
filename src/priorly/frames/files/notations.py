"""What is written around a number: a unit, a footnote's mark, the `<` of a limit, or `±` and an sd."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from priorly.errors import InputError
from priorly.frames.cells import first_cells, is_number
from priorly.frames.files.grids import HEAD_ROWS, UNIT, Grid
from priorly.frames.notices import say
from priorly.frames.tables import absent

BELOW, ABOVE = r"^\s*[<≤]", r"^\s*[>≥]"
_LIMIT_SIGNS, _FOOTNOTE_MARKS = "<>≤≥= ", "*#"
_PLUS_MINUS = r"\s*(?:±|\+/?-)\s*"
_NUMBER = r"[+\u2212-]?[.,]?[0-9](?:[0-9.,]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?"
_UNIT = r"(?:[^\W\d_]|[°%‰℃])(?:[^\W\d_]|[°%/·^²³⁻¹ .-]|[123]){0,15}"
_WITH_UNIT = rf"^[{_LIMIT_SIGNS}]*{_NUMBER}\s*({_UNIT})$"
_WITH_SD = rf"^\s*{_NUMBER}\s*(?:{_UNIT})?{_PLUS_MINUS}({_NUMBER}.*)$"
_NOTATED = re.compile(rf"[{_LIMIT_SIGNS}]*({_NUMBER})\s*(?:{_UNIT})?(?:{_PLUS_MINUS}[\d.].*)?[{_FOOTNOTE_MARKS}]*")
_NEEDS_NO_UNIT = r"^(0|-99[9.,]*0*)$"  # zero, or a marker
_MOST_LEVELS = 12  # of a factor such as 5 mg, 10 mg and 20 mg


def number_in(cell: str) -> str | None:
    """The number that a cell spells, with or without notation."""
    if is_number(cell):
        return cell
    found = _NOTATED.fullmatch(cell.strip())
    return found[1] if found and is_number(found[1]) else None


def previewed(head: pl.Series) -> pl.Series:
    """A column's first cells without their notation, if it holds readings, so that it can be known for numbers."""
    cells = first_cells(head) if head.dtype == pl.String else []
    if not cells or not (all(map(is_number, cells)) or are_readings(cells)):
        return head
    return pl.Series(head.name, [number_in(cell) or cell for cell in cells])


def are_readings(cells: Sequence[str]) -> bool:
    """Whether most are numbers in one unit or none, and are neither a factor's few levels nor names such as 12A."""
    numbers = [re.split(_PLUS_MINUS, cell)[0] for cell in cells if number_in(cell)]
    units = {unit_of(cell) for cell in numbers if not re.match(_NEEDS_NO_UNIT, cell)} or {""}
    is_varied = len(set(cells)) > min(_MOST_LEVELS, len(cells) / 2)
    if not is_varied or 4 * len(numbers) < 3 * len(cells) or len(units) > 1:
        return False
    unit, text = units.pop(), "\n".join(numbers)
    return not unit or bool(re.search(r"\d[.,]\d", text) or (UNIT.fullmatch(unit) and re.search(r"\d[ %°]", text)))


def unit_of(cell: str) -> str:
    found = None if is_number(cell) else re.match(_WITH_UNIT, cell.strip())
    return found[1] if found else ""


def without_footnote_marks(cells: pl.Series) -> pl.Series:
    marked = cells.str.contains(rf"[0-9][{_FOOTNOTE_MARKS}]+$").fill_null(False)
    if not marked.any():
        return cells
    say(f"Column {cells.name.rstrip()!r}: passed over a footnote's * or # after its numbers.")
    return cells.str.strip_chars_end(_FOOTNOTE_MARKS).zip_with(marked, cells)


def without_unit(cells: pl.Series) -> pl.Series:
    """Cells less the unit of the first number, if it has one. Every other number must have it too."""
    numbers = (cell for cell in first_cells(cells) if number_in(cell) and not re.match(_NEEDS_NO_UNIT, cell))
    first = next(numbers, "")
    unit = unit_of(first)
    if not unit:
        return cells
    bare = cells.str.strip_suffix(unit).str.strip_chars_end()
    has_unit = cells.str.ends_with(unit) & bare.str.contains(r"[0-9.]$")
    row = (~has_unit & cells.str.contains("[0-9]") & ~cells.str.contains(_NEEDS_NO_UNIT)).index_of(True)
    if row is not None:
        cause = f"column {cells.name.rstrip()!r} holds {cells[row]!r} below {first!r}"
        raise InputError(f"{cause}; give all its numbers in one unit", row)
    say(f"Column {cells.name.rstrip()!r}: took {unit!r} for the unit of its numbers.")
    return bare.zip_with(has_unit, cells)


def without_limit_signs(cells: pl.Series, censored: bool) -> pl.Series:
    """A limit such as <0.5 is no reading, so it is refused unless the column may be `censored`."""
    limits = cells.str.contains(r"^[<>≤≥]=?\s*[+\u2212-]?[.,]?[0-9]").fill_null(False)
    row = limits.index_of(True)
    if row is None:
        return cells
    name = cells.name.rstrip()
    if not censored:
        cause = f"column {name!r} holds {cells[row]!r}, which is not a number but a limit"
        raise InputError(f"{cause}; priorly fit takes it as a censored reading, with --family or --model", row)
    say(f"Column {name!r}: took limits such as {cells[row]!r} for censored readings, in {limits.sum():,} of its rows.")
    return cells.str.strip_chars_start(_LIMIT_SIGNS).zip_with(limits, cells)


def with_sd_columns(grid: Grid) -> Grid:
    """The grid with a column NAME_sd for each column of cells like 1.5±0.1, unless it has one of that name."""
    for name, cells in zip(grid.names, grid.cells, strict=True):
        own = f"{name}_sd"
        if cells.dtype == pl.String and name and _has_sds(cells) and absent([own], grid.names):
            sds = cells.str.extract(_WITH_SD).alias(f"sd of {cells.name}")
            stored = None if grid.stored is None else grid.stored.with_columns(pl.lit(False).alias(sds.name))
            grid = replace(grid, names=[*grid.names, own], cells=grid.cells.hstack([sds]), stored=stored)
            grid = replace(grid, sds={**grid.sds, name: own})
    return grid


def _has_sds(cells: pl.Series) -> bool:
    head = cells.head(HEAD_ROWS)
    text = " ".join(filter(None, head.to_list()))
    return any(sign in text for sign in ("±", "+-", "+/-")) and 2 * head.str.contains(_WITH_SD).sum() > head.count()


def without_sds(cells: pl.Series) -> pl.Series:
    name = cells.name.rstrip()
    row = cells.str.contains(_WITH_SD).index_of(True) or 0
    unit, *of_sd = map(unit_of, re.split(_PLUS_MINUS, cells[row] or ""))
    if of_sd and of_sd[0] != unit and (unit or of_sd[0] == "%"):
        raise InputError(f"column {name!r} holds {cells[row]!r}; give a value and its sd in the same unit", row)
    say(f"Column {name!r}: took {cells[row]!r} for a value and its sd, which is column {f'{name}_sd'!r}.")
    return cells.str.replace(rf"([^\s±]){_PLUS_MINUS}[0-9.,].*$", "$1")
