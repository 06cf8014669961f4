"""The passes of `linear.py` over whole series, eight at a time. They leave the same results in the same places.

The eight go in step. A lane whose series has ended has NaN for its row, so it reads blanks and writes nothing.
"""

import math
from typing import Annotated, NamedTuple

from priorly.aliases import Floats
from priorly.kernels.algebra import copy_first
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OPTIONAL, AxisSizes, entry
from priorly.kernels.jit.packets import PACKET, gather, root, scatter
from priorly.kernels.jit.records import Buffer, opened
from priorly.kernels.jit.simd import all_within, copy, where_less, zeros
from priorly.kernels.jit.simd import lanes as lane_numbers
from priorly.kernels.kalman.discretise import factor_noise, set_interval
from priorly.kernels.kalman.lanes import (
    MOST_IN_LANES,
    Beliefs,
    Lanes,
    backward_predict,
    backward_update,
    clear_backward,
    covariance,
    discretise,
    predict,
    unless_blank,
    update,
    vector,
)
from priorly.kernels.kalman.sensors import decorrelate_row
from priorly.kernels.kalman.step import LARGEST
from priorly.kernels.kalman.storing import Ends
from priorly.kernels.kalman.workspace import Workspace
from priorly.kernels.rows import Results, Rows
from priorly.kernels.tape.elementary import log


class Stretches(NamedTuple):
    """The rows of a block to take, from the longest stretch to the shortest. Each runs to the end of its series.

    They are counted in floats, as lanes are.
    """

    series: Annotated[Floats, "stretches"]  # the place of each among the totals and the ends
    starts: Annotated[Floats, "stretches"]
    stops: Annotated[Floats, "stretches"]
    numbers: Annotated[Floats, "rows", OPTIONAL]  # those of the block's `Rows`


def _fits(n: AxisSizes) -> bool:
    return max(n.states, n.measures) <= MOST_IN_LANES and n.input_count == 0


@inlined
def _next_eight(lanes: Lanes, stretches: Stretches, first: int) -> tuple[Floats, Floats, Floats]:
    """Their series, starts and stops. Lanes that are left over repeat the last stretch."""
    last = len(stretches.series) - 1
    index = first + lane_numbers(lanes.interval)
    index = where_less(index, last, index, last)
    return gather(stretches.series, index), gather(stretches.starts, index), gather(stretches.stops, index)


@inlined
def _row_numbers(rows: Rows, stretches: Stretches, k: Floats) -> Floats:
    return gather(stretches.numbers, k) if len(stretches.numbers) > 0 else rows.first + k


@inlined
def _set_sensors(work: Workspace, lanes: Lanes) -> None:
    """Decorrelate a row with no blanks, and give every lane its H*."""
    decorrelate_row(work, work.reading)
    for i in range(work.measures):
        copy_first(vector(lanes.observation, i), work.sensors.rows[i], work.states)


@inlined
def _read(work: Workspace, lanes: Lanes, rows: Rows, k: Floats, i: int) -> Floats:
    """y*[i], once those before it have been read. It is unsound if it is present and needs one that is blank."""
    sensors, column = work.sensors, int(work.sensors.columns[i])
    reading = gather(rows.readings, k * work.measures + column)
    y = reading
    for earlier in range(i):
        if sensors.noise_factor[earlier, column] != 0:
            y -= sensors.noise_factor[earlier, column] * lanes.readings[earlier]
    lanes.sound &= all_within(unless_blank(reading, y, 0.0), LARGEST)
    lanes.readings[i] = y
    return y


@inlined
def _set_motion(work: Workspace, lanes: Lanes, rows: Rows, series: Floats, k: Floats) -> None:
    """Give each lane the F and G that lead to its row k. One that has ended stands still."""
    if len(rows.times) > 0:
        lanes.scratch[0] = gather(rows.times, k)
        lanes.scratch[1] = lanes.scratch[0] - gather(rows.times, k - 1)
    else:
        lanes.scratch[0], lanes.scratch[1] = 0.0, rows.step
    times, intervals = lanes.scratch[0], lanes.scratch[1]
    intervals[:] = unless_blank(k, copy(intervals), 0.0)
    if all_within(intervals - lanes.interval, 0.0):
        return
    converges = work.motion.terms > 0 and all_within(intervals, work.motion.longest)
    if converges and discretise(lanes, series, work.motion.terms, intervals / work.motion.time_unit):
        lanes.interval[:] = intervals
    else:
        _change_motion(work, lanes, series, times, intervals)


@called
def _change_motion(work: Workspace, lanes: Lanes, series: Floats, times: Floats, intervals: Floats) -> None:
    """For any model and interval, the general kernels' workspace finds them for one lane after another."""
    motion, states = work.motion, work.states
    for lane in range(PACKET):
        if intervals[lane] == lanes.interval[lane]:
            continue
        lanes.interval[lane] = intervals[lane]
        moves = intervals[lane] > 0
        if moves:
            set_interval(work, series, intervals[lane], times[lane])
            factor_noise(work)
            lanes.rank = max(lanes.rank, motion.rank)
        for j in range(states):
            noisy = moves and j < motion.rank
            sd = math.sqrt(motion.noise_variances[j])
            for i in range(states):
                vector(lanes.transition, i)[j, lane] = motion.transition[j, i] if moves else i == j
                vector(lanes.noise, j)[i, lane] = sd * motion.noise[j, i] if noisy else 0.0


@entry(_fits)
def backward(
    buffer: Buffer,
    lane_buffer: Buffer,
    rows: Rows,
    series: Annotated[Floats, "_ _ _"],
    stretches: Stretches,
    results: Results,
) -> bool:
    """Leave each row's result holding what the later rows say of it. Return whether all was sound."""
    work: Workspace = opened(buffer)
    lanes: Lanes = opened(lane_buffer)
    _set_sensors(work, lanes)
    for first in range(0, len(stretches.series), PACKET):
        _, starts, stops = _next_eight(lanes, stretches, first)
        clear_backward(lanes)
        for step in range(int(stretches.stops[first] - stretches.starts[first])):
            k = stops - 1 - step
            _store_later(lanes, results, _row_numbers(rows, stretches, where_less(k, starts, math.nan, k)))
            k = where_less(starts, k, k, math.nan)  # nothing comes before the first row
            for i in range(work.measures):
                y, reading = _read(work, lanes, rows, k, i), lanes.scratch
                for j in range(work.states):
                    reading[j] = work.sensors.rows[i, j]
                reading[work.states] = unless_blank(y, y, 0.0)
                lanes.w_weights[0] = unless_blank(y, zeros(y) + 1 / work.sensors.variances[i], 0.0)
                backward_update(lanes, reading, lanes.w_weights[0])
            _set_motion(work, lanes, rows, series, k)
            backward_predict(lanes)
            if not lanes.sound:
                return False
    return lanes.sound


@inlined
def _store_later(lanes: Lanes, results: Results, number: Floats) -> None:
    """`storing.store_factors`, of z, T and V."""
    states = lanes.states
    for j in range(states):
        row, at = vector(lanes.later, j), (number * states + j) * states
        scatter(results.means, number * states + j, copy(row[states]))
        for i in range(states):
            scatter(results.covs, at + i, 1 / lanes.weights[j] if i == j else copy(row[i]))


@entry(_fits, lambda n: n["forward: ends.beliefs"] == n.series)
def forward(
    buffer: Buffer,
    lane_buffer: Buffer,
    rows: Rows,
    series: Annotated[Floats, "_ _ _"],
    stretches: Stretches,
    results: Results,
    ends: Ends,
    smooths: bool,
) -> bool:
    """Carry on from each series' totals and its belief in `ends`, and renew both. Return whether all was sound."""
    work: Workspace = opened(buffer)
    lanes: Lanes = opened(lane_buffer)
    _set_sensors(work, lanes)
    for first in range(0, len(stretches.series), PACKET):
        index, starts, stops = _next_eight(lanes, stretches, first)
        _load_belief(lanes, ends, index)
        log_det_s = squared_distance = dof = zeros(index)
        for step in range(int(stretches.stops[first] - stretches.starts[first])):
            k = where_less(starts + step, stops, starts + step, math.nan)
            number = _row_numbers(rows, stretches, k)
            _set_motion(work, lanes, rows, series, k)
            predict(lanes)
            for i in range(work.measures):
                y = _read(work, lanes, rows, k, i)
                r = zeros(y) + work.sensors.variances[i]
                error, s = update(lanes, lanes.belief, 0, vector(lanes.observation, i), y, r)
                innovation = error / root(s)
                squared_distance += innovation * innovation
                log_det_s += unless_blank(y, log(math.tau * s), 0.0)
                dof += unless_blank(y, zeros(y) + 1, 0.0)
                if len(results.means) > 0:
                    at = number * work.measures + work.sensors.columns[i]
                    scatter(results.innovations, at, unless_blank(y, innovation, math.nan))
            if smooths:
                _combine_filters(lanes, results, number)
            _keep_moments(lanes, lanes.smoothed if smooths else lanes.belief, results, number)
            if not lanes.sound:
                return False
        _store_belief(lanes, ends, index)
        for column, total in enumerate((-0.5 * (log_det_s + squared_distance), squared_distance, dof)):
            scatter(results.totals, 3 * index + column, gather(results.totals, 3 * index + column) + total)
        if not (lanes.sound and all_within(squared_distance, LARGEST)):
            return False
    return True


@inlined
def _combine_filters(lanes: Lanes, results: Results, number: Floats) -> None:
    """That of `two_filter.py`, with the pseudo-readings that `backward` left."""
    belief, smoothed, states, h = lanes.belief, lanes.smoothed, lanes.states, lanes.other_scratch
    for j in range(states):
        smoothed.mean[j], smoothed.d[j] = belief.mean[j], belief.d[j]
        for i in range(states):
            vector(smoothed.u, i)[j] = vector(belief.u, i)[j]
    for j in range(states - 1, -1, -1):
        at = (number * states + j) * states
        h[j] = 1.0
        for i in range(j + 1, states):
            h[i] = gather(results.covs, at + i)
        r = gather(results.covs, at + j)
        update(lanes, smoothed, j, h, unless_blank(r, gather(results.means, number * states + j), math.nan), r)


@inlined
def _keep_moments(lanes: Lanes, belief: Beliefs, results: Results, number: Floats) -> None:
    states = lanes.states
    for j in range(states):
        lanes.sound &= all_within(belief.mean[j], LARGEST)
        if len(results.means) > 0:
            scatter(results.means, number * states + j, copy(belief.mean[j]))
            for i in range(j + 1):
                p = covariance(belief, i, j, states)
                scatter(results.covs, (number * states + j) * states + i, p)
                if i < j:
                    scatter(results.covs, (number * states + i) * states + j, p)


@inlined
def _load_belief(lanes: Lanes, ends: Ends, index: Floats) -> None:
    """From what `storing.store_belief` left, where W is U."""
    belief, states = lanes.belief, lanes.states
    for j in range(states):
        at = index * states + j
        belief.mean[j], belief.d[j] = gather(ends.means, at), gather(ends.weights, at)
        for i in range(j + 1):
            vector(belief.u, j)[i] = gather(ends.w, at * states + i)


@inlined
def _store_belief(lanes: Lanes, ends: Ends, index: Floats) -> None:
    belief, states = lanes.belief, lanes.states
    for j in range(states):
        at = index * states + j
        scatter(ends.means, at, copy(belief.mean[j]))
        scatter(ends.weights, at, copy(belief.d[j]))
        for i in range(j):
            scatter(ends.w, at * states + i, copy(vector(belief.u, j)[i]))
