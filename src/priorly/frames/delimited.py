"""A text file with commas, semicolons, tabs or bars between its cells, as a grid."""

import csv
import io
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from priorly.errors import InputError
from priorly.frames.grids import HEAD_ROWS, Grid, find_header, header_names

SEPARATORS = ",;\t|"
_HEAD_LENGTH = 1 << 22


def read_delimited(path: Path, wanted: Sequence[str], encoding: str | None) -> Grid:
    text = _decoded(path, encoding)
    lines = list(islice(io.StringIO(text[:_HEAD_LENGTH], newline=""), HEAD_ROWS))
    if not "".join(lines).strip():
        raise InputError(f"{path} has no rows")
    headers = {mark: find_header([split(line, mark) for line in lines], wanted) for mark in SEPARATORS}
    separator = max(headers, key=headers.__getitem__)
    header = headers[separator][1]
    names = header_names(split(lines[header], separator))
    try:
        cells = pl.read_csv(
            text.encode(),
            has_header=False,
            separator=separator,
            skip_lines=header,
            schema={f"column_{i}": pl.String for i in range(len(names))},
            eol_char="\r" if lines[header].endswith("\r") else "\n",
        )
    except pl.exceptions.PolarsError as error:
        raise _malformed(path, text, header, separator, len(names)) or error from None
    return Grid(names, cells[1:], header + 2, "line", separator)


def split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _decoded(path: Path, encoding: str | None) -> str:
    from bs4.dammit import UnicodeDammit

    raw = path.read_bytes()
    try:
        text = (
            raw.decode(encoding) if encoding else UnicodeDammit(raw, user_encodings=["utf-8", "cp1252"]).unicode_markup
        )
    except LookupError:
        raise InputError(f"--encoding {encoding} names no encoding; try utf-8, utf-16 or cp1252") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text: {error}") from None
    if text is None or "\0" in text[:1000]:
        raise InputError(f"{path} cannot be read as text; if it is text, name its encoding with --encoding")
    return text.removeprefix("\ufeff")


def _malformed(path: Path, text: str, header: int, separator: str, columns: int) -> InputError | None:
    """Polars does not say which line it stopped at, so look for it."""
    for number, line in islice(enumerate(io.StringIO(text, newline=""), 1), header, None):
        if (count := len(split(line, separator))) > columns:
            return InputError(f"{path}, line {number}, has {count} cells, but the header has {columns}")
        if line.count('"') % 2:
            return InputError(f"{path}, line {number}, opens a quote that it does not close")
    return None
