"""Bierman's update with a belief in each SIMD lane, for many short series and for the IMM smoother's paths."""

import math
from typing import Protocol

from priorly.aliases import Floats
from priorly.kernels.algebra import CANCELLED, TINY, chop, chopped_combine
from priorly.kernels.jit.compiling import inlined
from priorly.kernels.jit.simd import all_within, as_matrix, copy, where_less, zeros


class Factors(Protocol):
    """A record with a mean and P = U D U', in which every number is a row of lanes."""

    mean: Floats
    u: Floats  # `row_of(u, j, stride)` is column j, down to its 1
    d: Floats
    f: Floats  # scratch, like the next
    v: Floats


@inlined
def row_of(matrix: Floats, j: int, stride: int) -> Floats:
    """Row j of a matrix whose rows start `stride` entries apart."""
    return as_matrix(matrix[j * stride], matrix)


@inlined
def bierman_update(
    belief: Factors, h: Floats, r: Floats, error: Floats, first: int, states: int, stride: int
) -> tuple[Floats, Floats]:
    """That of `ud.py`, and x <- x + K e, for an h that is zero before the state `first`. Return s and 1 / s.

    A lane whose r is infinite stays as it is. Each of f, D and U has a loop of its own, in which a step does not wait
    for the division in the one before.
    """
    f, v = belief.f, belief.v
    for j in range(first, states):
        f[j] = where_less(r, math.inf, chopped_combine(h, row_of(belief.u, j, stride), first, j + 1), 0.0)
    s, inverse_s = copy(r), zeros(r)
    for j in range(first, states):
        previous_s = s
        v[j] = belief.d[j] * f[j]
        s += v[j] * f[j]
        f[j] *= inverse_s  # f[j] / s[j-1], which for the first column only ever multiplies a zero
        inverse_s = where_less(TINY, s, 1 / s, 0.0)
        belief.d[j] *= where_less(0.0, inverse_s, previous_s * inverse_s, 1.0)
    # A reading that is all but exact cancels entries of U, which must then be exactly zero.
    exact = not all_within(where_less(r, CANCELLED * s, 1.0, zeros(s)), 0.0)
    for i in range(states):
        b = copy(v[i]) if i >= first else zeros(s)
        for j in range(max(first, i + 1), states):
            u = row_of(belief.u, j, stride)[i]
            updated = u - f[j] * b
            b += v[j] * u
            u[:] = chop(updated, abs(u)) if exact else updated
        belief.mean[i] += error * inverse_s * b
    return s, inverse_s
