"""A file of any format as a frame of the columns that a command asked for."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import polars as pl

from priorly import tasks
from priorly.errors import InputError, PriorlyError
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.columns import ColumnReader
from priorly.frames.files.delimited import as_utf8, read_delimited
from priorly.frames.files.formats import WIDE_MARKS, format_of, unpacked
from priorly.frames.files.grids import Grid, without_padding
from priorly.frames.files.naming import with_names
from priorly.frames.files.notations import ABOVE, BELOW, with_sd_columns
from priorly.frames.files.time_columns import found_or_time, with_time
from priorly.frames.part_names import in_columns
from priorly.frames.tables import absent, match_name

Finder = Callable[[Grid], Wanted]  # chooses the columns to read, once it has seen the cells
_ROWS_WORTH_THREADS = 5000


@dataclass(frozen=True)
class Sheet:
    """A file's table, less any title above it, row of units and blank rows."""

    frame: pl.DataFrame  # the columns asked for, in the file's order and under the file's names
    path: Path
    grid: Grid
    spelling: Spelling

    def name(self, name: str) -> str:
        """A column's name as the file spells it."""
        return match_name(name, self.grid.names)

    def column(self, name: str) -> pl.Series:
        return self.frame[self.name(name)]

    def sd_of(self, name: str) -> str | None:
        """The column of sds that came with this one, in cells like 1.5±0.1."""
        return self.grid.sds.get(self.name(name))

    def limits(self, name: str) -> tuple[pl.Series, pl.Series]:
        """Which of a column's readings were below their numbers, as <0.5 is, and which were above."""
        cells = self.grid.column(self.name(name))
        if cells.dtype != pl.String:
            return (pl.repeat(False, len(cells), eager=True),) * 2
        read = self.column(name).is_not_null()
        return cells.str.contains(BELOW) & read, cells.str.contains(ABOVE) & read

    def whole(self, typed: bool) -> pl.DataFrame:
        """Every column, to be written back unharmed: as text, or with `typed` as the numbers and dates it has."""
        reader = ColumnReader(self.grid, self.spelling)
        return pl.DataFrame([reader.unharmed(column, typed) for column in _every_column(self.grid)])

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Within this block, an error about a row of the frame names the file and the file's own line."""
        try:
            yield
        except PriorlyError as error:
            if error.row is None:
                raise
            raise type(error)(f"{self.path}, {self.grid.place} {self.grid.places[error.row]}: {error.cause}") from None


def read_sheet(path: Path, wanted: Wanted, spelling: Spelling, find: Finder | None = None) -> Sheet:
    """With `find`, the columns to read are those that it chooses once it has seen the cells."""
    grid = with_sd_columns(_read_grid(path, _in_parts(wanted), spelling))
    grid = with_names(grid, _in_parts(wanted, grid.names))
    if find and not grid.cells.is_empty():
        wanted = find(grid)
    if wanted.time:
        grid = grid.timed()
    if grid.may_have_padding:
        grid = without_padding(grid, wanted)
    if grid.cells.is_empty():
        raise InputError(f"{path} has no rows")
    sheet = Sheet(pl.DataFrame(), path, grid, spelling)
    with sheet.naming_rows():
        return replace(sheet, frame=read_columns(grid, wanted, spelling))


def _in_parts(wanted: Wanted, present: Sequence[str] = ()) -> Wanted:
    """With the columns of a joined time in its place."""
    parts = in_columns([wanted.time], present)
    return wanted if len(parts) == 1 else replace(wanted, time=None, ids=[*parts, *wanted.ids])


def _read_parquet(path: Path, wanted: Wanted, spelling: Spelling) -> Grid:
    with path.open("rb") as file:
        return _parquet_grid(file)


def _parquet_grid(file: BinaryIO) -> Grid:
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"  # or Polars panics at a zone such as +05:30
    table = pl.read_parquet(file)
    cells = pl.DataFrame({f"column_{k}": _in_known_zone(column.alias("")) for k, column in enumerate(table)})
    return Grid(table.columns, cells, pl.int_range(1, len(cells) + 1, eager=True), may_have_padding=False)


def _in_known_zone(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime) and (column.dtype.time_zone or "").startswith(("+", "-")):
        return column.to_physical().cast(pl.Datetime(column.dtype.time_unit, "UTC"))
    return column


def _read_workbook(path: Path, wanted: Wanted, spelling: Spelling) -> Grid:
    from priorly.frames.files.workbooks import read_workbook

    return read_workbook(path, wanted, spelling)


def _read_by_content(path: Path, wanted: Wanted, spelling: Spelling) -> Grid:
    content = unpacked(path)
    match format_of(content, path, spelling.encoding):
        case "parquet":
            return _parquet_grid(io.BytesIO(content))
        case "gpx":
            from priorly.frames.files.gpx import read_gpx

            return read_gpx(content, path)
        case "nmea":
            from priorly.frames.files.nmea import read_nmea

            # Sentences are ASCII, and what lies between them need not be text.
            is_wide = spelling.encoding or content.startswith(WIDE_MARKS)
            return read_nmea(as_utf8(content, spelling.encoding, path) if is_wide else content, path)
        case "json":
            from priorly.frames.files.json_lines import read_json

            return read_json(as_utf8(content, spelling.encoding, path), path)
    return read_delimited(content, path, wanted, spelling)


# The reader for each suffix. A file with any other is known by its content.
_READERS = {".parquet": _read_parquet, ".xlsx": _read_workbook, ".xlsm": _read_workbook}


def _read_grid(path: Path, wanted: Wanted, spelling: Spelling) -> Grid:
    suffix = path.suffix.lower()
    reader = _READERS.get(suffix, _read_by_content)
    if spelling.sheet is not None and reader is not _read_workbook:
        raise InputError(f"--sheet is for a workbook, and {path} is not one")
    if reader is _read_by_content and suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"cannot read {path}: save it as xlsx or CSV")
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, or give priorly filter a --scheduler")
    try:
        return reader(path, wanted, spelling)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except pl.exceptions.PolarsError as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error


def read_columns(grid: Grid, wanted: Wanted, spelling: Spelling, partial: bool = False) -> pl.DataFrame:
    """The wanted columns, each parsed as `wanted` says."""
    reader = ColumnReader(grid, spelling, wanted, partial)
    kinds = [
        ([name for name in wanted.optional if not absent([name], grid.names)], reader.numbers),
        ([name for name in wanted.optional_ids if not absent([name], grid.names)], reader.ids),
        (wanted.found, reader.found),
        (wanted.either, reader.either),
        (wanted.labels, reader.labels),
        (wanted.ids, reader.ids),
        ([wanted.by] if wanted.by else [], reader.groups),
        (wanted.numbers, reader.numbers),
    ]
    ways = {match_name(name, grid.names): way for names, way in kinds for name in names}
    ways |= {sd: reader.numbers for name, sd in grid.sds.items() if ways.get(name) == reader.numbers}
    named = [column.alias(name) for name, column in zip(grid.names, grid.cells, strict=True) if name in ways]
    parts = [match_name(name, grid.names) for name in in_columns(filter(None, [wanted.time]), grid.names)]
    for column in [*named, *(grid.column(name).alias(name) for name in parts)]:
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            advice = "a cell must be a number, date or text"
            raise InputError(f"column {column.name!r} holds {column.dtype} values; {advice}")
    columns = _every_column(grid) if wanted.others else named
    columns = [column for column in columns if [column.name] != parts]

    def read_column(column: pl.Series) -> pl.Series:
        return ways[column.name](column) if column.name in ways else found_or_time(reader, column)

    is_long = len(grid.cells) > _ROWS_WORTH_THREADS
    table = pl.DataFrame(tasks.in_parallel(read_column, columns) if is_long else list(map(read_column, columns)))
    return with_time(table, reader, wanted.time, wanted.by) if wanted.time else table


def _every_column(grid: Grid) -> list[pl.Series]:
    """The columns that have a name or any cell. One without a name is called by its place."""
    columns = enumerate(zip(grid.names, grid.cells, strict=True), 1)
    named = [column.alias(name or f"column {k}") for k, (name, column) in columns if name or column.count()]
    names = [column.name for column in named]
    for name in names:
        match_name(name, names)  # which refuses a name that two columns have
    return named
