"""The belief about the next reading: a mixture of the models that the posterior allows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.continuous import Continuous
from priorly.beliefs.mixture import mixture
from priorly.beliefs.multivariate import moments
from priorly.beliefs.posterior import Posterior
from priorly.beliefs.samples import Samples
from priorly.errors import PriorlyError
from priorly.statistics.charts import Chart
from priorly.statistics.covariances import square_root
from priorly.statistics.sobol import even_ranks, normal_scores


class Predictive(Posterior):
    """The density of the next reading."""


def mixed_over(posterior: Belief, reading_at: Callable[[Floats], Belief], count: int) -> Belief:
    """The belief about a reading, averaged over about `count` values of the parameters."""
    parts = []
    for values in _representatives(posterior, count):
        try:
            parts.append(reading_at(values))
        except (PriorlyError, ValueError, ArithmeticError):  # a normal posterior reaches past what makes a model
            continue
    if all(isinstance(part, Continuous) for part in parts) and (found := _mixed_densities(parts)) is not None:
        return found
    return mixture(parts, np.full(len(parts), 1 / len(parts)))


def _representatives(posterior: Belief, count: int) -> Floats:
    """Equally likely rows of values, evenly spread. What the data leave undetermined stays at its estimate."""
    if isinstance(posterior, Samples):
        rows = posterior.values.reshape(len(posterior.values), -1)
        if posterior._weights is None:
            return rows[:count]
        order = np.argsort(rows[:, 0])
        return rows[order[np.searchsorted(posterior.weights[order].cumsum(), (np.arange(count) + 0.5) / count)]]
    mean, cov = moments(posterior, "posterior")
    root = square_root(np.where(np.isfinite(cov), cov, 0))
    ranks = even_ranks(max(len(root), 1), np.random.default_rng(0))[: len(root), :count]
    return mean + normal_scores()[ranks].T @ root


def _mixed_densities(parts: Sequence[Any]) -> Belief | None:
    def log_weight(x: Floats) -> Floats:
        logs = np.fmax([part._log_density(x) for part in parts], -math.inf)
        top = np.nan_to_num(logs.max(axis=0), neginf=0)
        return top + np.log(np.exp(logs - top).sum(axis=0))

    low, high = min(part.support[0] for part in parts), max(part.support[1] for part in parts)
    # No polynomial follows a step at each part's own edge, or the rounding of what is piled up against 1.
    if math.isfinite(high) or any(part.support != (low, high) for part in parts):
        return None
    landmarks = np.unique(np.median([part.at_scores(np.linspace(-6, 6, 9)) for part in parts[:16]], axis=0))
    if len(landmarks) < 5:
        return None
    return Predictive.of(log_weight, Chart.around(low, high, landmarks), landmarks, landmarks)
