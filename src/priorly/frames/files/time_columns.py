"""A file's time, from its column or columns. The order of its rows settles what single cells leave open."""

import re
from collections.abc import Callable
from contextlib import suppress

import polars as pl

from priorly.errors import InputError
from priorly.frames.dates import DaysInDoubt
from priorly.frames.files.asking import Spelling
from priorly.frames.files.columns import ColumnReader
from priorly.frames.files.grids import Grid
from priorly.frames.finding import LOOKED_AT, ColumnPreview, looks_like_time, time_in_parts
from priorly.frames.notices import say
from priorly.frames.part_names import WEEK_AND_SECONDS, in_columns, joined_name
from priorly.frames.roles import is_named
from priorly.frames.rollovers import past_fixed_dates, past_midnight, past_restarts, past_rollover, refuse_midnight
from priorly.frames.tables import absent, match_name, unpatterned, wrapped
from priorly.frames.time_parts import join_times
from priorly.frames.times import read_clock


def with_time(table: pl.DataFrame, reader: ColumnReader, time: str, by: str | None) -> pl.DataFrame:
    """The columns that have been read, with the time in its place among them."""
    names = reader.grid.names
    by = by and match_name(by, names)
    by = by if by in table.columns else None
    times = read_time(reader, time, table[by] if by else None)
    earlier = names[: names.index(match_name(in_columns([time], names)[0], names))]
    place = len(set(earlier) & set(table.columns))
    columns = table.get_columns()
    if not reader.partial:
        times = past_restarts(unpatterned(times), table, by, reader.spelling.restart).alias(times.name)
    return pl.DataFrame([*columns[:place], times, *columns[place:]])


def read_time(reader: ColumnReader, time: str, groups: pl.Series | None = None, asked: bool = True) -> pl.Series:
    """The time of this name, which may be a joined one. Unless it was `asked` for, numbers stay as they are.

    Clocks that roll over do so within each of the `groups`.
    """
    grid, form = reader.grid, reader.spelling.date_format
    names = [match_name(name, grid.names) for name in in_columns([time], grid.names)]
    columns = [grid.column(name).alias(name) for name in names]
    name = time if len(names) > 1 else names[0]
    called = f"column {name!r}"
    if is_named("gpst?", name) and len(names) == 1 and re.fullmatch(WEEK_AND_SECONDS, str(columns[0][0])):
        columns = columns[0].str.extract_groups(r"(?<week>\S+) +(?<tow>\S+)").struct.unnest().get_columns()

    def read(form: str | None) -> pl.Series:
        return unpatterned(join_times(columns, form) if len(columns) > 1 else reader.times_as(columns[0], form))

    if reader.partial:  # a fleet's rows, which are in no order
        times = read(form)
    else:
        times = _with_days_settled(read, form, called)
        if len(columns) == 1 and (asked or times.dtype == pl.Duration):
            times = _with_parts_beside(times, reader, groups)
    if times.dtype == pl.Duration and columns[0].dtype != pl.Duration:
        if reader.partial:
            refuse_midnight(times, called)
        else:
            times = past_midnight(times, called, groups)
    elif times.dtype == pl.Datetime and not reader.partial and reader.spelling.restart != "sort":
        times = past_fixed_dates(times, called, groups)
    elif times.dtype.is_numeric() and form != "number" and asked and not reader.partial:
        times = past_rollover(times, called, groups)
    return times.alias(name)


def _with_days_settled(read: Callable[[str | None], pl.Series], form: str | None, called: str) -> pl.Series:
    """Days that could be read in several ways, in a log that stays within one or runs on over their midnights."""
    try:
        return read(form)
    except DaysInDoubt as doubt:
        readings = {each: read(each) for each in doubt.forms}
        first = readings[doubt.forms[0]]
        if first.dtype == pl.Date or first.n_unique() == first.dt.date().n_unique():
            raise
        if first.dt.date().n_unique() == 1:
            say(f"{called} has one day, {doubt.cell!r}, which only --date-format can settle; its times are read")
            return first - first.dt.truncate("1d")
        unbroken = {each: times for each, times in readings.items() if _is_unbroken(times)}
        if not unbroken or not all(times.equals(next(iter(unbroken.values()))) for times in unbroken.values()):
            raise
        chosen = next(iter(unbroken))
        say(f"{called} is read as {chosen}, since only so does it run on over midnight; --date-format says otherwise")
        return unbroken[chosen]


def _is_unbroken(times: pl.Series) -> bool:
    """Whether no step into another day is above twice the longest within one."""
    steps = times.to_physical().diff().abs()
    is_new_day = times.dt.date().diff().to_physical() != 0
    within = steps.filter(~is_new_day)
    return len(within) > 0 and (steps.filter(is_new_day) <= 2 * within.to_numpy().max()).all()


def _with_parts_beside(times: pl.Series, reader: ColumnReader, groups: pl.Series | None) -> pl.Series:
    """Times of day take their days from the columns beside them. Of a time that lacks its finer parts, say so."""
    is_clock = times.dtype == pl.Duration
    if not (is_clock or times.head(LOOKED_AT).is_duplicated().any()):
        return times
    grid = reader.grid
    free = [name for name in grid.names if name and (groups is None or name != groups.name)]
    columns = {name: unpatterned(grid.column(name).alias(name)) for name in free}
    previews = [ColumnPreview.of(name, column.head(LOOKED_AT).drop_nulls()) for name, column in columns.items()]
    previews = [
        each._replace(part="time of day") if is_clock and each.name == times.name else each for each in previews
    ]
    parts = time_in_parts(previews)
    if absent([times.name], parts):
        return times
    if is_clock and any(columns[name].n_unique() > 1 for name in parts[:-1]):
        joined = [*(columns[name] for name in parts[:-1]), times]
        say(f"column {times.name!r} takes its days from {joined_name(parts[:-1])!r}")
        return _with_days_settled(lambda form: join_times(joined, form), reader.spelling.date_format, repr(parts[0]))
    if not is_clock:
        options = " ".join(f"--time {name!r}" for name in parts)
        say(f"rows that share their {times.name!r} are taken to be of one time; {options} would tell them apart")
    return times


def holds_dates(grid: Grid, name: str, spelling: Spelling) -> bool:
    """Whether a column has dates or times of day. Numbers are such only under a name like time."""
    cells = grid.column(match_name(name, grid.names))
    head = cells.head(LOOKED_AT).drop_nulls()
    preview = ColumnPreview.of(name, head)
    if preview.kind == "numbers" and looks_like_time(name, head):
        with suppress(InputError):
            return ColumnReader(grid, spelling).times_as(head.alias(name), spelling.date_format).dtype.is_temporal()
    return preview.kind == "dates"


def read_elapsed(reader: ColumnReader, name: str) -> pl.Series:
    """Dates as the days since the earliest, and times of day as the seconds."""
    times = read_time(reader, name, asked=False)
    unit, length = ("seconds", 1) if times.dtype == pl.Duration else ("days", 86_400)
    origin = unpatterned(times).sort()[0]
    say(f"column {times.name!r} is counted in {unit} since {origin}")
    clock = read_clock(wrapped(times), f"column {times.name!r}")
    return pl.Series(times.name, clock.elapsed() / length)


def found_or_time(reader: ColumnReader, cells: pl.Series) -> pl.Series:
    """A column that nobody asked for. One that looks like time is read as the time would be, if that gives dates."""
    if cells.dtype == pl.String and cells.name in reader.grid.names and looks_like_time(cells.name, unpatterned(cells)):
        with suppress(InputError):
            times = read_time(reader, cells.name, asked=False)
            if times.dtype.is_temporal():
                return times
    return reader.found(cells)
