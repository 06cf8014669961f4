"""What the methods hand back, and the scoring of sources that those for labels share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from priorly.frames.arrays import Floats
from priorly.fusion.answers import Answers
from priorly.fusion.chances import Chances, in_blocks
from priorly.statistics.tails import normal_size

ASSUMED = 2 / 3  # the accuracy of a crowd of which nothing is known, held as firmly as three answers would be
BORROWED = 8.0  # an estimate starts from that of its wider class, held as firmly as this many answers would be
MOST_CORRELATION = 0.3  # of errors, that is allowed for among sources that are not one family


@dataclass(frozen=True)
class Verdict:
    chances: Chances
    accuracy: Floats  # (sources,)
    trials: Floats  # (sources,): how many answers to known items would tell as much of the accuracy
    confusion: Callable[[int], Floats]  # a source's matrix, [true, said]
    converged: bool = True
    correlation: float = 0.0  # that was allowed for between any two errors on one item

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Wilson's interval on each accuracy."""
        size = normal_size(1 - level) ** 2
        pull = size / (size + self.trials)
        centre = self.accuracy + pull * (0.5 - self.accuracy)
        half = np.sqrt(pull * (1 - pull) * self.accuracy * (1 - self.accuracy) + pull**2 / 4)
        return np.clip(centre - half, 0, self.accuracy), np.clip(centre + half, self.accuracy, 1)


@dataclass(frozen=True)
class Measurement:
    """The verdict on measured values."""

    value: Floats  # (items,)
    sd: Floats
    bias: Floats  # (sources,)
    bias_sd: Floats
    spread: Floats
    converged: bool
    wildest: tuple[int, float]  # the answer that is furthest from its item's value, and by how many of its spreads


def pooled_accuracy(right: Floats, answered: Floats) -> Floats:
    """Each source's share of right answers, drawn toward the crowd's."""
    crowd = (right.sum() + 3 * ASSUMED) / (answered.sum() + 3)
    return (right + BORROWED * crowd) / (answered + BORROWED)


def scored(answers: Answers, chances: Chances, pooled: bool, stated: Floats | None = None) -> Verdict:
    """Score the sources against these chances. Those with a `stated` reliability keep it."""
    right = chances.of_answers(answers)
    hits, answered = answers.by_source(right), answers.per_source.astype(float)
    accuracy = pooled_accuracy(hits, answered) if pooled else np.minimum(hits / answered, 1)
    # The information that is missing because the truth is (Louis 1982).
    right *= 1 - right
    trials = np.maximum(answered - answers.by_source(right) / np.maximum(accuracy * (1 - accuracy), 1e-300), 0)
    if stated is not None:
        accuracy, trials = np.where(np.isnan(stated), accuracy, stated), np.where(np.isnan(stated), trials, np.inf)
    return Verdict(chances, accuracy, trials, partial(_observed_confusion, answers, chances, accuracy, trials))


def even_confusion(accuracy: float, labels: int) -> Floats:
    """The matrix of a source whose lies are spread evenly."""
    return np.where(np.eye(labels, dtype=bool), accuracy, (1 - accuracy) / (labels - 1))


def _observed_confusion(answers: Answers, chances: Chances, accuracy: Floats, trials: Floats, source: int) -> Floats:
    """The row of a label that the source never met follows from its accuracy."""
    matrix = even_confusion(accuracy[source], answers.labels)
    if trials[source] < np.inf:
        counts = np.zeros_like(matrix)
        for own in in_blocks(np.flatnonzero(answers.source == source), answers.labels):
            np.add.at(counts.T, answers.said[own], chances.rows(answers.item[own].astype(np.int64)))
        totals = counts.sum(axis=1, keepdims=True)
        np.divide(counts, totals, out=matrix, where=totals > 0)
    return matrix
