"""Estimates on the unrolled plane, put back on the globe."""

from dataclasses import replace

import numpy as np

from priorly.aliases import Floats, Indices, Mask
from priorly.filters.method import Estimates
from priorly.frames.geography import Ground
from priorly.frames.logs import Log
from priorly.kernels.kalman.workspace import REJECTED

_BLOCK = 1 << 12


def from_first_sound_fix(estimates: Estimates, log: Log) -> Log:
    """Where a series' first fix was rejected, count east and north from the next instead. The means change in place."""
    ground = log.labels.ground
    if ground is None or not estimates.rows["verdicts"].any():
        return log
    fixes = log.readings.block()[:, :2].view(complex)[:, 0]  # east + i north
    read = ~np.isnan(fixes)
    sound = read & ~(log.by_position(estimates.rows["verdicts"][:, :2]) & REJECTED).any(axis=1)
    firsts, sound_firsts = _first_from(log.bounds[:-1], read), _first_from(log.bounds[:-1], sound)
    moved = (firsts < sound_firsts) & (sound_firsts < log.bounds[1:])
    if not moved.any():
        return log
    origins = np.where(moved, fixes[np.where(moved, sound_firsts, 0)], 0.0)
    readings = log.readings.copied().block()
    pairs = np.repeat(origins, np.diff(log.bounds)).view(float).reshape(-1, 2)
    readings[:, :2] -= pairs
    estimates.rows["mean"][:, :2] -= log.by_number(pairs)
    if estimates.ends is not None:  # from which a forecast starts
        beliefs = getattr(estimates.ends, "beliefs", estimates.ends)  # a switching model has one for each mode
        by_series = beliefs.means.reshape(log.series_count, -1, beliefs.means.shape[1])
        by_series[:, :, :2] -= origins.view(float).reshape(-1, 1, 2)
    labels = replace(log.labels, ground=ground.counted_from(origins))
    return replace(log.with_readings(readings), labels=labels)


def _first_from(starts: Indices, chosen: Mask) -> Indices:
    """The first chosen position at or after each start, or else the end."""
    openings = np.append(np.flatnonzero(chosen[1:] > chosen[:-1]) + 1, len(chosen))
    return np.where(chosen[starts], starts, openings[openings.searchsorted(starts)])


def on_the_globe(estimates: Estimates, log: Log) -> Estimates:
    """Add each row's `degrees`, and turn its velocities and covariance to the true east and north of that place.

    The arrays are changed in place.
    """
    ground = log.labels.ground
    if ground is None:
        return estimates
    mean, cov = estimates.rows["mean"], estimates.rows["cov"]
    degrees = np.empty((len(log), 2))
    for positions, beneath in ground.grounds():
        rows = log.numbers(positions)
        means, covs = mean[rows], cov[rows]
        located, angles = beneath.locate(means[:, :2].view(complex)[:, 0])
        located[np.isinf(covs[:, 0, 0] + covs[:, 1, 1])] = np.nan
        for some in (slice(start, start + _BLOCK) for start in range(0, len(covs), _BLOCK)):
            turn_to_north(means[some], covs[some], angles[some], log.readings.width)
        degrees[rows], mean[rows], cov[rows] = located, means, covs
    return estimates._replace(rows={**estimates.rows, "degrees": degrees})


def put_on_the_globe(mean: Floats, cov: Floats, ground: Ground | None, axes: int) -> tuple[Floats, Floats, Floats]:
    """For one belief, and the ground at a fix near it: its degrees, and its mean and covariance turned to the north."""
    mean, cov = mean.copy(), cov.copy()
    if ground is None or np.isinf(cov[0, 0] + cov[1, 1]):
        return np.full(2, np.nan), mean, cov
    degrees, angles = ground.locate(mean[:2].view(complex))
    turn_to_north(mean[None], cov[None], angles, axes)
    return degrees[0], mean, cov


def turn_to_north(mean: Floats, cov: Floats, angles: Floats, axes: int) -> None:
    """In place, for some rows. The states are positions and then each rate, along `axes` that start east and north."""
    turns = np.exp(-1j * angles)[:, None]
    pairs = [slice(first, first + 2) for first in range(0, mean.shape[1], axes)]
    open_ended = np.isinf(np.diagonal(cov, axis1=1, axis2=2))
    unturned = np.any([open_ended[:, pair] for pair in pairs], axis=(0, 2))
    undetermined = cov[unturned]
    rows, states = np.nonzero(open_ended)
    cov[rows, states, states] = 0.0
    for pair in pairs[1:]:
        mean[:, pair].view(complex)[:] *= turns
    for _ in "rows", "columns":
        for pair in pairs:
            cov[:, :, pair].view(complex)[:] *= turns[:, None]
        cov[:] = cov.mT
    cov[rows, states, states] = np.inf
    cov[unturned] = undetermined
