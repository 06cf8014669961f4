"""The mean and covariance of many readings, in one accurate pass."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorly import tasks

Floats = NDArray[np.float64]
_BLOCK, _SHARE = 1 << 16, 1 << 21  # numbers at a time in the cache, and for a thread to take


class Moments(NamedTuple):
    """Numbers for readings (n,), and a vector and a matrix for readings (n, k). Any NaN among them comes through."""

    total: float
    mean: Any
    cov: Any  # the mean squared deviation, or the mean outer product


def moments(values: NDArray[Any], counts: Floats | None = None) -> Moments:
    """The sums are taken about a point near the mean, so readings that differ only in their last digits keep those."""
    if counts is not None:
        total, first = float(counts.sum()), values[counts.argmax()]
        mean = first + counts @ (values - first) / total
        deviations = values - mean
        return Moments(total, mean, (deviations.T * counts) @ deviations / total)
    total, some = len(values), values[:: len(values) // 1000 + 1].astype(float, copy=False)
    shift = some[0] + np.add.reduce(some - some[0]) / len(some)
    if values.size <= _BLOCK:
        deviations = values - shift
        sums, products = np.add.reduce(deviations), deviations.T @ deviations
    else:
        shares = np.array_split(values, min(values.size // _SHARE + 1, total))
        sums, products = map(sum, zip(*tasks.in_parallel(partial(_sums, shift), shares), strict=True))
    offset = sums / total
    return Moments(total, shift + offset, products / total - np.multiply.outer(offset, offset))


def spread_evenly(rows: int, count: int) -> NDArray[np.intp]:
    """`count` of so many rows, in order, and in step with no cycle in the data."""
    jitter = np.arange(count) * ((math.sqrt(5) - 1) / 2)
    return ((np.arange(count) + (jitter - np.floor(jitter))) * (rows / count)).astype(np.intp).clip(max=rows - 1)


def _sums(shift: Any, values: NDArray[Any]) -> tuple[Any, Any]:
    rows = max(_BLOCK // values[0].size, 256)
    scratch, ones, sums, products = np.empty((rows, *values.shape[1:])), np.ones(rows), 0.0, 0.0
    shifts = np.tile(shift, (rows, 1)) if values.ndim > 1 else np.broadcast_to(shift, rows)  # short rows loop slowly
    for start in range(0, len(values), rows):
        block = values[start : start + rows]
        deviations = np.subtract(block, shifts[: len(block)], out=scratch[: len(block)])
        sums, products = sums + ones[: len(block)] @ deviations, products + deviations.T @ deviations
    return sums, products
