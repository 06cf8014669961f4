"""Estimates on the unrolled plane, put back on the globe."""

from itertools import product

import numpy as np

from priorly.filters.engine import Estimates
from priorly.frames.logs import Log

_BLOCK = 1 << 12


def on_the_globe(estimates: Estimates, log: Log) -> Estimates:
    """Add each row's `degrees`, and turn its velocities and covariance to the true east and north of that place.

    The states are pairs of east and north, positions first. The arrays are changed in place.
    """
    if (ground := log.labels.ground) is None:
        return estimates
    mean, cov = estimates.rows["mean"].view(complex), estimates.rows["cov"]
    degrees, angles = map(log.by_number, ground.locate(log.by_position(mean[:, 0])))
    open_ended = np.isinf(np.diagonal(cov, axis1=1, axis2=2))
    degrees[open_ended[:, :2].any(axis=1)] = np.nan
    turns = np.exp(-1j * angles)
    mean[:, 1:] *= turns[:, None]
    undetermined = cov[rows := open_ended.any(axis=1)]
    with np.errstate(invalid="ignore"):
        for start, _ in product(range(0, len(cov), _BLOCK), ("rows", "columns")):
            block = cov[start : start + _BLOCK]
            block.view(complex)[:] *= turns[start : start + _BLOCK, None, None]
            block[:] = block.mT
    cov[rows] = undetermined
    return estimates._replace(rows={**estimates.rows, "degrees": degrees})
