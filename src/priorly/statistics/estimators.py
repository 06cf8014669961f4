"""The families' sufficient statistics of values with their counts, and the estimators that take an iteration."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple, Self

import numpy as np
import scipy

from priorly.aliases import Floats, Indices, Mask
from priorly.statistics.moments import ONES, SampleMoments, moments

_BLOCK = 1 << 13  # values at a time, whose temporaries stay in the cache
_SIDES: Final = "left", "right"
_NARROW = 1e-4  # a squared relative spread, below which the values' logarithms would lose their differences


@dataclass(eq=False)
class WeightedSample:
    """Values, each taken `counts` times, or else once. Each statistic is computed at most once, on demand."""

    values: Floats
    counts: Floats | None = None

    @cached_property
    def size(self) -> float:
        """The sum of the counts."""
        return len(self.values) if self.counts is None else float(self.counts.sum())

    @property
    def weights(self) -> Floats:
        """The counts, or else ones."""
        return np.ones(len(self.values)) if self.counts is None else self.counts

    def at(self, rows: slice | Indices | Mask) -> Self:
        return type(self)(self.values[rows], None if self.counts is None else self.counts[rows])

    def with_values(self, values: Floats) -> Self:
        """Other values, with the same counts."""
        return type(self)(values, self.counts)

    def pair(self, first: float, second: float) -> Self:
        """A sample of the same size, half of it at each of two values."""
        return type(self)(np.array([first, second]), np.full(2, self.size / 2))

    def distinct(self) -> Self:
        """The same sample, with each value listed once."""
        if not len(self.values):
            return type(self)(self.values, np.empty(0))
        values, which = np.unique(self.values, return_inverse=True, axis=0 if self.values.ndim > 1 else None)
        return type(self)(values, np.bincount(which.ravel(), self.counts).astype(float))

    def thinned(self, most: int = 2000) -> Self:
        """At `most` so many of the values, evenly spread."""
        return self.at(slice(None, None, len(self.values) // most + 1))

    def blocks(self) -> list[Self]:
        """The sample in parts that fit in the cache."""
        return [self.at(slice(start, start + _BLOCK)) for start in range(0, len(self.values), _BLOCK)]

    def add_up(self, terms: Floats | float) -> float:
        """The weighted sum of a term for each value, or of one term for all."""
        if not isinstance(terms, np.ndarray):
            return float(terms * self.size)
        return float(np.add.reduce(terms) if self.counts is None else self.counts @ terms)

    def total(self, function: Callable[[Floats], Floats]) -> float:
        """The weighted sum of a function of the values."""
        return sum(block.add_up(function(block.values)) for block in self.blocks())

    @cached_property
    def moments(self) -> SampleMoments:
        return moments(self.values, self.counts) if self.size else SampleMoments(0, math.nan, math.nan)

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least value and the greatest. Any NaN comes through."""
        return float(self.values.min(initial=math.inf)), float(self.values.max(initial=-math.inf))

    @cached_property
    def mean(self) -> float:
        """By a plain sum, which is accurate for values of one sign."""
        return self.add_up(self.values) / self.size

    def quantiles(self, levels: Sequence[float]) -> list[float]:
        """The least value that reaches each level, or if it does so exactly, the midpoint from it to the next."""
        if self.counts is None:
            return np.quantile(self.values, levels, method="averaged_inverted_cdf").tolist()
        order = np.argsort(self.values)
        reached = self.counts[order].cumsum()
        first, last = (np.searchsorted(reached[:-1], np.multiply(levels, reached[-1]), side) for side in _SIDES)
        return ((self.values[order[first]] + self.values[order[last]]) / 2).tolist()

    @cached_property
    def mean_logs(self) -> Floats:
        """The means of log(x) and of log(1 - x)."""
        return np.array([self.total(np.log), self.total(lambda x: np.log1p(-x))]) / self.size

    @cached_property
    def log_mean_ratio(self) -> float:
        """log(arithmetic mean / geometric mean)."""
        mean = self.mean
        ratio = math.log(mean) - self.total(np.log) / self.size
        if ratio > _NARROW / 2:
            return ratio
        return self.total(lambda x: (x - mean) / mean - np.log1p((x - mean) / mean)) / self.size

    @cached_property
    def log_moments(self) -> SampleMoments:
        """The moments of log(x). Values that are nearly alike are first divided by their geometric mean."""
        mean = mean_square = 0.0
        for start in range(0, len(self.values), len(ONES)):
            logs = np.log(self.values[start : start + len(ONES)])
            weighted = logs if self.counts is None else logs * self.counts[start : start + len(ONES)]
            mean += weighted.dot(ONES[: len(logs)]) / self.size
            mean_square += weighted.dot(logs) / self.size
        if mean_square - mean**2 > _NARROW * max(mean**2, 1):
            return SampleMoments(self.size, mean, mean_square - mean**2)
        unit = math.exp(mean)
        total, mean, var = moments(np.log(self.values / unit), self.counts)
        return SampleMoments(total, mean + math.log(unit), var)


EMPTY = WeightedSample(np.zeros(0))


_MOST_STEPS = 100
_SERIES_SHAPE = 300  # beyond it, log(shape) and digamma(shape) cancel


class PointEstimate(NamedTuple):
    """A value for each of a family's parameters, in order, the fixed ones too.

    With `cov`, the covariance of the free ones, they are the maximum itself. Without it they are a search's start.
    """

    values: list[float]
    cov: Floats | list[list[float]] | None = None
    uses_priors: bool = False  # it is the posterior mode


def gamma_mle(sample: WeightedSample) -> PointEstimate:
    """The shape a and the rate of a gamma distribution.

        log(a) - digamma(a) = s = log(arithmetic mean / geometric mean),    rate = a / mean

    The left side is nearly linear in 1 / a, so Newton's method runs on that, from an approximate root.
    Minka (2002), Estimating a Gamma distribution.
    """
    count, mean, s = sample.size, sample.mean, sample.log_mean_ratio
    shape = (3 - s + math.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
    for _ in range(_MOST_STEPS):
        reached, information = _log_minus_digamma(shape)
        shape, before = 1 / (1 / shape + (s - reached) / (shape * shape * information)), shape
        if abs(shape - before) < 1e-10 * shape:
            break
    rate, variance = shape / mean, 1 / (count * information)
    cov = [[variance, variance / mean], [variance / mean, variance / mean**2 + rate * rate / (count * shape)]]
    return PointEstimate([shape, rate], cov)


def _log_minus_digamma(shape: float) -> tuple[float, float]:
    """log(shape) - digamma(shape), and minus its derivative. The Hurwitz zeta(2, x) is the trigamma function."""
    if shape < _SERIES_SHAPE:
        return math.log(shape) - float(scipy.special.psi(shape)), float(scipy.special.zeta(2, shape)) - 1 / shape
    u = 1 / shape
    return u / 2 + u**2 / 12 - u**4 / 120, u**2 / 2 + u**3 / 6 - u**5 / 30


def beta_mle(sample: WeightedSample, start: Floats) -> PointEstimate:
    """The shapes a and b of a beta distribution, by Newton's method, in which no step more than halves a shape.

    digamma(a) - digamma(a + b) = mean of log(x),    digamma(b) - digamma(a + b) = mean of log(1 - x)
    """
    shapes = start
    for _ in range(_MOST_STEPS):
        gradient = sample.mean_logs - scipy.special.psi(shapes) + scipy.special.psi(shapes.sum())
        of_a, of_b, of_sum = scipy.special.zeta(2, [*shapes, shapes.sum()]).tolist()  # the trigamma function
        determinant = of_a * of_b - of_sum * (of_a + of_b)  # of the information
        if not determinant > 0:
            break
        inverse = np.array([[of_b - of_sum, of_sum], [of_sum, of_a - of_sum]]) / determinant
        step = inverse @ gradient
        shapes = shapes + step / max(1, *(-2 * step / shapes))
        if (np.abs(step) < 1e-7 * shapes).all():
            return PointEstimate(shapes.tolist(), inverse / sample.size)
    return PointEstimate(start.tolist())


def weibull_mle(failures: WeightedSample, survivors: WeightedSample, fixed_shape: float | None) -> PointEstimate:
    """The shape k and the scale of a Weibull distribution, from n failures and any right-censored survivors.

        scale^k = sum(x^k) / n,    1 / k + (the failures' mean of log x) = sum(x^k log x) / sum(x^k)

    The sums take in the survivors. Newton's method solves the second equation for log k.
    Cohen (1965), Maximum likelihood estimation in the Weibull distribution based on complete and on censored samples.
    """
    count = failures.size
    unit = max(failures.extremes[1], survivors.extremes[1])  # so that x^k cannot overflow
    logs, survivor_logs = (
        [block.with_values(np.log(block.values / unit)) for block in sample.blocks()]
        for sample in (failures, survivors.at(survivors.values > 0))
    )
    _, mean_log, var_log = _tilted_moments(logs, 0.0)
    shape = fixed_shape or 1.28 / max(math.sqrt(max(var_log, 0)), -mean_log / 20)  # the sd of log x is 1.28 / k
    for _ in range(_MOST_STEPS):
        total, tilted_mean, tilted_var = _tilted_moments(logs + survivor_logs, shape)
        scale = unit * (total / count) ** (1 / shape)
        scale_var = (scale / shape) ** 2 / count  # given the shape
        if fixed_shape:
            return PointEstimate([shape, scale], [[scale_var]])
        information = count * (tilted_var + 1 / shape**2)
        step = (1 / shape + mean_log - tilted_mean) * count / (information * shape)
        if abs(step) < 1e-6:
            slope = scale * (tilted_mean - math.log(total / count) / shape) / shape  # of the best scale by the shape
            cov = np.outer([1, slope], [1, slope]) / information + np.diag([0, scale_var])
            return PointEstimate([shape * (1 + step), scale + slope * shape * step], cov)
        shape *= math.exp(min(max(step, -1), 1))
    return PointEstimate([1.0, unit])


def _tilted_moments(logs: list[WeightedSample], shape: float) -> SampleMoments:
    """sum(x^k), and the mean and the variance of log x under the weights x^k."""
    total = first = second = 0.0
    for block in logs:
        weights = np.exp(shape * block.values) if shape else np.ones(len(block.values))
        weights = weights if block.counts is None else block.counts * weights
        total += float(np.add.reduce(weights))
        first += float(weights @ block.values)
        second += float((weights * block.values) @ block.values)
    return SampleMoments(total, first / total, second / total - (first / total) ** 2)
