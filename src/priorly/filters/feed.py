"""The keywords of a tracker's calls, as the rows that the functions of a `StateSpaceModel` take."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from priorly.errors import InputError, unknown
from priorly.filters.wiring import CLOCK, Wiring
from priorly.frames.arrays import LARGEST, Floats, as_numbers, number
from priorly.frames.times import Instant, Stamp


class Feed:
    """It holds the transition's inputs and the model's time. A row changes neither until it is committed.

    A parameter with a default is wired to the model only once a call gives it, since a default may be no number, or one
    that the function needs to know, such as a count of loops.
    """

    def __init__(self, wiring: Wiring) -> None:
        model = wiring.model
        self.wiring, self._wirings = wiring, {(frozenset[str](), frozenset[str]()): wiring}
        self._moves_by = frozenset((*model.parameters.required, *model.parameters.optional)) - set(CLOCK)
        takers = model.parameters, *(sensor.parameters for sensor in model.sensors)
        self._optional = frozenset(name for each in takers for name in each.optional) - set(CLOCK)
        self._known = frozenset(name for each in takers for name in each.required) - set(CLOCK) | self._optional
        self.plain = not self._known  # its rows need nothing but their clock and their readings
        self._held: dict[str, float] = {}
        self.now = 0.0
        self._pending = self._held, self.now

    def row(self, reading: list[float], interval: float, time: Instant | None, keywords: dict[str, Any]) -> Floats:
        """The shared inputs of a row, for `self.wiring` as this leaves it."""
        given = self._numbers(keywords) if keywords else keywords
        return self._row(reading, interval, time, self._held, given)

    def blank_row(self, interval: float, keywords: dict[str, Any]) -> Floats:
        """A row without readings, which the state reaches under these inputs."""
        given = self._numbers(keywords)
        return self._row([math.nan] * self.wiring.count, interval, None, self._holding(self._held, given), given)

    def _row(
        self,
        reading: list[float],
        interval: float,
        time: Instant | None,
        held: dict[str, float],
        given: dict[str, float],
    ) -> Floats:
        if self._optional:
            self._rewire(held, given)
        wiring, now = self.wiring, self.time_after(interval, time)
        row = [interval, self.now, now, *reading]
        if wiring.inputs or wiring.settings:
            row += [held.get(name, math.nan) for name in wiring.inputs]
            row += [given.get(name, math.nan) for name in wiring.settings]
            if math.isnan(sum(row[-len(wiring.inputs) - len(wiring.settings) :])):
                self._refuse_lacking(row, reading)
        self._pending = self._holding(held, given) if given else held, now
        return np.array(row, float)

    def time_after(self, interval: float, time: Instant | None) -> float:
        """The model's time at the next row."""
        return self.now + interval if time is None else time / 1e9 if type(time) is Stamp else float(time)

    def commit(self) -> None:
        self._held, self.now = self._pending

    def mark(self) -> tuple[dict[str, float], float]:
        return self._held, self.now

    def rewind(self, mark: tuple[dict[str, float], float]) -> None:
        self._held, self.now = mark

    def _holding(self, held: dict[str, float], given: dict[str, float]) -> dict[str, float]:
        return held | {name: value for name, value in given.items() if name in self._moves_by}

    def _numbers(self, keywords: dict[str, Any]) -> dict[str, float]:
        """Those that are not blank."""
        given = {}
        for name, value in keywords.items():
            if name not in self._known:
                raise unknown("keyword for this model called", name, sorted(self._known))
            if not (isinstance(value, float) and abs(value) <= LARGEST):
                if (array := as_numbers(value, name)).size == 1 and np.isnan(array).all():
                    continue
                value = number(array, name)
            given[name] = value
        return given

    def _rewire(self, held: dict[str, float], given: dict[str, float]) -> None:
        moving, sensing = self._optional & held.keys(), self._optional & given.keys()
        key = frozenset(moving), frozenset(sensing)
        if key not in self._wirings:
            model = self.wiring.model
            inputs, settings = model.taken_from(moving.__contains__)[0], model.taken_from(sensing.__contains__)[1]
            self._wirings[key] = Wiring(model, inputs, settings, self.wiring.measures)
        self.wiring = self._wirings[key]

    def _refuse_lacking(self, row: list[float], reading: list[float]) -> None:
        for index, law in enumerate(self.wiring.laws):
            if any(value == value for value in reading[law.first : law.first + law.size]) if index else row[0] > 0:
                for name, slot in law.caller.slots:
                    if math.isnan(row[slot]):
                        why = "with its reading" if index else "before the state can move: there is no earlier value"
                        raise InputError(f"{law.caller.name} takes {name}, which must be given {why}")

    def meaning(self) -> dict[str, Any]:
        wiring = self.wiring
        return {"continuous": wiring.continuous, "states": list(wiring.model.names), "angles": wiring.state_angles}

    def contents(self) -> dict[str, Any]:
        return {"held": {name: float(value) for name, value in self._held.items()}, "model_time": float(self.now)}

    def restored(self, entry: Mapping[str, Any]) -> "Feed":
        feed = copy.copy(self)
        feed._held, feed.now = self._numbers(entry["held"]), number(entry["model_time"], "model_time")
        return feed
