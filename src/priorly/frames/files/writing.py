"""A frame as a CSV, Parquet or xlsx file, in which text stays text."""

import io
import math
import re
import tempfile
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from priorly.errors import InputError
from priorly.frames.cells import guard, guarded
from priorly.frames.dates import TICKS_PER_SECOND
from priorly.frames.saving import replacing

_WORKBOOK_ROWS, _WORKBOOK_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767
_WORKBOOK_DIGITS = 15
_WORKBOOK_DAYS = date(1900, 3, 1), date(9999, 12, 31)  # before these, it counts a 29 February that never was
_TEXT = pl.String, pl.Categorical, pl.Enum


def is_gpx(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".gpx"


def check_format(path: Path, rows: int = 0) -> None:
    """Raise unless a table of this many rows can be written in the format that `path` names."""
    if is_gpx(path):
        raise InputError(f"cannot write {path}: GPX is for a track of latitude and longitude, from priorly filter")
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"cannot write {path}: a table's name must end in {', '.join(_WRITERS)}")
    if path.suffix.lower() == ".xlsx" and rows > _WORKBOOK_ROWS:
        raise InputError(f"cannot write {path}: {rows:,} rows are more than a workbook holds; use .csv or .parquet")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    check_format(path, len(frame))
    if path.suffix.lower() == ".xlsx" and frame.width > _WORKBOOK_COLUMNS:
        raise InputError(f"cannot write {path}: {frame.width:,} columns are more than a workbook holds")
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](frame, file)


def write_csv(frame: pl.DataFrame, file: BinaryIO, separator: str = ",") -> None:
    columns = [guarded(each.cast(pl.String)) if each.dtype in _TEXT else each for each in _as_cells(frame)]
    frame = pl.DataFrame(dict(zip(map(guard, frame.columns), columns, strict=True)))
    frame.write_csv(file, separator=separator)


def csv_cell(value: object) -> str:
    """One value as `write_csv` spells it, or nearly so, for a row that cannot wait for a frame."""
    if value != value:
        return ""
    if isinstance(value, str):
        text = guard(value)
        return '"' + text.replace('"', '""') + '"' if re.search('[,"\r\n]', text) else text
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        hours, rest = divmod(value, timedelta(hours=1))  # which go on past 24
        return f"{hours:02}{str(rest).removeprefix('0')}" if hours >= 0 else csv_cell(str(value))
    return str(value).lower() if isinstance(value, (int, float)) else csv_cell(str(value))


def _as_cells(frame: pl.DataFrame) -> list[pl.Series]:
    """Columns that a grid of cells can hold. They lose their names, which Polars may take for patterns."""
    for name, kind in frame.schema.items():
        if kind.is_nested() or kind == pl.Binary:
            raise InputError(f"column {name!r} holds {kind} values, which only a .parquet file can keep")
    columns = [column.alias("") for column in frame.get_columns()]
    return [_without_durations(column) for column in columns]


def _without_durations(column: pl.Series) -> pl.Series:
    """Durations become times of day if they all are such, or else seconds."""
    if not isinstance(column.dtype, pl.Duration):
        return column
    seconds = column.to_physical() / TICKS_PER_SECOND[column.dtype.time_unit]
    within_a_day = seconds.is_between(0, 86_400, closed="left").all()
    return column.dt.total_nanoseconds().cast(pl.Time) if within_a_day else seconds


def _write_parquet(frame: pl.DataFrame, file: BinaryIO) -> None:
    """By way of memory, since Polars hides a full disk in an error of its own."""
    content = io.BytesIO()
    frame.write_parquet(content)
    file.write(content.getbuffer())


def _write_workbook(frame: pl.DataFrame, file: BinaryIO) -> None:
    import xlsxwriter

    columns = [column if _fits_a_workbook(column) else _as_text(column) for column in _as_cells(frame)]
    frame = pl.DataFrame(dict(zip(frame.columns, columns, strict=True)))
    content = io.BytesIO()  # an archive that is left open on a full disk would fail again as it is swept up
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        book = xlsxwriter.Workbook(content, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        _fill_workbook(book, frame)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError that it wraps
    file.write(content.getvalue())


def _fits_a_workbook(column: pl.Series) -> bool:
    """Whether a workbook keeps these values. It has 15 digits, milliseconds, a limited calendar and no time zones."""
    kind = column.dtype
    if kind.is_integer():
        return not (column.cast(pl.Float64).abs() >= 10.0**_WORKBOOK_DIGITS).any()
    if kind.is_decimal():
        digits = column.cast(pl.String).str.replace(r"(\.\d*?)0*$", "$1").str.replace_all(r"^[-0.]*|\.", "")
        return not (digits.str.len_bytes() > _WORKBOOK_DIGITS).any()
    if kind in (pl.Datetime, pl.Time) and (column.dt.nanosecond() % 10**6 != 0).any():
        return False
    if kind in (pl.Datetime, pl.Date):
        return not getattr(kind, "time_zone", None) and column.cast(pl.Date).is_between(*_WORKBOOK_DAYS).all()
    return True


def _as_text(column: pl.Series) -> pl.Series:
    return column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)


def _fill_workbook(book: Any, frame: pl.DataFrame) -> None:
    sheet = book.add_worksheet()
    forms = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Time: "hh:mm:ss"}
    formats = [book.add_format({"num_format": forms.get(kind.base_type(), "General")}) for kind in frame.dtypes]
    sheet.set_column(0, frame.width - 1, 20)
    sheet.freeze_panes(1, 0)
    for row, cells in enumerate([frame.columns, *frame.iter_rows()]):
        for column, cell in enumerate(cells):
            if isinstance(cell, str) or (isinstance(cell, float) and not math.isfinite(cell)):
                sheet.write_string(row, column, _short_enough(str(cell), frame, column))
            else:
                sheet.write(row, column, cell, formats[column])


def _short_enough(text: str, frame: pl.DataFrame, column: int) -> str:
    """A workbook counts in UTF-16, where an emoji is two characters, and the writer would cut what is over."""
    if len(text.encode("utf-16-le")) > 2 * _CELL_LENGTH:
        cell = f"column {frame.columns[column][:40]!r} holds {text[:40]!r}..."
        raise InputError(f"{cell}, which is longer than a workbook's cell holds; use .csv or .parquet")
    return text


_WRITERS = {
    ".csv": write_csv,
    ".tsv": lambda frame, file: write_csv(frame, file, "\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
