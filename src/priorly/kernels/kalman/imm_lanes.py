"""The two-filter smoother's steps for many backward filters at once, one in each SIMD lane.

The equations and the names are those of `two_filter.py` and `ud.py`, where the lanes are the states of one filter. Here
every number is a row of lanes, so a branch becomes a choice in each lane. This wins the benchmark "Switching smoother".
"""

import math
from typing import Annotated

from priorly.aliases import Floats
from priorly.kernels.algebra import CANCELLED, TINY, UNSEEN, chop, combine
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.packets import PACKET, packet
from priorly.kernels.jit.simd import all_within, copy, where_less, width_of, zeros
from priorly.kernels.kalman.lane_update import bierman_update, row_of
from priorly.kernels.kalman.step import LARGEST
from priorly.kernels.kalman.two_filter import NEGLIGIBLE_IN_ROW, NEGLIGIBLE_IN_VARIANCE
from priorly.kernels.tape import elementary

_PRODUCT_RANGE = 1e10  # a product of variances stays within this factor of 1, so it seldom needs a logarithm

# A record's `capacity` is the number of lanes, which is a multiple of a packet.
Number = Annotated[Floats, "capacity"]
Vector = Annotated[Floats, "width", "capacity"]
Matrix = Annotated[Floats, "width", "width", "capacity"]  # `row_of` finds its rows
Reading = tuple[Floats, Floats, Floats]  # views of (h, y, r), for y = h x + noise of variance r


class Readings:
    """A slot for each state. As a backward filter they are T, z and V, and an empty slot's row is zero."""

    rows: Matrix
    values: Vector
    variances: Vector
    floors: Vector  # scratch


class Beliefs:
    """A mean and P = U D U'. The entries of U below its diagonal are not kept."""

    mean: Vector
    u: Matrix  # row j is column j of U
    d: Vector
    undetermined: Vector  # 1 for a state that is still diffuse
    variances: Vector  # V, with the slots emptied that were spent on diffuse directions
    log_weight: Number
    determinant: Number  # the weight is exp(log_weight) / √determinant
    f: Vector  # scratch, like the next
    v: Vector


@inlined
def slot(readings: Readings, j: int, states: int) -> Reading:
    return row_of(readings.rows, j, states), readings.values[j], readings.variances[j]


@inlined
def empty_slot(reading: Reading, first: int, states: int) -> None:
    h, y, r = reading
    for k in range(first, states):
        h[k] = 0.0
    y[:], r[:] = 0.0, math.inf


@inlined
def givens_rotation(pivot: Reading, other: Reading, c: Floats, first: int, states: int) -> None:
    """The rotation of `two_filter.py`, in place, for readings that are zero before the state `first`.

    Where the other reading replaces the pivot, as in an empty slot, cosine = 0 and sine = 1 / c. The usual formulas
    give those for r1 = 1 and r2 = 0.
    """
    h1, y1, r1 = pivot
    h2, y2, r2 = other
    turns, r1_taken, r2_taken = abs(c), copy(r1), copy(r2)
    if not (all_within(r1, LARGEST) and all_within(TINY, r1 * r2)):  # some slot is empty, or some reading exact
        pivot_size, other_size = c * c * (y1 * y1 + r1), y2 * y2 + r2
        turns = where_less(pivot_size, where_less(0.0, r2, 0.0, CANCELLED**2 * other_size), 0.0, turns)
        replaces = where_less(other_size, where_less(0.0, r1, 0.0, CANCELLED**2 * pivot_size), math.inf, r1)
        r1_taken, r2_taken = where_less(replaces, math.inf, r1, 1.0), where_less(replaces, math.inf, r2, 0.0)
    s = where_less(0.0, turns, r2_taken + c * c * r1_taken, 0.0)
    inverse_s = 1 / s
    cosine = where_less(TINY, s, r2_taken * inverse_s, 1.0)
    sine = where_less(TINY, s, c * r1_taken * inverse_s, 0.0)
    for k in range(first, states):
        h1[k], h2[k] = cosine * h1[k] + sine * h2[k], chop(h2[k] - c * h1[k], abs(h2[k]))
    y1[:], y2[:] = cosine * y1 + sine * y2, y2 - c * y1
    r1[:], r2[:] = where_less(TINY, s, r2 * inverse_s * r1_taken, r1), where_less(0.0, abs(c), r2 + c * c * r1, r2)


@called
def backward_update(backward: Readings, reading: Reading, states: int) -> None:
    """Add a scalar reading, which is overwritten. Once it has filled an empty slot, its variance is infinite."""
    h, _, r = reading
    squared_norm = zeros(r)
    for j in range(states):
        backward.floors[j] = UNSEEN**2 * (h[j] * h[j])
        squared_norm += h[j] * h[j]
    for j in range(states):
        floor = backward.floors[j] + NEGLIGIBLE_IN_ROW * squared_norm + NEGLIGIBLE_IN_VARIANCE * r
        c = where_less(floor, h[j] * h[j], h[j], 0.0)
        if not all_within(c, 0.0):
            givens_rotation(slot(backward, j, states), reading, c, j, states)


@called
def combine_filters(belief: Beliefs, backward: Readings, states: int) -> None:
    """Update the beliefs by the pseudo-readings, and multiply their weights by the density of those, up to a factor."""
    determinant = belief.determinant
    for j in range(states - 1, -1, -1):
        h, y, _ = slot(backward, j, states)
        error = y - combine(h, belief.mean, j, states)
        s, inverse_s = bierman_update(belief, h, belief.variances[j], error, j, states, states)
        belief.log_weight[:] -= 0.5 * error * (error * inverse_s)
        determinant[:] *= where_less(TINY, s, where_less(s, LARGEST, s, 1.0), 1.0)
        if not (all_within(determinant, _PRODUCT_RANGE) and all_within(1 / _PRODUCT_RANGE, determinant)):
            for p in range(0, width_of(y), PACKET):
                packet(belief.log_weight, p)[:] -= 0.5 * elementary.log(copy(packet(determinant, p)))
            determinant[:] = 1.0
