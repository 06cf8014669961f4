"""The Kalman filter of a model of matrices: over a block of rows, backwards for its smoother, live, and simulated."""

import math
from typing import Annotated, NamedTuple

from priorly.aliases import Floats
from priorly.kernels.algebra import copy_first
from priorly.kernels.jit.addresses import onwards, prefetch_for_writing
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OPTIONAL, STRIDED, AxisSizes, entry
from priorly.kernels.jit.records import Buffer, opened
from priorly.kernels.jit.simd import all_within, cells, total, transfer
from priorly.kernels.kalman import storing
from priorly.kernels.kalman.discretise import factor_noise, predicted_mean, set_interval
from priorly.kernels.kalman.gate import gated_step
from priorly.kernels.kalman.large import is_expanded
from priorly.kernels.kalman.projection import Projections, forget_wide_innovation, project, weights_fit
from priorly.kernels.kalman.sensors import draw_noise, set_accuracy, set_regressors
from priorly.kernels.kalman.steady_state import backward_step, combine_steady
from priorly.kernels.kalman.step import LARGEST_READING, STEADY, log_evidence
from priorly.kernels.kalman.storing import Ends, Gaussians, ReadingDraws, StateDraws
from priorly.kernels.kalman.two_filter import clear_backward, combine_filters
from priorly.kernels.kalman.ud import draw_state, expand_covariance
from priorly.kernels.kalman.workspace import Status, Workspace
from priorly.kernels.rows import Results, Rows, ends_series, restarts_at, row_number, starts_series, time_at

_SAFE_SIZE = 1e40  # of a mean or a variance, from which one ordinary step does not overflow
_PREFETCHED_ROWS, _PREFETCHED_NUMBERS, _CACHE_LINE = 4, 64, 8

LiveReading = Annotated[Floats, "_", STRIDED]  # as the user gave it, so `copy_reading` checks it


class Matrices(NamedTuple):
    """What a model holds outside the workspace. The last five are empty unless they vary by step."""

    # A continuous model's power series, one for all steps or one for each. A stepwise model has F' above Q here.
    series: Annotated[Floats, "_ _ _"]
    transition: Annotated[Floats, "_ states states", OPTIONAL]  # transposed, as is the control
    process_cov: Annotated[Floats, "_ states states", OPTIONAL]
    control: Annotated[Floats, "_ input_count states", OPTIONAL]
    observation: Annotated[Floats, "_ measures states", OPTIONAL]
    noise_cov: Annotated[Floats, "_ measures measures", OPTIONAL]


def columns_fit(n: AxisSizes) -> bool:
    return n.inputs == n.input_count and n.settings in ((n.regressors,) if n.regressors else (0, n.measures))


@inlined
def _load_step(matrix: Floats, stack: Floats, number: int) -> bool:
    """Load this row's matrix if the model has one for each. Every series of a 3-D array uses the same ones."""
    steps, rows, columns = stack.shape
    if steps > 0:
        _load_matrix(matrix, cells(stack, number % steps * rows * columns), rows, columns)
    return bool(steps > 0)


@called
def _load_matrix(matrix: Floats, source: Floats, rows: int, columns: int) -> None:
    for i in range(rows):
        copy_first(matrix[i], onwards(source, i * columns), columns)


@inlined
def _prefetch_results(work: Workspace, rows: Rows, results: Results, k: int) -> None:
    """Rows that came shuffled have their results all over memory, so the places of a later one are asked for now."""
    if 0 <= k < len(rows.numbers):
        number, states = rows.numbers[k], work.states
        prefetch_for_writing(cells(results.means, number * states))
        prefetch_for_writing(cells(results.innovations, number * work.measures))
        for at in range(0, min(states * states, _PREFETCHED_NUMBERS) + _CACHE_LINE - 1, _CACHE_LINE):
            prefetch_for_writing(cells(results.covs, number * states * states + at))


@inlined
def set_sensors(work: Workspace, rows: Rows, matrices: Matrices, k: int, number: int) -> None:
    """Set H and R as they are on this row."""
    sensors = work.sensors
    if _load_step(sensors.observation, matrices.observation, number):
        sensors.stale = True
    if _load_step(sensors.noise_cov, matrices.noise_cov, number):
        sensors.stale = True
    if work.regressors > 0:
        set_regressors(work, cells(rows.settings, k * work.regressors))
    elif rows.settings.shape[1] > 0:
        set_accuracy(work, cells(rows.settings, k * work.measures))


@inlined
def set_motion(work: Workspace, rows: Rows, matrices: Matrices, k: int, number: int) -> None:
    """Set u, F, B and Q as they act from this row to the next."""
    motion = work.motion
    copy_first(work.inputs, cells(rows.inputs, k * work.input_count), work.input_count)
    if len(matrices.series) > 1:
        motion.series = number % len(matrices.series)
        motion.interval = math.nan
    _load_step(motion.control, matrices.control, number)
    if _load_step(motion.transition, matrices.transition, number):
        motion.transition_rows_ready = False
        work.steady_rows = min(work.steady_rows, 1)
    if _load_step(motion.cov, matrices.process_cov, number):
        motion.factored = False
        work.steady_rows = min(work.steady_rows, 1)


@inlined
def reach_time(work: Workspace, rows: Rows, matrices: Matrices, k: int, afresh: bool) -> float:
    """Move the clock to this row, in either direction, and discretise over the interval. Return that interval."""
    time = time_at(rows, k)
    interval = 0.0 if afresh else abs(time - work.time)
    work.time = time
    if interval > 0:
        set_interval(work, matrices.series, interval, time)
    return interval


@entry(columns_fit, weights_fit)
def forward(
    buffer: Buffer,
    rows: Rows,
    matrices: Matrices,
    starts: Gaussians,
    results: Results,
    ends: Ends,
    smooths: bool,
    shown: Projections,
) -> tuple[int, int]:
    """Filter a block. If it `smooths`, combine each row with what `backward` left. Return a status and its row.

    If `shown` has room for the rows, their beliefs go there, and not to the `results`.
    """
    work: Workspace = opened(buffer)
    later, series = work.backward, rows.series
    for k in range(rows.lead, len(rows.readings)):
        number, afresh = row_number(rows, k), starts_series(rows, k, series)
        if afresh:
            storing.begin_series(work, starts, min(series, len(starts.means) - 1))
        interval = reach_time(work, rows, matrices, k, afresh)
        set_sensors(work, rows, matrices, k, number)
        was_steady = work.steady_rows == STEADY and interval > 0
        reading = cells(rows.readings, k * work.measures)
        status = gated_step(work, interval > 0, reading, reading, interval, restarts_at(rows, k))
        if status > Status.REJECTED.value:
            return status, k
        set_motion(work, rows, matrices, k, number)
        if len(results.means) > 0:
            _prefetch_results(work, rows, results, k + _PREFETCHED_ROWS)
            forget_wide_innovation(work, shown)
            storing.keep_innovations(work, results, number)
            steady = was_steady and work.steady_rows == STEADY
            belief = work.spare if smooths else work.belief
            if smooths:
                steady = steady and combine_steady(work, results, number)
                if not steady:
                    storing.load_factors(work, results, number, later.values, later.rows, later.variances)
                    combine_filters(work)
            if len(shown.means) > 0:
                project(work, belief, shown, number)
            else:
                if not steady and (smooths or not is_expanded(work)):
                    expand_covariance(work, belief)
                storing.keep_moments(work, belief, results, number)
        if ends_series(rows, k, series):
            storing.end_series(work, results, ends, series)
            series += 1
    return Status.TAKEN.value, 0


@entry(columns_fit)
def backward(buffer: Buffer, rows: Rows, matrices: Matrices, results: Results) -> None:
    """Run the backward filter from a block's end. Each row's result is left holding what the later rows say of it."""
    work: Workspace = opened(buffer)
    later, series = work.backward, rows.series
    for k in range(len(rows.readings) - 1, rows.lead - 1, -1):
        number, afresh = row_number(rows, k), ends_series(rows, k, series)
        _prefetch_results(work, rows, results, k - _PREFETCHED_ROWS)
        if afresh:
            clear_backward(later)
            work.pending = 0
        set_motion(work, rows, matrices, k, number)
        interval = reach_time(work, rows, matrices, k, afresh)
        backward_step(work, interval > 0)
        storing.store_factors(work, results, number, later.values, later.rows, later.variances)
        if work.gate.active and storing.restarted(results, number):
            clear_backward(later)
            work.pending = work.steady_rows = 0
        else:
            set_sensors(work, rows, matrices, k, number)
            work.pending = storing.take_as_filtered(work, cells(rows.readings, k * work.measures), results, number)
        if starts_series(rows, k, series):
            series -= 1


@entry()
def step(buffer: Buffer, series: Annotated[Floats, "_ _ _"], reading: LiveReading, interval: float, time: float) -> int:
    """One live row, without the cost of a block. Return a status."""
    work: Workspace = opened(buffer)
    if not copy_reading(reading, work.reading, work.measures):
        return Status.UNUSABLE.value
    if not (work.copied or (all_within(work.belief.mean, _SAFE_SIZE) and all_within(work.belief.d, _SAFE_SIZE))):
        return Status.NEEDS_COPY.value
    if interval > 0:
        set_interval(work, series, interval, time)
    was_steady = work.steady_rows == STEADY
    status = gated_step(work, interval > 0, work.reading, work.reading, interval, False)
    if not (was_steady and work.steady_rows == STEADY) and not is_expanded(work):
        expand_covariance(work, work.belief)
    return status


@inlined
def copy_reading(reading: Floats, target: Floats, measures: int) -> bool:
    """Return whether a live reading can be used."""
    if len(reading) != measures:
        return False
    for column in range(measures):
        target[column] = reading[column]
        if abs(target[column]) > LARGEST_READING:
            return False
    return True


@entry()
def restart(buffer: Buffer, beliefs: Gaussians) -> float:
    """Start afresh from the first of the beliefs, unless there is none. Return the log evidence up to then."""
    work: Workspace = opened(buffer)
    evidence = log_evidence(work) if work.det_s > 0 else 0.0
    if len(beliefs.means) > 0:
        storing.begin_series(work, beliefs, 0)
    expand_covariance(work, work.belief)
    return evidence


@entry(columns_fit)
def simulate(
    buffer: Buffer, rows: Rows, matrices: Matrices, starts: Gaussians, states: StateDraws, readings: ReadingDraws
) -> None:
    """Simulate a block of one series."""
    work: Workspace = opened(buffer)
    belief, motion, sensors = work.belief, work.motion, work.sensors
    for k in range(rows.lead, len(rows.readings)):
        number, afresh = row_number(rows, k), starts_series(rows, k, 0)
        state, reading = cells(states, number * work.states), cells(readings, number * work.measures)
        if afresh:
            storing.begin_series(work, starts, 0)
            draw_state(work, state)
        if reach_time(work, rows, matrices, k, afresh) > 0:
            belief.mean[:] = predicted_mean(work)
            factor_noise(work)
            for j in range(motion.rank):
                belief.mean[:] += state[j] * math.sqrt(motion.noise_variances[j]) * motion.noise[j]
        transfer(state, belief.mean, work.states)
        set_sensors(work, rows, matrices, k, number)
        draw_noise(work, reading)
        for i in range(work.measures):
            reading[i] = total(sensors.observation[i] * belief.mean) + sensors.values[i]
        set_motion(work, rows, matrices, k, number)
