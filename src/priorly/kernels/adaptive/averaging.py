"""Bayesian averaging over the model's overall sizes, with the local variances held as they were learned.

A candidate has an acceleration, and a rough part of some size and memory, or none. Their common scale is concentrated
out: with m scored readings, s² = Σ(e² / S) / m, and the log likelihood is -(Σ log S + m log s²) / 2. Eight candidates
are then drawn from the posterior, at evenly spaced quantiles, and only those are smoothed.
"""

import math

import numpy as np

from priorly.aliases import Floats
from priorly.kernels.adaptive.parameters import FOR_EVER
from priorly.kernels.adaptive.passes import Candidates, filter_readings
from priorly.kernels.algebra import copy_first, largest_of
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.packets import PACKET, packet
from priorly.kernels.jit.records import Buffer
from priorly.kernels.jit.simd import cells, copy, where_less
from priorly.kernels.tape.elementary import log

WHITE_PRIOR, _WALK_PRIOR = 0.75, 0.15  # of no rough part, which keeps a short log's band tight, and of a random walk
_TEMPERING = 0.7  # on the log likelihood, since the same readings have already chosen the local variances
_MOST_ACCELERATION = 300.0  # times the jitter's variance, beyond which the estimate is the readings anyway
_SIZES = 32  # in each family
_HOPELESS = 40.0  # how far the log posterior falls from a family's best before its smaller sizes are passed over

# The rows of the table of candidates.
ACCELERATION, WANDER, MEMORY, LOG_WEIGHT, SCALE, FIELDS = range(6)


def _families() -> Floats:
    """The wander, the memory and the prior of each, in order of the error that they leave room for."""
    returning = sorted(((size, memory) for size in (0.25, 1, 4, 16) for memory in (3, 10, 30)), key=math.prod)
    share = (1 - WHITE_PRIOR - _WALK_PRIOR) / len(returning)
    return np.array([(0, 1, WHITE_PRIOR), (0, FOR_EVER, _WALK_PRIOR), *((*each, share) for each in returning)])


_FAMILIES = _families()
_WALKS = np.geomspace(64, 1 / 256, _SIZES)  # a walk's wander, where the others have sizes of acceleration
CANDIDATES = len(_FAMILIES) * _SIZES
TABLE_WIDTH = CANDIDATES + PACKET  # the chosen ones come last


@inlined
def row_of(table: Floats, field: int, first: int) -> Floats:
    return packet(cells(table, field * TABLE_WIDTH), first)


@inlined
def candidates_at(table: Floats, first: int) -> Candidates:
    acceleration, wander = copy(row_of(table, ACCELERATION, first)), copy(row_of(table, WANDER, first))
    return Candidates(acceleration, wander, copy(row_of(table, MEMORY, first)))


@called
def weigh_candidates(readings: Buffer, count: int, table: Floats, stored: Floats, least_scale: float) -> None:
    """Fill the table. Each reading's acceleration must have been scaled so that its usual value is the jitter's."""
    scored = 0
    for k in range(count):
        scored += readings[k].scored
    least = min(max(readings[count - 1].time, 1.0), 1e30) ** -4  # too little to bend the whole stretch
    ratio = (least / _MOST_ACCELERATION) ** (1 / (_SIZES - 1))
    for family in range(len(_FAMILIES)):
        wander, memory, prior = _FAMILIES[family]
        best = -math.inf
        for size in range(_SIZES):
            place, walks = family * _SIZES + size, memory == FOR_EVER
            table[ACCELERATION, place] = least if walks else _MOST_ACCELERATION * ratio ** float(size)
            table[WANDER, place] = _WALKS[size] if walks else wander
            table[MEMORY, place], table[LOG_WEIGHT, place] = memory, -math.inf
        for first in range(family * _SIZES, (family + 1) * _SIZES, PACKET):
            log_volume, distance = filter_readings(readings, count, candidates_at(table, first), stored, False)
            scale = where_less(distance / scored, least_scale, least_scale, distance / scored)
            log_likelihood = (log_volume + scored * log(scale) + distance / scale) * -0.5
            row_of(table, LOG_WEIGHT, first)[:] = _TEMPERING * log_likelihood + math.log(prior)
            row_of(table, SCALE, first)[:] = scale * _student_factor(scored)
            best = max(best, largest_of(row_of(table, LOG_WEIGHT, first), PACKET))
            if table[LOG_WEIGHT, first + PACKET - 1] < best - _HOPELESS:
                break


@inlined
def _student_factor(freedom: int) -> float:
    """About (t / z)² at 97.5%, which widens a normal band to that of a scale estimated from so few."""
    return (1 + 1.21 / freedom + 1.44 / freedom**2 + 2.8 / freedom**3) ** 2


@called
def draw_candidates(table: Floats) -> float:
    """Put eight at the table's end. Return how far the readings speak for a rough part, from 0 to 1."""
    best, mass = largest_of(table[LOG_WEIGHT], CANDIDATES), 0.0
    for place in range(CANDIDATES):
        lag = table[LOG_WEIGHT, place] - best
        mass += math.exp(lag) if lag > -_HOPELESS else 0.0
        table[LOG_WEIGHT, place] = mass  # cumulative, starting with the family that has no rough part
    place = 0
    for lane in range(PACKET):
        while place < CANDIDATES - 1 and table[LOG_WEIGHT, place] < (lane + 0.5) / PACKET * mass:
            place += 1
        copy_first(table[:, CANDIDATES + lane], table[:, place], FIELDS)
    return max(1 - table[LOG_WEIGHT, _SIZES - 1] / mass / WHITE_PRIOR, 0.0)
