"""The default model's filter: an interacting multiple model filter over eight sizes of acceleration.

Before each reading, mode j starts from the mixture of the modes that it may have come from:

    c[j] = Σ μ[i] T[i, j],    m[j] = Σ μ[i] T[i, j] m[i] / c[j],    and P[j] likewise, with the spread of those means.

Blom and Bar-Shalom (1988), The Interacting Multiple Model Algorithm for Systems with Markovian Switching Coefficients.
The jitter's level follows the smoother's rule over the trailing readings. A reading that no mode explains is a glitch
or a jump. The odds of a jump rise with each further one that agrees, and the band holds that doubt until it is settled.
"""

import math
from typing import Annotated

from priorly.aliases import Floats
from priorly.kernels.adaptive import bands
from priorly.kernels.adaptive.bands import Estimate
from priorly.kernels.adaptive.cleaning import Latest, begin_series, new_reading, true_interval
from priorly.kernels.adaptive.parameters import USUAL_STEPS, Axis
from priorly.kernels.adaptive.passes import first_belief
from priorly.kernels.adaptive.recursions import Moments, Noise, decay_over, loaded, predict, store, update
from priorly.kernels.adaptive.variances import LEVEL_PRIOR
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import entry
from priorly.kernels.jit.packets import PACKET, root
from priorly.kernels.jit.records import Buffer, Row, Square, Tall, as_opened
from priorly.kernels.jit.simd import copy, total, where_less, zeros
from priorly.kernels.kalman.workspace import REJECTED, RESTARTED
from priorly.kernels.rows import Results, Rows, ends_series, interval_before, row_number, starts_series
from priorly.kernels.tape.elementary import exp

_TAIL_CHANCE, _TAIL_VARIANCE = 0.1, 9.0  # jitter is a mixture of two normals, close to the smoother's Student's t
_LEVEL_FADING = 0.8  # over as many readings behind as the smoother has on both sides
_MOST_DISTANCE = 20.0  # squared sds, of one reading's say in the level
_LEAST_CHANCE = 1e-30  # of a mode
_DIFFUSE = 1e8  # times a step's own noise, for a velocity that no readings have shown
_AGREEMENT, _DRIFT = 3.0, 0.1  # sds, and a share of the error, within which two far readings agree
_RETURN = 32  # readings within which a step back by the last jump's size is believed at once
_UNDERFLOWING, _LEAST_DENSITY = 1000.0, 1e-300  # squared sds at which a normal density is held, and a floor under it
# A far error's density falls as 1 / |e|, which spreads it over this range of log |e|, past so many squared sds.
_FAR_LOG_RANGE, _FAR_FROM = 10, 25
_JUMP_WIDENING, _SLOPE_WIDENING = 100, 4  # times a jump's square and its slope's, added to the variances of z and v
_FULL_SUPPORT = 3.0  # readings: two determine the states, and the third checks them
_FURTHEST = 1e60  # sds, whose squares do not overflow


class Past:
    """All that the filter remembers of a series, in units of the usual step and of the jitter's usual sd."""

    beliefs: Tall  # the modes' moments at the last reading that was judged
    chances: Row
    support: float  # readings taken at distinct times since the start, as far as that matters; 0 before any
    since: float  # the time since that reading
    level_observed: float  # the two fading sums of the rule in `variances.py`
    level_expected: float
    stated: float  # the accuracy of that reading, as `bands.stated_accuracy` gives it
    taken: float  # that reading, or NaN if it was rejected
    run: float  # how many far readings have come running
    odds: float  # that they are the truth
    error: float  # of the latest
    slope: float  # from the one before
    jump: float  # the size of the last jump
    since_jump: float  # in readings
    log_evidence: float
    latest: Latest


class Channel:
    """One measured column."""

    axis: Axis
    accelerations: Row
    switches: Square  # T
    past: Past


@inlined
def _level(channel: Channel) -> float:
    """The present variance of the jitter, which is at least that of the rounding."""
    past, rounding = channel.past, channel.axis.recording.resolution / channel.axis.learned.noise_sd
    return max((LEVEL_PRIOR + past.level_observed) / (LEVEL_PRIOR + past.level_expected), rounding * rounding / 12)


@inlined
def _wander(channel: Channel) -> float:
    learned = channel.axis.learned
    return learned.wander_sd**2 * learned.step / learned.noise_sd**2


@called
def _predicted(channel: Channel, belief: Moments, step: float) -> Moments:
    """Over a gap of several steps any mode may meet a manoeuvre, so all get the mean acceleration too."""
    learned = channel.axis.learned
    memory = zeros(channel.accelerations) + learned.memory / learned.step
    mean = learned.mean_process_sd**2 * learned.step**3 / learned.noise_sd**2
    acceleration = channel.accelerations + mean * max(1 - 2 / step, 0.0)
    rough = memory * (_wander(channel) * _level(channel) / 2)
    return predict(belief, step, decay_over(step, memory), Noise(acceleration, rough, 0.0))


@called
def _mix(channel: Channel) -> None:
    """The IMM's interaction: replace the chances by c, and the modes' moments by m and P."""
    past, zero = channel.past, zeros(channel.accelerations)
    rows, chances = past.beliefs, zero
    z = v = b = zero
    for i in range(PACKET):
        flow = past.chances[i] * channel.switches[i]
        chances, z, v, b = chances + flow, z + flow * rows[0, i], v + flow * rows[1, i], b + flow * rows[2, i]
    inverse = 1 / chances
    z, v, b = z * inverse, v * inverse, b * inverse
    zz = zv = zb = vv = vb = bb = zero
    for i in range(PACKET):
        share = past.chances[i] * channel.switches[i] * inverse
        off_z, off_v, off_b = rows[0, i] - z, rows[1, i] - v, rows[2, i] - b
        zz += share * (rows[3, i] + off_z * off_z)
        zv += share * (rows[4, i] + off_z * off_v)
        zb += share * (rows[5, i] + off_z * off_b)
        vv += share * (rows[6, i] + off_v * off_v)
        vb += share * (rows[7, i] + off_v * off_b)
        bb += share * (rows[8, i] + off_b * off_b)
    store(rows, Moments(z, v, b, zz, zv, zb, vv, vb, bb))
    past.chances[:] = chances


@called
def _start(channel: Channel, value: float) -> None:
    past, learned, level = channel.past, channel.axis.learned, _level(channel)
    memory = zeros(channel.accelerations) + learned.memory / learned.step
    vagueness = 0 * memory + _DIFFUSE * (level * (1 + _wander(channel)) + channel.accelerations[1])
    store(past.beliefs, first_belief(value, level, 0.0, vagueness, memory * (_wander(channel) * level / 2), memory))
    past.chances[:] = channel.switches[1]
    past.support, past.since, past.run, past.odds, past.since_jump = 1.0, 0.0, 0.0, 0.0, _RETURN


@inlined
def _density(error: Floats, variance: Floats) -> Floats:
    distance = error * error / variance
    return exp(where_less(distance, _UNDERFLOWING, distance, _UNDERFLOWING) * -0.5) / root(2 * math.pi * variance)


@inlined
def _note_level(past: Past, observed: float, expected: float) -> None:
    past.level_observed = _LEVEL_FADING * past.level_observed + observed
    past.level_expected = _LEVEL_FADING * past.level_expected + expected


@called
def _is_jump(channel: Channel, error: float, variance: float, step: float) -> bool:
    """Add a far reading to the run, and return whether a jump is now the likelier cause."""
    past, learned = channel.past, channel.axis.learned
    tolerance = _AGREEMENT * math.sqrt(2 * variance)
    slope = (error - past.error) / step if past.run > 0 and step > 0 else 0.0
    level = past.run > 0 and abs(error - past.error) < tolerance
    in_line = past.run > 1 and abs(slope - past.slope) * step < 2 * tolerance + _DRIFT * abs(error)
    returns = past.since_jump < _RETURN and abs(error + past.jump) < tolerance + _DRIFT * abs(error)
    speed = abs(total(past.chances * past.beliefs[1]))
    if abs(error) < _AGREEMENT * speed * (step - USUAL_STEPS):  # within a gap, the motion may have turned back
        past.slope = error / step
        return True
    if level or in_line:
        past.odds /= learned.burst_persistence
    else:
        past.odds = learned.jump_share / (1 - learned.jump_share)
        if past.odds <= 1:  # it may also be the start of a rise in the jitter
            _note_level(past, _MOST_DISTANCE * _level(channel) / 2, 0.5)
    past.run, past.error, past.slope = past.run + 1, error, slope
    return past.odds > 1 or returns


@called
def _imm_step(channel: Channel, value: float) -> tuple[int, float]:
    """Return the reading's verdict and its innovation."""
    past, step = channel.past, channel.past.since
    if past.support == 0:
        _start(channel, value)
        return 0, math.nan
    if step > 0:
        _mix(channel)
        store(past.beliefs, _predicted(channel, loaded(past.beliefs), step))
    belief, level, chances = loaded(past.beliefs), _level(channel), copy(past.chances)
    errors, narrow, wide = value - belief.z, belief.zz + level, belief.zz + _TAIL_VARIANCE * level
    as_narrow = chances * (1 - _TAIL_CHANCE) * _density(errors, narrow)
    as_either = as_narrow + chances * _TAIL_CHANCE * _density(errors, wide) + _LEAST_DENSITY
    if math.isnan(total(as_either)):  # rounding, after a wild reading that nothing could check, broke a variance
        _start(channel, value)
        return RESTARTED, math.nan
    error, variance = total(chances * errors), total(chances * narrow)
    as_far = channel.axis.learned.glitch_chance / _FAR_LOG_RANGE / math.sqrt(error * error + _FAR_FROM * variance)
    determined = past.support > 1 or step == 0
    innovation = error / math.sqrt(variance) if determined else math.nan
    past.log_evidence += math.log((total(as_either) + as_far) / channel.axis.learned.noise_sd) if determined else 0.0
    past.since, past.since_jump = 0.0, min(past.since_jump + 1, _RETURN)

    verdict, noise = 0, 0 * narrow + level
    if determined and total(as_either) < as_far:
        unchecked = past.support <= 2  # so any of the readings so far may be the wild one
        if unchecked and (step > 0 or past.run > 0):
            _start(channel, value)
            return RESTARTED, innovation
        if not _is_jump(channel, error, variance, step):
            return REJECTED, innovation
        verdict, past.jump, past.since_jump = RESTARTED, error, 0.0
        belief = _widened(belief, _JUMP_WIDENING * error * error, _SLOPE_WIDENING * past.slope**2)
    else:
        share = as_narrow / as_either  # the two normals act as one with the same gain
        noise = level * (share * wide + (1 - share) * _TAIL_VARIANCE * narrow) / (share * wide + (1 - share) * narrow)
        chances = as_either / total(as_either)
        past.chances[:] = where_less(chances, _LEAST_CHANCE, _LEAST_CHANCE, chances)
        if determined:
            expected = chances * (level * (1 + _wander(channel) * min(step, 1.0))) / narrow
            distance = errors * errors / narrow
            observed = expected * where_less(distance, _MOST_DISTANCE, distance, _MOST_DISTANCE)
            _note_level(past, level * total(observed), total(expected))
    store(past.beliefs, update(belief, value, noise, 1 / (belief.zz + noise)))
    past.support, past.run, past.odds = min(past.support + (step > 0), _FULL_SUPPORT), 0.0, 0.0
    return verdict, innovation


@inlined
def _widened(belief: Moments, position: float, velocity: float) -> Moments:
    z, v, b, zz, zv, zb, vv, vb, bb = belief
    return Moments(z, v, b, zz + position, zv, zb, vv + velocity, vb, bb)


@called
def _estimate(channel: Channel) -> Estimate:
    """At the present row. The modes stay at the last reading, so that a blank row changes nothing."""
    past, learned, level = channel.past, channel.axis.learned, _level(channel)
    if past.support == 0:
        return Estimate(0.0, 0.0, math.inf, 0.0, math.inf)
    belief = loaded(past.beliefs)
    belief = _predicted(channel, belief, past.since) if past.since > 0 else belief
    chances, one, unit = copy(past.chances), 0 * belief.z + 1, learned.noise_sd
    slow = bands.slow_variance(channel.axis, level * learned.unseen_sd**2, level * unit * unit, past.stated)
    slow += (unit * past.error) ** 2 * past.odds / (1 + past.odds)
    estimate = bands.mixture(belief, chances, one * learned.widening, one * learned.removed, chances * learned.doubted)
    estimate = bands.in_units(estimate, 0.0, unit, learned.step, slow)
    sound = past.taken * unit if past.since == 0 else math.nan
    x, v, xx, xv, vv = bands.with_real_jitter(estimate, channel.axis, learned, sound)
    if past.support < 2:
        return Estimate(x, 0.0, xx if past.since == 0 else math.inf, 0.0, math.inf)
    return Estimate(x, v, xx, xv, vv)


@entry(lambda n: n.states == 2 * n.measures)
def forward(channels: Annotated[Buffer, "measures"], rows: Rows, results: Results) -> None:
    """Filter a block of rows, and add each series' log evidence to its total."""
    for column in range(len(channels)):
        channel: Channel = as_opened(channels[column])
        axis, past, series = channel.axis, channel.past, rows.series
        for k in range(rows.lead, len(rows.readings)):
            if starts_series(rows, k, series):
                begin_series(past.latest)
                past.support = past.level_observed = past.level_expected = past.log_evidence = past.stated = 0.0
            interval = true_interval(axis.recording, past.latest, interval_before(rows, k, series))
            past.since += interval / axis.learned.step
            verdict, innovation = 0, math.nan
            value = new_reading(axis.recording, past.latest, rows.readings[k, column]) / axis.learned.noise_sd
            if not math.isnan(value):
                past.stated = bands.stated_accuracy(axis, rows.settings[k], 0)
                verdict, innovation = _imm_step(channel, min(max(value, -_FURTHEST), _FURTHEST))
                past.taken = math.nan if verdict == REJECTED else value
            if len(results.means) > 0:
                number = row_number(rows, k)
                results.verdicts[number, column], results.innovations[number, column] = verdict, innovation
                bands.keep_estimate(results, number, column, axis, _estimate(channel))
            if ends_series(rows, k, series):
                results.totals[series, 0] += past.log_evidence
                series += 1
