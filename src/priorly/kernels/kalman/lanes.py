"""The arithmetic of `ud.py` and `two_filter.py` for eight series at once, one in each SIMD lane.

A step of a small model is one chain of dependent operations, so eight take little longer than one. That wins the speed
page's row of 5,000 series. Every number here is a packet, and lanes cannot branch apart. So there is only the ordinary
case: no diffuse direction, no exact reading, and nothing that cancels down to its rounding. Anything else clears
`lanes.sound`, and the general kernels then take those series.

A vector is a matrix in the sense of `simd.py`, with a packet for each entry. `vector(m, j)` is one of a matrix's.
"""

import math
from typing import Annotated

from priorly.aliases import Floats
from priorly.kernels.algebra import TINY, UNSEEN, chop, chopped_combine, combine
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.packets import PACKET, root
from priorly.kernels.jit.simd import all_within, copy, where_less, zeros
from priorly.kernels.kalman.lane_update import bierman_update, row_of
from priorly.kernels.kalman.step import LARGEST

MOST_IN_LANES = 4  # states, and readings in a row: a larger model fills the lanes by itself
_LENGTH = 2 * MOST_IN_LANES + 1  # of a vector: room for a row of W, and odd so that a matrix spreads over the cache
_LEAST_SHARE = 1e-8  # of a variance that an update leaves, or that the other states leave unexplained
_LEAST_PIVOT = 1e-3  # over its diagonal entry of Q, as in the first sweep of `ldl_factorise`
_LEAST_WEIGHT = 1e-250  # a pseudo-reading that says less is left out, before its coefficients can overflow

Packet = Annotated[Floats, PACKET]
Vector = Annotated[Floats, _LENGTH, PACKET]
Matrix = Annotated[Floats, MOST_IN_LANES * _LENGTH, PACKET]


class Beliefs:
    """The mean, and P = U D U'."""

    mean: Vector
    u: Matrix  # by columns, each down to its 1
    d: Vector
    f: Vector  # scratch, like the next
    v: Vector


class Lanes:
    """What eight filters hold between rows."""

    states: int
    sound: bool  # every lane has kept to the ordinary case
    interval: Packet  # that the next two stand for
    transition: Matrix  # F, by rows
    noise: Matrix  # the columns of G √Dq, and then zeros
    rank: int  # the most columns that any lane has had
    observation: Matrix  # H*, by rows
    readings: Vector  # y*, with NaN for a blank
    belief: Beliefs
    smoothed: Beliefs
    later: Matrix  # [T, z], by rows
    weights: Vector  # 1 / V, which is zero in an empty slot
    w: Matrix  # by rows
    w_weights: Vector
    scratch: Vector
    other_scratch: Vector


@inlined
def vector(matrix: Floats, j: int) -> Floats:
    return row_of(matrix, j, _LENGTH)


@inlined
def unless_blank(y: Floats, value: Floats, otherwise: float) -> Floats:
    """`value` where the reading y is present."""
    return where_less(abs(y), math.inf, value, otherwise)


@called
def discretise(lanes: Lanes, series: Floats, terms: int, tau: Floats) -> bool:
    """Sum the power series of `discretise.py` at each lane's own τ, and factor Q by Cholesky's method, from the last.

    Return False if Q is too nearly singular for that. F and G are then spoilt.
    """
    states = lanes.rank = lanes.states
    lanes.interval[:] = math.nan
    for j in range(states - 1, -1, -1):
        g, inverse_root = vector(lanes.noise, j), zeros(tau)
        for i in range(states):
            vector(lanes.transition, i)[j], g[i] = _horner(series, j, i, terms, tau), 0.0
        for i in range(j, -1, -1):
            left = q = tau * _horner(series, states + j, i, terms, tau)
            for k in range(j + 1, states):
                left -= vector(lanes.noise, k)[i] * vector(lanes.noise, k)[j]
            if i == j:
                if not all_within(_LEAST_PIVOT * q, left):
                    return False
                inverse_root = where_less(TINY, left, 1 / root(left), 0.0)
            g[i] = left * inverse_root
    return True


@inlined
def _horner(series: Floats, column: int, i: int, terms: int, tau: Floats) -> Floats:
    value = zeros(tau)
    for power in range(terms - 1, -1, -1):
        value = value * tau + series[0, column * terms + power, i]
    return value


@inlined
def predict(lanes: Lanes) -> None:
    """x <- F x, and `thornton_predict`: W = [F U, G √Dq] and Dw = diag(D, I)."""
    belief, states = lanes.belief, lanes.states
    for i in range(states):
        lanes.scratch[i], lanes.w_weights[i], lanes.w_weights[states + i] = belief.mean[i], belief.d[i], 1.0
    for i in range(states):
        f, w = vector(lanes.transition, i), vector(lanes.w, i)
        belief.mean[i] = combine(f, lanes.scratch, 0, states)
        for j in range(states):
            w[j] = combine(f, vector(belief.u, j), 0, j + 1)
            w[states + j] = vector(lanes.noise, j)[i]
    _weighted_gram_schmidt(lanes, states + lanes.rank)


@inlined
def _weighted_gram_schmidt(lanes: Lanes, count: int) -> None:
    """`weighted_gram_schmidt`, of the first `count` columns of W."""
    belief, weighted = lanes.belief, lanes.scratch
    for j in range(lanes.states - 1, -1, -1):
        row, u_column = vector(lanes.w, j), vector(belief.u, j)
        for k in range(count):
            weighted[k] = lanes.w_weights[k] * row[k]
        belief.d[j] = combine(weighted, row, 0, count)
        for i in range(j):
            above = vector(lanes.w, i)
            u_column[i] = combine(weighted, above, 0, count) / belief.d[j]
            for k in range(count):
                above[k] -= u_column[i] * row[k]
        variance = covariance(belief, j, j, lanes.states)
        lanes.sound &= all_within(_LEAST_SHARE * variance + TINY, belief.d[j]) & all_within(variance, LARGEST)


@inlined
def covariance(belief: Beliefs, i: int, j: int, states: int) -> Floats:
    """P[i, j], for i <= j."""
    result = zeros(belief.d)
    for k in range(j, states):
        u_column = vector(belief.u, k)
        result += belief.d[k] * u_column[i] * u_column[j]
    return result


@inlined
def update(lanes: Lanes, belief: Beliefs, first: int, h: Floats, y: Floats, r: Floats) -> tuple[Floats, Floats]:
    """Take a scalar reading. Return the innovation e and its variance s, which are 0 and 1 for a blank."""
    error = unless_blank(y, y - combine(h, belief.mean, first, lanes.states), 0.0)
    s, _ = bierman_update(belief, h, unless_blank(y, r, math.inf), error, first, lanes.states, _LENGTH)
    s, r = unless_blank(y, s, 1.0), unless_blank(y, r, 1.0)
    lanes.sound &= all_within(_LEAST_SHARE * s + TINY, r)
    return error, s


@inlined
def _givens_rotation(
    pivot: Floats, w1: Floats, other: Floats, w2: Floats, c: Floats, first: int, states: int
) -> tuple[Floats, Floats]:
    """That of `two_filter.py`, on the entries of two readings [h, y] from `first` on. Return their new weights.

    With Gentleman's weights w = 1 / r in place of the variances, an empty slot and a blank are no special case:

        w = w1 + c² w2,   new pivot = (w1 / w) pivot + (c w2 / w) other, of weight w,   new other has weight w2 w1 / w
    """
    w = w1 + c * c * w2
    inverse_w = 1 / w
    cosine = where_less(_LEAST_WEIGHT, w, w1 * inverse_w, 1.0)
    sine = where_less(_LEAST_WEIGHT, w, c * w2 * inverse_w, 0.0)
    for i in range(first, states + 1):
        eliminated = other[i] - c * pivot[i]
        pivot[i] = cosine * pivot[i] + sine * other[i]
        other[i] = chop(eliminated, abs(other[i])) if i < states else eliminated
    return where_less(_LEAST_WEIGHT, w, w, w1), cosine * w2


@inlined
def clear_backward(lanes: Lanes) -> None:
    """T = I and z = 0, with no weight."""
    for j in range(lanes.states):
        row = vector(lanes.later, j)
        for i in range(lanes.states + 1):
            row[i] = 1.0 if i == j else 0.0
        lanes.weights[j] = 0.0


@called
def backward_update(lanes: Lanes, reading: Floats, weight: Floats) -> None:
    """That of `two_filter.py`, for a reading [h, y], which is overwritten."""
    noise_floor, states = lanes.other_scratch, lanes.states
    for j in range(states):
        noise_floor[j] = UNSEEN * abs(reading[j])
    left = copy(weight)
    for j in range(states):
        c = where_less(abs(reading[j]), noise_floor[j], 0.0, reading[j])
        row = vector(lanes.later, j)
        lanes.weights[j], left = _givens_rotation(row, copy(lanes.weights[j]), reading, left, c, j + 1, states)
        lanes.sound &= all_within(lanes.weights[j], 1 / _LEAST_WEIGHT)
        if all_within(left, 0.0):  # it has filled an empty slot in every lane
            return


@inlined
def backward_predict(lanes: Lanes) -> None:
    """That of `two_filter.py`: integrate out each component of the process noise, and then T <- T F."""
    pivot, states = lanes.scratch, lanes.states
    for k in range(lanes.rank):
        pivot[states], weight = 0.0, zeros(pivot) + 1
        for j in range(states - 1, -1, -1):
            pivot[j] = 0.0
            row = vector(lanes.later, j)
            c = chopped_combine(row, vector(lanes.noise, k), j, states)
            weight, lanes.weights[j] = _givens_rotation(pivot, weight, row, copy(lanes.weights[j]), c, j, states)
    for i in range(states):
        f_column = lanes.scratch
        for k in range(states):
            f_column[k] = vector(lanes.transition, k)[i]
        for j in range(states):
            vector(lanes.w, j)[i] = chopped_combine(vector(lanes.later, j), f_column, j, states)
        vector(lanes.w, i)[states], lanes.w_weights[i] = vector(lanes.later, i)[states], lanes.weights[i]
    clear_backward(lanes)
    for j in range(states):
        backward_update(lanes, vector(lanes.w, j), lanes.w_weights[j])
