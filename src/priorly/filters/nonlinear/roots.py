"""The density of g(state, noise) for one noise, where no formula undoes g: its roots are searched for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from priorly.beliefs.normal import Normal
from priorly.filters.nonlinear.forms import Form
from priorly.formulas.calculus import derivatives
from priorly.formulas.program import Program
from priorly.formulas.tape import Node
from priorly.frames.arrays import Floats

_SCORES = np.sinh(np.linspace(-1, 1, 97) * math.asinh(37))[:, None]  # a tenth of an sd apart in the middle
_HALVINGS = 40


def log_density_by_roots(form: Form, output: int, state: list[Node]) -> Callable[[Floats, Floats, Any], Floats]:
    """A function of an array (states, points), the shared inputs and the outcomes. A flat stretch has no density."""
    tape, inputs = state[0].tape, len(state) + 1
    noise = tape.inputs(inputs)[-1]
    value = form.applied([noise])[output]
    curve, slope = Program([value], inputs), Program(derivatives([value], noise), inputs)
    parameters = Program([tape.node(each) for each in form.noise.parameters()], len(state))

    def find(states: Floats, shared: Floats, outcomes: Any) -> Floats:
        count, own = states.shape[1], parameters(states, shared)
        many, outcomes = form.noise.unchecked(*own), np.broadcast_to(outcomes, count)
        grid = _grid(many, count)
        above = np.array([curve(np.vstack([states, row]), shared)[0] - outcomes for row in grid])
        cell, point = np.nonzero(((above[:-1] > 0) != (above[1:] > 0)) & ~np.isnan(above[:-1] + above[1:]))
        low, high, rising = grid[cell, point], grid[cell + 1, point], above[cell + 1, point] > 0
        at, sought = np.vstack([states[:, point], low]), outcomes[point]
        for _ in range(_HALVINGS):
            at[-1] = (low + high) / 2
            past = ((miss := curve(at, shared)[0] - sought) > 0) == rising
            low, high = np.where(past, low, at[-1]), np.where(past, at[-1], high)
        smooth = np.abs(miss) <= 1e-6 * np.abs(above[cell + 1, point] - above[cell, point])  # or else g jumps past it
        terms = form.noise.unchecked(*own[:, point])._log_density(at[-1]) - np.log(np.abs(slope(at, shared)[0]))
        found = np.where(many.valid(), -math.inf, math.nan)
        np.logaddexp.at(found, point[smooth], terms[smooth])
        return found

    return find


def _grid(many: Any, count: int) -> Floats:
    """(scores, points): rising values of the noise, as far out as it has any density."""
    if isinstance(many, Normal):
        return many.mean + many.sd * _SCORES
    tails = np.broadcast_to(scipy.special.ndtr(-np.abs(_SCORES)), (len(_SCORES), count))
    return np.where(_SCORES > 0, many._upper_quantile(tails), many._quantile(tails))
