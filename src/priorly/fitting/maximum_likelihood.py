"""The maximum of a likelihood, or the posterior mode, over named parameters with bounds.

The search runs in unconstrained coordinates u, with an entry θ = t(u) for each (see `Coordinate`). At the maximum, the
covariance of the estimates is the inverse of the observed information I (minus the Hessian), by the delta method:

    cov(θ) = diag(t') I⁻¹ diag(t')

Where a `Constraint` ties a parameter's entries together, t(u) gives its factors, and its own Jacobian comes in too.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from priorly import tasks
from priorly.aliases import Floats, Indices
from priorly.fitting.estimate import ParameterEstimate, normal_cutoff, student_cutoff
from priorly.fitting.gradient import ChainRule
from priorly.fitting.information import covariance_from, has_a_ridge
from priorly.fitting.kinks import maximise_across_kinks
from priorly.fitting.newton import (
    BRIEF,
    FLAT,
    THOROUGH,
    TOLERANCE,
    WITHOUT_ERRORS,
    Derivatives,
    Effort,
    Gradients,
    Optimum,
    boundary_optimum,
    derivatives_from_gradients,
    maximise,
)
from priorly.fitting.priors import Prior
from priorly.fitting.protocol import Differentiable, LikelihoodFunction
from priorly.fitting.response_surface import maximise_noisy
from priorly.fitting.specification import Make, Specification
from priorly.formulas.function import DOMAIN_ERRORS, FAULTS
from priorly.statistics.parameters import (
    Constraint,
    Coordinate,
    Parameter,
    Parameters,
    labels,
    limits,
    named,
    places,
    replace_entry,
    starts,
)

Result = TypeVar("Result")

_ROWS_WORTH_THREADS = 50_000
# With fewer entries than this, differences of the likelihood are quicker than its score, and need no other kernel.
_ENTRIES_WORTH_A_SCORE = 5
EXACT_ERROR, _DIFFERENCED_ERROR = 1e-11, 1e-5  # the relative error of the information
_TRIAL = WITHOUT_ERRORS._replace(iterations=40, far_off=True)
_COLLAPSED = 1e-6  # of an entry's first distance from its bound
_LAST_DIGITS = 1e-13  # a relative change of an entry that should not show in the likelihood


@dataclass(frozen=True, eq=False)
class LikelihoodProblem:
    """A likelihood and any priors, as a `LogPosterior` over the entries of the free parameters."""

    make: Make
    likelihood: LikelihoodFunction
    parameters: Parameters
    spec: Specification
    derivatives: Callable[[Any, Floats], Derivatives] | None = None  # exact ones, of a likelihood at some values

    @cached_property
    def labels(self) -> list[str]:
        return labels(self.parameters)

    @cached_property
    def limits(self) -> Floats:
        return limits(self.parameters)

    @cached_property
    def prior(self) -> Prior:
        return self.spec.prior(self.parameters)

    @property
    def starts(self) -> Floats:
        return np.array(starts(self.parameters))

    @property
    def kinked(self) -> bool:
        """Whether the likelihood has a kink at each reading, so that its Hessian says nothing."""
        return False

    def model(self, values: Floats) -> Any:
        return self.make(**named(self.parameters, values.tolist()))

    def log_likelihood(self, values: Floats) -> float:
        return self.likelihood(self.model(values))

    def log_posterior(self, values: Floats) -> float:
        try:
            with np.errstate(all="ignore"):
                total = self.log_likelihood(values) + self.prior.log_density(values)
        except FAULTS:
            raise
        except DOMAIN_ERRORS:  # the start has shown that the function itself is sound
            return -math.inf
        return -math.inf if math.isnan(total) else total

    def posterior_derivatives(self, values: Floats) -> Derivatives:
        """The gradient and the information of the log posterior, for a problem that has exact `derivatives`."""
        assert self.derivatives is not None
        gradient, information = self.derivatives(self.likelihood, values)
        if not self.prior:
            return gradient, information
        prior_gradient, prior_information = self.prior.derivatives(values)
        return gradient + prior_gradient, information + prior_information

    @cached_property
    def gradient(self) -> Callable[[Floats], Floats] | None:
        """The likelihood's gradient by the entries, if it has a score and that is worth using."""
        likelihood, first = self.likelihood, self.starts
        if len(first) < _ENTRIES_WORTH_A_SCORE or not isinstance(likelihood, Differentiable):
            return None
        if not likelihood.has_score(self.model(first)):
            return None
        coordinates = _coordinates(self.parameters.values(), first)

        def sizes(values: Floats) -> Floats:
            return np.array([*map(Coordinate.size, coordinates, values.tolist())])

        return ChainRule(likelihood, self.model, sizes, first)

    def profile(self, values: Floats, held: int) -> tuple[Floats, float]:
        free = np.delete(np.arange(len(values)), held)
        low, high = self.limits.T
        # If the values at hand are ruled out, the problem's own starts may leave more room.
        for others in np.where((low < values) & (values < high), values, self.starts), self.starts:
            start = replace_entry(others, held, values[held])
            if len(free) and self.log_posterior(start) != -math.inf:
                return profile_search(self, start, free)
        return values, self.log_posterior(values)

    def cutoff(self, estimate: ParameterEstimate, tail: float, size: float | None = None) -> float:
        """The normal cutoff for one entry, and Student's for two or more, as a spread is then being estimated too.

        A prior takes trace(cov @ prior information) off the number of entries, so the cutoff may lie in between.
        `size` is the number of readings, if that is not the number of rows.
        """
        effective_entries = float(len(estimate.values))
        if self.prior:
            prior_information = self.prior.derivatives(estimate.values)[1]
            effective_entries -= np.nansum(np.where(np.isinf(estimate.cov), 0, estimate.cov) * prior_information)
        normal = normal_cutoff(tail)
        if effective_entries <= 1:
            return normal
        size = max(size or len(self.likelihood), 2)
        return normal + min(effective_entries - 1, 1) * (student_cutoff(tail, size, size - 1) - normal)

    def without_priors(self, estimate: ParameterEstimate) -> tuple[Self, ParameterEstimate]:
        alone = replace(self.restarted(estimate), spec=self.spec._replace(priors=None))
        return alone, maximise_likelihood(alone)

    def restarted(self, estimate: ParameterEstimate) -> Self:
        """The problem, starting from an estimate. An entry on its bound keeps its old start, so that it can leave."""
        moved = {}
        for (name, old), place in zip(self.parameters.items(), places(self.parameters).values(), strict=True):
            kept = np.isfinite(estimate.stderr[place]) | (old.constraint is not None)  # which moves it off by itself
            moved[name] = replace(old, starts=tuple(np.where(kept, estimate.values[place], old.starts).tolist()))
        return replace(self, parameters=moved)


class _NoData(tuple[()]):
    noisy = False

    def sample(self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class PlainProblem(LikelihoodProblem):
    """A problem with no model. A subclass computes `log_likelihood` from the entries themselves."""

    make: Make = field(default=dict, kw_only=True)
    likelihood: Any = field(default=_NoData(), kw_only=True)


def _coordinates(parameters: Iterable[Parameter], start: Floats) -> list[Coordinate]:
    entries = [(parameter, k) for parameter in parameters for k in range(len(parameter.starts))]
    return [Coordinate(*entry, value) for entry, value in zip(entries, start.tolist(), strict=True)]


class _UnconstrainedSearch:
    """A search over the `free` entries, in coordinates that have no bounds. The others stay as in `start`.

    Its "factors" are those of each constrained parameter that is wholly free, and otherwise the entries themselves.
    """

    def __init__(self, problem: LikelihoodProblem, start: Floats, free: Indices) -> None:
        self.problem, self.start, self.free = problem, start.copy(), free
        self.constraints: list[tuple[slice, Constraint]] = []
        moved = []
        for parameter, place in zip(problem.parameters.values(), places(problem.parameters).values(), strict=True):
            if parameter.constraint and {*range(place.start, place.stop)} <= {*free.tolist()}:
                factors = parameter.constraint.factors(replace(parameter, starts=tuple(start[place].tolist())))
                self.constraints.append((place, parameter.constraint))
                self.start[place] = [factor.starts[0] for factor in factors]
                moved += factors
            else:
                moved.append(parameter)
        every = _coordinates(moved, self.start)
        self.coordinates = [every[k] for k in free.tolist()]
        self.origin = np.array([coordinate.origin for coordinate in self.coordinates])

    def transform(self, position: Floats) -> Floats:
        """The rows t(u), t'(u) and t''(u), for the free factors."""
        return np.array([each.at(u) for each, u in zip(self.coordinates, position.tolist(), strict=True)]).T

    def entries(self, factors: Floats) -> Floats:
        """All the entries, from the free factors."""
        values = replace_entry(self.start, self.free, factors)
        for place, constraint in self.constraints:
            values[place] = constraint.entries(values[place])
        return values

    def values(self, position: Floats) -> Floats:
        return self.entries(self.transform(position)[0])

    def log_posterior_with(self, factors: Floats, changed: int, factor: float) -> float:
        return self.problem.log_posterior(self.entries(replace_entry(factors, changed, factor)))

    def jacobian(self, factors: Floats) -> Floats:
        """Of the free entries by the free factors."""
        every = replace_entry(self.start, self.free, factors)
        jacobian = np.eye(len(every))
        for place, constraint in self.constraints:
            jacobian[place, place] = constraint.jacobian(every[place])
        return jacobian[self.free][:, self.free]

    def _each(self, function: Callable[[Floats], Result], points: Sequence[Floats]) -> Iterable[Result]:
        long = len(self.problem.likelihood) > _ROWS_WORTH_THREADS
        return tasks.in_parallel(function, points) if long else map(function, points)

    def objective(self, positions: Sequence[Floats]) -> Iterable[float]:
        return self._each(self.problem.log_posterior, [self.values(position) for position in positions])

    def _gradient(self, by_entries: Callable[[Floats], Floats], position: Floats) -> Floats:
        factors, first, _ = self.transform(position)
        values, prior = self.entries(factors), self.problem.prior
        gradient = by_entries(values) + (prior.derivatives(values)[0] if prior else 0)
        every = replace_entry(self.start, self.free, factors)
        for place, constraint in self.constraints:
            gradient[place] = gradient[place] @ constraint.jacobian(every[place])
        return gradient[self.free] * first

    @property
    def gradients(self) -> Gradients | None:
        by_entries = self.problem.gradient
        return None if by_entries is None else partial(self._each, partial(self._gradient, by_entries))

    @property
    def exact(self) -> Callable[[Floats], Derivatives] | None:
        return self._derivatives if self.problem.derivatives and not self.constraints else None

    def _derivatives(self, position: Floats) -> Derivatives:
        """By the chain rule, g t' and diag(t') I diag(t') - diag(g t''), from the gradient g and information I in θ."""
        free_values, first, second = self.transform(position)
        values = replace_entry(self.start, self.free, free_values)
        gradient, information = self.problem.posterior_derivatives(values)
        gradient, information = gradient[self.free], information[self.free][:, self.free]
        return gradient * first, information * first * first[:, None] - np.diag(gradient * second)

    @np.errstate(all="ignore")
    def run(self, effort: Effort, trial: Optimum | None = None) -> Optimum:
        """From the start, or from where a `trial` from that same start has converged."""
        if self.problem.likelihood.noisy:
            return maximise_noisy(self.objective, self.origin)
        across_kinks = self.problem.kinked and maximise_across_kinks(self.objective, self.origin, effort)
        if across_kinks:
            return across_kinks
        origin = trial.position if trial and trial.converged else self.origin
        optimum = maximise(self.objective, origin, self.exact, effort, self.gradients)
        if not optimum.converged or (optimum.cramped and effort is THOROUGH):
            return boundary_optimum(self.objective, optimum, effort)
        if effort is BRIEF or self.gradients or not has_a_ridge(optimum.information):
            return optimum
        # The information dates from before the last step, where what was left of the gradient can curve a flat ridge.
        # Quasi-Newton steps leave none.
        again = maximise(self.objective, optimum.position, self.exact, effort, self.gradients)
        return again if again.converged else optimum


@np.errstate(all="ignore")
def trial_optimum(problem: LikelihoodProblem) -> Optimum:
    """Where Newton's method alone leads from the problem's starts."""
    search = _UnconstrainedSearch(problem, problem.starts, np.arange(len(problem.limits)))
    return maximise(search.objective, search.origin, search.exact, _TRIAL, search.gradients)


def profile_search(problem: LikelihoodProblem, start: Floats, free: Indices) -> tuple[Floats, float]:
    """The best values over the `free` entries, and the maximum, from a start that is close."""
    search = _UnconstrainedSearch(problem, start, free)
    optimum = search.run(BRIEF)
    return search.values(optimum.position), optimum.value


def maximise_likelihood(problem: LikelihoodProblem, trial: Optimum | None = None) -> ParameterEstimate:
    """The maximum that lies uphill of the problem's starts. For long data, a subsample gives better starts first.

    The search carries on from the `trial_optimum` of that subsample, if it is given.
    """
    sample = problem.likelihood.sample()
    if sample is not problem.likelihood:
        problem = problem.restarted(maximise_likelihood(replace(problem, likelihood=sample), trial))
        trial = None
    return _checked_for_a_pole(problem, maximise_over(problem, np.arange(len(problem.limits)), trial=trial))


def maximise_over(
    problem: LikelihoodProblem, free: Indices, effort: Effort = THOROUGH, trial: Optimum | None = None
) -> ParameterEstimate:
    """The maximum over the `free` entries. The others stay at their starts, and have no error."""
    search = _UnconstrainedSearch(problem, problem.starts, free)
    position, best, information, converged, _ = search.run(effort, trial)
    factors, slopes, _ = search.transform(position)
    on_bound = np.isnan(information.diagonal()) & converged
    for i, coordinate in enumerate(search.coordinates):
        bound = min(coordinate.low, coordinate.high, key=lambda bound: abs(bound - factors[i]))
        gap, first_gap = factors[i] - bound, abs(bound - coordinate.start)
        if abs(gap) < first_gap / 2:  # it has made for the bound, so put it there if that is as good
            reached = search.log_posterior_with(factors, i, bound)
            if reached >= best - TOLERANCE:
                factors[i], best, on_bound[i] = bound, reached, True
        ran_off = abs(gap) > 100 * first_gap
        if ran_off and search.log_posterior_with(factors, i, bound + 10 * gap) > best - FLAT:
            information[i] = information[:, i] = 0  # it is on its way to infinity, and what curves there is rounding
    cov = covariance_from(information, slopes, on_bound, EXACT_ERROR if search.exact else _DIFFERENCED_ERROR)
    return ParameterEstimate.of(search.entries(factors), _of_all_entries(search, factors, cov), converged)


def covariance_at_start(problem: LikelihoodProblem, free: Indices) -> Floats:
    """The covariance that `maximise_over` would give, for a problem that has a score and starts at its maximum."""
    search = _UnconstrainedSearch(problem, problem.starts, free)
    if search.gradients is None:
        return maximise_over(problem, free).cov
    factors, slopes, _ = search.transform(search.origin)
    information = derivatives_from_gradients(search.gradients, search.origin)[1]
    best, on_bound = problem.log_posterior(problem.starts), np.zeros(len(free), bool)
    for i, coordinate in enumerate(search.coordinates):
        if math.isfinite(coordinate.low):
            on_bound[i] = search.log_posterior_with(factors, i, coordinate.low) >= best - FLAT
    cov = covariance_from(information, slopes, on_bound, _DIFFERENCED_ERROR)
    return _of_all_entries(search, factors, cov)


def _of_all_entries(search: _UnconstrainedSearch, factors: Floats, cov: Floats) -> Floats:
    """From the covariance of the free factors, by the delta method. An entry is on a bound if its own factor is."""
    if search.constraints:
        jacobian, variances = search.jacobian(factors), cov.diagonal()
        on_bound, undetermined = np.isnan(variances), jacobian[:, np.isinf(variances)].any(axis=1)
        jacobian[undetermined] = 0
        cov = jacobian @ np.where(np.isfinite(cov), cov, 0.0) @ jacobian.T
        cov[undetermined, undetermined] = math.inf
        cov[on_bound] = cov[:, on_bound] = math.nan
    if len(cov) == len(search.start):
        return cov
    whole = np.zeros((len(search.start),) * 2)
    whole[np.ix_(search.free, search.free)] = cov
    return whole


def _checked_for_a_pole(problem: LikelihoodProblem, estimate: ParameterEstimate) -> ParameterEstimate:
    """A spread that shrinks onto one reading makes a pole of the likelihood, which only rounding stops a search at."""
    values = estimate.values
    shares = np.where(problem.limits[:, 0] == 0, values, math.nan) / np.where(problem.starts > 0, problem.starts, 1)
    shrunk = np.flatnonzero((shares > 0) & (shares < _COLLAPSED))
    if not len(shrunk):
        return estimate
    entry, best = int(shrunk[shares[shrunk].argmin()]), problem.log_posterior(values)
    if problem.log_posterior(replace_entry(values, entry, values[entry] / _COLLAPSED)) > best - 1:
        return estimate  # it is merely too small to matter
    nudged = (values * (1 + _LAST_DIGITS)).clip(*problem.limits.T)
    if estimate.converged and abs(problem.log_posterior(nudged) - best) < FLAT:
        return estimate
    return replace(estimate, converged=False, collapsed=entry)
