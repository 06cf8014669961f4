"""`priorly describe`."""

from typing import Annotated

from typer import Option

from priorly.cli.inputs import FileArgument, Spelling, Wanted, read, reads_files
from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption
from priorly.reports.terminal import progress

EXAMPLES = """\b
Examples:
  priorly describe trial.csv
  priorly describe log.xlsx --measure voltage --measure temperature --report log.html
"""


@reads_files
def command(
    file: FileArgument,
    measure: Annotated[
        list[str] | None, Option(metavar="COL", help="A column to look at. Repeatable; all of them by default.")
    ] = None,
    *,
    spelling: Spelling,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Take a first look at a file: each column's moments, whether its rows are independent, and what is linked."""
    outputs = Outputs(output, report, json, inputs=[file])
    with progress():
        table = read(file, Wanted(found=measure or [], others=not measure), spelling)
        from priorly.workflows.describing import describe

        with table.naming_rows():
            result = describe(table.frame)
        outputs.write_files(result, file.name)
    outputs.print(result)
