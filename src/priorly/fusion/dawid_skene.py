"""Dawid and Skene's 1979 estimate: a confusion matrix for each source by unsmoothed EM, from the vote shares."""

from functools import partial

import numpy as np

from priorly import tasks
from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.fusion.answers import Answers, ranges
from priorly.fusion.chances import Cells, SparseChances
from priorly.fusion.coding import ranked, summed
from priorly.fusion.given import Given
from priorly.fusion.kin import Kin
from priorly.fusion.rounds import Counts, Model, Rounds
from priorly.fusion.scoring import scored
from priorly.fusion.verdict import Verdict

_MOST_ROUNDS, _SETTLED = 1000, 1e-7
_MOST_LINKS = 100_000_000
_TINY = 1e-200


def over_every_label(answers: Answers, given: Given, rng: np.random.Generator) -> Verdict:
    kin = Kin(answers, given.family)
    rounds = Rounds(answers, given, kin.delegates(rng))
    start = rounds.begin(rounds.shares, kinds=1)
    fitted = rounds.climb(start, partial(_estimate, given.prior), _SETTLED, _MOST_ROUNDS)
    chances = rounds.chances(fitted.model, kin.as_one())
    return scored(answers, given, chances, rounds.weights, pooled=False, converged=fitted.converged)


def _estimate(prior: Floats | None, counts: Counts) -> Model:
    met = np.einsum("sltk->stk", counts.said)[:, None]
    return Model(counts.said / np.maximum(met, _TINY), counts.items / counts.items.sum() if prior is None else prior)


def over_the_labels_given(answers: Answers, given: Given) -> Verdict:
    """The same rounds with no room for whole matrices: an item's truth is taken to be among the labels given for it."""
    cells, labels = Cells.of(answers, given.known), np.int64(answers.labels)
    candidates = np.diff(cells.starts)[answers.item]
    if (links := candidates.sum()) > _MOST_LINKS:
        raise InputError(
            f'the method "dawid-skene" would weigh {links:,} pairs of an answer and a label, and can take '
            f'{_MOST_LINKS:,}; use "auto"'
        )
    weights = Kin(answers, given.family).as_one()
    chances = SparseChances.in_proportion(cells, cells.sum(weights), answers.labels)
    cell, linked = ranges(cells.starts[answers.item], candidates), np.repeat(weights, candidates)
    rows = np.repeat(answers.source, candidates) * labels + cells.label[cell]
    entries, entry = ranked(rows * labels + np.repeat(answers.said, candidates))
    row = ranked(entries // labels)[1]
    for _ in range(_MOST_ROUNDS):
        counts = summed(entry, linked * chances.chances[cell]) + _TINY
        logs = np.log(counts / summed(row, counts)[row])
        prevalence = chances.totals() if given.prior is None else given.prior
        scores = summed(cell, linked * logs[entry]) + np.log(prevalence + _TINY)[cells.label]
        relative, before = np.exp(scores - cells.highest(scores)[cells.item]), chances.chances
        chances = SparseChances.in_proportion(cells, relative, answers.labels)
        tasks.advance(0)
        if converged := np.abs(chances.chances - before).sum() < 1e-4 * answers.items:
            break
    return scored(answers, given, chances, weights, pooled=False, converged=converged)
