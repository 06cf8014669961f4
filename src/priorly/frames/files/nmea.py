"""A receiver's NMEA 0183 sentences as fixes. Those that bear the same time make one."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache, reduce
from operator import xor
from pathlib import Path

import polars as pl
import pynmea2

from priorly.errors import InputError
from priorly.frames.files.grids import Grid
from priorly.frames.files.records import grid_of
from priorly.frames.notices import say
from priorly.summary import counted

COLUMNS = ("time", "lat", "lon", "ele", "speed", "course", "quality", "sat", "hdop")  # as GPX names them, if it does
_KNOT = 1852 / 3600  # metres a second
_SENTENCE = re.compile(r"\$([A-OQ-Z][A-Z](GGA|RMC|GLL|GNS|ZDA),([^$*\n]*))(?:\*([0-9A-Fa-f]{2}))?")
_CLOCK = re.compile(r"\d{6}(\.\d+)?")
_FIELDS = {  # the column of each, and its unit
    "altitude": ("ele", 1.0),
    "spd_over_grnd": ("speed", _KNOT),
    "true_course": ("course", 1.0),
    "gps_qual": ("quality", 1.0),
    "num_sats": ("sat", 1.0),
    "horizontal_dil": ("hdop", 1.0),
    "hdop": ("hdop", 1.0),
}
_LAST_NEEDED = {"GGA": 10, "RMC": 9, "GLL": 5, "GNS": 10, "ZDA": 4}  # a sentence with fewer fields was cut short
# pynmea2 names each kind's fields. Its own `parse` would take longer than all the rest.
_NAMES = {kind: tuple(getattr(pynmea2, kind).name_to_idx) for kind in _LAST_NEEDED}
_NUMBERS = {kind: [(name, *_FIELDS[name]) for name in names if name in _FIELDS] for kind, names in _NAMES.items()}
_FULLER = ("GGA", "RMC", "GNS")  # than GLL
_HALF_DAY = timedelta(hours=12)
# One receiver may give a time to two decimals in one sentence and three in another.
_ROUNDING = timedelta(milliseconds=10)


@dataclass(slots=True)
class Fix:
    line: int
    clock: time
    day: date | None
    values: dict[str, float]
    kinds: set[str]  # of its sentences

    def cells(self, dated: bool = True) -> list[str | float | None]:
        clock = self.clock.isoformat()
        stamp = f"{self.day.isoformat()}T{clock}Z" if self.day and dated else clock
        return [stamp, *map(self.values.get, COLUMNS[1:])]

    def after(self, other: "Fix") -> timedelta:
        """By their times of day."""
        return datetime.combine(date.min, self.clock) - datetime.combine(date.min, other.clock)

    def goes_with(self, other: "Fix") -> bool:
        return self.clock == other.clock or (self.kinds.isdisjoint(other.kinds) and abs(self.after(other)) < _ROUNDING)

    def date_by(self, other: "Fix") -> None:
        """Take the day that puts this fix nearest to another, which may lie across midnight."""
        if other.day and not self.day:
            ahead = self.after(other)
            self.day = other.day + timedelta(days=(ahead < -_HALF_DAY) - (ahead > _HALF_DAY))


class Receiver:
    """Gathers sentences into fixes. A fix is over when another time comes.

    With `eager`, it is over as soon as it has each kind of sentence that earlier ones had.
    """

    def __init__(self, eager: bool = False) -> None:
        self._eager = eager
        self._open: Fix | None = None
        self._last: Fix | None = None  # the latest to have a position
        self._dated: Fix | None = None  # that, or any later ZDA with a time of its own
        self._kinds: set[str] = set()
        self._checked: set[str] = set()  # kinds that have come with checksums, so that one without was cut short
        self._has_fuller = False
        self.void = 0  # times at which the receiver had no position
        self.damaged: list[int] = []  # lines

    def take(self, line: str, number: int) -> Iterator[Fix]:
        """The fixes that this line ends."""
        for found in _SENTENCE.finditer(line):
            kind, checksum = found.group(2, 4)
            if kind == "GLL" and self._has_fuller:
                continue  # it adds nothing to those, and may repeat their position under a later time
            try:
                part = _parsed(found, number, kind in self._checked)
            except ValueError:
                self.damaged.append(number)
                continue
            self._has_fuller |= kind in _FULLER
            if checksum:
                self._checked.add(kind)
            if part:
                yield from self._add(part)

    def _add(self, part: Fix) -> Iterator[Fix]:
        if self._open and not part.goes_with(self._open):
            yield from self.close()
        if self._open:
            self._open.values = part.values | self._open.values
            self._open.day = self._open.day or part.day
            self._open.kinds |= part.kinds
        elif self._last and part.goes_with(self._last):  # it comes too late for its fix, but not for the next
            self._kinds |= part.kinds
            self._last.day = self._last.day or part.day
        else:
            self._open = part
        if self._eager and self._open and self._last and self._open.values and self._kinds <= self._open.kinds:
            yield from self.close()

    def close(self) -> Iterator[Fix]:
        """The fix that is still open, if it has a position."""
        fix, self._open = self._open, None
        if fix and not fix.values:
            self.void += fix.kinds != {"ZDA"}
            self._dated = fix if fix.day and self._last else self._dated
        elif fix:
            self._kinds |= fix.kinds - {"GLL"}
            fix.date_by(self._dated or fix)
            self._last = self._dated = fix
            yield fix


def _parsed(sentence: re.Match[str], line: int, checks: bool) -> Fix | None:
    """One sentence as part of a fix, or None before the receiver knows the time. Raises ValueError if it is damaged."""
    body, kind, data, checksum = sentence.groups()
    fields = dict(zip(_NAMES[kind], data.split(","), strict=False))
    is_damaged = int(checksum, 16) != reduce(xor, body.encode("latin-1")) if checksum else checks
    if is_damaged or len(fields) < _LAST_NEEDED[kind]:
        raise ValueError(body)
    if not fields["timestamp"]:
        return None
    clock = _clock(fields["timestamp"])
    if kind == "ZDA":
        return Fix(line, clock, _day(fields["day"] + fields["month"] + fields["year"], "%d%m%Y"), {}, {kind})
    if not _has_position(fields):  # and then its date may be only the one that the receiver wakes up with
        return Fix(line, clock, None, {}, {kind})
    values = _position(fields["lat"], fields["lat_dir"], fields["lon"], fields["lon_dir"]).copy()
    for name, column, unit in _NUMBERS[kind]:
        if fields.get(name):
            values[column] = float(fields[name]) * unit
    return Fix(line, clock, _day(fields.get("datestamp", ""), "%d%m%y"), values, {kind})


def _has_position(fields: dict[str, str]) -> bool:
    """A receiver that has lost its fix may repeat the last position, and flag it so."""
    modes = fields.get("mode_indicator") or "A"  # GNS has a letter for each constellation
    is_void = fields.get("status") == "V" or fields.get("gps_qual") == "0" or not modes.strip("N")
    return bool(fields["lat"] and fields["lon"]) and not is_void


@lru_cache(maxsize=1)  # a fix's sentences repeat it
def _position(lat: str, north_south: str, lon: str, east_west: str) -> dict[str, float]:
    """pynmea2's own latitude and longitude would be 0 without a hemisphere. Here that is a ValueError."""
    north, east = (1, -1)[("N", "S").index(north_south)], (1, -1)[("E", "W").index(east_west)]
    return {"lat": north * pynmea2.dm_to_sd(lat), "lon": east * pynmea2.dm_to_sd(lon)}


@lru_cache(maxsize=1)
def _clock(cell: str) -> time:
    if not _CLOCK.fullmatch(cell):
        raise ValueError(cell)
    return time.fromisoformat(cell)


@lru_cache(maxsize=8)
def _day(cell: str, form: str) -> date | None:
    """Receivers write an unknown date as nothing, or as zeros."""
    try:
        day = datetime.strptime(cell, form).date()
    except ValueError:
        return None
    return day if date.min < day < date.max else None


def date_backwards(fixes: list[Fix]) -> None:
    """Date those that came before the first sentence with a date."""
    for k in reversed(range(len(fixes) - 1)):
        fixes[k].date_by(fixes[k + 1])


def read_nmea(text: bytes, path: Path) -> Grid:
    receiver = Receiver()
    lines = enumerate(io.TextIOWrapper(io.BytesIO(text), "latin-1"), 1)
    fixes = [fix for number, line in lines for fix in receiver.take(line, number)]
    fixes += receiver.close()
    if receiver.damaged:
        damaged = counted(len(receiver.damaged), "sentence")
        say(f"Passed over {damaged} with a wrong checksum or other damage, from line {receiver.damaged[0]} on.")
    if not fixes:
        raise InputError(f"{path} has NMEA sentences, but none with a valid position and its time")
    if receiver.void:
        say(f"Passed over {counted(receiver.void, 'time')} at which the receiver had no fix.")
    date_backwards(fixes)
    schema = {name: pl.String if name == "time" else pl.Float64 for name in COLUMNS}
    table = pl.DataFrame([fix.cells() for fix in fixes], schema, orient="row")
    filled = {column.name: column for column in table if column.count()}
    return grid_of(filled, pl.Series([fix.line for fix in fixes]), "line")
