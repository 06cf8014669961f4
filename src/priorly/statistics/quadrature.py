"""Expectations of one variable by adaptive quadrature, infinite or undefined where they truly are.

    E[g(X)] = ∫ g(x(u)) w(u) du / ∫ w(u) du,    w(u) = f(x(u)) dx/du

f is the density, w is called the weight, and x(u) is a substitution that makes power laws into exponentials. Adaptive
Clenshaw-Curtis quadrature covers the range of u that floats can hold. Beyond it w is taken to go on as an
exponential, and g as an exponential or, if it is a logarithm in x, as a power of u. Their rates say whether the
integral converges. Where g has poles, the range is cut at each, so that they become ends and are judged alike.

The fixed Gauss-Legendre rule is here too. For both rules see Davis and Rabinowitz (1984), Methods of Numerical
Integration.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import scipy

from priorly.aliases import Curve, Floats, Mask
from priorly.statistics.chebyshev import CLENSHAW_CURTIS, refine, truncation_error
from priorly.statistics.searching import grid_maximise, local_maxima
from priorly.statistics.substitution import Substitution

Integrand = Callable[[Floats], tuple[Floats, Floats, Floats]]  # from u to x, g(x) and log w(u)

_TOLERANCE = 1e-9  # for each panel's error, as a share of the integral of the absolute value
_NEGLIGIBLE = 1e-14  # a weight under which g may overflow without harm
_FAR_TAIL = -45  # a log weight under which only a huge g matters
_MOST_POLES = 32
_HIGHEST_DEGREE = 4  # of a polynomial that continues g into a tail
_HIGHEST_POWER = 10  # of u, past which g counts as an exponential
_EXACT_FIT = 2e-8  # relative

_TAIL_POINTS = 12  # at which the last stretch of a tail is looked at
_LEAST_DECAY = 1e-5  # of a tail's exponential: a slower one is the rounding of none
_DIED_OUT, _DYING = 100, 0.1  # log |g w| is so far below its peak, and falls so fast in u, that its tail is nothing
_UNIMPORTANT = 25  # below the peak of log |g w|: such a tail counts only if g grows steadily
_STEADY_GROWTH, _JITTER = 1e-8, 1e-3  # of log |g| between points: at every one, or at any
_BEFORE_ROUNDING = -27, -20  # log weights at which g still has some digits
_LEAST_FALL, _KEEPING_UP = 2, 0.999  # of the log weight between those, and the share of it by which log |g| then grows

_SPIKE = 1.3  # times its lower neighbour: a lower peak of |g| is a smooth top
_AT_ZERO = 1e-16  # of a spike's bracket: a top this near to 0 is at 0
_TINY_STEP, _LEAST_STEP = 1e-13, 1e-15  # from a top: relative to it, and to its bracket
_POLE_GROWTH, _POLE_STEPS = 1.5, 1000  # at a pole, |g| still grows by the first from so many tiny steps away to one
_SAME_POLE = 1e-12  # relative


@cache
def gauss_legendre_rule(count: int) -> tuple[Floats, Floats]:
    """The nodes and the weights, for the range from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def gauss_legendre(function: Curve, low: Floats, high: Floats, count: int) -> Floats:
    """The integral over each interval by Gauss-Legendre quadrature, which is exact below degree 2 * `count`."""
    nodes, weights = gauss_legendre_rule(count)
    width = (high - low)[..., None]
    return (width * function(low[..., None] + width * nodes)) @ weights


def expectation(
    g: Curve, log_density: Curve, support: tuple[float, float], breakpoints: Floats, landmarks: Floats
) -> tuple[float, float]:
    """E[g(X) | g is defined], and the probability that g is undefined (NaN).

    `breakpoints` are sorted points among which the probability lies. The first panels run between them, and are also
    cut at the `landmarks`, where g has features that their nodes might miss.
    """
    with np.errstate(all="ignore"):
        whole = Substitution.around(*support, breakpoints)
        integrals, x, values, weights = _integrate(g, log_density, whole, breakpoints, landmarks)
        poles = _poles(g, x, values, weights)
        if len(poles):
            charts = (Substitution.around(*ends, breakpoints) for ends in pairwise([support[0], *poles, support[1]]))
            integrals = np.sum([_integrate(g, log_density, chart, breakpoints, landmarks)[0] for chart in charts], 0)
        total, defined, undefined = integrals
        return float(total / defined), float(undefined / (defined + undefined))


def exponential_tail(log_outer: float, log_inner: float, gap: float) -> float:
    """The integral beyond an end, of the exponential that has these logarithms at the end and `gap` before it."""
    if log_outer == -math.inf or log_inner == -math.inf or math.isnan(log_outer - log_inner):
        return 0.0
    decay = (log_inner - log_outer) / gap
    return float(np.exp(log_outer) / decay) if decay > _LEAST_DECAY else math.inf


def _integrate(
    g: Curve, log_density: Curve, chart: Substitution, breakpoints: Floats, landmarks: Floats
) -> tuple[Floats, ...]:
    """Three integrals: of g w, of w where g is defined, and of w where it is not. Then x, g and w at the nodes."""
    magnitudes = np.zeros((2, 1))  # the largest estimates so far of the first two integrals, in absolute value

    def integrand(u: Floats) -> tuple[Floats, Floats, Floats]:
        x, log_jacobian = chart.x(u)
        return x, g(x.ravel()).reshape(x.shape), log_density(x) + log_jacobian

    def at_nodes(u: Floats) -> Floats:
        x, values, log_weights = integrand(u)
        weights = np.exp(log_weights)
        weights[~np.isfinite(weights)] = 0
        products = np.where(np.isfinite(values), values * weights, 0)
        return np.array([products, weights * ~np.isnan(values), weights * np.isnan(values), x, values])

    def needs_split(rows: Floats, widths: Floats) -> Mask:
        # The ends are left out, since a narrow peak at one would count as if it were as wide as the node's weight.
        np.maximum(magnitudes, (np.abs(rows[:2, :, 1:-1]) @ CLENSHAW_CURTIS[1:-1] @ widths)[:, None], out=magnitudes)
        return np.logical_or(*(truncation_error(rows[:2]) * widths > _TOLERANCE * magnitudes))

    edges, tails = _truncate(integrand, chart, chart.edges(breakpoints))
    if len(landmarks):
        edges = np.union1d(edges, chart.u(landmarks).clip(edges[0], edges[-1]))
    low, high, rows = refine(at_nodes, needs_split, edges)
    integrals = rows[:3] @ CLENSHAW_CURTIS @ (high - low) + tails
    _, weights, _, x, values = rows[:, :, :-1].reshape(len(rows), -1)  # each panel's last node is the next one's first
    # An infinite g at one node is a pole, and is left out. At two in a row it is a stretch that has some probability.
    stretch = np.isinf(values[1:]) & (values[1:] == values[:-1]) & (x[1:] > x[:-1]) & (weights[1:] > _NEGLIGIBLE)
    integrals[0] += values[1:][stretch].sum()
    return integrals, x, values, weights


def _truncate(integrand: Integrand, chart: Substitution, edges: Floats) -> tuple[Floats, Floats]:
    """The edges as far out as g can be computed, and the parts of the three integrals that lie beyond them."""
    for refined in False, True:  # if g fails in a tail, look once more, on a finer grid, for where it does
        _, values, log_weights = integrand(edges)
        usable = np.flatnonzero(np.isfinite(values) | (log_weights > math.log(_NEGLIGIBLE)))
        first, last = (usable[0], usable[-1]) if len(usable) > 1 else (0, len(edges) - 1)
        if refined or last - first == len(edges) - 1:
            break
        failing = [k for k in (first - 1, last) if 0 <= k < len(edges) - 1]
        finer = [np.linspace(edges[k], edges[k + 1], _TAIL_POINTS) for k in failing]
        edges = np.unique(np.concatenate([edges, *finer]))
    tails = np.zeros(3)
    logs = np.log(np.abs(values)) + log_weights
    log_peak = np.fmax.reduce(logs[first : last + 1])
    for outer, inward in (first, 1), (last, -1):
        inner = outer + inward
        gap = abs(edges[outer] - edges[inner])
        died_out = logs[outer] + _DYING * gap <= logs[inner] < log_peak - _DIED_OUT
        mass = exponential_tail(log_weights[outer], log_weights[inner], gap)
        if math.isfinite(values[outer]) and not died_out:
            slow = None
            if _NEGLIGIBLE < mass < 1:
                slow = _mean_of_logarithm(integrand, chart, edges[outer], inward, np.exp(log_weights[outer]) / mass)
            tails[0] += _tail_of_g(integrand, edges[inner], edges[outer], log_peak) if slow is None else slow * mass
        tails[0] += _hidden_divergence(integrand, edges[::inward], values[::inward], log_weights[::inward])
        if mass < 1:
            tails[2 if np.isnan(values[outer]) else 1] += mass
    return edges[first : last + 1], tails


def _mean_of_logarithm(
    integrand: Integrand, chart: Substitution, end: float, inward: int, decay: float
) -> float | None:
    """The mean of g beyond `end`, if it grows more slowly than any exponential in u, as a logarithm of x does.

    The distance t beyond the end is exponential, with the rate λ = `decay`. So, with U Tricomi's function,

        E[Σ c[k] t^k] = Σ c[k] k! / λ^k,    E[(1 + t / s)^p] = λ s U(1, p + 2, λ s)

    The first is exact for the moments of a logarithm. The second has the slope and curvature of any other log |g|.
    """
    u = chart.snapped(end + inward * np.linspace(0, abs(end) / 4, _TAIL_POINTS))
    t = inward * (end - u)
    _, values, _ = integrand(u)
    log_sizes = np.log(np.abs(values))
    if not (np.isfinite(log_sizes).all() and (np.diff(t) < 0).all()):
        return None
    if np.ptp(np.diff(log_sizes) / np.diff(t)) * abs(t[-1]) < _EXACT_FIT:  # an exponential, however slow
        return None
    for degree in range(1, _HIGHEST_DEGREE + 1):
        c = np.polynomial.polynomial.polyfit(t, values, degree)
        if np.abs(np.polynomial.polynomial.polyval(t, c) - values).max() < _EXACT_FIT * np.abs(values).max():
            return float(sum(c[k] * math.factorial(k) / decay**k for k in range(degree + 1)))
    c = np.polynomial.polynomial.polyfit(t, log_sizes, _HIGHEST_DEGREE)
    shift = -c[1] / (2 * c[2])
    power = c[1] * shift
    rate = c[1] - 4 * c[2] ** 2 / (3 * c[3])  # of any exponential factor in g besides the power
    if not ((np.diff(log_sizes) < 0).all() and shift > 0 and 0 < power < _HIGHEST_POWER and rate < decay / 2):
        return None
    return float(values[0] * decay * shift * scipy.special.hyperu(1, power + 2, decay * shift))


def _tail_of_g(integrand: Integrand, inner: float, outer: float, log_peak: float) -> float:
    """The integral of g w beyond `outer`, judged from the last panel. `log_peak` is the greatest log |g w|."""
    _, values, log_weights = integrand(np.linspace(inner, outer, _TAIL_POINTS))
    log_sizes = np.log(np.abs(values))
    growth = np.diff(log_sizes)
    logs = log_sizes + log_weights
    if not (growth > _STEADY_GROWTH).all():  # |g| does not grow steadily, as a power would
        if not logs.max() > log_peak - _UNIMPORTANT:
            return 0.0
        if (growth > _JITTER).any():  # g oscillates or jitters, and matters here only if it is huge
            return float(np.sum(np.sign(values[values != 0]) * math.inf)) if log_weights[-1] < _FAR_TAIL else 0.0
    return math.copysign(exponential_tail(logs[-1], logs[0], abs(outer - inner)), values[-1])


def _hidden_divergence(integrand: Integrand, edges: Floats, values: Floats, log_weights: Floats) -> float:
    """±inf if g outgrows the tail until rounding stops it, as 1 / (1 - exp(-x)) does at 0. Otherwise 0.

    The arrays run inwards from the tail. If g is stuck or not finite far out, its growth is measured further in.
    """
    tail = slice(int(np.fmax(log_weights, -math.inf).argmax()) + 1)
    far = values[tail][log_weights[tail] < _FAR_TAIL][-2:]
    if len(far) < 2 or (far[0] != far[1] and math.isfinite(far[0]) and math.isfinite(far[1])):
        return 0.0
    further_in = np.interp(_BEFORE_ROUNDING, np.fmax(log_weights[tail], -1e300), edges[tail])
    _, (outer, inner), logs = integrand(further_in)
    fall = logs[1] - logs[0]
    diverges = inner != 0 and fall > _LEAST_FALL and np.log(abs(outer / inner)) > _KEEPING_UP * fall
    return math.copysign(math.inf, outer) if diverges else 0.0


def _poles(g: Curve, x: Floats, values: Floats, weights: Floats) -> Floats:
    """The points near which |g| grows without limit, found from the spikes among its values at sorted nodes."""

    def size(points: Floats) -> Floats:
        return np.abs(g(points.ravel())).reshape(points.shape)

    distinct = np.diff(x, prepend=-math.inf) > 0
    x, sizes, weights = x[distinct], np.abs(values[distinct]), weights[distinct]
    spikes = local_maxima(sizes)
    neighbours = np.minimum(sizes[spikes - 1], sizes[spikes + 1])
    spikes = spikes[(sizes[spikes] > _SPIKE * neighbours) & (weights[spikes] > 0)]
    if len(spikes) == 0:
        return np.empty(0)
    spikes = spikes[np.argsort(-weights[spikes])[: 4 * _MOST_POLES]]
    low, high = x[spikes - 1], x[spikes + 1]
    tops = grid_maximise(size, low, high)
    tops[np.abs(tops) < _AT_ZERO * (high - low)] = 0
    step = np.maximum(_TINY_STEP * np.abs(tops), _LEAST_STEP * (high - low))
    close, further = size(tops + step * np.array([[-1, 1], [-_POLE_STEPS, _POLE_STEPS]])[..., None])
    poles = np.unique(tops[(close > _POLE_GROWTH * further).any(axis=0)][:_MOST_POLES])
    return poles[np.diff(poles, prepend=-math.inf) > _SAME_POLE * np.abs(poles)]
