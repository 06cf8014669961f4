"""The tape (a Wengert list), and the nodes that record on it by operator overloading as a function runs.

Nothing is ever reassociated: the tape does the user's own operations in the user's own order. An operation that is
repeated on the same operands is recorded once, which eliminates common subexpressions.
"""

import itertools
import math
import numbers
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, partialmethod
from operator import attrgetter
from typing import Any, NoReturn, Protocol, Union

import numpy as np
import scipy
from numpy.lib.mixins import NDArrayOperatorsMixin

from priorly.formulas import special
from priorly.kernels.tape.opcodes import Op

MAX_OPERATIONS, MAX_PATHS = 200_000, 64

Scalar = Union["Node", float]

_REAL = float, int, np.bool_, numbers.Real  # the abstract class is slow to test, so it comes last
_OPCODES = {op.name.lower(): op for op in Op if op is not Op.CALL}
COMPARISONS = frozenset({Op.LESS, Op.LESS_EQUAL, Op.EQUAL})
_KEEP_TRUTH_VALUES = frozenset({Op.MULTIPLY, Op.MINIMUM, Op.MAXIMUM, Op.ABSOLUTE, Op.WHERE})
_ELEMENTWISE = frozenset(["atleast_1d", "copy", "full_like", "ones_like", "polyval", "ravel", "round", "zeros_like"])
_index_of = attrgetter("index")
_serials = itertools.count()
_bits = struct.Struct("d").pack  # unlike `==`, a number's bits tell 0 from -0, and match NaN with itself


class Untraceable(TypeError):
    """The function did something that needs an actual number."""


class Subroutine(Protocol):
    """A function with any number of operands, whose several results are computed together."""

    def on_arrays(self, results: Sequence[Any]) -> Callable[..., Any]:
        """The function from numbers and arrays that broadcast to the results of these `Call`s, along a first axis."""

    def linked(self, results: Sequence[Any], operands: Sequence[int], targets: Sequence[int]) -> Any:
        """An object whose `address` the interpreter can call, to compute them from some registers into others."""


class Call(ABC):
    """An operation that gives one result of a subroutine. Unlike an opcode's, that is right only to a tolerance."""

    name: str
    subroutine: Subroutine

    @property
    @abstractmethod
    def has_exact_derivatives(self) -> bool: ...

    @abstractmethod
    def partial(self, operand: int, node: "Node", *operands: "Node") -> Any:
        """The partial derivative of its node by one of the operands."""

    @abstractmethod
    def degree(self, of_operands: Sequence[float]) -> float:
        """Its degree as a polynomial, given theirs."""


Operation = Op | Call


class Tape:
    """A list of operations, each after its operands, in which none stands twice.

    A node may be the condition of an `if` only while the tape has a `path`: the answer to each condition, by its node's
    index, in the order met.
    """

    of_arrays = False  # each node stands for a whole array, so a function may treat it only element by element

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.serial = next(_serials)  # of two tapes that are being recorded, the later is within the earlier
        self.path: dict[int, bool] | None = None
        # The value and the argument of each call that would raise an error where the tape gives NaN.
        self.partial_calls: list[tuple[Node, Node]] = []
        self.seamless: set[int] = set()  # the indices of conditions whose two sides are known to join smoothly
        self._known: dict[Hashable, Node] = {}  # each node by its key

    def record(self, op: Operation, *operands: object) -> "Node":
        """The node for an operation on nodes and plain numbers. It goes on the innermost of their tapes."""
        tape = self
        for operand in operands:
            if isinstance(operand, Node) and operand.tape.serial > tape.serial:
                tape = operand.tape
        return tape.operation(op, tape.as_nodes(operands))

    def operation(self, op: Operation, operands: list["Node"]) -> "Node":
        """The node for an operation on this tape's own nodes."""
        key = op, *map(_index_of, operands)
        return self._known[key] if key in self._known else self._append(key, op, operands)

    def _append(
        self, key: Hashable, op: Operation, operands: Sequence["Node"] = (), constant: float | None = None
    ) -> "Node":
        if len(self.nodes) == MAX_OPERATIONS:
            raise Untraceable(f"it takes over {MAX_OPERATIONS:,} operations")
        is_condition = op in COMPARISONS
        if operands and operands[0].is_condition and all(each.is_condition for each in operands):
            if op is Op.ADD:
                raise Untraceable("it adds truth values, which NumPy takes for `or` and Python for a sum")
            is_condition |= op in _KEEP_TRUTH_VALUES
        node = self._known[key] = Node(self, len(self.nodes), key, op, operands, constant, is_condition)
        self.nodes.append(node)
        return node

    def node(self, value: object) -> "Node":
        """A node or a plain number as a node."""
        if isinstance(value, Node):
            if value.tape is not self:
                raise Untraceable("it keeps a value from an earlier call")
            return value
        if not isinstance(value, _REAL):
            raise Untraceable(f"it computes with a {type(value).__name__}")
        number = float(value)
        key = _bits(number)
        return self._known[key] if key in self._known else self._append(key, Op.CONSTANT, (), number)

    def as_nodes(self, values: Iterable[object]) -> list["Node"]:
        return [self.node(value) for value in values]

    def inputs(self, count: int, first: int = 0) -> list["Node"]:
        """`count` of the inputs, numbered from `first`."""
        return [self._input(k) for k in range(first, first + count)]

    def shared(self, index: int) -> "Node":
        """An input that is one number for all the points at which the others are given."""
        return self._input(-1 - index)

    def _input(self, key: int) -> "Node":
        return self._known[key] if key in self._known else self._append(key, Op.INPUT)

    def contents(self) -> tuple[object, ...]:
        """A value that is equal for two tapes just if they hold the same operations."""
        return tuple(self._known)


def _operator(op: Op, general: Callable[..., Any], reflected: bool = False) -> Any:
    """An operator that skips NumPy's dispatch for plain operands, which takes longer than the recording."""

    def method(node: "Node", other: Scalar) -> Any:
        if type(other) not in (Node, float, int, np.float64):
            return general(node, other)
        if type(other) is Node and other.tape is not node.tape:
            return node.tape.record(op, *([other, node] if reflected else [node, other]))
        other = node.tape.node(other)
        return node.tape.operation(op, [other, node] if reflected else [node, other])

    return method


@dataclass(eq=False, repr=False, slots=True)
class Node(NDArrayOperatorsMixin):
    """A number that is not known yet. Arithmetic and NumPy's functions on it add to its tape."""

    tape: Tape
    index: int  # its place on the tape
    key: Any  # k for input k, -1 - k for shared input k, a constant's bits, or an opcode and its operands' indices
    op: Operation
    operands: Sequence["Node"]
    constant: float | None  # its value, if it is a constant
    is_condition: bool  # the function itself would have True or False here

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: Any) -> Any:
        if method == "reduce" and operands[0] is self and ufunc in (np.add, np.multiply, np.minimum, np.maximum):
            if self.tape.of_arrays or self.is_condition or options.keys() & {"initial", "where"}:
                raise Untraceable(f"it calls {ufunc.__name__}.reduce on more than a lone number")
            return self
        if method != "__call__" or options.keys() - {"out"}:
            raise Untraceable(f"it calls {ufunc.__name__}.{method} with options")
        result = apply(ufunc, *operands)
        target = options.get("out", [None])[0]
        if isinstance(target, np.ndarray):
            target[...] = result
            return target
        return result

    def __array_function__(self, function: Any, types: object, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if function is np.where:
            return apply(where, *args)
        if function is np.clip:
            return clip(*args, **options)
        if self.tape.of_arrays and function.__name__ not in _ELEMENTWISE:
            raise Untraceable(f"it calls {function.__name__}, which takes all the points together")
        return function._implementation(*args, **options)

    def _refuse(self, *_: object) -> NoReturn:
        raise Untraceable("it needs the actual number, as a conversion or a lookup does")

    def __bool__(self) -> bool:
        path = self.tape.path
        if path is None:
            raise Untraceable("it needs the actual number, as an `if` does")
        if self.index not in path and len(path) == MAX_PATHS:
            raise Untraceable("the length of a loop depends on the actual number")
        return path.setdefault(self.index, False)

    def __neg__(self) -> "Node":
        return self.tape.operation(Op.NEGATIVE, [self])

    __float__ = __int__ = __index__ = __round__ = __hash__ = _refuse
    __add__ = _operator(Op.ADD, NDArrayOperatorsMixin.__add__)
    __sub__ = _operator(Op.SUBTRACT, NDArrayOperatorsMixin.__sub__)
    __mul__ = _operator(Op.MULTIPLY, NDArrayOperatorsMixin.__mul__)
    __truediv__ = _operator(Op.DIVIDE, NDArrayOperatorsMixin.__truediv__)
    __lt__ = _operator(Op.LESS, NDArrayOperatorsMixin.__lt__)
    __le__ = _operator(Op.LESS_EQUAL, NDArrayOperatorsMixin.__le__)
    __gt__ = _operator(Op.LESS, NDArrayOperatorsMixin.__gt__, reflected=True)
    __ge__ = _operator(Op.LESS_EQUAL, NDArrayOperatorsMixin.__ge__, reflected=True)
    __radd__ = _operator(Op.ADD, NDArrayOperatorsMixin.__radd__, reflected=True)
    __rsub__ = _operator(Op.SUBTRACT, NDArrayOperatorsMixin.__rsub__, reflected=True)
    __rtruediv__ = _operator(Op.DIVIDE, NDArrayOperatorsMixin.__rtruediv__, reflected=True)
    __rmul__ = _operator(Op.MULTIPLY, NDArrayOperatorsMixin.__rmul__, reflected=True)


# NumPy takes the sine of an array of objects by calling each one's `sin`, and so on. A `__getattr__` could supply these
# methods, but would slow every use of a node.
for _name, _value in vars(np).items():
    if isinstance(_value, np.ufunc):
        setattr(Node, _name, partialmethod(_value))


def ufunc_named(name: str) -> np.ufunc:
    """NumPy's or SciPy's function for a name in a formula, in `math`, or of an opcode."""
    name = {"ln": "log", "min": "minimum", "max": "maximum", "lgamma": "gammaln"}.get(name, name)
    return getattr(np, name, None) or getattr(scipy.special, name)


def flatten(values: object) -> list[Any]:
    """The numbers and nodes in a number, a node, or nested sequences and arrays of them."""
    return np.array(values, object).ravel().tolist()


def has_nodes(values: object) -> bool:
    """Whether a number, or any number in nested sequences and arrays, is a node."""
    if isinstance(values, np.ndarray):
        return values.dtype == object and any(map(has_nodes, values.flat))
    return isinstance(values, Node) or (isinstance(values, (list, tuple)) and any(map(has_nodes, values)))


def apply(function: Callable[..., Any], *operands: object) -> Any:
    """Apply a ufunc, or `where`, to numbers, nodes or arrays of them."""
    if any(isinstance(each, (np.ndarray, list, tuple)) for each in operands):
        arrays = [np.array(each, object) for each in operands]
        return np.frompyfunc(partial(apply, function), len(arrays), 1)(*arrays)
    node = next((each for each in operands if isinstance(each, Node)), None)
    if node is None or function is where:
        return function(*operands)
    name = function.__name__
    if name == "power" and not isinstance(operands[1], Node) and operands[1] == 2:
        name, operands = "square", operands[:1]
    if name in _DECOMPOSITIONS:
        return _DECOMPOSITIONS[name](*operands)
    if name not in _OPCODES:
        raise Untraceable(f"it calls {name}, which has no place on a tape")
    return node.tape.record(_OPCODES[name], *operands)


def where(condition: object, then: Scalar, otherwise: Scalar) -> Any:
    """`np.where` on single numbers and nodes. A NaN on the side that is not selected does not spread."""
    if isinstance(condition, Node):
        return condition.tape.record(Op.WHERE, condition, then, otherwise)
    return then if condition else otherwise


def clip(values: object, a_min: object = None, a_max: object = None) -> Any:
    values = values if a_min is None else apply(np.maximum, values, a_min)
    return values if a_max is None else apply(np.minimum, values, a_max)


# The ufuncs that have no opcode, in terms of those that do.
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * (1.0 * x if x.is_condition else x),
    "reciprocal": lambda x: 1 / x,
    "float_power": np.power,
    "fabs": abs,
    "isnan": lambda x: (x == x) == 0,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.sign(x) * np.floor(abs(x)),
    "floor_divide": lambda x, y: np.rint((x - x % y) / y),
    "greater": lambda x, y: np.less(y, x),
    "greater_equal": lambda x, y: np.less_equal(y, x),
    "not_equal": lambda x, y: (x == y) == 0,
    "logical_and": lambda x, y: (x != 0) * (y != 0),
    "logical_or": lambda x, y: np.maximum(x != 0, y != 0),
    "logical_not": lambda x: x == 0,
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": lambda x, y: np.maximum(x, y) + np.log1p(np.exp(-abs(x - y))),
    "arctan": lambda x: np.arctan2(x, 1.0),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": lambda x: np.log(x / (1 - x)),
    "ndtr": lambda x: x.tape.record(Op.ERFC, x * -math.sqrt(0.5)) / 2,
    "log_ndtr": special.log_ndtr,
    "i0e": special.i0e,
    "i0": lambda x: special.i0e(x) * np.exp(abs(x)),
    "betaln": lambda a, b: scipy.special.gammaln(a) + scipy.special.gammaln(b) - scipy.special.gammaln(a + b),
    "xlogy": lambda x, y: where(x == 0, 0.0, x * np.log(y)),
    "xlog1py": lambda x, y: where(x == 0, 0.0, x * np.log1p(y)),
    "bitwise_and": np.logical_and,
    "bitwise_or": np.logical_or,
    "invert": np.logical_not,
    "deg2rad": np.radians,
    "rad2deg": np.degrees,
}
