"""Where a table starts and ends among a file's rows.

The rows of data are found first, by the columns that hold numbers or dates. The header is then the row above them that
names those columns best, if any does. A table of nothing but words has only its header to go by.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high
from textwrap import shorten
from typing import NamedTuple, Self

from priorly.frames.cells import NO_READING, is_number
from priorly.frames.dates import DATE_LIKE
from priorly.frames.files.grids import COMMENT, HEAD_ROWS, UNIT, Row, header_names
from priorly.frames.notices import say
from priorly.frames.tables import MISSING, absent, plain_name

LAYOUT_ROWS = 300  # that are looked at, after any opening comments
CLOSING_ROWS = 20  # that can follow the table
BLANK, WORD, NUMBER, QUANTITY, DATE = "blank", "word", "number", "quantity", "date"  # the kinds of cell
VALUES = NUMBER, QUANTITY, DATE
_SAMPLE_ROWS, RUN, _COMMENTED_HEADERS = 30, 3, 3
_MOSTLY, _QUOTED = 0.75, 60  # of a column's cells; characters of a remark
_YEARS = range(1800, 2101)
_DATE = re.compile(DATE_LIKE)
_FIGURE = r"[<>]?\s?[+\u2212-]?[.,]?\d+(?:[.,]\d*)?(?:[eE][+-]?\d+)?"
# Such as <0.5, 1.5±0.1 or 2 m.
_READING = re.compile(rf"{_FIGURE}(?:\s*(?:±|\+/-)\s*{_FIGURE})?(?P<unit>\s?[^\d\s,;|][^\s,;|]{{0,7}})?")
PROSE = re.compile(r"(?i)[:=] |\w{5}\.$|^\W*(a|an|the|these|this) +[a-z]{2}| (from|with|for|by|are|is|in the) ")
# What shows that a cell which starts as a date goes on to other columns. An offset or a year does not.
_AFTER_DATE = re.compile(
    r"[;|\t]|(?<!:\d\d:\d\d),\S|,\d+[.,]|\d[-/.:]\d+,? +(?!([+-]\d\d|19|20)\d\d$)[+-]?[\d.]+(,| |$)"
)
_END = re.compile(r"(?i)\W*(end of |(end|eof)\W*$|(source|notes?): )")


class Layout(NamedTuple):
    """One way to read some rows as a table. The better way has the higher `score`."""

    score: tuple[float, ...]  # criteria in order of weight: see `_scored`
    header: int | None  # the row of names
    start: int  # the first row that may be data
    names: list[str]
    body: "Body | None" = None

    @property
    def found(self) -> float:
        """How many of the wanted names it has."""
        return self.score[0]

    @property
    def has_divided_header(self) -> bool:
        """Whether it has a header, and both that and the data fall into several columns."""
        return bool(self.score[2])


def kind_of(cell: str | None) -> str:
    cell = (cell or "").strip()
    if cell.lower() in MISSING or re.match(NO_READING, cell) or not any(map(str.isalnum, cell)):
        return BLANK
    if _DATE.match(cell):
        return WORD if _AFTER_DATE.search(cell) else DATE
    if is_number(cell):
        return WORD if cell.endswith(",") else NUMBER
    reading = _READING.fullmatch(cell)
    if reading is None:
        return WORD
    unit = reading["unit"] or ""
    if not unit.strip("*#"):  # which flag an estimate
        return NUMBER
    return QUANTITY if UNIT.fullmatch(unit.strip()) or unit[0] == " " or "." in cell else WORD  # but 7a is a name


def is_comment(row: Row) -> bool:
    first = (row[0] or "") if row else ""
    is_name = first in ("#", "%") or re.fullmatch(r"% [^\s:]+( [^\s:]+)?", first)  # such as "% yield"
    return bool(COMMENT.match(first)) and not (is_name and _filled(row[1:]))


def _filled(cells: Iterable[str | None]) -> list[str]:
    return [cell.strip() for cell in cells if cell and cell.strip()]


@dataclass(frozen=True)
class Body:
    """What a table's rows of data are like."""

    sample: list[Row]
    values: dict[int, str]  # the kind of each column of numbers or dates, by its place
    width: int  # up to the last column that is filled
    words: list[int]  # the places of the columns of text

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self | None:
        """From the last of these rows, if they have columns of numbers or dates."""
        last = [row for row in rows if any(row) and not is_comment(row)][-_SAMPLE_ROWS:]
        kinds = [list(map(kind_of, row)) for row in last]
        valued = [k for k, each in enumerate(kinds) if not set(each).isdisjoint(VALUES)]
        if not valued:
            return None
        length = Counter(len(last[k]) for k in reversed(valued)).most_common(1)[0][0]
        alike = [k for k in range(valued[0], valued[-1] + 1) if len(last[k]) == length]
        alike = alike[len(alike) // 3 :]  # a short table's first rows may be its header
        if 4 * len(valued) < len(last) and valued != list(range(valued[0], len(last))):
            return None
        values, words, filled = {}, [], []
        for place in range(length):
            column = [kinds[k][place] for k in alike if kinds[k][place] != BLANK]
            kind = max(VALUES, key=column.count)
            if column.count(kind) >= _MOSTLY * len(column) > 0:
                values[place] = kind
            elif column:
                words.append(place)
            filled += [place] if _filled(last[k][place] for k in alike) else []
        return cls([last[k] for k in alike], values, filled[-1] + 1, words) if values else None

    def tally(self, row: Row) -> tuple[int, int]:
        """How many of a row's cells are the numbers and dates that their columns hold, and how many are not."""
        kinds = [(kind_of(row[place]), kind) for place, kind in self.values.items() if place < len(row)]
        return sum(own == kind for own, kind in kinds), sum(own not in (kind, BLANK) for own, kind in kinds)

    def holds(self, row: Row) -> bool:
        """Whether a row is like those of data."""
        alike, unlike = self.tally(row)
        led_by_a_word = 0 in self.values and bool(row) and kind_of(row[0]) == WORD
        return alike > unlike and not led_by_a_word and not is_comment(row) and 2 * len(row) > self.width

    def shares_a_word(self, row: Row) -> bool:
        """Whether a row has a word that the data have in the same column."""
        others = [other for other in self.sample if other != row]
        words = {(place, cell) for place, cell in enumerate(row) if kind_of(cell) == WORD}
        return any(not words.isdisjoint(enumerate(other)) for other in others)

    def first_row(self, rows: Sequence[Row]) -> int | None:
        """Where a run of data begins. A lone row of figures may be a note on the instrument."""
        run: list[int] = []
        for k, row in enumerate(rows):
            if self.holds(row):
                run.append(k)
            elif not is_comment(row) and self.tally(row)[1] and not (0 in self.values and kind_of(row[0]) != WORD):
                if len(run) > 1 and row == rows[run[0] - 1]:  # the header again
                    break
                run = []
            if len(run) == RUN:
                break
        return run[0] if run else None

    def is_closing(self, row: Row) -> bool:
        """Whether a row at the end is a remark, and no row of data with bad readings."""
        filled = _filled(row)
        if not filled or (len(filled) == 1 and _END.match(filled[0])):
            return True
        alike, unlike = self.tally(row)
        if is_comment(row):
            return not alike and (0 in self.values or (len(filled) == 1 < self.width and " " in filled[0]))
        if 0 not in self.values or self.width == 1 or (row[0] or "").strip().lower() in MISSING:
            return False
        is_short = len(filled) == 1 and (" " in filled[0] or len(row) == 1)
        return kind_of(row[0]) in (WORD, BLANK) and (is_short or unlike > max(alike, 1))


def find_layout(rows: Sequence[Row], wanted: Sequence[str], header: int | None = None) -> Layout:
    """The table among these rows. `header` is its row where the user gave it, or -1 for none."""
    body = Body.of(rows)
    start = body.first_row(rows) if body else None
    if header is not None and header < len(rows):
        return _scored(rows, wanted, body, None if header < 0 else header, start or 0)
    if body is None or start is None:
        return _of_words(rows, wanted)
    names = {plain_name(name) for name in wanted if column_number(name, body.width) is None}
    found = [len(names.intersection(map(plain_name, _names(row, wanted)))) if names else 0 for row in rows[: start + 1]]
    above = _best_header(rows, found, start, body)
    is_asked_for = found[start] > max(found[:start], default=0)
    is_unheaded = above is None or (above < start - 1 and not found[above] and not _filled(rows[start - 1]))
    if is_asked_for or (is_unheaded and _numbers_are_names(rows, start, body)):
        above = start
    layout = _scored(rows, wanted, body, above, start)
    if layout.found < len(wanted):  # the table that has them may come after another
        return max(layout, _of_words(rows, wanted), key=lambda each: each.found)
    return layout


def column_number(name: str, width: int) -> int | None:
    """The place, from 0, of the column that a name such as `3` or `column_3` asks for."""
    number = re.fullmatch(r"(?:column[ _]?)?([1-9][0-9]{0,5})", plain_name(name))
    return int(number[1]) - 1 if number and int(number[1]) <= width else None


def _of_words(rows: Sequence[Row], wanted: Sequence[str]) -> Layout:
    opening = next((k for k, row in enumerate(rows) if _filled(row) and not is_comment(row)), 0)
    names = [name for name in wanted if column_number(name, max(map(len, rows), default=0)) is None]
    below, header = _header_by_words(rows[opening:][:HEAD_ROWS], names)
    header += opening
    first = (rows[0][0] or "") if opening == 1 and len(rows[0]) == len(rows[1]) else ""
    is_numpys = first and not PROSE.search(first) and (len(rows[0]) > 1 or len(first.split()) <= 2)
    if is_numpys or below[0] < len(names):
        anywhere, other = _header_by_words(rows, names)
        header = other if is_numpys or anywhere[0] > below[0] else header
    layout = _scored(rows, wanted, None, header, header)
    return layout._replace(score=(*layout.score, *below))


def _header_by_words(rows: Sequence[Row], wanted: Sequence[str]) -> tuple[tuple[int, ...], int]:
    """The best header's score, which starts with the number of wanted names that it has, and its row.

    Failing names, a header is the first row that has as many words as the table has columns.
    """
    extents = [max((k + 1 for k, cell in enumerate(row) if cell and cell.strip()), default=0) for row in rows]
    filled = [k for k, extent in enumerate(extents) if extent]
    if not filled:
        return (0,), 0
    width = median_high(extents[k] for k in filled)
    longest = max(map(len, rows))
    all_words = median_high(_words(rows[k]) for k in filled) >= width

    def score(k: int, below: int) -> tuple[int, ...]:
        """Criteria in order of weight, for row `k` as the header, if `below` is the next row that is not blank."""
        names = [plain_name(name) for name in header_names(rows[k])]
        adjoins = below <= k + 1
        found = sum(plain_name(name) in names for name in wanted)
        divided = len(names) > 1 and len(rows[below]) > 1
        words, extent = min(_words(names), width), min(extents[k], width)
        # Where the data are words too, a header that leaves a column unnamed must not lose to them.
        if all_words and adjoins and len(names) >= width and 2 * (words + (not names[0])) > width:
            words = extent = width
        # Notes such as "Operator, Ann" can be as wide as the table. A colon or a gap gives them away.
        note = (names[0].endswith(":") and not names[-1].endswith(":")) or (width == 1 and not adjoins)
        over_numbers = words == width and 2 * _words(rows[below]) < extents[below]
        after_gap = k == filled[0] or not extents[k - 1]
        return found, divided, words, extent, not note, over_numbers and after_gap, -k, len(names) == longest

    return max((score(k, below), k) for k, below in zip(filled, [*filled[1:], filled[-1]], strict=True))


def _words(cells: Iterable[str | None]) -> int:
    return sum(bool(re.match(r"[\W_]*[^\W\d_]", cell or "")) for cell in cells)


def _scored(rows: Sequence[Row], wanted: Sequence[str], body: Body | None, header: int | None, start: int) -> Layout:
    last = [row for row in rows if any(row) and not is_comment(row)][-_SAMPLE_ROWS:]
    length = Counter(map(len, body.sample if body else last[::-1])).most_common(1)[0][0] if last else 0
    names = [""] * length if header is None else _names(rows[header], wanted) if rows else []
    if header is not None:
        start = header + 1
        while body and start < len(rows) and is_comment(rows[start]):
            if not (body.is_closing(rows[start]) or (is_comment(rows[header]) and not body.tally(rows[start])[0])):
                break
            start += 1
    else:
        while start and body and _filled(rows[start - 1]) and _is_blank_reading(rows[start - 1], length):
            start -= 1
    found = len(wanted) - sum(column_number(name, length) is None for name in absent(wanted, names))
    divided = min(len(names), length) > 1
    fits = header is not None and (divided or body is not None)
    share = len(body.values) / body.width if body else 0
    uncut = all(len(row) <= len(names) for row in rows[start:])
    return Layout((found, fits, fits and divided, share, divided, uncut), header, start, names, body)


def _is_blank_reading(row: Row, length: int) -> bool:
    return len(row) == length and all(cell.lower() in MISSING and cell != "Na" for cell in _filled(row))  # sodium


def _names(row: Row, wanted: Sequence[str]) -> list[str]:
    """A header's names. A comment's mark is no part of the first, unless it is asked for so."""
    names = header_names(row)
    bare = COMMENT.sub("", names[0]).strip() if names else ""
    if bare and plain_name(bare) in map(plain_name, wanted):
        names[0] = bare
    return names


def _best_header(rows: Sequence[Row], found: list[int], start: int, body: Body) -> int | None:
    """The row above the data that names their columns best, if any names them.

    Of two that are alike it is the upper, with units under it; but of comments it is the lower.
    """
    comments = [k for k in range(start) if is_comment(rows[k]) and re.search(r"\w", "".join(_filled(rows[k])))]
    scores, breaks = {}, 0
    for k in reversed(range(start)):
        row, commented = rows[k], is_comment(rows[k])
        filled = _filled(row)
        if not filled:
            breaks += 1
            continue
        named = [place for place, cell in enumerate(row[: body.width]) if _filled([cell]) or place == 0]
        covers = sum(place in body.values for place in named), len(named)
        figures = sum(kind_of(cell) in VALUES for cell in filled)
        is_units = 2 * sum(bool(UNIT.fullmatch(cell.lstrip("#% "))) for cell in filled) > len(filled)
        above = _filled(rows[k - 1]) if k else []
        is_under = len(above) >= len(filled) and is_comment(rows[k - 1]) <= commented
        is_data = k > 0 and len(rows[k - 1]) == len(row) and (body.tally(row)[0] > 0 or body.shares_a_word(row))
        is_note = filled[0].endswith(":") and not filled[-1].endswith(":")
        fits = covers[0] > 0 and len(named) >= min(body.width, 2) and (figures < len(filled) or k == start - 1)
        if commented:
            fits = fits and k in comments[-_COMMENTED_HEADERS:] and 2 * figures < len(filled) and _is_list(row, body)
        if found[k] or (fits and not _is_blank_reading(row, len(row))):
            is_names = not (is_units and is_under), not figures, not commented
            scores[k] = found[k], not is_data, covers, not is_note, -breaks, *is_names, k * commented
        # A gap, or a setting and its value, parts a table from the notes above it.
        is_setting = len(row) == 1 or (kind_of(row[0]) == WORD and figures == len(filled) - 1)
        breaks += is_setting and 0 in body.values and body.width > 1 and not is_units and not commented
    return max(sorted(scores), key=scores.__getitem__, default=None)


def _is_list(comment: Row, body: Body) -> bool:
    """Whether a comment is a name for each column, and no sentence."""
    cells = _filled(comment)
    if PROSE.search(cells[0]) or PROSE.search(cells[-1].replace(":", "")):
        return False
    if body.width == 1:
        return len(re.sub(r"[(\[].*", "", cells[0].lstrip("#% ")).split()) == 1
    return body.width <= len(cells) <= len(body.sample[0]) or bool(re.match(r"#\w", cells[0]))


def _numbers_are_names(rows: Sequence[Row], start: int, body: Body) -> bool:
    """Whether what looks like the first row of data names columns by years, doses or their places."""
    row, below = rows[start], [other for other in rows[start + 1 :] if body.holds(other)]
    places = [place for place in body.values if place < len(row) and _figure(row[place]) is not None]
    if not below or not places:
        return False
    own = [_figure(row[place]) or 0.0 for place in places]
    words = {place: cell for place, cell in enumerate(row) if place not in body.values and kind_of(cell) == WORD}
    columns = {place: [other[place] for other in below if place < len(other)] for place in (*places, *words)}
    if body.shares_a_word(row):
        return False
    figures = [[x for x in map(_figure, columns[place]) if x is not None] or [0.0] for place in places]
    following = [column[0] for column in figures]
    counts = own[0] in (0, 1) and own == [own[0] + k for k in range(len(own))] and len(own) > 1
    counts = counts and not any("." in (row[place] or "") for place in places)
    if not words and (row[0] or "").strip():
        return counts and following[0] != own[0] + 1 and (len(own) > 2 or any(x % 1 for x in figures[0]))
    pairs = list(zip(own, figures, strict=True))
    years = all(x in _YEARS and column[0] not in _YEARS for x, column in pairs)
    if not words:
        return counts or years
    far = all(not 2 * min(column) - max(column) <= x <= 2 * max(column) - min(column) for x, column in pairs)
    rises = len(own) > 2 and _rises(own) and not _rises(following)
    is_new = any(0 < 2 * len(set(_filled(columns[place]))) <= len(_filled(columns[place])) for place in words)
    return counts or years or rises or ((far or is_new) and not any(x % 1 for x in own))


def _figure(cell: str | None) -> float | None:
    number = re.match(r"\s*-?[0-9]{1,15}([.,][0-9]+)?", cell or "")
    return float(number[0].replace(",", ".")) if number else None


def _rises(figures: list[float]) -> bool:
    return all(before < after for before, after in pairwise(figures))


def closing_rows(last: Sequence[Row], body: Body | None) -> int:
    """How many of a file's last rows are remarks after the table. Blank rows before those are left."""
    count = 0
    for k, row in enumerate(reversed(last), 1):
        if body is None or not body.is_closing(row):
            break
        count = k if _filled(row) else count
    remarks = [" ".join(_filled(row)) for row in last[len(last) - count :] if _filled(row) and not is_comment(row)]
    if remarks:
        say(f"The table was taken to end before {shorten(remarks[0], _QUOTED, placeholder='...')!r}.")
    return count
