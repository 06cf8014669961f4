"""`priorly propagate`."""

from typing import Annotated

from typer import Argument, Option

from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption
from priorly.errors import InputError

EXAMPLES = """\b
Examples:
  priorly propagate 'V^2 / R' 'V=Normal(10, 0.1)' 'R=Uniform(49, 51)'
  priorly propagate 'k * (a - b)' a=5+-0.2 b=3+-0.2 k=9.81 --corr a,b=0.9 --report gap.html
"""


def command(
    formula: Annotated[str, Argument(help="Arithmetic on names, numbers, pi and the usual functions.")],
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="NAME=BELIEF...", help="A family such as Normal(10, 0.1), MEAN+-SD, or a number."),
    ] = None,
    corr: Annotated[
        list[str] | None, Option(metavar="A,B=R", help="The correlation of two normal inputs. Repeatable.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="For an answer that is sampled.")] = 0,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Work out the uncertainty of a formula, and which inputs it comes from."""
    for word in (word for word in (formula, *(inputs or [])) if word.startswith("--")):
        raise InputError(f"there is no option {word}; see priorly propagate --help")
    outputs = Outputs(output, report, json, inputs=[])
    from priorly.beliefs.propagation import propagate_named
    from priorly.cli.beliefs import correlate, parse_beliefs

    joints, independent = correlate(parse_beliefs(inputs or []), corr or [])
    result = propagate_named(formula, joints, independent, seed)
    outputs.write_files(result)
    outputs.print(result)
