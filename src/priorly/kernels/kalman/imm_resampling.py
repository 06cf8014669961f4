"""Fewer paths for the IMM smoother, by merging the neighbours that matter least to each other.

A merge keeps one of two children, with a chance in proportion to its weight, and gives it the weight of both. So it has
no bias, and adds a variance of v₁ v₂ d² to an estimate in which they differ by d. The pair for which that is least goes
first. Earlier rows depend on a child only through its mode and its smoothed belief, so within a mode d² is taken as

    Σ over the states of (m₁ - m₂)² / P + ((P₁ - P₂) / 2 P)²

for the children's means m and variances P₁ and P₂, where P is the variance of the whole mixture. Neighbours share their
earliest modes, and so are the most alike.
"""

import math
from typing import Annotated, NamedTuple

from priorly.aliases import Floats, Indices
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OUT
from priorly.kernels.jit.records import Buffer, as_opened
from priorly.kernels.jit.simd import as_matrix, cells, where_less, width_of, zeros
from priorly.kernels.kalman.imm_lanes import Beliefs
from priorly.kernels.kalman.imm_paths import Paths, inherit

_LEAST_DISTANCE, _MOST_DISTANCE = 1e-12, 16.0  # d². Children of different modes are the furthest apart


class Children(NamedTuple):
    """Each path, made longer by each mode. Child k is that of mode k // paths and path k % paths."""

    beliefs: Annotated[Buffer, "modes"]  # a record of `Beliefs` for each mode
    weights: Annotated[Floats, "modes paths", OUT]  # v[i, p]
    distances: Annotated[Floats, "children paths", OUT]  # d², to each child of the same mode
    costs: Annotated[Floats, "modes paths", OUT]  # of a merge with the next child that has any weight
    neighbours: Annotated[Indices, "children 2", OUT]  # the child before with any weight, and the next, or -1
    parents: Annotated[Indices, "paths", OUT]  # of those that are kept


@inlined
def beliefs_of(children: Children, mode: int) -> Beliefs:
    return as_opened(children.beliefs[mode])


@inlined
def _measure_distances(children: Children, paths: Paths, states: int) -> None:
    distances, lanes = as_matrix(cells(children.distances, 0), paths.weight), width_of(paths.weight)
    for k in range(len(children.distances)):
        beliefs, in_mean, in_variance = beliefs_of(children, k // lanes), zeros(distances), zeros(distances)
        for j in range(states):
            mean_gap = beliefs.mean[j] - beliefs.mean[j, k % lanes]
            variance_gap = beliefs.variances[j] - beliefs.variances[j, k % lanes]
            in_mean += mean_gap * mean_gap
            in_variance += variance_gap * variance_gap
        distance = in_mean + in_variance + _LEAST_DISTANCE
        distances[k] = where_less(distance, _MOST_DISTANCE, distance, _MOST_DISTANCE)


@inlined
def _link(children: Children, lanes: int, one: int, other: int) -> None:
    """Make two children neighbours, either of which may be none."""
    v, costs = cells(children.weights, 0), cells(children.costs, 0)
    if other >= 0:
        children.neighbours[other, 0] = one
    if one >= 0:
        children.neighbours[one, 1] = other
        distance = children.distances[one, other % lanes] if one // lanes == other // lanes else _MOST_DISTANCE
        costs[one] = v[one] * v[other] * distance if other >= 0 else math.inf


@inlined
def _cheapest(children: Children, paths: Paths) -> int:
    """`children.costs.argmin()`."""
    costs = as_matrix(cells(children.costs, 0), paths.weight)
    least, mode = zeros(costs) + math.inf, zeros(costs)
    for i in range(len(children.costs)):
        mode = where_less(costs[i], least, i, mode)
        least = where_less(costs[i], least, costs[i], least)
    paths.scratch[:], paths.column[0] = least, mode
    best, lowest = 0, math.inf
    for p in range(width_of(costs)):
        best = p if paths.scratch[p] < lowest else best
        lowest = min(lowest, paths.scratch[p])
    return int(paths.column[0, best]) * width_of(costs) + best


@called
def resample_paths(paths: Paths, children: Children, states: int, draw: float) -> None:
    """Make the children the paths. Their means and variances come in the units of d. One uniform `draw` serves all."""
    v, costs, lanes = cells(children.weights, 0), cells(children.costs, 0), width_of(paths.weight)
    _measure_distances(children, paths, states)
    count, last = 0, -1
    for k in range(children.weights.size):
        costs[k] = math.inf
        if v[k] > 0:
            _link(children, lanes, last, k)
            count, last = count + 1, k
    _link(children, lanes, last, -1)
    for _ in range(count - lanes):
        one = _cheapest(children, paths)
        other = children.neighbours[one, 1]
        both = v[one] + v[other]
        draw *= both
        kept, dropped = (one, other) if draw < v[one] else (other, one)
        beyond = draw - v[one]
        draw = (draw if beyond < 0 else beyond) / v[kept]
        v[kept], v[dropped], costs[dropped] = both, 0.0, math.inf
        before, after = children.neighbours[one, 0], children.neighbours[other, 1]
        _link(children, lanes, before, kept)
        _link(children, lanes, kept, after)
    filled = 0
    for k in range(children.weights.size):
        if v[k] > 0:
            children.parents[filled], paths.mode[filled], paths.weight[filled] = k % lanes, k // lanes, v[k]
            filled += 1
    for p in range(filled, lanes):
        children.parents[p], paths.mode[p], paths.weight[p] = children.parents[0], paths.mode[0], 0.0
    inherit(paths, children.parents, states)
