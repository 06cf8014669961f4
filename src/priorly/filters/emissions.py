"""What each state of a discrete model says of a reading."""

import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from priorly.beliefs.belief import Belief
from priorly.beliefs.counts import Count
from priorly.beliefs.foreign import as_belief
from priorly.beliefs.mixture import mixture
from priorly.beliefs.sensor import log_densities
from priorly.beliefs.table import Table
from priorly.errors import InputError
from priorly.filters.chains import distributions
from priorly.frames.arrays import Floats, Indices


class Emissions:
    """A belief about the reading for each state."""

    beliefs: Sequence[Belief]
    width = 1  # columns in a reading
    labelled = False  # readings are labels, not numbers

    def __init__(self, sensor: Any, states: Sequence[Any]) -> None:
        self.beliefs = [as_belief(sensor(state), f"what sensor returns for the state {state!r}") for state in states]
        for state, belief in zip(states, self.beliefs, strict=True):
            if belief.dims != self.beliefs[0].dims:
                raise InputError(f"sensor gives the states {states[0]!r} and {state!r} readings of different sizes")
        outcomes = (outcome for belief in self.beliefs if isinstance(belief, Table) for outcome in belief)
        self.labelled = not all(map(_numeric, outcomes))
        self.width = 1 if self.labelled else sum(self.beliefs[0].dims) or 1

    def check(self, readings: Floats) -> None:
        """Raise, with its position, for a number that cannot be meant as a reading."""

    def coded(self, readings: Floats, symbols: Sequence[Any] | None) -> tuple[Floats, Floats]:
        """Each row's code, which is NaN if it is blank, and the log likelihoods as (states, codes)."""
        if symbols is not None:
            logs = [log_densities(belief, list(symbols)) for belief in self.beliefs]
            return readings.ravel(), np.array(logs, float).reshape(len(logs), -1)
        present, codes = ~np.isnan(readings).all(axis=1), np.full(len(readings), np.nan)
        values = readings[present].reshape(-1, *self.beliefs[0].dims)
        if isinstance(self.beliefs[0], (Count, Table)):
            values, codes[present] = np.unique(values, return_inverse=True, axis=0 if values.ndim > 1 else None)
        else:
            codes[present] = np.arange(len(values))
        with np.errstate(all="ignore"):
            logs = [log_densities(belief, values) for belief in self.beliefs]
        return codes, np.fmax(logs, -np.inf).clip(max=700)  # a density can be infinite at the end of its range

    def draw(self, path: Indices, rng: np.random.Generator) -> Any:
        readings = np.empty((len(path), self.width), object if self.labelled else float)
        for state in np.unique(path):
            rows = np.flatnonzero(path == state)
            drawn = self.beliefs[state].sample(len(rows), rng)
            readings[rows] = drawn.reshape(len(rows), -1)
        return readings

    def expected(self, chances: Floats) -> Belief:
        """The belief about a reading, where the states have these probabilities."""
        return mixture(self.beliefs, chances)


class SymbolMatrix(Emissions):
    """The chance of each of the symbols 0, 1, ... in each state."""

    def __init__(self, sensor: Any, states: Sequence[Any]) -> None:
        self._matrix = distributions(sensor, "sensor", (len(states), None))
        with np.errstate(divide="ignore"):
            self._logs = np.log(self._matrix)

    @cached_property
    def beliefs(self) -> Sequence[Belief]:  # type: ignore[override]
        return [Table(dict(enumerate(row))) for row in self._matrix.tolist()]

    def check(self, readings: Floats) -> None:
        count = self._matrix.shape[1]
        within = np.fmin.reduce(readings, initial=0) == 0 and np.fmax.reduce(readings, initial=0) < count
        if not within or (readings.dtype.kind == "f" and (np.floor(readings) < readings).any()):
            at = np.argmax(~np.isin(readings, range(count)) & ~np.isnan(readings))
            raise InputError(f"{readings[at]:g} is not among the sensor's symbols, 0 to {count - 1}", at)

    def coded(self, readings: Floats, symbols: Sequence[Any] | None) -> tuple[Floats, Floats]:
        self.check(codes := readings.ravel())  # `fit` prepares its data once, perhaps for another model
        return codes, self._logs


def _numeric(outcome: Any) -> bool:
    return all(map(_numeric, outcome)) if isinstance(outcome, tuple) else isinstance(outcome, (numbers.Real, np.bool_))
