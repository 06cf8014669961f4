"""Readings of one column from any family, such as counts. The M step is the family's own fit, with weights."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.continuous import Continuous
from priorly.beliefs.family import Family, FitData
from priorly.beliefs.normal import Normal
from priorly.beliefs.observations import Observations, RawRows
from priorly.errors import InputError
from priorly.fitting.families.fit_belief import fit_family
from priorly.fitting.regimes.emissions import DistinctValues, Theta, resolution
from priorly.fitting.specification import Specification
from priorly.statistics.em import DegenerateError
from priorly.statistics.estimators import WeightedSample

_EMPTY = 1e-6  # a state with fewer expected readings keeps its parameters
_DIFFERENCE = 1e-4  # of a parameter's scale
_NEAR_BOUND = 1e-6  # likewise
_LIGHTEST = 1e-9  # a reading of less weight is left out of a search


class FamilyEmissions(DistinctValues):
    """Each state has its own value of each of the family's parameters. `whole` is the family's fit to all readings."""

    def __init__(self, readings: Floats, whole: Family) -> None:
        self._family, self._whole = type(whole), dict(zip(whole.rules, map(float, whole._parameters()), strict=True))
        self.shapes = dict.fromkeys(whole.rules, ())
        self._collapsed_sd = resolution(readings[:, 0]) / 2 if isinstance(whole, Continuous) else 0.0
        super().__init__(readings)

    def limits(self, name: str) -> tuple[float, float]:
        rule = self._family.rules[name]
        return rule.low, rule.high

    def _scale(self, name: str, values: dict[str, float] | Theta) -> Floats:
        return self._family._typical_step(name, values)

    def pooled(self, states: int) -> Theta:
        return {name: np.full(states, value) for name, value in self._whole.items()}

    def log_likelihoods(self, theta: Theta) -> Floats:
        states = self._family._unchecked(*(theta[name][:, None] for name in self.shapes))
        if not states._valid().all():
            raise DegenerateError(f"a state's parameters make no {self._family.__name__}")
        with np.errstate(all="ignore"):
            return states._log_density(self.values)

    def maximised(self, theta: Theta, statistics: Floats, fixed: Theta) -> Theta:
        free, sizes = self.shapes.keys() - fixed.keys(), statistics.sum(axis=1)
        if self._family is Normal and free == self.shapes.keys() and min(sizes.tolist()) > _EMPTY:
            mean = statistics @ self.values / sizes  # of all states at once, for the sweep's mixture
            sd = np.sqrt(np.vecdot(statistics, np.square(self.values - mean[:, None])) / sizes)
            if sd.min() > 2 * self._collapsed_sd:
                return {"mean": mean, "sd": sd}
        found = np.array([theta[name] for name in self.shapes])
        for state in np.flatnonzero(sizes > _EMPTY) if free else ():
            start = {name: float(theta[name][state]) for name in free}
            held = {name: float(fixed[name][state]) for name in self.shapes if name in fixed}
            found[:, state] = self._weighted_fit(statistics[state], Specification(start, held, None, {}))
        return dict(zip(self.shapes, found, strict=True))

    def _weighted_fit(self, weights: Floats, spec: Specification) -> Sequence[float]:
        sample = WeightedSample(self.values, weights)
        can_collapse = self._collapsed_sd > 0 and len(spec.start) > 1
        try:
            estimate = self._family._estimate(FitData("a state", sample, spec.fixed))
            values: Sequence[float] = estimate.values
            if estimate.cov is None:  # it is only a start
                kept = sample.at(weights > _LIGHTEST)
                readings = Observations(RawRows(kept.values, kept.counts, None), "numbers", None, None)
                values = fit_family(self._family, readings, spec).model._parameters()
            collapsed = can_collapse and np.ptp(self._family(*values).interval(0.68)) / 2 < self._collapsed_sd
        except (InputError, ArithmeticError):
            collapsed = True
        if collapsed:
            raise DegenerateError(
                f"a {self._family.__name__} state collapses onto the value {self.values[weights.argmax()]:g}, which is "
                "repeated or stands alone; blank such readings, leave family out, or ask for fewer states"
            )
        return values

    def gradient(self, theta: Theta, statistics: Floats, fixed: Theta) -> Theta:
        """By central differences, for all the states at once."""
        gradient = {}
        for name in self.shapes.keys() - fixed.keys():
            step = _DIFFERENCE * self._room(name, theta)
            below, above = (
                self._expected_logs(theta | {name: theta[name] + side}, statistics) for side in (-step, step)
            )
            gradient[name] = (above - below) / (2 * step + np.finfo(float).tiny)
        return gradient

    def _expected_logs(self, theta: Theta, statistics: Floats) -> Floats:
        return (np.where(statistics > 0, self.log_likelihoods(theta), 0) * statistics).sum(axis=1)

    def _room(self, name: str, theta: Theta) -> Floats:
        return np.minimum(self._scale(name, theta), self.limits(name)[1] - theta[name])

    def directions(self, name: str, theta: Theta, statistics: Floats) -> Iterator[Floats]:
        room = self._room(name, theta)
        return iter(np.diag(room)[room > _NEAR_BOUND * self._scale(name, self._whole)])

    def to_coordinates(self, name: str, value: Floats) -> Floats:
        relative = value / (self._scale(name, self._whole) or 1.0)
        return np.sqrt(relative) if self.limits(name)[0] == 0 else relative

    def from_coordinates(self, name: str, coordinates: Floats) -> Floats:
        relative = coordinates**2 if self.limits(name)[0] == 0 else coordinates
        return relative * (self._scale(name, self._whole) or 1.0)

    def beliefs(self, theta: Theta) -> Sequence[Belief]:
        return [self._family(*values) for values in zip(*(theta[name].tolist() for name in self.shapes), strict=True)]

    def parameters_of(self, beliefs: Sequence[Belief], name: str) -> Theta:
        if any(type(belief) is not self._family for belief in beliefs):
            raise InputError(f"{name} must hold a {self._family.__name__} for each state")
        values = np.array([cast(Family, belief)._parameters() for belief in beliefs], float)
        return dict(zip(self.shapes, values.T.copy(), strict=True))

    def levels(self, theta: Theta) -> Floats:
        beliefs = self.beliefs(theta)  # a heavy tail may leave no mean, and counts share medians
        return np.array([each.quantile(0.5) if isinstance(each, Continuous) else each.mean for each in beliefs], float)
