"""Numbers such as -9999, which loggers and agencies write where they have no reading."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from priorly.aliases import Floats
from priorly.errors import InputError
from priorly.frames.cells import NO_READING
from priorly.frames.files.asking import Spelling
from priorly.frames.notices import say
from priorly.summary import counted

_NINES = [float(f"{'9' * whole}.{'9' * decimals}") for whole in range(2, 11) for decimals in range(7)]
_OF_EITHER_SIGN = [*_NINES, 6999, 7999, 8888, 32767, 1e20, 1e30, 1e36, 9.9e37, 9.91e37, 9.96921e36, 3.4028235e38]
_NEGATIVE = [0.99, 9, 9.9, 9.99, 9.999, 888, 999.25, 6666, 7777, 9900, 9990, 32768, 2**31, 9.99e33]
USUAL = frozenset([*_OF_EITHER_SIGN, 65535, 2**31 - 1, 2**32 - 1, *(-each for each in _OF_EITHER_SIGN + _NEGATIVE)])
_SORTED = np.array(sorted(USUAL))

_LONG_BELOW, _LONG_ABOVE = -999, 9999  # a marker beyond these is seldom a reading, and so needs less evidence
_SHORT = 9.95  # a marker smaller than this often is one, and so must come more than once
_FEWEST_LEVELS = 3  # of other values, beside which a marker that is not long can be judged
_FAR, _TAIL, _TAIL_LENGTHS = 2.0, 10, 5.0  # see `_is_far`
_FEWEST_IN_SPIKE, _NEAR = 5, 0.1
_SAMPLE = 2000


def named_markers(spelling: Spelling) -> list[float]:
    """The numbers that `--missing` names."""
    numbers = []
    for word in spelling.missing:
        with suppress(ValueError):
            numbers.append(float(word.replace(",", ".")))
    return numbers


def are_gap_words(cells: pl.Series, spelling: Spelling) -> pl.Series:
    """Which cells are words that `--missing` names, or that agencies write for a gap."""
    named = cells.is_in(list(spelling.missing))
    return named if "none" in spelling.missing else named | cells.str.contains(NO_READING)


def without_gap_words(cells: pl.Series, spelling: Spelling) -> pl.Series:
    gaps = are_gap_words(cells, spelling).fill_null(False)
    if not gaps.any():
        return cells
    assumed = [repr(word) for word in cells.filter(gaps).unique(maintain_order=True) if word not in spelling.missing]
    if assumed:
        say_missing(cells.name, assumed[:3])
    return cells.set(gaps, None)


def without_markers(numbers: pl.Series, spelling: Spelling, table: pl.DataFrame | None) -> pl.Series:
    """A column of a `table` with null for its markers. A part of a column, which has none, cannot judge them."""
    if not (numbers.dtype.is_float() or numbers.dtype.is_integer()):
        return numbers
    named = named_markers(spelling)
    numbers = _blanked(numbers, named) if named else numbers
    if "none" in spelling.missing or not numbers.count():
        return numbers
    sample, ends = _sample(numbers), (numbers.min(), numbers.max())
    markers = markers_among(numbers.drop_nulls().to_numpy()) if _may_have_markers(sample, ends) else []
    if table is None and markers:
        raise InputError(f"column {numbers.name!r} {_in_doubt(markers[0])}")
    doubtful = None if markers or table is None else _doubtful_marker(sample, ends)
    if doubtful and table is not None and _has_markers(table):
        markers = [doubtful]
    elif doubtful:
        say(f"Column {numbers.name.rstrip()!r} {_in_doubt(doubtful)}. It was kept.")
    if not markers:
        return numbers
    readings = _blanked(numbers, markers)
    say_missing(numbers.name, [f"{marker:.16g}" for marker in markers], readings.null_count() - numbers.null_count())
    return readings


def _in_doubt(marker: float) -> str:
    advice = f"give --missing {marker:.16g} if it does, or --missing none"
    return f"holds {marker:.16g}, which may mark a missing value; {advice}"


def say_missing(name: str, markers: list[str], rows: int | None = None) -> None:
    count = f" in {counted(rows, 'row')}" if rows else ""
    say(f"Column {name.rstrip()!r}: took {' and '.join(markers)} for missing{count}; --missing none turns this off.")


def _blanked(numbers: pl.Series, markers: list[float]) -> pl.Series:
    kind = numbers.dtype if numbers.dtype.is_float() else pl.Float64
    marked = numbers.cast(kind).is_in(pl.Series(markers, dtype=pl.Float64).cast(kind).implode())
    return numbers.set(marked.fill_null(False), None)


def _sample(column: pl.Series) -> np.ndarray:
    cells = column if len(column) < _SAMPLE else column.gather_every(len(column) // _SAMPLE + 1)
    numbers = cells.str.strip_chars().cast(float, strict=False) if cells.dtype == pl.String else cells
    return (numbers.drop_nulls() if numbers.has_nulls() else numbers).to_numpy()


def _may_have_markers(sample: np.ndarray, ends: tuple[Any, Any]) -> bool:
    """A marker is the least or the greatest value, or is common enough to be in a sample."""
    long = sample[(sample <= _LONG_BELOW) | (sample >= _LONG_ABOVE)]
    return bool(_usual_in(np.concatenate([np.array(ends, sample.dtype), long])))


def _doubtful_marker(sample: np.ndarray, ends: tuple[Any, Any]) -> float | None:
    """One that its own column cannot settle: a 99 or 999 that fills it, or a pile of -1 below varied amounts."""
    least, greatest = ends
    if least == greatest and least in _NINES and len(sample) >= _FEWEST_IN_SPIKE:
        return float(least)
    if least != -1 or np.any((sample > -1) & (sample < 0)) or len(np.unique(sample)) <= _TAIL:
        return None
    is_spike = np.count_nonzero(sample == -1) >= max(_FEWEST_IN_SPIKE, 2 * int(np.count_nonzero(sample == 1)))
    return -1.0 if is_spike else None


def _has_markers(table: pl.DataFrame) -> bool:
    columns = (
        column for column in table if column.dtype == pl.String or column.dtype.is_float() or column.dtype.is_integer()
    )
    return any(markers_among(_sample(column)) for column in columns)


def _usual_in(values: np.ndarray) -> list[float]:
    """The usual markers that are among these values, to the digits of their type."""
    stored = _SORTED.astype(values.dtype) if values.dtype == np.float32 else _SORTED
    places = stored.searchsorted(values).clip(max=len(stored) - 1)
    return _SORTED[np.unique(places[stored[places] == values])].tolist()


def markers_among(values: np.ndarray) -> list[float]:
    """The usual markers that stand out from the other values, by their sign, their size or their number."""
    values = values if values.dtype == np.float32 else values.astype(float, copy=False)
    counts = {marker: int(np.count_nonzero(values == marker)) for marker in _usual_in(values)}
    others = values[~np.isin(values, np.array(list(counts), values.dtype)) & np.isfinite(values)]
    return [marker for marker, count in counts.items() if _stands_out(marker, count, others)]


def _stands_out(marker: float, count: int, others: Floats) -> bool:
    is_long = not _LONG_BELOW < marker < _LONG_ABOVE
    if not others.any():
        return is_long or (marker < -_SHORT and len(others) > 0)
    levels = np.unique(others[:: len(others) // _SAMPLE + 1])
    if not is_long and len(levels) < _FEWEST_LEVELS and marker > -_SHORT:
        return False
    if marker < 0 <= others.min():
        return marker < -_SHORT or count > 1
    if abs(marker) < 1 or (abs(marker) < _SHORT and count == 1) or (marker > 0 and _are_prices(levels)):
        return False
    if _is_far(abs(marker), np.abs(others)):
        return True
    if marker < -_SHORT and count > 1 and marker < _FAR * others.min():
        return True
    neighbours = int(np.count_nonzero(np.abs(others - marker) < _NEAR * abs(marker)))
    return is_long and marker < 0 and count >= max(_FEWEST_IN_SPIKE, 10 * neighbours)


def _is_far(size: float, sizes: Floats) -> bool:
    """Whether it is several times the largest of the sizes, and more than their tail could reach.

    The tail's length is Hill's (1975) estimate: the mean of log(x / least) over the largest few.
    """
    count = min(_TAIL, len(sizes))
    tail = np.partition(sizes, -count)[-count:]
    logs = np.log(tail[tail > 0], dtype=float)
    gap = np.log(size) - logs.max()
    return bool(gap > np.log(_FAR) and gap > min(_TAIL_LENGTHS * np.mean(logs - logs.min()), np.log(100)))


def _are_prices(levels: Floats) -> bool:
    """Whether most end in 99 or in a whole 9, so that 99.99 or 999 is one more of them."""
    return bool(np.mean((np.round(levels * 100) % 100 == 99) | (levels % 10 == 9)) > 0.5)
