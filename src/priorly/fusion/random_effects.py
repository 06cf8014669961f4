"""The random-effects model of an interlaboratory comparison, for each item on its own.

    x[j] ~ N(value, u[j]² + tau²),     value ~ flat,     tau ~ half-Cauchy(s), cut off at 100 s

x[j] is a laboratory's result, u[j] its standard uncertainty, and tau the sd of the laboratories beyond that. Given tau,
the value is normal about the weighted mean, which leaves one integral, by the midpoint rule:

    w[j] = 1 / (u[j]² + tau²),     V = 1 / Σ w[j],     m = V Σ w[j] x[j],     Q = Σ w[j] (x[j] - m)²
    f(tau | x) ∝ f(tau) √(V Π w[j]) exp(-Q / 2)

Gelman and others (2013), Bayesian Data Analysis, chapter 5. The prior's scale follows the data: s² = u² + (2 t)², for
the typical u of Higgins and Thompson (2002), and the estimate t of tau of DerSimonian and Laird (1986).
"""

from typing import NamedTuple

import numpy as np

from priorly.aliases import Floats, Indices
from priorly.frames.grouping import run_starts
from priorly.fusion.answers import Codes
from priorly.statistics.marginals import mixture_moments
from priorly.statistics.student_mixture import StudentMixture

_NODES, _MOST_NARROWINGS = 48, 6
_MOST_CELLS = 1 << 15  # results times nodes at a time, which stay in the cache
_NEGLIGIBLE_LOG = 25.0  # the fall in the log density of tau, beyond which it is left out
_LEAST_TAU, _MOST_TAU = 1e-3, 100.0  # in units of s: the finest that the nodes resolve, and the prior's end
_PRIOR_WIDTH = 2.0  # narrower, and the intervals of three laboratories that disagree hold too seldom
_LEAST_VARIANCE = 1e-30  # relative to the scatter of an item's results
_WIDEST_RATIO = 1e12  # of weights, that a difference of their sums can bear


class Results(NamedTuple):
    """One result of each laboratory for each item, sorted by item. Each is (results,)."""

    item: Codes
    source: Codes
    value: Floats
    u: Floats
    share: Floats  # of an independent result that it counts as: less than 1 in a family

    def at(self, places: slice) -> "Results":
        item, source, value, u, share = self
        return Results(item[places] - item[places][0], source[places], value[places], u[places], share[places])


class RandomEffects:
    """The posterior of some items. `weights`, `means` and `sds` are its normal components, as (items, nodes)."""

    def __init__(self, results: Results) -> None:
        self._item, self._share = results.item, results.share[:, None]
        self._starts: Indices = run_starts(results.item)[:-1]
        self.count = self._sum(results.share)

        # Each item has an origin and a unit of its own, so that those of the data do not matter.
        origin = results.value[self._starts]
        offsets = results.value - origin[self._item]
        unit = np.maximum.reduceat(np.abs(offsets) + results.u, self._starts)
        divisor = np.where(unit > 0, unit, 1)[self._item]
        self._x = (offsets / divisor)[:, None]
        self._var = np.maximum((results.u / divisor) ** 2, _LEAST_VARIANCE)[:, None]

        self.chi2 = self._given(np.zeros((len(origin), 1)))[2][:, 0]
        edges, taus, self.weights, means, variances = self._integrate()
        self.means = origin[:, None] + unit[:, None] * means
        self.sds = unit[:, None] * np.sqrt(variances)

        mean, variance = mixture_moments(self.weights.T, means.T, variances.T)
        self.value, self.sd = origin + unit * mean, unit * np.sqrt(variance)
        self.tau = unit * _median(edges, self.weights)
        components = (each.T[:, :, None] for each in (self.weights, means, np.sqrt(variances)))
        mixture = StudentMixture(*components)
        self.low, self.high = (origin + unit * mixture.quantile(q)[:, 0] for q in (0.025, 0.975))

        # A result is part of the consensus, so the variance of its deviation is u² + tau² - V.
        excess = (self.weights * (taus**2 - variances)).sum(axis=1)
        self.deviation_sd = unit[self._item] * np.sqrt(np.maximum(self._var[:, 0] + excess[self._item], 0))

    def _sum(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts)

    def _given(self, taus: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """m, V, Q and the log likelihood at each of the `taus`, which are (items, nodes)."""

        def by_result(values: Floats) -> Floats:
            return values.T.take(self._item, axis=1).T  # with each node's results together, where sums are quickest

        variances = self._var + by_result(taus**2)
        weights = self._share / variances
        variance = 1 / self._sum(weights)
        mean = variance * self._sum(weights * self._x)
        chi2 = self._sum(weights * (self._x - by_result(mean)) ** 2)
        return mean, variance, chi2, (np.log(variance) - self._sum(self._share * np.log(variances)) - chi2) / 2

    def _prior_scale(self) -> Floats:
        """s, as (items, 1)."""
        count = self.count[:, None]
        geometric_mean = np.exp(self._sum(self._share * np.log(self._var)) / count)
        weights = np.minimum(1 / self._var, _WIDEST_RATIO / geometric_mean[self._item])
        total = self._sum(self._share * weights)
        information = total - self._sum(self._share * weights**2) / total
        scatter = count - 1 + _PRIOR_WIDTH**2 * np.maximum(self.chi2[:, None] - (count - 1), 0)
        return np.sqrt(np.divide(scatter, information, out=np.ones_like(total), where=information > 0))

    def _integrate(self) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """The cells' edges, and at their nodes tau, its probability, m and V.

        The nodes are even in asinh(tau / step), and their range is narrowed until the posterior fills half of it.
        """
        scale = self._prior_scale()
        several = self.count[:, None] > 1.5  # one laboratory shows no scatter, and is taken at its word
        step = np.clip(np.sqrt(np.minimum.reduceat(self._var, self._starts)), _LEAST_TAU * scale, scale)
        low, high = np.zeros_like(scale), np.arcsinh(_MOST_TAU * scale / step)
        for _ in range(_MOST_NARROWINGS):
            edges = low + (high - low) * np.linspace(0, 1, _NODES + 1)
            nodes = (edges[:, 1:] + edges[:, :-1]) / 2
            taus = several * step * np.sinh(nodes)
            some_nodes = np.array_split(taus, min(len(self._x) * _NODES // _MOST_CELLS + 1, _NODES), axis=1)
            means, variances, _, log_likelihood = map(np.hstack, zip(*map(self._given, some_nodes), strict=True))
            log_density = log_likelihood + np.log(np.cosh(nodes) / (1 + (taus / scale) ** 2))
            log_density -= log_density.max(axis=1, keepdims=True)
            matters = log_density > -_NEGLIGIBLE_LOG
            first = np.maximum(matters.argmax(axis=1, keepdims=True) - 1, 0)
            last = np.minimum(_NODES + 1 - matters[:, ::-1].argmax(axis=1, keepdims=True), _NODES)
            narrow = last - first < _NODES // 2
            if not narrow.any():
                break
            low = np.where(narrow, np.take_along_axis(edges, first, axis=1), low)
            high = np.where(narrow, np.take_along_axis(edges, last, axis=1), high)
        weights = np.exp(log_density)
        return several * step * np.sinh(edges), taus, weights / weights.sum(axis=1, keepdims=True), means, variances


def _median(edges: Floats, weights: Floats) -> Floats:
    """Of a histogram in each row."""
    rows, cumulative = np.arange(len(weights)), weights.cumsum(axis=1)
    cell = (cumulative >= 0.5).argmax(axis=1)
    beyond = (cumulative[rows, cell] - 0.5) / weights[rows, cell]
    return beyond * edges[rows, cell] + (1 - beyond) * edges[rows, cell + 1]
