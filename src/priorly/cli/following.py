"""`priorly filter --follow`: when estimates are written, and how a stream ends."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from priorly.cli.outputs import until_the_pipe_closes, users_prints_aside
from priorly.cli.planning import Plan
from priorly.errors import InputError
from priorly.frames.arriving import arriving_lines
from priorly.frames.asking import Spelling
from priorly.reports.terminal import printable
from priorly.summary import counted
from priorly.workflows.following import Follower

_LONGEST_WAIT = 0.02  # seconds, of an estimate for the rest of its batch
_SAVING_INTERVAL, _SAVING_SHARE = 1.0, 0.05  # seconds at least, and the most of the time that saving may take


@until_the_pipe_closes()
def run_on_stream(file: Path, spelling: Spelling, plan: Plan, state: Path | None) -> None:
    recipe = plan.settled_recipe()
    if recipe.make is None:
        raise InputError("--follow cannot look ahead to choose a model; name one with --model")
    if recipe.free:
        settings = " ".join(f"--set {name}=VALUE" for name in recipe.free)
        raise InputError(f"--follow cannot look ahead to fit the model; give {settings}")
    output = sys.stdout.buffer
    with users_prints_aside(), _opened(file) as descriptor, _held_signals() as stops:
        follower = Follower(recipe.draft(), plan.options, spelling, _say, state)
        keeper = _Keeper(follower)
        try:
            for lines in arriving_lines(descriptor, spelling.encoding):
                for estimates in _in_good_time(follower, lines, stops):
                    output.write(estimates.encode())
                    output.flush()
                    keeper.now_and_then()  # only after a write, or a crash could lose a held row's estimate
                if stops:
                    break
        finally:
            keeper.save()
    keeper.report()
    if stops:
        raise SystemExit(128 + stops[0])
    follower.finish()


class _Keeper:
    """Saves the state, when there is news in it, and tells of the rows that were skipped."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._due, self._saved, self._reported = follower, 0.0, 0, 0

    def now_and_then(self) -> None:
        if self._follower.taken > self._saved and monotonic() >= self._due:
            self.save()
            self.report()

    def save(self) -> None:
        follower, start = self._follower, monotonic()
        if follower.state and follower.taken > self._saved:
            self._saved = follower.taken
            follower.state.save()
            self._due = monotonic() + max(_SAVING_INTERVAL, (monotonic() - start) / _SAVING_SHARE)

    def report(self) -> None:
        if (skipped := self._follower.skipped) > self._reported:
            self._reported = skipped
            _say(f"skipped {counted(skipped, 'row')} that the state already holds")


def _in_good_time(follower: Follower, lines: list[str], stops: list[int]) -> Iterator[str]:
    """The estimates for these lines. One write for all is much quicker, but a slow model's do not wait for it."""
    estimates: list[str] = []
    due = monotonic() + _LONGEST_WAIT
    try:
        for line in lines:
            estimates.append(follower.take(line))
            if stops:
                break
            if monotonic() > due:
                yield "".join(estimates)
                estimates, due = [], monotonic() + _LONGEST_WAIT
    except Exception:  # of a user's function. The state will hold the rows before it, so their estimates must go out.
        yield "".join(estimates)
        raise
    yield "".join(estimates)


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
