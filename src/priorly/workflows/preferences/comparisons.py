"""The table that `rank` takes, checked and encoded: who met whom, before which judge, and who won."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Indices
from priorly.errors import InputError
from priorly.frames.grouping import Codes, factorize, run_starts
from priorly.frames.tables import MISSING, ColumnSource, FrameKind, plain_name
from priorly.frames.variables import as_table
from priorly.fusion.encoding import Categories, encode_column, encode_ids
from priorly.statistics.codes import PIECE, pieces

FIRST, TIE, SECOND = range(3)  # the outcomes
MOST_ITEMS = 10_000  # their covariance then takes 800 MB

_BLANK, _UNREAD = -1, -2
_NUMBERS_IN_CELL = 8  # that a fit works on at once
_TIES = re.compile(r"(tie|tied|draw|drawn|equal|same|both|neither)([\W_].*)?|=")  # as in "tie (both bad)"
_POSITIONS = {"first": FIRST, "left": FIRST, "a": FIRST, "second": SECOND, "right": SECOND, "b": SECOND}


class Cells(NamedTuple):
    """The comparisons, counted for each judge and ordered pair, and in order of their judges."""

    first: Codes  # (cells,), as are the next two
    second: Codes
    judge: Codes
    counts: np.ndarray  # (outcomes, cells), in the narrowest type

    def in_pieces(self) -> Iterator[tuple[slice, "Cells"]]:
        """Some at a time, with their places among all, and with counts that are floats."""
        for part in pieces(len(self.first), width=_NUMBERS_IN_CELL):
            yield part, Cells(self.first[part], self.second[part], self.judge[part], self.counts[:, part] * 1.0)


class Tally(NamedTuple):
    record: Indices  # (3, items): wins, ties and losses
    by_judge: Indices  # (judges,): comparisons
    blank: int  # rows without a winner


@dataclass(frozen=True)
class Comparisons:
    """Those that have an outcome."""

    first: Codes  # (comparisons,), as are the next four
    second: Codes
    outcome: np.ndarray
    judge: Codes | None
    question: Codes | None
    items: Categories
    judges: Categories | None
    blank: int  # how many rows were left out for want of a winner
    mirrored: int  # and how many because they compare an item with itself
    kind: FrameKind

    @cached_property
    def cells(self) -> Cells:
        return self.pairs if self.judges is None else self._counted(self.judge, len(self.judges))

    @cached_property
    def pairs(self) -> Cells:
        """The cells of all the judges together."""
        return self._counted(0, 1)

    def _counted(self, judge: Any, judges: int) -> Cells:
        """Each comparison becomes one number, whose digits are its judge, its two items and its outcome."""
        items = len(self.items)
        keys = np.full(len(self.first), judge, np.promote_types(np.int32, np.min_scalar_type(-3 * judges * items**2)))
        for base, digit in (items, self.first), (items, self.second), (3, self.outcome):
            keys *= base
            keys += digit
        keys.sort()
        outcome = np.empty(len(keys), np.int8)
        np.divmod(keys, 3, out=(keys, outcome), casting="unsafe")
        bounds = run_starts(keys)
        kind = np.min_scalar_type(np.diff(bounds).max())
        counts = np.array([np.add.reduceat(outcome == k, bounds[:-1], dtype=kind) for k in range(3)])
        keys = keys[bounds[:-1]]
        second, first, judge = np.empty((3, len(keys)), np.int32)
        np.divmod(keys, items, out=(keys, second), casting="unsafe")
        np.divmod(keys, items, out=(judge, first), casting="unsafe")
        return Cells(first, second, judge, counts)

    def as_cells(self, rows: Indices) -> Cells:
        """Some comparisons, each by itself."""
        judge = np.zeros(len(rows), np.int32) if self.judge is None else self.judge[rows]
        return Cells(self.first[rows], self.second[rows], judge, np.eye(3)[:, self.outcome[rows]])

    def tally(self) -> Tally:
        pairs, items = self.pairs, len(self.items)
        as_first = [np.bincount(pairs.first, counts, items) for counts in pairs.counts]
        as_second = [np.bincount(pairs.second, counts, items) for counts in pairs.counts[::-1]]
        by_judge = np.array([len(self.first)]) if self.judge is None else np.bincount(self.judge)
        return Tally(np.add(as_first, as_second).astype(np.int64), by_judge, self.blank)


def whole_runs(ordered: Codes) -> list[slice]:
    """Pieces of some sorted codes, which divide no run of equal ones."""
    starts = np.unique(ordered.searchsorted(ordered[:: PIECE // _NUMBERS_IN_CELL]))
    return [slice(start, stop) for start, stop in pairwise([*starts, len(ordered)])]


def read_comparisons(
    data: object, first: str, second: str, winner: str, judge: str | None, question: str | None
) -> Comparisons:
    table = as_table(data, "comparisons")
    first, second, winner = (table.name(name) for name in (first, second, winner))
    if first == second:
        raise InputError(f"first and second must be different columns, and both are {first!r}")
    said, verdict = encode_column(table, winner)
    if not len(said):
        raise InputError(f"there are no comparisons: column {winner!r} is {'blank' if len(verdict) else 'empty'}")
    names, sides = _encode_sides(table, first, second)
    outcome = _outcomes(said, verdict, names, sides, (first, second))

    mirrored = (sides[0] == sides[1]) & (outcome != _BLANK)
    kept = (outcome != _BLANK) & ~mirrored
    if not kept.any():
        raise InputError(f"no row compares two different items and has a winner in column {winner!r}")
    used, codes = factorize(sides[:, kept].ravel())
    if len(used) > MOST_ITEMS:
        raise InputError(f"at most {MOST_ITEMS:,} items can be ranked, and there are {len(used):,}")
    firsts, seconds = codes.reshape(2, -1)
    items = names.among(used)
    judges, judged_by = (None, None) if judge is None else encode_ids(table, table.name(judge), kept)[1:]
    asked = None if question is None else encode_ids(table, table.name(question), kept)[2]
    if asked is not None and not asked.any():
        raise InputError(f"column {question!r} has only one question; leave it out")
    left_out = int((outcome == _BLANK).sum()), int(mirrored.sum())
    kind = replace(table.kind, index=None)
    return Comparisons(firsts, seconds, outcome[kept], judged_by, asked, items, judges, *left_out, kind)


def _encode_sides(table: ColumnSource, first: Hashable, second: Hashable) -> tuple[Categories, Codes]:
    """The names in either column, and their codes as (2, rows), with -1 for a blank."""
    (left, on_left), (right, on_right) = encode_column(table, first), encode_column(table, second)
    examples = [own[0] for own in (left, right) if len(own)]
    both_numbers = left.values.dtype.is_numeric() and right.values.dtype.is_numeric()
    if len(set(map(type, examples))) > 1 and not both_numbers:
        kinds = "{!r} and {!r}".format(*examples)
        raise InputError(f"columns {first!r} and {second!r} hold different kinds of name, {kinds}; use one kind")
    trimmed = [_trimmed(name) for name in (*left.codes, *right.codes)]
    names, places = encode_column(ColumnSource({"item": trimmed}), "item")
    of_left, of_right = (np.append(own, np.int32(-1)) for own in np.split(places, [len(left)]))
    return names, np.array([of_left[on_left], of_right[on_right]])


def _trimmed(name: object) -> object:
    return name.strip() if isinstance(name, str) else name


def _spelling(name: object) -> str:
    """As text, since a tie among numbered winners makes them all text. A blank among them makes them floats."""
    return str(int(name) if isinstance(name, float) and name.is_integer() else name).strip()


def _outcomes(
    said: Categories, verdict: Codes, names: Categories, sides: Codes, columns: tuple[Hashable, Hashable]
) -> np.ndarray:
    """Each row's outcome. The winners are read as items' names if all can be, and otherwise all as positions."""

    def by_row(meanings: list[int]) -> np.ndarray:
        return np.array([*meanings, _BLANK], np.int32)[verdict]

    words = [plain_name(word) for word in said.codes]
    undecided = [TIE if _TIES.fullmatch(word) else _BLANK if word in MISSING else _UNREAD for word in words]
    spelt = {_spelling(name): code for name, code in names.codes.items()}
    codes = [spelt.get(_spelling(word), _UNREAD) for word in said.codes]
    wins = (by_row(codes) == sides) & (sides >= 0)
    is_item = [code >= 0 for code in codes]  # an item that is called "draw" is never taken for a tie
    by_name = by_row([_UNREAD if item else meaning for item, meaning in zip(is_item, undecided, strict=True)])
    by_name[wins[1]] = SECOND
    by_name[wins[0]] = FIRST
    outcome = by_name
    if (by_name == _UNREAD).any():
        positions = _POSITIONS | {plain_name(columns[0]): FIRST, plain_name(columns[1]): SECOND}
        by_position = by_row([positions.get(word, other) for word, other in zip(words, undecided, strict=True)])
        # Where winners are both, as for items called A and B, a slip in a name must not turn all into positions.
        if not any(is_item) and (by_position == _UNREAD).sum() < (by_name == _UNREAD).sum():
            outcome = by_position
    for column, side in zip(columns, sides, strict=True):
        nameless = (side < 0) & (outcome != _BLANK)
        if nameless.any():
            raise InputError(f"column {column!r} is blank beside a winner", nameless.argmax())
    unread = outcome == _UNREAD
    row = unread.argmax()
    if unread[row]:
        choices: Any = [names[code] for code in sides[:, row]] if outcome is by_name else columns
        allowed = "{!r}, {!r} or 'tie'".format(*choices)
        raise InputError(f"column {said.column!r} has {said[verdict[row]]!r}, where it should have {allowed}", row)
    return outcome.astype(np.int8)
