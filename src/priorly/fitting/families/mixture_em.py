"""Expectation-maximisation for a finite mixture of one family.

    E step:   r[i, k] = w[k] f[k](x[i]) / Σ w[j] f[j](x[i])
    M step:   w[k] = the mean of r[:, k],   and f[k] is the family's fit to the readings with the weights r[:, k]

w are the `weights` and r the `responsibilities`. A mixture is a hidden Markov model whose states do not last, so its
components are the `Emissions` that Baum-Welch uses. McLachlan and Peel (2000), Finite Mixture Models.

The likelihood has poles, where a component shrinks onto one value, and spurious maxima beside them, where it covers a
few neighbours. A run that goes to either drops out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from priorly.aliases import Floats, Indices
from priorly.beliefs.continuous import Continuous
from priorly.fitting.regimes.emissions import Emissions, Theta
from priorly.fitting.regimes.starts import k_means
from priorly.statistics.em import EM, Coordinates, DegenerateError, Iterate

Expected = tuple[Theta, Floats]  # the parameters, and under them the responsibilities times the rows' counts
Run = Iterate[Theta, Expected]

_STARTS_FOR_EACH = 8  # component
_FINALISTS = 3
_CLOSE = 10.0  # in log likelihood: a run that is further behind on the raced rows is no finalist
_RACED_ROWS = 3000  # the starts are tried on about so many
_ROUGH, _TOLERANCE, _MOST_ITERATIONS = 1e-3, 1e-6, 300  # the first two are of log likelihood
_DOUBT = 0.01  # the share of each row that a start spreads over all the components
_EMPTY = 1e-3  # readings, as expected in a component
# A component that is narrower than this share of the widest is spurious, if it holds few readings or mostly one value.
_NARROW, _FEW_READINGS, _MOSTLY = 0.1, 10.0, 0.5


@dataclass(frozen=True, eq=False)
class MixtureSteps:
    """The two steps, for distinct readings with their `counts`."""

    emissions: Emissions[Any]
    counts: Floats
    components: int
    fixed: Theta
    may_hold: bool = False  # whether a normal component that collapses is held at a least sd, and does not end the run

    @cached_property
    def _codes(self) -> Indices:
        return self.emissions.codes.astype(np.intp)

    def e_step(self, theta: Theta) -> tuple[Expected, float]:
        logs = self.emissions.log_likelihoods(theta).take(self._codes, axis=1)
        with np.errstate(all="ignore"):
            logs += np.log(theta["weights"])[:, None]
            largest = logs.max(axis=0)
            logs -= largest
            joint = np.exp(logs, out=logs)
            total = joint.sum(axis=0)
            log_likelihood = float(self.counts @ (largest + np.log(total)))
        if not math.isfinite(log_likelihood):
            raise DegenerateError("some reading is impossible in every component; try another family")
        joint *= self.counts / total
        return (theta, joint.T), log_likelihood

    def m_step(self, expected: Expected) -> Theta:
        before, responsibilities = expected
        sizes = responsibilities.sum(axis=0)
        if sizes.min() < _EMPTY:
            raise DegenerateError("a component is left with no readings; ask for fewer")
        found = self.emissions.maximised(before, self.emissions.statistics(before, responsibilities), self.fixed)
        if "held" in found and found["held"].any() and not self.may_hold:
            raise DegenerateError("a component collapses onto a repeated value or a few readings; ask for fewer")
        return found | {"weights": sizes / sizes.sum()} | self.fixed

    @property
    def em(self) -> EM[Theta, Expected]:
        return EM(self.e_step, self.m_step, Coordinates(self._to_vector, self._from_vector))

    def _to_vector(self, theta: Theta) -> Floats:
        own = (self.emissions.to_coordinates(name, theta[name]).ravel() for name in self.emissions.shapes)
        return np.concatenate([np.sqrt(theta["weights"]), *own])

    def _from_vector(self, vector: Floats, like: Theta) -> Theta:
        roots, rest = vector[: self.components], vector[self.components :]
        theta = like | {"weights": roots**2 / (roots @ roots)}
        for name in self.emissions.shapes:
            part, rest = rest[: like[name].size], rest[like[name].size :]
            theta[name] = self.emissions.from_coordinates(name, part.reshape(like[name].shape))
        return theta | self.fixed

    def is_spurious(self, run: Run) -> bool:
        """Whether some component only covers a repeated value, or a few readings that happen to lie together."""
        beliefs, responsibilities = self.emissions.beliefs(run.parameters), run.statistics[1]
        if beliefs[0].dims:
            spreads = np.array([np.linalg.det(each.cov / beliefs[0].sd / beliefs[0].sd[:, None]) for each in beliefs])
            spreads = np.abs(spreads) ** (0.5 / beliefs[0].dims[0])
        else:
            spreads = np.array([np.ptp(each.interval(0.5)) if isinstance(each, Continuous) else 1 for each in beliefs])
        sizes = responsibilities.sum(axis=0)
        thin = (sizes < _FEW_READINGS) | (responsibilities.max(axis=0) > _MOSTLY * sizes)
        return bool((thin & (spreads < _NARROW * spreads.max())).any())

    def excerpt(self) -> "MixtureSteps":
        """For fewer rows. Each column's extremes are among them, so that a rare component has its chance."""
        if len(self.counts) <= 2 * _RACED_ROWS:
            return self
        cumulative = self.counts.cumsum()
        by_count = np.searchsorted(cumulative, (np.arange(_RACED_ROWS) + 0.5) * (cumulative[-1] / _RACED_ROWS))
        extremes = [find(column) for column in self.emissions.readings.T for find in (np.nanargmin, np.nanargmax)]
        rows, counts = np.unique(np.append(by_count, extremes), return_counts=True)
        return replace(self, emissions=self.emissions.excerpt(rows), counts=counts.astype(float))

    def starts(self, rng: np.random.Generator) -> Iterator[Theta]:
        """The M step from each guess at the rows' components, unless that is degenerate."""
        pooled = self.emissions.pooled(self.components)
        for clusters in _guesses(self.emissions.readings, self.counts, self.components, rng):
            shares = (1 - _DOUBT) * np.eye(self.components)[clusters] + _DOUBT / self.components
            try:
                yield self.m_step((pooled, shares * self.counts[:, None]))
            except DegenerateError:
                continue


def best_run(steps: MixtureSteps, start: Theta, rng: np.random.Generator) -> Run:
    """The highest maximum that is not spurious, or else the highest. Any `start` takes the place of the guesses'."""
    few = steps.excerpt()
    starts = [theta | start for theta in few.starts(rng)]
    if not starts:
        raise DegenerateError("every component collapses onto a repeated value; ask for fewer")
    runs = few.em.race(starts, _ROUGH, _MOST_ITERATIONS, _FINALISTS)
    if all(map(few.is_spurious, runs)):  # they may have beaten sound ones early in the race
        runs = few.em.race(starts, _ROUGH, _MOST_ITERATIONS, len(starts))
    sound = [run for run in runs if not few.is_spurious(run)]
    best = sound or runs
    finalists = [run.parameters for run in best if run.log_likelihood > best[0].log_likelihood - _CLOSE][:_FINALISTS]
    return steps.em.race(finalists, _TOLERANCE, _MOST_ITERATIONS, short=1 if few is not steps else _MOST_ITERATIONS)[0]


def _guesses(readings: Floats, counts: Floats, components: int, rng: np.random.Generator) -> Iterator[Indices]:
    """A component for each row: by shares along the principal axis or outwards from its middle, or by k-means."""
    features = np.nan_to_num((readings - np.nanmean(readings, axis=0)) / np.nanstd(readings, axis=0))
    along = features @ np.linalg.eigh(features.T @ features).eigenvectors[:, -1]
    rank = _shares_before(along, counts)
    outwards = _shares_before(np.abs(rank - 0.5), counts)
    yield (rank * components).astype(np.intp)
    if components == 1:
        return
    yield (outwards * components).astype(np.intp)
    for turn in range(_STARTS_FOR_EACH * components):
        if turn % 2:
            yield k_means(features.T, components, rng)
        else:
            yield np.searchsorted(np.sort(rng.random(components - 1)), rank if turn % 8 else outwards)


def _shares_before(values: Floats, counts: Floats) -> Floats:
    """For each value, the share of the counts that come before it in order, with half of its own."""
    order = np.argsort(values, kind="stable")
    shares = np.empty(len(values))
    shares[order] = (counts[order].cumsum() - counts[order] / 2) / counts.sum()
    return shares
