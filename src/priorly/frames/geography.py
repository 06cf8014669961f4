"""Latitude and longitude as metres on a plane, and back.

The globe is rolled along each series' own path, as a ball is over a table. Near the path that keeps lengths and angles,
and a shortest route becomes a straight line, wherever on Earth it goes. East and north make one complex number.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from priorly import tasks
from priorly.aliases import Floats, Indices
from priorly.errors import InputError
from priorly.frames.logs import NO_COLUMNS, Columns, Log
from priorly.frames.roles import LATITUDE, LONGITUDE, PLANE, is_named

Complexes = NDArray[np.complex128]

_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137.0, 0.00669437999014  # WGS 84
_BLOCK, _BLOCKS_AT_ONCE = 1 << 13, 4
_MOST_DOUBT = 1.0  # metres by which the guess at a missing coordinate may move the one that was read
_SHORTEST_LEAP, _LEAP_FACTOR = 1000.0, 30.0  # metres, and times the usual step. A shorter loop turns the map by 3e-8.
_MOST_LEAPS, _LONGEST_STRAY = 256, 32  # in an excursion, and fixes in one that starts or ends a series
NULL_ISLAND = 1.0  # degrees from 0, 0


class Places(NamedTuple):
    """In radians."""

    latitude: Floats
    longitude: Floats

    def at(self, rows: Indices | slice) -> "Places":
        return Places(self.latitude[rows], self.longitude[rows])


@dataclass(frozen=True)
class Ground:
    """Some points on the path that tie the plane to the globe."""

    anchors: Places
    points: Complexes  # where the anchors are on the plane
    turns: Floats  # the angle on the plane of true east at the anchors

    def at(self, rows: Indices | slice) -> Self:
        return type(self)(self.anchors.at(rows), self.points[rows], self.turns[rows])

    def place(self, fixes: Places) -> Complexes:
        """For a fix near each anchor: where it is on the plane."""
        (ways,) = _in_blocks(lambda rows: offset(self.anchors.at(rows), fixes.at(rows))[:1], len(self.points))
        return self.points + ways * np.exp(1j * self.turns)

    def locate(self, points: Complexes) -> tuple[Floats, Floats]:
        """For a point near each anchor: its degrees as (points, 2), and the angle on the plane of true east there."""
        return _in_blocks(lambda rows: self.at(rows)._located(points[rows]), len(points))

    def _located(self, points: Complexes) -> tuple[Floats, Floats]:
        wanted = (points - self.points) * np.exp(-1j * self.turns)
        aim, degrees, turns = wanted.copy(), np.empty((len(points), 2)), np.empty(len(points))
        rows: Any = slice(None)
        for _ in range(8):  # the step is taken on a sphere, and corrected for the Earth's flattening
            start = self.anchors.at(rows)
            found = _step(start, aim[rows])
            reached, turns[rows] = offset(start, found)
            degrees[rows] = np.degrees(found).T
            miss = wanted[rows] - reached
            aim[rows] += miss
            rows = np.arange(len(points))[rows][np.abs(miss) > 1e-6]
            if not len(rows):
                break
        degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
        return degrees, self.turns + np.nan_to_num(turns)


@dataclass(frozen=True)
class Course:
    """The anchor at each of a log's positions. The rest of its `Ground` takes more memory, so it is worked out anew."""

    names: tuple[str, ...]  # of the two columns of degrees
    anchors: Places
    bounds: Indices  # of the series, as in a `Log`
    firsts: Ground  # at each series' first position
    lasts: Ground
    zeros: int  # how many fixes at 0, 0 were taken as blank

    def grounds(self) -> Iterator[tuple[slice, Ground]]:
        """Roll the globe along it, and give the ground at some positions at a time."""
        count, length = int(self.bounds[-1]), _BLOCKS_AT_ONCE * _BLOCK
        latest = self.firsts.at(slice(1))
        for start in range(0, count, length):
            rows = slice(start, min(start + length, count))
            ground = self._rolled(rows, latest)
            latest = ground.at(slice(-1, None))
            yield rows, ground

    def _rolled(self, rows: slice, latest: Ground) -> Ground:
        """The `latest` ground is at the position before these, from which a series that is under way carries on."""
        positions, anchors = np.arange(rows.start, rows.stop), self.anchors.at(rows)
        series = self.bounds.searchsorted(positions, "right") - 1
        first = self.bounds[series]
        before = self.anchors.at(np.maximum(positions - 1, first))
        ways, turns = _in_blocks(lambda some: offset(before.at(some), anchors.at(some)), len(positions))
        under_way, opening = first < rows.start, np.maximum(first - rows.start, 0)

        def summed(steps: np.ndarray, at_first: np.ndarray, at_latest: np.ndarray) -> np.ndarray:
            sums = steps.cumsum()
            return np.where(under_way, sums + at_latest, sums - sums[opening] + at_first[series])

        angles = summed(turns, self.firsts.turns, latest.turns)
        points = summed(ways * np.exp(1j * (angles - turns)), self.firsts.points, latest.points)
        return Ground(anchors, points, angles)

    def counted_from(self, origins: Complexes) -> Self:
        """With each series' plane moved so that this point of it becomes 0."""
        firsts, lasts = (replace(each, points=each.points - origins) for each in (self.firsts, self.lasts))
        return replace(self, firsts=firsts, lasts=lasts)

    def staying(self, steps: int) -> Self:
        """For so many future rows of each series, all at its last anchor."""
        series = np.arange(len(self.bounds))
        anchors = self.lasts.anchors.at(np.repeat(series[:-1], steps))
        return replace(self, anchors=anchors, bounds=steps * series, firsts=self.lasts)


def unrolled(log: Log) -> Log:
    """A log of latitude and longitude, as one of metres `east` and `north` of each series' first fix.

    Any further measures ride along as they are.
    """
    names, given = (log.labels.measures or ())[:2], log.readings.block()
    degrees = given[:, :2]
    check_degrees(names, degrees, log.numbers)
    degrees, zeros = _without_null_island(degrees)
    blank = np.isnan(degrees)
    halves = np.flatnonzero(blank[:, 0] != blank[:, 1])
    degrees, doubts = _completed(degrees, halves, log.series_at())
    read = np.flatnonzero(~np.isnan(degrees[:, 0] + degrees[:, 1]))
    if not len(read):
        raise InputError(f"no series has readings of both {names[0]!r} and {names[1]!r}")
    fixes = Places(*np.radians(degrees.T, order="C"))
    course, readings, turns = _unroll(names, fixes, read, log, zeros)
    readings[blank[:, ::-1]] = np.nan
    turned = turns[halves]  # the further the map has turned from north, the more a guess would be felt
    readings[halves[(np.abs(np.sin(turned)) * doubts > _MOST_DOUBT) | (np.cos(turned) < 0.99)]] = np.nan
    readings = np.hstack([readings, given[:, 2:]]) if given.shape[1] > 2 else readings
    measures = *PLANE, *(log.labels.measures or ())[2:]
    labels = replace(log.labels, measures=measures, ground=course)
    return replace(replace(log, readings=NO_COLUMNS).owned(), readings=Columns(readings), labels=labels)


def check_degrees(names: Sequence[str], degrees: Floats, number: Callable[[int], Any] = lambda _: None) -> None:
    """`number` gives the row to blame for a position."""
    for name, column, limit in zip(names, degrees.T, (90, 360), strict=False):
        beyond = np.abs(column) > limit
        if beyond.any():
            cause = f"column {name!r} holds {column[beyond][0]:g}, which is beyond ±{limit}°"
            raise InputError(f"{cause}; give latitude, then longitude, in degrees", number(int(beyond.argmax())))


def _without_null_island(degrees: Floats) -> tuple[Floats, int]:
    """A receiver without a fix may write 0, 0. That is a blank, unless the other fixes are there too."""
    zeros = (degrees[:, 0] == 0) & (degrees[:, 1] == 0)
    if not zeros.any():
        return degrees, 0
    others = np.abs(degrees[~zeros]).max(axis=1)
    near = np.count_nonzero(others < NULL_ISLAND) > np.count_nonzero(others >= NULL_ISLAND)
    return (degrees, 0) if near else (np.where(zeros[:, None], np.nan, degrees), int(zeros.sum()))


def _unroll(
    names: tuple[str, ...], fixes: Places, read: Indices, log: Log, zeros: int
) -> tuple[Course, Floats, Floats]:
    """The course, and at each position the fix's east and north and the angle of east. Those `read` have a fix."""
    bounds = read.searchsorted(log.bounds)
    anchors = _anchors(fixes.at(read), bounds)
    if len(read) < len(log):
        latest = read.searchsorted(np.arange(len(log)), "right") - 1
        anchors = anchors.at(np.maximum(latest, bounds[log.series_at()]).clip(max=len(read) - 1))
    opening = anchors.at(log.bounds[:-1])
    ways = offset(opening, fixes.at(read[bounds[:-1].clip(max=len(read) - 1)]))[0]
    ways[np.diff(bounds) == 0] = np.nan  # a series without a fix is nowhere
    firsts = Ground(opening, -ways, np.zeros(len(ways)))
    course = Course(names, anchors, log.bounds, firsts, firsts, zeros)
    points, turns, readings = np.empty(len(log), complex), np.empty(len(log)), np.empty((len(log), 2))
    for rows, ground in course.grounds():
        points[rows], turns[rows] = ground.points, ground.turns
        readings.view(complex)[rows, 0] = ground.place(fixes.at(rows))
    return replace(course, lasts=Ground(anchors, points, turns).at(log.lasts)), readings, turns


def _anchors(fixes: Places, bounds: Indices) -> Places:
    """A point on the path near each fix. `bounds` divides them into series."""
    first, ends = (np.repeat(each, np.diff(bounds)) for each in (bounds[:-1], bounds[1:]))
    path = _without_strays(fixes, bounds)
    return Places(*_in_blocks(lambda rows: _steadied(path, rows.start, first[rows], ends[rows] - 1), len(first)))


def _without_strays(fixes: Places, bounds: Indices) -> Places:
    """The fixes, with each excursion that leaps far off and comes back put where it left from.

    The globe must not be rolled out to wild fixes, since going round any loop leaves it turned. The course is followed
    both ways from each series' longest stretch without a leap, so a few first or last fixes are an excursion too.
    """

    def apart(start: Any, end: Any) -> Floats:
        across = (fixes.longitude[end] - fixes.longitude[start] + np.pi) % (2 * np.pi) - np.pi
        return _RADIUS * (np.abs(fixes.latitude[end] - fixes.latitude[start]) + np.abs(across))

    count = len(fixes.latitude)
    if count < 2:
        return fixes
    (steps,) = _in_blocks(lambda rows: [apart(rows, slice(rows.start + 1, rows.stop + 1))], count - 1)
    usual = np.median(steps[:: len(steps) // 10_000 + 1])
    leaps = np.setdiff1d(np.flatnonzero(steps > max(_SHORTEST_LEAP, _LEAP_FACTOR * usual)) + 1, bounds)
    sources = np.arange(count)
    for series in np.unique(bounds.searchsorted(leaps, "right") - 1):
        start, stop = bounds[series : series + 2]
        edges = np.concatenate([[start], leaps[leaps.searchsorted(start) : leaps.searchsorted(stop)], [stop]])
        longest = int(np.diff(edges).argmax())
        firsts, lasts = edges[:-1], edges[1:] - 1
        for entries, exits in (firsts[longest:], lasts[longest:]), (lasts[longest::-1], firsts[longest::-1]):
            at = 0
            while at + 1 < len(entries):
                distances = apart(exits[at], entries[at + 1 : at + _MOST_LEAPS])
                returns = np.flatnonzero(distances < distances[0] / 2)
                back = at + 1 + returns[0] if len(returns) else at + 1
                if not len(returns) and abs(exits[-1] - exits[at]) <= _LONGEST_STRAY:
                    back = len(entries)
                low, high = sorted((exits[at], exits[back - 1]))
                sources[low : high + 1], at = exits[at], back
    return fixes.at(sources)


def _in_blocks(function: Callable[[slice], Any], count: int) -> Any:
    """The arrays that a function gives for so many rows, in blocks that stay in the cache and share the cores."""
    blocks = [slice(start, min(start + _BLOCK, count)) for start in range(0, count, _BLOCK)]
    return tuple(map(np.concatenate, zip(*tasks.in_parallel(function, blocks), strict=True)))


def _completed(degrees: Floats, halves: Indices, series: Indices) -> tuple[Floats, Floats]:
    """Guess the other coordinate of rows that have one, and say by how many metres each guess may be off."""
    degrees, doubts = degrees.copy(), np.zeros(len(halves))
    for column in degrees.T:
        known, lacking = np.flatnonzero(~np.isnan(column)), np.isnan(column[halves])
        rows = halves[lacking]
        if len(known) and len(rows):
            around = known[(known.searchsorted(rows) - np.array([[1], [0]])).clip(0, len(known) - 1)]
            before, after = np.where(series[around] == series[rows], column[around], np.nan)
            column[rows] = np.where(np.isnan(before), after, before)
            within = np.diff(series[known]) == 0
            pace = _metres_apart(np.diff(column[known])[within]).sum() / max(np.diff(known)[within].sum(), 1)
            beyond_the_ends = pace * np.abs(rows - np.where(np.isnan(before), around[1], around[0]))
            doubts[lacking] = np.where(
                np.isnan(after - before) | (around[0] == around[1]), beyond_the_ends, _metres_apart(after - before)
            )
    return degrees, doubts


def _metres_apart(degrees: Floats) -> Floats:
    """At most."""
    return np.radians(np.abs((degrees + 180) % 360 - 180)) * _RADIUS


def looks_like_degrees(log: Log) -> tuple[str, ...]:
    """The measured columns that seem to be latitude and longitude, if there are both."""
    found = []
    for pattern, limit in (LATITUDE, 90), (LONGITUDE, 360):
        named = [(i, name) for i, name in enumerate(log.labels.measures or ()) if is_named(pattern, name)]
        found += [name for i, name in named[:1] if not (np.abs(log.readings.column(i)) > limit).any()]
    return tuple(found) if len(found) == 2 else ()


def _steadied(fixes: Places, at: int, first: Indices, last: Indices) -> Places:
    """The median of the five fixes around each one from `at` on, so that the globe is not rolled out to a wild fix."""
    start = np.maximum(np.minimum(np.arange(at, at + len(first)) - 2, last - 4), first)
    least = max(at - 4, 0)
    fixes = fixes.at(slice(least, at + len(first) + 4))
    level = np.cos(fixes.latitude)
    normals = np.array([level * np.cos(fixes.longitude), level * np.sin(fixes.longitude), np.sin(fixes.latitude)])
    a, b, c, d, e = (normals.take(np.minimum(start + k, last) - least, axis=1) for k in range(5))
    low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    x, y, z = e.clip(np.minimum(low, high), np.maximum(low, high))
    return Places(np.arctan2(z, np.sqrt(x * x + y * y)), np.arctan2(y, x))


def _radii(sine: Floats) -> tuple[Floats, Floats]:
    """The metres in a radian of arc to the east and to the north, from the sine of the latitude."""
    squeeze = 1 - _ECCENTRICITY_SQUARED * sine * sine
    across = _RADIUS / np.sqrt(squeeze)
    return across, across * (1 - _ECCENTRICITY_SQUARED) / squeeze


def offset(start: Places, end: Places) -> tuple[Complexes, Floats]:
    """The shortest way, in metres east and north at its start, and how far true east turns along it.

    These are Gauss's mid-latitude formulas, which are exact on a sphere and keep their digits over short steps.
    """
    across = ((end.longitude - start.longitude + np.pi) % (2 * np.pi) - np.pi) / 2
    up, middle = (end.latitude - start.latitude) / 2, (end.latitude + start.latitude) / 2
    sine, cosine, height = np.sin(across), np.cos(across), np.sin(middle)
    east, north = sine * np.cos(middle), cosine * np.sin(up)
    half_turn, half_chord = np.arctan2(sine * height, cosine * np.cos(up)), np.sqrt(east**2 + north**2).clip(1e-150, 1)
    radii = _radii(height)
    way = (east * radii[0] + 1j * north * radii[1]) * (2 * np.arcsin(half_chord) / half_chord)
    return way * np.exp(1j * half_turn), 2 * half_turn


def _step(start: Places, way: Complexes) -> Places:
    """Where a great circle leads."""
    sine, cosine = np.sin(start.latitude), np.cos(start.latitude)
    radii = _radii(sine)
    east, north = way.real / radii[0], way.imag / radii[1]
    arc = np.sqrt(east**2 + north**2).clip(1e-150)
    shrink, level = np.sin(arc) / arc, np.cos(arc)
    east, north = east * shrink, north * shrink
    outward, height = level * cosine - north * sine, level * sine + north * cosine
    return Places(np.arctan2(height, np.sqrt(outward**2 + east**2)), start.longitude + np.arctan2(east, outward))
