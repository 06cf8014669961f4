"""The least-squares surface of a curve, with any priors, and the search for its best point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from priorly.fitting.curves.descent import PLAIN, Bottom, Box, Local, Style, descend
from priorly.fitting.curves.residuals import Residuals
from priorly.fitting.curves.triangles import System
from priorly.fitting.estimate import Estimate
from priorly.fitting.priors import Prior
from priorly.frames.arrays import Floats
from priorly.statistics.moments import spread_evenly
from priorly.statistics.tails import normal_size

_SAMPLE, _MOST_NOISE_ROUNDS = 1 << 12, 200
_EASY = 12  # steps: a start that is further off than this may have led to the wrong valley


class Solution(NamedTuple):
    estimate: Estimate
    system: System  # whose covariance, times the noise squared, is the estimates'
    noise: float  # 1 where the sd is stated
    steps: int
    plausible: bool  # the scatter is not far above any stated sd

    @property
    def sound(self) -> bool:
        return self.estimate.converged and math.inf not in self.estimate.stderr.tolist()


@dataclass(frozen=True, eq=False)
class CurveProblem:
    """Without a stated sd, the noise is always that which the residuals show, on n - p degrees of freedom."""

    residuals: Residuals
    box: Box | None
    prior: Prior

    @property
    def labels(self) -> list[str]:
        return self.residuals.layout.labels

    @cached_property
    def limits(self) -> list[tuple[float, float]]:
        return (
            list(zip(*(each.tolist() for each in self.box), strict=True))
            if self.box
            else [(-math.inf, math.inf)] * len(self.labels)
        )

    @property
    def freedom(self) -> int:
        return len(self.residuals.points.y) - len(self.labels)

    @property
    def stated(self) -> bool:
        return self.residuals.points.sd is not None

    def squares(self, values: Floats) -> float:
        """The sum of the squared residuals, each over any stated sd."""
        with np.errstate(all="ignore"):
            scores = self.residuals.scores(values)[0]
            return float(scores @ scores)

    def height(self, values: Floats) -> float:
        squares = self.squares(values)
        found = -squares / 2 if self.stated else -self.freedom / 2 * math.log(squares) if squares else math.inf
        with np.errstate(all="ignore"):
            found += self.prior.height(values)
        return -math.inf if math.isnan(found) else found

    def highest(self, values: Floats, held: int) -> tuple[Floats, float]:
        low, high = np.array(self.limits).T.copy()
        low[held] = high[held] = values[held]
        with np.errstate(all="ignore"):
            bottom = replace(self, box=(low, high))._descended(values, PLAIN)
        found = bottom[0].values if bottom else values
        return found, self.height(found)

    def drop(self, estimate: Estimate, tail: float) -> float:
        if self.stated:
            return normal_size(tail) ** 2 / 2
        return self.freedom / 2 * math.log1p(scipy.special.stdtrit(self.freedom, tail / 2) ** 2 / self.freedom)

    def unaided(self, estimate: Estimate) -> tuple[Self, Estimate]:
        alone = replace(self, prior=Prior(None, [], []))
        with np.errstate(all="ignore"):
            return alone, found.estimate if (found := alone.solve(estimate.values)) else estimate

    def _local(self, noise: float, values: Floats) -> Local | None:
        if (found := self.residuals.system(values)) is None:
            return None
        system, cost = found[0], float(found[1][-1]) ** 2
        unit = cost / max(self.freedom, 1)
        if not self.prior:
            return Local(values, cost, system, found[1][:-1], unit)
        cost -= 2 * noise * noise * self.prior.height(values)
        if not math.isfinite(cost):
            return None
        system = _with_prior(system, self.prior, values, noise)
        return Local(values, cost, system, system.norms()[:-1], noise * noise)

    def _noise(self, values: Floats) -> float:
        return 1.0 if self.stated else math.sqrt(self.squares(values) / self.freedom)

    def _descended(self, values: Floats, style: Style) -> tuple[Bottom, float] | None:
        """The bottom and the noise there, or None if the start is undefined. The noise sets a prior's weight."""
        weighs = bool(self.prior) and not self.stated
        noise = self._noise(values) if weighs else 1.0
        for turn in range(_MOST_NOISE_ROUNDS):
            # At first the data have their say, as the residuals at a poor start would make them seem worthless.
            linearise = partial(self._local, noise * (1e-3 if weighs and not turn else 1))
            if (bottom := descend(linearise, values, self.box, self.residuals.curve.grain, style)) is None:
                return None
            if not weighs:
                return bottom, 1.0 if self.stated else math.sqrt(bottom.local.unit)
            values, noise, before = bottom.values, self._noise(bottom.values), noise
            if turn and abs(noise - before) <= 1e-9 * noise:
                return bottom, noise
        return bottom and (bottom._replace(converged=False), noise)

    def solve(self, start: Floats) -> Solution | None:
        """None if the curve is undefined at the start. A search that is long or ends badly is checked by others."""
        near = self._on_sample(start) or self._with_exact_x(start)
        best = self._solution(near.estimate.values, PLAIN) if near and near.sound else None
        if best and best.sound and (self.residuals.points.x_sd is None or best.plausible):
            return best
        for style in self._styles(start):
            if (found := self._solution(start, style)) is None:
                continue
            if best is None or self._better(found, best):
                best = found
            if best.sound and (style is not PLAIN or (best.steps <= _EASY and best.plausible)):
                break
        return best

    def _better(self, found: Solution, best: Solution) -> bool:
        gain = self.height(found.estimate.values) - self.height(best.estimate.values)
        if self.squares(best.estimate.values) <= self.rounding or abs(gain) <= 1e-4:
            return (
                found.sound
                and not best.sound
                and self.squares(found.estimate.values) <= 1.001 * self.squares(best.estimate.values) + self.rounding
            )
        return gain > 0

    @property
    def rounding(self) -> float:
        """A sum of squares that tells of nothing but rounding."""
        y, sd = self.residuals.points.y, self.residuals.points.sd
        return 1e-22 * float(np.square(y if sd is None else y / sd).sum())

    def _on_sample(self, start: Floats) -> Solution | None:
        """The solution for a few of many points, which is quick and close."""
        curve, points, layout = self.residuals.curve, self.residuals.points, self.residuals.layout
        if len(points.y) <= 8 * _SAMPLE or not curve.pointwise or layout.split:
            return None
        some = Residuals(curve, points.at(spread_evenly(len(points.y), _SAMPLE)), layout)
        return replace(self, residuals=some).solve(start)

    def _with_exact_x(self, start: Floats) -> Solution | None:
        """The solution if x had no errors. With them, even a straight line can have a second, worse minimum."""
        curve, points, layout = self.residuals.curve, self.residuals.points, self.residuals.layout
        if points.x_sd is None:
            return None
        return replace(self, residuals=Residuals(curve, points._replace(x_sd=None), layout))._solution(
            start, Style(rough=True)
        )

    def _styles(self, start: Floats) -> Iterator[Style]:
        yield PLAIN
        linear = self.residuals.linear(start) & np.isinf(self.limits).all(axis=1)
        if not linear.all():
            yield from [Style(0.5, linear)] * bool(linear.any()) + [Style(0.01)]

    def _solution(self, start: Floats, style: Style) -> Solution | None:
        if (found := self._descended(start, style)) is None:
            return None
        (values, local, held, converged, steps), noise = found
        system, norms, grain = local.system, local.norms, self.residuals.curve.grain
        if held is not None and held.any():
            system, norms = system.without(held), np.where(held, 1, norms)
        stderr = system.stderr()
        # Where columns are alike to within rounding, a ridge keeps those apart from the entries that the data do tell.
        if not max((stderr * norms).tolist()) < 1e-4 / grain or not system.pivots().all():
            norms = np.where(norms > 0, norms, 1)
            system = system.with_diagonal(1e3 * grain * norms)
            stderr = system.stderr()
            stderr[~(stderr * norms < 3e-5 / grain)] = math.inf
        plausible = not self.stated or local.unit < 1 + 6 / math.sqrt(max(self.freedom, 1))
        stderr = np.where(stderr < math.inf, stderr * noise, math.inf)
        if held is not None:
            stderr[held] = math.nan
        return Solution(
            Estimate(values, stderr, partial(_cov, system.cov, stderr, noise), converged),
            system,
            noise,
            steps,
            plausible,
        )


def _cov(unit_cov: Callable[[], Floats], stderr: Floats, noise: float) -> Floats:
    cov = unit_cov() * (noise * noise)
    if not math.isfinite(stderr.sum()):
        loose, held = np.isinf(stderr), np.isnan(stderr)
        cov[loose], cov[:, loose] = 0, 0
        cov[held], cov[:, held], cov[loose, loose] = math.nan, math.nan, math.inf
    return cov


def _with_prior(system: Any, prior: Prior, values: Floats, noise: float) -> System:
    """With equations that have the priors' slope and curvature. Where a prior does not bend down, it barely bends."""
    weights, targets = np.zeros((2, len(values)))
    for each in prior.separate:
        slope, curvature = each.derivatives(values)
        weights[each.places] = np.sqrt(np.fmax(curvature, 1e-8 / each.width**2))
        targets[each.places] = np.nan_to_num(slope) / weights[each.places]
    system = system.with_diagonal(noise * weights, noise * targets)
    for term in prior.together:
        slope, curvature = term.standard_derivatives(values)
        bends, directions = np.linalg.eigh(np.nan_to_num(curvature))
        roots, rows = np.sqrt(np.maximum(np.abs(bends), 1e-8)), np.zeros((len(slope), len(values) + 1))
        rows[:, term.places] = np.linalg.solve(term.root, directions * roots).T
        rows[:, -1] = slope @ directions / roots
        system = system.dense().with_rows(noise * rows)
    return system
