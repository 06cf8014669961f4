"""Columns that only spaces keep apart, as Fortran, NumPy and many agencies write them."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from priorly.errors import InputError
from priorly.frames.files.grids import COMMENT, Row
from priorly.frames.files.layouts import PROSE, VALUES, WORD, Body, Layout, find_layout, is_comment, kind_of
from priorly.frames.notices import say
from priorly.frames.part_names import WEEK_AND_SECONDS
from priorly.frames.tables import absent
from priorly.summary import counted

_CELL = r'"[^"]*"|[^ \t\r\n]+'
_DATE_AND_TIME = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4} [0-9]{1,2}:[0-9:.]+(?: [AP]M\b)?"
# A date and its time are two cells, or one. So are a GPS week and its seconds.
CELL_PATTERNS = _CELL, f"{_DATE_AND_TIME}|{_CELL}", f"^{WEEK_AND_SECONDS}|{_CELL}"
# A header's names are apart by any spaces, though a unit in brackets stays with its name; or by several; or by commas.
_NAME_PATTERNS = _CELL, r"\S+(?: [(\[][^)\]]*[)\]])?", r"\S+(?: \S+)*", r"[^,\s](?:[^,]*[^,\s])?"
_LABEL = re.compile(r"^\s*\w+:(?= )")  # as in "Data: y x"
_COMMENT_LINE = r"^\s*[#%]([^0-9]|$)"
_CHUNK_BYTES, _MOST_CHUNK_BYTES = 1 << 17, 1 << 22  # that are split at a time: for each column, and in all
_ALIGNED_ROWS = 20  # that show where the columns stand


def cell_patterns(lines: Sequence[str]) -> tuple[str, ...]:
    """Those worth trying. Only a header's word tells GPS time from a year beside a reading."""
    is_gps = all(any(re.match(start, line) for line in lines) for start in (r"\W*GPST\b", WEEK_AND_SECONDS))
    return CELL_PATTERNS[-1:] if is_gps else CELL_PATTERNS[:-1]


def cells_of(line: str, pattern: str) -> list[str]:
    if COMMENT.match(line):
        return [line.strip()]
    return [cell.strip('"') for cell in re.findall(pattern, line)]


def spaced_layout(lines: Sequence[str], pattern: str, wanted: Sequence[str], header: int | None) -> Layout:
    rows: list[Row] = [cells_of(line, pattern) for line in lines]
    body = Body.of(rows)
    start = body.first_row(rows) if body else None
    if body is None or start is None:
        return find_layout(rows, wanted, header)
    for k in range(start):
        names = _names_over(lines[k], lines[start], pattern)
        if PROSE.search(_LABEL.sub("", lines[k]).rstrip()) and absent(wanted, names) == list(wanted):
            names = []
        mark = "# " if is_comment(rows[k]) else ""
        rows[k] = [mark + names[0], *names[1:]] if names else [mark + lines[k].strip()] if rows[k] else []
    layout = find_layout(rows, wanted, header)
    if layout.header is None or layout.header >= start:
        return layout
    # Units and rules under the header are seldom one to a column.
    data = (k for k in range(layout.start, start) if kind_of(cells_of(lines[k] + " -", pattern)[0]) in VALUES)
    full = (k for k in range(layout.start, start) if 0 not in body.values and len(rows[k]) == len(rows[start]))
    return layout._replace(start=min(next(data, start), next(full, start)))


def _names_over(line: str, data: str, pattern: str) -> list[str]:
    """A line as a name for each cell of a line of `data`, or nothing if it has too many or too few."""
    for lead in COMMENT, _LABEL:
        line = lead.sub(lambda found: " " * len(found[0]), line)
    cells = list(re.finditer(pattern, data))
    for way in _NAME_PATTERNS:
        names = [name.strip('",') for name in re.findall(way, line)]
        if len(names) == len(cells):
            return names
    words = list(re.finditer(_CELL, line))
    if len(words) == len(cells) - 1 and words:  # the first column has no name, if the others stand over their cells
        over = all(a.start() < b.end() and b.start() < a.end() for a, b in zip(words[1:], cells[2:], strict=True))
        if (over and len(words) > 1) or data.startswith('"'):
            return ["", *(word[0].strip('"') for word in words)]
    return []


def spaced_cells(
    content: bytes, above: int, layout: Layout, pattern: str, path: Path
) -> tuple[pl.DataFrame, pl.Series]:
    """The cells after the lines `above`, and the line of each row."""
    parts, start, first, full = [], 0, 1, list[str]()
    chunk = min(_CHUNK_BYTES * len(layout.names), _MOST_CHUNK_BYTES)
    while start < len(content):
        end = content.find(b"\n", start + chunk) + 1 or len(content)
        text = content[start:end].decode().replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
        lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", first)
        start, first = end, first + len(lines)
        is_data = pl.col("text").str.contains(r"\S") & ~pl.col("text").str.contains(_COMMENT_LINE)
        parts.append(_split(lines.filter(pl.col("line") > above, is_data), full, layout, pattern, path))
    table = pl.concat(parts)
    remarks = table["line"].filter(table["remark"])
    if len(remarks):
        say(f"Words after the last column were passed over on {counted(len(remarks), 'line')}, from line {remarks[0]}.")
    cells = table.drop("line", "remark")
    return cells.select(pl.all().str.strip_chars('"')) if b'"' in content else cells, table["line"]


def _split(lines: pl.DataFrame, full: list[str], layout: Layout, pattern: str, path: Path) -> pl.DataFrame:
    """`full` has some earlier lines without a blank, and is renewed from these."""
    width = len(layout.names)
    cells = lines["text"].str.extract_all(pattern)
    counts = cells.list.len()
    columns = [cells.list.get(k, null_on_oob=True).alias(f"column_{k}") for k in range(width)]
    uneven = (counts != width).arg_true()
    full[:] = [*lines["text"].filter(counts == width).head(_ALIGNED_ROWS), *full][:_ALIGNED_ROWS]
    if len(uneven):
        edges = _edges(full, pattern)
        rows = []
        for line, text in lines[uneven].select("line", "text").rows():
            try:
                rows.append(_as_row(text, edges, layout, pattern))
            except InputError as error:
                raise InputError(f"{path}, line {line}, {error}") from None
        mended = zip(columns, zip(*rows, strict=True), strict=True)
        columns = [column.scatter(uneven, pl.Series(own, dtype=pl.String)) for column, own in mended]
    ends_in_values = layout.body is not None and width - 1 not in layout.body.words
    return pl.DataFrame([lines["line"], ((counts > width) & ends_in_values).alias("remark"), *columns])


class SpacedLines:
    """Splits a stream's lines, one at a time. Its first full ones show where the columns stand."""

    def __init__(self, layout: Layout, pattern: str) -> None:
        self._layout, self._pattern = layout, pattern
        self._full: list[str] = []

    def split(self, line: str) -> list[str]:
        if not line.strip() or re.match(_COMMENT_LINE, line):
            return [line.strip() and "#"]
        cells = cells_of(line, self._pattern)
        if len(cells) == len(self._layout.names):
            self._full += [line] if len(self._full) < _ALIGNED_ROWS else []
            return cells
        try:
            row = _as_row(line, _edges(self._full, self._pattern), self._layout, self._pattern)
        except InputError as error:
            raise InputError(f"the line {error}") from None
        return [(cell or "").strip('"') for cell in row]


def _as_row(line: str, edges: list[dict[int, int]], layout: Layout, pattern: str) -> list[str | None]:
    row = _placed(line, edges, layout, pattern)
    if row is None:
        count = f"{counted(len(cells_of(line, pattern)), 'cell')} apart by spaces"
        advice = "write NA for a blank, and quote text with spaces"
        raise InputError(f"has {count}, but the table has {len(layout.names)}; {advice}")
    return row


def _edges(lines: list[str], pattern: str) -> list[dict[int, int]]:
    """The columns by the place where their cells always start in these lines, and by where they always end."""
    spans = zip(*([cell.span() for cell in re.finditer(pattern, line)] for line in lines), strict=False)
    edges: list[dict[int, int]] = [{}, {}]
    for column, cells in enumerate(spans):
        for side, places in zip(edges, zip(*cells, strict=True), strict=True):
            side |= {places[0]: column} if len(set(places)) == 1 else {}
    return edges


def _placed(line: str, edges: list[dict[int, int]], layout: Layout, pattern: str) -> list[str | None] | None:
    """A line of too many or too few cells as one for each column, if there is no doubt which is which."""
    cells, width, body = list(re.finditer(pattern, line)), len(layout.names), layout.body
    row: list[str | None] = [cell[0] for cell in cells]
    if len(cells) > width:
        if body is None or body.tally(row)[1] or kind_of(row[width]) != WORD:
            return None
        if width - 1 in body.words:
            row[width - 1] = line[cells[width - 1].start() :].strip()
        return row[:width]
    is_aligned = any(re.search("  ", line[: cell.start()]) for cell in cells)  # single spaces line up only by chance
    places = [edges[1].get(cell.end(), edges[0].get(cell.start())) for cell in cells]
    if not is_aligned or None in places or len(set(places)) < len(places):
        return None
    placed = dict(zip(places, row, strict=True))
    return [placed.get(column) for column in range(width)]
