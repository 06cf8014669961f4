"""The one interpreter of tapes. It runs each instruction over a block of lanes, so that decoding it costs little."""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from priorly.kernels.compiling import called, compiled, inlined
from priorly.kernels.opcodes import Op
from priorly.kernels.records import Floats
from priorly.kernels.rows import cells

LANES = 256


@called
def _psi(x: float) -> float:
    """The digamma function, by reflection, recurrence and the asymptotic series."""
    value = 0.0
    if x < 0:
        value, x = -math.pi / math.tan(math.pi * x), 1 - x
    while x < 20:
        value, x = value - 1 / x, x + 1
    u = 1 / (x * x)
    return value + math.log(x) - 0.5 / x - u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))


@inlined
def _apply(op: int, a: float, b: float, c: float) -> float:
    # fmt: off
    if op == Op.NEGATIVE: return -a
    if op == Op.POWER: return math.pow(a, b)
    if op == Op.SQRT: return math.sqrt(a)
    if op == Op.ABSOLUTE: return abs(a)
    if op == Op.SIGN: return 1.0 if a > 0 else -1.0 if a < 0 else a
    if op == Op.FLOOR: return np.floor(a)
    if op == Op.RINT: return np.rint(a)
    if op == Op.REMAINDER: return a % b
    if op == Op.MINIMUM: return a if a <= b or a != a else b
    if op == Op.MAXIMUM: return a if a >= b or a != a else b
    if op == Op.LESS: return 1.0 if a < b else 0.0
    if op == Op.LESS_EQUAL: return 1.0 if a <= b else 0.0
    if op == Op.EQUAL: return 1.0 if a == b else 0.0
    if op == Op.WHERE: return b if a != 0 else c
    if op == Op.EXP: return math.exp(a)
    if op == Op.EXPM1: return math.expm1(a)
    if op == Op.LOG: return math.log(a)
    if op == Op.LOG1P: return math.log1p(a)
    if op == Op.SIN: return math.sin(a)
    if op == Op.COS: return math.cos(a)
    if op == Op.TAN: return math.tan(a)
    if op == Op.ARCSIN: return math.asin(a)
    if op == Op.ARCCOS: return math.acos(a)
    if op == Op.ARCTAN2: return math.atan2(a, b)
    if op == Op.HYPOT: return math.hypot(a, b)
    if op == Op.SINH: return math.sinh(a)
    if op == Op.COSH: return math.cosh(a)
    if op == Op.TANH: return math.tanh(a)
    if op == Op.ARCSINH: return math.asinh(a)
    if op == Op.ARCCOSH: return math.acosh(a)
    if op == Op.ARCTANH: return math.atanh(a)
    if op == Op.ERF: return math.erf(a)
    if op == Op.ERFC: return math.erfc(a)
    if op == Op.GAMMALN: return math.lgamma(a)
    return _psi(a)
    # fmt: on


@called
def execute(op: int, out: Floats, a: Floats, b: Floats, c: Floats, count: int) -> None:
    """One instruction over `count` lanes. The commonest have loops of their own, which LLVM vectorises."""
    if op == Op.ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif op == Op.SUBTRACT:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif op == Op.MULTIPLY:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif op == Op.DIVIDE:
        for i in range(count):
            out[i] = a[i] / b[i]
    else:
        for i in range(count):
            out[i] = _apply(op, a[i], b[i], c[i])


def run(code: NDArray[np.int64], wanted: NDArray[np.int64], registers: Floats, inputs: Floats, outputs: Floats) -> None:
    """Evaluate a tape at each column of `inputs`, and write the `wanted` registers to the rows of `outputs`.

    The registers hold the inputs, then the constants, then one result for each row of `code`, which is an opcode and
    the registers of three operands.
    """
    points, lanes = inputs.shape[1], registers.shape[1]
    first = len(registers) - len(code)
    for start in range(0, points, lanes):
        count = min(lanes, points - start)
        for k in range(len(inputs)):
            for i in range(count):
                cells(registers, k * lanes)[i] = cells(inputs, k * points + start)[i]
        for k in range(len(code)):
            a, b, c = (
                cells(registers, code[k, 1] * lanes),
                cells(registers, code[k, 2] * lanes),
                cells(registers, code[k, 3] * lanes),
            )
            execute(code[k, 0], cells(registers, (first + k) * lanes), a, b, c, count)
        for k in range(len(wanted)):
            for i in range(count):
                cells(outputs, k * points + start)[i] = cells(registers, wanted[k] * lanes)[i]


@cache
def interpreter() -> Any:
    """`run` as machine code. Its arrays must be C-contiguous and of exactly its types."""
    whole, real = types.int64, types.float64
    return compiled(run, whole[:, ::1], whole[::1], real[:, ::1], real[:, ::1], real[:, ::1], vectorise=True)
