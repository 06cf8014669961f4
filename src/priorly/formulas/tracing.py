"""Trace a user's function once, and check the tape against the function itself."""

import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from priorly.aliases import Floats
from priorly.errors import UntracedWarning
from priorly.formulas.calculus import degrees, derivatives
from priorly.formulas.program import Program
from priorly.formulas.rebinding import traceable_copy
from priorly.formulas.tape import Node, Tape, Untraceable

Call = Callable[[Any, Sequence[Any]], Any]  # calls a function with a flat list of numbers, arranged as it takes them
Flatten = Callable[[Any], Sequence[Any]]  # the numbers in what it returns

_PACKAGE = str(Path(__file__).parent.parent)


def with_number(function: Any, values: Sequence[Any]) -> Any:
    return function(values[0])


def with_vector(function: Any, values: Sequence[Any]) -> Any:
    return function(np.array(values))


@dataclass(frozen=True, eq=False)
class Trace:
    """A function on a tape."""

    result: Any  # what it returned, with nodes in place of numbers
    inputs: list[Node]
    outputs: list[Node]

    @cached_property
    def values(self) -> Program:
        return Program(self.outputs, len(self.inputs))

    @cached_property
    def degrees(self) -> list[float]:
        """For each output: 0 if constant, 1 if linear, and otherwise more."""
        return degrees(self.outputs)

    @cached_property
    def _slopes(self) -> Program:
        return Program([slope for by in self.inputs for slope in derivatives(self.outputs, by)], len(self.inputs))

    def slopes(self, points: Floats) -> Floats:
        """The derivatives at an array (inputs, points), as (inputs, outputs, points)."""
        return self._slopes(points).reshape(len(self.inputs), len(self.outputs), -1)


def trace(function: Any, call: Call, flatten: Flatten, probes: Floats, answers: Sequence[Any]) -> Trace | None:
    """`function` on a tape, if that gives the `answers` which it gave at the columns of `probes`. If not, warn."""
    for adapted in False, True:
        tape = Tape()
        try:
            with np.errstate(all="ignore"):
                result = call(traceable_copy(function) if adapted else function, inputs := tape.inputs(len(probes)))
            found = Trace(result, inputs, [tape.node(value) for value in flatten(result)])
            if not agrees(found.values(probes).T, np.array([flatten(answer) for answer in answers], float)):
                raise Untraceable("its tape does not give its own answers; does it draw random numbers?")
        except Exception as error:  # the function works on numbers, so whatever it raises here is the tracer's doing
            failure = error
        else:
            return found
    warn_untraced(function, failure)
    return None


def agrees(traced: Floats, actual: Floats) -> bool:
    if traced.shape != actual.shape:
        return False
    if (traced == actual).all():
        return True
    slack = 1e-9 * np.where(np.isfinite(actual), np.abs(actual), 0).max(axis=0)
    with np.errstate(invalid="ignore"):
        return bool(
            ((np.abs(traced - actual) <= slack) | (traced == actual) | np.isnan(traced) & np.isnan(actual)).all()
        )


def warn_untraced(function: Any, error: Exception) -> None:
    """Warn at the user's own line that stopped the trace."""
    code = getattr(function, "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else (getattr(function, "__name__", "function"), 0)
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == file or not (frame.filename.startswith(_PACKAGE) or "site-packages" in frame.filename):
            file, line = frame.filename, frame.lineno or 0
    cause = error if isinstance(error, Untraceable) else f"{type(error).__name__}: {error}"
    message = f"line {line} stops the trace ({cause}), so the function runs as plain Python, more slowly"
    warnings.warn_explicit(message, UntracedWarning, file, line, registry=_warned.setdefault(file, {}))


_warned: dict[str, dict[Any, Any]] = {}
