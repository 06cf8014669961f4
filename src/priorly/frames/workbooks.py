"""A workbook's sheet as a grid."""

from collections.abc import Sequence
from pathlib import Path

import fastexcel
import polars as pl

from priorly.errors import InputError, unknown
from priorly.frames.grids import HEAD_ROWS, Grid, find_header, header_names


def read_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Grid:
    try:
        book = fastexcel.read_excel(path)
        sheet, header = _choose_sheet(path, book, wanted, sheet)
        text, exact = _load(book, sheet, "string")[header:], _load(book, sheet, "float")[header:]
    except fastexcel.FastExcelError as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    cells = pl.DataFrame([_in_full(*pair) for pair in zip(text, exact, strict=True)])
    return Grid(header_names(cells.row(0)), cells[1:], header + 2)


def _load(book: fastexcel.ExcelReader, sheet: str, kind: str, rows: int | None = None) -> pl.DataFrame:
    loaded = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind)  # type: ignore[call-overload]
    return pl.DataFrame(loaded.to_polars())


def _choose_sheet(path: Path, book: fastexcel.ExcelReader, wanted: Sequence[str], sheet: str | None) -> tuple[str, int]:
    """The one sheet that has the table, and its header's row."""
    if sheet is not None and sheet not in book.sheet_names:
        raise unknown("sheet", sheet, book.sheet_names)
    heads = {name: _load(book, name, "string", HEAD_ROWS) for name in ([sheet] if sheet else book.sheet_names)}
    headers = {name: find_header(head.rows(), wanted) for name, head in heads.items() if len(head) > 1}
    if not headers:
        raise InputError(f"{path} has no rows")
    if len(fitting := [name for name, (score, _) in headers.items() if score[0] == len(wanted)]) > 1:
        raise InputError(f"{path} has such a table on the sheets {fitting}; choose one with --sheet")
    best = max(headers, key=headers.__getitem__)
    return best, headers[best][1]


def _in_full(text: pl.Series, exact: pl.Series) -> pl.Series:
    """As text, a workbook's numbers are rounded to nine decimals. This gives them all their digits."""
    rounded = (text.cast(float, strict=False) != exact).fill_null(False)
    return exact.cast(pl.String).zip_with(rounded, text) if rounded.any() else text
