"""The pushforward of a belief through a function, by whichever method suits the two."""

import math

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief, FunctionOrFormula
from priorly.beliefs.continuous import Continuous
from priorly.beliefs.counts import Binomial, Count
from priorly.beliefs.multivariate import Gaussian, MultivariateNormal, gaussian, moments
from priorly.beliefs.samples import Draws, Samples, draws
from priorly.beliefs.table import Table
from priorly.beliefs.transformed import Composition, Transformed, undefined_concern
from priorly.formulas.function import Differentiable, as_callable
from priorly.statistics.covariances import square_root
from priorly.statistics.sobol import POINTS

MOST_EXACT_TRIES = 1000  # of a binomial whose probabilities are kept as fractions
HEAVY_TAILS = "The result has very heavy tails, so its mean and sd say little. Go by its interval."
_HILL_COUNTS = 100, 3000  # the numbers of extreme draws from which a tail index is estimated, far out and less far
_GAP = 20  # times the median, which an exponential number exceeds once in a million
_POWER_LAW_RATIO = 1.3  # of those two estimates, under which they count as equal
# Tail indices, with room for the estimate's error, under which a tail is very heavy and then its moments diverge.
_HEAVY, _NO_VARIANCE, _MAYBE_NO_MEAN, _NO_MEAN = 3, 2.1, 1.5, 1.2


def pushforward(belief: Belief, g: FunctionOrFormula) -> Belief:
    """The belief about g(X), for a user's function or formula."""
    if isinstance(belief, (Table, Count)):
        return as_table(belief)._mapped(as_callable(g, "g"))._replace(concerns=belief.concerns)
    return push_vectorised(belief, belief._vectorised(g, "g"))


def as_table(belief: Table | Count) -> Table:
    """A discrete belief as a table. A count's outcomes are listed as far as their probabilities do not underflow."""
    if isinstance(belief, Table):
        return belief
    if isinstance(belief, Binomial) and belief._exact_p is not None and belief.n <= MOST_EXACT_TRIES:
        return Table({k: belief._exact_pmf(k) for k in range(int(belief.n) + 1)})
    outcomes = belief._effective_support()
    return Table(dict(zip(map(int, outcomes), belief.pdf(outcomes).tolist(), strict=True)))


def push_vectorised(belief: Belief, function: Differentiable) -> Belief:
    """The belief about a vectorised function of a belief that is not a table or a count."""
    exact = _linear_map(belief, function) if isinstance(belief, Gaussian) else None
    if exact is not None:
        return exact._replace(concerns=belief.concerns)
    if isinstance(belief, Transformed) and not function.shape:
        return Transformed(belief.base, Composition((*belief.g.functions, function)))
    if isinstance(belief, Continuous) and not function.shape and len(belief._breakpoints) > 1:
        return Transformed(belief, Composition((function,)))
    if not isinstance(belief, Samples):
        belief = stand_in_draws(belief)._replace(concerns=belief.concerns)
    values = function(belief.values.reshape(len(belief.values), -1).T)
    return pushed_samples(belief, values.T if function.shape else values[0])


def stand_in_draws(belief: Belief) -> Samples:
    """Evenly spread draws, or for a mixture of vectors, random ones."""
    if isinstance(belief, MultivariateNormal):
        return belief._sobol_draws()
    return draws(belief._draw(POINTS, np.random.default_rng(0)) if belief.dims else belief._quantile_grid())


def _linear_map(belief: Gaussian, function: Differentiable) -> Belief | None:
    """Normal(g(m), J P Jᵀ), with J the Jacobian, if that is exact: where g is linear, or the belief a point mass."""
    mean, cov = moments(belief, "belief")
    if cov.any() and not function.linear:
        return None
    at = mean[:, None]
    centre = function(at)[:, 0]
    root = square_root(cov) @ function.jacobian(at, at)[..., 0] if cov.any() else np.zeros((1, len(centre)))
    if not (np.isfinite(centre).all() and np.isfinite(root).all()):
        return None
    return gaussian(centre, root.T @ root, scalar=not function.shape)


def pushed_samples(source: Samples, values: Floats) -> Samples:
    """Samples with the weights of `source`, and the `values` that a function gave for it, less any undefined."""
    concerns = source.concerns
    weights = source._weights
    defined = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not defined.all():
        concerns += (undefined_concern(float(source.weights @ ~defined)),)
        weights = source.weights * defined
    result = source._like(values, weights)._replace(concerns=concerns)
    return _with_heavy_tails_marked(result) if isinstance(result, Draws) and not result.dims else result


def _with_heavy_tails_marked(sample: Draws) -> Draws:
    """The same draws, with a concern if a tail is very heavy, and without a mean or variance that does not exist.

    If P(X > x) falls as x^-a, moments exist only below the tail index a. Such a power law has about the same index far
    out as less far out, where a lognormal's keeps growing.
    """
    ordered = sample._sorted[0]
    if len(ordered) < 10 * _HILL_COUNTS[-1]:
        return sample
    median, tail = ordered[len(ordered) // 2], slice(_HILL_COUNTS[-1] + 1)
    lower, upper = _hill_estimates(median - ordered[tail]), _hill_estimates(ordered[::-1][tail] - median)
    if not min(lower[0], upper[0]) < _HEAVY:
        return sample
    power_law_index = min(far if far < _POWER_LAW_RATIO * nearer else math.inf for far, nearer in (lower, upper))
    if power_law_index < _NO_VARIANCE:
        sample = sample._replace(var=math.inf)
    if power_law_index < _NO_MEAN:  # it is NaN if the other tail may diverge too
        above, below = (math.inf if far < _MAYBE_NO_MEAN else 0 for far, _ in (upper, lower))
        sample = sample._replace(mean=above - below)
    return sample._replace(concerns=(*sample.concerns, HEAVY_TAILS))


def _hill_estimates(distances: Floats) -> list[float]:
    """Hill's estimator of the tail index, for each k of `_HILL_COUNTS`, from distances d in falling order.

        1 / a = the mean of i (log d[i] - log d[i + 1]), for i from 1 to k

    Under a power law those terms are exponential. One that is far too large is the gap before a rare outcome, and is
    left out. Hill (1975), A simple general approach to inference about the tail of a distribution.
    """
    fewest, most = _HILL_COUNTS
    if not distances[most] > 0:
        return [math.inf, math.inf]
    terms = -np.diff(np.log(distances[: most + 1])) * np.arange(1, most + 1)
    usual = terms <= _GAP * np.sort(terms[:fewest])[fewest // 2]
    return [1 / max(float(terms[:k][usual[:k]].mean()), 1e-300) for k in _HILL_COUNTS]
