"""Run a program with NumPy in place of the compiled interpreter, on numbers and arrays that broadcast.

A fit has a few parameters and many readings. Here a step that involves only parameters is taken once and not once for
each reading, and a small job need not wait for Numba to load.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy

from priorly.aliases import Floats
from priorly.formulas.program import Program
from priorly.formulas.tape import Operation, ufunc_named
from priorly.kernels.tape.opcodes import Op

BLOCK = 1 << 13  # points at a time, whose temporaries stay in the cache
LONG_BLOCK = 2 * BLOCK  # for a program that has few temporaries at once, which then spends less time in Python


def _strong_product(a: Any, b: Any) -> Any:
    """The product, in which 0 times anything is 0."""
    product = a * b
    has_nan = np.isnan(product).any() if isinstance(product, np.ndarray) else product != product
    return np.where((a == 0) | (b == 0), 0.0, product)[()] if has_nan else product


def _where(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


# Any other operation is the NumPy or SciPy function of its name. On numbers, an operator is quicker than a ufunc.
_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.STRONG_MULTIPLY: _strong_product,
    Op.NEGATIVE: operator.neg,
    Op.POWER: operator.pow,
    Op.LESS: lambda a, b: np.float64(a < b),
    Op.LESS_EQUAL: lambda a, b: np.float64(a <= b),
    Op.EQUAL: lambda a, b: np.float64(a == b),
    Op.WHERE: _where,
    Op.TRIGAMMA: lambda a: scipy.special.zeta(2, a),
}


def function_of(op: Operation) -> Callable[..., Any]:
    if not isinstance(op, Op):
        return lambda *operands: op.subroutine.on_arrays([op])(*operands)[0]
    return _FUNCTIONS.get(op) or ufunc_named(op.name.lower())


class NumpyProgram:
    """A function from a list of NumPy numbers and arrays to such a list. An output may be one of the inputs itself."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._loads, self._outputs = program.loads, program.output_registers.tolist()
        self._initial_values = list(program.initial_values)
        self._steps = [(function_of(op), target, operands) for op, target, operands in program.instructions]
        spare = program.inputs + len(self._initial_values) - 1  # an address, which is not needed here
        for place, calls in reversed(program.calls.items()):
            together = calls.subroutine.on_arrays(calls.results), spare, calls.operands
            apart = [(operator.itemgetter(k), target, [spare]) for k, target in enumerate(calls.targets)]
            self._steps[place : place + len(apart)] = [together, *apart]

    def __reduce__(self) -> tuple[Any, ...]:
        return NumpyProgram, (self._program,)

    def __call__(self, inputs: Sequence[Floats | float], shared: Floats | Sequence[float] = ()) -> list[Any]:
        registers = [*inputs, *self._initial_values]
        for target, index in self._loads:
            registers[target] = shared[index]
        for function, target, operands in self._steps:
            if len(operands) == 2:
                registers[target] = function(registers[operands[0]], registers[operands[1]])
            elif len(operands) == 1:
                registers[target] = function(registers[operands[0]])
            else:
                registers[target] = function(*map(registers.__getitem__, operands))
        return [registers[output] for output in self._outputs]
