"""The default model of a crowd: a pooled confusion matrix for each source, and items that are not all alike.

Where errors are independent this is Dawid and Skene's model with a hierarchical prior. Where they are not, each label
has several equally common kinds of item, and a source has its own accuracy on each. An error that sources share is then
put down to the kind of the item, and is not taken for the truth.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from priorly.aliases import Floats
from priorly.fusion.answers import Answers
from priorly.fusion.chances import DenseChances
from priorly.fusion.coding import summed
from priorly.fusion.given import Given
from priorly.fusion.kin import Kin, voices, worth
from priorly.fusion.pooling import estimate, free_parameters
from priorly.fusion.rounds import Fitted, Guess, Model, Rounds
from priorly.fusion.scoring import accuracies, effective_trials
from priorly.fusion.verdict import ASSUMED, MOST_CORRELATION, Verdict

KINDS = 4
_MOST_ROUNDS, _SETTLED = 200, 1e-5
_KINDS_SETTLED = 5e-4
_CLEARLY_BETTER = 3.0  # in log evidence
_SIGNIFICANT = 2.5  # standard errors
# A fit takes most of a shared error for the truth. In simulated crowds with items of varied difficulty, the correlation
# that calibrates the posterior is about six times that which the fit leaves in its residuals.
_HIDDEN = 6.0


def learn_crowd(answers: Answers, given: Given, rng: np.random.Generator) -> Verdict:
    kin = Kin(answers, given.family)
    rounds = Rounds(answers, given, kin.delegates(rng))
    fitted, start = _independent_fit(rounds)
    shrinkage = _shrinkage(rounds, fitted)
    if correlation := _error_correlation(rounds, fitted.model):
        counts = rounds.begin(partial(_sorted_into_kinds, rounds, start), KINDS)
        fitted = rounds.climb(counts, partial(estimate, given), _KINDS_SETTLED, _MOST_ROUNDS)
    model = fitted.model
    confusions = np.einsum("sltk->stl", model.likelihoods) / model.likelihoods.shape[3]
    weights = kin.for_labels(np.einsum("stt->st", confusions) @ model.prevalence)
    accuracy, trials = _scores(rounds, model, weights if kin else None)
    chances = _discounted(rounds, model, weights, shrinkage, correlation)
    return Verdict(chances, accuracy, trials, confusions.__getitem__, fitted.converged, correlation)


def _scores(rounds: Rounds, model: Model, with_families: Floats | None) -> tuple[Floats, Floats]:
    """Each source's accuracy, and the trials behind it. Only the answers that the fit took count as trials."""
    answers, stated = rounds.answers, rounds.given.reliability
    right = rounds.chances(model).of_answers(answers)
    overall = right if with_families is None else rounds.chances(model, with_families).of_answers(answers)
    accuracy = accuracies(answers, overall, stated)
    return accuracy, effective_trials(answers, right, accuracy, rounds.weights, stated)


def _discounted(rounds: Rounds, model: Model, weights: Floats, shrinkage: float, correlation: float) -> DenseChances:
    """The posterior, less the confidence that comes of fitting, and of errors that too many share for a fit to see."""
    answers, given = rounds.answers, rounds.given
    discounts = np.where(np.isnan(given.reliability), shrinkage, 1)[answers.source]
    discounts *= weights
    if correlation:
        discounts *= worth(answers.by_item(weights), correlation)[answers.item]
    prevalence = model.prevalence**shrinkage if given.prior is None else given.prior
    return rounds.chances(replace(model, prevalence=prevalence), discounts)


def _shrinkage(rounds: Rounds, fitted: Fitted) -> float:
    """The share of a fit's gain in evidence that is not owed to its free parameters, and so will hold."""
    said, known = np.einsum("sltk->sl", fitted.counts.said), rounds.given.known
    shares = np.divide(said, said.sum(axis=1, keepdims=True), out=np.ones_like(said), where=said > 0)
    guessing = (said * np.log(shares)).sum() + np.log(fitted.model.prevalence[known[known >= 0]]).sum()
    gain, free = 2 * (fitted.counts.log_evidence - guessing), free_parameters(fitted.counts)
    return max(gain, free) / (max(gain, free) + free)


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


def _independent_fit(rounds: Rounds) -> tuple[Fitted, Guess]:
    """The fit with one kind of item, and the chances that it started from.

    It starts from the vote shares, unless what is known shows the crowd to be mostly wrong.
    """
    given, step = rounds.given, partial(estimate, rounds.given)
    lone = (1 / ASSUMED - 1) / rounds.answers.labels  # a lone answer is no proof of itself
    starts: list[Guess] = [partial(rounds.shares, lone=lone)]
    if (given.known >= 0).any() or not np.isnan(given.reliability).all():
        counts = rounds.begin(lambda items: rounds.shares(items) * (given.known[items, None] >= 0), kinds=1)
        starts.append(rounds.chances(step(counts)).matrix.__getitem__)
    fits = [rounds.climb(rounds.begin(start, kinds=1), step, _SETTLED, _MOST_ROUNDS) for start in starts]
    chosen = int(fits[-1].counts.log_evidence > fits[0].counts.log_evidence + _CLEARLY_BETTER)
    return fits[chosen], starts[chosen]


def _sorted_into_kinds(rounds: Rounds, start: Guess, items: slice) -> Floats:
    """A first guess, as (items, labels, kinds): the more of an item's votes a label has, the later its kind."""
    votes, chances = rounds.votes(items), start(items)
    support = (votes + 0.5) / (np.einsum("il->i", votes)[:, None] + 1)
    shares = (math.comb(KINDS - 1, k) * support**k * (1 - support) ** (KINDS - 1 - k) for k in range(KINDS))
    return np.stack([chances * share for share in shares], axis=2)
