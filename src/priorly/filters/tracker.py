"""A Kalman filter that is stepped by hand, one reading at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from priorly.beliefs.multivariate import Gaussian, gaussian
from priorly.errors import InputError, unknown
from priorly.filters import saved
from priorly.filters.kalman import failure
from priorly.filters.structure import Structure
from priorly.filters.system import NONE, packed
from priorly.frames.arrays import Floats, as_numbers, distinct_names, number, refuse_infinite
from priorly.frames.saving import PathLike
from priorly.frames.times import Instant, duration, instant, time_between
from priorly.kernels import live
from priorly.kernels.algebra import UNSEEN
from priorly.kernels.catalogue import kernel
from priorly.kernels.workspace import Status
from priorly.summary import Summarised, Summary, plus_minus

_TAKEN, _REJECTED = Status.TAKEN.value, Status.REJECTED.value
_FLOAT = np.dtype(np.float64)


class Tracker(Summarised):
    """The belief about a state that is read as it moves. Make one with `model.tracker()`.

    A reading is a number, a vector or `{column: value}`. A model's control comes as `inputs=`, and a column that holds
    the reading's accuracy as a keyword of that name. A call that is refused leaves the tracker as it was.
    """

    method = "kalman"

    def __init__(
        self, structure: Structure, initial: Any, gate: float | None, resume: PathLike | None, measures: Any
    ) -> None:
        structure.require_constant("tracker")
        if initial is not None and resume is not None:
            raise InputError("initial cannot be given with resume: the saved tracker has its own belief")
        self._structure, self._gate = structure, gate
        self._measures = distinct_names(measures, structure.needs.measures)
        self._attach(structure.system.workspace(gate))
        self._time: Instant | None = None  # of the present state, once a step has had one
        self._ahead = 0.0  # how far predictions have gone beyond that time
        self._rows_at_time = 0
        self._fresh = True  # just started or just predicted, so the next step does not predict
        self._inputs[:] = math.nan
        self._banked = 0.0  # the log evidence from before the belief was last assigned
        self._status = _TAKEN
        system = structure.system
        self._restart(self._buffer, system.matrices.starts if initial is None else packed(initial, system.states))
        if resume is not None:
            self._restore(saved.read(resume, structure))

    def _attach(self, buffer: Any) -> None:
        structure, work = self._structure, buffer[0]
        states, needs = structure.system.states, structure.needs
        self._buffer, self._series = buffer, structure.system.matrices.series
        self._advance, self._restart = kernel(live.advance, buffer.dtype), kernel(live.restart, buffer.dtype)
        self._mean, self._cov = work["belief"]["mean"][:states], work["cov"][:states, :states]
        self._inputs, self._blank = work["inputs"][: needs.inputs], np.full(needs.measures, math.nan)
        self._scratch, self._stale, self._exact = self._blank.copy(), buffer["sensors"]["stale"], buffer["exact"]
        self._variances = np.einsum("ii->i", work["sensors"]["noise_cov"])[: needs.measures]
        self._keywords = ["inputs"] * (needs.inputs > 0) + [sd for sd in needs.accuracy if isinstance(sd, str)]
        self._plain = not (needs.inputs or needs.accuracy or structure.exact)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_advance", "_restart")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._attach(self._buffer.copy())  # a copy of a view is no view of the copy

    def step(self, reading: Any, time: Any = None, **inputs: Any) -> None:
        """Do what one row of `filter` does: predict with the held inputs, take the reading, and hold these inputs."""
        if time is None:
            interval = 0.0 if self._fresh else 1.0
            self._take(reading, interval, 0.0, inputs)
            self._ahead += interval
        else:
            now = time if type(time) is float and math.isfinite(time) else instant(time)
            elapsed = 0.0 if self._time is None else time_between(self._time, now)
            interval = elapsed if elapsed > 0 and not (self._ahead or self._fresh) else self._interval(elapsed, time)
            self._take(reading, interval, now if type(now) is float else 0.0, inputs)
            self._rows_at_time = 1 if elapsed else self._rows_at_time + 1
            self._time, self._ahead = now, 0.0
        self._fresh = False

    def _interval(self, elapsed: float, time: Any) -> float:
        """What is left to predict for a step this long after the last one."""
        if self._time is None:
            return 0.0 if self._fresh else 1.0
        if self._structure.continuous:
            rounding = 1e-9 * self._ahead + (4 * math.ulp(time) if isinstance(time, float) and self._ahead else 0.0)
            elapsed = elapsed - self._ahead if abs(elapsed - self._ahead) > rounding else 0.0
        if elapsed < 0:
            raise InputError(
                f"time {time} is earlier than the tracker's own, by {-elapsed:g}; readings must come in order"
            )
        return 0.0 if self._fresh and not self._structure.continuous else elapsed

    def predict(self, dt: Any = None, **inputs: Any) -> None:
        """Move the belief on by `dt` (by default 1) under these inputs, or else the held ones."""
        interval, held = 1.0 if dt is None else duration(dt, "dt"), self._inputs.copy()
        self._inputs[:] = self._given(inputs, self._blank)[0]
        try:
            self._take(self._blank, interval, 0.0, {})
        except InputError:
            self._inputs[:] = held
            raise
        self._ahead, self._fresh = self._ahead + interval, True

    def update(self, reading: Any, **inputs: Any) -> None:
        """Take a reading of the present state."""
        self._take(reading, 0.0, 0.0, inputs)
        self._fresh = False

    def _take(self, reading: Any, interval: float, time: float, inputs: dict[str, Any]) -> None:
        if not (type(reading) is np.ndarray and reading.dtype is _FLOAT and reading.ndim == 1):
            reading = self._vector(reading)
        if self._plain and not inputs:
            status = self._advance(self._buffer, self._series, reading, interval, time)
        else:
            status = self._advance_with_care(reading, interval, time, inputs)
        if status > _REJECTED:
            self._checked(reading)
            raise failure(status)
        self._status = status

    def _advance_with_care(self, reading: Floats, interval: float, time: float, inputs: dict[str, Any]) -> int:
        held, noise = self._given(inputs, reading)
        if interval and math.isnan(sum(self._inputs.tolist())):
            raise InputError("inputs must be given before the state can move: there is no earlier value to hold")
        if noise is not None:
            self._variances[:], self._stale[0] = noise, True
            self._exact[0] |= 0 in noise
        before = self._buffer.tobytes() if self._exact[0] else None  # only an exact reading can be impossible
        status: int = self._advance(self._buffer, self._series, reading, interval, time)
        if status <= _REJECTED:
            self._inputs[:] = held
        elif before is not None:
            self._buffer.view(np.uint8)[:] = np.frombuffer(before, np.uint8)
        return status

    def _vector(self, reading: Any) -> Floats:
        """A reading as an array. The kernel checks its values, which is quicker."""
        scratch = self._scratch
        if isinstance(reading, float) and len(scratch) == 1:
            scratch[0] = reading
        elif type(reading) in (list, tuple) and len(reading) == len(scratch):
            try:
                scratch[:] = reading
            except (TypeError, ValueError):
                return self._checked(reading)
        elif isinstance(reading, Mapping):
            return self._by_name(reading)
        else:
            return self._blank if reading is None else self._checked(reading)
        return scratch

    def _by_name(self, reading: Mapping[str, Any]) -> Floats:
        names, count = self._measures or tuple(reading), len(self._blank)
        if len(names) != count:
            raise InputError(f"reading has {len(names)} of {count} columns; name them with tracker(measures=[...])")
        for name in reading.keys() - names:
            raise unknown("measured column", name, names)
        self._measures = names
        return self._vector([reading.get(name) for name in names])

    def _checked(self, reading: Any) -> Floats:
        vector, count = as_numbers(reading, "reading").astype(float), len(self._blank)
        if vector.shape != (count,) and (count, vector.ndim) != (1, 0):
            raise InputError(f"reading has shape {vector.shape}, but the model reads ({count},)")
        refuse_infinite(vector, "reading")
        return vector.reshape(count)

    def _given(self, keywords: dict[str, Any], reading: Floats) -> tuple[list[float], list[float] | None]:
        """The inputs to hold from now on, and the readings' variances if they come by keyword."""
        needs, held = self._structure.needs, self._inputs.tolist()
        for name in keywords.keys() - self._keywords:
            raise unknown("keyword for this model called", name, self._keywords)
        if keywords.get("inputs") is not None:
            given = as_numbers(keywords["inputs"], "inputs")
            if given.ndim > 1 or given.size != len(held):
                raise InputError(f"inputs has shape {given.shape}, but the model's control takes ({len(held)},)")
            pairs = zip(held, given.ravel().tolist(), strict=True)
            held = [old if math.isnan(new) else number(new, "inputs") for old, new in pairs]
        if not needs.accuracy:
            return held, None
        values = (reading if len(reading) == needs.measures else self._checked(reading)).tolist()
        return held, [
            (sd if isinstance(sd, float) else 1.0 if math.isnan(value) else number(keywords.get(sd), sd, low=0)) ** 2
            for sd, value in zip(needs.accuracy, values, strict=True)
        ]

    @property
    def mean(self) -> Floats:
        return self._mean.copy()

    @property
    def cov(self) -> Floats:
        return self._cov.copy()

    @property
    def sd(self) -> Floats:
        return np.sqrt(self._cov.diagonal())

    @property
    def names(self) -> tuple[str, ...]:
        return self._structure.name_states(self._measures)

    @property
    def rejected(self) -> bool:
        """Whether the gate skipped the latest reading."""
        return self._status == _REJECTED

    @property
    def log_evidence(self) -> float:
        """The log density of all the readings so far."""
        return float(self._banked + self._restart(self._buffer, NONE))

    @property
    def belief(self) -> Gaussian:
        """The belief about the present state. Assign to it to overrule the filter."""
        return gaussian(self._mean, self._cov, self.names)

    @belief.setter
    def belief(self, belief: Any) -> None:
        self._banked += self._restart(self._buffer, packed(belief, len(self._mean), "belief"))

    def expected(self, **inputs: Any) -> Gaussian:
        """The belief about a reading of the present state."""
        observation, belief = self._structure.observation, self._buffer[0]["belief"]
        states, noise = len(self._mean), self._given(inputs, np.zeros(len(self._blank)))[1]
        seen = observation @ belief["unit"][:states, :states].T * np.sqrt(belief["variances"][:states])
        cov = seen @ seen.T + (self._structure.noise_cov if noise is None else np.diag(noise))
        flat = belief["flat"][: belief["flats"], :states].T
        open_ended = (np.abs(observation @ flat) > UNSEEN * np.abs(observation) @ np.abs(flat)).any(axis=1)
        cov[open_ended], cov[:, open_ended] = 0, 0
        cov[open_ended, open_ended] = math.inf
        return gaussian(observation @ self._mean, cov, self._measures)

    def save(self, path: PathLike) -> None:
        """Write the tracker to a JSON file, whole or not at all. `model.tracker(resume=path)` carries on from it."""
        clock = saved.Clock(self._time, self._ahead, self._rows_at_time, self._fresh)
        state = saved.State(clock, self._measures, self._gate, self._banked, self._buffer)
        saved.write(path, self._structure, state)

    def _restore(self, state: saved.State) -> None:
        if self._measures and state.measures and self._measures != state.measures:
            raise InputError(f"measures is {list(self._measures)}, but the saved tracker read {list(state.measures)}")
        self._gate = state.gate if self._gate is None else self._gate
        state.buffer["gate"] = self._structure.system.workspace(self._gate)["gate"]
        self._attach(state.buffer)
        self._time, self._ahead, self._rows_at_time, self._fresh = state.clock
        self._measures, self._banked = self._measures or state.measures, state.banked
        self._advance(self._buffer, self._series, self._blank, 0.0, 0.0)  # to multiply the covariance out

    def summary(self) -> Summary:
        rows = zip(self.names, map(plus_minus, self._mean, self.sd), strict=True)
        return Summary("Tracker", (("log evidence", f"{self.log_evidence:.2f}"),), (("state", "mean ± sd"), *rows))
