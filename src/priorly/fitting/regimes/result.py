"""The fit of a hidden Markov model that was learned whole."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from priorly.aliases import Floats
from priorly.beliefs.belief import Belief
from priorly.beliefs.multivariate import MultivariateNormal, gaussian
from priorly.beliefs.normal import Normal
from priorly.beliefs.table import Table
from priorly.fitting.estimate import DeferredEstimate
from priorly.fitting.learned import LearnedFit
from priorly.fitting.maximum_likelihood import LikelihoodProblem
from priorly.fitting.protocol import LikelihoodFunction
from priorly.fitting.regimes import search
from priorly.fitting.regimes.baum_welch import CHAIN, BaumWelch, Expected, penalty
from priorly.fitting.regimes.chances import NEVER
from priorly.fitting.regimes.emissions import Theta
from priorly.fitting.regimes.profile import HeldEntry
from priorly.fitting.result import NOT_CONVERGED
from priorly.fitting.specification import Make, Specification
from priorly.frames.arrays import probability
from priorly.statistics.em import DegenerateError
from priorly.statistics.parameters import Parameter
from priorly.statistics.tails import normal_critical_value
from priorly.summary import Summary, counted, listed, plus_minus

_FEW_ROWS = 5.0  # expected in a state
_SHOWN = 4  # columns or labels of a state
_MOST_IN_TABLE = 12  # states


@dataclass(frozen=True, repr=False, eq=False)
class RegimeFit(LearnedFit):
    """Its entries are all the numbers of its matrices, though rows sum to 1 and a covariance is symmetric."""

    _chain: BaumWelch
    _theta: Theta
    _log_likelihood: float
    _unguided: bool  # nothing was in start or fixed
    _advice_at_the_most = (
        "That happens on readings that drift or have heavy tails. Give the number of states that you can explain, or "
        "track the drift."
    )

    @classmethod
    def of(
        cls,
        chain: BaumWelch,
        theta: Theta,
        run: search.Run,
        build: Make,
        likelihood: LikelihoodFunction,
        bics: dict[int, float],
        unguided: bool,
    ) -> Self:
        """`theta` are the run's parameters, with the states in their final order."""
        parameters = {}
        for name in chain.free:
            low, high = (0.0, 1.0) if name in CHAIN else chain.emissions.limits(name)
            parameters[name] = replace(Parameter.array(theta[name]), low=low, high=high)
        problem = LikelihoodProblem(build, likelihood, parameters, Specification.of())
        estimate = DeferredEstimate(chain.entries(theta), partial(chain.covariance, theta), run.converged)
        bics = bics and bics | {chain.states: search.criterion(chain, run)}
        return cls(problem, estimate, chain, theta, run.log_likelihood + penalty(theta), unguided, bics=bics)

    @cached_property
    def log_likelihood(self) -> float:
        return self._log_likelihood

    @property
    def _states(self) -> int:
        return self._chain.states

    @property
    def _degrees_of_freedom(self) -> int:
        return self._chain.degrees_of_freedom

    def interval(self, name: str | Callable[..., float], level: float = 0.95) -> tuple[float, float]:
        """The Wald interval of one entry: on the log odds of a chance, and on the logarithm of what is positive.

        An entry on its bound, such as a rate of 0 or a move that was never made, gets its profile interval.

        Parameters
        ----------
        name : str or function
            One of the names in `entries()`, such as "transition[0,1]". A function gets its profile interval.
        level : float
            How often such intervals are to hold the truth.

        Returns
        -------
        low, high : float
            An end that the data do not set is the entry's bound.

        Examples
        --------
        >>> import priorly as pr
        >>> fit = pr.fit(pr.DiscreteModel, [1, 2] * 10 + [30, 34] * 10, states=2, family=pr.Poisson)
        >>> [round(end, 1) for end in fit.interval("rate[1]")]
        [29.6, 34.6]
        """
        if callable(name) or name not in self._problem.labels:
            return super().interval(name, level)
        entry = self._problem.labels.index(name)
        value, (low, high) = float(self._estimate.values[entry]), self._problem.limits[entry].tolist()
        critical = normal_critical_value(1 - probability(level, "level"))
        reach = critical * float(self._estimate.stderr[entry])
        if math.isnan(reach) and low > -math.inf:
            held = HeldEntry.numbered(self._chain, self._theta, entry)
            return held.end(low, critical**2 / 2), held.end(high, critical**2 / 2)
        if not math.isfinite(reach):
            return low, high
        if low == -math.inf:
            return value - reach, value + reach
        if high == math.inf:
            return value * math.exp(-reach / value), value * math.exp(reach / value)
        factor = math.exp(-reach / (value * (1 - value)))
        return value * factor / (value * factor + 1 - value), value / (value + (1 - value) * factor)

    @cached_property
    def posterior(self) -> Belief:
        """The Laplace approximation. An entry on its bound is taken as known."""
        return gaussian(self._estimate.values, np.where(np.isnan(self.cov), 0, self.cov), tuple(self._problem.labels))

    @cached_property
    def predictive(self) -> Belief:
        """The belief about the next reading, at the estimates."""
        return self._problem.likelihood.predictive(self.model)

    @cached_property
    def _expected(self) -> Expected:
        return self._chain.e_step(self._theta)[0]

    @cached_property
    def _estimate_concerns(self) -> tuple[str, ...]:
        """A chance of 0 is usual here, so an entry on its bound is none."""
        concerns = [*self._chain.emissions.concerns(self._theta), *self._size_concerns()]
        return tuple(concerns if self.converged else [NOT_CONVERGED, *concerns])

    def _size_concerns(self) -> Iterator[str]:
        yield from super()._size_concerns()
        rows = self._expected.rows
        if rows.min() < _FEW_ROWS:
            yield (
                f"State {self.model.states[rows.argmin()]} holds only about {counted(round(rows.min()), 'row')}, so "
                "its parameters say little. If those are glitches, blank them; otherwise ask for fewer states."
            )

    def _gain_of_fewer_states(self) -> float:
        if self._unguided:
            fewer = search.resized(self._chain, self._chain.states - 1)
            with suppress(DegenerateError):
                run = search.rough_fit(fewer, {}, np.random.default_rng(0))
                return self._chain.bic(self.log_likelihood) - search.criterion(fewer, run)
        return 0.0

    def _own_fields(self) -> dict[str, Any]:
        """With the labels that the columns of a `sensor` stand for."""
        return super()._own_fields() | ({"labels": list(self.model.sensor[0])} if "sensor" in self._theta else {})

    def _facts(self) -> list[tuple[str, str]]:
        """How the number of states was chosen, and a line on each state."""
        facts = self._choice()
        rows, leaving = self._expected.rows, 1 - self.model.transition.diagonal()
        for place, (state, belief) in enumerate(zip(self.model.states, self.model.sensor, strict=True)):
            is_left = leaving[place] * rows[place] > NEVER
            lasts = f"stays {1 / leaving[place]:,.1f} steps" if is_left else "is never left"
            visits = f"; {rows[place] / rows.sum():.0%} of rows; {lasts}" if len(rows) > 1 else ""
            facts.append((f"state {state}", _described(belief) + visits))
        return facts

    def summary(self) -> Summary:
        facts = ("model", self.model.summary().title), ("log likelihood", f"{self.log_likelihood:.2f}"), *self._facts()
        table = _transition_table(self.model.states, self.model.transition)
        return Summary(f"Fit to {counted(len(self._problem.likelihood), 'row')}", facts, table, self.concerns)


def _transition_table(states: tuple[Any, ...], transition: Floats) -> tuple[tuple[str, ...], ...]:
    if not 1 < len(states) <= _MOST_IN_TABLE:
        return ()
    rows = (
        (f"from {state}", *(f"{chance:.3f}" for chance in row)) for state, row in zip(states, transition, strict=True)
    )
    return ("transition", *(f"to {state}" for state in states)), *rows


def _described(belief: Belief) -> str:
    """In a few words: the likeliest labels of a table, or the first columns of a vector."""
    if isinstance(belief, Table):
        likeliest = sorted(belief, key=lambda label: -belief[label])
        return listed([f"{label} {belief[label]:.0%}" for label in likeliest], most=_SHOWN)
    if isinstance(belief, MultivariateNormal):
        names = [f"{name} " for name in belief.names] if belief.names else [""] * len(belief.mean)
        return listed([*map(str.__add__, names, map(plus_minus, belief.mean, belief.sd))], most=_SHOWN)
    return plus_minus(belief.mean, belief.sd) if isinstance(belief, Normal) else belief.summary().title
