"""Newton's method with a backtracking line search, for a log likelihood.

    step = I⁻¹ g,   predicted gain = g' step / 2,   x <- x + step / 4^k   for the first k that raises f(x)

f is the `objective`, x the `position`, g the `gradient`, and I the `information`: minus the Hessian. Where I is not
positive definite, its eigenvalues are replaced by their sizes, so that the step still leads uphill. The derivatives are
exact or else central differences. Where only g is exact, I is found from differences of g, and between two such costly
steps come quasi-Newton steps, which update it by the BFGS formula. A search from far off takes such steps with g by
forward differences too, once f is concave, so that it keeps to Newton's own peak.
Nocedal and Wright (2006), Numerical Optimization.

A maximum may lie on the boundary of the likelihood's domain, as where a distribution's range starts at the least
reading. Newton's method stalls at the first such boundary that it meets, so the Nelder-Mead simplex takes over.
Nelder and Mead (1965), A simplex method for function minimization.

A fit needs the Hessian anyway, so Newton's method takes the fewest evaluations; and importing SciPy's optimisers would
take longer than a whole small fit.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import scipy

from priorly.aliases import Floats
from priorly.formulas.differences import central_stencil, gradient_and_hessian

Objective = Callable[[Sequence[Floats]], Iterable[float]]  # several points at once, so that they can share the cores
Gradients = Callable[[Sequence[Floats]], Iterable[Floats]]  # likewise
Derivatives = tuple[Floats, Floats]  # the gradient, and the information

TOLERANCE = 1e-6  # of log likelihood: a step that predicts a smaller gain is the last
FLAT = 1e-3  # less information than this leaves a coordinate unknown over its whole range

_SURE_TOLERANCE = TOLERANCE / 100  # for a gain that was realised, or that exact derivatives predict
# With exact derivatives, so small a gain and so short a step are the last if the next gain will be below the third.
_QUADRATIC_GAIN, _QUADRATIC_STEP, _LEAST_NEXT_GAIN = 1e-2, 1e-4, 1e-11
_LEAST_EIGENVALUE = 1e-9  # of the scaled information, in a step's denominator
_MOST_BACKTRACKS, _BACKTRACK = 12, 0.25
_LONGEST_STEP, _LONGEST_FINAL_STEP, _FURTHEST_POSITION = 2.0, 0.5, 300.0
_OFF_SADDLE = 0.25  # of the longest step: the least along negative curvature
_NARROWEST_DIFFERENCE, _WIDEST_DIFFERENCE = 1e-10, 0.003
_FIRST_DIFFERENCE = _WIDEST_DIFFERENCE / 3
_NARROWING = 100  # of differences that have crossed a boundary
# Differences that were so many times as wide as they should be may mislead a step, and cannot give the Hessian.
_WIDE_FOR_STEP, _WIDE_FOR_HESSIAN = 2, 30
_DIFFERENCE_IN_STDERRS = 0.03  # wide enough for rounding not to show, and narrow enough for f to be quadratic
_ROUNDING, _LEAST_ROUNDING = 1e-12, 1e-14  # the relative error of f, at worst and at best
_NEGLIGIBLE_GAIN = 5e-4  # a search that cannot realise a smaller predicted gain has still converged
_GRADIENT_NARROWING = 0.003  # differences of the gradient are one-sided, and lose fewer digits than those of f
_LEAST_QUASI_GAIN = 1e-8  # quasi-Newton steps are cheap, and end where the Newton step after them is surely the last
_MOST_DIFFERENCED = 30  # parameters, up to which differences of f take over from a gradient that leads nowhere
_QUASI_ROUND = 5  # a Newton step and the quasi-Newton steps after it count as so many iterations
_QUASI_STEPS = 3  # at most, for each parameter, before the information is found afresh

MOST_IN_SIMPLEX = 8  # parameters
# A simplex collapses against a boundary, so it is restarted in these sizes in turn, until a few restarts gain nothing.
_SIMPLEX_SIZES = 0.1, -0.1, 1e-3, -1e-3
_NEAR, _TOUCHING = 1e-3, 1e-7  # distances from the boundary, in the search's coordinates
_STEEPEST = 1e-4  # a larger relative fall within `_TOUCHING` shows a pole of the likelihood, and not a maximum


class Optimum(NamedTuple):
    position: Floats
    value: float
    information: Floats
    converged: bool
    cramped: bool = False  # a boundary was in the way of its differences, so it may only have stalled there


class Point(NamedTuple):
    position: Floats
    value: float


class Effort(NamedTuple):
    """How long to search."""

    iterations: int  # of Newton's method
    restarts: int  # of the simplex
    idle_restarts: int
    evaluations: int  # by one simplex, for each parameter
    resolution: float  # of the simplex
    informed: bool = True  # the information at the maximum is wanted, so quasi-Newton steps cannot end the search
    far_off: bool = False  # the start is, so that quasi-Newton steps pay even where their gradients are differences


THOROUGH = Effort(100, 16, 3, 500, 1e-10)
WITHOUT_ERRORS = THOROUGH._replace(informed=False)
BRIEF = Effort(20, 2, 1, 60, 1e-5, False)  # for a profile, which has a close start and needs only the value


def maximise(
    objective: Objective,
    start: Floats,
    exact: Callable[[Floats], Derivatives] | None,
    effort: Effort,
    gradients: Gradients | None = None,
    solve: Callable[[Floats, Floats], Floats] | None = None,
) -> Optimum:
    """The local maximum uphill of `start`. The objective is minus infinity where it is undefined.

    A concave objective may bring its own way to `solve` for the step I⁻¹ g, and its exact I may then be sparse.
    """
    position, (value,) = start, objective([start])
    widths = np.full(len(start), _FIRST_DIFFERENCE)  # of the finite differences
    predicted, cramped = 0.0, False
    left = effort.iterations
    while left > 0:
        left -= _QUASI_ROUND if gradients else 1
        if exact:
            gradient, information = exact(position)
        elif gradients:
            gradient, information = derivatives_from_gradients(gradients, position, widths)
        else:
            gradient, hessian = gradient_and_hessian(objective, position, value, widths)
            information = -hessian
        if not (solve or np.isfinite(information).all()):  # fall back to differences, and then to narrower ones
            if widths.max() < _NARROWEST_DIFFERENCE:
                break
            cramped = not (exact or gradients)
            widths = widths / _NARROWING if cramped else widths
            exact = gradients = None
            continue
        widths_used, widths = widths, widths if exact else _difference_widths(information)
        step = (solve or _newton_step)(gradient, information)
        predicted, predicted_before = float(gradient @ step) / 2, predicted
        final = _is_final(step, predicted, predicted_before, exact is not None)
        slack = _ROUNDING * abs(value) if final and exact else 0.0
        found = line_search(objective, position, step, value - slack, 1 if final else _MOST_BACKTRACKS)
        if found:
            final = final or (found.value - value < _SURE_TOLERANCE and predicted < 2 * _NEGLIGIBLE_GAIN)
            differenced = effort.far_off and not (exact or gradients or cramped) and _is_concave(information)
            if (gradients or differenced) and not final:
                left -= _QUASI_ROUND - 1 if differenced else 0
                gradient_at = partial(_gradient_at, objective, gradients, widths)
                found, settled = _quasi_newton(objective, gradient_at, found, position, (gradient, information))
                if settled and not effort.informed:
                    return Optimum(*found, information, True)
            position, value = found
        else:
            final = final or predicted < _NEGLIGIBLE_GAIN + _ROUNDING * abs(value)
            if gradients and not final and len(start) <= _MOST_DIFFERENCED:
                gradients = None  # rounding can spoil a gradient where it spares f, as under a very wide prior
            elif not final and (widths_used < _WIDE_FOR_STEP * widths).all():  # narrower differences would not help
                break
        if final and (widths_used < _WIDE_FOR_HESSIAN * widths).all():
            return Optimum(position, value, information, True, cramped)
    return Optimum(position, value, information, False)


def line_search(objective: Objective, position: Floats, step: Floats, floor: float, trials: int) -> Point | None:
    """The first of ever shorter steps that ends above the floor, if any does."""
    for shrink in _BACKTRACK ** np.arange(trials):
        trial = np.clip(position + shrink * step, -_FURTHEST_POSITION, _FURTHEST_POSITION)
        (reached,) = objective([trial])
        if reached > floor:
            return Point(trial, reached)
    return None


def _is_concave(information: Floats) -> bool:
    return bool(_scaled_eigenvectors(information)[0].min() > 0)


def _gradient_at(objective: Objective, gradients: Gradients | None, widths: Floats, point: Point) -> Floats:
    """The exact gradient, or else forward differences. `widths` are those that would suit central ones."""
    if gradients:
        return next(iter(gradients([point.position])))
    steps = _GRADIENT_NARROWING * widths
    return (np.array([*objective(list(point.position + np.diag(steps)))]) - point.value) / steps


def _quasi_newton(
    objective: Objective, gradient_at: Callable[[Point], Floats], point: Point, before: Floats, derivatives: Derivatives
) -> tuple[Point, bool]:
    """Carry on from a Newton step, which led to `point` from the position `before` with these `derivatives`.

    After a move s over which the gradient falls by y, the BFGS update keeps I positive definite and makes I s = y:

        I <- I + y y' / (y's) - I s s' I / (s'I s),   if y's > 0

    Returns the last point, and whether nothing seems left to gain there.
    """
    gradient_before, information = derivatives
    eigenvalues, directions, scales = _scaled_eigenvectors(information)
    root = directions * scales[:, None] * np.sqrt(np.abs(eigenvalues))
    information = root @ root.T
    for _ in range(_QUASI_STEPS * len(before)):
        gradient = gradient_at(point)
        if not np.isfinite(gradient).all():
            break
        move, fall = point.position - before, gradient_before - gradient
        foretold = information @ move
        if fall @ move > 0 and foretold @ move > 0:
            information += np.outer(fall, fall) / (fall @ move) - np.outer(foretold, foretold) / (foretold @ move)
        if not np.isfinite(information).all():
            break
        step = _quasi_newton_step(gradient, information)
        if gradient @ step / 2 < _LEAST_QUASI_GAIN + _LEAST_ROUNDING * abs(point.value):
            return point, True
        found = line_search(objective, point.position, step, point.value, _MOST_BACKTRACKS // 2)
        if not found:
            break
        before, gradient_before, point = point.position, gradient, found
    return point, False


def _quasi_newton_step(gradient: Floats, information: Floats) -> Floats:
    """`_newton_step`, which is plainly I⁻¹ g if I is positive definite and that is not too long."""
    with suppress(np.linalg.LinAlgError):
        step = np.asarray(np.linalg.solve(information, gradient), float)
        if np.abs(step).max() < _LONGEST_STEP and gradient @ step > 0:
            return step
    return _newton_step(gradient, information)


def derivatives_from_gradients(gradients: Gradients, position: Floats, widths: Floats | None = None) -> Derivatives:
    """The gradient, and the information from its forward differences. `widths` are those that would suit f itself."""
    steps = _GRADIENT_NARROWING * (np.full(len(position), _FIRST_DIFFERENCE) if widths is None else widths)
    (gradient,) = gradients([position])
    if not np.isfinite(gradient).all():
        return gradient, np.outer(gradient, gradient)
    information = (gradient - np.array([*gradients(list(position + np.diag(steps)))])) / steps[:, None]
    return gradient, (information + information.T) / 2


def derivatives_along(objective: Objective, x: Floats, value: float, basis: Floats, width: float) -> Derivatives:
    """The derivatives of f(x + z @ basis) by z at 0, by central differences of this width. `value` is f(x)."""
    origin = np.zeros(len(basis))
    gradient, hessian = gradient_and_hessian(
        lambda moves: objective([x + move @ basis for move in moves]), origin, value, origin + width
    )
    return gradient, -hessian


def _is_final(step: Floats, predicted: float, predicted_before: float, exact: bool) -> bool:
    """Whether nothing worth having will be left to gain after this step."""
    length = float(np.abs(step).max())
    if not exact:
        return predicted < TOLERANCE and length < _LONGEST_FINAL_STEP
    # Convergence is quadratic, so the next predicted gain will be about predicted³ / predicted_before².
    is_close = 0 < predicted < _QUADRATIC_GAIN and length < _QUADRATIC_STEP
    next_is_nothing = is_close and predicted**3 < _LEAST_NEXT_GAIN * predicted_before**2
    return next_is_nothing or (predicted < _SURE_TOLERANCE and length < _LONGEST_FINAL_STEP)


def _difference_widths(information: Floats) -> Floats:
    """A fixed share of each coordinate's standard error, up to the widest."""
    least_information = (_DIFFERENCE_IN_STDERRS / _WIDEST_DIFFERENCE) ** 2
    return _DIFFERENCE_IN_STDERRS / np.sqrt(np.maximum(np.abs(np.diagonal(information)), least_information))


def _scaled_eigenvectors(information: Floats) -> tuple[Floats, Floats, Floats]:
    """The eigenvalues and eigenvectors of I once it is scaled to a unit diagonal, and the scales."""
    scales = np.sqrt(np.maximum(np.abs(np.diagonal(information)), FLAT**2))
    return *np.linalg.eigh(information / np.outer(scales, scales)), scales


def _newton_step(gradient: Floats, information: Floats) -> Floats:
    """I⁻¹ g, worked out along the eigenvectors of the scaled I: uphill along each, and no longer than is safe."""
    eigenvalues, directions, scales = _scaled_eigenvectors(information)
    directions = directions / scales[:, None]
    slopes = gradient @ directions
    longest = _LONGEST_STEP / np.abs(directions).max(axis=0)
    lengths = np.minimum(np.abs(slopes) / np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE), longest)
    # Where a coordinate folds at a bound the slope is 0 even at a minimum, so move off along negative curvature.
    saddle = eigenvalues * longest**2 < -FLAT
    lengths[saddle] = np.maximum(lengths, _OFF_SADDLE * longest)[saddle]
    return directions @ np.copysign(lengths, slopes)


def boundary_optimum(objective: Objective, stalled: Optimum, effort: Effort) -> Optimum:
    """The maximum that `stalled` was on its way to, with NaN for the information of each coordinate on the boundary.

    If the search did not stall at a boundary, or the likelihood has no limit there, it gains nothing.
    """
    position, value = stalled.position, stalled.value
    size = len(position)
    if size > MOST_IN_SIMPLEX or np.isfinite(_neighbours(objective, position, _NEAR)).all():
        return stalled
    idle = 0
    for edge in islice(cycle(_SIMPLEX_SIZES), effort.restarts):
        simplex = position + edge * np.eye(size + 1, size)
        found = nelder_mead(objective, simplex, effort, width=effort.resolution, spread=TOLERANCE)
        idle = idle + 1 if found.value - value < TOLERANCE else 0
        position, value = found
        if idle == effort.idle_restarts:
            break
    if effort is BRIEF:
        return stalled._replace(position=position, value=value)
    if idle < effort.idle_restarts:
        return stalled
    falls = value - _neighbours(objective, position, _TOUCHING)
    held = np.isinf(falls).any(axis=0)
    if not (held.any() and falls[np.isfinite(falls)].max(initial=0) < _STEEPEST * max(abs(value), 1) < math.inf):
        return stalled
    information = np.diag(np.where(held, math.nan, 0.0))
    if not held.all():
        information[np.ix_(~held, ~held)] = derivatives_along(objective, position, value, np.eye(size)[~held], _NEAR)[1]
    return Optimum(position, value, information, True)


def nelder_mead(objective: Objective, simplex: Floats, effort: Effort, width: float, spread: float) -> Point:
    """The best vertex, once the simplex has shrunk to this `width` and its values to this `spread`."""
    most = effort.evaluations * simplex.shape[1]
    options = {"initial_simplex": simplex, "xatol": width, "fatol": spread, "maxfev": most}
    found = scipy.optimize.minimize(lambda x: -sum(objective([x])), simplex[0], method="Nelder-Mead", options=options)
    return Point(found.x, -found.fun)


def _neighbours(objective: Objective, position: Floats, distance: float) -> Floats:
    """The values to either side along each coordinate, as (2, coordinates)."""
    return np.array(central_stencil(objective, position, list(distance * np.eye(len(position)))))
