"""The backward filters of the IMM smoother's paths, which step back through a row each by its own mode's matrices."""

import math

from priorly.aliases import Floats, Indices
from priorly.kernels.algebra import axis, chopped_combine
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.packets import packet
from priorly.kernels.jit.simd import all_within, as_matrix, lanes, where_less, width_of, zeros
from priorly.kernels.kalman import imm_lanes
from priorly.kernels.kalman.discretise import control_term, factor_noise
from priorly.kernels.kalman.imm import Modes, mode_at, work_at
from priorly.kernels.kalman.imm_lanes import Number, Readings, Vector, empty_slot, slot
from priorly.kernels.kalman.lane_update import row_of
from priorly.kernels.kalman.sensors import decorrelate_row
from priorly.kernels.spaces import deviations

_FLOAT_BYTES = 8


class Paths:
    """Paths of modes, one in each lane. They stay in order of their earliest mode, then of the next, and so on."""

    backward: Readings
    anchor: Vector  # the state near which the backward filter's angles lie
    weight: Number  # 0 in a free lane, which follows a copy of another path
    mode: Number  # at the earliest row that it has reached, or -1 if there is none yet
    spare: Readings  # scratch, like the next two
    column: Vector
    scratch: Number


@called
def begin_paths(paths: Paths, states: int) -> None:
    """Leave one path, which knows of no later reading."""
    for j in range(states):
        empty_slot(slot(paths.backward, j, states), j, states)
        paths.anchor[j] = 0.0
    paths.weight[:], paths.mode[:] = 0.0, -1.0
    paths.weight[0] = 1.0


@called
def inherit(paths: Paths, parents: Indices, states: int) -> None:
    """Give each lane the backward filter of its parent's."""
    for j in range(states):
        h, y, r = slot(paths.backward, j, states)
        for k in range(j, states):
            _permute(h[k], parents, paths.scratch)
        for numbers in y, r, paths.anchor[j]:
            _permute(numbers, parents, paths.scratch)


@inlined
def _permute(numbers: Floats, parents: Indices, scratch: Floats) -> None:
    if all_within(numbers - numbers[0], 0.0):
        return
    scratch[:] = numbers
    for p in range(width_of(numbers)):
        numbers[p] = scratch[parents[p]]


@inlined
def _in_mode(modes: Modes, field: Floats, i: int) -> Floats:
    """A row of the first mode's record, as mode i has it."""
    return as_matrix(packet(field, i * (modes.itemsize // _FLOAT_BYTES)), field)[0]


@inlined
def _by_path(modes: Modes, paths: Paths, field: Floats, k: int) -> Floats:
    """Entry k of a field of the first mode's record, as each path's own mode has it."""
    values = zeros(paths.mode) + field[k]
    for i in range(1, len(modes) - 1):
        values = where_less(paths.mode, i, values, _in_mode(modes, field, i)[k])
    return values


@inlined
def _load_column(modes: Modes, paths: Paths, field: Floats, states: int) -> int:
    """Fill `paths.column` by `_by_path`. Return how many of its entries come before the zeros at its end."""
    sizes, length = work_at(modes, 0).other_scratch, 0
    sizes[:] = field
    for i in range(1, len(modes) - 1):
        sizes[:] = abs(sizes) + abs(_in_mode(modes, field, i))
    for k in range(states):
        paths.column[k] = 0.0
        if sizes[k] != 0:
            paths.column[k], length = _by_path(modes, paths, field, k), k + 1
    return length


@inlined
def _align_angles(modes: Modes, paths: Paths) -> None:
    """Restate each backward filter for angles around its mode's mean, and anchor it at that of the row before."""
    first = mode_at(modes, 0)
    work, space = first.nonlinear.work, first.nonlinear.state_space
    for k in range(work.states):
        if space[k]:
            gap = _by_path(modes, paths, work.belief.mean, k) - paths.anchor[k]
            turns = gap - deviations(space, k, gap, 0.0)
            for j in range(k + 1):
                paths.backward.values[j] += row_of(paths.backward.rows, j, work.states)[k] * turns
            paths.anchor[k] = _by_path(modes, paths, first.earlier.mean, k)


@called
def update_paths(modes: Modes, paths: Paths) -> None:
    """Add a row's readings to each path's backward filter."""
    count, first, scalars = len(modes) - 1, work_at(modes, 0), 0
    _align_angles(modes, paths)
    for i in range(count):
        scalars = max(scalars, decorrelate_row(work_at(modes, i), work_at(modes, i).reading))
    _, y, r = slot(paths.spare, 0, first.states)
    for k in range(scalars):
        for i in range(count):
            work = work_at(modes, i)
            work.scratch[0] = work.sensors.variances[k] if k < work.sensors.count else math.inf
        _load_column(modes, paths, first.sensors.rows[k], first.states)
        y[:] = _by_path(modes, paths, first.sensors.values, k)
        r[:] = _by_path(modes, paths, first.scratch, 0)
        imm_lanes.backward_update(paths.backward, (paths.column, y, r), first.states)


@inlined
def _eliminate_process_noise(modes: Modes, paths: Paths) -> None:
    """That of `two_filter.py`. A mode whose Q has a lower rank takes the further components with no variance."""
    first, states, rank = work_at(modes, 0).motion, work_at(modes, 0).states, 0
    for i in range(len(modes) - 1):
        work = work_at(modes, i)
        factor_noise(work)
        rank = max(rank, work.motion.rank)
        for k in range(work.motion.rank, states):
            work.motion.noise_variances[k] = 0.0
    prior = slot(paths.spare, 0, states)
    for k in range(rank):
        empty_slot(prior, 0, states)
        prior[2][:] = _by_path(modes, paths, first.noise_variances, k)
        length = _load_column(modes, paths, first.noise[k], states)
        for j in range(length - 1, -1, -1):
            reading = slot(paths.backward, j, states)
            c = chopped_combine(reading[0], paths.column, j, length)
            if not all_within(c, 0.0):
                imm_lanes.givens_rotation(prior, reading, c, j, states)


@called
def predict_paths(modes: Modes, paths: Paths) -> None:
    """`two_filter.backward_predict` for each path."""
    first, states, backward, moved = work_at(modes, 0), work_at(modes, 0).states, paths.backward, paths.spare
    _eliminate_process_noise(modes, paths)
    triangular = True  # if every F is unit triangular, so is T F: a short cut for the benchmark "Switching smoother"
    for i in range(len(modes) - 1):
        work = work_at(modes, i)
        work.scratch[:] = control_term(work)
        for k in range(states):
            column = work.motion.transition[k]
            triangular &= all_within(where_less(lanes(column), k, 0.0, column - axis(column, k)), 0.0)
    length = _load_column(modes, paths, first.scratch, states)
    for j in range(states):
        h, y, _ = slot(backward, j, states)
        for k in range(j, length):
            y[:] -= h[k] * paths.column[k]
    product = backward.rows if triangular else moved.rows
    for k in range(states - 1, -1, -1):
        length = _load_column(modes, paths, first.motion.transition[k], states)
        for j in range(k if triangular else states):
            row_of(product, j, states)[k] = chopped_combine(row_of(backward.rows, j, states), paths.column, j, length)
    if triangular:
        return
    for j in range(states):
        moved.values[j], moved.variances[j] = backward.values[j], backward.variances[j]
        empty_slot(slot(backward, j, states), j, states)
    for j in range(states):
        imm_lanes.backward_update(backward, slot(moved, j, states), states)
