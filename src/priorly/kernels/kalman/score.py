"""The score of a linear model: the gradient of its log evidence by all its matrices, from the disturbance smoother.

By Fisher's identity, the score is that of the states and readings together, averaged over the smoothed states. The
smoother's r and N give it without inverting Q or R, so either may be singular. Going back from the end, with r = 0 and
N = 0 there, each row takes back the motion that follows it, and then its own readings:

    motion:     x̂ = m + C F' r             Y = N F C
                F̄ += r x̂' - Y              2 Q̄ += r r' - N              B̄ += r u'
                r <- F' r                  N <- F' N F                  M <- I - F' Y

    readings:   e = S⁻¹ v - K' r           D = S⁻¹ + K' N K             L = I - K H
                H̄ += e x̂' - K' M           2 R̄ += e e' - D
                r <- r + H' e              N <- H' S⁻¹ H + L' N L       M <- L' M

    m, C    the filtered mean and covariance      v, S    the innovations and their covariance      K    the Kalman gain
    x̂, V    the smoothed ones, with V = C M       e       the smoothing error, of covariance D      u    the inputs

A bar marks the derivative of the log evidence by a matrix. Where a series starts, r and r r' - N are the scores of the
initial mean and of twice its covariance. The smoothed second moments are summed too, which is all else that EM needs.

Under a diffuse start, C is the finite part, and K and S⁻¹ are their limits. That leaves r and N exact, and
`_pull_back_diffuse` adds what x̂ and Y lack.

Koopman and Shephard (1992), Exact Score for Time Series Models in State Space Form, have Q̄ and R̄. Durbin and Koopman
(2012), Time Series Analysis by State Space Methods, have the smoother, and write u for e.
"""

import math
from typing import Annotated, NamedTuple

from priorly.aliases import Floats
from priorly.kernels.algebra import axis, combine, copy_first
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OUT, AxisSizes, entry
from priorly.kernels.jit.records import Buffer, as_opened, opened
from priorly.kernels.jit.simd import all_within, as_matrix, cells, copy, total, zeros
from priorly.kernels.kalman import storing
from priorly.kernels.kalman.discretise import control_term
from priorly.kernels.kalman.linear import Matrices, columns_fit, reach_time, set_motion, set_sensors
from priorly.kernels.kalman.motion_score import deposit_pending, multiply, transpose
from priorly.kernels.kalman.score_records import FilteredRow, Moments, Smoother
from priorly.kernels.kalman.step import STEADY, kalman_step, log_evidence
from priorly.kernels.kalman.storing import Gaussians
from priorly.kernels.kalman.workspace import Status, Workspace
from priorly.kernels.rows import Rows, ends_series, row_number, starts_series

_STEADY_TOLERANCE = 1e-12  # an N that a row changes by less, relatively, has reached its steady state


class Sums(NamedTuple):
    """The scores, in padded rows. Each has one step, or as many as the model's matrices."""

    motion: Annotated[Floats, "_ _ motion_rows width", OUT]  # as `deposit_pending` has it
    observation: Annotated[Floats, "_ measures width", OUT]
    noise_cov: Annotated[Floats, "_ measures capacity", OUT]  # twice its score


def _sums_fit(n: AxisSizes) -> bool:
    return n.motion_rows == 2 * n.states + n.input_count and n.rows <= n.room


@entry(columns_fit, _sums_fit)
def add_block(
    filtering: Buffer,
    smoothing: Buffer,
    state: Buffer,
    filtered: Annotated[Buffer, "room"],
    rows: Rows,
    matrices: Matrices,
    starts: Gaussians,
    sums: Sums,
) -> tuple[int, int]:
    """Filter a block, and take the smoother's `state` back over it. Return a status and its row.

    The workspace for `filtering` stands before the block, and is spoilt. That for `smoothing` comes from the next one.
    """
    work: Workspace = opened(filtering)
    smoother: Smoother = opened(state)
    series, source = rows.series, 0
    for k in range(rows.lead, len(rows.readings)):
        number, afresh = row_number(rows, k), starts_series(rows, k, series)
        if afresh:
            storing.begin_series(work, starts, 0)
        moves = reach_time(work, rows, matrices, k, afresh) > 0
        set_sensors(work, rows, matrices, k, number)
        was_steady, rank = moves and work.steady_rows == STEADY and k > rows.lead, work.belief.diffuse_rank
        reading = cells(rows.readings, k * work.measures)
        status = kalman_step(work, moves, reading)
        if status != Status.TAKEN:
            return status.value, k
        set_motion(work, rows, matrices, k, number)
        if not (was_steady and work.steady_rows == STEADY):
            source = k
            _keep_covariances(work, smoother, as_opened(filtered[k]), reading)
            smoother.undetermined |= work.prior.diffuse_rank < rank
        _keep_means(work, smoother, as_opened(filtered[k]), source)
        if ends_series(rows, k, series):
            smoother.log_evidence += log_evidence(work)
            smoother.undetermined |= work.belief.diffuse_rank > 0
            series += 1
    last = len(rows.readings) - 1
    ended = last >= rows.lead and rows.first + last + 1 == rows.bounds[series]
    _smooth_block(opened(smoothing), work, smoother, filtered, rows, matrices, sums, series - 1 if ended else series)
    return Status.TAKEN.value, 0


@called
def _keep_covariances(work: Workspace, smoother: Smoother, row: FilteredRow, reading: Floats) -> None:
    """Keep C, and put K and S⁻¹ together from the scalar updates, whose innovations are E v.

        E[i] = G[i] - Σ (h[i] k[j]) E[j] over j < i,      K = Σ k[i] E[i],      S⁻¹ = Σ E[i]' E[i] / s[i]

    G decorrelates the readings, as L⁻¹ does in `sensors.py`. Scalar i has the row h[i], the gain k[i] and the
    innovation variance s[i]. E is left in `smoother.unmixing`.
    """
    belief, sensors, e, g = work.belief, work.sensors, smoother.unmixing, smoother.decorrelating
    for i in range(work.states):
        cov = zeros(row.cov)
        for j in range(i, work.states):
            cov += belief.d[j] * belief.u[j, i] * belief.u[j]
        row.cov[i] = cov
    row.diffuse_rank = belief.diffuse_rank
    copy_first(row.diffuse_basis, belief.diffuse_basis, belief.diffuse_rank)
    row.read = False
    for column in range(work.measures):
        row.read |= not math.isnan(reading[column])
    if not row.read:
        return
    for i in range(sensors.count):
        column = int(sensors.columns[i])
        decorrelating, explained = axis(g, column), zeros(e)
        for j in range(i):
            decorrelating -= sensors.noise_factor[j, column] * g[j]
            explained += total(sensors.rows[i] * sensors.gains[j]) * e[j]
        g[i], e[i] = decorrelating, decorrelating - explained
    for column in range(work.measures):
        gain, precision = zeros(row.gains), zeros(e)
        for i in range(sensors.count):
            gain += e[i, column] * sensors.gains[i]
            if sensors.inverse_sds[i] > 0:
                precision += e[i, column] * sensors.inverse_sds[i] * sensors.inverse_sds[i] * e[i]
        row.gains[column], row.precision[column] = gain, precision


@inlined
def _keep_means(work: Workspace, smoother: Smoother, row: FilteredRow, source: int) -> None:
    sensors, weighted = work.sensors, zeros(smoother.unmixing)
    for i in range(sensors.count):
        innovation = work.innovations[int(sensors.columns[i])]
        if not math.isnan(innovation):
            weighted += innovation * sensors.inverse_sds[i] * smoother.unmixing[i]
    row.weighted_innovations[:] = weighted
    row.mean[:] = work.belief.mean
    row.source = source


@called
def _smooth_block(
    work: Workspace,
    spare: Workspace,
    smoother: Smoother,
    filtered: Buffer,
    rows: Rows,
    matrices: Matrices,
    sums: Sums,
    series: int,
) -> None:
    """Go back over a block, whose last row is of this series."""
    pending = smoother.pending
    later_source, alike = -1, 0  # how many of the rows after this one have its covariances
    for k in range(len(rows.readings) - 1, rows.lead - 1, -1):
        row: FilteredRow = as_opened(filtered[k])
        held: FilteredRow = as_opened(filtered[row.source])
        number, last = row_number(rows, k), ends_series(rows, k, series)
        alike = alike + 1 if row.source == later_source else 0
        later_source = row.source
        smoother.steady &= alike >= STEADY  # the motion out of this row is then that out of the next
        set_motion(work, rows, matrices, k, number)
        moves = reach_time(work, rows, matrices, k, last) > 0
        if last:
            _begin_at_end(work, smoother, row, held)
        elif moves:
            step = number % len(sums.motion) if len(sums.motion) > 1 else 0
            if work.motion.interval != pending.interval or step != pending.step:
                deposit_pending(spare, pending, matrices.series, sums.motion)
                pending.interval, pending.step = work.motion.interval, step
            _take_back_motion(work, smoother, row, held)
        if held.read:
            set_sensors(work, rows, matrices, k, number)
            _take_back_readings(work, smoother, row, held, sums, number)
        if alike > 0 and not smoother.steady:
            smoother.steady = _same_information(smoother.n, smoother.later_n, smoother.row, work.states)
        if starts_series(rows, k, series):
            _add_start(work, smoother)
            series -= 1
    deposit_pending(spare, pending, matrices.series, sums.motion)


@called
def _begin_at_end(work: Workspace, smoother: Smoother, row: FilteredRow, held: FilteredRow) -> None:
    smoother.r[:] = 0.0
    smoother.mean[:] = row.mean
    for i in range(work.states):
        smoother.n[i], smoother.m[i], smoother.cov[i] = 0.0, axis(smoother.m, i), held.cov[i]


@inlined
def _take_back_motion(work: Workspace, smoother: Smoother, row: FilteredRow, held: FilteredRow) -> None:
    states, score, r = work.states, smoother.pending.whole, smoother.r
    if not smoother.steady:
        _take_back_motion_covariances(work, smoother, held)
    smoother.row[:] = combine(r, smoother.transition_rows, 0, states)
    mean = row.mean + combine(smoother.row, held.cov, 0, states)
    if held.diffuse_rank > 0:  # x̂ += J (the later x̂ - F x̂ - B u - Q r)
        work.scratch[:] = mean
        foreseen = combine(work.scratch, work.motion.transition, 0, states) + control_term(work)
        work.scratch[:] = smoother.mean - foreseen - combine(r, work.motion.cov, 0, states)
        mean += combine(work.scratch, smoother.pulling_back, 0, states)
    smoother.mean[:] = mean
    for i in range(states):
        score.transition[i] += r[i] * mean - smoother.y[i]
        score.cov[i] += r[i] * r - smoother.later_n[i]
    for i in range(work.input_count):
        score.control[i] += work.inputs[i] * r
        smoother.moved.inputs_by_states[i] += work.inputs[i] * mean
        smoother.moved.inputs_by_inputs[i] += work.inputs[i] * work.inputs
    smoother.pending.rows += 1
    _add_moments(smoother.moved, smoother, states)
    r[:] = smoother.row


@called
def _take_back_motion_covariances(work: Workspace, smoother: Smoother, held: FilteredRow) -> None:
    states, f_transposed, nf = work.states, work.motion.transition, smoother.square
    transpose(smoother.transition_rows, f_transposed, states, states)
    copy_first(smoother.later_n, smoother.n, states)
    multiply(nf, smoother.later_n, smoother.transition_rows, states, states)
    multiply(smoother.y, nf, held.cov, states, states)
    multiply(smoother.n, f_transposed, nf, states, states)
    if held.diffuse_rank > 0:
        _pull_back_diffuse(work, smoother, held)
    for i in range(states):
        smoother.m[i] = axis(smoother.m, i) - combine(f_transposed[i], smoother.y, 0, states)
    multiply(smoother.cov, held.cov, smoother.m, states, states)


@called
def _pull_back_diffuse(work: Workspace, smoother: Smoother, held: FilteredRow) -> None:
    """Add to Y = N F C the limit of N F (κ A A'), where the columns of A are the diffuse directions.

    The later row has I - M = N (F (C + κ A A') F' + Q) in the limit. So for any J with J F A = A,

        Y += (I - M - N Q - Y F') J'

    J' is found by Gauss-Jordan elimination on F A, with the same steps on A, and left in `smoother.pulling_back`.
    """
    states, rank, f_transposed = work.states, held.diffuse_rank, work.motion.transition
    moved, basis, pivots = smoother.square, smoother.other_square, smoother.row
    copy_first(basis, held.diffuse_basis, rank)
    multiply(moved, basis, f_transposed, rank, states)
    for k in range(rank):
        pivot = 0
        for j in range(states):
            if abs(moved[k, j]) > abs(moved[k, pivot]):
                pivot = j
        pivots[k] = pivot
        basis[k] /= moved[k, pivot]
        moved[k] /= moved[k, pivot]
        for other in range(rank):
            if other != k:
                basis[other] -= moved[other, pivot] * basis[k]
                moved[other] -= moved[other, pivot] * moved[k]
    for j in range(states):
        smoother.pulling_back[j] = 0.0
    for k in range(rank):
        smoother.pulling_back[int(pivots[k])] = basis[k]
    for i in range(states):
        finite = combine(smoother.later_n[i], work.motion.cov, 0, states)
        finite += combine(smoother.y[i], f_transposed, 0, states)
        work.scratch[:] = axis(smoother.m, i) - smoother.m[i] - finite
        smoother.y[i] += combine(work.scratch, smoother.pulling_back, 0, states)


@inlined
def _take_back_readings(
    work: Workspace, smoother: Smoother, row: FilteredRow, held: FilteredRow, sums: Sums, number: int
) -> None:
    states, error = work.states, smoother.error
    if not smoother.steady:
        _take_back_reading_covariances(work, smoother, held)
    error[:] = row.weighted_innovations - combine(smoother.r, smoother.gain_rows, 0, states)
    observation, noise_cov = _of_step(sums.observation, number, smoother.r), _of_step(sums.noise_cov, number, error)
    for i in range(work.measures):
        observation[i] += error[i] * smoother.mean - smoother.gains_by_m[i]
        noise_cov[i] += error[i] * error - smoother.error_cov[i]
    smoother.r[:] += combine(error, work.sensors.observation, 0, work.measures)
    _add_moments(smoother.read, smoother, states)


@called
def _take_back_reading_covariances(work: Workspace, smoother: Smoother, held: FilteredRow) -> None:
    """With X = L' N, the new N is X - (X K - H' S⁻¹) H."""
    states, measures, h, gains_by_n = work.states, work.measures, work.sensors.observation, smoother.by_column
    transpose(smoother.gain_rows, held.gains, measures, states)
    multiply(gains_by_n, held.gains, smoother.n, measures, states)
    multiply(smoother.gains_by_m, held.gains, smoother.m, measures, states)
    for i in range(measures):
        smoother.error_cov[i] = held.precision[i] + combine(gains_by_n[i], smoother.gain_rows, 0, states)
    for j in range(states):
        x, m, weighted = copy(smoother.n[j]), copy(smoother.m[j]), zeros(held.precision)
        for i in range(measures):
            x -= h[i, j] * gains_by_n[i]
            m -= h[i, j] * smoother.gains_by_m[i]
            weighted += h[i, j] * held.precision[i]
        smoother.n[j], smoother.m[j] = x, m
        smoother.by_state[:] = combine(smoother.n[j], smoother.gain_rows, 0, states) - weighted
        smoother.n[j] = x - combine(smoother.by_state, h, 0, measures)


@inlined
def _of_step(stack: Floats, number: int, like: Floats) -> Floats:
    """The matrix that takes the sums of this row, whose own rows are as wide as `like`."""
    steps, rows, width = stack.shape
    return as_matrix(cells(stack, number % steps * rows * width if steps > 1 else 0), like)


@inlined
def _add_moments(moments: Moments, smoother: Smoother, states: int) -> None:
    moments.count += 1
    for i in range(states):
        moments.states_by_states[i] += smoother.mean[i] * smoother.mean + smoother.cov[i]


@called
def _add_start(work: Workspace, smoother: Smoother) -> None:
    r = smoother.r
    smoother.initial_mean[:] += r
    for i in range(work.states):
        smoother.initial_cov[i] += r[i] * r - smoother.n[i]
        smoother.initial_cross[i] += r[i] * smoother.mean - axis(r, i) + smoother.m[i]


@called
def _same_information(n: Floats, before: Floats, diagonal: Floats, states: int) -> bool:
    """Whether ΔN[i, j]² <= tolerance² N[i, i] N[j, j], which is free of the states' units."""
    for i in range(states):
        diagonal[i] = n[i, i]
    same = True
    for i in range(states):
        change = n[i] - before[i]
        same &= all_within(change * change, _STEADY_TOLERANCE * _STEADY_TOLERANCE * diagonal[i] * diagonal)
    return same
