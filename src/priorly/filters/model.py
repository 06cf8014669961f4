"""The verbs that every model has."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from priorly.aliases import Floats, Seed
from priorly.errors import InputError, unknown
from priorly.filters import saved
from priorly.filters.engine import Engine
from priorly.filters.field import GeographicTracker, IncrementTracker
from priorly.filters.likelihood import Likelihood
from priorly.filters.track import Track
from priorly.filters.tracker import Tracker
from priorly.filters.window import Window
from priorly.frames.arrays import frozen, generator, probability, whole_number
from priorly.frames.geography import unrolled
from priorly.frames.increments import among_inputs, as_inputs, marked
from priorly.frames.logs import Log
from priorly.frames.roles import Roles, refuse_uneven_index, series_as_table, with_index_as_time
from priorly.frames.saving import PathLike
from priorly.frames.tables import is_table
from priorly.frames.times import duration
from priorly.summary import Summarised, Summary, counted

MOST_STEPS = 10**9
_LIVE_ROLES = ("inputs", "geographic", "increments")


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
    the further `options`, `geographic` names columns of latitude and longitude (then any `measures` ride along), and
    `increments` names inputs that hold a change since their last value. The rest, such as `method`, go to `engine`.
    """

    roles = Roles()  # the columns of the log that it came from
    remembers = False  # it reads those columns unless it is told of others
    fitted = False  # `fit` made it
    origin: str | None = None  # the file that it was loaded from
    control_width: int | None = None  # how many inputs it takes, if it takes them as a vector
    divisible = True  # a part of a log can be run by itself, as it cannot if the model has a matrix for each row
    reads_labels = False  # its readings are labels, not numbers
    planar = False  # it has positions and their rates along its axes, of which the first two can be east and north
    takes_rates = False  # an input acts for as long as the step lasts

    @property
    def timed(self) -> bool:
        """Whether its motion depends on the time between rows."""
        return self.takes_rates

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

    def engine_for(self, log: Log, options: Mapping[str, Any]) -> Engine:
        """The `engine`, knowing a position in degrees for one sensor."""
        engine = self.engine(log, **options)
        return engine.with_fix() if log.labels.ground else engine

    def knowing(self, **facts: Any) -> Self:
        """A copy with other values for `roles`, `remembers`, `fitted` or `origin`."""
        model = copy.copy(self)
        vars(model).update(facts)
        return model

    def save(self, path: PathLike) -> None:
        """Write the model to a JSON file, whole or not at all. `load` opens it, and `priorly filter --model`.

        A model from a track or a fit remembers its columns. One made of functions cannot be saved.
        """
        saved.write_model(path, {"model": self.to_dict(), "columns": asdict(self.roles), "fitted": self.fitted})

    def to_dict(self) -> dict[str, Any]:
        """The `model` of a saved file."""
        raise InputError(
            f"a {type(self).__name__} cannot be saved, as the ready-made, linear and automatic models can; keep its "
            "code in a file"
        )

    def _log(self, data: Any, time: Any, measures: Any, inputs: Any, by: Any, options: dict[str, Any]) -> Log:
        """The data, as `geographic` and `increments` have it. Those two are taken out of `options`."""
        given = Roles(time, measures, inputs, by, options.pop("geographic", None), options.pop("increments", None))
        if isinstance(data, Log):
            return data
        if self.remembers:
            data = series_as_table(data) if self.roles.names_readings and given.time is None else data
            given = self.roles.filling(given, data, self.origin) if is_table(data) else given
        data = with_index_as_time(data, given.time)
        log = self._in_metres(data, given) if given.geographic is not None else self._with_increments(data, given)
        if self.timed and log.clock is None:
            refuse_uneven_index(data)
        return replace(log, labels=replace(log.labels, roles=given.as_read(log.labels))) if is_table(data) else log

    def _in_metres(self, data: Any, given: Roles) -> Log:
        self._check_geographic(given.geographic)
        if not is_table(data):
            raise InputError("geographic names a table's columns of latitude and longitude, in place of measures")
        return unrolled(self._with_increments(data, replace(given, measures=given.readings)))

    def _check_geographic(self, geographic: Any) -> None:
        if not self.planar:
            raise InputError("geographic needs a ready-made model with axes=2, for east and north")
        if np.shape(geographic) not in ((2,), (3,)):
            raise InputError("geographic names a table's columns of latitude and longitude, and perhaps one of height")

    def _with_increments(self, data: Any, given: Roles) -> Log:
        if given.increments is None or not len(given.increments):
            return self.read(data, given.time, given.measures, given.inputs, given.by)
        data, inputs, names = among_inputs(data, given.inputs, given.increments)
        log = self.read(data, given.time, given.measures, inputs, given.by)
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
        return Track.of(self, self.engine_for(log, options), log, _gate(gate), smooth=False)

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
        return Track.of(self, self.engine_for(log, options), log, _gate(gate), smooth=True)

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
        return self.engine_for(log, options).evidence(log, _gate(gate))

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
        later than the latest one, and counts as if it had come in order. With `geographic`, a reading is a latitude and
        a longitude. `increments` names keywords of `step` that hold a change since the last step, and `inputs` the
        columns of a linear model's control in order, if increments are among them.
        """
        if resume is None:
            given = Roles(measures=measures, **{name: options.pop(name, None) for name in _LIVE_ROLES})
            tracker = self._tracker(
                initial, _gate(gate), self.roles.filling(given) if self.remembers else given, options
            )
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

    def _tracker(self, initial: Any, gate: float | None, given: Roles, options: dict[str, Any]) -> Tracker:
        if given.geographic is None:
            tracker = self._live_engine(given.measures, **options).tracker(initial, gate, given.measures)
        else:
            self._check_geographic(given.geographic)
            names, engine = given.readings, self._live_engine(None, **options).with_fix()
            tracker = GeographicTracker(engine.tracker(initial, gate, given.in_metres), names)
        if given.increments is not None and len(given.increments):
            return IncrementTracker(tracker, given.increments, given.inputs, self.control_width, self.takes_rates)
        return tracker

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
