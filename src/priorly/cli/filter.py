"""`priorly filter`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from priorly.cli.inputs import FileArgument, Spelling, Wanted, read, reads_files
from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption, check_writable
from priorly.cli.settings import load_model, model_file, parse_settings
from priorly.errors import InputError
from priorly.reports.terminal import progress

if TYPE_CHECKING:
    from priorly.frames.reading import Sheet
    from priorly.workflows.recipes import Recipe

EXAMPLES = """\b
Examples:
  priorly filter walk.csv --time t --measure east --measure north --smooth --report walk.html
  priorly filter tanks.xlsx --time when --by tank --measure level --gate 0.999 --output levels.csv
  priorly filter flow.csv --measure flow --model local_level --set noise_sd=0.5 --forecast 10 --json
"""
_TIME_NAME = r"(?i)(^|[\W_])(t|ts|time|timestamp|datetime|date|when|year|epoch|seconds|elapsed)($|[\W_])|_at$"


@reads_files
def command(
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
    *,
    spelling: Spelling,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Fit the noise in a log, and estimate its track with error bars."""
    sources = [file, *model_file(model)]
    outputs = Outputs(output, report, json, sources)
    options = {"time": time, "measures": measure or None, "inputs": inputs or None, "by": by, "gate": gate}
    chosen = {"method": method, "particles": particles, "rng": seed}
    options |= {name: value for name, value in chosen.items() if value is not None}
    fixed = parse_settings(settings or [])
    if follow:
        others = {"--smooth": smooth, "--forecast": forecast, "--report": report, "--json": json}
        _refuse(
            "--follow, which writes each row's estimate to standard output",
            {**others, "--output": output not in (None, "-")},
        )
    if state and not follow:
        raise InputError("--state is for a stream; add --follow")
    if state:
        check_writable(state, sources)
    from priorly.workflows.recipes import Recipe

    recipe = Recipe.of(load_model(model), fixed, len(measure or []))
    if follow:
        from priorly.cli import following

        following.follow(file, recipe, options, spelling, state)
        return
    with progress():
        from priorly.workflows.tracking import run_tracking

        table = read(file, wanted := _wanted(recipe, options), spelling)
        outputs.expect_rows(len(table.frame) + forecast)
        with table.naming_rows():
            result = run_tracking(table.frame, recipe, smooth, forecast, **options)
        result = replace(result, notes=() if time else _unnamed_time(table, [*wanted.names, *wanted.optional]))
        outputs.write_files(result, file.name)
    outputs.print(result)


def _refuse(mode: str, given: dict[str, Any]) -> None:
    for option in filter(given.get, given):
        raise InputError(f"{option} cannot go with {mode}")


def _wanted(recipe: "Recipe", options: dict[str, Any]) -> Wanted:
    noise = recipe.fixed.get("noise_sd")
    accuracies = [name for name in (noise if isinstance(noise, list) else [noise]) if isinstance(name, str)]
    numbers = [*(options["measures"] or []), *(options["inputs"] or []), *accuracies]
    return Wanted(options["time"], numbers, by=options["by"], optional=recipe.draft().columns())


def _unnamed_time(table: "Sheet", used: list[str]) -> tuple[str, ...]:
    from priorly.frames.dates import DATE_LIKE

    for name, column in zip(table.grid.names, table.grid.cells, strict=True):
        timelike = column.dtype.is_temporal() or re.search(_TIME_NAME, name) or re.match(DATE_LIKE, str(column[0]))
        if timelike and name and name.casefold() not in map(str.casefold, used):
            return (f"Each row was taken as one step, but {name!r} looks like time. To use it, add --time.",)
    return ()
