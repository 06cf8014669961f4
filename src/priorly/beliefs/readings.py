"""A list of readings, checked and gathered by the sensor that took them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.table import as_outcome
from priorly.errors import InputError
from priorly.frames.arrays import as_numbers, is_missing, refuse_infinite
from priorly.frames.tables import wrapped


class Batch(NamedTuple):
    """One sensor's readings. Those that repeat are counted."""

    function: Any
    readings: Any  # an array of numbers or of vectors, or a list of labels
    counts: Floats


def listed(readings: Any) -> Any:
    """Readings as an array where they are plain numbers, and as a list otherwise."""
    if (
        isinstance(readings, (str, bytes, Mapping))
        or not hasattr(readings, "__iter__")
        or getattr(readings, "ndim", 1) == 0
    ):
        raise InputError(f"readings must be a list, even of one, not {readings!r}")
    if hasattr(readings, "mask") and isinstance(readings, np.ndarray):
        return as_numbers(readings, "readings")
    series = wrapped(readings)
    readings = series.to_numpy() if hasattr(series, "to_numpy") else readings
    if isinstance(readings, np.ndarray):
        return readings if readings.dtype.kind in "fiu" else readings.tolist()
    readings = list(readings)
    return np.array(readings) if set(map(type, readings)) in ({float}, {float, int}) else readings


def batches(sensor: Any, readings: Any) -> list[Batch]:
    """`sensor` is one function, or a list with one for each of the `listed` readings. Blank ones are left out."""
    if callable(sensor):
        groups = [(sensor, readings)]
    else:
        if not isinstance(sensor, Sequence) or not all(map(callable, sensor)):
            raise InputError("sensor must be a function from a state to the belief about a reading, or a list of them")
        if len(sensor) != len(readings):
            raise InputError(f"there are {len(sensor)} sensors for {len(readings)} readings")
        by_sensor: dict[int, tuple[Any, list[Any]]] = {}
        for function, reading in zip(sensor, readings, strict=True):
            by_sensor.setdefault(id(function), (function, []))[1].append(reading)
        groups = list(by_sensor.values())
    _refuse_infinite(readings)
    return [batch for group in groups if len((batch := _counted(*group)).counts)]


def _refuse_infinite(readings: Any) -> None:
    if isinstance(readings, np.ndarray):
        return refuse_infinite(readings, "readings")
    for row, reading in enumerate(map(as_outcome, readings)):
        if math.inf in (parts := reading if isinstance(reading, tuple) else (reading,)) or -math.inf in parts:
            raise InputError("readings holds an infinite number; a missing reading is None or NaN", row)


def _counted(function: Any, readings: Any) -> Batch:
    if isinstance(readings, np.ndarray) and readings.ndim == 1:
        values, counts = np.unique(readings[readings == readings], return_counts=True)
        return Batch(function, values, counts.astype(float))
    if isinstance(readings, np.ndarray):
        kept = readings[~np.isnan(readings).all(axis=1)]
        return Batch(function, kept, np.ones(len(kept)))
    outcomes = map(as_outcome, readings)
    counter = Counter(
        each for each in outcomes if not all(map(is_missing, each if isinstance(each, tuple) else [each]))
    )
    return Batch(function, list(counter), np.array(list(counter.values()), float))
