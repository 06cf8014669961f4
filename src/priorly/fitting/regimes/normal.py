"""Normal readings of one column or several, with a full covariance in each state and with blanks anywhere.

The likelihood has no maximum: it grows without limit as a state's spread shrinks onto a repeated value, or onto a few
readings. A state has collapsed once its sd in some direction is under half the readings' resolution. From then on it is
`held`: the eigenvalues of its covariance are bounded below, as in Ingrassia (2004), A likelihood-based constrained
algorithm for multivariate normal mixture models.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np

from priorly.aliases import Floats, Mask
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import gaussian, moments
from priorly.beliefs.normal import LOG_ROOT_2_PI
from priorly.errors import InputError
from priorly.fitting.families.multivariate_fit import MissingPatterns, refuse_singular, whitening
from priorly.fitting.regimes.emissions import Emissions, Theta, resolution
from priorly.kernels.jit.packets import PACKET
from priorly.kernels.normal_states import BLOCK, Blocks, add_moments, log_densities
from priorly.statistics.conditioning import missing_patterns
from priorly.statistics.estimators import WeightedSample
from priorly.summary import counted, listed

_MOST_CELLS = 2_000_000  # patterns of blanks times columns squared
_NARROWEST = 1e-6  # sd, as a share of the usual change between readings, that counts as more than a collapse
_HELD_SD = 0.25  # the least sd of a state that has collapsed, as the same share
_LEAST_EIGENVALUE = 1e-12  # as a share of the greatest, below which a covariance cannot be factored
_CHANGES_LOOKED_AT = 5000


class NormalEmissions(Emissions[MissingPatterns]):
    """One column has a `mean` and an `sd` in each state, and several have a `mean` and a `cov`."""

    def __init__(self, readings: Floats, names: tuple[str, ...] | None) -> None:
        self._names, self._width = names, readings.shape[1]
        self._spread = "sd" if self._width == 1 else "cov"
        self.shapes = (
            {"mean": (), "sd": ()} if self._width == 1 else {"mean": (self._width,), "cov": (self._width,) * 2}
        )
        super().__init__(readings)
        titles = [f"column {name!r}" for name in names or range(self._width)] if names or self._width > 1 else ["data"]
        self._mean, self._cov = self._overall(titles)
        self._sd = np.sqrt(self._cov.diagonal())
        steps = np.array([resolution(column) for column in readings.T])
        changes = np.array([_usual_change(column) for column in readings.T])
        self._collapsed_sd = np.maximum(steps / 2, _NARROWEST * changes)
        self._held_sd = np.maximum(steps / 2, _HELD_SD * changes)

    def _overall(self, titles: list[str]) -> tuple[Floats, Floats]:
        """The mean and the covariance of all the readings, which must vary in every direction."""
        if len(self._present) * self._width**2 > _MOST_CELLS:
            size = f"{self._width:,} columns and {counted(len(self._present), 'pattern')} of blanks"
            raise InputError(f"data has {size}, which is past the limit for normal states; use fewer columns")
        seen = self._present.any(axis=0)
        if not seen.all():
            raise InputError(f"{titles[seen.argmin()]} has no readings")
        patterns = MissingPatterns.of(WeightedSample(self.readings[~np.isnan(self.codes)]))
        refuse_singular(np.diag(patterns.column_moments()[1]), titles)
        return patterns.expectation_maximisation(titles)

    def _encode(self) -> None:
        """The codes put the rows in order of their patterns of blanks."""
        groups = [(present, rows) for present, rows in missing_patterns(self.readings) if present.any()]
        self._present: Mask = np.array([present for present, _ in groups])
        rows, spans, start = [], [], 0
        for pattern, (_, own) in enumerate(groups):
            rows.append(np.append(own, np.full(-len(own) % PACKET, -1)))
            end = start + len(rows[-1])
            spans += [(pattern, first, min(first + BLOCK, end)) for first in range(start, end, BLOCK)]
            start = end
        order = np.concatenate(rows)
        values = self.readings.T.take(order, axis=1)
        values[np.isnan(values)] = 0
        self._blocks = Blocks(values, order, np.array(spans))
        self.codes = np.full(len(self.readings), np.nan)
        self.codes[order[order >= 0]] = np.flatnonzero(order >= 0)

    def _moments(self, theta: Theta) -> tuple[Floats, Floats]:
        """The means as (states, columns), and the covariances."""
        if self._width == 1:
            return theta["mean"][:, None], theta["sd"][:, None, None] ** 2
        return theta["mean"], theta["cov"]

    def _named(self, mean: Floats, cov: Floats) -> Theta:
        return {"mean": mean[:, 0], "sd": np.sqrt(cov[:, 0, 0])} if self._width == 1 else {"mean": mean, "cov": cov}

    def free_entries(self, name: str) -> int:
        return self._width if name == "mean" else self._width * (self._width + 1) // 2

    def limits(self, name: str) -> tuple[float, float]:
        return 0.0 if name == "sd" else -math.inf, math.inf

    def pooled(self, states: int) -> Theta:
        alike = self._named(np.tile(self._mean, (states, 1)), np.tile(self._cov, (states, 1, 1)))
        return alike | {"held": np.zeros(states)}

    def log_likelihoods(self, theta: Theta) -> Floats:
        """-(k log 2π + log det C + |W (y - mean)|²) / 2 over the k columns that a row has, where W' W inverts C."""
        mean, cov = self._moments(theta)
        whiteners, log_dets = whitening(self._present, cov)
        constants = self._present.sum(axis=1) * LOG_ROOT_2_PI + log_dets / 2
        logs = np.empty((len(mean), len(self._blocks.rows)))
        log_densities(self._blocks, np.ascontiguousarray(mean), np.ascontiguousarray(whiteners), constants, logs)
        return logs

    def statistics(self, theta: Theta, occupancy: Floats) -> MissingPatterns:
        """Each state's weighted moments of each pattern. They are summed about its mean, to keep their digits."""
        mean, _ = self._moments(theta)
        totals = np.full((len(mean), len(self._present)), np.finfo(float).tiny)
        sums, squares = np.zeros((*totals.shape, self._width)), np.zeros((*totals.shape, self._width, self._width))
        occupancy = np.ascontiguousarray(occupancy)
        add_moments(self._blocks, np.ascontiguousarray(mean), occupancy, np.empty(BLOCK), totals, sums, squares)
        shifts = sums / totals[:, :, None]
        covs = squares / totals[:, :, None, None] - shifts[..., None] * shifts[..., None, :]
        return MissingPatterns(self._present, totals, mean[:, None] + shifts, covs)

    def maximised(self, theta: Theta, statistics: MissingPatterns, fixed: Theta) -> Theta:
        mean, cov = self._moments(theta)
        move, change = statistics.em_step(mean, cov)
        cov = cov + change if "mean" in fixed else cov + change - move[:, :, None] * move[:, None, :]
        if self._spread in fixed:
            return self._named(mean + move, np.abs(cov))
        too_few = statistics.totals.sum(axis=1) < self._width + 1  # to span the columns
        held = (theta["held"] > 0) | too_few | self._has_collapsed(cov)
        if held.any():
            cov[held] = _at_least(cov[held], self._held_sd)
        return self._named(mean + move, cov) | {"held": held.astype(float)}

    def _has_collapsed(self, cov: Floats) -> Mask:
        if self._width == 1:
            return cov[:, 0, 0] < self._collapsed_sd**2
        spreads = np.linalg.eigvalsh(cov / np.outer(self._collapsed_sd, self._collapsed_sd))
        return (spreads[:, 0] < 1) | (np.linalg.eigvalsh(_correlations(cov))[:, 0] < _LEAST_EIGENVALUE)

    def gradient(self, theta: Theta, statistics: MissingPatterns, fixed: Theta) -> Theta:
        by_mean, by_cov = statistics.gradient(*self._moments(theta))
        if self._width == 1:
            return {"mean": by_mean[:, 0], "sd": 2 * theta["sd"] * by_cov[:, 0, 0]}
        return {"mean": by_mean, "cov": by_cov}

    def directions(self, name: str, theta: Theta, statistics: MissingPatterns) -> Iterator[Floats]:
        """Along the columns of each state's Cholesky factor, and their symmetric products."""
        for state, root in enumerate(np.linalg.cholesky(self._moments(theta)[1])):
            if name != "mean" and theta["held"][state]:
                continue
            pairs = combinations_with_replacement(root.T, 2)
            for step in (np.outer(a, b) + np.outer(b, a) for a, b in pairs) if name == "cov" else root.T:
                direction = np.zeros(theta[name].shape)
                direction[state] = step.reshape(self.shapes[name])
                yield direction

    def to_coordinates(self, name: str, value: Floats) -> Floats:
        return np.linalg.cholesky(value) / self._sd[:, None] if name == "cov" else value / self._sd

    def from_coordinates(self, name: str, coordinates: Floats) -> Floats:
        if name == "cov":
            root = coordinates * self._sd[:, None]
            return root @ root.mT
        return (coordinates if name == "mean" else np.abs(coordinates)) * self._sd

    def beliefs(self, theta: Theta) -> Sequence[Belief]:
        names = self._names if self._width > 1 else None
        means, covs = self._moments(theta)
        np.linalg.cholesky(covs)  # which refuses values that make no model
        return [gaussian(mean, (cov + cov.T) / 2, names) for mean, cov in zip(means, covs, strict=True)]

    def parameters_of(self, beliefs: Sequence[Belief], name: str) -> Theta:
        means, covs = zip(*(moments(belief, f"each belief in {name}") for belief in beliefs), strict=True)
        if any(len(mean) != self._width for mean in means):
            raise InputError(f"each belief in {name} must be about {self._width} columns, as the data have")
        return self._named(np.array(means), np.array(covs))

    def levels(self, theta: Theta) -> Floats:
        return self._moments(theta)[0][:, 0]

    def concerns(self, theta: Theta) -> Iterator[str]:
        held = [str(state) for state in np.flatnonzero(theta["held"])]
        if held:
            yield (
                f"The spread of state{'s' if held[1:] else ''} {listed(held)} was not learned: it would collapse onto "
                f"a repeated value or a few readings, so it is held at an sd of {self._held_sd[0]:.2g} or more. Blank "
                "the readings of a stuck sensor, give a family for counts or labels, or ask for fewer states."
            )


def _usual_change(column: Floats) -> float:
    """The median change between successive readings that differ, which is about one sd of a lasting state."""
    changes = np.abs(np.diff(column[~np.isnan(column)]))
    changes = changes[changes > 0]
    return float(np.median(changes[:: len(changes) // _CHANGES_LOOKED_AT + 1]))


def _correlations(cov: Floats) -> Floats:
    sd = np.sqrt(np.abs(cov.diagonal(axis1=1, axis2=2))) + np.finfo(float).tiny
    return cov / sd[:, :, None] / sd[:, None, :]


def _at_least(cov: Floats, sd: Floats) -> Floats:
    """The most likely covariances that have no direction narrower than independent columns with this `sd` have."""
    scale = np.outer(sd, sd)
    values, vectors = np.linalg.eigh(cov / scale)
    floor = np.maximum(1, _LEAST_EIGENVALUE * values[:, -1:])
    return (vectors * np.maximum(values, floor)[:, None]) @ vectors.mT * scale
