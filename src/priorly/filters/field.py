"""Trackers for degrees and for odometers. Each stands in front of an ordinary one, which knows of neither."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.errors import InputError
from priorly.filters.globe import turn_to_north
from priorly.filters.tracker import Tracker
from priorly.filters.window import plain
from priorly.frames.arrays import as_numbers, finite_array, number
from priorly.frames.geography import NULL_ISLAND, Ground, Places, check_degrees, offset
from priorly.frames.roles import listed_names
from priorly.frames.tables import plain_name
from priorly.frames.times import Instant, as_saved, from_saved


class _InFront(Tracker):
    """It keeps the clock, and hands all else on."""

    def __init__(self, inner: Tracker, measures: Any, *arguments: Any) -> None:
        super().__init__(inner._engine, inner.gate, measures, len(inner._blank))
        self._inner, self._arguments = inner, arguments
        self._innovations, self._verdicts = inner._innovations, inner._verdicts

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._inner, *self._arguments), (self.to_dict(), self.rejected)

    def _predict(self, interval: float, inputs: dict[str, Any]) -> None:
        self._inner._predict(interval, inputs)

    def _belief(self) -> Belief:
        return self._inner._belief()

    def _assign(self, belief: Any) -> None:
        self._inner._assign(belief)

    def _scores(self, innovations: Floats) -> Floats:
        return self._inner._scores(innovations)

    def _judge_method(self) -> Iterator[str]:
        return self._inner._judge_method()

    def skipped(self) -> Any:
        return self._inner.skipped()

    def expected(self, **inputs: Any) -> Belief:
        return self._inner.expected(**inputs)

    @property
    def names(self) -> tuple[str, ...]:
        return self._inner.names

    @property
    def lost(self) -> bool:
        return self._inner.lost

    @property
    def log_evidence(self) -> float:
        return self._inner.log_evidence

    @property
    def probabilities(self) -> Floats:
        """Of a switching model's modes."""
        return self._inner.probabilities  # type: ignore[attr-defined]


class GeographicTracker(_InFront):
    """Its readings start with a latitude and a longitude, and its states are in metres, as those of a whole log are.

    The globe is rolled on to each fix that is accepted, so a rejected one leaves the map as it was.
    """

    def __init__(self, inner: Tracker, names: Sequence[str]) -> None:
        super().__init__(inner, names, names)
        self._ground: Ground | None = None  # at the latest accepted fix

    def _take(self, reading: Any, interval: float, time: Instant | None, inputs: dict[str, Any]) -> None:
        values, ground = self._checked(self._vector(reading)), self._ground
        check_degrees(self.measures or (), values[None, :2])
        near_zero = ground is not None and np.degrees(np.abs(ground.anchors)).max() < NULL_ISLAND
        blank = np.isnan(values[:2]) | ((values[:2] == 0).all() and not near_zero)
        if ground is None and blank.any():
            blank[:] = True
        elif not blank.all():
            fix = Places(*np.where(blank[:, None], ground.anchors if ground else 0.0, np.radians(values[:2, None])))
            ground = _rolled_to(fix, ground or Ground((), fix, np.zeros(1, complex), np.zeros(1)))
            values[:2] = ground.points.view(float)
        values[:2][blank[::-1]] = math.nan
        self._inner._take(values, interval, time, inputs)
        self.rejected = self._inner.rejected
        if not (blank.any() or self._inner.skipped()[:2].any()):
            self._ground = ground

    def _on_the_globe(self) -> tuple[Floats, Floats, Floats]:
        """The degrees, the mean and the covariance."""
        mean, cov = self._inner.mean, self._inner.cov
        if self._ground is None or math.isinf(cov[0, 0] + cov[1, 1]):
            return np.full(2, math.nan), mean, cov
        degrees, angles = self._ground.locate(mean[:2].view(complex))
        turn_to_north(mean[None], cov[None], angles, len(self._blank))
        return degrees[0], mean, cov

    @property
    def degrees(self) -> Floats:
        """The estimate's latitude and longitude, or NaN before there is one."""
        return self._on_the_globe()[0]

    @property
    def mean(self) -> Floats:
        return self._on_the_globe()[1]

    @property
    def cov(self) -> Floats:
        return self._on_the_globe()[2]

    def _belief(self) -> Belief:
        return gaussian(*self._on_the_globe()[1:], self.names)

    def columns(self) -> list[tuple[str, Any]]:
        degrees, mean, cov = self._on_the_globe()
        fix = zip(self.measures or (), degrees.tolist(), strict=False)
        return [*fix, *self._cells(mean, cov), *self._inner.columns()[2 * len(mean) :]]

    def meaning(self) -> dict[str, Any]:
        return {**self._inner.meaning(), "geographic": list(self.measures or ())[:2]}

    def _mark(self) -> Any:
        return self._inner._mark(), self._ground

    def _rewind(self, mark: Any) -> None:
        self._inner._rewind(mark[0])
        self._ground = mark[1]

    def _contents(self) -> dict[str, Any]:
        ground = self._ground
        saved = ground and np.concatenate([*ground.anchors, ground.points.view(float), ground.turns]).tolist()
        return {**self._inner._contents(), "ground": saved}

    def _restore(self, entry: Mapping[str, Any]) -> None:
        ground = None
        if entry["ground"] is not None:
            latitude, longitude, east, north, turn = finite_array(entry["ground"], "ground")[:, None]
            ground = Ground((), Places(latitude, longitude), east + 1j * north, turn)
        self._inner._restore(entry)
        self._ground = ground


def _rolled_to(fix: Places, ground: Ground) -> Ground:
    way, turn = offset(ground.anchors, fix)
    return Ground((), fix, ground.points + way * np.exp(1j * ground.turns), ground.turns + turn)


class _Moment(NamedTuple):
    """The latest time's rows. One more may bring another increment, and then the step into that time is taken again."""

    before: Any  # the inner tracker's mark
    interval: float
    time: Instant | None
    sums: list[float]
    rows: tuple[tuple[Any, dict[str, Any]], ...]  # each one's reading and keywords


class IncrementTracker(_InFront):
    """Some keywords of its steps hold a change since the step before, which acts on the way into their own row."""

    def __init__(self, inner: Tracker, increments: Any, inputs: Any, width: int | None, as_rates: bool) -> None:
        """`inputs` names a control of this `width`, whose last entries are otherwise the increments."""
        super().__init__(inner, inner.measures, increments, inputs, width, as_rates)
        self._names, self._inputs = list(map(str, listed_names(increments))), list(map(str, listed_names(inputs)))
        self._as_rates, self._width, self._moment = as_rates, width, None
        given = list(map(plain_name, self._inputs))
        order = [*given, *(name for name in map(plain_name, self._names) if name not in given)]
        if width is not None and (len(order) > width or (given and len(order) != width)):
            raise InputError(f"inputs and increments name {len(order)} columns, but the model's control takes {width}")
        self._places = [(width or 0) - len(order) + order.index(plain_name(name)) for name in self._names]

    _moment: _Moment | None

    def _split(self, keywords: dict[str, Any]) -> tuple[list[float], dict[str, Any]]:
        """The increments, of which a blank is zero, and the other keywords."""
        rest = dict(keywords)
        given = [as_numbers(rest.pop(name, None), name) for name in self._names]
        filled = [np.nan_to_num(value, posinf=math.inf, neginf=-math.inf) for value in given]
        return list(map(number, filled, self._names)), rest

    def _with(self, keywords: dict[str, Any], increments: list[float]) -> dict[str, Any]:
        """The inner tracker's keywords."""
        if self._width is None:
            return keywords | dict(zip(self._names, increments, strict=True))
        control, ordinary = np.full(self._width, math.nan), np.delete(np.arange(self._width), self._places)
        if (given := keywords.get("inputs")) is not None:
            if (given := as_numbers(given, "inputs").ravel()).size != len(ordinary):
                raise InputError(
                    f"inputs has {given.size} values, but the model takes {len(ordinary)} beside the increments"
                )
            control[ordinary] = given
        control[self._places] = increments
        return keywords | {"inputs": control}

    def _move(self, interval: float, sums: list[float], keywords: dict[str, Any]) -> None:
        self._inner._predict(
            interval, self._with(keywords, [each / interval if self._as_rates else each for each in sums])
        )

    def _predict(self, interval: float, inputs: dict[str, Any]) -> None:
        if interval > 0:
            self._move(interval, *self._split(inputs))
        self._moment = None

    def _take(self, reading: Any, interval: float, time: Instant | None, inputs: dict[str, Any]) -> None:
        increments, keywords = self._split(inputs)
        row = plain(self._checked(self._vector(reading))), plain(keywords)
        moment, present = self._moment, self._inner._mark()
        self._inner.measures = self._inner.measures or self.measures
        try:
            if interval > 0:
                moment = self._replayed(_Moment(present, interval, time, increments, (row,)))
            elif moment and any(increments):
                self._inner._rewind(moment.before)
                sums = [old + new for old, new in zip(moment.sums, increments, strict=True)]
                moment = self._replayed(moment._replace(sums=sums, rows=(*moment.rows, row)))
            else:
                self._read(*row, time)
                moment = moment and moment._replace(rows=(*moment.rows, row))
        except BaseException:
            self._inner._rewind(present)
            raise
        self._moment, self.rejected = moment, self._inner.rejected

    def _replayed(self, moment: _Moment) -> _Moment:
        self._move(moment.interval, moment.sums, {})
        for row in moment.rows:
            self._read(*row, moment.time)
        return moment

    def _read(self, reading: Any, keywords: dict[str, Any], time: Instant | None) -> None:
        self._inner._take(reading, 0.0, time, self._with(keywords, [0.0] * len(self._names)))

    def _assign(self, belief: Any) -> None:
        self._inner._assign(belief)
        self._moment = None

    def columns(self) -> list[tuple[str, Any]]:
        return self._inner.columns()

    def meaning(self) -> dict[str, Any]:
        return {**self._inner.meaning(), "increments": self._names, "inputs": self._inputs}

    def _mark(self) -> Any:
        return self._inner._mark(), self._moment

    def _rewind(self, mark: Any) -> None:
        self._inner._rewind(mark[0])
        self._moment = mark[1]

    def _contents(self) -> dict[str, Any]:
        """The inner tracker as it stood before the latest time, and that time's rows."""
        if (moment := self._moment) is None:
            return {**self._inner._contents(), "moment": None}
        present = self._inner._mark()
        self._inner._rewind(moment.before)
        contents = self._inner._contents()
        self._inner._rewind(present)
        time = None if moment.time is None else as_saved(moment.time)
        return {
            **contents,
            "moment": {"interval": moment.interval, "time": time, "sums": moment.sums, "rows": moment.rows},
        }

    def _restore(self, entry: Mapping[str, Any]) -> None:
        self._inner._restore(entry)
        self._moment = None
        if (saved := entry["moment"]) is not None:
            time, rows = saved["time"] and from_saved(saved["time"]), tuple(map(tuple, saved["rows"]))
            interval, sums = number(saved["interval"], "interval", low=0), finite_array(saved["sums"], "sums").tolist()
            self._moment = self._replayed(_Moment(self._inner._mark(), interval, time, sums, rows))
