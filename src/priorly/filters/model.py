"""The verbs that every linear Gaussian model has."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorly.errors import InputError
from priorly.filters import kalman
from priorly.filters.likelihood import Likelihood
from priorly.filters.structure import Structure
from priorly.filters.track import Track
from priorly.filters.tracker import Tracker
from priorly.frames.arrays import Floats, Seed, frozen, generator, probability, whole_number
from priorly.frames.intake import read_log
from priorly.frames.logs import Log
from priorly.frames.saving import PathLike
from priorly.summary import Summarised, Summary, counted

MOST_STEPS = 10**9


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Summarised):
    """One draw of a model's path and of what its sensors would read."""

    states: Floats  # (steps, states)
    readings: Floats  # (steps, measures)
    concerns: tuple[str, ...] = ()

    def summary(self) -> Summary:
        sizes = counted(self.states.shape[1], "state"), counted(self.readings.shape[1], "reading")
        return Summary(f"Simulation of {counted(len(self.states), 'step')}, each of {' and '.join(sizes)}")


class GaussianModel(Summarised):
    """A model that the Kalman filter solves exactly.

    Its verbs take `data` as an array (steps,), (steps, measures) or (series, steps, measures), or as a table. For a
    table, `time`, `measures`, `inputs` and `by` name columns; for an array, `time` and `inputs` are arrays. NaN is a
    missing reading. A `gate` such as 0.999 skips each reading that lies outside that region of its prediction.
    """

    @property
    @abstractmethod
    def structure(self) -> Structure:
        """The model's matrices and names."""

    def filter(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
    ) -> Track:
        """The belief about each row's state, given the readings up to that row."""
        return Track.of(self.structure, self._log(data, time, measures, inputs, by), _gate(gate), smooth=False)

    def smooth(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
    ) -> Track:
        """The belief about each row's state, given all the readings of its series."""
        return Track.of(self.structure, self._log(data, time, measures, inputs, by), _gate(gate), smooth=True)

    def log_evidence(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
    ) -> float:
        """The log density of all the readings, summed over the series."""
        log = self._log(data, time, measures, inputs, by)
        return float(kalman.evidence(self.structure.system, log, _gate(gate))[:, 0].sum())

    def simulate(
        self, steps: int, time: ArrayLike | None = None, inputs: ArrayLike | None = None, rng: Seed = None
    ) -> Simulation:
        """Draw states and readings. A diffuse state starts at 0."""
        if self.structure.needs.accuracy:
            raise InputError("noise_sd names a column, but a simulation has no table; give the model a number")
        blank = np.broadcast_to(np.nan, (whole_number(steps, "steps", 1, MOST_STEPS), self.structure.needs.measures))
        log = self._log(blank, time, None, inputs, None)
        states, readings = kalman.simulate(self.structure.system, log, generator(rng))
        return Simulation(frozen(states), frozen(readings))

    def tracker(
        self, initial: Any = None, gate: float | None = None, resume: PathLike | None = None, *, measures: Any = None
    ) -> Tracker:
        """A filter to step by hand: from `initial` or the model's own start, or from where a saved one stood.

        `measures` names the columns, for readings given as dicts.
        """
        return Tracker(self.structure, initial, _gate(gate), resume, measures)

    def likelihood(self, data: Any, gate: float | None = None, **options: Any) -> Likelihood:
        """The data prepared once, for `fit` to judge models like this one by."""
        return Likelihood(self._log(data, **options).owned(), _gate(gate), divisible=not self.structure.steps)

    def independent_parts(self) -> Sequence["GaussianModel"]:
        """A hashable model for each measured column, whose evidences add up to this one's, if there are such."""
        return ()

    def _log(self, data: Any, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None) -> Log:
        log = read_log(data, self.structure.needs, time, measures, inputs, by)
        for name, steps in self.structure.steps.items():
            if steps != log.labels.shape[-1]:
                raise InputError(
                    f"{name} has a matrix for each of {steps} steps, but the data has {log.labels.shape[-1]} rows"
                )
        return log


def _gate(gate: float | None) -> float | None:
    return None if gate is None else probability(gate, "gate")
