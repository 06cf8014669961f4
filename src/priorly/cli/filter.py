"""`priorly filter`."""

import re
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from priorly.cli.inputs import FileArgument, Spelling, read, reads_files
from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption, check_writable, users_prints_aside
from priorly.cli.settings import load_model, model_file, parse_settings
from priorly.errors import InputError
from priorly.reports.terminal import progress

if TYPE_CHECKING:
    from priorly.frames.reading import Sheet
    from priorly.workflows.recipes import Recipe
    from priorly.workflows.tracking import Tracking

EXAMPLES = """\b
Examples:
  priorly filter walk.csv --time t --measure east --measure north --smooth --report walk.html
  priorly filter tanks.xlsx --time when --by tank --measure level --gate 0.999 --output levels.csv
  priorly filter flow.csv --measure flow --model local_level --set noise_sd=0.5 --forecast 10 --json
  priorly filter - --follow --time t --measure flow --model local_level --set process_sd=0.1 --set noise_sd=0.5
  priorly filter probes/ --by probe --time t --measure level --scheduler tcp://127.0.0.1:8786 --output levels/
"""
_NEEDS = {
    "--lat": ("--lon",),
    "--lon": ("--lat",),
    "--state": ("--follow", "--time"),
    "--max-delay": ("--follow", "--time"),
    "--scheduler": ("--by", "--output"),
}
_EXCLUDES = {
    "--follow": ("--smooth", "--forecast", "--output", "--report", "--json", "--scheduler", "--lat", "--increment"),
    "--lat": ("--measure",),
    "--scheduler": ("--forecast", "--report"),
}
_TIME_NAME = r"(?i)(^|[\W_])(t|ts|time|timestamp|datetime|date|when|year|epoch|seconds|elapsed)($|[\W_])|_at$"


@reads_files
def command(
    context: Context,
    file: FileArgument,
    measure: Annotated[
        list[str] | None, Option(metavar="COL", help="A column of readings. Repeat it for each axis.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="Numbers or dates. Without it, each row is one step.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Make each group its own series, with one shared fit.")
    ] = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COL", help="A column that drives your own model. Repeatable.")
    ] = None,
    increment: Annotated[
        list[str] | None, Option(metavar="COL", help="An input that holds a change since its last value. Repeatable.")
    ] = None,
    lat: Annotated[str | None, Option(metavar="COL", help="Degrees north: with --lon, in place of --measure.")] = None,
    lon: Annotated[
        str | None, Option(metavar="COL", help="Degrees east. The states and the noise are in metres.")
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="local_level, constant_velocity, constant_acceleration (by default the best) or FILE.py:NAME.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Fix a parameter; the rest are fitted. noise_sd may name a column. Repeatable.",
        ),
    ] = None,
    smooth: Annotated[bool, Option("--smooth", help="Use later readings too for each row's estimate.")] = False,
    forecast: Annotated[int, Option(metavar="N", min=0, show_default=False, help="Add N rows beyond the latest.")] = 0,
    gate: Annotated[
        float | None, Option(metavar="P", help="Skip readings outside this region of their prediction, such as 0.999.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="For a StateSpaceModel: kalman, extended, unscented or particle.")
    ] = None,
    particles: Annotated[int | None, Option(metavar="N", help="How many the particle method uses.")] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="For the particle method.")] = None,
    follow: Annotated[
        bool, Option("--follow", help="Write each row's estimate as the row arrives. FILE is - for standard input.")
    ] = False,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="With --follow: save the trackers here, and resume from it.")
    ] = None,
    max_delay: Annotated[
        float | None, Option(metavar="TIME", min=0, help="With --follow: take rows that come up to this late.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on Dask. FILE and --output are folders of Parquet files.")
    ] = None,
    *,
    spelling: Spelling,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Fit the noise in a log, and estimate its track with error bars."""
    options = {"time": time, "measures": measure or None, "inputs": inputs or None, "by": by, "gate": gate}
    chosen: dict[str, Any] = {"method": method, "particles": particles, "rng": seed, "increments": increment or None}
    chosen["geographic"] = (lat, lon) if lat and lon else None
    chosen["max_delay"] = max_delay
    options |= {name: value for name, value in chosen.items() if value is not None}
    _check_together(context)
    sources, fixed = [file, *model_file(model)], parse_settings(settings)
    outputs = Outputs(None if scheduler else output, report, json, sources)
    if state:
        check_writable(state, sources)
    from priorly.workflows.recipes import Recipe

    recipe = Recipe.of(load_model(model), fixed, 2 if lat else len(measure or []))
    if follow:
        from priorly.cli.following import run_on_stream

        run_on_stream(file, spelling, recipe, options, state)
    elif scheduler:
        from priorly.cli.fleets import run_on_cluster

        outputs.print(run_on_cluster(file, spelling, recipe, options, smooth, scheduler, Path(str(output))))
    else:
        outputs.print(_run_on_file(file, spelling, recipe, options, smooth, forecast, outputs))


def _check_together(context: Context) -> None:
    given = {option.opts[0]: context.params.get(option.name or "") for option in context.command.params}
    given["--output"] = given["--output"] not in (None, "-")
    for option in filter(given.get, given):
        for other in filter(given.get, _EXCLUDES.get(option, ())):
            raise InputError(f"{other} cannot go with {option}")
        for other in filterfalse(given.get, _NEEDS.get(option, ())):
            raise InputError(f"{option} needs {other}")


@progress()
@users_prints_aside()
def _run_on_file(
    file: Path,
    spelling: Spelling,
    recipe: "Recipe",
    options: dict[str, Any],
    smooth: bool,
    forecast: int,
    outputs: Outputs,
) -> "Tracking":
    from priorly.workflows.tracking import run_tracking

    table = read(file, wanted := recipe.wanted(options), spelling)
    outputs.expect_rows(len(table.frame) + forecast)
    with table.naming_rows():
        result = run_tracking(table.frame, recipe, smooth, forecast, **options)
    if wanted.time is None:
        result = replace(result, notes=_unnamed_time(table, [*wanted.names, *wanted.optional]))
    outputs.write_files(result, file.name)
    return result


def _unnamed_time(table: "Sheet", used: list[str]) -> tuple[str, ...]:
    from priorly.frames.dates import DATE_LIKE

    for name, column in zip(table.grid.names, table.grid.cells, strict=True):
        timelike = column.dtype.is_temporal() or re.search(_TIME_NAME, name) or re.match(DATE_LIKE, str(column[0]))
        if timelike and name and name.casefold() not in map(str.casefold, used):
            return (f"Each row was taken as one step, but {name!r} looks like time. To use it, add --time.",)
    return ()
