"""Nonlinear least squares for a curve, as a `LogPosterior`, and which searches to try for its minimum.

With S the sum of the squared residuals, each over any stated sd, and dof the points less the entries:

    the sd is stated    log likelihood = -S / 2                cov = (J'J)⁻¹
    it is estimated     log likelihood = -(dof / 2) log S      cov = (J'J)⁻¹ noise²,   noise² = S / dof

A prior adds -2 noise² log prior to the cost S. Where the noise is estimated, the search is repeated until it settles.
Bates and Watts (1988), Nonlinear Regression Analysis and Its Applications.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from priorly.aliases import Floats, Mask
from priorly.fitting.curves.levenberg_marquardt import Box, Linearisation, Minimum, Strategy, levenberg_marquardt
from priorly.fitting.curves.qr import Factorisation
from priorly.fitting.curves.residuals import Residuals
from priorly.fitting.curves.slope_scan import has_wide_x_errors, tilted_starts
from priorly.fitting.estimate import ParameterEstimate, mark_undetermined, normal_cutoff, student_cutoff
from priorly.fitting.priors import Prior
from priorly.fitting.specification import UNBOUNDED
from priorly.frames.arrays import LARGEST
from priorly.statistics.moments import spread_evenly

LARGEST_RESIDUAL = 1e150  # the square of a larger one may overflow
_USUAL = Strategy(initial_radius=3.0)
_PROFILING = Strategy(most_steps=100)
_MOST_NOISE_ROUNDS, _NOISE_TOLERANCE = 200, 1e-9
_FIRST_NOISE_SHARE = 1e-3  # the residuals at a poor start would make the data seem worthless beside the prior
_LEAST_INFORMATION = 1e-8  # of a prior, over its width squared, where its log density is not concave
# In units of the relative error of J: a ridge, and two limits to the inflation of a standard error by collinearity.
_RIDGE, _WELL_DETERMINED, _DETERMINED = 1e3, 1e-4, 3e-5
_SUBSAMPLE = 1 << 12  # points
_EASY = 12  # steps: a start that is further off than this may have led to a local minimum
_STRAYED = 0.5  # of an entry: a longer move, once errors in x are counted, may be a run towards an upright line
_TIE = 1e-4  # of log posterior
_EXACT = 1e-22  # a sum of squares that is a smaller share of y's own is rounding


@dataclass(frozen=True, eq=False)
class CurveEstimate(ParameterEstimate):
    qr: Factorisation  # whose covariance, times the noise squared, is the estimates'
    noise: float  # 1 where the sd is stated
    steps: int
    plausible: bool  # the scatter is not far above any stated sd


@dataclass(frozen=True, eq=False)
class CurveProblem(Residuals):
    """The residuals, with the bounds and the priors of the entries."""

    box: Box | None
    prior: Prior
    sd_is_relative: bool = False  # the points' sds only weigh them against each other

    @property
    def labels(self) -> list[str]:
        return self.layout.labels

    @cached_property
    def limits(self) -> Floats:
        return np.transpose(self.box) if self.box else np.full((len(self.labels), 2), UNBOUNDED)

    @property
    def dof(self) -> int:
        return len(self.points.y) - len(self.labels)

    @property
    def sd_is_stated(self) -> bool:
        return self.points.sd is not None and not self.sd_is_relative

    @np.errstate(all="ignore")
    def sum_of_squares(self, values: Floats) -> float:
        residuals = self.weighted(values)[0]
        return float(residuals @ residuals)

    @np.errstate(all="ignore")
    def log_posterior(self, values: Floats) -> float:
        squares = self.sum_of_squares(values)
        log_likelihood = -squares / 2 if self.sd_is_stated else -self.dof / 2 * float(np.log(squares))
        total = log_likelihood + self.prior.log_density(values)
        return -math.inf if math.isnan(total) else total

    def profile(self, values: Floats, held: int) -> tuple[Floats, float]:
        low, high = self.limits.T.copy()
        low[held] = high[held] = values[held]
        estimate = replace(self, box=(low, high)).solve(values, _PROFILING)
        best = estimate.values if estimate else values
        return best, self.log_posterior(best)

    def cutoff(self, estimate: ParameterEstimate, tail: float) -> float:
        return normal_cutoff(tail) if self.sd_is_stated else student_cutoff(tail, self.dof, self.dof)

    def without_priors(self, estimate: ParameterEstimate) -> tuple[Self, ParameterEstimate]:
        alone = replace(self, prior=Prior(None, [], []))
        return alone, alone.solve(estimate.values, _USUAL) or estimate

    @np.errstate(all="ignore")
    def solve(self, values: Floats, strategy: Strategy) -> CurveEstimate | None:
        """The minimum downhill of these values, or None if the curve is undefined at them."""
        if self.sd_is_stated or not self.prior:
            minimum = self.minimise(values, strategy)
            return minimum and self._estimate(minimum, 1.0 if self.sd_is_stated else math.sqrt(minimum.last.variance))
        noise = _FIRST_NOISE_SHARE * math.sqrt(self.sum_of_squares(values) / self.dof)
        for turn in range(_MOST_NOISE_ROUNDS):
            minimum = self.minimise(values, strategy, noise)
            if minimum is None:
                return None
            values = minimum.values
            noise, before = math.sqrt(self.sum_of_squares(values) / self.dof), noise
            if turn and abs(noise - before) <= _NOISE_TOLERANCE * noise:
                return self._estimate(minimum, noise)
        return minimum and self._estimate(minimum._replace(converged=False), noise)

    def minimise(self, values: Floats, strategy: Strategy, noise: float = 1.0) -> Minimum | None:
        """One search, in which the priors are weighed against this much noise."""
        linearise = partial(self._linearise, noise)
        error = self.curve.derivative_error
        return levenberg_marquardt(linearise, values, self.box, error, strategy, error if self.curve.solves else 0.0)

    def _linearise(self, noise: float, values: Floats) -> Linearisation | None:
        qr = self.factorise(values)
        norms = qr.column_norms()
        if not sum(norms.tolist()) < LARGEST_RESIDUAL:
            return None
        cost = float(norms[-1]) ** 2
        if not self.prior:
            return Linearisation(values, cost, qr, norms[:-1], cost / max(self.dof, 1))
        cost -= 2 * noise * noise * self.prior.log_density(values)
        if not math.isfinite(cost):
            return None
        qr = with_prior(qr, self.prior, values, noise)
        return Linearisation(values, cost, qr, qr.column_norms()[:-1], noise * noise)

    def _estimate(self, minimum: Minimum, noise: float) -> CurveEstimate:
        """The minimum with its standard errors."""
        error = self.curve.derivative_error
        qr = minimum.last.qr.holding(minimum.held) if self.box and minimum.held.any() else minimum.last.qr
        norms = np.where(minimum.held | (minimum.last.norms == 0), 1, minimum.last.norms)
        stderr = qr.stderr()
        if not ((stderr > 0) & (stderr * norms < _WELL_DETERMINED / error) & (stderr < LARGEST)).all():
            # Some columns are alike but for rounding. A ridge keeps them from spoiling the errors of the others.
            qr = qr.with_diagonal(_RIDGE * error * norms)
            stderr = qr.stderr()
            stderr[~((stderr * norms < _DETERMINED / error) & (stderr < LARGEST))] = math.inf
        stderr[stderr < math.inf] *= noise
        stderr[minimum.held] = math.nan
        plausible = not self.sd_is_stated or minimum.last.variance < 1 + 6 / math.sqrt(max(self.dof, 1))
        covariance = partial(_cov, qr, noise, stderr)
        return CurveEstimate(minimum.values, stderr, covariance, minimum.converged, qr, noise, minimum.steps, plausible)


def _cov(qr: Factorisation, noise: float, stderr: Floats) -> Floats:
    """The covariance, with NaN for the entries on a bound and an infinite variance for undetermined ones."""
    cov = qr.cov() * (noise * noise)
    if math.isfinite(sum(stderr.tolist())):
        return cov
    mark_undetermined(cov, np.isinf(stderr))
    held = np.isnan(stderr)
    cov[held] = cov[:, held] = math.nan
    return cov


def with_prior(qr: Factorisation, prior: Prior, values: Floats, noise: float) -> Factorisation:
    """With pseudo-observations A s = b that have the priors' information I and gradient g: A'A = I and A'b = g."""
    weights, targets = np.zeros((2, len(values)))
    for each in prior.independent:
        gradient, information = each.derivatives(values)
        weights[each.entries] = np.sqrt(np.fmax(information, _LEAST_INFORMATION / each.width**2))
        targets[each.entries] = np.nan_to_num(gradient) / weights[each.entries]
    qr = qr.with_diagonal(noise * weights, noise * targets)
    for term in prior.joint:
        gradient, information = term.whitened_derivatives(values)
        eigenvalues, directions = np.linalg.eigh(np.nan_to_num(information))
        roots = np.sqrt(np.maximum(np.abs(eigenvalues), _LEAST_INFORMATION))
        rows = np.zeros((len(gradient), len(values) + 1))
        rows[:, term.entries] = np.linalg.solve(term.root, directions * roots).T
        rows[:, -1] = gradient @ directions / roots
        qr = qr.dense().with_rows(noise * rows)
    return qr


def solve_with_restarts(problem: CurveProblem, start: Floats) -> CurveEstimate | None:
    """None if the curve is undefined at the start. A search that is long or ends badly is checked by others."""
    warm = _warm_start(problem, start)
    best = None if warm is None else problem.solve(warm, _USUAL)
    settled = best is not None and best.is_determined and (problem.points.x_sd is None or best.plausible)
    if warm is not None and (has_wide_x_errors(problem) or (not settled and _has_strayed(best, warm))):
        for tilted in tilted_starts(problem, warm):
            best = _better(problem, problem.solve(tilted.clip(*problem.limits.T), _USUAL), best)
    if settled:
        return best
    for tried, strategy in enumerate(_strategies(problem, start)):
        best = _better(problem, problem.solve(start, strategy), best)
        if best is None or (best.is_determined and (tried or (best.steps <= _EASY and best.plausible))):
            break
    return best


def _has_strayed(estimate: CurveEstimate | None, start: Floats) -> bool:
    return not (estimate and estimate.is_determined and np.allclose(estimate.values, start, rtol=_STRAYED, atol=0))


def _warm_start(problem: CurveProblem, start: Floats) -> Floats | None:
    """A better start, from an easier problem: with a few of many points, or with no errors in x."""
    points = problem.points
    if len(points.y) > 8 * _SUBSAMPLE and problem.curve.pointwise and not problem.layout.per_group:
        few = points.at(spread_evenly(len(points.y), _SUBSAMPLE))
        estimate = solve_with_restarts(replace(problem, points=few), start)
        return estimate.values if estimate and estimate.is_determined else None
    if points.x_sd is None:
        return None
    exact_x = replace(problem, points=points._replace(x_sd=None))
    minimum = exact_x.minimise(start, Strategy(rough=True, rescue=_rescue(exact_x, start)))
    return minimum.values if minimum else None


def _strategies(problem: CurveProblem, start: Floats) -> Iterator[Strategy]:
    """The usual search; variable projection; very short first steps; and the usual one without its rescue."""

    rescue = _rescue(problem, start)
    yield _USUAL._replace(rescue=rescue)
    linear = problem.linear_entries(start) & np.isinf(problem.limits).all(axis=1)
    if linear.all():
        return
    if linear.any():
        yield Strategy(initial_radius=0.5, projected=linear)
    yield Strategy(initial_radius=0.01)
    if rescue and linear.any():
        yield _USUAL


def _rescue(problem: CurveProblem, start: Floats) -> Callable[[], Mask] | None:
    """What finds the entries to solve for if the first step goes wild, unless there are bounds or groups."""
    return None if problem.box or problem.layout.per_group else partial(problem.linear_entries, start)


def _better(problem: CurveProblem, new: CurveEstimate | None, old: CurveEstimate | None) -> CurveEstimate | None:
    """Of two that are as good, the old stays, as it is likelier to keep the start's signs and order of terms."""
    if new is None or old is None:
        return new or old
    y, sd = problem.points.y, problem.points.sd
    rounding = _EXACT * np.square(y if sd is None else y / sd).sum()
    both_exact = max(problem.sum_of_squares(new.values), problem.sum_of_squares(old.values)) <= rounding
    gain = 0.0 if both_exact else problem.log_posterior(new.values) - problem.log_posterior(old.values)
    return new if gain > _TIE or (gain > -_TIE and new.is_determined and not old.is_determined) else old
