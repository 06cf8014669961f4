"""Errors that allow each group of runs its own variance: Welch's test, for any term of any design.

The coefficients are b = A y. A group g has the residual degrees of freedom f[g] = Σ (1 - h) over its rows' leverages h,
and the variance s²[g] = Σ e² / f[g] over their residuals e. For combinations L, and G the inverse of X'X,

    V = A diag(s²) A',       M = (L'G L)⁻¹ L'V L,       F = (L'b)' (L'G L)⁻¹ (L'b) / tr M

F is referred to (tr M)² / tr M² degrees of freedom, over Satterthwaite's for the groups' parts of tr M. For two groups
that is Welch's t test. It is the approximation of Brunner, Dette and Munk (1997), Box-type approximations in
nonparametric factorial designs, JASA 92.

Two runs often agree by chance. Satterthwaite's formula would then drop their group's one degree of freedom for the many
of the others, just when the error is understated. So in that formula such a group has at least the pooled variance.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from priorly.aliases import Floats, Indices, Mask
from priorly.experiments.estimates import Estimates, LeastSquares, satterthwaite
from priorly.experiments.regression import WithinRegression, f_test
from priorly.experiments.replicates import add_by_code
from priorly.experiments.terms import CodedFactor
from priorly.statistics.codes import crossed, totals
from priorly.statistics.ranks import quantile_bins
from priorly.summary import listed

_PLAINLY_UNEQUAL = 0.01  # the p-value of Bartlett's test
# Bartlett's test misses a small group's variance, which matters most. So the pooled error must also be near Welch's.
_TOLERATED_RATIO = 1.1
# Two runs have 1 degree of freedom and three have 2, less their share in other terms.
_LEAST_DOF, _DOF_OF_THREE_RUNS = 0.5, 1.5
_SLOPE_BINS, _RUNS_IN_BIN = 5, 10  # the groups along a slope
_MOST_WORK, _SLIGHT_LEVERAGE = 1e8, 0.02  # multiplications for the leverages, and a mean one that makes them needless
_TIES = 0.01  # of the pooled variance: the least in Bartlett's test, and for two runs, since readings may be equal


@dataclass(frozen=True)
class _Groups:
    names: list[str]  # the factors whose levels make the groups
    of_set: Indices  # the group of each set of replicates
    variances: Floats
    dof: Floats
    has_own: Mask  # whether a group has runs enough for its own variance. The others have the pooled one.

    def bartlett_pvalue(self) -> float:
        """Bartlett's test that the variances are equal."""
        from scipy.special import chdtrc

        variances, dof = self.variances[self.has_own], self.dof[self.has_own]
        total, freedom = dof.sum(), len(dof) - 1
        pooled = variances @ dof / total
        statistic = -dof @ np.log(np.maximum(variances / pooled, _TIES)) if pooled else 0
        correction = 1 + ((1 / dof).sum() - 1 / total) / (3 * freedom)
        return float(chdtrc(freedom, max(statistic, 0) / correction))


class UnequalSpreads(Estimates):
    """Least squares, with a variance for each group."""

    def __init__(self, fit: LeastSquares, groups: _Groups) -> None:
        self._regression, self._groups, self._unscaled_cov = fit.regression, groups, fit.unscaled_cov
        least, most = fit.unit * np.sqrt([groups.variances.min(), groups.variances.max()])
        fact = "errors", f"Welch's, since the noise sd goes from {least:.3g} to {most:.3g} with {listed(groups.names)}"
        floors = np.where(groups.dof < _DOF_OF_THREE_RUNS, fit.variance, 0)
        self._floored_variances = np.maximum(groups.variances, floors)
        cov = np.zeros_like(fit.unscaled_cov)
        for _, influence, variances in self._pieces(groups.variances):
            cov += (influence * variances) @ influence.T
        super().__init__(fit.coefficients, cov, fit.regression.dof, (fact,))

    def _pieces(self, of_group: Floats) -> Iterator[tuple[Indices, Floats, Floats]]:
        """For some sets of replicates at a time: their groups, A, and the variance of each one's total."""
        for piece, columns in self._regression.pieces():
            groups = self._groups.of_set[piece]
            variances = self._regression.sets.sizes[piece] * of_group[groups]
            yield groups, self._regression.influence(columns), variances

    def _parts(self, combinations: Floats) -> Floats:
        """Each group's part in each combination's variance, for Satterthwaite's formula: (combinations, groups)."""
        parts = np.zeros((combinations.shape[1], len(self._groups.dof)))
        for groups, influence, variances in self._pieces(self._floored_variances):
            add_by_code(parts, groups, (combinations.T @ influence) ** 2 * variances)
        return parts

    def _whitened(self, combinations: Floats) -> Floats:
        """Combinations with the same span, for which L'G L = I."""
        root = np.linalg.cholesky(combinations.T @ self._unscaled_cov @ combinations)
        return np.linalg.solve(root, combinations.T).T

    def dof(self, combinations: Floats) -> float:
        return satterthwaite(self._parts(self._whitened(combinations)).sum(axis=0), self._groups.dof)

    def each_dof(self, combinations: Floats) -> Floats:
        return np.array([satterthwaite(parts, self._groups.dof) for parts in self._parts(combinations)])

    def pvalue(self, combinations: Floats, dof: float) -> float:
        whitened = self._whitened(combinations)
        values, cov = self.coefficients @ whitened, whitened.T @ self.cov @ whitened
        if not cov.trace() > 0:
            return np.nan
        freedom = cov.trace() ** 2 / (cov**2).sum()
        return f_test(float(values @ values) / cov.trace() * freedom, freedom, dof, dof)


def unequal_spreads(fit: LeastSquares, factors: Sequence[CodedFactor]) -> UnequalSpreads | None:
    """Welch's errors if the variances plainly differ, or if pooling them would change a main effect's error.

    The groups are the combinations of all the factors' levels if each has runs to spare, and otherwise the levels of
    the factor whose variances differ most. Failing those, they are the fifths of a slope, if both conditions hold.
    """
    by_levels, by_slopes = _groupings(fit, factors)
    if by_levels:
        pvalues = [groups.bartlett_pvalue() for groups in by_levels]
        is_crossed = len(by_levels[-1].names) > 1
        groups = by_levels[-1 if is_crossed else int(np.argmin(pvalues))]
        if min(pvalues) * len(pvalues) < _PLAINLY_UNEQUAL or _pooling_misleads(fit, groups, factors):
            return UnequalSpreads(fit, groups)
    if by_slopes:
        groups = min(by_slopes, key=_Groups.bartlett_pvalue)
        if groups.bartlett_pvalue() * len(by_slopes) < _PLAINLY_UNEQUAL and _pooling_misleads(fit, groups, factors):
            return UnequalSpreads(fit, groups)
    return None


def _groupings(fit: LeastSquares, factors: Sequence[CodedFactor]) -> tuple[list[_Groups], list[_Groups]]:
    """The groups of each factor and then of them all, and those of each slope, where there are runs enough."""
    regression, sets = fit.regression, fit.regression.sets
    by_levels = [([each.name], each.codes[sets.rows()]) for each in factors if each.line is None]
    if len(by_levels) > 1:
        by_levels.append(([name for (name,), _ in by_levels], reduce(crossed, (codes for _, codes in by_levels))))
    bins = min(_SLOPE_BINS, regression.dof // _RUNS_IN_BIN)
    slopes = [each for each in factors if each.half_range and bins > 1]
    by_slopes = [([each.name], quantile_bins(each.contrasts()[:, 0], bins)[each.codes[sets.rows()]]) for each in slopes]
    candidates: list[tuple[list[str], np.ndarray]] = [*by_levels, *by_slopes]
    by_set = sets.totals(fit.residuals**2)
    squares = [totals(codes, by_set) for _, codes in candidates]
    del by_set
    spare = _spare_dof(regression)
    found: tuple[list[_Groups], list[_Groups]] = [], []
    for place, (names, codes) in enumerate(candidates):
        dof = totals(codes, spare)
        has_own = (dof >= _LEAST_DOF) & (totals(codes, sets.sizes) > 1)
        if has_own.sum() > 1 and (len(names) == 1 or has_own.all()):
            dof[~has_own] = regression.dof
            variances = np.where(has_own, squares[place] / dof, fit.variance)
            variances = np.maximum(variances, np.where(dof < _DOF_OF_THREE_RUNS, _TIES * fit.variance, 0))
            found[place >= len(by_levels)].append(_Groups(names, codes, variances, dof, has_own))
    return found


def _spare_dof(regression: WithinRegression) -> Floats:
    """Each set's share of the residual degrees of freedom."""
    sizes, kept = regression.sets.sizes, regression.dof / regression.terms.runs
    if regression.terms.width**2 * len(sizes) > _MOST_WORK and kept > 1 - _SLIGHT_LEVERAGE:
        return sizes * kept
    spare = np.empty(len(sizes))
    for piece, columns in regression.pieces():
        spare[piece] = sizes[piece] * (1 - regression.leverages(piece, columns))
    return spare


def _pooling_misleads(fit: LeastSquares, groups: _Groups, factors: Sequence[CodedFactor]) -> bool:
    """Whether the pooled standard error of a main effect is far from Welch's. In a balanced design they are equal."""
    regression, terms = fit.regression, fit.regression.terms
    spans = [terms.spans[terms.names.index(factor.name)] for factor in factors]
    mains, inverse = np.r_[tuple(spans)], regression.gram_inverse.inverse
    own, pooled = np.zeros(terms.width), fit.variance * np.diagonal(inverse)
    for piece, columns in regression.pieces():
        variances = regression.sets.sizes[piece] * groups.variances[groups.of_set[piece]]
        own[mains] += (inverse[mains] @ columns) ** 2 @ variances
    sums = [(own[span].sum(), pooled[span].sum()) for span in spans if regression.gram_inverse.estimable(span).size]
    return any(max(pair) > _TOLERATED_RATIO**2 * min(pair) for pair in sums)
