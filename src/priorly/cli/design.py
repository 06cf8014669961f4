"""`priorly design`."""

import re
from typing import Annotated, Any

from typer import Argument, Option

from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption
from priorly.cli.settings import parse_pairs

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

    named = parse_pairs(factors, "design", "NAME=LOW,HIGH")
    result = design({name: _levels(text) for name, text in named.items()}, runs, replicates, blocks, seed)
    outputs.spare_earlier(result.to_frame(), ["run"])
    outputs.write_files(result)
    outputs.print(result)


def _levels(text: str) -> list[Any]:
    levels = [level.strip() for level in text.split(",")]
    if all(re.fullmatch(_NUMBER, level) for level in levels):
        return [int(level) if level.lstrip("+-").isdigit() else float(level) for level in levels]
    return levels
