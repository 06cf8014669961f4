"""Dependence between successive values."""

import math

import numpy as np
from numpy.typing import NDArray

from priorly.statistics.tails import normal_size

LAGS = 5


def autocorrelations(
    values: NDArray[np.float64], series: NDArray[np.int64] | None, lags: int
) -> list[tuple[float, int]]:
    """For lags 1, 2, ...: the correlation about zero of values that far apart in a series, and how many pairs."""
    power, found = float(values @ values) / len(values), []
    for lag in range(1, min(lags + 1, len(values))):
        early, late = values[:-lag], values[lag:]
        if series is not None:
            together = series[:-lag] == series[lag:]
            early, late = early[together], late[together]
        if len(early) and power > 0:
            found.append((float(early @ late) / len(early) / power, len(early)))
    return found


def plain_memory(
    values: NDArray[np.float64], series: NDArray[np.int64] | None, chance: float, least: float
) -> tuple[int, float] | None:
    """The first lag whose correlation about zero is above `least` and beyond `chance`, and that correlation."""
    size = normal_size(chance / LAGS)
    for lag, (correlation, pairs) in enumerate(autocorrelations(values, series, LAGS), 1):
        if abs(correlation) > max(least, size / math.sqrt(pairs)):
            return lag, correlation
    return None
