"""The verbs that every model has."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorly.aliases import Floats, Seed
from priorly.errors import InputError, unknown
from priorly.filters import saved
from priorly.filters.engine import Engine
from priorly.filters.likelihood import Likelihood
from priorly.filters.track import Track
from priorly.filters.tracker import Tracker
from priorly.filters.window import Window
from priorly.frames.arrays import frozen, generator, probability, whole_number
from priorly.frames.geography import unrolled
from priorly.frames.increments import among_inputs, as_inputs, marked
from priorly.frames.logs import Log
from priorly.frames.saving import PathLike
from priorly.frames.tables import is_table
from priorly.frames.times import duration
from priorly.summary import Summarised, Summary, counted

MOST_STEPS = 10**9
_LIVE_ADVICE = {"geographic": "give it metres", "increments": "give each one to predict, before the reading's update"}


@dataclass(frozen=True, repr=False, eq=False)
class Simulation(Summarised):
    """One draw of a model's path and of what its sensors would read."""

    states: Floats  # (steps, states)
    readings: Floats  # (steps, measures)
    concerns: tuple[str, ...] = ()

    def summary(self) -> Summary:
        sizes = counted(self.states[:1].size, "state"), counted(self.readings[:1].size, "reading")
        return Summary(f"Simulation of {counted(len(self.states), 'step')}, each of {' and '.join(sizes)}")


class Model(Summarised):
    """How a state moves and how it is read.

    Its verbs take `data` as an array (steps,), (steps, measures) or (series, steps, measures), or as a table. For a
    table, `time`, `measures`, `inputs` and `by` name columns; for an array, `time` and `inputs` are arrays. NaN is a
    missing reading. A `gate` such as 0.999 skips each reading that lies outside that region of its prediction. Among
    the further `options`, `geographic` names columns of latitude and longitude in place of `measures`, and `increments`
    names inputs that hold a change since their last value. The rest, such as `method`, go to `engine`.
    """

    divisible = True  # a part of a log can be run by itself, as it cannot if the model has a matrix for each row
    reads_labels = False  # its readings are labels, not numbers
    planar = False  # its states are pairs of east and north, and it reads the first pair
    takes_rates = False  # an input acts for as long as the step lasts

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise unchangeable(name)
        super().__setattr__(name, value)

    @abstractmethod
    def read(self, data: Any, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None) -> Log:
        """The data, checked against what this model needs. A `Log` passes as it is."""

    @abstractmethod
    def blank_rows(self, steps: int, time: Any, inputs: Any) -> Log:
        """Rows without readings, for a simulation to fill."""

    @abstractmethod
    def engine(self, log: Log | None, **options: Any) -> Engine:
        """What runs this model over `log`, or live if there is none."""

    def columns(self) -> tuple[str, ...]:
        """The columns that the model would read by their names, if a table has them."""
        return ()

    def independent_parts(self) -> Sequence["Model"]:
        """A hashable model for each measured column, whose evidences add up to this one's, if there are such."""
        return ()

    def _log(self, data: Any, time: Any, measures: Any, inputs: Any, by: Any, options: dict[str, Any]) -> Log:
        """The data, as `geographic` and `increments` have it. Those two are taken out of `options`."""
        geographic, increments = options.pop("geographic", None), options.pop("increments", None)
        if isinstance(data, Log):
            return data
        if geographic is None:
            return self._with_increments(data, time, measures, inputs, by, increments)
        if not self.planar:
            raise InputError("geographic needs a ready-made model with axes=2, for east and north")
        if measures is not None or np.shape(geographic) != (2,) or not is_table(data):
            raise InputError("geographic names a table's columns of latitude and longitude, in place of measures")
        return unrolled(self._with_increments(data, time, geographic, inputs, by, increments))

    def _with_increments(self, data: Any, time: Any, measures: Any, inputs: Any, by: Any, increments: Any) -> Log:
        if increments is None or not len(increments):
            return self.read(data, time, measures, inputs, by)
        data, inputs, names = among_inputs(data, inputs, increments)
        log = self.read(data, time, measures, inputs, by)
        return as_inputs(marked(log, names, self.takes_rates))

    def filter(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
        **options: Any,
    ) -> Track:
        """The belief about each row's state, given the readings up to that row."""
        log = self._log(data, time, measures, inputs, by, options)
        return Track.of(self.engine(log, **options), log, _gate(gate), smooth=False)

    def smooth(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
        **options: Any,
    ) -> Track:
        """The belief about each row's state, given all the readings of its series."""
        log = self._log(data, time, measures, inputs, by, options)
        return Track.of(self.engine(log, **options), log, _gate(gate), smooth=True)

    def log_evidence(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
        **options: Any,
    ) -> float:
        """The log density of all the readings, summed over the series."""
        log = self._log(data, time, measures, inputs, by, options)
        return self.engine(log, **options).evidence(log, _gate(gate))

    def simulate(
        self, steps: int, time: ArrayLike | None = None, inputs: Any = None, rng: Seed = None, **options: Any
    ) -> Simulation:
        """Draw states and readings. A diffuse state starts at 0."""
        log = self.blank_rows(whole_number(steps, "steps", 1, MOST_STEPS), time, inputs)
        states, readings = self.engine(log, **options).simulate(log, generator(rng))
        return Simulation(frozen(states), frozen(readings))

    def tracker(
        self,
        initial: Any = None,
        gate: float | None = None,
        resume: PathLike | None = None,
        *,
        measures: Any = None,
        max_delay: Any = None,
        **options: Any,
    ) -> Tracker:
        """A filter to step by hand: from `initial` or the model's own start, or from where a saved one stood.

        `measures` names the columns, for readings given as dicts. With a `max_delay`, a reading may come that much
        later than the latest one, and counts as if it had come in order.
        """
        for name in (name for name in ("geographic", "increments") if options.pop(name, None) is not None):
            raise InputError(f"{name} is for a whole log, not for a tracker; {_LIVE_ADVICE[name]}")
        if resume is None:
            tracker = self._live_engine(measures, **options).tracker(initial, _gate(gate), measures)
            tracker.window = None if max_delay is None else Window(tracker, duration(max_delay, "max_delay"))
            return tracker
        if initial is not None:
            raise InputError("initial cannot be given with resume: the saved tracker has its own belief")
        trackers = saved.read(
            resume, partial(self.tracker, gate=gate, measures=measures, max_delay=max_delay, **options)
        )
        if len(trackers) != 1:
            raise InputError(f"cannot resume from {resume}: it holds {len(trackers):,} trackers, one for each group")
        return trackers.popitem()[1]

    def _live_engine(self, measures: Any, **options: Any) -> Engine:
        return self.engine(None, **options)

    def likelihood(
        self,
        data: Any,
        time: Any = None,
        measures: Any = None,
        inputs: Any = None,
        by: Any = None,
        gate: float | None = None,
        **options: Any,
    ) -> Likelihood:
        """The data prepared once, for `fit` to judge models like this one by."""
        log = self._log(data, time, measures, inputs, by, options).owned()
        return Likelihood(log, _gate(gate), self.divisible, options)


def unchangeable(name: str) -> AttributeError:
    return AttributeError(f"cannot set {name}: a model cannot be changed, so make a new one")


def only_method(method: str, options: Mapping[str, Any]) -> None:
    """Check the options given to a model that has just one method."""
    for name, value in options.items():
        if name not in ("method", "particles", "rng"):
            raise unknown("option", name, ("time", "measures", "inputs", "by", "gate", "geographic", "increments"))
        if value is not None and (name, value) not in (("method", "auto"), ("method", method)):
            raise InputError(f"{name}={value!r} is for a StateSpaceModel; this model's one method is {method!r}")


def _gate(gate: float | None) -> float | None:
    return None if gate is None else probability(gate, "gate")
