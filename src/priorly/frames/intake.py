"""From an array or a table to a `Log`, or to an error that names the argument, column or row at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import narwhals as nw
import numpy as np

from priorly import tasks
from priorly.aliases import Indices
from priorly.errors import InputError
from priorly.frames.arrays import refuse_infinite
from priorly.frames.grouping import group_rows
from priorly.frames.labels import encode_labels
from priorly.frames.logs import IN_ORDER, NO_COLUMNS, Columns, Labels, Log
from priorly.frames.part_names import in_columns, joined_name
from priorly.frames.regressors import read_regressors, refuse_blank_regressors
from priorly.frames.roles import listed_names
from priorly.frames.tables import ColumnSource, as_polars, column_numbers, is_table, plain_name, series_name, wrapped
from priorly.frames.times import Clock, read_clock
from priorly.summary import counted

_CHUNK = 1 << 16


@dataclass(frozen=True)
class Needs:
    """What a model needs of each row."""

    measures: int
    inputs: int = 0
    accuracy: tuple[float | str, ...] = ()  # for each reading, its sd or the column that holds it
    advice: str = ""  # for data with the wrong number of readings
    labels: bool = False  # its one reading is a label
    regressors: tuple[str, ...] = ()  # the columns whose multiples add to its one reading


def read_log(
    data: Any, needs: Needs, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None
) -> Log:
    """Check `data` against a model's needs and put its rows in order. Sorted rows of numbers are not copied."""
    refuse_path(data)
    if not needs.regressors and (inputs is None) != (needs.inputs == 0) and (needs.inputs or len(inputs)):
        has = f"a control for {counted(needs.inputs, 'input')}" if needs.inputs else "no control"
        raise InputError(f"inputs must be {'given' if needs.inputs else 'left out'}: the model has {has}")
    if is_table(data):
        return _from_table(ColumnSource(data), needs, time, measures, inputs, by)
    named = [("measures", measures), ("by", by), *(("noise_sd", sd) for sd in needs.accuracy)]
    named += [(name, value) for name, value in (("time", time), ("inputs", inputs)) if isinstance(value, str)]
    for name, value in named:
        if value is not None and not isinstance(value, float):
            raise InputError(f"{name}={value!r} names a column, but the data is an array, not a table")
    return _from_array(data, needs, time, inputs)


def refuse_path(data: object) -> None:
    if isinstance(data, (str, PurePath)):
        raise InputError(f"data is {str(data)!r}, not a table or an array; read a file first, with priorly.read")


def _from_array(data: Any, needs: Needs, time: Any, inputs: Any) -> Log:
    readings, symbols = encode_labels(wrapped(data)) if needs.labels else (column_numbers(data, "data"), None)
    given = readings.shape
    readings = readings[:, None] if readings.ndim == 1 else readings
    if readings.ndim not in (2, 3) or readings.shape[-1] != needs.measures:
        expected = f"(steps, {needs.measures}) or (series, steps, {needs.measures})"
        raise InputError(f"data has shape {given}, but the model reads {expected}{needs.advice}")
    if readings.size == 0:
        raise InputError("data has no rows")
    shape = readings.shape[:-1]
    readings = readings.reshape(-1, needs.measures)
    refuse_infinite(readings, "data")

    clock, held, settings = None, NO_COLUMNS, NO_COLUMNS
    if time is not None:
        clock = read_clock(wrapped(time), "time")
        clock = Clock(_for_each_row(clock.stamps, shape, (), "time"), clock.origin, clock.zone)
    if needs.inputs:
        values = column_numbers(inputs, "inputs")
        values = values[:, None] if values.ndim == 1 and needs.inputs == 1 else values
        held = Columns(_for_each_row(values, shape, (needs.inputs,), "inputs"))
        refuse_infinite(values, "inputs")
    if needs.regressors:
        values = read_regressors(inputs, needs.regressors)
        settings = Columns(_for_each_row(values, shape, (len(needs.regressors),), "inputs"))
    by, groups = ("series", np.arange(shape[0])) if len(shape) == 2 else (None, None)
    named = series_name(time) if isinstance(wrapped(time), nw.Series) else None
    labels = Labels(shape, time=named or "time", by=by, groups=groups, symbols=symbols, regressors=needs.regressors)
    bounds = np.arange(0, len(readings) + 1, shape[-1])
    log = Log(Columns(readings), held, settings, clock, bounds, IN_ORDER, labels, borrowed=True)
    refuse_blank_regressors(log)
    return hold_inputs(_sorted(log), [f"inputs[:, {i}]" for i in range(needs.inputs)])


def _for_each_row(values: np.ndarray, shape: tuple[int, ...], each: tuple[int, ...], name: str) -> np.ndarray:
    if values.shape not in ((*shape, *each), (shape[-1], *each)):
        raise InputError(f"{name} has shape {values.shape}, but the data calls for {(shape[-1], *each)}")
    return (values if len(shape) == 1 else np.broadcast_to(values, (*shape, *each))).reshape(-1, *each)


def _from_table(table: ColumnSource, needs: Needs, time: Any, measures: Any, inputs: Any, by: Any) -> Log:
    parts = [] if time is None else in_columns([joined_name(time)], table.names)
    parts = [_one_name(table, part, "time") for part in parts]
    time = joined_name(parts)
    by = None if by is None else _one_name(table, by, "by")
    regressors = _regressors(table, needs, inputs)
    inputs = _names(table, inputs, "inputs", needs.inputs) if needs.inputs else []
    if measures is None:
        sds = [table.name(sd) for sd in needs.accuracy if isinstance(sd, str)]
        spoken_for = [*parts, by, *inputs, *regressors, *sds]
        measures = [name for name in table.names if name not in spoken_for]
        if len(measures) != 1 or needs.measures != 1:
            raise InputError(f"measures must name the {counted(needs.measures, 'column')} to read, among {measures}")
    measures = _names(table, measures, "measures", needs.measures, needs.advice)
    if measures[0] in regressors:
        raise InputError(f"column {measures[0]!r} is both the measure and a regressor; leave it out of the regression")
    codes, symbols = encode_labels(table.values(measures[0])) if needs.labels else (None, None)
    readings = [_finite(table, name) for name in measures] if codes is None else [codes]
    held = Columns([_finite(table, name) for name in inputs]) if inputs else NO_COLUMNS
    rows = len(readings[0])
    if rows == 0:
        raise InputError("data has no rows")
    accuracy = [_accuracy(table, sd, reading) for sd, reading in zip(needs.accuracy, readings, strict=False)]
    told = accuracy or [_finite(table, name) for name in regressors]
    settings = Columns(told) if told else NO_COLUMNS
    clock = None if time is None else read_clock(_times(table, parts), f"column {time!r}")
    labels = Labels((rows,), tuple(map(str, measures)), tuple(inputs), str(time), kind=table.kind, symbols=symbols)
    labels = replace(labels, regressors=needs.regressors) if regressors else labels
    log = Log(Columns(readings), held, settings, clock, np.array([0, rows]), IN_ORDER, labels, borrowed=True)
    refuse_blank_regressors(log)
    log = log if by is None else _grouped(log, table, by)
    return hold_inputs(_sorted(log), [f"column {name!r}" for name in inputs])


def _times(table: ColumnSource, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return table.array_or_values(parts[0])
    from priorly.frames.forks import refuse_after_fork
    from priorly.frames.rollovers import refuse_midnight
    from priorly.frames.time_parts import join_times

    name = f"column {joined_name(parts)!r}"
    refuse_after_fork(name)
    times = join_times([as_polars(table.values(part)).alias(str(part)) for part in parts])
    refuse_midnight(times, name)
    return wrapped(times)


def _regressors(table: ColumnSource, needs: Needs, inputs: Any) -> list[Any]:
    """A regression names its own columns, so `inputs` can only repeat them."""
    if needs.regressors and inputs is not None:
        named = [plain_name(name) if isinstance(name, str) else None for name in listed_names(inputs)]
        if not set(named) <= set(map(plain_name, needs.regressors)):
            raise InputError("inputs must be left out: the regression reads its columns from the table, by their names")
    return [table.name(name) for name in needs.regressors]


def _one_name(table: ColumnSource, name: object, role: str) -> Any:
    if isinstance(name, (list, tuple)) and len(name) == 1:
        name = name[0]
    if not isinstance(name, (str, int)):
        raise InputError(f"{role} must be the name of one column, since the data is a table")
    return table.name(name)


def _names(table: ColumnSource, names: Any, role: str, count: int, advice: str = "") -> list[Any]:
    listed = listed_names(names)
    if not all(isinstance(name, (str, int)) for name in listed):
        raise InputError(f"{role} must be names of columns, since the data is a table")
    found = [table.name(name) for name in listed]
    if len(found) != count:
        raise InputError(f"{role} names {counted(len(found), 'column')}, but the model takes {count}{advice}")
    if role == "measures" and len(set(found)) != count:
        raise InputError(f"measures names a column twice: {found}")
    return found


def _finite(table: ColumnSource, name: object) -> np.ndarray:
    values = table.numbers(name)
    refuse_infinite(values, f"column {name!r}")
    return values


def _accuracy(table: ColumnSource, sd: float | str, reading: np.ndarray) -> np.ndarray:
    if not isinstance(sd, str):
        return np.broadcast_to(sd, reading.shape)
    values = _finite(table, sd)
    bad = ~(values >= 0) & ~np.isnan(reading)
    if bad.any():
        row = int(np.argmax(bad))
        found = "is blank" if np.isnan(values[row]) else f"holds {values[row]:g}"
        raise InputError(f"column {sd!r} {found}; each reading needs an accuracy of 0 or more", row)
    return values


def _grouped(log: Log, table: ColumnSource, by: object) -> Log:
    """Make each group a series, in order of first appearance."""
    order, bounds = group_rows(table.values(by), f"column {str(by)!r}")
    labels = replace(log.labels, by=str(by), groups=table.kept(by, order[bounds[:-1]]))
    log = replace(log, bounds=bounds, labels=labels)
    return log if _ascending(order, bounds[[0, -1]]) else log.reordered(order)


def _ascending(values: np.ndarray, bounds: Indices) -> bool:
    """Whether values never fall within a series. It works in chunks, to need no memory."""
    for start in range(0, len(values) - 1, _CHUNK):
        chunk = values[start : start + _CHUNK + 1]
        falls = start + 1 + np.flatnonzero(chunk[1:] < chunk[:-1])
        if (bounds[bounds.searchsorted(falls)] != falls).any():
            return False
    return True


def _sorted(log: Log) -> Log:
    if log.clock is None or _ascending(log.clock.stamps, log.bounds):
        return log
    stamps, order = log.clock.stamps, np.empty(len(log), np.int64)

    def sort(piece: tuple[int, int]) -> None:
        start, stop = piece
        bounds = log.bounds[log.bounds.searchsorted(start) : log.bounds.searchsorted(stop) + 1]
        np.add(start, _order(stamps[start:stop], np.diff(bounds)), out=order[start:stop])

    tasks.in_parallel(sort, log.pieces(_CHUNK))
    return log.reordered(order)


def _order(stamps: np.ndarray, sizes: Indices) -> Indices:
    """What sorts the times of each of some adjoining series. Rows of one time keep their order."""
    stamps = stamps.view(np.int64) if stamps.dtype.kind in "mM" else stamps
    order = np.argsort(stamps)  # several times quicker than the stable sort
    if (np.diff(stamps[order]) == 0).any():
        order = np.argsort(stamps, kind="stable")
    if len(sizes) == 1:
        return order
    series = np.repeat(np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))), sizes)  # small, so quick to sort
    return order[np.argsort(series[order], kind="stable")]


def hold_inputs(log: Log, names: Sequence[str]) -> Log:
    """Fill each blank input with the last value of its series."""
    if not any(np.isnan(log.inputs.column(i).min()) for i in range(len(names))):
        return log
    inputs, needed = log.inputs.copied().block(), log.intervals() > 0
    for name, column in zip(names, inputs.T, strict=True):
        column[:] = log.held(column)
        lacking = log.numbers(np.flatnonzero(np.isnan(column) & needed))
        if len(lacking):
            raise InputError(f"{name} is blank, and its series has no earlier value to hold", lacking[0])
    return replace(log, inputs=Columns(inputs))
