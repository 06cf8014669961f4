"""All that a user's function can see besides its arguments. While that stays the same, so does its tape."""

import dis
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_MOST_VALUES, _MOST_CELLS = 200, 10_000  # past these, tracing again is about as quick
_EXACT = {int, bool, str, type(None)}
_PURE_MODULES = {"math", "numpy", "numpy.linalg", "scipy.special", "priorly"}
_PURE_BUILTINS = "abs all any enumerate float int len list max min pow range reversed sum tuple zip ValueError"
_BUILTINS = set(_PURE_BUILTINS.split())
# What reaches past a function's own names, or changes them: as instructions, and as attributes of a pure module.
_OUTWARD = {"IMPORT_NAME", "STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "random", "load", "loadtxt", "genfromtxt"}
_OUTWARD |= {"fromfile", "fromregex", "memmap", "lib", "datetime64"}


class _Opaque(Exception):
    """A value that could change without showing it."""


def surroundings(*values: Any) -> list[Any] | None:
    """A list that is equal for two calls only if these values and all that they name are unchanged. None if unsure.

    It follows plain numbers, arrays, containers and functions. Any other object makes it unsure.

    >>> gains = [1.0, 2.0]
    >>> def amplified(x, gains=gains): return gains[0] * np.exp(x)
    >>> before, gains[0] = surroundings(amplified), 3.0
    >>> surroundings(amplified) == surroundings(amplified) != before
    True
    """
    found: list[Any] = []
    try:
        for value in values:
            _add(value, found)
    except (_Opaque, KeyError, ValueError):  # the last two are for a name that has no value yet
        return None
    return found


def _add(value: Any, found: list[Any]) -> None:
    found.append(kind := type(value))
    if len(found) > 2 * _MOST_VALUES:
        raise _Opaque
    if kind in _EXACT or _is_fixed(value):
        found.append(value)
    elif kind in (float, np.float64):
        found.append(value.hex())
    elif kind is np.ndarray and value.dtype.kind in "fiub" and value.size <= _MOST_CELLS:
        found.append((value.dtype, value.shape, value.tobytes()))
    else:
        found.append(len(parts := _parts(value, found)))
        for part in parts:
            _add(part, found)


def _is_fixed(value: Any) -> bool:
    """Whether it is one of the pure modules, or a class or a compiled function of theirs."""
    if type(value) is ModuleType:
        return value.__name__ in _PURE_MODULES
    if isinstance(value, type):
        return value.__module__.startswith("priorly.beliefs.")
    if type(value) is np.ufunc:
        return not value.__name__.endswith("(vectorized)")
    return type(value) is BuiltinFunctionType and value.__module__ == "math"


def _parts(value: Any, found: list[Any]) -> Any:
    if type(value) in (tuple, list):
        return value
    if type(value) is dict:
        return [*value, *value.values()]
    if type(value) is partial:
        return value.func, value.args, value.keywords
    if type(value) is not FunctionType or vars(value) or (names := _globals_of(value.__code__)) is None:
        raise _Opaque
    found.append(value.__code__)
    named = [value.__globals__[name] for name in names if name in value.__globals__ or name not in _BUILTINS]
    return [*named, *(cell.cell_contents for cell in value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]


@lru_cache(maxsize=256)
def _globals_of(code: CodeType) -> tuple[str, ...] | None:
    """The global names that some code reads, or None if it reaches further."""
    instructions = list(dis.get_instructions(code))
    inner = [_globals_of(each) for each in code.co_consts if type(each) is CodeType]
    used = {*code.co_names, *(each.opname for each in instructions)}
    if None in inner or used & _OUTWARD or any(name.startswith("__") for name in code.co_names):
        return None
    own = (each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return tuple(dict.fromkeys([*own, *(name for names in inner for name in names or ())]))
