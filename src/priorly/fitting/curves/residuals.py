"""A curve's weighted residuals r = (y - f(x)) / sd, and the Jacobian J of f / sd, at some values of its parameters.

Orthogonal distance regression is least squares with errors in x as well as in y.

    minimise over the parameters, and a shift t for each point:   the sum of  ((y - f(x + t x_sd)) / sd)² + t²

Given the parameters, each t is a problem in one variable. At its solution x̂ = x + t x_sd, where the curve has the slope
f', the point adds to the sum and to its gradient just what a point with an exact x would add, namely

    (x̂,  y + f' (x̂ - x))   with the sd   sqrt(sd² + (f' x_sd)²)

So the search over the parameters is ordinary least squares. For the problem, see Boggs, Byrd and Schnabel (1987), A
stable and efficient algorithm for nonlinear orthogonal distance regression.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import idamax

from priorly.aliases import Floats, Indices, Mask
from priorly.fitting.curves.curve_function import CurveFunction, Params
from priorly.fitting.curves.points import Points
from priorly.fitting.curves.qr import BlockAngularQR, Factorisation, QRFactor
from priorly.formulas.numpy_program import BLOCK

_FEW = 600  # points, up to which Householder's QR costs no more than the Gram matrix does
_MOST_SHIFT_ITERATIONS = 60
_SHIFT_TOLERANCE = 1e-7  # of a shift, in sds of x, to which the rounding of the slope and of x itself are added
_SLACK = 1e-9  # a smaller rise of a point's cost is rounding


class EntryLayout:
    """The entries of a fit: one for a shared parameter, and for any other one for each group, if there are groups."""

    def __init__(self, names: Sequence[str], groups: Sequence[str], shared: Sequence[str]) -> None:
        self.names, self.groups = names, groups
        self.per_group = [k for k, name in enumerate(names) if groups and name not in shared]
        self.shared = [k for k in range(len(names)) if k not in self.per_group]
        each = [[name] if k in self.shared else [f"{name}[{g}]" for g in groups] for k, name in enumerate(names)]
        self.labels = [label for labels in each for label in labels]
        self.owners = [name for name, labels in zip(names, each, strict=True) for _ in labels]
        self._firsts = list(accumulate(map(len, each[:-1]), initial=0))

    def params(self, values: Floats) -> Params:
        """The entries by parameter. The numbers are NumPy's, which divide by 0 without an error."""
        if not self.per_group:
            return list(values[: len(self.names)])  # any others are the noise's
        count = len(self.groups)
        return [values[at : at + count] if k in self.per_group else values[at] for k, at in enumerate(self._firsts)]

    def entries_of(self, group: int | Indices) -> Indices:
        """The entry that each parameter has in one group, or in each of a column of groups."""
        return self._firsts + group * np.array([k in self.per_group for k in range(len(self.names))])


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of one curve at some points, as functions of the entries."""

    curve: CurveFunction
    points: Points
    layout: EntryLayout

    @cached_property
    def _blocks(self) -> list[Points]:
        """The points in equal parts that fit in the cache, if the curve can take them so."""
        count = len(self.points.y)
        parts = max(round(count / BLOCK), 1) if self.curve.pointwise else 1
        return [self.points.at(slice(count * k // parts, count * (k + 1) // parts)) for k in range(parts)]

    def factorise(self, values: Floats) -> Factorisation:
        """The QR factors of [J r], which are not finite if the curve is undefined at some point."""
        points, layout = self.points, self.layout
        params = layout.params(values)
        if layout.per_group and points.sizes is not None:
            columns = self._columns(points, params)[[*layout.per_group, *layout.shared, -1]]
            entries = layout.entries_of(np.arange(len(points.sizes))[:, None])
            return BlockAngularQR.of(columns, points.sizes, entries[:, layout.per_group], entries[0, layout.shared])
        if len(points.y) <= _FEW:
            return QRFactor.of(self._columns(points, params))
        gram = np.add.reduce([_gram_matrix(self._columns(block, params)) for block in self._blocks])
        if not np.isfinite(gram).all():
            return QRFactor(gram)
        triangles = (QRFactor.of(self._columns(block, params)).triangle for block in self._blocks)
        return QRFactor.of_gram_matrix(gram) or QRFactor.of(np.vstack(list(triangles)).T)

    def _columns(self, points: Points, params: Params) -> Floats:
        """[J r] at these points, as an array (columns, points)."""
        x, y, sd, _, sizes = _equivalent_points(self.curve, points, params)
        columns = self.curve.with_jacobian(x, params, sizes)
        np.subtract(y, columns[-1], out=columns[-1])
        return columns if sd is None else np.multiply(columns, 1 / sd, out=columns)

    def linear_entries(self, values: Floats) -> Mask:
        """Entries in which the curve is jointly linear."""
        linear = self.curve.linear_parameters(self.points.x, self.layout.params(values), self.points.sizes)
        names = {self.layout.names[k] for k in linear}
        return np.array([name in names for name in self.layout.owners])

    @np.errstate(all="ignore")
    def unweighted(self, values: Floats) -> Floats:
        """Each y less the curve at its x."""
        return self.points.y - self.curve.values(self.points.x, self.layout.params(values), self.points.sizes)

    @np.errstate(all="ignore")
    def weighted(self, values: Floats) -> tuple[Floats, Floats | None]:
        """The residuals over their sds, and those sds, in which any error in x is counted."""
        params = self.layout.params(values)
        x, y, sd, _, sizes = _equivalent_points(self.curve, self.points, params)
        errors = y - self.curve.values(x, params, sizes)
        return errors if sd is None else errors / sd, sd


def _gram_matrix(columns: Floats) -> Floats:
    """The upper triangle of the columns' inner products. BLAS is slow to multiply a flat matrix by its transpose."""
    gram = np.zeros((len(columns), len(columns)))
    for k, column in enumerate(columns):
        np.dot(columns[k:], column, out=gram[k, k:])
    return gram


def _largest(values: Floats) -> float:
    """The largest size, which BLAS finds among a few values far sooner than NumPy does."""
    return abs(float(values[idamax(values)]))


class _Shifted(NamedTuple):
    """Each point at a trial value of its t."""

    t: Floats
    cost: Floats
    downhill: Floats  # minus half the cost's derivative by t
    slope: Floats  # f'


def _equivalent_points(curve: CurveFunction, points: Points, params: Params) -> Points:
    """Points with an exact x, which near these parameters are as good as the given ones.

    All the shifts are found at once: by a Gauss-Newton step, and then by the secant method with backtracking.
    """
    x, y, sd, x_sd = points.x[0], points.y, points.sd, points.x_sd
    if x_sd is None or sd is None:
        return points
    ratio = x_sd / sd

    def shifted(t: Floats) -> _Shifted:
        value, slope = curve.with_derivative_in_x(x + t * x_sd, params, points.sizes)
        residual = (y - value) / sd
        return _Shifted(t, residual * residual + t * t, residual * (slope * ratio) - t, slope)

    now = shifted(np.zeros(len(y)))
    hessian = 1 + np.square(now.slope * ratio)  # of half the cost, as Gauss-Newton has it
    step, least_hessian = now.downhill / hessian, hessian / 10
    resolution = 1e-15 * _largest(x / np.where(x_sd, x_sd, math.inf))
    tolerance = _SHIFT_TOLERANCE + 1e3 * curve.derivative_error * math.sqrt(_largest(now.cost)) + resolution
    for _ in range(_MOST_SHIFT_ITERATIONS):
        if not _largest(step) > tolerance:
            break
        new = shifted(now.t + step)
        secant_step = new.downhill / np.fmax((now.downhill - new.downhill) / step, least_hessian)
        better = new.cost <= (1 + _SLACK) * now.cost + _SLACK
        if np.count_nonzero(better) == len(better):
            now, step = new, secant_step
        else:
            now, step = _Shifted(*np.where(better, new, now)), np.where(better, secant_step, step / 4)
    shift = now.t * x_sd
    return Points([x + shift], y + now.slope * shift, np.sqrt(sd**2 + (now.slope * x_sd) ** 2), None, points.sizes)
