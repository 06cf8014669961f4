"""A state that takes one of finitely many values: a hidden Markov model, which Bayes' rule solves exactly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from priorly.beliefs.table import Table
from priorly.errors import InputError
from priorly.filters.chains import distributions
from priorly.filters.discrete.emissions import Emissions, SymbolMatrix
from priorly.filters.discrete.engine import DiscreteEngine
from priorly.filters.engine import Engine
from priorly.filters.model import Model, only_method
from priorly.frames.intake import Needs, read_log
from priorly.frames.logs import Log
from priorly.summary import Summary, counted

MOST_STATES = 10_000


class DiscreteModel(Model):
    """`transition[i, j]` is the chance of going from state i to state j in a step.

    `initial` is a table, whose outcomes are the states in order, or a vector for the states 0, 1, ... `sensor` is a
    matrix [state, symbol], a function from a state to the belief about a reading, or a list of those beliefs.

    >>> model = DiscreteModel([0.5, 0.5], [[1, 0], [0, 1]], [[0.8, 0.2], [0.2, 0.8]])
    >>> model.filter([1]).probabilities
    array([[0.2, 0.8]])
    """

    def __init__(self, initial: Any, transition: ArrayLike, sensor: Any) -> None:
        initial = Table(initial) if isinstance(initial, Mapping) else initial
        labelled = isinstance(initial, Table)
        self.initial = distributions(initial.chances() if labelled else initial, "initial", (None,))
        self.states: tuple[Any, ...] = tuple(initial if labelled else range(len(self.initial)))
        if len(self.states) > MOST_STATES:
            raise InputError(f"initial has {len(self.states):,} states; the limit is {MOST_STATES:,}")
        self.transition = distributions(transition, "transition", (len(self.states),) * 2)
        listed = isinstance(sensor, (list, tuple)) and any(hasattr(each, "cdf") for each in sensor)
        self._emissions = (Emissions if callable(sensor) or listed else SymbolMatrix)(sensor, self.states)
        self.reads_labels, variables = self._emissions.labelled, initial.names if labelled else None
        self._engine = DiscreteEngine(self.states, variables, self.initial, self.transition, self._emissions)

    def most_likely_path(self, data: Any, time: Any = None, measures: Any = None, by: Any = None) -> NDArray[Any]:
        """The state at each row on the single most probable path through its series (Viterbi's)."""
        log = self.read(data, time, measures, None, by)
        return self._engine.named(log.by_number(self._engine.sweeps(log).best_path())).reshape(log.labels.shape)

    def summary(self) -> Summary:
        return Summary(f"DiscreteModel of {counted(len(self.states), 'state')}")

    def read(self, data: Any, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None) -> Log:
        if isinstance(data, Log):
            return data
        log = read_log(data, Needs(self._emissions.width, labels=self.reads_labels), time, measures, inputs, by)
        try:
            self._emissions.check(log.readings.column(0))
        except InputError as error:
            raise InputError(error.cause, log.numbers(error.row)) from None
        return log

    def blank_rows(self, steps: int, time: Any, inputs: Any) -> Log:
        width = self._emissions.width
        return read_log(np.broadcast_to(np.nan, (steps, width)), Needs(width), time, inputs=inputs)

    def engine(self, log: Log | None, **options: Any) -> Engine:
        only_method(DiscreteEngine.method, options)
        return self._engine
