"""A log: readings with their times, inputs and groups, checked once and put in order of series and time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from priorly.aliases import Floats, Indices, Mask
from priorly.errors import InputError
from priorly.frames.arrays import take_rows
from priorly.frames.roles import Roles
from priorly.frames.tables import FrameKind
from priorly.frames.times import Clock

IN_ORDER: Indices = np.empty(0, np.int64)


@dataclass(frozen=True)
class Columns:
    """Numbers side by side: one 2-D array, or separate columns that are only joined a block of rows at a time."""

    parts: np.ndarray | Sequence[np.ndarray]

    @property
    def width(self) -> int:
        return self.parts.shape[1] if isinstance(self.parts, np.ndarray) else len(self.parts)

    def column(self, index: int) -> np.ndarray:
        return self.parts[:, index] if isinstance(self.parts, np.ndarray) else self.parts[index]

    def block(self, rows: slice | Indices = slice(None)) -> Floats:
        """Some rows as one contiguous array, which is a view where it can be."""
        if isinstance(self.parts, np.ndarray):
            chosen = self.parts[rows] if isinstance(rows, slice) else take_rows(self.parts, rows)
            return np.ascontiguousarray(chosen, np.float64)
        return np.stack([part[rows] for part in self.parts], axis=1, dtype=np.float64)

    def copied(self) -> "Columns":
        return Columns(np.require(self.block(), requirements=["OWNDATA"]))


NO_COLUMNS = Columns(np.empty((0, 0)))


@dataclass(frozen=True)
class Labels:
    """What the input called things, and the form it came in."""

    shape: tuple[int, ...]  # (rows,) or (series, steps)
    measures: tuple[str, ...] | None = None
    inputs: tuple[str, ...] = ()
    time: str = "time"
    by: str | None = None
    groups: Any = None  # a series or array with each series' name
    kind: FrameKind = field(default_factory=FrameKind)
    symbols: tuple[Any, ...] | None = None  # where readings are labels, the one that each number stands for
    increments: tuple[int, ...] = ()  # the places among the inputs of those that came as increments
    as_rates: bool = False  # the model takes each of those over the length of its step
    ground: Any = None  # for readings that came in degrees, the `Course` that they were unrolled along
    settings: tuple[str, ...] = ()  # the columns in `Log.settings`, where sensors take them by name
    step: float = 1.0  # the time from one row to the next, where there is no clock
    regressors: tuple[str, ...] = ()  # the columns in `Log.settings`, where they are those of a regression
    counted_in: Any = None  # the calendar's `Step`, where a model counts the time between rows in those
    roles: Roles = field(default_factory=Roles)  # the table's columns, as they were named

    def group_names(self, most: int) -> list[str | None]:
        """What to call the first few series: None for the only one of a log without groups."""
        return [None] if self.by is None else [f"{self.by} {name}" for name in self.groups[:most]]


@dataclass(frozen=True)
class Log:
    """Rows sorted by series, then stably by time. A row's place here is its position; in the input, its number."""

    readings: Columns
    inputs: Columns  # with blanks filled by the value that they hold
    settings: Columns  # what the sensors are told of each row, such as its readings' own standard deviations
    clock: Clock | None
    bounds: Indices  # series s takes the positions from bounds[s] up to bounds[s + 1]
    order: Indices  # the row number at each position; empty if the two are the same
    labels: Labels
    borrowed: bool = False  # its arrays may be the caller's, who can change them
    restarts: Mask | None = None  # after a review of the gate: the rows to believe at any distance
    steps: Floats = field(default_factory=lambda: np.empty(0))  # since each series' first row, once they are counted

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @property
    def series_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def lasts(self) -> Indices:
        """The position of each series' last row."""
        return self.bounds[1:] - 1

    def owned(self) -> "Log":
        """This log in contiguous arrays of its own, to keep or to go through many times."""
        if not self.borrowed:
            return self
        clock = self.clock and Clock(self.clock.stamps.copy(), self.clock.origin, self.clock.zone)
        readings, inputs, settings = (part.copied() if part.width else part for part in self._parts)
        return Log(readings, inputs, settings, clock, self.bounds, self.order, self.labels, steps=self.steps)

    @property
    def _parts(self) -> tuple[Columns, Columns, Columns]:
        return self.readings, self.inputs, self.settings

    def reordered(self, positions: Indices) -> "Log":
        """All the rows, in another order. They keep their numbers."""
        return replace(self.excerpt(positions, self.bounds), order=self.numbers(positions), labels=self.labels)

    def excerpt(self, positions: Indices, bounds: Indices) -> "Log":
        """The rows at these positions, numbered afresh, as the series that `bounds` divides them into."""
        readings, inputs, settings = (Columns(part.block(positions)) if part.width else part for part in self._parts)
        labels = replace(self.labels, shape=(len(positions),), kind=FrameKind(self.labels.kind.backend), ground=None)
        clock, restarts = self.clock and self.clock.taken(positions), self.restarts
        restarts = None if restarts is None else restarts[positions]
        return Log(readings, inputs, settings, clock, bounds, IN_ORDER, labels, restarts=restarts)

    def head(self, rows: int) -> "Log":
        """The `excerpt` of the first so many positions. The log must have as many."""
        return self.excerpt(np.arange(rows), np.unique(np.minimum(self.bounds, rows)))

    def openings(self, positions: Indices) -> tuple[Indices, Indices]:
        """For an `excerpt`: each series' first row, and those up to the last of these positions that it has."""
        starts = self.bounds[:-1]
        lasts = starts.copy()
        np.maximum.at(lasts, self.bounds.searchsorted(positions, "right") - 1, positions)
        return joined_ranges(starts, lasts + 1)

    def pieces(self, size: int) -> list[tuple[int, int]]:
        """Ranges of whole series, of about `size` rows. They do not depend on the cores, so neither does a result."""
        cuts = self.bounds[np.searchsorted(self.bounds, np.arange(0, len(self), size))]
        return list(pairwise(sorted({*cuts.tolist(), len(self)})))

    def stretches(self, count: int = 8, length: int = 2500) -> "Log":
        """A much shorter log whose series are evenly spread runs of readings, or this one if it is short already."""
        if len(self) <= 2 * count * length:
            return self
        edges = np.zeros(len(self) + 1, np.int32)
        for index in range(self.readings.width):  # column by column, so that a sensor seldom read gets its share
            read = np.flatnonzero(~np.isnan(self.readings.column(index)))
            for first in np.linspace(0, max(len(read) - length, 0), count * bool(len(read))).astype(int):
                edges[read[first]] += 1
                edges[read[first : first + length][-1] + 1] -= 1
        kept = np.flatnonzero(edges[:-1].cumsum(dtype=np.int32))
        if not 0 < len(kept) < len(self) // 2:
            return self
        breaks = (np.diff(kept) > 1) | (np.diff(self.bounds.searchsorted(kept, "right")) > 0)
        return self.excerpt(kept, np.concatenate([[0], 1 + np.flatnonzero(breaks), [len(kept)]]))

    def with_readings(self, readings: Floats) -> "Log":
        return replace(self, readings=Columns(readings))

    def without(self, cells: Mask) -> "Log":
        """With these readings blank. `cells` is (positions, measures)."""
        return self.with_readings(np.where(cells, np.nan, self.readings.block())) if cells.any() else self

    def numbers(self, positions: Any) -> Any:
        """The input's row numbers at these positions, as an index."""
        return self.order[positions] if len(self.order) else positions

    def by_position(self, values: np.ndarray) -> np.ndarray:
        """Values for the input's rows, in this log's order."""
        return values[self.order] if len(self.order) else values

    def by_number(self, values: np.ndarray) -> np.ndarray:
        """Values for this log's positions, in the input's order."""
        if not len(self.order):
            return values
        placed = np.empty_like(values)
        placed[self.order] = values
        return placed

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """An array with the input's own leading axes, as one with a single axis of rows."""
        return values.reshape(len(self), *values.shape[len(self.labels.shape) :])

    def series_at(self) -> Indices:
        """The series of each position."""
        return np.repeat(np.arange(self.series_count), np.diff(self.bounds))

    def intervals(self) -> Floats:
        """The time from each position to the next, and 0 at the end of a series."""
        intervals = np.full(len(self), self.labels.step)
        if self.clock:
            times = self.clock.elapsed()
            np.subtract(times[1:], times[:-1], out=intervals[:-1])
        intervals[self.lasts] = 0
        return intervals

    def held(self, values: np.ndarray) -> Floats:
        """A column by position, with each blank filled by the last value of its series, if there is one."""
        sources = np.where(np.isnan(values), 0, np.arange(len(self)))
        sources[self.bounds[:-1]] = self.bounds[:-1]
        return values[np.maximum.accumulate(sources)]

    def median_step(self) -> float | None:
        """The median time between successive distinct times of a series, if there are any."""
        if self.clock is None:
            return self.labels.step
        intervals = self.intervals()
        return float(np.median(intervals[intervals > 0], overwrite_input=True)) if intervals.any() else None


def for_another_model(sign: str) -> InputError:
    """The error for a track's log that is given to a model which would have read the data otherwise."""
    return InputError(f"data was read for another model: {sign}; give this one the table or the array itself")


def joined_ranges(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """For an `excerpt`: the positions from each start up to its stop, and the bounds that make each range a series."""
    bounds = np.append(0, np.cumsum(stops - starts))
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], np.diff(bounds)), bounds
