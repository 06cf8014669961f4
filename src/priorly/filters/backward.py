"""The particle smoother: paths drawn backwards through the filter's clouds.

A path goes to its particle's parent, unless one Metropolis step prefers another particle of the earlier cloud (Bunch
and Godsill). That keeps the paths apart at a cost in proportion to their number. Where the transition has too little
noise for it, they would still merge into one, so they give way in time to paths that set out from a nearer row.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from priorly import tasks
from priorly.errors import InputError
from priorly.filters.cloud import Cloud, Weighed
from priorly.filters.forms import nearest_turn
from priorly.formulas.routines import Routine
from priorly.frames.arrays import Floats, Indices
from priorly.frames.logs import Log
from priorly.kernels.links import INTERVAL

_HELD_NUMBERS = 1 << 23  # of clouds at a time; a longer series is filtered again, a stretch at a time


class Smoother:
    """For the series that `cloud` is about to filter, at the positions from `start` up to `stop`."""

    def __init__(self, cloud: Cloud, start: int, stop: int) -> None:
        self._cloud, self._start, self._stop = cloud, start, stop
        self._length = max(_HELD_NUMBERS // cloud.now.array.size, math.isqrt(stop - start), 1)
        self._marks = [cloud.kept()]  # the cloud before each stretch
        self._stretch: list[tuple[Weighed, Indices]] = []  # the cloud and its parents after each row
        self._rng = np.random.default_rng([cloud.key, 0, 2])
        self._fewest = min(max(cloud.count / 400, 10), 50, cloud.count / 8)
        self._density: Routine | None = None
        with suppress(InputError):  # without a density, the paths can only follow their parents
            self._density = cloud.wiring.laws[0].density()

    def note(self) -> None:
        """Keep what is needed of the row that the cloud has just taken."""
        if len(self._stretch) == self._length:
            self._marks.append(self._stretch[-1][0])
            self._stretch = []
        self._stretch.append((self._cloud.kept(), self._cloud.parents))

    def _backwards(self, log: Log, origins: Floats, steps: Callable[[int, int], Iterator[int]]) -> Iterator[Any]:
        """For each row from the last: its number, shared inputs and cloud, the parents, and the cloud before."""
        cloud = self._cloud
        for first in range(self._start, self._stop, self._length)[::-1]:
            mark, stop = self._marks.pop(), min(first + self._length, self._stop)
            if not self._stretch:
                cloud.now = mark._replace(array=mark.array.copy())
                self._stretch = [(cloud.kept(), cloud.parents) for _ in steps(first, stop)]
            shared = cloud.wiring.shared(log, first, stop, origins)
            for position in range(stop - 1, first - 1, -1):
                now, parents = self._stretch.pop()
                earlier = self._stretch[-1][0] if self._stretch else mark
                yield log.numbers(position), shared[position - first], now, parents, earlier

    def run(
        self, log: Log, origins: Floats, rows: Mapping[str, Any], steps: Callable[[int, int], Iterator[int]]
    ) -> None:
        """Write the smoothed beliefs in `rows`. `steps` takes the cloud through the rows at some positions."""
        count, shortened = self._cloud.count, False
        paths = [self._cloud.chosen(count)]  # the places of those in use, and of any that wait to relieve them
        for row, shared, now, parents, earlier in self._backwards(log, origins, steps):
            size = _effective_size(paths[0])
            if size < 2 * self._fewest and len(paths) == 1:
                paths.append(self._cloud.chosen(count, now))
            if size < self._fewest and _effective_size(paths[1]) > 1.5 * size:
                paths, shortened = paths[1:], True
            self._write(now.array[:-2].take(paths[0], axis=1), rows, row)
            rows["shortened"][row] = shortened
            if shared[INTERVAL] > 0:
                others = self._cloud.chosen(count, earlier)
                paths = [self._step_back(each, shared, now, parents, earlier, others) for each in paths]
            tasks.advance(1)

    def _step_back(
        self, paths: Indices, shared: Floats, now: Weighed, parents: Indices, earlier: Weighed, others: Indices
    ) -> Indices:
        own = parents[paths] if len(parents) else paths
        if self._density is None:
            return own
        states, proposed = len(now.mean), others[self._rng.integers(len(others), size=len(paths))]
        points, logs = np.empty((2 * states, len(paths))), []
        now.array[:-2].take(paths, axis=1, out=points[states:], mode="clip")
        for places in own, proposed:
            earlier.array[:-2].take(places, axis=1, out=points[:states], mode="clip")
            logs.append(self._density(points, shared)[0])
        return np.where(logs[1] + self._rng.standard_exponential(len(paths)) > logs[0], proposed, own)

    def _write(self, values: Floats, rows: Mapping[str, Any], row: int) -> None:
        stored = rows["cloud"].shape[2]
        rows["cloud"][row] = values[:, np.arange(stored) * values.shape[1] // stored]
        for index in np.flatnonzero(angles := self._cloud.wiring.state_angles):
            some = rows["cloud"][row, index]
            values[index] = nearest_turn(values[index], math.atan2(np.sin(some).sum(), np.cos(some).sum()))
        mean = values.mean(axis=1)
        values -= mean[:, None]
        rows["mean"][row] = np.where(angles, nearest_turn(mean, 0.0), mean)
        rows["cov"][row] = np.einsum("ik,jk", values, values) / values.shape[1]


def _effective_size(paths: Indices) -> float:
    counts = np.bincount(paths)
    return len(paths) ** 2 / float(counts @ counts)
