"""Points that fill a cube far more evenly than random ones, for averages that converge faster."""

from functools import cache, lru_cache

import numpy as np
import scipy
from numpy.typing import NDArray

from priorly.aliases import Floats

BITS = 17
POINTS = 1 << BITS


def even_ranks(dimensions: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """A randomised Sobol set as (dimensions, POINTS): each row is an ordering of 0 to POINTS - 1."""
    return _sobol(dimensions) ^ rng.integers(POINTS, size=(dimensions, 1))


@lru_cache(maxsize=4)
def _sobol(dimensions: int) -> NDArray[np.int32]:
    # One fixed scramble evens out the projections, which a shift alone cannot, and the shift then makes it random.
    points = scipy.stats.qmc.Sobol(dimensions, bits=BITS, seed=0).random_base2(BITS)
    return np.ascontiguousarray((points.T * POINTS).astype(np.int32))


@cache
def normal_scores() -> Floats:
    """The standard normal quantile at the middle of each rank."""
    return scipy.special.ndtri((np.arange(POINTS) + 0.5) / POINTS)
