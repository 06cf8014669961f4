"""The recent rows of a tracker that takes late readings: it goes back to a late one's place, and on again."""

import numbers
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from priorly.errors import InputError
from priorly.frames.times import Instant, Stamp, as_saved, from_saved, instant, time_between

if TYPE_CHECKING:
    from priorly.filters.tracker import Tracker


class _Call(NamedTuple):
    verb: str  # "step", "update" or "predict"
    value: Any  # the reading, or the time to predict over
    time: Instant  # of the step, or else of the tracker when it was called
    keywords: dict[str, Any]


class Window:
    """Each call of the last `delay`, with a mark of where the tracker stood before it."""

    def __init__(self, tracker: "Tracker", delay: float) -> None:
        self._tracker, self.delay = tracker, delay
        self._calls: deque[tuple[_Call, Any]] = deque()

    @contextmanager
    def _directly(self) -> Iterator["Tracker"]:
        """The tracker, doing what it is told without asking its window."""
        self._tracker.window = None
        try:
            yield self._tracker
        finally:
            self._tracker.window = self

    def step(self, reading: Any, time: Any, keywords: dict[str, Any]) -> None:
        if time is None:
            raise InputError("a tracker with a max_delay needs the time of each step")
        now, latest = instant(time), self._tracker.time
        if latest is not None and (late := time_between(now, latest)) > self.delay * (1 + 1e-9):
            raise InputError(f"time {time} is late by {late:g}, which is more than max_delay, {self.delay:g}")
        self._insert(_Call("step", plain(reading), now, plain(keywords)))

    def call(self, verb: str, value: Any, keywords: dict[str, Any]) -> None:
        """An `update` or a `predict`, which comes after all the calls so far."""
        with self._directly() as tracker:
            if (now := tracker.time) is None:
                return getattr(tracker, verb)(value, **keywords)
        if verb == "predict" and tracker.continuous:  # as blank rows, so that a reading can still come in between
            later = Stamp(now + round(value * 1e9)) if type(now) is Stamp else now + value
            return self._insert(_Call("step", None, now, plain(keywords)), _Call("step", None, later, {}))
        return self._insert(_Call(verb, plain(value), now, plain(keywords)))

    def _insert(self, *new: _Call) -> None:
        """Make these calls in their place, and then again any that belong after them: all of that, or none."""
        calls, undone, done = self._calls, [], list[tuple[_Call, Any]]()
        while calls and time_between(new[0].time, calls[-1][0].time) > 0:
            undone.append(calls.pop())
        with self._directly() as tracker:
            present = tracker.mark()
            try:
                if undone:
                    tracker.rewind(undone[-1][1])
                for call in (*new, *(call for call, _ in reversed(undone))):
                    done.append((call, tracker.mark() if done or undone else present))
                    getattr(tracker, call.verb)(call.value, *[call.time] * (call.verb == "step"), **call.keywords)
                    if call is new[-1]:
                        rejected = tracker.rejected
            except BaseException:
                tracker.rewind(present)
                calls.extend(reversed(undone))
                raise
        tracker.rejected = rejected
        calls.extend(done)
        while time_between(calls[0][0].time, calls[-1][0].time) > self.delay * (1 + 1e-9):
            calls.popleft()

    def to_dict(self) -> dict[str, Any]:
        """The tracker as it stood before the recent calls, and those calls."""
        with self._directly() as tracker:
            present, noted = tracker.mark(), tracker.recent.copy()
            try:
                tracker.rewind(self._calls[0][1] if self._calls else present)
                entry = tracker.to_dict()
            finally:
                tracker.rewind(present)
                tracker.recent = noted
        recent = [{**call._asdict(), "time": as_saved(call.time)} for call, _ in self._calls]
        return {**entry, "max_delay": self.delay, "recent": recent}

    def replay(self, recent: list[dict[str, Any]]) -> None:
        for saved in recent:
            if saved["verb"] not in ("step", "update", "predict"):
                raise ValueError(f"there is no verb {saved['verb']!r}")
            self._insert(_Call(saved["verb"], saved["value"], from_saved(saved["time"]), saved["keywords"]))


def plain(value: Any) -> Any:
    """A copy that the caller cannot change and that JSON can hold, with None for each blank."""
    if isinstance(value, float):
        return float(value) if value == value else None
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, numbers.Number):
        return plain(float(value))  # type: ignore[arg-type]
    return None if type(value).__name__ == "NAType" else list(map(plain, value)) if np.iterable(value) else value
