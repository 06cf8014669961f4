"""Further starts for a fit with errors in x, from a scan of the curve's slope through a half turn.

With errors in x, even a line's sum of squares can have several minima. It also tends to a finite limit as the line
turns upright, so a search can run off to an infinite slope, with the minimum lying just beyond, at the other sign.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from priorly.aliases import Floats
from priorly.fitting.curves.residuals import Residuals

_ANGLES = math.pi * ((np.arange(48) + 0.5) / 48 - 0.5)
_WIDE = 0.1  # times the root of their number: errors that are a smaller share of the spread of x leave one minimum


def has_wide_x_errors(residuals: Residuals) -> bool:
    points = residuals.points
    if points.x_sd is None:
        return False
    variances = _group_means(residuals, np.square(points.x[0] - _group_means(residuals, points.x[0])))
    counts = len(variances) if points.sizes is None else np.repeat(points.sizes, points.sizes)
    return bool(np.count_nonzero(np.square(points.x_sd) > _WIDE**2 * counts * variances))


def tilted_starts(residuals: Residuals, values: Floats) -> Iterator[Floats]:
    """These values with each group's curve tilted and lifted to its best, and then to its best on the other side."""
    points, layout = residuals.points, residuals.layout
    if points.x_sd is None or points.sd is None or not points.x_sd.any():
        return
    x, errors = points.x[0], residuals.unweighted(values)

    def step_towards(change: Floats) -> Floats:
        """The step that comes nearest to adding this to the curve."""
        target = points._replace(y=points.y - errors + change, x_sd=None)
        return replace(residuals, points=target).factorise(values).solve()[0]

    def slopes(at: Floats) -> Floats:
        return np.asarray(residuals.curve.with_derivative_in_x(x, layout.params(at), points.sizes)[1])

    tilt, lift = step_towards(x - _group_means(residuals, x)), step_towards(np.ones(len(x)))
    tilt = tilt / np.mean(slopes(values + tilt) - slopes(values))  # so that it adds 1 to the slope
    if not np.isfinite(tilt).all():
        return
    rise = errors - residuals.unweighted(values + lift)
    lifts_evenly = np.allclose(rise, 1)  # as where the curve has an intercept
    sizes = points.sizes if layout.per_group and points.sizes is not None else np.array([len(x)])
    group_sums = partial(np.add.reduceat, indices=sizes.cumsum() - sizes)

    def lift_and_cost(slope: float) -> tuple[Floats, Floats]:
        """For each group, the best lift once this is added to the slope, and the sum of squares that is left."""
        scores, sd = residuals.weighted(values + slope * tilt)
        weights = np.ones(len(x)) if sd is None else 1 / sd
        pull = group_sums(scores * weights)
        best = lifts_evenly * pull / group_sums(weights**2)
        return best, np.nan_to_num(group_sums(scores**2) - best * pull, nan=math.inf)

    tilts = (np.abs(slopes(values)).mean() + points.sd.sum() / points.x_sd.sum()) * np.tan(_ANGLES)
    lifts, costs = np.swapaxes([*map(lift_and_cost, tilts)], 0, 1)

    groups = np.arange(len(sizes))
    entries = layout.entries_of(groups[:, None])
    best = costs.argmin(axis=0)
    same_side = tilts[:, None] * tilts[best] > 0
    for chosen in best, np.where(same_side, math.inf, costs).argmin(axis=0):
        start = values.copy()
        start[entries] += tilts[chosen, None] * tilt[entries] + lifts[chosen, groups, None] * lift[entries]
        yield start


def _group_means(residuals: Residuals, values: Floats) -> Floats:
    """For each point, the mean of the values in its group."""
    sizes = residuals.points.sizes
    if sizes is None:
        return np.full(len(values), values.sum() / len(values))
    return np.repeat(np.add.reduceat(values, sizes.cumsum() - sizes) / sizes, sizes)
