"""The no-U-turn sampler (NUTS), with multinomial sampling of the trajectory and dual averaging of the step size.

The position u has the log density f, and a standard normal momentum p. They move by leapfrog steps of size ε,

    p += ε/2 A'∇f(u),    u += ε A p,    p += ε/2 A'∇f(u),    which nearly keep the energy H = p'p / 2 - f(u)

A A' is the inverse mass matrix. The trajectory doubles, forwards or backwards at random, until it or one of its halves,
quarters and so on makes a U-turn: the sum of its momenta points against the momentum at one of its ends. The draw is
one of its points, each with the weight exp(-H), and with a bias towards the newer half that leaves f invariant.

Hoffman and Gelman (2014), The No-U-Turn Sampler: Adaptively Setting Path Lengths in Hamiltonian Monte Carlo, Journal
of Machine Learning Research 15(47). Betancourt (2017), A Conceptual Introduction to Hamiltonian Monte Carlo.

The binary tree of a trajectory is built without recursion. Finished subtrees wait on a stack, and after step n as many
are joined as n has trailing zeros in binary.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from priorly.aliases import Floats, Indices
from priorly.kernels.jit.addresses import onwards
from priorly.kernels.jit.compiling import called, inlined
from priorly.kernels.jit.entry import OPTIONAL, OUT, entry
from priorly.kernels.jit.packets import PACKET, packet, uniforms
from priorly.kernels.jit.records import Buffer
from priorly.kernels.jit.simd import cells, copy, total, where_less, zeros
from priorly.kernels.sampling.density import Stages, evaluate
from priorly.kernels.sampling.vectors import add_multiple, assign, dot, multiply
from priorly.kernels.tape import elementary

MAX_DEPTH = 10  # doublings of a trajectory
GOING, TURNED, SATURATED, DIVERGED, BLOCKED, UNDEFINED, RAISED = range(7)  # how a trajectory ended
_MAX_ENERGY_ERROR = 1000.0  # a larger one is a divergence
_MAX_LOG_WEIGHT = 600.0  # so that sums of weights cannot overflow while a chain falls towards the mode
_DELAY, _FORGETTING = 10, 0.75  # Hoffman and Gelman's t0 and kappa

# A chain's memory has a vector in each row. A point takes three: its position, momentum and force A'∇f.
# So does a subtree: its first momentum, its last, and the sum of all. The foot of the stack is the whole trajectory.
POSITION, _MOMENTUM, _FORCE = 0, 1, 2
_FIRST, _LAST, _SUM = 0, 1, 2
DRAW, _PROPOSAL, _GROWING_END, _OTHER_END, FAULT, _SCRATCH, _STACK = 0, 3, 6, 9, 12, 13, 15
MEMORY_ROWS = _STACK + 3 * (MAX_DEPTH + 2)


class Chain:
    """What a chain carries from step to step, as a record of the type `CHAIN`."""

    key: int  # of its stream of random numbers
    used: int  # how many of those
    step_size: float
    target: float  # the mean acceptance that the step size is adapted to, or 0 to leave it
    max_depth: int
    adapted: int  # transitions since the dual averaging began
    log_centre: float  # the log step size that it shrinks towards
    shrinkage: float  # how strongly: Hoffman and Gelman's gamma
    shortfall: float  # the mean of target - acceptance
    log_average: float  # the weighted mean of the log step sizes, which is its answer
    value: float  # f at the draw
    energy: float  # H at the start of this trajectory
    steps: int  # its leapfrog steps
    acceptance: float  # the sum over those of min(1, exp(energy - H))
    subtree_weight: float  # the sum of exp(energy - H) over its newest half
    proposal_value: float  # f at the point drawn from that half
    gradients: int  # leapfrog steps in all


CHAIN = np.dtype(list(Chain.__annotations__.items()), align=True)


class Metric(NamedTuple):
    """A = diag(scales) (I + V' diag(stretches - 1) V), where the rows of V are the orthonormal `axes`."""

    scales: Annotated[Floats, "width"]  # 0 in the padding
    axes: Annotated[Floats, "rank width", OPTIONAL]
    stretches: Annotated[Floats, "rank", OPTIONAL]


class Draws(NamedTuple):
    positions: Annotated[Floats, "draws width"]
    forces: Annotated[Floats, "draws width", OPTIONAL]
    values: Annotated[Floats, "draws"]
    endings: Annotated[Indices, "draws"]


@inlined
def _uniform(chain: Chain, scratch: Floats) -> float:
    packet(scratch, 0)[:] = uniforms(chain.key, chain.used)
    chain.used += 1
    return scratch[0]


@called
def _stretch(vector: Floats, axes: Floats, stretches: Floats, rank: int, width: int, scratch: Floats) -> None:
    """vector <- (I + V' diag(stretches - 1) V) vector."""
    for k in range(rank):
        scratch[k] = (stretches[k] - 1) * dot(onwards(axes, k * width), vector, width)
    for i in range(0, width, PACKET):
        stretched = copy(packet(vector, i))
        for k in range(rank):
            stretched += scratch[k] * packet(axes, k * width + i)
        packet(vector, i)[:] = stretched


@inlined
def _find_force(density: Stages, metric: Metric, point: Floats, scratch: Floats) -> bool:
    """Set a point's force from its position. Return False if a Python function raised an error."""
    width, force = density.width, onwards(point, _FORCE * density.width)
    assign(cells(density.work, 0), point, width)
    succeeded = evaluate(density)
    multiply(force, cells(metric.scales, 0), cells(density.work, width), width)
    _stretch(force, cells(metric.axes, 0), cells(metric.stretches, 0), len(metric.stretches), width, scratch)
    return succeeded


@inlined
def _leapfrog(density: Stages, metric: Metric, point: Floats, step: float, scratch: Floats) -> bool:
    width, velocity = density.width, onwards(scratch, density.width)
    momentum, force = onwards(point, _MOMENTUM * width), onwards(point, _FORCE * width)
    add_multiple(momentum, step / 2, force, width)
    assign(velocity, momentum, width)
    _stretch(velocity, cells(metric.axes, 0), cells(metric.stretches, 0), len(metric.stretches), width, scratch)
    for i in range(0, width, PACKET):
        packet(point, i)[:] += step * packet(cells(metric.scales, 0), i) * packet(velocity, i)
    succeeded = _find_force(density, metric, point, scratch)
    add_multiple(momentum, step / 2, force, width)
    return succeeded


@called
def _join(old: Floats, width: int) -> bool:
    """Join the subtree after `old` on the stack to it. Return whether they make a U-turn.

    Besides the whole, each subtree is tested with the nearest point of the other, or a full orbit could go unnoticed.
    """
    new = onwards(old, 3 * width)
    whole_first = whole_last = old_first = old_last = new_first = new_last = zeros(packet(old, 0))
    for i in range(0, width, PACKET):
        first, inner_old = copy(packet(old, _FIRST * width + i)), copy(packet(old, _LAST * width + i))
        inner_new, last = copy(packet(new, _FIRST * width + i)), copy(packet(new, _LAST * width + i))
        old_sum, new_sum = copy(packet(old, _SUM * width + i)), copy(packet(new, _SUM * width + i))
        whole_first += (old_sum + new_sum) * first
        whole_last += (old_sum + new_sum) * last
        old_first += (old_sum + inner_new) * first
        old_last += (old_sum + inner_new) * inner_new
        new_first += (new_sum + inner_old) * inner_old
        new_last += (new_sum + inner_old) * last
        packet(old, _LAST * width + i)[:] = last
        packet(old, _SUM * width + i)[:] = old_sum + new_sum
    least = min(total(whole_first), total(whole_last), total(old_first), total(old_last))
    return min(least, total(new_first), total(new_last)) <= 0


@inlined
def _push(subtree: Floats, momentum: Floats, width: int) -> None:
    """Make a subtree of one point."""
    for i in range(0, width, PACKET):
        own = copy(packet(momentum, i))
        packet(subtree, _FIRST * width + i)[:] = own
        packet(subtree, _LAST * width + i)[:] = own
        packet(subtree, _SUM * width + i)[:] = own


@inlined
def _swap(one: Floats, other: Floats, width: int) -> None:
    for i in range(0, width, PACKET):
        packet(one, i)[:], packet(other, i)[:] = copy(packet(other, i)), copy(packet(one, i))


@inlined
def _build_subtree(density: Stages, metric: Metric, chain: Chain, memory: Floats, step: float, length: int) -> int:
    """Take `length` steps from the growing end, and propose one of those points. Return `GOING` if they can be used."""
    width, height = density.width, 1
    end, scratch = onwards(memory, _GROWING_END * width), onwards(memory, _SCRATCH * width)
    momentum = onwards(end, _MOMENTUM * width)
    chain.subtree_weight = 0.0
    for taken in range(1, length + 1):
        chain.steps += 1
        if not _leapfrog(density, metric, end, step, scratch):
            return RAISED
        value = density.work[2 * width]
        error = dot(momentum, momentum, width) / 2 - value - chain.energy
        if math.isnan(value):
            assign(onwards(memory, FAULT * width), end, width)
            return UNDEFINED
        if not -math.inf < error < _MAX_ENERGY_ERROR:
            return BLOCKED if value == -math.inf else DIVERGED
        weight = math.exp(min(-error, _MAX_LOG_WEIGHT))
        chain.acceptance += min(weight, 1.0)
        chain.subtree_weight += weight
        if _uniform(chain, scratch) * chain.subtree_weight <= weight:
            assign(onwards(memory, _PROPOSAL * width), end, 3 * width)
            chain.proposal_value = value
        _push(onwards(memory, (_STACK + 3 * height) * width), momentum, width)
        height += 1
        finished = taken
        while finished % 2 == 0:
            finished //= 2
            height -= 1
            if _join(onwards(memory, (_STACK + 3 * (height - 1)) * width), width):
                return TURNED
    return GOING


@called
def _transition(density: Stages, metric: Metric, chain: Chain, memory: Floats) -> int:
    """Replace the draw by the next. Return how the trajectory ended."""
    width, step, weight = density.width, chain.step_size, 1.0
    draw, scratch = onwards(memory, DRAW * width), onwards(memory, _SCRATCH * width)
    growing, other = onwards(memory, _GROWING_END * width), onwards(memory, _OTHER_END * width)
    momentum, trajectory = onwards(draw, _MOMENTUM * width), onwards(memory, _STACK * width)
    for i in range(0, width, PACKET):
        normals = elementary.normal_pair(chain.key, chain.used)[0]
        packet(momentum, i)[:] = where_less(0.0, packet(cells(metric.scales, 0), i), normals, 0.0)
        chain.used += 2 * PACKET
    chain.energy = dot(momentum, momentum, width) / 2 - chain.value
    chain.steps, chain.acceptance = 0, 0.0
    assign(growing, draw, 3 * width)
    assign(other, draw, 3 * width)
    _push(trajectory, momentum, width)
    for depth in range(min(chain.max_depth, MAX_DEPTH)):
        if _uniform(chain, scratch) < 0.5:
            step = -step
            _swap(growing, other, 3 * width)
            _swap(onwards(trajectory, _FIRST * width), onwards(trajectory, _LAST * width), width)
        ending = _build_subtree(density, metric, chain, memory, step, 1 << depth)
        if ending != GOING:
            return ending
        if _uniform(chain, scratch) * weight < chain.subtree_weight:
            assign(draw, onwards(memory, _PROPOSAL * width), 3 * width)
            chain.value = chain.proposal_value
        weight += chain.subtree_weight
        if _join(trajectory, width):
            return TURNED
    return SATURATED


@inlined
def _adapt_step_size(chain: Chain) -> None:
    """Dual averaging: after t transitions, log ε = centre - √t shortfall / shrinkage."""
    chain.adapted += 1
    chain.shortfall += (chain.target - chain.acceptance / chain.steps - chain.shortfall) / (chain.adapted + _DELAY)
    log_step = chain.log_centre - math.sqrt(chain.adapted) * chain.shortfall / chain.shrinkage
    chain.log_average += (log_step - chain.log_average) * math.pow(chain.adapted, -_FORGETTING)
    chain.step_size = math.exp(log_step)


@entry(lambda n: n.width % PACKET == 0, lambda n: n.rank <= n.width, lambda n: n.rows == MEMORY_ROWS)
def advance(
    density: Stages,
    metric: Metric,
    chains: Annotated[Buffer, "1"],
    memory: Annotated[Floats, "rows width", OUT],
    draws: Annotated[Draws, OUT],
    first: int,
    most_steps: int,
) -> int:
    """Fill `draws` from `first` on, and stop early once `most_steps` are taken. Return the next draw to be made."""
    chain, width, draw = chains[0], density.width, cells(memory, DRAW * density.width)
    limit = chain.gradients + most_steps
    if not _find_force(density, metric, draw, cells(memory, _SCRATCH * width)):
        return first
    chain.value = density.work[2 * width]
    for k in range(first, len(draws.values)):
        draws.endings[k] = _transition(density, metric, chain, cells(memory, 0))
        draws.values[k] = chain.value
        assign(cells(draws.positions, k * width), draw, width)
        if len(draws.forces):
            assign(cells(draws.forces, k * width), onwards(draw, _FORCE * width), width)
        if chain.target > 0:
            _adapt_step_size(chain)
        chain.gradients += chain.steps
        if chain.gradients >= limit or draws.endings[k] == RAISED:
            return k + 1
    return len(draws.values)
