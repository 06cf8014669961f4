"""Times as loggers and agencies write them. Each is spelt by Python's own `datetime`, and must come back the same."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import priorly as pr
from priorly import InputError
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.columns import ColumnReader
from priorly.frames.files.reading import read_sheet
from priorly.frames.files.stream_openings import header_reader
from priorly.frames.files.time_columns import holds_dates, read_elapsed
from priorly.frames.finding import ColumnPreview, find_time
from priorly.frames.roles import Roles
from priorly.frames.times import instant

SAVED = Path(__file__).parents[1] / "saved"
NEW_YEAR = [datetime(2023, 12, 31, 23, 58, 30) + timedelta(seconds=3 * k) for k in range(60)]
HOURLY = [datetime(2024, 2, 28, 5) + timedelta(hours=k) for k in range(60)]
MONTHLY = [datetime(1958 + k // 12, 1 + k % 12, 1) for k in range(2, 40)]
DOUBTFUL = [datetime(2011, 3, 4, 20) + timedelta(minutes=30 * k) for k in range(20)]


@pytest.fixture
def read(tmp_path):
    def times(header, cells, time=None, by=None, **spelling):
        path = tmp_path / "log.csv"
        path.write_text(f"{header},y\n" + "".join(f"{cell},{k % 7}.5\n" for k, cell in enumerate(cells)))

        def find(grid):
            previews = [ColumnPreview.of(*each) for each in zip(grid.names, grid.cells, strict=True)]
            return Wanted(time or find_time(previews, Roles(measures=["y"], by=by), None, True), ["y"], by=by)

        frame = read_sheet(path, Wanted(time, ["y"], by=by), Spelling(**spelling), find).frame
        return frame.drop("y", *filter(None, [by])).to_series()

    return times


def spelt(form, times):
    return [f"{time:{form}}" for time in times]


def seconds(times):
    return [(time - times[0]).total_seconds() for time in times]


@pytest.mark.parametrize(
    ("header", "form", "times"),
    [
        ("Date,Time", "%F,%T", NEW_YEAR),
        ("Time,Date", "%I:%M:%S %p,%d/%m/%Y", NEW_YEAR),
        ("DATE,TIME", "%y%m%d,%H%M%S", NEW_YEAR),
        ("date,utc", "%d%m%y,%H%M%S.00", NEW_YEAR),
        ("date,time", "%Y%m%d,%H%M", HOURLY),
        ("date,hour", "%F,%H", HOURLY),
        ("year,month,day,hour,minute,second", "%Y,%m,%d,%H,%M,%S", NEW_YEAR),
        ("YY,MM,DD,hh,mm", "%y,%m,%d,%H,%M", DOUBTFUL),
        ("Year,DoY,Hour", "%Y,%j,%H", HOURLY),
        ("year,day,hhmm", "%Y,%j,%H%M", DOUBTFUL),
        ("year,month,day,time", "%Y,%m,%d,%H:%M", HOURLY),
        ("year,month,decimal date", "%Y,%m,%Y.%j", MONTHLY),
        ("Year,Month", "%Y,%b", MONTHLY),
        ("yyyy,mm", "%Y,%m", MONTHLY),
        ("date", "%Y%m", MONTHLY),
        ("MESS_DATUM", "%Y%m%d%H", HOURLY),
        ("when", "%m/%d/%y %I:%M:%S %p", DOUBTFUL),
        ("Date,Time", "%d/%m/%Y,%H:%M", DOUBTFUL),
        ("date,year,month", "%F,%Y,%m", MONTHLY),
        ("TIMESTAMP_START,TIMESTAMP_END", "%Y%m%d%H%M,%Y%m%d%H59", HOURLY),
    ],
)
def test_a_time_is_found_whole(read, header, form, times):
    assert read(header, spelt(form, times)).cast(pl.Datetime("us")).to_list() == times


def test_a_column_named_for_its_format_is_the_time(read):
    assert read("YYYYMMDD", spelt("%Y%m%d", MONTHLY)).cast(pl.Datetime("us")).to_list() == MONTHLY


def test_parts_can_be_named(read):
    assert read("a,b,c,d", spelt("%Y,%m,%d,%H", HOURLY), "a + b + c + d").to_list() == HOURLY
    assert read("a,b", spelt("%d%m%y,%H%M", HOURLY), "a + b", date_format="%d%m%y %H%M").to_list() == HOURLY
    assert read("a + b", spelt("%F %T", HOURLY), "a + b").to_list() == HOURLY
    assert read("Date,Time", spelt("%F,%T", HOURLY[::25]), "Time").to_list() == HOURLY[::25]


def test_a_gps_week_and_its_seconds(read):
    # Week 2048, the second rollover of ten bits, began on 7 April 2019.
    assert read("week,tow", ["2047,604799.5", "2048,0.5"])[1] == datetime(2019, 4, 7, 0, 0, 0, 500_000)


def test_gps_time_under_one_name(tmp_path):
    rows = "2047 604799.000   35.160871612   5\n2048      0.000   35.160871655   5\n2048      1.000   35.16087162   2\n"
    (tmp_path / "log.pos").write_text(f"% a receiver's solution\n%  GPST          latitude(deg)   Q\n{rows}")
    assert pr.read(tmp_path / "log.pos")["GPST"][1] == datetime(2019, 4, 7)


def test_python_joins_the_same_columns_and_a_model_remembers_them():
    table = pl.DataFrame({"Date": spelt("%F", HOURLY), "Time": spelt("%T", HOURLY), "y": np.sin(np.arange(60) / 9)})
    model = pr.local_level(0.01, 1.0)
    expected = model.filter(table["y"].to_numpy(), time=seconds(HOURLY)).mean
    assert model.filter(table, time=["Date", "Time"]).mean == pytest.approx(expected)
    track = pr.track(table)
    assert track.model.smooth(table).to_frame()["Date + Time"].to_list() == HOURLY


def test_a_table_that_was_read_whole_has_its_dates_in_its_times(tmp_path):
    (tmp_path / "log.csv").write_text("DATE,TIME\n" + "\n".join(spelt("%y%m%d,%H%M%S", NEW_YEAR)))
    table = pr.read(tmp_path / "log.csv")
    assert table["TIME"].to_list() == NEW_YEAR
    assert find_time([ColumnPreview.of(each.name, each) for each in table], Roles(measures=["y"]), None, True) == "TIME"


@pytest.mark.parametrize("form", ["%F %T", "%Y%m%d%H"])
def test_dates_as_a_curves_x_count_in_days(tmp_path, form):
    (tmp_path / "log.csv").write_text("date\n" + "\n".join(spelt(form, HOURLY)))
    grid = read_sheet(tmp_path / "log.csv", Wanted(ids=["date"]), Spelling()).grid
    assert holds_dates(grid, "date", Spelling())
    assert read_elapsed(ColumnReader(grid, Spelling()), "date").to_list() == pytest.approx(np.arange(60) / 24)


@pytest.mark.parametrize("digits", [3, 6, 9])
def test_epochs_keep_every_digit(read, digits, caplog):
    counts = [1_714_607_910 * 10**digits + 7 * k + 1 for k in range(5)]
    times = read("timestamp", counts)
    assert times.dt.epoch("ns").to_list() == [count * 10 ** (9 - digits) for count in counts]
    assert "since 1970" in caplog.text
    assert read("timestamp", counts, date_format="number").to_list() == counts


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("time", range(0, 6000, 100)),
        ("time", [0, 10, 20, 30, 40, 50, 100]),
        ("time", range(120_000, 120_300)),
        ("time", range(100_000, 200_000, 10_000)),
        ("time", range(201_101, 201_110)),
        ("time", range(1_701_011_200, 1_701_011_220)),
        ("elapsed", range(1_714_607_910_000, 1_714_607_910_009)),
        ("time_ns", range(1_714_607_910_000, 1_714_607_910_009)),
        ("time", [*range(20), *range(30, 40), *range(20, 30), *range(40, 60)]),  # a batch came late
        ("time", [*range(50, 100), *range(50)]),  # two files, joined in the wrong order
        ("time", range(100, 0, -1)),
        ("time", np.random.default_rng(0).permutation(np.arange(0, 86_400, 400)).tolist()),
    ],
)
def test_plain_numbers_stay_as_they_are(read, name, numbers):
    assert read(name, numbers, name).to_list() == list(numbers)


@pytest.mark.parametrize("form", ["%T", "%H%M%S", "%H%M%S.000"])
@pytest.mark.parametrize("way", [1, -1], ids=["forward", "latest first"])
def test_times_of_day_go_on_past_midnight(read, form, way):
    assert seconds(read("time", spelt(form, NEW_YEAR[::way])).to_list()[::way]) == seconds(NEW_YEAR)


def test_uneven_hhmmss_is_known_by_its_seconds(read):
    times = [HOURLY[0] + timedelta(seconds=int(k)) for k in np.random.default_rng(0).integers(1, 30, 50).cumsum()]
    assert seconds(read("time", spelt("%H%M%S", times)).to_list()) == seconds(times)


def test_each_group_passes_its_own_midnight(read):
    times = read("g,t", [f"{group},{time:%T}" for group in "ab" for time in NEW_YEAR], by="g")
    assert times[:60].equals(times[60:])


def test_a_late_row_stays_before_midnight(read):
    times = [*NEW_YEAR[:29], NEW_YEAR[30], NEW_YEAR[29], *NEW_YEAR[31:]]
    assert seconds(read("t", spelt("%T", times)).to_list()) == seconds(times)


NIGHTS = [datetime(2024, 3, day, 22) + timedelta(minutes=20 * k) for day in (14, 15, 20) for k in range(12)]
ENDS_OF_HOURS = [datetime(2024, 3, 14, 1) + timedelta(hours=k) for k in range(48)]
FIXED_DATES = {
    "the day of the start": (NEW_YEAR, [NEW_YEAR[0]] * 60),
    "one row past midnight": (NEW_YEAR[:31], [NEW_YEAR[0]] * 31),
    "each night's date": (NIGHTS, [time - timedelta(hours=12) for time in NIGHTS]),
    "midnight ends its day": (ENDS_OF_HOURS, [time - timedelta(hours=1) for time in ENDS_OF_HOURS]),
}


@pytest.mark.parametrize(("times", "dates"), FIXED_DATES.values(), ids=FIXED_DATES)
@pytest.mark.parametrize(("header", "between"), [("Date,Time", ","), ("time", " ")])
@pytest.mark.parametrize("way", [1, -1], ids=["forward", "latest first"])
def test_a_date_that_stays_is_carried_past_midnight(read, times, dates, header, between, way):
    cells = [f"{date:%F}{between}{time:%T}" for date, time in zip(dates, times, strict=True)]
    assert read(header, cells[::way]).to_list() == times[::way]


def test_stacked_or_shuffled_rows_keep_their_dates(read):
    stacked = [datetime(2024, 3, day, hour) for day in (14, 15) for _ in "ab" for hour in (0, 6, 12, 18)]
    for times in stacked[:8], stacked, np.random.default_rng(0).permutation(HOURLY).tolist():
        assert read("time", spelt("%F %T", times)).to_list() == times


LEVEL = "--time t --measure y --model local_level --set process_sd=1 --set noise_sd=1"


def log(cells):
    Path("log.csv").write_text("t,g,y\n" + "".join(f"{cell},{k % 2},{k % 7}\n" for k, cell in enumerate(cells)))


def estimates(run, options=""):
    return pl.read_csv(run(f"filter log.csv {LEVEL} {options}").out.encode()).select("y", "y_sd").to_numpy()


@pytest.mark.parametrize("options", ["", "--by g"])
@pytest.mark.parametrize(
    "cells",
    [
        spelt("%T", NEW_YEAR),
        spelt("%T", HOURLY),
        [f"{time - timedelta(hours=12):%F} {time:%T}" for time in NIGHTS],
        [count % 2**32 for count in range(2**32 - 20, 2**32 + 20, 2)],
    ],
    ids=["midnight", "three days", "fixed dates", "32 bits"],
)
def test_a_streams_clock_rolls_over_as_a_files_does(run, cells, options):
    log(cells)
    assert estimates(run, f"{options} --follow") == pytest.approx(estimates(run, f"{options} --output -"))


@pytest.mark.parametrize("stray", ["00:00:00", "23:59:59"])
def test_a_stray_time_begins_no_day_in_a_stream(run, stray):
    hour = 15 if stray < "12" else 3
    log([f"{hour:02}:00:0{k}" if k != 5 else stray for k in range(10)])
    assert run(f"filter log.csv {LEVEL} --follow").out.splitlines()[-1].startswith(f"{hour:02}:00:09,")


def test_a_state_past_midnight_is_resumed_only_from_the_first_row(run):
    cells, options = spelt("%T", NEW_YEAR), "--follow --state s.json"
    log(cells[:40])
    assert run(f"filter log.csv {LEVEL} {options}").out.splitlines()[-1].startswith("24:00:27,")
    log(cells[40:])
    assert "replay the log from its first row" in run(f"filter log.csv {LEVEL} {options}", status=2).err
    log(cells)
    assert estimates(run, options) == pytest.approx(estimates(run, "--output -")[40:])


def test_a_stored_state_past_midnight_still_opens(run):
    cells = spelt("%T", NEW_YEAR)
    Path("s.json").write_bytes((SAVED / "stream-version-1-midnight.json").read_bytes())  # stopped after 40 rows
    log(cells)
    assert estimates(run, "--follow --state s.json") == pytest.approx(estimates(run, "--output -")[40:])


@pytest.mark.parametrize("period", [86_400, 604_800, 604_800_000, 2**32])
def test_a_count_goes_on_past_its_rollover(read, period):
    counts = list(range(period - 10, period + 10, 2))
    assert read("t", [count % period for count in counts]).to_list() == counts


def test_a_clock_that_starts_again_needs_a_choice(read):
    counts = [*range(0, 20, 2), *range(0, 12, 2)]
    with pytest.raises(InputError, match=r"line 12: column 't' starts again, from 18 to 0; --restart"):
        read("t", counts)
    assert read("t", counts, restart="continue").to_list() == list(range(0, 32, 2))
    assert read("t", counts, restart="sort").to_list() == counts
    assert read("g,t", [f"{k // 10},{count}" for k, count in enumerate(counts)], by="g").to_list() == counts


@pytest.mark.parametrize(
    ("header", "cells", "time", "message"),
    [
        ("t", [*range(900, 920), *range(9)], "t", "line 22.*starts again"),
        ("t", spelt("%F %T", HOURLY[:9] + HOURLY[3:]), "t", "line 11.*starts again"),
        ("t", spelt("%T", np.random.default_rng(0).permutation(HOURLY)), "t", "new day"),
        ("year,month,day", ["2023,2,28", "2023,2,29"], None, "line 3: column 'day' holds '29'"),
        ("year,doy", ["2023,365", "2023,366"], None, "line 3.*no such day"),
        ("year,month", ["2023,12", "2023,13"], "year + month", "line 3.*no month"),
        ("date,time", ["2023-01-01,01:00", "2023-01-01,"], None, "line 3: column 'time' is blank"),
        ("month,hour", ["1,1", "2,2"], "month + hour", "make no time together"),
        ("date,time", ["01/02/2024,06:00", "01/02/2024,07:00", "03/02/2024,06:00"], None, "--date-format"),
    ],
)
def test_what_is_in_doubt_is_refused(read, header, cells, time, message):
    with pytest.raises(InputError, match=message):
        read(header, cells, time)


def test_one_doubtful_day_gives_its_times(read):
    assert read("date,time", ["090408,194134", "090408,194135"])[0] == timedelta(hours=19, minutes=41, seconds=34)


@pytest.mark.parametrize(
    ("header", "form"), [("Date,Time", "%F,%T"), ("year,doy,hour,minute,second", "%Y,%j,%H,%M,%S")]
)
def test_a_stream_joins_its_parts(header, form):
    reader = header_reader(f"{header},y", Wanted(header.replace(",", " + "), ["y"]), Spelling())
    assert [reader.read(f"{cell},1")[0][0] for cell in spelt(form, NEW_YEAR[28:32])] == NEW_YEAR[28:32]


def test_a_stream_reads_epochs_and_tells_of_hhmmss(caplog):
    reader = header_reader("t,y", Wanted("t", ["y"]), Spelling())
    for millisecond in range(3):
        time = datetime(2024, 5, 1, 23, 58, 30, 1000 * millisecond, UTC)
        assert reader.read(f"{1_714_607_910_000 + millisecond},1")[0] == (time, instant(time))
    reader = header_reader("t,y", Wanted("t", ["y"]), Spelling())
    for cell in spelt("%H%M%S", NEW_YEAR[:20]):
        reader.read(f"{cell},1")
    assert "--date-format %H%M%S" in caplog.text
