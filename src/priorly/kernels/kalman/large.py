"""The Kalman filter's covariance for a large state, by the matrix products of `tiles.py`.

This wins the rows of 50 states and more on the speed page. Each step here is a short cut for one in `ud.py`, and
returns whether it was taken. It is not if it would lose digits, nor for a small state, which compiles none of this.
"""

import math

from priorly.aliases import Floats
from priorly.kernels import tiles
from priorly.kernels.algebra import TINY, copy_first
from priorly.kernels.jit.compiling import called, only_with
from priorly.kernels.jit.matrices import syrk, trmm
from priorly.kernels.jit.simd import as_matrix, copy, total, width_of
from priorly.kernels.kalman.workspace import FactoredBelief, Workspace
from priorly.kernels.tiles import LOWER, WHOLE

BATCH = 32  # scalars that are taken at a time
_SETTLED = 1e-11  # a step that changes D by less, relatively, is near enough to the steady state to look for it

if_large = only_with("large")


@if_large
def is_large(work: Workspace) -> bool:
    return True


@called
def _predict(work: Workspace, p: Floats) -> None:
    """The lower triangle of P = W Dw W' + Q, with W left in `work.w`, and P's diagonal in `large.diagonal`.

    W = F U and Dw = D. For BLAS, whose threads gain most if nothing comes between its calls, W = F U √D and Dw = I.
    """
    belief, motion, large, states = work.belief, work.motion, work.large, work.states
    if tiles.suits_blas(p, large.threaded) and tiles.is_dense(motion.transition, states):
        width = width_of(p)
        for j in range(states):
            large.a[j], work.w[j], work.w_weights[j] = math.sqrt(belief.d[j]) * belief.u[j], motion.transition[j], 1.0
        trmm(states, states, 1.0, large.a, width, work.w, width)
        syrk(states, states, 1.0, work.w, width, 0.0, p, width)
        tiles.add_lower(p, motion.cov, states)
    else:
        copy_first(p, motion.cov, states)
        copy_first(work.w_weights, belief.d, states)
        tiles.transpose(large.a, belief.u, states, states)
        tiles.multiply(work.w, large.a, motion.transition, states, states, WHOLE, False, large.spans)
        tiles.scale_rows(large.a, belief.d, work.w, states)
        tiles.multiply(p, work.w, large.a, states, states, LOWER, True, large.spans)
    for j in range(states):
        large.diagonal[j] = p[j, j]


@called
def _factorise_belief(work: Workspace) -> bool:
    """Make U D U' = `large.c`, unless that would lose digits. Note whether D has all but stopped changing."""
    belief, large, states = work.belief, work.large, work.states
    if not tiles.factorise(large.c, states, LOWER, large.diagonal, large.a, large.d):
        return False
    large.settled = True
    for j in range(states):
        large.settled &= abs(large.d[j] - belief.d[j]) < _SETTLED * belief.d[j]
        belief.u[j], belief.d[j] = large.a[j], large.d[j]
    return True


@if_large
def predict_large(work: Workspace) -> bool:
    """Find W = F U, and then try `ud_factorise`."""
    _predict(work, work.large.c)
    return _factorise_belief(work)


@if_large
def step_large(work: Workspace, moves: bool, count: int) -> bool:
    """Predict and update P itself, which is then factored once, and left in `work.cov`.

        P <- F P F' + Q,   and for each scalar:   c = P h',   s = h c + r,   K = c / s,   P <- P - K c'

    No prior is factored, which a gate needs, and so does the test for the steady state. So once the covariance has
    settled, or this has lost too many digits, the ordinary step takes over until the sensors change.
    """
    large, states, p = work.large, work.states, work.cov
    large.expanded = False
    large.declines &= work.steady_rows > 0
    if large.declines or not moves or work.gate.active or work.exact or work.belief.diffuse_rank > 0:
        return False
    _predict(work, p)
    tiles.mirror(p, states)
    large.declines = True
    for first in range(0, count, BATCH):
        if not _update(work, first, min(BATCH, count - first)):
            return False
    copy_first(large.c, p, states)
    if not _factorise_belief(work):
        return False
    large.declines, large.expanded = large.settled, True
    work.steady_rows = min(count, 1)
    work.prior.diffuse_rank = 0
    work.prior.d[:] = math.nan  # so that no later prior is found to be the same
    return True


@called
def _update(work: Workspace, first: int, count: int) -> bool:
    """Update `work.cov` by a batch of scalars, and leave their gains and variances. Return whether those are sound.

    Each c is found from the P before the batch, and then loses the part that the earlier scalars explain.
    """
    large, sensors, states, p = work.large, work.sensors, work.states, work.cov
    h, gains, minus_c = as_matrix(sensors.rows[first], p), as_matrix(sensors.gains[first], p), large.b
    tiles.transpose(large.a, h, count, states)
    tiles.multiply(minus_c, large.a, p, states, count, WHOLE, False, large.spans)
    for i in range(count):
        c = copy(minus_c[i])
        for k in range(i):
            c += total(h[i] * minus_c[k]) * gains[k]
        s = total(h[i] * c) + sensors.variances[first + i]
        if not TINY < s < math.inf:
            return False
        minus_c[i], gains[i] = 0.0 - c, c * (1 / s)
        sensors.innovation_variances[first + i], sensors.inverse_sds[first + i] = s, 1 / math.sqrt(s)
    tiles.multiply(p, gains, minus_c, count, states, LOWER, True, large.spans)
    tiles.mirror(p, states)
    return True


@if_large
def is_expanded(work: Workspace) -> bool:
    """Whether the latest step has left the filtered covariance in `work.cov`."""
    return work.large.expanded


@if_large
def expand_large(work: Workspace, belief: FactoredBelief) -> bool:
    """Put U D U' in `work.cov`."""
    large, states = work.large, work.states
    tiles.scale_rows(large.a, belief.d, belief.u, states)
    tiles.multiply(work.cov, belief.u, large.a, states, states, LOWER, False, large.spans)
    tiles.mirror(work.cov, states)
    large.expanded = False
    return True
