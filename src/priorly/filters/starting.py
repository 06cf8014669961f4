"""Where a fit of a ready-made model starts: the best of a scan over every plausible ratio of its two noises.

The likelihood can have several peaks, and spans many decades in that ratio. The common scale needs no search, since
multiplying both noises by the innovations' root mean square is best for any ratio.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from priorly.errors import InputError
from priorly.filters import kalman
from priorly.filters.likelihood import Likelihood

_ROUNDING = 1e-14


def starting_noise(
    make: Callable[[float, Any], Any],
    order: int,
    likelihood: Likelihood,
    axis: int,
    process_sd: float | None,
    noise_sd: float | str | None,
) -> dict[str, float]:
    """Both sds for one measured column. Those given are fixed, and `make` builds a model of one axis from the two."""
    log, name = likelihood.column(axis, own_accuracy=False), likelihood.column_name(axis)
    readings = log.readings.column(0)
    present = ~np.isnan(readings)
    times = log.clock.elapsed() if log.clock else np.arange(float(len(log)))
    gaps = np.diff(times[present])[np.diff(log.series_at()[present]) == 0]
    step = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    span = max(float(gaps.sum()) / log.series_count, step)

    # From a drift that the whole series cannot show, to one that drowns the sensor's noise in a single step.
    power = order - 0.5
    low, high = 0.5 / span**power / math.sqrt(max(len(gaps), 1)), 30 / step**power
    scan = []
    for ratio in np.geomspace(low, high, 2 + int(math.log(high / low, 4 if order == 1 else 8))):
        evidence, squares, count = kalman.evidence(make(ratio, 1.0).structure.system, log).sum(axis=0)
        if count < (process_sd is None) + (noise_sd is None):
            raise InputError(f"{name} has too few readings to fit this model's noise; add readings, or set the noise")
        scale = math.sqrt(squares / count)
        if scale <= _ROUNDING * np.abs(readings[present]).max() * min(1.0, low / ratio):
            if not (process_sd or noise_sd):
                shape = ("is constant", "is an exact straight line", "is an exact parabola")[order - 1]
                raise InputError(f"{name} {shape}, so it shows no noise to fit; set the noise")
            scale = (
                float(np.nanmedian(likelihood.log.accuracy.column(axis)))
                if isinstance(noise_sd, str)
                else noise_sd or 1.0
            )
        scan.append((evidence + (squares - count) / 2 - count * math.log(scale), ratio * scale, scale))

    if process_sd is not None or noise_sd is not None:
        log = likelihood.column(axis, own_accuracy=True)
        trials = [
            (process if process_sd is None else process_sd, noise if noise_sd is None else noise_sd)
            for _, process, noise in scan
        ]
        evidences = [kalman.evidence(make(*trial).structure.system, log)[:, 0].sum() for trial in trials]
        scan = [(evidence, *found[1:]) for evidence, found in zip(evidences, scan, strict=True)]
    return dict(zip(("process_sd", "noise_sd"), max(scan)[1:], strict=True))
