"""The maximum of a likelihood over named parameters, and which of them the axes can share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorly import tasks
from priorly.errors import PriorlyError
from priorly.fitting.newton import FLAT, GAIN, maximise
from priorly.fitting.protocol import Likelihood
from priorly.frames.arrays import Floats
from priorly.statistics.parameters import Coordinate, Parameter
from priorly.statistics.tails import chi2_tail

Make = Callable[..., Any]
Parameters = Mapping[str, Parameter]

SHARING_LEVEL = 1e-3
_ROWS_WORTH_THREADS = 50_000


@dataclass(frozen=True)
class Estimate:
    """The best values found. The arrays have an entry for each axis of each parameter, in order."""

    parameters: Parameters
    values: Floats
    height: float
    cov: Floats  # NaN for a value on its bound, infinite for one that the data do not determine
    converged: bool

    def named(self, values: Floats | None = None) -> dict[str, Any]:
        return named(self.parameters, self.values if values is None else values)

    def restarted(self) -> Parameters:
        """The parameters, starting from here. One on its bound keeps its old start, so that it can leave."""
        starts = np.where(np.isfinite(np.diagonal(self.cov)), self.values, _starts(self.parameters))
        found = self.named(starts)
        return {
            name: replace(old, starts=tuple(np.atleast_1d(found[name]).tolist()))
            for name, old in self.parameters.items()
        }


def named(parameters: Parameters, values: Any) -> dict[str, Any]:
    """A number for each parameter, or a list for one that has a value on each axis."""
    remaining, found = iter(values), {}
    for name, parameter in parameters.items():
        own = [float(next(remaining)) for _ in parameter.starts]
        found[name] = own if len(own) > 1 else own[0]
    return found


def _starts(parameters: Parameters) -> list[float]:
    return [start for parameter in parameters.values() for start in parameter.starts]


def best_estimate(make: Make, likelihood: Likelihood, parameters: Parameters) -> Estimate:
    """The maximum, with as many parameters shared between the axes as a likelihood-ratio test allows."""
    likelihood(make(**named(parameters, _starts(parameters))))  # a start that fails is the user's to hear of
    apart = _climb(make, likelihood, parameters)
    split = [name for name, parameter in parameters.items() if len(parameter.starts) > 1]
    starts = apart.restarted()

    def sharing(names: Sequence[str]) -> Estimate:
        return _climb(make, likelihood, {name: old.shared() if name in names else old for name, old in starts.items()})

    def allowed(shared: Estimate) -> bool:
        return chi2_tail(2 * (apart.height - shared.height), len(apart.values) - len(shared.values)) >= SHARING_LEVEL

    if split and allowed(shared := sharing(split)):
        return shared
    partly = [sharing([name]) for name in split] if len(split) > 1 else []
    return max(filter(allowed, partly), key=lambda estimate: estimate.height, default=apart)


def _climb(make: Make, likelihood: Likelihood, parameters: Parameters) -> Estimate:
    if (sample := likelihood.sample()) is not likelihood:
        parameters = _climb(make, sample, parameters).restarted()
    coordinates = [Coordinate(parameter, start) for parameter in parameters.values() for start in parameter.starts]

    def height(values: Sequence[float]) -> float:
        try:
            found = likelihood(make(**named(parameters, values)))
        except (PriorlyError, ArithmeticError):  # these values make no model, or one that rules the data out
            return -math.inf
        return -math.inf if math.isnan(found) else found

    def values_at(position: Floats) -> list[float]:
        return [coordinate.value(place) for coordinate, place in zip(coordinates, position.tolist(), strict=True)]

    def objective(positions: Sequence[Floats]) -> Any:
        points = [values_at(position) for position in positions]
        return tasks.in_parallel(height, points) if len(likelihood) > _ROWS_WORTH_THREADS else map(height, points)

    peak = maximise(objective, np.array([coordinate.origin for coordinate in coordinates]))
    values, best = values_at(peak.position), peak.height
    on_bound = np.zeros(len(values), bool)
    for i, coordinate in enumerate(coordinates):
        bound = min(coordinate.parameter.low, coordinate.parameter.high, key=lambda bound: abs(bound - values[i]))
        if abs(bound - values[i]) < abs(bound - coordinate.start) / 2:
            trial = [*values[:i], bound, *values[i + 1 :]]
            if (reached := height(trial)) >= best - GAIN:
                values, best, on_bound[i] = trial, reached, True
    slopes = np.array([coordinate.slope(place) for coordinate, place in zip(coordinates, peak.position, strict=True)])
    return Estimate(parameters, np.array(values), best, _covariance(peak.curvature, slopes, on_bound), peak.converged)


def _covariance(curvature: Floats, slopes: Floats, on_bound: Any) -> Floats:
    """The inverse curvature, on the parameters' own scale."""
    cov, inside = np.full(curvature.shape, math.nan), np.ix_(~on_bound, ~on_bound)
    if on_bound.all() or not np.isfinite(curvature).all():
        return cov
    scales = np.sqrt(np.maximum(np.abs(np.diagonal(curvature)[~on_bound]), FLAT))
    bends, directions = np.linalg.eigh(curvature[inside] / np.outer(scales, scales))
    flat = (bends < 1e-5) | (bends < FLAT * np.square(directions.T / scales).sum(axis=1))
    spread = directions[:, ~flat] / np.sqrt(bends[~flat]) * (slopes[~on_bound] / scales)[:, None]
    found, undetermined = spread @ spread.T, (np.abs(directions[:, flat]) > 0.01).any(axis=1)
    found[undetermined], found[:, undetermined] = 0, 0
    found[undetermined, undetermined] = math.inf
    cov[inside] = found
    return cov
