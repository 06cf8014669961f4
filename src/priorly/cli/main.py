"""The entry point: the list of commands, and how a run ends."""

import atexit
import gc
import logging
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from priorly import __version__
from priorly.cli import assign, describe, design, effects, filter, fit, fuse, propagate
from priorly.errors import InputError, PriorlyError
from priorly.reports.terminal import printable

_MINUS_IS_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}  # as in the formula -h * g


class _Command(TyperCommand):
    allow_extra_args = True  # so that they can be refused with their likely causes

    def invoke(self, ctx: Any) -> Any:
        for word in ctx.args:
            raise InputError(
                f"{word!r} belongs to no option; repeat an option for each value, and quote one that has spaces"
            )
        return super().invoke(ctx)


app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for _module in filter, describe, fit, propagate, fuse, design, assign, effects:
    app.command(
        _module.__name__.rpartition(".")[2],
        cls=_Command,
        short_help=_module.command.__doc__,
        epilog=_module.EXAMPLES,
        no_args_is_help=True,
        context_settings=_MINUS_IS_TEXT if _module is propagate else None,
    )(_module.command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"priorly {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn noisy measurements into beliefs with honest uncertainty."""


class _Notices(logging.Handler):
    """Says each of the library's notices once, on whatever is standard error at the time."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (notice := record.getMessage()) not in self._said:
            self._said.add(notice)
            print(notice, file=sys.stderr)


def main() -> None:
    """Run the command line. Bad input ends it with status 2 and one message, and Ctrl-C with 130."""
    gc.set_threshold(200_000, 50)  # by default, a fifth of a short run goes on sweeping what its imports made
    atexit.register(gc.freeze)  # and as much again on sweeping it at the exit
    log = logging.getLogger("priorly")
    log.setLevel(logging.INFO)
    log.handlers = [_Notices()]
    try:
        app()
    except PriorlyError as error:
        print(f"priorly: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
