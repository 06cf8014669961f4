"""`priorly filter --follow`: when estimates are written, and how a stream ends."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

from priorly.errors import InputError
from priorly.frames.arriving import arriving_lines
from priorly.frames.asking import Spelling
from priorly.reports.terminal import printable
from priorly.workflows.following import Follower
from priorly.workflows.recipes import Recipe

_LONGEST_WAIT = 0.02  # seconds, of an estimate for the rest of its batch


def follow(file: Path, recipe: Recipe, options: dict[str, Any], spelling: Spelling) -> None:
    if recipe.make is None:
        raise InputError("--follow cannot look ahead to choose a model; name one with --model")
    if recipe.free:
        settings = " ".join(f"--set {name}=VALUE" for name in recipe.free)
        raise InputError(f"--follow cannot look ahead to fit the model; give {settings}")
    follower = Follower(recipe.draft(), options, spelling, _say)
    with _opened(file) as descriptor, _held_signals() as stops:
        for lines in arriving_lines(descriptor, spelling.encoding):
            _write_estimates(follower, lines, stops)
            if stops:
                break
    if stops:
        raise SystemExit(128 + stops[0])
    follower.finish()


def _write_estimates(follower: Follower, lines: list[str], stops: list[int]) -> None:
    """One write for a whole batch is much quicker, but a slow model's estimates do not wait for it."""
    estimates, due = [], monotonic() + _LONGEST_WAIT
    try:
        for line in lines:
            estimates.append(follower.take(line))
            if stops:
                return
            if monotonic() > due:
                _write(estimates)
                due = monotonic() + _LONGEST_WAIT
    finally:
        _write(estimates)


def _write(estimates: list[str]) -> None:
    text = "".join(estimates)
    estimates.clear()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def _say(notice: str) -> None:
    print(f"priorly: {printable(notice[:500])}", file=sys.stderr)


@contextmanager
def _opened(file: Path) -> Iterator[int]:
    if str(file) == "-":
        yield sys.stdin.fileno()
        return
    try:
        opened = file.open("rb", buffering=0)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    with opened:
        yield opened.fileno()


@contextmanager
def _held_signals() -> Iterator[list[int]]:
    """A request to stop is only noted, so that no tracker is caught in mid-step. A second one is obeyed at once."""
    stops: list[int] = []

    def note(number: int, _: object) -> None:
        stops.append(number)
        signal.signal(number, signal.SIG_DFL)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, note) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield stops
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
