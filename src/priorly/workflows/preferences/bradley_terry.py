"""The Bradley-Terry model, with Davidson's ties and a lean of each judge to the first position.

    d = strength[first] - strength[second] + lean + own[judge],    own[judge] ~ Normal(0, τ²)
    P(first wins) : P(tie) : P(second wins) = exp(d / 2) : exp(η) : exp(-d / 2)

So d is the log odds that the first wins, given that one does. The log likelihood is concave. Among many items or
judges its information is sparse, and Newton's steps are found by conjugate gradients.
Davidson (1970), On Extending the Bradley-Terry Model to Accommodate Ties in Paired Comparison Experiments.
Davidson and Beaver (1977), On Extending the Bradley-Terry Model to Incorporate Within-Pair Order Effects.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from priorly.aliases import Floats, Indices
from priorly.fitting.newton import THOROUGH, Optimum, maximise
from priorly.frames.grouping import factorize
from priorly.workflows.preferences.comparisons import FIRST, SECOND, TIE, Cells, Comparisons, whole_runs
from priorly.workflows.preferences.information import Information, quadratic_forms

_PRIOR_SD = 2.5  # in log odds: of the lean, and of strengths that would otherwise be infinite
_TIE_PRIOR_SD = 10.0
_LEAST_INFORMATION = 1.25  # of a pair whose fit is judged: that of five even comparisons
_MISFIT_PVALUE, _MISFIT_RATIO = 1e-3, 2.0


class Strengths(NamedTuple):
    mean: Floats  # (items,): they sum to 0
    cov: Floats  # (items, items)
    lean: Floats  # (judges,): NaN if it was not estimated
    lean_sd: Floats
    design_effect: float  # by which the questions multiplied `cov`
    misfit: tuple[int, int] | None  # the pair that fits worst, if the pairs plainly do not fit one order
    converged: bool


class _Likelihood:
    """The log posterior of the vector (strengths, lean, η, own), under independent normal priors about 0."""

    def __init__(self, comparisons: Comparisons, leaning: bool, judges: int, separated: bool) -> None:
        pairs, items = comparisons.pairs, len(comparisons.items)
        self.cells, self.leaning, self.judges = comparisons.cells if judges else pairs, leaning, judges
        self.lean, self.tie, self.own = items, items + 1, slice(items + 2, None)  # places in the vector
        self.tie_offset = 0.0 if pairs.counts[TIE].any() else -np.inf
        self.precision = np.zeros(items + 2 + judges)
        self.precision[[self.lean, self.tie]] = _PRIOR_SD**-2, _TIE_PRIOR_SD**-2
        if separated:
            self.precision[:items] = _PRIOR_SD**-2
        else:  # only differences are determined, so this fixes the origin and nothing else
            self.precision[np.bincount(pairs.first, pairs.counts.sum(axis=0)).argmax()] = 1.0

    def log_chances(self, x: Floats, cells: Cells) -> Floats:
        """Of each outcome in each cell, as (outcomes, cells)."""
        d = x.take(cells.first) - x.take(cells.second) + x[self.lean]
        if self.judges:
            d += x[self.own].take(cells.judge)
        logs = np.array([d / 2, np.full_like(d, x[self.tie] + self.tie_offset), -d / 2])
        logs -= logs.max(axis=0)
        logs -= np.log(np.exp(logs).sum(axis=0))
        return logs

    def log_posterior(self, x: Floats) -> float:
        possible = [FIRST, SECOND] if self.tie_offset else slice(None)
        terms = (
            np.vdot(some.counts[possible], self.log_chances(x, some)[possible]) for _, some in self.cells.in_pieces()
        )
        return float(sum(terms) - self.precision @ x**2 / 2)

    def by_difference(self, x: Floats, cells: Cells) -> Iterator[tuple[Cells, Floats, Floats]]:
        """Some cells at a time, with their scores and information for d."""
        for _, some in cells.in_pieces():
            yield some, *_score_and_information(some.counts, np.exp(self.log_chances(x, some)))

    def derivatives(self, x: Floats) -> tuple[Floats, Any]:
        """The gradient, and the `Information`."""
        gradient, diagonal, border = -self.precision * x, self.precision.copy(), np.zeros((2, len(x)))
        weights = np.empty(len(self.cells.first))
        for part, some in self.cells.in_pieces():
            chances = np.exp(self.log_chances(x, some))
            score, weights[part] = _score_and_information(some.counts, chances)
            ties = some.counts.sum(axis=0) * chances[TIE]
            self._add_by_unknown(gradient, some, score)
            self._add_by_unknown(diagonal, some, weights[part], at_second=1)
            self._add_by_unknown(border[0], some, weights[part] * self.leaning)
            self._add_by_unknown(border[1], some, ties * (chances[SECOND] - chances[FIRST]) / 2)
            gradient[self.tie] += some.counts[TIE].sum() - ties.sum()
            diagonal[self.tie] += ties @ (1 - chances[TIE])
        border[0, self.lean] = 0.0
        return gradient, Information(self.cells, weights, diagonal, border, items=self.lean)

    def _add_by_unknown(self, sums: Floats, cells: Cells, values: Floats, at_second: int = -1) -> None:
        """Add each cell's value to the sum of each unknown in its d."""
        np.add.at(sums, cells.first, values)
        np.add.at(sums, cells.second, at_second * values)
        if self.leaning:
            sums[self.lean] += values.sum()
        if self.judges:
            np.add.at(sums[self.own], cells.judge, values)

    def maximum(self, start: Floats) -> Optimum:
        def step(gradient: Floats, information: Any) -> Floats:
            return information.solve(gradient)

        return maximise(partial(map, self.log_posterior), start, self.derivatives, THOROUGH, solve=step)


def _score_and_information(counts: Floats, chances: Floats) -> tuple[Floats, Floats]:
    """Each cell's for its d: a first win scores 1/2, a tie 0 and a second win -1/2."""
    expected, totals = (chances[FIRST] - chances[SECOND]) / 2, counts.sum(axis=0)
    score = (counts[FIRST] - counts[SECOND]) / 2 - totals * expected
    return score, totals * ((1 - chances[TIE]) / 4 - expected**2)


def fit_strengths(comparisons: Comparisons, leaning: bool, separated: bool) -> Strengths:
    """`leaning` says whether to estimate leans, and `separated` whether the strengths need their prior."""
    items, judges = len(comparisons.items), len(comparisons.judges or [None])
    likelihood = _Likelihood(comparisons, leaning, 0, separated)
    optimum = likelihood.maximum(np.zeros(items + 2))
    if leaning and judges > 1:
        variance = _variance_of_leans(likelihood, optimum.position, comparisons.cells)
        likelihood = _Likelihood(comparisons, leaning, judges, separated)
        likelihood.precision[likelihood.own] = 1 / variance
        optimum = likelihood.maximum(np.append(optimum.position, np.zeros(judges)))

    x = optimum.position
    information: Any = optimum.information
    cov, lean_variance = information.covariance()
    lean = x[likelihood.lean] + (x[likelihood.own] if len(x) > items + 2 else np.zeros(judges))
    lean_sd = np.sqrt(lean_variance) + np.zeros(judges)
    if not leaning:
        lean[:] = lean_sd[:] = np.nan
    cov = cov[:items, :items]
    cov -= cov.mean(axis=0)
    cov -= cov.mean(axis=1, keepdims=True)

    design_effect = _design_effect(comparisons, likelihood, x, cov)
    cov *= design_effect
    if judges == 1:
        lean_sd *= np.sqrt(design_effect)
    misfit = _misfit(comparisons, likelihood, x, design_effect)
    return Strengths(x[:items] - x[:items].mean(), cov, lean, lean_sd, design_effect, misfit, optimum.converged)


def _variance_of_leans(common: _Likelihood, x: Floats, cells: Cells) -> float:
    """τ², by the method of moments, from each judge's score g and information h under one `common` lean.

        τ² = max(0, (Σ g² / h - (judges - 1)) / (Σ h - Σ h² / Σ h)) + 1 / judges

    The last term keeps a few judges, of whose variance little is known, from being pooled.
    DerSimonian and Laird (1986), Meta-Analysis in Clinical Trials.
    """
    g, h = np.zeros((2, cells.judge[-1] + 1))
    for some, score, weights in common.by_difference(x, cells):
        np.add.at(g, some.judge, score)
        np.add.at(h, some.judge, weights)
    excess = (g**2 / h).sum() - (len(h) - 1)
    return float(max(excess, 0) / (h.sum() - h @ h / h.sum()) + 1 / len(h))


def _design_effect(comparisons: Comparisons, likelihood: _Likelihood, x: Floats, cov: Floats) -> float:
    """How many times the variance grows because comparisons on one question are alike: at least 1.

        Q / (Q - 1) Σ s C s' over the Q questions  /  Σ s C s' over single comparisons

    where s is the score for the strengths. Rao and Scott (1981), The Analysis of Categorical Data from Complex Sample
    Surveys.
    """
    if comparisons.question is None:
        return 1.0
    cov = np.ascontiguousarray(cov)
    order, apart, together = comparisons.question.argsort(), 0.0, 0.0
    questions = comparisons.question[order]
    for part in whole_runs(questions):
        some, question = comparisons.as_cells(order[part]), questions[part] - questions[part.start]
        first, second = some.first, some.second
        score, _ = _score_and_information(some.counts, np.exp(likelihood.log_chances(x, some)))
        apart += float(score**2 @ (cov[first, first] + cov[second, second] - 2 * cov[first, second]))
        entries = np.append(score, -score), (np.tile(question, 2), np.append(first, second))
        together += quadratic_forms(sparse.csr_array(entries, shape=(question[-1] + 1, len(cov))), cov).sum()
    together *= 1 + 1 / questions[-1]
    return max(1.0, float(together / apart)) if apart else 1.0


def _misfit(
    comparisons: Comparisons, likelihood: _Likelihood, x: Floats, design_effect: float
) -> tuple[int, int] | None:
    """The pair that fits worst, if Pearson's χ² over the pairs that often met is large, and not by chance."""
    items = len(comparisons.items)

    def unordered(cells: Cells) -> Indices:
        return np.minimum(cells.first, cells.second) * items + np.maximum(cells.first, cells.second)

    pairs = factorize(unordered(comparisons.pairs))[0]
    scores, information = np.zeros((2, len(pairs)))
    for some, score, weights in likelihood.by_difference(x, likelihood.cells):
        pair = pairs.searchsorted(unordered(some))
        np.add.at(scores, pair, score * np.sign(some.second - some.first))
        np.add.at(information, pair, weights)
    judged = information >= _LEAST_INFORMATION
    freedom = judged.sum() * (1 - (items - 1) / len(pairs))
    terms = scores[judged] ** 2 / information[judged]
    statistic = terms.sum() / design_effect
    if freedom and statistic > _MISFIT_RATIO * freedom and chdtrc(freedom, statistic) < _MISFIT_PVALUE:
        return divmod(int(pairs[judged][terms.argmax()]), items)
    return None
