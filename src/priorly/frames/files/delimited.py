"""A text file with commas, semicolons, tabs, bars or spaces between its cells, as a grid."""

import csv
import io
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import polars as pl

from priorly.errors import InputError
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.grids import Grid
from priorly.frames.files.layouts import CLOSING_ROWS, DATE, LAYOUT_ROWS, Layout, closing_rows, find_layout
from priorly.frames.files.spaced import CELL_PATTERNS, cell_patterns, cells_of, spaced_cells, spaced_layout
from priorly.frames.tables import plain_name

SEPARATORS = ",;\t|"
_ENCODINGS = "utf-8", "cp1252"  # of a file without a byte-order mark
_NOT_TEXT = "cannot be read as text; if it is text, name its encoding with --encoding"
_HEAD_LENGTH, _TAIL_LENGTH, _LONGEST_CELL = 1 << 22, 1 << 14, (1 << 31) - 1
_COMMENT_ROWS = 10  # of an opening comment's last lines, among which a header is looked for
OPENING = re.compile(r"\s*([#%]+(\s|$)|$)")
_WIDE_TEXT = re.compile(rb"\0{0,3}[^\0]\0{1,3}[^\0]\0{1,3}[^\0]\0")  # UTF-16 or UTF-32 without its mark
_Body = tuple[pl.DataFrame, pl.Series]  # the cells below the header, and the line on which each row starts


class TextLayout(NamedTuple):
    """Where a table lies among a text's first lines."""

    separator: str  # or the pattern of cells apart by spaces
    layout: Layout
    numbers: list[int]  # the line of each of the layout's rows, from 1
    below: list[str]  # the first lines that may be data

    @property
    def is_spaced(self) -> bool:
        return self.separator in CELL_PATTERNS


def text_layout(lines: Iterable[str], wanted: list[str], header: int | None) -> TextLayout | None:
    """For a file or a stream that begins with these lines, unless they are blank. `header` is as `--header` has it."""
    csv.field_size_limit(_LONGEST_CELL)
    skipped, head = _head(iter(lines), header)
    if not "".join(head).strip():
        return None
    separator, layout, numbers = _best_layout(head, wanted, header, skipped)
    below = head[numbers[layout.start] - 1 - skipped :] if layout.start < len(numbers) else []
    return TextLayout(separator, layout, numbers, below)


def read_delimited(raw: bytes, path: Path, wanted: Wanted, spelling: Spelling) -> Grid:
    content = as_utf8(raw, spelling.encoding, path).rstrip(b"\0\x1a")  # what a logger pads a file with
    if _WIDE_TEXT.match(content):
        raise InputError(f"{path} {_NOT_TEXT}")
    content = content.replace(b"\0", b" ")  # and its cells
    table = text_layout((line.decode() for line in _lines(content)), wanted.names, spelling.header)
    if table is None or not table.below:
        raise InputError(f"{path} has no rows")
    separator, layout, numbers, lines = table
    names, above = layout.names, numbers[layout.start] - 1  # the lines before the first row of data
    content = _without_closing(content, separator, layout)
    if table.is_spaced:
        return Grid(names, *spaced_cells(content, above, layout, separator, path), "line", " ")
    below = list(_records(lines, separator))
    typed = separator == "," and spelling.decimal != "," and spelling.date_format is None
    kinds = _kinds(names, [cells for _, cells in below], wanted if typed else Wanted())
    # Some loggers end each row, but not the header, with a separator.
    spare = [pl.String] if any(len(cells) > len(names) for _, cells in below) else []
    found = _regular(content, separator, [*kinds, *spare], above)
    if found is None or (spare and found[0][:, -1].count()):
        found = _irregular(content, separator, len(names), path, above)
    cells, starts = found
    return Grid(names, cells[:, : len(names)], starts, "line", separator)


def _head(lines: Iterator[str], header: int | None) -> tuple[int, list[str]]:
    """The lines among which the table starts, and how many come before them: most of a long opening comment."""
    if header:
        return header - 1, list(islice(lines, header - 1, header + LAYOUT_ROWS))
    head: deque[str] = deque(maxlen=_COMMENT_ROWS)
    count = 0
    for line in lines:
        head.append(line)
        count += 1
        if not OPENING.match(line):
            break
    skipped = count - len(head)
    whole = [*head, *islice(lines, LAYOUT_ROWS)]
    length = accumulate(map(len, whole))
    return skipped, [line for k, line in enumerate(whole) if next(length) < _HEAD_LENGTH or k < len(head) + 2]


def _lines(content: bytes) -> Iterator[bytes]:
    return (line[0] for line in re.finditer(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", content))


def _best_layout(
    lines: list[str], wanted: list[str], header: int | None, skipped: int
) -> tuple[str, Layout, list[int]]:
    """The separator, or the pattern of cells apart by spaces; the layout under it; and the line of each row."""
    row = None if header is None else 0 if header else -1
    uncommented = [line.replace('"', "") if OPENING.match(line) and line.count('"') % 2 else line for line in lines]
    # A mark that no line has gives a single column, for which one of them will do.
    marks = [mark for mark in SEPARATORS if mark in ",;" or any(mark in line for line in lines)]
    heads = {mark: list(_records(uncommented, mark)) for mark in marks}
    layouts = {mark: find_layout([cells for _, cells in head], wanted, row) for mark, head in heads.items()}
    # Commas may be decimal marks, so another mark that divides the data as well goes first.
    mark = max(layouts, key=lambda mark: (layouts[mark].score, mark != "," and len(layouts[mark].names) > 1))
    for pattern in () if layouts[mark].has_divided_header else cell_patterns(lines):
        spaced = spaced_layout(lines, pattern, wanted, row)
        if _goes_before(spaced, layouts[mark]):
            mark, layouts[pattern] = pattern, spaced
    above = [before for before, _ in heads[mark]] if mark in heads else range(len(lines))
    return mark, layouts[mark], [skipped + before + 1 for before in above]


def _goes_before(spaced: Layout, other: Layout) -> bool:
    """Whether spaces part the columns, and not the words of a name, a number from its unit or a date from its time."""
    if len(spaced.names) < 2:
        return False
    if spaced.found != other.found:
        return spaced.found > other.found
    if spaced.body is None:
        return False
    if other.body is None:
        return (spaced.header is not None and not spaced.body.tally(spaced.names)[0]) or len(spaced.body.values) > 1
    if len(other.names) == 1:
        return other.header is None and not spaced.body.words and DATE not in other.body.values.values()
    names_more = sum(map(bool, spaced.names)) > sum(map(bool, other.names))
    return (-len(spaced.body.words), names_more) > (-len(other.body.words), False)


def _without_closing(content: bytes, separator: str, layout: Layout) -> bytes:
    lines = content[-_TAIL_LENGTH:].splitlines(keepends=True)[1:][-CLOSING_ROWS:]
    texts = list(takewhile(lambda text: text.count('"') % 2 == 0, (line.decode() for line in reversed(lines))))[::-1]
    if separator in CELL_PATTERNS:
        rows = [cells_of(text, separator) for text in texts]
    else:
        rows = [next(_records([text], separator))[1] for text in texts]
    count = closing_rows(rows, layout.body)
    return content[: -sum(map(len, lines[-count:]))] if count else content


def as_utf8(raw: bytes, encoding: str | None, path: Path) -> bytes:
    """From UTF-8, UTF-16 with its byte-order mark, or Windows-1252, unless an `encoding` is named."""
    if encoding:
        try:
            return raw.decode(known_encoding(encoding)).removeprefix("\ufeff").encode()
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} text: {error}") from None
    if raw.isascii():  # there is nothing to convert
        return raw
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").disabled = True  # its warning is our refusal
    found = UnicodeDammit(raw, user_encodings=_ENCODINGS)
    # Failing those, it goes by a statistical detector's guess, if one happens to be installed.
    is_guess = found.original_encoding not in (found.detector.sniffed_encoding, *_ENCODINGS)
    if is_guess or found.contains_replacement_characters or found.unicode_markup is None:
        raise InputError(f"{path} {_NOT_TEXT}")
    return found.unicode_markup.encode()


def known_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding} names no encoding; try utf-8, utf-16 or cp1252") from None
    return encoding


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of lines above it. A quoted cell may run over several."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    above = 0
    for cells in reader:
        yield above, cells
        above = reader.line_num


def _kinds(names: list[str], head: list[list[str]], wanted: Wanted) -> list[type[pl.DataType]]:
    """Numbers that start plainly are parsed as they are read, which is much quicker than by way of text."""
    numeric = set(map(plain_name, [*wanted.numbers, *wanted.optional]))
    kinds: list[type[pl.DataType]] = []
    for k, name in enumerate(map(plain_name, names)):
        cells = ",".join(row[k] for row in head if len(row) > k)
        timed = wanted.time is not None and name == plain_name(wanted.time)
        plain = (timed or name in numeric) and re.fullmatch(r"[0-9.,eE+-]*", cells) and not re.search(r"\d-", cells)
        number = pl.Int64 if timed and not re.search("[.eE]", cells) else pl.Float64
        kinds.append(number if plain else pl.String)
    return kinds


def _regular(content: bytes, separator: str, kinds: list[type[pl.DataType]], above: int) -> _Body | None:
    """What follows the lines `above`, read by Polars, or None unless the text keeps to the letter of CSV."""
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        return None
    if content.startswith(b"x"):  # Polars takes x^ and the like for the start of zlib's data. The header is skipped.
        content = b" " + content
    schema = {f"column_{k}": kind for k, kind in enumerate(kinds)}
    try:
        cells = pl.read_csv(content, has_header=False, separator=separator, schema=schema, skip_lines=above)
    except pl.exceptions.PolarsError:
        return None if set(kinds) == {pl.String} else _regular(content, separator, [pl.String] * len(kinds), above)
    if b'"' in content:
        lines = content.count(b"\n") + (not content.endswith(b"\n")) - above
        if len(cells) != lines or any(text.str.contains(r'^\s+"').any() for text in cells.select(pl.col(pl.String))):
            return None
    return cells, pl.int_range(above + 1, above + 1 + len(cells), dtype=pl.UInt32, eager=True)


def _irregular(content: bytes, separator: str, width: int, path: Path, above: int) -> _Body:
    """The same, more slowly, for a stray quote, a space before one, or a line break in a cell."""
    starts, rows = [], []
    lines = islice(io.StringIO(content.decode().rstrip("\r\n") + "\n\0", newline=""), above, None)
    for before, cells in _records(lines, separator):
        starts.append(above + before + 1)
        if "".join(cells[width:]).strip():
            raise InputError(f"{path}, line {starts[-1]}, has {len(cells)} cells, but the header has {width}")
        rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
    if rows.pop()[0] != "\0":  # the mark after the last line fell inside a cell
        raise InputError(f"{path}, line {starts[-1]}, opens a quote that it does not close")
    schema = {f"column_{k}": pl.String for k in range(width)}
    return pl.DataFrame(rows, schema, orient="row"), pl.Series(starts[:-1], dtype=pl.UInt32)
