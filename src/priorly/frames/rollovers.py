"""Times that go back within a file's series: clocks that roll over, and clocks that start again."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from priorly.aliases import Indices, Mask
from priorly.errors import InputError
from priorly.frames.dates import TICKS_PER_SECOND
from priorly.frames.grouping import group_rows
from priorly.frames.notices import say
from priorly.frames.tables import unpatterned, wrapped

DAY = 86_400
_PERIODS = {
    DAY: "a day's seconds",
    1000 * DAY: "a day's milliseconds",
    7 * DAY: "a week's seconds",
    7000 * DAY: "a week's milliseconds",
    2**32: "a count in 32 bits",
}
NEAR = 0.01  # of a period: how near its end a clock must come to be rolling over
_MOST_FALLS = 0.25  # of the steps of a file that is in order, which leaves room for rows that came late
_SHORTEST_RUN = 5  # rows, on each side of a restart
STEPS_OVER_MIDNIGHT = 3  # usual steps, at most, where the date stays as it was
_MOST_LATE = 0.01  # of the rows, once that has been mended
FAR, _YEARS = 10, 5 * 365 * DAY  # usual steps, and seconds


@dataclass(frozen=True)
class _Sequence:
    """Times as numbers, series by series and otherwise in the file's order."""

    ticks: np.ndarray
    rows: Indices
    bounds: Indices

    @classmethod
    def of(cls, times: pl.Series, groups: pl.Series | None) -> Self:
        ticks = times.to_physical().cast(pl.Float64 if times.dtype.is_float() else pl.Int64, strict=False).to_numpy()
        if groups is None:
            return cls(ticks, np.arange(len(ticks)), np.array([0, len(ticks)]))
        rows, bounds = group_rows(wrapped(groups), f"column {groups.name!r}")
        return cls(ticks[rows], rows, bounds)

    def steps(self) -> np.ndarray:
        """To each time from the one before, and 0 to a series' first."""
        steps = np.diff(self.ticks, prepend=0)
        steps[self.bounds[:-1]] = 0
        return steps

    def totals(self, shifts: np.ndarray) -> np.ndarray:
        """Running totals within each series."""
        totals = np.cumsum(shifts)
        return totals - np.repeat(totals[self.bounds[:-1]], np.diff(self.bounds))

    def above_least(self, values: np.ndarray) -> np.ndarray:
        """Values less the least in their series."""
        return values - np.repeat(np.minimum.reduceat(values, self.bounds[:-1]), np.diff(self.bounds))

    def shifted(self, shifts: np.ndarray, like: pl.Series) -> pl.Series:
        ticks = np.empty_like(self.ticks)
        ticks[self.rows] = self.ticks + shifts
        moved = pl.Series(like.name, ticks)
        return moved.cast(like.dtype) if like.dtype.is_temporal() else moved


def past_midnight(times: pl.Series, name: str, groups: pl.Series | None) -> pl.Series:
    """Times of day, in which a fall of 12 hours or more begins the next day."""
    day = DAY * TICKS_PER_SECOND[times.dtype.time_unit]  # type: ignore[attr-defined]
    if times.is_sorted() or (times.to_physical() > day).any():
        return times
    sequence = _Sequence.of(times, groups)
    turns = _turns(sequence, day, day / 2)
    if turns is None:
        refuse_midnight(times, name)
    if turns is None or not turns.any():
        return times
    say(notice_of_rollover(name))
    return sequence.shifted(turns * day, times)


def past_fixed_dates(times: pl.Series, name: str, groups: pl.Series | None) -> pl.Series:
    """Dates that stay as they were while their times pass midnight, as when a logger writes the day that it started.

    Those times are of the next day, if that puts the rows in order. Series that are stacked, day by day, go over the
    same hours again, and are left as they are.
    """
    day = DAY * TICKS_PER_SECOND[times.dtype.time_unit]  # type: ignore[attr-defined]
    if times.is_sorted() or times.has_nulls() or len(times) < _SHORTEST_RUN:
        return times
    sizes = times.to_physical().diff().abs()
    if not (sizes.is_between(day // 2, day, closed="left") & (times.dt.date().to_physical().diff() == 0)).any():
        return times
    sequence = _Sequence.of(times, groups)
    steps = sequence.steps()
    if not steps.any():
        return times
    longest = np.clip(STEPS_OVER_MIDNIGHT * np.median(np.abs(steps[steps != 0])), NEAR * day, day / 2)
    dates = replace(sequence, bounds=np.union1d(sequence.bounds, 1 + np.flatnonzero(np.diff(sequence.ticks // day))))
    turns = _turns(dates, day, longest)
    if turns is None:
        return times
    turns = dates.above_least(turns)
    mended = replace(sequence, ticks=sequence.ticks + turns * day)
    signs = np.sign(mended.steps())
    is_in_order = min(np.count_nonzero(signs < 0), np.count_nonzero(signs > 0)) <= _MOST_LATE * len(signs)
    is_new = 2 * np.count_nonzero(dates.above_least(mended.ticks) > day) < np.count_nonzero(turns)
    if not (is_in_order and is_new):
        return times
    say(notice_of_rollover(name))
    return sequence.shifted(turns * day, times)


def notice_of_rollover(name: str, period: int | None = None) -> str:
    """For midnight, or for the end of a count's `period`."""
    if period is None:
        return f"{name} passes midnight, and is taken to go on into the next day"
    return f"{name} rolls over at {period:,}, as {_PERIODS[period]} do, and is taken to go on from there"


def period_near(greatest: float) -> int:
    """The period of a count that comes so high, or 0."""
    return next((period for period in _PERIODS if 0.9 * period < greatest <= period), 0)


def refuse_midnight(times: pl.Series, name: str) -> None:
    """For times of day whose order says nothing of their days."""
    row = (times.diff().dt.total_hours() <= -12).index_of(True) if times.dtype == pl.Duration else None
    if row is not None:
        raise InputError(f"{name} goes from {times[row - 1]} to {times[row]}; if that is a new day, add the dates", row)


def past_rollover(times: pl.Series, name: str, groups: pl.Series | None) -> pl.Series:
    """Numbers that go on counting where they fall from the end of a day, a GPS week or a counter to its start."""
    if times.is_sorted() or times.has_nulls():
        return times
    ticks = (times if times.dtype == pl.Int64 else times.cast(float)).to_numpy()
    period = period_near(ticks.max())
    if not period or ticks.min() < 0:
        return times
    sequence = _Sequence.of(times, groups)
    turns = _turns(sequence, period, max(NEAR * period, float(np.median(np.abs(sequence.steps())))))
    if turns is None or not turns.any():
        return times
    say(notice_of_rollover(name, period))
    return sequence.shifted(turns * period, times)


def _turns(sequence: _Sequence, period: int, longest: float) -> Indices | None:
    """How many periods to add to each time, if none of the steps over their ends is above `longest`.

    None if the times are in no order even so.
    """
    steps = sequence.steps()
    short = steps[np.abs(steps) < period / 2]
    is_backward = np.sign(short).sum() < -1  # the latest row comes first
    steps = -steps if is_backward else steps
    over, late = steps <= longest - period, steps >= (1 - NEAR) * period
    turns = sequence.totals(over.astype(np.int64) - late)
    turns = sequence.totals(over.astype(np.int64)) if turns.min() < 0 else turns
    if np.count_nonzero((steps < 0) & ~over) > _MOST_FALLS * np.count_nonzero(steps):
        return None
    return turns.max() - turns if is_backward else turns


def past_restarts(times: pl.Series, table: pl.DataFrame, by: str | None, choice: str | None) -> pl.Series:
    """The times of a table's rows, unless a series starts again and the user has made no `choice` about that."""
    if choice == "sort" or times.is_sorted() or times.has_nulls() or (by and _are_stacked(times, table[by])):
        return times
    sequence = _Sequence.of(times, None if by is None else table[by])
    steps = sequence.steps()
    falls = np.flatnonzero(steps < 0)
    if not 0 < len(falls) <= np.count_nonzero(steps > 0) / (_SHORTEST_RUN - 1):
        return times
    usual = np.quantile(steps[steps > 0], 0.5, method="lower")
    shifts = np.zeros_like(steps)
    edges = np.union1d(falls, sequence.bounds)
    at = edges.searchsorted(falls)
    starts, stops = edges[at - 1], edges[at + 1]
    is_long = np.minimum(falls - starts, stops - falls) >= _SHORTEST_RUN
    for start, fall, stop in zip(starts[is_long], falls[is_long], stops[is_long], strict=True):
        before, after = slice(start, fall), slice(fall, stop)
        if not _starts_again(sequence.ticks[before], sequence.ticks[after], usual, times.dtype):
            continue
        filled = _filled(table, sequence.rows[before]), _filled(table, sequence.rows[after])
        if (filled[0] > filled[1]).any() and (filled[0] < filled[1]).any():
            continue  # each stretch is another sensor's
        if choice is None:
            last, row = sequence.rows[fall - 1 : fall + 1].tolist()
            ways = "--restart continue runs it on from there, --restart sort merges the rows by time"
            fault = f"column {times.name.rstrip()!r} starts again, from {times[last]} to {times[row]}"
            raise InputError(f"{fault}; {ways}, and --by names a column that tells series apart", row)
        shifts[fall] = usual - steps[fall]
    return sequence.shifted(sequence.totals(shifts), times) if shifts.any() else times


def _are_stacked(times: pl.Series, groups: pl.Series) -> bool:
    """Whether each run of rising times begins and ends with a group of its own. It spares grouping a clean file."""
    ticks = times.to_physical().to_numpy()
    falls = 1 + np.flatnonzero(ticks[1:] < ticks[:-1])
    firsts, lasts = (unpatterned(groups).gather(rows) for rows in (np.r_[0, falls], np.r_[falls, len(ticks)] - 1))
    return firsts.equals(lasts) and firsts.n_unique() == len(firsts)


def _starts_again(before: np.ndarray, after: np.ndarray, usual: float, kind: pl.DataType) -> bool:
    """Whether a run of times goes over the last one's again, or back to its clock's beginning.

    Rows that only came late do neither: they fill a gap.
    """
    low, high = max(before[0], after[0]), min(before[-1], after[-1])
    if low <= high:
        return len(np.unique(before.searchsorted(after[after <= high]))) >= _SHORTEST_RUN
    gap = float(low) - float(high)
    if isinstance(kind, pl.Datetime):
        return gap > _YEARS * TICKS_PER_SECOND[kind.time_unit] > FAR * float(before[-1] - before[0])
    return kind.is_numeric() and 0 <= after[0] <= FAR * usual < gap


def _filled(table: pl.DataFrame, rows: Indices) -> Mask:
    return np.array([unpatterned(column).gather(rows).count() > 0 for column in table])
