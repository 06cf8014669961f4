"""A first look at a table: each column's moments and i.i.d. check, and the links between columns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from priorly import tasks
from priorly.checks.iid import IidCheck, judge_readings
from priorly.checks.independence import tabulate
from priorly.checks.verdicts import FEWEST, LEVEL, spelt_pvalue
from priorly.frames.variables import Variable, read_variable
from priorly.statistics.battery import graded
from priorly.statistics.contingency import judge_table
from priorly.statistics.shuffling import MOST
from priorly.summary import Summarised, Summary, counted, plus_minus

MOST_LINKED = 60  # columns whose pairs are tested
_BLANK = 32  # the cell of a blank, after those of the values
_SHOWN_LINKS, _SHOWN_COLUMNS = 8, 100
_THREADED = 20_000  # rows


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    facts: dict[str, Any]  # kind, n and missing, and what else its kind has
    variable: Variable
    check: IidCheck | None = None
    cells: NDArray[np.uint8] | None = None  # none if it can show no link

    def fields(self) -> dict[str, Any]:
        return {**self.facts, **(self.check.fields() if self.check else {})}


@dataclass(frozen=True)
class Link:
    columns: tuple[str, str]
    strength: float
    pvalue: float
    dependent: bool  # at 5% over all the pairs

    def fields(self) -> dict[str, Any]:
        return vars(self)


@dataclass(frozen=True, repr=False, eq=False)
class Description(Summarised):
    rows: int
    columns: dict[str, Column]
    links: tuple[Link, ...]  # from the strongest down
    concerns: tuple[str, ...]

    def fields(self) -> dict[str, Any]:
        return {"rows": self.rows, "columns": self.columns, "links": self.links, "concerns": self.concerns}

    def to_frame(self) -> pl.DataFrame:
        """A row for each column."""
        rows = [{"column": name, **column.fields()} for name, column in self.columns.items()]
        for row in rows:
            row |= {name: "; ".join(row[name]) for name in ("violations", "concerns") if name in row}
        return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)

    def summary(self) -> Summary:
        found = [link for link in self.links if link.dependent]
        facts = [
            ("linked", f"{' and '.join(link.columns)}: strength {link.strength:.2f}, {_p(link.pvalue)}")
            for link in found[:_SHOWN_LINKS]
        ]
        facts += [("linked", f"{len(found) - _SHOWN_LINKS:,} more pairs")] * (len(found) > _SHOWN_LINKS)
        facts += [("linked", "no pair of columns, beyond chance")] * (bool(self.links) and not found)
        header = "column", "n", "values", "mean ± stderr", "sd", "independent and alike?"
        title = f"{counted(self.rows, 'row')} of {counted(len(self.columns), 'column')}"
        return Summary(title, tuple(facts), (header, *map(_row, self.columns.values())), self.concerns, _SHOWN_COLUMNS)


def describe(frame: pl.DataFrame) -> Description:
    """Describe every column, with the rows in the order given."""
    each_of = tasks.in_parallel if len(frame) >= _THREADED else map
    tasks.start("Checking each column", frame.width)
    columns = list(each_of(_column, frame.get_columns()))
    linkable = [column for column in columns if column.cells is not None]
    pairs = list(combinations(linkable[:MOST_LINKED], 2))
    tasks.start("Looking for links", len(pairs))
    links = sorted(each_of(lambda pair: _link(pair[0], pair[1], len(pairs)), pairs), key=lambda link: -link.strength)
    concerns = tuple(_concerns(columns, len(frame), len(linkable)))
    return Description(len(frame), {column.name: column for column in columns}, tuple(links), concerns)


def _column(series: pl.Series) -> Column:
    tasks.advance(1)
    if series.dtype.is_nested() or series.dtype in (pl.Binary, pl.Object):
        series = series.is_not_null().cast(pl.String).replace({"true": "(not text)", "false": None})
    name, variable = (
        series.name,
        read_variable(series.cast(pl.String) if series.dtype == pl.Boolean else series, f"column {series.name!r}"),
    )
    counts = {"n": int((~variable.blank).sum()), "missing": int(variable.blank.sum())}
    if not counts["n"]:
        return Column(name, {"kind": "blank", **counts}, variable)
    if series.dtype.is_temporal():
        return Column(
            name, {"kind": "times", **counts, "first": str(series.min()), "last": str(series.max())}, variable
        )
    return _numbers(name, variable, counts) if variable.labels is None else _labels(name, variable, counts)


def _numbers(name: str, variable: Variable, counts: dict[str, int]) -> Column:
    series = variable.values.astype(float, copy=False)
    present = series
    if counts["missing"]:
        series, present = np.where(variable.blank, np.nan, series), series[~variable.blank]
    own, cells = graded(present), np.full(len(series), _BLANK, np.uint8)
    cells[~variable.blank] = own
    check = judge_readings(series, present, own, name, np.random.default_rng(0))
    facts = {"kind": "numbers", **counts, "min": present.min(), "median": np.median(present), "max": present.max()}
    facts |= _shape(present, check)
    return Column(name, facts, variable, check, cells if own.any() else None)


def _shape(values: NDArray[np.float64], check: IidCheck) -> dict[str, float]:
    if not check.sd > 0:
        return {"skewness": math.nan, "excess_kurtosis": math.nan}
    scores = (values - check.mean) / (check.sd * math.sqrt(1 - 1 / check.n))
    squares = scores * scores
    return {"skewness": float(squares @ scores) / check.n, "excess_kurtosis": float(squares @ squares) / check.n - 3}


def _labels(name: str, variable: Variable, counts: dict[str, int]) -> Column:
    sizes = np.bincount(variable.values[~variable.blank])
    order = np.argsort(-sizes, kind="stable")
    facts = {
        "kind": "labels",
        **counts,
        "distinct": int((sizes > 0).sum()),
        "commonest": (variable.labels or [])[order[0]],
    }
    if facts["distinct"] == 1 or (sizes == 1).sum() > counts["n"] / 2:
        return Column(name, facts, variable)
    places = np.argsort(order)
    if len(sizes) > _BLANK:  # only the commonest keep a cell of their own
        own = int((sizes >= counts["n"] / (_BLANK - 8)).sum())
        places = np.where(places < own, places, own + places % (_BLANK - own))
    cells = np.where(variable.blank, _BLANK, places[variable.values]).astype(np.uint8)
    return Column(name, facts, variable, cells=cells)


def _link(first: Column, second: Column, pairs: int) -> Link:
    tasks.advance(1)
    assert first.cells is not None and second.cells is not None
    counts = tabulate(first.cells, second.cells, (_BLANK + 1, _BLANK + 1))[:_BLANK, :_BLANK]
    found = judge_table(counts, (first.check is not None, second.check is not None), np.random.default_rng(0))
    dependent = found.pvalue <= max(LEVEL / pairs, found.shuffled / (MOST + 1))
    return Link((first.name, second.name), found.strength, found.pvalue, dependent)


def _row(column: Column) -> tuple[str, ...]:
    facts, check = column.facts, column.check
    count = f"{facts['n']:,}"
    if facts["kind"] == "labels":
        commonest = facts["commonest"] if len(facts["commonest"]) <= 16 else facts["commonest"][:15] + "…"
        return (
            column.name,
            count,
            f"{counted(facts['distinct'], 'label')}: {commonest!r}" + ", ..." * (facts["distinct"] > 1),
            "",
            "",
            "",
        )
    if check is None:
        return column.name, count, f"{facts['first']} to {facts['last']}" if facts["n"] else "blank", "", "", ""
    digits = 4 + (max(0, int(math.log10(abs(check.mean) / check.sd + 1)) - 1) if check.sd > 0 else 2)
    span = f"{facts['min']:.{digits}g} to {facts['max']:.{digits}g}"
    return (
        column.name,
        count,
        span,
        plus_minus(check.mean, check.stderr),
        f"{check.sd:.3g}" * (check.n > 1),
        _verdict(check),
    )


def _verdict(check: IidCheck) -> str:
    if not check.sd > 0 or check.n < FEWEST:
        return "constant" if check.sd == 0 else "too few to tell"
    if check.is_sorted:
        return "sorted"
    answer = f"no: {', '.join(check.violations)}" if check.violations else "plausibly"
    return f"{answer} ({_p(check.pvalue)})"


def _p(pvalue: float) -> str:
    return f"p = {spelt_pvalue(pvalue)}".replace("= <", "<")


def _concerns(columns: list[Column], rows: int, linkable: int) -> Iterator[str]:
    for column in columns:
        if column.check and column.check.n >= FEWEST and not column.check.is_sorted:
            yield from (f"{column.name}: {concern}" for concern in column.check.concerns)
    if rows < FEWEST:
        yield f"With only {counted(rows, 'row')}, even a large fault or a strong link may be missed."
    if linkable > MOST_LINKED:
        yield f"Links were sought among the first {MOST_LINKED} columns only. Choose others with --measure."
