"""A pandas, Polars or PyArrow frame or a dict of columns, read by name, and frames of the same kind made from it."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import time
from functools import cached_property
from types import NoneType
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from priorly.aliases import Indices
from priorly.errors import InputError, unknown
from priorly.frames.arrays import as_numbers, decoded, is_missing, not_a_number
from priorly.frames.forks import refuse_after_fork

if TYPE_CHECKING:
    import polars as pl

MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>", "n.a.", "\\n", *"-\u2013\u2014?.", "--")
_PLAIN = (np.ndarray, list, tuple, int, float, NoneType)  # no frame library has anything to say of these


def is_table(data: object) -> bool:
    return isinstance(data, Mapping) or (not isinstance(data, _PLAIN) and nw.dependencies.is_into_dataframe(data))


def plain_name(name: object) -> str:
    """A name in the form in which it is compared: without regard to case, surrounding spaces or Unicode variants."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def unpatterned(column: Any) -> Any:
    """A series that Polars can work on. It takes the names `*` and `^...$` for patterns, so those get a space."""
    name = column.name
    is_pattern = isinstance(name, str) and (name == "*" or (name.startswith("^") and name.endswith("$")))
    return column.alias(f"{name} ") if is_pattern else column


def absent(names: Iterable[Any], present: Iterable[object]) -> list[Any]:
    """Those of `names` that are not among `present`, even but for case and surrounding spaces."""
    plain = set(map(plain_name, present))
    return [name for name in names if plain_name(name) not in plain]


def match_name(name: object, names: Sequence[Hashable]) -> Any:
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
        """A frame of arrays and of columns from `ColumnSource.kept`."""
        native = {name: each.to_native() if isinstance(each, nw.Series) else each for name, each in columns.items()}
        if self.backend == "pandas":  # pandas would align the columns by their own indexes
            native = {name: getattr(column, "array", column) for name, column in native.items()}
        frame = nw.from_dict(native, backend=self.backend).to_native()
        return frame if self.index is None else frame.set_axis(self.index)


class ColumnSource:
    """Columns of equal length, by name: those of a dict, or of any frame that Narwhals can wrap."""

    def __init__(self, data: Any) -> None:
        self._first: tuple[Hashable, int] | None = None  # the name and length of the first column that was read
        self._data = data = data.to_native() if isinstance(data, nw.DataFrame) else data
        if isinstance(data, Mapping):
            self.names: list[Any] = list(data)
            self.kind = FrameKind()
        elif nw.dependencies.is_pandas_dataframe(data):
            self.names, self.kind = data.columns.tolist(), FrameKind("pandas", data.index)
        else:
            self.names = self._frame.columns
            self.kind = FrameKind(self._frame.implementation.value, nw.maybe_get_index(self._frame))

    @cached_property
    def _frame(self) -> "nw.DataFrame[Any]":
        try:
            return nw.from_native(self._data, eager_only=True)
        except nw.exceptions.DuplicateError as error:
            if not nw.dependencies.is_pandas_dataframe(self._data):
                raise InputError(f"the table has columns of one name: {' '.join(str(error).split())}") from None
            # pandas allows a name to repeat, which does no harm unless that column is asked for.
            return nw.from_native(self._data.loc[:, ~self._data.columns.duplicated()], eager_only=True)

    def name(self, name: object) -> Any:
        """A column's name as the table spells it."""
        return match_name(name, self.names)

    def values(self, name: object) -> Any:
        """A column as a Narwhals series, or as the array or list that a dict holds."""
        own = self.name(name)
        is_dict = isinstance(self._data, Mapping)
        return self._checked(own, wrapped(self._data[own] if is_dict else self._frame.get_column(own)))

    def array_or_values(self, name: object) -> Any:
        """As `values`, but plain numbers are an array. Wrapping them takes longer than filtering a hundred rows."""
        own = self.name(name)
        is_native = self.kind.backend in ("pandas", "polars") and not isinstance(self._data, Mapping)
        native: Any = self._data[own] if is_native and isinstance(own, str) else None
        return self._checked(own, native.to_numpy()) if _holds_plain_numbers(native) else self.values(own)

    def _checked(self, own: Hashable, column: Any) -> Any:
        if not is_column(column):
            raise InputError(f"column {own!r} must be a sequence with one value for each row")
        self._first = self._first or (own, len(column))
        first, rows = self._first
        if len(column) != rows:
            raise InputError(f"column {own!r} has {len(column)} rows, but column {first!r} has {rows}")
        return column

    def numbers(self, name: object) -> np.ndarray:
        """A column as numbers, with NaN for blanks. A column of floats is not copied."""
        numbers = column_numbers(self.array_or_values(name), f"column {self.name(name)!r}")
        return numbers if isinstance(self._data, Mapping) else np.asarray(numbers, float)

    def kept(self, name: object, rows: Indices | None = None) -> Any:
        """A column, or these rows of it, as a Narwhals series that is safe from later changes to the table."""
        column = self.values(name)
        if rows is not None:
            column = column[rows] if isinstance(column, (nw.Series, np.ndarray)) else [column[k] for k in rows.tolist()]
        if isinstance(self._data, Mapping):
            return wrapped(as_polars(column.copy() if isinstance(column, np.ndarray) else column))
        return column if self.kind.index is None else wrapped(column.to_native().reset_index(drop=True))


def _holds_plain_numbers(column: Any) -> bool:
    """Whether it is a series of pandas or Polars that holds 64-bit floats or integers, in NumPy's own form."""
    if nw.dependencies.is_pandas_series(column):
        return isinstance(column.dtype, np.dtype) and column.dtype in (np.float64, np.int64)
    pl = nw.dependencies.get_polars()
    return (
        nw.dependencies.is_polars_series(column) and column.dtype in (pl.Float64, pl.Int64) and not column.has_nulls()
    )


def series_name(column: object) -> str | None:
    """The name of a pandas or Polars series, if it has one."""
    name = getattr(column, "name", None)
    return name if isinstance(name, str) and name else None


def is_column(column: object) -> bool:
    sized = hasattr(column, "__len__") and not isinstance(column, (str, Mapping, set))
    return sized and getattr(column, "ndim", 1) == 1


def is_mixed(column: object) -> bool:
    """Whether a series of pandas has cells of several kinds. Narwhals tells its kind from the first rows alone."""
    if not (isinstance(column, nw.Series) and column.implementation.is_pandas()):
        return False
    native = column.to_native()
    cells = native.cat.categories if native.dtype == "category" else native
    return nw.dependencies.get_pandas().api.types.infer_dtype(cells).startswith("mixed")


def holds_periods(column: "nw.Series[Any]") -> bool:
    """Whether it is a series of pandas' months, quarters or other periods, which Narwhals has no kind for."""
    return type(getattr(column.to_native(), "dtype", None)).__name__ == "PeriodDtype"


def wrapped(column: Any) -> Any:
    """Any library's series as a Narwhals series, and anything else as it is."""
    if isinstance(column, _PLAIN):
        return column
    if isinstance(column, nw.Series):
        return unpatterned(column)
    arrow = nw.dependencies.get_pyarrow()
    column = arrow.chunked_array([column]) if arrow and isinstance(column, arrow.Array) else column
    series = nw.from_native(column, series_only=True, pass_through=True)
    return unpatterned(series) if isinstance(series, nw.Series) else series


def uncoded(series: "nw.Series[Any]") -> "nw.Series[Any]":
    """A PyArrow dictionary column as its values, and any other as it is."""
    native = series.to_native()
    if series.implementation.is_pandas() and hasattr(getattr(native.dtype, "pyarrow_dtype", None), "index_type"):
        native = native.array.__arrow_array__()
    return wrapped(decoded(native)) if hasattr(getattr(native, "type", None), "index_type") else series


def column_numbers(column: Any, name: str) -> np.ndarray:
    """A series or any sequence as numbers, with NaN for blanks."""
    native = column.to_native() if isinstance(column, nw.Series) else column
    if not isinstance(native, _PLAIN) and _holds_plain_numbers(native):
        return np.asarray(native.to_numpy(), float)
    series = wrapped(column)
    if not isinstance(series, nw.Series):
        return as_numbers(series, name)
    series = uncoded(series)
    kind = series.dtype
    if kind.is_temporal():
        raise InputError(f"{name} holds dates or times, where numbers are needed")
    if kind == nw.String:
        return parse_numbers(as_polars(series), name).to_numpy()
    if kind != nw.Float64 and (kind.is_numeric() or kind == nw.Boolean):
        series = series.cast(nw.Float64)
    return as_numbers(series.to_numpy(), name)


def parse_numbers(text: "pl.Series", name: str) -> "pl.Series":
    """Text as floats, with null for the words in `MISSING`. Any other word is refused."""
    refuse_after_fork(name)
    text = text.str.strip_chars()
    parsed = text.cast(float, strict=False)
    words = (parsed.is_null() & text.is_not_null()).arg_true()
    unread = words.filter(~text[words].str.to_lowercase().is_in(MISSING))
    if len(unread):
        raise not_a_number(text[unread[0]], name, unread[0])
    return parsed.fill_nan(None)


def as_polars(column: Any) -> "pl.Series":
    """A series or any sequence as a Polars series, for work on text."""
    import polars as pl

    if isinstance(column, nw.Series):
        column = uncoded(column)
        if re.search(r"[+-]\d\d:", getattr(column.dtype, "time_zone", None) or ""):  # Polars has no fixed offsets
            column = column.dt.convert_time_zone("UTC")
        if not column.implementation.is_pandas_like():
            return unpatterned(column.to_polars())
        column = column.to_native()
        if getattr(column.dtype, "storage", None) == "pyarrow":
            return pl.Series(column.rename(None))
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
            return pl.Series(column.to_numpy(), nan_to_null=True)
        is_whole = column.dtype.kind in "iub" and not column.hasnans
        column = column.to_numpy() if is_whole else column.to_numpy(object, na_value=None)
    if not isinstance(column, np.ndarray):
        return _from_cells(list(column))
    if column.dtype.kind in "Mm" and column.dtype not in ("datetime64[D]", "datetime64[ns]", "timedelta64[ns]"):
        column = column.astype(f"{column.dtype.kind}8[us]")  # Polars takes few of NumPy's units of time
    if column.dtype.kind == "O" or hasattr(column, "mask"):
        return _from_cells(column.tolist())
    return pl.Series(column)


def _from_cells(cells: list[Any]) -> "pl.Series":
    import polars as pl

    if cells and isinstance(cells[0], str):
        with suppress(TypeError):  # the usual case needs no look at each cell
            return pl.Series(cells, dtype=pl.String)
    kinds = set(map(type, cells)) - {type(None)}
    if time in kinds and len({cell.utcoffset() for cell in cells if isinstance(cell, time)}) > 1:
        raise InputError("times of day with different UTC offsets cannot be put in order; add their dates")
    if len(kinds) > 1 and not kinds <= {int, float}:  # among text, Polars would spell out a NaN
        cells = [None if is_missing(cell) else cell for cell in cells]
    try:
        return pl.Series(cells, strict=False)
    except pl.exceptions.ComputeError:  # where later releases of Polars give objects themselves
        return pl.Series(cells, dtype=pl.Object)
