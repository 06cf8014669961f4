"""The Dawid-Skene model, in which each source has a confusion matrix, fitted by expectation-maximisation (EM).

Item i has a true label t, drawn from the prevalence p, and one of K equally common subtypes k. Given those, each answer
is independent: source s says l with probability C[s, l, t, k]. An answer a has a weight w[a], which is 1 unless its
source is correlated with others.

    E step:   T[i, t, k] ∝ p[t] / K * Π C[s(a), l(a), t, k] ^ w[a]     over the answers a to item i
    counts:   N[s, l, t, k] = Σ w[a] T[i(a), t, k]                     over the answers a in which s said l
    M step:   C and p from N, as the model says

With K = 1 this is Dawid and Skene (1979), Maximum Likelihood Estimation of Observer Error-Rates Using the EM Algorithm.
T is worked out a block of items at a time, and is never held whole while iterating.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from priorly import tasks
from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.frames.grouping import factorize, ranges
from priorly.fusion.answers import Answers, group_sum
from priorly.fusion.correlated_sources import CorrelatedSources
from priorly.fusion.encoding import Knowledge
from priorly.fusion.label_estimate import CandidateLabels, DensePosterior, LabelEstimate, from_posterior
from priorly.kernels.dawid_skene import AnswerArrays, add_expected_counts, e_step
from priorly.kernels.jit.packets import PACKET
from priorly.kernels.jit.records import allocate_many
from priorly.statistics.em import EM, Iterate

_BLOCK = 1 << 15  # cells of T that are held at once, which stay in the processor's cache
_WORK_FOR_A_THREAD, _MOST_THREADS = 1 << 20, 8  # the work is answers times states
_TINY = 1e-200  # stands for 0, so that no item is left without a possible state
_MOST_ITERATIONS = 1000
_TOLERANCE, _SPARSE_TOLERANCE = 1e-7, 1e-4  # for each item: of the log evidence, and of the posterior
_MOST_PAIRS = 100_000_000

InitialPosterior = Callable[[slice], Floats]  # T for some items, as (items, labels) or (items, labels, subtypes)
EStep = Callable[[AnswerArrays, slice, Floats], float]  # writes T for some items, and returns their log evidence


class ExpectedCounts(NamedTuple):
    """The sufficient statistics that an E step yields."""

    said: Floats  # N, as (sources, said, true, subtypes)
    items: Floats  # (true,): the expected number of items with each label
    log_evidence: float


class CrowdParameters(NamedTuple):
    confusions: Floats  # C, as (sources, said, true, subtypes)
    prevalence: Floats  # p, as (true,)


EMFit = Iterate[CrowdParameters, ExpectedCounts]


class CrowdEM:
    """The answers, laid out for many passes. Counts are averaged over `subsamples`, each a weight for every answer."""

    def __init__(self, answers: Answers, given: Knowledge, subsamples: list[Floats]) -> None:
        self.answers, self.given = answers, given
        self.weights = subsamples[0]
        rows = answers.source * answers.labels + answers.said
        self._subsamples = [AnswerArrays(answers.starts, rows, weights, given.known) for weights in subsamples]

    def without_known_answers(self) -> "CrowdEM":
        given = replace(self.given, known=np.full_like(self.given.known, -1))
        return CrowdEM(self.answers, given, [each.weights for each in self._subsamples])

    def votes(self, items: slice) -> Floats:
        """The weighted votes for each label, as (items, labels)."""
        answers = self.answers
        own = answers.places(items)
        cells = (answers.item[own] - items.start) * answers.labels + answers.said[own]
        weights = np.mean([each.weights[own] for each in self._subsamples], axis=0)
        return group_sum(cells, weights, (items.stop - items.start) * answers.labels).reshape(-1, answers.labels)

    def vote_shares(self, items: slice, smoothing: float = 0.0) -> Floats:
        """The usual start for T. A known item is certain. An item with one vote gets `smoothing` for every label."""
        votes, known = self.votes(items), self.given.known[items]
        votes[np.einsum("il->i", votes) < 1.5] += smoothing
        votes[known >= 0] = np.eye(self.answers.labels)[known[known >= 0]]
        return votes / np.einsum("il->i", votes)[:, None]

    def initial_counts(self, posterior: InitialPosterior, subtypes: int = 1) -> ExpectedCounts:
        """N under a first guess at T."""

        def guess(arrays: AnswerArrays, items: slice, block: Floats) -> float:
            block[:, : self.answers.labels * subtypes] = posterior(items).reshape(len(block), -1)
            return -np.inf

        return self._expected_counts(guess, subtypes)

    def iterate(
        self, counts: ExpectedCounts, m_step: Callable[[ExpectedCounts], CrowdParameters], tolerance: float, most: int
    ) -> EMFit:
        """Alternate M and E steps, at `most` so often, until the log evidence moves by under `tolerance` per item."""

        def expect(parameters: CrowdParameters) -> tuple[ExpectedCounts, float]:
            expected = self._expected_counts(self._e_step(parameters), parameters.confusions.shape[3])
            return expected, expected.log_evidence

        em = EM(expect, m_step)
        return em.run(em.at(m_step(counts)), tolerance * self.answers.items, most - 1)

    def posterior(self, parameters: CrowdParameters, weights: Floats | None = None) -> DensePosterior:
        """T summed over the subtypes, under these weights or else those of the first subsample."""
        arrays = self._subsamples[0]._replace(weights=self.weights if weights is None else weights)
        labels, subtypes = parameters.confusions.shape[2:]
        step = self._e_step(parameters)
        matrix = np.empty((self.answers.items, labels))
        for items, block in self._blocks(0, self.answers.items, subtypes):
            step(arrays, items, block)
            np.einsum("itk->it", block[:, : labels * subtypes].reshape(-1, labels, subtypes), out=matrix[items])
        known = self.given.known >= 0
        matrix[known] = matrix[known].round()  # a sum over the subtypes may be off in its last digit
        return DensePosterior(np.minimum(matrix, 1, out=matrix))

    def _e_step(self, parameters: CrowdParameters) -> EStep:
        sources, labels, _, subtypes = parameters.confusions.shape
        log_confusions = self._aligned_zeros(sources * labels, subtypes)
        used = log_confusions[:, : labels * subtypes]
        np.log(np.maximum(parameters.confusions.reshape(used.shape), _TINY, out=used), out=used)
        log_prior = np.full(self._width(subtypes), -np.inf)
        with np.errstate(divide="ignore"):
            log_prior[: labels * subtypes] = np.repeat(np.log(parameters.prevalence / subtypes), subtypes)
        return lambda arrays, items, block: e_step(arrays, items.start, subtypes, log_confusions, log_prior, block)

    def _expected_counts(self, step: EStep, subtypes: int) -> ExpectedCounts:
        labels = self.answers.labels

        def count(bounds: tuple[int, int]) -> tuple[Floats, float]:
            counts = self._aligned_zeros(self.answers.sources * labels + 1, subtypes)
            log_evidence = 0.0
            for arrays, (items, block) in product(self._subsamples, self._blocks(*bounds, subtypes)):
                log_evidence += step(arrays, items, block)
                add_expected_counts(arrays, items.start, block, counts)
            tasks.advance(0)
            return counts, log_evidence

        parts, log_evidences = zip(*tasks.in_parallel(count, self._thread_ranges(subtypes)), strict=True)
        counts = np.ascontiguousarray(reduce(operator.iadd, parts)[:, : labels * subtypes])
        counts /= len(self._subsamples)
        items = counts[-1].reshape(labels, subtypes).sum(axis=1)
        said = counts[:-1].reshape(-1, labels, labels, subtypes)
        return ExpectedCounts(said, items, sum(log_evidences) / len(self._subsamples))

    def _width(self, subtypes: int) -> int:
        """The number of states, rounded up to whole packets."""
        return -(-self.answers.labels * subtypes // PACKET) * PACKET

    def _aligned_zeros(self, rows: int, subtypes: int) -> Floats:
        """Rows over the states, with each packet on a cache line of its own."""
        return allocate_many(np.dtype((float, self._width(subtypes))), rows).view(np.float64)

    def _blocks(self, first: int, last: int, subtypes: int) -> list[tuple[slice, Floats]]:
        """Slices of these items, each with a buffer for its part of T. All share one buffer."""
        room = self._aligned_zeros(min(_BLOCK // self._width(subtypes), last - first), subtypes)
        return [(slice(at, min(at + len(room), last)), room[: last - at]) for at in range(first, last, len(room))]

    def _thread_ranges(self, subtypes: int) -> list[tuple[int, int]]:
        """Ranges of items for the threads. They depend on the data alone, so the sums are the same on any machine."""
        answers = self.answers
        by_work = len(answers) * self._width(subtypes) // _WORK_FOR_A_THREAD
        by_memory = len(answers) // (8 * answers.sources * answers.labels)  # each thread has its own copy of N
        count = 2 ** int(np.log2(np.clip(min(by_work, by_memory), 1, _MOST_THREADS)))
        return list(pairwise(sorted({answers.items * part // count for part in range(count + 1)})))


def fit_dawid_skene(answers: Answers, given: Knowledge, rng: np.random.Generator) -> LabelEstimate:
    """The plain estimate: maximum likelihood with one subtype, started from the vote shares. Nothing is smoothed.

    C[s, l, t] = N[s, l, t] / Σ_l N[s, l, t],     p[t] ∝ Σ_i T[i, t]
    """

    def m_step(counts: ExpectedCounts) -> CrowdParameters:
        totals = np.einsum("sltk->stk", counts.said)[:, None]
        prevalence = counts.items / counts.items.sum() if given.prior is None else given.prior
        return CrowdParameters(counts.said / np.maximum(totals, _TINY), prevalence)

    correlated = CorrelatedSources(answers, given.family)
    em = CrowdEM(answers, given, correlated.subsample_weights(rng))
    fit = em.iterate(em.initial_counts(em.vote_shares), m_step, _TOLERANCE, _MOST_ITERATIONS)
    posterior = em.posterior(fit.parameters, correlated.averaging_weights())
    return from_posterior(answers, given, posterior, em.weights, fit.converged, shrink=False)


def fit_sparse_dawid_skene(answers: Answers, given: Knowledge) -> LabelEstimate:
    """The same where whole matrices would not fit in memory. An item's truth must be among the labels given for it.

    Both steps then run over the pairs of an answer and a candidate label for its item. Only the entries of C that some
    pair reaches are held.
    """
    candidates = CandidateLabels.of(answers, given.known)
    rivals = np.diff(candidates.starts)[answers.item]
    if rivals.sum() > _MOST_PAIRS:
        raise InputError(
            f'the method "dawid-skene" would weigh {rivals.sum():,} pairs of an answer and a label, and can take '
            f'{_MOST_PAIRS:,}; use "auto"'
        )
    weights = CorrelatedSources(answers, given.family).averaging_weights()
    # For each pair: its candidate, its weight, and its entry (s, t, l) of C. For each entry: its row (s, t).
    labels = np.int64(answers.labels)
    candidate = ranges(candidates.starts[answers.item], rivals)
    weight = np.repeat(weights, rivals)
    row_keys = np.repeat(answers.source, rivals) * labels + candidates.label[candidate]
    entry_keys, entry = factorize(row_keys * labels + np.repeat(answers.said, rivals))
    row = factorize(entry_keys // labels)[1]

    posterior = candidates.normalised(candidates.sum(weights))
    for _ in range(_MOST_ITERATIONS):
        before = posterior.probabilities
        # M step
        counts = group_sum(entry, weight * before[candidate]) + _TINY
        log_confusions = np.log(counts / group_sum(row, counts)[row])
        prevalence = posterior.totals() if given.prior is None else given.prior
        # E step
        log_joint = group_sum(candidate, weight * log_confusions[entry]) + np.log(prevalence + _TINY)[candidates.label]
        posterior = candidates.normalised(np.exp(log_joint - candidates.highest(log_joint)[candidates.item]))
        tasks.advance(0)
        converged = np.abs(posterior.probabilities - before).sum() < _SPARSE_TOLERANCE * answers.items
        if converged:
            break
    return from_posterior(answers, given, posterior, weights, converged, shrink=False)
