"""A stream's state file, laid out in docs/streams.md. Every later release must open every version.

It is a file of saved trackers with one more section, by which the rows that they already hold are known in a replay.
A row older than its tracker is held for sure. One as new as the tracker is held only if it is among those listed.
"""

import json
from collections import Counter, deque
from functools import partial
from pathlib import Path
from typing import Any

from priorly.errors import InputError
from priorly.filters import saved
from priorly.filters.tracker import Tracker
from priorly.frames.tables import plain_name
from priorly.frames.times import Instant, Stamp, instant, time_between

VERSION = 1
MOST_LISTED = 1_000_000
Group = str | None


class StreamState:
    """The trackers of a stream, from its file if there is one, and the latest rows that each has taken."""

    def __init__(self, path: Path, columns: dict[str, Any], make: "partial[Tracker]") -> None:
        """`columns` has the name or names given for each role, which must not change between runs."""
        self._path = path
        self._columns = {role: [plain_name(name) for name in names if name] for role, names in columns.items()}
        self.trackers: dict[Group, Tracker] = {}
        self._latest: dict[Group, deque[tuple[Instant, list[Any]]]] = {}
        self._replayable: dict[
            Group, Counter[tuple[Any, ...]]
        ] = {}  # for the groups that have taken no row in this run
        if path.exists():
            self._resume(make)

    def holds(self, group: Group, time: Any, values: list[Any]) -> bool:
        """Whether this row was taken in an earlier run."""
        if (listed := self._replayable.get(group)) is None:
            if (latest := self._latest.get(group)) and len(latest) >= MOST_LISTED and latest[-1][0] == instant(time):
                raise InputError(f"more than {MOST_LISTED:,} rows have one time")
            return False
        now, reached = instant(time), self._latest[group][-1][0]
        if time_between(now, reached) > 0:
            return True
        if listed[key := _key(now, values)] > 0:
            listed[key] -= 1
            return True
        return False

    def note(self, group: Group, values: list[Any]) -> None:
        """List the row that the group's tracker has just taken."""
        now: Any = self.trackers[group].time
        latest = self._latest.get(group) or self._latest.setdefault(group, deque())
        while latest and latest[0][0] < now:
            latest.popleft()
        latest.append((now, values))
        self._replayable.pop(group, None)

    def save(self) -> None:
        rows = [[_key(*row) for row in self._latest[group]] for group in self.trackers]
        saved.write(self._path, self.trackers, stream={"version": VERSION, "columns": self._columns, "rows": rows})

    def _resume(self, make: "partial[Tracker]") -> None:
        self.trackers = saved.read(self._path, partial(make, measures=None))
        try:
            self._restore(json.loads(self._path.read_bytes())["stream"])
        except InputError as error:
            raise InputError(f"cannot resume from {self._path}: {error}") from None
        except (ValueError, KeyError, TypeError, IndexError):
            raise InputError(f"cannot resume from {self._path}: it is no stream's state, or it is damaged") from None

    def _restore(self, section: dict[str, Any]) -> None:
        if section["version"] != VERSION:
            raise InputError(f"it has version {section['version']}, and this release reads {VERSION}; upgrade Priorly")
        for role, names in self._columns.items():
            if (before := section["columns"][role]) != names:
                raise InputError(f"its --{role} was {', '.join(before) or 'not given'}, and must stay so")
        for (group, tracker), rows in zip(self.trackers.items(), section["rows"], strict=True):
            as_time: Any = Stamp if type(tracker.time) is Stamp else instant
            latest = deque((as_time(time), values) for time, *values in rows)
            if max(time for time, _ in latest) != tracker.time:
                raise ValueError
            self._latest[group], self._replayable[group] = latest, Counter(_key(*row) for row in latest)


def _key(time: Instant, values: list[Any]) -> tuple[Any, ...]:
    """A row as it is listed: its time and then its values, with None for a missing one."""
    return time, *(None if value != value else value for value in values)
