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
    """A function that unboxes Python's tuple of arguments. It is assembled while its kernel is translated."""
    kind = types.Tuple(arguments)
    parameters = BYTE_POINTER, context.get_value_type(kind).as_pointer()
    function = ir.Function(Module(), ir.FunctionType(ir.VoidType(), parameters), OWN)
    builder = ir.IRBuilder(function.append_basic_block())
    _unbox(context.get_python_api(builder), kind, *function.args)
    builder.ret_void()
    return Code("unboxing", function)


def python_entry(context: BaseContext, unbox: Code, code: Code, result: types.Type) -> Code:
    """A function of Python's C interface, which calls `code` without the interpreter's lock."""
    function = ir.Function(Module(), ir.FunctionType(BYTE_POINTER, [BYTE_POINTER] * 3), OWN)
    builder = ir.IRBuilder(function.append_basic_block())
    api = context.get_python_api(builder)
    arguments = builder.alloca(unbox.function_type.args[1].pointee)
    unbox.call(builder, [function.args[1], arguments])
    with builder.if_then(api.c_api_error()):
        builder.ret(api.get_null_object())
    thread = api.save_thread()
    returned = code.call(builder, cgutils.unpack_tuple(builder, builder.load(arguments)))
    api.restore_thread(thread)
    builder.ret(api.from_native_value(result, returned))
    return Code("entry", function)


def _unbox(api: PythonAPI, kind: types.Type, given: ir.Value, place: ir.Value) -> None:
    """Write a Python object's value. Arrays and tuples are taken on trust, and a bad number sets Python's error."""
    builder = api.builder
    if isinstance(kind, types.BaseTuple):
        for index, member in enumerate(kind):
            _unbox(api, member, api.tuple_getitem(given, index), cgutils.gep_inbounds(builder, place, 0, index))
    elif isinstance(kind, types.Array):
        api.numba_array_adaptor(given, builder.bitcast(place, BYTE_POINTER))
    else:
        builder.store(api.to_native_value(kind, given).value, place)


def python_function(address: int, like: Callable[..., object]) -> Callable[..., object]:
    """The `python_entry` at an address, as a built-in function."""
    module, kept_alive = import_module(like.__module__), None
    return _dynfunc.make_function(module, like.__name__, "", address, _dynfunc.Environment({}), kept_alive)
