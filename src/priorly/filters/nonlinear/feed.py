"""The keywords of a tracker's calls, as rows of shared inputs."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.errors import InputError, unknown
from priorly.filters.linear.tracker import given_to_linear, refuse_unheld
from priorly.filters.nonlinear.wiring import CLOCK, Wiring
from priorly.frames.arrays import LARGEST, as_numbers, number
from priorly.frames.intake import Needs
from priorly.frames.times import Instant, Stamp


class Feed:
    """For models of functions. It holds their inputs and time, which a row changes only once it is committed.

    A parameter with a default is wired to the model only once a call gives it, since a default may be no number, or one
    that the function needs to know, such as a count of loops.
    """

    def __init__(self, wirings: list[Wiring]) -> None:
        """There is one of `wirings` for each model that the rows are for."""
        self._model = model = wirings[0].model.joined([each.model for each in wirings[1:]])
        self.wirings, self.wiring = wirings, wirings[0]
        self._made = {(frozenset[str](), frozenset[str]()): wirings}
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
        if key not in self._made:
            inputs, settings = (
                self._model.taken_from(moving.__contains__)[0],
                self._model.taken_from(sensing.__contains__)[1],
            )
            self._made[key] = [Wiring(each.model, inputs, settings, each.measures) for each in self.wirings]
        self.wirings, self.wiring = self._made[key], self._made[key][0]

    def _refuse_lacking(self, row: list[float], reading: list[float]) -> None:
        for index, law in (pair for wiring in self.wirings for pair in enumerate(wiring.laws)):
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


class LinearFeed:
    """The same for models of matrices, whose keywords are `inputs` and the columns of their readings' accuracy."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._held = self._pending = [math.nan] * needs.inputs

    def row(self, reading: list[float], interval: float, time: Instant | None, keywords: dict[str, Any]) -> Floats:
        self._pending, sds = given_to_linear(self._needs, self._held, keywords, reading)
        return self._row(interval, time if type(time) is float else 0.0, [*reading, *self._held, *sds], self._held)

    def blank_row(self, interval: float, keywords: dict[str, Any]) -> Floats:
        self._pending, sds = given_to_linear(
            self._needs, self._held, keywords, blank := [math.nan] * self._needs.measures
        )
        return self._row(interval, 0.0, [*blank, *self._pending, *sds], self._pending)

    def _row(self, interval: float, time: float, rest: list[float], inputs: list[float]) -> Floats:
        if interval:
            refuse_unheld(inputs)
        return np.array([interval, time, time, *rest])

    def commit(self) -> None:
        self._held = self._pending

    def mark(self) -> Any:
        return self._held

    def rewind(self, mark: Any) -> None:
        self._held = mark

    def contents(self) -> dict[str, Any]:
        return {"held": {"inputs": [None if math.isnan(value) else value for value in self._held]}}

    def restored(self, entry: Mapping[str, Any]) -> "LinearFeed":
        feed = LinearFeed(self._needs)
        feed._held = np.array(entry["held"]["inputs"], float).reshape(self._needs.inputs).tolist()
        return feed
