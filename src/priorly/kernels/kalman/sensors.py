"""Decorrelation: the readings that are present in a row become independent scalars, to be taken one at a time.

    y = H x + v,   v ~ Normal(0, R),   R = L Dr L',   with L unit lower triangular in the order of its pivots
    y* = L⁻¹ y,   H* = L⁻¹ H,   so that y* = H* x + v*,   v* ~ Normal(0, Dr)

    H    `sensors.observation`     H*   `sensors.rows`         L    `sensors.noise_factor[i]` is column i
    R    `sensors.noise_cov`       y*   `sensors.values`       Dr   `sensors.variances`, a diagonal

Scalar i has the reading in column `sensors.columns[i]` as its pivot. Since det L = 1, y* has the same density as y.

Bierman (1977), Factorization Methods for Discrete Sequential Estimation.
"""

import math

from priorly.aliases import Floats
from priorly.kernels.algebra import chop, chopped_dot, combine, ldl_factorise
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.simd import copy, total
from priorly.kernels.kalman.diffuse import diffuse_sensitivity
from priorly.kernels.kalman.workspace import FactoredBelief, Workspace


@inlined
def decorrelate_row(work: Workspace, reading: Floats) -> int:
    """Solve L y* = y by forward substitution, for a row in which NaN is missing. Return how many scalars there are.

    L and H* are found again only if H, R or the set of missing readings has changed.
    """
    sensors = work.sensors
    count, changed = 0, sensors.stale
    for column in range(work.measures):
        present = not math.isnan(reading[column])
        count += 1 if present else 0
        changed |= present != (sensors.present[column] != 0)
    if count == 0 or changed:
        work.steady_rows = 0
        if count > 0:
            _decorrelate(work, reading)
    for i in range(count):
        column = int(sensors.columns[i])
        value = reading[column]
        if sensors.correlated:
            for k in range(i):
                value -= sensors.noise_factor[k, column] * sensors.values[k]
        sensors.values[i] = value
    return count


@called
def _decorrelate(work: Workspace, reading: Floats) -> None:
    """Factor R = L Dr L' for the readings that are present, and solve L H* = H by forward substitution."""
    sensors, measures = work.sensors, work.measures
    for column in range(measures):
        sensors.present[column] = not math.isnan(reading[column])
    for column in range(measures):  # R, with zeros in the rows and columns of missing readings
        sensors.remainder[column] = sensors.present[column] * sensors.noise_cov[column] * copy(sensors.present)
    rank = ldl_factorise(sensors.remainder, measures, False, sensors.diagonal, sensors.noise_factor, sensors.variances)
    count = rank
    for column in range(measures):
        if sensors.diagonal[column] < 0:  # `ldl_factorise` has left -1 - i there, for pivot i
            sensors.columns[-1 - int(sensors.diagonal[column])] = column
        elif sensors.present[column]:  # the pivots explain all of its noise, so its scalar is exact
            sensors.columns[count] = column
            sensors.variances[count] = sensors.noise_factor[count] = 0.0
            count += 1
    sensors.count = count
    sensors.correlated = sensors.stale = False
    for i in range(count):
        column = int(sensors.columns[i])
        h = copy(sensors.observation[column])
        size = abs(h)
        for k in range(min(i, rank)):
            if sensors.noise_factor[k, column] != 0:
                term = sensors.noise_factor[k, column] * sensors.rows[k]
                h -= term
                size += abs(term)
                sensors.correlated = True
        sensors.rows[i] = chop(h, size)


@called
def set_accuracy(work: Workspace, accuracy: Floats) -> None:
    """Set the diagonal of R from each reading's standard deviation. That of a missing reading may be NaN."""
    sensors = work.sensors
    for column in range(work.measures):
        variance = accuracy[column] * accuracy[column]
        if variance >= 0 and variance != sensors.noise_cov[column, column]:
            sensors.noise_cov[column, column] = variance
            sensors.stale = True


@called
def set_regressors(work: Workspace, values: Floats) -> None:
    """Set the last entries of H, those of the regression's coefficients. With a missing reading they may be NaN."""
    sensors, first = work.sensors, work.states - work.regressors
    for i in range(work.regressors):
        if values[i] != sensors.observation[0, first + i]:
            sensors.observation[0, first + i] = values[i]
            sensors.stale = True


@inlined
def innovation_of(work: Workspace, belief: FactoredBelief, column: int) -> float:
    """y - h x, for one column y of the row at the gate and its row h of H, without decorrelation."""
    return work.gate.reading[column] - float(total(work.sensors.observation[column] * belief.mean))


@called
def predicted_variance(work: Workspace, belief: FactoredBelief, column: int) -> float:
    """h P h', for one column's row h of H. It is infinite if the reading depends on a diffuse direction."""
    h = work.sensors.observation[column]
    for k in range(belief.diffuse_rank):
        if diffuse_sensitivity(h, belief.diffuse_basis[k]) != 0:
            return math.inf
    variance = 0.0
    for j in range(work.states):
        variance += belief.d[j] * chopped_dot(h, belief.u[j]) ** 2
    return variance


@inlined
def draw_noise(work: Workspace, scores: Floats) -> None:
    """Leave v = L √Dr scores in `sensors.values`, which is a draw of the noise if the scores are standard normal."""
    sensors = work.sensors
    if sensors.stale:
        _decorrelate(work, scores)
    for i in range(sensors.count):
        sensors.values[i] = scores[i] * math.sqrt(sensors.variances[i])
    sensors.values[:] = combine(sensors.values, sensors.noise_factor, 0, sensors.count)
