"""The IMM smoother: a few paths of modes, followed backwards through the filter's beliefs.

Given a path p of the modes after row k, the later readings are exactly a backward filter. At each row,

    v[i, p] ∝ μ[i] T[i, p's first mode] f(later readings | mode i's filtered belief, p),   with Σ_i v[i, p] = v[p]

and the smoothed belief is the mixture, with those weights, of each mode's belief combined with each path's backward
filter. μ are the filtered probabilities and T the transition matrix. The paths, each now longer by one mode, are then
brought back to their number by `imm_resampling.py`. Each takes a SIMD lane.
"""

import math

from priorly.aliases import Floats
from priorly.kernels.algebra import TINY
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import entry
from priorly.kernels.jit.packets import PACKET, packet, root
from priorly.kernels.jit.records import Buffer, opened
from priorly.kernels.jit.simd import all_within, as_matrix, cells, copy, total, where_less, width_of, zeros
from priorly.kernels.kalman import imm, imm_lanes, two_filter
from priorly.kernels.kalman.imm import Bank, Modes, StoredMixtures, bank_fits, combined, mode_at, work_at
from priorly.kernels.kalman.imm_lanes import Beliefs, Readings
from priorly.kernels.kalman.imm_paths import Paths, begin_paths, predict_paths, update_paths
from priorly.kernels.kalman.imm_resampling import Children, beliefs_of, resample_paths
from priorly.kernels.kalman.lane_update import row_of
from priorly.kernels.kalman.linearising import set_offset
from priorly.kernels.kalman.storing import Gaussians, begin_series, keep_moments, restarted
from priorly.kernels.kalman.ud import copy_belief
from priorly.kernels.kalman.workspace import NonlinearWorkspace, Status, Workspace
from priorly.kernels.links import INTERVAL
from priorly.kernels.rows import Results, Rows, ends_series, load_row, row_number, starts_series
from priorly.kernels.spaces import add, deviations
from priorly.kernels.tape import elementary

_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread the resampling's draws evenly, with no random numbers
_NEGLIGIBLE = 1e-100  # a weight


@inlined
def _load_belief(child: Beliefs, nonlinear: NonlinearWorkspace, paths: Paths, stored: Gaussians, index: int) -> None:
    """Put a belief that the filter stored in every lane, with its angles near each path's anchor."""
    states, space, diffuse = nonlinear.work.states, nonlinear.state_space, False
    for j in range(states - 1, -1, -1):  # the way that the pass goes through memory, which is then fetched ahead
        at = index * states + j
        mean, column = cells(stored.means, at)[0], cells(stored.w, at * states)
        child.mean[j], child.d[j], child.undetermined[j] = mean, cells(stored.weights, at)[0], 0.0
        child.variances[j] = paths.backward.variances[j]
        if space[j]:
            child.mean[j] = paths.anchor[j] - deviations(space, j, paths.anchor[j], mean)
        for i in range(j + 1):
            row_of(child.u, j, states)[i] = column[i]
        diffuse |= cells(stored.diffuse, index * states * states)[j] != 0
    if diffuse:
        begin_series(nonlinear.work, stored, index)
        for p in range(width_of(paths.weight)):
            _determine_diffuse(child, nonlinear.work, paths.backward, p)


@called
def _determine_diffuse(child: Beliefs, work: Workspace, backward: Readings, p: int) -> None:
    """Take lane p through `combine_diffuse`, whose choices differ from lane to lane."""
    states, smoothed = work.states, work.spare
    copy_belief(smoothed, work.belief, states)
    for j in range(states):
        smoothed.mean[j] = child.mean[j, p]
        work.backward.values[j], work.backward.variances[j] = backward.values[j, p], backward.variances[j, p]
        for i in range(states):
            work.backward.rows[j, i] = row_of(backward.rows, j, states)[i, p]
    two_filter.combine_diffuse(work)
    for j in range(states):
        child.mean[j, p], child.d[j, p] = smoothed.mean[j], smoothed.d[j]
        child.variances[j, p] = work.backward.variances[j]
        for i in range(j):
            row_of(child.u, j, states)[i, p] = smoothed.u[j, i]
        for k in range(smoothed.diffuse_rank):
            if smoothed.diffuse_basis[k, j] != 0:
                child.undetermined[j, p] = 1.0


@called
def _extend_paths(
    modes: Modes, log_transition: Floats, paths: Paths, children: Children, history: StoredMixtures, k: int
) -> None:
    """Combine each mode's belief at a row with each path's backward filter, and write the weights v[i, p]."""
    count, v = len(log_transition), as_matrix(cells(children.weights, 0), paths.weight)
    top = zeros(v) - math.inf
    for i in range(count - 1, -1, -1):
        child, log_move = beliefs_of(children, i), zeros(v)
        for j in range(count):
            log_move = where_less(paths.mode, j, log_move, log_transition[i, j])
        child.log_weight[:] = history.log_probabilities[k, i] + log_move
        child.determinant[:] = 1.0
        if history.log_probabilities[k, i] > -math.inf:
            _load_belief(child, mode_at(modes, i).nonlinear, paths, history.beliefs, k * count + i)
            imm_lanes.combine_filters(child, paths.backward, work_at(modes, i).states)
        top = where_less(top, child.log_weight, child.log_weight, top)
    summed = zeros(v)
    for i in range(count):
        v[i] = beliefs_of(children, i).log_weight - top
        for p in range(0, width_of(v), PACKET):
            share = elementary.exp(copy(packet(v[i], p))) / root(copy(packet(beliefs_of(children, i).determinant, p)))
            packet(v[i], p)[:] = where_less(0.0, share, share, 0.0)  # it is NaN where it would underflow
        summed += v[i]
    for i in range(count):
        weight = v[i] * (paths.weight / summed)
        v[i] = where_less(_NEGLIGIBLE, weight, weight, 0.0)


@inlined
def _mix_means(whole: NonlinearWorkspace, children: Children, v: Floats, scale: float) -> None:
    """Find the mixture's mean, and leave each child's deviation from it. Angles are averaged around the heaviest."""
    weights, heaviest, top = cells(children.weights, 0), 0, 0.0
    for k in range(children.weights.size):
        heaviest = k if weights[k] > top else heaviest
        top = max(top, weights[k])
    mean, shift = whole.work.belief.mean, whole.predicted
    for j in range(whole.work.states):
        mean[j] = beliefs_of(children, heaviest // width_of(v)).mean[j, heaviest % width_of(v)]
        first_moment = zeros(v)
        for i in range(len(children.beliefs)):
            own = beliefs_of(children, i).mean[j]
            own[:] = where_less(0.0, v[i], deviations(whole.state_space, j, own, mean[j]), 0.0)
            first_moment += v[i] * own
        shift[j] = scale * total(first_moment)
        for i in range(len(children.beliefs)):
            beliefs_of(children, i).mean[j] -= shift[j]
    add(whole.state_space, mean, copy(shift))


@called
def _mix_children(modes: Modes, paths: Paths, children: Children) -> None:
    """Leave the mixture's moments in the combined record, and each mode's probability in its own.

    The children's means and variances are left in the units that `resample_paths` takes.
    """
    work, v = combined(modes).nonlinear.work, as_matrix(cells(children.weights, 0), paths.weight)
    count, states, summed = len(children.beliefs), work.states, 0.0
    for i in range(count):
        summed += total(v[i])
    scale = 1 / summed
    _mix_means(combined(modes).nonlinear, children, v, scale)
    for b in range(states):
        second_moments = paths.column
        for i in range(count):
            child = beliefs_of(children, i)
            for j in range(b, states):
                child.v[j] = child.d[j] * row_of(child.u, j, states)[b]
            for a in range(b + 1):
                cov = zeros(v)
                for j in range(b, states):
                    cov += child.v[j] * row_of(child.u, j, states)[a]
                moment = where_less(0.0, v[i], v[i] * (cov + child.mean[a] * child.mean[b]), 0.0)
                second_moments[a] = moment + second_moments[a] if i > 0 else moment
                child.variances[b] = cov
        for a in range(b + 1):
            work.cov[a, b] = work.cov[b, a] = scale * total(second_moments[a])
    for a in range(states):
        precision, undetermined = 1 / (work.cov[a, a] + TINY), zeros(v)
        for i in range(count):
            child = beliefs_of(children, i)
            child.mean[a] *= math.sqrt(precision)
            child.variances[a] *= precision / 2
            undetermined += v[i] * child.undetermined[a]
        if not all_within(undetermined, 0.0):  # such a state has no covariances
            for b in range(states):
                work.cov[a, b] = work.cov[b, a] = math.inf if a == b else 0.0
    for i in range(count):
        mode_at(modes, i).log_weight = math.log(total(v[i]) / summed)


@called
def _set_matrices(modes: Modes, bank: Bank, history: StoredMixtures, before: int) -> bool:
    """Set each mode's matrices for a row as the filter did, from the beliefs of the row `before` if any needs them."""
    moves = bank.vector[INTERVAL] > 0
    if len(bank.links) == 0:
        for j in range(len(modes) - 1):
            if moves:
                imm.set_motion(work_at(modes, j), bank)
            imm.set_sensors(mode_at(modes, j), bank)
        return True
    imm.load_mixture(modes, history, before)
    if moves:
        imm.mix(modes, bank.log_transition)
    for j in range(len(modes) - 1):
        mode = mode_at(modes, j)
        combined(modes).nonlinear.culprit = j
        mode.earlier.mean[:] = mode.nonlinear.work.belief.mean
        if (mode.log_prior if moves else mode.log_probability) > -math.inf:
            if not (imm.predict_mode(mode, bank) and imm.set_sensors(mode, bank)):
                return False
            if moves and mode.last_link > 0:
                set_offset(mode.nonlinear, mode.earlier.mean)
    return True


@entry(bank_fits, lambda n: n.children == n.modes * n.paths)
def backward(
    modes: Modes, bank: Bank, rows: Rows, buffer: Buffer, children: Children, results: Results, history: StoredMixtures
) -> tuple[int, int]:
    """Smooth a block from its end, and make the probabilities in its `history` the smoothed ones."""
    paths: Paths = opened(buffer)
    whole, work, series = combined(modes), combined(modes).nonlinear.work, rows.series
    for k in range(len(rows.readings) - 1, rows.lead - 1, -1):
        number = row_number(rows, k)
        if ends_series(rows, k, series):
            begin_paths(paths, work.states)
            whole.moved = True
        if whole.moved:  # or else the row is of the same time as the next, and has the same belief
            _extend_paths(modes, bank.log_transition, paths, children, history, k)
            _mix_children(modes, paths, children)
            resample_paths(paths, children, work.states, (rows.bounds[series + 1] - rows.first - k) * _GOLDEN % 1)
        keep_moments(work, work.belief, results, number)
        for j in range(len(modes) - 1):
            history.log_probabilities[k, j] = mode_at(modes, j).log_weight
        load_row(rows, k, series, cells(bank.vector, 0))
        whole.moved = bank.vector[INTERVAL] > 0
        if starts_series(rows, k, series):
            series -= 1
        elif restarted(results, number):
            begin_paths(paths, work.states)
            whole.moved = True
        elif _set_matrices(modes, bank, history, k - 1):
            update_paths(modes, paths)
            if whole.moved:
                predict_paths(modes, paths)
        else:
            return Status.UNDEFINED.value, k
    return Status.TAKEN.value, 0
