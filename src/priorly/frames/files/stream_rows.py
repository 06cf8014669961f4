"""A stream's lines as they arrive, and each line as a row."""

import codecs
import csv
import os
import queue
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl

from priorly.errors import InputError
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.columns import ColumnReader
from priorly.frames.files.degrees import axis_of
from priorly.frames.files.delimited import TextLayout, known_encoding
from priorly.frames.files.formats import refuse_unless_lines
from priorly.frames.files.grids import Grid, is_remark
from priorly.frames.files.spaced import SpacedLines
from priorly.frames.files.stream_cells import FixCells, NumberCells, Time, read_group, read_label, time_reader
from priorly.frames.part_names import in_columns, joined_name
from priorly.frames.tables import absent, match_name
from priorly.summary import counted

LONGEST_LINE = 1 << 20
_CHUNK, _PATIENCE = 1 << 16, 0.1  # bytes, seconds
Row = tuple[Time | None, str | None, list[Any]]


def arriving_lines(descriptor: int, encoding: str | None, takes_unended: Callable[[], bool]) -> Iterator[list[str]]:
    """Whole lines without their ends, and an empty batch now and then while none come.

    A line past `LONGEST_LINE` is cut just beyond that length. Bytes that are not of the encoding become U+FFFD.
    If the last line has no end, it may be half written, and `takes_unended` is asked whether it counts.
    """
    decoder = codecs.getincrementaldecoder(known_encoding(encoding or "utf-8"))("replace")
    begun, after_return = "", False
    is_first = True
    for chunk in _chunks(descriptor):
        if chunk and is_first:
            refuse_unless_lines(chunk)
            is_first = False
        try:
            text = decoder.decode(chunk)
        except UnicodeError as error:
            raise InputError(f"the stream is not {encoding} text: {error}") from None
        if text:  # CR ends a line at once, so the LF that may follow it in the next chunk ends none
            text = text.removeprefix("\n") if after_return else text
            after_return = text.endswith("\r")
        *lines, begun = (begun + text.replace("\0", " ").replace("\r\n", "\n").replace("\r", "\n")).split("\n")
        begun = begun[: LONGEST_LINE + 1]
        yield lines
    if begun and takes_unended():
        yield [begun]


def _chunks(descriptor: int) -> Iterator[bytes]:
    """A thread does the waiting, since not every system can wait on a pipe for a limited time.

    Each reads just one chunk: a thread that ran beside the filter would vie for the interpreter's lock at every step.
    """
    arrived: queue.SimpleQueue[bytes | OSError] = queue.SimpleQueue()

    def receive() -> None:
        try:
            arrived.put(os.read(descriptor, _CHUNK))
        except OSError as error:
            arrived.put(error)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        try:
            chunk = arrived.get(timeout=_PATIENCE)
        except queue.Empty:
            yield b""
            continue
        if isinstance(chunk, OSError):
            raise InputError(f"cannot read the stream: {chunk.strerror}")
        if not chunk:
            return
        yield chunk
        threading.Thread(target=receive, daemon=True).start()


def splitter(table: TextLayout) -> Callable[[str], list[str]]:
    """What splits each of a table's lines into cells."""
    return SpacedLines(table.layout, table.separator).split if table.is_spaced else partial(_split, table.separator)


def _split(separator: str, line: str) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    try:
        *cells, last = next(csv.reader([f"{line}{separator}."], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"the line cannot be read: {error}") from None
    if last != ".":
        raise InputError("the line opens a quote that it does not close")
    return cells


class RowReader:
    """Reads the wanted cells of the lines under one header."""

    def __init__(self, names: list[str], table: TextLayout, wanted: Wanted, spelling: Spelling) -> None:
        self.names, self._split = names, splitter(table)
        separator, body = " " if table.is_spaced else table.separator, table.layout.body
        present = [name for name in wanted.optional if not absent([name], names)]
        self.values = [*wanted.labels, *wanted.numbers, *present]  # as they were asked for, in a row's order
        self._labels = [self._place(name) for name in wanted.labels]
        columns = ColumnReader(Grid(names, pl.DataFrame(), pl.Series(), separator=separator), spelling, wanted)
        places = [self._place(name) for name in (*wanted.numbers, *present)]
        self._of_fix = [k for k, place in enumerate(places) if axis_of(names[place], wanted.geographic)]
        fix = [places[k] for k in self._of_fix]
        self._fix = FixCells(fix, columns)
        self._numbers = [(place, NumberCells(names[place], columns).read) for place in places if place not in fix]
        self._by = None if wanted.by is None else self._place(wanted.by)
        parts = [self._place(name) for name in in_columns(filter(None, [wanted.time]), names)]
        self._time = time_reader(parts, columns) if parts else None
        self._lone = self._time is None and sum(map(bool, names)) <= len(self.values) and not table.is_spaced
        self.places_of_figures = parts or places  # of the time, or else the numbers
        self._may_have_remarks = table.is_spaced or (body is not None and 0 in body.values)
        # A line may have been cut short, unless the first rows too leave off some columns that are not wanted.
        last_wanted = max(*self._labels, *places, *parts, self._by or 0, 0)
        last_named = max(k for k, name in enumerate(names) if name)
        self._fewest_cells = 1 + max(last_wanted, min(last_named, len(body.sample[-1]) - 1) if body else last_named)

    def name(self, name: str) -> str:
        """A column's name as the stream spells it."""
        names = [other for other in self.names if other]
        return str(joined_name([match_name(part, names) for part in in_columns([name], names)]))

    def _place(self, name: str) -> int:
        return self.names.index(self.name(name))

    def read(self, line: str) -> Row | None:
        """A row's time, group and values. A blank line is none, unless the stream has readings only."""
        if len(line) > LONGEST_LINE:
            raise InputError(f"the line is longer than {LONGEST_LINE:,} characters")
        cells = self._split(line)
        if self._may_have_remarks and is_remark(cells[0]):
            return None
        if not (cells[0].strip() or "".join(cells).strip()):
            if not self._lone:
                return None
            cells = [""] * len(self.names)
        width = len(self.names)
        if len(cells) != width and ("".join(cells[width:]).strip() or len(cells) < self._fewest_cells):
            raise InputError(f"the line has {counted(len(cells), 'cell')}, but the header has {width}")
        time = None if self._time is None else self._time(cells)
        group = None if self._by is None else read_group(cells[self._by].strip(), self.names[self._by])
        values: list[Any] = [read(cells[place]) for place, read in self._numbers]
        if self._of_fix:
            for k, degrees in zip(self._of_fix, self._fix.read(cells), strict=True):
                values.insert(k, degrees)
        return time, group, [read_label(cells[place]) for place in self._labels] + values if self._labels else values
