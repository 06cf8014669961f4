"""The recursions of a hidden Markov model on plain arrays, and the expected counts that Baum-Welch learns from.

`kernels/hmm.py` has the recursions. With alpha[k] the filtered probabilities and gamma[k] the smoothed ones, the chance
that the chain moved from i to j between rows k and k + 1 is

    xi[k, i, j] = alpha[k, i] A[i, j] gamma[k+1, j] / (alpha[k] A)[j]

Rabiner (1989), A tutorial on hidden Markov models and selected applications in speech recognition.
"""

import math
from typing import NamedTuple

import numpy as np

from priorly.aliases import Floats, Indices, Mask
from priorly.kernels import hmm
from priorly.kernels.hmm import NEAR_UNDERFLOW, Chain, Keeps, Likelihoods, Outcome, Recursion
from priorly.kernels.jit.packets import PACKET
from priorly.kernels.jit.records import allocate, layout
from priorly.kernels.rows import Rows

_MOST_LANES = 32
_UNLIKELY_MOVE = 1e-30
_LEAST_LOG, _LEAST_LIKELIHOOD = -1e300, 1e-21 * NEAR_UNDERFLOW
_TINY = 1e-300  # stands for a divisor of 0, where what it divides is 0 too


def logarithms(probabilities: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def may_lose_states(transition: Floats, repeated_times: bool) -> bool:
    """A state that is lost to underflow comes back with the next move, unless that is very unlikely or none comes."""
    return bool(transition.min() < _UNLIKELY_MOVE or repeated_times)


def starts_near_underflow(initial: Floats, transition: Floats) -> bool:
    chances = np.append(initial, transition)
    return bool(chances[chances > 0].min() < NEAR_UNDERFLOW)


class ChainPass:
    """The forward recursion or the backward one, laid out for the kernel. `starts` has one row, or one a series."""

    def __init__(
        self, starts: Floats, transition: Floats, log_space: bool, checks_underflow: bool, backwards: bool = False
    ) -> None:
        self._count = count = len(transition)
        self._lanes = min(max(4, 1 << (count - 1).bit_length()), _MOST_LANES)
        self._log_space, self._checks_underflow = log_space, checks_underflow
        self.buffer = allocate(layout(Recursion, self._lanes, 0))
        self.buffer["state_count"], self.buffer["backwards"] = count, backwards
        self.buffer["log_space"], self.buffer["checks_underflow"] = log_space, checks_underflow
        transition = transition.T if backwards else transition
        logs = np.zeros((1, count)) if backwards else logarithms(starts)
        first = self._zeros(len(logs), 2)
        first[:, 0, :count], first[:, 1, :count] = np.exp(logs), logs
        self.held = self._zeros(3)  # the weights, their logarithms, and room to work
        log_transition = np.ascontiguousarray(logarithms(transition.T))
        self.chain = Chain(self.in_lanes(transition), log_transition, first, *self.held)

    def _zeros(self, *shape: int) -> Floats:
        """With a last axis for the states, in whole lanes."""
        return np.zeros((*shape, -(-self._count // self._lanes) * self._lanes))

    def _padded(self, values: Floats) -> Floats:
        padded = self._zeros(*values.shape[:-1])
        padded[..., : self._count] = values
        return padded

    def in_lanes(self, matrix: Floats) -> Floats:
        return np.ascontiguousarray(self._padded(matrix).reshape(self._count, -1, self._lanes).swapaxes(0, 1))

    def likelihoods(self, codes: Floats, logs: Floats) -> Likelihoods:
        """From each row's code, which is NaN if it is blank, and the log likelihoods as (states, codes)."""
        if logs.shape[1] % PACKET:
            logs = np.concatenate([logs, np.zeros((self._count, -logs.shape[1] % PACKET))], axis=1)
        count = logs.shape[1] + 1
        likelihoods = Likelihoods(np.ascontiguousarray(codes), np.empty((count, len(self.chain.logs))), np.empty(count))
        least = _LEAST_LIKELIHOOD if self._checks_underflow else 0.0  # too small must not pass for impossible
        hmm.scale_likelihoods(np.ascontiguousarray(logs, float), self._log_space, least, likelihoods)
        return likelihoods

    @property
    def log_evidence(self) -> float:
        return float(self.buffer["log_evidence"][0])


class ChainCounts(NamedTuple):
    """What a chain is expected to have done, given all the readings."""

    occupancy: Floats  # gamma, as (rows, states)
    first: Floats  # (states,): the number of series that start in each
    moves: Floats  # Σ xi[k], as (from, to)


class Smoother:
    """The forward-backward algorithm for many models on the same rows.

    Series s takes the rows from `bounds[s]` up to `bounds[s + 1]`. `moves` says of each row but the last whether the
    chain takes a step after it, which it does not at the end of a series or between rows of one time.
    """

    def __init__(self, bounds: Indices, moves: Mask) -> None:
        self._firsts, self._still = bounds[:-1], np.flatnonzero(~moves)
        self._repeated_times = len(self._still) >= len(self._firsts)
        times, nothing = np.append(0.0, np.cumsum(moves)), np.empty((len(moves) + 1, 0))
        step = math.nan if self._repeated_times else 1.0
        origins, numbers, restarts = np.empty(0), np.empty(0, np.int64), np.empty(0, bool)
        self._forwards = Rows(0, 0, 0, step, bounds, origins, numbers, times, nothing, nothing, nothing, restarts)
        self._backwards = self._forwards._replace(series=len(self._firsts) - 1)

    def counts(self, occupancy: Floats) -> ChainCounts:
        """The counts under a guess at each row's probabilities, with the rows taken as independent."""
        leaving = occupancy[:-1].copy()
        leaving[self._still] = 0
        return ChainCounts(occupancy, occupancy[self._firsts].sum(axis=0), leaving.T @ occupancy[1:])

    def expected_counts(
        self, initial: Floats, transition: Floats, codes: Floats, logs: Floats
    ) -> tuple[ChainCounts, float] | None:
        """The counts and the log evidence, or None if the readings are impossible. `logs` are (states, codes)."""
        careful = may_lose_states(transition, self._repeated_times)
        filtered = np.empty((len(codes), len(transition)))
        for log_space in (True,) if starts_near_underflow(initial, transition) else (False, True):
            ahead, back = (ChainPass(initial[None], transition, log_space, careful, way) for way in (False, True))
            likelihoods = ahead.likelihoods(codes, logs)
            if not self._sweep(ahead, self._forwards, likelihoods, Keeps.OWN, filtered):
                continue
            smoothed = filtered.copy()
            if self._sweep(back, self._backwards, likelihoods, Keeps.PRODUCT, smoothed):
                moves = (self._moves_from_logs if log_space else self._moves)(filtered[:-1], smoothed[1:], transition)
                return ChainCounts(smoothed, smoothed[self._firsts].sum(axis=0), moves), ahead.log_evidence
        return None

    @staticmethod
    def _sweep(recursion: ChainPass, rows: Rows, likelihoods: Likelihoods, keeps: Keeps, result: Floats) -> bool:
        outcome, _ = hmm.forward_backward(recursion.buffer, recursion.chain, rows, likelihoods, keeps.value, result)
        return outcome == Outcome.DONE

    def _moves(self, filtered: Floats, smoothed: Floats, transition: Floats) -> Floats:
        predicted = filtered @ transition
        predicted += _TINY
        ratios = np.divide(smoothed, predicted, out=predicted)
        ratios[self._still] = 0
        return transition * (filtered.T @ ratios)

    def _moves_from_logs(self, log_filtered: Floats, smoothed: Floats, transition: Floats) -> Floats:
        moves = np.empty(transition.shape)
        smoothed = smoothed.copy()
        smoothed[self._still] = 0
        for to, log_chances in enumerate(logarithms(transition.T)):
            log_joint = log_filtered.T + log_chances[:, None]
            joint = np.exp(log_joint - log_joint.max(axis=0, initial=_LEAST_LOG))
            moves[:, to] = joint @ (smoothed[:, to] / (joint.sum(axis=0) + _TINY))
        return moves
