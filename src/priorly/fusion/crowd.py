"""The default model of a crowd: a pooled confusion matrix for each source, and items that are not all alike.

Where errors are independent this is Dawid and Skene's model with a hierarchical prior. Where they are not, each label
has several equally common kinds of item, and a source has its own accuracy on each. An error that sources share is then
put down to the kind of the item, and is not taken for the truth.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from priorly.frames.arrays import Floats
from priorly.fusion.answers import Answers
from priorly.fusion.coding import summed
from priorly.fusion.given import Given
from priorly.fusion.kin import Kin, voices, worth
from priorly.fusion.rounds import Counts, Fitted, Model, Rounds
from priorly.fusion.verdict import ASSUMED, BORROWED, MOST_CORRELATION, Verdict, even_confusion, pooled_accuracy, scored

KINDS = 4
_MOST_ROUNDS, _SETTLED = 200, 1e-5
_KINDS_SETTLED = 1e-4
_CLEARLY_BETTER = 3.0  # in log evidence
_SIGNIFICANT = 2.5  # standard errors
# A fit takes most of a shared error for the truth. In simulated crowds with items of varied difficulty, the correlation
# that calibrates the posterior is about six times that which the fit leaves in its residuals.
_HIDDEN = 6.0


def learn_crowd(answers: Answers, given: Given, rng: np.random.Generator) -> Verdict:
    kin = Kin(answers, given.family)
    fitted, correlation = _fit(rounds := Rounds(answers, given, kin.delegates(rng)))
    confusions = fitted.model.likelihoods.mean(axis=3).transpose(0, 2, 1)
    weights = kin.for_labels(np.einsum("stt->st", confusions) @ fitted.model.prevalence)
    verdict = scored(answers, rounds.chances(fitted.model, weights), True, given.reliability)
    if correlation:
        # No fit can see an error that nearly every source makes, so the evidence is discounted as well.
        weights = weights * worth(answers.by_item(weights), correlation)[answers.item]
        verdict = replace(verdict, chances=rounds.chances(fitted.model, weights), correlation=correlation)
    return replace(verdict, confusion=confusions.__getitem__, converged=fitted.converged)


def _fit(rounds: Rounds) -> tuple[Fitted, float]:
    """The fit with one kind of item or with several, and the correlation of errors that called for those."""
    fitted, start = _independent_fit(rounds)
    if correlation := _error_correlation(rounds, fitted.model):
        counts = rounds.begin(partial(_sorted_into_kinds, start, rounds.votes()), KINDS)
        fitted = rounds.climb(counts, partial(_estimate, rounds.given), _KINDS_SETTLED, _MOST_ROUNDS)
    return fitted, correlation


def _error_correlation(rounds: Rounds, model: Model) -> float:
    """How far unrelated sources err on the same items, or 0 if chance explains it."""
    places = rounds.answers.spread_over(100_000)
    part = rounds.answers.only(places[rounds.weights[places] > 0])
    sample, chances = part.answers, rounds.chances(model).matrix[part.items]
    voice = voices(sample.item, sample.source)  # a source that repeats itself is no evidence
    item = np.zeros(voice.max(initial=-1) + 1, np.int64)
    item[voice] = sample.item

    def over_pairs(values: Floats) -> Floats:
        each = summed(voice, values)
        return summed(item, each) ** 2 - summed(item, each**2)

    products, scales = np.zeros((2, sample.items))
    for label, accuracy in enumerate(np.einsum("sttk->ts", model.likelihoods)):
        expected = accuracy[part.sources][sample.source]
        products += chances[:, label] * over_pairs((sample.said == label) - expected)
        scales += chances[:, label] * over_pairs(np.sqrt(expected * (1 - expected)))
    if products.sum() <= _SIGNIFICANT * np.sqrt(products @ products) or scales.sum() <= 0:
        return 0.0
    return min(_HIDDEN * float(products.sum() / scales.sum()), MOST_CORRELATION)


def _independent_fit(rounds: Rounds) -> tuple[Fitted, Floats]:
    """The fit with one kind of item, and the chances that it started from.

    It starts from the vote shares, unless what is known shows the crowd to be mostly wrong.
    """
    answers, given, estimate = rounds.answers, rounds.given, partial(_estimate, rounds.given)
    votes = rounds.votes()
    votes[answers.by_item(rounds.weights) == 1] += (
        1 / ASSUMED - 1
    ) / answers.labels  # a lone answer is no proof of itself
    starts = [rounds.anchored(votes)]
    if (given.known >= 0).any() or not np.isnan(given.reliability).all():
        counts = rounds.begin(lambda items: starts[0][items] * (given.known[items, None] >= 0), kinds=1)
        starts.append(rounds.chances(estimate(counts)).matrix)
    fits = [rounds.climb(rounds.begin(each.__getitem__, kinds=1), estimate, _SETTLED, _MOST_ROUNDS) for each in starts]
    chosen = int(fits[-1].counts.log_evidence > fits[0].counts.log_evidence + _CLEARLY_BETTER)
    return fits[chosen], starts[chosen]


def _sorted_into_kinds(chances: Floats, votes: Floats, items: slice) -> Floats:
    """A first guess, as (items, labels, kinds): the more of an item's votes a label has, the later its kind."""
    support = (votes[items] + 0.5) / (np.einsum("il->i", votes[items])[:, None] + 1)
    kinds = (math.comb(KINDS - 1, k) * support**k * (1 - support) ** (KINDS - 1 - k) for k in range(KINDS))
    return np.stack([chances[items] * share for share in kinds], axis=2)


def _estimate(given: Given, counts: Counts) -> Model:
    """Whether a source is right depends on the kind of item. What it says when it is wrong does not."""
    labels, said = len(counts.items), counts.said
    accuracy = _accuracies(np.einsum("sttk->stk", said), np.einsum("sltk->stk", said))
    likelihoods = _mistakes(np.einsum("sltk->slt", said))[..., None] * (1 - accuracy)[:, None]
    np.einsum("sttk->stk", likelihoods)[:] = accuracy
    for source in np.flatnonzero(~np.isnan(given.reliability)):
        likelihoods[source] = even_confusion(given.reliability[source], labels)[..., None]
    return Model(
        likelihoods, (counts.items + 1) / (counts.items.sum() + labels) if given.prior is None else given.prior
    )


def _accuracies(right: Floats, met: Floats) -> Floats:
    """As (sources, true, kinds). A kind borrows from its label, a label from its source, and that from the crowd."""
    overall = pooled_accuracy(np.einsum("stk->s", right), np.einsum("stk->s", met))[:, None]
    by_label = (np.einsum("stk->st", right) + BORROWED * overall) / (np.einsum("stk->st", met) + BORROWED)
    return by_label[..., None] if right.shape[2] == 1 else (right + BORROWED * by_label[..., None]) / (met + BORROWED)


def _mistakes(said: Floats) -> Floats:
    """P(said | true, wrong) as (sources, said, true). It borrows from the crowd's mistakes and the source's habits.

    A mistake that was seen only once is not counted, or an item's answers would vouch for themselves.
    """
    elsewhere = 1 - np.eye(said.shape[1])
    wrong = said * elsewhere
    common = _over_said(np.maximum(wrong.sum(axis=0), 1) * elsewhere)
    habits = (np.einsum("slt->sl", wrong) + 2) / (np.einsum("slt->st", wrong) @ common.T + 2)
    return _over_said(np.maximum(wrong - 1, 0) + BORROWED * _over_said(common * habits[..., None]))


def _over_said(weights: Floats) -> Floats:
    return weights / np.einsum("...lt->...t", weights)[..., None, :]
