"""A sensor's likelihood at many states at once."""

import math
from typing import Any

import numpy as np

from priorly.beliefs.belief import Belief
from priorly.beliefs.exact import log_of
from priorly.beliefs.foreign import as_belief
from priorly.beliefs.readings import Batch
from priorly.beliefs.table import Table, as_outcome
from priorly.errors import InputError
from priorly.formulas.function import try_at
from priorly.formulas.rebinding import frozen_copy
from priorly.formulas.tape import Untraceable
from priorly.formulas.tracing import Call, Trace, trace
from priorly.frames.arrays import Floats, as_numbers
from priorly.statistics.conditioning import patterns

_CELLS = 1 << 17  # states times readings at a time, which stay in the cache


def _parameters(belief: Any) -> list[Any]:
    if not hasattr(belief, "log_densities"):
        raise Untraceable(f"it returns a {type(belief).__name__}, which has no parameters to trace")
    return list(belief.parameters())


class Conditional:
    """A user's function from numbers to a belief, on a tape if it can be."""

    def __init__(self, function: Any, call: Call, probes: Floats, name: str) -> None:
        probes, answers = try_at(function, call, probes)
        self.example = as_belief(answers[0], f"what {name} returns")
        self.trace: Trace | None = trace(function, call, _parameters, probes, answers)
        self._function, self._call, self._name = None if self.trace else frozen_copy(function), call, name

    def at(self, point: Any) -> Belief | None:
        """The belief at one point, by calling the function itself. None where it is undefined."""
        try:
            with np.errstate(all="ignore"):
                answer = self._call(self._function, point)
        except (ValueError, ArithmeticError):
            return None
        return as_belief(answer, f"what {self._name} returns")


class Sensor(Conditional):
    """A sensor with the readings that it took."""

    def __init__(self, batch: Batch, call: Call, probes: Floats) -> None:
        super().__init__(batch.function, call, probes, "sensor")
        self.readings, self.counts = for_belief(batch.readings, self.example), batch.counts

    def log_likelihood(self, states: Floats) -> Floats:
        """At each column of `states`: NaN where the sensor is undefined."""
        with np.errstate(all="ignore"):
            if self.trace is None:
                beliefs = map(self.at, states.T)
                return np.array(
                    [math.nan if each is None else log_likelihood(each, self.readings, self.counts) for each in beliefs]
                )
            parameters, size = self.trace.values(states), _CELLS // len(self.counts) + 1
            blocks = (parameters[:, start : start + size] for start in range(0, max(states.shape[1], 1), size))
            return np.concatenate(
                [self.trace.result.log_densities(block, self.readings) @ self.counts for block in blocks]
            )


def for_belief(readings: Any, belief: Belief) -> Any:
    """Readings as outcomes of such a belief."""
    if isinstance(belief, Table):
        return [
            as_outcome(reading) for reading in (readings.tolist() if isinstance(readings, np.ndarray) else readings)
        ]
    values = np.asarray(as_numbers(readings, "readings"), float)
    values = values[:, None] if values.ndim == 1 and belief.dims == (1,) else values
    if values.shape[1:] != belief.dims:
        raise InputError(
            f"each of the readings has shape {values.shape[1:]}, but the sensor's belief has {belief.dims}"
        )
    return values


def log_likelihood(belief: Belief, readings: Any, counts: Floats) -> float:
    """The log density of some readings, which are `for_belief`, each taken so many times."""
    if isinstance(belief, Table):
        return float(counts @ [log_of(belief.chance_of(reading)) for reading in readings])
    if not belief.dims:
        return float(counts @ belief._log_density(readings))
    found = 0.0
    for present, rows in patterns(readings):
        part = belief if present.all() else belief._select(np.flatnonzero(present).tolist())
        found += float(counts[rows] @ part._log_density(readings[rows][:, present].reshape(len(rows), *part.dims)))
    return found
