"""Independent readings, checked once, with their counts and which of them are censored."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from priorly.aliases import Floats, Mask
from priorly.errors import InputError
from priorly.frames.arrays import LARGEST, frozen, is_missing, refuse_infinite
from priorly.frames.tables import ColumnSource, column_numbers, is_table, series_name, wrapped
from priorly.statistics.estimators import EMPTY, WeightedSample

MOST_COPIED = 1 << 16  # rows
_LEAST_SHOWN = 1e-320  # an upper end of 0 is held as the float above it
BETWEEN = 2  # the side of a reading that is interval-censored
_ROW_OPTIONS = "counts", "left_censored", "right_censored"

# Numbers, for a belief with a limited support; numbers anywhere on the real line; rows of those; or anything at all.
Kind = Literal["numbers", "reals", "vectors", "labels"]
Values = Mapping[str, object]


class RawRows(NamedTuple):
    """The data as they came, blanks too."""

    values: Floats
    counts: Floats | None
    sides: Floats | None  # -1 if left-censored, 1 if right-censored, `BETWEEN`, or else 0; None if all are 0
    uppers: Floats | None = None  # a reading on the side `BETWEEN` is above its value, and no more than this

    def map(self, function: Callable[[Floats], Floats]) -> "RawRows":
        return RawRows._make(None if part is None else function(part) for part in self)

    def blank(self) -> Any:
        return np.isnan(self.values).reshape(len(self.values), -1).all(axis=1)

    def present(self) -> Mask:
        return ~self.blank() if self.counts is None else ~self.blank() & (self.counts > 0)

    def on_side(self, side: int) -> WeightedSample:
        """The readings of one kind. Those that lie `BETWEEN` two ends come as rows of both."""
        if side and (self.uppers if side == BETWEEN else self.sides) is None:
            return EMPTY
        chosen = self.present() if self.sides is None else self.present() & (self.sides == side)
        values = np.column_stack(self.ranges()) if side == BETWEEN else self.values
        return WeightedSample(values, self.counts).at(chosen)

    def ranges(self) -> tuple[Floats, Floats]:
        """For each number, two ends such that low < X <= high. For an exact one they are neighbouring floats."""
        sides = np.zeros(len(self.values)) if self.sides is None else self.sides
        before = np.nextafter(self.values, -math.inf)
        low = np.select([sides == 0, sides < 0], [before, -math.inf], self.values)
        uppers = self.values if self.uppers is None else self.uppers
        return low, np.select([sides == 1, sides < 0], [math.inf, before], uppers)


class Observations:
    """The `exact` readings, and those known only to lie `below` or `above` their value, or `within` two ends.

    `names` are the columns'. Labels come as their places among the `outcomes`. Long data are not copied.
    """

    def __init__(self, rows: RawRows, kind: Kind, names: tuple[str, ...] | None, outcomes: list[Any] | None) -> None:
        self.names, self.outcomes = names, outcomes
        self.name = f"column {names[0]!r}" if names and len(names) == 1 else "data"
        if not rows.values.size:
            raise InputError(f"{self.name} has no readings")
        self.long = len(rows.values) > MOST_COPIED
        self.rows = rows if self.long else rows.map(lambda part: frozen(part.copy()))
        self.exact = WeightedSample(self.rows.values)
        self.below = self.above = self.within = EMPTY
        self.missing = 0
        if rows.counts is not None or rows.sides is not None or not self._all_finite(kind):
            refuse_infinite(rows.values, self.name)
            self.exact, self.below, self.above, self.within = map(self.rows.on_side, (0, -1, 1, BETWEEN))
            self.missing = int(rows.blank().sum())
        self.censored = bool(self.below.size or self.above.size or self.within.size)
        if not (self.exact.size or self.censored):
            raise InputError(f"{self.name} has no readings: every row is blank or has a count of 0")

    @np.errstate(all="ignore")
    def _all_finite(self, kind: Kind) -> bool:
        """Whether no reading is blank or too large, as told by a statistic that the fit will need anyway."""
        if kind in ("numbers", "labels"):
            return all(abs(end) < LARGEST for end in self.exact.extremes)
        count, mean, cov = self.exact.moments
        return bool(np.max(abs(mean) + (count * abs(cov)) ** 0.5) < LARGEST)

    def refuse(self, wrong: Mask, cause: str) -> None:
        """Raise at the first row that holds a reading and is `wrong`."""
        wrong = wrong & self.rows.present()
        if wrong.any():
            row = wrong.argmax()
            value = self.rows.values[row]
            shown = (
                repr(self.outcomes[int(value)])
                if self.outcomes
                else f"{value if abs(value) > _LEAST_SHOWN else 0:.15g}"
            )
            if self.rows.uppers is not None and self.rows.uppers[row] > value:
                shown = f"the range from {shown} to {self.rows.uppers[row]:.15g}"
            raise InputError(f"{self.name} holds {shown}, {cause}", row)


def read_observations(data: object, kind: Kind, options: Values) -> Observations:
    """`options` are those that the user gave, of which `measures`, `counts`, `between` and the censorings apply."""
    for name, value in options.items():
        if name == "truncated":
            raise InputError("truncated is for a family of one number; a function can return pr.truncated(...) itself")
        if name not in ("measures", "between", *_ROW_OPTIONS):
            raise InputError(f"there is no option {name} for the fit of a belief; a parameter's value goes in fixed")
        if isinstance(value, str) and not is_table(data):
            raise InputError(f"{name} names a column, but data is not a table")
    if "between" in options:
        return _read_ranges(data, kind, options)
    by_row = {name: options[name] for name in _ROW_OPTIONS if name in options}
    names: tuple[str, ...] | None
    if is_table(data):
        table = ColumnSource(data)
        columns, names = _measured_columns(table, options.get("measures"), by_row)
        by_row = {name: table.values(each) if isinstance(each, str) else each for name, each in by_row.items()}
    else:
        title = series_name(data)
        columns, names = [wrapped(data)], (title,) if title else None
    values, outcomes = _coded(columns[0]) if kind == "labels" else (_numbers(columns, names, kind == "vectors"), None)
    checked = {name: _row_option(each, name, values) for name, each in by_row.items()}
    sides = None
    if any(checked[name].any() for name in checked.keys() - {"counts"}):
        if kind in ("vectors", "labels"):
            raise InputError("only readings that are single numbers can be censored")
        left, right = (checked.get(name, np.zeros(len(values))) for name in ("left_censored", "right_censored"))
        if (left * right).any():
            raise InputError("a reading cannot be both left_censored and right_censored", (left * right).argmax())
        sides = right - left
    return Observations(RawRows(values, checked.get("counts"), sides), kind, names, outcomes)


def _read_ranges(data: object, kind: Kind, options: Values) -> Observations:
    """Readings above one end and up to the other. A blank or infinite end is open, and equal ends are exact."""
    if kind in ("vectors", "labels"):
        raise InputError("only readings that are single numbers can lie between two values")
    if others := options.keys() - {"between", "counts"}:
        raise InputError(f"{min(others)} does not go with between, whose ends are the readings; a blank end is open")
    low, high, names = _ends(data, options["between"])
    low, high = np.where(low == -math.inf, math.nan, low), np.where(high == math.inf, math.nan, high)
    refuse_infinite(np.column_stack([low, high]), "between")
    if (low > high).any():
        row = (low > high).argmax()
        raise InputError(f"between has {low[row]:g} and then {high[row]:g}, but the lower end must come first", row)
    sides = np.where(low < high, BETWEEN, np.isnan(high) * 1.0 - np.isnan(low))
    values = np.where(sides < 0, np.nextafter(high, math.inf), low)  # a left-censored reading is below its value
    counts = options.get("counts")
    counts = ColumnSource(data).values(counts) if isinstance(counts, str) else counts
    uppers = np.where(sides == BETWEEN, high, values) if (sides == BETWEEN).any() else None
    checked = None if counts is None else _row_option(counts, "counts", values)
    return Observations(RawRows(values, checked, sides if sides.any() else None, uppers), kind, names, None)


def _ends(data: object, between: Any) -> tuple[Floats, Floats, tuple[str, ...] | None]:
    """The two columns that `between` names or holds, and one name for both."""
    if not (isinstance(between, (list, tuple)) and len(between) == 2):
        raise InputError("between must be a pair of columns, as in between=('last_ok', 'found_failed')")
    named = [isinstance(each, str) for each in between]
    if any(named) and not is_table(data):
        raise InputError("between names a column, but data is not a table")
    columns = [ColumnSource(data).values(each) if isinstance(each, str) else each for each in between]
    titles = [f"column {each!r}" if isinstance(each, str) else "between" for each in between]
    low, high = (np.asarray(column_numbers(*pair), float) for pair in zip(columns, titles, strict=True))
    if low.ndim != 1 or low.shape != high.shape:
        raise InputError(f"between needs two columns of one length, not shapes {low.shape} and {high.shape}")
    return low, high, (" to ".join(between),) if all(named) else None


def _measured_columns(table: ColumnSource, measures: Any, by_row: Values) -> tuple[list[Any], tuple[str, ...]]:
    """The columns of readings and their names. By default they are all that no other option names."""
    if measures is None:
        used = [table.name(each) for each in by_row.values() if isinstance(each, str)]
        measures = [name for name in table.names if name not in used]
    names = [table.name(name) for name in ([measures] if isinstance(measures, str) else measures)]
    if not names:
        raise InputError("data has no column of readings")
    if len(set(names)) < len(names):
        raise InputError(f"measures names {max(names, key=names.count)!r} twice")
    return [table.array_or_values(name) for name in names], tuple(map(str, names))


def _numbers(columns: list[Any], names: tuple[str, ...] | None, vectors: bool) -> Floats:
    """The columns as an array (rows, columns) for `vectors`, and otherwise (rows,)."""
    titles = [f"column {name!r}" for name in names] if names else ["data"]
    arrays = [column_numbers(column, title) for column, title in zip(columns, titles, strict=True)]
    if len(arrays) > 1:
        for array, title in zip(arrays, titles, strict=True):
            refuse_infinite(array, title)
    values = np.asarray(arrays[0] if len(arrays) == 1 else np.column_stack(arrays), float)
    if values.ndim == (2 if vectors else 1) or values.size == 0:
        return values
    if values.ndim == 1 or values.shape[1:] == (1,):
        return values.reshape((-1, 1) if vectors else -1)
    one_column = "one column of numbers; choose it with measures" if names else "one column of numbers"
    wanted = "rows of numbers" if vectors else one_column
    raise InputError(f"data has shape {values.shape}, but this belief is fitted to {wanted}")


def _coded(column: object) -> tuple[Floats, list[Any]]:
    """Each label's place among the distinct labels, or NaN for a blank; and those labels."""
    from priorly.beliefs.sensor import listed_readings
    from priorly.beliefs.table import as_outcome

    places: dict[Any, int] = {}
    labels = listed_readings(column)
    outcomes = map(as_outcome, labels.tolist() if isinstance(labels, np.ndarray) else labels)
    codes = [math.nan if is_missing(label) else places.setdefault(label, len(places)) for label in outcomes]
    return np.array(codes, float), list(places)


def _row_option(column: object, name: str, readings: Floats) -> Floats:
    """Counts or a censoring mask as numbers, with one for each row. It may be blank only where the reading is."""
    values = np.asarray(column_numbers(column, name), float)
    if values.shape != readings.shape[:1]:
        raise InputError(f"{name} must have one value for each of the {len(readings):,} rows, not shape {values.shape}")
    sound = (values >= 0) & (values < LARGEST) if name == "counts" else (values == 0) | (values == 1)
    if sound.all():
        return values
    wrong = ~sound & ~(np.isnan(values) & RawRows(readings, None, None).blank())
    if wrong.any():
        row = wrong.argmax()
        rule = "numbers of 0 or more" if name == "counts" else "true or false, 1 or 0"
        shown = "a blank" if math.isnan(values[row]) else f"{values[row]:g}"
        raise InputError(f"{name} holds {shown}; it must hold {rule}", row)
    return np.where(sound, values, 0)
