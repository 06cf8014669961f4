"""What can be read off a tracker."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.checks.innovations import RunSetting, column_names, innovation_concerns
from priorly.filters.bound import BoundModel
from priorly.filters.lagging import SmoothedRows, context_of, smooth_rows
from priorly.filters.late import Window
from priorly.filters.method import Method
from priorly.filters.methods.registry import method_for
from priorly.filters.stepping import GeographicStepper, Stepper
from priorly.filters.trail import Trail
from priorly.frames.arrays import distinct_names
from priorly.frames.roles import Roles
from priorly.frames.times import Instant
from priorly.summary import MOST_CONCERNS, Summarised, Summary, plus_minus

RECENT_ROWS = 200


class Readout(Summarised):
    """The part of a `Tracker` that changes nothing."""

    def __init__(self, method: Method[Any], gate: float | None, roles: Roles) -> None:
        method.model.require_constant("tracker")
        method.check_gate(gate)
        self._method, self._model, self._roles = method, method.model, roles
        self._methods = {method.model: method}  # a row that gives an optional column binds the model afresh
        self._state = state = method.start(gate)
        state.begin()
        count, in_degrees = self._model.sizes.measures, roles.geographic is not None
        self.gate = gate
        self.measures = self._model.measures or distinct_names(roles.readings if in_degrees else roles.measures, count)
        self._globe = GeographicStepper(state, roles.readings) if in_degrees else None
        self._innovations, self._verdicts = state.innovations.data, state.verdicts if state.judges else None
        self._inner = self._globe or Stepper(state)
        self._copy_mean, self._copy_cov = self._inner.copiers()
        self._recent: deque[bytes] = deque(maxlen=RECENT_ROWS)  # each row's innovations, and then any verdicts
        self.lag: int | None = None
        self._window: Window | None = None  # the recent calls, if it has a lag or takes late readings
        self._context = context_of(method, state.judges)
        self._latest_smoothed: tuple[Trail, int, SmoothedRows] | None = None  # of that trail, from that place on

    @property
    def mean(self) -> Floats:
        """(states,)."""
        copy = self._copy_mean  # Python finds an attribute sooner than it finds a method that is one
        return copy()

    @property
    def cov(self) -> Floats:
        """(states, states): infinite on the diagonal for a state not yet determined."""
        copy = self._copy_cov
        return copy()

    @property
    def sd(self) -> Floats:
        """(states,)."""
        return np.sqrt(self.cov.diagonal())

    @property
    def degrees(self) -> Floats:
        """With `geographic`, the estimate's latitude and longitude, or NaN before there is one."""
        if not self._globe:
            raise AttributeError("only a tracker made with geographic= has degrees")
        return self._globe.on_the_globe()[0]

    @property
    def probabilities(self) -> Floats:
        """Those of a discrete model's states, or of a switching model's modes."""
        return self._state.probabilities

    @property
    def row(self) -> dict[str, Any]:
        """The present belief by column, as a track's table has it."""
        signals = self._signal_columns(())
        return dict(zip(self._header(signals), self._cells(signals.values()), strict=True))

    @property
    def lagged(self) -> Belief | None:
        """With `lag`, the belief that many rows back, given every reading so far. None until there is such a row.

        Each `step` or `update` is a row, in order of time.

        Examples
        --------
        >>> from priorly import local_level
        >>> tracker = local_level(process_sd=0, noise_sd=2).tracker(lag=3)
        >>> for reading in 10, 14, 9, 11:
        ...     tracker.step(reading)
        >>> tracker.lagged
        Normal(mean=11, sd=1)
        """
        if not self._rows_back(self._checked_lag()):
            return None
        smoothed, number = self._smoothed(self._checked_lag())
        return gaussian(*smoothed.on_the_globe(number)[1:], self.names) if self._globe else smoothed.belief(number)

    @property
    def lagged_time(self) -> Instant | None:
        """The time of that row, if there is one and it has one."""
        rows = self._rows_back(self._checked_lag())
        return rows[0][1] if rows else None

    @property
    def lagged_row(self) -> dict[str, Any] | None:
        """That belief by column, as a track's table has it: with any degrees, probabilities and measures."""
        if not self._rows_back(self._checked_lag()):
            return None
        signals = self._signal_columns(())
        cells, _ = self._lagged_cells(self._checked_lag(), signals.values())
        return dict(zip(self._header(signals), cells, strict=True))

    def _checked_lag(self) -> int:
        if self.lag is None:
            raise AttributeError("only a tracker made with lag= smooths a few rows back")
        return self.lag

    def _rows_back(self, back: int) -> list[tuple[int, Instant | None]]:
        """For the row so far back and then its context: how many steps and updates come after it, and its time."""
        calls = (call for call in self._window.latest_first() if call.verb != "predict") if self._window else ()
        rows = ((later, call.time) for later, call in enumerate(calls) if call.is_row)
        return list(islice(rows, back, back + 1 + self._context))

    def _smoothed(self, back: int) -> tuple[SmoothedRows, int]:
        """The latest rows, and the number among them of the one so far back."""
        trail, rows, known = self._inner.trail or Trail([]), self._rows_back(back), self._latest_smoothed
        first = trail.place(rows[-1][0])
        if known is None or known[0] is not trail or known[1] != first:
            taken = trail.rows[first : trail.stop]
            known = trail, first, smooth_rows(taken, self._method_of, self.gate, self._measured, self._inner.ground)
            self._latest_smoothed = known
        return known[2], len(known[2].log) - (trail.stop - trail.place(rows[0][0]))

    def _method_of(self, model: BoundModel) -> Method[Any]:
        if model not in self._methods:
            self._methods[model] = method_for(model, self._method.options._replace(method=self.method))
        return self._methods[model]

    @property
    def log_evidence(self) -> float:
        """The log density of all the readings so far."""
        return self._state.log_evidence

    @property
    def lost(self) -> bool:
        """Whether readings have been shut out for some rows, and no other sensor holds the states that they see."""
        return self._state.lost

    @property
    def innovations(self) -> Floats:
        """(measures,): the latest row's standardised errors from its prediction, and NaN where there is none."""
        return np.array(self._innovations)

    @property
    def concerns(self) -> tuple[str, ...]:
        """What casts doubt on the present belief, going by the last 200 rows: at most three sentences."""
        return tuple(islice(self._judge(), MOST_CONCERNS))

    def _judge(self) -> Iterator[str]:
        if self.lost:
            yield (
                "The tracker is lost: the latest readings lie far from its prediction. Do not act on its estimate "
                "until `lost` is false again, which it is once they agree with each other."
            )
        yield from self._state.concerns()
        if self._method.adapts or not self._recent:
            return
        count = self._model.sizes.measures
        judged = [] if self._verdicts is None else [("verdicts", self._verdicts.dtype, (count,))]
        rows = np.frombuffer(b"".join(self._recent), [("innovations", float, (count,)), *judged])
        verdicts = rows["verdicts"].astype(np.int8) if judged else np.zeros((len(rows), count), np.int8)
        names = column_names(self.measures, count)
        columns = map(self._method.column, range(count), names, rows["innovations"].T.copy(), verdicts.T)
        yield from innovation_concerns(columns, RunSetting(count, self.gate, numbers=np.arange(-len(rows), 0)))

    @property
    def method(self) -> str:
        """The name of the method, such as "kalman" or "unscented"."""
        return self._method.name

    @property
    def _measured(self) -> tuple[str, ...] | None:
        """The readings' names, as the model reads them."""
        return self._roles.in_metres if self._globe else self.measures

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the states."""
        return self._model.state_names(self._measured)

    @property
    def continuous(self) -> bool:
        """Whether the state moves further in a longer time."""
        return self._model.continuous

    @property
    def _degree_names(self) -> tuple[str, ...]:
        """Those of any latitude and longitude."""
        return self.measures[:2] if self._globe and self.measures else ()

    def _signal_columns(self, keys: Iterable[str]) -> dict[str, int]:
        """The measures that a track's table has beside the states, and beside the `keys` of time and group."""
        return self._model.signal_columns(self._measured, [*keys, *self._degree_names])

    def _header(self, signals: Iterable[str]) -> list[str]:
        """The names of the columns that a track's table has for a belief, with these `_signal_columns`."""
        states, measures = ([name + end for name in names for end in ("", "_sd")] for names in (self.names, signals))
        states = list(self._own_columns()) or states
        chances = dict(self._model.probability_columns(self.probabilities)) if self._model.alternatives else {}
        return [*self._degree_names, *states, *chances, *measures]

    def _cells(self, signals: Collection[int]) -> list[Any]:
        """The present belief under the `_header`, which ends with these measures without their noise."""
        cells: list[Any] = []
        if self._globe:
            cells = _located_cells(*self._globe.on_the_globe())
        elif self._model.sizes.states:
            cells = self._state_cells(*self._state.moments())
        if self._model.alternatives:
            cells += self._probability_cells(self.probabilities)
        if signals:
            signal = self._method_of(self._state.model).signal(self._state.as_row(), self._inner.conditions())
            cells += _signal_cells(*signal, signals)
        return cells

    def _lagged_cells(self, back: int, signals: Collection[int]) -> tuple[list[Any], bool]:
        """The same for the row so far back, and whether a reading of it is rejected with hindsight."""
        smoothed, number = self._smoothed(back)
        cells: list[Any] = []
        if self._globe:
            cells = _located_cells(*smoothed.on_the_globe(number))
        elif self._model.sizes.states:
            cells = self._state_cells(*smoothed.moments(number))
        if self._model.alternatives:
            cells += self._probability_cells(smoothed.estimates.rows["probabilities"][number])
        if signals:
            cells += _signal_cells(*smoothed.signal(number), signals)
        return cells, smoothed.rejected(number)

    def _own_columns(self) -> dict[str, Floats]:
        return self._model.state_columns(self._state.mean[None], self._state.cov[None]) if self.names else {}

    @cached_property
    def _has_own_columns(self) -> bool:
        return bool(self._own_columns())

    def _state_cells(self, mean: Floats, cov: Floats) -> list[float]:
        if self._has_own_columns:
            return [column.item() for column in self._model.state_columns(mean[None], cov[None]).values()]
        return _moment_cells(mean, cov)

    def _probability_cells(self, probabilities: Floats) -> list[Any]:
        return [cell.item() for _, cell in self._model.probability_columns(probabilities)]

    def summary(self) -> Summary:
        facts = () if math.isnan(self.log_evidence) else (("log evidence", f"{self.log_evidence:.2f}"),)
        if self.names:
            moments = zip(self.names, map(plus_minus, self.mean, self.sd), strict=True)
            table = ("state", "mean ± sd"), *(self._model.described(self.mean, self.cov) or moments)
        else:
            chances = (f"{chance:.3f}" for chance in self.probabilities)
            table = ("state", "probability"), *zip(self._model.alternatives, chances, strict=True)
        return Summary("Tracker", facts, table, self.concerns)


def _moment_cells(mean: Floats, cov: Floats) -> list[float]:
    cells: list[float] = []
    for state, value in enumerate(mean.tolist()):
        variance = cov.item(state, state)
        cells += math.nan if variance == math.inf else value, math.sqrt(variance)
    return cells


def _located_cells(degrees: Floats, mean: Floats, cov: Floats) -> list[float]:
    return [*degrees.tolist(), *_moment_cells(mean, cov)]


def _signal_cells(means: Floats, variances: Floats, signals: Collection[int]) -> list[float]:
    """Of some measures, from the only row of `Method.signal`."""
    return _moment_cells(means[0, list(signals)], np.diag(variances[0, list(signals)]))
