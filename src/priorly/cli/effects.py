"""`priorly effects`."""

from typing import Annotated

from typer import Option

from priorly.cli.inputs import FileArgument, Spelling, Wanted, read, reads_files
from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption
from priorly.reports.terminal import progress

EXAMPLES = """\b
Examples:
  priorly effects done.xlsx --response yield --factor heat --factor metal --block block --report effects.html
  priorly effects screen.csv --response wear --factor A --factor B --factor C --order 1
"""


@reads_files
def command(
    file: FileArgument,
    response: Annotated[str, Option(metavar="COL", help="What was measured. A blank is a lost run.")],
    factor: Annotated[list[str], Option(metavar="COL", help="What was varied. Repeatable.")],
    block: Annotated[
        list[str] | None, Option(metavar="COL", help="The day, batch or subject of each run. Repeatable.")
    ] = None,
    order: Annotated[int, Option(metavar="N", help="The most factors in an interaction; 1 for main effects.")] = 2,
    *,
    spelling: Spelling,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Estimate the main effects and interactions in an experiment's results."""
    outputs = Outputs(output, report, json, inputs=[file])
    with progress():
        table = read(file, Wanted(numbers=[response], either=factor, ids=block or []), spelling)
        from priorly.experiments.effects import effects

        with table.naming_rows():
            result = effects(table.frame, response, factor, block, order)
        outputs.write_files(result, file.name)
    outputs.print(result)
