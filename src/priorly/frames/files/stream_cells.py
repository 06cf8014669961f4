"""A stream's cells, read one at a time by the reader of a file's columns.

That reader is shown each cell beneath an earlier one, which stands for the rest of the column. It takes about a
millisecond, so Python's own parsers stand in for it on cells that they are known to read alike.
"""

import math
import re
import unicodedata
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from priorly.errors import InputError
from priorly.frames.cells import NO_READING, unguarded
from priorly.frames.clocks import shows_hhmmss
from priorly.frames.files.columns import NO_LABEL, ColumnReader
from priorly.frames.files.degrees import HEMISPHERES, are_angles, axis_of
from priorly.frames.files.markers import USUAL, markers_among, named_markers, say_missing
from priorly.frames.files.notations import unit_of
from priorly.frames.notices import say
from priorly.frames.part_names import joined_name, named_parts
from priorly.frames.tables import MISSING
from priorly.frames.time_parts import join_times
from priorly.frames.times import Instant, Stamp, instant

Time = tuple[Any, Instant]  # a number, date or duration as Python holds it, and the same to the nanosecond

_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d")
_EITHER_MARK = re.compile(r"\s*[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}([eE][+-]?\d+)?\s*")  # of decimals or of thousands
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_SHAPE = bytes.maketrans(b"123456789", b"000000000")
_MOST_SHAPES, _REMEMBERED = 1000, 200
_HHMMSS = re.compile(r"[012]?\d[0-5]\d[0-5]\d(\.\d+)?")
_MOST_WATCHED = 2000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class NumberCells:
    """Reads one column of numbers."""

    def __init__(self, name: str, columns: ColumnReader) -> None:
        spelling = columns.spelling
        self._name, self._columns = name, without_usual_markers(columns)
        self._named = named_markers(spelling)
        self._suspects = frozenset(self._named).union(() if "none" in spelling.missing else USUAL)
        self._latest: deque[float] = deque(maxlen=_REMEMBERED)  # the readings by which a marker is judged
        self._axis = axis_of(name, columns.wanted.geographic)
        self._unit = ""  # that follows every number
        self._plainly: Callable[[str], float] = _with_comma if columns.spelling.decimal == "," else float
        self._example: list[str] = []  # the first cell to show the column's decimal mark
        self._whole: list[str] = []  # until then, between semicolons, one that has no mark

    def read(self, cell: str) -> float:
        value = self._number(cell)
        if value in self._suspects and self._is_marker(value):
            return math.nan
        if value == value:
            self._latest.append(value)
        return value

    def _is_marker(self, value: float) -> bool:
        if value in self._named:
            return True
        is_marker = value in markers_among(np.array([*self._latest, value]))
        if is_marker:
            say_missing(self._name, [f"{value:.16g}"])
        return is_marker

    def _number(self, cell: str) -> float:
        value = None
        if cell.isascii() and "_" not in cell:  # Python alone reads 1_0, and the digits of other scripts
            try:  # noqa: SIM105  # `suppress` would take longer than the parsing
                value = self._plainly(cell)
            except ValueError:
                pass
        if value is None:
            value = self._as_in_a_file(cell)
        if self._example or value != value or (self._unit and unit_of(cell)):
            return value
        if _EITHER_MARK.fullmatch(cell):
            is_in_doubt = self._whole and "." in cell  # beneath 998, 1.012 may well be thousands
            return self._as_in_a_file(cell) if is_in_doubt else value
        if "." in cell or "," in cell:
            self._example = [cell]
        elif self._columns.grid.separator == ";" and self._columns.spelling.decimal is None:
            self._whole = [cell]
        return value

    def _as_in_a_file(self, cell: str) -> float:
        if cell.strip().lower() in MISSING:
            return math.nan
        if self._suspects >= USUAL and re.match(NO_READING, cell.strip()):
            say_missing(self._name, [repr(cell.strip())])
            return math.nan
        if self._unit and unit_of(cell) == self._unit:
            return self._number(cell.strip().removesuffix(self._unit).rstrip())
        if unit_of(cell) and (self._unit or any(self._latest) or are_angles([cell], self._axis)):
            raise InputError(f"column {self._name!r} holds {cell!r}, which is not a number in the unit of those above")
        cells = pl.Series(self._name, [*(self._example or self._whole), cell])
        value: float = self._columns.numbers(cells).fill_null(math.nan)[-1]
        self._unit = self._unit or unit_of(cell)
        with suppress(ValueError):
            if "," in cell and _with_comma(cell) == value:
                self._plainly = _with_comma
        return value


class FixCells:
    """Reads latitudes and longitudes, with any columns of their hemispheres, beneath the first fix."""

    def __init__(self, places: list[int], columns: ColumnReader) -> None:
        self._places, self._columns = places, without_usual_markers(columns)
        self._numbers = [NumberCells(columns.grid.names[place], columns) for place in places]
        self._example: list[list[str]] = []
        self._is_plain = False  # whether the first fix was in plain degrees

    def read(self, cells: list[str]) -> list[float]:
        if self._is_plain:
            return [each.read(cells[place]) for place, each in zip(self._places, self._numbers, strict=True)]
        names = self._columns.grid.names
        row = [cell.strip() for cell in cells[: len(names)]] + [""] * (len(names) - len(cells))
        for place in self._places:
            with suppress(ValueError):
                row[place] = "" if float(row[place]) in USUAL and abs(float(row[place])) > 360 else row[place]
        table = pl.DataFrame([*self._example, row], orient="row")
        reader = replace(self._columns, grid=replace(self._columns.grid, cells=table))
        fix = [reader.numbers(table[:, k].alias(names[k])).fill_null(math.nan)[-1] for k in self._places]
        if not self._example and all(abs(degrees) > 0 for degrees in fix):
            self._example = [row]
            has_sides = any(cell.upper() in HEMISPHERES for cell in row)
            with suppress(ValueError):
                self._is_plain = not has_sides and fix == [float(row[k].replace(",", ".")) for k in self._places]
        return fix


def without_usual_markers(columns: ColumnReader) -> ColumnReader:
    """A reader that sees two cells of a column cannot judge them."""
    spelling = columns.spelling
    return replace(columns, spelling=replace(spelling, missing=(*spelling.missing, "none")))


class TimeCells:
    """Reads one column of times. Cells that differ only in their digits have one shape, and are read in one way."""

    def __init__(self, name: str, columns: ColumnReader) -> None:
        self._name, self._columns = name, columns
        self._form = columns.spelling.date_format
        self._ways: dict[bytes, Callable[[str], Time]] = {}
        self._example: list[str] = []  # the first time
        self._opening: list[float] | None = None if self._form else []  # the first times, while they may be HHMMSS

    def read(self, cell: str) -> Time:
        shape = cell.encode().translate(_SHAPE)
        if self._opening is not None:
            self._watch_for_hhmmss(cell)
        try:
            return self._ways[shape](cell)
        except (KeyError, ValueError, OverflowError):
            time = self._as_in_a_file(cell)
        self._example = self._example or [cell]
        formatted = partial(_formatted, self._form or "")
        ways: list[Callable[[str], Time]] = [_whole, partial(_fraction, float), partial(_fraction, _with_comma)]
        ways += [*(partial(_epoch, 1000**power) for power in range(3)), formatted, _iso]
        for way in ways:
            with suppress(ValueError, OverflowError, re.error):
                if len(self._ways) < _MOST_SHAPES and (way is not _iso or not self._form) and way(cell) == time:
                    self._ways.setdefault(shape, way)
        return time

    def _watch_for_hhmmss(self, cell: str) -> None:
        """Only a minute's end shows that numbers are a clock's digits, and by then they have been taken as they are."""
        opening, self._opening = self._opening or [], None
        if not _HHMMSS.fullmatch(cell):
            return
        opening.append(float(cell))
        is_new_minute = len(opening) > 1 and opening[-1] // 100 != opening[-2] // 100
        if is_new_minute and shows_hhmmss(pl.Series(opening)):
            say(f"column {self._name!r} leaps at {cell} as HHMMSS does; if it is that, give --date-format %H%M%S")
        elif len(opening) < _MOST_WATCHED:
            self._opening = opening

    def _as_in_a_file(self, cell: str) -> Time:
        if self._form is None and _DAY_AND_MONTH.match(cell):
            advice = "a stream cannot look ahead to tell day from month, so give --date-format"
            raise InputError(f"column {self._name!r} holds {cell!r}; {advice}")
        return _last(self._columns.times_as(pl.Series(self._name, [*self._example, cell]), self._form))


def time_reader(places: list[int], columns: ColumnReader) -> Callable[[list[str]], Time]:
    """What reads a row's time from its cells at these places."""
    names = [columns.grid.names[place] for place in places]
    whole = TimeCells(joined_name(names), columns).read
    if len(places) == 1:
        return lambda cells: whole(cells[places[0]].strip())
    form = columns.spelling.date_format

    def joined(cells: list[str]) -> Time:
        parts = [cells[place].strip() for place in places]
        if len(parts) == 2 and ":" in parts[1] and not parts[0].isdigit():
            return whole(" ".join(parts))
        if form is None and not all(named_parts(names)):
            raise InputError(f"a stream cannot look ahead to tell how {parts} spell a time, so give --date-format")
        return _last(join_times([pl.Series(name, [part]) for name, part in zip(names, parts, strict=True)], form))

    return joined


def _last(times: pl.Series) -> Time:
    time = times[-1]
    if type(time) is date:
        time = datetime(time.year, time.month, time.day)
    in_nanoseconds = getattr(times.dtype, "time_unit", None) == "ns"
    return time, Stamp(times.to_physical()[-1]) if in_nanoseconds else instant(time)


def _with_comma(cell: str) -> float:
    if "." in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def _whole(cell: str) -> Time:
    time = int(cell)
    return time, time


def _fraction(parse: Callable[[str], float], cell: str) -> Time:
    time = parse(cell)
    return time, time if math.isfinite(time) else instant(time)  # which refuses it


def _epoch(tick: int, cell: str) -> Time:
    """A count since 1970, in ticks of so many nanoseconds."""
    nanoseconds = tick * int(cell)
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000), Stamp(nanoseconds)


def _formatted(form: str, cell: str) -> Time:
    return _dated(datetime.strptime(cell, form), 0)


def _iso(cell: str) -> Time:
    beyond = _NANOSECONDS.search(cell)
    return _dated(datetime.fromisoformat(cell), int(beyond[1].ljust(3, "0")) if beyond else 0)


def _dated(time: datetime, nanoseconds: int) -> Time:
    time = time.astimezone(UTC) if time.tzinfo else time
    return time, Stamp(instant(time) + nanoseconds) if nanoseconds else instant(time)


def read_label(cell: str) -> str | None:
    cell = cell.strip()
    return unicodedata.normalize("NFC", unguarded(cell)) if cell and cell.lower() not in NO_LABEL else None


def read_group(cell: str, name: str) -> str:
    if not cell:
        raise InputError(f"column {name!r} is blank; every row needs a group")
    if "\ufffd" in cell:
        raise InputError(f"column {name!r} holds {cell!r}, with bytes that are not text; give their --encoding")
    return unicodedata.normalize("NFC", unguarded(cell))
