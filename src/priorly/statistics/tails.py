"""Tail areas and quantiles of the normal, chi-squared and Student's distributions."""

import math
from functools import cache
from statistics import NormalDist


def normal_size(chance: float) -> float:
    """The size that a standard normal exceeds with this chance."""
    return -NormalDist().inv_cdf(chance / 2)


@cache
def chi2_quantile(level: float, freedom: int) -> float:
    """The value below which lies `level` of the distribution."""
    low, high = 0.0, freedom + 10 * math.sqrt(2 * freedom) + 100
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if chi2_tail(middle, freedom) > 1 - level else (low, middle)
    return middle


def chi2_tail(value: float, freedom: int) -> float:
    """P(X > value), as a finite sum. Importing SciPy for it would double the time of a small command."""
    if value <= 0:
        return 1.0
    half, odd = value / 2, freedom % 2 / 2
    terms = (math.exp((k + odd) * math.log(half) - half - math.lgamma(k + odd + 1)) for k in range(freedom // 2))
    return sum(terms, math.erfc(math.sqrt(half)) if odd else 0.0)


def squared_student_quantile(level: float, df: float) -> float:
    """The value below which lies `level` of the distribution of a Student's t squared."""
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 - level) / 2)) ** 2
