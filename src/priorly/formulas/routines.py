"""Functions of many points that a kernel can call by address, whether they are on a tape or in Python."""

import ctypes
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorly.aliases import Floats
from priorly.formulas.program import Program
from priorly.kernels.jit.calling import Evaluator
from priorly.kernels.jit.entry import address
from priorly.kernels.links import LINK
from priorly.kernels.tape.interpreter import CHANGED, evaluate


class PythonRoutine:
    """A Python function in place of a `Program`: from (inputs, points) and shared inputs to (outputs, points)."""

    def __init__(self, function: Callable[[Floats, Floats], ArrayLike], inputs: int, outputs: int, shared: int) -> None:
        self.function, self.inputs, self.shared = function, inputs, shared
        self.output_registers = inputs + np.arange(outputs)
        self.varies = [True] * outputs

    def __call__(self, inputs: Floats, shared: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(inputs, shared), float)


Routine = Program | PythonRoutine


class LinkedRoutine:
    """A routine with registers of its own, for one thread.

    `record` is its `LINK` for a kernel, with `fields` after the addresses. This object owns the memory at those
    addresses, so it has to outlive every use of the record.
    """

    def __init__(self, routine: Routine, lanes: int, **fields: float) -> None:
        self._routine = routine
        self._raised: list[BaseException] = []
        if isinstance(routine, Program):
            self.registers = routine.registers(lanes)
            entry, plan = address(evaluate), routine.plan.ctypes.data
        else:
            self.registers = np.zeros((routine.inputs + len(routine.output_registers), lanes))
            self._callback = _callback(routine, self.registers, self._raised)
            entry, plan = ctypes.cast(self._callback, ctypes.c_void_p).value or 0, 0
        addresses = entry, plan, self.registers.ctypes.data, routine.output_registers.ctypes.data, lanes
        self.record = (*addresses, *(fields.get(name, 0) for name in (LINK.names or ())[len(addresses) :]))

    def raise_any(self) -> None:
        """Raise what Python raised during the last call from a kernel, which cannot pass an exception on."""
        if self._raised:
            raise self._raised.pop()

    def faulty_point(self, count: int) -> Floats:
        """The inputs of the worst of the `count` points last evaluated: one that gave NaN, or else +inf, or -inf."""
        outputs = self.registers[self._routine.output_registers, :count]
        severity = np.select([np.isnan(outputs), np.isposinf(outputs), np.isneginf(outputs)], [3, 2, 1])
        return self.registers[: self._routine.inputs, severity.max(axis=0).argmax()].copy()


def link_records(links: list[LinkedRoutine]) -> Any:
    """The links' records, as the array that a kernel takes."""
    return np.array([link.record for link in links], LINK)


def _callback(routine: PythonRoutine, registers: Floats, raised: list[BaseException]) -> Any:
    """A C function that kernels call as they do the interpreter. It keeps any exception in `raised`."""
    shared_row = ctypes.c_double * routine.shared

    def evaluate(result: Any, plan: int, address: int, shared: int, lanes: int, count: int) -> None:
        try:
            shared_inputs = np.array(shared_row.from_address(shared))
            registers[routine.inputs :, :count] = routine(registers[: routine.inputs, :count], shared_inputs)
            result[0] = CHANGED
        except BaseException as error:
            raised[:] = [error]

    if getattr(sys.unraisablehook, "func", None) is not _keep_interruption:
        sys.unraisablehook = partial(_keep_interruption, evaluate.__code__, sys.unraisablehook)
    return Evaluator(evaluate)


def _keep_interruption(callback: CodeType, otherwise: Callable[[Any], object], unraisable: Any) -> None:
    """Keep an exception that left a callback, which ctypes would print and drop.

    Ctrl-C during a kernel is raised as soon as Python runs again, which is on entering the callback, before its `try`.
    """
    frame = unraisable.exc_traceback and unraisable.exc_traceback.tb_frame
    if frame and frame.f_code is callback:
        frame.f_locals["raised"][:] = [unraisable.exc_value]
    else:
        otherwise(unraisable)
