"""`priorly design`."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from priorly.cli.inputs import Spelling, Wanted, read
from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption
from priorly.errors import InputError

EXAMPLES = """\b
Examples:
  priorly design heat=80,100 metal=tin,zinc hours=1,3 --replicates 2 --blocks 2 --output sheet.xlsx
  priorly design A=low,high B=low,high C=low,high D=low,high E=low,high --runs 16 --seed 7
"""
_NUMBER = r"[+-]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"  # 007 is a name


def command(
    factors: Annotated[list[str], Argument(metavar="NAME=LOW,HIGH...", help="Each factor, with two or more levels.")],
    runs: Annotated[
        int | None, Option(metavar="N", help="The size of one replicate, for a fraction of two-level factors.")
    ] = None,
    replicates: Annotated[int, Option(metavar="N", help="How often each run is made.")] = 1,
    blocks: Annotated[int, Option(metavar="N", help="How many days or batches the whole sheet is split into.")] = 1,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="To make an earlier sheet again.")] = None,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Plan a factorial experiment, as a sheet of runs in random order."""
    outputs = Outputs(output, report, json, inputs=[])
    from priorly.experiments.design import design

    result = design(_parse(factors), runs, replicates, blocks, seed)
    if output and output != "-" and Path(output).is_file():
        _spare_results(Path(output), ["run", "block", *result.factors])
    outputs.write_files(result)
    outputs.print(result)


def _spare_results(path: Path, columns: list[str]) -> None:
    """Refuse to write a new sheet over an earlier one that has gained a column, such as its responses."""
    from priorly.frames.tables import plain_name

    try:
        earlier = read(path, Wanted(ids=["run", "block"]), Spelling()).grid.names
    except InputError:
        return  # it is no sheet
    if added := [name for name in earlier if name and plain_name(name) not in map(plain_name, columns)]:
        raise InputError(
            f"{path} is a sheet with a column {added[0]!r}, which would be lost; delete it or choose another name"
        )


def _parse(factors: list[str]) -> dict[str, list[Any]]:
    parsed: dict[str, list[Any]] = {}
    for factor in factors:
        name, _, text = (part.strip() for part in factor.partition("="))
        if not name or not text:
            raise InputError(f"a factor is NAME=LOW,HIGH, not {factor!r}")
        if name in parsed:
            raise InputError(f"the factor {name!r} is given twice")
        parsed[name] = levels = [level.strip() for level in text.split(",")]
        if all(re.fullmatch(_NUMBER, level) for level in levels):
            parsed[name] = [int(level) if level.lstrip("+-").isdigit() else float(level) for level in levels]
    return parsed
