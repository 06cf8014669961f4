"""The fit of a multivariate normal to rows that may have blanks, which are taken to be missing at random.

The rows are grouped by which columns they have. For a pattern with n rows and k columns:

    log L = -(n / 2) (k log 2π + log det C + trace(P S))

C is the covariance of those columns, P its inverse (the `precision`), e the rows' mean error from the model's mean, and
S the mean outer product of their errors (the `scatter`).
Little and Rubin (2002), Statistical Analysis with Missing Data.

For n complete rows, the estimates are their mean and their covariance C (over n), whose errors are

    cov(mean) = C / n,    cov(C[a, b], C[c, d]) = (C[a, c] C[b, d] + C[a, d] C[b, c]) / n
"""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from priorly.aliases import Floats, Mask
from priorly.beliefs.multivariate import MultivariateNormal
from priorly.beliefs.observations import Observations
from priorly.errors import InputError
from priorly.fitting.estimate import ParameterEstimate
from priorly.fitting.families.iid_likelihood import IidLikelihood
from priorly.fitting.families.sample_fit import SampleFit, SampleProblem
from priorly.fitting.maximum_likelihood import maximise_likelihood
from priorly.fitting.newton import Derivatives
from priorly.fitting.specification import Signature, Specification
from priorly.statistics.conditioning import missing_patterns
from priorly.statistics.estimators import WeightedSample
from priorly.statistics.moments import moments
from priorly.statistics.parameters import Parameter, Parameters, named

_MOST_EM_STEPS, _EM_TOLERANCE = 200, 1e-7
_SINGULAR = 1e-13  # an eigenvalue of a correlation matrix, for each of its columns
MOST_COLUMNS, MOST_SEARCHED = 2000, 50


def whitening(present: Mask, cov: Floats) -> tuple[Floats, Floats]:
    """For each pattern, W such that W' W = P, with 0 for the columns that it lacks; and log det C.

    A stack of covariances adds its axis in front.
    """
    if present.shape == (1, 1) and present.all() and cov.min() > 0:  # one column, for the sweep's regimes
        return cov[..., None, :, :] ** -0.5, np.log(cov[..., 0])
    both = present[:, :, None] & present[:, None, :]
    cholesky = np.linalg.cholesky(np.where(both, cov[..., None, :, :], np.eye(cov.shape[-1])))
    diagonal = cholesky.diagonal(axis1=-2, axis2=-1)
    inverse = np.linalg.inv(cholesky / diagonal[..., None]) / diagonal[..., None, :]
    return inverse * both, 2 * np.log(diagonal).sum(axis=-1)


class MissingPatterns(NamedTuple):
    """For each set of columns that some rows have, those rows' moments, with 0 for the columns that they lack.

    For `gradient` and `em_step`, the moments and the parameters may have a first axis over several weightings.
    """

    present: Mask  # (patterns, columns)
    totals: Floats
    means: Floats
    covs: Floats

    @classmethod
    def of(cls, rows: WeightedSample) -> Self:
        total, mean, cov = rows.moments
        if np.isfinite(mean).all():
            return cls(np.ones((1, len(mean)), bool), np.array([float(total)]), mean[None], cov[None])
        present, groups = zip(*missing_patterns(rows.values), strict=True)
        each = [moments(np.nan_to_num(part.values), part.counts) for part in map(rows.at, groups)]
        totals, means, covs = (np.array(part, float) for part in zip(*each, strict=True))
        return cls(np.array(present), totals, means, covs)

    def _terms(self, mean: Floats, cov: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each pattern's P, log det C, P e and S, with 0 for the columns that it lacks."""
        whiteners, log_dets = whitening(self.present, cov)
        precision = whiteners.mT @ whiteners
        errors = np.where(self.present, self.means - mean[..., None, :], 0)[..., None]
        return precision, log_dets, (precision @ errors)[..., 0], self.covs + errors * errors.mT

    def gradient(self, mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
        """By the mean, Σ n P e, and by the matrix C, Σ n (P S P - P) / 2."""
        precision, _, score, scatter = self._terms(mean, cov)
        weights = self.totals[..., None]
        excess = precision @ scatter @ precision - precision
        return (weights * score).sum(axis=-2), (weights[..., None] * excess).sum(axis=-3) / 2

    def em_step(self, mean: Floats, cov: Floats) -> tuple[Floats, Floats]:
        """The `move` of the mean, and the `change` of the covariance about the old mean. With averages over all rows,

        move = cov average(P e),    change = cov average(P S P - P) cov,    cov <- cov + change - move move'
        """
        by_mean, by_cov = self.gradient(mean, cov)
        count = self.totals.sum(axis=-1)[..., None]
        change = cov @ (by_cov / count[..., None]) @ cov
        return (cov @ (by_mean / count)[..., None])[..., 0], change + change.mT

    def log_likelihood(self, mean: Floats, cov: Floats) -> float:
        precision, log_det, _, scatter = self._terms(mean, cov)
        terms = self.present.sum(axis=1) * math.log(2 * math.pi) + log_det + (precision * scatter).sum(axis=(1, 2))
        return -float(self.totals @ terms) / 2

    def derivatives(self, mean: Floats, cov: Floats) -> Derivatives:
        """By the mean, and then by the upper triangle of the covariance.

        For each pattern, the gradient is n P e by the mean and n (P S P - P) / 2 by the matrix C. The information is
        minus the derivative of those, with dP = -P dC P. An entry (a, b) off the diagonal stands for (b, a) too.
        """
        precision, _, score, scatter = self._terms(mean, cov)
        sandwich = precision @ scatter @ precision
        weighted = precision * self.totals[:, None, None]
        a, b = np.triu_indices(len(mean))
        c, d = a[:, None], b[:, None]
        half = np.where(a == b, 0.5, 1.0)
        by_cov = half * np.tensordot(self.totals, sandwich - precision, 1)[a, b]
        mixed = np.tensordot(weighted, score, (0, 0))
        mean_cov = half * (mixed[:, a, b] + mixed[:, b, a])
        pairs = np.tensordot(weighted, sandwich - precision / 2, (0, 0))
        cov_cov = (pairs[b, c, d, a] + pairs[b, d, c, a] + pairs[a, c, d, b] + pairs[a, d, c, b]) * np.outer(half, half)
        information = np.block([[weighted.sum(axis=0), mean_cov], [mean_cov.T, cov_cov]])
        return np.concatenate([self.totals @ score, by_cov]), information

    def column_moments(self) -> tuple[Floats, Floats]:
        """Each column's mean and variance over the rows that have it."""
        weights = self.totals[:, None] * self.present
        weights = weights / weights.sum(axis=0)
        shift = self.means[weights.argmax(axis=0), np.arange(weights.shape[1])]
        mean = shift + (weights * (self.means - shift)).sum(axis=0)
        return mean, (weights * (np.diagonal(self.covs, axis1=1, axis2=2) + (self.means - mean) ** 2)).sum(axis=0)

    def expectation_maximisation(self, names: list[str]) -> tuple[Floats, Floats]:
        """The mean and the covariance near the maximum, by EM."""
        mean, variances = self.column_moments()
        cov, sd = np.diag(variances), np.sqrt(variances)
        for _ in range(_MOST_EM_STEPS):
            refuse_singular(cov, names)
            move, change = self.em_step(mean, cov)
            change -= np.outer(move, move)
            mean, cov = mean + move, cov + change
            if max(np.abs(move / sd).max(), np.abs(change / np.outer(sd, sd)).max()) < _EM_TOLERANCE:
                break
        refuse_singular(cov, names)
        return mean, cov


def refuse_singular(cov: Floats, names: list[str]) -> None:
    """Raise at the first column that is constant, or that the earlier ones determine."""
    variances = cov.diagonal()
    if not variances.min() > 0:
        raise InputError(f"{names[variances.argmin()]} is constant, so the likelihood has no maximum; leave it out")
    corr = cov / np.sqrt(variances) / np.sqrt(variances)[:, None]

    def singular_up_to(column: int) -> bool:
        return np.linalg.eigvalsh(corr[: column + 1, : column + 1])[0] < _SINGULAR * len(cov)

    if singular_up_to(len(cov)):
        name = names[next(filter(singular_up_to, range(len(cov))))]
        raise InputError(
            f"{name} follows exactly from the columns before it, so the likelihood has no maximum; leave it out, or "
            "add rows"
        )


class MultivariateLikelihood(IidLikelihood):
    """The likelihood of rows under a multivariate normal."""

    exact: MissingPatterns

    def _sufficient(self, family: type, readings: Observations) -> MissingPatterns:
        return MissingPatterns.of(readings.exact)

    @property
    def terms(self) -> int:
        return len(self.exact.totals)

    def __call__(self, model: object) -> float:
        belief, columns = self.belief(model), self.exact.means.shape[1]
        if not isinstance(belief, MultivariateNormal) or belief.dims != (columns,):
            raise InputError(f"make must return a MultivariateNormal about the data's {columns} columns")
        try:
            return self.exact.log_likelihood(belief.mean, belief.cov)
        except np.linalg.LinAlgError:
            return -math.inf

    def sample(self) -> Self:
        return self


def fit_multivariate_normal(family: type[MultivariateNormal], readings: Observations, spec: Specification) -> SampleFit:
    """Complete rows have a closed form. Blanks, priors and bounds take a search, with exact derivatives."""
    spec.check(Signature(("mean", "cov", "names")))
    likelihood = MultivariateLikelihood(family, readings)
    size = readings.rows.values.shape[1]
    closed_form = likelihood.exact.present.all() and spec.priors is None and not spec.bounds
    most, reason = (MOST_COLUMNS, "") if closed_form else (MOST_SEARCHED, " with blanks, priors or bounds")
    if size > most:
        raise InputError(f"data has {size:,} columns; the limit is {most:,}{reason}")
    fixed: dict[str, Any] = {"names": readings.names} | spec.fixed
    mean, cov = _moments(likelihood.exact, fixed, [f"column {name!r}" for name in readings.names or range(size)])
    a, b = np.triu_indices(size)
    variances, sd = cov.diagonal(), np.sqrt(cov.diagonal())
    defaults = {
        "mean": Parameter(tuple(mean.tolist()), scales=tuple(sd.tolist()), form="array"),
        "cov": Parameter(tuple(cov[a, b].tolist()), scales=tuple((sd[a] * sd[b] / 4).tolist()), form="symmetric"),
    }
    parameters = spec.apply_to({name: parameter for name, parameter in defaults.items() if name not in fixed})
    free = slice(size if "mean" in fixed else 0, size if "cov" in fixed else None)
    derivatives = partial(_derivatives, {"mean": mean, "cov": cov}, parameters, free)
    problem = SampleProblem(partial(family, **fixed), likelihood, parameters, spec, derivatives, MultivariateNormal)
    if not closed_form:
        return SampleFit(problem, maximise_likelihood(problem))
    values = np.concatenate([mean, cov[a, b]])[free]
    stderr = np.sqrt(np.concatenate([variances, variances[a] * variances[b] + cov[a, b] ** 2])[free] / likelihood.size)
    covariance = partial(_cov_of_estimates, cov, likelihood.size, free)
    return SampleFit(problem, ParameterEstimate(values, stderr, covariance, converged=True))


def _moments(patterns: MissingPatterns, fixed: dict[str, Any], titles: list[str]) -> tuple[Floats, Floats]:
    """The best mean and covariance for complete rows, and values near the best for others."""
    size, count = len(titles), patterns.totals.sum()
    seen = patterns.present.any(axis=0)
    if not seen.all():
        raise InputError(f"{titles[seen.argmin()]} has no readings")
    if "cov" not in fixed and count < (size if "mean" in fixed else size + 1):
        raise InputError(f"data has too few rows, {count:g}, for the covariance of {size} columns")
    mean, cov = patterns.means[0], patterns.covs[0]
    if not patterns.present.all():
        mean, cov = (patterns.column_moments()[0], cov) if "cov" in fixed else patterns.expectation_maximisation(titles)
    if "mean" in fixed or "cov" in fixed:
        given = MultivariateNormal(fixed.get("mean", np.zeros(size)), fixed.get("cov", np.eye(size)))
        if given.dims != (size,):
            raise InputError(f"fixed is about {given.dims[0]} variables, but data has {size} columns")
        centre = given.mean if "mean" in fixed else mean
        cov = given.cov if "cov" in fixed else cov + np.outer(mean - centre, mean - centre)
        mean = centre
    refuse_singular(cov, titles)
    return mean, cov


def _cov_of_estimates(cov: Floats, count: float, free: slice) -> Floats:
    a, b = np.triu_indices(len(cov))
    of_cov = cov[np.ix_(a, a)] * cov[np.ix_(b, b)] + cov[np.ix_(a, b)] * cov[np.ix_(b, a)]
    return np.asarray(scipy.linalg.block_diag(cov, of_cov)[free, free] / count)


def _derivatives(
    held: dict[str, Floats], parameters: Parameters, free: slice, likelihood: MultivariateLikelihood, values: Floats
) -> Derivatives:
    """By the `free` entries. A parameter that is fixed keeps its value in `held`."""
    gradient, information = likelihood.exact.derivatives(**held | named(parameters, values.tolist()))
    return gradient[free], information[free, free]
