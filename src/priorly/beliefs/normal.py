"""Normal beliefs about a number and about a vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from priorly.errors import InputError, unknown
from priorly.frames.arrays import (
    Floats,
    Seed,
    as_numbers,
    distinct_names,
    finite_array,
    frozen,
    generator,
    number,
    probability,
    whole_number,
)
from priorly.statistics.covariances import checked_covariance, correlations, independent_sources
from priorly.summary import Summarised, Summary, plus_minus

MOST_DRAWS = 10**9


@dataclass(frozen=True, repr=False)
class Normal(Summarised):
    """The normal distribution. An `sd` of 0 makes it a point mass.

    >>> Normal(10, 2).var
    4.0
    """

    mean: float
    sd: float
    concerns: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        self.__dict__.update(mean=number(self.mean, "mean"), sd=number(self.sd, "sd", low=0))

    @property
    def var(self) -> float:
        return self.sd**2

    @property
    def mode(self) -> float:
        return self.mean

    def logpdf(self, x: ArrayLike) -> Any:
        error = as_numbers(x, "x") - self.mean
        if self.sd == 0:
            return np.where(error == 0, 0.0, -np.inf)[()]
        return -0.5 * (error / self.sd) ** 2 - math.log(self.sd * math.sqrt(2 * math.pi))

    def pdf(self, x: ArrayLike) -> Any:
        return np.exp(self.logpdf(x))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The central interval that holds this much probability."""
        from statistics import NormalDist

        reach = -self.sd * NormalDist().inv_cdf((1 - probability(level, "level")) / 2)
        return self.mean - reach, self.mean + reach

    def sample(self, n: int, rng: Seed = None) -> Floats:
        return generator(rng).normal(self.mean, self.sd, whole_number(n, "n", 0, MOST_DRAWS))

    def summary(self) -> Summary:
        return Summary(f"Normal(mean={self.mean:.6g}, sd={self.sd:.6g})")


class Ellipse(NamedTuple):
    """The smallest region that holds a given share of a two-dimensional normal belief."""

    center: Floats
    semi_axes: Floats  # the long one first
    angle: float  # of the long axis, in radians from the first variable towards the second


@dataclass(frozen=True, repr=False, eq=False, init=False)
class MultivariateNormal(Summarised):
    """A normal belief about a vector. Its covariance may be singular.

    >>> MultivariateNormal([1, 2], [[4, 1], [1, 9]], names=["east", "north"]).marginal("north")
    Normal(mean=2, sd=3)
    """

    mean: Floats
    cov: Floats
    names: tuple[str, ...] | None
    concerns: ClassVar[tuple[str, ...]] = ()

    def __init__(self, mean: ArrayLike, cov: ArrayLike, names: Sequence[str] | None = None) -> None:
        mean, cov = finite_array(mean, "mean"), finite_array(cov, "cov")
        if mean.ndim != 1 or mean.size == 0:
            raise InputError(f"mean must be a vector, but has shape {mean.shape}")
        if cov.shape != 2 * mean.shape:
            raise InputError(f"cov has shape {cov.shape}, but a mean of {len(mean)} calls for {2 * mean.shape}")
        self.__dict__.update(mean=mean, cov=checked_covariance(cov, "cov")[0], names=distinct_names(names, len(mean)))

    @property
    def var(self) -> Floats:
        return np.diagonal(self.cov)

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.var)

    @property
    def corr(self) -> Floats:
        return correlations(self._determined_cov())[0]

    @property
    def mode(self) -> Floats:
        return self.mean

    def marginal(self, *names: str) -> "Normal | MultivariateNormal":
        """The belief about these variables alone, in this order."""
        for name in names:
            if name not in (self.names or ()):
                raise unknown("variable", name, self.names or ())
        kept = [(self.names or ()).index(name) for name in distinct_names(names, max(len(names), 1)) or ()]
        return gaussian(self.mean[kept], self.cov[np.ix_(kept, kept)], names)

    def ellipse(self, level: float = 0.95) -> Ellipse:
        if len(self.mean) != 2:
            raise InputError(f"an ellipse needs two variables, not {len(self.mean)}; take a marginal first")
        values, vectors = np.linalg.eigh(self._determined_cov())
        semi_axes = np.sqrt(-2 * math.log1p(-probability(level, "level")) * values[::-1].clip(0))
        angle = math.atan2(vectors[1, 1], vectors[0, 1])
        return Ellipse(self.mean, semi_axes, math.remainder(angle, math.pi))

    def sample(self, n: int, rng: Seed = None) -> Floats:
        variances, sources = independent_sources(self._determined_cov())
        draws = generator(rng).standard_normal((whole_number(n, "n", 0, MOST_DRAWS), len(self.mean)))
        return self.mean + (draws * np.sqrt(variances)) @ sources

    def _determined_cov(self) -> Floats:
        if np.isinf(self.var).any():
            raise InputError("some variable of this belief is still undetermined; take a marginal of the others")
        return self.cov

    def summary(self) -> Summary:
        names = self.names or [f"[{i}]" for i in range(len(self.mean))]
        rows = zip(names, map(plus_minus, self.mean, self.sd), strict=True)
        return Summary("MultivariateNormal", table=(("variable", "mean ± sd"), *rows))


Gaussian = Normal | MultivariateNormal


def gaussian(mean: Floats, cov: Floats, names: tuple[str, ...] | None = None) -> Gaussian:
    """A belief from a filter's own moments, unchecked: a variance there is infinite while it is undetermined."""
    belief: Any = object.__new__(Normal if len(mean) == 1 else MultivariateNormal)
    if len(mean) == 1:
        belief.__dict__.update(mean=float(mean[0]), sd=math.sqrt(cov[0, 0]))
    else:
        belief.__dict__.update(mean=frozen(mean.copy()), cov=frozen(cov.copy()), names=names)
    return belief


def moments(belief: Any, name: str) -> tuple[Floats, Floats, tuple[str, ...] | None]:
    """The mean vector, covariance and names of a normal belief, Priorly's or SciPy's."""
    if isinstance(belief, MultivariateNormal):
        return belief.mean, belief.cov, belief.names
    if isinstance(belief, Normal):
        return np.array([belief.mean]), np.array([[belief.var]]), None
    if type(belief).__name__ == "multivariate_normal_frozen":
        return moments(MultivariateNormal(belief.mean, belief.cov), name)
    if getattr(getattr(belief, "dist", None), "name", None) == "norm":
        return moments(Normal(belief.mean(), belief.std()), name)
    raise InputError(f"{name} must be a Normal or a MultivariateNormal, not a {type(belief).__name__}")
