"""Warm up some chains, and run them until their answer is good or cannot become so.

1. Warm-up alternates between drawing and learning the metric, in windows that grow, and ends by settling the step size.
2. A round of draws is made with all that fixed, and is judged.
3. If some diverged, the step size is settled again for a higher acceptance. If the chains disagree or barely move,
   warm-up goes on with a longer window. Either way the draws so far are dropped.
4. Otherwise further rounds are added, until the draws are worth enough or a limit is met.

The limits count draws and operations, never seconds, so a seed gives the same answer on a busy machine.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from priorly import tasks
from priorly.aliases import Floats, Indices, Mask, Seed
from priorly.errors import InputError
from priorly.kernels.sampling import nuts
from priorly.sampling.density import LogDensity
from priorly.sampling.ensemble import Ensemble
from priorly.statistics.convergence import Diagnostics, diagnose

MOST_UNKNOWNS = 10_000
MOST_R_HAT = 1.01
MOST_DIVERGENT = 1e-3  # the share of the draws that may have diverged
MOST_DRAWS = 25_000  # in a chain
MOST_CELLS = 1 << 26  # draws of all chains, times unknowns
MOST_COST = 1e12  # in the units of `LogDensity.cost`: a few minutes of one core
FEWEST_GRADIENTS = 100_000  # that are allowed, whatever they cost
FURTHEST = 1e30  # a chain that gets so far has nothing to hold it, as in an improper posterior

_TARGETS = 0.8, 0.9, 0.95, 0.99  # mean acceptances, in the order tried
_SHORT_WINDOW, _SHORT_DEPTH = 10, 5  # long trajectories are wasted while the scales are unknown
_DIAGONAL_WINDOWS, _MOST_SHORT_WINDOWS = 2, 40
_RISE = 2.0  # of a chain's log density in one short window, in sds, below which it has arrived
_LAG = 8.0  # of a straggler, in the same sds
_WINDOWS, _WINDOW_DEPTH = (25, 50), 8
_SETTLING = 50  # draws in which only the step size is adapted
_FURTHER_WINDOWS = 200, 800
_POOR_R_HAT, _POOR_EFFICIENCY = 1.05, 0.05  # either calls for more warm-up; efficiency is effective size for each draw
_HOPELESS_R_HAT = 1.2
_CHEAP_COST, _MOST_CHEAP_DRAWS = 500_000_000, 4000  # draws are added while they cost less than this in all
_DRAWS_FOR_EACH = 1.5  # effective draw, as a first guess
# The largest of many R-hats is larger by chance, so each chain starts with so many draws for each decade of unknowns.
_DRAWS_TO_AGREE, _MANY_UNKNOWNS = 400, 500
_MARGIN = 1.2  # on the number of draws that are expected to be enough

Quantities = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Chains:
    """The draws after warm-up, and how far to trust them."""

    draws: Floats  # (chains, draws, unknowns)
    quantities: Floats  # (chains, draws, quantities): what the diagnostics are about
    log_densities: Floats  # (chains, draws)
    endings: Indices  # (chains, draws): how each trajectory ended
    step_sizes: Floats  # (chains,)
    gradients: int  # leapfrog steps, with those of warm-up
    undefined_at: Floats | None  # a point at which the density was NaN, if the draws met one
    wanted_size: float

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return diagnose(self.quantities)

    @property
    def effective_size(self) -> float:
        """The least over the quantities, in bulk or tail. Chains that have not moved are worth one draw each."""
        if (self.draws[:, 0] == self.draws[:, -1]).all():
            return float(len(self.draws))
        return float(self.diagnostics.effective_size.min())

    @property
    def r_hat(self) -> float:
        """The largest over the quantities."""
        return float(self.diagnostics.r_hat.max())

    @property
    def converged(self) -> bool:
        return self.effective_size >= self.wanted_size and self.r_hat <= MOST_R_HAT and not self.escaped.any()

    @property
    def escaped(self) -> Mask:
        """Whether each unknown has run off without bound."""
        return np.abs(self.draws[:, -1]).max(axis=0) > FURTHEST

    @property
    def diverged(self) -> Mask:
        """Whether each draw's trajectory lost its accuracy, which it does near a region too narrow for its steps."""
        return self.endings == nuts.DIVERGED

    @property
    def divergent(self) -> bool:
        """Whether more than a negligible share diverged."""
        return bool(self.diverged.mean() > MOST_DIVERGENT)

    @property
    def undefined(self) -> Mask:
        """Whether each draw's trajectory met a density of NaN. That stops it, as a density of 0 does."""
        return self.endings == nuts.UNDEFINED

    @property
    def saturated(self) -> Mask:
        """Whether each draw's trajectory was cut short at its greatest length."""
        return self.endings == nuts.SATURATED


def sample(
    density: LogDensity,
    starts: Floats,
    rng: Seed = None,
    *,
    cov: Floats | None = None,
    quantities: Quantities | None = None,
    effective_size: float = 1000,
) -> Chains:
    """Draw from a density by the no-U-turn sampler.

    Parameters
    ----------
    density
        The log density, up to a constant.
    starts
        An array (chains, unknowns) of points where it is finite, for two chains or more.
    rng
        The seed.
    cov
        A guess at the covariance matrix, or at the variances. By default they come from the curvature at the starts.
    quantities
        From an array (points, unknowns) to one (points, quantities) of what is to be judged. By default, the unknowns.
    effective_size
        How many independent draws the answer should be worth.

    Returns
    -------
    Chains
        The draws, whether or not they have `converged`.
    """
    if density.size > MOST_UNKNOWNS:
        raise InputError(f"there are {density.size:,} unknowns, and at most {MOST_UNKNOWNS:,} can be sampled")
    ensemble = Ensemble(density, np.asarray(starts, float), cov, np.random.default_rng(rng))
    informed = cov is not None and cov.ndim == 2
    with tasks.shown():
        return _Sampler(ensemble, quantities, effective_size).run(informed)


class _Sampler:
    def __init__(self, ensemble: Ensemble, quantities: Quantities | None, wanted_size: float) -> None:
        self._ensemble, self._quantities, self._wanted_size = ensemble, quantities, wanted_size
        self._targets, self._further_windows = list(_TARGETS), list(_FURTHER_WINDOWS)
        self._most_draws = min(MOST_DRAWS, MOST_CELLS // (len(ensemble) * ensemble.density.size))
        self._most_gradients = max(MOST_COST / ensemble.step_cost, FEWEST_GRADIENTS)
        self._steps_per_draw = 1.0  # of all chains together, as last seen

    def run(self, informed: bool) -> Chains:
        if not informed:
            self._approach()
        self._warm_up(_WINDOWS[:1] if informed else _WINDOWS)
        chains = self._extended(None, self._first_count())
        while True:
            made = chains.draws.shape[1]
            if chains.escaped.any():
                return chains
            if chains.divergent and len(self._targets) > 1 and self._affordable() >= 2 * made:
                self._targets.pop(0)
                self._warm_up(())
                chains = self._extended(None, self._first_count())
            elif chains.converged:
                return chains
            elif self._wants_warm_up(chains) and self._affordable() >= 4 * made:
                self._warm_up([self._further_windows.pop(0)], nuts.MAX_DEPTH)
                chains = self._extended(None, self._first_count())
            elif (more := self._further_count(chains)) > 0:
                chains = self._extended(chains, more)
            else:
                return chains

    def _approach(self) -> None:
        """Take short windows, until no chain's log density is still rising.

        A straggler would spoil the metric that all share, so it is helped up to the level of the second highest chain.
        The highest may be in the neck of a funnel.
        """
        ensemble, reached = self._ensemble, np.full(len(self._ensemble), -math.inf)
        sd = math.sqrt(ensemble.density.size / 2)  # of the log density, in a normal posterior
        tasks.start("Finding the posterior")
        for window in range(_MOST_SHORT_WINDOWS):
            run = ensemble.adapt(_SHORT_WINDOW, _TARGETS[0], _SHORT_DEPTH)
            ensemble.learn_metric(run, correlated=window >= _DIAGONAL_WINDOWS)
            levels = run.values.mean(axis=1)
            if ensemble.furthest > FURTHEST:
                return
            second = np.sort(run.values[:, -1])[-2]
            for straggler in np.flatnonzero(run.values[:, -1] < second - _LAG * sd).tolist():
                ensemble.lift(straggler, second - _RISE * sd)
            if window >= _DIAGONAL_WINDOWS and (levels - reached).max() < _RISE * sd:
                return
            reached = np.maximum(reached, levels)

    def _warm_up(self, windows: Sequence[int], max_depth: int = _WINDOW_DEPTH) -> None:
        ensemble, target = self._ensemble, self._targets[0]
        tasks.start("Warming up", len(ensemble) * (sum(windows) + _SHORT_WINDOW + _SETTLING))
        for count in windows:
            run = ensemble.adapt(count, target, max_depth)
            ensemble.look_for_jumps(run, target)
            ensemble.learn_metric(run)
        ensemble.adapt(_SHORT_WINDOW, target, nuts.MAX_DEPTH)
        before = ensemble.gradients
        ensemble.settle(_SETTLING, target)
        self._steps_per_draw = (ensemble.gradients - before) / _SETTLING

    def _affordable(self) -> int:
        """How many more draws each chain can make within the limit on work."""
        return int((self._most_gradients - self._ensemble.gradients) / self._steps_per_draw)

    def _first_count(self) -> int:
        if self._ensemble.furthest > FURTHEST:
            return _SETTLING
        to_agree = _DRAWS_TO_AGREE * math.log10(min(self._ensemble.density.size, _MANY_UNKNOWNS))
        needed = math.ceil(max(_DRAWS_FOR_EACH * self._wanted_size / len(self._ensemble), to_agree))
        cheap = min(_MOST_CHEAP_DRAWS, int(_CHEAP_COST / (self._steps_per_draw * self._ensemble.step_cost)))
        return max(_SETTLING, min(max(needed, cheap), self._most_draws, self._affordable()))

    def _wants_warm_up(self, chains: Chains) -> bool:
        """Whether the draws are poor, and further warm-up has not yet shown that the chains stay apart."""
        tried = len(self._further_windows) < len(_FURTHER_WINDOWS)
        if not self._further_windows or (tried and chains.r_hat > _HOPELESS_R_HAT):
            return False
        return chains.r_hat > _POOR_R_HAT or chains.effective_size < _POOR_EFFICIENCY * chains.endings.size

    def _further_count(self, chains: Chains) -> int:
        """How many draws to add to each chain: none if the chains stay apart, or if a limit is near."""
        made = chains.draws.shape[1]
        if chains.r_hat > _HOPELESS_R_HAT:
            return 0
        shortfall = max(self._wanted_size / chains.effective_size, (chains.r_hat - 1) / (MOST_R_HAT - 1))
        count = min(int(made * min(_MARGIN * shortfall - 1, 3)), self._most_draws - made, self._affordable())
        return count if count >= made / 10 else 0

    def _extended(self, chains: Chains | None, count: int) -> Chains:
        """The chains with `count` more draws in each."""
        ensemble, before = self._ensemble, self._ensemble.gradients
        tasks.start("Sampling", len(ensemble) * count)
        run = ensemble.draw(count)
        self._steps_per_draw = (ensemble.gradients - before) / count
        draws = quantities = run.positions
        if self._quantities:
            quantities = self._quantities(draws.reshape(-1, draws.shape[2])).reshape(len(draws), count, -1)
        values, endings = run.values, run.endings
        if chains:
            draws, quantities = np.hstack([chains.draws, draws]), np.hstack([chains.quantities, quantities])
            values, endings = np.hstack([chains.log_densities, values]), np.hstack([chains.endings, endings])
        fault = ensemble.undefined_at if (endings == nuts.UNDEFINED).any() else None
        return Chains(
            draws, quantities, values, endings, ensemble.step_sizes, ensemble.gradients, fault, self._wanted_size
        )
