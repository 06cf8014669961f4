"""The default model of labels: Dawid-Skene with hierarchical priors, and subtypes of item where errors are correlated.

The model, the E step and the letters are those of `dawid_skene.py`. Arrays are indexed by source (s), label said (l),
true label (t) and subtype (k), in that order. There are three departures from plain Dawid-Skene.

1. The M step shrinks each confusion matrix toward what the whole crowd suggests, by pseudocounts.
2. If the sources err on the same items more than chance allows, each label gets several subtypes, and a source has its
   own accuracy on each. A shared error is then put down to the item. Subtypes are the device of Li, Rubinstein and Cohn
   (2019), Exploiting Worker Correlation for Label Aggregation in Crowdsourcing, whose fit is variational.
3. The final posterior is tempered, for the parameters that were fitted and for the correlation that is left.

The priors and the tempering are this library's own, and their constants were chosen on simulated and public crowds.
"""

import math
from functools import partial

import numpy as np

from priorly.aliases import Floats, Mask
from priorly.fusion.answers import Answers, group_sum
from priorly.fusion.correlated_sources import MOST_CORRELATION, CorrelatedSources, cluster_codes, design_effect
from priorly.fusion.dawid_skene import CrowdEM, CrowdParameters, EMFit, ExpectedCounts, InitialPosterior
from priorly.fusion.encoding import Knowledge
from priorly.fusion.label_estimate import (
    PRIOR_ACCURACY,
    PSEUDOCOUNT,
    WITHHELD_ITERATIONS,
    DensePosterior,
    LabelEstimate,
    effective_trials,
    shrunk_accuracy,
)
from priorly.fusion.shared_errors import residual_correlations

SUBTYPES = 4
_MOST_ITERATIONS = 200
_TOLERANCE, _SUBTYPE_TOLERANCE = 1e-5, 5e-4  # of the log evidence, for each item
_CLEARLY_BETTER = 3.0  # in log evidence
_CLEAR_GAIN = 2.0  # standard errors, in known answers that are predicted
_LABEL_PSEUDOCOUNT = 2.0  # for a source's use of each label
_LEAST_ERROR_RATE = 0.02  # of a prior: a clean record would otherwise count at every level, and seem infallible
_OUTVOTED = 2.0  # times as many answers for another label
_SIGNIFICANT = 2.5  # standard errors
_SAMPLED_ANSWERS = 100_000
# A fit takes most of a shared error for the truth. In simulated crowds with items of varied difficulty, the correlation
# that calibrates the posterior is about six times that which the fit leaves in its residuals.
_CORRELATION_SCALE = 6.0


def fit_hierarchical(answers: Answers, given: Knowledge, rng: np.random.Generator) -> LabelEstimate:
    correlated = CorrelatedSources(answers, given.family)
    em = CrowdEM(answers, given, correlated.subsample_weights(rng))
    fit, start = _fit_without_subtypes(em)
    independent = fit.parameters
    exponent = _tempering_exponent(fit, given)
    correlation = _error_correlation(em, independent)
    if correlation:
        counts = em.initial_counts(partial(_split_into_subtypes, em, start), SUBTYPES)
        fit = em.iterate(counts, partial(_m_step, given), _SUBTYPE_TOLERANCE, _MOST_ITERATIONS)
        del counts
    parameters = fit.parameters
    confusions = np.einsum("sltk->stl", parameters.confusions) / parameters.confusions.shape[3]
    weights = correlated.label_weights(np.einsum("stt->st", confusions) @ parameters.prevalence)
    accuracy, trials = _accuracy_and_trials(em, parameters, weights if correlated else None)

    def tempered(em: CrowdEM, parameters: CrowdParameters) -> DensePosterior:
        """Each answer's likelihood is raised to a power of at most 1. A stated reliability was not fitted."""
        powers = np.where(np.isnan(given.reliability), exponent, 1)[answers.source]
        powers *= weights
        if correlation:
            powers *= (1 / design_effect(answers.by_item(weights), correlation))[answers.item]
        prevalence = parameters.prevalence**exponent if given.prior is None else given.prior
        return em.posterior(parameters._replace(prevalence=prevalence), powers)

    def withheld() -> DensePosterior:
        blind = em.without_known_answers()
        refit = blind.iterate(fit.statistics, partial(_m_step, given), 0, WITHHELD_ITERATIONS)
        return tempered(blind, refit.parameters)

    def residuals() -> tuple[Floats, Floats]:
        by_label = np.einsum("sttk->st", independent.confusions)
        return residual_correlations(answers, em.weights, given.family, by_label, em.posterior(independent).matrix)

    posterior = tempered(em, parameters)
    confusion = confusions.__getitem__
    return LabelEstimate(posterior, accuracy, trials, confusion, fit.converged, correlation, withheld, residuals)


def _fit_without_subtypes(em: CrowdEM) -> tuple[EMFit, InitialPosterior]:
    """The fit with one subtype, and the posterior that it started from.

    It starts from the vote shares. A second start, from the known items and stated reliabilities alone, wins if its
    evidence is clearly higher, as it is when the crowd is mostly wrong. Where the model is wrong, a maximum with the
    labels mixed up can be higher too, so without a stated reliability the known answers themselves must favour it.
    """
    known, m_step = em.given.known >= 0, partial(_m_step, em.given)
    smoothing = (1 / PRIOR_ACCURACY - 1) / em.answers.labels  # a lone answer is no proof of itself
    starts: list[InitialPosterior] = [partial(em.vote_shares, smoothing=smoothing)]
    if known.any() or not np.isnan(em.given.reliability).all():
        counts = em.initial_counts(lambda items: em.vote_shares(items) * known[items, None])
        starts.append(em.posterior(m_step(counts)).matrix.__getitem__)
    fits = [em.iterate(em.initial_counts(start), m_step, _TOLERANCE, _MOST_ITERATIONS) for start in starts]
    overturned = fits[-1].log_likelihood > fits[0].log_likelihood + _CLEARLY_BETTER
    if overturned and np.isnan(em.given.reliability).all():
        overturned = _predicts_better(em, fits[-1].parameters, fits[0].parameters)
    chosen = -1 if overturned else 0
    return fits[chosen], starts[chosen]


def _predicts_better(em: CrowdEM, rival: CrowdParameters, incumbent: CrowdParameters) -> bool:
    """McNemar's test on the known items, predicted as if unknown. An item counts by the probability of its truth."""
    known, blind = np.flatnonzero(em.given.known >= 0), em.without_known_answers()
    hits = [blind.posterior(each).matrix[known, em.given.known[known]] for each in (rival, incumbent)]
    gains = hits[0] - hits[1]
    return bool(gains.sum() > _CLEAR_GAIN * np.sqrt(np.abs(gains).sum()))


def _split_into_subtypes(em: CrowdEM, start: InitialPosterior, items: slice) -> Floats:
    """A first T, in which a label's subtype is binomial in its share of the item's votes: easy items come last."""
    votes, posterior = em.votes(items), start(items)
    support = (votes + 0.5) / (np.einsum("il->i", votes)[:, None] + 1)
    shares = (math.comb(SUBTYPES - 1, k) * support**k * (1 - support) ** (SUBTYPES - 1 - k) for k in range(SUBTYPES))
    return np.stack([posterior * share for share in shares], axis=2)


def _m_step(given: Knowledge, counts: ExpectedCounts) -> CrowdParameters:
    """Whether a source is right depends on the subtype. What it says when it is wrong does not.

    C[s, t, t, k] = accuracy[s, t, k],     C[s, l, t, k] = (1 - accuracy[s, t, k]) mistakes[s, l, t]
    """
    by_subtype = counts.said * _not_label_switched(counts.said) if counts.said.shape[3] > 1 else counts.said
    said = np.einsum("sltk->slt", by_subtype)
    prior_mean = _prior_confusions(said)
    accuracy = _subtype_accuracies(by_subtype, np.einsum("stt->st", prior_mean))
    mistakes = _mistakes(said, prior_mean)
    stated = ~np.isnan(given.reliability)
    accuracy[stated] = given.reliability[stated, None, None]
    mistakes[stated] = 1 / (len(counts.items) - 1)
    confusions = mistakes[..., None] * (1 - accuracy)[:, None]
    np.einsum("sttk->stk", confusions)[:] = accuracy
    return CrowdParameters(confusions, _prevalence(said, counts.items) if given.prior is None else given.prior)


def _not_label_switched(said: Floats) -> Mask:
    """As (true, subtypes): false for a subtype that has drifted onto another label's items, and must start afresh.

    The evidence cannot object to such a switch. It shows in answers that favour another label and fit that label best.
    """
    pooled = said.sum(axis=0)
    log_likelihoods = np.einsum("ltk,lo->otk", pooled, np.log(_normalised(pooled.sum(axis=2) + 1)))
    fits_its_own_best = log_likelihoods.argmax(axis=0) == np.arange(len(pooled))[:, None]
    return fits_its_own_best | (_OUTVOTED * np.einsum("ttk->tk", pooled) >= pooled.max(axis=0))


def _prior_confusions(said: Floats) -> Floats:
    """The prior mean of C: the crowd's mistakes, at each source's overall accuracy, tilted to the labels it favours."""
    right = np.eye(said.shape[1])
    totals = np.einsum("slt->st", said)
    accuracy = shrunk_accuracy(np.einsum("stt->s", said), np.einsum("st->s", totals))[:, None, None]
    untilted = accuracy * right + (1 - accuracy) * _normalised(np.maximum(said.sum(axis=0), 1) * (1 - right))
    used, expected = np.einsum("slt->sl", said), np.einsum("slt,st->sl", untilted, totals)
    return _normalised(untilted * ((used + _LABEL_PSEUDOCOUNT) / (expected + _LABEL_PSEUDOCOUNT))[..., None])


def _subtype_accuracies(said: Floats, prior_mean: Floats) -> Floats:
    """Beta posterior means, as (sources, true, subtypes). A subtype shrinks to its label, and that to `prior_mean`."""
    right, totals = np.einsum("sttk->stk", said), np.einsum("sltk->stk", said)
    prior_mean = np.clip(prior_mean, _LEAST_ERROR_RATE / (said.shape[1] - 1), 1 - _LEAST_ERROR_RATE)
    by_label = (np.einsum("stk->st", right) + PSEUDOCOUNT * prior_mean) / (np.einsum("stk->st", totals) + PSEUDOCOUNT)
    if said.shape[3] == 1:
        return by_label[..., None]
    return (right + PSEUDOCOUNT * by_label[..., None]) / (totals + PSEUDOCOUNT)


def _mistakes(said: Floats, prior_mean: Floats) -> Floats:
    """P(said | true, wrong), under a Dirichlet prior. Counts lose one, or a single answer would vouch for itself."""
    wrong = 1 - np.eye(said.shape[1])
    pseudocounts = _LABEL_PSEUDOCOUNT * (len(wrong) - 1) * _normalised(prior_mean * wrong)
    return _normalised(np.maximum(said - 1, 0) * wrong + pseudocounts)


def _prevalence(said: Floats, items: Floats) -> Floats:
    """The posterior mean of p, under a Dirichlet prior of one item for each label and one for each source.

    The sources' items follow the vote shares. A label that takes every item makes all who favour it look accurate, and
    the more sources there are, the harder their priors pull that way.
    """
    votes = np.einsum("slt->l", said) + 1e-9
    weights = items + 1 + len(said) * votes / votes.sum()
    return weights / weights.sum()


def _normalised(weights: Floats) -> Floats:
    """Weights (..., said, true) as probabilities of what is said."""
    return weights / np.einsum("...lt->...t", weights)[..., None, :]


def _accuracy_and_trials(em: CrowdEM, parameters: CrowdParameters, weights: Floats | None) -> tuple[Floats, Floats]:
    """Each source's accuracy, under `weights` if there are families, and the trials that the fit's subsample gives."""
    answers, stated = em.answers, em.given.reliability
    right = em.posterior(parameters).of_answers(answers)
    overall = right if weights is None else em.posterior(parameters, weights).of_answers(answers)
    accuracy = np.where(np.isnan(stated), shrunk_accuracy(answers.by_source(overall), answers.per_source), stated)
    return accuracy, effective_trials(answers, right, accuracy, em.weights, stated)


def _tempering_exponent(fit: EMFit, given: Knowledge) -> float:
    """G / (G + d), and at least a half: the share of the fit's gain that is not owed to overfitting.

    G is the likelihood-ratio statistic against sources whose answers ignore the item. d is the effective number of
    parameters, which counts each by the weight that the data have in it beside the prior.
    """
    counts, labels = fit.statistics.said, len(fit.statistics.items)
    said = np.einsum("sltk->sl", counts)
    shares = np.divide(said, said.sum(axis=1, keepdims=True), out=np.ones_like(said), where=said > 0)
    null = (said * np.log(shares)).sum() + np.log(fit.parameters.prevalence[given.known[given.known >= 0]]).sum()
    totals = np.einsum("sltk->st", counts)
    wrong = totals - np.einsum("sttk->st", counts)
    freedom = (totals / (totals + PSEUDOCOUNT)).sum()
    freedom += (labels - 2) * (wrong / (wrong + _LABEL_PSEUDOCOUNT * (labels - 1))).sum()
    gain = max(2 * (fit.log_likelihood - null), freedom)
    return gain / (gain + freedom)


def _error_correlation(em: CrowdEM, parameters: CrowdParameters) -> float:
    """The intraclass correlation of errors on one item, scaled up, or 0 if it is not significant.

    Under each true label, an answer's residual is whether it is right, less its source's accuracy. The products of two
    sources' residuals are summed, weighted by the posterior, and divided by the like sum of products of their sds.
    """
    places = em.answers.systematic_sample(_SAMPLED_ANSWERS)
    sample, items, sources = em.answers.subsample(places[em.weights[places] > 0])
    posterior = em.posterior(parameters).matrix[items]
    cluster = cluster_codes(sample.item, sample.source)  # a source that repeats itself is no evidence
    item = np.zeros(cluster.max(initial=-1) + 1, np.int64)
    item[cluster] = sample.item

    def pair_products(values: Floats) -> Floats:
        each = group_sum(cluster, values)
        return group_sum(item, each) ** 2 - group_sum(item, each**2)

    products, scales = np.zeros((2, sample.items))
    for label, accuracy in enumerate(np.einsum("sttk->ts", parameters.confusions)):
        expected = accuracy[sources][sample.source]
        products += posterior[:, label] * pair_products((sample.said == label) - expected)
        scales += posterior[:, label] * pair_products(np.sqrt(expected * (1 - expected)))
    if products.sum() <= _SIGNIFICANT * np.sqrt(products @ products) or scales.sum() <= 0:
        return 0.0
    return min(_CORRELATION_SCALE * float(products.sum() / scales.sum()), MOST_CORRELATION)
