"""A column that may hold numbers or labels, as an array in which they can be ranked and counted."""

import math
import numbers
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np

from priorly.aliases import Indices, Mask
from priorly.errors import InputError
from priorly.frames.arrays import as_numbers, is_blank, is_missing, refuse_infinite
from priorly.frames.grouping import refuse_lookalikes
from priorly.frames.tables import ColumnSource, as_polars, column_numbers, is_column, is_mixed, is_table, wrapped
from priorly.frames.times import read_stamps

if TYPE_CHECKING:
    import polars as pl

_PIECE = 1 << 16  # rows at a time
_SHORT = 2000  # rows of text, up to which plain Python beats the millisecond that Polars needs to start on them


@dataclass(frozen=True)
class Variable:
    """One column of numbers, dates or labels."""

    name: str  # as an error would call it
    values: np.ndarray  # numbers, dates as their ticks, or each label's place in `labels`; arbitrary where blank
    blank: Mask
    labels: list[Any] | None = None  # sorted, unless the column declares their order
    declared: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Indices | Mask) -> "Variable":
        blank = self.blank[rows]
        blank = blank if blank.any() else no_blanks(len(blank))
        return replace(self, values=self.values[rows], blank=blank)


def no_blanks(count: int) -> Mask:
    """The mask of a column that is filled in, which takes no memory."""
    return np.broadcast_to(False, count)


def read_variable(values: object, name: str) -> Variable:
    """Any library's series, an array or a list. Text and categories are labels, whatever they spell."""
    column = as_series(values)
    if not is_column(column):
        raise InputError(f"{name} must be one column: a sequence with a value for each row")
    if isinstance(column, list) and _all_text(column):  # this spares the import of Polars
        return _read_cells(column, name)
    if isinstance(column, nw.Series):
        return _read_series(column, name)
    array = np.asanyarray(column) if isinstance(column, np.ndarray) or _all_numbers(column) else None
    if array is not None and array.dtype.kind in "fiubc":
        return _numbers(as_numbers(array, name), name)
    if type(array) is np.ndarray and array.dtype.kind == "U":
        return _read_text(array, name)
    if array is None or array.dtype.kind == "O":
        column = [None if is_blank(cell) else cell for cell in column]
        refuse_lookalikes(column, name)
    return _read_polars(as_polars(column), name)


def as_series(column: object) -> Any:
    """A library's column as a Narwhals series, or as the NumPy array that holds it. Anything else stays as it is."""
    pandas = nw.dependencies.get_pandas()
    if pandas and isinstance(column, (pandas.Index, pandas.api.extensions.ExtensionArray)) and column.ndim == 1:
        column = pandas.Series(column, copy=False)
    if pandas and isinstance(column, pandas.Series) and column.dtype in (np.float64, np.int64):
        return column.to_numpy()
    return wrapped(column)


def as_table(data: object, name: str) -> ColumnSource:
    if is_table(data):
        return ColumnSource(data)
    advice = "; use its to_frame()" if hasattr(data, "to_frame") else ""
    found = "text; read the file first" if isinstance(data, str) else f"a {type(data).__name__}{advice}"
    raise InputError(f"{name} must be a pandas, Polars or PyArrow frame or a dict of columns, not {found}")


def read_column(table: ColumnSource, name: object) -> Variable:
    return read_variable(table.values(name), f"column {table.name(name)!r}")


def complete_rows(variables: Sequence[Variable]) -> Mask:
    """Which rows have none of these blank."""
    first = variables[0]
    for other in variables:
        if len(other) != len(first):
            raise InputError(f"{first.name} has {len(first):,} rows, but {other.name} has {len(other):,}")
        if other.blank.all():
            raise InputError(f"{other.name} has no values")
    blank = np.zeros(len(first), bool)
    for each in variables:
        blank |= each.blank
    if blank.all():
        raise InputError(f"no row has a value in all of {', '.join(each.name for each in variables)}")
    return np.logical_not(blank, out=blank)


def _all_numbers(cells: Iterable[object]) -> bool:
    return all(issubclass(kind, (numbers.Complex, np.bool_)) for kind in set(map(type, cells)))


def _all_text(cells: list[object]) -> bool:
    """Whether some are text, and any others blank."""
    kinds = set(map(type, cells))
    return str in kinds and (len(kinds) == 1 or all(type(cell) is str or is_missing(cell) for cell in cells))


def _numbers(values: np.ndarray, name: str) -> Variable:
    refuse_infinite(values, name)
    return Variable(name, values, np.isnan(values) if values.dtype.kind == "f" else no_blanks(len(values)))


def _read_series(column: "nw.Series[Any]", name: str) -> Variable:
    kind = column.dtype
    of_pandas = column.implementation.is_pandas_like()
    if kind.is_float() or kind in (nw.Decimal, nw.Int128, nw.UInt128):
        return _numbers(column_numbers(column, name), name)
    if kind.is_integer() or kind == nw.Boolean:  # kept whole, since floats would tie the largest
        if not column.null_count():
            values = column.to_numpy()
            return _numbers(values.astype(bool, copy=False) if kind == nw.Boolean else values, name)
        filled = column.fill_null(False if kind == nw.Boolean else 0).to_numpy()
        return Variable(name, filled.astype(bool) if kind == nw.Boolean else filled, column.is_null().to_numpy())
    if kind in (nw.Datetime, nw.Duration) and of_pandas:
        return Variable(name, read_stamps(column, name)[0].view(np.int64), column.is_null().to_numpy())
    if of_pandas and column.to_native().dtype != "category" and kind in (nw.Categorical, nw.Enum):
        return _read_series(wrapped(column.to_native().array.__arrow_array__()), name)
    if kind == nw.Enum and of_pandas:
        categories = column.to_native().array
        return _coded(categories.codes, list(map(str, categories.categories)), name, declared=True)
    if kind == nw.Object or is_mixed(column):
        return read_variable(column.to_list(), name)
    if kind == nw.String and len(column) <= _SHORT:
        return _read_cells(column.to_list(), name)
    if kind == nw.Categorical and of_pandas:
        return _read_categories(column.to_native().array, name)
    found = _read_polars(as_polars(column), name)
    return _in_declared_order(found, column) if nw.is_ordered_categorical(column) else found


def _read_polars(column: "pl.Series", name: str) -> Variable:
    if column.dtype.is_nested():
        raise InputError(f"{name} must be one column, with a single value in each row")
    if column.dtype.is_temporal():
        column = column.to_physical()
    if column.dtype.is_object():
        cells = column.to_list()
        if all(cell is None or isinstance(cell, numbers.Real) for cell in cells):
            return _numbers(as_numbers(cells, name), name)
        column = as_polars([cell if cell is None else str(cell) for cell in cells])
    if column.dtype.is_numeric() or column.dtype.to_python() is bool:
        return _read_series(nw.from_native(column, series_only=True), name)
    return _labels(column, name)


def _as_labels(distinct: list[str]) -> list[str]:
    """Sorted text without its blanks, and in order of size if it all spells numbers: 9 comes before 10."""
    labels = [label for label in distinct if label and not label.isspace()]
    with suppress(ValueError):
        if all(math.isfinite(float(label)) for label in labels):
            labels.sort(key=float)
    return labels


def _read_cells(cells: list[Any], name: str) -> Variable:
    labels = _as_labels(sorted(cell for cell in set(cells) if type(cell) is str))
    places = {label: place for place, label in enumerate(labels)}
    codes = np.array([places.get(cell, -1) for cell in cells], int)
    return Variable(name, np.maximum(codes, 0).astype(np.min_scalar_type(len(labels))), codes < 0, labels)


def _read_categories(column: Any, name: str) -> Variable:
    """Those of pandas that are in use. A blank has the code -1, and so takes the last of the cells."""
    codes, cells = column.codes, np.array([*map(str, column.categories), None], object)
    unused = np.ones(len(cells), bool)
    unused[codes] = False
    cells[unused] = None
    found = _read_cells(cells.tolist(), name)
    return _coded(codes, found.labels, name) if found.labels == cells[:-1].tolist() else found.take(codes)


def _coded(codes: Indices, labels: list[Any] | None, name: str, declared: bool = False) -> Variable:
    """Labels by pandas' own codes."""
    return Variable(name, codes, codes < 0 if codes.min(initial=0) < 0 else no_blanks(len(codes)), labels, declared)


def _read_text(array: np.ndarray, name: str) -> Variable:
    """NumPy's text, which Polars would take in one cell at a time. A few rows usually have all the labels."""
    distinct = np.unique(array[:: len(array) // 500 + 1])
    places = _places_among(distinct, array)
    unseen = distinct[places] != array
    if unseen.any():
        distinct = np.union1d(distinct, array[unseen])
        places = _places_among(distinct, array)
    return _read_cells(distinct.tolist(), name).take(places)


def _places_among(distinct: np.ndarray, array: np.ndarray) -> Indices:
    """In the narrowest type, which a search of the whole array would not give."""
    pieces = np.array_split(array, len(array) // _PIECE + 1)
    kind = np.min_scalar_type(len(distinct))
    return np.concatenate([np.searchsorted(distinct[:-1], piece).astype(kind) for piece in pieces])


def _labels(column: "pl.Series", name: str) -> Variable:
    import polars as pl

    text = column.cast(pl.String)
    labels = _as_labels(text.unique().sort().to_list())
    codes = text.cast(pl.Enum(labels), strict=False).to_physical()
    if not codes.has_nulls():
        return Variable(name, codes.to_numpy(), no_blanks(len(codes)), labels)
    return Variable(name, codes.fill_null(0).to_numpy(), codes.is_null().to_numpy(), labels)


def _in_declared_order(found: Variable, column: "nw.Series[Any]") -> Variable:
    kind = column.dtype
    declared = kind.categories if isinstance(kind, nw.Enum) else column.to_arrow().dictionary.drop_null().to_pylist()
    order = as_polars(declared).cast(str).to_list()
    places = {label: place for place, label in enumerate(order)}
    moved = np.array([places[label] for label in found.labels or ()] or [0], np.min_scalar_type(len(order)))
    return replace(found, values=moved[found.values], labels=order, declared=True)
