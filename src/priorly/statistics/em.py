"""Expectation-maximisation (EM) for any model with latent variables: the loop, several starts, and the model's size.

    E step:   the expected sufficient statistics S of the complete data, and the log likelihood, under the parameters θ
    M step:   the θ that makes S most likely

Dempster, Laird and Rubin (1977), Maximum Likelihood from Incomplete Data via the EM Algorithm.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from priorly import tasks
from priorly.aliases import Floats

Theta = TypeVar("Theta")
Statistics = TypeVar("Statistics")
Candidate = TypeVar("Candidate")

_STEP_GROWTH = 4.0  # of the limit on SQUAREM's step length, each time that a step reaches it
_SAME_MAXIMUM = 10.0  # runs that have converged to within so many tolerances of each other count as one
_ROUNDING = 1e-12  # of a log likelihood
_PATIENCE = 2  # sizes in a row that fail to lower the BIC


class DegenerateError(ArithmeticError):
    """Raised by a step for parameters that make no model. Its message says why, in words for the user."""


@dataclass(frozen=True)
class Iterate(Generic[Theta, Statistics]):
    """Parameters, with the result of their E step."""

    parameters: Theta
    statistics: Statistics
    log_likelihood: float
    converged: bool = False
    longest_step: float = _STEP_GROWTH  # that SQUAREM may take from here


class Coordinates(NamedTuple, Generic[Theta]):
    """Parameters as a vector that has no unit, and in which a straight line mostly stays among valid models."""

    to_vector: Callable[[Theta], Floats]
    from_vector: Callable[[Floats, Theta], Theta]  # what the vector leaves out is taken from the second argument


@dataclass(frozen=True)
class EM(Generic[Theta, Statistics]):
    """The two steps of one model on one set of data. With `coordinates`, the iteration is accelerated."""

    e_step: Callable[[Theta], tuple[Statistics, float]]
    m_step: Callable[[Statistics], Theta]
    coordinates: Coordinates[Theta] | None = None

    def at(self, parameters: Theta) -> Iterate[Theta, Statistics]:
        """The start of a run."""
        tasks.advance(0)
        return Iterate(parameters, *self.e_step(parameters))

    def run(self, current: Iterate[Theta, Statistics], tolerance: float, most: int) -> Iterate[Theta, Statistics]:
        """Iterate, at `most` so often, until an iteration changes the log likelihood by less than `tolerance`."""
        for _ in range(most):
            following = self.at(self.m_step(current.statistics))
            if abs(following.log_likelihood - current.log_likelihood) < tolerance:
                return replace(following, converged=True)
            current = self._squarem(self.coordinates, current, following) if self.coordinates else following
        return current

    def _squarem(
        self, coordinates: Coordinates[Theta], first: Iterate[Theta, Statistics], second: Iterate[Theta, Statistics]
    ) -> Iterate[Theta, Statistics]:
        """Extrapolate from three successive iterates θ0, θ1 and θ2 of plain EM, to which it falls back on a loss.

            r = θ1 - θ0,   v = θ2 - θ1 - r,   s = |r| / |v|,   θ = θ0 + 2 s r + s² v

        r is `change`, v `bend` and s `length`, where s = 1 gives θ2. Varadhan and Roland (2008), Simple and Globally
        Convergent Methods for Accelerating the Convergence of Any EM Algorithm.
        """
        third, longest = self.m_step(second.statistics), first.longest_step
        origin, middle, last = map(coordinates.to_vector, (first.parameters, second.parameters, third))
        change = middle - origin
        bend = last - middle - change
        length = min(math.sqrt((change @ change) / (bend @ bend)), longest) if bend @ bend > 0 else 1.0
        if length > 1:
            with suppress(DegenerateError, np.linalg.LinAlgError):
                leap = self.at(coordinates.from_vector(origin + 2 * length * change + length**2 * bend, third))
                landing = self.at(self.m_step(leap.statistics))  # which damps what the leap has overshot
                if landing.log_likelihood >= second.log_likelihood:
                    return replace(landing, longest_step=longest * _STEP_GROWTH if length == longest else longest)
            longest = max(length / _STEP_GROWTH, _STEP_GROWTH)
        return replace(self.at(third), longest_step=longest)

    def race(
        self,
        starts: Iterable[Theta | Iterate[Theta, Statistics]],
        tolerance: float,
        most: int,
        finalists: int = 1,
        short: int = 3,
    ) -> list[Iterate[Theta, Statistics]]:
        """Give each start a `short` run, and the better half of them a longer one, and so on. Return the best first.

        The last `finalists` get `most` iterations. Degenerate runs drop out, and if all do, the last error is raised.
        Short runs as starts are from Biernacki, Celeux and Govaert (2003), Choosing starting values for the EM
        algorithm for getting the highest likelihood in multivariate Gaussian mixture models.
        """
        waiting = self._different(starts)
        reserves: list[Iterate[Theta, Statistics]] = []
        iterations = short
        while True:
            final = len(waiting) <= finalists
            runs = []
            for run in waiting:
                try:
                    runs.append(run if run.converged else self.run(run, tolerance, most if final else iterations))
                except DegenerateError as error:
                    failure = error
            if not (runs or reserves):
                raise failure
            if runs and final:
                return _distinct(runs, tolerance)
            ranked = _distinct(runs, tolerance) + reserves
            kept = max(len(runs) // 2, finalists)
            waiting, reserves = list(ranked[:kept]), ranked[kept:]
            iterations += short

    def _different(self, starts: Iterable[Theta | Iterate[Theta, Statistics]]) -> list[Iterate[Theta, Statistics]]:
        """The starts, without any that is degenerate, or that is an earlier one with its states in another order."""
        kept: list[Iterate[Theta, Statistics]] = []
        for start in starts:
            try:
                run = start if isinstance(start, Iterate) else self.at(start)
            except DegenerateError as error:
                failure = error
                continue
            if not any(math.isclose(run.log_likelihood, each.log_likelihood, rel_tol=_ROUNDING) for each in kept):
                kept.append(run)
        if not kept:
            raise failure
        return kept


def _distinct(runs: list[Iterate[Theta, Statistics]], tolerance: float) -> list[Iterate[Theta, Statistics]]:
    """The runs from the best to the worst, without those that have converged to a maximum that is there already."""
    ranked = sorted(runs, key=lambda run: -run.log_likelihood)
    distinct = ranked[:1]
    for run in ranked[1:]:
        if not run.converged or distinct[-1].log_likelihood - run.log_likelihood > _SAME_MAXIMUM * tolerance:
            distinct.append(run)
    return distinct


def bic(log_likelihood: float, parameters: int, readings: int) -> float:
    """The Bayesian information criterion; less is better. Schwarz (1978), Estimating the Dimension of a Model."""
    return parameters * math.log(readings) - 2 * log_likelihood


def choose_size(fit: Callable[[int], tuple[Candidate, float]], most: int) -> tuple[Candidate, dict[int, float]]:
    """The fit of least BIC among those of size 1, 2 and so on up to `most`, and the BIC of each size that was tried.

    `fit` gives a fit and its BIC. The search ends once larger sizes have stopped gaining, or at a degenerate one.
    """
    best, lowest = fit(1)
    criteria, chosen = {1: lowest}, 1
    for size in range(2, most + 1):
        try:
            candidate, criteria[size] = fit(size)
        except DegenerateError:
            break
        if criteria[size] < criteria[chosen]:
            best, chosen = candidate, size
        if size - chosen >= _PATIENCE:
            break
    return best, criteria
