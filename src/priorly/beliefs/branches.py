"""A function of one variable, cut into the stretches on which it never turns back."""

import math
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from priorly.beliefs.belief import Curve
from priorly.beliefs.continuous import Continuous
from priorly.frames.arrays import Floats, Indices
from priorly.statistics.searching import boundary, secant, summit

_MOST_POINTS, _NEGLIGIBLE = 60_000, 1e-12


class Crossings(NamedTuple):
    """Where branches pass given levels: each lies between two neighbouring floats."""

    level: Indices
    branch: Indices
    before: Floats
    after: Floats
    rise: Floats  # of the function over the grid's step around it
    step: Floats


class Branches:
    """The monotonic stretches of g over a belief. Flat parts and jumps along the way need no cut of their own."""

    def __init__(self, g: Curve, base: Continuous) -> None:
        self._g, self._base = g, base
        with np.errstate(all="ignore"):
            x, y, self.unresolved = self._sampled()
            x, y = self._adding(x, y, self._edges_of_definition(x, y))
            x, y = self._adding(x, y, self._turning_points(x, y))
            self.grid, self.values = x, y
            undefined, turns = np.isnan(y), _turns(y)[0]
            cuts = np.union1d(turns, np.flatnonzero(undefined[1:] != undefined[:-1])[:, None] + [0, 1])
            spans = [(a, b) for a, b in pairwise(np.union1d(cuts, [0, len(x) - 1])) if not undefined[a : b + 1].any()]
            self._signs = np.array([-1.0 if y[b] < y[a] else 1.0 for a, b in spans])
            # Each branch's values are turned to rise, and evened out where rounding made them dip.
            tables = [np.maximum.accumulate(s * y[a : b + 1]) for (a, b), s in zip(spans, self._signs, strict=True)]
            self._least, self._most = np.array([(table[0], table[-1]) for table in tables]).reshape(-1, 2).T
            self._keys = _paired(np.repeat(range(len(spans)), [*map(len, tables)]), np.concatenate([[], *tables]))
            self._places = np.concatenate([np.arange(0), *(np.arange(a, b + 1) for a, b in spans)])
            ends = np.concatenate([[-math.inf], x[1:-1], [math.inf]])
            self.lows, self.highs = ends[np.array(spans, np.intp).reshape(-1, 2).T]
            self.mass = float(base._between(self.lows, self.highs).sum())
            flat = np.flatnonzero(y[1:] == y[:-1])
            self.flats = np.unique(y[flat[base._between(x[flat], x[flat + 1]) > _NEGLIGIBLE]])

    @property
    def rising(self) -> bool | None:
        """Whether g rises or falls throughout, or None if it does neither."""
        whole = len(self._signs) == 1 and not len(self.flats) and self.mass > 1 - _NEGLIGIBLE
        return bool(self._signs[0] > 0) if whole else None

    def _sampled(self) -> tuple[Floats, Floats, float]:
        """A grid that follows every turn of g that has any probability, or else the probability of those it misses."""
        scores = np.concatenate([np.linspace(-37, 37, 741), scipy.special.ndtri((np.arange(2039) + 0.5) / 2039)])
        x = np.concatenate([self._base.at_scores(scores), self._base.landmarks])
        x = np.unique(x[np.isfinite(x)])
        ends = np.array([end for end in self._base.support if math.isfinite(end)])
        x = np.union1d(x, ends[np.isfinite(self._g(ends))])
        x = np.union1d(x, [0.0] * bool(x[0] < 0 < x[-1]))  # where poles and kinks usually are
        y = self._g(x)
        while True:
            # Turns that come close together may have others between them. A jump or a pole makes just two.
            turns = _turns(y)[0]
            crowded = turns[:-2][turns[2:] - turns[:-2] < 12]
            steps = np.unique((crowded[:, None] + np.arange(-2, 14)).clip(0, len(x) - 2))
            masses = self._base._between(x[steps], x[steps + 1])
            steps = steps[masses > _NEGLIGIBLE]
            if len(steps) == 0 or len(x) + 2 * len(steps) > _MOST_POINTS:
                return x, y, float(masses.sum())
            count = len(x)
            x, y = self._adding(x, y, (x[steps] + np.diff(x)[steps] * np.array([[0.31], [0.67]])).ravel())
            if len(x) == count:
                return x, y, float(masses.sum())

    def _adding(self, x: Floats, y: Floats, more: Floats) -> tuple[Floats, Floats]:
        x, firsts = np.unique(np.concatenate([x, more]), return_index=True)
        return x, np.concatenate([y, self._g(more)])[firsts]

    def _at(self, x: Floats) -> Floats:
        return self._g(x.ravel()).reshape(x.shape)

    def _edges_of_definition(self, x: Floats, y: Floats) -> Floats:
        undefined = np.isnan(y)
        at = np.flatnonzero(undefined[1:] != undefined[:-1])
        return np.concatenate(boundary(lambda tries: np.isnan(self._at(tries)) == undefined[at + 1], x[at], x[at + 1]))

    def _turning_points(self, x: Floats, y: Floats) -> Floats:
        turns, firsts, signs = _turns(y)
        return summit(lambda tries: signs * self._at(tries), x[firsts], x[turns + 1])

    def _past(self, levels: Floats, ends: Floats, reaching: bool) -> Any:
        """As (branches, levels): whether the level lies further along the branch than this end of it."""
        signs, ends = self._signs[:, None], ends[:, None]
        return np.where((signs > 0) != reaching, signs * levels >= ends, signs * levels > ends)

    def crossings(self, levels: Floats, reaching: bool) -> Crossings:
        """Where each branch goes above each level, or if `reaching` gets to it, or does the reverse."""
        within = self._past(levels, self._least, reaching) & ~self._past(levels, self._most, reaching)
        branch, level = np.nonzero(within)
        wanted, signs = levels[level], self._signs[branch]
        turned = np.where((signs > 0) != reaching, np.nextafter(signs * wanted, math.inf), signs * wanted)
        at = self._places[np.searchsorted(self._keys, _paired(branch, turned))]
        before, after = self._located(wanted, at, signs > 0, np.greater_equal if reaching else np.greater)
        rise, step = np.abs(self.values[at] - self.values[at - 1]), self.grid[at] - self.grid[at - 1]
        return Crossings(level, branch, before, after, rise, step)

    def _located(self, wanted: Floats, at: Indices, rising: Any, above: Any) -> tuple[Floats, Floats]:
        """The neighbouring floats, between grid points `at` - 1 and `at`, between which g passes each wanted level."""

        def passed(levels: Floats, upwards: Any, tries: Floats) -> Any:
            return above(self._at(tries), levels) == upwards

        low, high, heights = self.grid[at - 1], self.grid[at], self.values[[at - 1, at]] - wanted
        guess = secant(lambda x: self._g(x) - wanted, low, high, *heights)
        blur = 4e-16 * (np.abs(guess) + np.abs(wanted * (high - low) / (heights[1] - heights[0])))
        before, after = np.fmax(guess - blur, low), np.fmin(guess + blur, high)
        far = passed(wanted, rising, before) | ~passed(wanted, rising, after) | ~(blur < 1e-14 * np.abs(guess))
        before[far], after[far] = low[far], high[far]
        for among in far, ~far:  # apart, since a search lasts as long as its widest bracket
            test = partial(passed, wanted[among], rising[among])
            before[among], after[among] = boundary(test, before[among], after[among])
        return before, after

    def _cuts(self, levels: Floats, reaching: bool = False) -> Floats:
        """As (levels, branches): the x on whose one side the branch is at or under the level."""
        cuts: Any = np.where(self._past(levels, self._least, reaching).T, self.highs, self.lows)
        found = self.crossings(levels, reaching)
        cuts[found.level, found.branch] = found.before
        return cuts

    def between(self, above: Floats, below: Floats, closed: bool = False) -> Floats:
        """P(above < g(X) <= below), or if `closed` with the lower end included too."""
        start = np.where(
            above[:, None] == -math.inf, np.where(self._signs > 0, self.lows, self.highs), self._cuts(above, closed)
        )
        stop = self._cuts(below)
        low, high = np.minimum(start, stop), np.maximum(start, stop)
        masses = np.zeros(low.shape)
        masses[low < high] = self._base._between(low[low < high], high[low < high])
        return np.minimum(masses.sum(axis=1) / self.mass, 1)


def _paired(branches: Any, values: Floats) -> Any:
    """Keys that sort by branch and then by value, as complex numbers do."""
    return np.column_stack([branches, values]).view(complex)[:, 0]


def _turns(y: Floats) -> tuple[Indices, Indices, Floats]:
    """Where values start to move the other way, where they last moved before that, and which way that was."""
    change = np.diff(y)
    moved = np.flatnonzero((np.abs(change) > 1e-15 * np.abs(y[1:])) | np.isinf(change))
    signs, gaps = np.sign(change[moved]), np.cumsum(np.isnan(y))[moved]
    at = np.flatnonzero((signs[1:] != signs[:-1]) & (gaps[1:] == gaps[:-1]))
    return moved[at + 1], moved[at], signs[at]
