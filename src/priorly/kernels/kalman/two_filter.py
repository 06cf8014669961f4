"""The two-filter smoother: a backward information filter, and its combination with the forward Kalman filter.

The backward filter holds the likelihood of all later readings as at most n independent pseudo-readings of the state:

    z = T x + e,   e ~ Normal(0, V)

    T    unit upper triangular    `backward.rows[j]` is row j
    z    a vector                 `backward.values`
    V    diagonal                 `backward.variances`: zero for an exact pseudo-reading, and infinite in an empty slot

So the information matrix is T' V⁻¹ T and the information vector T' V⁻¹ z. This is a square-root information filter
with the square roots taken out. No matrix is inverted, so singular noise, exact sensors and singular transitions need
no special care. F, B, u, G and Dq are as in `discretise.py`, and docs/architecture.md has the derivation.

Fraser and Potter (1969), The Optimum Linear Smoother as a Combination of Two Optimum Linear Filters.
Bierman (1977), Factorization Methods for Discrete Sequential Estimation, for the square-root information filter.
"""

import math

from priorly.aliases import Floats
from priorly.kernels.algebra import CANCELLED, TINY, UNSEEN, checked_dot, chop, chopped_combine, copy_first, with_lane
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.simd import copy, total, zeros
from priorly.kernels.kalman.diffuse import diffuse_sensitivity, diffuse_update
from priorly.kernels.kalman.discretise import control_term, factor_noise, transpose_transition
from priorly.kernels.kalman.large_smoother import combine_large, combine_large_means, step_back_large
from priorly.kernels.kalman.ud import bierman_update, copy_belief
from priorly.kernels.kalman.workspace import BackwardFilter, Workspace

Reading = tuple[Floats, float, float]  # (h, y, r), for y = h x + noise of variance r

# A coefficient c of a reading counts as zero if dividing by c² could overflow: if c² is under these parts of |h|² or r.
NEGLIGIBLE_IN_ROW = 1e-200
NEGLIGIBLE_IN_VARIANCE = 1e-250
_ROUNDING = 1e-15  # of an exact reading
_FAR_BETTER = 1e3  # the factor in signal-to-noise ratio for which a pseudo-reading is taken out of its turn
_NEEDS_REFINEMENT = 1e-8  # an update that leaves less of a variance than this costs the mean four digits or more


@inlined
def _givens_rotation(pivot: Reading, other: Reading, c: float) -> tuple[Reading, Reading]:
    """A square-root-free Givens rotation, which eliminates one variable from the second of two independent readings.

    The variable has the coefficient 1 in `pivot` (h1, y1, r1), and c in `other` (h2, y2, r2). With s = r2 + c² r1:

        new pivot = (r2 / s) pivot + (c r1 / s) other,   of variance r1 r2 / s,   in which the coefficient is still 1
        new other = other - c pivot,                     of variance s,           in which it is 0

    These two are independent as well, and have the same likelihood. Variances stand in for Gentleman's weights, which
    are their reciprocals, so that a reading may be exact. If both are exact, the pivot stays as it is.

    A reading that is exact to its rounding becomes the pivot. But if the variable's whole part in it is below that, as
    with a coefficient of cos(π/2), the other reading would be lost in the rounding too. So the other is the pivot then.

    Gentleman (1973), Least Squares Computations by Givens Transformations Without Square Roots.
    """
    h1, y1, r1 = pivot
    h2, y2, r2 = other
    c_r1 = c * r1
    s = r2 + c * c_r1
    eliminated = chop(h2 - c * h1, abs(h2)), y2 - c * y1, s
    if r2 <= (CANCELLED * y2) ** 2 and abs(c) * (abs(y1) + math.sqrt(r1)) < CANCELLED * abs(y2):
        return pivot, eliminated
    if r1 <= (CANCELLED * y1) ** 2 and abs(y2) + math.sqrt(r2) < CANCELLED * abs(c * y1):
        return (h2 / c, y2 / c, r2 / c**2), eliminated
    if not s > TINY:
        return pivot, eliminated
    inverse_s = 1 / s
    cosine, sine = r2 * inverse_s, c_r1 * inverse_s  # the scaled forms that need no square root
    return (cosine * h1 + sine * h2, cosine * y1 + sine * y2, cosine * r1), eliminated


@inlined
def clear_backward(backward: BackwardFilter) -> None:
    """Empty every slot, which leaves no information."""
    backward.variances[:] = math.inf


@inlined
def copy_backward(target: BackwardFilter, source: BackwardFilter, states: int) -> None:
    target.values[:] = source.values
    target.variances[:] = source.variances
    copy_first(target.rows, source.rows, states)


@called
def backward_update(work: Workspace, h: Floats, y: float, r: float) -> None:
    """The backward measurement update: add the scalar reading y = h x + noise of variance r. `h` is overwritten.

    Each h[j] in turn is eliminated by a rotation with pseudo-reading j. At the first empty slot, the reading is scaled
    to h[j] = 1 and fills it. If there is none, what is left of the reading no longer depends on x, and is dropped.
    """
    backward, noise_floor = work.backward, work.w_before[0]
    noise_floor[:] = UNSEEN * abs(h)
    negligible = NEGLIGIBLE_IN_ROW * total(h * h) + NEGLIGIBLE_IN_VARIANCE * r
    for j in range(work.states):
        c = h[j]
        if not (c * c > negligible and abs(c) > noise_floor[j]):
            if c != 0:
                h[:] = with_lane(h, j, 0.0)
            continue
        if backward.variances[j] == math.inf:
            backward.rows[j], backward.values[j], backward.variances[j] = h / c, y / c, r / c**2
            return
        pivot = copy(backward.rows[j]), backward.values[j], backward.variances[j]
        pivot, eliminated = _givens_rotation(pivot, (copy(h), y, r), c)
        backward.rows[j], backward.values[j], backward.variances[j] = pivot
        h[:], y, r = eliminated


@inlined
def backward_update_row(work: Workspace, count: int) -> None:
    """`backward_update` for each of the `count` decorrelated scalars that `decorrelate_row` has left.

    An exact reading is given the variance of its own rounding. Where the transition shrinks a state, going back
    magnifies that rounding until it is all that the reading says of the state, which must not then pass for exact.
    """
    for i in range(count):
        work.other_scratch[:] = work.sensors.rows[i]
        y, r = work.sensors.values[i], work.sensors.variances[i]
        backward_update(work, work.other_scratch, y, r if r > 0 else (_ROUNDING * y) ** 2)


@inlined
def step_back(work: Workspace, moves: bool) -> None:
    """Add the `work.pending` scalars and, if the state `moves`, go back a row."""
    if moves and step_back_large(work):
        return
    backward_update_row(work, work.pending)
    if moves:
        backward_predict(work)


@called
def backward_predict(work: Workspace) -> None:
    """The backward time update: turn pseudo-readings of x[k+1] = F x[k] + B u + G w into ones of x[k].

        z - T B u = (T F) x[k] + (T G) w + e

    Once w is integrated out, these are independent readings of x[k], which `backward_update` makes triangular again.
    """
    backward, motion, states = work.backward, work.motion, work.states
    _eliminate_process_noise(work)
    transpose_transition(work)
    rows, values, variances = work.w, work.scratch, work.w_weights
    bu = control_term(work)
    count = 0
    for j in range(states):
        if backward.variances[j] < math.inf:
            rows[count] = chopped_combine(backward.rows[j], motion.transition_rows, j, states)
            values[count] = backward.values[j] - total(backward.rows[j] * bu)
            variances[count] = backward.variances[j]
            count += 1
    clear_backward(backward)
    for k in range(count):
        backward_update(work, rows[k], values[k], variances[k])


@inlined
def _eliminate_process_noise(work: Workspace) -> None:
    """Integrate each component w[k] of the process noise out of the pseudo-readings.

    Its prior is one more reading, 0 = w[k] + noise of variance Dq[k]. With that as the pivot, rotations eliminate w[k]
    from each pseudo-reading j, where its coefficient is T[j] G[:, k]. Only the pivot then depends on w[k], so dropping
    the pivot integrates it out. Going up from the last row keeps T unit upper triangular.
    """
    backward, motion = work.backward, work.motion
    factor_noise(work)
    for k in range(motion.rank):
        pivot = zeros(backward.rows), 0.0, motion.noise_variances[k]
        last = work.states - 1
        while motion.noise[k, last] == 0:  # the rows of T below the last entry of G[:, k] are free of w[k]
            last -= 1
        for j in range(last, -1, -1):
            if backward.variances[j] < math.inf:
                c, significant = checked_dot(backward.rows[j], motion.noise[k])
                if significant:
                    other = copy(backward.rows[j]), backward.values[j], backward.variances[j]
                    pivot, eliminated = _givens_rotation(pivot, other, c)
                    backward.rows[j], backward.values[j], backward.variances[j] = eliminated


@called
def combine_filters(work: Workspace) -> None:
    """The two-filter combination: put the smoothed belief in `work.spare`.

        smoothed P⁻¹ = P⁻¹ + T' V⁻¹ T,   smoothed P⁻¹ x = P⁻¹ x + T' V⁻¹ z

    That is the Kalman update of the filtered belief by the pseudo-readings, so `bierman_update` does it without an
    inverse. The gain of pseudo-reading j is left in `work.gains[j]`. `work.backward` is kept, unless the belief is
    diffuse.

    They are taken from the last to the first, as in back substitution. Where they say far more than the filter does,
    each then settles one state, and the huge entries of T only meet states that are already settled.
    """
    backward, smoothed, states = work.backward, work.spare, work.states
    if not combine_large(work):
        copy_belief(smoothed, work.belief, states)
        if smoothed.diffuse_rank > 0:
            combine_diffuse(work)
        for j in range(states - 1, -1, -1):
            r = backward.variances[j]
            if r < math.inf:
                work.gains[j], s = bierman_update(smoothed, j, states, backward.rows[j], r)
                work.shortfalls[j] = r / s if s > 0 else 1.0
    combine_means(work, backward.values, smoothed.mean)
    work.gains_ready = True


@inlined
def combine_means(work: Workspace, z: Floats, start: Floats) -> None:
    """The smoothed mean, from x = `start`, by each pseudo-reading in turn with its gain in `work.gains`."""
    if combine_large_means(work, z):
        return
    backward, mean = work.backward, copy(start)
    for j in range(work.states - 1, -1, -1):
        if backward.variances[j] < math.inf:
            mean = _updated_mean(mean, backward.rows[j], z[j], work.gains[j], work.shortfalls[j])
    work.spare.mean[:] = mean


@inlined
def _updated_mean(mean: Floats, h: Floats, y: float, gain: Floats, shortfall: float) -> Floats:
    """x + K e, for the innovation e = y - h x. That should leave y - h x = (r / s) e, where r / s is the `shortfall`.

    The old mean's rounding error stays in the new one, whose sd may be smaller still. So where the sd shrinks by much,
    a step of iterative refinement takes out what is left over.
    """
    innovation = y - total(h * mean)
    mean = mean + innovation * gain
    if shortfall < _NEEDS_REFINEMENT:
        mean += (y - total(h * mean) - shortfall * innovation) * gain
    return mean


@called
def combine_diffuse(work: Workspace) -> None:
    """Determine the diffuse directions of `work.spare` by pseudo-readings, and empty the slots of those that are used.

    Each round takes the last pseudo-reading j, as `combine_filters` does, unless another has a far better
    signal-to-noise ratio for some diffuse direction a:

        |T[j] a| / √(V[j] + T[j] P T[j]')

    One that barely depends on a would send the mean so far out that no later one could bring its digits back.
    """
    smoothed, backward = work.spare, work.backward
    while smoothed.diffuse_rank > 0:
        best, best_ratio = -1, 0.0
        for j in range(work.states - 1, -1, -1):
            variance = backward.variances[j]
            for i in range(work.states):
                variance += smoothed.d[i] * total(backward.rows[j] * smoothed.u[i]) ** 2
            for k in range(smoothed.diffuse_rank):
                ratio = abs(diffuse_sensitivity(backward.rows[j], smoothed.diffuse_basis[k])) / math.sqrt(variance)
                if ratio > _FAR_BETTER * best_ratio:
                    best, best_ratio = j, ratio
        if best < 0:
            return
        h, gain = backward.rows[best], work.gains[best]
        diffuse_update(work, smoothed, h, backward.variances[best], gain)
        smoothed.mean[:] = _updated_mean(copy(smoothed.mean), h, backward.values[best], gain, 0.0)
        backward.variances[best] = math.inf
