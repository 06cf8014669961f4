"""The one door from Python to the kernels.

Machine code takes its arguments on trust, so a wrong array would be read or written out of bounds. A kernel that Python
calls is marked with `entry`, and its annotations are its signature:

    @entry(lambda n: n.inputs == n.input_count)
    def forward(buffer: Buffer, readings: Annotated[Floats, "rows measures"], means: Annotated[Floats, "rows _", OUT])

Each call checks every array's type, contiguity and shape. An axis of one name has one size throughout the call, and
that of any integer field of this name in a record. An axis called `_` is free, a number is a size, and a name that
starts with a dot only has to agree within its own named tuple. The conditions given to `entry` relate the sizes
further. Indices inside arrays are not checked: those come from a `Log`, which has checked them.
"""

import struct
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, update_wrapper
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types

from priorly.kernels.jit.compiling import compiled, entry_address

OUT = "the kernel writes to it"
OPTIONAL = "it may be empty"
STRIDED = "it need not be contiguous"

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NUMBERS = {int: types.int64, float: types.float64, bool: types.boolean}
_SIZE_FIELDS = ("states", "measures", "input_count", "regressors")
_CONTIGUOUS_AND_ALIGNED, _WRITEABLE = 0x101, 0x400  # NumPy's flags
_from_dtype = cache(numba.from_dtype)  # groups of uneven length bring a new form with each piece


class AxisSizes(dict[str, int]):
    """The size of each named axis in one call. One that only empty optional arrays have is 0."""

    def __getattr__(self, name: str) -> int:
        return self.get(name, 0)


Condition = Callable[[AxisSizes], bool]


class Kernel(Generic[Arguments, Result]):
    """A function that runs as machine code, compiled on first use for each layout of its records."""

    def __init__(self, function: Callable[Arguments, Result], conditions: tuple[Condition, ...]) -> None:
        update_wrapper(self, function)
        self._function, self._conditions = function, conditions
        self._admitted = lru_cache(maxsize=256)(self._admit)

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return self._admitted(_forms(arguments))(*arguments, **keywords)

    def unchecked(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Callable[Arguments, Result]:
        """Check these arguments, and return the machine code. It may only be given them, or others of their form.

        This is for a live step, which takes less time than the check does.
        """
        return self._admitted(_forms(arguments))

    def _admit(self, forms: tuple[Any, ...]) -> Callable[Arguments, Result]:
        hints, sizes = _hints(self._function), AxisSizes()
        signature = tuple(
            _checked_type(hint, form, f"{self._function.__name__}: {name}", sizes, written=False)
            for (name, hint), form in zip(hints.items(), forms, strict=True)
        )
        if not all(condition(sizes) for condition in self._conditions):
            raise ValueError(f"{self._function.__name__}: the sizes do not fit together: {sizes}")
        return _machine_code(self._function, signature)


def entry(*conditions: Condition) -> Callable[[Callable[Arguments, Result]], Kernel[Arguments, Result]]:
    """Make a function a kernel that Python can call, with any further conditions on its sizes."""
    return lambda function: Kernel(function, conditions)


@cache
def address(function: Callable[..., int], *records: np.dtype[np.void]) -> int:
    """Where a function of these records and then of integers lies as machine code, for another kernel to call."""
    integers = function.__code__.co_argcount - len(records)
    return entry_address(function, *map(numba.from_dtype, records), *[types.int64] * integers)


@cache
def _machine_code(function: Callable[Arguments, Result], signature: tuple[Any, ...]) -> Callable[Arguments, Result]:
    return compiled(function, *signature)


@cache
def _hints(annotated: object) -> dict[str, Any]:
    """Those of a function's parameters, or of a named tuple's fields."""
    return {name: hint for name, hint in get_type_hints(annotated, include_extras=True).items() if name != "return"}


def _forms(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """All that the checks depend on, so that they need only be made once for each form."""
    forms: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in _NUMBERS:
            forms.append(None)
        elif issubclass(kind, np.ndarray):
            dtype = value.dtype
            forms.append((dtype, value.shape, value.flags.num, _held_sizes(value) if dtype.names else ()))
        else:  # Numba's own wrapper converts any other kind of number, and refuses what is none
            forms.append(_forms(value) if issubclass(kind, tuple) else None)
    return tuple(forms)


def _held_sizes(records: Any) -> tuple[int, ...]:
    return _size_fields(records.dtype)[1].unpack_from(records) if records.size and records.flags.c_contiguous else ()


@cache
def _size_fields(record: np.dtype[np.void]) -> tuple[tuple[str, ...], struct.Struct]:
    """The names of the sizes that a record holds, and their reader."""
    names, layout, end = [], "=", 0
    for offset, name in sorted(_find_size_fields(record, 0)):
        names.append(name)
        layout += f"{offset - end}xq"
        end = offset + 8
    return tuple(names), struct.Struct(layout)


def _find_size_fields(record: np.dtype[Any], start: int) -> Iterator[tuple[int, str]]:
    for name, (field, offset, *_) in (record.fields or {}).items():
        if name in _SIZE_FIELDS:
            yield start + offset, name
        yield from _find_size_fields(field, start + offset)


def _checked_type(hint: Any, form: Any, place: str, sizes: AxisSizes, written: bool) -> Any:
    """Numba's type for an argument of this form, if the annotation allows it. Its axes are added to `sizes`."""
    kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    written = written or OUT in notes
    if kind in _NUMBERS:
        return _NUMBERS[kind]
    if form is None:
        raise TypeError(f"{place} must be an array or a tuple of arrays")
    if hasattr(kind, "_fields"):
        fields = zip(_hints(kind).items(), form, strict=True)
        members = [_checked_type(own, part, f"{place}.{name}", sizes, written) for (name, own), part in fields]
        return types.BaseTuple.from_types(members, kind)

    dtype, shape, flags, held = form
    element = kind
    while get_args(element):
        element = get_args(element)[-1]
    axes = notes[0].split() if notes else ["_"]
    written = written or element is np.void
    needed = (0 if STRIDED in notes else _CONTIGUOUS_AND_ALIGNED) | (_WRITEABLE if written else 0)
    if dtype.type is not element or not dtype.isnative or len(shape) != len(axes) or flags & needed != needed:
        raise TypeError(f"{place} must be a contiguous{' writeable' * written} {len(axes)}-D array of {element}")
    if element is np.void and not (notes or shape[0]):
        raise ValueError(f"{place} has no record")
    if not (OPTIONAL in notes and 0 in shape):
        for axis, size in (*zip(axes, shape, strict=True), *zip(_size_fields(dtype)[0], held, strict=False)):
            name = place.rpartition(".")[0] + axis if axis.startswith(".") else axis
            if axis != "_" and sizes.setdefault(name, int(axis) if axis.isdigit() else size) != size:
                raise ValueError(f"{place} has {size} {axis.lstrip('.')}, but the other arguments have {sizes[name]}")
    return types.Array(_from_dtype(dtype), len(axes), "A" if STRIDED in notes else "C", readonly=not written)
