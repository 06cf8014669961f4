"""Whether two columns of numbers or labels are independent, perhaps once others are held fixed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from priorly.aliases import Floats, Indices, Seed
from priorly.checks.autocorrelation import autocorrelation_concerns
from priorly.checks.verdicts import FEWEST, LEVEL, spelt_pvalue
from priorly.frames.arrays import generator
from priorly.frames.tables import ColumnSource, is_table, series_name
from priorly.frames.variables import Variable, complete_rows, read_column, read_variable
from priorly.statistics.codes import code_count, crossed, crosstab, narrow_ranks, totals
from priorly.statistics.contingency import Association, RandomTables, independence_test, stratified_test
from priorly.statistics.moments import spread_evenly
from priorly.statistics.partialling import spline_fit, standardised, stratify
from priorly.statistics.ranks import dense_ranks, midranks_within, quantile_bins
from priorly.summary import Summarised, Summary, counted

WANDERING = (
    "are autocorrelated, and such series often look linked when they are not, so the p-value is too small. Compare "
    "their changes from row to row, or rows further apart."
)
_PICTURED = 3000
_BINS_FROM_ROWS = {50_000: 128, 5000: 64, 0: 32}
_BINS, _MOST_LABELS = 9, 128  # of a number's ranks; past so many, labels share the rows of a table
_FEW_VALUES = 5  # a number with no more values than this is held exactly
_MOST_REGIONS, _MOST_TABLE_CELLS, _MOST_MARGIN_CELLS = 512, 2**16, 2_000_000
_SCORED_LABELS = 8  # the commonest, from which a propensity score is made


@dataclass(frozen=True, repr=False, eq=False)
class IndependenceCheck(Summarised):
    """The evidence that two columns are related.

    `check_independence` makes it.

    Attributes
    ----------
    pvalue : float
        The chance of so plain a link between independent columns.
    strength : float
        From 0 to 1: the distance correlation of the ranks or labels, less what chance would give.
    method : str
        The test, and where its p-value came from.
    n : int
        The number of complete rows.
    concerns : tuple of str
        Reasons to doubt the result.
    names : tuple of str
        Those of the two columns, or "a" and "b".

    Examples
    --------
    >>> check = check_independence(["wet", "dry"] * 20, ["mud", "dust"] * 20)
    >>> check.pvalue < 0.001, round(check.strength, 2), check.n
    (True, 1.0, 40)
    """

    pvalue: float
    strength: float
    method: str
    n: int
    concerns: tuple[str, ...]
    names: tuple[str, str]
    _pictured: tuple[Variable, ...]  # a sample of the rows

    def fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("pvalue", "strength", "method", "n", "concerns")}

    def summary(self) -> Summary:
        pair = " and ".join(self.names)
        title = f"{pair} are dependent" if self.pvalue < LEVEL else f"No evidence that {pair} are dependent"
        facts = {"p-value": spelt_pvalue(self.pvalue), "strength": f"{self.strength:.2f}", "rows": f"{self.n:,}"}
        return Summary(title, (*facts.items(), ("method", self.method)), concerns=self.concerns)


def check_independence(a: object, b: object, given: object = None, rng: Seed = 0) -> IndependenceCheck:
    """Test whether `a` and `b`, each a column of numbers or labels, are independent. Incomplete rows are left out.

    Two columns of labels get Pearson's chi-squared test. Numbers get a smooth test of their ranks, which sees curved
    links too. Where the counts are small, and always with `given`, the p-value is that of a permutation test.

    Parameters
    ----------
    a, b : array_like or series
        Numbers, dates or labels, of one length. Text is a label even where it spells a number.
    given : column, list of columns or table, optional
        Variables to hold fixed. The test is then of conditional independence. It is exact for given labels, and
        approximate for continuous numbers.
    rng : int, Generator or None
        The seed of the permutations.

    Returns
    -------
    IndependenceCheck
        The p-value, and the strength of the link.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 200)
    >>> check_independence(x, x**2).pvalue < 1e-9
    True
    """
    random = generator(rng)
    variables = [read_variable(a, "a"), read_variable(b, "b"), *([] if given is None else _read_given(given))]
    _drop_blanks(variables)
    pair, others, count = variables[:2], variables[2:], len(variables[0])
    names = series_name(a) or "a", series_name(b) or "b"
    held = ConditionalTest(pair, others) if others else None
    found = held.run(random) if held else _unconditional_test(pair, random)
    concerns = tuple(_concerns(pair, names, held))
    if found.pvalue < LEVEL and not held and all(map(_is_autocorrelated, pair)):
        concerns += (f"Both {' and '.join(names)} {WANDERING}",)
    sample = even_sample(count)
    pictured = tuple(each.take(sample) for each in pair)
    method = _method(pair, found, held)
    return IndependenceCheck(found.pvalue, found.strength, method, count, concerns, names, pictured)


def _drop_blanks(variables: list[Variable]) -> None:
    """In place, so that only one column at a time is held twice."""
    complete = complete_rows(variables)
    if not complete.all():
        for k in range(len(variables)):
            variables[k] = variables[k].take(complete)


class ConditionalTest:
    """A test of conditional independence: two variables are compared only between rows that are alike in some others.

    Given labels are held fixed exactly, by permuting within their groups. Given `numbers` cannot be, so their smooth
    effect is partialled out of each continuous variable, and rows are permuted only among their neighbours. There are
    three nested divisions of the rows: groups share the exact values, regions of a group each get a contingency table,
    and the `strata` of a region are what the permutations stay within.
    """

    def __init__(self, pair: list[Variable], given: list[Variable]) -> None:
        self._groups, self.numbers = _exact_groups(given)
        self._regions = self.strata = self._groups
        if self.numbers:
            by_scores = len(self.numbers) > 1 and not any(map(_is_continuous, pair))
            coordinates = map(self._propensity_score, pair) if by_scores else (each.values for each in self.numbers)
            places = list(map(dense_ranks, coordinates))
            self._regions = stratify(self._groups, places, size=max(20, len(self._groups) / 6))
            self.strata = stratify(self._regions, places, size=max(4, len(self._groups) ** 0.5 / 8))
        self._pair = [self._residuals(each) for each in pair]
        self.mostly_rounding = all(map(_is_mostly_rounding, pair, self._pair))

    def run(self, rng: np.random.Generator) -> Association:
        first, second = map(self._bins, self._pair)
        rows, columns, strata, found = (int(each.max()) + 1 for each in (first, second, self.strata, self._regions))
        kept = min(found, _MOST_REGIONS, max(1, _MOST_TABLE_CELLS // (rows * columns)))
        regions = (np.arange(found) * kept // found).astype(np.min_scalar_type(kept))[self._regions]
        of_strata = np.zeros(strata, int)
        of_strata[self.strata] = regions
        margins = crosstab(self.strata, first, (strata, rows)), crosstab(self.strata, second, (strata, columns))
        cells = np.multiply(first, columns, dtype=np.min_scalar_type(rows * columns), casting="unsafe")
        np.add(cells, second, out=cells, casting="unsafe")
        counts = crosstab(regions, cells, (kept, rows * columns)).reshape(-1, rows, columns)
        numeric = self._pair[0].labels is None, self._pair[1].labels is None
        return stratified_test(counts, RandomTables(*margins, of_strata), numeric, rng)

    def _residuals(self, variable: Variable) -> Variable:
        """A continuous variable less what the given numbers explain, and any other as it is."""
        if not (self.numbers and _is_continuous(variable)):
            return variable
        values = standardised(variable.values)
        residuals = values - self._fit(values[:, None], robust=True)[:, 0]
        return replace(variable, values=residuals.round(7))  # the fit's own rounding error is no residual

    def _bins(self, variable: Variable) -> Indices:
        """Each row's place along one side of the tables."""
        places = _places(variable)
        if variable.labels is None:
            return _rank_bins(self._regions, places)
        most = max(_BINS, min(_MOST_LABELS, _MOST_MARGIN_CELLS // code_count(self.strata)))
        return places % most if places.max() >= most else places

    def _fit(self, targets: Floats, robust: bool) -> Floats:
        return spline_fit(targets, [each.values for each in self.numbers], self._groups, robust)

    def _propensity_score(self, variable: Variable) -> Floats:
        """One number that sums up how the given numbers act on a count or a label.

        For a count it is the fitted value, and for a label the first principal component of the fitted probabilities.
        """
        places = dense_ranks(variable.values)
        if variable.labels is None and places.max() >= _FEW_VALUES:
            return self._fit(standardised(variable.values)[:, None], robust=False)[:, 0]
        commonest = np.argsort(-np.bincount(places), kind="stable")[:_SCORED_LABELS]
        chances = self._fit((places[:, None] == commonest).astype(float), robust=False)
        return chances @ np.linalg.eigh(np.atleast_2d(np.cov(chances.T, bias=True)))[1][:, -1]


def _exact_groups(given: list[Variable]) -> tuple[Indices, list[Variable]]:
    """Groups by the variables that can be held exactly, and the numbers that cannot.

    All can be, if nearly every row has two others with just the same values.
    """
    by_all: Indices = np.broadcast_to(np.uint8(0), len(given[0]))
    by_discrete = by_all
    numbers = []
    for variable in given:
        places = _places(variable)
        by_all = crossed(by_all, places)
        if variable.labels is None and places.max() >= _FEW_VALUES:
            numbers.append(variable)
        else:
            by_discrete = crossed(by_discrete, places)
    sizes = totals(by_all)
    return (by_all, []) if sizes[sizes >= 3].sum() > 0.95 * len(by_all) else (by_discrete, numbers)


def _places(variable: Variable) -> Indices:
    """Each row's place among the distinct values. Floats are mostly distinct, and for those one sort is quicker."""
    values = variable.values
    return dense_ranks(values) if values.dtype.kind == "f" else narrow_ranks(values, copy=False)


def _rank_bins(regions: Indices, places: Indices) -> Indices:
    """The bin of each row's midrank within its region. A few distinct values are ranked by their table of counts."""
    shape = code_count(regions), code_count(places)
    if math.prod(shape) > _MOST_TABLE_CELLS:
        return (midranks_within(regions, places) * _BINS).astype(np.uint8)
    counts = crosstab(regions, places, shape)
    midranks = (counts.cumsum(axis=1) - counts / 2) / counts.sum(axis=1, keepdims=True)
    return (midranks * _BINS).astype(np.uint8)[regions, places]


def _is_continuous(variable: Variable) -> bool:
    """Whether ties are rare. A residual would break them in an order that the given numbers set for both variables."""
    return variable.labels is None and np.bincount(dense_ranks(variable.values)).max() <= max(1, len(variable) / 10)


def _is_mostly_rounding(variable: Variable, residuals: Variable) -> bool:
    """Whether what the fit leaves is less than the steps in which the variable was recorded."""
    if residuals is variable:
        return False
    steps = np.diff(np.unique(standardised(variable.values)))
    return bool(len(steps) < len(variable) / 2 and np.median(np.abs(residuals.values)) < np.median(steps) / 3)


def _is_autocorrelated(variable: Variable) -> bool:
    return variable.labels is None and bool(autocorrelation_concerns(variable.values, variable.name))


def _method(pair: list[Variable], found: Association, held: ConditionalTest | None) -> str:
    test = "Pearson's test" if all(each.labels is not None for each in pair) else "smooth test of ranks"
    if not (found.permuted and held):
        return f"{test}, by {'shuffling' if found.permuted else 'chi-squared tails'}"
    return f"{test}, by shuffling {'between neighbouring rows' if held.numbers else 'within groups'}"


def _unconditional_test(pair: list[Variable], rng: np.random.Generator) -> Association:
    count = len(pair[0])
    bins = next(bins for fewest, bins in _BINS_FROM_ROWS.items() if count >= fewest)
    codes = [quantile_bins(each.values, bins) if each.labels is None else _places(each) for each in pair]
    widths = [int(each.max()) + 1 for each in codes]
    # Past so many cells, labels share them. That weakens a link between the labels, and never makes one.
    most_cells = max(2**16, min(count, 2**20))
    for own, other in (0, 1), (1, 0):
        widest = max(math.isqrt(most_cells), most_cells // widths[other])
        if widths[own] > widest:
            codes[own], widths[own] = codes[own] % widest, widest
    counts = crosstab(codes[0], codes[1], (widths[0], widths[1]))
    return independence_test(counts, (pair[0].labels is None, pair[1].labels is None), rng)


def _read_given(given: object) -> list[Variable]:
    if is_table(given):
        table = ColumnSource(given)
        return [read_column(table, name) for name in table.names]
    if isinstance(given, np.ndarray) and given.ndim == 2:
        given = list(given.T)
    if isinstance(given, (list, tuple)) and all(np.ndim(each) == 1 for each in given[:1]):
        return [read_variable(each, f"given[{k}]") for k, each in enumerate(given)]
    return [read_variable(given, "given")]


def even_sample(count: int) -> Indices:
    """The rows to picture: all of a short table, or some that are spread evenly down a long one."""
    return np.arange(count) if count <= _PICTURED else spread_evenly(count, _PICTURED)


def _concerns(pair: list[Variable], names: tuple[str, str], held: ConditionalTest | None) -> Iterator[str]:
    count = len(pair[0])
    for variable, name in zip(pair, names, strict=True):
        if variable.values.min() == variable.values.max():
            yield f"{name} is constant, so nothing can be learnt of what it depends on."
        elif len(variable.labels or ()) > count / 2 and _mostly_alone(variable.values):
            yield f"Most labels of {name} occur only once, so they can show no link. If they are numbers, convert them."
    if count < FEWEST:
        yield f"With only {counted(count, 'complete row')}, even a strong link may be missed."
    elif held and count < FEWEST * len(held.numbers):
        yield f"{count:,} rows are too few to hold {len(held.numbers)} numbers fixed, so a link may be of their making."
    elif held and held.mostly_rounding:
        yield "What the given numbers leave of both columns is mostly rounding, which they share. It can fake a link."
    elif held and _mostly_alone(held.strata):
        yield "Most rows have no other with the same given values, so a link may be missed. Hold fewer columns fixed."


def _mostly_alone(codes: Indices) -> bool:
    """Whether most rows have a code that no other has."""
    return bool((totals(codes) == 1).sum() > len(codes) / 2)
