"""Dependence between successive values."""

import numpy as np
from numpy.typing import NDArray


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
