"""Text that spells times. One reading is chosen for a whole column, and an ambiguous column is refused."""

import re

import polars as pl

from priorly.errors import InputError

_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(form for mark in "-/." for form in (f"%d{mark}%m{mark}%Y", f"%m{mark}%d{mark}%Y")),
    *("%d %B %Y", "%d-%B-%Y", "%B %d %Y"),
    *("%d %b %Y", "%d-%b-%Y", "%b %d %Y"),
    "%Y%m%d",
)
# A day, then perhaps a time of day, then perhaps a zone.
_STAMP = (
    r"(?i)^(?:(?<day>.*?\d)(?:$|[T ]))??"
    r"(?:(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d)(?:[.,](?<fraction>\d{1,9}))?)?"
    r" ?(?<half>[AP]M)? ?(?<zone>Z|UTC|GMT|(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)
DATE_LIKE = r"^\s*(\d{4}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?:\d\d)"
_ISO_FORMS = ("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z")


def parse_times(column: pl.Series, name: str, form: str | None = None) -> pl.Series:
    """A column as numbers, dates, or durations since midnight where it has times of day alone."""
    if column.dtype in (pl.Datetime, pl.Duration, pl.Date):
        return column if column.dtype != pl.Date else column.cast(pl.Datetime)
    if column.dtype == pl.Object:
        raise InputError(f"{name} mixes different kinds of value, and cannot be read as times")
    text = column.cast(pl.String).str.strip_chars().replace("", None)
    if text.has_nulls():
        raise InputError(f"{name} is blank; every row needs a time", text.is_null().arg_true()[0])
    if form:
        return _complete(text.str.to_datetime(form, strict=False), text, name)
    if text.head(1).cast(pl.Float64, strict=False)[0] is not None:
        whole = text.cast(pl.Int64, strict=False)
        return _complete(text.cast(pl.Float64, strict=False), text, name) if whole.has_nulls() else whole
    if re.match(r"\d{4}-\d\d-\d\d", text[0]) and (quickly := _as_iso(text)) is not None:
        return quickly
    return _in_parts(text, name)


def _as_iso(text: pl.Series) -> pl.Series | None:
    """The commonest forms, which Polars reads many times faster than `_in_parts` does."""
    for form in _ISO_FORMS:
        if text.head(1).str.to_datetime(form, strict=False)[0] is not None:
            unit = "ns" if re.search(r"\.\d{7}", text[0]) else "us"
            parsed = text.str.to_datetime(form, strict=False, time_unit=unit)  # type: ignore[arg-type]
            return None if parsed.has_nulls() else parsed if "%H" in form else parsed.dt.date()
    return None


def _in_parts(text: pl.Series, name: str) -> pl.Series:
    parts = text.str.replace_all(r",? +", " ").str.extract_groups(_STAMP).struct.unnest()

    def count(part: str) -> pl.Series:
        return parts[part].cast(pl.Int64).fill_null(0)

    half = parts["half"].str.to_uppercase()
    hour = count("hour").zip_with(half.is_null(), count("hour") % 12 + 12 * (half == "PM").cast(pl.Int64))
    ahead = (60 * count("zone_hour") + count("zone_minute")) * (
        1 - 2 * (parts["sign"] == "-").fill_null(False).cast(int)
    )
    seconds = 60 * (60 * hour + count("minute") - ahead) + count("second")
    micros = parts["fraction"].str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    since_midnight = (1_000_000 * seconds + micros).cast(pl.Duration("us"))

    dated, zoned = parts["day"].is_not_null(), parts["zone"].is_not_null()
    if not dated[0]:
        _complete(_unless(dated, parts["hour"]), text, name)
        return _within_one_day(since_midnight, text, name)
    days = _days(parts["day"], text, name)
    _complete(_unless(count("hour") > 24 - 12 * half.is_not_null().cast(int), days), text, name)
    if zoned.any() and not zoned.all():
        row = (zoned != zoned[0]).arg_true()[0]
        raise InputError(f"{name} has times with and without a UTC offset: {text[0]!r} and {text[row]!r}", row)
    if parts["hour"].is_null().all():
        return days
    stamps = days.cast(pl.Datetime("us")) + since_midnight
    return stamps.dt.replace_time_zone("UTC") if zoned[0] else stamps


def _within_one_day(times: pl.Series, text: pl.Series, name: str) -> pl.Series:
    if (fell := times.diff().dt.total_hours() <= -12).any():
        row = fell.arg_true()[0]
        raise InputError(
            f"{name} goes from {text[row - 1]!r} to {text[row]!r}; if that is a new day, add the dates", row
        )
    return times


def _days(days: pl.Series, text: pl.Series, name: str) -> pl.Series:
    distinct = days.unique(maintain_order=True)
    readings = [distinct.str.to_date(form, strict=False) for form in _DAYS]
    readings = [_unless(dates.dt.year() < 1000, dates) for dates in readings]  # a year cut short
    best = min(readings, key=lambda dates: dates.null_count())
    parsed = _complete(days.replace_strict(distinct, best, return_dtype=pl.Date), text, name)
    for other in readings:
        if not other.has_nulls() and (other != best).any():
            row = (days == distinct[(other != best).arg_true()[0]]).arg_true()[0]
            raise InputError(
                f"{name} holds {text[row]!r}, and no row tells day from month; write dates as 2024-03-31", row
            )
    return parsed


def _unless(faulty: pl.Series, values: pl.Series) -> pl.Series:
    return pl.select(pl.when(~faulty).then(values)).to_series()


def _complete(parsed: pl.Series, text: pl.Series, name: str) -> pl.Series:
    if parsed.has_nulls():
        row = parsed.is_null().arg_true()[0]
        advice = "times are all numbers, or all dates such as 2024-03-31 14:05:00"
        raise InputError(f"{name} holds {text[row]!r}, which cannot be read as a time; {advice}", row)
    return parsed
