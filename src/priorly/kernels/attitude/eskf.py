"""The error-state Kalman filter for attitude, with the error in the level frame.

`strapdown.py` integrates the attitude q at every row. At the end of each epoch the filter estimates what q lacks,

    d turn / dt = -R (δb + δG gyro) + noise

from the readings of `inertial.py` and `magnetic.py`, and then q <- Exp(turn) q and turn <- 0. R is q's matrix, and δb
and δG are the errors in the gyro's bias and in its matrix.

Solà (2017), Quaternion kinematics for the error-state Kalman filter, arXiv:1711.02508.
"""

import math
from typing import Annotated

from priorly.kernels.algebra import axis
from priorly.kernels.attitude import checks, inertial, magnetic
from priorly.kernels.attitude import records as at
from priorly.kernels.attitude.estimates import (
    ELAPSED,
    FLAGS,
    HEADING,
    RATE,
    STEP,
    Flags,
    Path,
    add_tilt_doubt,
    describe,
    flags_of,
    from_own_step,
    keep_row,
)
from priorly.kernels.attitude.records import UNKNOWN_ANGLE, Fault, Memory, Sensor, Step
from priorly.kernels.attitude.strapdown import integrate_gyro, is_read, sum_field, sum_force
from priorly.kernels.attitude.updates import add_noise, propagate
from priorly.kernels.attitude.vectors import IDENTITY, ZERO, load, load_versor, normalised, store, store_versor
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import entry
from priorly.kernels.jit.records import Buffer, as_opened, opened
from priorly.kernels.jit.simd import cells, total, zeros
from priorly.kernels.quaternions import Vector3
from priorly.kernels.rotations import exp, multiply
from priorly.kernels.rows import Results, Rows, ends_series, interval_before, row_number, starts_series

EPOCH = 0.0999  # seconds: just under a tenth, so that the rounding of a time does not decide which row ends it

# The sds at the start, as the data sheets of consumer sensors give them.
BIAS_SD = 0.02  # rad/s
_SCALE_SD, _AXIS_SD = 0.005, 0.002
_ACCELEROMETER_BIAS_SD = 0.05  # m/s²
_ACCELEROMETER_DELAY_SD, _MAGNETOMETER_DELAY_SD = 0.005, 0.01  # seconds
_VELOCITY_SD = 1.0  # m/s

_BIAS_WALK = 1e-4  # rad/s/√s: 0.05°/s in a minute or two, as a gyro warms up
_RATE_NOISE = 5e-4  # 1/√Hz: the gyro's error in proportion to the rate, beyond its matrix
_LOST_TURN = 0.3  # radians of doubt from a gap, after which it aligns again
_GRAVITY_WAIT, _LEAST_GRAVITY_WAIT = 10.0, 3.0  # seconds before gravity is looked for, and at the end of a series


@entry(lambda n: n.measures in (6, 9) and n.states == at.SHOWN and n.steps > (2 * n.rows if n.traced else 0))
def forward(
    buffer: Buffer,
    blank: Buffer,
    steps: Annotated[Buffer, "steps"],
    path: Path,
    rows: Rows,
    results: Results,
    flags: Flags,
) -> tuple[int, int]:
    """Filter a block of rows. Return a `Fault` and its row in the block.

    Each series starts from the `blank` memory. If `path` has room for the rows, they and their steps are traced for the
    smoother. Otherwise their results are written, unless `flags` is empty.
    """
    memory: Memory = opened(buffer)
    series, latest, traces = rows.series, 0, len(path) >= len(rows.readings)
    if traces:
        describe(memory, opened(steps))
    for k in range(rows.lead, len(rows.readings)):
        if starts_series(rows, k, series) and not memory.resumes:
            latest += traces
            buffer[0] = blank[0]
            _begin(memory, as_opened(steps[latest]))
        memory.resumes = False
        fault, ends_epoch = _take_row(memory, rows, k, interval_before(rows, k, series))
        if ends_epoch:
            latest += traces
            fault = _end_epoch(memory, as_opened(steps[latest]))
        if ends_series(rows, k, series):
            series += 1
            if memory.checks.age >= _LEAST_GRAVITY_WAIT and checks.lacks_gravity(memory):
                fault = Fault.NO_GRAVITY
        if fault != Fault.NONE:
            return fault.value, k

        attitude, rate = load_versor(memory.attitude), load(memory.rate, 0)
        if traces:
            trace = cells(path, k * path.shape[1])
            store_versor(trace, attitude)
            store(trace, RATE, rate)
            trace[ELAPSED], trace[STEP], trace[FLAGS] = memory.epoch.elapsed, latest, flags_of(memory)
        elif len(flags) > 0:
            number = row_number(rows, k)
            keep_row(results, number, memory.estimate, attitude, rate, min(memory.epoch.gap_variance, UNKNOWN_ANGLE))
            flags[number] = flags_of(memory)
    return Fault.NONE.value, 0


@inlined
def _take_row(memory: Memory, rows: Rows, k: int, interval: float) -> tuple[Fault, bool]:
    """Return any fault, and whether the epoch ends here. A sensor's first reading ends one, so as to show at once."""
    readings = cells(rows.readings, k * rows.readings.shape[1])
    rate, force = load(readings, 0), load(readings, 3)
    if abs(rate[0]) > checks.FASTEST_RATE or abs(rate[1]) > checks.FASTEST_RATE or abs(rate[2]) > checks.FASTEST_RATE:
        return Fault.TOO_FAST, False
    rotation = integrate_gyro(memory, rate, interval)
    is_first = False
    if is_read(force):
        is_first = not is_read(load(memory.accelerometer.latest, 0))
        sum_force(memory, force, rotation)
    field: Vector3 = load(readings, 6) if rows.readings.shape[1] > 6 else ZERO
    if is_read(field):
        is_first |= not is_read(load(memory.magnetometer.latest, 0))
        sum_field(memory, field, rotation)
    return Fault.NONE, is_first or memory.epoch.elapsed >= EPOCH


@called
def _begin(memory: Memory, step: Step) -> None:
    belief = memory.belief
    for j in range(at.STATES):
        belief.u[j] = axis(belief.u, j)
    for i in range(2):
        belief.d[at.VELOCITY + i] = _VELOCITY_SD**2
        belief.d[at.TURN + i] = inertial.ALIGNED_TILT**2
    for i in range(3):
        belief.d[at.BIAS + i] = BIAS_SD**2
        belief.d[at.ACCELEROMETER_BIAS + i] = _ACCELEROMETER_BIAS_SD**2
        for j in range(3):
            belief.d[at.GYRO_MATRIX + 3 * i + j] = _SCALE_SD**2 if i == j else _AXIS_SD**2
    belief.d[at.ACCELEROMETER_DELAY] = _ACCELEROMETER_DELAY_SD**2
    belief.d[at.MAGNETOMETER_DELAY] = _MAGNETOMETER_DELAY_SD**2
    store_versor(memory.attitude, IDENTITY)
    step.opens = True
    _estimate(memory, step)


@called
def _end_epoch(memory: Memory, step: Step) -> Fault:
    """One step of the Kalman filter."""
    motion, epoch = memory.motion, memory.epoch
    has_force, has_field = memory.accelerometer.weight > 0, memory.magnetometer.weight > 0
    has_rate = memory.gyro.weight > 0 and epoch.elapsed > 0
    step.opens, step.duration, step.count = False, epoch.elapsed, 0
    if inertial.runaway(memory) > 1:
        motion.ran_away, epoch.gap_variance = True, UNKNOWN_ANGLE
    step.restarts = epoch.gap_variance > _LOST_TURN**2
    if step.restarts:
        _restart(memory)
    if has_force:
        inertial.follow_motion(memory)
        checks.note_force(memory)
    if has_field:
        magnetic.average_rows(memory)
    if has_rate and has_force:
        inertial.detect_rest(memory)

    pace, aligned = inertial.speed(memory), motion.aligned
    _predict(memory, step, pace, aligned and has_force)
    if aligned and has_field:
        magnetic.prepare_field(memory)
        magnetic.read_field(memory, step)
    if aligned and has_force:
        inertial.read_velocity(memory, step, pace)
    if motion.at_rest and has_rate and has_force:
        inertial.read_bias(memory, step)
    levelling = inertial.align(memory) if has_force and not aligned else IDENTITY
    if has_field and not aligned:
        magnetic.adopt_field(memory, levelling)

    correction = load(memory.belief.mean, at.TURN)
    attitude = multiply(multiply(levelling, exp(correction)), load_versor(memory.attitude))
    store_versor(memory.attitude, normalised(attitude))
    store(memory.belief.mean, at.TURN, ZERO)
    store(step.correction, 0, correction)
    store_versor(step.levelling, levelling)
    fault = _fault(memory, has_rate)
    _estimate(memory, step)
    _clear_epoch(memory)
    return fault


@inlined
def _restart(memory: Memory) -> None:
    """Forget the attitude, and keep what has been learned of the sensors."""
    motion, magnetism, mean = memory.motion, memory.magnetism, memory.belief.mean
    motion.age = motion.still = 0.0
    motion.aligned = motion.at_rest = magnetism.acquired = magnetism.disturbed = False
    magnetism.trusted = 0.0
    mean[at.VELOCITY] = mean[at.VELOCITY + 1] = 0.0
    store(mean, at.FIELD, ZERO)
    store(motion.drift, 0, ZERO)
    if motion.ran_away:  # what the field has seemed to show since came from the wrong tilt
        store(mean, at.HARD_IRON, load(memory.calibration.assumed, 0))
    for i in range(3):  # an error in the bias is the least of what was missed
        memory.epoch.coupling[at.TURN + i] = zeros(mean)
    memory.lost_heading = min(memory.lost_heading + memory.epoch.gap_variance, UNKNOWN_ANGLE)


@inlined
def _predict(memory: Memory, step: Step, pace: float, accelerates: bool) -> None:
    """The time update. `pace` is the sensor's speed."""
    epoch, zero = memory.epoch, zeros(step.decay)
    step.decay[:] = zero + 1.0
    for i in range(at.DRIVEN):
        step.coupling[i] = zero if i < at.TURN else zero + epoch.coupling[i]
    if accelerates:
        inertial.integrate_velocity(memory, step)
    disturbance_noise = magnetic.fade_disturbance(memory, step, pace) if memory.magnetism.acquired else 0.0
    propagate(memory, step)
    if step.restarts:
        add_noise(memory, at.VELOCITY, 2, _VELOCITY_SD**2)
        add_noise(memory, at.TURN, 2, inertial.ALIGNED_TILT**2)
    else:
        gyro_noise = inertial.GYRO_NOISE**2 * epoch.elapsed + _RATE_NOISE**2 * epoch.squared_rate
        add_noise(memory, at.TURN, 3, gyro_noise + epoch.gap_variance)
    add_noise(memory, at.BIAS, 3, min(_BIAS_WALK**2 * epoch.elapsed, BIAS_SD**2))
    if accelerates:
        inertial.add_velocity_noise(memory, pace)
    if disturbance_noise > 0:
        add_noise(memory, at.DISTURBANCE, 3, disturbance_noise)


@inlined
def _fault(memory: Memory, has_rate: bool) -> Fault:
    sums = total(memory.belief.mean * 0.0) + memory.checks.squared_force + memory.magnetism.jitter
    if not math.isfinite(sums):
        return Fault.OVERFLOW
    if checks.too_seldom(memory):
        return Fault.TOO_SELDOM
    if has_rate and checks.in_degrees(memory):
        return Fault.DEGREES
    if memory.checks.age >= _GRAVITY_WAIT and checks.lacks_gravity(memory):
        return Fault.NO_GRAVITY
    return Fault.NONE


@called
def _estimate(memory: Memory, step: Step) -> None:
    describe(memory, step)
    from_own_step(step, memory.estimate)
    add_tilt_doubt(memory.estimate, step.tilt_doubt + step.drift_doubt)
    if memory.magnetism.disturbed:
        memory.estimate.cov[HEADING, HEADING] += magnetic.rival_variance(memory)


@inlined
def _clear_epoch(memory: Memory) -> None:
    epoch = memory.epoch
    epoch.elapsed = epoch.squared_rate = epoch.gap_variance = 0.0
    for i in range(at.DRIVEN):
        epoch.coupling[i] = zeros(epoch.coupling)
    for i in range(3):
        epoch.observation[i] = zeros(epoch.observation)
    if memory.magnetometer.weight > 0:
        memory.magnetometer.since = 0.0
    _clear_sums(memory.gyro)
    _clear_sums(memory.accelerometer)
    _clear_sums(memory.magnetometer)


@inlined
def _clear_sums(sensor: Sensor) -> None:
    sensor.weight = sensor.roughness = 0.0
    store(sensor.in_body, 0, ZERO)
    store(sensor.in_level, 0, ZERO)
