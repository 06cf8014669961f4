"""Where a command's table comes from: the options that say how a file is spelt."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from priorly import tasks
from priorly.errors import InputError
from priorly.frames.asking import Spelling, Wanted

if TYPE_CHECKING:
    from priorly.frames.reading import Sheet

__all__ = ["FileArgument", "Spelling", "Wanted", "read", "reads_files"]

FileArgument = Annotated[Path, Argument(help="A CSV, TSV, xlsx or Parquet file.", readable=False)]
_OPTIONS = {
    "sheet": Option(metavar="NAME", help="The workbook's sheet, if several would do."),
    "encoding": Option(metavar="NAME", help="Of a text file that is not UTF-8, UTF-16 or Windows-1252."),
    "decimal": Option(metavar="MARK", help="The decimal mark, . or , where a number such as 1,234 leaves it open."),
    "date_format": Option(metavar="FORM", help="Such as %d/%m/%Y; serial for a spreadsheet's day numbers; or number."),
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the file options in the place of its parameter `spelling`, which then receives them."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        spelling = Spelling(**{name: given.pop(name) for name in _OPTIONS})
        if spelling.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes . or , and not {spelling.decimal!r}")
        command(**given, spelling=spelling)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = [each.replace(kind=keyword) for each in inspect.signature(command).parameters.values()]
    place = [each.name for each in own].index("spelling")
    own[place : place + 1] = [
        inspect.Parameter(name, keyword, default=None, annotation=Annotated[str | None, option])
        for name, option in _OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in own}
    return with_options


def read(file: Path, wanted: Wanted, spelling: Spelling, find: Callable[[Any], Wanted] | None = None) -> "Sheet":
    tasks.start("Reading")
    from priorly.frames.reading import read_sheet

    return read_sheet(file, wanted, spelling, find)
