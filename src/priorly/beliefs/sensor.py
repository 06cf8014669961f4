"""Readings, checked and gathered by the sensor that took them, and a sensor's likelihood at many states at once."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from priorly import tasks
from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.composite import Composite
from priorly.beliefs.continuous import Continuous
from priorly.beliefs.counts import Count
from priorly.beliefs.exact import log_of
from priorly.beliefs.family import Family
from priorly.beliefs.from_scipy import as_belief
from priorly.beliefs.table import Table, as_outcome
from priorly.errors import InputError
from priorly.formulas.function import FAULTS, evaluate_probes, trace_at
from priorly.formulas.rebinding import UserFunction, frozen_copy, watched
from priorly.formulas.tape import Node, Untraceable
from priorly.formulas.tracing import Call, Trace
from priorly.frames.arrays import as_numbers, is_missing, refuse_infinite
from priorly.frames.tables import wrapped
from priorly.statistics.chebyshev import InterpolatedSum
from priorly.statistics.conditioning import missing_patterns

_BLOCK_CELLS = 1 << 15  # states times readings at a time, which stay in the cache
_WORTH_INTERPOLATING = 1000  # distinct readings

SensorFunction = Callable[..., object]  # from a state to the belief about a reading
Sensors = SensorFunction | Sequence[SensorFunction]  # one for all the readings, or one for each
Readings = np.ndarray | list[Any]  # an array of numbers or of vectors, or a list of anything else


class Batch(NamedTuple):
    """One sensor's readings. Those that repeat are counted."""

    function: SensorFunction
    readings: Readings
    counts: Floats


def free_parameters(sensor: SensorFunction) -> dict[str, bool]:
    """Each parameter that can be given by name, and whether it is required."""
    try:
        parameters = inspect.signature(sensor).parameters.values()
    except (ValueError, TypeError):  # a function written in C may not say
        return {}
    by_name = (each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
    return {each.name: each.default is each.empty for each in by_name}


def listed_readings(readings: Any) -> Any:
    """Readings as an array where they are plain numbers, and as a list otherwise."""
    iterable = hasattr(readings, "__iter__") and getattr(readings, "ndim", 1) != 0
    if not iterable or isinstance(readings, (str, bytes, Mapping)):
        raise InputError(f"readings must be a list, even of one, not {readings!r}")
    if hasattr(readings, "mask") and isinstance(readings, np.ndarray):
        return as_numbers(readings, "readings")
    series = wrapped(readings)
    readings = series.to_numpy() if hasattr(series, "to_numpy") else readings
    if isinstance(readings, np.ndarray):
        return readings if readings.dtype.kind in "fiu" else readings.tolist()
    readings = list(readings)
    return np.array(readings) if set(map(type, readings)) in ({float}, {float, int}) else readings


def batches(sensor: Sensors, readings: Readings) -> list[Batch]:
    """Those of the `listed_readings` that each sensor took, less those that are blank."""
    if callable(sensor):
        groups: dict[int, tuple[SensorFunction, Any]] = {id(sensor): (sensor, readings)}
    elif not isinstance(sensor, Sequence) or not all(map(callable, sensor)):
        raise InputError("sensor must be a function from a state to the belief about a reading, or a list of them")
    elif len(sensor) != len(readings):
        raise InputError(f"there are {len(sensor)} sensors for {len(readings)} readings")
    else:
        groups = {id(function): (function, []) for function in sensor}
        for function, reading in zip(sensor, readings, strict=True):
            groups[id(function)][1].append(reading)
    _refuse_infinite(readings)
    counted = (_counted(watched(function), own) for function, own in groups.values())
    return [batch for batch in counted if len(batch.counts)]


def _parts(outcome: object) -> tuple[object, ...]:
    return outcome if isinstance(outcome, tuple) else (outcome,)


def _refuse_infinite(readings: Readings) -> None:
    if isinstance(readings, np.ndarray):
        return refuse_infinite(readings, "readings")
    for row, reading in enumerate(map(as_outcome, readings)):
        if math.inf in _parts(reading) or -math.inf in _parts(reading):
            raise InputError("readings holds an infinite number; a missing reading is None or NaN", row)


def _counted(function: SensorFunction, readings: Readings) -> Batch:
    """The readings that are not wholly blank, with repeats counted. Rows of an array are too slow to compare."""
    if isinstance(readings, np.ndarray) and readings.ndim == 1:
        values, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
        return Batch(function, values, counts.astype(float))
    if isinstance(readings, np.ndarray):
        kept = readings[~np.isnan(readings).all(axis=1)]
        return Batch(function, kept, np.ones(len(kept)))
    counter = Counter(each for each in map(as_outcome, readings) if not all(map(is_missing, _parts(each))))
    return Batch(function, list(counter), np.array(list(counter.values()), float))


def _parameters(belief: Any) -> list[Any]:
    if not hasattr(belief, "_log_densities"):
        raise Untraceable(f"it returns a {type(belief).__name__}, which has no parameters to trace")
    return list(belief._parameters())


def trace_belief(function: UserFunction, call: Call, probes: Floats, name: str) -> tuple[Belief, Trace | None]:
    """For a user's function from numbers to a belief: an example of what it returns, and its tape if it has one."""
    probes, answers = evaluate_probes(function, call, probes)
    return as_belief(answers[0], f"what {name} returns"), trace_at(function, call, _parameters, probes, answers)


class SensorLikelihood:
    """The likelihood of some readings from one sensor. Each distinct reading has a count."""

    def __init__(self, batch: Batch, call: Call, probes: Floats) -> None:
        self.example, self.trace = trace_belief(batch.function, call, probes, "sensor")
        self.readings = as_readings_of(batch.readings, self.example)
        self.counts = batch.counts
        self._function: Any = None if self.trace else frozen_copy(batch.function)
        self._call = call
        self._vectorised = self.trace is not None or self._takes_arrays(probes)

    @property
    def family(self) -> Belief | None:
        return self.trace.result if self.trace else None

    @property
    def parameter_nodes(self) -> list[Node]:
        return self.trace.outputs if self.trace else []

    def parameters_at(self, state: float) -> list[Floats]:
        return list(self.trace.values(np.array([[state]]))) if self.trace else []

    def log_likelihood(self, states: Floats) -> Floats:
        """Σ count · log f(reading | state) at each column of `states`, with NaN where the sensor is undefined."""
        with np.errstate(all="ignore"):
            if not self._vectorised:
                return np.array([self._at_state(state) for state in states.T])
            cells = self._interpolated.size if self._interpolated else len(self.counts)
            blocks = min(states.size * cells // _BLOCK_CELLS, states.shape[1]) or 1
            return np.concatenate(list(tasks.in_parallel(self._at_once, np.array_split(states, blocks, axis=1))))

    @cached_property
    def _interpolated(self) -> InterpolatedSum | None:
        """For many readings of a built-in family. A mixture's or a user's density may have a spike between nodes."""
        family = self.family
        is_plain = isinstance(family, Family) and isinstance(family, Continuous) and not isinstance(family, Composite)
        if is_plain and type(family).__module__.startswith("priorly.") and len(self.counts) > _WORTH_INTERPOLATING:
            return InterpolatedSum(self.readings, self.counts)
        return None

    def _at_state(self, state: Floats) -> float:
        """By calling the user's function itself."""
        try:
            answer = self._call(self._function, state)
        except FAULTS:
            raise
        except (ValueError, ArithmeticError):
            return math.nan
        return log_likelihood(as_belief(answer, "what sensor returns"), self.readings, self.counts)

    def _at_once(self, states: Floats) -> Floats:
        if self.trace and self._interpolated:
            return self._interpolated(self.trace.result._log_densities, self.trace.values(states))
        if self.trace:
            logs = self.trace.result._log_densities(self.trace.values(states), self.readings)
        else:
            many = self._call(self._function, list(states[:, :, None]))
            logs = (many.logpmf if isinstance(self.example, (Count, Table)) else many.logpdf)(self.readings)
        return np.einsum("sr,r->s", logs, self.counts)

    def _takes_arrays(self, probes: Floats) -> bool:
        """Whether it gives the same for an array of states, as SciPy's distributions do, which are slow to make."""
        try:
            with np.errstate(all="ignore"):
                together, apart = self._at_once(probes), np.array([self._at_state(state) for state in probes.T])
        except Exception:  # the function works on numbers, so whatever it raises here is the array's doing
            return False
        comparable = together.shape == apart.shape and np.isfinite(apart).sum() > 2
        return bool(comparable and np.allclose(together, apart, rtol=1e-10, atol=0, equal_nan=True))


def as_readings_of(readings: Any, belief: Belief) -> Any:
    """The readings in the form of this belief's outcomes: a list for a table, and otherwise an array of floats."""
    if isinstance(belief, Table):
        return list(map(as_outcome, readings.tolist() if isinstance(readings, np.ndarray) else readings))
    values = np.asarray(as_numbers(readings, "readings"), float)
    values = values[:, None] if values.ndim == 1 and belief.dims == (1,) else values
    if values.shape[1:] != belief.dims:
        shape = values.shape[1:]
        raise InputError(f"each of the readings has shape {shape}, but the sensor's belief has {belief.dims}")
    return values


def log_likelihood(belief: Belief, readings: Any, counts: Floats) -> float:
    """Σ count · log f(reading), for readings from `as_readings_of`."""
    return float(counts @ log_densities(belief, readings))


def log_densities(belief: Belief, readings: Any) -> Floats:
    """The log density of each reading, of which some parts may be missing."""
    if isinstance(belief, Table):
        return np.array([log_of(belief._probability_of(each)) for each in as_readings_of(readings, belief)], float)
    if not belief.dims:
        return belief._log_density(readings)
    found = np.empty(len(readings))
    for present, rows in missing_patterns(readings):
        part = belief if present.all() else belief._select(np.flatnonzero(present).tolist())
        found[rows] = part._log_density(readings[rows][:, present].reshape(len(rows), *part.dims))
    return found
