"""The particle smoother: paths drawn backwards through the filter's clouds.

A path goes to its particle's parent, unless one Metropolis step prefers another particle of the earlier cloud (Bunch
and Godsill). That keeps the paths apart at a cost in proportion to their number. Where the transition has too little
noise for it, they would still merge into one, so they give way in time to paths that set out from a nearer row:
once those say the same, or failing that when too few are left.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from priorly import tasks
from priorly.aliases import Floats, Indices
from priorly.errors import InputError
from priorly.filters.nonlinear.cloud import COLLAPSED, Cloud, Spread, Weighed
from priorly.filters.nonlinear.forms import nearest_turn
from priorly.filters.nonlinear.shared import SharedRows
from priorly.formulas.routines import Routine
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
        self._density: Routine | None = None
        with suppress(InputError):  # without a density, the paths can only follow their parents
            self._density = cloud.wiring.laws[0].density()

    def note(self) -> None:
        """Keep what is needed of the row that the cloud has just taken."""
        if len(self._stretch) == self._length:
            self._marks.append(self._stretch[-1][0])
            self._stretch = []
        self._stretch.append((self._cloud.kept(), self._cloud.parents))

    def _backwards(self, log_rows: SharedRows, spread: Spread) -> Iterator[Any]:
        """For each row from the last: its number, shared inputs and cloud, the parents, and the cloud before."""
        cloud = self._cloud
        for first in range(self._start, self._stop, self._length)[::-1]:
            mark, stop = self._marks.pop(), min(first + self._length, self._stop)
            if not self._stretch:
                cloud.resume(mark)
                self._stretch = [(cloud.kept(), cloud.parents) for _ in cloud.steps(log_rows, first, stop, spread)]
            shared = log_rows.between(first, stop)
            for position in range(stop - 1, first - 1, -1):
                now, parents = self._stretch.pop()
                earlier = self._stretch[-1][0] if self._stretch else mark
                yield log_rows.log.numbers(position), shared[position - first], now, parents, earlier

    def run(self, log_rows: SharedRows, rows: Mapping[str, Any], spread: Spread) -> None:
        """Write the smoothed beliefs in `rows`."""
        count = self._cloud.count
        paths = [self._cloud.chosen(count)]  # the places of those in use, and of any that wait to relieve them
        for row, shared, now, parents, earlier in self._backwards(log_rows, spread):
            paths, agreed = self._relieved(paths, now)
            self._write(self._values(now, paths[0]), rows, row)
            rows["shortened"][row] = not agreed
            if shared[INTERVAL] > 0:
                others = self._cloud.chosen(count, earlier)
                paths = [self._step_back(each, shared, now, parents, earlier, others) for each in paths]
            tasks.advance(1)

    def _relieved(self, paths: list[Indices], now: Weighed) -> tuple[list[Indices], bool]:
        """The sets of paths to go on with, oldest first, and whether nothing was lost by giving one up."""
        count, sizes = self._cloud.count, [_effective_size(each) for each in paths]
        few = math.sqrt(count)
        paths = [paths[0], *(each for each, size in zip(paths[1:], sizes[1:], strict=True) if size >= few)]
        if sizes[-1] < 3 * few and len(paths) < 3:
            paths.append(self._cloud.chosen(count, now))
        if sizes[0] < few and _effective_size(paths[1]) > 1.2 * sizes[0]:
            agreed = _agree(self._values(now, paths[0]), self._values(now, paths[1]), sizes[0])
            if agreed or sizes[0] < min(COLLAPSED, count / 8):
                return paths[1:], agreed
        return paths, True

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

    def _values(self, now: Weighed, paths: Indices) -> Floats:
        """(states, paths), with the values of each angle turned to lie together."""
        values = now.array[:-2].take(paths, axis=1)
        for index in np.flatnonzero(self._cloud.wiring.state_angles):
            some = values[index, :: len(paths) // 256 + 1]
            centre = nearest_turn(math.atan2(np.sin(some).sum(), np.cos(some).sum()), now.mean[index])
            values[index] = nearest_turn(values[index], centre)
        return values

    def _write(self, values: Floats, rows: Mapping[str, Any], row: int) -> None:
        angles, stored = self._cloud.wiring.state_angles, rows["cloud"].shape[2]
        rows["cloud"][row] = cloud = values[:, np.arange(stored) * values.shape[1] // stored]
        rows["cloud"][row, angles] = nearest_turn(cloud[angles], 0.0)
        mean = values.mean(axis=1)
        values -= mean[:, None]
        rows["mean"][row] = np.where(angles, nearest_turn(mean, 0.0), mean)
        rows["cov"][row] = np.einsum("ik,jk", values, values) / values.shape[1]


def _agree(old: Floats, new: Floats, size: float) -> bool:
    """Whether the new paths say what the old ones do, as far as paths that are worth `size` can tell."""
    slack = 4 / math.sqrt(size) * (sd := new.std(axis=1))
    return bool((np.abs(old.mean(axis=1) - new.mean(axis=1)) <= slack).all() and (sd - old.std(axis=1) <= slack).all())


def _effective_size(paths: Indices) -> float:
    counts = np.bincount(paths)
    return len(paths) ** 2 / float(counts @ counts)
