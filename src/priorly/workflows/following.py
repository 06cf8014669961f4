"""Filter a stream of lines as they come, with a tracker for each group, and resume it from its saved state."""

import json
import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import polars as pl

from priorly.errors import InputError, PriorlyError
from priorly.filters.model import Model
from priorly.filters.resuming import read_trackers
from priorly.filters.tracker import Tracker, save_trackers
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.stream_cells import Time
from priorly.frames.files.stream_clocks import RunningClock
from priorly.frames.files.stream_formats import Translator, translator_for
from priorly.frames.files.stream_openings import Opening, header_reader
from priorly.frames.files.stream_rows import RowReader
from priorly.frames.files.writing import csv_cell
from priorly.frames.roles import Roles, listed_names, refuse_other_columns
from priorly.frames.tables import absent, plain_name
from priorly.frames.times import Stamp
from priorly.summary import counted
from priorly.workflows.timelines import Timeline

VERSION = 1  # of the state file
_SAVING_INTERVAL, _SAVING_SHARE = 1.0, 0.05  # seconds at least, and the most of the time that saving may take
Group = str | None


class Follower:
    """Turns each line of a stream into a line of estimates.

    `options` are those of `filter`, and `warn` is told of each line that is passed over as bad, and of a lost
    track. With a `state` file, the trackers go on from it, and the rows that they hold already are skipped.
    """

    def __init__(
        self, model: Model, options: dict[str, Any], spelling: Spelling, warn: Callable[[str], None], state: Path | None
    ) -> None:
        self._model, self._spelling, self._warn = model, spelling, warn
        self._roles = roles = Roles.among(options)
        self._make = partial(model.tracker, **{name: options[name] for name in options.keys() - {"time", "by"}})
        self._measures = list(self._make().measures or ())
        increments = listed_names(roles.increments)
        held = [name for name in listed_names(roles.inputs) if name not in increments]
        self._inputs = [*held, *increments]
        self._first_keyword = len(self._measures) + len(held)  # from here on, a row's values go to a step by name
        numbers, labels = ([], self._measures) if model._reads_labels else (self._measures, [])
        keywords = absent(model._columns(), [*self._measures, *increments])
        self._wanted = Wanted(roles.time, [*numbers, *self._inputs], labels=labels, by=roles.by, optional=keywords)
        self._wanted = replace(self._wanted, geographic=listed_names(roles.geographic)[:2])
        self._opening = Opening(spelling)
        self._has_started = False  # whether the header of the estimates has been given
        self._reader: RowReader | None = None  # once the rows of data have begun
        self._heading: set[str] = set()  # the lines above them, which a logger writes again when it starts afresh
        self._translator: Translator | None = None  # of a stream that is not CSV
        self._clocks: dict[Group, RunningClock] = {}
        self._carries_counts = spelling.date_format != "number"
        self._watches = False  # whether the trackers can be lost
        self._signals: dict[str, int] = {}  # the measures that have columns of their own
        self._lost: set[Group] = set()
        self._lagged_lines: list[str] = []  # those that the present line has brought
        self.lines = self.taken = self.skipped = self.bad = self._skips_told = 0
        columns = {"time": [roles.time], "by": [roles.by], "measure": self._measures, "input": self._inputs}
        self.state = StreamState(state, columns, self._make) if state else None
        self._timelines = self.state.timelines if self.state else {}
        if self._timelines:
            resumed = next(iter(self._timelines.values())).tracker
            if type(resumed.time) in (int, float):  # its noise is for their unit, whatever they may spell
                self._spelling = replace(spelling, date_format=spelling.date_format or "number")
            self._make = partial(
                self._make, gate=resumed.gate, method=resumed.method, max_delay=resumed.max_delay, lag=resumed.lag
            )

    def take(self, line: str) -> str:
        """What to write for this line, which may be nothing."""
        self.lines += 1
        if self._reader is None:
            return self._take_opening(line)
        return self._translate(self._translator, line) if self._translator else self._take_row(self._reader, line)

    def _translate(self, translator: Translator, line: str) -> str:
        try:
            rows = translator.take(line, self.lines)
        except InputError as error:
            self._pass_over(error)
            return ""
        return self._take_translated(rows)

    def _take_translated(self, rows: list[str]) -> str:
        header = ""
        if self._reader is None and rows:
            self._opening = Opening(replace(self._spelling, header=1))
            self._opening.add(rows.pop(0))
            self._reader = self._opening_reader()
            if self._reader is None:
                raise self._no_header()
            header = self._start(self._reader)
            if self.state and rows:
                self.state.note_first_row(rows[0])
        return header + "".join(self._take_row(self._reader, row) for row in rows if self._reader)

    def _pass_over(self, error: PriorlyError) -> None:
        self.bad += 1
        self._warn(f"line {self.lines}: {error.cause}")

    def _take_row(self, reader: RowReader, line: str) -> str:
        if line in self._heading:
            return ""
        try:
            row = reader.read(line)
            estimate = "" if row is None else self._step(*row, reader.values)
        except PriorlyError as error:
            again = header_reader(line, self._wanted, self._spelling)  # as when a logger has started afresh
            self._reader = again or self._reader
            if not again:
                self._pass_over(error)
            estimate = ""
        return self._take_lagged_lines() if self._lagged_lines else estimate

    def last_lines(self) -> str:
        """The lines of the rows that are still held back when the input ends, as they are with a lag."""
        if self._translator:
            estimates = self._take_translated(self._translator.rest())
        else:
            estimates = "" if self._reader or self._opening.is_blank else self._try_opening(has_ended=True)
        for group, timeline in self._timelines.items() if self._reader else ():
            timeline.let_go()
            self._write_due(group, timeline)
        return estimates + self._take_lagged_lines()

    def _take_lagged_lines(self) -> str:
        lines, self._lagged_lines = self._lagged_lines, []
        return "".join(lines)

    def _write_due(self, group: Group, timeline: Timeline) -> None:
        due, timeline.due = timeline.due, []
        for tracker, back, time in due:
            if self.state:
                self.state.changed = True
            try:
                cells, rejected = tracker._lagged_cells(back, self._signals.values())
                self._lagged_lines.append(_line(time, group, cells, None if tracker.gate is None else rejected))
            except PriorlyError as error:
                self._warn(f"line {self.lines}: the row {back:,} before it could not be smoothed: {error.cause}")

    def takes_unended(self) -> bool:
        """Whether to take a last line that has no end. With a state, a later run can take it once it is whole."""
        fate = "it is left for the next run" if self.state else "it is taken as it stands"
        self._warn(f"line {self.lines + 1} has no end, and may be half written; {fate}")
        return self.state is None

    def tell_of_skipped(self) -> None:
        """Say how many rows the state held already, if that number has grown."""
        if self.skipped > self._skips_told:
            self._skips_told = self.skipped
            self._warn(f"skipped {counted(self.skipped, 'row')} that the state already holds")

    def finish(self) -> None:
        """Raise if the stream has ended without a header, or with bad rows only."""
        if not self._has_started:
            raise self._no_header()
        if self.bad and not (self.taken or self.skipped):
            raise InputError("no row of the stream could be used")

    def _no_header(self) -> InputError:
        if self._opening.is_blank:
            return InputError("the stream has no rows")
        error, origin = self._opening.refusal(self._wanted), self._model.origin
        return InputError(f"the model in {origin} is for other columns: {error}") if origin else error

    def _opening_reader(self) -> RowReader | None:
        reader = self._opening.reader(self._wanted)
        if reader is None and self._wanted.by == self._model.roles.by and not self._has_started:
            ungrouped = replace(self._wanted, by=None)  # a model that was learned from a fleet may follow one member
            reader = self._opening.reader(ungrouped)
            self._wanted = ungrouped if reader else self._wanted
        return reader

    def _take_opening(self, line: str) -> str:
        may_change = self._opening.add(line)
        translator = None if self._has_started else self._translator or translator_for(line, self._wanted)
        # What looked like another format may have been a title.
        self._translator = None if translator and header_reader(line, self._wanted, self._spelling) else translator
        if self._translator:
            return self._translate(self._translator, line)
        return self._try_opening() if may_change or self._opening.is_overdue else ""

    def _try_opening(self, has_ended: bool = False) -> str:
        """The header, once the columns are known, and the estimates of the lines held, once the data have begun."""
        opening, reader = self._opening, self._opening_reader()
        first = None if reader is None else opening.first_row(reader, self._wanted, has_ended or opening.is_overdue)
        if first is None and opening.is_overdue:
            raise self._no_header() if reader is None else InputError("the stream has no rows")
        if reader is None or (first is None and opening.table(self._wanted).is_spaced and not has_ended):
            return ""  # a title's words may pass for names apart by spaces
        written = [] if self._has_started else [self._start(reader)]
        if first is not None:
            self._reader, self._heading = reader, opening.heading(self._wanted, first)
            if self.state:
                self.state.note_first_row(opening.lines[first])
            self.lines = first
            written += map(self.take, opening.lines[first:])
            opening.lines.clear()
        return "".join(written)

    def _start(self, reader: RowReader) -> str:
        """Check the columns as a bulk run would, and return its header."""
        self._has_started = True
        roles, names = self._roles, [reader.name(name) for name in reader.values]
        if self._model.origin:
            refuse_other_columns(self._wanted.optional, names, self._model.origin)
        blank = pl.DataFrame({name: [None] for name in names}, dict.fromkeys(names, pl.Float64))
        self._model._read(blank, Roles(measures=roles.readings or None, inputs=self._inputs or None))
        if roles.names_readings:
            spelt = names[: len(self._measures)]
            self._make = partial(self._make, measures=spelt, geographic=spelt[:2] if roles.geographic else None)
        tracker = self._make()
        self._watches = tracker._state.judges
        keys = [reader.name(name) for name in (self._wanted.time, self._wanted.by) if name]
        self._signals = tracker._signal_columns(keys)
        header = [*keys, *tracker._header(self._signals)]
        return ",".join(map(csv_cell, header if tracker.gate is None else [*header, "rejected"])) + "\n"

    def _carried(self, time: Time, group: Group) -> Time:
        """The time, with the days or periods that its clock has gone through."""
        if group not in self._clocks:
            self._clocks[group] = RunningClock(str(self._wanted.time), time[1], self._carries_counts)
        carried = self._clocks[group].carried(time)
        if self.state and carried is not time:
            self.state.has_rolled_over = True
        return carried

    def _step(self, time: Time | None, group: Group, values: list[Any], names: list[str]) -> str:
        time = time and self._carried(time, group)
        timeline = self._timelines.get(group) or Timeline(self._make())
        tracker = timeline.tracker
        is_new = not time or timeline.admit(time[1], values, self._make)
        if timeline.due:
            self._write_due(group, timeline)
        if not is_new:
            self.skipped += 1
            return ""
        if timeline.tracker is not tracker:
            self._tell_of_change(group, tracker.time, timeline.tracker.time)
            tracker = timeline.tracker
        measures, first = len(self._measures), self._first_keyword
        given: dict[str, Any] = dict(zip(names[first:], values[first:], strict=True)) if len(names) > first else {}
        if first > measures:
            given["inputs"] = values[measures:first]
        reading = values[0] if measures == 1 else values[:measures]
        if time is None:
            tracker.step(reading, **given)
        else:
            written, now = time
            is_late = type(now) is Stamp and tracker.time is not None and now < tracker.time
            tracker.step(reading, written if is_late and not now % 1000 else now, **given)  # a refusal quotes the date
            timeline.note(now, values if self.state else None)
        self._timelines[group] = timeline
        if self.state:
            self.state.changed = True
        self.taken += 1
        if self._watches and tracker.lost != (group in self._lost):
            self._lost ^= {group}
            news = "is lost: the readings lie far from it, and are being skipped" if tracker.lost else "is found again"
            self._warn(f"line {self.lines}: the track{'' if group is None else f' of {group}'} {news}")
        if tracker.lag is None:
            cells, rejected = tracker._cells(self._signals.values()), None if tracker.gate is None else tracker.rejected
            return _line(time and _time_cell(time, tracker.time), group, cells, rejected)
        timeline.hold_back(time and _time_cell(time, time[1]))
        self._write_due(group, timeline)
        return ""

    def _tell_of_change(self, group: Group, left: Any, resumed: Any) -> None:
        if resumed is None or resumed < left:
            track = "the track" if group is None else f"the track of {group}"
            self._warn(f"line {self.lines}: an earlier row's time was far ahead; {track} goes on without it")


def _line(time: str | None, group: Group, values: list[Any], rejected: bool | None) -> str:
    cells = [repr(x) if type(x) is float and x == x else csv_cell(x) for x in values]
    if group is not None:
        cells.insert(0, csv_cell(group))
    if time is not None:
        cells.insert(0, time)
    if rejected is not None:
        cells.append("true" if rejected else "false")
    return ",".join(cells) + "\n"


def _time_cell(time: Time, reached: Any) -> str:
    """The time that a tracker has reached, spelt like this row's. After a late row, that is not the row's own."""
    written, now = time
    if type(now) is not Stamp:
        return repr(reached)
    microseconds, nanoseconds = divmod(reached, 1000)
    if reached != now:
        written += timedelta(microseconds=microseconds - now // 1000)
    if not nanoseconds:
        return csv_cell(written)
    return re.sub(r"(:\d\d:\d\d)(\.\d+)?", rf"\1.{reached % 10**9:09}", csv_cell(written), count=1)


class StreamState:
    """The timelines of a stream, from its file if there is one.

    The file is one of saved trackers, with a section by which a replay knows the rows that they already hold.
    docs/streams.md gives the layout, and every later release must open every version of it.
    """

    def __init__(self, path: Path, columns: dict[str, list[Any]], make: "partial[Tracker]") -> None:
        """`columns` has the name or names given for each role, which must not change between runs."""
        self._path = path
        self._columns = {role: [plain_name(name) for name in names if name] for role, names in columns.items()}
        self.timelines: dict[Group, Timeline] = {}
        self.changed = False  # whether a row has been taken since the file was written
        self.has_rolled_over = False  # whether times are counted from the first row's day, or its count's period
        self._first_row: str | None = None
        self._next_save: float | None = None
        if path.exists():
            self._resume(make)

    def note_first_row(self, line: str) -> None:
        """Raise if the state's days were counted from another row, since old rows would then pass for new."""
        if self.has_rolled_over and line != self._first_row:
            raise InputError(
                f"cannot resume from {self._path}: its clock has passed midnight or rolled over, so a later row's "
                "time is in doubt; replay the log from its first row, or start a new state"
            )
        self._first_row = line

    def is_due(self) -> bool:
        """Whether there is something to save, and the last save, or else the first row, was long enough ago."""
        if not self.changed:
            return False
        self._next_save = self._next_save or monotonic() + _SAVING_INTERVAL
        return monotonic() >= self._next_save

    def save(self) -> None:
        """Write the file."""
        self.changed = False
        start = monotonic()
        trackers = {group: timeline.tracker for group, timeline in self.timelines.items()}
        rows = [timeline.course.rows() for timeline in self.timelines.values()]
        clocks = [timeline.clock() for timeline in self.timelines.values()]
        section = {"version": VERSION, "columns": self._columns, "rows": rows, "clocks": clocks}
        section |= {"first_row": self._first_row} if self.has_rolled_over else {}
        save_trackers(self._path, trackers, stream=section)
        self._next_save = monotonic() + max(_SAVING_INTERVAL, (monotonic() - start) / _SAVING_SHARE)

    def _resume(self, make: "partial[Tracker]") -> None:
        trackers = read_trackers(self._path, partial(make, measures=None, max_delay=None, lag=None))
        try:
            first = next(iter(trackers.values()))
            delay = first.max_delay or 0.0
            if make.keywords.get("max_delay", delay) != delay:
                raise InputError(f"its --max-delay was {delay:g}, and must stay so")
            if make.keywords.get("lag", first.lag) != first.lag:
                raise InputError(f"its --lag was {'not given' if first.lag is None else first.lag}, and must stay so")
            self._restore(json.loads(self._path.read_bytes())["stream"], trackers, partial(copy, first))
        except InputError as error:
            raise InputError(f"cannot resume from {self._path}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, StopIteration):
            raise InputError(f"cannot resume from {self._path}: it is no stream's state, or it is damaged") from None

    def _restore(self, section: dict[str, Any], trackers: dict[Group, Tracker], make: Callable[[], Tracker]) -> None:
        if section["version"] != VERSION:
            raise InputError(f"it has version {section['version']}, and this release reads {VERSION}; upgrade Priorly")
        for role, names in self._columns.items():
            before = section["columns"][role]
            if before != names:
                raise InputError(f"its --{role} was {', '.join(before) or 'not given'}, and must stay so")
        self.has_rolled_over, self._first_row = "first_row" in section, section.get("first_row")
        clocks = section.get("clocks", [{}] * len(trackers))
        for (group, tracker), rows, clock in zip(trackers.items(), section["rows"], clocks, strict=True):
            self.timelines[group] = Timeline.resumed(tracker, rows, clock, make)
