"""Expectation-maximisation for any model in which each source has a matrix of what it says in each state of an item."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from priorly import tasks
from priorly.frames.arrays import Floats
from priorly.fusion.answers import Answers
from priorly.fusion.chances import DenseChances
from priorly.fusion.coding import summed
from priorly.fusion.given import Given
from priorly.kernels.packets import PACKET
from priorly.kernels.votes import Votes, machine_code, tally, weigh

_BLOCK = 1 << 15  # chances that are held at once, which stay in the processor's cache
_NEVER = 1e-200  # stands for a likelihood of 0, so that no item is left without a possible state


@dataclass(frozen=True)
class Counts:
    """What the items' chances add up to."""

    said: Floats  # (sources, said, true, kinds)
    items: Floats  # (true,)
    log_evidence: float


@dataclass(frozen=True)
class Model:
    likelihoods: Floats  # (sources, said, true, kinds)
    prevalence: Floats  # (true,); the kinds are equally common


@dataclass(frozen=True)
class Fitted:
    model: Model
    counts: Counts
    converged: bool


class Rounds:
    """The answers, ready to be gone over many times."""

    def __init__(self, answers: Answers, given: Given, weights: Floats) -> None:
        self.answers, self.given, self.weights = answers, given, weights
        self._votes = Votes(answers.starts, answers.source * answers.labels + answers.said, weights, given.known)

    def votes(self) -> Floats:
        """How many gave each label, as (items, labels)."""
        answers = self.answers
        cells = answers.item * np.int64(answers.labels) + answers.said
        return summed(cells, self.weights, answers.items * answers.labels).reshape(answers.items, -1)

    def anchored(self, weights: Floats) -> Floats:
        """These weights of each item's labels as chances, but for certainty where the truth is known."""
        chances, known = weights / np.einsum("il->i", weights)[:, None], self.given.known
        chances[known >= 0] = np.eye(self.answers.labels)[known[known >= 0]]
        return chances

    def begin(self, chances: Callable[[slice], Floats], kinds: int) -> Counts:
        """The counts under a first guess, which gives (items, labels, kinds) for a slice of the items."""

        def fill(items: slice, block: Floats) -> float:
            block[:, : self.answers.labels * kinds] = chances(items).reshape(len(block), -1)
            return -np.inf

        return self._count(fill, kinds)

    def climb(self, counts: Counts, estimate: Callable[[Counts], Model], settled: float, most: int) -> Fitted:
        """Alternate the two steps until a round moves the log evidence by less than `settled` for each item."""
        for _ in range(most):
            model, before = estimate(counts), counts.log_evidence
            counts = self._count(self._weigher(model, self._votes), model.likelihoods.shape[3])
            if abs(counts.log_evidence - before) < settled * self.answers.items:
                return Fitted(model, counts, True)
        return Fitted(model, counts, False)

    def chances(self, model: Model, weights: Floats | None = None) -> DenseChances:
        """The posterior over the labels, with other weights for the answers if they are given."""
        votes = self._votes if weights is None else self._votes._replace(weights=weights)
        labels, kinds = model.likelihoods.shape[2:]
        fill, matrix = self._weigher(model, votes), np.empty((self.answers.items, labels))
        for items, block in self._blocks(0, self.answers.items, kinds):
            fill(items, block)
            np.einsum("ilk->il", block[:, : labels * kinds].reshape(-1, labels, kinds), out=matrix[items])
        return DenseChances(self.anchored(matrix))

    def _width(self, kinds: int) -> int:
        return -(-self.answers.labels * kinds // PACKET) * PACKET

    def _blocks(self, first: int, last: int, kinds: int) -> list[tuple[slice, Floats]]:
        """Slices of these items, each with room for its chances. All share that room."""
        room = np.zeros((min(_BLOCK // self._width(kinds), last - first), self._width(kinds)))
        return [(slice(at, min(at + len(room), last)), room[: last - at]) for at in range(first, last, len(room))]

    def _weigher(self, model: Model, votes: Votes) -> Callable[[slice, Floats], float]:
        sources, labels, _, kinds = model.likelihoods.shape
        logs, log_prior = np.zeros((sources * labels, self._width(kinds))), np.full(self._width(kinds), -np.inf)
        logs[:, : labels * kinds] = np.log(np.maximum(model.likelihoods, _NEVER)).reshape(len(logs), -1)
        with np.errstate(divide="ignore"):
            log_prior[: labels * kinds] = np.repeat(np.log(model.prevalence / kinds), kinds)
        kernel = machine_code(weigh)
        return lambda items, block: kernel(votes, items.start, kinds, logs, log_prior, block)

    def _count(self, fill: Callable[[slice, Floats], float], kinds: int) -> Counts:
        answers, labels, kernel = self.answers, self.answers.labels, machine_code(tally)

        def count(bounds: tuple[int, int]) -> tuple[Floats, float]:
            counts, evidence = np.zeros((answers.sources * labels + 1, self._width(kinds))), 0.0
            for items, block in self._blocks(*bounds, kinds):
                evidence += fill(items, block)
                kernel(self._votes, items.start, block, counts)
            tasks.advance(0)
            return counts, evidence

        # The shares depend on the data alone, so that the sums are the same on any number of threads.
        worthwhile = min(len(answers) * self._width(kinds) >> 20, len(answers) // (8 * answers.sources * labels))
        bounds = np.unique(np.linspace(0, answers.items, 1 + 2 ** int(np.log2(np.clip(worthwhile, 1, 8)))).astype(int))
        parts, evidences = zip(*tasks.in_parallel(count, list(pairwise(bounds.tolist()))), strict=True)
        counts = sum(parts[1:], parts[0])[:, : labels * kinds]
        said, items = counts[:-1].reshape(-1, labels, labels, kinds), counts[-1].reshape(labels, kinds).sum(axis=1)
        return Counts(said, items, sum(evidences))
