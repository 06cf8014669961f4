"""The smoother, over stretches of one column: start robustly, learn the variances, average, and smooth."""

import math
from typing import Annotated, NamedTuple

from priorly.aliases import Floats, Indices
from priorly.kernels.adaptive import averaging, bands
from priorly.kernels.adaptive.averaging import ACCELERATION, CANDIDATES, MEMORY, SCALE, WANDER, candidates_at, row_of
from priorly.kernels.adaptive.bands import Estimate
from priorly.kernels.adaptive.findings import DOUBTED, REMOVED, Findings, describe, judge_rough_part, verdict_of
from priorly.kernels.adaptive.glitches import find_glitches, finest_variance, measure_residuals, median
from priorly.kernels.adaptive.parameters import Axis
from priorly.kernels.adaptive.passes import INVERSE, SCALED_ERROR, Candidates, filter_readings, noise_over, stored_at
from priorly.kernels.adaptive.recursions import Moments, absorb, decay_over, loaded, predict, smoothed, step_back
from priorly.kernels.adaptive.variances import Usual, lane_mean, learn_variances
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OPTIONAL, OUT, entry
from priorly.kernels.jit.packets import PACKET
from priorly.kernels.jit.records import Buffer, as_opened, opened
from priorly.kernels.jit.simd import copy, zeros
from priorly.kernels.kalman.workspace import REJECTED
from priorly.kernels.rows import Results

# While the local variances are learned, a large rough part stands ready, so that acceleration cannot swallow an error
# that persists. Its variance is 32 times the jitter's.
_LEARNING_WANDER, _LEARNING_MEMORY = 6.4, 10.0
# Acceleration beyond so many times its usual variance is a manoeuvre. If candidates scaled it, none could be calm.
_MANOEUVRE = 10.0
_LEAST_JITTER = 1 / 8  # of the finest variance: a likelihood can take all jitter for motion, but readings hold some
_ROUNDING = 1e-12  # of the values' size, under which there is no noise to speak of
_LEAST_LEVEL = 1e-6  # of the first guess at the jitter's variance
_ORIGIN_READINGS = 25  # the first ones, whose median is the origin
_FURTHEST = 1e30  # sds, whose powers do not overflow


class Cleaned(NamedTuple):
    """Consecutive rows of one column, with their true times and values."""

    column: int
    numbers: Annotated[Indices, "rows"]  # their places in the user's data
    times: Annotated[Floats, "rows"]
    values: Annotated[Floats, "rows"]
    accuracy: Annotated[Floats, "rows", OPTIONAL]


class Scratch(NamedTuple):
    """The working memory of one thread."""

    readings: Annotated[Buffer, "capacity"]  # one more than a stretch has
    stored: Annotated[Floats, "capacity _"]
    table: Annotated[Floats, "_ _"]
    columns: Annotated[Floats, "3 capacity"]  # for medians


@called
def _gather(axis: Axis, rows: Cleaned, start: int, stop: int, work: Scratch, found: Findings) -> None:
    """Copy out the readings, and find their number, their usual step, and an origin that is not wild."""
    readings, count, steps = work.readings, 0, 0
    for row in range(start, stop):
        if not math.isnan(rows.values[row]):
            reading = readings[count]
            reading.row, reading.value, work.columns[1, count] = row, rows.values[row], rows.values[row]
            reading.step = rows.times[row] - rows.times[readings[count - 1].row] if count > 0 else 0.0
            reading.stated = bands.stated_accuracy(axis, rows.accuracy, row)
            reading.scored = count > 0 and (steps > 0 or reading.step == 0)
            if reading.step > 0:
                work.columns[0, steps] = reading.step
                steps += 1
            count += 1
    found.size = count
    found.step = median(work.columns[0], steps) if steps > 0 else axis.learned.step
    found.origin = median(work.columns[1], min(count, _ORIGIN_READINGS)) if count > 0 else 0.0
    for k in range(count):
        readings[k].time = (rows.times[readings[k].row] - rows.times[readings[0].row]) / found.step
        readings[k].step /= found.step
        readings[k].value -= found.origin


@called
def _standardise(readings: Buffer, count: int, unit: float) -> None:
    for k in range(count):
        reading = readings[k]
        reading.value = min(max(reading.value / unit, -_FURTHEST), _FURTHEST)
        reading.velocity = min(max(reading.velocity / unit, -_FURTHEST), _FURTHEST)
        reading.residual = min(max(reading.residual / unit, -_FURTHEST), _FURTHEST)
        reading.level = reading.acceleration = min(max(reading.level / unit, 1.0), _FURTHEST) ** 2
        reading.weight, reading.jump, reading.manoeuvre, reading.distance = 1.0, 0.0, 0.0, 0.0


@called
def _learn(axis: Axis, work: Scratch, found: Findings) -> tuple[Usual, float]:
    """Leave eight candidates in the table. Return the usual variances and the finest."""
    readings, count, table = work.readings, found.size, work.table
    find_glitches(readings, count)
    finest = finest_variance(readings, count, work.columns)
    least = max((axis.recording.resolution / found.unit) ** 2 / 12, _LEAST_JITTER * finest, _LEAST_LEVEL)
    zero = zeros(row_of(table, SCALE, 0))
    learning = Candidates(zero + 1, zero + _LEARNING_WANDER, zero + _LEARNING_MEMORY)
    usual = learn_variances(readings, count, learning, work.stored, Usual(least, least / count**4))
    for k in range(count):
        reading = readings[k]
        reading.manoeuvre = max(reading.acceleration - _MANOEUVRE * usual.acceleration, 0.0)
        reading.acceleration = (reading.acceleration - reading.manoeuvre) * usual.level / usual.acceleration
    averaging.weigh_candidates(readings, count, table, work.stored, least / usual.level)
    found.roughness = averaging.draw_candidates(table)
    return usual, finest


@called
def _use_shared_model(axis: Axis, work: Scratch, found: Findings) -> tuple[Usual, float]:
    """`_learn` for a stretch that shows no noise of its own: every candidate is the model that all the series share."""
    learned, table = axis.learned, work.table
    row_of(table, ACCELERATION, CANDIDATES)[:] = learned.mean_process_sd**2 * found.step**3 / found.unit**2
    row_of(table, WANDER, CANDIDATES)[:] = learned.wander_sd**2 * found.step / found.unit**2
    row_of(table, MEMORY, CANDIDATES)[:] = learned.memory / learned.step
    row_of(table, SCALE, CANDIDATES)[:] = 1.0
    found.roughness = 1.0
    for k in range(found.size):
        work.readings[k].level = work.readings[k].acceleration = 1.0
    return Usual(1.0, 1.0), 0.0


@called
def _keep_row(
    axis: Axis, rows: Cleaned, results: Results, work: Scratch, found: Findings, row: int, k: int, belief: Moments
) -> None:
    """Write a row's estimate. `k` is the reading that comes last before it, or else the first."""
    reading, table, zero = work.readings[k], work.table, 0 * belief.z
    scales = row_of(table, SCALE, CANDIDATES) * found.learned.widening
    removed, doubted = copy(row_of(table, REMOVED, CANDIDATES)), copy(row_of(table, DOUBTED, CANDIDATES))
    estimate = bands.mixture(belief, zero + 1 / PACKET, scales, removed, doubted)
    level = reading.level * found.unit**2
    slow = bands.slow_variance(axis, level * found.unseen, level * found.scale, reading.stated)
    number = rows.numbers[row]
    results.innovations[number, rows.column] = sound = math.nan
    if row == reading.row:
        results.verdicts[number, rows.column] = verdict = verdict_of(reading, work.table)
        sound = math.nan if verdict == REJECTED else rows.values[row]
        if reading.scored:
            stored = stored_at(work.stored, k, zero)
            plain = 1 / lane_mean(1 * stored[INVERSE]) - reading.level * (reading.weight - 1)
            error = lane_mean(stored[SCALED_ERROR] / stored[INVERSE])
            results.innovations[number, rows.column] = error / math.sqrt(max(plain, reading.level) * found.scale)
    if k > found.last_sound:  # no later reading says whether that was a glitch or a jump
        slow += (found.unit * (reading.value - estimate.x)) ** 2 / 4
    estimate = bands.in_units(estimate, found.origin, found.unit, found.step, slow)
    x, v, xx, xv, vv = bands.with_real_jitter(estimate, axis, found.learned, sound)
    if work.readings[found.size - 1].time == 0:
        xx, v, vv = xx if rows.times[row] == rows.times[reading.row] else math.inf, 0.0, math.inf
    bands.keep_estimate(results, number, rows.column, axis, Estimate(x, v, xx, xv, vv))


@called
def _smooth(axis: Axis, rows: Cleaned, results: Results, work: Scratch, found: Findings, start: int, stop: int) -> None:
    """Go back through the readings, and write the rows from `start` up to `stop`, blank ones too."""
    readings, candidates = work.readings, candidates_at(work.table, CANDIDATES)
    zero, row = 0 * candidates.memory, stop - 1
    adjoint = Moments(zero, zero, zero, zero, zero, zero, zero, zero, zero)
    for k in range(found.size - 1, -1, -1):
        reading, following, stored = readings[k], readings[k + 1], stored_at(work.stored, k, zero)
        filtered = loaded(stored)
        ahead = adjoint
        adjoint = step_back(ahead, following.step, decay_over(following.step, candidates.memory))
        at_reading = smoothed(filtered, adjoint)
        while row >= start and (row >= reading.row or k == 0):
            offset, belief = (rows.times[row] - rows.times[reading.row]) / found.step, at_reading
            if offset != 0:
                share = offset / following.step if 0 < offset <= following.step else 0.0
                noise = noise_over(following if offset > 0 else readings[found.size], candidates, share)
                nearest = filtered if offset > 0 else at_reading
                belief = predict(nearest, offset, decay_over(offset, candidates.memory), noise)
            if offset > 0:
                rest = max(following.step - offset, 0.0)
                belief = smoothed(belief, step_back(ahead, rest, decay_over(rest, candidates.memory)))
            _keep_row(axis, rows, results, work, found, row, k, belief)
            row -= 1
        adjoint = absorb(adjoint, filtered, reading.level * reading.weight, stored[SCALED_ERROR], stored[INVERSE])


@inlined
def _describe_outside_steps(readings: Buffer, count: int) -> None:
    """Describe the steps outside the readings, in the place after the last: they may hold any manoeuvre."""
    beyond = readings[count]
    beyond.step = beyond.jump = beyond.acceleration = beyond.manoeuvre = 0.0
    beyond.level = readings[count - 1].level
    for k in range(count):
        beyond.acceleration += readings[k].acceleration / count
        beyond.manoeuvre += readings[k].manoeuvre / count


@entry(lambda n: n.states == 2 * n.measures)
def smooth(
    buffer: Buffer,
    findings: Annotated[Buffer, "stretches"],
    rows: Cleaned,
    stretches: Annotated[Indices, "stretches 4"],
    work: Annotated[Scratch, OUT],
    results: Results,
) -> None:
    """Each of the `stretches` has the rows that it learns from and those that it writes, as two ranges.

    `buffer` is the column's `Axis`.
    """
    axis, readings = opened(buffer), work.readings
    for index in range(len(stretches)):
        found: Findings = as_opened(findings[index])
        start, stop = stretches[index, 2], stretches[index, 3]
        _gather(axis, rows, stretches[index, 0], stretches[index, 1], work, found)
        count = found.size
        if count == 0:
            for number in rows.numbers[start:stop]:
                bands.keep_estimate(results, number, rows.column, axis, Estimate(0.0, 0.0, math.inf, 0.0, math.inf))
                results.innovations[number, rows.column] = math.nan
            continue
        readings[0].velocity = readings[0].residual = readings[0].level = 0.0
        unit = measure_residuals(readings, count, work.columns) if count > 1 else 0.0
        size = abs(found.origin) + abs(readings[0].velocity) * count
        learns = readings[count - 1].scored and count > 2 and (unit > 0 or readings[0].velocity != 0)
        least = max(_ROUNDING * size, axis.recording.resolution / math.sqrt(12))
        found.unit = max(unit, least) if learns else axis.learned.noise_sd
        _standardise(readings, count, found.unit)
        usual, finest = _learn(axis, work, found) if learns else _use_shared_model(axis, work, found)
        _describe_outside_steps(readings, count)
        filter_readings(readings, count, candidates_at(work.table, CANDIDATES), work.stored, True)
        judge_rough_part(axis, readings, work.table, work.stored, found)
        describe(readings, work.table, usual, finest, found)
        found.count *= learns
        _smooth(axis, rows, results, work, found, start, stop)
