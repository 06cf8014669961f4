"""Any model, as plain Python functions that return beliefs."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Floats, Seed
from priorly.beliefs.foreign import as_belief
from priorly.beliefs.multivariate import Gaussian
from priorly.errors import InputError, unknown
from priorly.filters.engine import Engine
from priorly.filters.linear.model import refuse_oversized
from priorly.filters.linear.system import packed
from priorly.filters.model import Model
from priorly.filters.nonlinear.forms import size_of
from priorly.filters.nonlinear.functions import Parameters
from priorly.filters.nonlinear.linearised import Linearised
from priorly.filters.nonlinear.particle import Particles
from priorly.filters.nonlinear.wiring import CLOCK, Wiring
from priorly.frames.arrays import as_numbers, finite_array, generator, refuse_infinite
from priorly.frames.intake import Needs, read_log, refuse_path
from priorly.frames.logs import Columns, Log
from priorly.frames.tables import Table, column_numbers, is_table, plain_name, wrapped
from priorly.summary import Summary

METHODS = ("auto", "kalman", "extended", "unscented", "particle")


class Sensor(NamedTuple):
    columns: tuple[str, ...]  # empty for the one sensor of a model that reads whatever it is given
    function: Any
    parameters: Parameters


class StateSpaceModel(Model):
    """`transition(state, ...)` is the belief about the next state, and each `sensor(state, ...)` that about a reading.

    Further parameters are filled by name with `dt`, `time` or a column of the data, or keep their defaults. `sensors`
    maps a column, or a tuple of columns, to its function; for array data it may be one function. `initial` is the
    belief about the state at the first row, before its reading. `angles` names the states and columns that wrap at ±π.

    The verbs also take `method` ("auto", "kalman", "extended", "unscented" or "particle"), `particles` and `rng`.

    >>> from priorly import Normal
    >>> model = StateSpaceModel(Normal(0, 1), lambda level: Normal(level, 0), lambda level: Normal(level, 1))
    >>> model.filter([3, 4, 5])[-1]
    Normal(mean=3, sd=0.5)
    """

    def __init__(self, initial: Any, transition: Any, sensors: Any, angles: Sequence[str] = ()) -> None:
        self.initial, self.transition = as_belief(initial, "initial"), transition
        self.parameters, self.sensors = Parameters.of(transition, "transition"), _sensors(sensors)
        self.measures = tuple(column for sensor in self.sensors for column in sensor.columns) or None
        self.angles = (angles,) if isinstance(angles, str) else tuple(angles)
        states = size_of(self.initial)
        refuse_oversized(states, len(self.measures or ()))
        gaussian = isinstance(self.initial, Gaussian)
        finite_array(self.initial.sd if gaussian else self.initial.sample(5, 0), "the sd of " * gaussian + "initial")
        default = tuple(f"x{i}" for i in range(states)) if self.initial.dims else (self.parameters.state,)
        self.names: tuple[str, ...] = self.initial.names or default
        self.laws: dict[Any, Any] = {}  # the latest tape of each function, with what has been made of it
        if self.measures:
            self.angle_flags(self.measures)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "laws": {}}

    @cached_property
    def packed_initial(self) -> Floats:
        """For the methods that keep a normal belief."""
        return packed(self.initial, len(self.names))

    def angle_flags(self, measures: Sequence[str]) -> tuple[list[bool], list[bool]]:
        """Whether each state is an angle, and whether each of these columns is."""
        known = [*self.names, *measures]
        for name in self.angles:
            if plain_name(name) not in map(plain_name, known):
                raise InputError(f"angles: {unknown('state or measured column', name, filter(None, known))}")
        flags = [plain_name(name) in map(plain_name, self.angles) for name in known]
        return flags[: len(self.names)], flags[len(self.names) :]

    @property
    def timed(self) -> bool:
        return "dt" in (*self.parameters.required, *self.parameters.optional)

    def columns(self) -> tuple[str, ...]:
        everyone = self.parameters, *(sensor.parameters for sensor in self.sensors)
        named = (name for each in everyone for name in (*each.required, *each.optional))
        return tuple(dict.fromkeys((*(self.measures or ()), *named)))

    def taken_from(self, offered: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The columns that the transition takes and those that the sensors take, given which are on offer."""

        def taken(*takers: Parameters) -> tuple[str, ...]:
            required = (name for each in takers for name in each.required if name not in CLOCK or offered(name))
            return tuple(
                dict.fromkeys((*required, *(name for each in takers for name in each.optional if offered(name))))
            )

        return taken(self.parameters), taken(*(sensor.parameters for sensor in self.sensors))

    def read(self, data: Any, time: Any = None, measures: Any = None, inputs: Any = None, by: Any = None) -> Log:
        if isinstance(data, Log):
            return data
        refuse_path(data)
        if not is_table(data):
            data = data if hasattr(data, "shape") else as_numbers(data, "data")
        table = Table(data if is_table(data) else self._by_name(inputs, data.shape[: 1 + (len(data.shape) > 2)]))
        on_offer = set(map(plain_name, table.names)) - (set(CLOCK) if time is not None else set())
        held, settings = self.taken_from(lambda name: plain_name(name) in on_offer)
        for name in (*held, *settings):
            if plain_name(name) not in on_offer:
                where = (
                    unknown("column", name, table.names) if is_table(data) else f"give it as inputs={{{name!r}: ...}}"
                )
                raise InputError(f"{self._taker(name)} takes {name}, which has no default; {where}")
        if is_table(data):
            for name in [inputs] if isinstance(inputs, str) else () if inputs is None else inputs:
                if plain_name(name) not in map(plain_name, (*held, *settings)):
                    raise unknown("parameter of the model's functions called", name, (*held, *settings))
            measures = self._measured(table, measures, (time, by, *held, *settings))
            log = read_log(data, Needs(len(measures), len(held)), time, measures, held, by)
        else:
            count = len(self.measures) if self.measures else data.shape[-1] if len(data.shape) > 1 else 1
            values = np.stack([table.numbers(name) for name in held], axis=-1) if held else None
            values = values.reshape(*data.shape[:2], -1) if values is not None and len(data.shape) > 2 else values
            log = read_log(data, Needs(count, len(held)), time, measures, values, by)
        labels = replace(log.labels, measures=self.measures or log.labels.measures, inputs=held, settings=settings)
        labels = labels if log.clock else replace(labels, step=self.parameters.step())
        return self._with_settings(replace(log, labels=labels), table)

    def _taker(self, name: str) -> str:
        return "the transition" if name in self.parameters.required else "a sensor"

    def _by_name(self, inputs: Any, shape: tuple[int, ...]) -> dict[str, Floats]:
        """The `inputs` that come with an array of rows of this shape, as a flat column for each of the parameters.

        If they are an array too, its last axis is the required parameters in order.
        """
        if inputs is None:
            return {}
        if is_table(inputs):
            table, known = Table(inputs), set(map(plain_name, self.columns()))
            names = [name for name in table.names if plain_name(name) in known]
            mapped = isinstance(inputs, Mapping)
            columns = [column_numbers(wrapped(inputs[name]), name) if mapped else table.numbers(name) for name in names]
        else:
            names = list(dict.fromkeys(sum(self.taken_from(lambda name: False), ())))
            values = column_numbers(inputs, "inputs")
            values = values[:, None] if values.ndim == 1 else values
            if values.shape[-1:] != (len(names),):
                raise InputError(f"inputs has shape {values.shape}, but must have a column for each of {names}")
            columns = list(np.moveaxis(values, -1, 0))
        for name, column in zip(names, columns, strict=True):
            if column.shape not in ((), shape[-1:], shape):
                raise InputError(f"inputs has shape {column.shape} for {name}, but the data calls for {shape[-1:]}")
        return {name: np.broadcast_to(column, shape).ravel() for name, column in zip(names, columns, strict=True)}

    def _measured(self, table: Table, measures: Any, spoken_for: tuple[Any, ...]) -> Sequence[Any]:
        listed = None if measures is None else [measures] if isinstance(measures, (str, int)) else list(measures)
        if self.measures and listed and set(map(plain_name, listed)) != set(map(plain_name, self.measures)):
            raise InputError(f"measures is {listed}, but the model's sensors read {list(self.measures)}; leave it out")
        if self.measures or listed:
            return self.measures or listed or ()
        others = [name for name in table.names if plain_name(name) not in map(plain_name, spoken_for)]
        if len(others) != 1:
            raise InputError(f"measures must name the columns that the sensor reads, among {others}")
        return others

    def _with_settings(self, log: Log, table: Table) -> Log:
        """Add the columns that the sensors take. They are never held, so each reading needs its own."""
        columns = {}
        for name in log.labels.settings:
            refuse_infinite(values := table.numbers(name), f"column {name!r}")
            columns[name] = log.by_position(values)
        first = 0
        for sensor in self.sensors:
            own = range(first, first := first + (len(sensor.columns) or log.readings.width))
            for name in columns.keys() & {*sensor.parameters.required, *sensor.parameters.optional}:
                blank = np.isnan(columns[name])
                for i in own if blank.any() else ():
                    if (lacking := blank & ~np.isnan(log.readings.column(i))).any():
                        cause = f"column {name!r} is blank, but the sensor needs it for this row's reading"
                        raise InputError(cause, log.numbers(lacking.argmax()))
        return replace(log, accuracy=Columns(list(columns.values()))) if columns else log

    def blank_rows(self, steps: int, time: Any, inputs: Any) -> Log:
        count = len(self.measures) if self.measures else Wiring(self, *self.taken_from(lambda name: False)).count
        return self.read(np.broadcast_to(np.nan, (steps, count)), time, inputs=inputs)

    def engine(
        self,
        log: Log | None,
        method: str | None = None,
        particles: int | None = None,
        rng: Seed = None,
        measures: Any = None,
        **others: Any,
    ) -> Engine:
        for name in others:
            raise unknown("option", name, ("time", "measures", "inputs", "by", "gate", "method", "particles", "rng"))
        if (method := method or "auto") not in METHODS:
            raise unknown("method", method, METHODS)
        wiring = Wiring(self, *self.wired_to(log, measures), log)
        method = wiring.best_method() if method == "auto" else method
        return Particles(wiring, particles, rng) if method == "particle" else Linearised(wiring, method)

    def wired_to(self, log: Log | None, measures: Any) -> tuple[tuple[str, ...], tuple[str, ...], Any]:
        """The transition's columns, the sensors' and the measured ones: in a log, or at the start of a live run."""
        if log is None:
            return *self.taken_from(lambda name: False), measures
        return log.labels.inputs, log.labels.settings, log.labels.measures

    def joined(self, others: Sequence["StateSpaceModel"]) -> "StateSpaceModel":
        """A copy that reads every column that any of these models of the same sensors takes."""
        joined, models = copy.copy(self), (self, *others)
        vars(joined)["parameters"] = Parameters.joined([model.parameters for model in models])
        vars(joined)["sensors"] = tuple(
            sensor._replace(parameters=Parameters.joined([model.sensors[i].parameters for model in models]))
            for i, sensor in enumerate(self.sensors)
        )
        return joined

    def _live_engine(self, measures: Any, **options: Any) -> Engine:
        return self.engine(None, measures=self.live_measures(measures), **options)

    def live_measures(self, measures: Any) -> Any:
        listed = (measures,) if isinstance(measures, str) else measures
        if self.measures and listed and list(map(plain_name, listed)) != list(map(plain_name, self.measures)):
            raise InputError(f"measures is {list(listed)}, but the model's sensors read {list(self.measures)}")
        return listed

    def likelihood(self, data: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(options.get("rng"), np.random.Generator):  # every model that is judged gets the same draws
            options["rng"] = int(generator(options["rng"]).integers(2**63))
        found = super().likelihood(data, *arguments, **options)
        if self.engine(found.whole, **found.options).method == "particle":
            found.options = {**found.options, "method": "particle"}
        return found

    def summary(self) -> Summary:
        sensors = "; ".join(", ".join(sensor.columns) for sensor in self.sensors)
        facts = ("states", ", ".join(self.names)), ("sensors", sensors), ("angles", ", ".join(self.angles))
        return Summary("StateSpaceModel", tuple(fact for fact in facts if fact[1]))


def _sensors(sensors: Any) -> tuple[Sensor, ...]:
    if callable(sensors):
        return (Sensor((), sensors, Parameters.of(sensors, "the sensor")),)
    if not isinstance(sensors, Mapping) or not sensors:
        raise InputError("sensors must be a function, or a dict from a column or a tuple of columns to its function")
    found, seen = [], set()
    for key, function in sensors.items():
        columns = key if isinstance(key, tuple) and key else (key,)
        for column in columns:
            if not isinstance(column, str) or plain_name(column) in seen:
                raise InputError(f"sensors must name each column once, by a string, but has {column!r}")
            seen.add(plain_name(column))
        found.append(Sensor(columns, function, Parameters.of(function, f"the sensor of {key!r}")))
    return tuple(found)
