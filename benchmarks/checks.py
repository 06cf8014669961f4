"""The independence test beside hyppo."""

from functools import partial

import numpy as np
from hyppo.independence import Dcorr
from scipy import stats
from timing import Case, Race

import priorly as pr

HYPPO_MOST = 55_000  # past this, hyppo's n⁴ overflows and its statistic is wrong, so only the verdicts are compared


def independence(pairs):
    """Both get ranks, so that hyppo's distance correlation is the square of `strength`, but for Priorly's grading."""
    x, noise = np.random.default_rng(0).normal(size=(2, pairs))
    a, b = stats.rankdata(x) / pairs, stats.rankdata(x**2 + x + noise / 2) / pairs

    compared = slice(0 if pairs <= HYPPO_MOST else 1, None)

    def ours():
        result = pr.check_independence(a, b)
        return (result.strength, float(result.pvalue < 0.001))[compared]

    def with_hyppo():
        square, pvalue = Dcorr().test(a[:, None], b[:, None], auto=True)
        return (np.sqrt(square), float(pvalue < 0.001))[compared]

    return Race(ours, {"hyppo": with_hyppo}, tolerance=0.02, rounds=2 if pairs > 10_000 else 20)


CASES = [
    Case(f"Independence test, {pairs:,} pairs", must, aim, partial(independence, pairs))
    for pairs, must, aim in ((100, 1, None), (2000, 2, 10), (50_000, 2, 10), (100_000, 2, 10))
]
