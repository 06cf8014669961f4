"""Values with their counts, and the sums over them that the families need."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from priorly.formulas.broadcast import BLOCK
from priorly.frames.arrays import Floats
from priorly.statistics.moments import Moments, moments


class Tally(NamedTuple):
    """Values, each taken so many times, or else once."""

    values: Floats
    counts: Floats | None = None

    @property
    def size(self) -> float:
        return len(self.values) if self.counts is None else float(self.counts.sum())

    def at(self, rows: Any) -> Self:
        return type(self)(self.values[rows], None if self.counts is None else self.counts[rows])

    def blocks(self) -> list[Self]:
        if len(self.values) <= BLOCK:
            return [self]
        return [self.at(slice(start, start + BLOCK)) for start in range(0, len(self.values), BLOCK)]

    def add_up(self, terms: Any) -> float:
        """The sum of a term for each value, or of one term for all."""
        if not isinstance(terms, np.ndarray):
            return float(terms * self.size)
        return float(np.add.reduce(terms) if self.counts is None else self.counts @ terms)

    def total(self, function: Callable[[Floats], Any]) -> float:
        return sum(block.add_up(function(block.values)) for block in self.blocks()) if len(self.values) else 0.0

    def distinct(self) -> Self:
        values, which = np.unique(self.values, return_inverse=True)
        return type(self)(values, np.bincount(which, self.counts).astype(float))


NOTHING = Tally(np.zeros(0))


class Sums:
    """A tally's sufficient statistics, each taken at most once, and only if a family asks for it."""

    def __init__(self, tally: Tally, summary: Moments) -> None:
        self.tally, self.moments = tally, summary

    def _mean(self, function: Callable[[Floats], Floats]) -> float:
        return self.tally.total(function) / self.moments.total

    @cached_property
    def mean_log(self) -> float:
        return self._mean(np.log)

    @cached_property
    def mean_log_of_rest(self) -> float:
        return self._mean(lambda x: np.log1p(-x))

    @property
    def _narrow(self) -> bool:
        """Whether the values are so close together that their logarithms would lose their differences."""
        return bool(self.moments.cov < (0.01 * self.moments.mean) ** 2)

    @cached_property
    def log_gap(self) -> float:
        """The logarithm of the mean less the mean logarithm."""
        mean = self.moments.mean
        if self._narrow:
            return self._mean(lambda x: (x - mean) / mean - np.log1p((x - mean) / mean))
        return math.log(mean) - self.mean_log

    @cached_property
    def of_logs(self) -> Moments:
        (values, counts), unit = self.tally, self.moments.mean if self._narrow else 1.0
        found = moments(np.log(values / unit if self._narrow else values), counts)
        return found._replace(mean=found.mean + math.log(unit))
