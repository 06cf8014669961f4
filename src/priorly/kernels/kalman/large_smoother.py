"""The two-filter smoother for a large state. As in `large.py`, each step is a short cut that says if it was taken.

T, z and V are as in `two_filter.py`, whose rotations take over where a reading is exact, where a slot is empty, or
where rounding error might pass for information. This wins the row of the smoother of 50 states on the speed page.
"""

import math

from priorly.aliases import Floats
from priorly.kernels import tiles
from priorly.kernels.algebra import TINY, combine, copy_first, with_lane
from priorly.kernels.jit.compiling import called
from priorly.kernels.jit.packets import PACKET, packet
from priorly.kernels.jit.simd import copy, total
from priorly.kernels.kalman.discretise import control_term, factor_noise, transpose_transition
from priorly.kernels.kalman.large import BATCH, if_large
from priorly.kernels.kalman.ud import DOUBTFUL
from priorly.kernels.kalman.workspace import Workspace
from priorly.kernels.tiles import LOWER, UPPER, WHOLE

_MOST_SHRINKAGE = 1e6  # a variance that smoothing shrinks by more leaves the mean in need of refinement


@if_large
def step_back_large(work: Workspace) -> bool:
    """`backward_update_row` for the `work.pending` scalars, and then `backward_predict`."""
    backward, trial, states = work.backward, work.large.backward, work.states
    for j in range(states):
        if not TINY < backward.variances[j] < math.inf:
            return False
    if work.exact:
        return False
    trial.values[:], trial.variances[:] = backward.values, backward.variances
    copy_first(trial.rows, backward.rows, states)
    for first in range(0, work.pending, BATCH):
        if not _add_scalars(work, first, min(BATCH, work.pending - first)):
            return False
    if not (_add_process_noise(work) and _go_back(work)):
        return False
    backward.values[:], backward.variances[:] = trial.values, trial.variances
    copy_first(backward.rows, trial.rows, states)
    return True


@called
def _add_scalars(work: Workspace, first: int, count: int) -> bool:
    """Add scalars y = H x + noise, scaled to unit variance, by a Householder reflection for each pseudo-reading j:

        w = 1 / V[j],   s = w + |H[:, j]|²,   new T[j] = (w T[j] + H[:, j]' H) / s,   V[j] <- 1 / s
        H <- H - H[:, j] (√w T[j] + √s new T[j]) / (√w + √s)

    z and y go along as one more column of T and H.
    """
    sensors, trial, h, y = work.sensors, work.large.backward, work.large.a, work.large.d
    sizes, column = work.large.diagonal, work.scratch
    sizes[:] = 0.0
    for i in range(count):
        scale = 1 / math.sqrt(sensors.variances[first + i])
        h[i], y[i] = scale * sensors.rows[first + i], scale * sensors.values[first + i]
        sizes[:] += h[i] * h[i]
    for j in range(work.states):
        w = 1 / trial.variances[j]
        z, s = w * trial.values[j], w
        for i in range(count):
            z += h[i, j] * y[i]
            s += h[i, j] * h[i, j]
        if not DOUBTFUL * sizes[j] < s < math.inf:
            return False
        variance = 1 / s
        share = 1 / (1 + math.sqrt(s * trial.variances[j]))
        z *= variance
        mean_z = z + share * (trial.values[j] - z)
        trial.values[j], trial.variances[j] = z, variance
        for i in range(count):
            column[i] = h[i, j]
            y[i] -= column[i] * mean_z
        for lane in range(j & -PACKET, work.states, PACKET):
            old = copy(packet(trial.rows[j], lane))
            new = w * old
            for i in range(count):
                new += column[i] * packet(h[i], lane)
            new = with_lane(new * variance, j - lane, 1.0)
            mean = new + share * (old - new)
            packet(trial.rows[j], lane)[:] = new
            for i in range(count):
                packet(h[i], lane)[:] -= column[i] * mean
    return True


@called
def _add_process_noise(work: Workspace) -> bool:
    """Add the process noise to that of the pseudo-readings, and make them independent again:

    U D U' = V + (T G) Dq (T G)',   T <- U⁻¹ T,   z <- U⁻¹ z,   V <- D
    """
    large, motion, trial, states = work.large, work.motion, work.large.backward, work.states
    factor_noise(work)
    tiles.transpose(large.a, trial.rows, states, states)
    tiles.transpose(large.b, motion.noise, motion.rank, states)
    tiles.multiply(large.c, large.b, large.a, states, motion.rank, WHOLE, False, large.spans)
    tiles.scale_rows(large.a, motion.noise_variances, large.c, motion.rank)
    cov, u = large.b, large.a
    tiles.multiply(cov, large.c, large.a, motion.rank, states, LOWER, False, large.spans)
    for j in range(states):
        cov[j, j] += trial.variances[j]
        large.diagonal[j] = cov[j, j]
    if not tiles.factorise(cov, states, LOWER, large.diagonal, u, trial.variances):
        return False
    tiles.substitute(trial.rows, u, states, LOWER)
    for j in range(states - 1, 0, -1):
        z = trial.values[j]
        trial.values[:] -= z * u[j]
        trial.values[j] = z
    return True


@called
def _go_back(work: Workspace) -> bool:
    """Make the readings z - T B u = T F x + e triangular, by the modified Gram-Schmidt process.

    With the readings scaled to unit variance, let a[k] be column k of T F, and the values one more column. For each j:

        V[j] = 1 / |a[j]|²,   T[j, k] = V[j] a[j] a[k],   a[k] <- a[k] - T[j, k] a[j]   for each k after j
    """
    large, trial, states = work.large, work.large.backward, work.states
    columns, values, sizes = large.b, large.d, large.diagonal
    bu = control_term(work)
    values[:] = 0.0
    for j in range(states):
        scale = 1 / math.sqrt(trial.variances[j])
        values[j] = scale * (trial.values[j] - total(trial.rows[j] * bu))
        trial.rows[j] *= scale
    transpose_transition(work)
    tiles.transpose(large.a, trial.rows, states, states)
    tiles.multiply(columns, work.motion.transition_rows, large.a, states, states, WHOLE, False, large.spans)
    for j in range(states):
        sizes[j] = total(columns[j] * columns[j])
    for j in range(states):
        column = copy(columns[j])
        squared_norm = total(column * column)
        if not DOUBTFUL * sizes[j] + TINY < squared_norm < math.inf:
            return False
        variance = 1 / squared_norm
        trial.rows[j] = 0.0
        trial.rows[j, j], trial.variances[j] = 1.0, variance
        for k in range(j + 1, states):
            trial.rows[j, k] = variance * total(column * columns[k])
        for k in range(j + 1, states):
            columns[k] -= trial.rows[j, k] * column
        trial.values[j] = variance * total(column * values)
        values[:] -= trial.values[j] * column
    return True


@if_large
def combine_large(work: Workspace) -> bool:
    """Put the smoothed covariance in `work.spare`, in factors. With A = T U:

    smoothed P⁻¹ = U'⁻¹ (D⁻¹ + A' V⁻¹ A) U⁻¹ = U'⁻¹ L E L' U⁻¹,   so   smoothed U = U L'⁻¹,   smoothed D = E⁻¹
    """
    belief, backward, large, smoothed, states = work.belief, work.backward, work.large, work.spare, work.states
    large.combined = False
    for j in range(states):
        if not (belief.d[j] > TINY and backward.variances[j] > TINY):
            return False
        large.d[j] = 1 / backward.variances[j]
    if work.exact or belief.diffuse_rank > 0:
        return False
    tiles.transpose(large.a, backward.rows, states, states)
    tiles.transpose(large.b, belief.u, states, states)
    tiles.multiply(large.c, large.a, large.b, states, states, WHOLE, False, large.spans)
    tiles.scale_rows(large.a, large.d, large.c, states)
    information, unit = large.b, large.a
    tiles.multiply(information, large.c, large.a, states, states, UPPER, False, large.spans)
    for j in range(states):
        information[j, j] += 1 / belief.d[j]
        large.diagonal[j] = information[j, j]
        if not information[j, j] * belief.d[j] < _MOST_SHRINKAGE:
            return False
    if not tiles.factorise(information, states, UPPER, large.diagonal, unit, large.d):
        return False
    for j in range(states):
        smoothed.u[j], smoothed.d[j] = belief.u[j], 1 / large.d[j]
    tiles.substitute(smoothed.u, unit, states, UPPER)
    smoothed.diffuse_rank = 0
    large.combined = True
    return True


@if_large
def combine_large_means(work: Workspace, z: Floats) -> bool:
    """The smoothed mean x + (smoothed P) T' V⁻¹ (z - T x), if `combine_large` has found the covariance."""
    backward, smoothed, weights, states = work.backward, work.spare, work.large.d, work.states
    if not work.large.combined:
        return False
    for j in range(states):
        error = z[j] - total(backward.rows[j] * work.belief.mean)
        weights[j] = error / backward.variances[j] if backward.variances[j] < math.inf else 0.0
    score = combine(weights, backward.rows, 0, states)
    for j in range(states):
        weights[j] = smoothed.d[j] * total(smoothed.u[j] * score)
    smoothed.mean[:] = work.belief.mean + combine(weights, smoothed.u, 0, states)
    return True
