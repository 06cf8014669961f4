"""Where a command's result goes: --output, --report, --json and the summary."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from priorly import tasks
from priorly.cli.inputs import Spelling, Wanted, read
from priorly.errors import InputError
from priorly.frames.saving import check_page_name
from priorly.reports.terminal import show

OutputOption = Annotated[
    str | None, Option(metavar="FILE", help="Write the table: .csv, .parquet, .xlsx, or - for standard output.")
]
ReportOption = Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with the pictures.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the summary.")]


def check_writable(path: Path, inputs: list[Path]) -> None:
    if any(source.exists() and path.exists() and path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input, and will not be overwritten; choose another name")
    if not path.parent.is_dir() or path.is_dir() or not os.access(path.parent, os.W_OK):
        cause = "it is a folder" if path.is_dir() else "its folder is missing or read-only"
        raise InputError(f"cannot write {path}: {cause}")


@contextmanager
def until_the_pipe_closes() -> Iterator[None]:
    """End the block quietly if the reader of standard output has all that it wants, as `head` soon does."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if "Broken pipe" not in str(error):  # Polars raises no BrokenPipeError
            raise InputError(f"cannot write to standard output: {error}") from None
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits


@contextmanager
def users_prints_aside() -> Iterator[None]:
    """Send what a user's function prints to standard error, where it cannot spoil a table or JSON."""
    with redirect_stdout(sys.stderr):
        yield


class Outputs:
    """The places asked for. They are checked first, so that a slip costs neither the work nor a file."""

    def __init__(
        self, table: str | None, page: Path | None, json: bool, inputs: list[Path], model: Path | None = None
    ) -> None:
        self._piped, self._json, self._page, self._model = table == "-", json, page, model
        self._table = None if table is None or self._piped else Path(table)
        if self._piped and json:
            raise InputError("--json and --output - both want standard output; send the table to a file")
        for path in filter(None, (self._table, page, model)):
            check_writable(path, inputs)
        if page:
            check_page_name(page)
        if model and model.suffix.lower() != ".json":
            raise InputError(f"cannot write {model}: a model's name must end in .json")
        self.expect_rows(0)

    @property
    def typed(self) -> bool:
        """Whether the table goes to a format that tells numbers and dates from text."""
        return self._table is not None and self._table.suffix.lower() in (".xlsx", ".parquet")

    def expect_rows(self, rows: int) -> None:
        """Raise if the table's format cannot hold this many."""
        if self._table:
            from priorly.frames.writing import check_format

            check_format(self._table, rows)

    def spare_earlier(self, frame: Any, marks: list[str], final: bool = False) -> None:
        """Raise if an earlier table with the columns `marks` would lose one that it has gained, or `final` marks."""
        if not (self._table and self._table.is_file()):
            return
        from priorly.frames.tables import plain_name

        try:
            earlier = read(self._table, Wanted(ids=marks), Spelling())
        except InputError:
            return  # it is of another kind
        kept, advice = set(map(plain_name, frame.columns)), "which would be lost; delete it or choose another name"
        for name in (name for name in earlier.grid.names if name and plain_name(name) not in kept):
            raise InputError(f"{self._table} has gained a column {name!r}, {advice}")
        if final and earlier.frame.rows() != frame.select(marks).rows():
            raise InputError(f"{self._table} holds an earlier draw of {marks[0]!r}, {advice}")

    def write_model(self, model: Any) -> None:
        if self._model:
            model.save(self._model)

    def write_files(self, result: Any, title: str | None = None) -> None:
        if self._table:
            from priorly.frames.writing import write_table

            tasks.start("Writing the table")
            write_table(result.to_frame(), self._table)
        if self._page:
            tasks.start("Drawing")
            from priorly.reports.page import report

            report(result, self._page, title)

    @until_the_pipe_closes()
    def print(self, result: Any) -> None:
        if self._json:
            from priorly.reports.as_json import as_json

            print(as_json(result))
            return
        if self._piped:
            from priorly.frames.writing import write_csv

            write_csv(result.to_frame(), sys.stdout.buffer)
            sys.stdout.flush()
        stream = sys.stderr if self._piped else sys.stdout
        show(result.summary(), stream)
        for path in filter(None, (self._table, self._page, self._model)):
            print(f"Wrote {path}", file=stream)
