"""The one tracker: a filter that is stepped by hand, one reading at a time, whatever the method."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.errors import InputError, unknown
from priorly.filters import saved
from priorly.filters.lagging import MOST_LAG
from priorly.filters.late import Call, Window
from priorly.filters.method import Method, checked_reading
from priorly.filters.readout import Readout
from priorly.filters.saved import plain
from priorly.filters.stepping import IncrementStepper, Stepper
from priorly.frames.arrays import number, whole_number
from priorly.frames.roles import Roles
from priorly.frames.saving import PathLike
from priorly.frames.times import Instant, as_saved, duration, from_saved, instant

_FLOAT = np.dtype(np.float64)
_SUM_ROUNDING, _STAMP_ULPS = 1e-9, 4  # the error allowed in a sum of predicted intervals, and in a time that is a float


class Tracker(Readout):
    """The belief about a state that is read as it moves. Make one with `model.tracker()`.

    A call that is refused leaves the tracker as it was.

    Attributes
    ----------
    time
        That of the present state, once a step has had one.
    rejected
        Whether the gate skipped a reading of the latest row.
    gate, measures, lag
        As they were given.

    Examples
    --------
    >>> from priorly import local_level
    >>> tracker = local_level(process_sd=0, noise_sd=2).tracker()
    >>> for reading in 10, 14, 9, 11:
    ...     tracker.step(reading)
    >>> tracker.belief
    Normal(mean=11, sd=1)
    """

    def __init__(self, method: Method[Any], gate: float | None, roles: Roles, takes_rates: bool) -> None:
        super().__init__(method, gate, roles)
        self._takes_rates, self._between = takes_rates, self._model.timing.between
        self._stepper: Stepper | IncrementStepper = self._inner
        if roles.increments is not None and len(roles.increments):
            self._stepper = IncrementStepper(self._inner, roles, self._model.lead.control_width, takes_rates)
        self._one_step = self._model.step
        self._direct = self._state.direct if type(self._stepper) is Stepper else None
        self._scratch = np.empty(self._model.sizes.measures)
        self._as_it_is = None if self._model.reads_labels else np.ndarray  # a reading that needs no converting
        self.time: Instant | None = None
        self.rows_at_time = 0
        self.rejected = False
        self._ahead = 0.0  # how far predictions have gone beyond the time
        self._fresh = True  # just started or just predicted, so the next step does not predict

    def step(self, reading: Any, time: Any = None, **inputs: Any) -> None:
        """Do what one row of `filter` does: predict with the held inputs, take the reading, and hold these inputs.

        Parameters
        ----------
        reading
            A number, a vector, `{column: value}`, or a label if the model reads those. None or NaN is a blank.
        time
            A number, a date or a duration. Without one, the state moves on by one step.
        **inputs
            The columns that the model needs, by name, and a linear model's control as `inputs=`.

        Examples
        --------
        >>> from priorly import local_level
        >>> tracker = local_level(process_sd=1, noise_sd=0).tracker()
        >>> tracker.step(5.0, time=0)
        >>> tracker.step(None, time=9)
        >>> tracker.belief
        Normal(mean=5, sd=3)
        """
        if self._window:
            self.rejected = self._window.step(reading, time, inputs, self.time)
            self._shorten_trail()
            return
        if not (type(reading) is self._as_it_is and reading.dtype is _FLOAT and reading.ndim == 1):
            reading = self._vector(reading)
        if time is None:
            interval = 0.0 if self._fresh else self._one_step
            direct = self._direct
            if direct is None or inputs:
                self.rejected = self._stepper.take(reading, interval, None, inputs)
            else:  # two calls fewer, which wins the speed page's row of a live step that is read
                status = direct(reading, interval, 0.0)
                self.rejected = status > 0 and self._state.finish_step(status, reading, interval, 0.0)
            self._ahead += interval
        else:
            now = time if type(time) is float and math.isfinite(time) else instant(time)
            elapsed = 0.0 if self.time is None else self._between(self.time, now)
            interval = elapsed if elapsed > 0 and not (self._ahead or self._fresh) else self._interval(elapsed, time)
            self.rejected = self._stepper.take(reading, interval, now, inputs)
            self.rows_at_time = 1 if elapsed else self.rows_at_time + 1
            self.time, self._ahead = now, 0.0
        self._fresh = False
        self._recent.append(self._innovations.tobytes() if self._verdicts is None else self._judged_row())

    def _judged_row(self) -> bytes:
        return self._innovations.tobytes() + (b"" if self._verdicts is None else self._verdicts.tobytes())

    def _interval(self, elapsed: float, time: object) -> float:
        """What is left to predict for a step this long after the last one."""
        if self.time is None:
            return 0.0 if self._fresh else self._model.step
        if self.continuous:
            rounding = _SUM_ROUNDING * self._ahead
            if isinstance(time, float) and self._ahead:
                rounding += _STAMP_ULPS * math.ulp(time)
            elapsed = elapsed - self._ahead if abs(elapsed - self._ahead) > rounding else 0.0
        if elapsed < 0:
            cause = f"time {time} is earlier than the tracker's own, by {-elapsed:g}"
            raise InputError(f"{cause}; readings must come in order")
        return 0.0 if self._fresh and not self.continuous else elapsed

    def predict(self, dt: Any = None, **inputs: Any) -> None:
        """Move the belief on, without a reading.

        Parameters
        ----------
        dt
            A number or a duration. By default it is one step.
        **inputs
            As for `step`. They act at once; those left out are the held ones.

        Examples
        --------
        >>> from priorly import Normal, local_level
        >>> tracker = local_level(process_sd=1, noise_sd=1).tracker(Normal(0, 3))
        >>> tracker.predict(16)
        >>> tracker.belief
        Normal(mean=0, sd=5)
        """
        interval = self._model.step if dt is None else self._model.timing.interval(dt)
        if not self._window:
            self._stepper.predict(interval, inputs)
            self._ahead += interval
            self._fresh, self.rejected = True, False
        elif self.continuous and self.time is not None and self.max_delay is not None:
            self._window.predict_as_rows(self.time, self._model.timing.after(self.time, interval), inputs)
        else:
            self._window.make(Call("predict", None if dt is None else duration(dt, "dt"), self.time, plain(inputs)))
        self._shorten_trail()

    def update(self, reading: Any, **inputs: Any) -> None:
        """Take a reading of the present state, without moving it.

        Parameters
        ----------
        reading, **inputs
            As for `step`.

        Examples
        --------
        >>> from priorly import Normal, local_level
        >>> tracker = local_level(process_sd=1, noise_sd=4).tracker(Normal(0, 3))
        >>> tracker.update(25)
        >>> tracker.belief
        Normal(mean=9, sd=2.4)
        """
        if self._window:
            self._window.make(Call("update", plain(reading), self.time, plain(inputs)))
            self._shorten_trail()
            return
        self.rejected = self._stepper.take(self._vector(reading), 0.0, None, inputs)
        self._fresh = False
        self._recent.append(self._judged_row())

    def expected(self, **inputs: Any) -> Belief:
        """The belief about a reading of the present state.

        Parameters
        ----------
        **inputs
            The columns that the sensors need, by name.

        Returns
        -------
        Belief
            It includes the sensors' noise.

        Examples
        --------
        >>> from priorly import Normal, local_level
        >>> local_level(process_sd=1, noise_sd=4).tracker(Normal(0, 3)).expected()
        Normal(mean=0, sd=5)
        """
        return self._stepper.expected(inputs, self._measured)

    def _vector(self, reading: Any) -> Floats:
        """A reading as an array. Its values are left for the state to check, which a kernel does at no cost."""
        scratch = self._scratch
        if isinstance(reading, float) and self._as_it_is and len(scratch) == 1:
            scratch[0] = reading
            return scratch
        if isinstance(reading, Mapping):
            values = self._by_name(reading)
            reading = values[0] if self._model.reads_labels else values
        if self._as_it_is is None:
            return self._state.code(reading)  # type: ignore[attr-defined]  # only a discrete model reads labels
        if reading is None:
            scratch[:] = math.nan
        elif type(reading) in (list, tuple) and len(reading) == len(scratch):
            try:
                scratch[:] = reading
            except (TypeError, ValueError):
                return checked_reading(reading, len(scratch))
        else:
            return checked_reading(reading, len(scratch))
        return scratch

    def _by_name(self, reading: Mapping[str, Any]) -> list[Any]:
        names, count = self.measures or tuple(reading), len(self._scratch)
        if len(names) != count:
            raise InputError(f"reading has {len(names)} of {count} columns; name them with tracker(measures=[...])")
        strangers = reading.keys() - names
        if strangers:
            raise unknown("measured column", strangers.pop(), names)
        self.measures = names
        return [reading.get(name) for name in names]

    @property
    def belief(self) -> Belief:
        """The belief about the present state. Assign to it to overrule the filter."""
        return gaussian(self.mean, self.cov, self.names) if self._globe else self._state.belief(self.names)

    @belief.setter
    def belief(self, belief: Any) -> None:
        self._stepper.assign(belief)
        self._look_back(self.max_delay, self.lag)  # neither a late reading nor the lag can go back beyond this

    @property
    def max_delay(self) -> float | None:
        """How late a reading may come, if at all."""
        return self._window.delay if self._window else None

    def _look_back(self, delay: float | None, lag: object) -> None:
        """From here on, keep the calls that late readings and a lag need."""
        self.lag, rows = None if lag is None else whole_number(lag, "lag", 0, MOST_LAG), 0
        if self.lag is not None:
            if not self._method.context and self._state.as_start() is None:
                raise InputError(f"the {self.method} method cannot smooth a few rows back; leave lag out")
            rows = self._context + 1 + self.lag
            if not self._inner.trail:
                self._inner.leave_a_trail()
            self._direct = None
        if delay is not None or rows:
            self._window = Window(delay, rows, self._perform, self._snapshot, self._rewind)

    def _shorten_trail(self) -> None:
        if self._inner.trail and self._window:  # with increments, a call is both a prediction and a row
            self._inner.trail = self._inner.trail.shortened(2 * self._window.size)

    def _perform(self, call: Call) -> bool:
        window, self._window = self._window, None
        try:
            arguments = (call.value, call.time) if call.verb == "step" else (call.value,)
            getattr(self, call.verb)(*arguments, **call.keywords)
        finally:
            self._window = window
        return self.rejected

    def _snapshot(self) -> Any:
        latest = self._recent[-1] if self._recent else None
        return self.time, self._ahead, self.rows_at_time, self._fresh, self.rejected, latest, self._stepper.snapshot()

    def _rewind(self, snapshot: Any) -> None:
        self.time, self._ahead, self.rows_at_time, self._fresh, self.rejected, latest, own = snapshot
        while self._recent and self._recent[-1] is not latest:
            self._recent.pop()
        self._stepper.restore(own)

    def save(self, path: PathLike) -> None:
        """Write the tracker to a JSON file, whole or not at all. `model.tracker(resume=path)` carries on from it.

        Parameters
        ----------
        path
            The file, which is replaced if it exists.

        Examples
        --------
        >>> import tempfile
        >>> from priorly import Normal, local_level
        >>> model = local_level(process_sd=1, noise_sd=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.tracker(Normal(7, 2)).save(f"{folder}/level.json")
        ...     model.tracker(resume=f"{folder}/level.json").belief
        Normal(mean=7, sd=2)
        """
        save_trackers(path, {None: self})

    def to_dict(self) -> dict[str, Any]:
        """All that has happened to this tracker, as plain data.

        Returns
        -------
        dict
            Its entry in a saved file, which `restore` takes back.

        Examples
        --------
        >>> from priorly import Normal, local_level
        >>> local_level(process_sd=1, noise_sd=1).tracker(Normal(7, 2)).to_dict()["belief"]["mean"]
        [7.0]
        """
        if not self._window:
            return self._entry()
        recent = self._recent.copy()
        try:
            return self._window.to_dict(self._entry) | ({} if self.lag is None else {"lag": self.lag})
        finally:
            self._recent = recent

    def _entry(self) -> dict[str, Any]:
        time = None if self.time is None else as_saved(self.time)
        clock = {"time": time, "ahead": self._ahead, "rows_at_time": self.rows_at_time, "fresh": self._fresh}
        return {**clock, "random_state": None, "recent": [], **self._stepper.to_dict()}

    def restore(self, entry: Mapping[str, Any]) -> None:
        """Stand where another tracker of the same model stood.

        Parameters
        ----------
        entry
            What its `to_dict` gave.

        Examples
        --------
        >>> from priorly import Normal, local_level
        >>> model = local_level(process_sd=1, noise_sd=1)
        >>> tracker = model.tracker()
        >>> tracker.restore(model.tracker(Normal(7, 2)).to_dict())
        >>> tracker.belief
        Normal(mean=7, sd=2)
        """
        time = None if entry["time"] is None else from_saved(entry["time"])
        clock = time, number(entry["ahead"], "ahead", low=0), int(entry["rows_at_time"]), bool(entry["fresh"])
        self._stepper.from_dict(entry)
        self.time, self._ahead, self.rows_at_time, self._fresh = clock
        delay = entry.get("max_delay") if self.max_delay is None else self.max_delay
        lag = entry.get("lag") if self.lag is None else self.lag
        self._look_back(None if delay is None else number(delay, "max_delay", low=0), lag)
        if self._window:
            self._window.replay(entry["recent"])

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._method, self.gate, self._roles, self._takes_rates
        return Tracker, arguments, (self.to_dict(), self.measures, self.rejected)

    def __setstate__(self, state: tuple[dict[str, Any], tuple[str, ...] | None, bool]) -> None:
        entry, self.measures, rejected = state
        self.restore(entry)
        self.rejected = rejected


def save_trackers(path: PathLike, trackers: Mapping[Any, Tracker], **sections: Any) -> None:
    """Save one or more trackers of one model, each under its group's name or None, whole or not at all."""
    first = next(iter(trackers.values()))
    model = first._stepper.meaning()
    shared = {"method": first.method, "model": model, "measures": first.measures, "gate": first.gate}
    entries = [{"group": group, **tracker.to_dict()} for group, tracker in trackers.items()]
    version = max(saved.version_for(entry, model) for entry in entries)
    saved.write(path, saved.FORMAT, version, {**shared, "trackers": entries, **sections})
