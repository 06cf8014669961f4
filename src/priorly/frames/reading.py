"""A CSV, TSV, xlsx or Parquet file as a frame of the columns that a command asked for."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from priorly.errors import InputError, unknown
from priorly.frames.cells import GUARDED, as_plain_numbers, is_units, unguarded
from priorly.frames.tables import match_name, plain_name

_SEPARATORS = ",;\t|"
_HEAD_ROWS, _HEAD_BYTES = 100, 1 << 20  # the header is looked for this far down


@dataclass(frozen=True)
class Sheet:
    """A file's table. Columns of a text file or a workbook are still text, since only their user knows their kind."""

    frame: pl.DataFrame
    place: str  # what the file calls a row
    places: pl.Series  # the number by which the file knows each row


def read_sheet(path: Path, numbers: Sequence[str], time: str | None, by: str | None, sheet: str | None) -> Sheet:
    """The table with the columns `numbers`, `time` and `by`, less any title above it and any row of units."""
    suffix, keys = path.suffix.lower(), [name for name in (time, by) if name]
    wanted, numeric = [*numbers, *keys], [*numbers, time] if time else numbers
    if sheet is not None and suffix != ".xlsx":
        raise InputError(f"--sheet is for a workbook, and {path} is not one")
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if suffix == ".parquet":
            frame = pl.read_parquet(path.resolve(), glob=False)
            found = Sheet(frame, "row", pl.int_range(1, len(frame) + 1, eager=True))
        elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            found = _table(*_read_workbook(path, wanted, numeric, sheet), "row", wanted, numeric, time, None)
        else:
            grid, header, separator = _read_text(path, head, wanted)
            found = _table(grid, header, "line", wanted, numeric, time, separator)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except pl.exceptions.PolarsError as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    if found.frame.is_empty():
        raise InputError(f"{path} has no rows")
    return found


def _header_score(row: Sequence[str | None], wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the wanted names a row has, and then how many cells."""
    cells = [plain_name(unguarded(cell)) for cell in row if cell]
    return sum(plain_name(name) in cells for name in wanted), len(cells)


def _best_header(rows: Sequence[Sequence[str | None]], wanted: Sequence[str]) -> int:
    return max(range(len(rows)), key=lambda k: _header_score(rows[k], wanted))


def _read_text(path: Path, head: bytes, wanted: Sequence[str]) -> tuple[pl.DataFrame, int, str]:
    """The cells from the header on, the number of lines above it, and the separator."""
    lines = io.StringIO(head.decode("utf-8-sig", "replace"), newline="").readlines(_HEAD_BYTES)[:_HEAD_ROWS]
    if b"\0" in head[:100]:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    if not "".join(lines).strip():
        raise InputError(f"{path} has no rows")
    candidates = [(k, mark, _cells(line, mark)) for k, line in enumerate(lines) for mark in _SEPARATORS]
    header, separator, names = candidates[_best_header([cells for *_, cells in candidates], wanted)]
    try:
        grid = pl.read_csv(
            path.resolve(),
            has_header=False,
            separator=separator,
            skip_lines=header,
            schema={f"column_{i}": pl.String for i in range(len(names))},
            eol_char="\r" if lines[header].endswith("\r") else "\n",
            glob=False,
        )
    except pl.exceptions.PolarsError as error:
        raise _malformed(path, header, separator, len(names), error) from error
    return grid, header, separator


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])


def _malformed(path: Path, header: int, separator: str, columns: int, error: Exception) -> InputError:
    """Polars does not say which line it stopped at, so look for it."""
    with path.open(encoding="utf-8", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if number > header and "\ufffd" in line:
                return InputError(f"{path}, line {number}, is not UTF-8 text; save the file as CSV UTF-8")
            if number > header and (count := len(_cells(line, separator))) > columns:
                return InputError(f"{path}, line {number}, has {count} cells, but the header has {columns}")
            if number > header and line.count('"') % 2:
                return InputError(f"{path}, line {number}, opens a quote that it does not close")
    return InputError(f"cannot read {path}: {str(error).splitlines()[0]}")


def _read_workbook(
    path: Path, wanted: Sequence[str], numeric: Sequence[str], sheet: str | None
) -> tuple[pl.DataFrame, int]:
    """The cells as text from the header on, and the number of rows above it."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names)

        def load(name: str, kind: str, rows: int | None = None) -> pl.DataFrame:
            loaded = book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)  # type: ignore[call-overload]
            return pl.DataFrame(loaded.to_polars())

        heads = {
            name: load(name, "string", _HEAD_ROWS).rows() or [()] for name in ([sheet] if sheet else book.sheet_names)
        }
        scores = {name: _header_score(rows[_best_header(rows, wanted)], wanted) for name, rows in heads.items()}
        if len(whole := [name for name in scores if scores[name][0] == len(wanted)]) > 1:
            raise InputError(f"{path} has these columns on the sheets {whole}; choose one with --sheet")
        name = max(scores, key=scores.__getitem__)
        header = _best_header(heads[name], wanted)
        text, exact = load(name, "string")[header:], load(name, "float")[header:]
    except fastexcel.FastExcelError as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    if text.is_empty():
        raise InputError(f"{path} has no rows")
    # As text, a workbook's numbers are rounded to nine decimals.
    for cells, values in zip(text, exact, strict=True):
        if plain_name(cells[0]) in map(plain_name, numeric):
            spelt = values.cast(pl.String).str.strip_suffix(".0")
            text = text.with_columns(cells.zip_with(cells.cast(float, strict=False).is_null() | spelt.is_null(), spelt))
    return text, header


def _table(
    grid: pl.DataFrame,
    header: int,
    place: str,
    wanted: Sequence[str],
    numeric: Sequence[str],
    time: str | None,
    separator: str | None,
) -> Sheet:
    names = [unguarded((name or "").strip().strip('"')) for name in grid.row(0)]
    for name in wanted:
        match_name(name, names)
    body = grid.with_row_index("place", header + 1)[1:]
    blank = body.select(pl.all_horizontal(pl.exclude("place").str.strip_chars().fill_null("") == "")).to_series()
    # Without a time each row is a step, so a blank one is a missing reading if the file has no other columns.
    if time is None and sum(map(bool, names)) <= len(wanted):
        empty = body.select(pl.all_horizontal(pl.exclude("place").is_null())).to_series()
        blank = empty.cum_min(reverse=True) | empty.cum_min()
    body = body.filter(~blank) if blank.any() else body
    if len(body) > 1 and is_units(body.row(0)[1:], timed=time is not None):
        body = body[1:]
    columns = {}
    for name, cells in zip(names, body.drop("place"), strict=True):
        if name and name not in columns:
            columns[name] = cells
    for name in {match_name(name, names) for name in numeric}:
        columns[name] = as_plain_numbers(columns[name], name, separator)
    for name in {match_name(name, names) for name in wanted} - {match_name(name, names) for name in numeric}:
        cells = columns[name].str.strip_chars().replace("", None)
        columns[name] = cells.str.replace(GUARDED, "$1") if separator else cells
    return Sheet(pl.DataFrame(columns), place, body["place"])
