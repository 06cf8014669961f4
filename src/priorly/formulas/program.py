"""Some outputs of a tape, laid out for the interpreter."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from priorly.formulas.calculus import ancestry
from priorly.formulas.tape import Node
from priorly.kernels.opcodes import Op

Floats = NDArray[np.float64]


class Program:
    """A function from an array (inputs, points) to an array (outputs, points)."""

    def __init__(self, outputs: Sequence[Node], inputs: int) -> None:
        nodes = ancestry(outputs)
        constants = [node for node in nodes if node.op == Op.CONSTANT]
        steps = [node for node in nodes if node.operands]
        slots = {node.index: int(node.value) for node in nodes if node.op == Op.INPUT}
        slots |= {node.index: slot for slot, node in enumerate(constants + steps, inputs)}
        code = [[node.op, *(slots[each.index] for each in node.operands), 0, 0][:4] for node in steps]
        self._code = np.array(code, np.int64).reshape(-1, 4)
        self._wanted = np.array([slots[node.index] for node in outputs], np.int64)
        self._constants = np.array([node.value for node in constants])[:, None]
        self._inputs, self._slots = inputs, inputs + len(constants) + len(steps)

    def __call__(self, inputs: Floats) -> Floats:
        from priorly.kernels.interpreter import LANES, interpreter

        inputs = np.ascontiguousarray(inputs, np.float64)
        if inputs.ndim != 2 or len(inputs) != self._inputs:
            raise ValueError(f"a program of {self._inputs} inputs was given an array of shape {inputs.shape}")
        registers = np.empty((self._slots, max(1, min(LANES, inputs.shape[1], (1 << 22) // self._slots))))
        registers[self._inputs : self._inputs + len(self._constants)] = self._constants
        outputs = np.empty((len(self._wanted), inputs.shape[1]))
        interpreter()(self._code, self._wanted, registers, inputs, outputs)
        return outputs
