"""A text file with commas, semicolons, tabs or bars between its cells, as a grid."""

import csv
import io
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from priorly.errors import InputError
from priorly.frames.grids import HEAD_ROWS, Grid, find_header, header_names

SEPARATORS = ",;\t|"
_HEAD_LENGTH = 1 << 22


def read_delimited(path: Path, wanted: Sequence[str], encoding: str | None) -> Grid:
    raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    text = decoded(raw, encoding, str(path)).rstrip("\0\x1a")  # what a logger pads a file with
    lines = list(islice(io.StringIO(text[:_HEAD_LENGTH], newline=""), HEAD_ROWS))
    if not "".join(lines).strip():
        raise InputError(f"{path} has no rows")
    heads = {mark: _head(lines, mark) for mark in SEPARATORS}
    headers = {mark: find_header([cells for _, cells in head], wanted) for mark, head in heads.items()}
    separator = max(headers, key=headers.__getitem__)
    above, header = heads[separator][headers[separator][1]]
    names, body = header_names(header), text[sum(map(len, lines[:above])) :]
    cells, starts = _regular(body, separator, len(names)) or _irregular(body, separator, len(names), path, above)
    return Grid(names, cells, starts + (above + 1), "line", separator).rows(slice(1, None))


def decoded(raw: bytes, encoding: str | None, source: str) -> str:
    """Bytes as text: UTF-8, UTF-16 with its byte-order mark, or Windows-1252, unless an `encoding` is named."""
    from bs4.dammit import UnicodeDammit

    if encoding or not raw:
        try:
            return raw.decode(known_encoding(encoding or "utf-8")).removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{source} is not {encoding} text: {error}") from None
    logging.getLogger("bs4.dammit").disabled = True  # its warning is our refusal
    found = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"])
    text = found.unicode_markup or ""
    if found.contains_replacement_characters or "\0" in text[:1000].partition("\n")[0]:
        raise InputError(f"{source} cannot be read as text; if it is text, name its encoding with --encoding")
    return text


def known_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"--encoding {encoding} names no encoding; try utf-8, utf-16 or cp1252") from None
    return encoding


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the number of lines above it. A quoted cell may run over several."""
    reader, above = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        yield above, cells
        above = reader.line_num


def _head(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    head: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # a quote left open, or a cell far too long for a header
        head.extend(_records(lines, separator))
    return head or [(0, [""])]


def _regular(body: str, separator: str, width: int) -> tuple[pl.DataFrame, pl.Series] | None:
    """The cells and each row's line, by Polars, if the text keeps to the letter of CSV."""
    if "\r" in body and body.count("\r") != body.count("\r\n"):
        return None
    schema = {f"column_{k}": pl.String for k in range(width)}
    try:
        cells = pl.read_csv(body.encode(), has_header=False, separator=separator, schema=schema)
    except pl.exceptions.PolarsError:
        return None
    if '"' in body:
        lines = body.count("\n") + (not body.endswith("\n"))
        if len(cells) != lines or cells.select(pl.any_horizontal(pl.all().str.contains(r'^\s+"').any())).item():
            return None
    return cells, pl.int_range(len(cells), dtype=pl.UInt32, eager=True)


def _irregular(body: str, separator: str, width: int, path: Path, above: int) -> tuple[pl.DataFrame, pl.Series]:
    """The same, more slowly, for a stray quote, a space before one, a spare separator or a line break in a cell."""
    starts, rows, last = [], [], -1
    try:
        for last, cells in _records(io.StringIO(body + "\n\0", newline=""), separator):
            if "".join(cells[width:]).strip():
                place = f"{path}, line {above + last + 1}"
                raise InputError(f"{place}, has {len(cells)} cells, but the header has {width}")
            starts.append(last)
            rows.append([cell or None for cell in cells[:width]] + [None] * (width - len(cells)))
    except csv.Error:
        place = f"{path}, after line {above + last + 1}"
        raise InputError(
            f"{place}, has a quote left open or a cell of over {csv.field_size_limit():,} letters"
        ) from None
    if rows.pop()[0] != "\0":  # the mark after the last line fell inside a cell
        raise InputError(f"{path}, line {above + last + 1}, opens a quote that it does not close")
    schema = {f"column_{k}": pl.String for k in range(width)}
    return pl.DataFrame(rows, schema, orient="row"), pl.Series(starts[:-1], dtype=pl.UInt32)
