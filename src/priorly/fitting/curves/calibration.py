"""A fitted curve read in both directions: y at a given x, and the x behind new readings of y."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian
from priorly.beliefs.normal import Normal
from priorly.errors import InputError
from priorly.fitting.curves.function import Curve
from priorly.fitting.curves.points import Points
from priorly.frames.arrays import Floats, as_numbers, number, refuse_infinite
from priorly.statistics.searching import boundary

MOST_JOINT = 2000
_GRID = 2000


class Calibration(NamedTuple):
    """One curve, its parameters and their errors, and the points that it was fitted to."""

    curve: Curve
    params: Floats
    root: Floats  # the parameters' covariance is root @ root.T
    freedom: float  # of the noise, and infinite where that was stated
    points: Points
    noise: float

    def values(self, x: Sequence[Floats]) -> Floats:
        with np.errstate(all="ignore"):
            return self.curve.values(x, list(self.params))

    def _moves(self, x: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The curve at some points, and how it moves there with each independent error in the parameters."""
        with np.errstate(all="ignore"):
            found = np.array(np.broadcast_arrays(*self.curve.slopes(x, list(self.params)), x[0])[:-1])
            if not np.isfinite(found).all():
                found = np.where(np.isfinite(found), found, Curve.slopes(self.curve, x, list(self.params)))
            return found[0], found[1:].T @ self.root

    def spread(self, x: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The curve at some points, and its standard error there."""
        values, moves = self._moves(x)
        return values, np.hypot.reduce(moves, axis=1, initial=0)

    def noise_at(self, x: Floats, sd: float | None = None) -> Floats:
        """The sd of a new reading. One that was stated for each point is interpolated between them."""
        if sd is not None or self.points.sd is None:
            return np.full(len(x), self.noise if sd is None else number(sd, "sd", low=0))
        if len(self.points.x) > 1 and np.ptp(self.points.sd) > 0:
            raise InputError("the points' sds differ, so give the sd of the new reading")
        places, which = np.unique(self.points.x[0], return_inverse=True)
        return np.interp(x, places, np.sqrt(np.bincount(which, self.points.sd**2) / np.bincount(which)))

    def widening(self, level: float = 0.95) -> float:
        """How many standard errors reach to the end of an interval."""
        return float(scipy.special.stdtrit(self.freedom, (1 + level) / 2))

    def at(self, variables: list[Floats], noisy: bool = False, sd: float | None = None) -> Belief:
        from priorly.beliefs.families import StudentT

        if variables[0].ndim > 1 or not 0 < variables[0].size <= MOST_JOINT:
            raise InputError(
                f"x must be one value or a list of up to {MOST_JOINT:,}, but has shape {variables[0].shape}"
            )
        x = [each.ravel() for each in variables]
        values, moves = self._moves(x)
        if not (defined := np.isfinite(values) & np.isfinite(x).all(axis=0)).all():
            raise InputError(f"the curve is undefined at x = {', '.join(f'{each[defined.argmin()]:g}' for each in x)}")
        cov = moves @ moves.T + (np.diag(self.noise_at(x[0], sd) ** 2) if noisy else 0)
        if variables[0].ndim:  # a normal with the same 95% intervals
            return gaussian(values, cov * (self.widening() / scipy.special.ndtri(0.975)) ** 2, scalar=False)
        scale = math.sqrt(cov[0, 0])
        return (
            StudentT(self.freedom, values[0], scale) if scale and self.freedom < math.inf else Normal(values[0], scale)
        )

    def extrapolation(self, variables: Sequence[Floats]) -> tuple[str, ...]:
        for asked, own in zip(variables, self.points.x, strict=True):
            if (outside := (asked < own.min()) | (asked > own.max())).any():
                return (
                    f"{asked[outside][0]:.6g} is outside the standards' range, {own.min():.6g} to {own.max():.6g}, "
                    "where nothing shows that the curve still holds.",
                )
        return ()

    def invert(self, readings: Any, sd: float | None) -> Belief:
        """Bayes' rule, from a flat prior over each stretch on which the curve gives an answer."""
        from priorly.beliefs.posterior import Posterior
        from priorly.statistics.charts import Chart

        if len(self.points.x) > 1:
            raise InputError("only a curve in one variable can be inverted")
        taken = np.asarray(as_numbers(readings, "readings"), float).ravel()
        refuse_infinite(taken, "readings")
        if not len(taken := taken[~np.isnan(taken)]):
            raise InputError("readings has no reading to invert")
        mean = float(taken.mean())

        def scores(x: Floats) -> tuple[Floats, Floats]:
            values, stderr = self.spread([x])
            spread = np.hypot(stderr, self.noise_at(x, sd) / math.sqrt(len(taken)))
            return (values - mean) / spread, spread

        def log_weight(x: Floats) -> Floats:
            score, spread = scores(x)
            fall = score**2 if self.freedom == math.inf else (self.freedom + 1) * np.log1p(score**2 / self.freedom)
            return np.fmax(-fall / 2 - np.log(spread), -math.inf)

        with np.errstate(all="ignore"):
            answers, low, high = self._answers(mean, scores)
            if not scores(answers)[1].all():
                return Normal(answers[0], 0).but(concerns=self._doubts(answers, taken, sd))
            landmarks = np.union1d(np.linspace(low, high, 9), answers)
            found = Posterior.of(log_weight, Chart.around(low, high, landmarks), landmarks, answers)
            vague = (np.abs(scores(np.array([low, high]))[0]) < self.widening()).any()
        if found is None:
            raise InputError(f"the curve cannot be inverted at {mean:g}")
        doubts = self._doubts(answers, taken, sd)
        if vague:
            doubts += ("The curve is too flat or too uncertain here for the readings to limit x on both sides.",)
        return found.but(concerns=doubts)

    def _answers(self, level: float, scores: Any) -> tuple[Floats, float, float]:
        """Where the curve is at a level: within the standards' range, or else nearest to it."""
        first, last = self.points.x[0].min(), self.points.x[0].max()
        width = last - first or abs(last) or 1.0
        beyond = width * np.geomspace(1e-6, 1e4, _GRID // 2)
        own = np.sort(self.points.x[0])[:: len(self.points.y) // _GRID + 1]
        grid = np.unique(np.concatenate([first - beyond, np.linspace(first, last, _GRID), own, last + beyond]))
        errors = self.values([grid]) - level
        cells = np.flatnonzero((errors[:-1] > 0) & (errors[1:] <= 0) | (errors[:-1] <= 0) & (errors[1:] > 0))
        rising = errors[cells] <= 0
        roots = boundary(
            lambda x: (self.values([x.ravel()]).reshape(x.shape) > level) == rising, grid[cells], grid[cells + 1]
        )[0]
        # A pole changes the sign too, but does not come close to the level.
        roots = (
            roots[np.abs(self.values([roots]) - level) <= 1e-3 * np.abs(errors[cells] - errors[cells + 1])]
            if len(roots)
            else roots
        )
        distance = np.maximum(first - roots, roots - last).clip(0)
        answers = roots[distance == distance.min(initial=math.inf)]
        if not len(answers):
            near = grid[(grid >= first) & (grid <= last)]
            answers = near[[np.nanargmin(np.abs(self.values([near]) - level))]]
            if not abs(scores(answers)[0][0]) < self.widening(0.9999):
                raise InputError(
                    f"the curve never reaches {level:g}; among the standards, it comes nearest at x = {answers[0]:.6g}"
                )
        return answers, *self._stretch(grid, errors, answers, min(first, answers[0]), max(last, answers[-1]))

    def _stretch(self, grid: Floats, errors: Floats, answers: Floats, first: float, last: float) -> tuple[float, float]:
        """As far again beyond the standards on each side, while the curve is defined and does not turn back."""
        ends = []
        for side, edge in (-1, first), (1, last):
            outward = np.flatnonzero(
                (side * (grid - edge) >= 0) & (side * (grid - edge) <= (last - first or math.inf))
            )[::side]
            sizes = np.abs(errors[outward])
            leaving = np.diff(sizes) >= 0
            stops = np.flatnonzero(
                ~np.isfinite(sizes[1:])
                | (~leaving & np.maximum.accumulate(leaving))
                | (np.diff(np.sign(errors[outward])) != 0) & (np.arange(len(leaving)) > 0)
            )
            ends.append(float(grid[outward[stops[0] if len(stops) else -1]]))
        return ends[0], ends[1]

    def _doubts(self, answers: Floats, readings: Floats, sd: float | None) -> tuple[str, ...]:
        found = self.extrapolation([answers])
        if len(answers) > 1:
            shown = ", ".join(f"{each:.4g}" for each in answers[:5]) + ", ..." * (len(answers) > 5)
            found += (f"The curve gives {len(answers)} answers, at x = {shown}. The belief has a peak at each.",)
        if len(readings) > 1 and (noise := self.noise_at(answers[:1], sd)[0]):
            ratio = readings.std(ddof=1) / noise
            if ratio > 1.15 and scipy.special.fdtrc(len(readings) - 1, min(self.freedom, 1e6), ratio**2) < 1e-3:
                found += (
                    f"The new readings scatter {ratio:.3g} times as much as the standards. Check them, or give an sd.",
                )
        return found
