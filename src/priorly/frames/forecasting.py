"""The blank rows that carry a log on into the future."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Indices
from priorly.errors import InputError
from priorly.frames.arrays import as_numbers, refuse_infinite, whole_number
from priorly.frames.calendar import Step
from priorly.frames.increments import as_inputs
from priorly.frames.intake import hold_inputs
from priorly.frames.logs import IN_ORDER, NO_COLUMNS, Columns, Log
from priorly.frames.regressors import future_regressors
from priorly.frames.tables import ColumnSource, absent, is_table, plain_name
from priorly.frames.times import Clock, duration
from priorly.summary import counted

MOST_ROWS = 10**8


class Future(NamedTuple):
    """The rows that a forecast was run through, and which of them are its own."""

    through: Log
    kept: Indices | slice


def blank_rows_after(log: Log, steps: int, dt: object, inputs: Any, needs_step: bool) -> Log:
    """For each series, its latest row without the reading, then `steps` more, `dt` apart. That may be a `Step`."""
    steps, series = whole_number(steps, "steps", 1, MOST_ROWS // log.series_count), log.series_count
    step, latest, counts = _step(log, dt, needs_step), log.lasts, np.arange(steps + 1)
    if log.clock:
        clock = step.later(log.clock, latest, counts)
    else:
        clock = Clock(np.tile(step.mean_length * counts, series), 0.0)
    blank = Columns(np.broadcast_to(np.nan, (series * (steps + 1), log.readings.width)))
    if log.labels.regressors:
        held, settings = NO_COLUMNS, future_regressors(log, steps, inputs)
    else:
        held, settings = _inputs(log, latest, steps, inputs), _settings(log, latest, steps, inputs)
    for columns, names in (held, log.labels.inputs), (settings, log.labels.settings):
        for index, name in enumerate(names):
            if log.clock and plain_name(name) == plain_name(log.labels.time):
                columns.column(index)[:] = clock.stamps  # the time runs on, also where it is taken as a column
    ahead = Log(blank, held, settings, clock, (steps + 1) * np.arange(series + 1), IN_ORDER, log.labels)
    return hold_inputs(as_inputs(ahead), ["inputs"] * held.width)


def own_step(log: Log) -> Step | None:
    """The step by which a forecast goes on, unless it is given one."""
    return log.labels.counted_in or Step.of(log)


def _step(log: Log, dt: object, needed: bool) -> Step:
    if isinstance(dt, Step):
        return dt
    step = own_step(log) if dt is None else Step(duration(dt, "dt"))
    if step is None and needed:
        raise InputError("dt must be given: no series has two different times")
    if step and not step.length:
        raise InputError("dt must be above 0")
    return step or Step(1.0)


def _inputs(log: Log, latest: Indices, steps: int, inputs: Any) -> Columns:
    count = log.inputs.width
    if inputs is not None and is_table(inputs) and log.labels.settings:
        given = ColumnSource(inputs).names
        names_no_input = len(absent(log.labels.inputs, given)) == count
        inputs = None if names_no_input and len(absent(log.labels.settings, given)) < log.settings.width else inputs
    if count == 0:
        if inputs is not None:
            raise InputError("inputs must be left out: the model has no control")
        return NO_COLUMNS
    rows = np.full((len(latest), steps + 1, count), np.nan)
    rows[:, 0] = log.inputs.block(latest)
    if inputs is not None:
        if is_table(inputs):
            table = ColumnSource(inputs)
            inputs = np.column_stack([table.numbers(name) for name in log.labels.inputs or table.names])
        values = as_numbers(inputs, "inputs")
        values = values[:, None] if values.ndim == 1 and count == 1 else values
        if values.shape not in ((steps, count), (len(latest), steps, count)):
            raise InputError(f"inputs has shape {values.shape}, but the forecast calls for {(steps, count)}")
        refuse_infinite(values, "inputs")
        rows[:, 1:] = values
    return Columns(rows.reshape(-1, count))


def _settings(log: Log, latest: Indices, steps: int, inputs: Any) -> Columns:
    """What the sensors take: the columns that a table of `inputs` has, and otherwise each series' latest value."""
    if log.settings.width == 0:
        return NO_COLUMNS
    rows = np.empty((len(latest), steps + 1, log.settings.width))
    for index in range(log.settings.width):
        rows[:, :, index] = log.held(log.settings.column(index))[latest, None]
    table = ColumnSource(inputs if is_table(inputs) else {})
    for index, name in enumerate(log.labels.settings):
        if not absent([name], table.names):
            values = table.numbers(name)
            if len(values) != steps:
                raise InputError(f"inputs has {counted(len(values), 'row')} of {name!r}, but the forecast has {steps}")
            refuse_infinite(values, f"column {name!r} of inputs")
            rows[:, 1:, index] = values
    return Columns(rows.reshape(-1, log.settings.width))


def without_first_rows(ahead: Log, past: Log) -> tuple[Log, Indices | slice]:
    """The future rows of `blank_rows_after(past)` as a log of their own, and their positions in it."""
    series = ahead.series_count
    steps = len(ahead) // series - 1
    kept = np.arange(len(ahead)).reshape(series, -1)[:, 1:].ravel()
    log = ahead.excerpt(kept, steps * np.arange(series + 1))
    shape = (series, steps) if len(past.labels.shape) == 2 else log.labels.shape
    ground = past.labels.ground and past.labels.ground.staying(steps)
    log = replace(log, clock=past.clock and log.clock, labels=replace(log.labels, shape=shape, ground=ground))
    return log, kept if series > 1 else slice(1, None)
