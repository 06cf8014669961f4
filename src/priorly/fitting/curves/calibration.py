"""One fitted curve with its uncertainty, and what it says of y at a given x."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.families import StudentT
from priorly.beliefs.multivariate import gaussian
from priorly.beliefs.normal import Normal
from priorly.errors import InputError
from priorly.fitting.curves.function import Curve
from priorly.fitting.curves.points import Points
from priorly.frames.arrays import number

MOST_JOINT = 2000


class Calibration(NamedTuple):
    """One curve, its parameters and their errors, and the points that it was fitted to."""

    curve: Curve
    labels: list[str]
    params: Floats
    root: Floats  # the parameters' covariance is root @ root.T
    freedom: float  # of the noise, and infinite where that was stated
    points: Points
    noise: float

    def values(self, x: Sequence[Floats]) -> Floats:
        with np.errstate(all="ignore"):
            return self.curve.values(x, list(self.params))

    def takes_any_x(self) -> bool:
        """Not so for a function of all the points together, such as one of x - x[0]."""
        if self.curve.pointwise:
            return True
        whole = self.values(self.points.x)
        try:
            parts = [(self.values(self.points.at(rows).x), whole[rows]) for rows in (slice(1), slice(-1, None))]
        except (InputError, IndexError):
            return False
        return all(np.allclose(*pair, rtol=0, atol=1e-6 * np.abs(whole).max()) for pair in parts)

    def slopes(self, x: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The curve at some points, and its derivatives there as (points, parameters)."""
        with np.errstate(all="ignore"):
            found = np.array(np.broadcast_arrays(*self.curve.slopes(x, list(self.params)), x[0])[:-1])
            if not np.isfinite(found).all():
                found = np.where(np.isfinite(found), found, Curve.slopes(self.curve, x, list(self.params)))
        return found[0], found[1:].T

    def spread(self, x: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The curve at some points, and its standard error there."""
        values, slopes = self.slopes(x)
        with np.errstate(all="ignore"):
            return values, np.hypot.reduce(slopes @ self.root, axis=1, initial=0)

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

    def at(self, variables: list[Floats], sd: float | None) -> Belief:
        """The belief about readings with this noise, where None stands for the points' own."""
        if variables[0].ndim > 1 or not 0 < variables[0].size <= MOST_JOINT:
            raise InputError(
                f"x must be one value or a list of up to {MOST_JOINT:,}, but has shape {variables[0].shape}"
            )
        x = [each.ravel() for each in variables]
        values, slopes = self.slopes(x)
        if not (defined := np.isfinite(values) & np.isfinite(x).all(axis=0)).all():
            raise InputError(f"the curve is undefined at x = {', '.join(f'{each[defined.argmin()]:g}' for each in x)}")
        moves = slopes @ self.root
        cov = moves @ moves.T + np.diag(self.noise_at(x[0], sd) ** 2)
        if variables[0].ndim:  # a normal with the same 95% intervals
            return gaussian(values, cov * (self.widening() / scipy.special.ndtri(0.975)) ** 2, scalar=False)
        scale = math.sqrt(cov[0, 0])
        return (
            StudentT(self.freedom, values[0], scale) if scale and self.freedom < math.inf else Normal(values[0], scale)
        )

    def extrapolation(self, variables: Sequence[Floats]) -> tuple[str, ...]:
        for asked, own in zip(variables, self.points.x, strict=True):
            slack = 1e-12 * np.ptp(own)
            if (outside := (asked < own.min() - slack) | (asked > own.max() + slack)).any():
                return (
                    f"{asked[outside][0]:.6g} is outside the standards' range, {own.min():.6g} to {own.max():.6g}, "
                    "where nothing shows that the curve still holds.",
                )
        return ()
