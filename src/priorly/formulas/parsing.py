"""Formulas as text. They are parsed here, into arithmetic and nothing else, so that none can run other code."""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from numbers import Rational
from typing import Any, NoReturn

import numpy as np
import scipy

from priorly.errors import InputError, unknown

LONGEST, DEEPEST = 100_000, 100
_EXACT_BITS = 1000  # a larger power is taken in floating point, so that 9^9^9 takes no time

_TOKEN = re.compile(r"\s*(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)|([^\W\d]\w*)|(\*\*|\S))")
_UNARY = "sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh floor ceil sign radians degrees"
FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in _UNARY.split()}
FUNCTIONS |= {
    "ln": np.log,
    "abs": np.absolute,
    "min": np.minimum,
    "max": np.maximum,
    "hypot": np.hypot,
    "pow": np.power,
}
for _name in "sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh":
    FUNCTIONS[f"a{_name}"] = FUNCTIONS[f"arc{_name}"] = getattr(np, f"arc{_name}")
_SPECIAL = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln"}


def _inexact(value: Any) -> Any:
    return np.float64(value) if isinstance(value, (int, float, Fraction)) else value


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, Rational) and isinstance(right, Rational) and right != 0:
        return Fraction(left) / Fraction(right)
    return _inexact(left) / _inexact(right)


def _power(base: Any, power: Any) -> Any:
    if isinstance(base, Rational) and isinstance(power, Rational) and power.denominator == 1 and base != 0:
        exact = Fraction(base)
        if abs(int(power.numerator)) * int(max(abs(exact.numerator), exact.denominator)).bit_length() < _EXACT_BITS:
            return exact ** int(power.numerator)
    return _inexact(base) ** _inexact(power)


# An operator's function, how tightly it binds, and how tightly its right side must. Powers go from right to left.
_OPERATORS = {"+": (operator.add, 1, 2), "-": (operator.sub, 1, 2), "*": (operator.mul, 2, 3), "/": (_divide, 2, 3)}
_OPERATORS |= {"^": (_power, 4, 3), "**": (_power, 4, 3)}


class Formula:
    """Arithmetic on names, numbers, `pi` and the usual functions. Whole numbers and fractions stay exact.

    >>> formula = Formula("-x^2 / lambda")
    >>> formula.names, formula(**{"x": 3, "lambda": 2})
    (('x', 'lambda'), Fraction(-9, 2))
    """

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST:
            raise InputError(f"the formula has {len(text):,} characters; the limit is {LONGEST:,}")
        self.text = text
        self._tokens = list(_TOKEN.finditer(text.replace("\u2212", "-").replace("\u00d7", "*").replace("\u00b7", "*")))
        self._at, self._steps = 0, list[Any]()  # in postfix order: names, numbers, and functions with their arity
        self._expression(1, 0)
        if self._peek():
            self._refuse("an operator")
        self.names = tuple(dict.fromkeys(step for step in self._steps if isinstance(step, str)))
        del self._tokens

    def __call__(self, /, **values: Any) -> Any:
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self._steps:
                if isinstance(step, tuple):
                    function, arity = step
                    stack[-arity:] = [function(*stack[-arity:])]
                else:
                    stack.append(values[step] if isinstance(step, str) else step)
        return stack[0]

    def _peek(self) -> str:
        return self._tokens[self._at][0].strip() if self._at < len(self._tokens) else ""

    def _refuse(self, expected: str) -> NoReturn:
        found = (
            f"has {self._peek()!r} at character {self._tokens[self._at].end() - len(self._peek()) + 1}"
            if self._peek()
            else "ends"
        )
        raise InputError(f"the formula {self.text[:200]!r} is not arithmetic: it {found}, where {expected} should be")

    def _take(self, token: str) -> None:
        if self._peek() != token:
            self._refuse(repr(token))
        self._at += 1

    def _expression(self, tightness: int, depth: int) -> None:
        if depth > DEEPEST:
            raise InputError(f"the formula is nested over {DEEPEST} deep")
        self._operand(depth)
        while self._peek() in _OPERATORS and _OPERATORS[self._peek()][1] >= tightness:
            function, _, right = _OPERATORS[self._peek()]
            self._at += 1
            self._expression(right, depth + 1)
            self._steps.append((function, 2))

    def _operand(self, depth: int) -> None:
        number, name, mark = self._tokens[self._at].groups() if self._peek() else (None, None, None)
        if not (number or name or mark in ("+", "-", "(")):
            self._refuse("a number or a name")
        self._at += 1
        if number:
            self._steps.append(int(number) if number.isdigit() and len(number) < 100 else float(number))
        elif name and self._peek() == "(":
            self._call(name, depth)
        elif name:
            self._steps.append(math.pi if name in ("pi", "π") else name)
        elif mark == "(":
            self._expression(1, depth + 1)
            self._take(")")
        else:
            self._expression(3, depth + 1)
            self._steps.append((operator.neg if mark == "-" else operator.pos, 1))

    def _call(self, name: str, depth: int) -> None:
        if name not in FUNCTIONS and name not in _SPECIAL:
            raise unknown("function", name, [*FUNCTIONS, *_SPECIAL])
        ufunc = FUNCTIONS.get(name) or getattr(scipy.special, _SPECIAL[name])
        for mark in "(,"[: ufunc.nin]:
            self._take(mark)
            self._expression(1, depth + 1)
        self._take(")")
        self._steps.append((_OnFloats(ufunc), ufunc.nin))


class _OnFloats:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *operands: Any) -> Any:
        return self._function(*map(_inexact, operands))
