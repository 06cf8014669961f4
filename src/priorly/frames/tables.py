"""A pandas, Polars or PyArrow frame or a dict of columns, read by name, and frames of the same kind made from it."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from priorly.errors import InputError, unknown
from priorly.frames.arrays import as_numbers, not_a_number

if TYPE_CHECKING:
    import polars as pl

MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "n.a.", "\\n", *"-\u2013\u2014?.", "--")
_PLAIN, _SHORT = (np.dtype(np.float64), np.dtype(np.int64)), 2000


def is_table(data: Any) -> bool:
    if type(data) in (np.ndarray, list) or _series_of(data):
        return False
    return bool(_frame_of(data)) or isinstance(data, Mapping) or nw.dependencies.is_into_dataframe(data)


@cache
def _usual_library(kind: Any, name: str) -> str:
    """The frames and series of pandas and Polars are read directly, since wrapping one takes as long as a small job."""
    library = kind.__module__.partition(".")[0]
    return library if kind.__name__ == name and library in ("pandas", "polars") else ""


def _series_of(column: Any) -> str:
    return _usual_library(column.__class__, "Series")


def _frame_of(data: Any) -> str:
    return _usual_library(data.__class__, "DataFrame")


def plain_name(name: Any) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def match_name(name: Any, names: list[Any]) -> Any:
    """The one of `names` that is `name`, or else is so but for case and surrounding spaces."""
    found = [other for other in names if other == name]
    found = found or [other for other in names if plain_name(other) == plain_name(name)]
    if not found:
        raise unknown("column", name, names)
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are called {name!r}; rename all but one")
    return found[0]


@dataclass(frozen=True)
class FrameKind:
    """What it takes to give back the kind of frame that came in."""

    backend: Any = "polars"
    index: Any = None  # of a pandas frame, so that the result lines up with it

    def build(self, columns: dict[str, Any]) -> Any:
        """A frame of arrays and of columns from `Table.kept`."""
        native = {name: each.to_native() if isinstance(each, nw.Series) else each for name, each in columns.items()}
        if self.backend == "pandas":  # pandas would align the columns by their own indexes
            native = {name: getattr(column, "array", column) for name, column in native.items()}
        frame = nw.from_dict(native, backend=self.backend).to_native()
        return frame if self.index is None else frame.set_axis(self.index)


_POLARS = FrameKind()


class Table:
    """Columns of equal length, by name."""

    def __init__(self, data: Any) -> None:
        self._columns: Any = data
        if (library := _frame_of(data)) == "pandas":
            self._names, self.kind = data.columns, FrameKind("pandas", data.index)
        elif library or isinstance(data, Mapping):
            self._names, self.kind = data.columns if library else list(data), _POLARS
        else:
            try:
                self._columns = frame = nw.from_native(data, eager_only=True)
            except nw.exceptions.DuplicateError as error:
                raise InputError(f"the table has columns of one name: {' '.join(str(error).split())}") from None
            self._names, self.kind = frame.columns, FrameKind(frame.implementation.value, nw.maybe_get_index(frame))
        self._first: tuple[Any, int] | None = None

    @cached_property
    def names(self) -> list[Any]:
        return self._names if isinstance(self._names, list) else self._names.tolist()

    def name(self, name: Any) -> Any:
        """A column's name as the table spells it."""
        names = self._names  # pandas finds one name far sooner than it lists them all
        if type(name) is str and type(names).__name__ == "Index" and names.is_unique and name in names:
            return name
        return match_name(name, self.names)

    def column(self, name: Any) -> Any:
        """A column as the table holds it."""
        name = self.name(name)
        column = self._columns[name] if not isinstance(self._columns, nw.DataFrame) else self._columns.get_column(name)
        if not is_column(column):
            raise InputError(f"column {name!r} must be a sequence with one value for each row")
        self._first = first, rows = self._first or (name, len(column))
        if len(column) != rows:
            raise InputError(f"column {name!r} has {len(column)} rows, but column {first!r} has {rows}")
        return column

    def numbers(self, name: Any) -> NDArray[Any]:
        """A column as numbers, with NaN for blanks. Plain numbers are not copied."""
        return column_numbers(self.column(name), f"column {self.name(name)!r}")

    def kept(self, name: Any) -> Any:
        """A column as it came, safe from later changes to the table."""
        column = wrapped(self.column(name))
        if isinstance(self._columns, Mapping):
            return nw.from_native(
                as_polars(column.copy() if isinstance(column, np.ndarray) else column), series_only=True
            )
        if self.kind.index is not None:
            return nw.from_native(column.to_native().reset_index(drop=True), series_only=True)
        return column

    def values(self, name: Any) -> Any:
        """A column as a Narwhals series, an array of plain numbers, or the sequence that a dict holds."""
        column = self.column(name)
        return wrapped(column) if (values := plain_numbers(column)) is None else values


def is_column(column: Any) -> bool:
    if _series_of(column):
        return True
    sized = hasattr(column, "__len__") and not isinstance(column, (str, Mapping, set))
    return sized and getattr(column, "ndim", 1) == 1


def wrapped(column: Any) -> Any:
    """Any library's series as a Narwhals series, and anything else as it is."""
    if isinstance(column, (np.ndarray, list, tuple, nw.Series)):
        return column
    return nw.from_native(column, series_only=True, pass_through=True)


def plain_numbers(column: Any) -> NDArray[Any] | None:
    """The array in a series of the usual floats or whole numbers, which needs no wrapping. Otherwise None."""
    if not _series_of(column):
        return None
    if isinstance(kind := column.dtype, np.dtype):
        return column.values if kind in _PLAIN else None
    if (name := str(kind).lower()) not in ("float64", "int64"):
        return None
    values = column.to_numpy()
    return values if values.dtype == name else None


def short_text(column: Any) -> list[Any] | None:
    """The cells of a column that may be text, if they are so few that plain Python is the quickest through them."""
    if type(column) is list:
        return column if len(column) <= _SHORT else None
    if type(column) is np.ndarray:
        return column.tolist() if column.dtype.kind == "U" and column.ndim == 1 and len(column) <= _SHORT // 5 else None
    short = _series_of(column) and len(column) <= _SHORT
    return column.to_list() if short and str(column.dtype).lower() in ("str", "string", "object") else None


def column_numbers(column: Any, name: str) -> NDArray[Any]:
    """A series or any sequence as numbers."""
    if (values := plain_numbers(column)) is not None:
        return values.astype(float, copy=False)
    if not isinstance(column := wrapped(column), nw.Series):
        return as_numbers(column, name)
    kind = column.dtype
    if kind.is_temporal():
        raise InputError(f"{name} holds dates or times, where numbers are needed")
    if kind == nw.String:
        return parse_numbers(as_polars(column), name).to_numpy()
    if kind.is_numeric() or kind == nw.Boolean:
        column = column if kind == nw.Float64 else column.cast(nw.Float64)
    return as_numbers(column.to_numpy(), name)


def parse_numbers(text: "pl.Series", name: str) -> "pl.Series":
    if (parsed := text.cast(float, strict=False)).null_count() == text.null_count():
        return parsed.fill_nan(None)
    text = text.str.strip_chars()
    parsed = text.cast(float, strict=False)
    unread = parsed.is_null() & text.is_not_null() & ~text.str.to_lowercase().is_in(MISSING)
    if unread.any():
        row = unread.arg_true()[0]
        raise not_a_number(text[row], name, row)
    return parsed.fill_nan(None)


def as_polars(column: Any) -> "pl.Series":
    """A series or any sequence as a Polars series, for work on text."""
    import polars as pl

    if isinstance(column, nw.Series):
        if not column.implementation.is_pandas_like():
            return column.to_polars()
        column = column.to_native()
        if getattr(column.dtype, "storage", None) == "pyarrow":
            return pl.Series(column.rename(None))
        column = (
            column.to_numpy()
            if column.dtype.kind in "iub" and not column.hasnans
            else column.to_numpy(object, na_value=None)
        )
    if (
        isinstance(column, np.ndarray)
        and column.dtype.kind == "M"
        and np.datetime_data(column.dtype)[0] not in ("D", "ns")
    ):
        column = column.astype("datetime64[us]")
    if isinstance(column, np.ndarray) and column.dtype.kind == "m" and np.datetime_data(column.dtype)[0] != "ns":
        column = column.astype("timedelta64[us]")
    if isinstance(column, np.ndarray) and column.dtype.kind != "O" and not hasattr(column, "mask"):
        return pl.Series(column)
    return pl.Series(column.tolist() if isinstance(column, np.ndarray) else list(column), strict=False)
