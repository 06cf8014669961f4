"""The one routine that puts a user's function on a tape, for beliefs, filters, fits and curves.

1. Call a copy of the function with nodes in place of numbers. It refuses whatever is not known to keep its meaning.
2. Check the tape against the function's own answers at some probe points.
3. If either step fails, repeat both with a copy in which `math`, `float` and the like accept nodes, and, if asked,
   along every path through its `if`s.
4. If that fails too, warn. The caller then runs the function as plain Python.
"""

import dis
import math
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from priorly.aliases import Floats
from priorly.errors import UntracedWarning
from priorly.formulas.autodiff import degrees, derivatives, topological_order
from priorly.formulas.folding import ConstantFoldingTape
from priorly.formulas.numpy_program import NumpyProgram
from priorly.formulas.program import Program
from priorly.formulas.randomness import RandomDraw
from priorly.formulas.rebinding import UserFunction, Watched
from priorly.formulas.stand_ins import traceable_copy
from priorly.formulas.tape import COMPARISONS, MAX_PATHS, Node, Scalar, Tape, Untraceable, where
from priorly.kernels.tape.opcodes import Op

Call = Callable[[UserFunction, Any], Any]  # calls a function with a flat list of numbers, arranged as it takes them

# A tape may differ from its function by the first share of each value, or else by the second share of the largest
# value of that output. The second allows for cancellation near a zero, and is small enough to leave a far tail checked.
_RELATIVE_TOLERANCE, _CANCELLATION_TOLERANCE = 1e-9, 1e-12

_SUBROUTINE_TOLERANCE = 1e-6  # of an output's largest value: a solver's steps depend on what else it is asked for

WRONG_TAPE = "its tape does not give its own answers"

_PACKAGE = str(Path(__file__).parent.parent)
_warning_registries: dict[str, dict[Any, Any]] = {}  # by file, so that each line is warned about once


def with_number(function: UserFunction, values: Sequence[Scalar]) -> Any:
    return function(values[0])


def with_vector(function: UserFunction, values: Sequence[Scalar]) -> Any:
    return function(np.array(values))


class Probes(NamedTuple):
    """Some points, and the function's own answers at them."""

    inputs: Iterable[Floats | float]  # for each input, its value at each point, or one value for all
    outputs: Floats  # (outputs, points)
    shared: Floats = np.empty(0)  # (shared inputs, points)


class Trace:
    """A function on a tape, from the tape's first `inputs` inputs to `outputs`.

    `result` is what the function returned, with nodes in place of numbers, and `outputs` lists the numbers in it. If
    several paths were traced, `outputs` selects among them and `result` is that of one path. `kind` tells apart results
    that have the same numbers but another meaning, such as beliefs of two families. Where the function
    would have raised an error, some output is NaN: the one at `alarm`, or by default the first that is not constant.
    """

    def __init__(
        self,
        tape: Tape,
        inputs: int,
        result: Any,
        outputs: Iterable[Scalar],
        kind: Hashable = None,
        alarm: int | None = None,
    ) -> None:
        self.result, self.kind = result, kind
        self.inputs, self.outputs = tape.inputs(inputs), tape.as_nodes(outputs)
        for value, argument in _unreported(tape.partial_calls, self.outputs):
            if alarm is None:
                alarm = next((k for k, output in enumerate(self.outputs) if output.constant is None), 0)
            raised = (argument <= math.inf) > (value <= math.inf)  # only NaN fails such a test
            self.outputs[alarm] = tape.node(where(raised, math.nan, self.outputs[alarm]))
        # Taken at once, since derivatives will be written on the same tape.
        self.fingerprint = kind, tape.contents(), [node.index for node in self.outputs]

    @cached_property
    def values(self) -> Program:
        return Program(self.outputs, len(self.inputs))

    @cached_property
    def in_numpy(self) -> NumpyProgram:
        return NumpyProgram(self.values)

    @cached_property
    def degrees(self) -> list[float]:
        """Each output's degree as a polynomial in the inputs."""
        return degrees(self.outputs)

    @cached_property
    def _jacobian(self) -> Program:
        return Program(derivatives(self.outputs, *self.inputs), len(self.inputs))

    def jacobian(self, points: Floats) -> Floats:
        """The Jacobian at each column of `points`, as (inputs, outputs, points)."""
        return self._jacobian(points).reshape(len(self.inputs), len(self.outputs), -1)

    def agrees_with(self, probes: Probes) -> bool:
        """Whether the tape gives the function's answers. NumPy runs it, so that a small fit does not load Numba."""
        inputs, expected = list(probes.inputs), probes.outputs
        if (len(inputs), len(expected)) != (len(self.inputs), len(self.outputs)):
            return False
        found = np.empty(expected.shape)
        with np.errstate(all="ignore"):
            for row, values in zip(found, self.in_numpy(inputs, probes.shared), strict=True):
                row[:] = values
            if found.tobytes() == expected.tobytes():  # as is usual, since the operations are the same
                return True
            size = np.where(np.isfinite(expected), np.abs(expected), 0)
            largest = size.max(axis=1, initial=0, keepdims=True)
            if self.values.calls:
                largest = np.fmax(largest * (_SUBROUTINE_TOLERANCE / _CANCELLATION_TOLERANCE), largest.max())
            close = np.abs(found - expected) <= np.fmax(_RELATIVE_TOLERANCE * size, _CANCELLATION_TOLERANCE * largest)
        return bool((close | (found == expected) | (np.isnan(found) & np.isnan(expected))).all())


def _unreported(calls: list[tuple[Node, Node]], outputs: list[Node]) -> list[tuple[Node, Node]]:
    """Those of the calls whose NaN need not spread to any output, since it is compared, selected away or not used."""
    if not calls:
        return []
    spreads = {output.index for output in outputs}
    for node in reversed(topological_order(outputs)):
        if node.index in spreads and node.op not in COMPARISONS and node.op != Op.WHERE:
            spreads.update(operand.index for operand in node.operands)
    return [(value, argument) for value, argument in calls if value.index not in spreads]


def trace(
    function: UserFunction,
    record: Callable[[UserFunction, Tape], Trace],
    probe: Callable[[], list[Probes] | None],
    *,
    branches: bool = False,
    known: Trace | None = None,
    check_known: bool = False,
    should_warn: Callable[[], bool] = lambda: True,
    new_tape: Callable[[], Tape] | None = None,
) -> Trace | None:
    """`function` on a tape that gives its own answers, or None if there is no such tape.

    Parameters
    ----------
    function
        The user's function.
    record
        Calls the function, or an adapted copy of it, on the inputs of a tape.
    probe
        Calls the function on numbers, and gives None if its answers are of no shape that a tape could have. An error
        that it raises is passed on.
    branches
        Whether to trace every path through the function's `if`s. Constants are then folded too.
    known
        An earlier trace. If the new one has the same operations, `known` is returned with the programs that it has
        built.
    check_known
        Whether to check it again then, as a tape may suit some probes and not others.
    should_warn
        Asked if tracing fails: whether that slows the function enough for an `UntracedWarning`.
    new_tape
        Makes the tape for each attempt, if it has `branches` and is to be of a special kind.
    """
    folding = new_tape or ConstantFoldingTape
    guarded = traceable_copy(function, adapted=False)
    if isinstance(guarded, Watched):  # it may draw only on a path that the probes never take
        with suppress(Untraceable):
            _recorded(partial(_trace_all_paths, partial(record, traceable_copy(function, adapted=True)), folding))
    for adapted in False, True:
        run = partial(record, traceable_copy(function, adapted) if adapted else guarded)
        if adapted and branches:
            attempt = partial(_trace_all_paths, run, folding)
        else:
            attempt = partial(run, folding() if branches else Tape())
        try:
            found = _recorded(attempt)
        except Untraceable as error:
            failure = error.__cause__ or error
            continue
        if known and known.fingerprint == found.fingerprint:
            found = known
            if not check_known:
                return found
        batches = probe()
        if batches is not None and all(map(found.agrees_with, batches)):
            return found
        failure = Untraceable(WRONG_TAPE)
    if should_warn():
        warn_untraced(function, failure)
    return None


def _recorded(run: Callable[[], Trace]) -> Trace:
    """Any error but a random draw becomes `Untraceable`. If it is the function's own, it shows again on numbers."""
    try:
        with np.errstate(all="ignore"):
            return run()
    except (RandomDraw, Untraceable):
        raise
    except Exception as error:
        raise Untraceable from error


def _trace_all_paths(run: Callable[[Tape], Trace], new_tape: Callable[[], Tape]) -> Trace:
    """Trace through a function's `if`s by symbolic execution: `run` it once along each path.

    The first run answers False to every condition. Then, for each condition that it met, the function is run again
    with the same answers up to that one, and True there, and so on recursively. The two sides of each condition are
    joined by a `where`. King (1976), Symbolic execution and program testing, Communications of the ACM 19(7).
    """
    tape, budget = new_tape(), iter(range(MAX_PATHS))

    def explore(prefix: list[tuple[int, bool]]) -> Trace | None:
        if next(budget, None) is None:
            raise Untraceable(f"there are over {MAX_PATHS} ways through it")
        tape.path = dict(prefix)
        try:
            found: Trace | None = run(tape)
        except Exception as error:
            if not (tape.path and _raised_by_user(error)):
                raise
            found = None
        path = list(tape.path.items())
        tape.partial_calls.clear()
        for depth in reversed(range(len(prefix), len(path))):
            index, _ = path[depth]
            found = _select(tape.nodes[index], explore([*path[:depth], (index, True)]), found)
        return found

    found = explore([])
    tape.path = None
    if found is None:
        raise Untraceable("it raises an error whichever way it goes")
    return found


def _raised_by_user(error: Exception) -> bool:
    """Whether an error is from a `raise` or `assert` in the user's code. A library may only be refusing a node."""
    innermost = error.__traceback__
    while innermost and innermost.tb_next:
        innermost = innermost.tb_next
    if innermost is None or isinstance(error, TypeError):
        return False
    package = innermost.tb_frame.f_globals.get("__name__", "").partition(".")[0]
    opcode = innermost.tb_frame.f_code.co_code[innermost.tb_lasti]
    return opcode == dis.opmap["RAISE_VARARGS"] and package not in ("numpy", "scipy", "priorly")


def _select(condition: Node, then: Trace | None, otherwise: Trace | None) -> Trace | None:
    """One trace for both sides of an `if`. A side that raised an error is None, and its outputs are NaN."""
    either = then or otherwise
    if either is None:
        return None
    if then and otherwise and then.kind != otherwise.kind:
        raise Untraceable("it returns beliefs of different kinds")
    sides = (side.outputs if side else [math.nan] * len(either.outputs) for side in (then, otherwise))
    outputs = [where(condition, *pair) for pair in zip(*sides, strict=True)]
    return Trace(condition.tape, len(either.inputs), either.result, outputs, either.kind)


def warn_untraced(function: UserFunction, error: BaseException) -> None:
    """Warn at the user's own line that stopped the trace."""
    code = getattr(function, "__code__", None)
    file, line = (code.co_filename, code.co_firstlineno) if code else (getattr(function, "__name__", "function"), 0)
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == file or not (frame.filename.startswith(_PACKAGE) or "site-packages" in frame.filename):
            file, line = frame.filename, frame.lineno or 0
    cause = str(error) if isinstance(error, Untraceable) else f"{type(error).__name__}: {error}"
    cause = cause.replace("'Node' object has", "a number has")
    message = f"line {line} stops the trace ({cause}), so the function runs as plain Python, more slowly"
    warnings.warn_explicit(message, UntracedWarning, file, line, registry=_warning_registries.setdefault(file, {}))
