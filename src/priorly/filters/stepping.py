"""Between a tracker's calls and its method's state: held inputs, the model's time, degrees and increments."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.filters.bound import Keywords, Values
from priorly.filters.globe import put_on_the_globe
from priorly.filters.method import Copier, State, checked_reading
from priorly.filters.saved import plain
from priorly.filters.sensing import Conditions
from priorly.filters.trail import TakenRow, Trail
from priorly.frames.arrays import as_numbers, finite_array, number
from priorly.frames.geography import NULL_ISLAND, Ground, Places, check_degrees, offset
from priorly.frames.roles import Roles, listed_names
from priorly.frames.tables import plain_name
from priorly.frames.times import Instant, Stamp, as_saved, from_saved
from priorly.kernels.kalman.workspace import REJECTED


class Stepper:
    """Each call does all that it says, or raises and does nothing."""

    def __init__(self, state: State[Any]) -> None:
        self._state, self._model, self._lead = state, state.model, state.model.lead
        self._has_columns, self._takes_time = self._lead.takes_keywords, state.model.of_functions
        self._held: Values = {}
        self.now = self._interval = 0.0
        self._settings: list[float] = []  # of the latest row
        self.ground: Ground | None = None  # for readings in degrees: at the latest accepted fix
        self.trail: Trail | None = None

    def leave_a_trail(self) -> None:
        """Keep each row from here on."""
        self.trail, self._has_columns = Trail([]), True

    def take(self, reading: Floats, interval: float, time: Instant | None, keywords: Keywords) -> bool:
        """Predict over `interval` unless it is 0, take a reading, and hold the inputs. Return if it was rejected."""
        if type(time) is float:
            now = time
        elif not self._takes_time:
            now = 0.0  # only the rounding of a float matters to such a model
        elif time is None:
            now = self.now + interval
        else:
            now = time / 1e9 if type(time) is Stamp else float(time)
        if keywords or self._has_columns:
            rejected = self._take_whole_row(reading, interval, now, keywords)
        else:
            rejected = self._state.step(reading, interval, self.now, now)
        self.now, self._interval = now, interval
        return rejected

    def _take_whole_row(self, reading: Floats, interval: float, now: float, keywords: Keywords) -> bool:
        state, given = self._state, self._lead.read_keywords(keywords)
        values = checked_reading(reading, self._model.sizes.measures).tolist()
        rest = self._model.live_row(self._held, given, values, interval > 0)
        start = self.trail and state.as_start()
        rejected = state.step(reading, interval, self.now, now, rest)
        if self.trail:
            verdicts = state.verdicts.astype(np.int8) if state.judges else None
            row = TakenRow(start, interval, now, values, state.symbols, self._held, given, rest, verdicts, self.ground)
            self.trail = self.trail.followed_by(row)
        self._held, self._settings = self._holding(given), rest.settings
        return rejected

    def copiers(self) -> tuple[Copier, Copier]:
        """Functions that give the mean and the covariance as a tracker shows them."""
        return self._state.copiers()

    def conditions(self) -> Conditions:
        """Those of the latest row."""
        return Conditions(np.array([self._interval]), np.array([self.now]), np.array([self._settings]))

    def predict(self, interval: float, keywords: Keywords) -> None:
        """Hold the inputs, and then predict."""
        before, self._held = self._held, self._holding(self._lead.read_keywords(keywords))
        try:
            Stepper.take(self, np.full(self._model.sizes.measures, math.nan), interval, None, keywords)
        except BaseException:
            self._held = before
            raise
        if self.trail:
            self.trail.rows[-1] = self.trail.rows[-1]._replace(is_prediction=True)

    def _holding(self, given: Values) -> Values:
        return self._held | {name: given[name] for name in given if name in self._lead.held}

    def assign(self, belief: Any) -> None:
        self._state.assign(belief, "belief")
        self.trail = self.trail and Trail([])

    def meaning(self) -> dict[str, Any]:
        return self._model.meaning()

    def snapshot(self) -> Any:
        """Its attributes are replaced and never changed in place, so a shallow copy keeps them."""
        return vars(self).copy(), self._state.snapshot()

    def restore(self, snapshot: Any) -> None:
        own, state = snapshot
        vars(self).update(own)
        self._state.restore(state)

    def to_dict(self) -> dict[str, Any]:
        return {**self._lead.saved_inputs(self._held, self.now), **self._state.to_dict()}

    def from_dict(self, entry: Mapping[str, Any]) -> None:
        inputs = self._lead.restored_inputs(entry)
        self._state.from_dict(entry)
        self._held, self.now = inputs
        if self.trail or "lag" in entry:
            self.leave_a_trail()

    def expected(self, keywords: Keywords, names: tuple[str, ...] | None) -> Any:
        zeros = [0.0] * self._model.sizes.measures
        rest = self._model.live_row(self._held, self._lead.read_keywords(keywords), zeros, moves=False)
        return self._state.expected(self.now, rest, names)


class GeographicStepper(Stepper):
    """Its readings start with a latitude and a longitude, and its states are in metres, as those of a whole log are.

    The globe is rolled on to each fix that is accepted, so a rejected one leaves the map as it was.
    """

    def __init__(self, state: State[Any], names: Sequence[str]) -> None:
        super().__init__(state)
        self._names = names

    def take(self, reading: Floats, interval: float, time: Instant | None, keywords: Keywords) -> bool:
        values, ground = checked_reading(reading, len(self._names)), self.ground
        check_degrees(self._names, values[None, :2])
        near_zero = ground is not None and np.degrees(np.abs(ground.anchors)).max() < NULL_ISLAND
        blank = np.isnan(values[:2]) | ((values[:2] == 0).all() and not near_zero)
        if ground is None and blank.any():
            blank[:] = True
        elif not blank.all():
            fix = Places(*np.where(blank[:, None], ground.anchors if ground else 0.0, np.radians(values[:2, None])))
            ground = _rolled_to(fix, ground or Ground(fix, np.zeros(1, complex), np.zeros(1)))
            values[:2] = ground.points.view(float)
        values[:2][blank[::-1]] = math.nan
        rejected = super().take(values, interval, time, keywords)
        if not (blank.any() or (rejected and (self._state.verdicts[:2].astype(int) & REJECTED).any())):
            self.ground = ground
        return rejected

    def copiers(self) -> tuple[Copier, Copier]:
        return lambda: self.on_the_globe()[1], lambda: self.on_the_globe()[2]

    def on_the_globe(self) -> tuple[Floats, Floats, Floats]:
        """The degrees, the mean and the covariance."""
        return put_on_the_globe(self._state.mean, self._state.cov, self.ground, len(self._names))

    def meaning(self) -> dict[str, Any]:
        return {**super().meaning(), "geographic": list(self._names)[:2]}

    def to_dict(self) -> dict[str, Any]:
        ground = self.ground
        saved = ground and np.concatenate([*ground.anchors, ground.points.view(float), ground.turns]).tolist()
        return {**super().to_dict(), "ground": saved}

    def from_dict(self, entry: Mapping[str, Any]) -> None:
        ground = None
        if entry["ground"] is not None:
            latitude, longitude, east, north, turn = finite_array(entry["ground"], "ground")[:, None]
            ground = Ground(Places(latitude, longitude), east + 1j * north, turn)
        super().from_dict(entry)
        self.ground = ground


def _rolled_to(fix: Places, ground: Ground) -> Ground:
    way, turn = offset(ground.anchors, fix)
    return Ground(fix, ground.points + way * np.exp(1j * ground.turns), ground.turns + turn)


class _Moment(NamedTuple):
    """The latest time's rows. One more may bring another increment, and then the step into that time is taken again."""

    before: Any  # the inner stepper's snapshot
    interval: float
    time: Instant | None
    sums: list[float]
    rows: tuple[tuple[list[float | None], Keywords], ...]  # each one's reading and keywords


class IncrementStepper:
    """Some keywords of its steps hold a change since the step before, which acts on the way into their own row."""

    def __init__(self, inner: Stepper, roles: Roles, width: int | None, as_rates: bool) -> None:
        """The roles' `inputs` name a control of this `width`, whose last entries are otherwise the increments."""
        self._inner, self._width, self._as_rates, self.expected = inner, width, as_rates, inner.expected
        self._names, self._inputs = (list(map(str, listed_names(each))) for each in (roles.increments, roles.inputs))
        self._moment: _Moment | None = None
        given = list(map(plain_name, self._inputs))
        order = [*given, *(name for name in map(plain_name, self._names) if name not in given)]
        if width is not None and (len(order) > width or (given and len(order) != width)):
            raise InputError(f"inputs and increments name {len(order)} columns, but the model's control takes {width}")
        self._places = [(width or 0) - len(order) + order.index(plain_name(name)) for name in self._names]

    def _split(self, keywords: Keywords) -> tuple[list[float], Keywords]:
        """The increments, of which a blank is zero, and the other keywords."""
        rest = dict(keywords)
        given = [as_numbers(rest.pop(name, None), name) for name in self._names]
        filled = [np.nan_to_num(value, posinf=math.inf, neginf=-math.inf) for value in given]
        return list(map(number, filled, self._names)), rest

    def _with(self, keywords: Keywords, increments: list[float]) -> Keywords:
        """The inner stepper's keywords."""
        if self._width is None:
            return {**keywords, **dict(zip(self._names, increments, strict=True))}
        control, ordinary = np.full(self._width, math.nan), np.delete(np.arange(self._width), self._places)
        if keywords.get("inputs") is not None:
            given = as_numbers(keywords["inputs"], "inputs").ravel()
            if given.size != len(ordinary):
                takes = f"the model takes {len(ordinary)} beside the increments"
                raise InputError(f"inputs has {given.size} values, but {takes}")
            control[ordinary] = given
        control[self._places] = increments
        return {**keywords, "inputs": control}

    def _move(self, interval: float, sums: list[float], keywords: Keywords) -> None:
        inputs = [each / interval for each in sums] if self._as_rates else sums
        self._inner.predict(interval, self._with(keywords, inputs))

    def predict(self, interval: float, keywords: Keywords) -> None:
        if interval > 0:
            self._move(interval, *self._split(keywords))
        self._moment = None

    def take(self, reading: Floats, interval: float, time: Instant | None, keywords: Keywords) -> bool:
        increments, keywords = self._split(keywords)
        row, moment, present = (plain(reading), plain(keywords)), self._moment, self._inner.snapshot()
        try:
            if interval > 0:
                moment = self._replayed(_Moment(present, interval, time, increments, ()))
            elif moment and any(increments):
                self._inner.restore(moment.before)
                sums = [old + new for old, new in zip(moment.sums, increments, strict=True)]
                moment = self._replayed(moment._replace(sums=sums))
            rejected = self._read(*row, time)
        except BaseException:
            self._inner.restore(present)
            raise
        self._moment = moment and moment._replace(rows=(*moment.rows, row))
        return rejected

    def _replayed(self, moment: _Moment) -> _Moment:
        self._move(moment.interval, moment.sums, {})
        for row in moment.rows:
            self._read(*row, moment.time)
        return moment

    def _read(self, reading: list[float | None], keywords: Keywords, time: Instant | None) -> bool:
        keywords = self._with(keywords, [0.0] * len(self._names))
        return self._inner.take(np.array(reading, float).ravel(), 0.0, time, keywords)

    def assign(self, belief: Any) -> None:
        self._inner.assign(belief)
        self._moment = None

    def meaning(self) -> dict[str, Any]:
        return {**self._inner.meaning(), "increments": self._names, "inputs": self._inputs}

    def snapshot(self) -> Any:
        return self._inner.snapshot(), self._moment

    def restore(self, snapshot: Any) -> None:
        own, self._moment = snapshot
        self._inner.restore(own)

    def to_dict(self) -> dict[str, Any]:
        """The inner stepper as it stood before the latest time, and that time's rows."""
        moment, present = self._moment, self._inner.snapshot()
        if moment is None:
            return {**self._inner.to_dict(), "moment": None}
        self._inner.restore(moment.before)
        contents = self._inner.to_dict()
        self._inner.restore(present)
        time = None if moment.time is None else as_saved(moment.time)
        saved = {"interval": moment.interval, "time": time, "sums": moment.sums, "rows": moment.rows}
        return {**contents, "moment": saved}

    def from_dict(self, entry: Mapping[str, Any]) -> None:
        self._inner.from_dict(entry)
        self._moment, saved = None, entry["moment"]
        if saved is not None:
            time, rows = saved["time"] and from_saved(saved["time"]), tuple(map(tuple, saved["rows"]))
            interval, sums = number(saved["interval"], "interval", low=0), finite_array(saved["sums"], "sums").tolist()
            self._moment = self._replayed(_Moment(self._inner.snapshot(), interval, time, sums, rows))
