"""The normal distribution of a number."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import scipy

from priorly.aliases import Floats
from priorly.beliefs.continuous import Continuous
from priorly.beliefs.family import NOT_NEGATIVE, POSITIVE, REAL, Family, FitData, Rule
from priorly.statistics.estimators import PointEstimate, WeightedSample
from priorly.statistics.moments import SampleMoments

LOG_ROOT_2_PI = math.log(2 * math.pi) / 2


class Normal(Family, Continuous):
    """The normal distribution. An `sd` of 0 makes it a point mass.

    Parameters
    ----------
    mean : float
        The centre.
    sd : float
        The standard deviation (not the variance), 0 or more.

    Examples
    --------
    >>> Normal(10, 2).var
    4.0
    """

    rules: ClassVar[dict[str, Rule]] = {"mean": REAL, "sd": NOT_NEGATIVE}
    _rules_when_fixed: ClassVar[dict[str, Rule]] = {"sd": POSITIVE}

    def __init__(self, mean: float, sd: float) -> None:
        self._set(mean, sd)

    def _var(self) -> float:
        return self.sd * self.sd

    def _mode(self) -> float:
        return self.mean

    def _log_density(self, x: Floats) -> Floats:
        score = (x - self.mean) / self.sd
        log_density = -0.5 * score * score - (np.log(self.sd) + LOG_ROOT_2_PI)
        positive = self.sd > 0
        if positive is True or (isinstance(positive, (np.ndarray, np.bool_)) and positive.all()):  # it may be a node
            return log_density
        return np.where(positive, log_density, np.where(x == self.mean, 0.0, -math.inf))

    def _score(self, x: Floats) -> Floats:
        """(x - mean) / sd. For a point mass it is infinite, and positive from the point on."""
        score = np.divide(x - self.mean, self.sd)
        if isinstance(self.sd, float) and self.sd > 0:
            return score
        return np.where(self.sd > 0, score, np.where(x >= self.mean, math.inf, -math.inf))

    def _cdf(self, x: Floats) -> Floats:
        return scipy.special.ndtr(self._score(x))

    def _sf(self, x: Floats) -> Floats:
        return scipy.special.ndtr(-self._score(x))

    def _log_cdf(self, x: Floats) -> Floats:
        return scipy.special.log_ndtr(self._score(x))

    def _log_sf(self, x: Floats) -> Floats:
        return scipy.special.log_ndtr(-self._score(x))

    def _at_scores(self, scores: Floats) -> Floats:
        # A point mass stays put even at an infinite score.
        return self.mean + self.sd * (scores if np.all(self.sd) else np.where(self.sd > 0, scores, 0))

    def _quantile(self, q: Floats) -> Floats:
        return self._at_scores(scipy.special.ndtri(q))

    def _upper_quantile(self, tail: Floats) -> Floats:
        return self._at_scores(-scipy.special.ndtri(tail))

    def _draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.normal(self.mean, self.sd, count)

    @classmethod
    def _estimate(cls, data: FitData) -> PointEstimate:
        return estimate_normal(data.sample.moments, data, *cls.rules)

    @classmethod
    def _sufficient_sample(cls, sample: WeightedSample) -> WeightedSample:
        return sample.pair(*sample.moments.sigma_points())


def estimate_normal(moments: SampleMoments, data: FitData, mean_name: str, sd_name: str) -> PointEstimate:
    """The mean and the root mean squared deviation, whose variances are sd²/n and sd²/2n. Either may be fixed.

    Where the sd is fixed and the mean has a normal prior, it is the conjugate posterior instead.
    """
    mean = data.fixed.get(mean_name, moments.mean)
    sd = data.fixed.get(sd_name, math.sqrt(max(moments.cov, 0) + (moments.mean - mean) ** 2))
    variance = sd * sd / moments.total or math.nan  # of the readings' mean. An sd of 0 is on its bound
    prior = data.priors.get(mean_name) if isinstance(data.priors, Mapping) and len(data.priors) == 1 else None
    if type(prior) is Normal and prior.sd > 0 and sd_name in data.fixed:
        mode = moments.mean + (prior.mean - moments.mean) * variance / (prior.var + variance)
        return PointEstimate([mode, sd], [[prior.var / (prior.var + variance) * variance]], uses_priors=True)
    free = [name not in data.fixed for name in (mean_name, sd_name)]
    return PointEstimate([mean, sd], np.diag(np.array([variance, variance / 2])[free]))
