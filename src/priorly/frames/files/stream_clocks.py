"""A stream's clocks that roll over, by the rules of a file's (`rollovers.py`) as far as the rows so far show them."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from priorly.frames.files.stream_cells import Time
from priorly.frames.notices import say
from priorly.frames.rollovers import DAY, FAR, NEAR, STEPS_OVER_MIDNIGHT, notice_of_rollover, period_near
from priorly.frames.times import Instant, Stamp

_DAY = DAY * 10**9  # nanoseconds


@dataclass(slots=True)
class _Tick:
    """A row's time as it was written, the step to it, and the periods that are added to it."""

    time: Instant
    step: float = 0
    turns: int = 0


class RunningClock:
    """One group's times, carried on past midnight and, with `carries_counts`, past the end of a count."""

    __slots__ = "_before", "_carries_counts", "_latest", "_name", "_period"

    def __init__(self, name: str, first: Instant, carries_counts: bool) -> None:
        self._name, self._carries_counts = name, carries_counts
        self._before = self._latest = _Tick(first)
        self._period = 0

    def carried(self, time: Time) -> Time:
        written, now = time
        latest = self._latest
        step = now - latest.time
        if not step:
            tick = latest
        else:
            tick = _Tick(now, step, self._turns(time, step) if step < 0 or latest.turns else 0)
            self._before, self._latest = latest, tick
        if not tick.turns:
            return time
        shift = tick.turns * self._period
        return (written + timedelta(tick.turns), Stamp(now + shift)) if type(now) is Stamp else (now + shift,) * 2

    def _turns(self, time: Time, step: float) -> int:
        written, now = time
        before, latest = self._before, self._latest
        if 0 <= now - before.time <= FAR * before.step < abs(latest.step):  # the latest row was a stray
            return before.turns
        if isinstance(written, datetime) and now // _DAY != latest.time // _DAY:  # the date has moved on at last
            return 0
        if step > 0:
            is_late = step >= (1 - NEAR) * self._period
            return latest.turns - is_late
        period, longest = self._rollover(written)
        if not period or step > longest - period:
            return latest.turns
        if period != self._period:
            self._period = period
            say(notice_of_rollover(f"column {self._name!r}", None if type(now) is Stamp else period))
        return latest.turns + 1

    def _rollover(self, written: object) -> tuple[int, float]:
        """The period at whose end the latest time may be, or 0, and the longest step that may pass that end."""
        latest = self._latest
        if isinstance(written, timedelta):
            return _DAY if latest.time <= _DAY else 0, _DAY / 2
        if isinstance(written, datetime):
            return _DAY, min(max(NEAR * _DAY, STEPS_OVER_MIDNIGHT * latest.step), _DAY / 2)
        period, usual = period_near(latest.time), self._before.step
        # A wrong clock often shows the greatest count. A right one comes to it by ordinary steps.
        is_steady = usual > 0 and 0 < latest.step <= max(NEAR * period, FAR * usual)
        return period if self._carries_counts and is_steady else 0, max(NEAR * period, latest.step)
