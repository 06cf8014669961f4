"""The profile likelihood interval of an entry on its bound, where it has no standard error for Wald's.

The entry is held at trial values while Baum-Welch fits the rest, until the log likelihood has fallen by a cutoff.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from priorly.fitting.regimes.baum_welch import CHAIN, BaumWelch, Expected, penalty
from priorly.fitting.regimes.chances import LEAST_CHANCE
from priorly.fitting.regimes.emissions import Theta
from priorly.statistics.em import EM, DegenerateError

_TOLERANCE, _MOST_ITERATIONS = 1e-5, 200  # of EM
_GROWTH, _MOST_TRIALS = 4.0, 40  # of the distance from the estimate, until an end is bracketed
_END_TOLERANCE = 1e-4  # of that distance


@dataclass(frozen=True)
class HeldEntry:
    """The entry at `place` in the parameter `name`, of a fit at `theta`."""

    chain: BaumWelch
    theta: Theta
    name: str
    place: tuple[int, ...]

    @classmethod
    def numbered(cls, chain: BaumWelch, theta: Theta, entry: int) -> "HeldEntry":
        """By its number among the chain's `entries`."""
        numbers = chain.split(np.arange(len(chain.entries(theta)), dtype=float), theta)
        name = next(name for name in numbers if entry in numbers[name])
        return cls(chain, theta, name, tuple(np.argwhere(numbers[name] == entry)[0]))

    def end(self, bound: float, cutoff: float) -> float:
        """The end of the interval towards this bound, which it is if the profile never falls by `cutoff`."""
        from scipy.optimize import brentq

        value = float(self.theta[self.name][self.place])
        if self._is_set_by_zeros():
            return value
        side, room = math.copysign(1, bound - value), abs(bound - value) - LEAST_CHANCE
        maximum = self.chain.smoothed(self.theta)[1]

        def excess(distance: float) -> float:
            return min(maximum - self._profile(value + side * distance) - cutoff, cutoff) if distance else -cutoff

        inner, outer = 0.0, 1 / len(self.chain.emissions.codes)
        for _ in range(_MOST_TRIALS):
            if inner >= room:
                break
            outer = min(outer, room)
            if excess(outer) > 0:
                return value + side * float(brentq(excess, inner, outer, rtol=_END_TOLERANCE))
            inner, outer = outer, _GROWTH * outer
        return bound

    def _is_set_by_zeros(self) -> bool:
        """Whether the zeros of a start leave this chance no choice."""
        possible = self.chain.possible.get(self.name)
        return possible is not None and (not possible[self.place] or possible[self.place[:-1]].sum() == 1)

    def _profile(self, value: float) -> float:
        """The greatest log likelihood with the entry at this value."""
        chain = self.chain

        def m_step(expected: Expected) -> Theta:
            theta = self._holding(chain.m_step(expected), value)
            if self._is_chance:
                return theta
            # The state's other parameters must suit the one that is held.
            return replace(chain, fixed=chain.fixed | {self.name: theta[self.name]}).m_step(expected)

        em = EM(chain.e_step, m_step)
        try:
            run = em.run(em.at(self._holding(self.theta, value)), _TOLERANCE, _MOST_ITERATIONS)
        except DegenerateError:
            return -math.inf
        return run.log_likelihood + penalty(run.parameters)

    @property
    def _is_chance(self) -> bool:
        return self.name in (*CHAIN, *self.chain.emissions.chances)

    def _holding(self, theta: Theta, value: float) -> Theta:
        """The other chances of a row share what the held one leaves, in their own proportions."""
        held = theta[self.name].copy()
        if self._is_chance:
            held[self.place] = 0
            row = held[self.place[:-1]]
            row *= (1 - value) / row.sum()
        held[self.place] = value
        return theta | {self.name: held}
