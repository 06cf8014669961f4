"""Finding the table in files as loggers and agencies lay them out. The numbers are simulated."""

import inspect
import tracemalloc
from datetime import datetime
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import priorly as pr
from priorly import InputError
from priorly.cli.options import spelling_options
from priorly.frames.files import spaced
from priorly.frames.files.asking import Spelling, Wanted
from priorly.frames.files.reading import read_sheet

ALL = Wanted(others=True)
Y = [1.5, -2.25, 4.5, 3.75, 0.5, 7.25]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, wanted=ALL, **spelling):
    Path("log.txt").write_bytes(content.encode())
    return read_sheet(Path("log.txt"), wanted, Spelling(**spelling)).frame.to_dict(as_series=False)


def rows(form):
    return "".join(form.format(k=k, y=y, t=f"2024-05-01 10:00:0{k}") + "\n" for k, y in enumerate(Y))


NAMED = {
    "a long comment": "# Free, with credit, to anyone.\n#\n" * 400 + "t,y\n" + rows("{k},{y}"),
    "a comment as wide as the table": "# Gauge, weir\nt,y\n" + rows("{k},{y}"),
    "a comment with a stray quote": '# Pipe,"5\nt,y\n' + rows("{k},{y}"),
    "the last comment": "# Gauge, weir\n# Made: today\n# t,y\n" + rows("{k},{y}"),
    "the last comment, over spaces": "# ground truth\n# file: 'a.bag'\n# t y\n" + rows("{k} {y}"),
    "names and units in comments": "#YY  MM y\n#yr  mo m/s\n" + rows("2024 0{k} {y}"),
    "names with spaces": "# Time [s]    wheel speed [m/s]    y \n" + rows("{k}.5    \t 0.07 \t\t {y} "),
    "a date and time under one name": "% mode : single\n%\n%  GPST     y   Q\n" + rows("{t}.000 {y:7} 1"),
    "a date and time under two": "date time  y\n" + rows("{t} {y}"),
    "a week and seconds under one": "%  GPST              y   Q\n" + rows("2367 14938{k}.000 {y:6}   1"),
    "a station's notes": "Weir\nLocation: 1E 2N, Lat 52.1 Lon -4.5, 13 m\n  yyyy  mm      y\n              degC\n"
    + rows("  1958   {k} {y:6}").replace("7.25", "7.25  Provisional")
    + "Site Closed\n",
    "a label before the names": "Data:  2 variables\n\nData:  y   x\n" + rows("  {y}  {k}"),
    "R's row names": '"x" "y"\n' + rows('"{k}" "a b" {y}'),
    "a title of as many words": "Upper weir\n<1960 Q1> onwards\nt y\n" + rows("{k} {y}"),
    "a rule": "t     y\n---- ----\n" + rows("{k}  {y}"),
    "text at the end": "t y remark\n" + rows("{k} {y} fine").replace("4.5 fine", "4.5 all is well"),
    "two rows under": '"TOA5","Site","CR1000","1","Std","CPU:a","2","Fast"\n"TIMESTAMP","RECORD","y"\n"TS","RN","m"\n'
    + '"","","Avg"\n'
    + rows('"{t}",{k},{y}'),
    "a title as wide": "TOA5,Site,2\nTIMESTAMP,RECORD,y\nTS,RN,furlongs\n,,Smp\n" + rows("{t},{k},{y}"),
    "widths": "# Gauge\nagency\ttime\ty\n5s\t20d\t14n\n" + rows("AB\t{t}\t{y}"),
    "settings beside the units": "X,y,Start,Increment,\nSequence,Volt,-1.0e-03,2.0e-06\n" + rows("{k},{y},"),
    "settings above": "Model,Scope\nPoint Format,Y\nGain,2\nVertical Units,V\nLabel,\nTIME,y\n" + rows("{k},{y}"),
    "numbers among the names": "x-axis,1,y\nsecond,Volt,Volt\n" + rows("{k}e-3,0.5,{y}"),
    "a small table above": "lat,lon,zone\n52.5,13.4,GMT\n\ntime,y\n" + rows("{t},{y}"),
    "figures above": '690150,"PALMS",CA,-8.0\ntime,y\n' + rows("{t},{y}"),
    "events in short rows": '"Plot Title: a"\n"#","Date Time, GMT","y","Stopped"\n'
    + rows("{k},{t},{y}").replace("7.25", "7.25,Logged"),
    "a unit that starts with a digit": "t,y\ns,1/s\n" + rows("{k},{y}"),
    "a closing line": "t,y\n" + rows("{t},{y}") + "END OF DATA FILE\n",
    "closing prose": "t,y\n" + rows("{k},{y}") + "\nDivide by 100, then, if need be, round\n# done\n",
    "a closing line under one column": "y\n" + rows("{y}") + "End of data\n",
    "NUL padding": "INDEX,y,VOX\n" + rows("{k}\0\0\0,{y}\0\0,\0\0\0") + "\0" * 50,
    "twins": "y,flag,flag\n" + rows("{y},{k},a"),
    "one column twice": "y  x  y\n" + rows("{y} {k} {y}"),
    "the header again, with a column twice": "y  x  y\n" + rows("{y} {k} {y}").replace("3.75 3", "y x y\n3.75 3"),
    "a remark after a column of gaps": "t  y  sun\n" + rows("{k} {y} ---").replace("7.25 ---", "7.25 5 Provisional"),
    "units that are numbers": "time,y,salinity\nUTC,fathom,1e-3\n" + rows("{t},{y},35"),
    "a header over three rows": "Yr,Date,y\n  ,    ,adjusted\n  ,Excel, [ppm]\n" + rows("{k},{k},{y}"),
    "comments after the header's": "# Kind,y\n#\n# Nav,Id,Type\n" + rows("Fix,{y}"),
    "a restart": "t,y\ns,m\n" + rows("{k},{y}").replace("3,", "# again\nt,y\ns,m\n3,"),
}


@pytest.mark.parametrize("wanted", [Wanted(numbers=["y"]), ALL], ids=["named", "unnamed"])
@pytest.mark.parametrize("content", NAMED.values(), ids=NAMED)
def test_the_header_is_found_and_no_row_is_lost(content, wanted):
    assert read(content, wanted)["y"] == Y


@pytest.mark.parametrize(
    "content",
    [
        rows("{k},{y}"),
        rows("{t},{y}"),
        rows("north,{y}"),
        rows("unit{k}x,{y}"),
        rows("{k}\t{y}"),
        rows("  {k}  {y:6}"),
        rows("{k};{y}").replace(".", ","),
        "# A gauge\n" + rows("{k} {y}"),
        "# Readings, in metres.\n" + rows("{k},{y}"),
        "#   decimal  monthly mean\n#   date   of the days\n" + rows("{k} {y} 1 2 3"),
        "Gauge 7\n" + rows("{k},{y},0.5"),
    ],
)
def test_without_a_header_columns_go_by_number(content, caplog):
    assert read(content)["2"] == read(content, Wanted(numbers=["2"]))["2"] == Y
    assert "go by number" in caplog.text


@pytest.mark.parametrize(
    "header", ["country,2019,2020,2021", "subject,1,2,3", ",0,1,2", "dose,0.1,1,10", "place,2020-01,2020-02,2020-03"]
)
def test_numbers_may_be_names(header):
    assert list(read(header + "\n" + rows("site{k}x,{y},2.5,{k}")))[1:] == header.split(",")[1:]


def test_the_names_that_pandas_gives_an_arrays_columns_are_names():
    assert read("0,1\n" + rows("{y},{k}.5"), Wanted(numbers=["0"])) == {"0": Y}
    assert read("0,1,2\n" + rows("{k}.5,{y},1"), Wanted(numbers=["1"])) == {"1": Y}


def test_the_header_can_be_given():
    assert read("400,410\n" + rows("{k},{y}"), header=1)["410"] == Y
    assert read("a,b\nt,y\n" + rows("{k},{y}"), header=2)["y"] == Y
    assert read("Ann,north\nBob,south\n", header=0) == {"1": ["Ann", "Bob"], "2": ["north", "south"]}


def test_a_column_can_be_asked_for_by_number():
    assert read("t,y\n" + rows("{k},{y}"), Wanted(numbers=["column_2"])) == {"column_2": Y}


@pytest.mark.parametrize("line", ["{y} m", "{t}", "run {k}x", "{y} ± 0.1", "1 23{k}"])
def test_spaces_within_one_column_part_nothing(line):
    assert list(read("water level\n" + rows(line), Wanted(ids=["water level"]))) == ["water level"]


def test_a_blank_between_spaces_is_placed_by_its_neighbours_or_refused():
    aligned = "t     x      y\n" + rows("{k}   0.5 {y:6}")
    assert read(aligned.replace("3   0.5", "3      "))["y"] == Y
    with pytest.raises(InputError, match="line 5, has 2 cells"):
        read("t x y\n" + rows("{k} 0.5 {y}").replace("3 0.5", "3"))


def test_columns_apart_by_spaces_are_split_in_chunks_that_share_their_alignment(monkeypatch):
    monkeypatch.setattr(spaced, "_CHUNK_BYTES", 1 << 12)
    lines = (f"{k:6} {0.5 if k < 45_000 else '':6} {k % 7 + 0.25:6}\n" for k in range(50_000))
    Path("long.txt").write_text("     t      x      y\n" + "".join(lines))
    found = pr.read("long.txt")
    assert (found["x"].null_count(), found["y"].to_list()) == (5000, [k % 7 + 0.25 for k in range(50_000)])
    tracemalloc.start()
    pr.read("long.txt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * Path("long.txt").stat().st_size  # its lines as Python's text would take more


@pytest.mark.parametrize("last", ["later,5", "6,wet"])
def test_a_bad_last_row_is_no_closing_line(last):
    with pytest.raises(InputError, match="line 8"):
        read("t,y\n" + rows("{k},{y}") + last, Wanted("t", ["y"]))


@pytest.mark.parametrize("corner", ["A", "C"])
def test_merged_cells(corner):
    book = openpyxl.Workbook()
    table = [["site", "Air", None, "Soil", None], [None, "low", "high", "low", "high"]]
    table += [["north", 1.5, 2, 3, 4], [None, None, 6, 7, 8], ["south", 9.5, 1, 2, 3], [None, 4.5, 5, 6, 7]]
    shift = ord(corner) - ord("A")
    for row in table:
        book.active.append([None] * shift + row)
    for top, left, bottom, right in (1, 1, 2, 1), (1, 2, 1, 3), (1, 4, 1, 5), (3, 1, 4, 1), (5, 1, 6, 1), (3, 2, 4, 2):
        book.active.merge_cells(None, top, left + shift, bottom, right + shift)
    book.save("log.xlsx")
    frame = read_sheet(Path("log.xlsx"), ALL, Spelling()).frame
    assert frame.columns == ["site", "Air low", "Air high", "Soil low", "Soil high"]
    assert frame["site"].to_list() == ["north", "north", "south", "south"]
    assert frame["Air low"].to_list() == [1.5, None, 9.5, 4.5]


@pytest.mark.parametrize(
    "content",
    [
        "year,s,note\nNA,a,b\n1.5,a,c\nNA,b,d\n",
        "A,B\ntie,0\n1,1\n2,2\n3,3\n1,4\n2,5\n",
        "id,colour\n7a,red\n12b,blue\n#ff00aa,pink\n",
        "% yield,site\n1.5,a\n2.5,b\n",
        "5%,50%\n1.5,2.5\n2.5,3.5\n3.5,4.5\n",
        "said,n\n# 1 pick,1\nfine,2\n# 2 pick,3\n",
        "said\ngave 3 stars\ngave 4 stars\ngave 5 stars\n",
    ],
)
def test_an_ordinary_table_is_read_whole(content):
    Path("log.txt").write_text(content)
    header, *lines = content.splitlines()
    grid = read_sheet(Path("log.txt"), Wanted(), Spelling()).grid
    assert (grid.names, len(grid.cells)) == (header.split(","), len(lines))


def test_python_has_every_option_of_the_shell():
    assert set(inspect.signature(spelling_options).parameters) <= set(inspect.signature(pr.read).parameters)


def test_python_reads_the_columns_that_it_asks_for():
    Path("log.txt").write_text("day,clock,id,y,z\n" + rows("2024-05-01,10:00:0{k},{k},{y},1"))
    frame = pr.read("log.txt", "y", time=["day", "clock"], text="id", missing=4.5)
    assert frame.width == 3 and set(frame.row(1)) == {datetime(2024, 5, 1, 10, 0, 1), "1", -2.25}
    assert frame["y"][2] is None
    with pytest.raises(InputError, match="--decimal takes"):
        pr.read("log.txt", decimal=";")


EXACT = "--model local_level --set process_sd=1 --set noise_sd=0"


def followed(run, content, options):
    """With exact readings, the estimates are the readings."""
    Path("log.txt").write_bytes(content.encode())
    written = run(f"filter log.txt --follow {options} {EXACT}")
    return pl.read_csv(written.out.encode())[:, -2].to_list(), written.err


NEED_THE_WHOLE_FILE = "settings above", "one column twice", "the header again, with a column twice"


@pytest.mark.parametrize("name", [name for name in NAMED if name not in NEED_THE_WHOLE_FILE])
def test_a_stream_finds_the_table_as_a_file_does(run, name):
    readings, errors = followed(run, NAMED[name], "--measure y")
    assert readings == pytest.approx(Y)
    assert "priorly: line" not in errors or "closing" in name or name in ("a station's notes", "NUL padding")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (rows("{k},{y}"), "--time 1 --measure 2"),
        ("# A gauge\n" + rows("{k} {y}"), "--measure column_2"),
        (NAMED["settings above"], "--time time --measure y"),
        ("400,410\n" + rows("{k},{y}"), "--header 1 --measure 410"),
        ("y,2\nt,y\ns,-\n" + rows("{k},{y}") + "Total,15.25\n", "--header 2 --measure y"),
        ("Of t and y\nt,y\n" + rows("{k},{y}").replace("3,", "# now, 9\n3,"), "--time t --measure y"),
        ("t     x      y\n" + rows("{k}   0.5 {y:6}").replace("3   0.5", "3      "), "--time t --measure y"),
    ],
)
def test_a_stream_takes_a_files_options_and_padding(run, content, options):
    readings, errors = followed(run, content, options)
    assert readings == pytest.approx(Y)
    assert "priorly: line" not in errors
