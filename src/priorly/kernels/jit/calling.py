"""How compiled functions are called: by each other, by Python, and by address.

Numba's own ways provide for exceptions, reference counts and arguments of any type. Kernels have none of those, and
would spend a third of their instructions on them.
"""

import ctypes
from collections.abc import Callable, Sequence
from importlib import import_module

from llvmlite import ir
from numba import _dynfunc, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.pythonapi import PythonAPI

from priorly.kernels.jit.linking import OWN, Code, Module
from priorly.kernels.jit.vectors import BYTE_POINTER, WORD, Values

ADDRESS_ARGUMENTS = 5

# A function that is reached by its address takes a place for its result, and then integers or addresses.
Evaluator = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), *[ctypes.c_int64] * ADDRESS_ARGUMENTS)
EVALUATOR = ir.FunctionType(ir.VoidType(), [WORD.as_pointer(), *[WORD] * ADDRESS_ARGUMENTS])


class Convention:
    """Between compiled functions, the arguments and the result are plain values. Numba names these methods."""

    def __init__(self, context: BaseContext) -> None:
        self._context = context

    def get_function_type(self, result: types.Type, arguments: Sequence[types.Type]) -> ir.FunctionType:
        value_type = self._context.get_value_type
        return ir.FunctionType(value_type(result), list(map(value_type, arguments)))

    def decode_arguments(self, builder: ir.IRBuilder, arguments: Sequence[types.Type], function: ir.Function) -> Values:
        return list(function.args)

    def return_value(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        builder.ret(value)

    def return_user_exc(self, builder: ir.IRBuilder, *exception: object, **place: object) -> None:
        """Where Numba would raise, as for a slice with a step of 0, the function just ends."""
        builder.ret(builder.function.function_type.return_type(None))


def address_entry(code: Code) -> Code:
    """An `Evaluator` that calls `code`."""
    function = ir.Function(Module(), EVALUATOR, OWN)
    builder = ir.IRBuilder(function.append_basic_block())
    result, *words = function.args
    pairs = zip(words, code.function_type.args, strict=True)
    values = [builder.inttoptr(word, kind) if kind.is_pointer else word for word, kind in pairs]
    builder.store(code.call(builder, values), result)
    builder.ret_void()
    return Code("entry", function)


def unboxing(context: BaseContext, arguments: Sequence[types.Type]) -> Code:
    """A function from Python's tuple of arguments to their values. It is assembled while the kernel is translated."""
    kind = types.Tuple(arguments)
    function = ir.Function(Module(), ir.FunctionType(context.get_value_type(kind), [BYTE_POINTER]), OWN)
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(_unboxed(context.get_python_api(builder), kind, function.args[0]))
    return Code("unboxing", function)


def python_entry(context: BaseContext, unbox: Code, code: Code, result: types.Type) -> Code:
    """A function of Python's C interface, which calls `code` without the interpreter's lock."""
    function = ir.Function(Module(), ir.FunctionType(BYTE_POINTER, [BYTE_POINTER] * 3), OWN)
    builder = ir.IRBuilder(function.append_basic_block())
    api = context.get_python_api(builder)
    values = cgutils.unpack_tuple(builder, unbox.call(builder, [function.args[1]]))
    with builder.if_then(api.c_api_error()):
        builder.ret(api.get_null_object())
    thread = api.save_thread()
    returned = code.call(builder, values)
    api.restore_thread(thread)
    builder.ret(api.from_native_value(result, returned))
    return Code("entry", function)


def _unboxed(api: PythonAPI, kind: types.Type, given: ir.Value) -> ir.Value:
    """A Python object as a value. Arrays and tuples are taken on trust, and what is no number sets Python's error."""
    context, builder = api.context, api.builder
    if isinstance(kind, types.BaseTuple):
        members = [_unboxed(api, member, api.tuple_getitem(given, place)) for place, member in enumerate(kind)]
        return context.make_tuple(builder, kind, members)
    if isinstance(kind, types.Array):
        array = cgutils.alloca_once(builder, context.get_value_type(kind))
        api.numba_array_adaptor(given, builder.bitcast(array, BYTE_POINTER))
        return builder.load(array)
    return api.to_native_value(kind, given).value


def python_function(address: int, like: Callable[..., object]) -> Callable[..., object]:
    """The `python_entry` at an address, as a built-in function."""
    module, kept_alive = import_module(like.__module__), None
    return _dynfunc.make_function(module, like.__name__, "", address, _dynfunc.Environment({}), kept_alive)
