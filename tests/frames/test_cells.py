"""Markers, notation and degrees in a file's cells. The numbers are simulated."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from priorly import InputError
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.grids import Grid
from priorly.frames.files.markers import markers_among
from priorly.frames.files.reading import read_columns, read_sheet
from priorly.frames.files.stream_openings import header_reader

Y, ALL, FIX = Wanted(numbers=["y"]), Wanted(others=True), Wanted(numbers=["a", "b"], geographic=["a", "b"])
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, wanted=Y, **spelling):
    Path("log.csv").write_text(text, encoding="utf-8")
    return read_sheet(Path("log.csv"), wanted, Spelling(**spelling)).frame.to_dict(as_series=False)


def column(cells):
    return "k,y\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells))


def streamed(text, wanted=Y, **spelling):
    header, *lines = text.splitlines()
    reader = header_reader(header, wanted, Spelling(**spelling))
    return np.array([reader.read(line)[2] for line in lines])


@pytest.mark.parametrize(
    ("readings", "marker", "count"),
    [
        (RNG.normal(400, 20, 300), -99.99, 1),
        (RNG.normal(0, 10, 20), -7999, 200),
        (RNG.uniform(0, 360, 300).round(), 999, 1),
        (RNG.weibull(2, 300) * 8, 99, 1),
        (RNG.normal(1013, 8, 300), 9999, 5),
        (RNG.uniform(0, 1, 300), -0.99, 20),
        (RNG.standard_cauchy(3000) * 100, -9999, 300),
        (RNG.integers(1, 6, 100), 99, 4),
        (RNG.normal(5, 1, 10), 9.9e37, 1),
        ([], -9999, 9),
        (RNG.normal(0, 1, 300), -9.99, 1),
        (RNG.normal(50, 25, 300), -99.9, 3),
    ],
)
def test_a_marker_that_stands_out_is_missing_and_said(readings, marker, count, caplog):
    assert read(column([*readings, *[marker] * count]))["y"] == [*readings, *[None] * count]
    assert f"took {marker:.16g} for missing in {count} row" in caplog.text


@pytest.mark.parametrize(
    "readings",
    [
        [*RNG.normal(-1000, 30, 99).round(), -999],
        [1012.1, 1012.4, 1013.0, 1012.7, 999.0],
        [4.99, 9.99, 19.99, 99.99] * 20,
        [-9, 0, 9] * 5,
        [-1, 0.5, 1.2, -1, 3.4, -1, 0.8, -1],
        [0, 99, 0, 99],
        [99, 99, 99],
        [1, 2, 4, 11, 35, 99],
        list(range(1000)),
    ],
)
def test_a_reading_that_looks_like_a_marker_is_kept(readings, caplog):
    assert read(column(readings))["y"] == readings
    assert not caplog.text


def test_a_doubtful_marker_is_missing_only_in_a_file_that_has_others(caplog):
    days = [-1] * 6 + list(range(10, 30))
    rows = [f"{day},99.0,{-9.99 if day < 0 else day / 10}" for day in days]
    marked = read("days,sight,sd\n" + "\n".join(rows), ALL)
    assert (marked["days"].count(None), marked["sight"].count(None)) == (6, 26)
    assert read(column(days))["y"] == days
    assert "--missing -1" in caplog.text


def test_rounded_samples_seldom_seem_to_have_markers():
    rng = np.random.default_rng(1)
    samples = [rng.lognormal(rng.uniform(0, 6), rng.uniform(0.1, 2), 30).round() for _ in range(1000)]
    assert sum(bool(markers_among(sample)) for sample in samples) <= 1


def test_missing_names_other_markers_or_none():
    text = column([3.5, -9999, -1, "Ice", 4.5])
    assert read(text, missing=("-1", "Ice"))["y"] == [3.5, None, None, None, 4.5]
    assert read(text, ALL, missing=("none", "Ice"))["y"] == [3.5, -9999, -1, None, 4.5]
    assert streamed(text, missing=("-1", "Ice"))[:, 0] == approx([3.5, np.nan, np.nan, np.nan, 4.5], nan_ok=True)
    with pytest.raises(InputError, match=r"line 5: .*'Ice'.*--missing"):
        read(text)


def test_a_marker_is_known_in_single_precision_and_is_refused_in_a_part_of_the_data():
    grid = Grid(["y"], pl.DataFrame({"y": pl.Series([1.5, -999.99, 2.5], dtype=pl.Float32)}), pl.Series())
    assert read_columns(grid, Y, Spelling())["y"].to_list() == [1.5, None, 2.5]
    with pytest.raises(InputError, match=r"--missing -999\.99"):
        read_columns(grid, Y, Spelling(), partial=True)


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5 m", "", "-2 m", "30 m"],
        ["1.5°C", "n/a", "\u22122°C", "3e1°C"],
        ["1.5%", "-9999%", "-2%", "30%"],
        ["1.5 N", "MM", "-2 N", "30 N"],
        ["1.5 m/s2", "***", "-2 m/s2", "30 m/s2"],
        ["1.5 m", "-9999", "-2 m", "30 m"],
        ["1.5*", "---", "-2#", "30"],
        ["1.5", "-9999", "-2", "30"],
    ],
)
def test_notation_is_taken_off_alike_wherever_numbers_are_read(cells, caplog):
    assert read(column(cells))["y"] == read(column(cells), ALL)["y"] == [1.5, None, -2, 30]
    assert "Column 'y'" in caplog.text
    assert streamed(column(cells))[:, 0] == approx([1.5, np.nan, -2, 30], nan_ok=True)


@pytest.mark.parametrize(
    "cells", [["1 m", "2 m", "300 mm"], ["1", "2", "3 mm"], ["1", "2", "<0.5"], ["1m", "2m", ">3m"]]
)
def test_another_unit_or_a_limit_is_refused_by_its_line(cells):
    with pytest.raises(InputError, match=f"line 4: .*{cells[2][:2]}"):
        read(column(cells))
    with pytest.raises(InputError):
        streamed(column(cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["5mg", "10mg"] * 4,
        ["<=50K", ">50K"] * 4,
        ["1st", "2nd", "3rd"],
        ["M", "F", "M"],
        ["1A", "2A"],
        ["10 Main St", "12 Main St"],
    ],
)
def test_labels_stay_labels(cells):
    assert read(column(cells), ALL)["y"] == cells


@pytest.mark.parametrize("how", ["--family Normal", "--model Normal(mean,sd)"])
def test_limits_are_censored_readings(run, how):
    values = np.random.default_rng(2).normal(5, 2, 40).round(2)
    Path("a.csv").write_text(column("<3" if v < 3 else "> 7" if v > 7 else v for v in values))
    data = stats.CensoredData(
        values[(values >= 3) & (values <= 7)], left=[3] * sum(values < 3), right=[7] * sum(values > 7)
    )
    found = json.loads(run(f"fit a.csv --measure y {how} --json").out)["params"]
    assert (found["mean"], found["sd"]) == approx(stats.norm.fit(data), rel=1e-3)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("fit {} --measure y --x k --curve a+b*x --json", "--sd y_sd"),
        ("fuse {} --source k --answer y --json", "--sd y_sd"),
        ("filter {} --time k --measure y --model local_level --set process_sd=1 --output -", "--set noise_sd=y_sd"),
        ("filter {} --output - --time k", "--measure y --accuracy y_sd"),
        ("describe {} --json", ""),
    ],
)
def test_a_value_with_its_sd_is_as_good_as_two_columns(run, command, option):
    rows = [(k, round(k + np.sin(k * k), 2), 0.5 + k % 3) for k in range(12)]
    Path("one.csv").write_text(column(f"{y} ± {sd}" for _, y, sd in rows), encoding="utf-8")
    Path("two.csv").write_text("k,y,y_sd\n" + "".join(f"{k},{y},{sd}\n" for k, y, sd in rows))
    assert run(command.format("one.csv")).out == run(f"{command.format('two.csv')} {option}").out


def test_sds_in_cells_are_propagated(run):
    Path("a.csv").write_text(column(["1.5+/-0.1 kg", "-2+-0.25 kg"]))
    table = pl.read_csv(io.StringIO(run("propagate 2*y --table a.csv --output -").out))
    assert table["result_sd"].to_list() == approx([0.2, 0.5])


@pytest.mark.parametrize("cell", ["45±2%", "1.5 m ± 3 mm"])
def test_an_sd_in_another_unit_is_refused(cell):
    with pytest.raises(InputError, match="same unit"):
        read(column([cell, cell]))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n33.5125S,000.25W",
        "a,b\nS 33.5125°,W 0.25°",
        "a;b\n33°30'45\"S;0°15'00\"W",
        "a,b\n33 30 45 S,0 15 0 W",
        "a,b\n-33 30 45,-0 15 00",
        "a,b\n-33:30:45,-0:15:00",
        "a;b\n33°30,75'S;0°15,0'W",
        "a,N/S,b,E/W\n33.5125,S,0.25,W",
        "a,N/S,b,E/W\n-33.5125,S,-0.25,W",
        "a,b,NS,EW\n33.5125,0.25,south,west",
        "a,p,b,q\n3330.7500,S,00015.0000,W",
        "a,b\n3330.75S,00015.00W",
        "a,b\n-3330.75,-15.00",
        "a,b,direction\n-33.5125,-0.25,E",
    ],
)
def test_every_spelling_of_a_fix_is_the_same_place(text):
    text += "\n" + text.splitlines()[1]
    assert read(text, FIX) == {"a": approx([-33.5125] * 2), "b": approx([-0.25] * 2)}
    assert streamed(text, FIX) == approx(np.array([[-33.5125, -0.25]] * 2))


def test_a_stream_signs_degrees_that_are_plain_measures():
    text = "y,lat,N/S\n1,33.5,S\n2,n/a,\n3,33.25,S"
    assert streamed(text, Wanted(numbers=["y", "lat"]))[::2].tolist() == [[1, -33.5], [3, -33.25]]


def test_a_name_may_give_the_hemisphere():
    names = ["lat (°N)", "lon (°W)"]
    assert read(",".join(names) + "\n40,70\n", Wanted(numbers=names, geographic=names))[names[1]] == [-70]


def test_only_letters_or_a_role_make_degrees_of_a_column():
    assert read("lat,long\n1230,4510\n", ALL) == {"lat": [1230], "long": [4510]}
    assert read("lat,long\n1230S,04530E\n", ALL) == {"lat": [-12.5], "long": [45.5]}
    assert read("a,b\n-122.25,37.5\n", FIX) == {"a": [-122.25], "b": [37.5]}  # swapped, which a track refuses


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1S,2W\n1,2W",
        "a,b\n1S,2W\n1E,2W",
        "a,b\n1S,2W\n-1N,2W",
        "a,b\n1S,2W\n1°75'S,2W",
        "a,NS,b,EW\n1,S,2,W\n1,,2,W",
        "a,b\n3330.1,7010.5\n3375.1,7010.5",
    ],
)
def test_a_fix_in_doubt_is_refused_by_its_line(text):
    with pytest.raises(InputError, match="line 3: column 'a'"):
        read(text, FIX)
