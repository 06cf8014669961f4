"""The joint belief about a fit's parameters."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy

from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.beliefs.samples import Draws, Samples, too_few
from priorly.fitting.estimate import Estimate, Surface
from priorly.fitting.profile import Profile
from priorly.frames.arrays import Floats
from priorly.statistics.covariances import correlations, square_root
from priorly.statistics.sobol import POINTS, even_ranks, normal_scores
from priorly.statistics.tails import normal_size

MOST_SAMPLED = 12  # parameters; the belief about more is normal
_SCORES = np.array([0.5, 1.0, 1.5, normal_size(0.05), 2.5, 3.2, 4.0])
_WEIGHED = 1 << 14


class FitPosterior(Draws):
    """Draws that remember the surface that they came from, so that they serve as an exact prior for the next fit."""

    log_weight: Callable[[Floats], float] | None = None


def _held(points: Floats, weights: Floats | None, names: list[str], log_weight: Callable[[Floats], float]) -> Samples:
    values = points if len(names) > 1 else points[:, 0]
    return object.__new__(FitPosterior).like(values, weights, tuple(names)).but(log_weight=log_weight)


def _even_scores(dimensions: int) -> Floats:
    """Standard normal points, as rows. Any first power of two of them is evenly spread too."""
    return normal_scores()[even_ranks(max(dimensions, 1), np.random.default_rng(0))].T[:, :dimensions]


def normal_posterior(surface: Surface, estimate: Estimate) -> Belief:
    """The normal with the estimates' covariance, widened until it has their 95% intervals in a small sample."""
    widening = 2 * surface.drop(estimate, 0.05) / normal_size(0.05) ** 2
    return gaussian(
        estimate.values, np.where(np.isnan(estimate.cov), 0, estimate.cov) * widening, tuple(surface.labels)
    )


def student_draws(mean: Floats, cov: Floats, freedom: float) -> Floats:
    """Rows from the multivariate Student distribution."""
    root = square_root(cov)
    ranks = even_ranks(len(root) + 1, np.random.default_rng(0))
    grid = np.linspace(-4.6, 4.6, 400)
    squares = 2 * scipy.special.gammaincinv(freedom / 2, scipy.special.ndtr(grid))
    stretch = np.exp(np.interp(normal_scores(), grid, np.log(freedom / squares) / 2))
    return mean + (normal_scores()[ranks[1:]] * stretch[ranks[0]]).T @ root


def student_posterior(surface: Surface, estimate: Estimate, freedom: float) -> Belief:
    """For parameters that would be normal if the noise were known."""
    if (
        len(estimate.values) > MOST_SAMPLED
        or freedom > 200
        or not (np.isfinite(estimate.cov).all() and estimate.stderr.all())
    ):
        return normal_posterior(surface, estimate)
    return _held(student_draws(estimate.values, estimate.cov, freedom), None, surface.labels, surface.height)


def profiled_posterior(surface: Surface, estimate: Estimate, weighed: bool) -> Belief:
    """Each parameter has its profile intervals, and they are correlated as the estimates are.

    If the draws are `weighed` by the surface itself, they follow Bayes' rule exactly.
    """
    if len(estimate.values) > MOST_SAMPLED or np.isinf(estimate.stderr).any():
        return normal_posterior(surface, estimate)
    scores = np.concatenate([-_SCORES[::-1], [0], _SCORES])
    marks = np.array([_marks(surface, estimate, entry) for entry in range(len(estimate.values))])
    straight = estimate.values[:, None] + estimate.stderr[:, None] * scores
    if (np.abs(marks - straight) <= 0.02 * estimate.stderr[:, None] * np.abs(scores))[:, 3:-3].all():
        return gaussian(estimate.values, estimate.cov, tuple(surface.labels))
    open_ended = [label for label, row in zip(surface.labels, marks, strict=True) if np.isinf(row[3:-3]).any()]
    concerns = [f"The data set no limit to {label} on one side, so its mean and sd say little." for label in open_ended]
    marks = np.array([_finite(row) for row in marks])
    corr = correlations(np.nan_to_num(estimate.cov))[0]
    np.fill_diagonal(corr, 1)
    root = square_root(corr)
    standard = _even_scores(len(root))[: _WEIGHED if weighed else POINTS]
    joint = standard @ root
    if weighed:  # half as wide again, and in a straight line beyond the marks, so as to cover the tails
        joint = np.minimum(np.maximum(1.5 * joint, scores[0]), scores[-1])
    points = np.column_stack([np.interp(column, scores, row) for column, row in zip(joint.T, marks, strict=True)])
    weights = _weights(surface, points, standard, joint, partial(_stretches, scores, marks)) if weighed else None
    found = _held(points, weights, surface.labels, surface.height)
    return found.but(concerns=(*concerns, *(too_few(10 * found.effective_size) if weighed else ())))


def _marks(surface: Surface, estimate: Estimate, entry: int) -> list[float]:
    """The ends of an entry's intervals, at each of the scores on either side, and its estimate between them."""
    drops = [surface.drop(estimate, math.erfc(score / math.sqrt(2))) for score in _SCORES]
    below, above = ([*map(Profile(surface, estimate, entry, side).end, drops)] for side in (-1, 1))
    return [*below[::-1], estimate.values[entry], *above]


def _finite(marks: Floats) -> Floats:
    """Marks with any that are infinite put far out."""
    inside = marks[np.isfinite(marks)]
    reach = 30 * (np.ptp(inside) or abs(inside[0]) or 1.0)
    return marks.clip(inside[0] - reach, inside[-1] + reach)


def _stretches(scores: Floats, marks: Floats, joint: Floats) -> Floats:
    """How much the map from scores to values stretches each draw's neighbourhood. It is 0 beyond the marks."""
    slopes = np.pad(np.diff(marks) / np.diff(scores), [(0, 0), (1, 1)])
    pieces = np.where(joint >= scores[-1], len(scores), np.searchsorted(scores, joint))
    return slopes[np.arange(len(marks)), pieces].prod(axis=1)


def _weights(
    surface: Surface, points: Floats, standard: Floats, joint: Floats, stretches: Callable[[Floats], Floats]
) -> Floats:
    stretch = stretches(joint)
    logs = np.array(
        [surface.height(point) if own > 0 else -math.inf for point, own in zip(points, stretch, strict=True)]
    )
    logs += np.square(standard).sum(axis=1) / 2
    return np.exp(logs - logs.max()) * stretch
