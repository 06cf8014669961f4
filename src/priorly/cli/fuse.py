"""`priorly fuse`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from priorly.cli.inputs import FileArgument, Spelling, Wanted, read, reads_files
from priorly.cli.outputs import JsonOption, OutputOption, Outputs, ReportOption
from priorly.errors import InputError
from priorly.reports.terminal import progress

EXAMPLES = """\b
Examples:
  priorly fuse labels.csv --item image --source rater --answer label --output fused.csv --report raters.html
  priorly fuse verdicts.csv --known checked.csv --group small=ours --group large=ours
  priorly fuse two.csv --reliability first=0.9 --reliability second=0.7 --prior yes=0.1 --prior no=0.9
  priorly fuse gauges.csv --answer reading --method normal
"""


@reads_files
def command(
    file: FileArgument,
    item: Annotated[str, Option(metavar="COL", help="What was asked about.")] = "item",
    source: Annotated[str, Option(metavar="COL", help="Who answered.")] = "source",
    answer: Annotated[str, Option(metavar="COL", help="What they said.")] = "answer",
    method: Annotated[
        str, Option(metavar="NAME", help="auto, majority, dawid-skene, or normal for measured values.")
    ] = "auto",
    known: Annotated[
        Path | None, Option(metavar="FILE", help="Some true answers, in the same item and answer columns.")
    ] = None,
    reliability: Annotated[
        list[str] | None, Option(metavar="SOURCE=P", help="A source's chance of telling the truth. Repeatable.")
    ] = None,
    prior: Annotated[
        list[str] | None, Option(metavar="LABEL=P", help="How common a label is. Repeat it for every label.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="SOURCE=FAMILY", help="The family whose errors a source shares. Repeatable.")
    ] = None,
    *,
    spelling: Spelling,
    output: OutputOption = None,
    report: ReportOption = None,
    json: JsonOption = False,
) -> None:
    """Combine the answers of unreliable sources, and find how reliable each is."""
    outputs = Outputs(output, report, json, inputs=[file, *filter(None, [known])])
    options = {
        "reliability": _chances(reliability, "--reliability", "SOURCE=P"),
        "prior": _chances(prior, "--prior", "LABEL=P"),
        "groups": _pairs(group, "--group", "SOURCE=FAMILY"),
    }

    def wanted(*ids: str) -> Wanted:
        return Wanted(ids=ids, numbers=[answer]) if method == "normal" else Wanted(ids=[*ids, answer])

    with progress():
        from priorly.fusion.fuse import fuse

        table = read(file, wanted(item, source), spelling)
        truths = known and _known(known, wanted(item), replace(spelling, sheet=None), item, answer)
        with table.naming_rows():
            result = fuse(table.frame, item, source, answer, known=truths, method=method, **options)
        outputs.expect_rows(len(result))
        outputs.write_files(result, file.name)
    outputs.print(result)


def _pairs(settings: list[str] | None, option: str, form: str) -> Any:
    """Names stay text, and may themselves hold an equals sign."""
    found: dict[str, str] = {}
    for setting in settings or []:
        name, _, value = (part.strip() for part in setting.rpartition("="))
        if not name or not value:
            raise InputError(f"{option} takes {form}, not {setting!r}")
        if name in found:
            raise InputError(f"{option} gives {name} twice")
        found[name] = value
    return found or None


def _chances(settings: list[str] | None, option: str, form: str) -> Any:
    found = _pairs(settings, option, form)
    for name, text in (found or {}).items():
        try:
            found[name] = float(text)
        except ValueError:
            raise InputError(f"{option} gives {name} the value {text!r}, which is not a number such as 0.9") from None
    return found


def _known(file: Path, wanted: Wanted, spelling: Spelling, item: str, answer: str) -> dict[str, Any]:
    table, truths = read(file, wanted, spelling), {}  # type: ignore[var-annotated]
    with table.naming_rows():
        for row, (name, truth) in enumerate(table.frame[[table.name(item), table.name(answer)]].iter_rows()):
            if truth is not None and name is None:
                raise InputError(f"column {table.name(item)!r} is blank beside an answer", row)
            if truth is not None and truths.setdefault(name, truth) != truth:
                raise InputError(f"item {name!r} is known as both {truths[name]!r} and {truth!r}", row)
    return truths
