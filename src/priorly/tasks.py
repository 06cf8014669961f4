"""Long work: spread over the cores, reported as it goes, and stopped by Ctrl-C."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Watcher(Protocol):
    """Whatever shows progress."""

    def start(self, description: str, rows: int | None) -> None: ...

    def advance(self, rows: int) -> None: ...


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


@contextmanager
def watched(watcher: Watcher) -> Iterator[None]:
    """Tell `watcher` of the work done inside."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


class _TextBar:
    """A line on standard error, which appears only once the work has taken a while."""

    _WAIT, _INTERVAL = 1.0, 0.1  # seconds
    _CELLS, _WIDTH = 30, 70  # of the bar, and of the line

    def __init__(self) -> None:
        self._due, self._lock, self._drawn = time.monotonic() + self._WAIT, threading.Lock(), False
        self.start("Starting", None)

    def start(self, description: str, rows: int | None) -> None:
        self._description, self._rows, self._done = description, rows, 0

    def advance(self, rows: int) -> None:
        with self._lock:
            self._done += rows
            if time.monotonic() >= self._due:
                self._due, self._drawn = time.monotonic() + self._INTERVAL, True
                self._write(self._text())

    def erase(self) -> None:
        if self._drawn:
            self._write("")

    def _text(self) -> str:
        if not self._rows:
            return f"{self._description} ..."
        share = min(self._done / self._rows, 1.0)
        return f"{self._description} [{'#' * int(share * self._CELLS):{self._CELLS}}] {share:4.0%}"

    def _write(self, text: str) -> None:
        print(f"\r{text:{self._WIDTH}}", end="" if text else "\r", file=sys.stderr, flush=True)


@contextmanager
def shown() -> Iterator[None]:
    """Show how long work is going in a terminal or a notebook, unless something else is watching it."""
    is_seen = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if _watcher.get() or _stop.get() or not is_seen:
        yield
        return
    bar = _TextBar()
    try:
        with watched(bar):
            yield
    finally:
        bar.erase()


def start(description: str, rows: int | None = None) -> None:
    """Announce a stage of a job, and how many rows it will go through if that is known."""
    if watcher := _watcher.get():
        watcher.start(description, rows)


def advance(rows: int) -> None:
    """Report rows done. On a worker thread this is also where an interrupted job ends."""
    if (stop := _stop.get()) and stop.is_set():
        raise KeyboardInterrupt
    if watcher := _watcher.get():
        watcher.advance(rows)


def cores() -> int:
    """How many threads a job may use. One that is itself a part of a parallel job has just its own."""
    if _stop.get():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def crew() -> Iterator[Callable[[Callable[[Item], Result], Sequence[Item]], list[Result]]]:
    """An `in_parallel` for many short jobs of an item for each core. Its threads last, and the caller's works too."""

    def spread(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if cores() == 1:
            return [function(item) for item in items]
        futures = [pool.submit(function, item) for item in items[1:]]
        return [function(items[0]), *[future.result() for future in futures]]

    with ThreadPoolExecutor(max(cores() - 1, 1)) as pool:
        yield spread


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
    """`function` of each item, in order, on as many threads as there are cores. Nested calls add no threads."""
    if len(items) <= 1 or cores() == 1:
        return [function(item) for item in items]
    stop, pool = threading.Event(), ThreadPoolExecutor(cores())
    token = _stop.set(stop)
    try:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
    finally:
        stop.set()
        _stop.reset(token)
        pool.shutdown(cancel_futures=True)


@contextmanager
def alone() -> Iterator[None]:
    """Keep the work inside to this thread, where something else shares out the cores."""
    token = _stop.set(threading.Event())
    try:
        yield
    finally:
        _stop.reset(token)


def deliver(results: Iterator[Result], awaited: Sequence["Future[Result]"]) -> None:
    """Hand each result in turn to the jobs that wait for it. If there is an error, they get that instead."""
    try:
        for future in awaited:
            future.set_result(next(results))
    except BaseException as error:
        for future in awaited:
            if not future.done():
                future.set_exception(error)
        raise


def together(*jobs: Callable[[], object]) -> None:
    """Do these jobs side by side, where there are the cores for it. They start in order."""
    in_parallel(lambda job: job(), jobs)
