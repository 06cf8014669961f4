"""The one driver: it takes any method's passes over a log, in blocks so that Ctrl-C works, and on several cores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from priorly import tasks
from priorly.aliases import Floats, Indices
from priorly.filters.bound import Sizes
from priorly.filters.sensing import Conditions
from priorly.frames.logs import Columns, Log, for_another_model
from priorly.kernels.rows import Results, Rows
from priorly.summary import counted

Span = tuple[int, int]  # the positions from the first up to the second
Values = Floats | list[float]

NO_FLOATS: Floats = np.empty(0)
NO_FLAGS = np.empty(0, bool)
_STARTING, _ENDLESS, _ONE_PLACE = np.array([1, 2**62]), np.array([0, 2**62]), np.zeros(2, np.int64)
_BLOCK_COST = 1 << 27  # a small fraction of a second, in multiplications
_BLOCK_ROWS = (8, 1 << 16)  # the fewest and the most; a block's copies should take little memory
_PIECE_ROWS = 1 << 14  # of short series, for one thread at a time


@dataclass
class Outputs:
    """What the passes of a run read and write, beside its rows."""

    results: Results
    smooths: bool = False
    starts: Any = None  # the `ends` of an earlier run, or None for the model's initial belief
    start_times: Floats | None = None  # of those ends
    ends: Any = None  # each series' last filtered belief, in a form of the method's own
    scratch: Any = None  # whatever else the method's passes hand to each other
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # further results by row number, of the method's own

    @classmethod
    def blank(cls, sizes: Sizes, rows: int, series: int, heavy: bool = False) -> "Outputs":
        """With room for so many rows, which is none if only the evidence is wanted, and any `heavy` tails' sites."""
        totals, innovations = np.zeros((series, 3)), np.empty((rows, sizes.measures))
        means, covs = np.empty((rows, sizes.states)), np.empty((rows, sizes.states, sizes.states))
        verdicts, sites = np.zeros(innovations.shape, np.int8), np.empty((rows if heavy else 0, sizes.measures, 2))
        return cls(Results(totals, means, covs, innovations, verdicts, sites))

    @property
    def keeps_rows(self) -> bool:
        return len(self.results.means) > 0


Pass = Callable[[Rows, Outputs], None]


@dataclass
class Run:
    """A log that has been checked against a model's sizes, and where the results go."""

    log: Log
    sizes: Sizes
    gate: float | None
    out: Outputs
    row_cost: int  # roughly, in multiplications
    origins: Floats  # as in `Rows`

    def __post_init__(self) -> None:
        log, sizes = self.log, self.sizes
        for noun, found, needed in (
            ("reading", log.readings.width, sizes.measures),
            ("input", log.inputs.width, sizes.inputs),
            ("column for the sensors", log.settings.width, sizes.settings),
        ):
            if found != needed:
                raise for_another_model(f"a row has {counted(found, noun)}, not {needed}")
        self.whole: Span = 0, len(log)
        self.block_rows = min(max(_BLOCK_COST // max(self.row_cost, 1), _BLOCK_ROWS[0]), _BLOCK_ROWS[1])

    @cached_property
    def has_exact_readings(self) -> bool:
        """Whether some reading's accuracy is 0."""
        settings = self.log.settings
        return any(np.fmin.reduce(settings.column(i)) == 0 for i in range(settings.width))

    def sweep(self, take: Pass, span: Span, backwards: bool = False, share: float = 1.0) -> None:
        """Give a pass each block of a span, or one empty block. `share` is its part of the job's progress."""
        start, stop = span
        for first in range(start, max(stop, start + 1), self.block_rows)[:: -1 if backwards else 1]:
            last = min(first + self.block_rows, stop)
            take(block(self.log, (first, last), self.origins, backwards), self.out)
            tasks.advance(int(share * (last - first)))

    def in_pieces(self, job: Callable[[Span], None], parallel: bool = True, rows: int = _PIECE_ROWS) -> None:
        """Do a job for whole series at a time, about so many `rows` of them, on all the cores."""
        divides = parallel and self.log.series_count > 1
        pieces = self.log.pieces(min(self.block_rows, rows)) if divides else [self.whole]
        if len(pieces) > 1:
            job((0, 0))  # which compiles its kernels on this thread, where Ctrl-C can stop that
        tasks.in_parallel(job, pieces)


def stretches(span: Span, row_bytes: int, checkpoint_bytes: int, least_bytes: int) -> list[Span]:
    """Divide a span for a smoother that keeps a checkpoint for each stretch, and more for each row of just one.

    That takes the least memory when a stretch takes as much as all the checkpoints do.
    """
    start, stop = span
    rows = max(least_bytes // row_bytes, math.isqrt((stop - start) * checkpoint_bytes // row_bytes), 1)
    return [(first, min(first + rows, stop)) for first in range(start, max(stop, start + 1), rows)]


def block(log: Log, span: Span, origins: Floats = NO_FLOATS, backwards: bool = False) -> Rows:
    """The rows of a span, after the row before them if there is one."""
    start, stop = span
    lead = min(start, 1)
    within = slice(start - lead, stop)
    return Rows(
        first=within.start,
        lead=lead,
        series=int(log.bounds.searchsorted(stop - 1 if backwards else start, "right")) - 1,
        step=math.nan if log.clock else log.labels.step,
        bounds=log.bounds,
        origins=origins,
        numbers=log.order[within],
        times=log.clock.elapsed(within) if log.clock else NO_FLOATS,
        readings=log.readings.block(within),
        inputs=block_of(log.inputs, within),
        settings=block_of(log.settings, within),
        restarts=NO_FLAGS if log.restarts is None else log.restarts[within],
    )


def live_rows(
    interval: float, earlier: float, now: float, reading: Values, inputs: Values, settings: Values, starts: bool = False
) -> Rows:
    """A tracker's row as a block, whose results go to row 0. Its series `starts` there, or else has started."""
    times, bounds = np.array([earlier, now]), _STARTING if starts else _ENDLESS
    readings, held, told = np.array([reading, reading]), np.array([inputs, inputs]), np.array([settings, settings])
    return Rows(0, 1, 0, interval, bounds, NO_FLOATS, _ONE_PLACE, times, readings, held, told, NO_FLAGS)


def own_numbers(rows: Rows) -> Indices | slice:
    """The row numbers of a block, without that of the row before it."""
    if len(rows.numbers):
        return rows.numbers[rows.lead :]
    return slice(rows.first + rows.lead, rows.first + len(rows.readings))


def block_of(columns: Columns, within: slice) -> Floats:
    """`columns.block`, with the right number of rows even if there are no columns."""
    return columns.block(within) if columns.width else np.empty((within.stop - within.start, 0))


def time_origins(log: Log, starts: Floats | None = None) -> Floats:
    """What to add to each series' elapsed times, for the `time` that a model's functions take.

    That is the log's own, in seconds since 1970 for dates. Without a clock it counts the steps of each series. For a
    forecast it carries on from `starts`.
    """
    if starts is not None or log.clock is None:
        return (0 if starts is None else starts) - elapsed_at(log, log.bounds[:-1])
    origin, kind = np.asarray(log.clock.origin), log.clock.stamps.dtype.kind
    if kind == "M":
        origin = origin - np.datetime64(0, "s")
    if kind in "mM":
        origin = origin / np.timedelta64(1, "s")
    return np.full(log.series_count, 0.0 if kind == "f" else origin, float)


def conditions_of(log: Log, start_times: Floats | None, timed: bool) -> Conditions:
    """By row number. The times are worked out only for a model that is `timed`: one of functions."""
    settings = log.by_number(block_of(log.settings, slice(0, len(log))))
    if not timed:
        unknown = np.broadcast_to(math.nan, len(log))
        return Conditions(unknown, unknown, settings)
    times = elapsed_at(log, np.arange(len(log))) + time_origins(log, start_times)[log.series_at()]
    return Conditions(log.by_number(np.roll(log.intervals(), 1)), log.by_number(times), settings)


def elapsed_at(log: Log, positions: Indices) -> Floats:
    return log.clock.taken(positions).elapsed() if log.clock else positions.astype(float) * log.labels.step
