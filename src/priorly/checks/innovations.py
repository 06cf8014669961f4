"""Whether a filter's standardised innovations look like the independent standard normals that its model promises.

A fault is reported only if it is both beyond chance and large enough to matter to the error bars.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from priorly.aliases import Floats, Indices
from priorly.statistics.serial import plain_memory
from priorly.statistics.tails import chi2_quantile, chi2_tail, normal_size

FALSE_ALARMS = 2e-4  # for each kind of fault, over all of a track's columns
SPREAD_FACTOR = 1.15
CORRELATION = 0.1


def judge_column(
    name: str, innovations: Floats, readings: Floats, series: Indices | None, columns: int, gate: float | None
) -> Iterator[str]:
    """Concerns about one of `columns` measured columns. Rows are in order of time, and NaN where none was taken."""
    if (blank := np.isnan(innovations)).any():
        first = int(blank.argmin())
        kept = ~blank if blank[first:].any() else slice(first, None)  # a diffuse start's blanks need no copy
        innovations, readings, series = innovations[kept], readings[kept], None if series is None else series[kept]
    if (count := len(innovations)) == 0:
        return
    chance = FALSE_ALARMS / columns
    if jumps_by_turns(innovations, readings):
        yield f"{name} jumps by about 2π, as an angle does when it wraps. Unwrap it first, with numpy.unwrap."
    usual = max(1.0, float(np.median(np.abs(innovations[:: count // 5000 + 1]))) / normal_size(0.5))
    edge = usual * max(5.0, normal_size(chance / count))
    wild = (innovations > edge) | (innovations < -edge)
    if gate is None and 0 < wild.sum() <= max(1, count / 20):
        yield (
            f"{wild.sum():,} of {count:,} readings of {name} lie far from their prediction, by up to "
            f"{np.abs(innovations[wild]).max():.3g} sd, and pull the estimate with them. If they are glitches, set a "
            "gate, such as 0.999. If they are real jumps, raise the process noise."
        )
        innovations, series = innovations[~wild], None if series is None else series[~wild]
    if len(innovations):
        expected = 1.0 if gate is None else _variance_within(gate, columns)
        memory = plain_memory(innovations, series, chance, CORRELATION)
        # Errors that persist make the innovations small, although they make the error bars too narrow.
        yield from _judge_spread(name, innovations, chance, expected, excuse_small=memory is not None and memory[1] > 0)
        if memory:
            yield _describe_memory(name, *memory)


def judge_rejections(rejected: NDArray[np.bool_], gate: float) -> Iterator[str]:
    """Concerns about the gate. `rejected` has the rows that held a reading, in order of time."""
    rows, count = len(rejected), int(rejected.sum())
    expected = rows * (1 - gate)
    if count > 2 * expected + rows / 40 and _poisson_tail(count, expected) < FALSE_ALARMS:
        yield (
            f"The gate rejected {count:,} of {rows:,} readings, where chance explains {expected:.2g}. Unless the "
            "sensor fails that often, the noise is too low or the model cannot follow the motion: raise the noise, or "
            "widen the gate."
        )
    if count:
        edges = np.flatnonzero(np.diff(rejected, prepend=False, append=False))
        longest = int((edges[1::2] - edges[::2]).max())
        if longest >= 5 and rows * (1 - gate) ** longest < FALSE_ALARMS:
            yield (
                f"The gate rejected {longest:,} readings in a row, so the filter may have lost the track there. Look "
                "for a real jump or a bad first reading, and raise the process noise or drop the gate."
            )


def _poisson_tail(count: int, rate: float) -> float:
    """A close upper bound on P(X >= count), for a count well above the rate."""
    return math.exp(count * math.log(rate) - rate - math.lgamma(count + 1)) / (1 - rate / (count + 1))


def _variance_within(gate: float, columns: int) -> float:
    """The variance of a standard normal component, given that its row passed the gate."""
    return (1 - chi2_tail(chi2_quantile(gate, columns), columns + 2)) / gate


def jumps_by_turns(innovations: Floats, readings: Floats) -> bool:
    """Whether readings that the model did not expect look like those of an angle that wraps."""
    if readings.min() < -1.2 * math.pi or readings.max() > 2.2 * math.pi or np.ptp(readings) > 2.4 * math.pi:
        return False
    return bool((np.abs(np.abs(np.diff(readings)[np.abs(innovations[1:]) > 4]) - 2 * math.pi) < 0.8).any())


def _judge_spread(name: str, innovations: Floats, chance: float, expected: float, excuse_small: bool) -> Iterator[str]:
    count = len(innovations)
    ratio = math.sqrt(float(innovations @ innovations) / count / expected)
    # The cube root of a mean square is very nearly normal (Wilson and Hilferty).
    score = (ratio ** (2 / 3) - 1 + 2 / (9 * count)) / math.sqrt(2 / (9 * count))
    if abs(score) > normal_size(chance) and (ratio > SPREAD_FACTOR or (ratio < 1 / SPREAD_FACTOR and not excuse_small)):
        bars, change = ("narrow", "raise") if ratio > 1 else ("wide", "lower")
        yield (
            f"The innovations of {name} are {ratio:.3g} times as large as the model expects, so the error bars are too "
            f"{bars}. Fit the noise, or {change} the sensor's or the process's."
        )


def _describe_memory(name: str, lag: int, correlation: float) -> str:
    found = f"The innovations of {name} are autocorrelated ({correlation:.2f} at lag {lag}), so the error bars"
    if correlation > 0:
        return (
            f"{found} are probably too narrow. Either the sensor's errors persist from one reading to the next, or the "
            "model lags the motion. Try a state for the sensor's drift, readings further apart, a model of higher "
            "order or more process noise."
        )
    return (
        f"{found} cannot be trusted. The estimate overshoots, or the readings oscillate. Try a model of lower order, "
        "more sensor noise, or states for the cycle."
    )
