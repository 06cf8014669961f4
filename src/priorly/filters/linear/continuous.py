"""The power series that discretise dx = (drift x + control u) dt + dW exactly, for a time step of any length."""

import math

import numpy as np

from priorly.aliases import Floats
from priorly.filters.linear.system import PowerSeries

_REACH = 0.25  # rate * step up to this needs some 15 terms; longer steps are halved, and then doubled up again
_SLOWEST = 1e-15


def power_series(drift: Floats, diffusion_cov: Floats, control: Floats) -> PowerSeries:
    """Expand exp(drift t), and the integrals over t of its effect on the noise and on a constant input."""
    states, steps = (
        drift.shape[-1],
        max(len(matrix) if matrix.ndim == 3 else 1 for matrix in (drift, diffusion_cov, control)),
    )
    # The spectral radius of |drift| bounds its growth whatever the states' units. For a chain of integrators it is 0,
    # and the series end by themselves.
    rate = float(np.abs(np.linalg.eigvals(np.abs(drift))).max())
    unit = _REACH / max(rate, _SLOWEST) if rate else 1.0
    first = np.eye(states), unit * diffusion_cov, unit * control.mT
    terms = [np.concatenate([np.broadcast_to(part, (steps, *part.shape[-2:])) for part in first], axis=1)]
    size, noise = np.abs(terms[0]), slice(states, 2 * states)
    for power in range(1, 2 * states + 30):
        term = terms[-1] @ (unit * drift.mT)
        term[:, :states] /= power
        term[:, states:] /= power + 1
        term[:, noise] += term[:, noise].mT.copy()
        if (np.abs(term) <= (1e-18 * size if rate else 0)).all():
            break
        terms.append(term)
        size += np.abs(term)
    return PowerSeries(np.stack(terms, axis=2), unit, unit if rate else math.inf)
