"""Which readings a family allows, and a few stand-ins that give it the same likelihood as all of them.

Two values with the readings' sufficient statistics, each counted n/2 times, do for a normal, a gamma or a beta what
the readings do. So each family's own log density serves for every fit, at a cost that does not grow with n.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from priorly.beliefs.counts import Count
from priorly.beliefs.families import Beta, Exponential, Gamma, LogNormal, Uniform, Weibull
from priorly.beliefs.normal import Normal
from priorly.fitting.families.readings import Readings, Tally
from priorly.statistics.moments import Moments, moments

_OPEN_ENDED = Beta, Gamma, LogNormal, Weibull  # the density at an end is 0 or infinite, so a reading there is no use


def check_support(family: Any, support: tuple[float, float], readings: Readings) -> None:
    """Raise at the first reading that no member of the family could give."""
    (low, high), exact, open_ended = support, readings.exact.values, family in _OPEN_ENDED
    if (low, high) == (-math.inf, math.inf):
        return

    def outside(values: Any) -> Any:
        return (values <= low) | (values >= high) if open_ended else (values < low) | (values > high)

    counting = issubclass(family, Count)
    sound = not len(exact) or not (outside(exact.min()) or (high < math.inf and outside(exact.max())))
    if sound and not readings.censored and not (counting and (np.floor(exact) != exact).any()):
        return
    values, _, sides = readings.rows
    sides = 0 if sides is None else sides
    ends = (
        f"between {low:g} and {high:g}"
        if high < math.inf
        else f"above {low:g}"
        if open_ended
        else f"of {low:g} or more"
    )
    cause = f"but {family.__name__} gives only {'whole ' * counting}numbers {ends}"
    if open_ended and (values == low).any():
        cause += "; give a reading below a limit of detection as that limit, and mark it as left-censored"
    readings.refuse((sides == 0) & (outside(values) | (counting & (np.floor(values) != values))), cause)
    readings.refuse((sides < 0) & (values <= low), f"as a limit that the reading was below, {cause}")
    readings.refuse((sides > 0) & (values >= high), f"as a limit that the reading was above, {cause}")


def log_moments(tally: Tally, mean: float) -> Moments:
    """Those of log(value / mean), which keep their digits where the values are all close to their mean."""
    return moments(np.log(tally.values / mean), tally.counts)


def log_gap(tally: Tally, summary: Moments) -> float:
    """The logarithm of the mean less the mean logarithm."""
    mean = summary.mean
    if summary.cov > (0.01 * mean) ** 2:
        return -tally.total(lambda x: np.log(x / mean)) / summary.total
    return tally.total(lambda x: (x - mean) / mean - np.log1p((x - mean) / mean)) / summary.total


def _pair(first: float, second: float, total: float) -> Tally:
    return Tally(np.array([first, second]), np.array([total / 2, total / 2]))


def _normal(tally: Tally, summary: Moments) -> Tally:
    sd = math.sqrt(max(summary.cov, 0))
    return _pair(summary.mean - sd, summary.mean + sd, summary.total)


def _log_normal(tally: Tally, summary: Moments) -> Tally:
    logs = _normal(tally, log_moments(tally, summary.mean))
    return Tally(summary.mean * np.exp(logs.values), logs.counts)


def _gamma(tally: Tally, summary: Moments) -> Tally:
    gap = max(log_gap(tally, summary), 0)
    larger = 1 + math.sqrt(-math.expm1(-2 * gap))
    smaller = summary.mean * math.exp(-2 * gap) / larger
    return _pair(smaller, summary.mean * larger, summary.total) if smaller > 1e-200 else _own(tally, summary)


def _beta(tally: Tally, summary: Moments) -> Tally:
    near, far = (math.exp(tally.total(log) / summary.total) for log in (np.log, lambda x: np.log1p(-x)))
    if min(near, far, 1 - near - far) < 1e-3:  # the two would round too coarsely
        return _own(tally, summary)
    larger = (1 + near**2 - far**2 + math.sqrt((1 - (near + far) ** 2) * (1 - (near - far) ** 2))) / 2
    return _pair(near**2 / larger, larger, summary.total)


def _own(tally: Tally, summary: Moments) -> Tally:
    """A copy that the caller cannot change."""
    return Tally(tally.values.copy(), None if tally.counts is None else tally.counts.copy())


def _counted(tally: Tally, summary: Moments) -> Tally:
    low, high = tally.values.min(), tally.values.max()
    if high - low > 4 * len(tally.values):
        return tally.distinct()
    counts = np.bincount((tally.values - low).astype(np.intp), tally.counts)
    return Tally(low + np.flatnonzero(counts), counts[counts > 0].astype(float))


_STAND_INS: dict[type, Callable[[Tally, Moments], Tally]] = {
    Normal: _normal,
    LogNormal: _log_normal,
    Gamma: _gamma,
    Beta: _beta,
    Exponential: lambda tally, summary: _pair(summary.mean, summary.mean, summary.total),
    Uniform: lambda tally, summary: _pair(tally.values.min(), tally.values.max(), summary.total),
}


def condensed(family: type, readings: Readings) -> Tally:
    """What stands in for the readings that are not censored."""
    if not len(readings.exact.values):
        return readings.exact
    counting = issubclass(family, Count) or readings.outcomes is not None
    return _STAND_INS.get(family, _counted if counting else _own)(readings.exact, readings.moments)
